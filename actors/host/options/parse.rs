//! Readers for the kinds of value that options hold. Each takes the option's name for its error.

use std::time::Duration;

use serde_json::{Map, Value};

use crate::expr::as_text;
use crate::suggest::did_you_mean;
use crate::wording::excerpt;

pub(crate) type Parse<T> = fn(&str, &Value) -> Result<T, String>;

/// Longer than anyone waits, and short enough that no clock overflows.
const LONGEST_SECONDS: f64 = 1e9;

pub(crate) fn number(key: &str, value: &Value) -> Result<f64, String> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    let number = number.filter(|number| number.is_finite());
    number.ok_or_else(|| format!("{key} must be a number, got: {}", shown(value)))
}

pub(crate) fn positive(key: &str, value: &Value) -> Result<f64, String> {
    match number(key, value)? {
        number if number > 0.0 => Ok(number),
        number => Err(format!("{key} must be positive, got: {number}")),
    }
}

pub(crate) fn not_negative(key: &str, value: &Value) -> Result<f64, String> {
    match number(key, value)? {
        number if number >= 0.0 => Ok(number),
        _ => Err(format!("{key} must not be negative")),
    }
}

fn whole(key: &str, number: f64) -> Result<u32, String> {
    if number.fract() == 0.0 {
        Ok(number as u32)
    } else {
        Err(format!("{key} must be a whole number, got: {number}"))
    }
}

/// One or more.
pub(crate) fn count(key: &str, value: &Value) -> Result<u32, String> {
    whole(key, positive(key, value)?)
}

pub(crate) fn zero_or_more(key: &str, value: &Value) -> Result<u32, String> {
    whole(key, not_negative(key, value)?)
}

pub(crate) fn seconds(key: &str, value: &Value) -> Result<Duration, String> {
    positive(key, value).map(capped)
}

pub(crate) fn millis(key: &str, value: &Value) -> Result<Duration, String> {
    positive(key, value).map(|millis| capped(millis / 1e3))
}

pub(crate) fn millis_or_zero(key: &str, value: &Value) -> Result<Duration, String> {
    not_negative(key, value).map(|millis| capped(millis / 1e3))
}

pub(crate) fn capped(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds.min(LONGEST_SECONDS))
}

pub(crate) fn boolean(key: &str, value: &Value) -> Result<bool, String> {
    let flag = value.as_bool().or_else(|| value.as_str()?.trim().to_lowercase().parse().ok());
    flag.ok_or_else(|| format!("{key} must be true or false"))
}

/// A number or a boolean counts as text too, since YAML needs no quotes round it.
pub(crate) fn text(key: &str, value: &Value) -> Result<String, String> {
    match value {
        Value::Array(_) | Value::Object(_) | Value::Null => Err(format!("{key} must be text")),
        scalar => Ok(as_text(scalar).into_owned()),
    }
}

pub(crate) fn texts(key: &str, value: &Value) -> Result<Vec<String>, String> {
    let items = value.as_array().and_then(|all| all.iter().map(|v| text(key, v).ok()).collect());
    items.ok_or_else(|| format!("{key} must be a list of texts"))
}

pub(crate) fn tool_names(key: &str, value: &Value) -> Result<Vec<String>, String> {
    let names = texts(key, value).ok().filter(|names| names.iter().all(|name| !name.is_empty()));
    names.ok_or_else(|| format!("{key} must be a list of tool names"))
}

pub(crate) fn map(key: &str, value: &Value) -> Result<Map<String, Value>, String> {
    value.as_object().cloned().ok_or_else(|| format!("{key} must be a map"))
}

/// A name that its type knows how to read, such as a provider's.
pub(crate) fn named<T: std::str::FromStr<Err: ToString>>(
    key: &str,
    value: &Value,
) -> Result<T, String> {
    text(key, value)?.trim().parse().map_err(|error: T::Err| error.to_string())
}

/// One of a few words, in any letter case.
pub(crate) fn one_of<T: Copy>(key: &str, value: &Value, words: &[(&str, T)]) -> Result<T, String> {
    let typed = as_text(value);
    let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(typed.trim()));
    found.map(|(_, meaning)| *meaning).ok_or_else(|| {
        let words: Vec<_> = words.iter().map(|(word, _)| *word).collect();
        format!("{key} must be one of {}, got: {}", words.join(", "), shown(value))
    })
}

/// A map's entries for `keys`, in that order. Any other key is a mistake.
pub(crate) fn entries<'a, const N: usize>(
    key: &str,
    value: &'a Value,
    keys: [&str; N],
) -> Result<[Option<&'a Value>; N], String> {
    let map = value.as_object().ok_or_else(|| format!("{key} must be a map"))?;
    match map.keys().find(|name| !keys.contains(&name.as_str())) {
        Some(name) => Err(format!("unknown key '{key}.{name}'{}", did_you_mean(name, keys))),
        None => Ok(keys.map(|name| map.get(name).filter(|value| !value.is_null()))),
    }
}

/// A value for an error text, cut short: it may have come from a huge payload.
pub(crate) fn shown(value: &Value) -> String {
    excerpt(&as_text(value))
}
