//! Keeps a journal from storing a text again that the store already has.
//!
//! Before a step is written, a conversation's history and each long string that an earlier step holds
//! are cut out of it, and the step notes where to find them. They are put back when it is read.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use serde_json::value::RawValue;

use super::json::long_strings;
use super::{Backend, StoreError};
use crate::digest;
use crate::llm::{Outlines, Turn, WholeTurns};
use crate::report::{Part, Reference, Referent, Step, TurnRange};

/// A reference takes about a hundred bytes, so a shorter text stays where it is.
const SHORTEST_HISTORY: usize = 256;
/// What stands in the place of a text, so that the JSON stays valid.
const PLACEHOLDER: &str = "0";

/// The texts that one run's steps can refer to.
#[derive(Default)]
pub(crate) struct StoredTexts {
    /// Each history that the run has loaded, with its turns as a JSON list.
    histories: Vec<(String, Referent)>,
    /// By a digest of the string.
    strings: HashMap<String, Referent>,
}

impl StoredTexts {
    /// `turns` are the ones that `range` names.
    pub(crate) fn add_history(&mut self, range: TurnRange, turns: &[Arc<Turn>]) {
        let has_files = turns.iter().any(|turn| !turn.files().is_empty());
        let outlines = has_files.then_some(Referent::Outlines(range));
        for referent in [Referent::Turns(range)].into_iter().chain(outlines) {
            if self.histories.iter().all(|(_, known)| *known != referent)
                && let Ok(json) = json_of(turns, &referent)
                && json.len() >= SHORTEST_HISTORY
            {
                self.histories.push((json, referent));
            }
        }
    }

    /// Replaces the texts in `step` that are stored elsewhere by references.
    pub(crate) fn shorten(&mut self, step: &mut Step) {
        // A step that has not ended will be written again, so nothing may refer to it.
        let key = step.has_ended().then_some(step.key.as_str());
        let parts =
            [(Part::Request, Some(&mut step.request)), (Part::Output, step.output.as_mut())];
        for (part, json) in parts {
            let Some(json) = json.filter(|json| json.get().len() >= SHORTEST_HISTORY) else {
                continue;
            };
            let (text, references) = self.cut(json.get(), key, part);
            if !references.is_empty()
                && let Ok(shorter) = RawValue::from_string(text)
            {
                *json = shorter;
                step.references.extend(references);
            }
        }
    }

    fn cut(&mut self, json: &str, key: Option<&str>, part: Part) -> (String, Vec<Reference>) {
        let history = self.histories.iter().find_map(|(list, referent)| {
            let text = without_brackets(list);
            let at = find_history(json.as_bytes(), text.as_bytes())?;
            Some((at..at + text.len(), Some(referent.clone())))
        });
        let skipped = history.as_ref().map_or(0..0, |(range, _)| range.clone());
        let strings = |within: Range<usize>| long_strings(json, within).map(|range| (range, None));
        let candidates =
            strings(0..skipped.start).chain(history).chain(strings(skipped.end..json.len()));

        let mut text = String::new();
        let mut references = Vec::new();
        let mut copied = 0;
        for (range, history) in candidates {
            let at = text.len() + range.start - copied;
            let referent = history.or_else(|| {
                let digest = digest::short(&[&json[range.clone()]]);
                let known = self.strings.get(&digest).cloned();
                if let Some(key) = key.filter(|_| known.is_none()) {
                    let here = Referent::Step { key: key.into(), part, at, bytes: range.len() };
                    self.strings.insert(digest, here);
                }
                known
            });
            if let Some(to) = referent {
                text.extend([&json[copied..range.start], PLACEHOLDER]);
                copied = range.end;
                references.push(Reference { part, at, to });
            }
        }
        if !references.is_empty() {
            text.push_str(&json[copied..]);
        }
        (text, references)
    }
}

fn json_of(turns: &[Arc<Turn>], referent: &Referent) -> serde_json::Result<String> {
    match referent {
        Referent::Outlines(_) => serde_json::to_string(&Outlines(turns)),
        _ => serde_json::to_string(&WholeTurns(turns)),
    }
}

/// Looks for the history's start, since preparing a search for all of it takes longer than storing it.
fn find_history(json: &[u8], history: &[u8]) -> Option<usize> {
    // The same start may come very often in a text that repeats itself.
    const MOST_TRIES: usize = 16;
    let start = history.get(..SHORTEST_HISTORY / 2)?;
    let latest = json.len().checked_sub(history.len())?;
    memchr::memmem::find_iter(&json[..latest + start.len()], start)
        .take(MOST_TRIES)
        .find(|&at| json[at..].starts_with(history))
}

fn without_brackets(list: &str) -> &str {
    list.get(1..list.len().saturating_sub(1)).unwrap_or_default()
}

/// Puts back into a run's `steps` what [`StoredTexts::shorten`] cut out.
pub(crate) async fn restore(steps: &mut [Step], store: &dyn Backend) -> Result<(), StoreError> {
    if steps.iter().all(|step| step.references.is_empty()) {
        return Ok(());
    }
    let mut histories: Vec<(&Referent, String)> = Vec::new();
    for Reference { to, .. } in steps.iter().flat_map(|step| &step.references) {
        if let Referent::Turns(range) | Referent::Outlines(range) = to
            && !histories.iter().any(|(known, _)| *known == to)
        {
            let turns = store.turns(*range).await?;
            if turns.len() as u64 == range.count {
                histories.extend(json_of(&turns, to).ok().map(|json| (to, json)));
            }
        }
    }
    let by_key: HashMap<_, _> = steps.iter().map(|step| (step.key.as_str(), step)).collect();
    let text_of = |referent: &Referent| match referent {
        Referent::Turns(_) | Referent::Outlines(_) => {
            let (_, json) = histories.iter().find(|(known, _)| *known == referent)?;
            Some(without_brackets(json))
        }
        Referent::Step { key, part, at, bytes } => {
            by_key.get(key.as_str())?.part(*part)?.get().get(*at..at.checked_add(*bytes)?)
        }
    };

    let mut restored = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        for part in [Part::Request, Part::Output] {
            if step.references.iter().any(|reference| reference.part == part) {
                let lost = || {
                    StoreError::Storage(format!(
                        "step '{}' refers to a text that is gone",
                        step.key
                    ))
                };
                restored.push((index, part, fill_in(step, part, text_of).ok_or_else(lost)?));
            }
        }
    }
    for (index, part, json) in restored {
        let step = &mut steps[index];
        step.references.clear();
        match part {
            Part::Request => step.request = json,
            Part::Output => step.output = Some(json),
        }
    }
    Ok(())
}

fn fill_in<'a>(
    step: &Step,
    part: Part,
    text_of: impl Fn(&Referent) -> Option<&'a str>,
) -> Option<Box<RawValue>> {
    let json = step.part(part)?.get();
    let mut text = String::new();
    let mut copied = 0;
    for reference in step.references.iter().filter(|reference| reference.part == part) {
        text.extend([json.get(copied..reference.at)?, text_of(&reference.to)?]);
        copied = reference.at + PLACEHOLDER.len();
    }
    text.push_str(json.get(copied..)?);
    RawValue::from_string(text).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::store::Store;
    use crate::store::contract::samples::{conversation, done, exchange, forever, intent};

    #[tokio::test]
    async fn a_text_is_stored_once_and_read_back_everywhere() {
        let store = Store::memory();
        let said = "é \"quoted\" \\".repeat(200);
        store.backend().write(None, exchange("c", &said, forever())).await.unwrap();
        let history = store.backend().history(&conversation("c"), None, forever()).await.unwrap();
        let mut texts = StoredTexts::default();
        texts.add_history(history.range, &history.turns);

        let result = "a long \"result\"\\".repeat(200);
        let early = serde_json::value::to_raw_value(&[&result]).unwrap();
        let written = [
            Step { request: early, ..intent("unfinished") },
            done("load", json!({ "turns": history.turns })),
            done("tool", json!({ "text": result, "content": [result], (result.clone()): 0 })),
            done("model", json!([result, history.turns, 0, result])),
        ];
        let mut steps = written.clone();
        steps.iter_mut().for_each(|step| texts.shorten(step));
        let stored = serde_json::to_string(&steps).unwrap();
        assert_eq!(stored.matches("quoted").count(), 0);
        assert_eq!(stored.matches("a long").count(), 3 * 200, "in the intent, as a key, and once");

        restore(&mut steps, store.backend()).await.unwrap();
        assert_eq!(json!(steps), json!(written));
    }
}
