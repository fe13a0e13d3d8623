//! An operation on its way to the store's thread, and its result on the way back.

use tokio::sync::oneshot;

use super::error::SqliteError;
use super::transaction::Tx;
use crate::report::Step;
use crate::store::thread::stopped;
use crate::store::{Pending, StoreError};

/// What an operation does to this handle's ownership of a run.
pub(super) enum OwnershipChange {
    None,
    /// The handle keeps the run and adds a step. If that fails, the journal has a gap, so the run's
    /// later writes must fail too.
    Keep(String),
    /// Like `Keep`, for a step that says what has already happened. If it fails, it is tried again.
    KeepOutcome(String),
    /// The handle stops owning the run, even if the operation cannot be written.
    GiveUp(String),
}

impl OwnershipChange {
    pub(super) fn of_step(run: &str, step: &Step) -> Self {
        // A step with no sends takes back the intent of a call that was never made.
        if step.has_ended() || step.sends == 0 {
            Self::KeepOutcome(run.into())
        } else {
            Self::Keep(run.into())
        }
    }

    pub(super) fn run(&self) -> Option<&str> {
        match self {
            Self::None => None,
            Self::Keep(run) | Self::KeepOutcome(run) | Self::GiveUp(run) => Some(run),
        }
    }
}

pub(super) struct Job {
    pub ownership: OwnershipChange,
    pub task: Box<dyn Task>,
}

pub(super) trait Task: Send {
    /// Runs the operation and keeps its result. If the transaction is undone, it is run again.
    fn attempt(&mut self, tx: &Tx) -> Result<(), SqliteError>;

    /// Hands over the kept result, or the error. Only the first call has an effect.
    fn reply(&mut self, outcome: Result<(), StoreError>);
}

struct ClosureTask<T, F> {
    operation: F,
    result: Option<T>,
    caller: Option<oneshot::Sender<Result<T, StoreError>>>,
}

impl<T: Send, F: Fn(&Tx) -> Result<T, SqliteError> + Send> Task for ClosureTask<T, F> {
    fn attempt(&mut self, tx: &Tx) -> Result<(), SqliteError> {
        self.result = Some((self.operation)(tx)?);
        Ok(())
    }

    fn reply(&mut self, outcome: Result<(), StoreError>) {
        let Some(caller) = self.caller.take() else { return };
        // The caller need not be waiting.
        drop(caller.send(outcome.and_then(|()| self.result.take().ok_or_else(stopped))));
    }
}

impl Job {
    pub(super) fn new<T: Send + 'static>(
        ownership: OwnershipChange,
        operation: impl Fn(&Tx) -> Result<T, SqliteError> + Send + 'static,
    ) -> (Self, Pending<T>) {
        let (caller, reply) = oneshot::channel();
        let task = Box::new(ClosureTask { operation, result: None, caller: Some(caller) });
        let job = Self { ownership, task };
        (job, Box::pin(async { reply.await.unwrap_or_else(|_| Err(stopped())) }))
    }
}
