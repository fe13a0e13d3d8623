//! Writing recorded steps as a script's entries: the reverse of [`super::entries`].

use serde::Deserialize;
use serde_json::{Value, json};

use super::entries::tool_result;
use crate::actors::effects::{CallProgress, REPLY_LOST, RecordedCall, output_of};
use crate::failure::{Failure, OUTCOME_UNKNOWN};
use crate::llm::Completion;
use crate::mcp::ToolResult;
use crate::policy::calls::CallState;
use crate::report::Step;

/// Adds `entry` to the list at `path`, which is made if it is missing.
pub(crate) fn push(script: &mut Value, path: &[&str], entry: Value) {
    match path.iter().fold(script, |value, key| &mut value[key]) {
        Value::Array(list) => list.push(entry),
        missing => *missing = json!([entry]),
    }
}

/// A model's step as an entry of `replies`.
pub(crate) fn reply(step: &Step, with_usage: bool) -> Value {
    if let Some(failure) = &step.failure {
        return json!({ "modelError": failure });
    }
    let output = output_of(step);
    // An `LlmActor` replies with text alone.
    let Ok(completion) = Completion::deserialize(&output) else { return output };
    let (text, calls) = (completion.turn.content(), completion.turn.actions());
    if calls.is_empty() && !with_usage && !completion.was_cut() {
        return text.into();
    }
    let mut reply = json!({});
    if !text.is_empty() {
        reply["text"] = text.into();
    }
    // The ids stay, since a model names results by them when it reads them back.
    reply["toolCalls"] = json!(calls);
    if completion.was_cut() {
        reply["finishReason"] = json!(completion.finish_reason);
    }
    if with_usage {
        reply["usage"] = json!(completion.usage);
    }
    reply
}

/// A call as an entry of `byArguments`. `None` if it did not end.
pub(crate) fn tool_case(call: &RecordedCall) -> Option<Value> {
    let (key, outcome) = match (call.result()?, call.progress) {
        (Ok(result), _) => ("result", shortest_form(&result)),
        (Err(failure), CallProgress::Made(CallState::Failed)) => {
            ("result", json!({ "isError": true, "text": failure.cause() }))
        }
        (Err(failure), CallProgress::Made(CallState::Raised)) => ("raised", failure.cause().into()),
        (Err(failure), CallProgress::Made(CallState::Unknown)) => {
            ("lost", why_lost(&call.tool, failure).into())
        }
        (Err(failure), _) => {
            ("unsent", json!({ "kind": failure.kind(), "cause": failure.cause() }))
        }
    };
    Some(json!({ "arguments": call.arguments, key: outcome }))
}

/// Without the words that the runtime adds to the cause, and will add again.
fn why_lost<'a>(tool: &str, failure: &'a Failure) -> &'a str {
    let added = [OUTCOME_UNKNOWN.into(), format!("tool '{tool}' may have run"), REPLY_LOST.into()];
    let strip = |cause: &'a str, words: &String| cause.strip_prefix(words)?.strip_prefix(": ");
    added.iter().fold(failure.cause(), |cause, words| strip(cause, words).unwrap_or(cause))
}

fn shortest_form(result: &ToolResult) -> Value {
    let ToolResult { content, structured, is_error } = result;
    let text = result.text("\n");
    let short = [json!(text), json!(structured), json!({ "isError": true, "text": text })];
    short.into_iter().find(|form| tool_result(form) == *result).unwrap_or_else(|| {
        let mut whole = json!({ "content": content });
        structured.iter().for_each(|data| whole["structuredContent"] = data.clone());
        if *is_error {
            whole["isError"] = true.into();
        }
        whole
    })
}

/// A question's step as an entry of `answers`, without who gave it.
pub(crate) fn answer(step: &Step) -> Value {
    let Value::Object(mut answer) = output_of(step) else { return json!({ "unanswered": true }) };
    answer.retain(|key, value| !value.is_null() && key != "requestId" && key != "responder");
    answer.into()
}

/// A custom step as an entry of `steps`.
pub(crate) fn custom_step(step: &Step) -> Value {
    match &step.failure {
        Some(failure) => json!({ "name": step.label(), "failure": failure }),
        None => json!({ "name": step.label(), "output": output_of(step) }),
    }
}
