//! One tool call, as one step: `allowedTools`, guards and egress, approval, budget, then the call.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::server::Miss;
use super::{Approval, Server, ToolReply};
use crate::actors::event::Event;
use crate::actors::node::{Context, Effect, Repeat};
use crate::client::mcp::Connection;
use crate::expr::Scope;
use crate::failure::{Failure, FailureKind, OUTCOME_UNKNOWN};
use crate::mcp::ToolResult;
use crate::policy::budget::{Budget, WorstCase};
use crate::policy::guards::check_tool_call;
use crate::report::StepKind;
use crate::store::Change;
use crate::timestamp::millis;
use crate::usage::Usage;

const REPEAT_WARNING: &str = "The outcome of an earlier call to this tool is unknown. ";
const DONE_UNSEEN: &str = "The call went through. Its result was not recorded.";

/// What runs a tool.
#[derive(Clone, Copy)]
pub(crate) enum Provider<'a> {
    /// With the bound on its calls in flight, where the node's mailbox is not that bound.
    Server(&'a Server, Option<&'a Semaphore>),
    Function,
}

pub(crate) struct ToolUse<'a> {
    pub cx: &'a Context,
    pub provider: Provider<'a>,
    /// The step's name at its node.
    pub step: &'a str,
    pub tool: &'a str,
    pub arguments: &'a Value,
    /// Whose yes it needs first.
    pub approval: Option<&'a Approval>,
    /// It needs that because an earlier call may have gone through.
    pub may_repeat: bool,
    pub idempotent: bool,
    /// A lost reply is followed up here, since no retry policy will do it.
    pub resends: bool,
    pub budget: Option<Budget>,
    /// What a conversation is to show of the call until it has the result.
    pub stand_in: &'a dyn Fn() -> Option<Change>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Finished {
    #[serde(flatten)]
    pub reply: ToolReply,
    pub latency_ms: u64,
}

impl Finished {
    /// A call that failed, as the reply that stands for it.
    pub(crate) fn of_failure(tool: &str, failure: &Failure) -> Self {
        let kept = failure.result().and_then(|result| Self::deserialize(result.json()).ok());
        kept.unwrap_or_else(|| Self {
            reply: ToolReply::failed(tool, failure.cause()),
            latency_ms: 0,
        })
    }
}

#[derive(Serialize)]
struct Asked<'a> {
    tool: &'a str,
    arguments: &'a Value,
}

impl ToolUse<'_> {
    /// A tool's own error is a failure too, and keeps the tool's reply.
    pub(crate) async fn call(&self) -> Result<Finished, Failure> {
        let cx = self.cx;
        let tool = self.tool;
        let arguments = self.arguments;
        let mut sent = 0;
        let outcome = loop {
            sent += 1;
            let name = format_args!("{}{}", self.step, if sent > 1 { ".again" } else { "" });
            let take = async |effect: &Effect<'_>| match effect.sends() > 0 && !self.idempotent {
                true => Box::pin(self.take_up(effect)).await,
                false => self.take(effect).await,
            };
            match cx.step(StepKind::Tool, name, || Asked { tool, arguments }, take).await {
                Err(failure) if sent == 1 && self.resends && was_lost(&failure) => cx.heartbeat(),
                outcome => break outcome,
            }
        };
        if outcome.as_ref().is_err_and(leaves_a_doubt) {
            cx.run.note_doubt(cx.node_id());
        }
        cx.emit(|source| {
            let text = outcome.as_ref().map_or_else(Failure::cause, |done| &done.reply.text).into();
            Event::ToolResult { source, tool: tool.into(), success: outcome.is_ok(), text }
        });
        outcome
    }

    /// For a call that an earlier process sent, and never heard back from.
    async fn take_up(&self, effect: &Effect<'_>) -> Result<Finished, Failure> {
        let tool = self.tool;
        let arguments = self.arguments;
        let sends = effect.sends();
        let what = format!("Tool '{tool}'");
        let context = json!(Asked { tool, arguments });
        let outcome = match self.cx.ask_about_unknown(self.step, sends, &what, context).await {
            Ok(Repeat::Done(text)) => {
                // An empty result would not tell a model that the call has had its effect.
                let text = if text.is_empty() { DONE_UNSEEN.into() } else { text };
                return self.finish(Ok(ToolResult::of(text.into())), 0);
            }
            Ok(Repeat::Again) => self.take(effect).await,
            Err(failure) => Err(failure),
        };
        outcome.map_err(
            |failure| if effect.sends() > sends { failure } else { self.in_doubt(failure) },
        )
    }

    /// Lets a model, and a later look at its conversation, see that the tool may have run.
    fn in_doubt(&self, failure: Failure) -> Failure {
        let failure = failure.redacted(&self.cx.shared().secrets);
        let reply =
            ToolReply::failed(self.tool, &format!("{OUTCOME_UNKNOWN}: {}", failure.cause()));
        failure.with_result(json!(Finished { reply, latency_ms: 0 }).into())
    }

    async fn take(&self, effect: &Effect<'_>) -> Result<Finished, Failure> {
        let cx = self.cx;
        let tool = self.tool;
        let arguments = self.arguments;
        let encoded = to_raw_value(arguments).map_err(Failure::invalid)?;
        let connection = self.admit(encoded.get()).await?;
        let mut reservation = effect.reserve(self.budget.clone(), WorstCase::FREE).await?;
        let place = match self.provider {
            Provider::Server(_, Some(places)) => cx.off_the_clock(places.acquire()).await.ok(),
            _ => None,
        };
        if let Some(change) = (self.stand_in)() {
            effect.commit_with(change);
        }
        effect.begin(Usage::ONE_CALL).await?;
        reservation.spent = Usage::ONE_CALL;
        effect.spent(Usage::ONE_CALL);
        cx.emit(|source| Event::ToolCall {
            source,
            tool: tool.into(),
            arguments: arguments.clone(),
        });

        let began = Instant::now();
        let risk = u32::from(!self.idempotent);
        cx.unrepeatable.update(|under_way| under_way + risk);
        let result = self.send(connection.as_ref(), &encoded, effect, place).await;
        cx.unrepeatable.update(|under_way| under_way - risk);
        if matches!(result, Err(Miss::NeverRan(_))) {
            effect.never_ran();
        }
        self.finish(result, millis(began.elapsed()))
    }

    /// Every check up to the budget. Gives the connection, unless no real server is involved.
    async fn admit(&self, encoded: &str) -> Result<Option<Arc<Connection>>, Failure> {
        let cx = self.cx;
        let tool = self.tool;
        let arguments = self.arguments;
        let server = match self.provider {
            Provider::Server(server, _) => Some(server),
            Provider::Function => None,
        };
        if cx.run.follows_a_reject(cx.metadata()) {
            return Err(Failure::refused(format_args!(
                "Tool '{tool}' is not called after a reject"
            )));
        }
        server.map(|server| server.endpoint.check_allowed(tool, cx)).transpose()?;
        let settings = &cx.shared().settings;
        check_tool_call(settings, tool, arguments, encoded, server.is_some())
            .map_err(Failure::refused)?;
        let scripted = cx.run.tools_are_scripted();
        let real = server.filter(|_| !scripted);
        let connection = real.map(|server| server.endpoint.connection(cx)).transpose()?;
        if let Some(server) = real {
            server.check_approval_names(cx).await?;
        }
        let call = (tool, arguments, encoded);
        let warning = if self.may_repeat { REPEAT_WARNING } else { "" };
        if let Some(approval) = self.approval {
            Box::pin(approval.ask(self.step, call, warning, cx)).await?;
        } else if cx.run.was_resumed() {
            Box::pin(Approval::honour_earlier(self.step, call, warning, cx)).await?;
        }
        Ok(connection)
    }

    async fn send(
        &self,
        connection: Option<&Arc<Connection>>,
        encoded: &RawValue,
        effect: &Effect<'_>,
        place: Option<tokio::sync::SemaphorePermit<'_>>,
    ) -> Result<ToolResult, Miss> {
        let cx = self.cx;
        if let Some(scripted) =
            cx.run.script.as_ref().and_then(|script| script.tool_result(self.tool))
        {
            return scripted.map_err(Miss::NeverRan);
        }
        match (self.provider, connection, cx.shared().functions.get(self.tool)) {
            (Provider::Server(server, _), Some(connection), _) => {
                server.call(connection, self, encoded, effect, place).await
            }
            (Provider::Function, _, Some(function)) => Box::pin(function.call(self)).await,
            _ => Err(Miss::NeverRan(Failure::invalid(format_args!(
                "nothing runs tool '{}'",
                self.tool
            )))),
        }
    }

    fn finish(
        &self,
        result: Result<ToolResult, Miss>,
        latency_ms: u64,
    ) -> Result<Finished, Failure> {
        let tool = self.tool;
        // Once a tool may have run, only `idempotent` lets a retry policy near it.
        let ran = if self.idempotent { FailureKind::Transient } else { FailureKind::Failed };
        let of_the_tool =
            |text: &str| Failure::of(ran, text).prefixed(format!("MCP tool {tool} failed"));
        let (failure, reply) = match result.map(|result| ToolReply::new(tool, result)) {
            Ok(reply) if reply.success => return Ok(Finished { reply, latency_ms }),
            Ok(reply) => (of_the_tool(&reply.text), Some(reply)),
            Err(Miss::Answered(message)) => (of_the_tool(&message), None),
            Err(Miss::Unknown(cause)) if self.idempotent => {
                (Failure::transient(format_args!("{LOST}: {cause}")), None)
            }
            Err(Miss::Unknown(cause)) => (
                Failure::outcome_unknown(format_args!("tool '{tool}' may have run: {cause}")),
                None,
            ),
            Err(Miss::Abandoned(failure)) if !self.idempotent => return Err(self.in_doubt(failure)),
            Err(Miss::NeverRan(failure) | Miss::Abandoned(failure)) => (failure, None),
        };
        let failure = failure.redacted(&self.cx.shared().secrets);
        let reply = reply.unwrap_or_else(|| ToolReply::failed(tool, failure.cause()));
        Err(failure.with_result(json!(Finished { reply, latency_ms }).into()))
    }
}

fn leaves_a_doubt(failure: &Failure) -> bool {
    let error = failure.result().and_then(|reply| reply["error"].as_str());
    error.is_some_and(|error| error.starts_with(OUTCOME_UNKNOWN))
}

const LOST: &str = "no usable reply";

/// A tool's own words cannot pass for this, since they are shown after a prefix.
fn was_lost(failure: &Failure) -> bool {
    failure.kind() == FailureKind::Transient && failure.to_string().starts_with(LOST)
}
