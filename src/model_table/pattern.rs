//! Matching names and addresses against the table's patterns.

use regex::Regex;
use serde::Deserialize;

/// Which names a model goes by.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Names {
    Equals(String),
    StartsWith(String),
    EndsWith(String),
    Contains(String),
    Regex(String),
    Or(Vec<Names>),
    And(Vec<Names>),
}

impl Names {
    /// `name` is in lower case.
    pub(super) fn include(&self, name: &str) -> bool {
        match self {
            Self::Equals(text) => name.eq_ignore_ascii_case(text),
            Self::StartsWith(text) => name.starts_with(&text.to_lowercase()),
            Self::EndsWith(text) => name.ends_with(&text.to_lowercase()),
            Self::Contains(text) => name.contains(&text.to_lowercase()),
            Self::Regex(pattern) => {
                pattern.strip_prefix('^').is_none_or(|rest| could_start(rest, name))
                    && compile(pattern).is_some_and(|regex| regex.is_match(name))
            }
            Self::Or(any) => any.iter().any(|names| names.include(name)),
            Self::And(all) => all.iter().all(|names| names.include(name)),
        }
    }
}

pub(super) fn matches_start(pattern: &str, text: &str) -> bool {
    could_start(pattern, text)
        && compile(pattern).and_then(|regex| regex.find(text)).is_some_and(|it| it.start() == 0)
}

/// Rules out most patterns by their first letters, since compiling them all takes milliseconds.
fn could_start(pattern: &str, text: &str) -> bool {
    if with_depths(pattern).any(|(_, symbol, depth)| symbol == '|' && depth == 0) {
        return true;
    }
    let mut start = String::new();
    let mut symbols = pattern.chars();
    while let Some(symbol) = symbols.next() {
        match symbol {
            '\\' if symbols.next() == Some('.') => start.push('.'),
            '-' | ':' | '/' | 'a'..='z' | '0'..='9' => start.push(symbol),
            _ => break,
        }
    }
    // A `?` or `*` may have made the last one optional.
    start.pop();
    text.starts_with(&start)
}

/// Drops a negative look-ahead, which `regex` lacks. The table uses one only to pass over speech
/// models, or a host that an earlier seller has.
fn compile(pattern: &str) -> Option<Regex> {
    let Some(start) = pattern.find("(?!") else { return Regex::new(pattern).ok() };
    let (before, group) = pattern.split_at(start);
    let (end, ..) = with_depths(group).find(|&(_, symbol, depth)| symbol == ')' && depth == 0)?;
    Regex::new(&[before, &group[end + 1..]].concat()).ok()
}

/// Each symbol that is not escaped, with its offset and the number of groups open after it.
fn with_depths(pattern: &str) -> impl Iterator<Item = (usize, char, usize)> {
    let (mut depth, mut is_escaped) = (0_usize, false);
    pattern.char_indices().filter_map(move |(offset, symbol)| {
        if std::mem::take(&mut is_escaped) {
            return None;
        }
        match symbol {
            '\\' => is_escaped = true,
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        Some((offset, symbol, depth))
    })
}
