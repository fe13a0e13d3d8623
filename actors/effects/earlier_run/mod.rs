//! Taking outcomes from the journal of an earlier run.
//!
//! A step is matched by its *place*: its key, less the parts that count attempts. A reused step is
//! written to the new run's own journal, so from then on it is replayed like any other.
//!
//! | | Model calls | Reads | Acts | People's answers |
//! |---|---|---|---|---|
//! | [`RetriedRun`] | reused | reused | reused | reused |
//! | [`Baseline`] | reused until something differs | made, and compared | made | asked for |
//! | [`ReplayedRun`] | reused, or made if they differ | reused | reused; never made | reused |

mod baseline;
mod recording;
mod replayed;
mod retried;

use std::fmt::Display;

use serde::Serialize;
use serde_json::Value;

pub(crate) use self::baseline::Baseline;
pub(crate) use self::recording::{CallProgress, RecordedCall, RecordedQuestion, Recording};
pub(crate) use self::replayed::ReplayedRun;
pub(crate) use self::retried::{FinishedWork, RetriedRun};
use super::Effects;
use super::step::OpenStep;
use crate::report::{Step, StepKind};
use crate::store::json;

/// The run that another one builds on.
pub(crate) enum EarlierRun {
    Retried(RetriedRun),
    Baseline(Baseline),
    Replayed(ReplayedRun),
}

/// A step's key without the attempt of `engine.retry` (`~2`), the attempt of a model call (`.2`) or
/// the mark of a call that was sent again (`.again`).
fn place(kind: StepKind, key: &str) -> &str {
    let without_number = |key, mark| match str::rsplit_once(key, mark) {
        Some((rest, number)) if number.bytes().all(|byte| byte.is_ascii_digit()) => rest,
        _ => key,
    };
    let in_any_attempt = without_number(key, '~');
    match kind {
        // This step is the failure of one attempt, and says nothing of the next.
        StepKind::Failure => key,
        StepKind::Model => without_number(in_any_attempt, '.'),
        StepKind::Tool => in_any_attempt.strip_suffix(".again").unwrap_or(in_any_attempt),
        _ => in_any_attempt,
    }
}

fn place_of(step: &Step) -> &str {
    place(step.kind, &step.key)
}

/// How the places of one message's steps at one node begin.
fn message_of(place: &str) -> &str {
    place.rfind('/').map_or("", |slash| &place[..=slash])
}

/// The last part of a place, or of a node's id in a run.
fn name_of(place: &str) -> &str {
    &place[message_of(place).len()..]
}

/// The name at `place`, up to its first dot.
pub(super) fn label_of(place: &str) -> &str {
    name_of(place).split('.').next().unwrap_or_default()
}

fn request_of(step: &Step) -> Value {
    json::parse(step.request.get()).unwrap_or_default()
}

/// `null` for a step that has none.
pub(crate) fn output_of(step: &Step) -> Value {
    step.output.as_ref().and_then(|output| json::parse(output.get()).ok()).unwrap_or_default()
}

impl Effects {
    pub(super) fn retried(&self) -> Option<&RetriedRun> {
        match self.run.earlier.as_deref()? {
            EarlierRun::Retried(retried) => Some(retried),
            _ => None,
        }
    }

    pub(super) fn baseline(&self) -> Option<&Baseline> {
        match self.run.earlier.as_deref()? {
            EarlierRun::Baseline(baseline) => Some(baseline),
            _ => None,
        }
    }

    pub(super) fn replayed(&self) -> Option<&ReplayedRun> {
        match self.run.earlier.as_deref()? {
            EarlierRun::Replayed(replayed) => Some(replayed),
            _ => None,
        }
    }

    /// What the earlier run recorded at `place`, while this message has only repeated that run.
    pub(super) fn earlier_record(&self, place: &str) -> Option<&Step> {
        match self.run.earlier.as_deref().filter(|_| !self.has_left_earlier_run.get())? {
            EarlierRun::Retried(retried) => retried.finished_at(place),
            EarlierRun::Replayed(replayed) => replayed.decision(place),
            EarlierRun::Baseline(_) => None,
        }
    }

    /// The retried run, for as long as this message has only repeated what it did there.
    pub(super) fn retraced(&self) -> Option<&RetriedRun> {
        self.retried().filter(|_| !self.has_left_earlier_run.get())
    }

    /// Notes that this message has asked a model or acted anew. The earlier run's later replies and
    /// reads at this node then belong to another conversation.
    pub(super) fn leave_earlier_run(&self) {
        self.has_left_earlier_run.set(true);
    }

    /// The retried run's step that stands for `step`, while this message retraces that run.
    pub(super) fn retraced_step(&self, step: &OpenStep<'_>, name: impl Display) -> Option<&Step> {
        self.retraced()?.finished_step(&self.place(step.kind(), name), &step.request())
    }

    /// The earlier run's step that answers the model call `name`, if one does.
    pub(super) fn earlier_model_call<R: Serialize>(
        &self,
        name: impl Display,
        request: impl FnOnce() -> R,
    ) -> Option<&Step> {
        let earlier = self.run.earlier.as_deref().filter(|_| !self.has_left_earlier_run.get())?;
        let place = self.place(StepKind::Model, name);
        let request = self.masked(json::parse(&serde_json::to_string(&request()).ok()?).ok()?);
        match earlier {
            EarlierRun::Retried(retried) => retried.model_call(&place, &request),
            EarlierRun::Baseline(baseline) => baseline.model_call(&place, &request),
            EarlierRun::Replayed(_) => None,
        }
    }

    pub(super) fn place(&self, kind: StepKind, name: impl Display) -> String {
        place(kind, &self.step_key(kind, name)).into()
    }

    /// `value` as a journal has it.
    pub(super) fn masked(&self, value: Value) -> Value {
        self.config().secrets.masked(value)
    }
}
