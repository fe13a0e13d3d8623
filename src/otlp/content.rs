//! What models and tools were told and have said, in the shapes of the GenAI conventions.

use serde_json::{Value, json};

use crate::report::Step;

/// Back ends refuse large spans, so each text is cut to this many bytes.
const LONGEST_TEXT: usize = 16 << 10;

pub(super) fn of_model_call(step: &Step) -> Vec<(&'static str, Value)> {
    let (request, output) = parsed(step);
    let as_text = |list: Value| Value::from(list.to_string());
    let system = request["system"].as_str().map(|text| as_text(json!([text_part(text)])));
    let sent =
        request["messages"].as_array().map(|turns| as_text(turns.iter().map(message).collect()));
    let reply = output.get("turn").map(|turn| {
        let mut reply = message(turn);
        reply["finish_reason"] = output["finishReason"].clone();
        as_text(json!([reply]))
    });
    vec![
        ("gen_ai.system_instructions", system.into()),
        ("gen_ai.input.messages", sent.into()),
        ("gen_ai.output.messages", reply.into()),
    ]
}

pub(super) fn of_tool_call(step: &Step) -> Vec<(&'static str, Value)> {
    let (request, output) = parsed(step);
    let arguments = output.get("correctedArguments").unwrap_or(&request["arguments"]);
    let result = output.as_str().or(output["text"].as_str());
    vec![
        ("gen_ai.tool.call.arguments", cut(&arguments.to_string()).into()),
        ("gen_ai.tool.call.result", result.map(cut).into()),
    ]
}

pub(super) fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_TEXT)]
}

fn parsed(step: &Step) -> (Value, Value) {
    let parse = |json: &str| serde_json::from_str(json).unwrap_or_default();
    (parse(step.request.get()), step.output.as_ref().map_or(Value::Null, |it| parse(it.get())))
}

fn message(turn: &Value) -> Value {
    let text = turn["content"].as_str().unwrap_or_default();
    let said = match turn["role"] == "tool" {
        true => Some(
            json!({ "type": "tool_call_response", "id": turn["toolCallId"], "response": cut(text) }),
        ),
        false => (!text.is_empty()).then(|| text_part(text)),
    };
    let calls = turn["actions"].as_array().into_iter().flatten().map(|call| {
        json!({ "type": "tool_call", "id": call["id"], "name": call["tool"], "arguments": call["arguments"] })
    });
    let files = turn["attached"].as_array().into_iter().flatten().map(|file| {
        let modality = if file["mediaType"] == "application/pdf" { "document" } else { "image" };
        json!({ "type": "file", "modality": modality, "mime_type": file["mediaType"], "file_id": file["name"] })
    });
    let parts = Value::from_iter(said.into_iter().chain(files).chain(calls));
    json!({ "role": turn["role"], "parts": parts })
}

fn text_part(text: &str) -> Value {
    json!({ "type": "text", "content": cut(text) })
}
