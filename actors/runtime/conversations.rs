//! Erasing conversations, and giving them to a caller.

use super::Runtime;
use crate::actors::error::Error;
use crate::store::{ConversationFilter, Forgotten};

const LONGEST_CALLER_BYTES: usize = 200;

impl Runtime {
    /// Erases the conversations that pass `filter`, and all text of their runs. Runs that are unfinished
    /// are cancelled first, wherever they are driven.
    ///
    /// Of a run, its id, status, times, spending, tag and idempotency key stay. So do `once` keys, and
    /// what was spent in each period, under digests.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownConversation`] if there is nothing to erase. [`Error::Store`] if the store
    /// fails, and [`Error::ShutDown`] after a shutdown: call it again to erase the rest.
    pub async fn forget(&self, filter: ConversationFilter) -> Result<Forgotten, Error> {
        check_caller(&filter.caller)?;
        let mut forgotten = Forgotten::default();
        loop {
            let erased = self.running()?.store().forget(filter.clone()).await?;
            forgotten.conversations = forgotten.conversations.max(erased.conversations);
            forgotten.runs += erased.runs.len();
            self.services().forget_entries_of(&erased.runs).await?;
            if erased.unfinished.is_empty() {
                return Some(forgotten)
                    .filter(|it| it.conversations > 0)
                    .ok_or(Error::UnknownConversation);
            }
            // All are told first, so that the end of one does not start the next in its queue.
            for run in &erased.unfinished {
                self.engine().store().request_cancel(run).await?;
            }
            for run in &erased.unfinished {
                let report = self.cancel(run).await?;
                if !report.status.has_ended() {
                    return Err(crate::StoreError::Storage(report.error.unwrap_or_default()).into());
                }
                forgotten.cancelled += 1;
            }
        }
    }

    /// Gives the conversations that pass `filter` to the caller `to`, together with their runs, and
    /// returns how many there were. An empty name stands for the operators.
    ///
    /// A conversation stays where it is if `to` already has one with its id in that workflow.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownConversation`] if none could be given, [`Error::Input`] if `to` is no valid name,
    /// and [`Error::Store`] if the store fails.
    pub async fn hand_over(&self, filter: ConversationFilter, to: &str) -> Result<usize, Error> {
        check_caller(&filter.caller).and(check_caller(to))?;
        let moved = self.engine().store().hand_over(filter, to).await?;
        Some(moved).filter(|moved| *moved > 0).ok_or(Error::UnknownConversation)
    }
}

pub(super) fn check_caller(name: &str) -> Result<(), Error> {
    if name.len() > LONGEST_CALLER_BYTES || name.contains(char::is_control) {
        return Err(Error::Input(format!(
            "a caller's name has at most {LONGEST_CALLER_BYTES} bytes, and no control characters"
        )));
    }
    Ok(())
}
