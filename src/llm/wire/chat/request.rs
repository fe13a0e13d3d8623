//! Writing Chat Completions requests.

use std::borrow::Cow;
use std::sync::LazyLock;

use serde::Serialize;
use serde_json::{Value, json};

use crate::llm::quirks::Quirk;
use crate::llm::request::{Body, HistoryWriter};
use crate::llm::wire::{Function, Marks, OUTPUT_NAME, TurnView, cache_marks, json, write_message};
use crate::llm::{ChatRequest, Role, Route, schema};

const OLD_LIMIT: &str = "max_tokens";
const NEW_LIMIT: &str = "max_completion_tokens";

/// What Gemini takes on a call that another model or a program has made.
static NO_SIGNATURE: LazyLock<Value> = LazyLock::new(
    || json!({ "google": { "thought_signature": "skip_thought_signature_validator" } }),
);

pub(in crate::llm::wire) fn write(body: &mut Body<'_>, route: &Route, request: &ChatRequest<'_>) {
    #[derive(Serialize)]
    struct StreamOptions {
        include_usage: bool,
    }
    write_messages(body, route, request);
    cache_marks::write_openai_fields(body, route, request);
    let asks_for_usage = request.stream && !request.quirks.has(Quirk::NoStreamOptions);
    body.optional(
        "stream_options",
        asks_for_usage.then_some(StreamOptions { include_usage: true }),
    );
    body.optional("temperature", request.temperature);
    body.optional(limit_name(request), request.max_tokens);
    body.optional("response_format", request.output_schema.map(response_format));
}

/// The system prompt and the turns, in the layout that Ollama shares.
pub(in crate::llm::wire) fn write_messages(
    body: &mut Body<'_>,
    route: &Route,
    request: &ChatRequest<'_>,
) {
    body.list("messages", |out| {
        if let Some(system) = request.system() {
            match Marks::of(route, request) {
                Some(marks) => marks.write_message(out, "system", system, system.len()),
                None => write_message(out, "system", system),
            }
        }
        HistoryWriter::new(route, request).write_all(out, request.turns);
    });
}

/// The name of the token limit field. OpenAI's reasoning models refuse the old name, other servers
/// refuse the new one, and some refuse both together. So `extra_body` can choose, by setting one
/// name or by removing the other.
fn limit_name(request: &ChatRequest<'_>) -> &'static str {
    let quirks = request.quirks;
    let is_new = quirks.has(Quirk::NewLimitName) && !quirks.has(Quirk::OldLimitName);
    let (usual, other) = if is_new { (NEW_LIMIT, OLD_LIMIT) } else { (OLD_LIMIT, NEW_LIMIT) };
    let sets = |name| request.extra(name).map(|value| !value.is_null());
    if sets(other) == Some(true) || sets(usual) == Some(false) { other } else { usual }
}

fn response_format(schema: &Value) -> Value {
    let strict = schema::suits_strict_mode(schema);
    json!({
        "type": "json_schema",
        "json_schema": { "name": OUTPUT_NAME, "schema": schema, "strict": strict },
    })
}

pub(in crate::llm::wire) fn write_tool(out: &mut Vec<u8>, function: Function<'_>) {
    #[derive(Serialize)]
    #[serde(tag = "type", rename = "function")]
    struct Tool<'a> {
        function: Function<'a>,
    }
    json::item(out, &Tool { function });
}

#[derive(Serialize)]
#[serde(tag = "role", rename = "tool")]
struct ToolMessage<'a> {
    tool_call_id: &'a str,
}

#[derive(Serialize)]
#[serde(tag = "role", rename = "assistant")]
struct AssistantMessage<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<&'a str>,
    #[serde(skip_serializing_if = "Value::is_null")]
    reasoning_details: &'a Value,
    #[serde(skip_serializing_if = "Value::is_null")]
    extra_content: &'a Value,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<ToolCall<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct ToolCall<'a> {
    id: &'a str,
    function: Invocation<'a>,
    #[serde(skip_serializing_if = "Value::is_null")]
    extra_content: &'a Value,
}

#[derive(Serialize)]
struct Invocation<'a> {
    name: Cow<'a, str>,
    arguments: String,
}

pub(in crate::llm::wire) fn write_turn(out: &mut Vec<u8>, view: TurnView<'_>) {
    if view.turn.role() == Role::Tool {
        let message = ToolMessage { tool_call_id: view.turn.tool_call_id() };
        json::item_with(out, &message, "content", &view.result_text());
    } else if view.is_plain() && !needs_reasoning_content(view) {
        view.write_plain(out);
    } else {
        json::item(out, &assistant_message(view));
    }
}

fn needs_reasoning_content(view: TurnView<'_>) -> bool {
    view.turn.role() == Role::Assistant && view.quirks.has(Quirk::NeedsReasoningContent)
}

fn assistant_message(view: TurnView<'_>) -> AssistantMessage<'_> {
    let turn = view.turn;
    let kept = view.reasoning.unwrap_or(&Value::Null);
    let calls = turn.actions().iter().enumerate().map(|(position, action)| {
        let arguments = serde_json::to_string(&action.arguments).unwrap_or_default();
        let function = Invocation { name: view.wire_name(&action.tool), arguments };
        let extra_content = match &kept["signatures"][position] {
            Value::Null if position == 0 && view.quirks.has(Quirk::NeedsCallSignature) => {
                &*NO_SIGNATURE
            }
            signature => signature,
        };
        ToolCall { id: &action.id, function, extra_content }
    });
    AssistantMessage {
        content: Some(view.text()).filter(|text| !text.is_empty()),
        reasoning_content: kept["reasoning_content"]
            .as_str()
            .or(needs_reasoning_content(view).then_some("")),
        extra_content: &kept["extra_content"],
        reasoning_details: &kept["reasoning_details"],
        tool_calls: calls.collect(),
    }
}
