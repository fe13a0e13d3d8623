//! JSON documents.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::map::Entry;
use serde_json::{Map, Value};

use super::lines::{Lines, Recorder};
use super::{SyntaxError, repeated_key, too_deep};

pub(super) fn parse(text: &str) -> Result<Value, SyntaxError> {
    match serde_json::from_str(text) {
        Ok(UniqueKeys(value)) => Ok(value),
        Err(error) => Err(SyntaxError { line: error.line(), message: explain(&error, text) }),
    }
}

fn explain(error: &serde_json::Error, text: &str) -> String {
    let full = error.to_string();
    let cause = full.rsplit_once(" at line ").map_or(full.as_str(), |(cause, _)| cause);
    let culprit = text
        .lines()
        .nth(error.line().saturating_sub(1))
        .and_then(|line| line.as_bytes().get(error.column().saturating_sub(1)..));
    match culprit {
        _ if error.is_data() => cause.to_owned(),
        _ if cause.starts_with("recursion limit") => too_deep(),
        Some([b'/', b'/' | b'*', ..] | [b'#', ..]) => {
            "invalid JSON: comments are not allowed (YAML has them)".to_owned()
        }
        _ => format!("invalid JSON: {cause} (column {})", error.column()),
    }
}

/// Finds the lines of a text that [`parse`] accepted.
pub(super) fn lines(text: &str) -> Lines {
    let mut recorder = Recorder::default();
    let mut line = 1;
    let mut rest = text.as_bytes();
    while let Some(first) = rest.first() {
        let mut length = 1;
        match first {
            b'\n' => line += 1,
            b'{' => recorder.open_map(line),
            b'[' => recorder.open_list(line),
            b'}' | b']' => recorder.close(),
            b' ' | b'\t' | b'\r' | b',' | b':' => {}
            _ => {
                let mut tokens =
                    serde_json::Deserializer::from_slice(rest).into_iter::<de::IgnoredAny>();
                tokens.next();
                length = tokens.byte_offset().max(1);
                let token = rest.get(..length).unwrap_or_default();
                recorder.scalar(line, || serde_json::from_slice(token).unwrap_or_default());
            }
        }
        rest = rest.get(length..).unwrap_or_default();
    }
    recorder.finish()
}

/// A value in which no map repeats a key. `Value` alone would keep the last in silence.
struct UniqueKeys(Value);

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(UniqueKeysVisitor).map(Self)
    }
}

struct UniqueKeysVisitor;

impl<'de> Visitor<'de> for UniqueKeysVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut list = Vec::new();
        while let Some(UniqueKeys(item)) = items.next_element()? {
            list.push(item);
        }
        Ok(list.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            match map.entry(key) {
                Entry::Vacant(entry) => entry.insert(entries.next_value::<UniqueKeys>()?.0),
                Entry::Occupied(entry) => return Err(de::Error::custom(repeated_key(entry.key()))),
            };
        }
        Ok(map.into())
    }
}
