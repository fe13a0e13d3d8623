//! An operation on its way to the store's thread, and its result on the way back.

use tokio::sync::oneshot;

use super::fault::Fault;
use super::transaction::Tx;
use crate::store::thread::stopped;
use crate::store::{Pending, StoreError};

/// What it means for a run if the operation cannot be written.
pub(super) enum Stake {
    None,
    /// Its journal has a gap, so nothing more may be added.
    Journal(String),
    /// It has to be given up all the same.
    Ownership(String),
}

pub(super) struct Job {
    pub stake: Stake,
    pub task: Box<dyn Task>,
}

pub(super) trait Task: Send {
    /// Runs the operation and keeps its result. If the transaction is undone, it is run again.
    fn attempt(&mut self, tx: &Tx) -> Result<(), Fault>;

    /// Hands over the kept result, or the error.
    fn reply(self: Box<Self>, outcome: Result<(), StoreError>);
}

struct Call<T, F> {
    operation: F,
    result: Option<T>,
    caller: oneshot::Sender<Result<T, StoreError>>,
}

impl<T: Send, F: Fn(&Tx) -> Result<T, Fault> + Send> Task for Call<T, F> {
    fn attempt(&mut self, tx: &Tx) -> Result<(), Fault> {
        self.result = Some((self.operation)(tx)?);
        Ok(())
    }

    fn reply(self: Box<Self>, outcome: Result<(), StoreError>) {
        let Self { result, caller, .. } = *self;
        // The caller need not be waiting.
        drop(caller.send(outcome.and_then(|()| result.ok_or_else(stopped))));
    }
}

impl Job {
    pub(super) fn new<T: Send + 'static>(
        stake: Stake,
        operation: impl Fn(&Tx) -> Result<T, Fault> + Send + 'static,
    ) -> (Self, Pending<T>) {
        let (caller, reply) = oneshot::channel();
        let job = Self { stake, task: Box::new(Call { operation, result: None, caller }) };
        (job, Box::pin(async { reply.await.unwrap_or_else(|_| Err(stopped())) }))
    }
}
