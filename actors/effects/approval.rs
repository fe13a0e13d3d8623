//! Asking a person to approve a tool call.

use std::time::Duration;

use serde_json::json;

use super::{Effects, Question, ToolCall};
use crate::actors::ids;
use crate::failure::Failure;
use crate::policy::input::{APPROVE, InputKind, Risk};
use crate::report::StepKind;

const REPEAT_WARNING: &str = "The outcome of an earlier call to this tool is unknown. ";

/// How the approval of a call is asked for.
pub(crate) struct Approval {
    pub signal: String,
    pub timeout: Duration,
    /// `requireApproval` has placeholders, so another process might not require this approval.
    pub is_conditional: bool,
    /// An earlier call of the tool may have gone through, which the question has to say.
    pub may_repeat: bool,
}

impl Approval {
    pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);
}

impl Default for Approval {
    fn default() -> Self {
        Self {
            signal: APPROVE.into(),
            timeout: Self::DEFAULT_TIMEOUT,
            is_conditional: false,
            may_repeat: false,
        }
    }
}

impl Effects {
    /// Waits for a person's yes to this very call, if it needs one. `encoded` is its arguments as
    /// they will be sent.
    pub(super) async fn wait_for_approval(
        &self,
        call: &ToolCall<'_>,
        encoded: &str,
    ) -> Result<(), Failure> {
        let ToolCall { step, tool, arguments, .. } = *call;
        // A conditional approval is noted in the journal. It then holds for a process that resumes
        // the run, even if `requireApproval` comes out differently there.
        let note = format!("{step}.gated");
        let approval = match &call.approval {
            Some(approval) => approval,
            None if self.take_recorded::<bool>(StepKind::Custom, &note).is_some() => {
                &Approval::default()
            }
            None => return Ok(()),
        };
        if approval.is_conditional {
            self.record(StepKind::Custom, note, (), true).await?;
        }

        let Approval { signal, timeout, may_repeat, .. } = approval;
        let warning = if *may_repeat { REPEAT_WARNING } else { "" };
        let prompt =
            format!("{warning}Tool '{tool}' wants to run with {encoded}. Approve or reject.");
        let question = Question {
            context: json!({ "signal": signal, "tool": tool, "arguments": arguments }),
            ..Question::new(InputKind::Approval, Risk::High, prompt, *timeout)
        };
        // The call is part of the question's name, so an answer cannot approve any other call.
        let name = format!("{step}.approval.{}", ids::of(&[tool, encoded]));
        match self.ask(name, question).await?.map(|answered| answered.answer) {
            Some(answer) if answer.decision == APPROVE => Ok(()),
            Some(answer) => Err(Failure::refused(format_args!(
                "Tool '{tool}' was rejected: {}",
                answer.text.as_deref().unwrap_or("no reason given")
            ))),
            None => Err(Failure::refused(format_args!(
                "No '{signal}' approval for tool '{tool}' within {} s",
                timeout.as_secs_f64()
            ))),
        }
    }
}
