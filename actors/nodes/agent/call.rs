//! One of a model's tool calls: settling how it will be answered, and answering it.

use serde_json::Value;

use super::toolbox::{Owner, ToolEntry};
use super::{AgentServer, Rounds, ToolCallRecord};
use crate::actors::effects::{Event, ToolCall, ToolReply, ToolResponse, ToolSource};
use crate::actors::host::Context;
use crate::actors::nodes::tools::{ApprovalOptions, McpSource, QuestionOptions};
use crate::failure::Failure;
use crate::llm::Action;
use crate::policy::budget::Budget;
use crate::store::Change;

const HANDED_OVER: &str = "This call was handed to the application.";

pub(super) struct PlannedCall<'a> {
    /// The tool's name at its owner.
    tool: &'a str,
    /// With the bound ones filled in.
    arguments: Value,
    plan: Plan<'a>,
}

enum Plan<'a> {
    /// Tell the model what is wrong with the call.
    Refuse(String),
    /// Leave it to the agent's caller.
    HandOver,
    Ask(&'a QuestionOptions, Option<Budget>),
    Run(Rules<'a>),
}

/// What the agent's options and its server's say about one call, taken together.
struct Rules<'a> {
    /// `None` for a function.
    server: Option<&'a AgentServer>,
    approval: Option<&'a ApprovalOptions>,
    may_repeat: bool,
    idempotent: bool,
    budget: Option<Budget>,
}

pub(super) struct AnsweredCall<'a> {
    pub record: ToolCallRecord,
    pub server: Option<&'a AgentServer>,
    pub failure: Option<Failure>,
}

impl<'a> PlannedCall<'a> {
    pub(super) fn plan(action: &'a Action, rounds: &'a Rounds<'_>) -> Result<Self, Failure> {
        let Rounds { agent, cx, .. } = rounds;
        let mut arguments = action.arguments.clone();
        let Some(entry) = rounds.toolbox.find(&action.tool) else {
            cx.check_unknown_tool(&action.tool)?;
            let plan = Plan::Refuse(rounds.toolbox.describe_unknown(&action.tool));
            return Ok(Self { tool: &action.tool, arguments, plan });
        };
        let budget = cx.budget(agent.model.budget.as_ref())?;
        let plan = match (entry.owner, agent.question_options(cx)?) {
            (Owner::Caller, _) => Plan::HandOver,
            (Owner::Person, Some(questions)) => Plan::Ask(questions, budget),
            _ => match entry.complete(&mut arguments, &rounds.bound) {
                Ok(()) => Plan::Run(Rules::settle(entry, &action.tool, budget, rounds)?),
                Err(faults) => {
                    Plan::Refuse(format!("the arguments break the tool's schema: {faults}"))
                }
            },
        };
        Ok(Self { tool: &entry.name, arguments, plan })
    }

    pub(super) fn needs_a_person(&self) -> bool {
        matches!(self.plan, Plan::Ask(..) | Plan::Run(Rules { approval: Some(_), .. }))
    }

    pub(super) async fn answer(
        self,
        step: &str,
        pending_turns: &dyn Fn() -> Option<Change>,
        cx: &Context,
    ) -> AnsweredCall<'a> {
        let Self { tool, arguments, plan } = self;
        let server = if let Plan::Run(rules) = &plan { rules.server } else { None };
        let for_model = |ToolResponse { reply, .. }| {
            let success = reply.success;
            (text_for_model(reply), success)
        };
        let outcome = match plan {
            Plan::Run(rules) => {
                rules.run(step, tool, &arguments, pending_turns, cx).await.map(for_model)
            }
            Plan::Ask(questions, budget) => {
                Box::pin(questions.ask_for_model(step, &arguments, budget, cx)).await.map(for_model)
            }
            Plan::HandOver => Ok((HANDED_OVER.into(), true)),
            Plan::Refuse(text) => {
                cx.emit(|source| Event::ToolResult {
                    source,
                    tool: tool.into(),
                    success: false,
                    text: text.clone(),
                });
                Ok((text, false))
            }
        };
        let ((text, success), failure) = match outcome {
            Ok(for_model) => (for_model, None),
            Err(failure) => (for_model(ToolResponse::of_failure(tool, &failure)), Some(failure)),
        };
        AnsweredCall {
            record: ToolCallRecord { tool: tool.into(), arguments, text, success },
            server,
            failure,
        }
    }
}

impl<'a> Rules<'a> {
    /// The agent's own lists may name a tool as its server does, or as it is `offered_as` to the model.
    fn settle(
        entry: &ToolEntry,
        offered_as: &str,
        budget: Option<Budget>,
        rounds: &'a Rounds<'_>,
    ) -> Result<Self, Failure> {
        let Rounds { agent, cx, .. } = rounds;
        let tool = entry.name.as_str();
        let server = entry.owner.server().and_then(|place| agent.servers.get(place));
        let is_harmless = match server {
            Some(server) => server.options.idempotent.covers(tool, cx)?,
            None => cx.functions().by_name.get(tool).is_some_and(|function| function.idempotent),
        };
        let idempotent = is_harmless
            || agent.idempotent.covers(tool, cx)?
            || agent.idempotent.covers(offered_as, cx)?;
        let may_repeat = !idempotent
            && (rounds.unknown_outcomes.contains(offered_as) || cx.follows_unknown_outcome());
        let approval = match server.map(|its| &its.options.approval) {
            Some(approval) if approval.covers(tool, cx)? => Some(approval),
            _ => {
                let is_listed =
                    agent.approval.covers(tool, cx)? || agent.approval.covers(offered_as, cx)?;
                (is_listed || may_repeat).then_some(&agent.approval)
            }
        };
        let budget = match server {
            Some(server) => server.budget(budget, cx)?,
            None => budget,
        };
        Ok(Self { server, approval, may_repeat, idempotent, budget })
    }

    async fn run(
        self,
        step: &str,
        tool: &str,
        arguments: &Value,
        pending_turns: &dyn Fn() -> Option<Change>,
        cx: &Context,
    ) -> Result<ToolResponse, Failure> {
        let Self { server, approval, may_repeat, idempotent, budget } = self;
        let mcp = server.map(|server| McpSource::new(&server.options, cx));
        let allowed_tools = server.map(|server| server.options.endpoint.allowed_tools(cx));
        let call = ToolCall {
            step,
            tool,
            arguments,
            source: mcp.as_ref().map_or(cx.functions() as &dyn ToolSource, |mcp| mcp),
            is_mcp: mcp.is_some(),
            allowed_tools: allowed_tools.transpose()?.flatten(),
            approval: approval.map(|approval| approval.request(may_repeat, cx)).transpose()?,
            idempotent,
            resend_if_lost: true,
            budget,
            concurrency: server.map(|server| &server.permits),
            pending_turns,
        };
        cx.call_tool(&call).await
    }
}

impl AnsweredCall<'_> {
    /// The failure, if it ends the agent in place of going back to the model.
    pub(super) fn fatal_failure(&self) -> Option<&Failure> {
        let is_strict = self.server.is_some_and(|server| server.strict);
        self.failure.as_ref().filter(|failure| is_strict || !failure.is_of_a_call())
    }
}

/// A tool's reply as text. What is not text is named, so that the model knows that it exists.
fn text_for_model(reply: ToolReply) -> String {
    let mut text = reply.error.unwrap_or(reply.text);
    if let Some(structured) = reply.structured.filter(|_| text.is_empty()) {
        text = structured.to_string();
    }
    for block in reply.content.iter().filter(|block| block["type"] != "text") {
        text.push_str(if text.is_empty() { "" } else { "\n" });
        text.push_str(&describe_block(block));
    }
    text
}

fn describe_block(block: &Value) -> String {
    let kind = block["type"].as_str().unwrap_or("content");
    let uri = block["uri"].as_str().or(block["resource"]["uri"].as_str());
    match (block["resource"]["text"].as_str(), uri) {
        (Some(text), _) => text.into(),
        (None, Some(uri)) => format!("[{kind}: {uri}]"),
        (None, None) => format!("[{kind}, not shown]"),
    }
}
