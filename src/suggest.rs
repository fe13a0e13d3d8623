//! "Did you mean" hints for misspelt names.

use serde_json::Value;

/// How many keys of a map are compared. A larger map is data, not a record with named fields.
const MAX_KEYS: usize = 500;
/// Longer words get no hint. They are unlikely to be typos, and comparing them takes quadratic
/// time.
const LONGEST_WORD: usize = 128;

/// ` (did you mean 'x'?)` for the name in `known` that is nearest to `word`, or nothing when none
/// is near. Letter case, `_` and `-` make no difference, so `max_tokens` finds `maxTokens`.
pub(crate) fn did_you_mean<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    if word.len() > LONGEST_WORD {
        return String::new();
    }
    let folded = fold(word);
    let tolerance = (folded.chars().count() / 3).clamp(1, 3);
    known
        .into_iter()
        .filter(|name| *name != word && name.len() <= LONGEST_WORD)
        .map(|name| (strsim::osa_distance(&folded, &fold(name)), name))
        .filter(|(distance, _)| *distance <= tolerance)
        .min_by_key(|(distance, _)| *distance)
        .map_or_else(String::new, |(_, name)| format!(" (did you mean '{name}'?)"))
}

/// The same, for a key that `value` lacks.
pub(crate) fn nearest_key(key: &str, value: &Value) -> String {
    let keys = value.as_object().into_iter().flat_map(|map| map.keys());
    did_you_mean(key, keys.take(MAX_KEYS).map(String::as_str))
}

fn fold(word: &str) -> String {
    word.chars().filter(|c| !matches!(c, '_' | '-')).flat_map(char::to_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const KNOWN: [&str; 4] = ["prompt", "model", "maxTokens", "LLM_CALL"];

    #[test]
    fn slips_and_other_spellings_find_the_name() {
        for (word, name) in [
            ("promt", "prompt"),
            ("modle", "model"),
            ("MODEL", "model"),
            ("max_tokens", "maxTokens"),
            ("llm-call", "LLM_CALL"),
        ] {
            assert_eq!(did_you_mean(word, KNOWN), format!(" (did you mean '{name}'?)"));
        }
    }

    #[test]
    fn a_far_word_gets_no_hint() {
        for word in ["temperature", "", "model", &"m".repeat(1000)] {
            assert_eq!(did_you_mean(word, KNOWN), "");
        }
    }
}
