//! What can go wrong with a call, and whether the server can have seen it.

use std::io;
use std::sync::Arc;

use awc::error::{ConnectError, PayloadError, SendRequestError};

use crate::client::descriptors;
use crate::message::OverLimit;
use crate::policy::egress::EgressError;

/// `peer` is a host and port. No variant holds a path, a query or a request header's value.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum HttpError {
    #[error("invalid URL: {0}")]
    Url(&'static str),
    #[error("header '{name}' {problem}")]
    Header { name: String, problem: &'static str },
    #[error(transparent)]
    Egress(#[from] EgressError),
    #[error("{variable} must be a URL of the form http://[user:password@]host[:port]")]
    ProxySetting { variable: &'static str },
    #[error("cannot connect to {peer}: the proxy answered HTTP {status}")]
    ProxyRefused { peer: Arc<str>, status: u16 },
    #[error("cannot connect to {peer}: {cause}")]
    Connect { peer: Arc<str>, cause: String },
    #[error("there is no file descriptor left to connect with")]
    NoDescriptor,
    #[error("cannot set up TLS with {peer}: {cause}")]
    Tls { peer: Arc<str>, cause: String },
    #[error("lost the connection to {peer}: {cause}")]
    Lost { peer: Arc<str>, cause: String },
    #[error("cannot read the reply from {peer}: {cause}")]
    Unreadable { peer: Arc<str>, cause: String },
    #[error("the reply from {peer} is larger than {limit} bytes (limits.payload-bytes)")]
    TooLarge { peer: Arc<str>, limit: usize },
    #[error("the reply {0}")]
    OverLimit(#[from] OverLimit),
    #[error("other runs leave no room for the reply within limits.memory-bytes ({limit})")]
    NoRoom { limit: usize },
    #[error("{peer} redirected more than {limit} times")]
    Redirects { peer: Arc<str>, limit: usize },
    #[error("after a redirect, {0}")]
    AfterRedirect(Box<HttpError>),
}

impl HttpError {
    /// Whether it is certain that no byte of the request reached the server. A pooled connection
    /// that closes as the request goes out gives no such certainty.
    pub(crate) fn never_sent(&self) -> bool {
        matches!(
            self,
            Self::Url(_)
                | Self::Header { .. }
                | Self::Egress(_)
                | Self::ProxySetting { .. }
                | Self::ProxyRefused { .. }
                | Self::Connect { .. }
                | Self::NoDescriptor
                | Self::Tls { .. }
        )
    }

    /// Whether the same call might work a moment later.
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Connect { .. } | Self::Lost { .. } | Self::NoRoom { .. } => true,
            Self::ProxyRefused { status, .. } => matches!(status, 408 | 429 | 500..),
            Self::AfterRedirect(error) => error.is_transient(),
            _ => false,
        }
    }

    /// `through` names the proxy that could not be reached, or is empty.
    pub(super) fn from_connect(error: &io::Error, peer: &Arc<str>, through: &str) -> Self {
        if descriptors::ran_out(error) {
            return Self::NoDescriptor;
        }
        Self::Connect { peer: peer.clone(), cause: format!("{through}{}", describe(error)) }
    }

    pub(super) fn after_redirect(self) -> Self {
        Self::AfterRedirect(Box::new(self))
    }

    pub(super) fn from_send(error: SendRequestError, peer: &Arc<str>) -> Self {
        let peer = peer.clone();
        match error {
            // An error from our own connector, which awc has wrapped in an `io::Error`.
            SendRequestError::Connect(ConnectError::Io(error)) => error
                .downcast()
                .unwrap_or_else(|error| Self::Connect { peer, cause: describe(&error) }),
            SendRequestError::Connect(ConnectError::Timeout) => {
                Self::Connect { peer, cause: "timed out".into() }
            }
            // Despite its name, awc reports this after it has written the request.
            SendRequestError::Connect(ConnectError::Disconnected) => {
                Self::Lost { peer, cause: "closed before a reply came".into() }
            }
            SendRequestError::Send(error) => Self::from_io(&error, peer),
            SendRequestError::Response(error) => match error {
                actix_http::error::ParseError::Io(error) => Self::from_io(&error, peer),
                actix_http::error::ParseError::Incomplete => Self::cut_short(peer),
                other => Self::Unreadable { peer, cause: other.to_string() },
            },
            other => Self::Lost { peer, cause: other.to_string() },
        }
    }

    pub(super) fn from_payload(error: PayloadError, peer: &Arc<str>) -> Self {
        match error {
            PayloadError::Io(error) | PayloadError::Incomplete(Some(error)) => {
                Self::from_io(&error, peer.clone())
            }
            PayloadError::Incomplete(None) => Self::cut_short(peer.clone()),
            other => Self::Unreadable { peer: peer.clone(), cause: other.to_string() },
        }
    }

    fn from_io(error: &io::Error, peer: Arc<str>) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::cut_short(peer),
            io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => {
                Self::Unreadable { peer, cause: describe(error) }
            }
            _ => Self::Lost { peer, cause: describe(error) },
        }
    }

    fn cut_short(peer: Arc<str>) -> Self {
        Self::Lost { peer, cause: "closed before the reply was complete".into() }
    }
}

/// "connection refused" rather than "Connection refused (os error 111)".
pub(super) fn describe(error: &io::Error) -> String {
    let text = error.to_string();
    match text.split_once(" (os error") {
        Some((cause, _)) => cause.to_lowercase(),
        None => text,
    }
}
