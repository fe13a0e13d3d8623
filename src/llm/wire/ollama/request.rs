//! Writing Ollama chat requests.

use serde::Serialize;
use serde_json::json;

use crate::llm::request::Body;
use crate::llm::wire::{TurnView, chat, json};
use crate::llm::{ChatRequest, Role, Route};

/// The context that a server with little memory gives a model, in tokens.
const DEFAULT_CONTEXT: u64 = 4096;
/// The room left for an answer whose length is not limited.
const ANSWER_TOKENS: u64 = 1024;
/// A low estimate, so that the context is too large rather than too small.
const BYTES_PER_TOKEN: u64 = 3;
/// Beyond any model; the server lowers what it is asked for to the model's own maximum.
const LARGEST_CONTEXT: u64 = 1 << 24;

#[derive(Serialize)]
struct Options {
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    num_predict: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    num_ctx: Option<u64>,
}

pub(in crate::llm::wire) fn write(body: &mut Body<'_>, route: &Route, request: &ChatRequest<'_>) {
    chat::request::write_messages(body, route, request);
    body.optional("format", request.output_schema);
    // By default the server silently drops old turns when the context is full, both before and
    // during the answer.
    body.field("truncate", false);
    body.field("shift", false);
    let num_ctx = context_for(request.counted_bytes(route, body.len()), request.max_tokens);
    let options =
        Options { temperature: request.temperature, num_predict: request.max_tokens, num_ctx };
    body.field("options", options);
}

/// A context that holds the request, when the default may not. Each new size reloads the model,
/// so small requests leave it to the server and larger ones grow it by doubling.
fn context_for(request_bytes: usize, max_tokens: Option<u64>) -> Option<u64> {
    let prompt = request_bytes as u64 / BYTES_PER_TOKEN;
    let needed = prompt.saturating_add(max_tokens.unwrap_or(ANSWER_TOKENS));
    (needed > DEFAULT_CONTEXT).then(|| needed.min(LARGEST_CONTEXT).next_power_of_two())
}

pub(in crate::llm::wire) fn write_turn(out: &mut Vec<u8>, view: TurnView<'_>) {
    let TurnView { turn, .. } = view;
    if turn.role() != Role::Tool && view.is_plain() {
        return view.write_plain(out);
    }
    let mut message = json!({ "role": turn.role() });
    if let Some(name) = turn.tool_name() {
        message["tool_name"] = name.into();
    }
    if !turn.tool_call_id().is_empty() {
        message["tool_call_id"] = turn.tool_call_id().into();
    }
    if let Some(thinking) = view.reasoning {
        message["thinking"] = thinking.clone();
    }
    let calls = turn.actions().iter().map(|call| {
        json!({ "id": call.id, "function": { "name": call.tool, "arguments": call.arguments } })
    });
    if !turn.actions().is_empty() {
        message["tool_calls"] = calls.collect();
    }
    json::item_with(out, &message, "content", &view.result_text());
}
