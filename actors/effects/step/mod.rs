//! Steps: the unit in which effects are journaled. A step that has ended is never taken twice.
//!
//! A step that sends something goes through three types, each made only from the one before:
//! [`OpenStep`], then [`Reserved`] once the budget has room, then [`InFlight`] once the journal has
//! the intent. A call gets its connections from the last.

mod journal_entry;
mod names;

use std::cell::{Cell, RefCell};
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::to_raw_value;

use self::journal_entry::{JournalEntry, outcome_of};
use super::services::{Outlay, Reservation, Stopwatch};
use super::{Connections, Effects, Journal};
use crate::failure::{Failure, FailureKind};
use crate::policy::budget::{Budget, WorstCase};
use crate::report::{Step, StepKind};
use crate::secret::could_mask_to;
use crate::store::{Change, json};
use crate::timestamp::Timestamp;
use crate::trace_context::TraceContext;
use crate::usage::Usage;

/// A step that the journal has no outcome for, so that it is being taken now.
pub(super) struct OpenStep<'a> {
    effects: &'a Effects,
    kind: StepKind,
    /// `None` in a run that is not stored.
    entry: Option<Box<JournalEntry<'a>>>,
    changes: RefCell<Vec<Change>>,
    spent: Cell<Usage>,
    stopwatch: Option<Box<Stopwatch<'a>>>,
}

/// A step that the budget has room for.
pub(super) struct Reserved<'a> {
    step: &'a OpenStep<'a>,
    /// `None` for a step that no budget counts.
    reservation: Option<Reservation>,
}

/// A step whose intent is on record, so that it may send. Dropping it settles the budget.
pub(super) struct InFlight<'a>(Reserved<'a>);

impl Effects {
    /// Gives the step's outcome from the journal, or else takes the step and journals its outcome.
    ///
    /// `name` tells the step from the message's other steps at this node. `request` is what the
    /// journal keeps of what was asked, and is built only if there is a journal.
    pub(super) async fn step<T: Serialize + DeserializeOwned, R: Serialize>(
        &self,
        kind: StepKind,
        name: impl fmt::Display,
        request: impl FnOnce() -> R,
        take: impl AsyncFnOnce(&OpenStep<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        if self.act.is_finishing() && kind != StepKind::Memory {
            return std::future::pending().await;
        }
        let secrets = &self.config().secrets;
        let mut entry = None;
        if let Some(journal) = &self.run.journal {
            let step = self.find_step(journal, kind, &name, request())?;
            if let Some(outcome) = outcome_of(&step) {
                self.is_replayed.update(|so_far| so_far.or(Some(true)));
                return outcome;
            }
            journal.begin_new_step()?;
            if step.sends > 0 {
                log::info!(
                    "run {}: step '{}' was cut off, and has no outcome",
                    self.run.id,
                    step.key
                );
            }
            self.is_replayed.set(Some(false));
            entry = Some(Box::new(JournalEntry {
                journal,
                secrets,
                step: RefCell::new(step),
                intent_is_void: Cell::new(false),
                is_a_result: Cell::new(true),
                baseline: self.baseline(),
            }));
        }
        let observer = self.services().observer.as_deref();
        let open = OpenStep {
            effects: self,
            kind,
            entry,
            changes: RefCell::default(),
            spent: Cell::default(),
            stopwatch: observer.map(|to| Stopwatch::new(to, &self.run.names.workflow, kind)),
        };
        let outcome = take(&open).await.map_err(|failure| failure.redacted(secrets));
        self.log_step(kind, &name, outcome.as_ref().err());
        let changes = open.changes.into_inner();
        match open.entry {
            Some(entry) => entry.write_outcome(outcome, open.spent.get(), changes),
            None if changes.is_empty() => outcome,
            None => {
                self.services().store.backend().write(None, changes).await?;
                outcome
            }
        }
    }

    fn log_step(&self, kind: StepKind, name: &dyn fmt::Display, failure: Option<&Failure>) {
        let run = &self.run.id;
        match failure.map(Failure::to_string) {
            Some(error) => {
                log::info!("run {run}: step '{}' failed: {error:?}", self.step_key(kind, name))
            }
            None => log::debug!("run {run}: step '{}' is done", self.step_key(kind, name)),
        }
    }

    /// Whether an earlier process journaled the step `name`, and the run has not come to it yet.
    pub(crate) fn has_journaled(&self, kind: StepKind, name: impl fmt::Display) -> bool {
        let journal = self.run.journal.as_ref().filter(|journal| journal.was_resumed());
        journal.is_some_and(|journal| journal.has(&self.step_key(kind, name)))
    }

    /// Whether the run has the outcome of the model call `name`, of its own or from a run that it retries.
    pub(crate) fn has_model_reply(&self, name: impl fmt::Display) -> bool {
        let place = || self.place(StepKind::Model, &name);
        self.has_journaled(StepKind::Model, &name)
            || self.retraced().is_some_and(|it| it.finished_at(&place()).is_some())
    }

    /// Journals a value that could come out differently another time, such as a clock reading. A
    /// resumed run, or a retry, gets the journaled value in place of `value`.
    pub(crate) async fn record<T: Serialize + DeserializeOwned>(
        &self,
        kind: StepKind,
        name: impl fmt::Display,
        request: impl Serialize,
        value: T,
    ) -> Result<T, Failure> {
        let take = async |step: &OpenStep<'_>| {
            step.entry.iter().for_each(|entry| entry.is_a_result.set(false));
            self.retraced_step(step, &name).map_or(Ok(value), |earlier| step.reuse(earlier))
        };
        self.step(kind, &name, || request, take).await
    }

    /// Hands out, once, the value that [`Effects::record`] journaled before the run was resumed, or
    /// in the run that it retries or replays.
    pub(crate) fn take_recorded<T: DeserializeOwned>(
        &self,
        kind: StepKind,
        name: &str,
    ) -> Option<T> {
        let journal = self.run.journal.as_ref()?;
        if !journal.was_resumed() && self.run.earlier.is_none() {
            return None;
        }
        let key = self.step_key(kind, name);
        if let Some(step) = journal.take(&key) {
            return outcome_of(&step)?.ok();
        }
        let earlier = self.earlier_record(&self.place(kind, name))?;
        drop(journal.write(Step { key, reused: true, ..earlier.clone() }, Vec::new()));
        outcome_of(earlier)?.ok()
    }

    /// The step as the journal has it, or else a new one.
    fn find_step(
        &self,
        journal: &Journal,
        kind: StepKind,
        name: impl fmt::Display,
        request: impl Serialize,
    ) -> Result<Step, Failure> {
        let key = self.step_key(kind, name);
        let request = to_raw_value(&request).map_err(Failure::fatal)?;
        match journal.take(&key) {
            Some(earlier) if could_mask_to(request.get(), earlier.request.get()) => Ok(earlier),
            Some(_) => Err(Failure::paused(format_args!(
                "the request of step '{key}' differs from the journal's"
            ))),
            None => Ok(Step {
                key,
                node_id: self.node_id().into(),
                kind,
                request,
                output: None,
                failure: None,
                sends: 0,
                reused: false,
                provider: None,
                agent: None,
                child_agents: Vec::new(),
                usage: Usage::default(),
                started_at: Timestamp::now(),
                duration_ms: 0,
                references: Vec::new(),
            }),
        }
    }
}

impl<'a> OpenStep<'a> {
    /// How often the step has been sent. If this is above zero before this process has sent it, an
    /// earlier process sent it and stopped before it learnt the outcome.
    pub(super) fn sends(&self) -> u32 {
        self.entry.as_ref().map_or(0, |entry| entry.step.borrow().sends)
    }

    /// Takes the outcome of `earlier`, a finished step of an earlier run, as this step's own.
    pub(super) fn reuse<T: DeserializeOwned>(&self, earlier: &Step) -> Result<T, Failure> {
        self.entry.iter().for_each(|entry| entry.step.borrow_mut().reused = true);
        outcome_of(earlier).unwrap_or_else(|| Err(Failure::replay_diverged()))
    }

    pub(super) fn kind(&self) -> StepKind {
        self.kind
    }

    /// What the step asks, as the journal has it.
    pub(super) fn request(&self) -> Value {
        let request = self.entry.as_ref().map(|it| json::parse(it.step.borrow().request.get()));
        self.effects.masked(request.and_then(Result::ok).unwrap_or_default())
    }

    pub(super) fn trace_context(&self) -> Option<Box<TraceContext>> {
        self.effects.trace_context(|| Some(self.entry.as_ref()?.step.borrow().key.clone()))
    }

    pub(super) fn set_provider(&self, provider: Option<&str>) {
        self.entry.iter().for_each(|it| it.step.borrow_mut().provider = provider.map(String::from));
    }

    /// Has `change` stored in one commit with the step's intent, or else with its outcome.
    pub(super) fn commit_with(&self, change: Change) {
        self.changes.borrow_mut().push(change);
    }

    /// For a step that no budget counts.
    pub(super) fn unbudgeted(&'a self) -> Reserved<'a> {
        Reserved { step: self, reservation: None }
    }

    /// Waits until `budget` has room for a call with this `outlay`.
    pub(super) async fn reserve(
        &'a self,
        budget: Option<&Budget>,
        mut outlay: Outlay,
    ) -> Result<Reserved<'a>, Failure> {
        if let Some(entry) = &self.entry {
            let mut step = entry.step.borrow_mut();
            let hasher = BuildHasherDefault::<DefaultHasher>::default();
            outlay.step = Some(hasher.hash_one((&self.effects.run.id, &step.key)));
            (step.agent, step.child_agents) = self.effects.agents_of(budget);
        }
        let reservation = self.effects.reserve(budget, outlay).await?;
        Ok(Reserved { step: self, reservation: Some(reservation) })
    }

    /// Waits until `budget` has room for a call that uses no tokens. Other processes count it at once.
    pub(super) async fn reserve_one_call(
        &'a self,
        budget: Option<&Budget>,
    ) -> Result<Reserved<'a>, Failure> {
        let outlay = Outlay {
            is_model_call: self.kind == StepKind::Model,
            worst: WorstCase::FREE,
            if_lost: Usage::ONE_CALL,
            lost_after: Duration::ZERO,
            step: None,
        };
        self.reserve(budget, outlay).await
    }
}

impl<'a> Reserved<'a> {
    /// Writes to the journal that the step is about to be sent, and waits for the commit.
    /// `estimate` is what the step is charged if the process dies before it learns the outcome.
    pub(super) async fn record_intent(mut self, estimate: Usage) -> Result<InFlight<'a>, Failure> {
        let open = self.step;
        if let Some(reservation) = &mut self.reservation {
            reservation.charge_allowance(estimate.cost);
        }
        open.stopwatch.iter().for_each(|watch| watch.start());
        let changes = open.changes.take();
        if let Some(entry) = &open.entry {
            open.effects.pause_timeout_during(entry.write_intent(estimate, changes)).await?;
        } else if !changes.is_empty() {
            let committed = open.effects.services().store.backend().write(None, changes);
            open.effects.pause_timeout_during(committed).await?;
        }
        Ok(InFlight(self))
    }

    /// Sets what the step has spent. It is booked when this is dropped.
    pub(super) fn set_spent(&mut self, usage: Usage) {
        if let Some(reservation) = &mut self.reservation {
            reservation.spent = usage;
        }
        self.step.spent.set(usage);
        self.step.stopwatch.iter().for_each(|watch| watch.spent(usage));
    }
}

impl<'a> InFlight<'a> {
    pub(super) fn connections(&self) -> &'a Connections {
        &self.0.step.effects.thread.connections
    }

    /// Sets what the step has spent. It is booked when this is dropped.
    pub(super) fn set_spent(&mut self, usage: Usage) {
        self.0.set_spent(usage);
    }

    /// Runs `send`. Unless it is `repeatable`, a timeout meanwhile means that its outcome is unknown.
    pub(super) async fn send<T>(&self, repeatable: bool, send: impl Future<Output = T>) -> T {
        let in_flight = &self.0.step.effects.unrepeatable_calls;
        in_flight.update(|calls| calls + u32::from(!repeatable));
        let outcome = send.await;
        // Not in a guard's `drop`: a call that is cut off has to stay counted.
        in_flight.update(|calls| calls - u32::from(!repeatable));
        outcome
    }

    /// Takes the intent back, for a call that is known to have had no effect. One that `failure` only
    /// interrupts will be made later, and is charged then.
    pub(super) fn never_ran(&mut self, failure: &Failure) {
        if failure.kind() == FailureKind::Interrupted {
            self.set_spent(Usage::default());
        }
        if let Some(entry) = &self.0.step.entry {
            let mut step = entry.step.borrow_mut();
            step.sends = step.sends.saturating_sub(1);
            entry.intent_is_void.set(true);
        }
    }
}
