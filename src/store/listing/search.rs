//! Searching a run's stored JSON without parsing it. There is no index, so a search can find only
//! what the store still holds.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::attachment::file_data;

/// How much of the wanted text goes into the quick test.
const QUICK_TEST_CHARS: usize = 32;

/// A key with its colon, a string or a number.
static JSON_TOKEN: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"(?:\s*:)?|-?[0-9][-+.0-9eE]*"#).ok());

/// A text to look for, in upper or lower case.
#[derive(Debug)]
pub(crate) struct Search {
    lowercase: String,
    /// Rules out most JSON at a glance. It passes any that has an escape which `serde_json` would
    /// not have written, since that may hide the text.
    quick_test: Option<Regex>,
}

impl Search {
    pub(super) fn new(text: &str) -> Self {
        let quoted =
            Value::from(String::from_iter(text.chars().take(QUICK_TEST_CHARS))).to_string();
        let start = regex::escape(&quoted[1..quoted.len() - 1]);
        let quick_test = Regex::new(&format!(r"(?i:{start})|\\[u/]")).ok();
        Self { lowercase: in_lower_case(text), quick_test }
    }

    /// The longest stretch of the text that JSON never escapes and that needs no locale to change
    /// its case. Any JSON that has the text has this, once its ASCII letters are in lower case.
    #[cfg(feature = "postgres")]
    pub(crate) fn ascii_part(&self) -> &str {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || " -_.,:@#".contains(c);
        // The Turkish `İ` has become an `i` and a dot, which the JSON does not have.
        let parts = self.lowercase.split("i\u{307}").flat_map(|part| part.split(|c| !is_plain(c)));
        parts.max_by_key(|part| part.len()).unwrap_or_default()
    }

    fn may_be_in(&self, json: &str) -> bool {
        self.quick_test.as_ref().is_none_or(|test| test.is_match(json))
    }

    /// Whether a string or a number in `json` has the text. Keys and the data of files do not count.
    pub(super) fn is_in(&self, json: &str) -> bool {
        let has_text = |value: &str| in_lower_case(value).contains(&self.lowercase);
        let tokens = JSON_TOKEN.iter().flat_map(|token| token.find_iter(json));
        let mut key = "";
        self.may_be_in(json)
            && tokens.map(|token| token.as_str()).any(|token| match token.bytes().last() {
                Some(b':') => {
                    key = token.trim_matches(['"', ':', ' ']);
                    false
                }
                Some(b'"') if file_data(key, token.trim_matches('"')).is_some() => false,
                Some(b'"') => serde_json::from_str::<String>(token).is_ok_and(|it| has_text(&it)),
                _ => has_text(token),
            })
    }

    /// Whether the text is in a report or a question, apart from its ids, times and counts.
    pub(super) fn is_said_in(&self, json: &str) -> bool {
        self.may_be_in(json) && serde_json::from_str(json).is_ok_and(|said| self.is_among(&said))
    }

    fn is_among(&self, said: &Said) -> bool {
        let values = [said.error, said.payload, said.prompt, said.context];
        values.into_iter().flatten().any(|value| self.is_in(value.get()))
            || said.results.iter().any(|result| self.is_among(result))
    }
}

/// A sigma has another form at the end of a word, which a part of that word must match too.
fn in_lower_case(text: &str) -> String {
    let lower = text.to_lowercase();
    if lower.contains('ς') { lower.replace('ς', "σ") } else { lower }
}

/// The fields of a report, a result or a question that are searched.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Said<'a> {
    error: Option<&'a RawValue>,
    results: Vec<Said<'a>>,
    payload: Option<&'a RawValue>,
    prompt: Option<&'a RawValue>,
    context: Option<&'a RawValue>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[cfg(feature = "postgres")]
    #[test]
    fn the_ascii_part_has_no_letter_that_only_lower_case_made() {
        assert_eq!(Search::new("Kadir İn").ascii_part(), "kadir ");
    }

    #[test]
    fn text_is_found_however_its_json_is_written() {
        let json = r#"{ "key" : "Gr\u00fc\u00dfe \"a\/b\"\nc:", "n": [-12.5] }"#;
        for text in ["GRÜßE", "\"a/b\"\nc:", "12.5"] {
            assert!(Search::new(text).is_in(json), "{text}");
        }
        assert!(Search::new("ΠΡΟΣ").is_in(r#""ΠΡΟΣΦΟΡΑ""#));
        for text in ["key", "nc", "u00fc", ".*", "[", &"x".repeat(1 << 20)] {
            assert!(!Search::new(text).is_in(json), "{text}");
        }
    }
}
