//! The deny patterns of a setting, compiled to search long texts quickly.

use std::sync::atomic::{AtomicU64, Ordering};

use regex::RegexSet;
use regex_syntax::hir::{Capture, Hir, HirKind, LookSet};

/// A set of deny patterns. A word boundary makes the regex engine fifty times slower on text that
/// is not all ASCII. So text is first matched against `loose`, the patterns without their
/// boundaries, and against `exact` only if that matches.
#[derive(Clone, Debug)]
pub(crate) struct Patterns {
    /// No other set of patterns in this process has it.
    pub(crate) id: u64,
    exact: RegexSet,
    loose: Option<RegexSet>,
}

impl Patterns {
    pub(super) fn new(patterns: &[String]) -> Result<Self, regex::Error> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let id = MADE.fetch_add(1, Ordering::Relaxed);
        let exact = RegexSet::new(patterns)?;
        let parsed: Vec<_> =
            patterns.iter().filter_map(|text| regex_syntax::parse(text).ok()).collect();
        let is_slow = |pattern: &Hir| pattern.properties().look_set().contains_word_unicode();
        let worth_it = parsed.len() == patterns.len() && parsed.iter().any(is_slow);
        let loose = parsed.iter().map(|pattern| without_word_boundaries(pattern).to_string());
        Ok(Self { id, exact, loose: worth_it.then(|| RegexSet::new(loose).ok()).flatten() })
    }

    pub(super) fn written(&self) -> &[String] {
        self.exact.patterns()
    }

    pub(crate) fn is_match(&self, text: &str) -> bool {
        self.loose.as_ref().is_none_or(|loose| loose.is_match(text)) && self.exact.is_match(text)
    }
}

/// Matches all that `pattern` does, and perhaps more. The parser has bounded its depth.
fn without_word_boundaries(pattern: &Hir) -> Hir {
    let each = |parts: &[Hir]| parts.iter().map(without_word_boundaries).collect();
    match pattern.kind() {
        HirKind::Look(look) if LookSet::singleton(*look).contains_word() => Hir::empty(),
        HirKind::Capture(Capture { sub, .. }) => without_word_boundaries(sub),
        HirKind::Concat(parts) => Hir::concat(each(parts)),
        HirKind::Alternation(parts) => Hir::alternation(each(parts)),
        HirKind::Repetition(repeat) => {
            // Wrap it in a group. Otherwise a nested repetition could print as a lazy one, such as
            // `a+?`.
            let sub = Box::new(without_word_boundaries(&repeat.sub));
            Hir::repetition(repeat.with(Hir::capture(Capture { index: 1, name: None, sub })))
        }
        _ => pattern.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_search_never_changes_the_verdict() {
        let parts =
            [r"\b", r"\B", "a", "é", r"\d", " ", "(a+)?", r"(\ba|é\b)*", "(?i)A", "^", "$", "|"];
        let mut random = fastrand::Rng::with_seed(1);
        let mut loosened = 0;
        for _ in 0..300 {
            let pattern: String = (0..4).map(|_| *random.choice(&parts).unwrap()).collect();
            let patterns = Patterns::new(std::slice::from_ref(&pattern)).unwrap();
            loosened += usize::from(patterns.loose.is_some());
            for _ in 0..30 {
                let text: String = (0..random.usize(..6))
                    .map(|_| *random.choice(&['a', 'é', '1', ' ']).unwrap())
                    .collect();
                assert_eq!(
                    patterns.is_match(&text),
                    patterns.exact.is_match(&text),
                    "{pattern} on {text:?}"
                );
            }
        }
        assert!(loosened > 100);
    }
}
