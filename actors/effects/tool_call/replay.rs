//! A tool call in a replay. It meets the rules, approvals and budgets, and is never sent.

use super::OpenCall;
use crate::actors::effects::ToolResponse;
use crate::actors::effects::step::OpenStep;
use crate::failure::Failure;
use crate::policy::calls::CallState;

type Outcome = Result<ToolResponse, Failure>;

impl OpenCall<'_> {
    /// The recorded outcome, if it was due to other runs or to the server. A replay meets neither.
    pub(super) fn replay_forestalled(&self, step: &OpenStep<'_>) -> Option<Outcome> {
        let replayed = self.effects.replayed()?;
        let earlier = replayed.forestalled_call(
            &self.place(),
            self.call.tool,
            &step.request()["arguments"],
        )?;
        self.state.set(match &earlier.failure {
            Some(_) if !earlier.has_outside_outcome() => CallState::Refused,
            _ => CallState::NotSent,
        });
        Some(step.reuse(&earlier))
    }

    /// What stands for sending the call. `None` outside a replay, and for a sub-agent, which does run.
    pub(super) fn replay_send(&self, step: &OpenStep<'_>) -> Option<Outcome> {
        let replayed = self.effects.replayed().filter(|_| !self.call.source.starts_sub_agents())?;
        let sent = self.effects.masked(self.arguments().clone());
        let earlier =
            replayed.call(&self.place(), self.call.tool, &step.request()["arguments"], &sent);
        self.state.set(earlier.as_ref().map_or(CallState::NotSent, |(_, state)| *state));
        Some(earlier.and_then(|(earlier, _)| step.reuse(&earlier)))
    }
}
