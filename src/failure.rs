//! Why a node could not handle a message.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::expr::ExprError;
use crate::message::{OverLimit, Payload};
use crate::secret::{Secrets, redact_json};

/// How the cause of a [`FailureKind::OutcomeUnknown`] begins.
pub(crate) const OUTCOME_UNKNOWN: &str = "outcome unknown";

/// What sort of thing went wrong. It decides which of a node's policies apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum FailureKind {
    /// The message or an option cannot be used, so no call was made.
    Invalid,
    /// A guard, a tool list or a person said no.
    Refused,
    /// The budget is used up.
    BudgetSpent,
    /// Trying again is safe and may work. The only kind that is retried.
    Transient,
    /// The call failed, and trying again is useless or unsafe.
    Failed,
    /// A tool may or may not have run.
    OutcomeUnknown,
    /// The node's own time limit passed, or that of a question which it cannot do without.
    TimedOut,
    /// The node panicked.
    Panicked,
    /// A budget with `hardStop` is used up. Ends the run past every policy.
    HardStop,
    /// The run cannot go on, as when its script has no entry. Ends the run past every policy.
    Fatal,
    /// This process cannot go on with the run, but a stored run can be resumed later.
    Interrupted,
}

/// A request did not fit the model's window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Overflow {
    /// In tokens, if the provider said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<u64>,
}

/// What went wrong with one attempt at a model call. It is journaled, and decides what is tried next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum ModelFault {
    /// The server has too many calls.
    Busy,
    /// The server cannot be reached, or gave nothing that can be used.
    Down,
    /// The request was sent, and its reply broke off or never began.
    Lost,
    /// The reply did not come within `timeout`.
    Late,
    /// The key, the quota or the model's name is at fault, which only a person can mend.
    Denied,
    /// The model wrote a tool call that cannot be made, and can be told so.
    Mistake,
    /// The server refused a part of the request that can be put another way.
    Quirk,
}

/// An MCP server wants a person to log in.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{url} needs a login ({reason}). Run: callboard login {}", shell_word(.url))]
pub(crate) struct LoginNeeded {
    /// What the store knows the login by.
    pub id: String,
    /// With its secrets masked.
    pub url: String,
    pub reason: String,
}

/// A message may have chosen the URL's path.
fn shell_word(url: &str) -> String {
    match url.chars().all(|c| c.is_ascii_alphanumeric() || ":/._-%".contains(c)) {
        true => url.into(),
        false => format!("'{}'", url.replace('\'', r"'\''")),
    }
}

/// A message that a node could not handle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Failure(Box<Details>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(inline)]
struct Details {
    kind: FailureKind,
    cause: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    prefix: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    result: Option<Payload>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    overflow: Option<Overflow>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    model_fault: Option<ModelFault>,
    #[serde(skip)]
    retry_after: Option<Duration>,
    /// For an interruption: it will recur until someone changes something.
    #[serde(skip)]
    pauses: bool,
    #[serde(skip)]
    login_needed: Option<LoginNeeded>,
}

impl Failure {
    /// A failure that `engine.retry` leaves alone.
    pub fn new(cause: impl fmt::Display) -> Self {
        Self::of(FailureKind::Failed, cause)
    }

    /// A failure that `engine.retry` may try again.
    pub fn transient(cause: impl fmt::Display) -> Self {
        Self::of(FailureKind::Transient, cause)
    }

    /// The message is not what the node needs.
    pub fn invalid(cause: impl fmt::Display) -> Self {
        Self::of(FailureKind::Invalid, cause)
    }

    pub(crate) fn refused(cause: impl fmt::Display) -> Self {
        Self::of(FailureKind::Refused, cause)
    }

    pub(crate) fn fatal(cause: impl fmt::Display) -> Self {
        Self::of(FailureKind::Fatal, cause)
    }

    /// Something may or may not have had its effect, as when a request timed out.
    pub fn outcome_unknown(cause: impl fmt::Display) -> Self {
        Self::of(FailureKind::OutcomeUnknown, format_args!("{OUTCOME_UNKNOWN}: {cause}"))
    }

    pub(crate) fn shut_down() -> Self {
        Self::of(FailureKind::Interrupted, "the runtime has shut down")
    }

    /// A stored run cannot go on in this process as it is set up, and is `PAUSED`.
    pub(crate) fn paused(cause: impl fmt::Display) -> Self {
        Self::new(cause).into_pause()
    }

    pub(crate) fn into_pause(mut self) -> Self {
        self.0.kind = FailureKind::Interrupted;
        self.0.pauses = true;
        self
    }

    pub(crate) fn replay_diverged() -> Self {
        Self::paused("the run takes another way here than its journal did")
    }

    pub(crate) fn of(kind: FailureKind, cause: impl fmt::Display) -> Self {
        let cause = cause.to_string();
        Self(Box::new(Details {
            kind,
            cause,
            prefix: None,
            result: None,
            overflow: None,
            model_fault: None,
            retry_after: None,
            pauses: false,
            login_needed: None,
        }))
    }

    /// What sort of failure this is.
    pub fn kind(&self) -> FailureKind {
        self.0.kind
    }

    /// The cause alone, without a lead-in such as `LLM call failed: `.
    pub fn cause(&self) -> &str {
        &self.0.cause
    }

    /// The URL of the MCP server, if the call failed for want of a [login](crate::Runtime::login).
    pub fn needs_login(&self) -> Option<&str> {
        self.login_needed().map(|needed| needed.url.as_str())
    }

    pub(crate) fn login_needed(&self) -> Option<&LoginNeeded> {
        self.0.login_needed.as_ref()
    }

    pub(crate) fn with_login_needed(mut self, needed: Option<&LoginNeeded>) -> Self {
        self.0.login_needed = needed.cloned();
        self
    }

    pub(crate) fn pauses(&self) -> bool {
        self.0.pauses
    }

    pub(crate) fn ends_run(&self) -> bool {
        matches!(self.0.kind, FailureKind::HardStop | FailureKind::Fatal | FailureKind::Interrupted)
    }

    /// Whether a call was made or turned down, as opposed to never being put together.
    pub(crate) fn is_of_a_call(&self) -> bool {
        use FailureKind::{BudgetSpent, Failed, OutcomeUnknown, Refused, Transient};
        matches!(self.0.kind, Refused | BudgetSpent | Transient | Failed | OutcomeUnknown)
    }

    pub(crate) fn prefixed(mut self, prefix: impl Into<String>) -> Self {
        self.0.prefix = Some(prefix.into());
        self
    }

    pub(crate) fn is_prefixed(&self) -> bool {
        self.0.prefix.is_some()
    }

    /// Says where it happened, ahead of what it says already.
    pub(crate) fn within(self, place: impl fmt::Display) -> Self {
        let prefix = match &self.0.prefix {
            Some(inner) => format!("{place}: {inner}"),
            None => place.to_string(),
        };
        self.prefixed(prefix)
    }

    /// Keeps what a failed tool returned, for `failureMode: CONTINUE` to pass on.
    pub(crate) fn with_result(mut self, result: Payload) -> Self {
        self.0.result = Some(result);
        self
    }

    pub(crate) fn result(&self) -> Option<&Payload> {
        self.0.result.as_ref()
    }

    pub(crate) fn with_overflow(mut self, overflow: Option<Overflow>) -> Self {
        self.0.overflow = overflow;
        self
    }

    /// Set if a model's provider refused the request as too long.
    pub(crate) fn overflow(&self) -> Option<Overflow> {
        self.0.overflow
    }

    pub(crate) fn with_model_fault(mut self, fault: impl Into<Option<ModelFault>>) -> Self {
        self.0.model_fault = fault.into();
        self
    }

    pub(crate) fn model_fault(&self) -> Option<ModelFault> {
        self.0.model_fault
    }

    /// Adds `note` to the cause, in brackets.
    pub(crate) fn with_note(mut self, note: impl fmt::Display) -> Self {
        self.0.cause = format!("{} ({note})", self.0.cause);
        self
    }

    pub(crate) fn with_retry_after(mut self, wait: Option<Duration>) -> Self {
        self.0.retry_after = wait;
        self
    }

    pub(crate) fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    pub(crate) fn redacted(mut self, secrets: &Secrets) -> Self {
        self.0.cause = secrets.redact(&self.0.cause).into_owned();
        if let Some(result) = &mut self.0.result {
            let mut masked = result.json().clone();
            let found = secrets.found_in_json(&masked.to_string());
            redact_json(&mut masked, &found);
            *result = masked.into();
        }
        self
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.prefix {
            Some(prefix) => write!(f, "{prefix}: {}", self.0.cause),
            None => f.write_str(&self.0.cause),
        }
    }
}

impl std::error::Error for Failure {}

impl From<ExprError> for Failure {
    fn from(error: ExprError) -> Self {
        match error {
            ExprError::NoLongerSet(_) => Self::paused(error),
            _ => Self::invalid(error),
        }
    }
}

impl From<OverLimit> for Failure {
    fn from(over: OverLimit) -> Self {
        match over {
            // A resumed run might have more memory, and must not take another path for that.
            OverLimit::Memory(_) => Self::fatal(format_args!("The run {over}")),
            _ => Self::invalid(format_args!("The payload {over}")),
        }
    }
}
