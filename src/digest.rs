//! SHA-256 digests as text, to name something without keeping it.

use sha2::{Digest, Sha256};

const SHORT_BYTES: usize = 12;

/// An id that the same `parts` always get.
pub(crate) fn short(parts: &[&str]) -> String {
    hex(&of_parts(parts)[..SHORT_BYTES])
}

/// The same as a number, for ids that nobody gains from forging.
pub(crate) fn number(parts: &[&str]) -> u64 {
    u64::from_le_bytes(of_parts(parts).first_chunk().copied().unwrap_or_default())
}

fn of_parts(parts: &[&str]) -> [u8; 32] {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hash.finalize().into()
}

pub(crate) fn full(text: &str) -> String {
    hex(&Sha256::digest(text))
}

fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}
