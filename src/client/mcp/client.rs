//! The client: keeps one session open, and shares it between calls.

use std::cell::RefCell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared, WeakShared};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use super::call::{CallContext, Observer, ToolCall};
use super::error::{Cause, McpError, Outcome};
use super::session::{Connector, Session};
use super::{Connection, handshake, stdio};
use crate::client::http::Http;
use crate::client::oauth::Logins;
use crate::mcp::outgoing::Identity;
use crate::mcp::{McpTool, ToolResult};

/// The least time that a handshake is given. It needs a limit of its own because callers share it,
/// so a series of overlapping callers could keep a hung one alive for ever.
const SHORTEST_HANDSHAKE_LIMIT: Duration = Duration::from_secs(30);
/// Longer than either transport takes to shut down.
pub(super) const CLOSE_WAIT: Duration = Duration::from_secs(4);

type Handshake = LocalBoxFuture<'static, Result<Rc<Session>, McpError>>;

#[derive(Default)]
enum SessionSlot {
    #[default]
    Empty,
    /// A handshake in progress. The callers that wait for it poll it, so it is dropped when the
    /// last of them gives up.
    Opening(WeakShared<Handshake>),
    Open(Rc<Session>),
}

/// Connects on first use. Clones share the session, which ends when the last is dropped.
#[derive(Clone)]
pub(crate) struct McpClient {
    connector: Rc<Connector>,
    slot: Rc<RefCell<SessionSlot>>,
}

impl McpClient {
    #[cfg(test)]
    pub(crate) fn new(http: Http, connection: Connection, max_reply_bytes: usize) -> Self {
        Self::tracked(http, Arc::new(connection), max_reply_bytes, TaskTracker::new())
    }

    pub(super) fn tracked(
        http: Http,
        connection: Arc<Connection>,
        max_reply_bytes: usize,
        tasks: TaskTracker,
    ) -> Self {
        let identity =
            Identity { version: env!("CARGO_PKG_VERSION"), elicitation: connection.elicitation };
        let latest = RefCell::default();
        let connector = Rc::new(Connector {
            http,
            connection,
            logins: None,
            identity,
            max_reply_bytes,
            tasks,
            latest,
        });
        Self { connector, slot: Rc::default() }
    }

    /// Without them, it does no OAuth.
    pub(super) fn with_logins(mut self, logins: Option<Arc<Logins>>) -> Self {
        Rc::make_mut(&mut self.connector).logins = logins;
        self
    }

    /// Sets the version in `clientInfo`, which is otherwise the crate's.
    pub(crate) fn with_client_version(mut self, version: &'static str) -> Self {
        Rc::make_mut(&mut self.connector).identity.version = version;
        self
    }

    /// The revision in use, while a session is held.
    #[cfg(test)]
    pub(crate) fn protocol_version(&self) -> Option<crate::mcp::ProtocolVersion> {
        self.current().map(|session| session.router.version.get())
    }

    /// The id of the session that is held, if the server issued one. Do not log it.
    #[cfg(test)]
    pub(crate) fn session_id(&self) -> Option<String> {
        self.current()?.http.as_ref()?.session_id()
    }

    /// Listing runs no tool, so a failure's outcome is never [`Outcome::Unknown`].
    pub(crate) async fn list_tools(&self, timeout: Duration) -> Result<Vec<McpTool>, McpError> {
        let list = self.with_session(timeout, async |session| session.list_tools().await);
        let listed = CallContext::new(&(), timeout).with_timeout(pin!(list)).await;
        listed.map_err(|error| self.with_stderr(error)).map_err(|error| match error.outcome() {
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
        let call = CallContext::new(observer, tool.timeout);
        let work = async |session: &Session| {
            if session.keeps_state() && !observer.may_use(session.id) {
                return Err(Cause::Withheld.never_ran());
            }
            session.call_tool(tool, &call).await
        };
        let called = call.with_timeout(pin!(self.with_session(tool.timeout, work))).await;
        called.map_err(|error| self.with_stderr(error))
    }

    /// When the server last said that its tools have changed.
    pub(super) fn tools_changed_at(&self) -> Option<Instant> {
        self.connector.latest.borrow().upgrade()?.tools_changed_at.get()
    }

    /// Adds to a timeout what the server's process wrote last, which often says what it waits for.
    fn with_stderr(&self, mut error: McpError) -> McpError {
        if let Cause::Timeout(limit) = *error.cause
            && let Some(router) = self.connector.latest.borrow().upgrade()
            && let stderr = stdio::stderr_excerpt(&router)
            && !stderr.is_empty()
        {
            *error.cause = Cause::Stuck { limit, stderr };
        }
        error
    }

    /// Cancels the calls in flight and ends the session, waiting a few seconds at most.
    #[cfg(test)]
    pub(crate) async fn close(&self) {
        self.disconnect();
        self.connector.tasks.close();
        tokio::time::timeout(CLOSE_WAIT, self.connector.tasks.wait()).await.ok();
    }

    pub(super) fn disconnect(&self) {
        if let SessionSlot::Open(session) = self.slot.take() {
            session.router.abandon_all(&Cause::Closed.unknown());
        }
    }

    /// Runs `work` on the current session. If it never ran because the server had dropped that
    /// session, it is tried once more on a new one.
    async fn with_session<T>(
        &self,
        timeout: Duration,
        work: impl AsyncFn(&Session) -> Result<T, McpError>,
    ) -> Result<T, McpError> {
        let mut renewed = false;
        loop {
            let session = match self.current() {
                Some(session) if !session.take_needs_health_check() => session,
                // Boxed, to keep the future of a warm call small.
                suspect => Box::pin(self.replace(suspect, timeout)).await?,
            };
            let result = work(&session).await;
            let Err(error) = &result else { return result };
            if error.invalidates_session() {
                self.forget(&session);
            }
            if !error.is_stale() || std::mem::replace(&mut renewed, true) {
                return result;
            }
        }
    }

    fn current(&self) -> Option<Rc<Session>> {
        match &*self.slot.borrow() {
            SessionSlot::Open(session) if !session.router.is_retired() => Some(session.clone()),
            _ => None,
        }
    }

    /// Drops `session` if it is still the current one. Another call may have replaced it already.
    fn forget(&self, session: &Rc<Session>) {
        if self.current().is_some_and(|current| Rc::ptr_eq(&current, session)) {
            self.slot.take();
        }
    }

    /// Opens a new session. If `suspect` is given and passes a health check, that one is kept
    /// instead.
    async fn replace(
        &self,
        suspect: Option<Rc<Session>>,
        timeout: Duration,
    ) -> Result<Rc<Session>, McpError> {
        if let Some(session) = suspect
            && !session.responds(timeout).await
        {
            log::warn!("MCP server {} no longer answers; restarting it", session.router.server());
            self.forget(&session);
        }
        if let Some(session) = self.current() {
            return Ok(session);
        }
        let handshake = self.opening().unwrap_or_else(|| self.start_opening(timeout));
        let opened = handshake.clone().await;
        if self.opening().is_some_and(|current| current.ptr_eq(&handshake)) {
            self.slot.replace(opened.clone().map_or(SessionSlot::Empty, SessionSlot::Open));
        }
        opened
    }

    fn opening(&self) -> Option<Shared<Handshake>> {
        match &*self.slot.borrow() {
            SessionSlot::Opening(handshake) => handshake.upgrade(),
            _ => None,
        }
    }

    fn start_opening(&self, timeout: Duration) -> Shared<Handshake> {
        let connector = self.connector.clone();
        let handshake = async move {
            let clock = CallContext::new(&(), timeout.max(SHORTEST_HANDSHAKE_LIMIT));
            let opened = clock.with_timeout(pin!(handshake::open(&connector, timeout))).await;
            opened.map(Rc::new).map_err(|error| error.with(Outcome::NeverRan))
        };
        let handshake = handshake.boxed_local().shared();
        self.slot.replace(handshake.downgrade().map_or(SessionSlot::Empty, SessionSlot::Opening));
        handshake
    }
}
