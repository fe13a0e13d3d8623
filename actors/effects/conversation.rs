//! Reading and changing a stored conversation, each time as a step.

use std::fmt::Display;
use std::sync::Arc;

use serde_json::{Value, json};

use super::Effects;
use super::step::OpenStep;
use crate::failure::Failure;
use crate::llm::Turn;
use crate::report::StepKind;
use crate::store::{Change, Turns, trim};

/// One conversation of the run's workflow.
pub(crate) struct Conversation<'a> {
    effects: &'a Effects,
    pub id: String,
    max_turns: usize,
}

impl Effects {
    pub(crate) fn conversation(
        &self,
        id: String,
        max_turns: u32,
    ) -> Result<Conversation<'_>, Failure> {
        if id.trim().is_empty() {
            return Err(Failure::invalid("sessionId is empty"));
        }
        Ok(Conversation { effects: self, id, max_turns: max_turns as usize })
    }
}

impl Conversation<'_> {
    pub(crate) async fn load(&self) -> Result<Turns, Failure> {
        let services = self.effects.services();
        let read = async |_: &OpenStep<'_>| {
            let retention = services.config.retention();
            let all = services.store.backend().history(&self.key(), retention).await?;
            let kept = trim(&all, self.max_turns);
            Ok(if kept.len() == all.len() { all } else { kept.into() })
        };
        self.effects.step(StepKind::Memory, "load", || json!({ "load": self.id }), read).await
    }

    pub(crate) async fn append(&self, step: &str, turns: &[Arc<Turn>]) -> Result<(), Failure> {
        let request = || json!({ "append": self.id, "turns": turns.len() });
        self.commit(step, request, self.appending(turns, &[step])).await
    }

    pub(crate) async fn delete(&self) -> Result<(), Failure> {
        let erase = Change::Erase { conversation: self.key() };
        self.commit("delete", || json!({ "delete": self.id }), erase).await
    }

    /// A change that shows `turns` to other runs, should this one be stopped before it has taken
    /// the append `step`.
    pub(crate) fn pending_turns(&self, step: &str, turns: Vec<Arc<Turn>>) -> Change {
        Change::StandIn {
            conversation: self.key(),
            turns,
            id: self.effects.idempotency_key(step),
            run: self.effects.run.id.to_string(),
            retention: self.effects.config().retention(),
        }
    }

    /// Appends without a step and without waiting, for a message that is being cancelled. The turns
    /// replace the pending turns of `steps`.
    pub(crate) fn append_on_cancel(&self, steps: &[String], turns: &[Arc<Turn>]) {
        let change = self.appending(turns, steps);
        drop(self.effects.services().store.backend().write(None, Some(change)));
    }

    async fn commit(
        &self,
        name: &str,
        request: impl FnOnce() -> Value,
        change: Change,
    ) -> Result<(), Failure> {
        let take = async |step: &OpenStep<'_>| {
            step.commit_with(change);
            Ok(())
        };
        self.effects.step(StepKind::Memory, name, request, take).await
    }

    fn appending(&self, turns: &[Arc<Turn>], steps: &[impl Display]) -> Change {
        let steps = if self.effects.run.journal.is_some() { steps } else { &[] };
        Change::Append {
            conversation: self.key(),
            turns: turns.to_vec(),
            replaces: steps.iter().map(|step| self.effects.idempotency_key(step)).collect(),
            max_turns: self.max_turns,
            retention: self.effects.config().retention(),
        }
    }

    /// The prefix is a whole JSON value, so no id can make the key of another workflow.
    fn key(&self) -> String {
        [&self.effects.run.names.conversations, ":", &self.id].concat()
    }
}
