//! One buffer a thread for the bodies of requests. The HTTP client copies a body at once, so the
//! next one finds memory that is mapped and in the cache.

use std::cell::Cell;

use bytes::Bytes;

const LARGEST_KEPT: usize = 4 << 20;

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

struct Loan(Vec<u8>);

pub(super) fn take() -> Vec<u8> {
    SPARE.take()
}

/// `buffer` is the spare again once these bytes are dropped.
pub(super) fn lend(buffer: Vec<u8>) -> Bytes {
    Bytes::from_owner(Loan(buffer))
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if self.0.capacity() <= LARGEST_KEPT {
            // A thread that is ending has no spare any more.
            SPARE.try_with(|spare| spare.set(std::mem::take(&mut self.0))).ok();
        }
    }
}
