//! Reading Chat Completions replies, whole or streamed.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{Deserializer, IgnoredAny, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::prefix_cache::PrefixCache;
use crate::llm::ReplyError;
use crate::llm::calls::CallDelta;
use crate::llm::reply::PartialReply;
use crate::llm::wire::json::{Text, parse, text};
use crate::llm::wire::{DONE, InputDetails, Reader};

/// A whole reply, or one chunk of a stream.
#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    model: Option<Text<'a>>,
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Box<Usage>>,
    x_groq: Option<Groq>,
    error: Option<IgnoredAny>,
    /// Only an error has a message at this level.
    message: Option<IgnoredAny>,
}

fn is_idle(chunk: &str) -> bool {
    let idle = parse::<Chunk<'_>>(chunk);
    matches!(idle, Ok(Chunk { choices: Some(_), usage: None, x_groq: None, error: None, .. }))
}

#[derive(Deserialize)]
struct Groq {
    usage: Option<Box<Usage>>,
}

#[derive(Deserialize)]
struct Usage {
    prompt_tokens: Option<f64>,
    completion_tokens: Option<f64>,
    total_tokens: Option<f64>,
    prompt_tokens_details: Option<InputDetails>,
    /// DeepSeek's, Mistral's and Moonshot's names for the tokens that were read from the cache.
    prompt_cache_hit_tokens: Option<f64>,
    num_cached_tokens: Option<f64>,
    cached_tokens: Option<f64>,
}

impl Usage {
    fn report(&self, partial: &mut PartialReply) {
        let InputDetails { cached_tokens, cache_write_tokens } =
            self.prompt_tokens_details.unwrap_or_default();
        let read = [
            cached_tokens,
            self.prompt_cache_hit_tokens,
            self.num_cached_tokens,
            self.cached_tokens,
        ];
        partial.report_usage(self.prompt_tokens, self.output_tokens());
        partial.report_cached(read.into_iter().flatten().reduce(f64::max), cache_write_tokens);
    }

    /// xAI and Gemini count reasoning in the total alone.
    fn output_tokens(&self) -> Option<f64> {
        let beyond_prompt =
            self.total_tokens.zip(self.prompt_tokens).map(|(all, input)| all - input);
        self.completion_tokens.into_iter().chain(beyond_prompt).reduce(f64::max)
    }
}

#[derive(Deserialize)]
struct Choice<'a> {
    index: Option<u64>,
    #[serde(borrow)]
    delta: Option<Message<'a>>,
    #[serde(borrow)]
    message: Option<Box<Message<'a>>>,
    #[serde(borrow)]
    finish_reason: Option<Text<'a>>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    content: Option<Content<'a>>,
    #[serde(borrow)]
    refusal: Option<Text<'a>>,
    #[serde(borrow)]
    reasoning: Option<Text<'a>>,
    #[serde(borrow)]
    reasoning_content: Option<Text<'a>>,
    reasoning_details: Option<Vec<Value>>,
    extra_content: Option<Box<Value>>,
    #[serde(borrow)]
    tool_calls: Option<Vec<ToolCall<'a>>>,
}

/// A call or a piece of one, in the shape that Ollama shares.
#[derive(Deserialize)]
pub(in crate::llm::wire) struct ToolCall<'a> {
    index: Option<u64>,
    #[serde(borrow)]
    id: Option<Text<'a>>,
    #[serde(borrow)]
    function: Option<Function<'a>>,
    extra_content: Option<Value>,
}

#[derive(Deserialize)]
struct Function<'a> {
    #[serde(borrow)]
    name: Option<Text<'a>>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

impl ToolCall<'_> {
    pub(in crate::llm::wire) fn to_delta(&self) -> CallDelta<'_> {
        let function = self.function.as_ref();
        CallDelta {
            index: self.index,
            id: text(&self.id),
            name: function.map_or("", |function| text(&function.name)),
            arguments: function.and_then(|function| function.arguments),
        }
    }
}

#[derive(Default)]
pub(in crate::llm::wire) struct ChatReader {
    prefix_cache: PrefixCache,
    choice: ChoiceState,
}

#[derive(Default)]
struct ChoiceState {
    has_choice: bool,
    /// Whether reasoning came as `reasoning_content`. It must then be sent back under that name,
    /// even when empty.
    has_reasoning_content: bool,
    reasoning_details: Vec<Value>,
    /// Gemini 2.5 signs the message, where later models sign a call.
    extra_content: Option<Box<Value>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Arrival {
    Streamed,
    Whole,
}

impl Reader for ChatReader {
    fn event(
        &mut self,
        partial: &mut PartialReply,
        name: &str,
        data: &str,
    ) -> Result<(), ReplyError> {
        if data == DONE {
            partial.ended = true;
            return if self.choice.has_choice { Ok(()) } else { Err(ReplyError::Incomplete) };
        }
        if !matches!(name, "" | "message") && !data.starts_with('{') {
            return Ok(());
        }
        // If the stripped chunk does not parse, parse the original, so that the error quotes that.
        let chunk = parse(self.prefix_cache.strip(data, is_idle)).or_else(|_| parse(data))?;
        self.choice.read(partial, chunk, data, Arrival::Streamed)
    }

    fn whole(&mut self, partial: &mut PartialReply, body: &str) -> Result<(), ReplyError> {
        self.choice.read(partial, parse(body)?, body, Arrival::Whole)?;
        partial.ended = true;
        if self.choice.has_choice {
            Ok(())
        } else {
            Err(ReplyError::unexpected(body, "no choices"))
        }
    }

    /// Some servers never send `[DONE]`.
    fn end_of_body(&mut self, partial: &mut PartialReply) {
        partial.ended |= partial.has_finish_reason();
    }

    fn into_reasoning(self: Box<Self>, partial: &PartialReply) -> Option<Value> {
        let content = self.choice.has_reasoning_content.then_some(&partial.reasoning_text);
        let details = Some(self.choice.reasoning_details).filter(|details| !details.is_empty());
        let signatures = || partial.calls.iter().map(|call| &call.signature);
        let extra = self.choice.extra_content;
        let is_signed = extra.is_some() || signatures().any(Option::is_some);
        (content.is_some() || details.is_some() || is_signed).then(|| {
            let signatures: Vec<_> = signatures().collect();
            json!({
                "reasoning_content": content,
                "reasoning_details": details,
                "signatures": signatures,
                "extra_content": extra,
            })
        })
    }
}

impl ChoiceState {
    fn read(
        &mut self,
        partial: &mut PartialReply,
        chunk: Chunk<'_>,
        data: &str,
        arrival: Arrival,
    ) -> Result<(), ReplyError> {
        if let Some(usage) = chunk.usage.or(chunk.x_groq.and_then(|groq| groq.usage)) {
            usage.report(partial);
        }
        if chunk.error.is_some() || (chunk.message.is_some() && chunk.choices.is_none()) {
            return Err(ReplyError::reported(data));
        }
        partial.report_model(text(&chunk.model));
        let is_first = |choice: &Choice<'_>| arrival == Arrival::Whole || choice.index < Some(1);
        let Some(choice) = chunk.choices.into_iter().flatten().find(is_first) else {
            return Ok(());
        };
        if let Some(error) = choice.error {
            return Err(ReplyError::reported(error.get()));
        }
        self.has_choice = true;
        // A stream's `message` may repeat what its deltas have said.
        let is_new =
            arrival == Arrival::Whole || (partial.text.is_empty() && partial.calls.is_empty());
        match (choice.delta, choice.message) {
            (None, Some(message)) if is_new => self.add(partial, *message, Arrival::Whole)?,
            (_, Some(message)) if arrival == Arrival::Whole => {
                self.add(partial, *message, arrival)?
            }
            (Some(delta), _) => self.add(partial, delta, arrival)?,
            (None, _) => {}
        }
        partial.report_finish(text(&choice.finish_reason))
    }

    fn add(
        &mut self,
        partial: &mut PartialReply,
        message: Message<'_>,
        arrival: Arrival,
    ) -> Result<(), ReplyError> {
        match message.content {
            Some(Content::Text(Cow::Owned(whole))) if partial.text.is_empty() => {
                partial.text = whole
            }
            Some(Content::Text(piece)) => partial.text.push_str(&piece),
            Some(Content::Parts(parts)) => parts.iter().for_each(|part| add_part(partial, part)),
            None => {}
        }
        partial.refusal.push_str(text(&message.refusal));
        self.extra_content = message.extra_content.or(self.extra_content.take());
        self.has_reasoning_content |= message.reasoning_content.is_some();
        // Some servers send the same words under both names.
        let thought = message.reasoning_content.filter(|it| !it.is_empty()).or(message.reasoning);
        partial.reasoning_text.push_str(text(&thought));
        for detail in message.reasoning_details.into_iter().flatten() {
            match self.reasoning_details.last_mut() {
                Some(begun) if arrival == Arrival::Streamed && continues(begun, &detail) => {
                    join_detail(begun, detail);
                }
                _ => self.reasoning_details.push(detail),
            }
        }
        for part in message.tool_calls.into_iter().flatten() {
            let call = match arrival {
                Arrival::Streamed => partial.calls.merge(&part.to_delta())?,
                Arrival::Whole => partial.calls.start(&part.to_delta())?,
            };
            call.signature = part.extra_content.or(call.signature.take());
        }
        Ok(())
    }
}

/// OpenRouter streams a detail in pieces, and its signature covers the whole.
fn continues(begun: &Value, piece: &Value) -> bool {
    matches!(piece["type"].as_str(), Some("reasoning.text" | "reasoning.summary"))
        && ["type", "index"].iter().all(|key| begun[key] == piece[key])
        && begun["signature"].as_str().is_none_or(str::is_empty)
}

fn join_detail(begun: &mut Value, piece: Value) {
    let (Value::Object(begun), Value::Object(piece)) = (begun, piece) else { return };
    for (key, value) in piece.into_iter().filter(|(_, value)| !value.is_null()) {
        let is_prose = key == "text" || key == "summary";
        match (begun.entry(key).or_insert(Value::Null), value) {
            (Value::String(text), Value::String(more)) if is_prose => text.push_str(&more),
            (known, value) => *known = value,
        }
    }
}

fn add_part(partial: &mut PartialReply, part: &Value) {
    match part["type"].as_str() {
        Some("text") | None => partial.text.extend(part["text"].as_str()),
        Some("refusal") => partial.refusal.extend(part["refusal"].as_str()),
        Some("thinking") => {
            let inner = part["thinking"].as_array().into_iter().flatten().map(|it| &it["text"]);
            partial
                .reasoning_text
                .extend(inner.chain([&part["thinking"]]).filter_map(Value::as_str));
        }
        Some(_) => {}
    }
}

/// Deserialised by hand, because `#[serde(untagged)]` would buffer every piece of text.
enum Content<'a> {
    Text(Cow<'a, str>),
    Parts(Vec<Value>),
}

impl<'de: 'a, 'a> Deserialize<'de> for Content<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ContentVisitor)
    }
}

struct ContentVisitor;

impl<'de> Visitor<'de> for ContentVisitor {
    type Value = Content<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text or a list of parts")
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Content::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Content::Text(text.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, parts: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(parts)).map(Content::Parts)
    }
}
