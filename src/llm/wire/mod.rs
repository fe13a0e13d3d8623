//! The four wire formats. Each has a `request` module that writes and a `reply` module that reads.

mod anthropic;
mod blocks;
mod cache_marks;
mod chat;
pub(super) mod json;
mod ollama;
mod responses;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use self::anthropic::request::DEFAULT_MAX_TOKENS as ANTHROPIC_MAX_TOKENS;
pub(super) use self::cache_marks::Marks;
use super::names::{ToolAliases, spell};
use super::reply::PartialReply;
use super::request::Body;
use super::{ChatRequest, Quirks, ReplyError, Role, Route, Turn};

/// The last event of a Chat Completions stream. Gateways add it to the other formats too.
pub(super) const DONE: &str = "[DONE]";
/// OpenAI's formats want a name for the schema of a structured answer.
const OUTPUT_NAME: &str = "output";
/// Stands in for a blank turn. Servers refuse one, and some also two turns of one role in a row.
const BLANK: &str = "(no text)";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    /// OpenAI Chat Completions.
    Chat,
    /// OpenAI Responses.
    Responses,
    Anthropic,
    Ollama,
}

impl Format {
    pub(super) const COUNT: usize = 4;

    /// Writes all of the request but `model`, `stream` and `tools`, which every format shares.
    pub(super) fn write_request(
        self,
        body: &mut Body<'_>,
        route: &Route,
        request: &ChatRequest<'_>,
    ) {
        match self {
            Self::Chat => chat::request::write(body, route, request),
            Self::Responses => responses::request::write(body, route, request),
            Self::Anthropic => anthropic::request::write(body, route, request),
            Self::Ollama => ollama::request::write(body, route, request),
        }
    }

    pub(super) fn write_tool(
        self,
        out: &mut Vec<u8>,
        name: &str,
        description: &str,
        schema: &Value,
    ) {
        let function = Function { name, description, parameters: schema };
        match self {
            Self::Chat | Self::Ollama => chat::request::write_tool(out, function),
            Self::Responses => responses::request::write_tool(out, function),
            Self::Anthropic => anthropic::request::write_tool(out, function),
        }
    }

    /// Where a request has the schema for the answer.
    pub(super) fn schema_path(self) -> &'static [&'static str] {
        match self {
            Self::Chat => &["response_format", "json_schema"],
            Self::Responses => &["text", "format"],
            Self::Anthropic => &["output_config", "format"],
            Self::Ollama => &["format"],
        }
    }

    pub(super) fn reader(self) -> Box<dyn Reader> {
        match self {
            Self::Chat => Box::<chat::reply::ChatReader>::default(),
            Self::Responses => Box::<responses::reply::ResponsesReader>::default(),
            Self::Anthropic => Box::<anthropic::reply::AnthropicReader>::default(),
            Self::Ollama => Box::new(ollama::reply::OllamaReader),
        }
    }
}

/// Reads one reply of one format into a [`PartialReply`].
pub(super) trait Reader {
    /// One event or line of a stream. `name` is empty when it has none.
    fn event(
        &mut self,
        partial: &mut PartialReply,
        name: &str,
        data: &str,
    ) -> Result<(), ReplyError>;

    /// A reply that came as one body.
    fn whole(&mut self, partial: &mut PartialReply, body: &str) -> Result<(), ReplyError>;

    /// The body has ended properly.
    fn end_of_body(&mut self, _draft: &mut PartialReply) {}

    /// The reasoning to send back with this turn in later requests, where it is
    /// [`TurnView::reasoning`].
    fn into_reasoning(self: Box<Self>, partial: &PartialReply) -> Option<Value>;
}

/// A turn, with what is needed to encode it for one request.
#[derive(Clone, Copy)]
pub(super) struct TurnView<'a> {
    pub(super) format: Format,
    pub(super) turn: &'a Turn,
    /// The turn's reasoning, if it is valid in this request.
    pub(super) reasoning: Option<&'a Value>,
    pub(super) names: Option<&'a ToolAliases>,
    pub(super) quirks: Quirks,
}

impl<'a> TurnView<'a> {
    /// Appends the turn as list items, of which there may be none or several.
    pub(super) fn write(self, out: &mut Vec<u8>) {
        match self.format {
            format if self.turn.role() == Role::User && !self.turn.files().is_empty() => {
                format.write_turn_with_files(out, self.turn);
            }
            Format::Chat => chat::request::write_turn(out, self),
            Format::Responses => responses::request::write_turn(out, self),
            Format::Anthropic => anthropic::request::write_turn(out, self),
            Format::Ollama => ollama::request::write_turn(out, self),
        }
    }

    /// Whether the turn is only a role and some text.
    fn is_plain(self) -> bool {
        self.turn.actions().is_empty() && self.reasoning.is_none()
    }

    fn write_plain(self, out: &mut Vec<u8>) {
        write_message(out, self.turn.role(), self.text());
    }

    /// What a turn that is no tool's result says. Only one with calls may say nothing.
    fn text(self) -> &'a str {
        let is_blank = self.turn.actions().is_empty() && self.turn.content().trim().is_empty();
        if is_blank { BLANK } else { self.turn.content() }
    }

    fn wire_name(self, tool: &'a str) -> Cow<'a, str> {
        match self.names {
            Some(names) => names.on_wire(self.format, tool),
            None => spell(self.format, tool),
        }
    }

    /// A tool's result, for the formats that have no flag to mark a failure.
    fn result_text(self) -> Cow<'a, str> {
        let content = self.turn.content();
        if self.turn.is_error() && !content.starts_with("Error") {
            format!("Error: {content}").into()
        } else {
            content.into()
        }
    }

    /// The parts kept as reasoning, for the formats that keep a list.
    fn kept_parts(self) -> Option<&'a [Value]> {
        self.reasoning?.as_array().map(Vec::as_slice)
    }
}

/// What both of OpenAI's formats say of the cache. These counts are a part of the input count.
#[derive(Clone, Copy, Default, Deserialize)]
struct InputDetails {
    cached_tokens: Option<f64>,
    cache_write_tokens: Option<f64>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a Value,
}

fn write_message(out: &mut Vec<u8>, role: impl Serialize, content: &str) {
    #[derive(Serialize)]
    struct Message<R> {
        role: R,
    }
    json::item_with(out, &Message { role }, "content", content);
}
