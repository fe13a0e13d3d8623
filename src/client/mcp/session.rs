//! An open session with one server, and how a request is sent, awaited and cancelled on it.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

use super::call::{CallContext, Observer};
use super::error::{Cause, McpError, Outcome};
use super::http::{Header, HttpTransport};
use super::process::Process;
use super::request_router::{Reply, RequestEvent, RequestKind, RequestRouter};
use super::tools::ParamHeaderCache;
use super::{Connection, Server, stdio};
use crate::client::http::{Http, Target};
use crate::client::oauth::{Authorizer, Logins};
use crate::mcp::Form;
use crate::mcp::outgoing::{Identity, Request};
use crate::secret::redact;

const HEALTH_CHECK_TIMEOUT: Duration = Duration::from_secs(2);
/// No other request has this id, so nothing waits for its reply.
const SUBSCRIPTION_ID: u64 = 0;

/// Everything that is needed to open a session.
#[derive(Clone)]
pub(super) struct Connector {
    pub(super) http: Http,
    pub(super) connection: Arc<Connection>,
    pub(super) logins: Option<Arc<Logins>>,
    pub(super) identity: Identity,
    pub(super) max_reply_bytes: usize,
    /// Tracks each session's background task, so that closing can wait for it to clean up.
    pub(super) tasks: TaskTracker,
    /// The router of the latest session, from before its handshake.
    pub(super) latest: RefCell<Weak<RequestRouter>>,
}

impl Connector {
    fn authorizer(&self, target: &Target) -> Option<Authorizer> {
        let credentials = self.connection.credentials.clone();
        Authorizer::new(self.logins.as_ref()?, &self.http, target, credentials, &self.tasks)
    }
}

/// Dropping it ends the session in the background: with `DELETE`, or by stopping the process.
pub(super) struct Session {
    /// Random, and unrelated to the server's own id for it, which is a secret.
    pub(super) id: u64,
    pub(super) router: Rc<RequestRouter>,
    /// `None` for stdio, where everything goes through the router's outbox.
    pub(super) http: Option<Rc<HttpTransport>>,
    pub(super) param_headers: ParamHeaderCache,
    identity: Identity,
    /// Set when a request was dropped without a reply, since the server may be stuck.
    needs_health_check: Cell<bool>,
}

impl Session {
    /// Sets up the transport. Nothing is sent yet.
    pub(super) async fn start(connector: &Connector) -> Result<Self, McpError> {
        let (router, outbox) =
            RequestRouter::new(connector.connection.clone(), connector.max_reply_bytes);
        let router = Rc::new(router);
        connector.latest.replace(Rc::downgrade(&router));
        let http = match &connector.connection.server {
            Server::Http(target) => {
                let transport = Rc::new(HttpTransport::new(
                    connector.http.clone(),
                    target.clone(),
                    connector.authorizer(target),
                    router.clone(),
                ));
                actix_rt::spawn(connector.tasks.track_future(transport.clone().run(outbox)));
                Some(transport)
            }
            Server::Stdio { command, args, env, cwd, base, .. } => {
                let in_base = |cwd| base.clone().unwrap_or_default().join(cwd);
                let cwd = cwd.as_ref().map(in_base).or_else(|| base.clone());
                let (process, pipes) =
                    Process::start(command, args, env, cwd.as_deref()).await.map_err(|error| {
                        let command = router.server().to_string();
                        let mut reason = error.to_string();
                        if let Some(folder) = cwd.as_ref().filter(|it| !it.is_dir()) {
                            reason = format!(
                                "its cwd '{}' is not a folder",
                                router.server().excerpt(&folder.to_string_lossy())
                            );
                        } else if error.kind() == std::io::ErrorKind::NotFound
                            && command.contains(' ')
                        {
                            reason +=
                                "; command is the program alone, and its arguments go in args";
                        }
                        Cause::Spawn { command, reason }.never_ran()
                    })?;
                actix_rt::spawn(connector.tasks.track_future(stdio::run(
                    process,
                    pipes,
                    router.clone(),
                    outbox,
                    connector.http.clone(),
                )));
                None
            }
        };
        let param_headers = ParamHeaderCache::default();
        let needs_health_check = Cell::new(false);
        let id = crate::random::u64();
        Ok(Self {
            id,
            router,
            http,
            param_headers,
            identity: connector.identity,
            needs_health_check,
        })
    }

    /// Whether the server can remember anything of this session's calls that another would not know.
    pub(super) fn keeps_state(&self) -> bool {
        self.http.as_ref().is_none_or(|transport| transport.has_session())
    }

    /// Has a modern server say when its tools change. An older one does that unasked.
    pub(super) async fn subscribe(&self) {
        let version = self.router.version.get();
        let Ok(body) = Request::Listen.encode(SUBSCRIPTION_ID, version, self.identity) else {
            return;
        };
        match &self.http {
            Some(transport) => transport.listen(Some(body.into())).await,
            None => self.router.notify(String::from_utf8_lossy(&body).into()),
        }
    }

    /// Sends a request that has no side effects, and decodes its result.
    pub(super) async fn query<T: DeserializeOwned>(
        &self,
        request: Request<'_>,
    ) -> Result<T, McpError> {
        self.decode(self.query_raw(request).await?.rest.into())
    }

    pub(super) async fn query_raw(&self, request: Request<'_>) -> Reply {
        self.request(request, Vec::new(), &CallContext::new(&(), Duration::MAX)).await
    }

    pub(super) fn decode<T: DeserializeOwned>(&self, result: Value) -> Result<T, McpError> {
        T::deserialize(result).map_err(|error| self.router.invalid(error))
    }

    /// Sends a request, and handles its progress and questions until the reply comes. Dropping the
    /// future cancels the request.
    pub(super) async fn request(
        &self,
        request: Request<'_>,
        headers: Vec<Header>,
        call: &CallContext<'_, impl Observer>,
    ) -> Reply {
        let kind = match request {
            Request::Discover | Request::Initialize => RequestKind::Handshake,
            Request::Ping | Request::Listen | Request::ListTools { .. } => RequestKind::Query,
            Request::CallTool { .. } => RequestKind::ToolCall,
        };
        let (id, mut events) = self.router.open(kind)?;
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
                    RequestEvent::Reply(reply) => return reply,
                    RequestEvent::Question(asked, form, withdrawn) => {
                        questions.get_or_insert_default().push(self.answer_question(id, asked, form, withdrawn, call));
                    }
                    RequestEvent::Progress(message) => {
                        let secrets = self.router.server().secrets();
                        let message = message.as_deref().map(|message| redact(message, secrets));
                        call.observer.progress(message.as_deref());
                    }
                },
                result = &mut transfer, if !transferred => {
                    transferred = true;
                    match result {
                        // The server may still be working on the request, so cancel it explicitly.
                        Err(error) if error.outcome() == Outcome::Unknown => self.router.abandon(id, error),
                        Err(error) => self.router.settle(id, Err(error)),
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
        let body = request.encode(id, self.router.version.get(), self.identity);
        let body = body.map_err(|error| Cause::Encoding(error.to_string()).never_ran())?.into();
        match &self.http {
            Some(transport) => transport.exchange(id, request, headers, body).await?,
            None => self.router.enqueue(id, body).await,
        }
        Ok(())
    }

    /// Has the observer answer the server's request `asked`, which came up during our request `id`.
    async fn answer_question(
        &self,
        id: u64,
        asked: Box<RawValue>,
        form: Box<Form>,
        withdrawn: oneshot::Receiver<()>,
        call: &CallContext<'_, impl Observer>,
    ) {
        tokio::select! {
            biased;
            _ = withdrawn => {}
            answered = call.ask(self.router.server(), &form) => match answered {
                Ok(result) => self.router.answer(&asked, &result),
                Err(error) => self.router.abandon(id, error),
            },
        }
    }

    /// Whether the next call should first check [`Self::responds`]. It clears the flag.
    pub(super) fn take_needs_health_check(&self) -> bool {
        self.needs_health_check.take()
    }

    /// A health check: whether the server answers at all. An error counts as an answer.
    pub(super) async fn responds(&self, timeout: Duration) -> bool {
        let modern = self.router.version.get().is_modern();
        let check = self.query_raw(if modern { Request::Discover } else { Request::Ping });
        let answered =
            tokio::time::timeout(HEALTH_CHECK_TIMEOUT.min(timeout / 2), check).await.is_ok();
        answered && !self.router.is_retired()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.router.retire();
    }
}

struct CancelOnDrop<'a> {
    session: &'a Session,
    id: u64,
    kind: RequestKind,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        let Session { router, http, needs_health_check, .. } = self.session;
        if router.is_waiting(self.id) {
            router.abandon(self.id, Cause::Closed.unknown());
            // Only a stdio server can be restarted, so only that gets a health check.
            if http.is_none() && self.kind != RequestKind::Handshake {
                needs_health_check.set(true);
            }
        }
    }
}
