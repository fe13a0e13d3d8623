//! `read_result`: the tool that gives a model what has left its view, and the notes that point to it.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::Arc;

use regex::RegexBuilder;
use serde::Deserialize;
use serde_json::json;

use super::{start_and_end, summary};
use crate::llm::{Action, Media, Role, Tool, Turn};
use crate::wording::{excerpt, pattern_fault};

pub(crate) const READ_RESULT: &str = "read_result";
/// The id of the conversation that a summary stands for.
pub(super) const EARLIER: &str = "earlier";
/// About the size of a [`note`].
pub(super) const NOTE_TOKENS: usize = 16;
/// The most that is shown on each side of a match, since a line may be a whole file of JSON.
const BYTES_AROUND_A_MATCH: usize = 400;

pub(crate) fn reader_tool(name: String) -> Tool {
    Tool {
        name,
        description: "Read a tool's result that is not shown in full, without running the tool \
                      again. Gives a slice, or with find, the lines that match."
            .into(),
        input_schema: json!({
            "type": "object",
            "properties": {
                "id": { "type": "string" },
                "find": { "type": "string", "description": "Text to look for, taken literally." },
                "offset": { "type": "integer", "description": "The byte to start from." },
            },
            "required": ["id"],
        }),
    }
}

#[derive(Deserialize)]
struct Arguments {
    id: String,
    find: Option<String>,
    offset: Option<usize>,
}

/// How to call the `reader` for `id`.
pub(super) fn call(reader: &str, id: &str) -> String {
    format!(r#"{reader} {{"id": "{id}"}}"#)
}

/// What is shown in place of a result that has been cleared.
pub(super) fn note(reader: &str, result: &Turn) -> String {
    format!("[Set aside: {}]", call(reader, &result.id()))
}

/// What is shown in place of the files of `turn`.
pub(super) fn note_of_files(reader: Option<&str>, turn: &Turn) -> String {
    let files = Vec::from_iter(turn.files().iter().map(Media::to_string)).join(", ");
    let way_back = reader.map(|reader| format!(": {}", call(reader, &turn.id())));
    format!("[Files set aside, {files}{}]", way_back.unwrap_or_default())
}

/// The start and the end of a result that is too big.
pub(super) fn preview(reader: &str, result: &Turn, bytes: usize) -> String {
    start_and_end(result.content(), bytes, |from, to| {
        let call = call(reader, &result.id());
        format!(r#"[Bytes {from} to {to} are set aside: {call} gives them, by "find" or "offset"]"#)
    })
}

/// Answers `call` from the conversation's `turns`, with about `most` bytes at most.
pub(super) fn read(call: &Action, turns: &[Arc<Turn>], most: usize) -> Result<String, String> {
    let Arguments { id, find, offset } = Arguments::deserialize(&call.arguments)
        .map_err(|error| format!("the arguments break the tool's schema: {error}"))?;
    let text = text_of(id.trim(), turns, &call.tool)
        .ok_or_else(|| format!("this conversation has no result with the id '{}'", excerpt(&id)))?;
    let offset = offset.unwrap_or(0);
    if offset > text.len() {
        return Err(format!(
            "offset {offset} is past the end: the result has {} bytes",
            text.len()
        ));
    }
    let from = text.floor_char_boundary(offset);
    match find.filter(|find| !find.is_empty()) {
        Some(find) => matches(&text, from, &find, most),
        None => Ok(slice(&text, from, most)),
    }
}

fn text_of<'a>(id: &str, turns: &'a [Arc<Turn>], reader: &str) -> Option<Cow<'a, str>> {
    if id == EARLIER {
        let summarised = &turns[..turns.iter().rposition(|turn| turn.is_summary())?];
        return Some(summary::transcript(summarised, Some(reader)).into());
    }
    Some(turn_with(id, turns)?.content().into())
}

/// The files that go with the answer to `call`. A search or a later slice has none.
pub(crate) fn files_read_by(call: &Action, turns: &[Arc<Turn>]) -> Vec<Media> {
    let from_the_start = Arguments::deserialize(&call.arguments)
        .ok()
        .filter(|it| it.offset.unwrap_or(0) == 0 && it.find.as_ref().is_none_or(String::is_empty));
    let turn = from_the_start.and_then(|it| turn_with(it.id.trim(), turns));
    turn.map(|turn| turn.files().to_vec()).unwrap_or_default()
}

/// A user's turn can be read back too, once its files are set aside.
fn turn_with<'a>(id: &str, turns: &'a [Arc<Turn>]) -> Option<&'a Arc<Turn>> {
    let can_be_set_aside = |turn: &Turn| turn.role() == Role::Tool || !turn.files().is_empty();
    turns.iter().rfind(|turn| can_be_set_aside(turn) && turn.id() == id)
}

fn slice(text: &str, from: usize, most: usize) -> String {
    let to = text.ceil_char_boundary(from.saturating_add(most));
    let (slice, all) = (&text[from..to], text.len());
    if to == all {
        return slice.into();
    }
    format!("{slice}\n[Of {all} bytes. The rest is from \"offset\": {to}]")
}

/// The lines that hold `find` in any case, each with the line before and the line after it.
fn matches(text: &str, from: usize, find: &str, most: usize) -> Result<String, String> {
    let pattern = RegexBuilder::new(&regex::escape(find)).case_insensitive(true).build();
    let pattern = pattern.map_err(|error| format!("find: {}", pattern_fault(error)))?;
    let reach = BYTES_AROUND_A_MATCH.min(most / 2);
    let mut found = String::new();
    let mut shown_to = 0;
    for hit in pattern.find_iter(&text[from..]) {
        let (start, end) = (from + hit.start(), from + hit.end());
        if end <= shown_to {
            continue;
        }
        let first = text.floor_char_boundary(start.saturating_sub(reach));
        let first =
            text[first..start].rmatch_indices('\n').nth(1).map_or(first, |(at, _)| first + at + 1);
        let last = text.ceil_char_boundary(end + reach);
        let last = text[end..last].match_indices('\n').nth(1).map_or(last, |(at, _)| end + at);
        if !found.is_empty() && found.len() + (last - first) > most {
            let _infallible = write!(found, r#"[More matches are from "offset": {start}]"#);
            break;
        }
        let _infallible = writeln!(found, "[At byte {first}]\n{}", &text[first..last]);
        shown_to = last;
    }
    if found.is_empty() {
        return Ok(format!("[No match in bytes {from} to {}]", text.len()));
    }
    Ok(found)
}
