//! Typed values from the loose forms in which people write them.

use std::time::Duration;

use regex::Regex;
use serde_json::Value;

use super::Patterns;
use crate::wording::pattern_fault;

/// Far enough to mean "never", and near enough to add to any clock.
const MAX_DURATION: Duration = Duration::from_hours(100 * 366 * 24);

/// What is wrong with a value, worded to follow its key. It never quotes the value.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Problem(pub(super) String);

impl Problem {
    /// The same problem, said of one part of the value.
    pub(super) fn of(self, part: &str) -> Self {
        Self(format!("{part} {self}"))
    }
}

impl From<&str> for Problem {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

pub(super) fn number(value: &Value) -> Option<f64> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    number.filter(|number| number.is_finite())
}

pub(super) fn count(value: &Value) -> Result<usize, Problem> {
    let whole = number(value).filter(|number| *number >= 0.0 && number.fract() == 0.0);
    Ok(whole.ok_or("must be a whole number, 0 or more")? as usize)
}

pub(super) fn positive(value: &Value) -> Result<usize, Problem> {
    Ok(count(value).ok().filter(|count| *count > 0).ok_or("must be a whole number above 0")?)
}

pub(super) fn text(value: &Value) -> Result<String, Problem> {
    match value {
        Value::String(text) if !text.is_empty() => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err("must be text that is not empty".into()),
    }
}

pub(super) const SINGLE_QUOTES: &str = "put text with backslashes in single quotes";

fn texts(value: &Value) -> Result<Vec<String>, Problem> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let texts: Result<_, _> = items.iter().map(text).collect();
    texts.map_err(|_| "must be text or a list of texts, none of them empty".into())
}

/// A list of hosts, tools or responders. None of them contains a comma, so commas separate them
/// too.
pub(super) fn names(value: &Value) -> Result<Vec<String>, Problem> {
    let texts = texts(value)?;
    let parts = texts.iter().flat_map(|text| text.split(',')).map(str::trim);
    let names: Vec<_> = parts.filter(|name| !name.is_empty()).map(str::to_owned).collect();
    // An empty host list allows every host, so a blank must not pass for one.
    if names.is_empty() && !texts.is_empty() {
        return Err("must not be blank; write [] for an empty list".into());
    }
    Ok(names)
}

pub(super) fn patterns(value: &Value) -> Result<Option<Patterns>, Problem> {
    let patterns = texts(value)?;
    if patterns.is_empty() {
        return Ok(None);
    }
    if patterns.iter().any(|pattern| pattern.contains('\u{8}')) {
        return Err(Problem(format!(
            r"has a backspace, which \b is between double quotes; {SINGLE_QUOTES}"
        )));
    }
    Patterns::new(&patterns).map(Some).map_err(|error| {
        let cause = pattern_fault(error);
        let culprit = patterns.iter().position(|pattern| Regex::new(pattern).is_err());
        let item = culprit.map(|index| format!(" (item {})", index + 1)).unwrap_or_default();
        Problem(format!("has a bad pattern{item}: {cause}"))
    })
}

/// A time above zero: a number of seconds, or text such as `500ms`, `1h 30m` or `PT1H30M`.
pub(crate) fn duration(value: &Value) -> Result<Duration, Problem> {
    let parsed = match number(value) {
        Some(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        None => value.as_str().map(str::trim).and_then(|text| {
            humantime::parse_duration(from_iso(text).as_deref().unwrap_or(text)).ok()
        }),
    };
    let usable = parsed.filter(|time| !time.is_zero() && *time <= MAX_DURATION);
    Ok(usable.ok_or("must be a time above 0 and within 100 years, such as 90, 30m or PT1H")?)
}

/// Respells an ISO-8601 duration for `humantime`, in which `M` is months and `m` minutes.
fn from_iso(text: &str) -> Option<String> {
    let units = text.strip_prefix(['P', 'p'])?.to_ascii_lowercase();
    let (date, time) = units.split_once('t').unwrap_or((&units, ""));
    Some(date.replace('m', "M") + time)
}
