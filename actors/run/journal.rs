//! A stored run's journal, as the process that drives the run holds it.

use std::collections::BTreeMap;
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
    earlier: Mutex<BTreeMap<String, Step>>,
    resumed: bool,
    retracing: AtomicBool,
    behind: AtomicBool,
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
        let earlier: BTreeMap<_, _> =
            earlier.into_iter().flatten().map(|step| (step.key.clone(), step)).collect();
        let retracing = AtomicBool::new(!earlier.is_empty());
        Self {
            store,
            run,
            cancelled,
            earlier: Mutex::new(earlier),
            resumed,
            retracing,
            behind: false.into(),
        }
    }

    pub(crate) fn take(&self, key: &str) -> Option<Step> {
        self.earlier.lock().remove(key)
    }

    /// For a run that handles one message at a time: it is now at the one whose keys start with
    /// `keys`, or else between two.
    pub(crate) fn come_to(&self, keys: Option<&str>) {
        let earlier = self.earlier.lock();
        let mut ends = earlier.keys().next().into_iter().chain(earlier.keys().next_back());
        let behind = ends.any(|key| keys.is_none_or(|start| !key.starts_with(start)));
        self.behind.store(behind, Ordering::Relaxed);
    }

    /// Such a run has finished with a message, and needs no more of its steps.
    pub(crate) fn pass(&self, keys: &str) {
        let after = format!("{keys}{}", char::MAX);
        self.earlier.lock().extract_if(keys.to_owned()..after, |_, _| true).for_each(drop);
        self.come_to(None);
    }

    /// Whether such a run has later messages in its journal. It may then take no step for real.
    pub(crate) fn is_behind(&self) -> bool {
        self.behind.load(Ordering::Relaxed)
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
