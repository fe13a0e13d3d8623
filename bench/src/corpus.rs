//! The texts and tools of the workloads, which the mock and the clients each work out alone.

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use crate::shape::Shape;

pub const MODEL: &str = "bench-model";
pub const KEY: &str = "bench-key";

/// Six bytes a word on average, with some that JSON has to escape and some outside ASCII.
#[rustfmt::skip]
const WORDS: [&str; 48] = [
    "the ", "order ", "left ", "our ", "depot ", "on ", "Monday ", "and ", "should ", "arrive ",
    "within ", "three ", "days. ", "Please ", "check ", "that ", "address, ", "since ", "a ",
    "courier ", "could ", "not ", "find ", "it ", "before ", "noon.\n", "We ", "refund ", "every ",
    "parcel ", "which ", "is ", "marked ", "\"lost\" ", "by ", "café ", "staff ", "in ", "Leeds ",
    "for ", "about ", "42 ", "pounds ", "unless ", "you ", "prefer ", "store ", "credit ",
];

/// `count` words. Their order depends on the count, so a larger size is also a different text.
pub fn words(count: usize, seed: usize) -> impl Iterator<Item = &'static str> {
    let mut random = fastrand::Rng::with_seed((count * 7919 + seed) as u64);
    (0..count).map(move |_| WORDS[random.usize(..WORDS.len())])
}

pub fn answer_words(shape: Shape) -> impl Iterator<Item = &'static str> {
    words(shape.answer, 0).take(shape.answer.saturating_sub(1)).chain(["today."])
}

pub fn tool_result(shape: Shape) -> String {
    words(shape.result, 1).chain(["done."]).collect()
}

pub fn tool_name(number: usize) -> String {
    format!("look_up_{number}")
}

pub fn tool_arguments() -> Value {
    json!({ "order": 7, "fields": ["status", "eta"] })
}

/// As an MCP server lists them.
pub fn tools(count: usize) -> Vec<Tool> {
    let about = |length, seed| words(length, seed).collect::<String>();
    let tool = |number| Tool {
        name: tool_name(number),
        description: about(15, number),
        input_schema: json!({
            "type": "object",
            "properties": {
                "order": { "type": "integer", "description": about(5, number) },
                "fields": { "type": "array", "items": { "type": "string" }, "description": about(6, number) },
                "detail": { "type": "string", "enum": ["brief", "full"] },
            },
            "required": ["order"],
        }),
    };
    (0..count).map(tool).collect()
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tool {
    pub name: String,
    pub description: String,
    pub input_schema: Value,
}

/// What a client sends, and what it has to get back.
#[derive(Serialize)]
pub struct Texts {
    pub system: String,
    pub prompt: String,
    pub answer: String,
    pub result: String,
}

impl Texts {
    pub fn of(shape: Shape) -> Self {
        Self {
            system: words(shape.system, 2).collect(),
            prompt: words(shape.prompt, 3).collect(),
            answer: answer_words(shape).collect(),
            result: tool_result(shape),
        }
    }

    pub fn check_answer(&self, answer: &str) -> Result<()> {
        ensure!(answer == self.answer, "wrong answer: {answer:.200}");
        Ok(())
    }

    pub fn check_result(&self, result: &str) -> Result<()> {
        ensure!(result == self.result, "wrong tool result: {result:.200}");
        Ok(())
    }
}
