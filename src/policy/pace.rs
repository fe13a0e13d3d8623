//! How fast calls go to a model whose server has refused some as too many.
//!
//! A refusal lowers the rate to a little less than what the server has just admitted. The rate then
//! grows with the cube of the time since, as in TCP's CUBIC: it stays near the limit for a while,
//! and soon leaves behind a limit that has gone.

use std::time::{Duration, Instant};

/// A server that has refused every call for this long is taken to be out of quota.
pub(crate) const LONGEST_STORM: Duration = Duration::from_mins(10);
/// Calls are counted over this long, and the rate is lowered once in it at most.
const WINDOW: Duration = Duration::from_secs(1);
/// Each refusal holds all calls back for this long, since the next ones would be refused too.
const PAUSE: Duration = Duration::from_millis(60);
/// A wait that the server has asked for is given up once it admits a call, if more than this is left.
const LONG_HOLD: Duration = Duration::from_secs(10);
/// The share of the admitted rate that is used after a refusal.
const HEADROOM: f64 = 0.98;
/// The time after a refusal in which the rate doubles.
const DOUBLING_SECONDS: f64 = 6.0;
/// Rates are in calls a second.
const LOWEST_RATE: f64 = 0.5;
/// A lone call that is refused counts as this rate, so that it is not held beyond its own backoff.
const LONE_RATE: f64 = 4.0;
/// From here on, calls are no longer spaced.
const HIGHEST_RATE: f64 = 10_000.0;
/// Timers wake a little late. Up to this much is made up for.
const TIMER_SLACK: Duration = Duration::from_millis(20);

pub(crate) struct Pace {
    window_began: Instant,
    current: Counts,
    previous: Counts,
    slowdown: Option<Slowdown>,
    /// The first and the latest of the refusals since a call last succeeded.
    storm: Option<(Instant, Instant)>,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    sent: f64,
    refused: f64,
}

struct Slowdown {
    rate: f64,
    since: Instant,
    /// The rate is only a guess, so each success raises it, as in TCP's slow start.
    is_a_guess: bool,
    next_call: Instant,
}

impl Slowdown {
    fn rate_at(&self, now: Instant) -> f64 {
        self.rate * (1.0 + ((now - self.since).as_secs_f64() / DOUBLING_SECONDS).powi(3))
    }
}

impl Pace {
    pub(crate) fn new(now: Instant) -> Self {
        let (current, previous) = Default::default();
        Self { window_began: now, current, previous, slowdown: None, storm: None }
    }

    pub(crate) fn is_slowed(&self) -> bool {
        self.slowdown.is_some()
    }

    /// Counts a call as sent now, or else gives the time at which to ask again.
    pub(crate) fn take_turn(&mut self, now: Instant) -> Result<(), Instant> {
        let has_given_up = self.has_given_up();
        if let Some(slowdown) = self.slowdown.as_mut().filter(|_| !has_given_up) {
            if slowdown.next_call > now {
                return Err(slowdown.next_call);
            }
            let rate = slowdown.rate_at(now);
            let lost = (now - slowdown.next_call).saturating_sub(TIMER_SLACK);
            slowdown.next_call += lost + Duration::from_secs_f64(1.0 / rate);
            self.slowdown.take_if(|_| rate > HIGHEST_RATE);
        }
        self.advance(now);
        self.current.sent += 1.0;
        Ok(())
    }

    pub(crate) fn note_success(&mut self, now: Instant) {
        self.storm = None;
        let Some(slowdown) = &mut self.slowdown else { return };
        if slowdown.is_a_guess {
            slowdown.rate += slowdown.rate.min(1.0);
        }
        if slowdown.next_call > now + LONG_HOLD {
            slowdown.next_call = now;
        }
    }

    /// `retry_after` is the wait that the server asks for. If it admits nothing, all calls keep to it.
    pub(crate) fn note_refusal(&mut self, now: Instant, retry_after: Option<Duration>) {
        let storm = self.storm.filter(|(_, latest)| now - *latest < 2 * LONGEST_STORM);
        self.storm = Some((storm.map_or(now, |(first, _)| first), now));
        self.advance(now);
        self.current.refused += 1.0;
        let Counts { sent, refused } = self.in_last_window(now);
        let admitted = sent - refused;

        let earlier = self.slowdown.take();
        let mut slowdown = match earlier {
            Some(lowered) if now - lowered.since < WINDOW => lowered,
            _ => {
                let allowed = earlier.as_ref().map_or(f64::INFINITY, |it| it.rate_at(now));
                let halved = allowed.min(sent.max(LONE_RATE)) / 2.0;
                Slowdown {
                    rate: (allowed.min(admitted) * HEADROOM).max(halved).max(LOWEST_RATE),
                    since: now,
                    is_a_guess: earlier.is_none() || admitted < 2.0,
                    next_call: earlier.map_or(now, |it| it.next_call),
                }
            }
        };
        let wait = retry_after.filter(|_| admitted < 0.5).unwrap_or(PAUSE);
        slowdown.next_call = slowdown.next_call.max(now + wait);
        self.slowdown = Some(slowdown);
    }

    /// Whether every call has been refused for [`LONGEST_STORM`]. Calls then stop waiting.
    pub(crate) fn has_given_up(&self) -> bool {
        self.storm.is_some_and(|(first, latest)| latest - first >= LONGEST_STORM)
    }

    fn advance(&mut self, now: Instant) {
        let age = now - self.window_began;
        if age >= 2 * WINDOW {
            (self.current, self.previous) = Default::default();
            self.window_began = now;
        } else if age >= WINDOW {
            self.previous = std::mem::take(&mut self.current);
            self.window_began += WINDOW;
        }
    }

    /// An estimate, which takes the previous window's calls to have been evenly spread.
    fn in_last_window(&self, now: Instant) -> Counts {
        let share = 1.0 - (now - self.window_began).div_duration_f64(WINDOW);
        Counts {
            sent: self.current.sent + self.previous.sent * share,
            refused: self.current.refused + self.previous.refused * share,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HINT: Duration = Duration::from_secs(1);
    const LATENCY: Duration = Duration::from_millis(50);

    /// Sixteen workers make `calls` at a server that `admits` some, by the seconds since the start.
    /// Gives the seconds that they took, and the refusals.
    fn simulate(calls: u32, mut admits: impl FnMut(f64) -> bool) -> (f64, u32) {
        let start = Instant::now();
        let mut pace = Pace::new(start);
        let mut workers = [(start, false); 16];
        let (mut done, mut refused) = (0, 0);
        loop {
            let (now, has_a_reply) = workers.iter_mut().min().unwrap();
            let seconds = (*now - start).as_secs_f64();
            if std::mem::take(has_a_reply) {
                pace.note_success(*now);
                done += 1;
            }
            match pace.take_turn(*now) {
                _ if done == calls => return (seconds, refused),
                Err(later) => *now = later,
                Ok(()) if admits(seconds) => (*now, *has_a_reply) = (*now + LATENCY, true),
                Ok(()) => {
                    pace.note_refusal(*now, Some(HINT));
                    refused += 1;
                    *now += HINT;
                }
            }
        }
    }

    fn bucket(rate: f64, size: f64) -> impl FnMut(f64) -> bool {
        let (mut tokens, mut filled) = (size, 0.0);
        move |now| {
            tokens = size.min(tokens + (now - std::mem::replace(&mut filled, now)) * rate);
            let admits = tokens >= 1.0;
            tokens -= f64::from(u8::from(admits));
            admits
        }
    }

    fn each_second(limit: u32) -> impl FnMut(f64) -> bool {
        let mut counts = [0; 600];
        move |now| {
            counts[now as usize] += 1;
            counts[now as usize] <= limit
        }
    }

    #[test]
    fn it_settles_near_a_limit_that_it_was_not_told() {
        for (seconds, refused) in [
            simulate(2000, each_second(100)),
            simulate(2000, bucket(100.0, 100.0)),
            simulate(2000, bucket(100.0, 10.0)),
        ] {
            assert!(seconds < 23.0 && refused < 200, "{seconds} s, {refused} refused");
        }
        let (seconds, refused) = simulate(120, each_second(3));
        assert!(seconds < 50.0 && refused < 60, "{seconds} s, {refused} refused");
    }

    #[test]
    fn it_sends_little_into_a_storm_and_recovers_by_itself() {
        let (seconds, refused) = simulate(1000, |now| now > 60.0);
        assert!(seconds < 75.0 && refused < 70, "{seconds} s, {refused} refused");
    }

    #[test]
    fn it_gives_up_on_a_storm_that_does_not_end() {
        let start = Instant::now();
        let mut pace = Pace::new(start);
        for minutes in [0, 60, 65, 70] {
            assert!(!pace.has_given_up());
            pace.note_refusal(start + Duration::from_mins(minutes), Some(LONGEST_STORM));
        }
        assert!(pace.has_given_up() && pace.take_turn(start + Duration::from_mins(70)).is_ok());
        pace.note_success(start + Duration::from_mins(70));
        assert!(!pace.has_given_up());
    }

    #[test]
    fn a_long_wait_ends_once_the_server_admits_a_call() {
        let start = Instant::now();
        let mut pace = Pace::new(start);
        pace.note_refusal(start, Some(Duration::from_hours(24)));
        let later = start + Duration::from_mins(2);
        assert!(pace.take_turn(later).is_err());
        pace.note_success(later);
        assert!(pace.take_turn(later).is_ok());
    }
}
