//! Noticing that a run has stalled: every branch that is left waits for a person, or for a distant time.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::store::Awaited;
use crate::timestamp::Timestamp;

#[derive(Default)]
pub(crate) struct Activity {
    state: Mutex<State>,
    stalled: Notify,
}

#[derive(Default)]
struct State {
    /// Below zero for a moment, if a run is dropped while a branch is lent.
    branches: isize,
    /// Open questions by id, and whether each holds a call open.
    waits: HashMap<String, bool>,
    /// When the delay of a state machine, which is its run's only branch, is over.
    sleeps_until: Option<Timestamp>,
    /// The run is being parked, so no branch may go on even if its answer comes.
    frozen: bool,
}

impl State {
    fn is_stalled(&self) -> bool {
        self.sleeps_until.is_some()
            || (!self.waits.is_empty() && self.waits.len() as isize >= self.branches)
    }
}

/// The questions that a run cannot go on without.
pub(crate) struct Stall {
    pub inputs: Vec<String>,
    pub keeps_call_open: bool,
}

/// A message of the run, or one of an agent's parallel calls. It is counted until it is dropped.
pub(crate) struct Branch<'a>(&'a Activity);

/// A branch that is not counted until this is dropped.
struct Lent<'a>(&'a Activity);

/// A branch's wait for a person.
pub(crate) struct Wait<'a>(&'a Activity, &'a str);

impl Activity {
    pub(crate) fn branch(&self) -> Branch<'_> {
        self.state.lock().branches += 1;
        Branch(self)
    }

    /// For branches that no [`Branch`] can stand for. Each has to be taken away again.
    pub(crate) fn add_branches(&self, count: isize) {
        self.change(|state| state.branches += count);
    }

    /// Runs `work`, which has branches of its own, in the place of the calling branch. That one counts
    /// only while `work` is polled, so the run never seems stalled between two of its messages.
    pub(crate) async fn lend_branch_to<T>(&self, work: impl Future<Output = T>) -> T {
        let mut lent = None;
        let mut work = pin!(work);
        poll_fn(|cx| {
            drop(lent.take());
            let polled = work.as_mut().poll(cx);
            if polled.is_pending() {
                self.change(|state| state.branches -= 1);
                lent = Some(Lent(self));
            }
            polled
        })
        .await
    }

    pub(crate) fn wait<'a>(&'a self, input: &'a str, keeps_call_open: bool) -> Wait<'a> {
        self.change(|state| _ = state.waits.insert(input.into(), keeps_call_open));
        Wait(self, input)
    }

    /// Has a stored run with one branch parked until `time`. It never returns: the resumed run goes on.
    pub(crate) async fn park_until(&self, time: Timestamp) {
        self.change(|state| state.sleeps_until = Some(time));
        std::future::pending().await
    }

    pub(crate) fn question_count(&self) -> usize {
        self.state.lock().waits.len()
    }

    pub(crate) fn stall(&self) -> Option<Stall> {
        let state = self.state.lock();
        state.is_stalled().then(|| Stall {
            inputs: state.waits.keys().cloned().collect(),
            keeps_call_open: state.waits.values().any(|holds| *holds),
        })
    }

    /// If the run has stalled with no tool call open, stops all its branches and gives what they
    /// wait for. Otherwise a branch on another thread could get its answer, send a call, and be
    /// dropped half-way when the run is parked.
    pub(crate) fn freeze(&self) -> Option<Awaited> {
        let mut state = self.state.lock();
        state.frozen = state.is_stalled() && !state.waits.values().any(|holds| *holds);
        state.frozen.then(|| Awaited {
            inputs: state.waits.keys().cloned().collect(),
            until: state.sleeps_until,
        })
    }

    /// Waits for the run to stall anew.
    pub(crate) async fn next_stall(&self) {
        loop {
            self.stalled.notified().await;
            if self.state.lock().is_stalled() {
                return;
            }
        }
    }

    /// Has a stall reported again, for a listener that came late.
    pub(crate) fn repeat_stall(&self) {
        self.change(|_| ());
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        if state.is_stalled() {
            self.stalled.notify_one();
        }
    }
}

impl Drop for Branch<'_> {
    fn drop(&mut self) {
        self.0.change(|state| state.branches -= 1);
    }
}

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        self.0.state.lock().branches += 1;
    }
}

impl Wait<'_> {
    /// Never returns in a run that is being parked. That run finds the answer when it is resumed.
    pub(crate) async fn end(self) {
        let activity = self.0;
        drop(self);
        if activity.state.lock().frozen {
            std::future::pending().await
        }
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.0.change(|state| _ = state.waits.remove(self.1));
    }
}
