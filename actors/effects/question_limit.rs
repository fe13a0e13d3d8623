//! `inputMaxAsks`: the limit on the questions that models and servers ask through one node.

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use super::Effects;
use super::step::OpenStep;
use super::tool_call::JournaledCall;
use crate::failure::Failure;
use crate::policy::budget::Budget;
use crate::report::{Step, StepKind};
use crate::store::InputState;
use crate::timestamp::Timestamp;
use crate::usage::Usage;

/// The tool with which a model asks a person.
pub(crate) const ASK_TOOL: &str = "ask_for_input";
/// The part of a step's name that marks it as a form from a server.
const FORM: &str = "form";

/// The name of the step for a server's form, the `number`th during one send of the call `step`.
pub(crate) fn form_step(step: &str, attempt: u32, send: u32, number: u32) -> String {
    format!("{step}.{FORM}.{attempt}.{send}.{number}")
}

/// How many such questions each node has asked in one run.
#[derive(Default)]
pub(crate) struct QuestionCounts(Mutex<HashMap<String, u32>>);

impl QuestionCounts {
    /// The counts for a resumed run, which will not ask the questions in `journal` again.
    pub(crate) fn from_journal(journal: &[Step]) -> Self {
        let counts = Self::default();
        journal
            .iter()
            .filter(|step| is_counted(step))
            .for_each(|step| _ = counts.add(&step.node_id));
        counts
    }

    /// Gives the new count.
    fn add(&self, node: &str) -> u32 {
        let mut counts = self.0.lock();
        let count = counts.entry(node.into()).or_default();
        *count = count.saturating_add(1);
        *count
    }
}

fn is_counted(step: &Step) -> bool {
    #[derive(Deserialize)]
    struct Request {
        tool: String,
    }
    let name = step.key.rsplit('/').next().unwrap_or_default();
    match step.kind {
        StepKind::Tool => {
            serde_json::from_str(step.request.get()).is_ok_and(|Request { tool }| tool == ASK_TOOL)
        }
        StepKind::Question => name.split('.').any(|part| part == FORM),
        _ => false,
    }
}

impl Effects {
    /// Withdraws the forms that a server opened for the call `step` before this run was killed. Nothing
    /// waits for their answers any more.
    pub(super) async fn withdraw_forms(&self, step: &str) -> Result<(), Failure> {
        let store = self.services().store.backend();
        let prefix = self.step_key(StepKind::Question, format_args!("{step}.{FORM}."));
        for open in store.open_inputs(Some(&self.run.id), Timestamp::now()).await? {
            if open.step.is_some_and(|key| key.starts_with(&prefix)) {
                store.close_input_with(&open.id, InputState::Withdrawn, Vec::new()).await?;
            }
        }
        Ok(())
    }

    /// Counts one more question from this node. The error says that there are more than `most`.
    pub(crate) fn count_question(&self, most: u32) -> Result<(), String> {
        if self.run.question_counts.add(self.node_id()) > most {
            return Err(format!("The node already asked {most} questions in this run"));
        }
        Ok(())
    }

    /// Counts a call of [`ASK_TOOL`] against `budget` and the limit of `most` questions. It fails
    /// with `mistake`, if the model made one, only after it has been counted.
    ///
    /// This is a step apart from the question, so that no budget stays reserved during the wait.
    pub(crate) async fn count_ask_call(
        &self,
        name: &str,
        arguments: &Value,
        budget: Option<Budget>,
        most: u32,
        mistake: Option<&String>,
    ) -> Result<(), Failure> {
        let take = async |step: &OpenStep<'_>| {
            let too_many = self.count_question(most).err();
            step.reserve_one_call(budget.as_ref()).await?.set_spent(Usage::ONE_CALL);
            match too_many.as_ref().or(mistake) {
                Some(why) => Err(Failure::new(why).prefixed(format!("MCP tool {ASK_TOOL} failed"))),
                None => Ok(()),
            }
        };
        self.step(StepKind::Tool, name, || JournaledCall { tool: ASK_TOOL, arguments }, take).await
    }
}
