//! The limit on a provider's call rate.

use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep_until};

const LONGEST_GAP_SECONDS: f64 = 1e9;
/// Timers wake a little late. Up to this much is made up for, or a high limit could not be reached.
const TIMER_SLACK: Duration = Duration::from_millis(5);

/// Spaces one provider's calls evenly, in the order that they came. No time is booked ahead, so a
/// call that gives up waiting delays nobody.
pub(crate) struct RateLimiter {
    gap: Duration,
    /// When the next call may go. The lock's queue is the line of waiting calls.
    next: Mutex<Instant>,
}

/// The right to make the next call. Dropping it unused passes it on at once.
pub(crate) struct CallTurn<'a> {
    next: MutexGuard<'a, Instant>,
    due: Instant,
    gap: Duration,
}

impl RateLimiter {
    pub(crate) fn new(per_minute: f64) -> Self {
        let gap = Duration::from_secs_f64((60.0 / per_minute).min(LONGEST_GAP_SECONDS));
        Self { gap, next: Mutex::new(Instant::now()) }
    }

    pub(crate) async fn wait(&self) -> CallTurn<'_> {
        let arrived = Instant::now();
        let next = self.next.lock().await;
        if *next > Instant::now() {
            sleep_until(*next).await;
        }
        CallTurn { due: arrived.max(*next), next, gap: self.gap }
    }
}

impl CallTurn<'_> {
    /// Counts a call as made now.
    pub(crate) fn take(mut self) {
        let lost = self.due.elapsed().saturating_sub(TIMER_SLACK);
        *self.next = self.due + lost + self.gap;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn calls_are_spaced_evenly_and_one_that_gives_up_takes_no_turn() {
        let limiter = RateLimiter::new(10.0);
        let began = Instant::now();
        let call = async |patience| {
            timeout(Duration::from_secs(patience), limiter.wait()).await.ok()?.take();
            Some(began.elapsed().as_secs())
        };
        let times = join_all([60, 3, 3, 60, 9, 60].map(call)).await;
        assert_eq!(times, [Some(0), None, None, Some(6), None, Some(12)]);

        drop(limiter.wait().await);
        assert_eq!(call(60).await, Some(18));
        tokio::time::sleep(Duration::from_secs(82)).await;
        assert_eq!(join_all([60, 60].map(call)).await, [Some(100), Some(106)]);
    }
}
