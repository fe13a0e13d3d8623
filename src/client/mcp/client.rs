//! The client: keeps one session open, and shares it between calls.

use std::cell::RefCell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared, WeakShared};
use tokio::sync::watch;

use super::call::{Call, Observer, ToolCall};
use super::error::{Cause, McpError, Outcome};
use super::session::{Dialer, Session};
use super::{Connection, handshake};
use crate::client::http::Http;
use crate::mcp::outgoing::Identity;
use crate::mcp::{McpTool, ToolResult};

/// A stream of short-lived callers could otherwise keep a hung handshake alive for ever.
const SHORTEST_HANDSHAKE_LIMIT: Duration = Duration::from_secs(30);
/// Longer than either link takes to wind down.
pub(super) const CLOSE_WAIT: Duration = Duration::from_secs(4);

type Handshake = LocalBoxFuture<'static, Result<Rc<Session>, McpError>>;

#[derive(Default)]
enum Slot {
    #[default]
    Empty,
    /// Whoever waits for it drives it, so it lasts until the last of them gives up.
    Opening(WeakShared<Handshake>),
    Open(Rc<Session>),
}

/// Connects on first use. Clones share the session, which ends when the last is dropped.
#[derive(Clone)]
pub(crate) struct McpClient {
    dialer: Rc<Dialer>,
    slot: Rc<RefCell<Slot>>,
}

impl McpClient {
    #[cfg(test)]
    pub(crate) fn new(http: Http, connection: Connection, max_reply_bytes: usize) -> Self {
        Self::tracked(http, Arc::new(connection), max_reply_bytes, watch::Sender::new(()))
    }

    pub(super) fn tracked(
        http: Http,
        connection: Arc<Connection>,
        max_reply_bytes: usize,
        tasks: watch::Sender<()>,
    ) -> Self {
        let identity =
            Identity { version: env!("CARGO_PKG_VERSION"), elicitation: connection.elicitation };
        let dialer = Rc::new(Dialer { http, connection, identity, max_reply_bytes, tasks });
        Self { dialer, slot: Rc::default() }
    }

    /// Sets the version in `clientInfo`, which is otherwise the crate's.
    pub(crate) fn with_client_version(mut self, version: &'static str) -> Self {
        Rc::make_mut(&mut self.dialer).identity.version = version;
        self
    }

    /// The revision in use, while a session is held.
    #[cfg(test)]
    pub(crate) fn protocol_version(&self) -> Option<crate::mcp::ProtocolVersion> {
        self.held().map(|session| session.board.version.get())
    }

    /// The id of the session that is held, if the server issued one. Do not log it.
    #[cfg(test)]
    pub(crate) fn session_id(&self) -> Option<String> {
        self.held()?.http.as_ref()?.session_id()
    }

    /// Listing runs no tool, so a failure's outcome is never [`Outcome::Unknown`].
    pub(crate) async fn list_tools(&self, timeout: Duration) -> Result<Vec<McpTool>, McpError> {
        let list = self.with_session(timeout, async |session| session.list_tools().await);
        let listed = Call::new(&(), timeout).in_time(pin!(list)).await;
        listed.map_err(|error| match error.outcome() {
            Outcome::Unknown => error.with(Outcome::NeverRan),
            _ => error,
        })
    }

    /// Dropping the future cancels the call on the wire.
    pub(crate) async fn call_tool(
        &self,
        tool: ToolCall<'_>,
        observer: &impl Observer,
    ) -> Result<ToolResult, McpError> {
        let call = Call::new(observer, tool.timeout);
        let work = async |session: &Session| session.call_tool(tool, &call).await;
        call.in_time(pin!(self.with_session(tool.timeout, work))).await
    }

    /// Cancels the calls in flight and ends the session, waiting a few seconds at most.
    #[cfg(test)]
    pub(crate) async fn close(&self) {
        self.hang_up();
        tokio::time::timeout(CLOSE_WAIT, self.dialer.tasks.closed()).await.ok();
    }

    pub(super) fn hang_up(&self) {
        if let Slot::Open(session) = self.slot.take() {
            session.board.abandon_all(&Cause::Closed.unknown());
        }
    }

    /// Does `work`, and once more on a new session if it never ran because the old one was gone.
    async fn with_session<T>(
        &self,
        timeout: Duration,
        work: impl AsyncFn(&Session) -> Result<T, McpError>,
    ) -> Result<T, McpError> {
        let mut renewed = false;
        loop {
            let session = match self.held() {
                Some(session) if !session.take_suspicion() => session,
                // Boxed, to keep the future of a warm call small.
                suspect => Box::pin(self.replace(suspect, timeout)).await?,
            };
            let result = work(&session).await;
            let Err(error) = &result else { return result };
            if error.casts_doubt_on_session() {
                self.forget(&session);
            }
            if !error.is_stale() || std::mem::replace(&mut renewed, true) {
                return result;
            }
        }
    }

    fn held(&self) -> Option<Rc<Session>> {
        match &*self.slot.borrow() {
            Slot::Open(session) if !session.board.is_retired() => Some(session.clone()),
            _ => None,
        }
    }

    /// Another call may have replaced `session` already, and its successor must stay.
    fn forget(&self, session: &Rc<Session>) {
        if self.held().is_some_and(|held| Rc::ptr_eq(&held, session)) {
            self.slot.take();
        }
    }

    /// Opens a session, unless the `suspect` one turns out to be in good health.
    async fn replace(
        &self,
        suspect: Option<Rc<Session>>,
        timeout: Duration,
    ) -> Result<Rc<Session>, McpError> {
        if let Some(session) = suspect
            && !session.responds(timeout).await
        {
            log::warn!("MCP server {} no longer answers; restarting it", session.board.server());
            self.forget(&session);
        }
        if let Some(session) = self.held() {
            return Ok(session);
        }
        let handshake = self.opening().unwrap_or_else(|| self.start_opening(timeout));
        let opened = handshake.clone().await;
        if self.opening().is_some_and(|current| current.ptr_eq(&handshake)) {
            self.slot.replace(opened.clone().map_or(Slot::Empty, Slot::Open));
        }
        opened
    }

    fn opening(&self) -> Option<Shared<Handshake>> {
        match &*self.slot.borrow() {
            Slot::Opening(handshake) => handshake.upgrade(),
            _ => None,
        }
    }

    fn start_opening(&self, timeout: Duration) -> Shared<Handshake> {
        let dialer = self.dialer.clone();
        let handshake = async move {
            let clock = Call::new(&(), timeout.max(SHORTEST_HANDSHAKE_LIMIT));
            let opened = clock.in_time(pin!(handshake::open(&dialer, timeout))).await;
            opened.map(Rc::new).map_err(|error| error.with(Outcome::NeverRan))
        };
        let handshake = handshake.boxed_local().shared();
        self.slot.replace(handshake.downgrade().map_or(Slot::Empty, Slot::Opening));
        handshake
    }
}
