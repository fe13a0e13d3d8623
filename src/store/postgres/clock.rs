//! Deadlines are stored on the database's clock, so that workers need not agree on the time.

use std::sync::atomic::{AtomicI64, Ordering};

use crate::policy::input::InputRequest;
use crate::store::Retention;
use crate::timestamp::Timestamp;

/// A smaller difference is left alone, so that times normally come back as they went in.
const TOLERANCE_MS: u64 = 1000;

/// How many milliseconds the database's clock is ahead of this process's.
#[derive(Default)]
pub(super) struct Skew(AtomicI64);

impl Skew {
    /// Takes in that the database's clock read `reading` between `sent` and `received` on ours.
    pub(super) fn observe(&self, sent: Timestamp, reading: i64, received: Timestamp) {
        let least = reading - millis(received);
        let most = reading - millis(sent);
        let known = self.0.load(Ordering::Relaxed);
        let nearest = known.max(least).min(most);
        if nearest.abs_diff(known) > TOLERANCE_MS {
            self.0.store(nearest, Ordering::Relaxed);
        }
    }

    pub(super) fn stored(&self, time: Timestamp) -> i64 {
        millis(time) + self.0.load(Ordering::Relaxed)
    }

    pub(super) fn local(&self, stored: i64) -> Timestamp {
        timestamp(stored.saturating_sub(self.0.load(Ordering::Relaxed)))
    }

    /// A conversation that was last used by then has expired.
    pub(super) fn used_by(&self, retention: Retention) -> Option<i64> {
        retention.ttl.map(|ttl| self.stored(retention.now.before(ttl)))
    }

    pub(super) fn stored_request(&self, request: InputRequest) -> InputRequest {
        shift(request, |time| timestamp(self.stored(time)))
    }

    pub(super) fn local_request(&self, request: InputRequest) -> InputRequest {
        shift(request, |time| self.local(millis(time)))
    }
}

fn shift(mut request: InputRequest, by: impl Fn(Timestamp) -> Timestamp) -> InputRequest {
    let tiers = request.route.iter_mut().map(|tier| &mut tier.until);
    tiers.chain([&mut request.created_at, &mut request.expires_at]).for_each(|at| *at = by(*at));
    request
}

fn millis(time: Timestamp) -> i64 {
    time.as_millis().cast_signed()
}

fn timestamp(millis: i64) -> Timestamp {
    Timestamp::from_millis(millis.try_into().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::contract::samples::{at, question};

    #[test]
    fn a_slow_reply_is_not_taken_for_skew() {
        let skew = Skew::default();
        skew.observe(at(0), millis(at(1)), at(60));
        assert_eq!(skew.stored(at(5)), millis(at(5)));
    }

    #[test]
    fn a_deadline_is_as_far_off_on_a_slow_clock_as_on_a_fast_one() {
        let slow = Skew::default();
        let fast = Skew::default();
        slow.observe(at(0), millis(at(100)), at(0));
        fast.observe(at(300), millis(at(100)), at(300));
        let stored = slow.stored_request(question("q", "r", 10));
        assert_eq!(stored.expires_at, at(110));
        assert_eq!(fast.local_request(stored).expires_at, at(310));
    }
}
