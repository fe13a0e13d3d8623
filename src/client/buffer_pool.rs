//! A pool of one buffer for each thread, for the bodies of requests. The HTTP client copies a body
//! at once, so the next request can reuse memory that is already mapped and in the CPU cache.

use std::cell::Cell;

use bytes::Bytes;

const MAX_POOLED_BYTES: usize = 4 << 20;

thread_local! {
    static POOL: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

struct PooledBuffer(Vec<u8>);

/// Takes this thread's buffer, or an empty one if it is in use. It may still hold old bytes.
pub(super) fn take() -> Vec<u8> {
    POOL.take()
}

/// Wraps `buffer` so that it returns to the pool when the last clone of the bytes is dropped.
pub(super) fn into_bytes(buffer: Vec<u8>) -> Bytes {
    Bytes::from_owner(PooledBuffer(buffer))
}

impl AsRef<[u8]> for PooledBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        if self.0.capacity() <= MAX_POOLED_BYTES {
            // This fails only while the thread is exiting, and then the buffer is simply freed.
            POOL.try_with(|pool| pool.set(std::mem::take(&mut self.0))).ok();
        }
    }
}
