//! The [`Pace`] of each address and model, which all runs keep to.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use crate::failure::{Failure, ModelFault};
use crate::policy::pace::{LONGEST_STORM, Pace};

/// A model's name may come from a message, so their number needs a bound.
const MOST_MODELS: NonZeroUsize = NonZeroUsize::MIN.saturating_add(255);

pub(crate) struct Paces(Mutex<LruCache<u64, Arc<SharedPace>>>);

pub(crate) struct SharedPace {
    pace: Mutex<Pace>,
    /// The lock's queue is the line of waiting calls.
    line: tokio::sync::Mutex<()>,
}

impl Default for Paces {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MOST_MODELS)))
    }
}

impl Paces {
    pub(crate) fn get(&self, key: u64) -> Arc<SharedPace> {
        let new = || Arc::new(SharedPace { pace: Pace::new(now()).into(), line: ().into() });
        self.0.lock().get_or_insert(key, new).clone()
    }
}

impl SharedPace {
    /// Counts a call as sent, unless it has to [wait](Self::wait).
    pub(crate) fn go_unless_slowed(&self) -> bool {
        let mut pace = self.pace.lock();
        !pace.is_slowed() && pace.take_turn(now()).is_ok()
    }

    /// Waits for the call's turn. After `patience` it goes out of turn, and the server decides.
    pub(crate) async fn wait(&self, patience: Duration) {
        let turn = async {
            let _first_in_line = self.line.lock().await;
            let take_turn = || self.pace.lock().take_turn(now());
            while let Err(later) = take_turn() {
                sleep_until(later.into()).await;
            }
        };
        let _out_of_turn = timeout(patience, turn).await;
    }

    /// Notes how a call went. One that `waits_for_storms` is denied once a storm has lasted too long.
    pub(crate) fn note<T>(
        &self,
        outcome: Result<T, Failure>,
        waits_for_storms: bool,
    ) -> Result<T, Failure> {
        let mut pace = self.pace.lock();
        match &outcome {
            Ok(_) => pace.note_success(now()),
            Err(failure) if failure.model_fault() == Some(ModelFault::Busy) => {
                pace.note_refusal(now(), failure.retry_after());
                if waits_for_storms && pace.has_given_up() {
                    let minutes = LONGEST_STORM.as_secs() / 60;
                    let note = format!("it has refused every call for {minutes} minutes");
                    let denied = Failure::new(failure).with_model_fault(ModelFault::Denied);
                    return Err(denied.with_note(note));
                }
            }
            Err(_) => {}
        }
        outcome
    }
}

fn now() -> std::time::Instant {
    Instant::now().into_std()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_refusal_holds_back_the_calls_to_its_model_until_the_storm_is_given_up() {
        let paces = Paces::default();
        let busy = Failure::transient("429").with_model_fault(ModelFault::Busy);
        let busy = || Err::<(), _>(busy.clone().with_retry_after(Some(Duration::from_mins(5))));
        let pace = paces.get(1);
        let began = Instant::now();
        assert!(pace.go_unless_slowed());
        assert_eq!(pace.note(busy(), true), busy());
        assert!(!paces.get(1).go_unless_slowed() && paces.get(2).go_unless_slowed());

        pace.wait(Duration::from_secs(10)).await;
        assert_eq!(began.elapsed().as_secs(), 10);
        for fault in [ModelFault::Busy, ModelFault::Denied] {
            pace.wait(LONGEST_STORM).await;
            assert_eq!(pace.note(busy(), true).unwrap_err().model_fault(), Some(fault));
        }
        assert_eq!(began.elapsed().as_secs(), 600);
    }
}
