//! Writes a step's intent and outcome to the journal, with secrets masked.

use std::cell::{Cell, RefCell};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::actors::effects::{Baseline, Journal};
use crate::failure::{Failure, FailureKind};
use crate::report::Step;
use crate::secret::{Secrets, redact_json};
use crate::store::{Change, StoreError, json};
use crate::timestamp::{Timestamp, millis};
use crate::usage::Usage;

pub(super) struct JournalEntry<'a> {
    pub journal: &'a Journal,
    pub secrets: &'a Secrets,
    pub step: RefCell<Step>,
    /// The journal has the intent of a call that is now known not to have been sent.
    pub intent_is_void: Cell<bool>,
    /// False for a value that the run has made up itself, such as a clock reading.
    pub is_a_result: Cell<bool>,
    pub baseline: Option<&'a Baseline>,
}

impl JournalEntry<'_> {
    pub(super) fn write_intent(
        &self,
        estimate: Usage,
        changes: Vec<Change>,
    ) -> impl Future<Output = Result<(), StoreError>> {
        let mut step = self.step.borrow_mut();
        if step.sends == 0 {
            // Waiting for an approval or for budget is not part of the step's duration.
            step.started_at = Timestamp::now();
        }
        step.sends += 1;
        let mut intent = step.clone();
        intent.usage = intent.usage + estimate;
        mask(&mut intent.request, self.secrets);
        self.journal.write(intent, changes)
    }

    /// Journals the outcome, and gives it back as a resumed run would read it: with secrets masked.
    pub(super) fn write_outcome<T: Serialize + DeserializeOwned>(
        self,
        mut outcome: Result<T, Failure>,
        mut spent: Usage,
        changes: Vec<Change>,
    ) -> Result<T, Failure> {
        let mut step = self.step.into_inner();
        match &outcome {
            Ok(output) => step.output = Some(to_raw_value(output).map_err(Failure::fatal)?),
            Err(failure) if failure.kind() != FailureKind::Interrupted => {
                step.failure = Some(failure.clone())
            }
            // An interrupted step gets no outcome, so that a resumed run takes it. Its void intent
            // is overwritten, or that run would think that the call had been sent.
            Err(_) if self.intent_is_void.get() => spent = Usage::default(),
            Err(_) => return outcome,
        }
        mask(&mut step.request, self.secrets);
        if step.output.as_mut().is_some_and(|output| mask(output, self.secrets)) {
            outcome = outcome_of(&step).unwrap_or(outcome);
        }
        step.usage = step.usage + spent;
        step.duration_ms = millis(Timestamp::now().since(step.started_at));
        self.baseline.inspect(|baseline| baseline.note(&step, self.is_a_result.get()));
        // The store commits in order, so waiting for the next intent or the run's end covers this.
        drop(self.journal.write(step, changes));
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

pub(super) fn outcome_of<T: DeserializeOwned>(step: &Step) -> Option<Result<T, Failure>> {
    let Some(output) = &step.output else { return step.failure.clone().map(Err) };
    let unreadable = |e| Failure::fatal(format_args!("step '{}' cannot be read: {e}", step.key));
    Some(json::parse(output.get()).map_err(unreadable))
}
