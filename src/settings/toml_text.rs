//! Settings written in TOML.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::{Settings, SettingsError, keys};
use crate::text;

/// A byte offset into the file, and what is wrong there.
type ErrorAt = (usize, String);

pub(super) fn read(path: &Path) -> Result<Settings, SettingsError> {
    let at =
        |line, message| SettingsError::File { file: path.display().to_string(), line, message };
    let mut settings = Settings::default();
    let source = text::read(path, settings.limits.file_bytes)
        .map_err(|error| at(Some(error.line()).filter(|line| *line > 0), error.to_string()))?;
    DeTable::parse(&source)
        .map_err(|error| invalid(&error))
        .and_then(|table| apply(&mut settings, "", table.into_inner()))
        .map_err(|(offset, message)| at(Some(text::line_at(source.as_bytes(), offset)), message))?;
    Ok(settings)
}

/// Sets every leaf of `table`. The parser has already bounded its depth.
fn apply(settings: &mut Settings, prefix: &str, table: DeTable<'_>) -> Result<(), ErrorAt> {
    for (name, value) in table {
        let key = format!("{prefix}{}", name.get_ref());
        let span = value.span();
        match value.into_inner() {
            DeValue::Table(inner) if !keys::is_whole(&key) => {
                apply(settings, &format!("{key}."), inner)?
            }
            leaf => {
                let value =
                    to_json(Spanned::new(span, leaf.clone())).map_err(|error| invalid(&error))?;
                settings.set(&key, value).map_err(|error| {
                    (offset_of_item(&leaf, &error).unwrap_or(name.span().start), error.to_string())
                })?;
            }
        }
    }
    Ok(())
}

/// For a problem that is worded `item 2: url ...`, where that item's key is, or else the item.
fn offset_of_item(list: &DeValue<'_>, error: &SettingsError) -> Option<usize> {
    let SettingsError::BadValue { problem, .. } = error else { return None };
    let (number, problem) = problem.strip_prefix("item ")?.split_once(": ")?;
    let item = list.get(number.parse::<usize>().ok()?.checked_sub(1)?)?;
    let named = problem.trim_start_matches("unknown key '").split([' ', '\'']).next()?;
    Some(item.get_ref().get(named).unwrap_or(item).span().start)
}

/// Uses only the error's message, because its `Display` quotes the line, which may hold a secret.
fn invalid(error: &toml::de::Error) -> ErrorAt {
    (error.span().map_or(0, |span| span.start), format!("invalid TOML: {}", error.message()))
}

fn to_json(value: Spanned<DeValue<'_>>) -> Result<Value, toml::de::Error> {
    Value::deserialize(ValueDeserializer::from(value))
}

/// Parses `text` as a TOML value, or else takes it as plain text. A date stays text, since no
/// setting takes one. Quoted text that is not valid TOML gives `None`: used as a pattern with its
/// quotes, it would match the wrong thing.
pub(super) fn value_or_text(text: &str) -> Option<Value> {
    let parsed = DeValue::parse(text).ok().filter(|value| !value.get_ref().is_datetime());
    let is_quoted = text.trim_start_matches(['[', ' ']).starts_with(['"', '\'']);
    parsed.and_then(|value| to_json(value).ok()).or_else(|| (!is_quoted).then(|| text.into()))
}
