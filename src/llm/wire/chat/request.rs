//! Writing Chat Completions requests.

use serde::Serialize;
use serde_json::{Value, json};

use crate::llm::request::{Body, History};
use crate::llm::wire::{Function, OUTPUT_NAME, TurnView, json, write_message};
use crate::llm::{ChatRequest, Role, Route, schema};

const OLD_LIMIT: &str = "max_tokens";
const NEW_LIMIT: &str = "max_completion_tokens";

pub(in crate::llm::wire) fn write(body: &mut Body<'_>, route: &Route, request: &ChatRequest<'_>) {
    #[derive(Serialize)]
    struct StreamOptions {
        include_usage: bool,
    }
    write_messages(body, route, request);
    let streams = request.extra("stream").map_or(request.stream, |stream| stream == true);
    body.optional("stream_options", streams.then_some(StreamOptions { include_usage: true }));
    body.optional("temperature", request.temperature);
    body.optional(limit_name(route, request), request.max_tokens);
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
            write_message(out, "system", system);
        }
        History::new(route, request).write_all(out, request.turns);
    });
}

/// OpenAI's reasoning models refuse the old name, other servers the new one, and some refuse both
/// together. So a name that `extra_body` sets is the one to use, and one that it removes is not.
fn limit_name(route: &Route, request: &ChatRequest<'_>) -> &'static str {
    let (usual, other) =
        if route.serves_openai_models() { (NEW_LIMIT, OLD_LIMIT) } else { (OLD_LIMIT, NEW_LIMIT) };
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

pub(in crate::llm::wire) fn write_turn(out: &mut Vec<u8>, view: TurnView<'_>) {
    if view.turn.role() == Role::Tool {
        let id = view.turn.tool_call_id();
        let result = json!({ "role": "tool", "tool_call_id": id, "content": view.result_text() });
        json::item(out, &result);
    } else if view.is_plain() {
        view.write_plain(out);
    } else {
        json::item(out, &assistant_message(view));
    }
}

fn assistant_message(view: TurnView<'_>) -> Value {
    let TurnView { turn, .. } = view;
    let kept = view.reasoning.unwrap_or(&Value::Null);
    let mut message = json!({ "role": "assistant" });
    if !turn.content().is_empty() || turn.actions().is_empty() {
        message["content"] = turn.content().into();
    }
    for field in ["reasoning_content", "reasoning_details"] {
        copy_unless_null(&mut message, field, &kept[field]);
    }
    let calls = turn.actions().iter().enumerate().map(|(position, action)| {
        let arguments = action.arguments.to_string();
        let function = json!({ "name": view.wire_name(&action.tool), "arguments": arguments });
        let mut call = json!({ "id": action.id, "type": "function", "function": function });
        copy_unless_null(&mut call, "extra_content", &kept["signatures"][position]);
        call
    });
    if !turn.actions().is_empty() {
        message["tool_calls"] = calls.collect();
    }
    message
}

fn copy_unless_null(object: &mut Value, key: &str, value: &Value) {
    if !value.is_null() {
        object[key] = value.clone();
    }
}
