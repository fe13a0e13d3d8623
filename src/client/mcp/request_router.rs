//! Routes each message from a server to the request that waits for it, on either transport.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;
use local_channel::mpsc as local;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::error::{Cause, McpError, Outcome};
use super::{Connection, Server};
use crate::mcp::incoming::{self, Incoming, RpcError};
use crate::mcp::tool::RpcResult;
use crate::mcp::{Form, ProtocolVersion, outgoing};
use crate::memory_limit::Share;
use crate::secret::redact_json;
use crate::surrogates;

const OUTBOX_CAPACITY: usize = 1024;

pub(super) type Reply = Result<Box<RpcResult>, McpError>;
pub(super) type Outbox = mpsc::Receiver<Outgoing>;

/// A message for the transport's background task to send.
pub(super) struct Outgoing {
    pub(super) request: Option<u64>,
    pub(super) body: Bytes,
}

/// Something that happened to a request. `Reply` is the last.
pub(super) enum RequestEvent {
    Progress(Option<String>),
    /// The server asks a question: its request id, the form, and a receiver that completes if the
    /// server withdraws the question.
    Question(Box<RawValue>, Box<Form>, oneshot::Receiver<()>),
    Reply(Reply),
}

struct PendingRequest {
    /// The channel is unbounded so that no progress is lost. `bytes` limits the total size instead.
    events: local::Sender<RequestEvent>,
    bytes: usize,
    request: RequestKind,
    sent: bool,
    /// The memory of the run that waits for it.
    share: Option<Arc<Share>>,
    /// The server's open questions, by its ids for them.
    questions: Vec<(Box<str>, oneshot::Sender<()>)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum RequestKind {
    /// Part of opening the session. The protocol does not allow cancelling it.
    Handshake,
    Query,
    ToolCall,
}

pub(super) struct RequestRouter {
    connection: Arc<Connection>,
    pub(super) max_reply_bytes: usize,
    pub(super) version: Cell<ProtocolVersion>,
    /// When the server last said that its tools have changed.
    pub(super) tools_changed_at: Cell<Option<Instant>>,
    /// The end of what a stdio server has written to stderr.
    pub(super) stderr: RefCell<Vec<u8>>,
    last_id: Cell<u64>,
    waiting: RefCell<BTreeMap<u64, PendingRequest>>,
    /// `None` once the session is retired.
    outbox: RefCell<Option<mpsc::Sender<Outgoing>>>,
    retirement: CancellationToken,
    /// Set once the transport has failed for good. Every later request fails with it.
    failure: RefCell<Option<McpError>>,
}

impl RequestRouter {
    pub(super) fn new(connection: Arc<Connection>, max_reply_bytes: usize) -> (Self, Outbox) {
        let (sender, outbox) = mpsc::channel(OUTBOX_CAPACITY);
        let router = Self {
            connection,
            max_reply_bytes,
            version: Cell::new(ProtocolVersion::NEWEST),
            tools_changed_at: Cell::default(),
            stderr: RefCell::default(),
            last_id: Cell::default(),
            waiting: RefCell::default(),
            outbox: RefCell::new(Some(sender)),
            retirement: CancellationToken::new(),
            failure: RefCell::default(),
        };
        (router, outbox)
    }

    pub(super) fn server(&self) -> &Server {
        &self.connection.server
    }

    pub(super) fn supports_elicitation(&self) -> bool {
        self.connection.elicitation
    }

    /// Registers a new request, and returns its id and the receiver of its events.
    pub(super) fn open(
        &self,
        request: RequestKind,
    ) -> Result<(u64, local::Receiver<RequestEvent>), McpError> {
        if let Some(failure) = &*self.failure.borrow() {
            return Err(failure.clone());
        }
        self.last_id.update(|id| id + 1);
        let (events, receiver) = local::channel();
        let share = Share::current();
        let waiting =
            PendingRequest { events, bytes: 0, request, sent: false, share, questions: Vec::new() };
        self.waiting.borrow_mut().insert(self.last_id.get(), waiting);
        Ok((self.last_id.get(), receiver))
    }

    pub(super) fn is_waiting(&self, id: u64) -> bool {
        self.waiting.borrow().contains_key(&id)
    }

    pub(super) fn share_of(&self, id: u64) -> Option<Arc<Share>> {
        self.waiting.borrow().get(&id)?.share.clone()
    }

    pub(super) fn mark_sent(&self, id: u64) {
        self.update(id, |waiting| waiting.sent = true);
    }

    pub(super) fn settle(&self, id: u64, reply: Reply) {
        if let Some(waiting) = self.waiting.borrow_mut().remove(&id) {
            waiting.events.send(RequestEvent::Reply(reply)).ok();
        }
    }

    /// Fails a request that the server may still be working on, and tells the server to stop.
    pub(super) fn abandon(&self, id: u64, error: McpError) {
        // Over HTTP, a modern server takes the closed stream as the cancellation.
        let by_notice =
            !self.version.get().is_modern() || !matches!(self.server(), Server::Http(_));
        let request = self.update(id, |waiting| waiting.request);
        if by_notice && request.is_some_and(|request| request != RequestKind::Handshake) {
            self.notify(outgoing::cancelled(id, "the client stopped waiting"));
        }
        self.settle(id, Err(error));
    }

    /// Queues a notification or response. It is dropped if the queue is full.
    pub(super) fn notify(&self, message: String) {
        if let Some(outbox) = &*self.outbox.borrow() {
            outbox.try_send(Outgoing { request: None, body: message.into() }).ok();
        }
    }

    /// Queues a request. If the transport has stopped, [`Self::fail`] will give the request its
    /// error.
    pub(super) async fn enqueue(&self, id: u64, body: Bytes) {
        let outbox = self.outbox.borrow().clone();
        if let Some(outbox) = outbox {
            outbox.send(Outgoing { request: Some(id), body }).await.ok();
        }
    }

    /// Sends the answer to the server's question `asked`.
    pub(super) fn answer(&self, asked: &RawValue, result: &Value) {
        self.close_question(asked);
        self.notify(outgoing::result(asked, result));
    }

    fn close_question(&self, asked: &RawValue) {
        for waiting in self.waiting.borrow_mut().values_mut() {
            waiting.questions.retain(|(id, _)| **id != *asked.get());
        }
    }

    /// Routes a message or batch. `origin` is the request in whose HTTP reply it came, if any.
    pub(super) fn dispatch(&self, text: &str, origin: Option<u64>) -> Result<(), McpError> {
        let text = surrogates::replaced(text);
        let routed = incoming::decode(&text, |message| match message {
            Incoming::Response { id, outcome } => self.on_response(id, outcome, origin),
            Incoming::Progress { token: Some(id), message } => {
                self.deliver(
                    id,
                    message.as_ref().map_or(0, String::len),
                    RequestEvent::Progress(message),
                );
            }
            Incoming::Request { id, method, params } => {
                if let Err((code, reason)) = self.on_request(id, &method, params, origin) {
                    self.notify(outgoing::error(id, code, reason));
                }
            }
            Incoming::Cancelled { id } => self.close_question(id),
            Incoming::ToolsChanged => self.tools_changed_at.set(Some(Instant::now())),
            Incoming::Progress { token: None, .. } | Incoming::OtherNotification => {}
        });
        routed.map_err(|error| self.invalid(format_args!("{error} in {text}")))
    }

    /// Routes the messages that are in a line of other output.
    pub(super) fn dispatch_among(&self, line: &str) {
        for message in incoming::among_other_output(line) {
            if let Some((id, error)) =
                incoming::response_id(message).zip(self.dispatch(message, None).err())
            {
                self.settle(id, Err(error));
            }
        }
    }

    fn on_response(
        &self,
        id: Option<u64>,
        outcome: Result<Box<RpcResult>, RpcError>,
        origin: Option<u64>,
    ) {
        let id = match origin {
            // An error without an id still answers the request whose HTTP reply it came in.
            Some(origin) => {
                (id == Some(origin) || id.is_none() && outcome.is_err()).then_some(origin)
            }
            None => id,
        };
        let Some(id) = id else { return };
        let rejected = |error: RpcError| {
            let outcome =
                if error.is_an_interruption() { Outcome::Unknown } else { Outcome::Answered };
            Cause::Rpc(self.masked(error)).with(outcome)
        };
        self.settle(id, outcome.map_err(rejected));
    }

    fn on_request(
        &self,
        id: &RawValue,
        method: &str,
        params: Option<&RawValue>,
        origin: Option<u64>,
    ) -> Result<(), (i64, &'static str)> {
        match method {
            // Modern servers send no requests, and must be sent no responses.
            _ if self.version.get().is_modern() => {}
            "ping" => self.notify(outgoing::result(id, &json!({}))),
            "elicitation/create" if self.supports_elicitation() => {
                let params = params.map_or("", RawValue::get);
                let form = serde_json::from_str(params)
                    .map_err(|_| (RpcError::INVALID_PARAMS, "Only form mode is supported"))?;
                let call = origin.or_else(|| self.sole_tool_call());
                let call = call.ok_or((RpcError::INTERNAL, "Cannot tell which call asks this"))?;
                let (open, withdrawn) = oneshot::channel();
                self.update(call, |waiting| waiting.questions.push((id.get().into(), open)));
                self.deliver(
                    call,
                    id.get().len() + params.len(),
                    RequestEvent::Question(id.to_owned(), form, withdrawn),
                );
            }
            _ => return Err((RpcError::METHOD_NOT_FOUND, "Method not found")),
        }
        Ok(())
    }

    /// The tool call that a question belongs to, if there is exactly one candidate. A question on a
    /// shared stream does not name its call, and a guess could ask the wrong person.
    fn sole_tool_call(&self) -> Option<u64> {
        let waiting = self.waiting.borrow();
        let mut calls = waiting.iter().filter(|(_, waiting)| {
            waiting.request == RequestKind::ToolCall && waiting.questions.is_empty()
        });
        let (&first, _) = calls.next()?;
        calls.next().is_none().then_some(first)
    }

    fn deliver(&self, id: u64, bytes: usize, event: RequestEvent) {
        let total = self.update(id, |waiting| {
            waiting.events.send(event).ok();
            waiting.bytes += bytes + size_of::<RequestEvent>();
            waiting.bytes
        });
        if total.is_some_and(|total| total > self.max_reply_bytes) {
            self.abandon(id, self.too_large());
        }
    }

    fn update<T>(&self, id: u64, change: impl FnOnce(&mut PendingRequest) -> T) -> Option<T> {
        self.waiting.borrow_mut().get_mut(&id).map(change)
    }

    /// Tells the transport to shut down, once it has sent what is queued.
    pub(super) fn retire(&self) {
        self.outbox.take();
        self.retirement.cancel();
    }

    pub(super) fn is_retired(&self) -> bool {
        self.outbox.borrow().is_none()
    }

    pub(super) async fn retired(&self) {
        self.retirement.cancelled().await;
    }

    /// Abandons every request and retires.
    pub(super) fn abandon_all(&self, error: &McpError) {
        let ids: Vec<u64> = self.waiting.borrow().keys().copied().collect();
        ids.into_iter().for_each(|id| self.abandon(id, error.clone()));
        self.retire();
    }

    /// Fails every request, present and future. Those that were not sent are told that they never
    /// ran, so nothing may be sent after this.
    pub(super) fn fail(&self, error: &McpError) {
        let unsent = error.clone().stale();
        for waiting in self.waiting.take().into_values() {
            let error = if waiting.sent { error } else { &unsent };
            waiting.events.send(RequestEvent::Reply(Err(error.clone()))).ok();
        }
        self.failure.replace(Some(unsent));
    }

    pub(super) fn masked(&self, mut error: RpcError) -> RpcError {
        redact_json(&mut error.data, self.server().secrets());
        RpcError { message: self.server().excerpt(&error.message), ..error }
    }

    pub(super) fn invalid(&self, reason: impl Display) -> McpError {
        Cause::Invalid(self.server().excerpt(&reason.to_string())).unknown()
    }

    pub(super) fn too_large(&self) -> McpError {
        Cause::TooLarge(self.max_reply_bytes).unknown()
    }
}
