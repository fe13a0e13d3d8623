//! Keeping a request's own secrets out of the reply, should the server repeat them.

use std::sync::Arc;

use super::{Completion, Delta, Turn};
use crate::secret::{Secret, StreamMasker, redact, redact_json};

/// Shorter keys are not masked. Local servers take dummy keys such as `ollama`, and an answer may
/// well use that word.
const SHORTEST_KEY: usize = 12;

/// Masks one reply, both as it streams and as a whole.
pub(crate) struct Masker {
    secrets: Vec<Secret>,
    text: StreamMasker,
    reasoning: StreamMasker,
}

impl Masker {
    pub(crate) fn new(secrets: &[Secret]) -> Self {
        let keys = secrets.iter().filter(|secret| secret.expose().len() >= SHORTEST_KEY);
        Self {
            secrets: keys.cloned().collect(),
            text: StreamMasker::default(),
            reasoning: StreamMasker::default(),
        }
    }

    pub(crate) fn pass(&mut self, delta: Delta<'_>, on_delta: &mut impl FnMut(Delta<'_>)) {
        let secrets = &self.secrets;
        match delta {
            _ if secrets.is_empty() => on_delta(delta),
            Delta::Text(more) => self.text.push(more, secrets, |safe| on_delta(Delta::Text(safe))),
            Delta::Reasoning(more) => {
                self.reasoning.push(more, secrets, |safe| on_delta(Delta::Reasoning(safe)));
            }
        }
    }

    /// Passes on what was held back, and masks the whole reply.
    pub(crate) fn finish(
        mut self,
        mut completion: Completion,
        on_delta: &mut impl FnMut(Delta<'_>),
    ) -> Completion {
        self.reasoning.finish(|rest| on_delta(Delta::Reasoning(rest)));
        self.text.finish(|rest| on_delta(Delta::Text(rest)));
        if !self.secrets.is_empty() && self.occurs_in(&completion.turn) {
            // Signed reasoning cannot be edited, so it is left out.
            let mut actions = completion.turn.actions().to_vec();
            actions.iter_mut().for_each(|call| redact_json(&mut call.arguments, &self.secrets));
            let content = redact(completion.turn.content(), &self.secrets).into_owned();
            completion.turn = Arc::new(Turn::assistant_with_actions(content, actions));
        }
        completion
    }

    fn occurs_in(&self, turn: &Turn) -> bool {
        if turn.actions().is_empty() && turn.reasoning().is_none() {
            return self.secrets.iter().any(|secret| secret.is_in(turn.content()));
        }
        let whole = serde_json::to_string(turn).unwrap_or_default();
        self.secrets.iter().any(|secret| secret.is_in(&whole))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_masked_wherever_the_stream_is_cut_and_a_stand_in_is_not() {
        let whole = "ollama säys sk-sk-0123456789 sk-01";
        for (at, _) in whole.char_indices() {
            let mut masker = Masker::new(&["sk-0123456789".into(), "ollama".into()]);
            let mut heard = String::new();
            let mut hear = |(Delta::Text(text) | Delta::Reasoning(text)): Delta<'_>| heard += text;
            masker.pass(Delta::Text(&whole[..at]), &mut hear);
            masker.pass(Delta::Text(&whole[at..]), &mut hear);
            let turn = Arc::new(Turn::assistant(whole.into()));
            let usage = Default::default();
            let reply = Completion {
                turn,
                usage,
                finish_reason: "stop".into(),
                model: None,
                bill: Vec::new(),
            };
            let reply = masker.finish(reply, &mut hear);
            assert_eq!(heard, "ollama säys sk-[redacted] sk-01");
            assert_eq!(reply.turn.content(), heard);
        }
    }
}
