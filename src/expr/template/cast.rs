//! The `:int`, `:double`, `:bool` and `:string` at the end of a placeholder.

use std::borrow::Cow;

use serde_json::{Number, Value};

use crate::expr::as_text;
use crate::suggest::did_you_mean;
use crate::wording::excerpt;

#[derive(Clone, Copy, Debug)]
pub(super) enum Cast {
    Integer,
    Float,
    Boolean,
    Text,
}

const NAMED: [(&str, Cast); 8] = [
    ("int", Cast::Integer),
    ("integer", Cast::Integer),
    ("long", Cast::Integer),
    ("double", Cast::Float),
    ("float", Cast::Float),
    ("bool", Cast::Boolean),
    ("boolean", Cast::Boolean),
    ("string", Cast::Text),
];

impl Cast {
    pub(super) fn named(name: &str) -> Result<Self, String> {
        let name = name.trim();
        let found = NAMED.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, cast)| *cast).ok_or_else(|| {
            let hint = did_you_mean(name, NAMED.map(|(known, _)| known));
            format!("unknown cast '{}'{hint}; a fallback is written ':-'", excerpt(name))
        })
    }

    pub(super) fn wanted(self) -> &'static str {
        match self {
            Self::Integer => "a whole number",
            Self::Float => "a number, written as in 1300.5",
            Self::Boolean => "true or false",
            Self::Text => "text",
        }
    }

    /// `None` when the value cannot be converted without losing something.
    pub(super) fn apply(self, value: Cow<'_, Value>) -> Option<Cow<'_, Value>> {
        let text = as_text(&value);
        let converted = match self {
            Self::Text if value.is_string() => return Some(value),
            Self::Text => text.into(),
            Self::Integer => whole_number(text.trim())?.into(),
            Self::Float => Number::from_f64(text.trim().parse().ok()?)?.into(),
            Self::Boolean => text.trim().to_ascii_lowercase().parse::<bool>().ok()?.into(),
        };
        Some(Cow::Owned(converted))
    }
}

fn whole_number(text: &str) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
}
