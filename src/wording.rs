//! Pieces of error texts.

use std::fmt::Display;

/// The start of `text`, short enough for an error message.
pub(crate) fn excerpt(text: &str) -> String {
    shortened(text, 120)
}

pub(crate) fn shortened(text: &str, most_chars: usize) -> String {
    match text.char_indices().nth(most_chars) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// The last line of a regex error. Those before it quote the pattern, which may be data or a secret.
pub(crate) fn pattern_fault(error: impl Display) -> String {
    error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").into()
}
