//! Putting a question to a person, and waiting for the answer.

use std::fmt;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::step::OpenStep;
use super::{Effects, Event, Services};
use crate::digest;
use crate::failure::Failure;
use crate::notice::Notice;
use crate::policy::input::{Answered, InputKind, InputRequest, InputTopic, Risk, RouteTier};
use crate::report::{Step, StepKind};
use crate::store::{Input, InputState, json};
use crate::timestamp::Timestamp;
use crate::usage::Usage;

const DEFAULT_ROUTE: &str = "default";

pub(crate) struct Question {
    pub topic: Option<InputTopic>,
    pub kind: InputKind,
    pub risk: Risk,
    pub prompt: String,
    pub options: Vec<String>,
    pub context: Value,
    pub audience: Vec<String>,
    pub route: Option<String>,
    pub ttl: Duration,
    /// True for a server's form: its tool call stays open until the answer comes, so the run has to
    /// stay in memory.
    pub keeps_call_open: bool,
    /// Its text comes from templates, which may read differently in another process.
    pub is_templated: bool,
    /// Whether a retry may take the answer that the same question got before.
    pub reuses_answer: bool,
}

impl Question {
    pub(crate) fn new(kind: InputKind, risk: Risk, prompt: String, ttl: Duration) -> Self {
        Self {
            topic: None,
            kind,
            risk,
            prompt,
            options: Vec::new(),
            context: json!({}),
            audience: Vec::new(),
            route: None,
            ttl,
            keeps_call_open: false,
            is_templated: false,
            reuses_answer: false,
        }
    }
}

/// Answers questions in place of people. A script implements it.
pub(crate) trait AnswerSource {
    /// `None` means that nobody answered in time.
    fn answer(&self, question: InputRequest) -> Result<Option<Answered>, Failure>;
}

/// Withdraws a question if its node stops waiting, unless a resumed run will wait for it again.
struct WithdrawOnDrop<'a> {
    effects: &'a Effects,
    id: &'a str,
    should_withdraw: bool,
    keeps_call_open: bool,
}

impl Drop for WithdrawOnDrop<'_> {
    fn drop(&mut self) {
        let questions = &self.effects.services().questions;
        questions.unwatch(self.id);
        if self.should_withdraw && (self.keeps_call_open || !self.effects.is_suspended()) {
            questions.withdraw(self.id);
        }
    }
}

impl Effects {
    /// Asks, as the step `name`. `None` means that nobody answered in time.
    ///
    /// The question's id comes from the run and the step. A resumed run therefore finds the same
    /// question in the store, with its answer if it has one by then.
    pub(crate) async fn ask(
        &self,
        name: impl fmt::Display,
        question: Question,
    ) -> Result<Option<Answered>, Failure> {
        let journaled = || json!({ "prompt": question.prompt, "options": question.options });
        let take = async |step: &OpenStep<'_>| {
            let request = self.input_request(&name, &question)?;
            if let Some(replayed) = self.replayed() {
                let place = self.place(StepKind::Question, &name);
                let earlier = replayed.answer(&place, &request, &step.request())?;
                return step.reuse(&earlier);
            }
            if question.reuses_answer
                && let Some(earlier) = self.earlier_answer(&name, step, &request).await?
            {
                return step.reuse(earlier);
            }
            if question.is_templated && self.run.was_resumed() {
                self.check_same_as_stored(&request).await?;
            }
            if let Some(substitute) = &self.run.substitutes.answers {
                return substitute.answer(request);
            }
            let waiting = self.wait_for_answer(request, question.keeps_call_open);
            match self.release_permit_during(waiting).await? {
                InputState::Answered(answered) => Ok(Some(*answered)),
                // A cancel withdraws a run's questions, and must not pass for a person's silence.
                // The store refuses a cancelled run's intent, which stops the run.
                InputState::Withdrawn => {
                    step.unbudgeted().record_intent(Usage::default()).await.map(|_| None)
                }
                InputState::Open | InputState::Expired => Ok(None),
            }
        };
        let _set_aside = question.keeps_call_open.then(|| self.act.set_aside());
        // Questions are rare, so their state is boxed to keep the future of every call small.
        Box::pin(self.step(StepKind::Question, &name, journaled, take)).await
    }

    /// A person answered the question as it was stored. If it reads differently now, the run is left
    /// for a process in which it reads as before.
    async fn check_same_as_stored(&self, now: &InputRequest) -> Result<(), Failure> {
        let stored = self.services().store.backend().input(&now.id).await?;
        let Some(Input { request: was, .. }) = stored else { return Ok(()) };
        if reads_the_same(&was, now) {
            return Ok(());
        }
        let why = "its question reads differently in this process, so an answer does not hold here";
        Err(Failure::paused(format_args!("node '{}': {why}", self.node_id())))
    }

    /// The step of the retried run in which this very question was put to the same people.
    async fn earlier_answer(
        &self,
        name: impl fmt::Display,
        step: &OpenStep<'_>,
        now: &InputRequest,
    ) -> Result<Option<&Step>, Failure> {
        let Some(retried) = self.retried() else { return Ok(None) };
        let place = self.place(StepKind::Question, name);
        let Some(earlier) = retried.finished_at(&place) else { return Ok(None) };
        // The journal has only a part of the question. Of silence and of a script's answer, that is all.
        let answered = earlier.output.as_ref().map(|it| json::parse::<Answered>(it.get()));
        let Some(Ok(answered)) = answered.filter(|_| self.run.substitutes.answers.is_none()) else {
            return Ok(retried.finished_step(&place, &step.request()));
        };
        let store = self.services().store.backend();
        // Once this run has asked, only the new answer counts.
        if store.input(&now.id).await?.is_some() {
            return Ok(None);
        }
        let was = store.input(&answered.request_id).await?;
        let is_the_same =
            |was: &Input| reads_the_same(&was.request, now) && was.request.audience == now.audience;
        Ok(was.filter(is_the_same).map(|_| earlier))
    }

    /// Opens the question that [`Effects::ask`] will wait for later.
    pub(super) async fn open_question(
        &self,
        name: &str,
        question: &Question,
    ) -> Result<(), Failure> {
        self.store_question(self.input_request(name, question)?).await.map(drop)
    }

    pub(super) fn input_request(
        &self,
        name: impl fmt::Display,
        question: &Question,
    ) -> Result<InputRequest, Failure> {
        let routes = &self.config().settings.input.routes;
        let tiers = match &question.route {
            None => routes.get(DEFAULT_ROUTE),
            Some(name) => Some(routes.get(name).ok_or_else(|| {
                Failure::invalid(format_args!("route '{name}' is not in input.routes"))
            })?),
        };
        // The node's time limits become part of the deadline, since a parked run has no timers.
        let time_left = self.clock.time_left().unwrap_or(Duration::MAX);
        let created_at = Timestamp::now();
        let latest = created_at.after(question.ttl.min(time_left));
        let mut until = created_at;
        let route = Vec::from_iter(tiers.into_iter().flatten().map(|tier| {
            until = tier.timeout.map_or(latest, |timeout| until.after(timeout).min(latest));
            RouteTier { responders: tier.responders.clone(), until }
        }));
        let step = self.step_key(StepKind::Question, name);
        Ok(InputRequest {
            id: digest::short(&[&self.run.id, &step]),
            run_id: self.run.id.to_string(),
            workflow_id: self.run.names.workflow.clone(),
            caller: Some(self.run.caller.clone()).filter(|caller| !caller.is_empty()),
            tag: self.run.tag.clone(),
            node_id: self.node_id().into(),
            step: Some(step),
            topic: question.topic,
            kind: question.kind,
            risk: question.risk,
            prompt: question.prompt.clone(),
            options: question.options.clone(),
            context: question.context.clone(),
            audience: question.audience.clone(),
            expires_at: route.last().map_or(latest, |tier| tier.until),
            route,
            created_at,
        })
    }

    pub(super) async fn wait_for_answer(
        &self,
        request: InputRequest,
        keeps_call_open: bool,
    ) -> Result<InputState, Failure> {
        let id = request.id.clone();
        // Watching starts before the question is stored, so that no answer can be missed.
        let closed = self.services().questions.watch(&id);
        let mut guard =
            WithdrawOnDrop { effects: self, id: &id, should_withdraw: true, keeps_call_open };
        let state = self.store_and_wait(request, keeps_call_open, closed).await;
        // If the store failed, a stored run is resumed later and still needs its question.
        guard.should_withdraw = state.is_err() && self.run.journal.is_none();
        state
    }

    /// Returns the question as it is stored, and announces it if it is new.
    async fn store_question(&self, request: InputRequest) -> Result<Input, Failure> {
        let services = self.services();
        let store = services.store.backend();
        let asked_at = request.created_at;
        let notice = Notice::question_opened(&self.run.names.workflow, &request);
        let input = store.open_input_with(request, services.outbox.entries(&notice)).await?;
        let is_new = input.request.created_at == asked_at
            && self.opened.borrow_mut().insert(input.request.id.clone());
        if is_new && input.state == InputState::Open && Timestamp::now() < input.request.expires_at
        {
            self.emit(|source| Event::Input { source, input: Box::new(input.request.clone()) });
            services.questions.announce(input.request.clone());
            services.outbox.announce(&notice);
        }
        Ok(input)
    }

    async fn store_and_wait(
        &self,
        request: InputRequest,
        keeps_call_open: bool,
        closed: oneshot::Receiver<InputState>,
    ) -> Result<InputState, Failure> {
        let Input { request, mut state } = self.store_question(request).await?;
        let time_left = request.expires_at.since(Timestamp::now());
        if state == InputState::Open && !time_left.is_zero() {
            let waiting = self.run.activity.wait(&request.id, keeps_call_open);
            let closed = tokio::time::timeout(time_left, closed).await;
            waiting.end().await;
            if let Ok(closed) = closed {
                state = closed.map_err(|_| Failure::shut_down())?;
            }
        }
        if state == InputState::Open {
            state = self.services().expire(&self.run.names.workflow, &request).await?;
        }
        Ok(state)
    }
}

impl Services {
    /// Closes a question whose time is up, and gives its state: an answer may have come first.
    pub(crate) async fn expire(
        &self,
        workflow: &str,
        request: &InputRequest,
    ) -> Result<InputState, Failure> {
        let Self { questions, outbox, .. } = self;
        let notice = Notice::question_expired(workflow, request);
        let closing = questions.close(&request.id, InputState::Expired, outbox.entries(&notice));
        let closed = closing.await.map_err(|_| Failure::shut_down())??;
        if let Some((_, true)) = closed {
            outbox.announce(&notice);
        }
        Ok(closed.map_or(InputState::Expired, |(state, _)| state))
    }
}

fn reads_the_same(a: &InputRequest, b: &InputRequest) -> bool {
    (&a.prompt, &a.options, &a.context) == (&b.prompt, &b.options, &b.context)
}
