//! A message's place in its node's mailbox.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A message gives its permit up for long waits, so that it does not hold up other runs.
pub(super) struct MailboxPermit {
    mailbox: Arc<Semaphore>,
    permit: RefCell<Option<OwnedSemaphorePermit>>,
    /// How many parts of the message, such as an agent's tool calls, are in such a wait.
    waits: Cell<u32>,
}

/// Counts as one wait until it is dropped.
pub(super) struct Released<'a>(&'a MailboxPermit);

impl MailboxPermit {
    pub(super) fn new(permit: OwnedSemaphorePermit) -> Self {
        Self { mailbox: permit.semaphore().clone(), permit: Some(permit).into(), waits: 0.into() }
    }

    pub(super) fn release(&self) -> Released<'_> {
        self.permit.take();
        self.waits.update(|waits| waits + 1);
        Released(self)
    }

    /// Takes a permit again, unless another part of the message is still waiting.
    pub(super) async fn reacquire(&self) {
        if self.waits.get() == 0 && self.permit.borrow().is_none() {
            let permit = self.mailbox.clone().acquire_owned().await.ok();
            self.permit.replace(permit.filter(|_| self.waits.get() == 0));
        }
    }
}

impl Drop for Released<'_> {
    fn drop(&mut self) {
        self.0.waits.update(|waits| waits - 1);
    }
}
