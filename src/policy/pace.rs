//! The limit on a provider's call rate.

use std::time::{Duration, Instant};

/// Spaces one provider's calls evenly, with no burst.
#[derive(Default)]
pub(crate) struct Pace {
    next: Option<Instant>,
}

impl Pace {
    /// Books the next free moment and gives the wait for it. A wait above `patience` books nothing
    /// and is the error.
    pub(crate) fn book(
        &mut self,
        now: Instant,
        per_minute: f64,
        patience: Duration,
    ) -> Result<Duration, Duration> {
        const LONGEST_GAP_SECONDS: f64 = 1e9;
        let wait = self.next.map_or(Duration::ZERO, |next| next.saturating_duration_since(now));
        if wait > patience {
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
        let (mut pace, now, second) = (Pace::default(), Instant::now(), Duration::from_secs(1));
        assert_eq!(pace.book(now, 60.0, second), Ok(Duration::ZERO));
        assert_eq!(pace.book(now, 60.0, second), Ok(second));
        assert_eq!(pace.book(now, 60.0, second), Err(second * 2));
        assert_eq!(pace.book(now + second, 60.0, second), Ok(second));
    }
}
