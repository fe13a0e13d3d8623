//! `/mcp`: carries requests between actix-web and rmcp, which speaks the protocol.

mod result;
mod tools;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use actix_web::http::StatusCode;
use actix_web::web::Bytes;
use actix_web::{HttpRequest, HttpResponse};
use http_body_util::{BodyExt, Full};
use lru::LruCache;
use parking_lot::Mutex;
use rmcp::transport::streamable_http_server::session::SessionManager;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use serde::de::IgnoredAny;

pub use self::tools::OWN_TOOLS;
use self::tools::{RequestScope, Tools};
use super::refusal::Refusal;
use super::request::{ApiRequest, CallerQuery, Reply};

const SESSION_ID: &str = "mcp-session-id";
/// The most sessions that are kept. A session holds a conversation, so it has no timeout: the least
/// recently used one is closed instead.
const MAX_SESSIONS: NonZeroUsize = NonZeroUsize::new(1_000).unwrap();
/// How long a client whose stream broke can still fetch the reply. The official SDKs reconnect
/// within 3 s. It is no longer because rmcp scans a session's kept replies on each of its messages.
const REPLY_KEPT: Duration = Duration::from_secs(5);

pub struct Endpoint {
    service: StreamableHttpService<Tools, LocalSessionManager>,
    sessions: Arc<LocalSessionManager>,
    /// Who opened each session.
    owners: Mutex<LruCache<String, String>>,
    /// The id of the workflow behind `sendPrompt`.
    prompt_workflow: Option<String>,
}

impl Endpoint {
    pub fn new(prompt_workflow: Option<String>, max_body_bytes: usize) -> Self {
        let mut sessions = LocalSessionManager::default();
        sessions.session_config.keep_alive = None;
        // A retry hint comes in an event with empty data, which clients before 2025-11-25 choke on.
        sessions.session_config.sse_retry = None;
        sessions.session_config.completed_cache_ttl = REPLY_KEPT;
        let sessions = Arc::new(sessions);
        // The authorizer has checked the host, with the same rule as for every other route.
        let config = StreamableHttpServerConfig::default()
            .disable_allowed_hosts()
            .with_sse_retry(None)
            .with_max_request_body_bytes(max_body_bytes);
        let service = StreamableHttpService::new(Tools::new, sessions.clone(), config);
        Self { service, sessions, owners: Mutex::new(LruCache::new(MAX_SESSIONS)), prompt_workflow }
    }

    async fn admit_session(&self, id: String, owner: String) {
        let displaced = self.owners.lock().push(id, owner);
        if let Some((oldest, _)) = displaced
            && let Err(error) = self.sessions.close_session(&oldest.into()).await
        {
            log::warn!("an MCP session could not be closed: {error}");
        }
    }
}

pub async fn relay(mut request: ApiRequest) -> Reply {
    let caller = request.caller(request.query::<CallerQuery>()?.caller.as_deref())?;
    let body = with_whole_characters(request.bytes().await?);
    let session = request.header(SESSION_ID)?;
    let endpoint = &request.server.mcp;
    let owner = request.principal.tag();
    if session.is_some_and(|id| endpoint.owners.lock().get(id) != Some(&owner)) {
        return Err(Refusal::not_found("there is no such MCP session"));
    }
    let server = request.server.clone();
    let principal = request.principal.clone();
    let trace_parent = request.trace_parent();
    let inexact = callboard::cli_support::parse_json::<IgnoredAny>(&body)
        .err()
        .map(|error| error.to_string());
    let scope = RequestScope { server, principal, caller, trace_parent, inexact };
    let translated = translate(&request.http, scope, body).map_err(Refusal::bad_request)?;
    let (head, body) = endpoint.service.handle(translated).await.into_parts();

    match (session, head.headers.get(SESSION_ID).and_then(|id| id.to_str().ok())) {
        (None, Some(opened)) => endpoint.admit_session(opened.into(), owner).await,
        (Some(ended), _) if request.http.method() == "DELETE" && head.status.is_success() => {
            endpoint.owners.lock().pop(ended);
            // rmcp says 202, which the Python SDK takes for a failure.
            return Ok(HttpResponse::NoContent().finish());
        }
        _ => {}
    }
    let status = StatusCode::from_u16(head.status.as_u16()).map_err(Refusal::unavailable)?;
    let mut response = HttpResponse::build(status);
    for (name, value) in &head.headers {
        response.append_header((name.as_str(), value.as_bytes()));
    }
    Ok(response.streaming(body.into_data_stream()))
}

/// rmcp would refuse a message with half an emoji in it, which `parse_json` reads as U+FFFD.
fn with_whole_characters(body: Bytes) -> Bytes {
    let may_have_a_half = body.windows(3).any(|start| start.eq_ignore_ascii_case(br"\ud"));
    let message =
        may_have_a_half.then(|| callboard::cli_support::parse_json::<callboard::Value>(&body).ok());
    message.flatten().map_or(body, |message| message.to_string().into())
}

/// Converts an actix-web request for rmcp. The two use different versions of the `http` crate.
fn translate(
    request: &HttpRequest,
    scope: RequestScope,
    body: Bytes,
) -> http::Result<http::Request<Full<Bytes>>> {
    let head = http::Request::builder().method(request.method().as_str()).uri(request.path());
    let headers = request.headers().iter().filter(|(name, _)| *name != "authorization");
    let head =
        headers.fold(head, |head, (name, value)| head.header(name.as_str(), value.as_bytes()));
    head.extension(scope).body(Full::new(body))
}
