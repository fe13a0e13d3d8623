//! The Streamable HTTP transport: each message is a POST, answered by JSON or by events.

mod authorized;
mod events;

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use awc::http::header::{ACCEPT, CONTENT_TYPE};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::error::{Cause, McpError, Outcome};
use super::request_router::{Outbox, RequestRouter};
use crate::client::http::{HeaderName, HeaderValue, Http, Method, Response, Target};
use crate::client::oauth::Authorizer;
use crate::mcp::ProtocolVersion;
use crate::mcp::headers::header_text;
use crate::mcp::incoming::{Incoming, RpcError, decode_one, result_without_id};
use crate::mcp::outgoing::{INITIALIZED, Request};
use crate::secret::{Secret, redact};

pub(super) type Header = (HeaderName, HeaderValue);

static SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
static PROTOCOL_VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
static METHOD: HeaderName = HeaderName::from_static("mcp-method");
static NAME: HeaderName = HeaderName::from_static("mcp-name");

/// Some servers answer 400 instead of 404 for a session that they have forgotten. Their message
/// then contains one of these.
const LOST_SESSION_PHRASES: [&str; 3] = ["session", "not initialized", "protocol version"];
const CONCURRENT_NOTICES: usize = 32;
const NOTICE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a closing session waits for its last notifications to be sent, and again for its
/// `DELETE`.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) fn header(name: &str, value: &str) -> Result<Header, McpError> {
    let header = name.parse().ok().zip(HeaderValue::from_str(value).ok());
    header.ok_or_else(|| Cause::Encoding(format!("header '{name}' is invalid")).never_ran())
}

pub(super) struct HttpTransport {
    http: Http,
    target: Target,
    authorizer: Option<Authorizer>,
    router: Rc<RequestRouter>,
    session: RefCell<Option<HeaderValue>>,
    expired: Cell<bool>,
    listener: RefCell<Option<JoinHandle<()>>>,
}

impl HttpTransport {
    pub(super) fn new(
        http: Http,
        target: Target,
        authorizer: Option<Authorizer>,
        router: Rc<RequestRouter>,
    ) -> Self {
        Self {
            http,
            target,
            authorizer,
            router,
            session: RefCell::default(),
            expired: Cell::new(false),
            listener: RefCell::default(),
        }
    }

    pub(super) fn has_session(&self) -> bool {
        self.session.borrow().is_some()
    }

    pub(super) fn session_id(&self) -> Option<String> {
        self.session.borrow().as_ref()?.to_str().ok().map(String::from)
    }

    /// Completes the handshake: sends `initialized`, and opens the session's stream if the server
    /// may ask questions.
    pub(super) async fn begin(self: &Rc<Self>) -> Result<(), McpError> {
        self.notify(INITIALIZED.into()).await?;
        if self.router.supports_elicitation() {
            self.listen(None).await;
        }
        Ok(())
    }

    /// Sends request `id`, and passes what comes back to the router until the request has its
    /// reply.
    pub(super) async fn exchange(
        &self,
        id: u64,
        request: Request<'_>,
        mut headers: Vec<Header>,
        body: Bytes,
    ) -> Result<(), McpError> {
        headers.reserve(5);
        match request {
            // `initialize` has no session yet, and is what decides the version.
            Request::Initialize => {}
            _ => self.add_session_headers(&mut headers),
        }
        if self.router.version.get().is_modern() {
            headers.push((METHOD.clone(), HeaderValue::from_static(request.method())));
            if let Request::CallTool { name, .. } = request {
                headers.push(header(NAME.as_str(), &header_text(name))?);
            }
        }
        let in_session = self.has_session();
        let mut response = self.post(headers, body).await?;
        if !response.status().is_success() {
            return Err(Box::pin(self.refusal(response, Some(id), in_session)).await);
        }
        if let Request::Initialize = request {
            let issued = response.header(SESSION_ID.as_str());
            self.session.replace(issued.and_then(|id| id.parse().ok()));
        }
        if events::is_stream(&response) {
            return self.follow(id, response).await;
        }
        let body = response.body(self.router.max_reply_bytes, self.http.meter()).await?;
        let text = str::from_utf8(&body).map_err(|error| self.router.invalid(error))?;
        let text = &*self.without_tokens(text);
        if text.is_empty() {
            return Err(self
                .router
                .invalid(format_args!("HTTP {} with no body", response.status())));
        }
        self.router.dispatch(text, Some(id))?;
        if self.router.is_waiting(id) {
            // The whole body of the reply to this POST cannot be meant for another request.
            let missing =
                || self.router.invalid(format_args!("no response to request {id} in {text}"));
            self.router.settle(id, Ok(result_without_id(text).ok_or_else(missing)?));
        }
        Ok(())
    }

    /// Sends the router's queued notifications and responses until the session is retired, and then
    /// ends the session.
    pub(super) async fn run(self: Rc<Self>, mut outbox: Outbox) {
        let notices = stream::poll_fn(|context| outbox.poll_recv(context));
        let mut notices = pin!(notices.for_each_concurrent(CONCURRENT_NOTICES, async |notice| {
            if let Ok(Err(error)) = timeout(NOTICE_TIMEOUT, self.notify(notice.body)).await {
                log::debug!("A notice to MCP server {} was lost: {error}", self.target);
            }
        }));
        tokio::select! {
            () = &mut notices => {}
            () = self.router.retired() => drop(timeout(CLOSE_TIMEOUT, notices).await),
        }
        if let Some(listener) = self.listener.take() {
            listener.abort();
        }
        if self.has_session() && !self.expired.get() {
            timeout(CLOSE_TIMEOUT, self.delete()).await.ok();
        }
    }

    async fn notify(&self, body: Bytes) -> Result<(), McpError> {
        let mut headers = Vec::new();
        self.add_session_headers(&mut headers);
        let response = self.post(headers, body).await?;
        if !response.status().is_success() {
            return Err(self.refusal(response, None, false).await);
        }
        response.drain();
        Ok(())
    }

    /// Asks the server to end the session. A refusal is ignored.
    async fn delete(&self) {
        let mut headers = Vec::new();
        self.add_session_headers(&mut headers);
        if let Ok(response) = self.send(Method::DELETE, headers, Bytes::new()).await {
            response.drain();
        }
    }

    fn add_session_headers(&self, headers: &mut Vec<Header>) {
        headers.extend(self.session.borrow().clone().map(|id| (SESSION_ID.clone(), id)));
        let version = self.router.version.get();
        if version >= ProtocolVersion::V2025_06_18 {
            headers.push((PROTOCOL_VERSION.clone(), HeaderValue::from_static(version.as_str())));
        }
    }

    async fn post(&self, mut headers: Vec<Header>, body: Bytes) -> Result<Response, McpError> {
        headers.push((CONTENT_TYPE, HeaderValue::from_static("application/json")));
        headers.push((ACCEPT, HeaderValue::from_static("application/json, text/event-stream")));
        self.send(Method::POST, headers, body).await
    }

    /// The error for an HTTP failure status. `request` is `None` if what was sent was not a
    /// JSON-RPC request.
    async fn refusal(
        &self,
        mut response: Response,
        request: Option<u64>,
        in_session: bool,
    ) -> McpError {
        let status = response.status().as_u16();
        let body = match response.describe_redirect(&self.target) {
            Some(redirect) => redirect,
            None => self.error_body(&mut response).await,
        };
        let (rpc, answers_request) = match decode_one(&body) {
            Ok(Incoming::Response { id, outcome: Err(rpc) }) => {
                (Some(self.router.masked(rpc)), id.is_some() && id == request)
            }
            _ => (None, false),
        };
        let gone = session_is_gone(status, &body, rpc.as_ref(), answers_request, in_session);
        let outcome = outcome_of(status, rpc.as_ref(), answers_request);
        let error = Cause::Status { status, body: self.router.server().excerpt(&body), rpc };
        self.expired.update(|expired| expired || gone && in_session);
        if gone { error.never_ran().stale() } else { error.with(outcome) }
    }

    /// The start of a body, without the session id, which servers like to repeat.
    async fn error_body(&self, response: &mut Response) -> String {
        let body = response.error_text().await;
        let session = self.session_id().map(Secret::from);
        redact(&self.without_tokens(&body), &session).into_owned()
    }
}

/// Whether the server no longer knows the session, or no longer speaks its revision.
/// `answers_request` is whether `rpc` bears the request's own id.
fn session_is_gone(
    status: u16,
    body: &str,
    rpc: Option<&RpcError>,
    answers_request: bool,
    in_session: bool,
) -> bool {
    match (status, rpc.map(|rpc| rpc.code)) {
        // Some servers tie a session to a login that lapses sooner than the token does.
        (401 | 404, _) => in_session,
        (400, Some(RpcError::UNSUPPORTED_VERSION)) => true,
        (400, Some(RpcError::HEADER_MISMATCH | RpcError::INVALID_PARAMS)) => false,
        // An error that answers the request itself may be the tool's own text, so it is not
        // searched.
        (400, _) if !answers_request => {
            let body = body.to_lowercase();
            LOST_SESSION_PHRASES.iter().any(|phrase| body.contains(phrase))
        }
        _ => false,
    }
}

fn outcome_of(status: u16, rpc: Option<&RpcError>, answers_request: bool) -> Outcome {
    match (status, rpc.map(|rpc| rpc.code)) {
        (400, Some(RpcError::HEADER_MISMATCH)) => Outcome::NeverRan,
        // A gateway also sends these two when it times out on the server behind it.
        (408 | 499, _) => Outcome::Unknown,
        (400..500, _) if answers_request => Outcome::Answered,
        (301 | 307 | 308 | 400..500, _) => Outcome::NeverRan,
        _ => Outcome::Unknown,
    }
}
