//! A tool call in a run that builds on an [earlier one](crate::actors::effects::EarlierRun).

use serde_json::{Value, json};

use super::{JournaledCall, OpenCall};
use crate::policy::calls::{CallState, Review};
use crate::report::{Step, StepKind};

impl OpenCall<'_> {
    /// The retried run's step whose outcome stands for this call. An act is reused wherever it is met
    /// at its place, and a read only while the message has done nothing new.
    pub(super) fn step_to_reuse(&self) -> Option<&Step> {
        let retried = self.effects.retried()?;
        let place = self.place();
        let earlier = retried.finished_step(&place, &self.request())?;
        let is_an_act = retried.call_at(&place).is_some_and(|call| !call.facts.read_only);
        (is_an_act || self.effects.retraced().is_some()).then_some(earlier)
    }

    pub(super) fn may_reuse_an_outcome(&self) -> bool {
        self.effects.retried().is_some_and(|retried| retried.has_outcome_of_call(&self.place()))
    }

    /// An approval holds for one send, to one server.
    pub(super) fn may_reuse_approval(&self) -> bool {
        let earlier = self.effects.retried().and_then(|retried| retried.call_at(&self.place()));
        earlier.is_some_and(|call| {
            !call.facts.state.was_sent() && call.facts.server == self.facts().server
        })
    }

    /// A call that a retry sends again keeps the key that it was first sent with.
    pub(super) fn idempotency_key(&self) -> String {
        let Self { effects, call, .. } = self;
        match effects.retried().and_then(|it| it.equal_step(&self.place(), &self.request())) {
            Some(earlier) => effects.key_in_run(&earlier.run, call.step),
            None => effects.idempotency_key(call.step),
        }
    }

    /// Notes what the call, which has ended, means for the earlier run. A resumed run comes here for
    /// the calls in its journal too, so nothing of this has to be stored.
    pub(super) fn note_in_earlier_run(&self, was_reused: bool) {
        let effects = self.effects;
        if effects.run.earlier.is_none() || effects.replayed().is_some() {
            return;
        }
        let state = self.state.get();
        if !self.reads() && !was_reused {
            effects.baseline().inspect(|baseline| baseline.note_change());
            if state.was_sent() {
                effects.leave_earlier_run();
            }
        }
        let Some(retried) = effects.retried() else { return };
        if was_reused && let Some(state) = retried.pass_call(&self.place(), self.call.tool) {
            self.state.set(state);
        }
        let asked = self.facts.borrow().as_ref().and_then(|facts| facts.approval.clone());
        for (id, if_sent) in asked.into_iter().flat_map(|asked| asked.warns_of) {
            match state {
                _ if state.was_sent() => retried.review(&id, if_sent),
                CallState::Refused => retried.review(&id, Review::Seen),
                _ => {}
            }
        }
    }

    pub(super) fn place(&self) -> String {
        self.effects.place(StepKind::Tool, self.call.step)
    }

    fn request(&self) -> Value {
        let call = JournaledCall { tool: self.call.tool, arguments: self.call.arguments };
        self.effects.masked(json!(call))
    }
}
