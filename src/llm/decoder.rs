//! From the bytes of a reply, cut anywhere, to deltas and a completion.

use super::reasoning::Reasoning;
use super::reply::Draft;
use super::wire::{DONE, Reader};
use super::{ChatRequest, Completion, Delta, ReplyError, Route, TokenUsage};
use crate::framing::{FramingError, LineDecoder, SseDecoder};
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
    reply: Reply,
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
        let reply = Reply {
            reader: route.format.reader(),
            draft: Draft::default(),
            shown_text: 0,
            shown_thoughts: 0,
        };
        Self { framing, reply, request_bytes, received_bytes: 0, max_bytes }
    }

    /// What a call has probably cost before any of its reply is known.
    pub(crate) fn usage_before_reply(request_bytes: usize) -> TokenUsage {
        Draft::default().usage(request_bytes)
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

    /// Gives all the text since the last time as one delta.
    pub(crate) fn show(&mut self, on_delta: impl FnMut(Delta<'_>)) {
        self.reply.show(on_delta);
    }

    /// Whether the end signal has come, so that the rest of the body does not matter.
    pub(crate) fn has_ended(&self) -> bool {
        self.reply.draft.ended
    }

    /// Takes the proper end of the body.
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
        reply.reader.end_of_body(&mut reply.draft);
        reply.show(on_delta);
        Ok(())
    }

    /// What the call has cost so far: as reported, or else estimated.
    pub(crate) fn usage(&self) -> TokenUsage {
        self.reply.draft.usage(self.request_bytes)
    }

    pub(crate) fn complete(
        self,
        route: &Route,
        request: &ChatRequest<'_>,
    ) -> Result<Completion, ReplyError> {
        let usage = self.usage();
        let Reply { reader, draft, .. } = self.reply;
        let reasoning = reader.into_reasoning(&draft);
        let reasoning = reasoning.map(|data| Reasoning::answering(route, request, data));
        draft.complete(usage, request.offered(route.format).map(|offer| &offer.names), reasoning)
    }
}

struct Reply {
    reader: Box<dyn Reader>,
    draft: Draft,
    shown_text: usize,
    shown_thoughts: usize,
}

impl Reply {
    fn event(&mut self, name: &str, data: &str) -> Result<(), ReplyError> {
        let data = data.trim_ascii();
        // Some gateways wrap their keep-alive comments in events.
        if self.draft.ended || data.is_empty() || data.starts_with(':') {
            return Ok(());
        }
        match name {
            "error" => Err(ReplyError::reported(data)),
            _ => self.reader.event(&mut self.draft, name, data),
        }
    }

    /// An event that the end of the body has closed, and so may have cut.
    fn last_event(&mut self, name: &str, data: &str) -> Result<(), ReplyError> {
        self.event(name, data).map_err(|error| cut_or(error, data))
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
        self.reader.whole(&mut self.draft, body).map_err(|error| cut_or(error, body))
    }

    fn show(&mut self, mut on_delta: impl FnMut(Delta<'_>)) {
        if let Some(thoughts) = unseen(&self.draft.thoughts, &mut self.shown_thoughts) {
            on_delta(Delta::Reasoning(thoughts));
        }
        if let Some(text) = unseen(&self.draft.text, &mut self.shown_text) {
            on_delta(Delta::Text(text));
        }
    }
}

fn unseen<'t>(all: &'t str, shown: &mut usize) -> Option<&'t str> {
    all.get(std::mem::replace(shown, all.len())..).filter(|new| !new.is_empty())
}

/// JSON that merely stops early is a cut reply, which is worth another attempt.
fn cut_or(error: ReplyError, json: &str) -> ReplyError {
    match serde_json::from_str::<serde::de::IgnoredAny>(json) {
        Err(syntax) if syntax.is_eof() || DONE.starts_with(json) => ReplyError::Incomplete,
        _ => error,
    }
}
