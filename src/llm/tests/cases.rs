//! The scripted replies in `tests/replies`.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;

use serde::Deserialize;

use super::*;

#[derive(Clone, Deserialize)]
pub(crate) struct Case {
    #[serde(skip)]
    pub(crate) name: String,
    pub(crate) provider: Provider,
    pub(crate) status: u16,
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) chunks: Vec<String>,
    pub(crate) split_bytes: Option<usize>,
    pub(crate) end: String,
    pub(crate) expect: Value,
}

impl Case {
    pub(crate) fn all() -> Vec<Self> {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/replies");
        let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let cases: Vec<Self> = paths
            .filter(|path| path.extension().is_some_and(|extension| extension == "json"))
            .map(|path| Self {
                name: path.file_stem().unwrap().display().to_string(),
                ..serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap()
            })
            .collect();
        assert!(cases.len() >= 50);
        cases
    }

    pub(crate) fn writes(&self) -> Vec<Vec<u8>> {
        match self.split_bytes {
            Some(size) => self.chunks.concat().as_bytes().chunks(size).map(Vec::from).collect(),
            None => self.chunks.iter().map(|chunk| chunk.clone().into()).collect(),
        }
    }

    pub(crate) fn check(&self, outcome: &Result<Completion, impl Display>) {
        let name = &self.name;
        match (outcome, self.expect["error"].as_str()) {
            (Ok(completion), None) => self.check_success(completion),
            (Err(error), Some(part)) => {
                assert!(error.to_string().contains(part), "{name}: {error}")
            }
            (Ok(completion), Some(_)) => panic!("{name} should fail, but gave {completion:?}"),
            (Err(error), None) => panic!("{name}: {error}"),
        }
    }

    fn check_success(&self, completion: &Completion) {
        let calls = completion.turn.actions();
        let actions = calls.iter().map(|it| json!({ "tool": it.tool, "arguments": it.arguments }));
        let got = json!({
            "content": completion.turn.content(),
            "actions": actions.collect::<Value>(),
            "usage": completion.usage,
        });
        for (key, expected) in self.expect.as_object().unwrap() {
            assert_eq!(&got[key], expected, "{key} of {}", self.name);
        }
        let ids: HashSet<_> = calls.iter().map(|it| &it.id).filter(|id| !id.is_empty()).collect();
        assert_eq!(ids.len(), calls.len(), "ids of {}", self.name);
        assert_eq!(completion.model.as_deref(), Some("test-model"), "{}", self.name);
    }

    fn decode<'p>(
        &self,
        pieces: impl IntoIterator<Item = &'p [u8]>,
    ) -> Result<Completion, ReplyError> {
        let media_type = self.headers["content-type"].split(';').next().unwrap();
        decode(&route(self.provider, None), &ask(&[]), media_type, pieces)
    }
}

fn with_status_200() -> impl Iterator<Item = (Case, Vec<u8>)> {
    let cases = Case::all().into_iter().filter(|case| case.status == 200);
    cases.map(|case| (case.clone(), case.chunks.concat().into()))
}

#[test]
fn every_reply_decodes_alike_wherever_it_is_cut() {
    for (case, body) in with_status_200() {
        case.check(&case.decode(body.chunks(1)));
        for at in 0..body.len() {
            case.check(&case.decode(<[&[u8]; 2]>::from(body.split_at(at))));
        }
    }
}

#[test]
fn a_reply_that_stops_early_is_a_transient_failure_or_has_lost_nothing() {
    for (case, body) in with_status_200() {
        let Ok(whole) = case.decode([&body[..]]) else { continue };
        for at in 0..body.len() {
            match case.decode([&body[..at]]) {
                Ok(early) => {
                    assert_eq!(early.turn.content(), whole.turn.content(), "{} at {at}", case.name);
                    assert_eq!(calls_of(&early), calls_of(&whole), "{} at {at}", case.name);
                }
                Err(error) => assert!(error.is_transient(), "{} at {at}: {error}", case.name),
            }
        }
    }
}

#[test]
fn a_stream_under_the_wrong_content_type_is_still_read() {
    for (case, body) in with_status_200() {
        case.check(&decode(&route(case.provider, None), &ask(&[]), "text/plain", [&body[..]]));
    }
}
