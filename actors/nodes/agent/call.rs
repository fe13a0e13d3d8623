//! One of a model's tool calls: settling how it will be answered, and answering it.

use serde_json::Value;

use super::toolbox::{Entry, Owner};
use super::{AgentServer, Rounds, ToolCallRecord};
use crate::actors::event::Event;
use crate::actors::node::Context;
use crate::actors::nodes::tools::{Approval, Asking, Finished, Provider, ToolReply, ToolUse};
use crate::failure::Failure;
use crate::llm::Action;
use crate::policy::budget::Budget;
use crate::store::Change;

const HANDED_OVER: &str = "This call was handed to the application.";

pub(super) struct Call<'a> {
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
    Ask(&'a Asking, Option<Budget>),
    Run(Rules<'a>),
}

/// What the agent's options and its server's say about one call, taken together.
struct Rules<'a> {
    /// `None` for a function.
    server: Option<&'a AgentServer>,
    approval: Option<&'a Approval>,
    may_repeat: bool,
    idempotent: bool,
    budget: Option<Budget>,
}

pub(super) struct Answered<'a> {
    pub record: ToolCallRecord,
    pub server: Option<&'a AgentServer>,
    pub failure: Option<Failure>,
}

impl<'a> Call<'a> {
    pub(super) fn plan(action: &'a Action, rounds: &'a Rounds<'_>) -> Result<Self, Failure> {
        let Rounds { agent, cx, .. } = rounds;
        let mut arguments = action.arguments.clone();
        let Some(entry) = rounds.toolbox.find(&action.tool) else {
            cx.run.script.iter().try_for_each(|script| script.check_called(&action.tool))?;
            let plan = Plan::Refuse(rounds.toolbox.describe_unknown(&action.tool));
            return Ok(Self { tool: &action.tool, arguments, plan });
        };
        let budget = cx.run.budget(agent.model.budget.as_ref())?;
        let plan = match (entry.owner, agent.asking(cx)?) {
            (Owner::Caller, _) => Plan::HandOver,
            (Owner::Person, Some(asking)) => Plan::Ask(asking, budget),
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
        stand_in: &dyn Fn() -> Option<Change>,
        cx: &Context,
    ) -> Answered<'a> {
        let Self { tool, arguments, plan } = self;
        let server = if let Plan::Run(rules) = &plan { rules.server } else { None };
        let told = |Finished { reply, .. }| {
            let success = reply.success;
            (text_for_model(reply), success)
        };
        let outcome = match plan {
            Plan::Run(rules) => rules.run(step, tool, &arguments, stand_in, cx).await.map(told),
            Plan::Ask(asking, budget) => {
                Box::pin(asking.serve(step, &arguments, budget, cx)).await.map(told)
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
            Ok(told) => (told, None),
            Err(failure) => (told(Finished::of_failure(tool, &failure)), Some(failure)),
        };
        Answered {
            record: ToolCallRecord { tool: tool.into(), arguments, text, success },
            server,
            failure,
        }
    }
}

impl<'a> Rules<'a> {
    /// The agent's own lists may name a tool as its server does, or as the model `knows_it`.
    fn settle(
        entry: &Entry,
        knows_it: &str,
        budget: Option<Budget>,
        rounds: &'a Rounds<'_>,
    ) -> Result<Self, Failure> {
        let Rounds { agent, cx, .. } = rounds;
        let tool = entry.name.as_str();
        let server = entry.owner.server().and_then(|place| agent.servers.get(place));
        let is_harmless = match server {
            Some(AgentServer { server, .. }) => server.idempotent.covers(tool, cx)?,
            None => cx.shared().functions.get(tool).is_some_and(|function| function.idempotent),
        };
        let idempotent = is_harmless
            || agent.idempotent.covers(tool, cx)?
            || agent.idempotent.covers(knows_it, cx)?;
        let may_repeat =
            !idempotent && (rounds.in_doubt.contains(knows_it) || cx.follows_a_doubt());
        let approval = match server.map(|its| &its.server.approval) {
            Some(approval) if approval.covers(tool, cx)? => Some(approval),
            _ => {
                let is_listed =
                    agent.approval.covers(tool, cx)? || agent.approval.covers(knows_it, cx)?;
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
        stand_in: &dyn Fn() -> Option<Change>,
        cx: &Context,
    ) -> Result<Finished, Failure> {
        let Self { server, approval, may_repeat, idempotent, budget } = self;
        let provider = server
            .map_or(Provider::Function, |its| Provider::Server(&its.server, Some(&its.places)));
        let tool_use = ToolUse {
            cx,
            provider,
            step,
            tool,
            arguments,
            approval,
            may_repeat,
            idempotent,
            resends: true,
            budget,
            stand_in,
        };
        tool_use.call().await
    }
}

impl Answered<'_> {
    /// The failure, if it ends the agent in place of going back to the model.
    pub(super) fn grave_failure(&self) -> Option<&Failure> {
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
