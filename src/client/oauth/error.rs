//! Why there is no token.

use crate::client::http::HttpError;
use crate::failure::LoginNeeded;
use crate::mcp::authorization::AuthorizationError;
use crate::store::StoreError;

/// No variant holds a token, a code or a client's secret.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum OAuthError {
    #[error(transparent)]
    LoginNeeded(LoginNeeded),
    #[error("OAuth request failed: {0}")]
    Http(#[from] HttpError),
    #[error("{endpoint} did not answer in time")]
    Timeout { endpoint: String },
    #[error("{endpoint} answered HTTP {status}: {reason}")]
    Status { endpoint: String, status: u16, reason: String },
    #[error("{endpoint} sent an invalid reply: {fault}")]
    Invalid { endpoint: String, fault: &'static str },
    #[error("{0} publishes no OAuth metadata")]
    NoMetadata(String),
    #[error("the authorization server lets no client register itself; give a client id")]
    NoRegistration,
    #[error(transparent)]
    Rule(#[from] AuthorizationError),
    /// The key that logins are encrypted with is missing, or is not the right one.
    #[error("{0}")]
    Key(String),
    #[error("the store of logins failed: {0}")]
    Store(#[from] StoreError),
    #[error("the runtime has shut down")]
    ShutDown,
}

impl OAuthError {
    /// Whether the same request might work a moment later.
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Http(error) => error.is_transient(),
            Self::Status { status, reason, .. } => {
                matches!(status, 408 | 429 | 500..)
                    || ["temporarily_unavailable", "server_error"]
                        .iter()
                        .any(|code| reason.starts_with(code))
            }
            Self::Timeout { .. } | Self::Store(_) => true,
            _ => false,
        }
    }

    /// Whether the authorization server itself has said no. Some say it with a 200, and a 403 or a
    /// 404 may come from a gateway.
    pub(super) fn is_refusal(&self) -> bool {
        matches!(self, Self::Status { status: 200 | 400 | 401, .. }) && !self.is_transient()
    }
}
