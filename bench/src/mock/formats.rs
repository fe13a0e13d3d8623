//! Replies in each provider's format, with the fields that the real ones carry.

use serde_json::{Value, json};

use crate::corpus::{MODEL, tool_arguments};

const ID: &str = "9f2c41d07be35a68c1d4e7b0a3f65";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Format {
    Chat,
    Responses,
    Anthropic,
    Ollama,
}

impl Format {
    pub fn at(route: &str) -> Option<Self> {
        match route.trim_start_matches("v1/") {
            "chat/completions" => Some(Self::Chat),
            "responses" => Some(Self::Responses),
            "messages" => Some(Self::Anthropic),
            "api/chat" => Some(Self::Ollama),
            _ => None,
        }
    }

    /// The others have a field for the system prompt.
    pub fn has_system_turn(self) -> bool {
        matches!(self, Self::Chat | Self::Ollama)
    }

    pub fn stream_type(self) -> &'static str {
        if self == Self::Ollama { "application/x-ndjson" } else { "text/event-stream" }
    }

    pub fn whole(self, text: &str) -> Value {
        match self {
            Self::Chat => completion(json!({ "role": "assistant", "content": text }), "stop"),
            Self::Responses => response("completed", json!([output_message(text)])),
            Self::Anthropic => message(json!([{ "type": "text", "text": text }]), Some("end_turn")),
            Self::Ollama => {
                let mut last = ollama_line(text);
                last["done"] = true.into();
                last["done_reason"] = "stop".into();
                last["prompt_eval_count"] = 30.into();
                last["eval_count"] = 20.into();
                last
            }
        }
    }

    /// A stream's events up to and including one for each of `words`.
    pub fn begun(self, words: &[&str]) -> Vec<String> {
        let opening = match self {
            Self::Chat => vec![chunk(json!({ "role": "assistant", "content": "" }), None)],
            Self::Responses => vec![
                json!({ "type": "response.created", "response": response("in_progress", json!([])) }),
                json!({ "type": "response.output_item.added", "output_index": 0, "item": output_message("") }),
            ],
            Self::Anthropic => vec![
                json!({ "type": "message_start", "message": message(json!([]), None) }),
                json!({ "type": "content_block_start", "index": 0, "content_block": { "type": "text", "text": "" } }),
            ],
            Self::Ollama => vec![],
        };
        let deltas = words.iter().enumerate().map(|(number, word)| self.delta(number, word));
        opening.into_iter().chain(deltas).map(|event| self.frame(&event)).collect()
    }

    /// The events that follow the last word of `text`.
    pub fn ending(self, text: &str) -> Vec<String> {
        let events = match self {
            Self::Chat => {
                let mut counts = chunk(Value::Null, None);
                counts["choices"] = json!([]);
                counts["usage"] = chat_usage();
                vec![chunk(json!({}), Some("stop")), counts]
            }
            Self::Responses => vec![
                json!({ "type": "response.output_item.done", "output_index": 0, "item": output_message(text) }),
                json!({ "type": "response.completed", "response": self.whole(text) }),
            ],
            Self::Anthropic => vec![
                json!({ "type": "content_block_stop", "index": 0 }),
                json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" }, "usage": { "output_tokens": 20 } }),
                json!({ "type": "message_stop" }),
            ],
            Self::Ollama => vec![self.whole("")],
        };
        let done = (self == Self::Chat).then(|| "data: [DONE]\n\n".into());
        events.iter().map(|event| self.frame(event)).chain(done).collect()
    }

    fn delta(self, number: usize, word: &str) -> Value {
        match self {
            Self::Chat => {
                // OpenAI pads each chunk with random letters, so no two end alike.
                let mut random = fastrand::Rng::with_seed(number as u64);
                let padding = (0..random.usize(1..16)).map(|_| random.alphanumeric());
                let mut chunk = chunk(json!({ "content": word }), None);
                chunk["obfuscation"] = String::from_iter(padding).into();
                chunk
            }
            Self::Responses => json!({
                "type": "response.output_text.delta", "sequence_number": number + 2, "item_id": ID,
                "output_index": 0, "content_index": 0, "delta": word, "logprobs": [],
            }),
            Self::Anthropic => json!({
                "type": "content_block_delta", "index": 0, "delta": { "type": "text_delta", "text": word },
            }),
            Self::Ollama => ollama_line(word),
        }
    }

    fn frame(self, event: &Value) -> String {
        match (self, event["type"].as_str()) {
            (Self::Ollama, _) => format!("{event}\n"),
            (_, Some(name)) => format!("event: {name}\ndata: {event}\n\n"),
            (_, None) => format!("data: {event}\n\n"),
        }
    }
}

/// A Chat Completions reply that calls `tool`.
pub fn tool_call(round: usize, tool: &str) -> Value {
    let function = json!({ "name": tool, "arguments": tool_arguments().to_string() });
    let call = json!({ "id": format!("call_{round}"), "type": "function", "function": function });
    completion(json!({ "role": "assistant", "content": null, "tool_calls": [call] }), "tool_calls")
}

fn completion(message: Value, finish_reason: &str) -> Value {
    let choice =
        json!({ "index": 0, "message": message, "logprobs": null, "finish_reason": finish_reason });
    chat_envelope("chat.completion", choice, chat_usage())
}

fn chunk(delta: Value, finish_reason: Option<&str>) -> Value {
    let choice =
        json!({ "index": 0, "delta": delta, "logprobs": null, "finish_reason": finish_reason });
    chat_envelope("chat.completion.chunk", choice, Value::Null)
}

fn chat_envelope(object: &str, choice: Value, usage: Value) -> Value {
    json!({
        "id": format!("chatcmpl-{ID}"), "object": object, "created": 1_798_761_600, "model": MODEL,
        "service_tier": "default", "system_fingerprint": "fp_5d1c7e20b4", "choices": [choice], "usage": usage,
    })
}

fn chat_usage() -> Value {
    json!({ "prompt_tokens": 30, "completion_tokens": 20, "total_tokens": 50 })
}

fn response(status: &str, output: Value) -> Value {
    json!({
        "id": format!("resp_{ID}"), "object": "response", "created_at": 1_798_761_600, "status": status,
        "model": MODEL, "output": output, "usage": { "input_tokens": 30, "output_tokens": 20, "total_tokens": 50 },
    })
}

fn output_message(text: &str) -> Value {
    let content = json!([{ "type": "output_text", "text": text, "annotations": [] }]);
    json!({ "id": ID, "type": "message", "role": "assistant", "content": content })
}

fn message(content: Value, stop_reason: Option<&str>) -> Value {
    json!({
        "id": format!("msg_{ID}"), "type": "message", "role": "assistant", "model": MODEL, "content": content,
        "stop_reason": stop_reason, "stop_sequence": null, "usage": { "input_tokens": 30, "output_tokens": 20 },
    })
}

fn ollama_line(text: &str) -> Value {
    let message = json!({ "role": "assistant", "content": text });
    json!({ "model": MODEL, "created_at": "2027-01-01T00:00:00.000000Z", "message": message, "done": false })
}
