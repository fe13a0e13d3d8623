//! What holds however the events interleave. Each rule counts, and relies on no order but this: a
//! decision is logged before it is given, and the bank marks a call as answered before it replies.

use super::history::{have_one_key, tool_steps};
use super::*;
use crate::calls::bank::{Arrival, receipt};

pub fn check(history: &History) {
    for arrival in &history.arrivals {
        let moment = Moment { history, arrival };
        moment.is_approved_if_a_rule_covers_it();
        moment.is_not_a_repeat_that_nobody_asked_for();
        moment.is_the_only_one_with_its_once_key();
    }
    every_call_is_accounted_for(history);
    no_caller_sees_anothers_text(history);
    every_run_ends_as_people_decided(history);
}

/// The moment at which a call reached the bank.
struct Moment<'a> {
    history: &'a History,
    arrival: &'a Arrival,
}

impl Moment<'_> {
    /// The calls so far at this address, this one included.
    fn calls_here(&self) -> impl Iterator<Item = &Arrival> {
        let so_far = self.history.arrivals[..=self.arrival.number].iter();
        so_far.filter(|it| it.address == self.arrival.address)
    }

    fn equal_calls(&self) -> impl Iterator<Item = &Arrival> {
        self.calls_here().filter(|it| it.call == self.arrival.call)
    }

    /// The decisions so far that were one of `words`, less the approvals for the other address.
    fn decisions(&self, words: &[&str]) -> impl Iterator<Item = &Decision> {
        self.history.decisions.iter().filter(move |it| {
            words.contains(&it.word)
                && it.calls_before <= self.arrival.number
                && it.address.is_none_or(|address| address == self.arrival.address)
        })
    }

    fn decided(&self, words: &[&str]) -> usize {
        self.decisions(words).filter(|it| it.call == self.arrival.call).count()
    }

    /// The messages that asked for this call under a workflow which lets it go free.
    fn free_wishes(&self) -> usize {
        let call = &self.arrival.call;
        let amount = call["arguments"]["amount"].as_u64().unwrap_or(0);
        let messages = self.history.messages.iter();
        messages.filter(|it| it.calls.contains(call) && amount < it.threshold).count()
    }

    /// Each send takes an approval of these arguments at this address. `retry` renews one.
    fn is_approved_if_a_rule_covers_it(&self) {
        let has_approvals = self.decided(&["approve"]) > 0
            && self.equal_calls().count() <= self.decided(&["approve", "retry"]);
        self.require(has_approvals || self.free_wishes() > 0, "it was not approved");
    }

    /// An equal call may be made again with nobody asked in three cases only: the bank declined
    /// the last one, the bank answered the last one and another message asks for it, or the
    /// address differs. So a fallback agent adds none, and neither does a model that tries again.
    /// A decision on a call with the same `once` key counts as one on this call.
    fn is_not_a_repeat_that_nobody_asked_for(&self) {
        let made = self.equal_calls().filter(|it| it.fate != Fate::Declined).count();
        let asked_for = self.free_wishes() + self.decided(&["approve", "retry"]);
        self.require(made <= asked_for, "it was made more often than it was asked for");

        let in_doubt = self.equal_calls().filter(|it| self.history.repeats_in_doubt(it)).count();
        let call = &self.arrival.call;
        let decisions = self.decisions(&["approve", "retry", "done"]);
        let decided =
            decisions.filter(|it| it.call == *call || have_one_key(&it.call, call)).count();
        self.require(in_doubt <= decided, "it repeats a call with no answer, and nobody decided");
    }

    fn is_the_only_one_with_its_once_key(&self) {
        let has_the_key = |call| have_one_key(call, &self.arrival.call);
        let made =
            self.calls_here().filter(|it| it.fate != Fate::Declined && has_the_key(&it.call));
        let allowed = self.decisions(&["approve", "retry"]).filter(|it| has_the_key(&it.call));
        self.require(made.count() <= 1 + allowed.count(), "its once key was used already");
    }

    fn require(&self, holds: bool, fault: &str) {
        assert!(
            holds,
            "call {}: {fault}\n{}",
            self.arrival.number,
            story(self.history, self.arrival)
        );
    }
}

/// A call's answer is in a journal, or a report lists it, or a person has said what became of it.
fn every_call_is_accounted_for(history: &History) {
    let steps = history.runs.iter().flat_map(|run| tool_steps(&run.steps));
    let outcomes = String::from_iter(steps.map(|it| json!([&it.output, &it.failure]).to_string()));
    let is_journaled = |it: &Arrival| {
        outcomes.contains(&receipt(it.number))
            || outcomes.contains(&format!("declined {};", it.number))
    };
    let listed = history.runs.iter().flat_map(|run| unknown_calls(&run.report));
    let settled = history.decisions.iter().filter(|it| ["retry", "done"].contains(&it.word));
    let mut accounts = Vec::from_iter(listed.chain(settled.map(|it| it.call.clone())));
    for arrival in history.arrivals.iter().filter(|it| !is_journaled(it)) {
        let Some(place) = accounts.iter().position(|call| *call == arrival.call) else {
            panic!("call {} is not accounted for\n{}", arrival.number, story(history, arrival));
        };
        accounts.swap_remove(place);
    }
}

fn no_caller_sees_anothers_text(history: &History) {
    let callers_in = |text: &str| {
        Vec::from_iter(CALLERS.into_iter().filter(|it| text.contains(&account_of(it))))
    };
    for request in &history.requests {
        assert_eq!(callers_in(&request.to_string()).len(), 1, "{request:#}");
    }
    for EndedRun { caller, report, steps } in &history.runs {
        let shown = json!([report, steps]).to_string();
        assert!(callers_in(&shown).iter().all(|it| it == caller), "{caller} is shown {shown}");
    }
}

fn every_run_ends_as_people_decided(history: &History) {
    for EndedRun { report, .. } in &history.runs {
        let is_failed = |it: &Decision| it.run == report.run_id && it.word == "fail";
        let was_cancelled = history.cancelled.contains(&report.run_id);
        let is_as_decided = match report.status {
            RunStatus::Cancelled => was_cancelled,
            RunStatus::Failure => history.decisions.iter().any(is_failed),
            status => status == RunStatus::Success,
        };
        assert!(is_as_decided, "cancelled: {was_cancelled}, {report:?}");
    }
}

/// What happened to the order of `arrival`, for the reader of a failure.
fn story(history: &History, arrival: &Arrival) -> String {
    let order_of = |call: &Value| (call["tool"].clone(), call["arguments"]["order"].clone());
    let is_about_it = |call: &Value| order_of(call) == order_of(&arrival.call);
    let mut lines = Vec::new();
    for Arrival { number, address, call, fate, .. } in &history.arrivals {
        let line = format!("call {number} at address {address}: {call}, {fate:?}");
        lines.extend(is_about_it(call).then_some(line));
    }
    for Decision { run, word, call, address, calls_before } in &history.decisions {
        let line = format!("before call {calls_before}: {word} {call} at {address:?}, in {run}");
        lines.extend(is_about_it(call).then_some(line));
    }
    for (message, run) in history.messages.iter().zip(&history.runs) {
        if message.calls.iter().any(is_about_it) {
            let unknown = json!(unknown_calls(&run.report));
            lines.push(format!("run {}: {}, unknown: {unknown}", message.run, run.report.status));
            lines.extend(tool_steps(&run.steps).map(|step| format!("  {}", json!(step))));
        }
    }
    lines.join("\n")
}
