//! How large some JSON is, and whether that is within the limits.

use std::iter::Sum;
use std::ops::Add;

use serde_json::Value;

use crate::expr::MAX_NESTING;
use crate::settings::Settings;

/// What a parsed value takes beside its text, with its key and its share of unused capacity.
const VALUE_BYTES: usize = 100;
/// What a list or a map takes for its first allocation.
const CONTAINER_BYTES: usize = 330;
/// How often the text of an input or a reply is copied on its way to the store and to listeners.
const COPIES_OF_TEXT: usize = 3;

/// The size of some JSON, parsed or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JsonSize {
    bytes: usize,
    values: usize,
    /// The lists and maps that are not empty.
    containers: usize,
    is_too_deep: bool,
}

/// A limit that some JSON is past. It displays as a predicate, such as `exceeds ...`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OverLimit {
    /// `limits.payload-bytes`.
    #[error("exceeds limits.payload-bytes ({0})")]
    Bytes(usize),
    /// `limits.payload-values`.
    #[error("exceeds limits.payload-values ({0})")]
    Values(usize),
    /// `limits.memory-bytes`.
    #[error("needs more memory than limits.memory-bytes ({0})")]
    Memory(usize),
    /// The limit on nesting.
    #[error("is nested deeper than the limit of {MAX_NESTING}")]
    Depth,
}

impl JsonSize {
    /// Measures JSON text without parsing it, and so without finding its mistakes.
    pub fn of_text(json: &[u8]) -> Self {
        let mut scanner = Scanner::default();
        scanner.feed(json);
        scanner.size()
    }

    /// Its bytes are those of compact JSON without escapes.
    pub(crate) fn of(value: &Value) -> Self {
        let mut size = Self::default();
        size.count(value, 0);
        size
    }

    /// The size of text that is never parsed.
    pub(crate) fn of_bytes(bytes: usize) -> Self {
        Self { bytes, ..Self::default() }
    }

    /// The length of its text.
    pub fn bytes(self) -> usize {
        self.bytes
    }

    /// How many numbers, strings, booleans, nulls, lists and maps it has. Keys do not count.
    pub fn values(self) -> usize {
        self.values
    }

    /// About how many bytes of memory it takes once it is parsed.
    pub fn memory(self) -> usize {
        (self.bytes)
            .saturating_add(self.values.saturating_mul(VALUE_BYTES))
            .saturating_add(self.containers.saturating_mul(CONTAINER_BYTES))
    }

    /// As [`JsonSize::memory`], for what is also stored and passed on as text.
    pub(crate) fn memory_with_copies(self) -> usize {
        self.memory().saturating_add(self.bytes.saturating_mul(COPIES_OF_TEXT))
    }

    /// Whether one payload may be this large.
    ///
    /// # Errors
    ///
    /// The first limit that it is past.
    pub fn check(self, settings: &Settings) -> Result<(), OverLimit> {
        let limits = &settings.limits;
        if self.is_too_deep {
            Err(OverLimit::Depth)
        } else if self.bytes > limits.payload_bytes {
            Err(OverLimit::Bytes(limits.payload_bytes))
        } else if self.values > limits.payload_values {
            Err(OverLimit::Values(limits.payload_values))
        } else {
            limits.check_memory(self.memory_with_copies())
        }
    }

    fn count(&mut self, value: &Value, depth: usize) {
        self.values += 1;
        match value {
            Value::Array(_) | Value::Object(_) if depth >= MAX_NESTING => self.is_too_deep = true,
            Value::Array(items) => {
                self.containers += usize::from(!items.is_empty());
                self.bytes += items.len();
                items.iter().for_each(|item| self.count(item, depth + 1));
            }
            Value::Object(map) => {
                self.containers += usize::from(!map.is_empty());
                for (key, item) in map {
                    self.bytes += key.len() + r#""":,"#.len();
                    self.count(item, depth + 1);
                }
            }
            Value::String(text) => self.bytes += text.len() + 2,
            _ => self.bytes += 1,
        }
    }
}

impl Add for JsonSize {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_add(other.bytes),
            values: self.values.saturating_add(other.values),
            containers: self.containers.saturating_add(other.containers),
            is_too_deep: self.is_too_deep || other.is_too_deep,
        }
    }
}

impl Sum for JsonSize {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), Add::add)
    }
}

/// Measures JSON text that comes in pieces.
#[derive(Default)]
pub(crate) struct Scanner {
    size: JsonSize,
    place: Place,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    BetweenValues,
    AfterOpeningBracket,
    InString,
    AfterBackslash,
}

impl Scanner {
    /// Every value but the outermost follows a comma, or is the first of its list or map.
    pub(crate) fn size(&self) -> JsonSize {
        JsonSize { values: self.size.values + self.size.containers + 1, ..self.size }
    }

    pub(crate) fn feed(&mut self, mut text: &[u8]) {
        self.size.bytes += text.len();
        loop {
            if self.place == Place::InString {
                let Some(special) = memchr::memchr3(b'"', b'\\', b'\n', text) else { return };
                text = &text[special..];
            }
            let Some((&byte, rest)) = text.split_first() else { return };
            self.place = self.place_after(byte);
            text = rest;
        }
    }

    fn place_after(&mut self, byte: u8) -> Place {
        match (self.place, byte) {
            (Place::AfterBackslash, _) => return Place::InString,
            (Place::InString, b'\\') => return Place::AfterBackslash,
            // No string holds a line break, so a stray quote in an event stream misleads for one line.
            (Place::InString, _) => return Place::BetweenValues,
            (place, b' ' | b'\t' | b'\r' | b'\n') => return place,
            (_, b']' | b'}') => return Place::BetweenValues,
            (Place::AfterOpeningBracket, _) => self.size.containers += 1,
            (Place::BetweenValues, _) => {}
        }
        self.size.values += usize::from(byte == b',');
        match byte {
            b'"' => Place::InString,
            b'[' | b'{' => Place::AfterOpeningBracket,
            _ => Place::BetweenValues,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_has_as_many_values_as_it_parses_to_however_it_is_cut() {
        for (text, values) in [
            ("7", 1),
            ("[ ]", 1),
            (r#"{"a": [], "b": { }}"#, 3),
            (r#"[[[0]], {"a,[": "\\", "b": "\",{"}, null]"#, 8),
        ] {
            let parsed = JsonSize::of(&serde_json::from_str(text).unwrap());
            assert_eq!(parsed.values, values, "{text}");
            for piece in 1..=text.len() {
                let mut scanner = Scanner::default();
                text.as_bytes().chunks(piece).for_each(|piece| scanner.feed(piece));
                assert_eq!(scanner.size(), JsonSize { bytes: text.len(), ..parsed }, "{text}");
            }
        }
    }
}
