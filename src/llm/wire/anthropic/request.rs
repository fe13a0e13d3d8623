//! Writing Messages requests.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};

use crate::llm::names::spell;
use crate::llm::request::{Body, HistoryWriter};
use crate::llm::wire::{Format, Function, Marks, TurnView, cache_marks, json};
use crate::llm::{Action, ChatRequest, Role, Route, schema};

/// The API requires a limit, which thinking counts towards. A longer reply than this may take more
/// than the ten minutes that a call without streaming is given.
pub(crate) const DEFAULT_MAX_TOKENS: u64 = 20_000;

pub(in crate::llm::wire) fn write(body: &mut Body<'_>, route: &Route, request: &ChatRequest<'_>) {
    body.field("max_tokens", request.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS));
    match request.system().zip(Marks::of(route, request)) {
        Some((text, marks)) => body.list("system", |out| marks.write_blocks(out, text, text.len())),
        None => body.text("system", request.system()),
    }
    cache_marks::write_anthropic_fields(body, request);
    body.list("messages", |out| write_messages(out, route, request));
    body.optional("temperature", request.temperature);
    body.optional("output_config", request.output_schema.map(output_config));
}

/// Neighbouring tool results are blocks of one user message.
fn write_messages(out: &mut Vec<u8>, route: &Route, request: &ChatRequest<'_>) {
    let mut history = HistoryWriter::new(route, request);
    for run in request.turns.chunk_by(|a, b| a.role() == b.role()) {
        let are_results = run.first().is_some_and(|turn| turn.role() == Role::Tool);
        if are_results {
            out.extend_from_slice(br#"{"role":"user","content":["#);
        }
        for turn in run {
            history.write(out, turn);
        }
        if are_results {
            json::close(out, b"]},");
        }
    }
}

fn output_config(schema: &Value) -> Value {
    json!({ "format": { "type": "json_schema", "schema": schema::closed_and_described(schema) } })
}

pub(in crate::llm::wire) fn write_tool(out: &mut Vec<u8>, function: Function<'_>) {
    #[derive(Serialize)]
    struct Tool<'a> {
        name: &'a str,
        description: &'a str,
        input_schema: &'a Value,
    }
    let Function { name, description, parameters: input_schema } = function;
    json::item(out, &Tool { name, description, input_schema });
}

/// No block has blank text, because the API refuses it.
pub(in crate::llm::wire) fn write_turn(out: &mut Vec<u8>, view: TurnView<'_>) {
    if view.turn.role() == Role::Tool {
        write_result(out, view);
    } else if !view.is_plain() {
        json::item(out, &json!({ "role": "assistant", "content": assistant_blocks(view) }));
    } else {
        view.write_plain(out);
    }
}

fn write_result(out: &mut Vec<u8>, TurnView { turn, .. }: TurnView<'_>) {
    let id = wire_id(turn.tool_call_id());
    let content =
        if turn.is_error() && turn.content().trim().is_empty() { "Error" } else { turn.content() };
    let mut block = json!({ "type": "tool_result", "tool_use_id": id });
    if turn.is_error() {
        block["is_error"] = true.into();
    }
    Format::Anthropic.write_result(out, (&block, "content"), content, turn.files());
}

/// The turn's content blocks in their original order. Each null among the saved blocks is replaced
/// by the next tool call.
fn assistant_blocks(view: TurnView<'_>) -> Vec<Value> {
    let mut calls = view.turn.actions().iter().map(|action| call_block(view, action));
    let mut blocks = match view.kept_parts() {
        Some(kept) => {
            let restore = |it: &Value| if it.is_null() { calls.next() } else { Some(it.clone()) };
            kept.iter().filter_map(restore).collect()
        }
        None => Vec::from_iter(text_block(view.turn.content())),
    };
    blocks.extend(calls);
    blocks
}

pub(super) fn text_block(text: &str) -> Option<Value> {
    (!text.trim().is_empty()).then(|| json!({ "type": "text", "text": text }))
}

fn call_block<'a>(view: TurnView<'a>, action: &'a Action) -> Value {
    let id = wire_id(&action.id);
    let name = view.wire_name(&action.tool);
    json!({ "type": "tool_use", "id": id, "name": name, "input": action.arguments })
}

/// Anthropic restricts call ids as it does tool names, and another provider's ids may not comply.
fn wire_id(id: &str) -> Cow<'_, str> {
    spell(Format::Anthropic, id)
}
