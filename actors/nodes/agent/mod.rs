//! `AGENT`: a model that calls tools until it has an answer.
//!
//! It is made of the parts that `LLM_CALL`, `MCP_TOOL_CALL` and `SESSION_MEMORY` are made of, so
//! budgets, guards, approvals and steps work in it as they do in them.

mod bind;
mod builder;
mod memory;
mod round;
mod toolbox;

use std::collections::HashSet;
use std::ops::Deref;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::sync::Semaphore;

pub use self::builder::{Agent, McpServer};
use self::memory::{Memory, MemoryOptions};
use self::round::Round;
use self::toolbox::{Sources, Toolbox};
use super::llm_call::succeeded;
use super::model::{Dialogue, Model, Prompt};
use super::tools::{Approval, Asking, Endpoint, Idempotent, Server};
use super::{LlmReply, typed_reply};
use crate::actors::node::{
    Context, Dynamic, FailureMode, Memo, Need, Node, Options, Output, Reply, SideEffects, parse,
    read_concurrency,
};
use crate::failure::{Failure, OUTCOME_UNKNOWN};
use crate::llm::Role;
use crate::message::Message;

pub(super) const TYPE: &str = "AGENT";
const DEFAULT_MAX_ROUNDS: u32 = 10;

/// An agent's answer: the payload of `AGENT`. It dereferences to the model's reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AgentReply {
    /// The last reply, with the usage of all.
    #[serde(flatten)]
    pub reply: LlmReply,
    /// How often the model was asked.
    pub rounds: u32,
    /// Every tool call that the agent answered, in order.
    pub tool_calls: Vec<ToolCallRecord>,
}

/// One tool call of an agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolCallRecord {
    /// The tool's name.
    pub tool: String,
    /// Its arguments, with the bound ones filled in.
    pub arguments: Value,
    /// What the model was told: the result, or what went wrong.
    pub text: String,
    /// Whether the tool ran and did not fail.
    pub success: bool,
}

impl Deref for AgentReply {
    type Target = LlmReply;

    fn deref(&self) -> &LlmReply {
        &self.reply
    }
}

impl Reply for AgentReply {
    fn from_outputs(outputs: Vec<Output>, failure: Option<Failure>) -> Result<Self, Failure> {
        typed_reply(outputs, failure)
    }
}

/// One entry of `servers`.
struct AgentServer {
    name: String,
    server: Server,
    bind: Dynamic<Map<String, Value>>,
    places: Semaphore,
    /// `failureMode: ERROR`: a failed call fails the agent, in place of going back to the model.
    strict: bool,
}

impl AgentServer {
    fn read(name: &str, options: &mut Options<'_>) -> Option<Self> {
        if !Endpoint::is_given(options) {
            options.fault("url", format!("server '{name}': url is mandatory"));
        }
        options.refuse("tool", "is the model's to choose; allowedTools narrows the choice");
        options.refuse("arguments", "are the model's to choose; bind fixes some of them");
        options.refuse("routeByStatus", "has no effect on an agent's server");
        let (server, bind) =
            (Server::read(options), options.dynamic_or("bind", parse::map, Map::new()));
        let places = Semaphore::new(read_concurrency(options));
        let strict = FailureMode::read(options) == Some(FailureMode::Error);
        Some(Self { name: name.into(), server: server?, bind, places, strict })
    }
}

pub(super) struct AgentNode {
    model: Model,
    prompt: Prompt,
    servers: Vec<AgentServer>,
    functions: Vec<String>,
    approval: Approval,
    idempotent: Idempotent,
    asking: Asking,
    memory: Option<MemoryOptions>,
    max_rounds: Dynamic<u32>,
    toolbox: Memo<Sources, Toolbox>,
}

pub(super) fn read(options: &mut Options<'_>) -> Option<AgentNode> {
    if options.findings.policy.retry.is_some() {
        let why =
            "engine.retry is refused on AGENT, since it would run its tools again; use retries";
        options.fault("engine", why);
    }
    let (model, prompt) = (Model::read(options), Prompt::read(options));
    let servers = options.each_nested("servers", AgentServer::read);
    let functions = options.fixed("functions", parse::tool_names).unwrap_or_default();
    functions.iter().for_each(|name| options.need("functions", Need::Function(name.clone())));
    let (approval, idempotent) = (Approval::read(options), Idempotent::read(options));
    let (asking, memory) = (Asking::read(options), options.nested("memory", MemoryOptions::read));
    let max_rounds = options.dynamic_or("maxRounds", parse::count, DEFAULT_MAX_ROUNDS);
    Some(AgentNode {
        model: model?,
        prompt,
        servers: servers.into_iter().collect::<Option<_>>()?,
        functions,
        approval,
        idempotent,
        asking,
        memory: memory.flatten(),
        max_rounds,
        toolbox: Memo::default(),
    })
}

impl AgentNode {
    /// The rules for `ask_for_input`, if the agent or one of its servers allows it.
    fn asking(&self, cx: &Context) -> Result<Option<&Asking>, Failure> {
        let of_servers = self.servers.iter().map(|s| (&s.server.allow_ask, &s.server.asking));
        for (allowed, asking) in of_servers.chain([(&self.prompt.allow_ask, &self.asking)]) {
            if allowed.value(cx)? {
                return Ok(Some(asking));
            }
        }
        Ok(None)
    }
}

impl Node for AgentNode {
    async fn process(&self, message: &Message, cx: &Context) -> Result<Vec<Output>, Failure> {
        let (max_rounds, (messages, prompt)) = (self.max_rounds.value(cx)?, self.prompt.turns(cx)?);
        let bound = self.servers.iter().map(|server| server.bind.value(cx));
        let bound = bound.collect::<Result<Vec<_>, _>>()?;
        let (mut memory, turns) = Memory::open(self.memory.as_ref(), messages, prompt, cx).await?;
        let mut dialogue = Dialogue::new(&self.model, cx, turns)?;
        let toolbox = Toolbox::of(self, &bound, cx).await?;
        let mut round = Round {
            agent: self,
            cx,
            toolbox: &toolbox,
            bound: &bound,
            number: 0,
            unknown: unknown_outcomes(&dialogue),
            records: Vec::new(),
            metadata: message.metadata.clone(),
        };
        let (last, for_the_caller) = loop {
            round.number += 1;
            let completion = dialogue.next(Some(&toolbox.offered)).await?;
            let calls = completion.turn.actions();
            if calls.is_empty() {
                memory.close(&completion.turn).await?;
                break (completion, Vec::new());
            }
            let for_the_caller =
                Vec::from_iter(calls.iter().filter(|c| toolbox.is_the_callers(c)).cloned());
            if round.number >= max_rounds && for_the_caller.is_empty() {
                return Err(Failure::new(format_args!(
                    "the agent reached maxRounds ({max_rounds})"
                )));
            }
            let results = round.answer(&completion.turn, &mut memory).await?;
            if !for_the_caller.is_empty() {
                break (completion, for_the_caller);
            }
            dialogue.turns.push(completion.turn);
            dialogue.turns.extend(results);
        };
        let native_calls = last.turn.actions().len();
        let mut reply = dialogue.reply(last);
        reply.actions.splice(reply.actions.len() - native_calls.., for_the_caller);
        let Round { number: rounds, records: tool_calls, mut metadata, .. } = round;
        memory.note_id(&mut metadata);
        let input = Message { metadata, ..message.clone() };
        Ok(succeeded(&input, AgentReply { reply, rounds, tool_calls }).into())
    }

    fn side_effects(&self) -> SideEffects {
        SideEffects::None
    }

    /// Each call and each question in it has a limit of its own, and `maxRounds` bounds their number.
    fn timeout(&self, _: &Context) -> Option<Duration> {
        None
    }

    fn absorb(&self, message: &Message, failure: &Failure, _: &Context) -> Message {
        Model::absorb(message, failure)
    }

    fn reset(&self) {
        self.servers.iter().for_each(|server| server.server.endpoint.reset());
    }
}

/// The tools with a call of unknown outcome in the conversation so far.
fn unknown_outcomes(dialogue: &Dialogue<'_>) -> HashSet<String> {
    let results = dialogue.turns.iter().filter(|turn| turn.role() == Role::Tool);
    let unknown = results.filter(|turn| turn.content().starts_with(OUTCOME_UNKNOWN));
    unknown.filter_map(|turn| turn.failed_tool().map(String::from)).collect()
}
