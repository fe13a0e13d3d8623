//! Listing, following and answering the questions that runs put to people.

use std::collections::{HashSet, VecDeque};
use std::fmt;

use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;

use super::{Run, Runtime};
use crate::actors::effects::Listen;
use crate::actors::error::Error;
use crate::policy::approval::corrected;
use crate::policy::calls::CallRecord;
use crate::policy::input::{Answer, AnswerError, InputRequest, Responder};
use crate::report::{InputRecord, InputStatus};
use crate::store::{Input, InputState};
use crate::timestamp::Timestamp;

impl Runtime {
    /// The open questions, oldest first. With a shared store, those of other processes too.
    ///
    /// # Errors
    ///
    /// [`Error::Store`] if the store fails.
    pub async fn inputs(&self) -> Result<Vec<InputRequest>, Error> {
        Ok(self.engine().store().open_inputs(None, Timestamp::now()).await?)
    }

    /// One question, also after it was answered or has expired.
    ///
    /// # Errors
    ///
    /// [`Error::Answer`] if there is no such question, and [`Error::Store`] if the store fails.
    pub async fn input(&self, id: &str) -> Result<InputRequest, Error> {
        Ok(self.input_record(id).await?.request)
    }

    /// One question, with what became of it.
    ///
    /// # Errors
    ///
    /// As [`Runtime::input`].
    pub async fn input_record(&self, id: &str) -> Result<InputRecord, Error> {
        let asked = self.engine().store().input(id).await?;
        Ok(self.describe_input(asked.ok_or_else(|| AnswerError::Unknown(id.into()))?))
    }

    /// All the questions of a stored run, oldest first, with what became of each.
    ///
    /// # Errors
    ///
    /// [`Error::Store`] if the store fails.
    pub async fn input_records(&self, run: &str) -> Result<Vec<InputRecord>, Error> {
        let asked = self.engine().store().inputs_of(run).await?;
        Ok(asked.into_iter().map(|input| self.describe_input(input)).collect())
    }

    /// The questions that are open now, and then each new one that this process asks.
    pub fn subscribe_inputs(&self) -> InputSubscription {
        let runtime = self.clone();
        let new = self.services().questions.subscribe();
        InputSubscription { runtime, new, listed: None, seen: HashSet::new() }
    }

    /// Answers a question. The first valid answer wins, and is stored by the time this returns.
    ///
    /// The run goes on by itself. The handle follows it from the answer on, and is `None` for a
    /// question from a spawned node.
    ///
    /// # Errors
    ///
    /// [`Error::Answer`] if the question is unknown or closed, if `responder` may not answer it, or
    /// if the answer does not fit it. [`Error::Store`] if the store fails.
    /// [`Error::ShutDown`] after a shutdown.
    pub async fn answer(
        &self,
        input: &str,
        answer: impl Into<Answer>,
        responder: &Responder,
    ) -> Result<Option<Run>, Error> {
        self.answer_with(input, answer, responder, Listen::default()).await
    }

    /// As [`Runtime::answer`], with a handle that gets only the events that `listen` picks.
    ///
    /// # Errors
    ///
    /// As [`Runtime::answer`].
    pub async fn answer_with(
        &self,
        input: &str,
        answer: impl Into<Answer>,
        responder: &Responder,
        listen: Listen,
    ) -> Result<Option<Run>, Error> {
        let engine = self.running()?;
        let answer = answer.into();
        let unknown = || AnswerError::Unknown(input.into());
        let asked = engine.store().input(input).await?.ok_or_else(unknown)?;
        still_open(&asked.state)?;
        let answered = asked.request.accept(answer, responder, Timestamp::now())?;
        self.check_correction(&asked.request, &answered.answer).await?;
        let run = self.follow(&asked.request.run_id, listen).await?;
        let closing = engine.services.questions.close(
            input,
            InputState::Answered(answered.into()),
            Vec::new(),
        );
        let (state, won) = closing.await.map_err(|_| Error::ShutDown)??.ok_or_else(unknown)?;
        if !won {
            still_open(&state)?;
        }
        log::info!("run {}: question {input} is answered", asked.request.run_id);
        Ok(run.inspect(|run| run.go_on_after(input)))
    }

    fn describe_input(&self, Input { request, state }: Input) -> InputRecord {
        let (status, answered) = match state {
            InputState::Open if Timestamp::now() < request.expires_at => (InputStatus::Open, None),
            // The store marks it only once its run is resumed.
            InputState::Open | InputState::Expired => (InputStatus::Expired, None),
            InputState::Withdrawn => (InputStatus::Withdrawn, None),
            InputState::Answered(answered) => (InputStatus::Answered, Some(answered)),
        };
        let (answer, responder) = answered.map(|it| (self.masked(it.answer), it.responder)).unzip();
        InputRecord { request, status, answer, responder }
    }

    /// `answer` as the journal has it, without the secrets that a person typed into it.
    fn masked(&self, answer: Answer) -> Answer {
        let value = self.services().config.secrets.masked(serde_json::json!(answer));
        serde_json::from_value(value).unwrap_or_default()
    }

    /// Checks corrected arguments by the rules that are stored with the call's record.
    async fn check_correction(&self, request: &InputRequest, answer: &Answer) -> Result<(), Error> {
        let Some(((tool, asked), correction)) =
            request.call_to_approve().zip(answer.arguments.as_ref())
        else {
            return Ok(());
        };
        let calls = self.engine().store().calls(&request.run_id).await?;
        let is_its = |it: &CallRecord| {
            it.facts.approval.as_ref().is_some_and(|it| it.question == request.id)
        };
        let rules = calls
            .into_iter()
            .map(|call| call.record)
            .find(is_its)
            .and_then(|it| it.text?.correction);
        let rules =
            rules.ok_or_else(|| AnswerError::Invalid("this call cannot be corrected".into()))?;
        let settings = &self.services().config.settings;
        let checked = rules.check(tool, &corrected(asked, correction), &request.audience, settings);
        Ok(checked.map_err(AnswerError::Invalid)?)
    }
}

fn still_open(state: &InputState) -> Result<(), AnswerError> {
    match state {
        InputState::Open => Ok(()),
        InputState::Answered(_) => Err(AnswerError::Closed("has already been answered")),
        InputState::Expired => Err(AnswerError::Closed("has expired")),
        InputState::Withdrawn => Err(AnswerError::Closed("has been withdrawn")),
    }
}

/// A feed of open questions, from [`Runtime::subscribe_inputs`].
///
/// It misses none that is still open. A reader that falls far behind may get one twice.
pub struct InputSubscription {
    runtime: Runtime,
    new: Receiver<InputRequest>,
    /// What was open at the last listing and is not yet handed out.
    listed: Option<VecDeque<InputRequest>>,
    seen: HashSet<String>,
}

impl InputSubscription {
    /// The next question.
    ///
    /// # Errors
    ///
    /// [`Error::ShutDown`] after a shutdown, and [`Error::Store`] if the store fails.
    pub async fn next(&mut self) -> Result<InputRequest, Error> {
        loop {
            if self.listed.is_none() {
                let mut open = self.runtime.inputs().await?;
                let now_open = open.iter().map(|input| input.id.clone()).collect();
                let seen = std::mem::replace(&mut self.seen, now_open);
                open.retain(|input| !seen.contains(&input.id));
                self.listed = Some(open.into());
            }
            if let Some(input) = self.listed.as_mut().and_then(VecDeque::pop_front) {
                return Ok(input);
            }
            let received = tokio::select! {
                received = self.new.recv() => received,
                () = self.runtime.services().shutdown.requested.cancelled() => Err(RecvError::Closed),
            };
            match received {
                Ok(input) if self.seen.contains(&input.id) => {}
                Ok(input) => return Ok(input),
                Err(RecvError::Lagged(_)) => self.listed = None,
                Err(RecvError::Closed) => return Err(Error::ShutDown),
            }
        }
    }
}

impl fmt::Debug for InputSubscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InputSubscription").finish_non_exhaustive()
    }
}
