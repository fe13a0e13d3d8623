//! Writes and reads JSON without building a `Value`: it appends to a buffer, and parses by
//! borrowing.

use std::borrow::Cow;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

use super::DONE;
use crate::llm::ReplyError;

/// Appends `value` and a comma, so that encoded items can be joined by copying alone.
pub(in crate::llm) fn item(out: &mut Vec<u8>, value: &impl Serialize) {
    append(out, value, b',');
}

/// As [`item`], for a string that may be long.
pub(in crate::llm) fn string(out: &mut Vec<u8>, mut text: &str) {
    // The escaper reserves six times its input's size, so it is given short pieces.
    const PIECE_BYTES: usize = 160;
    let mut quoted = Vec::new();
    out.push(b'"');
    while !text.is_empty() {
        let (piece, rest) = text.split_at(text.floor_char_boundary(PIECE_BYTES));
        quoted.clear();
        json_escape_simd::escape_into(piece, &mut quoted);
        out.extend_from_slice(&quoted[1..quoted.len() - 1]);
        text = rest;
    }
    out.extend_from_slice(b"\",");
}

/// Like [`item`] for the object `fields`, with the long string `text` added under `name`. `fields`
/// must not be empty.
pub(super) fn item_with(out: &mut Vec<u8>, fields: &impl Serialize, name: &str, text: &str) {
    open_item(out, fields, name);
    string(out, text);
    close(out, b"},");
}

/// Like [`item_with`], for a list whose items `write` appends.
pub(super) fn item_with_list(
    out: &mut Vec<u8>,
    fields: &impl Serialize,
    name: &str,
    write: impl FnOnce(&mut Vec<u8>),
) {
    open_item(out, fields, name);
    out.push(b'[');
    write(out);
    close(out, b"]},");
}

fn open_item(out: &mut Vec<u8>, fields: &impl Serialize, name: &str) {
    item(out, fields);
    out.truncate(out.len() - "},".len());
    out.push(b',');
    key(out, name);
}

pub(in crate::llm) fn key(out: &mut Vec<u8>, name: &str) {
    append(out, &name, b':');
}

/// Ends a list or object of [`item`]s.
pub(in crate::llm) fn close(out: &mut Vec<u8>, ending: &[u8]) {
    out.pop_if(|last| *last == b',');
    out.extend_from_slice(ending);
}

fn append(out: &mut Vec<u8>, value: &impl Serialize, separator: u8) {
    let written = serde_json::to_writer(&mut *out, value);
    debug_assert!(written.is_ok(), "a Vec takes every write, and all keys here are strings");
    out.push(separator);
}

pub(in crate::llm) fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, ReplyError> {
    serde_json::from_str(json).map_err(|why| ReplyError::unexpected(json, why))
}

/// An event's name or, where a gateway has dropped that, the `type` in its data.
pub(super) fn event_type<'a>(name: &'a str, data: &'a str) -> Result<Cow<'a, str>, ReplyError> {
    #[derive(Deserialize)]
    struct Typed<'a> {
        #[serde(borrow)]
        r#type: Option<Text<'a>>,
        error: Option<serde::de::IgnoredAny>,
    }
    if !matches!(name, "" | "message") {
        return Ok(name.into());
    }
    if data == DONE {
        return Ok(data.into());
    }
    Ok(match parse(data)? {
        Typed { error: Some(_), .. } => "error".into(),
        Typed { r#type, .. } => r#type.unwrap_or_default().0,
    })
}

/// A string that is borrowed unless it has escapes. A bare `Option<Cow>` would always allocate.
#[derive(Default, Deserialize)]
pub(in crate::llm) struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// Reads a missing or null string as an empty one.
pub(super) fn text<'t>(field: &'t Option<Text<'_>>) -> &'t str {
    field.as_deref().unwrap_or_default()
}
