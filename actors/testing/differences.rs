//! Comparing a replay with the run that it played again.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Ran, shown, text_of_results};
use crate::actors::effects::{CallProgress, RecordedCall, RecordedQuestion, Recording, output_of};
use crate::failure::FailureKind;
use crate::llm::Completion;
use crate::policy::calls::digest_of;
use crate::report::{RunReport, Step, StepKind};

/// One way in which a [`Replay`](crate::Replay) differs from its run.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum Difference {
    /// A model was asked anew, and replied otherwise.
    Reply {
        /// The node that asked it.
        node_id: String,
        /// Its text and its calls in the run. `None` if the run had no reply at this place.
        was: Option<String>,
        /// The same in the replay.
        now: String,
    },
    /// The run made this call, and the replay did not.
    MissingCall {
        /// The tool's name.
        tool: String,
        /// What it was sent.
        arguments: Value,
    },
    /// The replay asked for this call, and the run did not, or not as often.
    NewCall {
        /// The tool's name.
        tool: String,
        /// What it would have been sent.
        arguments: Value,
    },
    /// A node made the same calls that act, in another order.
    Order {
        /// The node.
        node_id: String,
    },
    /// The run put this question to a person, and the replay did not.
    NotAsked {
        /// The question.
        prompt: String,
    },
    /// The replay asked a question that the run did not. It took the answer given at that place.
    NewQuestion {
        /// The question.
        prompt: String,
    },
    /// The replay needed something that was not recorded, and stopped.
    Stopped {
        /// The node that needed it.
        node_id: String,
        /// What was missing.
        reason: String,
    },
    /// It came to another end.
    Outcome {
        /// The run's status, and its results or its error.
        was: String,
        /// The same of the replay.
        now: String,
    },
}

impl Difference {
    pub(super) fn is_of_calls(&self) -> bool {
        matches!(
            self,
            Self::MissingCall { .. }
                | Self::NewCall { .. }
                | Self::Order { .. }
                | Self::Stopped { .. }
        )
    }
}

pub(super) fn between(run: &Ran, replay: &Ran) -> Vec<Difference> {
    let (was, now) = (&*run.recording, &*replay.recording);
    let mut differences = of_replies(was, now);
    differences.extend(of_calls(was, now));
    differences.extend(of_questions(was, now));
    let (was, now) = (outcome(&run.report), outcome(&replay.report));
    let stop = replay.recording.steps.iter().find_map(|step| Some((step, stop_in(step)?)));
    differences.extend(match stop {
        Some((step, reason)) => {
            Some(Difference::Stopped { node_id: step.node_id.clone(), reason: reason.into() })
        }
        None => (was != now).then_some(Difference::Outcome { was, now }),
    });
    differences
}

fn stop_in(step: &Step) -> Option<&str> {
    let failure = step.failure.as_ref().filter(|it| it.kind() == FailureKind::Fatal)?;
    (!step.reused).then(|| failure.cause())
}

fn outcome(report: &RunReport) -> String {
    format!(
        "{}: {}",
        report.status,
        report.error.clone().unwrap_or_else(|| text_of_results(report))
    )
}

fn of_replies(was: &Recording, now: &Recording) -> Vec<Difference> {
    let said = |step: &Step| {
        let output = (step.kind == StepKind::Model).then(|| output_of(step))?;
        let turn = Completion::deserialize(&output).ok()?.turn;
        let calls = turn.actions().iter().map(|it| format!("[{} {}]", it.tool, it.arguments));
        let text = Some(turn.content().to_owned()).filter(|text| !text.is_empty());
        Some(Vec::from_iter(text.into_iter().chain(calls)).join(" "))
    };
    let place = |step: &Step| format!("{}/{}", step.message(), step.name());
    let earlier: HashMap<_, _> =
        was.steps.iter().filter_map(|step| Some((place(step), said(step)?))).collect();
    let differing = now.steps.iter().filter(|step| !step.reused).filter_map(|step| {
        let (was, now) = (earlier.get(&place(step)).cloned(), said(step)?);
        let node_id = step.node_id.clone();
        (was.as_ref() != Some(&now)).then_some(Difference::Reply { node_id, was, now })
    });
    differing.collect()
}

fn of_calls(was: &Recording, now: &Recording) -> Vec<Difference> {
    let was = Vec::from_iter(was.calls_made());
    let was_wanted = |call: &&RecordedCall| {
        matches!(call.progress, CallProgress::Made(_)) || stop_in(&call.step).is_some()
    };
    let now = Vec::from_iter(now.calls.iter().filter(was_wanted));
    let missing = surplus(&was, &now, identity).into_iter().map(|call| Difference::MissingCall {
        tool: call.tool.clone(),
        arguments: call.arguments.clone(),
    });
    let new = surplus(&now, &was, identity).into_iter().map(|call| Difference::NewCall {
        tool: call.tool.clone(),
        arguments: call.arguments.clone(),
    });
    let mut differences = Vec::from_iter(missing.chain(new));
    if differences.is_empty() {
        let was = acts_by_message(&was);
        for ((message, node), acts) in acts_by_message(&now) {
            let is_reordered = was.get(&(message, node)).is_some_and(|earlier| {
                *earlier != acts
                    && earlier.len() == acts.len()
                    && acts.iter().all(|it| earlier.contains(it))
            });
            differences.extend(is_reordered.then(|| Difference::Order { node_id: node.into() }));
        }
    }
    differences
}

/// A model words its task for a sub-agent anew each time. What counts is the calls that come of it.
fn identity(call: &RecordedCall) -> String {
    let arguments = if call.starts_sub_agent { &Value::Null } else { &call.arguments };
    format!("{} {}", call.tool, digest_of(arguments))
}

/// Only the acts of one message at one node have an order that does not depend on timing.
fn acts_by_message<'a>(calls: &[&'a RecordedCall]) -> BTreeMap<(&'a str, &'a str), Vec<String>> {
    let mut acts = BTreeMap::<_, Vec<_>>::new();
    for &call in calls.iter().filter(|call| !call.reads && !call.starts_sub_agent) {
        acts.entry((call.step.message(), &*call.step.node_id)).or_default().push(identity(call));
    }
    acts
}

fn of_questions(was: &Recording, now: &Recording) -> Vec<Difference> {
    let identity = |question: &RecordedQuestion| match &question.arguments {
        Some(arguments) => format!("{} {}", question.subject, digest_of(arguments)),
        None => question.prompt(),
    };
    let (was, now) = (Vec::from_iter(&was.questions), Vec::from_iter(&now.questions));
    // A question that warns may be due to another run's call, which a replay does not see.
    let not_asked = surplus(&was, &now, identity).into_iter().filter(|question| !question.warns);
    let new = surplus(&now, &was, identity).into_iter().filter(|question| question.step.reused);
    let not_asked = not_asked.map(|it| Difference::NotAsked { prompt: it.prompt() });
    not_asked.chain(new.map(|it| Difference::NewQuestion { prompt: it.prompt() })).collect()
}

/// Those of `items` that are left when each of `others` has cancelled one with its key.
fn surplus<'a, T>(items: &[&'a T], others: &[&T], key: impl Fn(&T) -> String) -> Vec<&'a T> {
    let mut counts = HashMap::<_, usize>::new();
    others.iter().for_each(|other| *counts.entry(key(other)).or_default() += 1);
    let is_left = |item: &&T| {
        let count = counts.entry(key(item)).or_default();
        std::mem::replace(count, count.saturating_sub(1)) == 0
    };
    items.iter().copied().filter(is_left).collect()
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let change = |what: &str, was: &str, now: &str| {
            format!("{what}\n  was: {}\n  now: {}", shown(was), shown(now))
        };
        f.write_str(&match self {
            Self::Reply { node_id, was, now } => {
                change(&format!("The reply at '{node_id}'"), was.as_deref().unwrap_or("none"), now)
            }
            Self::MissingCall { tool, arguments } => {
                shown(&format!("Not called: {tool} {arguments}"))
            }
            Self::NewCall { tool, arguments } => shown(&format!("New call: {tool} {arguments}")),
            Self::Order { node_id } => format!("The calls of '{node_id}' come in another order"),
            Self::NotAsked { prompt } => shown(&format!("Not asked: {prompt}")),
            Self::NewQuestion { prompt } => shown(&format!("New question: {prompt}")),
            Self::Stopped { node_id, reason } => {
                shown(&format!("Stopped at '{node_id}': {reason}"))
            }
            Self::Outcome { was, now } => change("The outcome", was, now),
        })
    }
}
