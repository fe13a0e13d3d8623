//! What an [`LlmActor`] does with each message.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use actix::dev::{MessageResponse, OneshotSender};
use actix::{Context, Handler, Message, MessageResult};
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::sync::Semaphore;

use super::{
    Action, ActionResult, GetStatus, Home, Inspect, Inspection, ListTools, LlmActor, LlmConnection,
    MachineAction, OutputListener, Prompt, Query, SetOutputListener, SetToken, SetTool, SetUrl,
};
use crate::actors::effects::{Reset, panic_text};
use crate::expr::{SecretRef, UrlText};
use crate::failure::Failure;
use crate::suggest::did_you_mean;
use crate::trace_context::TraceContext;
use crate::workflow::machine::{LLM_ACTIONS, texts_of};

/// How the actor answers a message.
pub struct Response(Answer);

enum Answer {
    Ready(Result<String, Failure>),
    AfterCall(Box<ServerCall>),
}

/// A call with all that it needs, so that the actor can go on to its next message.
struct ServerCall {
    home: Home,
    connection: LlmConnection,
    query: Query,
    step_id: Option<String>,
    trace: Option<Box<TraceContext>>,
    listener: Option<OutputListener>,
    permits: Arc<Semaphore>,
}

impl ServerCall {
    async fn send(&self) -> Result<String, Failure> {
        let _permit = self.permits.acquire().await;
        let connections = &self.home.thread.connections;
        let call = self.connection.prepare(&self.query, connections, &self.home.names)?;
        let listener = self.listener.as_deref().filter(|_| self.query.is_prompt());
        call.send(self.step_id.as_deref(), self.trace.as_deref(), listener.map(|hear| hear as _))
            .await
    }

    async fn answer<R: ActionReply>(self: Box<Self>, mut reply: Option<OneshotSender<R>>) {
        let thread = &self.home.thread;
        let panicked = |panic: Box<_>| {
            Err(Failure::new(format_args!("the listener panicked: {}", panic_text(&*panic))))
        };
        let outcome = tokio::select! {
            biased;
            Some(()) = OptionFuture::from(reply.as_mut().map(OneshotSender::closed)) => return,
            () = thread.shutdown.requested.cancelled() => Err(Failure::shut_down()),
            sent = AssertUnwindSafe(self.send()).catch_unwind() => sent.unwrap_or_else(panicked),
        };
        let secrets = &thread.connections.config.secrets;
        R::deliver(outcome.map_err(|failure| failure.redacted(secrets)), reply);
    }
}

/// The type that a message is answered with.
pub trait ActionReply: Sized + 'static {
    fn deliver(outcome: Result<String, Failure>, reply: Option<OneshotSender<Self>>);
}

impl ActionReply for ActionResult {
    fn deliver(outcome: Result<String, Failure>, reply: Option<OneshotSender<Self>>) {
        Self::from(outcome).deliver(reply);
    }
}

/// A state machine needs the failure's kind, to know whether the prompt may have been carried out.
impl ActionReply for Result<String, Failure> {
    fn deliver(outcome: Self, reply: Option<OneshotSender<Self>>) {
        reply.map(|reply| reply.send(outcome));
    }
}

/// Unlike a `ResponseFuture`, this sees the reply channel, and so knows when its caller gives up.
impl<M: Message<Result: ActionReply>> MessageResponse<LlmActor, M> for Response {
    fn handle(self, _: &mut Context<LlmActor>, reply: Option<OneshotSender<M::Result>>) {
        match self.0 {
            Answer::Ready(outcome) => M::Result::deliver(outcome, reply),
            Answer::AfterCall(call) => {
                let work = call.home.thread.shutdown.work.clone();
                actix_rt::spawn(work.track_future(call.answer(reply)));
            }
        }
    }
}

impl LlmActor {
    /// Carries out an action, whoever sent it.
    fn perform(&mut self, sent: MachineAction) -> Response {
        let MachineAction { action, url_provenance, listener } = sent;
        let connection = &mut self.setup.connection;
        Response(Answer::Ready(match action.name.as_str() {
            "setUrl" => {
                connection.set_url(UrlText { text: action.text().into(), ..url_provenance })
            }
            "setToken" => SecretRef::parse(&action.text())
                .map(|token| connection.set_token(token))
                .map_err(Failure::invalid),
            "setTool" => connection.set_tool(&texts_of(&action.arguments)),
            _ => {
                return self.call_server(query_of(&action), action.step_id, action.trace, listener);
            }
        }))
    }

    fn call_server(
        &mut self,
        query: Result<Query, Failure>,
        step_id: Option<String>,
        trace: Option<Box<TraceContext>>,
        listener: Option<OutputListener>,
    ) -> Response {
        let call = query.and_then(|query| {
            Ok(Box::new(ServerCall {
                home: self.home()?,
                connection: self.setup.connection.clone(),
                query,
                step_id,
                trace,
                listener: listener.or_else(|| self.setup.listener.clone()),
                permits: self.setup.permits.clone(),
            }))
        });
        Response(call.map_or_else(|failure| Answer::Ready(Err(failure)), Answer::AfterCall))
    }
}

fn query_of(action: &Action) -> Result<Query, Failure> {
    match action.name.as_str() {
        "prompt" => Query::prompt(action.text().into()),
        "status" => Ok(Query::Status),
        "listTools" => Ok(Query::ListTools),
        name => Err(Failure::invalid(format_args!(
            "Unknown action: {name}{}",
            did_you_mean(name, LLM_ACTIONS)
        ))),
    }
}

impl Handler<Action> for LlmActor {
    type Result = Response;

    fn handle(&mut self, action: Action, _: &mut Context<Self>) -> Response {
        self.perform(action.into())
    }
}

impl Handler<MachineAction> for LlmActor {
    type Result = Response;

    fn handle(&mut self, action: MachineAction, _: &mut Context<Self>) -> Response {
        self.perform(action)
    }
}

impl Handler<Inspect> for LlmActor {
    type Result = MessageResult<Inspect>;

    fn handle(&mut self, Inspect(action): Inspect, _: &mut Context<Self>) -> Self::Result {
        MessageResult(query_of(&action).and_then(|query| {
            let Home { thread, names, .. } = self.home()?;
            let config = &thread.connections.config;
            let connection = &self.setup.connection;
            let token = connection.token(&config.secrets);
            let usable_token = token.as_ref().ok().cloned().flatten();
            Ok(Inspection {
                call: connection
                    .tool_call(&query)
                    .map(|(tool, arguments)| (tool.into(), arguments)),
                token: token.map(drop),
                guards: connection.guarded_call(&query, &config.settings).map(drop),
                target: connection.authorized_target(usable_token, config, &names).map(drop),
                query,
            })
        }))
    }
}

impl Handler<Prompt> for LlmActor {
    type Result = Response;

    fn handle(&mut self, Prompt(text): Prompt, _: &mut Context<Self>) -> Response {
        self.call_server(Query::prompt(text), None, None, None)
    }
}

impl Handler<GetStatus> for LlmActor {
    type Result = Response;

    fn handle(&mut self, _: GetStatus, _: &mut Context<Self>) -> Response {
        self.call_server(Ok(Query::Status), None, None, None)
    }
}

impl Handler<ListTools> for LlmActor {
    type Result = Response;

    fn handle(&mut self, _: ListTools, _: &mut Context<Self>) -> Response {
        self.call_server(Ok(Query::ListTools), None, None, None)
    }
}

impl Handler<SetUrl> for LlmActor {
    type Result = ActionResult;

    fn handle(&mut self, SetUrl(url): SetUrl, _: &mut Context<Self>) -> ActionResult {
        self.setup.connection.set_url(url.into()).into()
    }
}

impl Handler<SetToken> for LlmActor {
    type Result = ActionResult;

    fn handle(&mut self, SetToken(token): SetToken, _: &mut Context<Self>) -> ActionResult {
        ActionResult::ok(self.setup.connection.set_token(SecretRef::Given(token)))
    }
}

impl Handler<SetTool> for LlmActor {
    type Result = ActionResult;

    fn handle(&mut self, SetTool(names): SetTool, _: &mut Context<Self>) -> ActionResult {
        self.setup.connection.set_tool(&names).into()
    }
}

impl Handler<SetOutputListener> for LlmActor {
    type Result = ActionResult;

    fn handle(&mut self, message: SetOutputListener, _: &mut Context<Self>) -> ActionResult {
        self.setup.listener = Some(message.0);
        ActionResult::ok("Output listener set")
    }
}

impl Handler<Reset> for LlmActor {
    type Result = ();

    fn handle(&mut self, _: Reset, _: &mut Context<Self>) {
        self.setup.connection.drop_session();
    }
}
