//! The model. It refuses a request that lacks any of its turns or tools, so no client can save
//! work by sending less.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use memchr::memmem;

use super::formats::{Format, tool_call};
use super::http::Reply;
use crate::corpus;
use crate::shape::{Manner, Shape};

/// No text of the corpus averages fewer bytes a word.
const LEAST_WORD_BYTES: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Asked {
    shape: Shape,
    format: Format,
    streams: bool,
    /// How many tool results the request holds.
    round: usize,
}

#[derive(Default)]
pub struct Model(RefCell<HashMap<Asked, Rc<Reply>>>);

impl Model {
    pub fn answer(&self, shape: Shape, route: &str, body: &[u8]) -> Result<Rc<Reply>> {
        let format = Format::at(route).context("no such route")?;
        let count = |text: &str| memmem::find_iter(body, text).count();
        let round = if shape.rounds > 0 { count("\"tool_call_id\"") } else { 0 };
        let system_turns = usize::from(shape.system > 0 && format.has_system_turn());
        let turns = count("\"role\"");
        // Callboard's agent adds a tool of its own.
        let tools = count("\"required\"").saturating_sub(count("\"name\":\"read_result\""));
        ensure!(turns == system_turns + shape.turns + 1 + 2 * round, "got {turns} turns");
        ensure!(tools == shape.tools, "got {tools} tools");
        let remembered = shape.turns / 2 * (shape.prompt + shape.answer);
        let words = shape.system + remembered + shape.prompt + round * shape.result;
        ensure!(body.len() >= words * LEAST_WORD_BYTES, "got only {} bytes", body.len());

        let asked = Asked { shape, format, streams: count("\"stream\":true") > 0, round };
        Ok(self.0.borrow_mut().entry(asked).or_insert_with(|| Rc::new(reply(asked))).clone())
    }
}

fn reply(Asked { shape, format, streams, round }: Asked) -> Reply {
    let words = Vec::from_iter(corpus::answer_words(shape));
    let reply = match shape.manner {
        Manner::Fails => Reply::error("500 Internal Server Error", "the model is down"),
        Manner::Stalls => Reply::stalled(format.stream_type(), &format.begun(&words[..1])),
        _ if round < shape.rounds => {
            let tool = corpus::tool_name(round % shape.tools.max(1));
            Reply::json("200 OK", &tool_call(round, &tool).to_string())
        }
        _ if streams => {
            let events = [format.begun(&words), format.ending(&words.concat())].concat();
            Reply::stream(format.stream_type(), &events, Duration::from_millis(shape.pace as u64))
        }
        _ => Reply::json("200 OK", &format.whole(&words.concat()).to_string()),
    };
    reply.late_if(shape.manner == Manner::Uneven)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_request_without_its_history_or_tools_is_refused() {
        let shape = Shape { system: 0, turns: 2, tools: 1, ..Shape::SMALL };
        let ask = |turns, tools, text: &str| {
            let messages = vec![json!({ "role": "user", "content": text }); turns];
            let body =
                json!({ "messages": messages, "tools": vec![json!({ "required": [] }); tools] });
            let reply =
                Model::default().answer(shape, "v1/chat/completions", body.to_string().as_bytes());
            reply.map(drop).map_err(|why| why.to_string())
        };
        let text = "word ".repeat(20);
        assert_eq!(ask(3, 1, &text), Ok(()));
        assert_eq!(ask(1, 1, &text), Err("got 1 turns".into()));
        assert_eq!(ask(3, 0, &text), Err("got 0 tools".into()));
        assert!(ask(3, 1, "").unwrap_err().starts_with("got only"));
    }
}
