//! Reading Ollama chat replies, whole or streamed.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::llm::ReplyError;
use crate::llm::reply::PartialReply;
use crate::llm::wire::Reader;
use crate::llm::wire::chat::reply::ToolCall;
use crate::llm::wire::json::{Text, parse, text};

/// A whole reply, or one line of a stream.
#[derive(Deserialize)]
struct Line<'a> {
    #[serde(borrow)]
    model: Option<Text<'a>>,
    #[serde(borrow)]
    message: Option<Message<'a>>,
    done: Option<bool>,
    #[serde(borrow)]
    done_reason: Option<Text<'a>>,
    prompt_eval_count: Option<f64>,
    eval_count: Option<f64>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    content: Option<Text<'a>>,
    #[serde(borrow)]
    thinking: Option<Text<'a>>,
    #[serde(borrow)]
    tool_calls: Option<Vec<ToolCall<'a>>>,
}

pub(in crate::llm::wire) struct OllamaReader;

impl Reader for OllamaReader {
    fn event(
        &mut self,
        partial: &mut PartialReply,
        _name: &str,
        data: &str,
    ) -> Result<(), ReplyError> {
        add(partial, parse(data)?, data)
    }

    /// Reads any number of objects, since proxies label Ollama's streams as plain JSON.
    fn whole(&mut self, partial: &mut PartialReply, body: &str) -> Result<(), ReplyError> {
        let mut lines = serde_json::Deserializer::from_str(body).into_iter();
        while !partial.ended {
            let rest = body.get(lines.byte_offset()..).unwrap_or_default();
            match lines.next() {
                Some(Ok(line)) => add(partial, line, rest)?,
                Some(Err(why)) if !why.is_eof() => return Err(ReplyError::unexpected(rest, why)),
                _ => break,
            }
        }
        Ok(())
    }

    /// Thinking matters to the model only while it waits for its tools.
    fn into_reasoning(self: Box<Self>, partial: &PartialReply) -> Option<Value> {
        let is_needed = !partial.reasoning_text.is_empty() && !partial.calls.is_empty();
        is_needed.then(|| partial.reasoning_text.as_str().into())
    }
}

fn add(partial: &mut PartialReply, line: Line<'_>, source: &str) -> Result<(), ReplyError> {
    if line.error.is_some() {
        return Err(ReplyError::reported(source));
    }
    partial.report_model(text(&line.model));
    partial.report_usage(line.prompt_eval_count, line.eval_count);
    if let Some(message) = line.message {
        partial.text.push_str(text(&message.content));
        partial.reasoning_text.push_str(text(&message.thinking));
        for call in message.tool_calls.iter().flatten() {
            partial.calls.start(&call.to_delta())?;
        }
    }
    partial.ended = line.done == Some(true);
    partial.report_finish(text(&line.done_reason))
}
