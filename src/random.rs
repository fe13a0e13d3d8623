//! Random numbers for ids. An application can seed a shared generator, and all its processes would
//! then make the same ones.

use std::hash::{BuildHasher, RandomState};

pub(crate) fn u64() -> u64 {
    RandomState::new().hash_one(())
}
