//! What an [`LlmActor`] does with each message.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use actix::dev::{MessageResponse, OneshotSender};
use actix::{Context, Handler, Message};
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::sync::Semaphore;

use super::arguments::texts_of;
use super::{
    Action, ActionResult, GetStatus, Home, Line, ListTools, Listener, LlmActor, Prompt, Query,
    SetToken, SetTool, SetUrl, Setup,
};
use crate::actors::node::panic_text;
use crate::actors::run::Names;
use crate::actors::supervisor::Reset;
use crate::expr::SecretRef;
use crate::failure::Failure;
use crate::suggest::did_you_mean;
use crate::workflow::machine::LLM_ACTIONS;

/// An answer that is ready, or the call that will give one.
pub struct Response(Result<Call, ActionResult>);

struct Call {
    home: Home,
    line: Line,
    query: Query,
    step_id: Option<String>,
    listener: Option<Arc<Listener>>,
    permits: Arc<Semaphore>,
}

impl Call {
    async fn make(&self) -> Result<String, Failure> {
        let _permit = self.permits.acquire().await;
        let services = &self.home.services;
        let token = self.line.token(&services.shared.secrets)?;
        let admitted = self.line.admit(&self.query, token, services, &Names::default())?;
        let listener = self.listener.as_deref().filter(|_| self.query.is_prompt());
        admitted.send(self.step_id.as_deref(), listener.map(|hear| hear as _)).await
    }

    async fn answer(self, mut reply: Option<OneshotSender<ActionResult>>) {
        let shared = self.home.runtime.shared();
        let panicked = |panic: Box<_>| {
            Err(Failure::new(format_args!("the listener panicked: {}", panic_text(&*panic))))
        };
        let outcome = tokio::select! {
            biased;
            Some(()) = OptionFuture::from(reply.as_mut().map(OneshotSender::closed)) => return,
            () = shared.closing.raised() => Err(Failure::shut_down()),
            made = AssertUnwindSafe(self.make()).catch_unwind() => made.unwrap_or_else(panicked),
        };
        ActionResult::from(outcome.map_err(|failure| failure.redacted(&shared.secrets)))
            .deliver(reply);
    }
}

/// Unlike a `ResponseFuture`, this sees the reply channel, and so knows when its caller gives up.
impl<M: Message<Result = ActionResult>> MessageResponse<LlmActor, M> for Response {
    fn handle(self, _: &mut Context<LlmActor>, reply: Option<OneshotSender<ActionResult>>) {
        match self.0 {
            Ok(call) => {
                let counted = call.home.runtime.shared().work.enter();
                actix_rt::spawn(call.answer(reply).map(|()| drop(counted)));
            }
            Err(ready) => ready.deliver(reply),
        }
    }
}

impl LlmActor {
    fn ask(&mut self, query: Result<Query, Failure>, step_id: Option<String>) -> Response {
        let home = self.home().map_err(Failure::new);
        let Setup { line, listener, permits } = &self.setup;
        let call = query.and_then(|query| {
            let line = line.clone();
            let listener = listener.clone();
            let permits = permits.clone();
            Ok(Call { home: home?, line, query, step_id, listener, permits })
        });
        Response(call.map_err(ActionResult::failed))
    }
}

impl Handler<Action> for LlmActor {
    type Result = Response;

    fn handle(&mut self, action: Action, _: &mut Context<Self>) -> Response {
        let line = &mut self.setup.line;
        let done = match action.name.as_str() {
            "prompt" => return self.ask(Query::prompt(action.text().into()), action.step_id),
            "status" => return self.ask(Ok(Query::Status), action.step_id),
            "listTools" => return self.ask(Ok(Query::ListTools), None),
            "setUrl" => line.set_url(action.text().to_string().into()),
            "setToken" => SecretRef::parse(&action.text())
                .map(|token| line.set_token(token))
                .map_err(Failure::invalid),
            "setTool" => line.set_tool(&texts_of(&action.arguments)),
            name => Err(Failure::invalid(format_args!(
                "Unknown action: {name}{}",
                did_you_mean(name, LLM_ACTIONS)
            ))),
        };
        Response(Err(done.into()))
    }
}

impl Handler<Prompt> for LlmActor {
    type Result = Response;

    fn handle(&mut self, Prompt(text): Prompt, _: &mut Context<Self>) -> Response {
        self.ask(Query::prompt(text), None)
    }
}

impl Handler<GetStatus> for LlmActor {
    type Result = Response;

    fn handle(&mut self, _: GetStatus, _: &mut Context<Self>) -> Response {
        self.ask(Ok(Query::Status), None)
    }
}

impl Handler<ListTools> for LlmActor {
    type Result = Response;

    fn handle(&mut self, _: ListTools, _: &mut Context<Self>) -> Response {
        self.ask(Ok(Query::ListTools), None)
    }
}

impl Handler<SetUrl> for LlmActor {
    type Result = ActionResult;

    fn handle(&mut self, SetUrl(url): SetUrl, _: &mut Context<Self>) -> ActionResult {
        self.setup.line.set_url(url.into()).into()
    }
}

impl Handler<SetToken> for LlmActor {
    type Result = ActionResult;

    fn handle(&mut self, SetToken(token): SetToken, _: &mut Context<Self>) -> ActionResult {
        ActionResult::ok(self.setup.line.set_token(SecretRef::Given(token)))
    }
}

impl Handler<SetTool> for LlmActor {
    type Result = ActionResult;

    fn handle(&mut self, SetTool(names): SetTool, _: &mut Context<Self>) -> ActionResult {
        self.setup.line.set_tool(&names).into()
    }
}

impl Handler<Reset> for LlmActor {
    type Result = ();

    fn handle(&mut self, _: Reset, _: &mut Context<Self>) {
        self.setup.line.drop_session();
    }
}
