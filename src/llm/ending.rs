//! Telling an answer from a reply that only ended.

use serde_json::Value;

use super::embedded::{bracketed, outside_code};
use super::reply::{CONTENT_FILTER, LENGTH};
use super::{ChatRequest, Completion, ReplyError, Route};

/// Anthropic has stopped in the middle of its own tools' work.
const PAUSE_TURN: &str = "pause_turn";
/// How models' chat templates open a call. A server that fails to parse one leaves it in the text.
/// Each starts with `<` or `[`.
const CALL_MARKS: [&str; 9] = [
    "<tool_call>",
    "<function_call>",
    "<function=",
    "<invoke name=",
    "<|tool_call",
    "<|python_tag|>",
    "<｜tool▁call▁begin｜>",
    "[TOOL_CALLS]",
    "[TOOL_REQUEST]",
];
const NAME_KEYS: [&str; 3] = ["name", "tool", "function"];
const ARGUMENT_KEYS: [&str; 4] = ["arguments", "parameters", "input", "args"];

impl Completion {
    /// Fails a reply that has neither an answer nor a call that can be made.
    pub(crate) fn judge(&self, route: &Route, request: &ChatRequest<'_>) -> Result<(), ReplyError> {
        let text = self.turn.content().trim();
        match self.finish_reason.as_str() {
            _ if !self.turn.actions().is_empty() => Ok(()),
            PAUSE_TURN => Err(ReplyError::Paused),
            LENGTH if text.is_empty() => Err(ReplyError::OutOfTokens("the reply")),
            reason if text.is_empty() => Err(ReplyError::Empty(reason.into())),
            _ => match called_in_text(text, route, request) {
                Some(tool) => Err(ReplyError::Mistake(format!(
                    "the call to '{tool}' was written as text, and not made as a tool call"
                ))),
                None => Ok(()),
            },
        }
    }

    /// What stopped it before the model had finished, if anything did.
    pub(crate) fn stopped_by(&self) -> Option<&'static str> {
        match self.finish_reason.as_str() {
            LENGTH => Some("maxTokens or the model's own limit"),
            CONTENT_FILTER => Some("the provider's filter"),
            _ => None,
        }
    }

    /// Whether the limit on its length stopped it.
    pub(crate) fn was_cut(&self) -> bool {
        self.finish_reason == LENGTH
    }
}

/// The offered tool that `text` tries to call. A text that only speaks of a call has none.
fn called_in_text<'r>(text: &str, route: &Route, request: &ChatRequest<'r>) -> Option<&'r str> {
    let aliases = &request.encoded_tools(route.format)?.names;
    let offered = |name: &str| {
        let name = aliases.real(name.into());
        request.tools?.tools().iter().map(|tool| tool.name.as_str()).find(|tool| *tool == name)
    };
    let after_a_mark = |prose: &str| {
        let after = memchr::memchr2_iter(b'<', b'[', prose.as_bytes())
            .find_map(|at| CALL_MARKS.iter().find_map(|mark| prose[at..].strip_prefix(mark)))?;
        after.split(|c: char| !c.is_alphanumeric() && !"_-.".contains(c)).find_map(offered)
    };
    let as_a_function = || offered(text.strip_suffix(')')?.split_once('(')?.0);
    let as_closing_json = || {
        let text = text.trim_end_matches('`').trim_end();
        // An answer that has to fit a schema may look like anything.
        let may_be_a_call = text.ends_with(['}', ']']) && request.output_schema.is_none();
        let json =
            bracketed(may_be_a_call.then_some(text)?).last().filter(|it| text.ends_with(it))?;
        offered(tool_named_by(&serde_json::from_str(json).ok()?)?)
    };
    outside_code(text).find_map(after_a_mark).or_else(as_a_function).or_else(as_closing_json)
}

/// The name in `{name, arguments}`, or in a list or a wrapper of such calls.
fn tool_named_by(call: &Value) -> Option<&str> {
    let mut wrapped = [&call[0], &call["tool_calls"], &call["function"]].into_iter();
    if let Some(inner) = wrapped.find(|inner| inner.is_object() || inner.is_array()) {
        return tool_named_by(inner);
    }
    // A tool's description has `parameters` too.
    let is_a_call = ARGUMENT_KEYS.iter().any(|key| call.get(key).is_some())
        && call.get("description").is_none();
    NAME_KEYS.iter().find_map(|key| call[key].as_str()).filter(|_| is_a_call)
}
