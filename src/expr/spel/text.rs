//! The methods of strings. Lengths and positions count characters, so none is ever cut in two.

use std::borrow::Cow;

use serde_json::Value;

use super::meter::Meter;
use super::methods::{Method, MethodResult, found_at};
use super::operators::{integer, position, string};
use crate::expr::error::Problem;

pub(super) fn call(
    method: Method,
    text: &str,
    arguments: &[Cow<'_, Value>],
    meter: &Meter,
) -> MethodResult {
    meter.scan(text)?;
    arguments.iter().filter_map(|argument| argument.as_str()).try_for_each(|s| meter.scan(s))?;
    let length = || text.chars().count();
    let in_chars = |offset: Option<usize>| found_at(offset.map(|at| text[..at].chars().count()));
    let recased =
        |text: &str, recase: fn(&str) -> String| meter.allocate(text.len()).map(|()| recase(text));
    Ok(Some(match (method, arguments) {
        (Method::Length | Method::Size, _) => length().into(),
        (Method::IsEmpty, _) => text.is_empty().into(),
        (Method::IsBlank, _) => text.trim_start().is_empty().into(),
        (Method::Trim | Method::Strip, _) => meter.string(text.trim())?,
        (Method::ToLowerCase, _) => recased(text, str::to_lowercase)?.into(),
        (Method::ToUpperCase, _) => recased(text, str::to_uppercase)?.into(),
        (Method::Contains, [part]) => text.contains(string(part)?).into(),
        (Method::StartsWith, [part]) => text.starts_with(string(part)?).into(),
        (Method::EndsWith, [part]) => text.ends_with(string(part)?).into(),
        (Method::IsUnder, [folder]) => is_under(text, string(folder)?).into(),
        (Method::EqualsIgnoreCase, [other]) if other.is_null() => false.into(),
        (Method::EqualsIgnoreCase, [other]) => (recased(text, str::to_lowercase)?
            == recased(string(other)?, str::to_lowercase)?)
        .into(),
        (Method::IndexOf, [part]) => in_chars(text.find(string(part)?)),
        (Method::IndexOf, [part, from]) => {
            let from = offset(text, usize::try_from(integer(from)?).unwrap_or(0));
            in_chars(text[from..].find(string(part)?).map(|at| from + at))
        }
        (Method::LastIndexOf, [part]) => in_chars(text.rfind(string(part)?)),
        (Method::CharAt, [index]) => {
            let length = length();
            text.chars().nth(position(index, 0..length, length)?).map(String::from).into()
        }
        (Method::Substring, [start, end @ ..]) => {
            meter.string(substring(text, start, end.first().map(|end| &**end))?)?
        }
        _ => return Ok(None),
    }))
}

/// Whether `path` is `folder` or inside it, once `.` and `..` are resolved. Only the texts count,
/// since the files are on the tool's machine.
fn is_under(path: &str, folder: &str) -> bool {
    /// `None` if the path climbs out of where it starts.
    fn parts<'t>(path: &'t str, separators: &[char]) -> Option<Vec<&'t str>> {
        let mut parts = Vec::new();
        for part in path.split(separators) {
            match part {
                "" | "." => {}
                ".." => _ = parts.pop()?,
                name => parts.push(name),
            }
        }
        Some(parts)
    }
    // A backslash is a separator on some machines and not on others, so both readings must agree.
    let readings: [&[char]; 2] = [&['/'], &['/', '\\']];
    let is_windows_folder = folder.contains('\\');
    readings[usize::from(is_windows_folder)..].iter().all(|separators| {
        let both = parts(path, separators).zip(parts(folder, separators));
        path.starts_with(*separators) == folder.starts_with(*separators)
            && both.is_some_and(|(path, folder)| path.starts_with(&folder))
    })
}

fn substring<'t>(text: &'t str, start: &Value, end: Option<&Value>) -> Result<&'t str, Problem> {
    let length = text.chars().count();
    let start = position(start, 0..length + 1, length)?;
    let end = end.map_or(Ok(length), |end| position(end, start..length + 1, length))?;
    let tail = &text[offset(text, start)..];
    Ok(&tail[..offset(tail, end - start)])
}

/// The byte offset of a character, or of the end.
fn offset(text: &str, position: usize) -> usize {
    text.char_indices().nth(position).map_or(text.len(), |(at, _)| at)
}

/// Java's `String.hashCode`, so that a workflow that buckets by it gets the same buckets.
pub(super) fn hash(text: &str) -> i32 {
    text.encode_utf16().fold(0, |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}
