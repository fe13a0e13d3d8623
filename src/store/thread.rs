//! The thread on which a store talks to its database.

use std::io;
use std::thread::{Builder, JoinHandle};

use super::StoreError;

/// Enough to parse the most deeply nested JSON that a store accepts, even in an unoptimised build.
const STACK_BYTES: usize = 8 << 20;

/// Dropping it closes the queue, and waits until all that was submitted is done.
pub(super) struct StoreThread<Queue> {
    pub queue: Queue,
    /// Fields are dropped in order, so the thread is joined after the queue has closed.
    _thread: JoinOnDrop,
}

impl<Queue> StoreThread<Queue> {
    pub(super) fn spawn(queue: Queue, serve: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        let thread = Builder::new().name("callboard-store".into()).stack_size(STACK_BYTES);
        Ok(Self { queue, _thread: JoinOnDrop(Some(thread.spawn(serve)?)) })
    }
}

struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        drop(self.0.take().map(JoinHandle::join));
    }
}

pub(super) fn stopped() -> StoreError {
    StoreError::Storage("the store's thread has stopped".into())
}
