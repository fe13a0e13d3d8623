//! Applying the [rules on repeats](crate::policy::calls) to a call that is about to be made.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::OpenCall;
use crate::actors::effects::step::OpenStep;
use crate::actors::effects::{ToolReply, ToolResponse};
use crate::failure::Failure;
use crate::mcp::ToolResult;
use crate::policy::calls::{
    CallFacts, CallState, EarlierCall, Relation, Review, Verdict, Warnings, judge,
};
use crate::timestamp::Timestamp;

const FIRST_WAIT_FOR_KEY: Duration = Duration::from_millis(20);
const LONGEST_WAIT_FOR_KEY: Duration = Duration::from_secs(1);

/// What the rules on repeats say about a call that is not refused.
pub(super) enum Admission {
    Proceed(Notes),
    /// It has been made before, and this is what there is to tell.
    AlreadyMade(ToolResponse),
}

/// [`Warnings`], in the form that a question needs.
#[derive(Default)]
pub(super) struct Notes {
    /// The calls that this one may repeat, and what a yes would mean for each.
    pub may_repeat: Vec<(String, Review)>,
    /// The sentences that the question begins with.
    pub warning: String,
    /// For the question's `context.earlier`.
    pub earlier: Vec<Value>,
}

impl OpenCall<'_> {
    /// Whether an earlier call or a person may have a say in this call.
    pub(super) fn may_be_held_up(&self) -> bool {
        self.is_shared()
            || !self.call.approval_rules.is_empty()
            || self.has_been_put_to_a_person()
            || (!self.reads()
                && (self.effects.run.calls.may_hold_up_a_call()
                    || self.effects.retried().is_some()))
    }

    /// Takes the call through the rules on repeats and its approval. Returns the response of an
    /// earlier call, if that is to stand for this one.
    pub(super) async fn clear(
        &self,
        step: &OpenStep<'_>,
        encoded: &str,
        after_a_halt: bool,
    ) -> Result<Option<ToolResponse>, Failure> {
        let tool = self.call.tool;
        let rule = self.matching_rule().await;
        let was_asked = self.has_been_put_to_a_person();
        if after_a_halt && rule.is_none() && !was_asked && !self.is_marked_read_only().await {
            return Err(Failure::refused(format_args!(
                "Tool '{tool}' was not called, because an earlier call of the same reply was not \
                 approved or has an unknown outcome"
            )));
        }
        // A call that has been put to a person has passed the rules already.
        let notes =
            if was_asked { Admission::Proceed(Notes::default()) } else { self.admit().await? };
        let notes = match notes {
            Admission::Proceed(notes) => notes,
            Admission::AlreadyMade(response) => return Ok(Some(response)),
        };
        if rule.is_none() && notes.may_repeat.is_empty() && !was_asked {
            return Ok(None);
        }
        let warned_of = self.wait_for_approval(step, rule, notes, encoded).await?;

        // A call holds no `once` key while it waits, and a correction makes it another call.
        if self.once().is_none() && self.corrected.get().is_none() {
            return Ok(None);
        }
        let is_known = |(id, review): &(String, Review)| {
            *review != Review::Repeated || warned_of.iter().any(|(known, _)| known == id)
        };
        match self.admit().await? {
            Admission::AlreadyMade(response) => Ok(Some(response)),
            Admission::Proceed(notes) if notes.may_repeat.iter().all(is_known) => Ok(None),
            Admission::Proceed(Notes { warning, .. }) => {
                self.state.set(CallState::Refused);
                Err(Failure::refused(format_args!(
                    "Tool '{tool}' was not called: it may repeat a call that its approval did not \
                     mention. {warning}Call it again to have a person decide."
                )))
            }
        }
    }

    /// As [`OpenCall::try_to_admit`], but waits while a call with the same `once` key is in flight.
    async fn admit(&self) -> Result<Admission, Failure> {
        let effects = self.effects;
        let mut wait = FIRST_WAIT_FOR_KEY;
        loop {
            if let Some(admission) = self.try_to_admit().await? {
                return Ok(admission);
            }
            // Two calls that have seen each other both step back, and try again at different times.
            let percent = 50 + (crate::random::u64() % 100) as u32;
            let waiting = effects.pause_timeout_during(tokio::time::sleep(wait * percent / 100));
            effects.release_permit_during(waiting).await;
            wait = LONGEST_WAIT_FOR_KEY.min(wait * 2);
        }
    }

    /// Records the call as proposed, and judges it by the calls that came before. `None` if a call
    /// with the same `once` key is in flight.
    pub(super) async fn try_to_admit(&self) -> Result<Option<Admission>, Failure> {
        let effects = self.effects;
        if !self.state.get().was_sent() {
            self.state.set(CallState::Proposed);
        }
        let facts = self.facts().clone();
        let mut earlier = effects.run.calls.bearing_on(&facts, &effects.path);
        earlier.extend(effects.retried().into_iter().flat_map(|it| it.bearing_on(facts.place())));
        if self.is_shared() {
            let adding = effects.services().store.backend().add_call(self.write(None, None));
            let mut stored = effects.pause_timeout_during(adding).await?;
            stored.retain(|it| {
                earlier.iter().all(|known| known.record.facts.id != it.record.facts.id)
            });
            earlier.splice(..0, stored);
        }
        let now = Timestamp::now();
        let verdict = judge(&facts, self.call.idempotent, &earlier, now);
        let is_free = matches!(&verdict, Verdict::Proceed(it) if it.may_repeat.is_empty());
        if !is_free && self.once().is_none() && self.is_marked_read_only().await {
            return Ok(Some(Admission::Proceed(Notes::default())));
        }
        match verdict {
            Verdict::Proceed(warnings) => {
                Ok(Some(Admission::Proceed(notes(&facts, &warnings, now))))
            }
            Verdict::AlreadyMade(call) => {
                self.store_state(CallState::NotSent);
                Ok(Some(Admission::AlreadyMade(self.response_from(call))))
            }
            Verdict::UnderWay(call) => {
                self.store_state(CallState::Refused);
                Err(self.refusal_for(call))
            }
            Verdict::Wait => {
                self.store_state(CallState::NotSent);
                Ok(None)
            }
        }
    }

    fn refusal_for(&self, other: &EarlierCall) -> Failure {
        let how_far = match other.record.facts.state {
            CallState::AwaitingApproval => "is already waiting for approval",
            _ => "is already under way",
        };
        let tool = self.call.tool;
        Failure::refused(format_args!(
            "Tool '{tool}' was not called again: an equal call {how_far} in this conversation"
        ))
    }

    /// One caller is never shown the result of another's call.
    fn response_from(&self, earlier: &EarlierCall) -> ToolResponse {
        let record = &earlier.record;
        let is_own = earlier.relation == Relation::FailedNode
            || record.facts.caller == self.effects.run.caller;
        let result = record.text.as_ref().and_then(|text| text.result.as_ref()).filter(|_| is_own);
        let made = "This call was already made, and was not sent again.";
        let (reply, note) = match result.and_then(|result| ToolResponse::deserialize(result).ok()) {
            Some(ToolResponse { reply, note: Some(own), corrected_arguments: Some(_), .. }) => {
                (reply, format!("{made} {own}. Its result was:"))
            }
            Some(response) => (response.reply, format!("{made} Its result was:")),
            None => (ToolReply::new(self.call.tool, ToolResult::of(made.into())), made.into()),
        };
        ToolResponse { note: Some(note), is_of_earlier_call: true, ..reply.into() }
    }
}

fn notes(call: &CallFacts, warnings: &Warnings<'_>, now: Timestamp) -> Notes {
    let Warnings { may_repeat, equal } = warnings;
    let has = |state| may_repeat.iter().any(|other| other.state(now) == state);
    let sentences = [
        (has(CallState::Unknown), "The outcome of an earlier call to this tool is unknown. "),
        (
            has(CallState::Raised),
            "An equal call returned an error, and may have had its effect first. ",
        ),
        (
            may_repeat.iter().any(|other| other.relation == Relation::FailedNode),
            "An earlier node has already called this tool, and then failed. ",
        ),
        (
            may_repeat.iter().any(|other| other.relation == Relation::Retried),
            "The run that this one retries has already called this tool. ",
        ),
        (
            may_repeat.iter().any(|other| call.has_other_settings_than(&other.record.facts)),
            "A call with this once key was already made, but with other headers, variables or parts of the address. ",
        ),
        (
            equal.iter().any(|it| !may_repeat.contains(it)),
            "An equal call was made earlier in this conversation. ",
        ),
    ];
    // The calls of other conversations are not this question's to show.
    let others = may_repeat.iter().filter(|it| !equal.contains(it) && it.relation != Relation::Key);
    let describe = |other: &&EarlierCall| {
        let facts = &other.record.facts;
        json!({ "runId": facts.run, "state": other.state(now), "at": facts.at })
    };
    Notes {
        may_repeat: may_repeat
            .iter()
            .map(|it| (it.record.facts.id.clone(), call.review_of(it)))
            .collect(),
        warning: sentences
            .into_iter()
            .filter_map(|(applies, text)| applies.then_some(text))
            .collect(),
        earlier: equal.iter().chain(others).map(describe).collect(),
    }
}
