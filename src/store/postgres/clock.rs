//! Deadlines are stored on the database's clock, so that workers need not agree on the time.

use std::sync::atomic::{AtomicI64, Ordering};

use crate::policy::input::InputRequest;
use crate::store::Retention;
use crate::timestamp::Timestamp;

/// A change in the skew below this is ignored, so that times are normally read back exactly as they
/// were written.
const TOLERANCE_MS: u64 = 1000;

/// How many milliseconds the database's clock is ahead of this process's.
#[derive(Default)]
pub(super) struct ClockSkew(AtomicI64);

impl ClockSkew {
    /// Updates the skew from a `reading` of the database's clock, which was taken between `sent`
    /// and `received` on the local clock.
    pub(super) fn observe(&self, sent: Timestamp, reading: i64, received: Timestamp) {
        let least = reading - millis(received);
        let most = reading - millis(sent);
        let known = self.0.load(Ordering::Relaxed);
        let nearest = known.max(least).min(most);
        if nearest.abs_diff(known) > TOLERANCE_MS {
            self.0.store(nearest, Ordering::Relaxed);
        }
    }

    pub(super) fn to_database(&self, time: Timestamp) -> i64 {
        millis(time) + self.0.load(Ordering::Relaxed)
    }

    pub(super) fn to_local(&self, stored: i64) -> Timestamp {
        timestamp(stored.saturating_sub(self.0.load(Ordering::Relaxed)))
    }

    /// The cutoff for expiry, on the database's clock: a conversation last used at or before it has
    /// expired.
    pub(super) fn expiry_cutoff(&self, retention: Retention) -> Option<i64> {
        retention.ttl.map(|ttl| self.to_database(retention.now.before(ttl)))
    }

    pub(super) fn request_to_database(&self, request: InputRequest) -> InputRequest {
        shift(request, |time| timestamp(self.to_database(time)))
    }

    pub(super) fn request_to_local(&self, request: InputRequest) -> InputRequest {
        shift(request, |time| self.to_local(millis(time)))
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
        let skew = ClockSkew::default();
        skew.observe(at(0), millis(at(1)), at(60));
        assert_eq!(skew.to_database(at(5)), millis(at(5)));
    }

    #[test]
    fn a_deadline_is_as_far_off_on_a_slow_clock_as_on_a_fast_one() {
        let slow = ClockSkew::default();
        let fast = ClockSkew::default();
        slow.observe(at(0), millis(at(100)), at(0));
        fast.observe(at(300), millis(at(100)), at(300));
        let to_database = slow.request_to_database(question("q", "r", 10));
        assert_eq!(to_database.expires_at, at(110));
        assert_eq!(fast.request_to_local(to_database).expires_at, at(310));
    }
}
