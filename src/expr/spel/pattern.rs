//! Regular expressions, for `matches` and `split`.

use regex::{Regex, RegexBuilder};
use serde_json::Value;

use super::MAX_CHARS;
use super::meter::Meter;
use super::methods::Method;
use crate::expr::error::Problem;
use crate::wording::pattern_fault;

const MAX_COMPILED_BYTES: usize = 4 << 20;
/// How many pairs of a text byte and a pattern position make one step.
const COMPARISONS_PER_STEP: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RegexUse {
    /// The whole text has to match, as in Java.
    Match,
    Split,
}

impl RegexUse {
    pub(super) fn of(method: Method) -> Option<Self> {
        match method {
            Method::Matches => Some(Self::Match),
            Method::Split => Some(Self::Split),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Pattern {
    regex: Regex,
    usage: RegexUse,
    width: usize,
}

impl Pattern {
    pub(super) fn new(text: &str, usage: RegexUse) -> Result<Self, Problem> {
        if text.chars().nth(MAX_CHARS).is_some() {
            let reason = format!("longer than the limit of {MAX_CHARS} characters");
            return Err(Problem::Pattern(reason));
        }
        let source = match usage {
            // Parse the pattern alone first. Otherwise `a)|(b` would become valid inside the group,
            // and escape the anchors.
            RegexUse::Match => match regex_syntax::ast::parse::Parser::new().parse(text) {
                Ok(_) => format!(r"\A(?:{text})\z"),
                Err(error) => return Err(Problem::Pattern(pattern_fault(error))),
            },
            RegexUse::Split => text.to_owned(),
        };
        let regex = RegexBuilder::new(&source).size_limit(MAX_COMPILED_BYTES).build();
        let regex = regex.map_err(|error| Problem::Pattern(pattern_fault(error)))?;
        Ok(Self { regex, usage, width: width(text) })
    }

    pub(super) fn usage(&self) -> RegexUse {
        self.usage
    }

    pub(super) fn apply(&self, subject: &Value, meter: &Meter) -> Result<Value, Problem> {
        let text = super::operators::string(subject)?;
        meter.spend(text.len().saturating_mul(self.width) / COMPARISONS_PER_STEP)?;
        match self.usage {
            RegexUse::Match => Ok(self.regex.is_match(text).into()),
            RegexUse::Split => self.split(text, meter),
        }
    }

    /// As in Java, empty pieces are dropped at the end, and so is one before an empty first match.
    fn split(&self, text: &str, meter: &Meter) -> Result<Value, Problem> {
        if text.is_empty() {
            return Ok(vec![""].into());
        }
        let skipped = usize::from(self.regex.find(text).is_some_and(|first| first.end() == 0));
        let pieces = self.regex.split(text).skip(skipped).map(|piece| meter.string(piece));
        let mut pieces = pieces.collect::<Result<Vec<_>, _>>()?;
        while pieces.pop_if(|piece| *piece == "").is_some() {}
        Ok(pieces.into())
    }
}

/// About how long the pattern is with its counted repetitions written out. At worst, matching
/// does that much work for each byte.
fn width(pattern: &str) -> usize {
    pattern.match_indices('{').fold(pattern.len().max(1), |width, (at, _)| {
        let bounds = pattern[at + 1..].split(['{', '}']).next().unwrap_or_default();
        let counts = bounds.split(',').filter_map(|count| count.trim().parse().ok());
        let count = counts.fold(1, usize::max);
        if pattern[..at].ends_with([')', '}']) {
            width.saturating_mul(count)
        } else {
            width.saturating_add(count)
        }
    })
}
