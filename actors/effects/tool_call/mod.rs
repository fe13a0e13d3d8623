//! One tool call. The order is: rules and guards, the rules on repeats, approval, budget, intent,
//! send, outcome.

mod approval;
mod record;
mod repeats;
mod replay;
mod restarts;
mod retry;

use std::borrow::Cow;
use std::cell::{Cell, OnceCell, RefCell};
use std::time::Duration;

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

pub(crate) use self::approval::{ApprovalTerms, Terms};
pub(crate) use self::record::{CallTurns, cut_off};
use self::restarts::SessionWatch;
use super::step::OpenStep;
use super::unknown_outcome::{Resolution, Subject};
use super::{
    Effects, Event, Freshness, REJECTED_KEY, ToolError, ToolReply, ToolRequest, ToolResponse,
    ToolSource,
};
use crate::expr::Scope;
use crate::failure::{Failure, FailureKind, OUTCOME_UNKNOWN};
use crate::mcp::{McpTool, ToolResult};
use crate::policy::approval::ApprovalRule;
use crate::policy::budget::Budget;
use crate::policy::calls::{CallFacts, CallState};
use crate::policy::guards::check_tool_call;
use crate::report::StepKind;
use crate::store::Access;
use crate::timestamp::millis;
use crate::usage::Usage;
use crate::wording::excerpt;

const DONE_WITHOUT_RESULT: &str = "The call went through. Its result was not recorded.";
const TIME_TO_LIST_AFTER_A_LOSS: Duration = Duration::from_secs(1);
pub(crate) const REPLY_LOST: &str = "no usable reply";

/// What a node wants from a tool, and the rules that its options set for the call.
pub(crate) struct ToolCall<'a> {
    /// The step's name at its node.
    pub step: &'a str,
    pub tool: &'a str,
    pub arguments: &'a Value,
    pub source: &'a dyn ToolSource,
    /// What the workflow calls the source.
    pub server_name: &'a str,
    /// Whether the tool is an MCP server's, so that the `mcp-client` limits hold for it.
    pub is_mcp: bool,
    /// The tool as its source lists it. If this is `None`, the list is fetched when it matters.
    pub listed: Option<&'a McpTool>,
    pub allowed_tools: Option<Cow<'a, [String]>>,
    /// The entries of `requireApproval` that name the tool.
    pub approval_rules: &'a [ApprovalRule],
    pub approval_terms: &'a dyn ApprovalTerms,
    /// What the option `readOnly` says. `None` leaves it to the tool's own mark.
    pub read_only: Option<bool>,
    pub idempotent: bool,
    /// Whether to send an idempotent call once more if its reply is lost. A node with
    /// `engine.retry` leaves that to the policy.
    pub resend_if_lost: bool,
    /// The arguments that the option `once` names for the tool.
    pub once: Option<&'a [String]>,
    pub bound: Option<&'a Map<String, Value>>,
    pub budget: Option<Budget>,
    /// Bounds the calls in flight to the server, where the node's mailbox does not.
    pub concurrency: Option<&'a Semaphore>,
    pub conversation: Option<Access>,
    pub turns: Option<CallTurns<'a>>,
}

/// A call on its way. If it is dropped half-way, its record says how far it got.
pub(crate) struct OpenCall<'a> {
    effects: &'a Effects,
    call: ToolCall<'a>,
    message: &'a dyn Scope,
    state: Cell<CallState>,
    /// Worked out only for a call that has to be recorded or compared with others.
    facts: RefCell<Option<Box<CallFacts>>>,
    /// Whether the store has a record of it.
    is_stored: Cell<bool>,
    /// Whether it has a question open that nothing waits for yet.
    was_asked_ahead: Cell<bool>,
    /// The calls of unknown outcome that a person has approved repeating.
    repeats: RefCell<Vec<String>>,
    /// The arguments, once a person has corrected them.
    corrected: OnceCell<Value>,
    /// Stands in for `call.listed`, once it has been fetched.
    fetched: OnceCell<Option<Box<McpTool>>>,
    watch: SessionWatch,
}

#[derive(Serialize)]
pub(super) struct JournaledCall<'a> {
    pub tool: &'a str,
    pub arguments: &'a Value,
}

impl Effects {
    /// `message` is what the `when` of a rule can read.
    pub(crate) fn open_call<'a>(
        &'a self,
        mut call: ToolCall<'a>,
        message: &'a dyn Scope,
    ) -> OpenCall<'a> {
        call.conversation = call.conversation.or_else(|| self.default_conversation());
        let earlier = self.run.calls.facts_of(|| self.idempotency_key(call.step));
        OpenCall {
            effects: self,
            call,
            message,
            state: earlier.as_ref().map_or(CallState::NotSent, |facts| facts.state).into(),
            is_stored: (earlier.is_some() && self.run.journal.is_some()).into(),
            facts: earlier.into(),
            was_asked_ahead: false.into(),
            repeats: RefCell::default(),
            corrected: OnceCell::new(),
            fetched: OnceCell::new(),
            watch: SessionWatch::new(self),
        }
    }
}

impl OpenCall<'_> {
    /// Makes the call. If it comes `after_a_halt` and acts, it is made only with an approval of its own.
    ///
    /// A tool's own error is a failure too. [`ToolResponse::of_failure`] gives its reply.
    pub(crate) async fn make(&self, after_a_halt: bool) -> Result<ToolResponse, Failure> {
        let Self { effects, call, .. } = self;
        let mut is_resend = false;
        let reusable = self.step_to_reuse();
        let is_from_journal = Cell::new(true);
        let outcome = loop {
            let name = format_args!("{}{}", call.step, if is_resend { ".again" } else { "" });
            let was_lost = Cell::new(false);
            let take = async |step: &OpenStep<'_>| {
                is_from_journal.set(false);
                if let Some(earlier) = reusable {
                    return step.reuse(earlier);
                }
                let outcome = if step.sends() > 0 {
                    Box::pin(self.take_interrupted(step)).await
                } else {
                    self.take(step, after_a_halt).await
                };
                let is_transient = |it: &Failure| it.kind() == FailureKind::Transient;
                was_lost.set(
                    self.state.get() == CallState::Unknown
                        && outcome.as_ref().is_err_and(is_transient),
                );
                self.record_outcome(step, &outcome);
                outcome
            };
            let journaled = || JournaledCall { tool: call.tool, arguments: call.arguments };
            let step = || effects.step(StepKind::Tool, name, journaled, &take);
            let outcome = effects.with_login(call.step, step).await;
            self.note_session(&outcome);
            let was_resent =
                || effects.has_journaled(StepKind::Tool, format_args!("{}.again", call.step));
            if outcome.is_ok()
                || is_resend
                || !call.resend_if_lost
                || !(was_lost.get() || was_resent())
            {
                break outcome;
            }
            effects.clock.heartbeat();
            is_resend = true;
        };
        self.note_in_earlier_run(reusable.is_some());
        match &outcome {
            Ok(response) => self.keep_for_fallbacks(response),
            Err(failure) => effects.suspend_if_interrupted(failure),
        }
        let result_is_to_come = outcome.is_ok() && call.source.starts_sub_agents();
        if !is_from_journal.get() && !result_is_to_come {
            effects.emit(|source| {
                let text =
                    outcome.as_ref().map_or_else(Failure::cause, |done| &done.reply.text).into();
                let reused =
                    reusable.is_some() || outcome.as_ref().is_ok_and(|it| it.is_of_earlier_call);
                let (tool, success) = (call.tool.into(), outcome.is_ok());
                Event::ToolResult { source, tool, success, text, reused }
            });
        }
        outcome
    }

    /// Whether the acts that were asked for after this call may have counted on it in vain.
    pub(crate) fn halts_later_acts(&self) -> bool {
        matches!(self.state.get(), CallState::Refused | CallState::Unknown | CallState::Sent)
    }

    /// Whether the tool is known only to read.
    pub(crate) fn reads(&self) -> bool {
        self.call.read_only.or_else(|| self.listed()?.read_only).unwrap_or(false)
    }

    async fn take(&self, step: &OpenStep<'_>, after_a_halt: bool) -> Result<ToolResponse, Failure> {
        let Self { effects, call, .. } = self;
        let mut encoded = self.check_rules(call.arguments)?;
        if let Some(outcome) = self.replay_forestalled(step) {
            return outcome;
        }
        self.source().check(&effects.thread.connections).await?;
        if effects.run.schedule.is_some() {
            // A schedule has to tell reads from acts, even where no rule of the node does.
            Box::pin(self.is_marked_read_only()).await;
        }
        if after_a_halt || self.may_be_held_up() {
            if let Some(earlier) = Box::pin(self.clear(step, encoded.get(), after_a_halt)).await? {
                return Ok(earlier);
            }
            if let Some(corrected) = self.corrected.get() {
                encoded = self.check_rules(corrected)?;
            }
        }
        if self.may_depend_on_its_session() {
            Box::pin(self.is_marked_read_only()).await;
        }

        let reserved = step.reserve_one_call(call.budget.as_ref()).await?;
        let permit = match call.concurrency {
            Some(permits) => effects.pause_timeout_during(permits.acquire()).await.ok(),
            None => None,
        };
        if effects.should_leave_acts() && !Box::pin(self.is_marked_read_only()).await {
            return Err(Failure::shut_down());
        }
        self.record_intent(step);
        let mut in_flight = reserved.record_intent(Usage::ONE_CALL).await?;
        let was_unknown = self.state.replace(CallState::Sent) == CallState::Unknown;
        in_flight.set_spent(Usage::ONE_CALL);
        if let Some(outcome) = self.replay_send(step) {
            return outcome;
        }
        effects.emit(|source| Event::ToolCall {
            source,
            tool: call.tool.into(),
            arguments: self.arguments().clone(),
        });

        let began = Instant::now();
        let request = ToolRequest {
            tool: call.tool,
            arguments: self.arguments(),
            encoded: &encoded,
            run_id: &effects.run.id,
            run_input: effects.input(),
            caller: &effects.run.caller,
            step: call.step,
            idempotency_key: self.idempotency_key(),
            trace: step.trace_context(),
            sends: step.sends(),
            permit,
            check_session: &|session| self.check_session(session),
            connections: in_flight.connections(),
        };
        let act = (!self.reads()).then(|| effects.act.begin());
        let result = in_flight.send(self.is_repeatable(), self.source().call(request)).await;
        drop(act);
        let latency_ms = millis(began.elapsed());
        self.state.set(match &result {
            Ok(result) if !result.is_error => CallState::Done,
            Ok(_) | Err(ToolError::Answered(_)) => CallState::Failed,
            Err(ToolError::Raised(_)) => CallState::Raised,
            Err(ToolError::Unknown(_) | ToolError::Abandoned(_)) => CallState::Unknown,
            Err(ToolError::NeverRan(failure)) => {
                in_flight.never_ran(failure);
                if was_unknown { CallState::Unknown } else { CallState::NotSent }
            }
        });
        if matches!(result, Err(ToolError::Unknown(_))) && !self.is_repeatable() {
            // The server may be hung, and must not cost a second timeout.
            let _ = Box::pin(timeout(TIME_TO_LIST_AFTER_A_LOSS, self.is_marked_read_only())).await;
        }
        self.outcome_of(result, latency_ms)
    }

    /// Returns `arguments` as they will be sent.
    fn check_rules(&self, arguments: &Value) -> Result<Box<RawValue>, Failure> {
        let ToolCall { tool, is_mcp, .. } = self.call;
        if self.message.metadata().get(REJECTED_KEY).is_some() {
            let why = format_args!("Tool '{tool}' is not called after a reject");
            return Err(Failure::refused(why));
        }
        if let Some(allowed) = &self.call.allowed_tools
            && !allowed.iter().any(|name| name == tool)
        {
            return Err(Failure::refused(format_args!(
                "MCP tool '{}' is not in allowedTools [{}]",
                excerpt(tool),
                allowed.join(", ")
            )));
        }
        let encoded = to_raw_value(arguments).map_err(Failure::invalid)?;
        check_tool_call(&self.effects.config().settings, tool, arguments, encoded.get(), is_mcp)
            .map_err(Failure::refused)?;
        Ok(encoded)
    }

    /// For a call whose intent is in the journal with no outcome: an earlier process stopped while
    /// it was in flight. Unless it is safe to send again, a person says whether it went through.
    async fn take_interrupted(&self, step: &OpenStep<'_>) -> Result<ToolResponse, Failure> {
        let Self { effects, call, .. } = self;
        effects.withdraw_forms(call.step).await?;
        let sends = step.sends();
        let resolution = if self.is_repeatable() || self.is_marked_read_only().await {
            Ok(Resolution::SendAgain)
        } else {
            let sent = effects.run.calls.arguments_of(&effects.idempotency_key(call.step));
            let arguments = sent.as_ref().unwrap_or(call.arguments);
            let server = self.server_to_show();
            let context = json!({ "tool": call.tool, "arguments": arguments, "server": server });
            let subject = Subject { name: format!("Tool '{}'", call.tool), context };
            let resolution = effects.ask_about_interrupted(call.step, sends, subject).await;
            let corrected = sent.filter(|sent| *sent != effects.masked(call.arguments.clone()));
            // A call that is sent again gets its correction from the approval, with no masks in it.
            if let Some(sent) = corrected
                && !matches!(resolution, Ok(Resolution::SendAgain))
            {
                self.corrected.get_or_init(|| sent);
            }
            resolution
        };
        let outcome = match resolution {
            Ok(Resolution::Done(text)) => {
                self.state.set(CallState::Settled);
                // An empty result would not tell a model that the call has had its effect.
                let text = if text.is_empty() { DONE_WITHOUT_RESULT.into() } else { text };
                return self.outcome_of(Ok(ToolResult::of(text.into())), 0);
            }
            Ok(Resolution::SendAgain) => self.take(step, false).await,
            Err(failure) => Err(failure),
        };
        match outcome {
            Err(failure) if step.sends() <= sends && failure.kind() != FailureKind::Interrupted => {
                self.state.set(CallState::Unknown);
                Err(if self.is_repeatable() { failure } else { self.with_unknown_outcome(failure) })
            }
            outcome => outcome,
        }
    }

    /// Gives `failure` a reply which tells a model that the tool may have run.
    fn with_unknown_outcome(&self, failure: Failure) -> Failure {
        let failure = failure.redacted(&self.effects.config().secrets);
        let error = format!("{OUTCOME_UNKNOWN}: {}", failure.cause());
        self.response(ToolReply::failed(self.call.tool, &error), 0).attach_to(failure)
    }

    fn outcome_of(
        &self,
        result: Result<ToolResult, ToolError>,
        latency_ms: u64,
    ) -> Result<ToolResponse, Failure> {
        let tool = self.call.tool;
        let is_repeatable = self.is_repeatable();
        // `engine.retry` repeats only transient failures, and a tool that failed may still have acted.
        let kind = if is_repeatable { FailureKind::Transient } else { FailureKind::Failed };
        let tool_failed =
            |text: &str| Failure::of(kind, text).prefixed(format!("MCP tool {tool} failed"));
        let (failure, reply) = match result.map(|result| ToolReply::new(tool, result)) {
            Ok(reply) if reply.success => return Ok(self.response(reply, latency_ms)),
            Ok(reply) => (tool_failed(&reply.text), Some(reply)),
            Err(ToolError::Answered(message) | ToolError::Raised(message)) => {
                (tool_failed(&message), None)
            }
            Err(ToolError::Unknown(cause)) if is_repeatable => {
                (Failure::transient(format_args!("{REPLY_LOST}: {cause}")), None)
            }
            Err(ToolError::Unknown(cause)) => (
                Failure::outcome_unknown(format_args!("tool '{tool}' may have run: {cause}")),
                None,
            ),
            Err(ToolError::Abandoned(failure)) if !is_repeatable => {
                return Err(self.with_unknown_outcome(failure));
            }
            Err(ToolError::NeverRan(failure) | ToolError::Abandoned(failure)) => (failure, None),
        };
        let failure = failure.redacted(&self.effects.config().secrets);
        let reply = reply.unwrap_or_else(|| ToolReply::failed(tool, failure.cause()));
        Err(self.response(reply, latency_ms).attach_to(failure))
    }

    fn response(&self, reply: ToolReply, latency_ms: u64) -> ToolResponse {
        let corrected = self.corrected.get();
        let correction = corrected.map(|corrected| {
            let entries = corrected.as_object().into_iter().flatten();
            let changed =
                entries.filter(|(name, value)| self.call.arguments.get(name) != Some(value));
            let changed =
                Value::from_iter(changed.map(|(name, value)| (name.clone(), value.clone())));
            format!("A person corrected these arguments before the call was made: {changed}")
        });
        let (session, restart) = self.session_and_note();
        let note = correction.into_iter().chain(restart).reduce(|a, b| format!("{a}\n{b}"));
        ToolResponse {
            session,
            latency_ms,
            corrected_arguments: corrected.cloned().map(Box::new),
            note,
            ..reply.into()
        }
    }

    fn source(&self) -> &dyn ToolSource {
        self.effects.tool_source(self.call.source)
    }

    fn arguments(&self) -> &Value {
        self.corrected.get().unwrap_or(self.call.arguments)
    }

    fn is_repeatable(&self) -> bool {
        self.call.idempotent || self.reads()
    }

    fn listed(&self) -> Option<&McpTool> {
        self.call.listed.or_else(|| self.fetched.get()?.as_deref())
    }

    /// If the list cannot be had, the tool counts as one that acts and takes any arguments.
    async fn fetch_listing(&self) {
        if self.call.listed.is_none() && self.fetched.get().is_none() {
            let ToolCall { server_name, source, .. } = self.call;
            let listing = self.effects.listing(server_name, source, Freshness::Recent);
            let tools = self.effects.pause_timeout_during(listing).await.unwrap_or_default();
            let tool = tools.iter().find(|tool| tool.name == self.call.tool);
            self.fetched.get_or_init(|| tool.cloned().map(Box::new));
        }
    }

    /// As [`OpenCall::reads`], for when it is worth asking the server.
    async fn is_marked_read_only(&self) -> bool {
        if self.call.read_only.is_none() {
            self.fetch_listing().await;
        }
        self.reads()
    }
}
