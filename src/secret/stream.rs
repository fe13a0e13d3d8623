//! Masking text that comes in pieces.

use std::borrow::Cow;

use super::search::unfinished_start;
use super::{Secret, redact};

/// Holds back the end of the text for as long as it may be the start of a secret.
#[derive(Default)]
pub(crate) struct StreamMasker {
    held: String,
}

impl StreamMasker {
    /// Adds `piece`, and calls `show` if there is text that is now safe.
    pub(crate) fn push(&mut self, piece: &str, secrets: &[Secret], show: impl FnOnce(&str)) {
        let held = &mut self.held;
        held.push_str(piece);
        if let Cow::Owned(masked) = redact(held, secrets) {
            *held = masked;
        }
        let keys = secrets.iter().filter_map(Secret::masked_part);
        let safe = keys.filter_map(|key| unfinished_start(held, key)).min().unwrap_or(held.len());
        if safe > 0 {
            show(&held[..safe]);
        }
        held.drain(..safe);
    }

    /// Calls `show` with what was held back, if there is any.
    pub(crate) fn finish(&mut self, show: impl FnOnce(&str)) {
        if !self.held.is_empty() {
            show(&std::mem::take(&mut self.held));
        }
    }
}
