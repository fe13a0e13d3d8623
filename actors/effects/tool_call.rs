//! One tool call.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::value::to_raw_value;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::step::OpenStep;
use super::unknown_outcome::{Resolution, Subject};
use super::{Approval, Effects, Event, ToolError, ToolRequest, ToolSource};
use crate::failure::{Failure, FailureKind, OUTCOME_UNKNOWN};
use crate::mcp::ToolResult;
use crate::message::Metadata;
use crate::policy::budget::{Budget, WorstCase};
use crate::policy::guards::check_tool_call;
use crate::report::StepKind;
use crate::store::Change;
use crate::timestamp::millis;
use crate::usage::Usage;
use crate::wording::excerpt;

const DONE_WITHOUT_RESULT: &str = "The call went through. Its result was not recorded.";
const REPLY_LOST: &str = "no usable reply";

/// What a node wants from a tool, and the rules that its options set for the call.
pub(crate) struct ToolCall<'a> {
    /// The step's name at its node.
    pub step: &'a str,
    pub tool: &'a str,
    pub arguments: &'a Value,
    pub source: &'a dyn ToolSource,
    /// Whether the tool is an MCP server's, so that the `mcp-client` limits hold for it.
    pub is_mcp: bool,
    pub allowed_tools: Option<Cow<'a, [String]>>,
    /// Set if a person has to approve the call.
    pub approval: Option<Approval>,
    pub idempotent: bool,
    /// Whether to send an idempotent call once more if its reply is lost. A node with
    /// `engine.retry` leaves that to the policy.
    pub resend_if_lost: bool,
    pub budget: Option<Budget>,
    /// Bounds the calls in flight to the server, where the node's mailbox does not.
    pub concurrency: Option<&'a Semaphore>,
    /// What to store in the conversation together with the intent, so that a kill cannot hide the
    /// call from the conversation's next turn.
    pub pending_turns: &'a dyn Fn() -> Option<Change>,
}

/// What a tool returned: the payload of `MCP_TOOL_CALL`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolReply {
    /// False for a failure that `failureMode: CONTINUE` let through.
    pub success: bool,
    /// The tool's name.
    pub tool: String,
    /// The text blocks, one to a line.
    pub text: String,
    /// Every content block, as the server sent it.
    pub content: Vec<Value>,
    /// The structured content, if there is any.
    pub structured: Option<Value>,
    /// What went wrong.
    pub error: Option<String>,
}

impl ToolReply {
    fn new(tool: &str, result: ToolResult) -> Self {
        let text = result.text("\n");
        let ToolResult { content, structured, is_error } = result;
        let error = is_error.then(|| text.clone());
        Self { success: !is_error, tool: tool.into(), text, content, structured, error }
    }

    pub(crate) fn failed(tool: &str, error: &str) -> Self {
        Self {
            success: false,
            tool: tool.into(),
            text: String::new(),
            content: Vec::new(),
            structured: None,
            error: Some(error.into()),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ToolResponse {
    #[serde(flatten)]
    pub reply: ToolReply,
    pub latency_ms: u64,
}

impl ToolResponse {
    /// The response that a model or `failureMode: CONTINUE` is given for a call that failed.
    pub(crate) fn of_failure(tool: &str, failure: &Failure) -> Self {
        let kept = failure.result().and_then(|result| Self::deserialize(result.json()).ok());
        kept.unwrap_or_else(|| Self {
            reply: ToolReply::failed(tool, failure.cause()),
            latency_ms: 0,
        })
    }
}

#[derive(Serialize)]
pub(super) struct JournaledCall<'a> {
    pub tool: &'a str,
    pub arguments: &'a Value,
}

impl ToolCall<'_> {
    fn journaled(&self) -> JournaledCall<'_> {
        JournaledCall { tool: self.tool, arguments: self.arguments }
    }
}

impl Effects {
    /// Calls a tool for a message with this `metadata`. The order is: rules and guards, approval,
    /// budget, intent, send, outcome.
    ///
    /// A tool's own error is a failure too. [`ToolResponse::of_failure`] gives its reply.
    pub(crate) async fn call_tool(
        &self,
        call: &ToolCall<'_>,
        metadata: &Metadata,
    ) -> Result<ToolResponse, Failure> {
        let mut is_resend = false;
        let outcome = loop {
            let name = format_args!("{}{}", call.step, if is_resend { ".again" } else { "" });
            let take = async |step: &OpenStep<'_>| {
                if step.sends() > 0 && !call.idempotent {
                    Box::pin(self.resolve_interrupted_call(call, metadata, step)).await
                } else {
                    self.take_tool_step(call, metadata, step).await
                }
            };
            match self.step(StepKind::Tool, name, || call.journaled(), take).await {
                Err(failure) if call.resend_if_lost && !is_resend && was_lost(&failure) => {
                    self.clock.heartbeat();
                    is_resend = true;
                }
                outcome => break outcome,
            }
        };
        if outcome.as_ref().is_err_and(may_have_run) {
            self.run.unknown_outcomes.add(self.node_id());
        }
        self.emit(|source| {
            let text = outcome.as_ref().map_or_else(Failure::cause, |done| &done.reply.text).into();
            Event::ToolResult { source, tool: call.tool.into(), success: outcome.is_ok(), text }
        });
        outcome
    }

    async fn take_tool_step(
        &self,
        call: &ToolCall<'_>,
        metadata: &Metadata,
        step: &OpenStep<'_>,
    ) -> Result<ToolResponse, Failure> {
        let ToolCall { tool, arguments, .. } = *call;
        let source = self.tool_source(call.source);
        let encoded = to_raw_value(arguments).map_err(Failure::invalid)?;
        self.check_rules(call, encoded.get(), metadata)?;
        source.check(&self.thread.connections).await?;
        if call.approval.is_some() || self.run.was_resumed() {
            Box::pin(self.wait_for_approval(call, encoded.get())).await?;
        }

        let reserved = step.reserve(call.budget.clone(), WorstCase::FREE).await?;
        let permit = match call.concurrency {
            Some(permits) => self.pause_timeout_during(permits.acquire()).await.ok(),
            None => None,
        };
        if let Some(change) = (call.pending_turns)() {
            step.commit_with(change);
        }
        let mut in_flight = reserved.record_intent(Usage::ONE_CALL).await?;
        in_flight.set_spent(Usage::ONE_CALL);
        self.emit(|source| Event::ToolCall {
            source,
            tool: tool.into(),
            arguments: arguments.clone(),
        });

        let began = Instant::now();
        let request = ToolRequest {
            tool,
            arguments,
            encoded: &encoded,
            run_id: &self.run.id,
            run_input: &self.run.input,
            step: call.step,
            idempotency_key: self.idempotency_key(call.step),
            sends: step.sends(),
            permit,
            connections: in_flight.connections(),
        };
        let result = in_flight.send(call.idempotent, source.call(request)).await;
        if matches!(result, Err(ToolError::NeverRan(_))) {
            in_flight.never_ran();
        }
        self.outcome_of_call(call, result, millis(began.elapsed()))
    }

    fn check_rules(
        &self,
        call: &ToolCall<'_>,
        encoded: &str,
        metadata: &Metadata,
    ) -> Result<(), Failure> {
        let tool = call.tool;
        if self.run.follows_a_reject(metadata) {
            let why = format_args!("Tool '{tool}' is not called after a reject");
            return Err(Failure::refused(why));
        }
        if let Some(allowed) = &call.allowed_tools
            && !allowed.iter().any(|name| name == tool)
        {
            return Err(Failure::refused(format_args!(
                "MCP tool '{}' is not in allowedTools [{}]",
                excerpt(tool),
                allowed.join(", ")
            )));
        }
        check_tool_call(&self.config().settings, tool, call.arguments, encoded, call.is_mcp)
            .map_err(Failure::refused)
    }

    /// For a call whose intent is in the journal with no outcome: an earlier process stopped while
    /// it was in flight. A person says whether it went through.
    async fn resolve_interrupted_call(
        &self,
        call: &ToolCall<'_>,
        metadata: &Metadata,
        step: &OpenStep<'_>,
    ) -> Result<ToolResponse, Failure> {
        let sends = step.sends();
        let subject =
            Subject { name: format!("Tool '{}'", call.tool), context: json!(call.journaled()) };
        let outcome = match self.ask_about_interrupted(call.step, sends, subject).await {
            Ok(Resolution::Done(text)) => {
                // An empty result would not tell a model that the call has had its effect.
                let text = if text.is_empty() { DONE_WITHOUT_RESULT.into() } else { text };
                return self.outcome_of_call(call, Ok(ToolResult::of(text.into())), 0);
            }
            Ok(Resolution::SendAgain) => self.take_tool_step(call, metadata, step).await,
            Err(failure) => Err(failure),
        };
        let was_sent_again = step.sends() > sends;
        outcome.map_err(|failure| match was_sent_again {
            true => failure,
            false => self.with_unknown_outcome(call.tool, failure),
        })
    }

    /// Gives `failure` a reply which tells a model that the tool may have run.
    fn with_unknown_outcome(&self, tool: &str, failure: Failure) -> Failure {
        let failure = failure.redacted(&self.config().secrets);
        let reply = ToolReply::failed(tool, &format!("{OUTCOME_UNKNOWN}: {}", failure.cause()));
        failure.with_result(json!(ToolResponse { reply, latency_ms: 0 }).into())
    }

    fn outcome_of_call(
        &self,
        call: &ToolCall<'_>,
        result: Result<ToolResult, ToolError>,
        latency_ms: u64,
    ) -> Result<ToolResponse, Failure> {
        let ToolCall { tool, idempotent, .. } = *call;
        // `engine.retry` repeats only transient failures, and a tool that failed may still have acted.
        let kind = if idempotent { FailureKind::Transient } else { FailureKind::Failed };
        let tool_failed =
            |text: &str| Failure::of(kind, text).prefixed(format!("MCP tool {tool} failed"));
        let (failure, reply) = match result.map(|result| ToolReply::new(tool, result)) {
            Ok(reply) if reply.success => return Ok(ToolResponse { reply, latency_ms }),
            Ok(reply) => (tool_failed(&reply.text), Some(reply)),
            Err(ToolError::Answered(message)) => (tool_failed(&message), None),
            Err(ToolError::Unknown(cause)) if idempotent => {
                (Failure::transient(format_args!("{REPLY_LOST}: {cause}")), None)
            }
            Err(ToolError::Unknown(cause)) => (
                Failure::outcome_unknown(format_args!("tool '{tool}' may have run: {cause}")),
                None,
            ),
            Err(ToolError::Abandoned(failure)) if !idempotent => {
                return Err(self.with_unknown_outcome(tool, failure));
            }
            Err(ToolError::NeverRan(failure) | ToolError::Abandoned(failure)) => (failure, None),
        };
        let failure = failure.redacted(&self.config().secrets);
        let reply = reply.unwrap_or_else(|| ToolReply::failed(tool, failure.cause()));
        Err(failure.with_result(json!(ToolResponse { reply, latency_ms }).into()))
    }
}

fn may_have_run(failure: &Failure) -> bool {
    let error = failure.result().and_then(|reply| reply["error"].as_str());
    error.is_some_and(|error| error.starts_with(OUTCOME_UNKNOWN))
}

/// A tool's own error cannot be taken for this, since it is shown after a prefix.
fn was_lost(failure: &Failure) -> bool {
    failure.kind() == FailureKind::Transient && failure.to_string().starts_with(REPLY_LOST)
}
