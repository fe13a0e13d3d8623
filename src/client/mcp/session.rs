//! A live link to one server, and the life of a request on it.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::{oneshot, watch};

use super::call::{Call, Observer};
use super::error::{Cause, McpError, Outcome};
use super::http::{Header, HttpLink};
use super::process::Process;
use super::switchboard::{Event, Reply, RequestKind, Switchboard};
use super::tools::Marks;
use super::{Connection, Server, stdio};
use crate::client::http::Http;
use crate::mcp::Form;
use crate::mcp::outgoing::{Identity, Request};
use crate::secret::redact;

const HEALTH_CHECK: Duration = Duration::from_secs(2);

/// All that it takes to open a session.
#[derive(Clone)]
pub(super) struct Dialer {
    pub(super) http: Http,
    pub(super) connection: Arc<Connection>,
    pub(super) identity: Identity,
    pub(super) max_reply_bytes: usize,
    /// Each session's background task holds a receiver until it has cleaned up.
    pub(super) tasks: watch::Sender<()>,
}

/// Dropping it ends the session in the background: with `DELETE`, or by stopping the process.
pub(super) struct Session {
    pub(super) board: Rc<Switchboard>,
    /// `None` for stdio, where everything goes through the switchboard's outbox.
    pub(super) http: Option<Rc<HttpLink>>,
    pub(super) marks: Marks,
    identity: Identity,
    /// A request went unanswered, so the server may be stuck.
    suspect: Cell<bool>,
}

impl Session {
    /// Sets up the link. Nothing is sent yet.
    pub(super) fn start(dialer: &Dialer) -> Result<Self, McpError> {
        let (board, outbox) = Switchboard::new(dialer.connection.clone(), dialer.max_reply_bytes);
        let board = Rc::new(board);
        let task = dialer.tasks.subscribe();
        let http = match &dialer.connection.server {
            Server::Http(target) => {
                let link =
                    Rc::new(HttpLink::new(dialer.http.clone(), target.clone(), board.clone()));
                spawn_tracked(link.clone().run(outbox), task);
                Some(link)
            }
            Server::Stdio { command, args, env, .. } => {
                let (process, pipes) = Process::spawn(command, args, env).map_err(|error| {
                    let command = board.server().to_string();
                    let mut reason = error.to_string();
                    if error.kind() == std::io::ErrorKind::NotFound && command.contains(' ') {
                        reason += "; command is the program alone, and its arguments go in args";
                    }
                    Cause::Spawn { command, reason }.never_ran()
                })?;
                spawn_tracked(stdio::run(process, pipes, board.clone(), outbox), task);
                None
            }
        };
        let (marks, suspect) = Default::default();
        Ok(Self { board, http, marks, identity: dialer.identity, suspect })
    }

    /// Sends a request that has no side effects, and decodes its result.
    pub(super) async fn query<T: DeserializeOwned>(
        &self,
        request: Request<'_>,
    ) -> Result<T, McpError> {
        self.decode(self.query_raw(request).await?.rest.into())
    }

    pub(super) async fn query_raw(&self, request: Request<'_>) -> Reply {
        self.request(request, Vec::new(), &Call::new(&(), Duration::MAX)).await
    }

    pub(super) fn decode<T: DeserializeOwned>(&self, result: Value) -> Result<T, McpError> {
        T::deserialize(result).map_err(|error| self.board.invalid(error))
    }

    /// Sends a request and attends to it until its reply. Dropping the future cancels it.
    pub(super) async fn request(
        &self,
        request: Request<'_>,
        headers: Vec<Header>,
        call: &Call<'_, impl Observer>,
    ) -> Reply {
        let kind = match request {
            Request::Discover | Request::Initialize => RequestKind::Handshake,
            Request::Ping | Request::ListTools { .. } => RequestKind::Query,
            Request::CallTool { .. } => RequestKind::ToolCall,
        };
        let (id, mut events) = self.board.open(kind)?;
        let _cancel = CancelOnDrop { session: self, id, kind };
        if kind == RequestKind::ToolCall {
            call.may_have_run.set(true);
        }
        let mut transfer = pin!(self.transfer(id, request, headers));
        let mut transferred = false;
        let mut questions = None::<FuturesUnordered<_>>;
        loop {
            tokio::select! {
                biased;
                Some(event) = events.recv() => match event {
                    Event::Reply(reply) => return reply,
                    Event::Question(asked, form, withdrawn) => {
                        questions.get_or_insert_default().push(self.relay(id, asked, form, withdrawn, call));
                    }
                    Event::Progress(message) => {
                        let secrets = self.board.server().secrets();
                        let message = message.as_deref().map(|message| redact(message, secrets));
                        call.observer.progress(message.as_deref());
                    }
                },
                result = &mut transfer, if !transferred => {
                    transferred = true;
                    match result {
                        // Losing the connection does not tell a server with sessions to stop.
                        Err(error) if error.outcome() == Outcome::Unknown => self.board.abandon(id, error),
                        Err(error) => self.board.settle(id, Err(error)),
                        Ok(()) => {}
                    }
                }
                Some(()) = async { questions.as_mut()?.next().await } => {}
                else => return Err(Cause::Closed.unknown()),
            }
        }
    }

    async fn transfer(
        &self,
        id: u64,
        request: Request<'_>,
        headers: Vec<Header>,
    ) -> Result<(), McpError> {
        let body = request.encode(id, self.board.version.get(), self.identity);
        let body = body.map_err(|error| Cause::Encoding(error.to_string()).never_ran())?.into();
        match &self.http {
            Some(link) => link.exchange(id, request, headers, body).await?,
            None => self.board.enqueue(id, body).await,
        }
        Ok(())
    }

    /// Has the observer answer the server's request `asked`, which came up during our request `id`.
    async fn relay(
        &self,
        id: u64,
        asked: Box<RawValue>,
        form: Box<Form>,
        withdrawn: oneshot::Receiver<()>,
        call: &Call<'_, impl Observer>,
    ) {
        tokio::select! {
            biased;
            _ = withdrawn => {}
            answered = call.ask(self.board.server(), &form) => match answered {
                Ok(result) => self.board.answer(&asked, &result),
                Err(error) => self.board.abandon(id, error),
            },
        }
    }

    /// Whether the next call should first check [`Self::responds`]. Says so only once.
    pub(super) fn take_suspicion(&self) -> bool {
        self.suspect.take()
    }

    /// Any answer will do, even an error.
    pub(super) async fn responds(&self, timeout: Duration) -> bool {
        let modern = self.board.version.get().is_modern();
        let check = self.query_raw(if modern { Request::Discover } else { Request::Ping });
        let answered = tokio::time::timeout(HEALTH_CHECK.min(timeout / 2), check).await.is_ok();
        answered && !self.board.is_retired()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.board.retire();
    }
}

fn spawn_tracked(work: impl Future<Output = ()> + 'static, task: watch::Receiver<()>) {
    actix_rt::spawn(async move {
        work.await;
        drop(task);
    });
}

struct CancelOnDrop<'a> {
    session: &'a Session,
    id: u64,
    kind: RequestKind,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        let Session { board, http, suspect, .. } = self.session;
        if board.is_waiting(self.id) {
            board.abandon(self.id, Cause::Closed.unknown());
            // Only a process of our own can be replaced.
            if http.is_none() && self.kind != RequestKind::Handshake {
                suspect.set(true);
            }
        }
    }
}
