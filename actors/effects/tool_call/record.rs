//! Keeping a call's record up to date: in its run, and in the store if anyone else may need it.

use std::cell::RefMut;
use std::sync::Arc;

use serde_json::{Value, json};

use super::OpenCall;
use crate::actors::effects::ToolResponse;
use crate::actors::effects::step::OpenStep;
use crate::digest;
use crate::failure::{Failure, FailureKind, OUTCOME_UNKNOWN};
use crate::llm::{Action, Turn};
use crate::policy::approval::CorrectionRules;
use crate::policy::calls::{
    CallFacts, CallRecord, CallState, CallText, Review, ServerId, digest_of,
};
use crate::store::{CallWrite, Change, PendingTurns};
use crate::timestamp::Timestamp;

/// What it takes to tell a conversation of a call, should its run be killed before it can.
pub(crate) struct CallTurns<'a> {
    /// The step that will append the call's turns.
    pub append_step: String,
    /// The turns that led to the model's reply, and are not stored yet.
    pub before: &'a [Arc<Turn>],
    pub reply: &'a Turn,
    /// The part of the reply's text that goes with this call.
    pub text: &'a str,
    pub action: &'a Action,
}

/// What a model is told of a call that was in flight when its run was stopped.
pub(crate) fn cut_off() -> String {
    format!("{OUTCOME_UNKNOWN}: the run was stopped before this call ended")
}

impl OpenCall<'_> {
    /// Its facts as they are now. A call keeps the server that it was sent to, or that its question
    /// showed, whatever address this process has.
    pub(super) fn facts(&self) -> RefMut<'_, CallFacts> {
        let mut known = self.facts.borrow_mut();
        let fixed = known.take().filter(|facts| facts.approval.is_some() || facts.state.was_sent());
        let (server, approval) = fixed.map(|facts| (facts.server, facts.approval)).unzip();
        let server = server.flatten().or_else(|| self.server());
        let run = &self.effects.run;
        let facts = CallFacts {
            id: self.effects.idempotency_key(self.call.step),
            run: run.id.to_string(),
            caller: run.caller.clone(),
            once_key: server.as_ref().and_then(|server| self.once_key(server)),
            server,
            tool: self.call.tool.into(),
            arguments_digest: digest_of(self.arguments()),
            read_only: self.reads(),
            state: self.state.get(),
            at: Timestamp::now(),
            approval: approval.flatten(),
        };
        RefMut::map(known, |known| &mut **known.insert(Box::new(facts)))
    }

    pub(super) fn server(&self) -> Option<ServerId> {
        let address = self.source().address()?;
        let digest = digest::short(&[&address.whole]);
        let settings = self.once().and_then(|_| self.source().settings_digest());
        Some(ServerId { name: self.call.server_name.into(), host: address.host, digest, settings })
    }

    /// A script's calls are not real, so they must neither take a key nor be stopped by one.
    pub(super) fn once(&self) -> Option<&[String]> {
        self.call.once.filter(|_| self.effects.run.substitutes.tools.is_none())
    }

    fn once_key(&self, server: &ServerId) -> Option<String> {
        let arguments = self.arguments();
        let values =
            Value::from_iter(self.once()?.iter().map(|name| (name, arguments[name].clone())));
        let values = digest_of(&json!([values, self.call.bound.filter(|bound| !bound.is_empty())]));
        let workflow = &self.effects.names().conversations;
        Some(digest::short(&[workflow, &server.digest, self.call.tool, &values]))
    }

    /// Whether calls of other runs have to know of this one.
    pub(super) fn is_shared(&self) -> bool {
        self.once().is_some() || (self.call.conversation.is_some() && !self.reads())
    }

    fn needs_storing(&self) -> bool {
        self.is_stored.get()
            || self.is_shared()
            || (self.effects.run.journal.is_some() && !self.reads())
    }

    /// Has the record stored in one commit with the step's intent.
    pub(super) fn record_intent(&self, step: &OpenStep<'_>) {
        self.repeats.take().iter().for_each(|id| self.review(step, id, Review::Repeated));
        // A call that is sent again goes to this process's server.
        self.facts.borrow_mut().take_if(|facts| facts.approval.is_none());
        if self.needs_storing() {
            let mut write = self.write(None, None);
            write.record.facts.state = CallState::Sent;
            step.commit_with(Change::Call(Box::new(write)));
        }
    }

    /// Notes what a person has decided in view of the earlier call `id`.
    pub(super) fn review(&self, step: &OpenStep<'_>, id: &str, review: Review) {
        self.effects.run.calls.review(id, review);
        step.commit_with(Change::Review(id.into(), review));
    }

    /// Has the record stored in one commit with the step's outcome.
    pub(super) fn record_outcome(
        &self,
        step: &OpenStep<'_>,
        outcome: &Result<ToolResponse, Failure>,
    ) {
        let is_interrupted =
            outcome.as_ref().is_err_and(|it| it.kind() == FailureKind::Interrupted);
        if !is_interrupted && !self.state.get().was_sent() && self.state.get().is_open() {
            self.state.set(CallState::NotSent);
        }
        if self.is_stored.get() {
            step.commit_with(Change::Call(Box::new(self.write(Some(outcome), None))));
        }
        self.note_in_run();
    }

    /// Sets the state outside a step. The store commits in order, so nothing has to wait for this.
    pub(super) fn store_state(&self, state: CallState) {
        self.state.set(state);
        if self.is_stored.get() {
            let change = Change::Call(Box::new(self.write(None, None)));
            drop(self.effects.services().store.backend().write(None, vec![change]));
        }
    }

    /// The record as the store is to keep it.
    pub(super) fn write(
        &self,
        outcome: Option<&Result<ToolResponse, Failure>>,
        correction: Option<CorrectionRules>,
    ) -> CallWrite {
        self.is_stored.set(true);
        let facts = self.facts().clone();
        let has_key = facts.once_key.is_some();
        let may_need_arguments = outcome.is_none() || facts.state.is_open();
        let keeps_text = has_key
            || (may_need_arguments
                && (self.effects.run.journal.is_some() || !self.call.approval_rules.is_empty()));
        let result =
            outcome.and_then(|it| it.as_ref().ok()).filter(|_| has_key && facts.state.succeeded());
        let text = keeps_text.then(|| CallText {
            arguments: self.effects.masked(self.arguments().clone()),
            result: result.map(|response| self.effects.masked(json!(response))),
            correction,
        });
        CallWrite {
            record: CallRecord { facts, text },
            conversation: self
                .call
                .conversation
                .as_ref()
                .map(|access| self.effects.renewed(access)),
            pending: self.pending_turns(outcome),
        }
    }

    fn pending_turns(
        &self,
        outcome: Option<&Result<ToolResponse, Failure>>,
    ) -> Option<PendingTurns> {
        let CallTurns { append_step, before, reply, text, action } = self.call.turns.as_ref()?;
        let told = match outcome {
            Some(Ok(response)) => response.clone().into_parts_for_model(),
            Some(Err(failure)) => {
                ToolResponse::of_failure(self.call.tool, failure).into_parts_for_model()
            }
            None => cut_off().into(),
        };
        let said = self.effects.config().secrets.redact(&told.text).into_owned();
        let result = Turn::tool_result(action, said, outcome.is_none_or(Result::is_err))
            .with_files(told.files);
        let turns = vec![reply.remembered(text, vec![(*action).clone()]).into(), result.into()];
        Some(PendingTurns {
            reply: self.effects.idempotency_key(append_step),
            before: before.to_vec(),
            turns: self.effects.for_conversation(turns),
        })
    }

    /// Tells the run of a call that its later calls or its report have to know of.
    fn note_in_run(&self) {
        let calls = &self.effects.run.calls;
        let has_approval = self.facts.borrow().as_ref().is_some_and(|it| it.approval.is_some());
        let may_have_acted = matches!(self.state.get(), CallState::Unknown | CallState::Raised);
        if (may_have_acted && !self.reads()) || (has_approval && !self.state.get().succeeded()) {
            let text = CallText {
                arguments: self.effects.masked(self.arguments().clone()),
                ..CallText::default()
            };
            let record = CallRecord { facts: self.facts().clone(), text: Some(text) };
            calls.note(record, !self.call.idempotent);
        } else {
            calls.remove(|| self.effects.idempotency_key(self.call.step));
        }
    }

    /// Keeps an act's result, in case its node fails and another node takes the message over.
    pub(super) fn keep_for_fallbacks(&self, response: &ToolResponse) {
        let mut acts = self.effects.acts.borrow_mut();
        let Some(acts) = acts.as_mut().filter(|_| self.state.get().succeeded() && !self.reads())
        else {
            return;
        };
        // A call that is replayed from the journal has the facts that it was made with.
        let known = self.facts.borrow().as_deref().cloned();
        let facts =
            CallFacts { state: self.state.get(), ..known.unwrap_or_else(|| self.facts().clone()) };
        let text = CallText { result: Some(json!(response)), ..CallText::default() };
        acts.push(CallRecord { facts, text: Some(text) });
    }
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        let state = match self.state.get() {
            CallState::Proposed | CallState::AwaitingApproval => CallState::NotSent,
            CallState::Sent => CallState::Unknown,
            _ => return,
        };
        // A resumed run goes on from the record as it is.
        if self.effects.is_suspended() {
            return;
        }
        self.store_state(state);
        self.note_in_run();
        if let Some(asked) = self.facts().approval.as_ref().filter(|_| self.was_asked_ahead.get()) {
            self.effects.services().questions.withdraw(&asked.question);
        }
    }
}
