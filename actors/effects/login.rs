//! Waiting for a person to log in to an MCP server.
//!
//! A step that finds no login is interrupted, so that the journal has no outcome for it. The run then
//! waits on a question, which a login answers, and takes the step again. The question is no step
//! itself: a resumed run that has its login never comes to it.

use std::time::Duration;

use serde_json::json;

use super::{Effects, Question};
use crate::failure::{Failure, FailureKind, LoginNeeded};
use crate::policy::input::{InputKind, InputTopic, Risk};
use crate::store::InputState;

/// The answer that a login gives.
pub(crate) const RETRY: &str = "retry";
const TIME_TO_LOG_IN: Duration = Duration::from_hours(30 * 24);

impl Effects {
    /// Turns a failure for want of a login into an interruption, if the run can wait for one.
    /// The step that it ends has to be taken [`Effects::with_login`].
    pub(crate) fn interrupt_for_login(&self, failure: Failure) -> Failure {
        let can_wait = self.run.journal.is_some() && self.run.substitutes.answers.is_none();
        let is_awaited = |needed: &LoginNeeded| !self.logins_given_up.borrow().contains(&needed.id);
        if can_wait && failure.login_needed().is_some_and(is_awaited) {
            failure.into_pause()
        } else {
            failure
        }
    }

    /// Takes the step `step` with `take`, and again after each wait for a login.
    pub(crate) async fn with_login<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        step: &str,
        take: impl Fn() -> F,
    ) -> Result<T, Failure> {
        let mut waits = 0;
        loop {
            let failure = match take().await {
                Err(failure) if failure.kind() == FailureKind::Interrupted => failure,
                outcome => return outcome,
            };
            let Some(needed) = failure.login_needed() else { return Err(failure) };
            waits += 1;
            Box::pin(self.wait_for_login(step, waits, needed)).await?;
        }
    }

    async fn wait_for_login(
        &self,
        step: &str,
        number: u32,
        needed: &LoginNeeded,
    ) -> Result<(), Failure> {
        let question = Question {
            topic: Some(InputTopic::Login),
            options: [RETRY, "fail"].map(String::from).into(),
            context: json!({ "url": needed.url, "loginId": needed.id }),
            ..Question::new(InputKind::Choice, Risk::Medium, needed.to_string(), TIME_TO_LOG_IN)
        };
        let wait = async {
            let name = format!("{step}.login.{}.{number}", self.attempt);
            let request = self.input_request(name, &question)?;
            self.release_permit_during(self.wait_for_answer(request, false)).await
        };
        match self.pause_timeout_during(wait).await? {
            InputState::Answered(answered) if answered.answer.decision == RETRY => {}
            _ => self.logins_given_up.borrow_mut().push(needed.id.clone()),
        }
        Ok(())
    }
}
