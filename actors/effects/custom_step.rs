//! A side effect that is neither a model call nor a tool call: the work of an application's own
//! node, or an action of a state machine.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::earlier_run::label_of;
use super::step::OpenStep;
use super::unknown_outcome::{Resolution, Subject};
use super::{Connections, Effects};
use crate::failure::{Failure, FailureKind};
use crate::report::StepKind;
use crate::store::json;
use crate::usage::Usage;

/// A side effect whose output is a `T`.
pub(crate) struct CustomStep<'a, T> {
    pub kind: StepKind,
    /// The step's name at its node.
    pub name: &'a str,
    pub if_unknown: IfUnknown<'a, T>,
    /// An `Err` refuses the step before it costs anything.
    pub precondition: Result<(), Failure>,
    /// Whether it counts towards the run's `maxCalls`.
    pub is_a_call: bool,
}

/// What to do when the step may already have had its effect.
pub(crate) enum IfUnknown<'a, T> {
    /// Perform it again, since that does no harm.
    Repeat,
    /// Take it as done, with this output.
    Assume(T),
    /// Let a person decide. If they say that it is done, `output` reads the result that they give.
    Ask { subject: &'a dyn Fn() -> Subject, output: &'a dyn Fn(String) -> T },
}

impl Effects {
    /// Takes a custom step. The order is: an earlier run's outcome, a person's decision if the step
    /// may already have been taken, precondition, budget, intent, `perform`, outcome.
    pub(crate) async fn custom_step<T: Serialize + DeserializeOwned, R: Serialize>(
        &self,
        custom: CustomStep<'_, T>,
        request: impl FnOnce() -> R,
        perform: impl AsyncFnOnce(&Connections) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let CustomStep { kind, name, if_unknown, precondition, is_a_call } = custom;
        let repeatable = !matches!(if_unknown, IfUnknown::Ask { .. });
        let has_an_effect = !matches!(if_unknown, IfUnknown::Assume(_));
        let take = async |step: &OpenStep<'_>| {
            let mut may_repeat = false;
            if let Some(retried) = self.retried().filter(|_| kind != StepKind::ToolList) {
                let place = self.place(kind, name);
                let request = step.request();
                may_repeat = retried.may_repeat(self.node_id(), &place, &request);
                if let Some(earlier) = retried.equal_step(&place, &request) {
                    if earlier.step.has_ended() {
                        retried.pass_step(&place);
                        return step.reuse(&earlier.step);
                    }
                    self.first_sender.get_or_init(|| earlier.run.as_str().into());
                }
            }
            if let Some(baseline) = self.baseline().filter(|_| !repeatable) {
                baseline.note_change();
            }
            match if_unknown {
                IfUnknown::Assume(output) if step.sends() > 0 => return Ok(output),
                IfUnknown::Ask { subject, output } if step.sends() > 0 => {
                    let asking = self.ask_about_interrupted(name, step.sends(), subject());
                    if let Resolution::Done(text) = asking.await? {
                        return Ok(output(text));
                    }
                }
                IfUnknown::Ask { subject, .. } if self.run.calls.is_in_doubt(self.local_id()) => {
                    let why = "the outcome of an earlier one is unknown";
                    self.ask_before_repeating(name, subject(), why).await?;
                }
                IfUnknown::Ask { subject, .. } if may_repeat => {
                    let why = "the run that this one retries has already run it";
                    self.ask_before_repeating(name, subject(), why).await?;
                }
                _ => {}
            }
            precondition?;
            let recorded = has_an_effect.then(|| self.recorded_outcome(step, name)).flatten();
            let perform = async |connections| match recorded {
                Some(outcome) => outcome,
                None => perform(connections).await,
            };
            if kind == StepKind::ToolList {
                // A listing has no effect, so it needs no intent.
                return perform(&self.thread.connections).await;
            }
            let (reserved, usage) = if is_a_call {
                let budget = self.spending().default_budget();
                (step.reserve_one_call(budget.as_ref()).await?, Usage::ONE_CALL)
            } else {
                (step.unbudgeted(), Usage::default())
            };
            if !repeatable && self.should_leave_acts() {
                return Err(Failure::shut_down());
            }
            let mut in_flight = reserved.record_intent(usage).await?;
            in_flight.set_spent(usage);
            let outcome = in_flight.send(repeatable, perform(in_flight.connections())).await;
            outcome.inspect_err(|failure| {
                if failure.kind() == FailureKind::Interrupted && failure.login_needed().is_some() {
                    in_flight.never_ran(failure);
                }
            })
        };
        self.step(kind, name, request, take).await
    }

    /// What stands for performing a step: in a replay its recorded outcome, or else a script's entry.
    fn recorded_outcome<T: DeserializeOwned>(
        &self,
        step: &OpenStep<'_>,
        name: &str,
    ) -> Option<Result<T, Failure>> {
        if let Some(replayed) = self.replayed() {
            let place = self.place(step.kind(), name);
            let earlier = replayed.custom_step(self.node_id(), &place, &step.request());
            return Some(earlier.and_then(|earlier| step.reuse(&earlier)));
        }
        let fixtures = self.run.substitutes.fixtures.as_ref();
        let fixtures = fixtures.filter(|_| step.kind() == StepKind::Custom)?;
        let misfit = |why| Failure::fatal(format_args!("the script's step does not fit: {why}"));
        let scripted = fixtures.next_step(&self.name_in_script(), label_of(name))?;
        Some(scripted.and_then(|output| json::parse(&output.to_string()).map_err(misfit)))
    }
}
