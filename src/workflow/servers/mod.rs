//! MCP servers as other programs describe them: in an `mcp.json`, or in an entry pasted from one.
//!
//! There is no standard, so each dialect is translated into the options of an agent's server.

mod entry;
mod keys;
#[cfg(test)]
mod tests;
mod variables;

use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Map, Value};

pub(crate) use self::entry::{Entry, is_disabled};
pub(crate) use self::keys::{FILE_KEY_PREFIX, options_with_keys, take_keys};
pub(crate) use self::variables::Source;
use super::{Document, Fault, Place};

const TOP_KEYS: [&str; 2] = ["mcpServers", "servers"];
/// What a file can say beside its servers to restrict them. Dropping that would weaken a setup.
const RESTRICTIONS: [&str; 7] = [
    "sandbox",
    "allowMCPServers",
    "excludeMCPServers",
    "excludeTools",
    "mcp.allowed",
    "mcp.excluded",
    "tools.exclude",
];

static COMMENT: LazyLock<Option<Regex>> = LazyLock::new(|| outside_strings(r"//[^\n]*|/\*.*?\*/"));
static TRAILING_COMMA: LazyLock<Option<Regex>> = LazyLock::new(|| outside_strings(r",\s*[}\]]"));

/// The entries of the file at `path`, by name.
pub(crate) fn read_entries(path: &Path, text: &str) -> Result<Map<String, Value>, Fault> {
    let file = Document::parse(&path.display().to_string(), &as_strict_json(text))?;
    for key in RESTRICTIONS {
        let place = key.split('.').fold(Place::default(), |place, key| place.key(key));
        if file.at(&place).is_some_and(entry::is_set) {
            let why = format!("'{key}' restricts the servers in a way that is not supported");
            return Err(file.fault(&place, why));
        }
    }
    let entries = TOP_KEYS.iter().find_map(|key| file.value()[key].as_object());
    let lacking =
        || file.fault(&Place::default(), "expected a map under 'mcpServers' or 'servers'");
    entries.cloned().ok_or_else(lacking)
}

/// Editors allow comments and trailing commas in their files. The lines keep their numbers.
fn as_strict_json(text: &str) -> String {
    let rewrite = |text: &str, pattern: &Option<Regex>, keep: fn(&str) -> String| match pattern {
        Some(pattern) => pattern
            .replace_all(text, |found: &Captures<'_>| {
                found.get(1).map_or_else(|| found[0].to_owned(), |it| keep(it.as_str()))
            })
            .into_owned(),
        None => text.to_owned(),
    };
    let text = rewrite(text, &COMMENT, |comment| comment.matches('\n').collect());
    rewrite(&text, &TRAILING_COMMA, |ending| ending.replacen(',', " ", 1))
}

/// Matches a JSON string, or else `pattern` as group 1.
fn outside_strings(pattern: &str) -> Option<Regex> {
    Regex::new(&format!(r#"(?s)"(?:[^"\\]|\\.)*"|({pattern})"#)).ok()
}
