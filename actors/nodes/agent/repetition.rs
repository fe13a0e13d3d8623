//! Stopping a model that keeps making the same call.

use serde_json::Value;

use super::call::PlannedCall;
use crate::llm::Parts;

const MOST_IN_A_ROW: usize = 3;

/// The latest call of a tool that is marked as acting, if no other call has come since.
#[derive(Default)]
pub(super) struct Repetition(Option<Latest>);

struct Latest {
    tool: String,
    arguments: Value,
    result: Parts,
    /// How often in a row it has been made with this result.
    times: usize,
}

impl Latest {
    fn is_repeated_by(&self, call: &PlannedCall<'_>) -> bool {
        self.tool == call.tool && self.arguments == call.arguments
    }
}

impl Repetition {
    /// What to tell the model, if `call` is one too many.
    pub(super) fn objection_to(&self, call: &PlannedCall<'_>) -> Option<String> {
        self.0
            .as_ref()
            .filter(|latest| latest.times >= MOST_IN_A_ROW && latest.is_repeated_by(call))?;
        Some(format!(
            "Tool '{}' was not called again: the same call has just been made {MOST_IN_A_ROW} times, \
             with the same result each time",
            call.tool
        ))
    }

    pub(super) fn note(&mut self, call: &PlannedCall<'_>, result: &Parts) {
        match &mut self.0 {
            Some(latest) if latest.is_repeated_by(call) && latest.result == *result => {
                latest.times += 1
            }
            latest => {
                *latest = call.is_marked_as_acting().then(|| Latest {
                    tool: call.tool.into(),
                    arguments: call.arguments.clone(),
                    result: result.clone(),
                    times: 1,
                });
            }
        }
    }
}
