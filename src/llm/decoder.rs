//! Decodes a reply's bytes, however they are split into chunks, into deltas and a completion.

use super::reasoning::Reasoning;
use super::reply::PartialReply;
use super::thinking::ThinkFilter;
use super::wire::{DONE, Reader};
use super::{ChatRequest, Completion, Delta, ReplyError, Route, TokenUsage};
use crate::framing::{FramingError, LineDecoder, SseDecoder};
use crate::message::JsonSize;
use crate::surrogates;
use crate::text::without_bom;

const LINE_TYPES: [&str; 3] = ["application/x-ndjson", "application/ndjson", "application/jsonl"];

enum Framing {
    Events(SseDecoder),
    Lines(LineDecoder),
    Whole(Vec<u8>),
}

/// Decodes the body of one reply whose status was a success.
pub(crate) struct Decoder {
    framing: Framing,
    reply: ReplyState,
    request_bytes: usize,
    received_bytes: usize,
    max_bytes: usize,
}

impl Decoder {
    /// The media type picks the framing, since some servers ignore the request's `stream`.
    pub(crate) fn new(
        route: &Route,
        media_type: Option<&str>,
        request_bytes: usize,
        max_bytes: usize,
    ) -> Self {
        let is = |name: &str| media_type.is_some_and(|given| given.eq_ignore_ascii_case(name));
        let framing = if is("text/event-stream") {
            Framing::Events(SseDecoder::new(max_bytes))
        } else if LINE_TYPES.into_iter().any(is) {
            Framing::Lines(LineDecoder::new(max_bytes))
        } else {
            Framing::Whole(Vec::new())
        };
        let reply = ReplyState {
            reader: route.format.reader(),
            partial: PartialReply::default(),
            text: ThinkFilter::default(),
            shown_reasoning: 0,
            held: None,
        };
        Self { framing, reply, request_bytes, received_bytes: 0, max_bytes }
    }

    /// What a call has probably cost before any of its reply is known.
    pub(crate) fn usage_before_reply(request_bytes: usize) -> TokenUsage {
        PartialReply::default().usage(request_bytes)
    }

    /// Takes the next bytes.
    pub(crate) fn feed(&mut self, chunk: &[u8]) -> Result<(), ReplyError> {
        self.received_bytes = self.received_bytes.saturating_add(chunk.len());
        if self.received_bytes > self.max_bytes {
            return Err(ReplyError::TooLarge(self.max_bytes));
        }
        let reply = &mut self.reply;
        match &mut self.framing {
            Framing::Events(sse) => sse.feed(chunk, |event| reply.event(event.name, event.data))?,
            Framing::Lines(lines) => lines.feed(chunk, |line| reply.event("", line))?,
            Framing::Whole(body) => body.extend_from_slice(chunk),
        }
        Ok(())
    }

    /// The bytes that are waiting for the end of their line, or of the body.
    pub(crate) fn unparsed(&self) -> &[u8] {
        match &self.framing {
            Framing::Events(sse) => sse.unparsed(),
            Framing::Lines(lines) => lines.unparsed(),
            Framing::Whole(body) => body,
        }
    }

    /// The size of what the model has written so far.
    pub(crate) fn size_as_text(&self) -> JsonSize {
        JsonSize::of_bytes(self.reply.partial.written_bytes())
    }

    /// The size of those parts of it that may be parsed: its calls' arguments, and an answer in JSON.
    pub(crate) fn size_as_json(&self) -> JsonSize {
        let PartialReply { text, calls, .. } = &self.reply.partial;
        let answer = Some(text).filter(|text| text.trim_start().starts_with(['{', '[', '`']));
        let arguments = calls.iter().flat_map(|call| [&call.arguments, &call.initial_arguments]);
        let parts = arguments.filter(|text| !text.is_empty()).chain(answer);
        parts.map(|text| JsonSize::of_text(text.as_bytes())).sum()
    }

    /// Emits the reasoning and the text that have arrived since the last call, as one delta each.
    pub(crate) fn show(&mut self, on_delta: impl FnMut(Delta<'_>)) {
        self.reply.show(on_delta);
    }

    /// Whether the end signal has come, so that the rest of the body does not matter.
    pub(crate) fn has_ended(&self) -> bool {
        self.reply.partial.ended
    }

    /// Tells the decoder that the body has ended normally, and emits what is left.
    pub(crate) fn end_of_body(
        &mut self,
        on_delta: impl FnMut(Delta<'_>),
    ) -> Result<(), ReplyError> {
        let reply = &mut self.reply;
        let rest = match &mut self.framing {
            Framing::Events(sse) => sse.finish(|event| reply.last_event(event.name, event.data)),
            Framing::Lines(lines) => lines.finish(|line| reply.last_event("", line)),
            Framing::Whole(body) => reply.whole(body),
        };
        rest.map_err(|error| match error {
            // The body stopped inside a character.
            ReplyError::Framing(FramingError::NotUtf8) => ReplyError::Incomplete,
            other => other,
        })?;
        reply.read_held(&mut String::new())?;
        reply.reader.end_of_body(&mut reply.partial);
        reply.show(on_delta);
        Ok(())
    }

    /// What the call has cost so far: as reported, or else estimated.
    pub(crate) fn usage(&self) -> TokenUsage {
        self.reply.partial.usage(self.request_bytes)
    }

    pub(crate) fn complete(
        self,
        route: &Route,
        request: &ChatRequest<'_>,
    ) -> Result<Completion, ReplyError> {
        let usage = self.usage();
        let ReplyState { reader, mut partial, text, .. } = self.reply;
        let reasoning = reader.into_reasoning(&partial).map(|data| {
            request.as_sent_to(route, |request| Reasoning::answering(route, request, data))
        });
        text.keep_answer(&mut partial.text);
        partial.complete(
            usage,
            request.encoded_tools(route.format).map(|encoded| &encoded.names),
            reasoning,
        )
    }
}

struct ReplyState {
    reader: Box<dyn Reader>,
    partial: PartialReply,
    text: ThinkFilter,
    shown_reasoning: usize,
    /// The name and data of an event that ends inside a character, until the next event comes.
    held: Option<Box<(String, String)>>,
}

impl ReplyState {
    fn event(&mut self, name: &str, data: &str) -> Result<(), ReplyError> {
        let data = data.trim_ascii();
        // Some gateways wrap their keep-alive comments in events.
        if self.partial.ended || data.is_empty() || data.starts_with(':') {
            return Ok(());
        }
        match name {
            "error" => Err(ReplyError::reported(data)),
            _ if self.held.is_some() || surrogates::has_any(data) => {
                self.event_with_half_characters(name, data.into())
            }
            _ => self.reader.event(&mut self.partial, name, data),
        }
    }

    fn event_with_half_characters(
        &mut self,
        name: &str,
        mut data: String,
    ) -> Result<(), ReplyError> {
        self.read_held(&mut data)?;
        if self.partial.ended {
            return Ok(());
        }
        if surrogates::is_cut(&data) {
            self.held = Some(Box::new((name.into(), data)));
            return Ok(());
        }
        self.reader.event(&mut self.partial, name, &surrogates::replaced(&data))
    }

    /// Reads the event that was held back, with the rest of its last character if `next` has that.
    fn read_held(&mut self, next: &mut String) -> Result<(), ReplyError> {
        let Some((name, mut data)) = self.held.take().map(|held| *held) else { return Ok(()) };
        surrogates::rejoin(&mut data, next);
        self.reader.event(&mut self.partial, &name, &surrogates::replaced(&data))
    }

    /// Handles an event that ended with the body instead of a delimiter, and so may be truncated.
    fn last_event(&mut self, name: &str, data: &str) -> Result<(), ReplyError> {
        self.event(name, data).map_err(|error| incomplete_or(error, data))
    }

    fn whole(&mut self, bytes: &[u8]) -> Result<(), ReplyError> {
        let body = str::from_utf8(bytes).map_err(|error| match error.error_len() {
            None => ReplyError::Incomplete,
            Some(_) => ReplyError::Malformed(error.to_string()),
        })?;
        let body = without_bom(body).trim_ascii();
        if ["data:", "event:", ":"].iter().any(|field| body.starts_with(field)) {
            // A stream under the wrong content type.
            let mut sse = SseDecoder::new(bytes.len());
            sse.feed(bytes, |event| self.event(event.name, event.data))?;
            return sse.finish(|event| self.last_event(event.name, event.data));
        }
        let body = &*surrogates::replaced(body);
        self.reader.whole(&mut self.partial, body).map_err(|error| incomplete_or(error, body))
    }

    fn show(&mut self, mut on_delta: impl FnMut(Delta<'_>)) {
        let reasoning = &self.partial.reasoning_text;
        let shown = std::mem::replace(&mut self.shown_reasoning, reasoning.len());
        if let Some(more) = reasoning.get(shown..).filter(|more| !more.is_empty()) {
            on_delta(Delta::Reasoning(more));
        }
        self.text.show(&self.partial.text, self.partial.ended, on_delta);
    }
}

/// Returns `Incomplete`, which is retried, if `json` is merely truncated. Otherwise returns
/// `error`.
fn incomplete_or(error: ReplyError, json: &str) -> ReplyError {
    match serde_json::from_str::<serde::de::IgnoredAny>(json) {
        Err(syntax) if syntax.is_eof() || DONE.starts_with(json) => ReplyError::Incomplete,
        _ => error,
    }
}
