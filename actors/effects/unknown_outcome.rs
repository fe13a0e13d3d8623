//! Asking a person about a call that may or may not have had its effect.

use std::time::Duration;

use serde_json::Value;

use super::{Effects, Question};
use crate::failure::Failure;
use crate::policy::input::{APPROVE, Answer, InputKind, InputTopic, Risk};

/// Guessing at an unknown outcome is worse than waiting long for someone who can find out.
const TIME_TO_ANSWER: Duration = Duration::from_secs(30 * 24 * 3600);

/// The call that a question is about.
pub(crate) struct Subject {
    /// As a sentence begins with it, such as "Tool 'refund'".
    pub name: String,
    /// The question's `context`.
    pub context: Value,
}

/// What a person says about a call that was interrupted.
pub(super) enum Resolution {
    SendAgain,
    /// It did happen, with this result.
    Done(String),
}

impl Effects {
    /// Asks what became of the step `step`, which was sent `sends` times and has no outcome.
    pub(super) async fn ask_about_interrupted(
        &self,
        step: &str,
        sends: u32,
        Subject { name, context }: Subject,
    ) -> Result<Resolution, Failure> {
        let unknown = format!("{name} was interrupted: outcome unknown");
        let prompt = format!(
            "{unknown}. Check whether it ran or is still running, then answer retry, done (the \
             answer's text is its result) or fail."
        );
        let question = Question {
            topic: Some(InputTopic::UnknownOutcome),
            options: ["retry", "done", "fail"].map(String::from).into(),
            context,
            ..Question::new(InputKind::Choice, Risk::High, prompt, TIME_TO_ANSWER)
        };
        let asking = self.ask(format!("{step}.unknown.{}.{sends}", self.attempt), question);
        let answer = self.pause_timeout_during(asking).await?.map(|answered| answered.answer);
        let Answer { decision, text, .. } = answer.unwrap_or_default();
        match decision.as_str() {
            "retry" => Ok(Resolution::SendAgain),
            "done" => Ok(Resolution::Done(text.unwrap_or_default())),
            _ => Err(Failure::fatal(unknown)),
        }
    }

    /// Asks for approval of the step `step`, which might repeat an earlier one for the reason `why`.
    pub(super) async fn ask_before_repeating(
        &self,
        step: &str,
        Subject { name, context }: Subject,
        why: &str,
    ) -> Result<(), Failure> {
        let prompt = format!("{name} wants to run, and {why}. Approve or reject.");
        let question = Question::new(InputKind::Approval, Risk::High, prompt, TIME_TO_ANSWER);
        let asking = self.ask(format!("{step}.doubt"), Question { context, ..question });
        match self.pause_timeout_during(asking).await? {
            Some(answered) if answered.answer.decision == APPROVE => Ok(()),
            _ => Err(Failure::refused(format_args!("{name} was not approved"))),
        }
    }
}
