//! A stored run's journal, as the process that drives the run holds it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::TryFutureExt;
use parking_lot::Mutex;

use crate::actors::sync::Flag;
use crate::report::Step;
use crate::store::{Change, Store, StoreError};

pub(crate) struct Journal {
    store: Store,
    run: Arc<str>,
    cancelled: Arc<Flag>,
    /// Steps from before this process took over, until the run comes to them again.
    earlier: Mutex<HashMap<String, Step>>,
    resumed: bool,
    retracing: AtomicBool,
    /// The run is cancelled, and retraces its steps only so that its nodes can tidy up.
    pub winds_down: bool,
}

impl Journal {
    /// `earlier` is `None` for a run that is new.
    pub(super) fn new(
        store: Store,
        run: Arc<str>,
        cancelled: Arc<Flag>,
        earlier: Option<Vec<Step>>,
    ) -> Self {
        let resumed = earlier.is_some();
        let earlier: HashMap<_, _> =
            earlier.into_iter().flatten().map(|step| (step.key.clone(), step)).collect();
        let retracing = AtomicBool::new(!earlier.is_empty());
        Self {
            store,
            run,
            cancelled,
            earlier: Mutex::new(earlier),
            resumed,
            retracing,
            winds_down: false,
        }
    }

    pub(crate) fn take(&self, key: &str) -> Option<Step> {
        let mut earlier = self.earlier.lock();
        let step = earlier.remove(key);
        if self.winds_down && earlier.is_empty() {
            self.cancelled.raise();
        }
        step
    }

    /// Queues the write at once. The future only tells how it went.
    pub(crate) fn write(
        &self,
        step: Step,
        change: Option<Change>,
    ) -> impl Future<Output = Result<(), StoreError>> {
        self.store.backend().write(Some((&self.run, step)), change).inspect_err(|error| {
            if *error == StoreError::Cancelled {
                self.cancelled.raise();
            }
        })
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.cancelled.is_raised()
    }

    pub(crate) fn was_resumed(&self) -> bool {
        self.resumed
    }

    /// Whether the run has so far only met steps that it had already taken.
    pub(super) fn is_retracing(&self) -> bool {
        self.retracing.load(Ordering::Relaxed)
    }

    pub(crate) fn caught_up(&self) {
        self.retracing.store(false, Ordering::Relaxed);
    }
}
