//! The time that a node has spent on one attempt, leaving out waits that are not its own doing.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

use super::parse::capped;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Expired {
    /// `timeoutSeconds`, or the type's default. A sign of life restarts it.
    Node(Duration),
    /// `engine.elementTimeoutMs`.
    Element(Duration),
}

pub(super) struct Clock {
    started: Cell<Instant>,
    last_sign_of_life: Cell<Instant>,
    pauses: Cell<u32>,
    paused_at: Cell<Instant>,
}

pub(super) struct Paused<'a>(&'a Clock);

impl Clock {
    pub(super) fn start(now: Instant) -> Self {
        let started = now.into();
        let last_sign_of_life = now.into();
        let paused_at = now.into();
        Self { started, last_sign_of_life, paused_at, pauses: Cell::new(0) }
    }

    pub(super) fn heartbeat(&self) {
        let now = if self.pauses.get() == 0 { Instant::now() } else { self.paused_at.get() };
        self.last_sign_of_life.set(now);
    }

    pub(super) fn pause(&self) -> Paused<'_> {
        if self.pauses.replace(self.pauses.get() + 1) == 0 {
            self.paused_at.set(Instant::now());
        }
        Paused(self)
    }

    /// The limit that will pass first, and when. None passes while the clock is paused.
    pub(super) fn next_limit(
        &self,
        node: Option<Duration>,
        element: Option<Duration>,
    ) -> Option<(Instant, Expired)> {
        let node = node.map(|limit| (self.last_sign_of_life.get() + limit, Expired::Node(limit)));
        let element = element.map(|limit| (self.started.get() + limit, Expired::Element(limit)));
        node.into_iter().chain(element).min_by_key(|(at, _)| *at).filter(|_| self.pauses.get() == 0)
    }

    /// Runs `work` within the limits. Only `work` moves this clock, so no other wake-up is needed.
    pub(super) async fn limit<T>(
        &self,
        node: Option<Duration>,
        element: Option<Duration>,
        mut work: impl Future<Output = T> + Unpin,
    ) -> Result<T, Expired> {
        let node = node.map(|limit| capped(limit.as_secs_f64()));
        let mut timer: Pin<&mut Option<Sleep>> = pin!(None);
        poll_fn(|cx| {
            if let Poll::Ready(done) = Pin::new(&mut work).poll(cx) {
                return Poll::Ready(Ok(done));
            }
            let Some((at, expired)) = self.next_limit(node, element) else { return Poll::Pending };
            if (*timer).as_ref().map(Sleep::deadline) != Some(at) {
                timer.set(Some(sleep_until(at)));
            }
            let passed = timer.as_mut().as_pin_mut().map_or(Poll::Pending, |timer| timer.poll(cx));
            passed.map(|()| Err(expired))
        })
        .await
    }
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        let clock = self.0;
        if clock.pauses.replace(clock.pauses.get() - 1) == 1 {
            let waited = clock.paused_at.get().elapsed();
            clock.started.update(|at| at + waited);
            clock.last_sign_of_life.update(|at| at + waited);
        }
    }
}
