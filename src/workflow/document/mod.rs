//! A JSON or YAML file as one value, which remembers the line of each part.

mod json;
mod lines;
#[cfg(test)]
mod tests;
mod unique_keys;
mod write;
mod yaml;

use std::path::Path;
use std::sync::OnceLock;

use serde_json::Value;

use self::lines::LineIndex;
use super::fault::Step;
use super::{Fault, Place};
use crate::expr::escaped_placeholder;
use crate::settings::Settings;
use crate::text;

/// The nesting at which a file is refused. It is also `serde_json`'s own limit.
const NESTING_LIMIT: usize = 128;

/// A parsed file. It has no `Debug`, since a mistaken file may hold a secret.
#[derive(Clone)]
pub(crate) struct Document {
    name: String,
    value: Value,
    source: Option<(Format, String)>,
    /// Computed at the first fault, so that a file without faults is parsed only once.
    lines: OnceLock<LineIndex>,
}

#[derive(Clone, Copy)]
enum Format {
    Json,
    Yaml,
}

/// Why a text is not a document. The message never quotes a value.
struct SyntaxError {
    line: usize,
    message: String,
}

impl Document {
    /// Parses `text`, in the format that the extension of `name` gives, or else its first characters.
    pub(crate) fn parse(name: &str, text: &str) -> Result<Self, Fault> {
        let text = text::without_bom(text);
        let format = Format::of(name, text);
        let parsed = match format {
            _ if text.trim().is_empty() => Ok(Value::Null),
            Format::Json => json::parse(text),
            Format::Yaml => yaml::parse(text),
        };
        let fault = |line, message| Fault { file: name.to_owned(), line, message };
        match parsed {
            Ok(Value::Null) => Err(fault(1, "the file is empty".to_owned())),
            Ok(value) => Ok(Self {
                source: Some((format, text.to_owned())),
                ..Self::from_value(name, value)
            }),
            Err(SyntaxError { line, message }) => {
                Err(fault(line, message + &no_break_space_hint(text, line)))
            }
        }
    }

    /// A document built in code. Its faults have no line.
    pub(crate) fn from_value(name: &str, value: Value) -> Self {
        Self { name: name.to_owned(), value, source: None, lines: OnceLock::new() }
    }

    /// The text of a file with this document's name. YAML starts with `comment`.
    pub(crate) fn to_text(&self, comment: &str) -> String {
        match Format::of(&self.name, "") {
            Format::Json => format!("{:#}\n", self.value),
            Format::Yaml => format!("# {comment}\n{}", write::yaml(&self.value)),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn value(&self) -> &Value {
        &self.value
    }

    pub(crate) fn at(&self, place: &Place) -> Option<&Value> {
        place.steps().iter().try_fold(&self.value, |value, step| match step {
            Step::Key(key) => value.get(key),
            Step::Index(index) => value.get(index),
        })
    }

    /// What is allowed, and probably not meant.
    pub(crate) fn warnings(&self) -> Vec<Fault> {
        let mut warnings = Vec::new();
        if self.source.as_ref().is_some_and(|(_, text)| text.contains("$${")) {
            self.warn_of_escapes(&self.value, &Place::default(), &mut warnings);
        }
        warnings
    }

    fn warn_of_escapes(&self, value: &Value, place: &Place, warnings: &mut Vec<Fault>) {
        match value {
            Value::String(text) => warnings.extend(escaped_placeholder(text).map(|path| {
                let advice = format!(
                    "$${{{path}}} is the text ${{{path}}}, and is not filled in. Write \
                     ${{'$'}}${{{path}}} for a dollar sign and the value, or ${{'$'}}{{{path}}} for the text"
                );
                self.fault(place, advice)
            })),
            Value::Array(items) => (items.iter().enumerate())
                .for_each(|(at, item)| self.warn_of_escapes(item, &place.index(at), warnings)),
            Value::Object(map) => (map.iter())
                .for_each(|(key, item)| self.warn_of_escapes(item, &place.key(key), warnings)),
            _ => {}
        }
    }

    /// A fault on the line of `place`, or of its nearest ancestor that is written in the file.
    pub(crate) fn fault(&self, place: &Place, message: impl Into<String>) -> Fault {
        let lines = self.lines.get_or_init(|| match &self.source {
            Some((Format::Json, text)) => json::lines(text),
            Some((Format::Yaml, text)) => yaml::lines(text),
            None => LineIndex::default(),
        });
        Fault { file: self.name.clone(), line: lines.of(place), message: message.into() }
    }
}

impl Format {
    fn of(name: &str, text: &str) -> Self {
        let extension = Path::new(name).extension().unwrap_or_default().to_ascii_lowercase();
        let opens_like_json = || {
            text.trim_start()
                .strip_prefix('{')
                .is_some_and(|rest| rest.trim_start().starts_with('"'))
        };
        match extension.to_str() {
            Some("json") => Self::Json,
            Some("yaml" | "yml") => Self::Yaml,
            _ if opens_like_json() => Self::Json,
            _ => Self::Yaml,
        }
    }
}

/// Reads a text file of at most `limits.file-bytes`.
pub(crate) fn read_text(path: &Path, settings: &Settings) -> Result<String, Fault> {
    text::read(path, settings.limits.file_bytes).map_err(|error| Fault {
        file: path.display().to_string(),
        line: error.line(),
        message: error.to_string(),
    })
}

/// A hint if there is a no-break space on `line` or the one before. Text copied from a web page has
/// them, and they look like spaces but trip the parser.
fn no_break_space_hint(text: &str, line: usize) -> String {
    let mut near = text.lines().zip(1..=line).skip(line.saturating_sub(2));
    near.find(|(text, _)| text.contains('\u{a0}'))
        .map_or_else(String::new, |(_, line)| format!(" (line {line} has a no-break space)"))
}

fn too_deep() -> String {
    format!("the file reaches the nesting limit of {NESTING_LIMIT} levels")
}

fn repeated_key(key: &str) -> String {
    format!("duplicate key '{}'", key.escape_debug())
}
