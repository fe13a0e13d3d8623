//! Random numbers for ids. They do not come from a shared generator, because an application could
//! seed that, and all its processes would then make the same ids.

use std::hash::{BuildHasher, RandomState};

pub(crate) fn u64() -> u64 {
    RandomState::new().hash_one(())
}
