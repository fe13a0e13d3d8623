//! Reading Messages replies, whole or streamed.

use std::ops::Range;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::request::text_block;
use super::usage::Usage;
use crate::llm::ReplyError;
use crate::llm::calls::CallDelta;
use crate::llm::reply::PartialReply;
use crate::llm::wire::Reader;
use crate::llm::wire::json::{Text, event_type, parse, text};

/// A whole reply, the `message` of `message_start` or the `delta` of `message_delta`.
#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    model: Option<Text<'a>>,
    #[serde(borrow)]
    content: Option<Vec<&'a RawValue>>,
    #[serde(borrow)]
    stop_reason: Option<Text<'a>>,
    stop_details: Option<Value>,
    usage: Option<Usage>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct MessageEvent<'a> {
    #[serde(borrow, alias = "delta")]
    message: Option<Message<'a>>,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
struct BlockEvent<'a> {
    index: Option<u64>,
    #[serde(borrow)]
    content_block: Option<&'a RawValue>,
    #[serde(borrow)]
    delta: Option<BlockDelta<'a>>,
}

#[derive(Deserialize)]
struct BlockStart<'a> {
    #[serde(borrow)]
    r#type: Option<Text<'a>>,
    #[serde(borrow)]
    text: Option<Text<'a>>,
    #[serde(borrow)]
    thinking: Option<Text<'a>>,
    #[serde(borrow)]
    id: Option<Text<'a>>,
    #[serde(borrow)]
    name: Option<Text<'a>>,
    #[serde(borrow)]
    input: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct BlockDelta<'a> {
    #[serde(borrow)]
    r#type: Option<Text<'a>>,
    #[serde(borrow)]
    text: Option<Text<'a>>,
    #[serde(borrow)]
    partial_json: Option<Text<'a>>,
    #[serde(borrow)]
    thinking: Option<Text<'a>>,
    #[serde(borrow)]
    signature: Option<Text<'a>>,
}

enum Block {
    /// Its place in the partial reply's text.
    Text(Range<usize>),
    /// Its place among the partial reply's calls.
    Call(usize),
    /// Thinking, or the work of a tool that the server runs itself.
    Opaque { fields: Map<String, Value>, input: String },
}

#[derive(Default)]
pub(in crate::llm::wire) struct AnthropicReader {
    blocks: Vec<(Option<u64>, Block)>,
    usage: Usage,
}

impl Reader for AnthropicReader {
    fn event(
        &mut self,
        partial: &mut PartialReply,
        name: &str,
        data: &str,
    ) -> Result<(), ReplyError> {
        match &*event_type(name, data)? {
            "content_block_start" | "content_block_delta" => {
                let BlockEvent { index, content_block, delta } = parse(data)?;
                content_block.map_or(Ok(()), |block| self.open(partial, index, block))?;
                delta.map_or(Ok(()), |delta| self.extend(partial, index, &delta))
            }
            "message_start" | "message_delta" => {
                let MessageEvent { message, usage } = parse(data)?;
                self.count(partial, usage);
                message.map_or(Ok(()), |message| self.add(partial, message))
            }
            "message_stop" => {
                partial.ended = true;
                Ok(())
            }
            "error" => Err(ReplyError::reported(data)),
            _ => Ok(()),
        }
    }

    fn whole(&mut self, partial: &mut PartialReply, body: &str) -> Result<(), ReplyError> {
        let message: Message<'_> = parse(body)?;
        if message.error.is_some() {
            return Err(ReplyError::reported(body));
        }
        if message.content.is_none() && message.stop_reason.is_none() {
            return Err(ReplyError::unexpected(body, "no content"));
        }
        partial.ended = true;
        self.add(partial, message)
    }

    fn into_reasoning(self: Box<Self>, partial: &PartialReply) -> Option<Value> {
        let has_opaque = self.blocks.iter().any(|(_, it)| matches!(it, Block::Opaque { .. }));
        let kept = self.blocks.into_iter().filter_map(|(_, block)| block.into_kept(&partial.text));
        has_opaque.then(|| kept.collect())
    }
}

impl AnthropicReader {
    fn add(&mut self, partial: &mut PartialReply, message: Message<'_>) -> Result<(), ReplyError> {
        partial.report_model(text(&message.model));
        self.count(partial, message.usage);
        for block in message.content.into_iter().flatten() {
            self.open(partial, None, block)?;
        }
        let reason = text(&message.stop_reason);
        if reason == "refusal" && partial.text.trim().is_empty() {
            let details = message.stop_details.unwrap_or_default();
            partial
                .refusal
                .extend(details["explanation"].as_str().or(details["category"].as_str()));
        }
        partial.report_finish(reason)
    }

    fn count(&mut self, partial: &mut PartialReply, usage: Option<Usage>) {
        if let Some(usage) = usage {
            self.usage.update(usage, partial);
        }
    }

    fn open(
        &mut self,
        partial: &mut PartialReply,
        index: Option<u64>,
        block: &RawValue,
    ) -> Result<(), ReplyError> {
        let start: BlockStart<'_> = parse(block.get())?;
        let block = match text(&start.r#type) {
            "text" => Block::Text(append_text(partial, text(&start.text))),
            "tool_use" => {
                let position = partial.calls.len();
                let id = text(&start.id);
                let name = text(&start.name);
                let call = partial.calls.start(&CallDelta { id, name, ..CallDelta::default() })?;
                call.initial_arguments = start.input.map_or("", RawValue::get).into();
                Block::Call(position)
            }
            _ => {
                partial.reasoning_text.push_str(text(&start.thinking));
                Block::Opaque { fields: parse(block.get())?, input: String::new() }
            }
        };
        self.blocks.push((index, block));
        Ok(())
    }

    fn extend(
        &mut self,
        partial: &mut PartialReply,
        index: Option<u64>,
        delta: &BlockDelta<'_>,
    ) -> Result<(), ReplyError> {
        let block = self.blocks.iter_mut().rev().find(|(at, _)| index.is_none() || *at == index);
        match (text(&delta.r#type), block.map(|(_, block)| block)) {
            ("text_delta", Some(Block::Text(range))) => {
                range.end = append_text(partial, text(&delta.text)).end;
            }
            ("text_delta", _) => {
                self.blocks.push((index, Block::Text(append_text(partial, text(&delta.text)))));
            }
            ("input_json_delta", Some(Block::Call(position))) => {
                if let Some(call) = partial.calls.get_mut(*position) {
                    call.arguments.push_str(text(&delta.partial_json));
                }
            }
            ("input_json_delta", Some(Block::Opaque { input, .. })) => {
                input.push_str(text(&delta.partial_json));
            }
            ("input_json_delta", _) => {
                return Err(ReplyError::Malformed("tool input came outside any call".into()));
            }
            ("thinking_delta", Some(Block::Opaque { fields, .. })) => {
                partial.reasoning_text.push_str(text(&delta.thinking));
                append_field(fields, "thinking", text(&delta.thinking));
            }
            ("signature_delta", Some(Block::Opaque { fields, .. })) => {
                append_field(fields, "signature", text(&delta.signature));
            }
            _ => {}
        }
        Ok(())
    }
}

impl Block {
    /// The block as it is sent back in later requests. A tool call is kept as a null placeholder,
    /// since the turn's actions already hold it.
    fn into_kept(self, all_text: &str) -> Option<Value> {
        match self {
            Self::Text(range) => text_block(all_text.get(range)?),
            Self::Call(_) => Some(Value::Null),
            Self::Opaque { mut fields, input } => {
                if let Ok(input) = serde_json::from_str(&input) {
                    fields.insert("input".into(), input);
                }
                Some(fields.into())
            }
        }
    }
}

fn append_text(partial: &mut PartialReply, piece: &str) -> Range<usize> {
    let start = partial.text.len();
    partial.text.push_str(piece);
    start..partial.text.len()
}

fn append_field(fields: &mut Map<String, Value>, key: &str, piece: &str) {
    match fields.get_mut(key) {
        Some(Value::String(text)) => text.push_str(piece),
        _ => drop(fields.insert(key.into(), piece.into())),
    }
}
