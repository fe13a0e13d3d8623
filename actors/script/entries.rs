//! Reading a script's file.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::actors::effects::Listing;
use crate::actors::host::parse;
use crate::expr::as_text;
use crate::failure::{Failure, ModelFault};
use crate::llm::{Action, TokenUsage, Turn};
use crate::mcp::ToolResult;
use crate::policy::input::Answer;
use crate::suggest::did_you_mean;
use crate::workflow::{Document, Fault, Place};

/// What `replies` has to say for real models to be called. Leaving the key out is not enough.
pub(crate) const REAL: &str = "real";
pub(super) const REAL_MODELS: &str = "realModels";
const KEYS: [&str; 7] = ["replies", "tools", "answers", "schemas", "history", "steps", REAL_MODELS];
/// What a test has beside these. A test is still a script, and can go after `--script`.
const TEST_KEYS: [&str; 9] = [
    "workflow",
    "workflowId",
    "input",
    "caller",
    "variables",
    "runId",
    "batch",
    "modelRetries",
    "expect",
];

/// Lists by a node's id, a message's key, a server's name or a session's id.
type Lists<T> = BTreeMap<String, Vec<T>>;

/// A part that is `None` is left to the real thing.
#[derive(Clone, Debug, Default)]
pub(super) struct Entries {
    /// The script as it was written, which is stored with each run that uses it.
    pub source: Value,
    pub replies: Option<Lists<Result<Reply, Failure>>>,
    /// The nodes that call their own models, whatever `replies` has.
    pub real_models: Vec<String>,
    pub tools: Option<Vec<(String, Vec<ToolCase>)>>,
    pub answers: Option<Vec<ScriptedAnswer>>,
    pub steps: Option<Lists<ScriptedStep>>,
    pub schemas: BTreeMap<String, Listing>,
    pub history: Lists<Arc<Turn>>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Reply {
    pub text: String,
    pub calls: Vec<Action>,
    pub usage: Option<TokenUsage>,
    pub finish_reason: Option<String>,
}

/// What a tool does with these arguments, or with any.
#[derive(Clone, Debug)]
pub(super) struct ToolCase {
    pub arguments: Option<Value>,
    pub outcome: ToolOutcome,
}

#[derive(Clone, Debug)]
pub(super) enum ToolOutcome {
    Result(ToolResult),
    Raised(String),
    Lost(String),
    Unsent(Failure),
}

#[derive(Clone, Debug, Default)]
pub(super) struct ScriptedAnswer {
    /// Text that its question has to contain.
    pub question: Option<String>,
    /// `None` if nobody answers in time.
    pub answer: Option<Answer>,
    pub responder: Option<String>,
}

#[derive(Clone, Debug)]
pub(super) struct ScriptedStep {
    pub name: String,
    pub outcome: Result<Value, Failure>,
}

struct Reader<'a> {
    document: &'a Document,
    faults: &'a mut Vec<Fault>,
}

impl Entries {
    pub(super) fn read(document: &Document, faults: &mut Vec<Fault>) -> Self {
        let source = document.value();
        let mut reader = Reader { document, faults };
        let mut entries =
            Self { source: source.clone(), replies: Some(Lists::new()), ..Self::default() };
        let Some(sections) = source.as_object() else {
            reader.fault(&Place::default(), "a script must be a map".into());
            return entries;
        };
        for (key, value) in sections {
            let place = Place::default().key(key);
            match (key.as_str(), value) {
                (key, _) if TEST_KEYS.contains(&key) => {}
                (key, Value::Null) if KEYS.contains(&key) => {}
                ("replies", word) if word == REAL => entries.replies = None,
                ("tools", word) if word == REAL => {}
                ("replies", Value::Object(nodes)) => {
                    entries.replies = Some(reader.lists(&place, nodes, read_reply));
                }
                (REAL_MODELS, nodes) => match typed("a list of node ids", nodes) {
                    Ok(nodes) => entries.real_models = nodes,
                    Err(why) => reader.fault(&place, why),
                },
                ("tools", Value::Object(tools)) => {
                    let read = |(tool, value): (&String, &Value)| {
                        (tool.clone(), reader.tool_cases(&place.key(tool), value))
                    };
                    entries.tools = Some(tools.iter().map(read).collect());
                }
                ("answers", Value::Array(answers)) => {
                    entries.answers = Some(reader.list(&place, answers, |it, _| read_answer(it)));
                }
                ("schemas", Value::Object(servers)) => {
                    let lists = reader.lists(&place, servers, |it, _| typed("a tool", it));
                    entries.schemas = lists.into_iter().map(|(k, v)| (k, Arc::new(v))).collect();
                }
                ("history", Value::Object(sessions)) => {
                    entries.history = reader.lists(&place, sessions, |it, _| typed("a turn", it));
                }
                ("steps", Value::Object(nodes)) => {
                    entries.steps = Some(reader.lists(&place, nodes, |it, _| read_step(it)));
                }
                ("answers", _) => reader.fault(&place, "answers must be a list".into()),
                (key, _) if KEYS.contains(&key) => {
                    reader.fault(&place, format!("{key} must be a map"));
                }
                _ => {
                    let hint = did_you_mean(key, KEYS.into_iter().chain(TEST_KEYS));
                    reader.fault(&place, format!("unknown key '{key}'{hint}"));
                }
            }
        }
        if !entries.schemas.is_empty() {
            if source["tools"] == REAL {
                let why = "schemas cannot go with real tools, which list their own";
                reader.fault(&Place::default().key("schemas"), why.into());
            }
            entries.tools.get_or_insert_default();
        }
        entries
    }
}

impl Reader<'_> {
    fn fault(&mut self, place: &Place, message: String) {
        self.faults.push(self.document.fault(place, message));
    }

    fn list<T>(
        &mut self,
        place: &Place,
        items: &[Value],
        read: fn(&Value, usize) -> Result<T, String>,
    ) -> Vec<T> {
        let read = items.iter().enumerate().filter_map(|(index, item)| {
            read(item, index).map_err(|why| self.fault(&place.index(index), why)).ok()
        });
        read.collect()
    }

    /// A single entry stands for a list of one.
    fn lists<T>(
        &mut self,
        place: &Place,
        lists: &Map<String, Value>,
        read: fn(&Value, usize) -> Result<T, String>,
    ) -> Lists<T> {
        let read = lists.iter().map(|(name, list)| {
            let items = list.as_array().map_or(std::slice::from_ref(list), |items| items);
            (name.clone(), self.list(&place.key(name), items, read))
        });
        read.collect()
    }

    fn tool_cases(&mut self, place: &Place, value: &Value) -> Vec<ToolCase> {
        let place = place.key("byArguments");
        match value.get("byArguments") {
            None => vec![ToolCase { arguments: None, outcome: read_result(value) }],
            Some(Value::Array(cases)) if value.as_object().map(Map::len) == Some(1) => {
                self.list(&place, cases, |case, _| read_case(case))
            }
            Some(_) => {
                self.fault(&place, "byArguments must be a list, with no key beside it".into());
                Vec::new()
            }
        }
    }
}

fn typed<T: DeserializeOwned>(what: &str, value: &Value) -> Result<T, String> {
    serde_json::from_str(&value.to_string()).map_err(|error| {
        let error = error.to_string();
        format!("this is not {what}: {}", error.split(" at line ").next().unwrap_or_default())
    })
}

/// Text, or a failure as a journal has it.
fn read_failure(value: &Value, of_text: fn(&str) -> Failure) -> Result<Failure, String> {
    match value.as_str() {
        Some(text) => Ok(of_text(text)),
        None => Failure::deserialize(value).map_err(|why| format!("this is not a failure: {why}")),
    }
}

fn text_of(value: Option<&Value>) -> Option<String> {
    value.map(|text| as_text(text).into_owned())
}

fn read_reply(reply: &Value, number: usize) -> Result<Result<Reply, Failure>, String> {
    if let Some(error) = reply.get("modelError") {
        parse::entries("reply", reply, ["modelError"])?;
        let down = |text: &str| Failure::transient(text).with_model_fault(ModelFault::Down);
        return read_failure(error, down).map(Err);
    }
    let names_calls = |key: &String| key.replace('_', "").to_lowercase().starts_with("toolcall");
    if !reply.as_object().is_some_and(|map| map.keys().any(names_calls)) {
        return Ok(Ok(Reply { text: as_text(reply).into_owned(), ..Reply::default() }));
    }
    let [text, calls, usage, finish_reason] =
        parse::entries("reply", reply, ["text", "toolCalls", "usage", "finishReason"])?;
    let calls = calls.and_then(Value::as_array).ok_or("toolCalls must be a list")?;
    let read_call = |(index, call): (usize, &Value)| {
        let [tool, arguments, id] = parse::entries("toolCalls", call, ["tool", "arguments", "id"])?;
        Ok::<_, String>(Action {
            tool: parse::text("tool", tool.ok_or("each of toolCalls needs a tool")?)?,
            arguments: arguments.map_or(Ok(Map::new()), |map| parse::map("arguments", map))?.into(),
            id: text_of(id).unwrap_or_else(|| format!("call_{number}_{index}")),
        })
    };
    Ok(Ok(Reply {
        text: text_of(text).unwrap_or_default(),
        calls: calls.iter().enumerate().map(read_call).collect::<Result<_, _>>()?,
        usage: usage.map(|usage| typed("a count of tokens", usage)).transpose()?,
        finish_reason: text_of(finish_reason),
    }))
}

fn read_result(result: &Value) -> ToolOutcome {
    ToolOutcome::Result(tool_result(result))
}

pub(super) fn tool_result(result: &Value) -> ToolResult {
    let is_error = result["isError"] == true;
    match result["content"].as_array() {
        Some(content) => {
            let structured = result.get("structuredContent").cloned();
            ToolResult { content: content.clone(), structured, is_error }
        }
        None if is_error => {
            let text = as_text(result.get("text").unwrap_or(result));
            ToolResult { is_error, ..ToolResult::of(json!(text)) }
        }
        None => ToolResult::of(result.clone()),
    }
}

fn read_case(case: &Value) -> Result<ToolCase, String> {
    let keys = ["arguments", "result", "raised", "lost", "unsent"];
    let [arguments, _, raised, lost, unsent] = parse::entries("byArguments", case, keys)?;
    // A function may well return `null`.
    let outcome = match (case.get("result"), text_of(raised), text_of(lost), unsent) {
        (Some(result), None, None, None) => read_result(result),
        (None, Some(why), None, None) => ToolOutcome::Raised(why),
        (None, None, Some(why), None) => ToolOutcome::Lost(why),
        (None, None, None, Some(why)) => {
            ToolOutcome::Unsent(read_failure(why, |text| Failure::transient(text))?)
        }
        _ => return Err("each of byArguments needs one of result, raised, lost and unsent".into()),
    };
    let arguments = arguments.map(|map| parse::map("arguments", map)).transpose()?;
    Ok(ToolCase { arguments: arguments.map(Value::Object), outcome })
}

fn read_answer(answer: &Value) -> Result<ScriptedAnswer, String> {
    if !answer.is_object() {
        let answer = Some(Answer::new(parse::text("an answer", answer)?));
        return Ok(ScriptedAnswer { answer, ..ScriptedAnswer::default() });
    }
    let keys = ["decision", "text", "data", "arguments", "unanswered", "question", "responder"];
    let [decision, text, data, arguments, unanswered, question, responder] =
        parse::entries("answer", answer, keys)?;
    let answer = match unanswered.map(|it| parse::boolean("unanswered", it)).transpose()? {
        Some(true) if decision.is_some() => {
            return Err("it is unanswered, and has a decision".into());
        }
        Some(true) => None,
        _ => Some(Answer {
            decision: parse::text("decision", decision.unwrap_or(&Value::Null))?,
            text: text_of(text),
            data: data.cloned(),
            arguments: arguments.cloned(),
        }),
    };
    Ok(ScriptedAnswer { question: text_of(question), answer, responder: text_of(responder) })
}

fn read_step(step: &Value) -> Result<ScriptedStep, String> {
    let [name, _, failure] = parse::entries("step", step, ["name", "output", "failure"])?;
    let outcome = match (step.get("output"), failure) {
        (Some(output), None) => Ok(output.clone()),
        (None, Some(failure)) => Err(read_failure(failure, |text| Failure::new(text))?),
        _ => return Err("a step needs either output or failure".into()),
    };
    Ok(ScriptedStep { name: parse::text("name", name.unwrap_or(&Value::Null))?, outcome })
}
