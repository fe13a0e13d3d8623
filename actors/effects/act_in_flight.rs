//! Letting a call that acts finish, when its run fails or stops. Cutting it off would leave its
//! outcome unknown for no good reason.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::Poll;

use futures_util::FutureExt;

/// Whether a message has such a call in flight. It has at most one, since acts go in order.
#[derive(Default)]
pub(crate) struct ActInFlight {
    is_in_flight: Cell<bool>,
    is_finishing: Cell<bool>,
}

/// Puts back whether an act is in flight, when it is dropped.
pub(super) struct Restore<'a>(&'a ActInFlight, bool);

impl ActInFlight {
    pub(crate) fn exists(&self) -> bool {
        self.is_in_flight.get()
    }

    /// Goes on with the message's `work` only until the act has its outcome.
    pub(crate) async fn finish(&self, mut work: impl Future + Unpin) {
        self.is_finishing.set(true);
        poll_fn(|cx| match work.poll_unpin(cx) {
            Poll::Pending if self.exists() => Poll::Pending,
            _ => Poll::Ready(()),
        })
        .await
    }

    pub(super) fn begin(&self) -> Restore<'_> {
        Restore(self, self.is_in_flight.replace(true))
    }

    /// For while the act waits for a person, which a run that is over does not.
    pub(super) fn set_aside(&self) -> Restore<'_> {
        Restore(self, self.is_in_flight.replace(false))
    }

    /// Whether the message may start nothing more.
    pub(super) fn is_finishing(&self) -> bool {
        self.is_finishing.get()
    }
}

impl Drop for Restore<'_> {
    fn drop(&mut self) {
        self.0.is_in_flight.set(self.1);
    }
}
