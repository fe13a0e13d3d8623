//! The state of one call: its arguments, its observer and its timeout.

use std::cell::Cell;
use std::pin::Pin;
use std::time::Duration;

use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout};

use super::Server;
use super::error::{Cause, McpError, Outcome};
use crate::mcp::{Elicitation, ElicitationAnswer, Form};
use crate::secret::{redact, redact_json};
use crate::trace_context::TraceContext;

/// How often a server may ask for input in one call.
pub(super) const MAX_QUESTIONS: u32 = 32;
/// The shortest time between checks of a paused timeout. Without it, one that was paused just
/// before its limit would be checked in a busy loop.
const SHORTEST_WAIT: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub(crate) struct ToolCall<'a> {
    pub(crate) name: &'a str,
    /// A JSON object.
    pub(crate) arguments: &'a RawValue,
    /// Lets the server recognise a repeat. Sent as `_meta["callboard/stepId"]`.
    pub(crate) step_id: Option<&'a str>,
    /// Sent as `traceparent` and `tracestate` in `_meta`.
    pub(crate) trace: Option<&'a TraceContext>,
    /// The limit for the whole call, handshake included. Time spent in [`Observer::elicit`] does
    /// not count.
    pub(crate) timeout: Duration,
}

/// Follows a tool call as it happens. `()` ignores everything and declines every question.
pub(crate) trait Observer {
    /// Whether the call may be sent to the process or session that has this id. It is not asked
    /// where the server keeps no session.
    fn may_use(&self, _session: u64) -> bool {
        true
    }

    fn progress(&self, _message: Option<&str>) {}

    /// The future is dropped if the call ends before there is an answer.
    async fn elicit(&self, _request: Elicitation) -> ElicitationAnswer {
        ElicitationAnswer::Decline
    }
}

impl Observer for () {}

/// What the requests of one call share: its observer, and a timeout that pauses while a question is
/// open.
pub(super) struct CallContext<'a, O> {
    pub(super) observer: &'a O,
    limit: Duration,
    used: Cell<Duration>,
    running_since: Cell<Instant>,
    open_questions: Cell<u32>,
    questions: Cell<u32>,
    /// Whether the tool may have started, judging by what has been sent and received so far.
    pub(super) may_have_run: Cell<bool>,
}

impl<'a, O: Observer> CallContext<'a, O> {
    pub(super) fn new(observer: &'a O, limit: Duration) -> Self {
        Self {
            observer,
            limit,
            used: Cell::default(),
            running_since: Cell::new(Instant::now()),
            open_questions: Cell::default(),
            questions: Cell::default(),
            may_have_run: Cell::default(),
        }
    }

    /// Runs `work`, and fails if the call's timeout passes first.
    pub(super) async fn with_timeout<T>(
        &self,
        mut work: Pin<&mut impl Future<Output = Result<T, McpError>>>,
    ) -> Result<T, McpError> {
        let mut wait = self.limit;
        while !wait.is_zero() {
            if let Ok(result) = timeout(wait, &mut work).await {
                return result;
            }
            wait = self.time_left();
        }
        let outcome = if self.may_have_run.get() { Outcome::Unknown } else { Outcome::NeverRan };
        Err(Cause::Timeout(self.limit).with(outcome))
    }

    fn time_left(&self) -> Duration {
        let left = self.limit.saturating_sub(self.used.get());
        match self.open_questions.get() {
            0 => left.saturating_sub(self.running_since.get().elapsed()),
            _ => left.max(SHORTEST_WAIT),
        }
    }

    /// Puts `form` to the observer, and returns the result to send back.
    pub(super) async fn ask(&self, server: &Server, form: &Form) -> Result<Value, McpError> {
        self.questions.update(|asked| asked + 1);
        if self.questions.get() > MAX_QUESTIONS {
            return Err(Cause::EndlessQuestions(MAX_QUESTIONS).unknown());
        }
        let mut schema = form.requested_schema.clone();
        redact_json(&mut schema, server.secrets());
        let message = redact(&form.message, server.secrets()).into_owned();
        let question = Elicitation { server: server.to_string(), message, schema };
        let _stopped = self.stop_clock();
        Ok(form.result(self.observer.elicit(question).await))
    }

    fn stop_clock(&self) -> StoppedClock<'_> {
        if self.open_questions.get() == 0 {
            self.used.update(|used| used + self.running_since.get().elapsed());
        }
        self.open_questions.update(|open| open + 1);
        StoppedClock { open_questions: &self.open_questions, running_since: &self.running_since }
    }
}

struct StoppedClock<'a> {
    open_questions: &'a Cell<u32>,
    running_since: &'a Cell<Instant>,
}

impl Drop for StoppedClock<'_> {
    fn drop(&mut self) {
        self.open_questions.update(|open| open - 1);
        self.running_since.set(Instant::now());
    }
}
