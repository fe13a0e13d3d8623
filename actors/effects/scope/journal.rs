//! A stored run's journal, as the process that drives the run holds it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::TryFutureExt;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::failure::{Failure, FailureKind};
use crate::llm::Turn;
use crate::report::{RunStatus, Step, TurnRange};
use crate::store::{Change, Store, StoreError, StoredTexts};

pub(crate) struct Journal {
    store: Store,
    run: Arc<str>,
    cancelled: CancellationToken,
    suspended: AtomicBool,
    texts: Mutex<StoredTexts>,
    /// For the report, since a node that takes no step leaves no other trace.
    nodes: Mutex<BTreeMap<Arc<str>, RunStatus>>,
    /// `None` unless the run was resumed.
    replay: Option<Replay>,
}

/// A resumed run starts again from its input, and gets the outcomes of its finished steps from here.
struct Replay {
    /// The journaled steps that the run has not yet come to, by key.
    steps: Mutex<BTreeMap<String, Step>>,
    /// True until the run comes to a step that the journal has no outcome for.
    is_active: AtomicBool,
    new_steps_forbidden: AtomicBool,
}

impl Journal {
    pub(crate) fn new(store: Store, run: Arc<str>, cancelled: CancellationToken) -> Self {
        Self {
            store,
            run,
            cancelled,
            suspended: false.into(),
            texts: Mutex::default(),
            nodes: Mutex::default(),
            replay: None,
        }
    }

    /// The journal of a run that has taken `steps`.
    pub(crate) fn resuming(self, steps: Vec<Step>) -> Self {
        let replay = Replay {
            is_active: (!steps.is_empty()).into(),
            steps: Mutex::new(steps.into_iter().map(|step| (step.key.clone(), step)).collect()),
            new_steps_forbidden: false.into(),
        };
        Self { replay: Some(replay), ..self }
    }

    /// Queues the write at once. The future resolves when it is committed, and need not be awaited.
    pub(in crate::actors::effects) fn write(
        &self,
        mut step: Step,
        changes: Vec<Change>,
    ) -> impl Future<Output = Result<(), StoreError>> {
        // The lock is held until the write is queued, so no step lands before one that it refers to.
        let mut texts = self.texts.lock();
        texts.shorten(&mut step);
        self.store.backend().write(Some((&self.run, step)), changes).inspect_err(|error| {
            if *error == StoreError::Cancelled {
                self.cancelled.cancel();
            }
        })
    }

    /// Notes that `node` is done with a message.
    pub(crate) fn note_node_end(&self, node: &Arc<str>, failure: Option<&Failure>) {
        let mut nodes = self.nodes.lock();
        match failure.map(Failure::kind) {
            None => _ = nodes.entry(node.clone()).or_insert(RunStatus::Success),
            Some(FailureKind::Interrupted) => {}
            Some(_) => _ = nodes.insert(node.clone(), RunStatus::Failure),
        }
    }

    pub(crate) fn node_statuses(&self) -> BTreeMap<String, RunStatus> {
        self.nodes.lock().iter().map(|(node, status)| (node.to_string(), *status)).collect()
    }

    pub(in crate::actors::effects) fn add_history(&self, range: TurnRange, turns: &[Arc<Turn>]) {
        self.texts.lock().add_history(range, turns);
    }

    pub(in crate::actors::effects) fn has(&self, key: &str) -> bool {
        self.replay.as_ref().is_some_and(|replay| replay.steps.lock().contains_key(key))
    }

    /// Hands out the step that an earlier process journaled under `key`, once.
    pub(in crate::actors::effects) fn take(&self, key: &str) -> Option<Step> {
        self.replay.as_ref()?.steps.lock().remove(key)
    }

    /// Called before a step is really taken. It fails while [new steps are
    /// forbidden](Journal::forbid_new_steps).
    pub(in crate::actors::effects) fn begin_new_step(&self) -> Result<(), Failure> {
        let Some(replay) = &self.replay else { return Ok(()) };
        if replay.new_steps_forbidden.load(Ordering::Relaxed) {
            return Err(Failure::replay_diverged());
        }
        replay.is_active.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// For a caller that knows that the run can only be at a step which is in the journal.
    pub(crate) fn forbid_new_steps(&self, forbid: bool) {
        self.replay.iter().for_each(|it| it.new_steps_forbidden.store(forbid, Ordering::Relaxed));
    }

    /// Whether any step is left to replay.
    pub(crate) fn has_steps_left(&self) -> bool {
        self.replay.as_ref().is_some_and(|replay| !replay.steps.lock().is_empty())
    }

    /// Whether a step is left to replay whose key does not start with `prefix`.
    pub(crate) fn has_steps_left_outside(&self, prefix: &str) -> bool {
        let Some(replay) = &self.replay else { return false };
        let steps = replay.steps.lock();
        // The keys are sorted, so if the first and the last have the prefix, all do.
        let mut ends = steps.keys().next().into_iter().chain(steps.keys().next_back());
        ends.any(|key| !key.starts_with(prefix))
    }

    /// Visits the steps left to replay whose keys start with `prefix`.
    pub(in crate::actors::effects) fn for_each_step_left(
        &self,
        prefix: &str,
        visit: impl FnMut(&Step),
    ) {
        let Some(replay) = &self.replay else { return };
        replay.steps.lock().range(keys_under(prefix)).map(|(_, step)| step).for_each(visit);
    }

    /// Drops the steps left to replay whose keys start with `prefix`.
    pub(crate) fn skip_steps(&self, prefix: &str) {
        let Some(replay) = &self.replay else { return };
        replay.steps.lock().extract_if(keys_under(prefix), |_, _| true).for_each(drop);
    }

    /// Notes that the run is about to be dropped and resumed later. Its nodes then leave their
    /// questions open and their conversations as they are.
    pub(crate) fn suspend(&self) {
        self.suspended.store(true, Ordering::SeqCst);
    }

    pub(crate) fn suspend_unless_cancelled(&self) {
        if !self.cancelled.is_cancelled() {
            self.suspend();
        }
    }

    pub(in crate::actors::effects) fn is_suspended(&self) -> bool {
        self.suspended.load(Ordering::SeqCst)
    }

    pub(in crate::actors::effects) fn was_resumed(&self) -> bool {
        self.replay.is_some()
    }

    pub(super) fn is_replaying(&self) -> bool {
        self.replay.as_ref().is_some_and(|replay| replay.is_active.load(Ordering::Relaxed))
    }
}

fn keys_under(prefix: &str) -> Range<String> {
    prefix.to_owned()..format!("{prefix}{}", char::MAX)
}
