//! What a retry takes over from the run that it goes on with.

use std::collections::{BTreeMap, HashSet};
use std::ops::Bound;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{message_of, place_of, request_of};
use crate::policy::calls::{CallRecord, CallState, EarlierCall, Relation, Review, RunState};
use crate::report::{Step, StepKind};
use crate::timestamp::Timestamp;

/// All that a run and the runs that it retried have done. A retry is stored with its own copy, so
/// it does not depend on how long those are kept.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct FinishedWork {
    /// By place. A step that has to be taken again is here without an outcome.
    steps: BTreeMap<String, EarlierStep>,
    /// The calls that acted or were put to a person.
    calls: Vec<(CallRecord, Review)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::actors::effects) struct EarlierStep {
    /// The first run that made this request here. Its id is in the step's idempotency key.
    pub run: String,
    pub step: Step,
}

/// [`FinishedWork`], while a retry is driven.
pub(crate) struct RetriedRun {
    steps: BTreeMap<String, EarlierStep>,
    /// A call's relation is [`Relation::Retried`] until the retry has reused its outcome.
    calls: Mutex<Vec<EarlierCall>>,
    /// The places of the steps that the retry has reused or decided on.
    passed: Mutex<HashSet<String>>,
}

impl FinishedWork {
    /// Adds what the run `run` has done. In a state machine, which `is_sequence`, each step follows
    /// from all the earlier ones.
    pub(crate) fn add(
        &mut self,
        run: &str,
        mut steps: Vec<Step>,
        calls: Vec<EarlierCall>,
        is_sequence: bool,
    ) {
        let now = Timestamp::now();
        self.calls.extend(calls.into_iter().map(|call| {
            let state = call.state(now);
            let mut record = call.record;
            record.facts.state = state;
            (record, call.review)
        }));
        self.calls.retain(|(call, _)| !call.facts.read_only || call.facts.approval.is_some());
        let acts = HashSet::from_iter(self.calls.iter().filter(is_act).map(place_of_call));
        for step in steps.iter_mut().filter(|step| step.reused) {
            step.sends = self.steps.get(place_of(step)).map_or(0, |earlier| earlier.step.sends);
        }
        clear_open_failures(&mut steps, &acts, is_sequence);

        for mut step in steps {
            let earlier = self.steps.remove(place_of(&step));
            let is_equal = |it: &&EarlierStep| it.step.request.get() == step.request.get();
            let run = earlier.as_ref().filter(is_equal).map_or(run, |it| &it.run).into();
            step.sends = step.sends.max(earlier.map_or(0, |earlier| earlier.step.sends));
            self.steps.insert(place_of(&step).into(), EarlierStep { run, step });
        }
    }

    /// The conversations that the work has read or changed, each as its child path and its session.
    pub(crate) fn sessions(&self) -> HashSet<(String, String)> {
        let steps = self.steps.values().map(|it| &it.step).filter(|it| it.kind == StepKind::Memory);
        let session_of = |step: &Step| {
            let request = request_of(step);
            let name = ["load", "append", "delete"].iter().find_map(|key| request[key].as_str())?;
            let child_path = step.node_id.trim_end_matches(|c| c != '/');
            Some((child_path.into(), name.strip_prefix(child_path)?.into()))
        };
        steps.filter_map(session_of).collect()
    }

    /// Adds to a retry's own `steps` and `records` those that lie behind the calls which it reused.
    pub(crate) fn complete(self, steps: &mut Vec<Step>, records: &mut Vec<CallRecord>) {
        let reused = steps.iter().filter(|step| step.reused && step.kind == StepKind::Tool);
        let reused = HashSet::<String>::from_iter(reused.map(|step| place_of(step).into()));
        let approves_one = |place: &str| {
            place.rsplit_once(".approval.").is_some_and(|(call, _)| reused.contains(call))
        };
        let approvals = self.steps.into_iter().filter(|(place, _)| approves_one(place));
        steps.extend(approvals.map(|(_, earlier)| earlier.step));
        let calls = self.calls.into_iter().map(|(record, _)| record);
        records.extend(calls.filter(|record| reused.contains(record.facts.place())));
    }

    /// `journal` is what the retry itself has done so far.
    pub(crate) fn into_retried(self, journal: &[Step]) -> RetriedRun {
        let calls = self.calls.into_iter().map(|(record, review)| EarlierCall {
            record,
            review,
            run_state: RunState::Ended,
            relation: Relation::Retried,
        });
        let passed = journal.iter().filter(|step| step.has_ended()).map(place_of);
        RetriedRun {
            steps: self.steps,
            calls: Mutex::new(calls.collect()),
            passed: Mutex::new(passed.map(String::from).collect()),
        }
    }
}

fn is_act((call, _): &&(CallRecord, Review)) -> bool {
    call.facts.state.was_sent() && !call.facts.read_only
}

fn place_of_call((call, _): &(CallRecord, Review)) -> &str {
    call.facts.place()
}

/// Takes the outcome from each failed step, unless the run has built on that failure. Another
/// outcome there could send the retry another way, on which it would not meet what it has done.
///
/// A run has built on a failure if it went on to act. It has built on a failed act or model call
/// also if the node's model has answered since.
fn clear_open_failures(steps: &mut [Step], acts: &HashSet<&str>, is_sequence: bool) {
    let mut led_to_an_act = HashSet::new();
    let mut answered = HashSet::new();
    for step in steps.iter_mut().rev() {
        let place = place_of(step).to_owned();
        let message = if is_sequence { "" } else { message_of(&place) };
        let is_read = step.kind == StepKind::Tool && !acts.contains(place.as_str());
        let is_built_on =
            led_to_an_act.contains(message) || (!is_read && answered.contains(message_of(&place)));
        if !is_built_on {
            step.failure = None;
            // Nobody answered this question.
            step.output.take_if(|it| step.kind == StepKind::Question && it.get() == "null");
            step.output.take_if(|_| step.kind == StepKind::Failure);
        }
        if step.kind == StepKind::Model && step.output.is_some() {
            answered.insert(message_of(&place).to_owned());
        }
        // A line that a state machine prints has no output, and is not worth keeping to a way for.
        let is_custom_act = step.kind == StepKind::Custom
            && step.sends > 0
            && step.output.as_ref().is_some_and(|it| it.get() != "null");
        if step.output.is_some() && (acts.contains(place.as_str()) || is_custom_act) {
            let starts = place.match_indices('/').map(|(at, _)| &place[..=at]).chain([""]);
            led_to_an_act.extend(starts.map(String::from));
        }
    }
}

/// Whether two places belong to different items of one split, or rounds of one loop.
fn are_of_different_items(a: &str, b: &str) -> bool {
    let parts = |place| message_of(place).split('/').enumerate();
    let port = |part| str::rsplit_once(part, '.').map(|(port, _index)| port);
    let first_difference = parts(a).zip(parts(b)).find(|(a, b)| a != b);
    first_difference.is_some_and(|((at, a), (_, b))| at % 2 == 1 && port(a) == port(b))
}

impl RetriedRun {
    /// The step at `place`, whether it has ended or not, if it made this `request`.
    pub(in crate::actors::effects) fn equal_step(
        &self,
        place: &str,
        request: &Value,
    ) -> Option<&EarlierStep> {
        self.steps.get(place).filter(|earlier| request_of(&earlier.step) == *request)
    }

    /// The step at `place`, if it made this `request` and its outcome holds.
    pub(in crate::actors::effects) fn finished_step(
        &self,
        place: &str,
        request: &Value,
    ) -> Option<&Step> {
        Some(&self.equal_step(place, request)?.step).filter(|step| step.has_ended())
    }

    /// The step at `place`, if its outcome holds, whatever it was asked.
    pub(in crate::actors::effects) fn finished_at(&self, place: &str) -> Option<&Step> {
        Some(&self.steps.get(place)?.step).filter(|step| step.has_ended())
    }

    /// Another model, or one that is offered other tools, is still asked the same thing.
    pub(super) fn model_call(&self, place: &str, request: &Value) -> Option<&Step> {
        self.finished_at(place).filter(|step| {
            let earlier = request_of(step);
            ["system", "messages"].iter().all(|part| earlier[part] == request[part])
        })
    }

    /// Whether the tool call at `place`, or its approval, has an outcome that may be reused.
    pub(in crate::actors::effects) fn has_outcome_of_call(&self, place: &str) -> bool {
        let approvals = format!("{place}.approval.");
        let from = (Bound::Included(approvals.as_str()), Bound::Unbounded);
        let from = self.steps.range::<str, _>(from);
        let mut approvals = from.take_while(|(key, _)| key.starts_with(&approvals));
        self.finished_at(place).is_some() || approvals.any(|(_, it)| it.step.has_ended())
    }

    /// The latest call that acted or was put to a person at `place`.
    pub(in crate::actors::effects) fn call_at(&self, place: &str) -> Option<CallRecord> {
        let calls = self.calls.lock();
        Some(calls.iter().rfind(|call| call.record.facts.place() == place)?.record.clone())
    }

    /// Notes that the retry has reused the custom step at `place`.
    pub(in crate::actors::effects) fn pass_step(&self, place: &str) {
        self.passed.lock().insert(place.into());
    }

    /// Notes that the retry has reused the call of `tool` at `place`, and returns its state if it acted.
    pub(in crate::actors::effects) fn pass_call(
        &self,
        place: &str,
        tool: &str,
    ) -> Option<CallState> {
        let mut calls = self.calls.lock();
        let mut state = None;
        for call in calls.iter_mut() {
            if call.record.facts.place() == place && call.record.facts.tool == tool {
                call.relation = Relation::Run;
                state = Some(call.record.facts.state);
            }
        }
        state
    }

    pub(in crate::actors::effects) fn review(&self, id: &str, review: Review) {
        if let Some(call) = self.calls.lock().iter_mut().find(|call| call.record.facts.id == id) {
            call.review = call.review.max(review);
        }
    }

    /// The acts that may hold up a call at `place`: those that may or may not have run, and those
    /// that the retry has not met and that were not made for another item.
    pub(in crate::actors::effects) fn bearing_on(&self, place: &str) -> Vec<EarlierCall> {
        let bears = |call: &&EarlierCall| {
            let facts = &call.record.facts;
            let is_unmet = call.relation == Relation::Retried && facts.state.was_sent();
            !facts.read_only
                && (matches!(facts.state, CallState::Unknown | CallState::Raised)
                    || (is_unmet && !are_of_different_items(place, facts.place())))
        };
        self.calls.lock().iter().filter(bears).cloned().collect()
    }

    /// Whether a custom step of `node` may repeat one that the retry has not met: one at its place,
    /// or one with its request.
    pub(in crate::actors::effects) fn may_repeat(
        &self,
        node: &str,
        place: &str,
        request: &Value,
    ) -> bool {
        let passed = self.passed.lock();
        self.steps.iter().any(|(at, EarlierStep { step, .. })| {
            let is_unmet = step.node_id == node && step.sends > 0 && !passed.contains(at);
            is_unmet
                && (at == place
                    || (!are_of_different_items(at, place) && request_of(step) == *request))
        })
    }

    pub(crate) fn calls(&self) -> Vec<CallRecord> {
        self.calls.lock().iter().map(|call| call.record.clone()).collect()
    }
}
