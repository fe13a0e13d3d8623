//! Ids for runs, questions and stored definitions.

use sha2::{Digest, Sha256};

use crate::timestamp::Timestamp;

/// A new id. Ids sort by the time at which they were made, which keeps a store's index compact.
pub(crate) fn fresh() -> String {
    format!("{:011x}{:013x}", Timestamp::now().as_millis(), crate::random::u64() >> 12)
}

/// The id that `parts` always get.
pub(crate) fn of(parts: &[&str]) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hash.finalize().iter().take(12).map(|byte| format!("{byte:02x}")).collect()
}
