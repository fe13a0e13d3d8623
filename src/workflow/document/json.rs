//! JSON documents.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde_json::Value;

use super::lines::{LineIndex, LineRecorder};
use super::unique_keys::UniqueKeys;
use super::{SyntaxError, too_deep};
use crate::long_numbers;

/// A whole number past 64 bits is text, as it is in YAML.
pub(super) fn parse(text: &str) -> Result<Value, SyntaxError> {
    let value = parse_as_written(text)?;
    match long_numbers::quoted(text) {
        Cow::Borrowed(_) => Ok(value),
        Cow::Owned(exact) => parse_as_written(&exact),
    }
}

fn parse_as_written(text: &str) -> Result<Value, SyntaxError> {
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
pub(super) fn lines(text: &str) -> LineIndex {
    let mut recorder = LineRecorder::default();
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
                    serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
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
