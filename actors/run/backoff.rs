//! Runs that this process could not go on with. Picking one straight up again would meet the same
//! trouble, and might pay for the same model call each time.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// When each run's pause ends, and how long it was.
#[derive(Default)]
pub(super) struct ResumeBackoff(Mutex<HashMap<String, (Instant, Duration)>>);

impl ResumeBackoff {
    /// Pauses `run`, twice as long as the last time.
    pub(super) fn pause(&self, run: &str) {
        let mut runs = self.0.lock();
        let pause = runs.get(run).map_or(FIRST_PAUSE, |(_, last)| LONGEST_PAUSE.min(*last * 2));
        runs.insert(run.into(), (Instant::now() + pause, pause));
    }

    pub(super) fn is_paused(&self, run: &str) -> bool {
        self.0.lock().get(run).is_some_and(|(until, _)| Instant::now() < *until)
    }

    /// Forgets the runs whose pause ended long ago, and counts the rest.
    pub(super) fn sweep(&self) -> usize {
        let mut runs = self.0.lock();
        let now = Instant::now();
        runs.retain(|_, (until, _)| now < *until + LONGEST_PAUSE);
        runs.len()
    }
}
