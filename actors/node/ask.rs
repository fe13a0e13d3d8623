//! Putting a question to a person, and waiting for the answer.

use std::fmt;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{Context, Effect};
use crate::actors::event::Event;
use crate::actors::ids;
use crate::actors::inputs::{Close, Unwatch, Watch};
use crate::failure::{Failure, FailureKind};
use crate::policy::input::{APPROVE, Answer, Answered, InputKind, InputRequest, Risk, RouteTier};
use crate::report::StepKind;
use crate::store::{Input, InputState};
use crate::timestamp::Timestamp;

const DEFAULT_ROUTE: &str = "default";
/// Guessing at an unknown outcome is worse than waiting long for someone who can find out.
const UNKNOWN_OUTCOME_TTL: Duration = Duration::from_secs(30 * 24 * 3600);

pub(crate) struct Question {
    pub kind: InputKind,
    pub risk: Risk,
    pub prompt: String,
    pub options: Vec<String>,
    pub context: Value,
    pub audience: Vec<String>,
    pub route: Option<String>,
    pub ttl: Duration,
    /// A call is open while it waits, so the run has to stay in memory.
    pub holds_a_call: bool,
    /// Its words can come from `env`, and so may differ in the process that takes the answer.
    pub worded_by_the_file: bool,
}

impl Question {
    pub(crate) fn new(kind: InputKind, risk: Risk, prompt: String, ttl: Duration) -> Self {
        let options = Vec::new();
        let audience = Vec::new();
        let context = json!({});
        let route = None;
        let holds_a_call = false;
        let worded_by_the_file = false;
        Self {
            kind,
            risk,
            prompt,
            options,
            context,
            audience,
            route,
            ttl,
            holds_a_call,
            worded_by_the_file,
        }
    }
}

/// What to do about an effect that an earlier process set off.
pub(crate) enum Repeat {
    Again,
    /// It did happen, with this result.
    Done(String),
}

/// Withdraws the question if its asker goes away, unless a resumed run will wait for it again.
struct Asked<'a> {
    cx: &'a Context,
    id: &'a str,
    open: bool,
    holds_a_call: bool,
}

impl Drop for Asked<'_> {
    fn drop(&mut self) {
        let shared = self.cx.shared();
        shared.inputs.do_send(Unwatch(self.id.into()));
        if self.open && (self.holds_a_call || !self.cx.run.is_suspended(shared)) {
            shared.inputs.do_send(Close(self.id.into(), InputState::Withdrawn));
        }
    }
}

impl Context {
    /// Asks, as the step `name`. `None` means that nobody answered in time.
    pub(crate) async fn ask(
        &self,
        name: impl fmt::Display,
        question: Question,
    ) -> Result<Option<Answered>, Failure> {
        let request = || json!({ "prompt": question.prompt, "options": question.options });
        let take = async |_: &Effect<'_>| {
            let request = self.request(&self.step_key(StepKind::Question, &name), &question)?;
            if question.worded_by_the_file && self.run.was_resumed() {
                self.check_unchanged(&request).await?;
            }
            if let Some(answer) = self.run.script.as_ref().and_then(|script| script.next_answer()) {
                let unfit = |e| Failure::fatal(format_args!("the script's answer: {e}"));
                return request.answered(answer?, "script:answers".into()).map(Some).map_err(unfit);
            }
            match self.step_aside(self.wait_for_answer(request, question.holds_a_call)).await? {
                InputState::Answered(answered) => Ok(Some(answered)),
                _ => Ok(None),
            }
        };
        // Questions are rare, and their state would weigh on every call's future.
        Box::pin(self.step(StepKind::Question, &name, request, take)).await
    }

    /// An answer must not pass for one to other words. Another process may still word it as before.
    async fn check_unchanged(&self, now: &InputRequest) -> Result<(), Failure> {
        let Some(Input { request: was, .. }) = self.shared().store.backend().input(&now.id).await?
        else {
            return Ok(());
        };
        if (&was.prompt, &was.options, &was.context) == (&now.prompt, &now.options, &now.context) {
            return Ok(());
        }
        let why = "its question reads differently in this process, so an answer does not hold here";
        Err(Failure::of(FailureKind::Interrupted, format_args!("node '{}': {why}", self.node_id())))
    }

    /// Asks what became of `what`, which was set off `sends` times and never reported back. With no
    /// sends, it is an earlier message's effect that is in doubt, and `what` needs an approval.
    pub(crate) async fn ask_about_unknown(
        &self,
        name: impl fmt::Display,
        sends: u32,
        what: &str,
        context: Value,
    ) -> Result<Repeat, Failure> {
        if sends == 0 {
            return self.ask_to_follow_a_doubt(name, what, context).await.map(|()| Repeat::Again);
        }
        let unknown = format!("{what} was interrupted: outcome unknown");
        let prompt = format!(
            "{unknown}. Check whether it ran or is still running, then answer retry, done (the \
             answer's text is its result) or fail."
        );
        let options = ["retry", "done", "fail"].map(String::from).into();
        let question = Question::new(InputKind::Choice, Risk::High, prompt, UNKNOWN_OUTCOME_TTL);
        let name = format!("{name}.unknown.{}.{sends}", self.attempt);
        let asking = self.ask(name, Question { options, context, ..question });
        let answer = self.off_the_clock(asking).await?.map(|answered| answered.answer);
        let Answer { decision, text, .. } = answer.unwrap_or_default();
        match decision.as_str() {
            "retry" => Ok(Repeat::Again),
            "done" => Ok(Repeat::Done(text.unwrap_or_default())),
            _ => Err(Failure::fatal(unknown)),
        }
    }

    async fn ask_to_follow_a_doubt(
        &self,
        name: impl fmt::Display,
        what: &str,
        context: Value,
    ) -> Result<(), Failure> {
        let prompt = format!(
            "{what} wants to run, and the outcome of an earlier one is unknown. Approve or reject."
        );
        let question = Question::new(InputKind::Approval, Risk::High, prompt, UNKNOWN_OUTCOME_TTL);
        let asking = self.ask(format!("{name}.doubt"), Question { context, ..question });
        match self.off_the_clock(asking).await? {
            Some(answered) if answered.answer.decision == APPROVE => Ok(()),
            _ => Err(Failure::refused(format_args!("{what} was not approved"))),
        }
    }

    fn request(&self, key: &str, question: &Question) -> Result<InputRequest, Failure> {
        let routes = &self.shared().settings.input.routes;
        let tiers = match &question.route {
            None => routes.get(DEFAULT_ROUTE),
            Some(name) => Some(routes.get(name).ok_or_else(|| {
                Failure::invalid(format_args!("route '{name}' is not in input.routes"))
            })?),
        };
        // The node's own limits must still hold when the run has left memory.
        let policy = &self.blueprint.policy;
        let limit = self.clock.next_limit(policy.timeout, policy.element_timeout);
        let time_left = limit.map_or(Duration::MAX, |(at, _)| at - Instant::now());
        let created_at = Timestamp::now();
        let latest = created_at.after(question.ttl.min(time_left));
        let mut until = created_at;
        let route = Vec::from_iter(tiers.into_iter().flatten().map(|tier| {
            until = tier.timeout.map_or(latest, |timeout| until.after(timeout).min(latest));
            RouteTier { responders: tier.responders.clone(), until }
        }));
        Ok(InputRequest {
            id: ids::of(&[self.run_id(), key]),
            run_id: self.run_id().into(),
            node_id: self.node_id().into(),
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

    async fn wait_for_answer(
        &self,
        request: InputRequest,
        holds_a_call: bool,
    ) -> Result<InputState, Failure> {
        let id = request.id.clone();
        let (watcher, closed) = oneshot::channel();
        self.shared().inputs.do_send(Watch(id.clone(), watcher));
        let mut asked = Asked { cx: self, id: &id, open: true, holds_a_call };
        let state = self.open_and_wait(request, holds_a_call, closed).await;
        // A failure of the store only interrupts a stored run, and must not cost it its question.
        asked.open = state.is_err() && self.run.journal.is_none();
        state
    }

    async fn open_and_wait(
        &self,
        request: InputRequest,
        holds_a_call: bool,
        closed: oneshot::Receiver<InputState>,
    ) -> Result<InputState, Failure> {
        let shared = self.shared();
        let id = request.id.clone();
        let asked_at = request.created_at;
        let input = shared.store.backend().open_input(request).await?;
        let mut state = input.state;
        let time_left = input.request.expires_at.since(Timestamp::now());
        if state == InputState::Open && !time_left.is_zero() {
            if input.request.created_at == asked_at {
                self.emit(|source| Event::Input { source, input: Box::new(input.request.clone()) });
                let _ = shared.new_inputs.send(input.request.clone());
            }
            let waiting = self.run.activity.wait(&id, holds_a_call);
            let closed = tokio::time::timeout(time_left, closed).await;
            waiting.end().await;
            if let Ok(closed) = closed {
                state = closed.map_err(|_| Failure::shut_down())?;
            }
        }
        if state == InputState::Open {
            let closing = shared.inputs.send(Close(id.clone(), InputState::Expired));
            let closed = closing.await.map_err(|_| Failure::shut_down())??;
            state = closed.map_or(InputState::Expired, |(state, _)| state);
        }
        Ok(state)
    }
}
