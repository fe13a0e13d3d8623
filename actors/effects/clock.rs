//! The time limits on one attempt at a message. Waits that are not the node's doing do not count.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

/// The limits that a node's options set.
#[derive(Clone, Copy, Default)]
pub(crate) struct TimeLimits {
    /// `timeoutSeconds`. A heartbeat restarts it.
    pub node: Option<Duration>,
    /// `engine.elementTimeoutMs`. Nothing restarts it.
    pub element: Option<Duration>,
}

/// Which of the [`TimeLimits`] has passed, and how long it was.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Expired {
    Node(Duration),
    Element(Duration),
}

pub(crate) struct NodeClock {
    limits: TimeLimits,
    started: Cell<Instant>,
    last_heartbeat: Cell<Instant>,
    pauses: Cell<u32>,
    paused_at: Cell<Instant>,
}

/// Keeps the clock stopped until it is dropped.
pub(super) struct Paused<'a>(&'a NodeClock);

impl NodeClock {
    pub(super) fn start(now: Instant, limits: TimeLimits) -> Self {
        Self {
            limits,
            started: now.into(),
            last_heartbeat: now.into(),
            pauses: Cell::new(0),
            paused_at: now.into(),
        }
    }

    pub(super) fn restart(&mut self, now: Instant) {
        *self = Self::start(now, self.limits);
    }

    pub(crate) fn heartbeat(&self) {
        let now = if self.pauses.get() == 0 { Instant::now() } else { self.paused_at.get() };
        self.last_heartbeat.set(now);
    }

    pub(super) fn pause(&self) -> Paused<'_> {
        if self.pauses.replace(self.pauses.get() + 1) == 0 {
            self.paused_at.set(Instant::now());
        }
        Paused(self)
    }

    /// The time left under the limits that the node's options set.
    pub(super) fn time_left(&self) -> Option<Duration> {
        self.next_deadline(self.limits.node).map(|(at, _)| at - Instant::now())
    }

    /// Runs `work` within the limits. `default_timeout` holds if `timeoutSeconds` is not set.
    pub(crate) async fn limit<T>(
        &self,
        default_timeout: impl FnOnce() -> Option<Duration>,
        mut work: impl Future<Output = T> + Unpin,
    ) -> Result<T, Expired> {
        let timeout = self.limits.node.or_else(default_timeout);
        let mut timer: Pin<&mut Option<Sleep>> = pin!(None);
        poll_fn(|cx| {
            if let Poll::Ready(done) = Pin::new(&mut work).poll(cx) {
                return Poll::Ready(Ok(done));
            }
            // Only `work` pauses or restarts the clock, so the deadline is up to date here.
            let Some((at, expired)) = self.next_deadline(timeout) else { return Poll::Pending };
            if (*timer).as_ref().map(Sleep::deadline) != Some(at) {
                timer.set(Some(sleep_until(at)));
            }
            let passed = timer.as_mut().as_pin_mut().map_or(Poll::Pending, |timer| timer.poll(cx));
            passed.map(|()| Err(expired))
        })
        .await
    }

    /// The limit that will pass first, and when. None passes while the clock is paused.
    fn next_deadline(&self, timeout: Option<Duration>) -> Option<(Instant, Expired)> {
        let node = timeout.map(|limit| (self.last_heartbeat.get() + limit, Expired::Node(limit)));
        let element = self.limits.element;
        let element = element.map(|limit| (self.started.get() + limit, Expired::Element(limit)));
        node.into_iter().chain(element).min_by_key(|(at, _)| *at).filter(|_| self.pauses.get() == 0)
    }
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        let clock = self.0;
        if clock.pauses.replace(clock.pauses.get() - 1) == 1 {
            let waited = clock.paused_at.get().elapsed();
            clock.started.update(|at| at + waited);
            clock.last_heartbeat.update(|at| at + waited);
        }
    }
}
