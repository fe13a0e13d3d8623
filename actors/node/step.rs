//! The seam that every effect goes through. With a journal, a finished step is never taken twice.

use std::cell::{Cell, RefCell};
use std::fmt::{self, Write};
use std::pin::pin;

use futures_util::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::Context;
use crate::actors::account::Reservation;
use crate::actors::observer::Stopwatch;
use crate::actors::run::Journal;
use crate::failure::{Failure, FailureKind};
use crate::policy::budget::{Budget, WorstCase};
use crate::report::{Step, StepKind};
use crate::secret::{Secrets, could_mask_to, redact_json};
use crate::store::{Change, json};
use crate::timestamp::{Timestamp, millis};
use crate::usage::Usage;

const USUAL_ID_BYTES: usize = 96;

/// A step that is being taken for real.
pub(crate) struct Effect<'a> {
    cx: &'a Context,
    kind: StepKind,
    entry: Option<Box<Entry<'a>>>,
    change: Cell<Option<Box<Change>>>,
    spent: Cell<Usage>,
    stopwatch: Option<Box<Stopwatch<'a>>>,
}

struct Entry<'a> {
    journal: &'a Journal,
    secrets: &'a Secrets,
    /// As an earlier process left it, plus this one's send.
    step: RefCell<Step>,
    /// The journal holds an intent that came to nothing.
    taken_back: Cell<bool>,
}

impl Effect<'_> {
    /// How often this effect has been set off. Before [`Effect::begin`], any such time was an
    /// earlier process's, and its outcome is unknown.
    pub(crate) fn sends(&self) -> u32 {
        self.entry.as_ref().map_or(0, |entry| entry.step.borrow().sends)
    }

    /// Waits for room in `budget`.
    pub(crate) async fn reserve(
        &self,
        budget: Option<Budget>,
        worst: WorstCase,
    ) -> Result<Reservation, Failure> {
        let run = &self.cx.run;
        let is_model_call = self.kind == StepKind::Model;
        if let Some(entry) = &self.entry {
            let agent = budget.as_ref().and_then(|budget| budget.agent.as_deref());
            entry.step.borrow_mut().agent = agent.map(String::from);
        }
        if let Some(allowance) = run.account.allowance.as_ref().filter(|_| worst.cost != Some(0.0))
        {
            Box::pin(self.cx.off_the_clock(allowance.catch_up(None))).await?;
        }
        let mut verdict = pin!(run.account.reserve(budget, worst, is_model_call));
        let verdict = match verdict.as_mut().now_or_never() {
            Some(verdict) => verdict,
            None => Box::pin(self.await_verdict(verdict)).await,
        };
        verdict.ok_or_else(Failure::shut_down)?.map_err(|exhausted| {
            let hard = exhausted.cap.hard;
            let kind = if hard { FailureKind::HardStop } else { FailureKind::BudgetSpent };
            let what = if is_model_call { "LLM" } else { "MCP" };
            Failure::of(kind, format_args!("{what} budget exceeded: {exhausted}"))
        })
    }

    async fn await_verdict<T>(&self, mut verdict: impl Future<Output = T> + Unpin) -> T {
        // The supervisor answers in order, so after this round trip only a real wait is left.
        self.cx.run.account.usage().await;
        match (&mut verdict).now_or_never() {
            Some(verdict) => verdict,
            None => self.cx.step_aside(self.cx.off_the_clock(verdict)).await,
        }
    }

    /// Records the intent, and what to charge if the outcome is never learnt. Nothing may reach the
    /// outside world before this has returned.
    pub(crate) async fn begin(&self, estimate: Usage) -> Result<(), Failure> {
        self.stopwatch.iter().for_each(|watch| watch.start());
        let Some(entry) = &self.entry else { return Ok(()) };
        let writing = {
            let mut step = entry.step.borrow_mut();
            if step.sends == 0 {
                // Waiting for an approval or for budget is not the effect's own time.
                step.started_at = Timestamp::now();
            }
            step.sends += 1;
            let mut intent = step.clone();
            intent.usage = intent.usage + estimate;
            mask(&mut intent.request, entry.secrets);
            entry.journal.write(intent, self.change.take().map(|change| *change))
        };
        Ok(self.cx.off_the_clock(writing).await?)
    }

    /// Takes back [`Effect::begin`] for a call that provably had no effect.
    pub(crate) fn never_ran(&self) {
        if let Some(entry) = &self.entry {
            let mut step = entry.step.borrow_mut();
            step.sends = step.sends.saturating_sub(1);
            entry.taken_back.set(true);
        }
    }

    pub(crate) fn spent(&self, usage: Usage) {
        self.spent.set(usage);
        self.stopwatch.iter().for_each(|watch| watch.spent(usage));
    }

    /// Changes a conversation in the step's next commit: that of its intent, or of its outcome.
    pub(crate) fn commit_with(&self, change: Change) {
        self.change.set(Some(Box::new(change)));
    }
}

impl Context {
    /// Takes one step, or answers it from the journal. `name` tells it from the message's other
    /// steps at this node, and `request` is built only if there is a journal to compare or keep it.
    pub(crate) async fn step<T: Serialize + DeserializeOwned, R: Serialize>(
        &self,
        kind: StepKind,
        name: impl fmt::Display,
        request: impl FnOnce() -> R,
        take: impl AsyncFnOnce(&Effect<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let change = Cell::new(None);
        let spent = Cell::default();
        let observer = self.shared().observer.as_deref();
        let stopwatch = observer.map(|to| Stopwatch::new(to, &self.run.names.workflow, kind));
        let mut effect = Effect { cx: self, kind, entry: None, change, spent, stopwatch };
        if let Some(journal) = &self.run.journal {
            let step = self.find_step(journal, kind, name, request())?;
            if let Some(outcome) = outcome_of(&step) {
                return outcome;
            }
            if journal.is_behind() {
                return Err(Failure::strayed());
            }
            journal.caught_up();
            let secrets = &self.shared().secrets;
            let step = RefCell::new(step);
            effect.entry =
                Some(Box::new(Entry { journal, secrets, step, taken_back: false.into() }));
        }
        let outcome = take(&effect).await;
        let outcome = outcome.map_err(|failure| failure.redacted(&self.shared().secrets));
        match (effect.entry, effect.change.into_inner()) {
            (Some(entry), change) => entry.end(outcome, effect.spent.get(), change),
            (None, Some(change)) => {
                self.shared().store.backend().write(None, Some(*change)).await?;
                outcome
            }
            (None, None) => outcome,
        }
    }

    /// The outcome of a step that an earlier process finished, without taking it otherwise.
    pub(crate) fn recall<T: DeserializeOwned>(&self, kind: StepKind, name: &str) -> Option<T> {
        let journal = self.run.journal.as_ref().filter(|journal| journal.was_resumed())?;
        outcome_of(&journal.take(&self.step_key(kind, name))?)?.ok()
    }

    /// What an outside system is told of the step `name`: its key, less the attempt.
    pub(crate) fn outside_id(&self, name: impl fmt::Display) -> String {
        let mut id = String::with_capacity(USUAL_ID_BYTES);
        let _infallible = write!(id, "{}/{}{}/{name}", self.run.id, self.trail, self.blueprint.id);
        id
    }

    pub(super) fn step_key(&self, kind: StepKind, name: impl fmt::Display) -> String {
        let trail = &self.trail;
        let node = &self.blueprint.id;
        // A person is asked once, however many attempts it takes to act on the answer.
        if self.attempt > 1 && kind != StepKind::Question {
            format!("{trail}{node}/{name}~{}", self.attempt)
        } else {
            format!("{trail}{node}/{name}")
        }
    }

    pub(crate) fn attempt(&self) -> u32 {
        self.attempt
    }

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
            Some(_) => Err(Failure::fatal(format_args!(
                "the request of step '{key}' differs from the journal's, so the run cannot go on"
            ))),
            None => Ok(Step {
                key,
                node_id: self.node_id().into(),
                kind,
                request,
                output: None,
                failure: None,
                sends: 0,
                agent: None,
                usage: Usage::default(),
                started_at: Timestamp::now(),
                duration_ms: 0,
            }),
        }
    }
}

impl Entry<'_> {
    /// Journals the outcome, and gives it as a resumed run will find it.
    fn end<T: Serialize + DeserializeOwned>(
        self,
        mut outcome: Result<T, Failure>,
        mut spent: Usage,
        change: Option<Box<Change>>,
    ) -> Result<T, Failure> {
        let mut step = self.step.into_inner();
        match &outcome {
            Ok(output) => step.output = Some(to_raw_value(output).map_err(Failure::fatal)?),
            Err(failure) if failure.kind() != FailureKind::Interrupted => {
                step.failure = Some(failure.clone())
            }
            // The step stays open, as if this process had never come to it.
            Err(_) if self.taken_back.get() => spent = Usage::default(),
            Err(_) => return outcome,
        }
        mask(&mut step.request, self.secrets);
        if step.output.as_mut().is_some_and(|output| mask(output, self.secrets)) {
            outcome = outcome_of(&step).unwrap_or(outcome);
        }
        step.usage = step.usage + spent;
        step.duration_ms = millis(Timestamp::now().since(step.started_at));
        // No need to wait: the store keeps order, so the next intent or the run's end confirms it.
        drop(self.journal.write(step, change.map(|change| *change)));
        outcome
    }
}

/// Masks the secrets in `text`, and says whether there were any.
fn mask(text: &mut Box<RawValue>, secrets: &Secrets) -> bool {
    let found = secrets.found_in_json(text.get());
    if !found.is_empty() {
        let mut value: Value = json::parse(text.get()).unwrap_or_default();
        redact_json(&mut value, &found);
        *text = to_raw_value(&value).unwrap_or_default();
    }
    !found.is_empty()
}

fn outcome_of<T: DeserializeOwned>(step: &Step) -> Option<Result<T, Failure>> {
    let Some(output) = &step.output else { return step.failure.clone().map(Err) };
    let unreadable = |e| Failure::fatal(format_args!("step '{}' cannot be read: {e}", step.key));
    Some(json::parse(output.get()).map_err(unreadable))
}
