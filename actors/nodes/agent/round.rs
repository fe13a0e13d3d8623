//! Answering the tool calls of one round, all at once.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::memory::Memory;
use super::toolbox::{Entry, Owner, Toolbox};
use super::{AgentNode, ToolCallRecord};
use crate::actors::event::Event;
use crate::actors::node::Context;
use crate::actors::nodes::tools::{Finished, Provider, ToolReply, ToolUse};
use crate::failure::{Failure, FailureKind};
use crate::llm::{Action, Turn};
use crate::message::Metadata;
use crate::policy::budget::Budget;

const FOR_THE_CALLER: &str = "This call was handed to the application.";

pub(super) struct Round<'a> {
    pub agent: &'a AgentNode,
    pub cx: &'a Context,
    pub toolbox: &'a Toolbox,
    /// Each server's bound arguments, for this message.
    pub bound: &'a [Map<String, Value>],
    pub number: u32,
    /// The tools that may have run without saying so. A person decides on any further call.
    pub unknown: HashSet<String>,
    pub records: Vec<ToolCallRecord>,
    pub metadata: Metadata,
}

struct Answered {
    record: ToolCallRecord,
    failure: Option<Failure>,
}

impl Round<'_> {
    /// The results for the calls of `asked`, in their order. They are remembered whatever follows.
    pub(super) async fn answer(
        &mut self,
        asked: &Turn,
        memory: &mut Memory<'_>,
    ) -> Result<Vec<Arc<Turn>>, Failure> {
        let calls = asked.actions();
        let results = RefCell::new(vec![None; calls.len()]);
        let unfinished = memory.if_dropped(asked, &results);
        let answering = calls.iter().enumerate().map(|(index, call)| {
            let (round, results) = (&*self, &results);
            async move {
                let answered = round.answer_one(index, call).await;
                let ToolCallRecord { text, success, .. } = &answered.record;
                results.borrow_mut()[index] =
                    Some(Arc::new(Turn::tool_result(call, text.clone(), !success)));
                match &answered.failure {
                    Some(failure) if round.is_grave(call, failure) => Err(failure.clone()),
                    _ => Ok(answered),
                }
            }
        });
        let answers = self.cx.in_parallel(answering).await;
        let interrupted = answers.iter().flat_map(|answer| answer.as_ref().err());
        if let Some(failure) =
            interrupted.into_iter().find(|f| f.kind() == FailureKind::Interrupted)
        {
            unfinished.unless_resumable();
            return Err(failure.clone());
        }
        unfinished.finished();
        let results: Vec<_> = results.into_inner().into_iter().flatten().collect();
        memory.append_round(self.number, asked, &results).await?;
        for (call, answer) in calls.iter().zip(answers) {
            self.note(call, answer?)?;
        }
        Ok(results)
    }

    fn note(
        &mut self,
        call: &Action,
        Answered { record, failure }: Answered,
    ) -> Result<(), Failure> {
        if failure.is_some_and(|failure| failure.kind() == FailureKind::OutcomeUnknown) {
            self.unknown.insert(call.tool.clone());
        }
        if let Some(key) = self.server_of(call).and_then(|server| server.server.result_key.as_ref())
        {
            self.metadata.insert(key.value(self.cx)?, record.text.as_str());
        }
        self.records.extend((!self.toolbox.is_the_callers(call)).then_some(record));
        Ok(())
    }

    /// Whether a failure ends the agent, in place of going back to the model.
    fn is_grave(&self, call: &Action, failure: &Failure) -> bool {
        !failure.is_of_a_call() || self.server_of(call).is_some_and(|server| server.strict)
    }

    fn server_of(&self, call: &Action) -> Option<&super::AgentServer> {
        match self.toolbox.find(&call.tool).ok()?.owner {
            Owner::Server(place) => self.agent.servers.get(place),
            _ => None,
        }
    }

    async fn answer_one(&self, index: usize, call: &Action) -> Answered {
        let (mut tool, mut arguments) = (call.tool.clone(), call.arguments.clone());
        let checked = self.toolbox.find(&call.tool).and_then(|entry| {
            tool.clone_from(&entry.name);
            self.fill_in(entry, &mut arguments).map(|()| entry)
        });
        let (text, success, failure) = match checked {
            Ok(entry) if entry.owner == Owner::Caller => (FOR_THE_CALLER.into(), true, None),
            Ok(entry) => match self.call(index, &call.tool, entry, &arguments).await {
                Ok(Finished { reply, .. }) => (text_for_model(&reply), reply.success, None),
                Err(failure) => (
                    text_for_model(&Finished::of_failure(&tool, &failure).reply),
                    false,
                    Some(failure),
                ),
            },
            Err(text) => {
                let (tool, success) = (&tool, false);
                self.cx.emit(|source| Event::ToolResult {
                    source,
                    tool: tool.clone(),
                    success,
                    text: text.clone(),
                });
                (text, success, None)
            }
        };
        Answered { record: ToolCallRecord { tool, arguments, text, success }, failure }
    }

    /// Puts in the bound arguments, over any that the model gave, and checks the whole.
    fn fill_in(&self, entry: &Entry, arguments: &mut Value) -> Result<(), String> {
        if let (Owner::Server(place), Value::Object(given)) = (entry.owner, &mut *arguments) {
            for (name, value) in &self.bound[place] {
                if entry.bound.contains(name) || given.contains_key(name) {
                    given.insert(name.clone(), value.clone());
                }
            }
        }
        match entry.owner {
            Owner::Person | Owner::Caller => Ok(()),
            _ => entry
                .check(arguments)
                .map_err(|faults| format!("the arguments break the tool's schema: {faults}")),
        }
    }

    async fn call(
        &self,
        index: usize,
        known_as: &str,
        entry: &Entry,
        arguments: &Value,
    ) -> Result<Finished, Failure> {
        let (agent, cx, tool) = (self.agent, self.cx, entry.name.as_str());
        let step = &format!("tool.{}.{index}", self.number);
        let mut budget = cx.run.budget(agent.model.budget.as_ref())?;
        let mut idempotent =
            agent.idempotent.covers(tool, cx)? || agent.idempotent.covers(known_as, cx)?;
        let (mut approval, mut provider) = (None, Provider::Function);
        if let Owner::Server(place) = entry.owner {
            let super::AgentServer { server, places, .. } = &agent.servers[place];
            provider = Provider::Server(server, Some(places));
            approval = server.approval.covers(tool, cx)?.then_some(&server.approval);
            idempotent |= server.idempotent.covers(tool, cx)?;
            if let Some(own) = &server.budget {
                budget = Some(within(own.for_run(cx.input())?, budget));
            }
        } else if let Some(asking) = agent.asking(cx)?.filter(|_| entry.owner == Owner::Person) {
            return Box::pin(asking.serve(step, arguments, budget, cx)).await;
        } else {
            idempotent |=
                cx.shared().functions.get(tool).is_some_and(|function| function.idempotent);
        }
        let may_repeat = !idempotent && self.unknown.contains(known_as);
        if may_repeat || agent.approval.covers(tool, cx)? || agent.approval.covers(known_as, cx)? {
            approval = approval.or(Some(&agent.approval));
        }
        let resends = true;
        ToolUse {
            cx,
            provider,
            step,
            tool,
            arguments,
            approval,
            may_repeat,
            idempotent,
            resends,
            budget,
        }
        .call()
        .await
    }
}

/// A server's budget cannot loosen its agent's, where both watch the same counter.
fn within(mut server: Budget, agent: Option<Budget>) -> Budget {
    if let Some(agent) = agent.filter(|agent| server.agent.is_none() || server.agent == agent.agent)
    {
        server = Budget { limits: server.limits.tightest(agent.limits), agent: agent.agent };
    }
    server
}

/// A tool's reply as text. What is not text is named, so that the model knows that it exists.
fn text_for_model(reply: &ToolReply) -> String {
    let mut parts =
        Vec::from_iter(reply.error.clone().or(Some(reply.text.clone())).filter(|t| !t.is_empty()));
    if parts.is_empty() {
        parts.extend(reply.structured.as_ref().map(Value::to_string));
    }
    for block in reply.content.iter().filter(|block| block["type"] != "text") {
        let kind = block["type"].as_str().unwrap_or("content");
        let uri = block["uri"].as_str().or(block["resource"]["uri"].as_str());
        parts.push(match (block["resource"]["text"].as_str(), uri) {
            (Some(text), _) => text.into(),
            (None, Some(uri)) => format!("[{kind}: {uri}]"),
            (None, None) => format!("[{kind}, not shown]"),
        });
    }
    parts.join("\n")
}
