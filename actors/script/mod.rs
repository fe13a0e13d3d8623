//! Scripts: canned replies, tool results and answers that stand in for the outside world.

mod playback;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value};

pub(crate) use self::playback::{Playback, Position, Scripts};
use super::error::LoadError;
use super::host::parse;
use crate::expr::as_text;
use crate::llm::Action;
use crate::policy::input::Answer;
use crate::settings::Settings;
use crate::suggest::did_you_mean;
use crate::workflow::{Document, Place, read_text};

/// What `replies` has to say for real models to be called. Leaving the key out is not enough.
const REAL: &str = "real";

/// Stands in for models, and optionally for tools and people, so that a workflow can be tested
/// with no key, network or cost.
///
/// Each run plays it from the top, except that runs whose input has the same `sessionId` go on
/// where the last one stopped. A run that needs an entry that is not there fails.
#[derive(Clone, Debug)]
pub struct Script(Arc<Entries>);

#[derive(Clone, Debug, Default)]
struct Entries {
    /// The script as it was written, which is stored with each run that uses it.
    source: Value,
    real_models: bool,
    replies: HashMap<String, Vec<(String, Vec<Action>)>>,
    tools: Option<Map<String, Value>>,
    answers: Option<Vec<Answer>>,
}

impl Script {
    /// Reads `{replies: {<nodeId>: [...]}, tools?, answers?}` from a JSON or YAML file.
    ///
    /// # Errors
    ///
    /// If the file cannot be read or has mistakes. The error lists them all, with their lines.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, LoadError> {
        Self::load(path.as_ref(), &Settings::default())
    }

    pub(crate) fn load(path: &Path, settings: &Settings) -> Result<Self, LoadError> {
        Self::read(&Document::parse(&path.display().to_string(), &read_text(path, settings)?)?)
    }

    /// As [`Script::from_file`], from a value.
    ///
    /// # Errors
    ///
    /// If the script has mistakes.
    pub fn from_json(script: Value) -> Result<Self, LoadError> {
        Self::read(&Document::from_value("script", script))
    }

    /// The same tools and answers, but real models reply. In a file, that is `replies: real`.
    pub fn without_replies(self) -> Self {
        let mut entries = Arc::unwrap_or_clone(self.0);
        entries.source["replies"] = REAL.into();
        Self(Arc::new(Entries { real_models: true, replies: HashMap::new(), ..entries }))
    }

    /// The same replies and tools, but real people answer.
    pub fn without_answers(self) -> Self {
        let mut entries = Arc::unwrap_or_clone(self.0);
        entries.source["answers"] = Value::Null;
        Self(Arc::new(Entries { answers: None, ..entries }))
    }

    /// Whether it stands in for models.
    pub fn has_replies(&self) -> bool {
        !self.0.real_models
    }

    /// Whether it stands in for people.
    pub fn has_answers(&self) -> bool {
        self.0.answers.is_some()
    }

    fn read(document: &Document) -> Result<Self, LoadError> {
        let source = document.value();
        let top = Place::default();
        let mut faults = Vec::new();
        let mut fault =
            |place: Place, message: String| faults.push(document.fault(&place, message));
        let mut entries = Entries { source: source.clone(), ..Entries::default() };
        let sections = source.as_object().ok_or(document.fault(&top, "a script must be a map"))?;
        for (key, value) in sections {
            match (key.as_str(), value) {
                ("replies" | "tools" | "answers", Value::Null) => {}
                ("replies", word) if word == REAL => entries.real_models = true,
                ("replies", Value::Object(nodes)) => {
                    for (node, replies) in nodes {
                        let list = replies.as_array().map_or(std::slice::from_ref(replies), |r| r);
                        let place = top.key(key).key(node);
                        let read = list.iter().enumerate().filter_map(|(n, reply)| {
                            read_reply(reply, n).map_err(|e| fault(place.index(n), e)).ok()
                        });
                        entries.replies.insert(node.clone(), read.collect());
                    }
                }
                ("tools", Value::Object(tools)) => entries.tools = Some(tools.clone()),
                ("answers", Value::Array(answers)) => {
                    let read = answers.iter().enumerate().filter_map(|(n, answer)| {
                        read_answer(answer).map_err(|e| fault(top.key(key).index(n), e)).ok()
                    });
                    entries.answers = Some(read.collect());
                }
                ("replies" | "tools", _) => fault(top.key(key), format!("{key} must be a map")),
                ("answers", _) => fault(top.key(key), "answers must be a list".into()),
                _ => {
                    let hint = did_you_mean(key, ["replies", "tools", "answers"]);
                    fault(top.key(key), format!("unknown key '{key}'{hint}"));
                }
            }
        }
        LoadError::check(faults).map(|()| Self(Arc::new(entries)))
    }

    /// Whether it stands in for tools.
    pub(crate) fn has_tools(&self) -> bool {
        self.0.tools.is_some()
    }
}

fn read_reply(reply: &Value, number: usize) -> Result<(String, Vec<Action>), String> {
    let names_calls = |key: &String| key.replace('_', "").to_lowercase().starts_with("toolcall");
    if !reply.as_object().is_some_and(|map| map.keys().any(names_calls)) {
        return Ok((as_text(reply).into_owned(), Vec::new()));
    }
    let [text, calls] = parse::entries("reply", reply, ["text", "toolCalls"])?;
    let calls = calls.and_then(Value::as_array).ok_or("toolCalls must be a list")?;
    let read_call = |(index, call): (usize, &Value)| {
        let [tool, arguments, id] = parse::entries("toolCalls", call, ["tool", "arguments", "id"])?;
        Ok::<_, String>(Action {
            tool: parse::text("tool", tool.ok_or("each of toolCalls needs a tool")?)?,
            arguments: arguments.map_or(Ok(Map::new()), |map| parse::map("arguments", map))?.into(),
            id: id.map_or_else(|| format!("call_{number}_{index}"), |id| as_text(id).into_owned()),
        })
    };
    let calls = calls.iter().enumerate().map(read_call).collect::<Result<_, _>>()?;
    Ok((text.map(as_text).unwrap_or_default().into_owned(), calls))
}

fn read_answer(answer: &Value) -> Result<Answer, String> {
    if !answer.is_object() {
        return parse::text("an answer", answer).map(Answer::new);
    }
    let [decision, text, data] = parse::entries("answer", answer, ["decision", "text", "data"])?;
    let mut read = Answer::new(parse::text("decision", decision.unwrap_or(&Value::Null))?);
    read.text = text.map(|text| as_text(text).into_owned());
    read.data = data.cloned();
    Ok(read)
}
