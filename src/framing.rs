//! Cuts a byte stream into server-sent events or lines, wherever its reads happen to end.

use std::mem;
use std::time::Duration;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// A buffer that one huge event has grown shrinks back to this.
const KEPT_CAPACITY: usize = 16 * 1024;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum FramingError {
    #[error("a streamed message is larger than {limit} bytes (limits.payload-bytes)")]
    TooLarge { limit: usize },
    #[error("a streamed message is not valid UTF-8")]
    NotUtf8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SseEvent<'a> {
    /// Empty when the event has no name.
    pub(crate) name: &'a str,
    pub(crate) data: &'a str,
}

/// Decodes `text/event-stream`. Events without data are skipped, but their `id` and `retry` count.
pub(crate) struct SseDecoder {
    lines: LineSplitter,
    fields: EventFields,
}

impl SseDecoder {
    pub(crate) fn new(max_event_bytes: usize) -> Self {
        Self {
            lines: LineSplitter::new(LineEnd::CrOrLf, max_event_bytes),
            fields: EventFields { limit: max_event_bytes, ..EventFields::default() },
        }
    }

    pub(crate) fn feed<E: From<FramingError>>(
        &mut self,
        chunk: &[u8],
        mut on_event: impl FnMut(SseEvent<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.lines.feed(chunk, |line| match line {
            [] => self.fields.dispatch(&mut on_event),
            _ => Ok(self.fields.read(line)?),
        })
    }

    /// Delivers a last event that lacks its blank line.
    pub(crate) fn finish<E: From<FramingError>>(
        &mut self,
        on_event: impl FnMut(SseEvent<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.feed(b"\r\n\r\n", on_event)
    }

    /// The start of a line that has not ended yet.
    pub(crate) fn unparsed(&self) -> &[u8] {
        &self.lines.partial
    }

    /// The id of the last complete event, from which a stream can be resumed.
    pub(crate) fn last_event_id(&self) -> Option<&str> {
        Some(self.fields.last_id.as_str()).filter(|id| !id.is_empty())
    }

    /// How long the server asks a client to wait before it reconnects.
    pub(crate) fn retry(&self) -> Option<Duration> {
        self.fields.retry
    }
}

/// The fields of the event being read, and the last id and retry time, which carry over between
/// events.
#[derive(Default)]
struct EventFields {
    limit: usize,
    name: String,
    /// Each data line, followed by a line feed.
    data: Vec<u8>,
    id: Option<String>,
    last_id: String,
    retry: Option<Duration>,
}

impl EventFields {
    fn read(&mut self, line: &[u8]) -> Result<(), FramingError> {
        let mut parts = line.splitn(2, |&byte| byte == b':');
        let field = parts.next().unwrap_or_default();
        let value = parts.next().unwrap_or_default();
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match field {
            // Some gateways wrap their keep-alive comment in a data line.
            b"data" if self.data.is_empty() && value.starts_with(b":") => {}
            b"data" => {
                check_size(self.limit, self.data.len() + value.len())?;
                self.data.reserve(value.len() + 1);
                self.data.extend_from_slice(value);
                self.data.push(b'\n');
            }
            b"event" => text(value)?.clone_into(&mut self.name),
            b"id" if !value.contains(&0) => self.id = Some(text(value)?.into()),
            b"retry" if value.iter().all(u8::is_ascii_digit) => {
                self.retry = text(value)?.parse().ok().map(Duration::from_millis).or(self.retry);
            }
            _ => {}
        }
        Ok(())
    }

    fn dispatch<E: From<FramingError>>(
        &mut self,
        on_event: &mut impl FnMut(SseEvent<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        if let Some(id) = self.id.take() {
            self.last_id = id;
        }
        self.data.pop();
        let outcome = match text(&self.data) {
            Ok(data) if data.trim_ascii_start().is_empty() => Ok(()),
            Ok(data) => on_event(SseEvent { name: &self.name, data }),
            Err(error) => Err(error.into()),
        };
        self.name.clear();
        recycle(&mut self.data);
        outcome
    }
}

/// Decodes newline-delimited text, such as NDJSON. Blank lines are skipped.
pub(crate) struct LineDecoder {
    lines: LineSplitter,
    is_lossy: bool,
}

impl LineDecoder {
    pub(crate) fn new(max_line_bytes: usize) -> Self {
        Self { lines: LineSplitter::new(LineEnd::Lf, max_line_bytes), is_lossy: false }
    }

    /// Reads what is not UTF-8 as U+FFFD, in place of failing.
    pub(crate) fn lossy(self) -> Self {
        Self { is_lossy: true, ..self }
    }

    pub(crate) fn feed<E: From<FramingError>>(
        &mut self,
        chunk: &[u8],
        mut on_line: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<(), E> {
        self.lines.feed(chunk, |line| match line.trim_ascii_end() {
            [] => Ok(()),
            line => match text(line) {
                Err(_) if self.is_lossy => on_line(&String::from_utf8_lossy(line)),
                text => on_line(text?),
            },
        })
    }

    /// The start of a line that has not ended yet.
    pub(crate) fn unparsed(&self) -> &[u8] {
        &self.lines.partial
    }

    /// Delivers a last line that lacks its newline.
    pub(crate) fn finish<E: From<FramingError>>(
        &mut self,
        on_line: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<(), E> {
        self.feed(b"\n", on_line)
    }
}

#[derive(Clone, Copy)]
enum LineEnd {
    Lf,
    CrOrLf,
}

/// Finds lines, copying only those that span reads.
struct LineSplitter {
    end: LineEnd,
    limit: usize,
    partial: Vec<u8>,
    at_start: bool,
    /// The last line ended in CR, so an LF that comes next belongs to it.
    after_cr: bool,
}

impl LineSplitter {
    fn new(end: LineEnd, limit: usize) -> Self {
        Self { end, limit, partial: Vec::new(), at_start: true, after_cr: false }
    }

    fn feed<E: From<FramingError>>(
        &mut self,
        mut chunk: &[u8],
        mut on_line: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        while !chunk.is_empty() {
            if mem::take(&mut self.after_cr) {
                chunk = chunk.strip_prefix(b"\n").unwrap_or(chunk);
            }
            let (piece, rest) = chunk.split_at(self.line_length(chunk).unwrap_or(chunk.len()));
            check_size(self.limit, self.partial.len() + piece.len())?;
            let Some((&end, rest)) = rest.split_first() else {
                self.partial.extend_from_slice(piece);
                break;
            };
            chunk = rest;
            self.after_cr = end == b'\r';
            self.deliver(piece, &mut on_line)?;
        }
        Ok(())
    }

    fn line_length(&self, bytes: &[u8]) -> Option<usize> {
        match self.end {
            LineEnd::Lf => memchr::memchr(b'\n', bytes),
            LineEnd::CrOrLf => memchr::memchr2(b'\n', b'\r', bytes),
        }
    }

    fn deliver<T>(&mut self, last_piece: &[u8], on_line: impl FnOnce(&[u8]) -> T) -> T {
        let mut line = last_piece;
        if !self.partial.is_empty() {
            self.partial.extend_from_slice(last_piece);
            line = &self.partial;
        }
        if mem::take(&mut self.at_start) {
            line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        }
        let outcome = on_line(line);
        recycle(&mut self.partial);
        outcome
    }
}

fn check_size(limit: usize, size: usize) -> Result<(), FramingError> {
    if size <= limit { Ok(()) } else { Err(FramingError::TooLarge { limit }) }
}

fn text(bytes: &[u8]) -> Result<&str, FramingError> {
    str::from_utf8(bytes).map_err(|_| FramingError::NotUtf8)
}

fn recycle(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.shrink_to(KEPT_CAPACITY);
}

#[cfg(test)]
mod tests;
