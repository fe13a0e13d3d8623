//! Writing Responses requests.

use serde::Serialize;
use serde_json::{Value, json};

use crate::llm::quirks::Quirk;
use crate::llm::request::{Body, HistoryWriter};
use crate::llm::wire::{Function, Marks, OUTPUT_NAME, TurnView, cache_marks, json};
use crate::llm::{Action, ChatRequest, Role, Route, schema};

pub(in crate::llm::wire) fn write(body: &mut Body<'_>, route: &Route, request: &ChatRequest<'_>) {
    // `instructions` is bare text, so a system prompt with a mark has to be a message.
    let marked = request.system().zip(Marks::of(route, request));
    body.text("instructions", request.system().filter(|_| marked.is_none()));
    body.list("input", |out| {
        if let Some((system, marks)) = marked {
            marks.write_message(out, "developer", system, system.len());
        }
        HistoryWriter::new(route, request).write_all(out, request.turns);
    });
    cache_marks::write_openai_fields(body, route, request);
    body.field("store", false);
    let must_ask = !request.quirks.has(Quirk::NoReasoningInclude);
    body.optional("include", must_ask.then_some(["reasoning.encrypted_content"]));
    body.optional("temperature", request.temperature);
    body.optional("max_output_tokens", request.max_tokens);
    body.optional("text", request.output_schema.map(text_format));
}

fn text_format(schema: &Value) -> Value {
    let strict = schema::suits_strict_mode(schema);
    json!({
        "format": { "type": "json_schema", "name": OUTPUT_NAME, "schema": schema, "strict": strict },
    })
}

pub(in crate::llm::wire) fn write_tool(out: &mut Vec<u8>, function: Function<'_>) {
    #[derive(Serialize)]
    #[serde(tag = "type", rename = "function")]
    struct Tool<'a> {
        #[serde(flatten)]
        function: Function<'a>,
        /// On by default here, where it would make every optional argument required.
        strict: bool,
    }
    json::item(out, &Tool { function, strict: false });
}

pub(in crate::llm::wire) fn write_turn(out: &mut Vec<u8>, view: TurnView<'_>) {
    let TurnView { turn, .. } = view;
    if turn.role() == Role::Tool {
        let result = json!({ "type": "function_call_output", "call_id": turn.tool_call_id() });
        let text = view.result_text();
        return view.format.write_result(out, (&result, "output"), &text, turn.files());
    }
    let mut actions = turn.actions().iter();
    match view.kept_parts() {
        Some(items) => {
            for item in items {
                match (item["type"] == "function_call").then(|| actions.next()).flatten() {
                    Some(action) => json::item(out, &as_call(item.clone(), view, action)),
                    None => json::item(out, item),
                }
            }
        }
        None if view.is_plain() || !turn.content().is_empty() => view.write_plain(out),
        None => {}
    }
    for action in actions {
        let item = json!({ "type": "function_call", "arguments": action.arguments.to_string() });
        json::item(out, &as_call(item, view, action));
    }
}

/// Sets the item's id and name from `action`, since the id may have been generated here and the
/// name may need an alias.
fn as_call<'a>(mut item: Value, view: TurnView<'a>, action: &'a Action) -> Value {
    item["call_id"] = action.id.as_str().into();
    item["name"] = view.wire_name(&action.tool).into();
    item
}
