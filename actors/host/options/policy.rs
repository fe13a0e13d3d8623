//! The options that the host carries out for every node type.

use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::{Dynamic, Options, parse};
use crate::actors::effects::TimeLimits;
use crate::expr::{Scope, Template};
use crate::failure::Failure;
use crate::workflow::graph::{DEFAULT_PORT, ERROR_PORT, FAILURE_PORT, SUCCESS_PORT};

const DEFAULT_CONCURRENCY: u32 = 16;
const MOST_ATTEMPTS: u32 = 10;
const ROUTING_NEEDS_CONTINUE: &str = "routeByStatus requires failureMode: CONTINUE";
const UNSUPPORTED_ENGINE_KEYS: [&str; 9] = [
    "failureBudget",
    "trigger",
    "deadlineMs",
    "stallAfterMs",
    "concurrencyGroup",
    "edgeBuffer",
    "checkpoint",
    "echoOutput",
    "placement",
];

/// What a node does with a call that failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum FailureMode {
    /// The message fails.
    #[default]
    Error,
    /// The node emits a message that says so.
    Continue,
}

impl FailureMode {
    pub(crate) fn read(options: &mut Options<'_>) -> Option<Self> {
        options.fixed("failureMode", Self::parse)
    }

    fn parse(key: &str, value: &Value) -> Result<Self, String> {
        parse::one_of(key, value, &[("ERROR", Self::Error), ("CONTINUE", Self::Continue)])
    }
}

/// What becomes of a message that a node has finally failed on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum OnError {
    /// The run fails.
    #[default]
    Fail,
    /// The message is dropped, and the run goes on.
    Continue,
    /// The message leaves on the port `error`.
    Route,
}

impl OnError {
    fn read(engine: &mut Options<'_>) -> Option<Self> {
        let words = [("FAIL", Self::Fail), ("CONTINUE", Self::Continue), ("ROUTE", Self::Route)];
        engine.fixed("onError", |key, value| parse::one_of(key, value, &words))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Retry {
    pub max_attempts: u32,
    pub first_wait: Duration,
    pub longest_wait: Duration,
}

impl Retry {
    fn read(options: &mut Options<'_>) -> Self {
        let max_attempts = options.fixed("maxAttempts", |key, value| {
            let attempts = parse::count(key, value)?;
            let too_many = || format!("{key} must be {MOST_ATTEMPTS} at most, got: {attempts}");
            (attempts <= MOST_ATTEMPTS).then_some(attempts).ok_or_else(too_many)
        });
        for key in ["retryOn", "noRetryOn"] {
            options.refuse(key, "is not supported: only failures that are safe to retry are");
        }
        let mut wait = |key, or| {
            options.fixed(key, parse::millis_or_zero).unwrap_or(Duration::from_millis(or))
        };
        Self {
            max_attempts: max_attempts.unwrap_or(3),
            first_wait: wait("backoffMs", 200),
            longest_wait: wait("maxBackoffMs", 10_000),
        }
    }
}

/// The wait after `failures` in a row: doubling from `first`, plus up to a quarter as jitter.
pub(crate) fn backoff(first: Duration, longest: Duration, failures: u32) -> Duration {
    let doubled = first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
    let jitter = crate::random::u64() as f64 / u64::MAX as f64 / 4.0;
    doubled.min(longest).mul_f64(1.0 + jitter).min(longest)
}

#[derive(Clone, Default)]
pub(crate) struct Policy {
    pub concurrency: usize,
    pub time_limits: TimeLimits,
    pub retry: Option<Retry>,
    pub on_error: OnError,
    /// The mode as far as it is known at load. [`Policy::failure_mode_for`] gives a message's.
    pub failure_mode: FailureMode,
    failure_mode_per_message: Option<Dynamic<FailureMode>>,
    pub route_by_status: bool,
}

impl Policy {
    /// Reads the options that every node has.
    pub(crate) fn read(options: &mut Options<'_>) {
        options.parsed.policy.concurrency = read_concurrency(options);
        options.parsed.policy.time_limits.node = options.fixed("timeoutSeconds", parse::seconds);
        options.nested("engine", |engine| {
            engine.parsed.policy.on_error = OnError::read(engine).unwrap_or_default();
            engine.parsed.policy.retry = engine.nested("retry", Retry::read);
            engine.parsed.policy.time_limits.element =
                engine.fixed("elementTimeoutMs", parse::millis);
            for key in UNSUPPORTED_ENGINE_KEYS {
                engine.refuse(key, "is not supported");
            }
        });
    }

    /// Whether messages carry the metadata `attempt` while the node has them.
    pub(crate) fn counts_attempts(&self) -> bool {
        self.retry.is_some() || self.time_limits.element.is_some() || self.on_error != OnError::Fail
    }

    /// The mode for one message. `routeByStatus` has fixed the ports, so it cannot do with `ERROR`.
    pub(crate) fn failure_mode_for(&self, message: &dyn Scope) -> Result<FailureMode, Failure> {
        let Some(mode) = &self.failure_mode_per_message else { return Ok(self.failure_mode) };
        match mode.value(message)? {
            FailureMode::Error if self.route_by_status => {
                Err(Failure::invalid(ROUTING_NEEDS_CONTINUE))
            }
            mode => Ok(mode),
        }
    }

    /// Whether `failureMode` is `CONTINUE` for this message.
    pub(crate) fn absorbs_failures(&self, message: &dyn Scope) -> bool {
        matches!(self.failure_mode_for(message), Ok(FailureMode::Continue))
    }

    /// Whether the options say what to do in place of failing the run.
    pub(crate) fn handles_failures(&self, message: &dyn Scope) -> bool {
        self.absorbs_failures(message) || self.on_error != OnError::Fail
    }

    /// The ports that edges may use, given the node's own.
    pub(crate) fn ports(&self, mut ports: Vec<String>) -> Vec<String> {
        if self.route_by_status {
            ports.retain(|port| port != DEFAULT_PORT);
            ports.extend([SUCCESS_PORT.into(), FAILURE_PORT.into()]);
        }
        if self.on_error == OnError::Route && !ports.iter().any(|port| port == ERROR_PORT) {
            ports.push(ERROR_PORT.into());
        }
        ports
    }
}

pub(crate) fn read_concurrency(options: &mut Options<'_>) -> usize {
    let concurrency = options.fixed("concurrency", parse::count).unwrap_or(DEFAULT_CONCURRENCY);
    (concurrency as usize).min(tokio::sync::Semaphore::MAX_PERMITS)
}

impl Options<'_> {
    /// Reads `failureMode` and `routeByStatus`, for a node type that makes calls.
    pub(crate) fn failure_mode(&mut self) {
        let written = self.raw("failureMode").and_then(Value::as_str).map(Template::parse);
        let reads_message = matches!(written, Some(Ok(mode)) if mode.reads_message());
        let route_by_status = self.fixed("routeByStatus", parse::boolean).unwrap_or(false);
        let mode = if reads_message {
            self.parsed.policy.failure_mode_per_message =
                self.dynamic("failureMode", FailureMode::parse);
            route_by_status.then_some(FailureMode::Continue)
        } else {
            FailureMode::read(self)
        };
        if route_by_status && mode != Some(FailureMode::Continue) {
            self.fault("routeByStatus", ROUTING_NEEDS_CONTINUE);
        }
        self.parsed.policy.failure_mode = mode.unwrap_or_default();
        self.parsed.policy.route_by_status = route_by_status;
    }
}
