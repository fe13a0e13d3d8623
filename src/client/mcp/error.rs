//! Why a call failed, and what that says about whether the tool ran.

use std::time::Duration;

use humantime::format_duration;

use crate::client::http::HttpError;
use crate::client::oauth::OAuthError;
use crate::failure::LoginNeeded;
use crate::framing::FramingError;
use crate::mcp::headers::ParamHeaderError;
use crate::mcp::incoming::RpcError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// The tool provably did not run, so the call is safe to repeat.
    NeverRan,
    /// The server answered the call with a JSON-RPC error.
    Answered,
    /// The tool may have run, or may still be running.
    Unknown,
}

/// Why a call failed. It displays only the cause, with the server's secrets masked.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct McpError {
    pub(super) cause: Box<Cause>,
    outcome: Outcome,
    stale: bool,
}

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("MCP request failed: {reason}")]
    Transport { reason: String, transient: bool },
    #[error("MCP endpoint answered HTTP {status}: {body}")]
    Status { status: u16, body: String, rpc: Option<RpcError> },
    #[error("{} (JSON-RPC error {})", .0.message, .0.code)]
    Rpc(RpcError),
    #[error(transparent)]
    OAuth(OAuthError),
    #[error("MCP request timed out after {}", format_duration(*.0))]
    Timeout(Duration),
    #[error("MCP request timed out after {}; the server's stderr ends: {stderr}", format_duration(*limit))]
    Stuck { limit: Duration, stderr: String },
    #[error("MCP server sent an invalid reply: {0}")]
    Invalid(String),
    #[error("MCP server ended its reply without a result")]
    Cut,
    #[error("MCP reply is larger than {0} bytes (limits.payload-bytes)")]
    TooLarge(usize),
    #[error("MCP tool list does not end within {0} pages")]
    EndlessList(usize),
    #[error("MCP server asked for input more than {0} times in one call")]
    EndlessQuestions(u32),
    #[error("MCP handshake failed: {0}")]
    Version(String),
    #[error("MCP tool '{tool}' cannot be called: {fault}")]
    UnusableTool { tool: String, fault: ParamHeaderError },
    #[error("MCP request cannot be encoded: {0}")]
    Encoding(String),
    #[error("MCP server '{command}' cannot be started: {reason}")]
    Spawn { command: String, reason: String },
    #[error("MCP server '{command}' stopped ({status}){}{stderr}", if stderr.is_empty() { "" } else { ": " })]
    Stopped { command: String, status: String, stderr: String },
    #[error("MCP call was kept from a new session")]
    Withheld,
    #[error("MCP client was closed")]
    Closed,
}

impl Cause {
    pub(super) fn with(self, outcome: Outcome) -> McpError {
        McpError { cause: Box::new(self), outcome, stale: false }
    }

    pub(super) fn never_ran(self) -> McpError {
        self.with(Outcome::NeverRan)
    }

    pub(super) fn unknown(self) -> McpError {
        self.with(Outcome::Unknown)
    }
}

impl McpError {
    pub(crate) fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// Whether the same call might work later. [`Self::outcome`] says whether it is safe to try.
    pub(crate) fn is_transient(&self) -> bool {
        match *self.cause {
            Cause::Transport { transient, .. } => transient,
            Cause::OAuth(ref error) => error.is_transient(),
            Cause::Status { status, .. } => matches!(status, 408 | 429 | 500..),
            Cause::Timeout(_) | Cause::Stuck { .. } | Cause::Cut | Cause::Stopped { .. } => true,
            _ => false,
        }
    }

    /// Whether the server's process failed to start, or exited before the request was sent.
    pub(crate) fn could_not_start(&self) -> bool {
        self.outcome == Outcome::NeverRan
            && matches!(*self.cause, Cause::Spawn { .. } | Cause::Stopped { .. })
    }

    pub(crate) fn login_needed(&self) -> Option<&LoginNeeded> {
        match &*self.cause {
            Cause::OAuth(OAuthError::LoginNeeded(needed)) => Some(needed),
            _ => None,
        }
    }

    /// The message of the JSON-RPC error that answered the request.
    pub(crate) fn rpc_message(&self) -> Option<&str> {
        self.rpc().filter(|_| self.outcome == Outcome::Answered).map(|rpc| rpc.message.as_str())
    }

    pub(super) fn status(&self) -> Option<u16> {
        if let Cause::Status { status, .. } = *self.cause { Some(status) } else { None }
    }

    pub(super) fn rpc(&self) -> Option<&RpcError> {
        match &*self.cause {
            Cause::Rpc(rpc) | Cause::Status { rpc: Some(rpc), .. } => Some(rpc),
            _ => None,
        }
    }

    pub(super) fn with(self, outcome: Outcome) -> Self {
        Self { outcome, stale: false, ..self }
    }

    /// Marks a request that never ran because its session was gone, so it can be retried on a new
    /// one.
    pub(super) fn stale(self) -> Self {
        Self { outcome: Outcome::NeverRan, stale: true, ..self }
    }

    /// Whether to stop using the session. A 400 does not prove that the session is gone, but if it
    /// is, keeping it would fail every later call.
    pub(super) fn invalidates_session(&self) -> bool {
        let bad_request = self.status() == Some(400);
        self.stale
            || bad_request && self.rpc().is_none_or(|rpc| rpc.code != RpcError::INVALID_PARAMS)
    }

    pub(super) fn is_stale(&self) -> bool {
        self.stale
    }
}

impl From<HttpError> for McpError {
    fn from(error: HttpError) -> Self {
        if let HttpError::TooLarge { limit, .. } = error {
            return Cause::TooLarge(limit).unknown();
        }
        let cause = Cause::Transport { reason: error.to_string(), transient: error.is_transient() };
        if error.never_sent() { cause.never_ran() } else { cause.unknown() }
    }
}

impl From<OAuthError> for McpError {
    fn from(error: OAuthError) -> Self {
        Cause::OAuth(error).never_ran()
    }
}

impl From<FramingError> for McpError {
    fn from(error: FramingError) -> Self {
        match error {
            FramingError::TooLarge { limit } => Cause::TooLarge(limit).unknown(),
            FramingError::NotUtf8 => Cause::Invalid(error.to_string()).unknown(),
        }
    }
}
