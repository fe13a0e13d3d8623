//! The limit on a provider's call rate.

use std::time::{Duration, Instant};

/// Spaces one provider's calls evenly, with no burst.
#[derive(Default)]
pub(crate) struct RateLimiter {
    next: Option<Instant>,
}

impl RateLimiter {
    /// Reserves the next free slot and returns how long to wait for it. If that is more than
    /// `longest_wait`, it reserves nothing and returns the wait as the error.
    pub(crate) fn book(
        &mut self,
        now: Instant,
        per_minute: f64,
        longest_wait: Duration,
    ) -> Result<Duration, Duration> {
        const LONGEST_GAP_SECONDS: f64 = 1e9;
        let wait = self.next.map_or(Duration::ZERO, |next| next.saturating_duration_since(now));
        if wait > longest_wait {
            return Err(wait);
        }
        let gap = Duration::from_secs_f64((60.0 / per_minute).min(LONGEST_GAP_SECONDS));
        self.next = Some(now + wait + gap);
        Ok(wait)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_spaced_evenly_and_a_refused_one_takes_no_slot() {
        let mut limiter = RateLimiter::default();
        let now = Instant::now();
        let second = Duration::from_secs(1);
        assert_eq!(limiter.book(now, 60.0, second), Ok(Duration::ZERO));
        assert_eq!(limiter.book(now, 60.0, second), Ok(second));
        assert_eq!(limiter.book(now, 60.0, second), Err(second * 2));
        assert_eq!(limiter.book(now + second, 60.0, second), Ok(second));
    }
}
