//! How a reply can fail, and which failures are worth another attempt.

use std::fmt;
use std::time::Duration;

use serde_json::Value;

use super::quirks::Quirk;
use super::reply::LENGTH;
use super::{Quirks, overflow};
use crate::failure::{ModelFault, Overflow};
use crate::framing::FramingError;
use crate::secret::{Secret, redact};

/// The most characters of a server's words that an error repeats.
const LONGEST_QUOTE: usize = 500;
/// Types and codes for a used-up quota, a bad key or an unknown model, whatever the status.
const DENIAL_KINDS: &[&str] = &[
    "authentication_error",
    "billing_error",
    "billing_hard_limit_reached",
    "credit_balance_exhausted",
    "enforced_spend_limit_reached",
    "insufficient_quota",
    "invalid_api_key",
    "model_not_found",
    "organization_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "permission_error",
    "project_spend_limit_exceeded",
    "usage_limit_reached",
];
/// The same in Anthropic's and Google's words, which come with a 400 or a 429.
const DENIAL_WORDS: &[&str] = &[
    "credit balance is too low",
    "you have reached your specified",
    "api key not valid",
    "requestsperday",
];
/// Types and codes that stand for a 429 or a 529, in errors that arrive under a 200.
const BUSY_KINDS: &[&str] = &[
    "overloaded_error",
    "rate_limit_error",
    "rate_limit_exceeded",
    "server_is_overloaded",
    "too_many_requests",
];
/// What makes a 503 a matter of too many calls.
const BUSY_WORDS: &[&str] = &["overloaded", "over capacity"];
/// Types and codes that stand for another transient status.
const TRANSIENT_KINDS: &[&str] = &[
    "api_error",
    "conflict_error",
    "internal_error",
    "internal_server_error",
    "server_error",
    "service_unavailable_error",
    "timeout_error",
];
/// How Groq, Ollama and llama.cpp refuse a tool call that their model wrote.
const MISTAKE_WORDS: &[&str] =
    &["tool_use_failed", "error parsing tool call", "failed to parse tool call"];
/// OpenAI's 429 for one request that is larger than a whole minute's tokens.
const NEVER_ADMITTED: &str = "request too large";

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
    #[error("{0} was cut short by the limit on its tokens: raise maxTokens")]
    OutOfTokens(&'static str),
    #[error("the reply was cut short, since the model's window was full")]
    WindowFull,
    #[error("the reply has neither text nor a tool call (finish reason: {0})")]
    Empty(String),
    #[error("the provider paused its own tools' work before there was an answer (pause_turn)")]
    Paused,
    /// In words that the model can act on.
    #[error("{0}")]
    Mistake(String),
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
            Self::Incomplete | Self::Voided(_) | Self::Empty(_) => true,
            _ => false,
        }
    }

    pub(crate) fn fault(&self) -> Option<ModelFault> {
        match self {
            Self::Provider(error) => error.fault,
            Self::Incomplete => Some(ModelFault::Lost),
            Self::Malformed(_) | Self::Voided(_) | Self::Empty(_) | Self::Framing(_) => {
                Some(ModelFault::Down)
            }
            Self::Mistake(_) => Some(ModelFault::Mistake),
            _ => None,
        }
    }

    /// The wait that the body of the error asks for.
    pub(crate) fn retry_delay(&self) -> Option<Duration> {
        if let Self::Provider(error) = self { error.retry_delay } else { None }
    }

    /// What the server's words suggest that the request should have done otherwise.
    pub(crate) fn quirks(&self) -> Quirks {
        if let Self::Provider(error) = self { error.quirks } else { Quirks::default() }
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
        | Self::Empty(quote)
        | Self::Mistake(quote) = &mut self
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

    /// The error for a call that the model did not finish, for this `reason`.
    pub(super) fn cut_call(reason: &str) -> Self {
        if reason == LENGTH {
            Self::OutOfTokens("a tool call")
        } else {
            Self::CutCall(reason.into())
        }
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
    fault: Option<ModelFault>,
    overflow: Option<Overflow>,
    retry_delay: Option<Duration>,
    quirks: Quirks,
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
        // Written out again, JSON has no escapes in place of signs such as `>`.
        let mut plain = if value.is_null() { body.into() } else { value.to_string() };
        plain.make_ascii_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| plain.contains(phrase));
        let overflow = overflow::reported_in(&plain).filter(|_| status != Some(429));

        let code = status.or_else(|| status_in(error));
        let is_denial = is_any_of(DENIAL_KINDS) || says(DENIAL_WORDS);
        let named = Quirks::named_in(&plain);
        // Servers say so with any status, also those that would mean an outage or an unknown model.
        let refuses_files = named.has(Quirk::NoImages) || named.has(Quirk::NoPdfs);
        let (fault, transient) = match code {
            _ if overflow.is_some() || refuses_files => (None, false),
            _ if is_denial => (Some(ModelFault::Denied), false),
            _ if says(MISTAKE_WORDS) => (Some(ModelFault::Mistake), false),
            Some(429) if says(&[NEVER_ADMITTED]) => (Some(ModelFault::Down), false),
            Some(401..=404) if should_retry != Some(true) => (Some(ModelFault::Denied), false),
            _ if should_retry == Some(false) => {
                (code.filter(|code| is_transient_status(*code)).map(|_| ModelFault::Down), false)
            }
            Some(429 | 529) => (Some(ModelFault::Busy), true),
            Some(503) if says(BUSY_WORDS) => (Some(ModelFault::Busy), true),
            None if is_any_of(BUSY_KINDS) => (Some(ModelFault::Busy), true),
            _ if should_retry == Some(true)
                || code.map_or(is_any_of(TRANSIENT_KINDS), is_transient_status) =>
            {
                (Some(ModelFault::Down), true)
            }
            _ => (None, false),
        };
        let is_a_bad_request =
            (matches!(code, Some(400 | 422)) || refuses_files) && overflow.is_none();
        let message = message_of(error).unwrap_or(body);
        Self {
            status,
            // OpenRouter's own message says only that the provider behind it failed.
            message: match error["metadata"]["raw"].as_str() {
                Some(cause) => format!("{message}: {cause}"),
                None => message.into(),
            },
            transient,
            fault,
            overflow,
            retry_delay: retry_delay_in(error),
            quirks: if is_a_bad_request { named } else { Quirks::default() },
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

/// Google's `RetryInfo`, such as `37.5s`.
fn retry_delay_in(error: &Value) -> Option<Duration> {
    let delay = error["details"].as_array()?.iter().find_map(|it| it["retryDelay"].as_str())?;
    let seconds = delay.strip_suffix('s')?.parse().ok()?;
    Duration::try_from_secs_f64(seconds).ok().filter(|delay| !delay.is_zero())
}

fn is_transient_status(status: u16) -> bool {
    matches!(status, 408 | 409 | 429 | 500..)
}
