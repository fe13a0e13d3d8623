//! How a reply can fail, and which failures are worth another attempt.

use std::fmt;

use serde_json::Value;

use super::overflow;
use crate::failure::Overflow;
use crate::framing::FramingError;
use crate::secret::{Secret, redact};

/// The most characters of a server's words that an error repeats.
const LONGEST_QUOTE: usize = 500;
/// Error codes for a used-up quota. They come with a 429, but waiting does not help.
const SPENT_QUOTA: [&str; 2] = ["insufficient_quota", "enforced_spend_limit_reached"];
/// Types and codes that stand for a transient status, in errors that arrive under a 200.
const TRANSIENT_KINDS: [&str; 11] = [
    "api_error",
    "conflict_error",
    "internal_error",
    "internal_server_error",
    "overloaded_error",
    "rate_limit_error",
    "rate_limit_exceeded",
    "server_error",
    "server_is_overloaded",
    "service_unavailable_error",
    "timeout_error",
];

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReplyError {
    #[error("{0}")]
    Provider(ProviderError),
    #[error("the reply ended before the model had finished")]
    Incomplete,
    #[error("the reply is not understood: {0}")]
    Malformed(String),
    #[error("the model refused: {0}")]
    Refused(String),
    #[error("the provider voided the reply: {0}")]
    Voided(String),
    #[error("a tool call was cut short (finish reason: {0})")]
    CutCall(String),
    #[error("a tool call was cut short, since the model's window was full")]
    WindowFull,
    #[error("the arguments of the call to '{0}' are not a JSON object")]
    Arguments(String),
    #[error("the reply holds more than {0} tool calls")]
    TooManyCalls(usize),
    #[error("the reply exceeds limits.payload-bytes ({0})")]
    TooLarge(usize),
    #[error(transparent)]
    Framing(#[from] FramingError),
}

impl ReplyError {
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Provider(error) => error.transient,
            Self::Incomplete => true,
            _ => false,
        }
    }

    pub(crate) fn overflow(&self) -> Option<Overflow> {
        match self {
            Self::Provider(error) => error.overflow,
            Self::WindowFull => Some(Overflow::default()),
            _ => None,
        }
    }

    /// Makes the server's text safe to show. Secrets are masked before the text is shortened, so
    /// that half a secret cannot remain.
    pub(crate) fn masked(mut self, secrets: &[Secret]) -> Self {
        if let Self::Provider(ProviderError { message: quote, .. })
        | Self::Malformed(quote)
        | Self::Refused(quote)
        | Self::Voided(quote)
        | Self::Arguments(quote) = &mut self
        {
            let masked = redact(quote, secrets);
            let on_one_line = |c: char| if c.is_control() { ' ' } else { c };
            let mut chars = masked.trim().chars().map(on_one_line);
            let mut short: String = chars.by_ref().take(LONGEST_QUOTE).collect();
            short.extend(chars.next().map(|_| '…'));
            *quote = short;
        }
        self
    }

    /// The error that `body` reports although the HTTP status was a success.
    pub(super) fn reported(body: &str) -> Self {
        Self::Provider(ProviderError::new(None, body, None))
    }

    /// The error for a `body` that does not fit the wire format: the provider's own message if it
    /// has one, and otherwise `Malformed`.
    pub(super) fn unexpected(body: &str, why: impl fmt::Display) -> Self {
        let value: Value = serde_json::from_str(body).unwrap_or_default();
        match message_of(error_in(&value)) {
            Some(_) => Self::reported(body),
            None => Self::Malformed(format!("{why}: {body}")),
        }
    }
}

/// An error in the server's own words.
#[derive(Debug)]
pub(crate) struct ProviderError {
    status: Option<u16>,
    message: String,
    transient: bool,
    overflow: Option<Overflow>,
}

impl ProviderError {
    /// Reads an error body of any known shape; an unknown one is quoted. `should_retry` is the
    /// server's `x-should-retry`.
    pub(crate) fn new(status: Option<u16>, body: &str, should_retry: Option<bool>) -> Self {
        let value: Value = serde_json::from_str(body).unwrap_or_default();
        let error = error_in(&value);
        let kinds = [&error["type"], &error["code"], &error["details"]["error_code"]];
        let is_any_of = |known: &[&str]| {
            kinds.iter().filter_map(|kind| kind.as_str()).any(|kind| known.contains(&kind))
        };
        let by_status = status.or_else(|| status_in(error)).map(is_transient_status);
        let transient = should_retry.or(by_status).unwrap_or_else(|| is_any_of(&TRANSIENT_KINDS));
        // Written out again, JSON has no escapes in place of signs such as `>`.
        let plain = if value.is_null() { body.into() } else { value.to_string() };
        let overflow = overflow::reported_in(&plain).filter(|_| status != Some(429));
        Self {
            status,
            message: message_of(error).unwrap_or(body).into(),
            transient: transient && !is_any_of(&SPENT_QUOTA) && overflow.is_none(),
            overflow,
        }
    }
}

impl fmt::Display for ProviderError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status {
            Some(status) => write!(f, "the provider answered HTTP {status}")?,
            None => f.write_str("the provider reported an error")?,
        }
        if self.message.is_empty() { Ok(()) } else { write!(f, ": {}", self.message) }
    }
}

/// Unwraps `[{error}]` and `{error}`. Any other body is taken for the error itself.
fn error_in(body: &Value) -> &Value {
    let body = body.get(0).unwrap_or(body);
    // If there is a `message` too, an `error` that is only text just names the HTTP status.
    let is_detail = |error: &&Value| error.is_object() || !body["message"].is_string();
    body.get("error").filter(|error| !error.is_null()).filter(is_detail).unwrap_or(body)
}

fn message_of(error: &Value) -> Option<&str> {
    [error, &error["message"], &error["detail"]]
        .into_iter()
        .filter_map(Value::as_str)
        .find(|message| !message.is_empty())
}

/// An HTTP status given inside an error, as a number or as digits.
fn status_in(error: &Value) -> Option<u16> {
    [&error["code"], &error["status"]]
        .into_iter()
        .filter_map(|code| code.as_u64().or_else(|| code.as_str()?.parse().ok()))
        .filter_map(|code| u16::try_from(code).ok())
        .find(|code| (400..600).contains(code))
}

fn is_transient_status(status: u16) -> bool {
    matches!(status, 408 | 409 | 429 | 500..)
}
