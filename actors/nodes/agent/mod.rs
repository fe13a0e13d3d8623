//! `AGENT`: a model that calls tools until it has an answer.
//!
//! It is made of the parts that `LLM_CALL`, `MCP_TOOL_CALL` and `SESSION_MEMORY` are made of, so
//! budgets, guards, approvals and steps work in it as they do in them.

mod bind;
mod builder;
mod call;
mod context;
mod memory;
mod repetition;
mod reply;
mod rounds;
mod server;
mod sources;
mod sub_agents;
mod toolbox;

use std::sync::Arc;
use std::time::Duration;

pub use self::builder::{Agent, McpServer};
use self::context::ContextOptions;
use self::memory::{Memory, MemoryOptions};
pub use self::reply::{AgentReply, ToolCallRecord};
use self::rounds::Rounds;
use self::server::AgentServer;
use self::sources::Sources;
use self::sub_agents::SubAgentOptions;
use self::toolbox::Toolbox;
use super::llm_call::succeeded;
use super::model::{Defaults, Dialogue, ModelOptions, Prompt};
use super::tools::{Caller, QuestionOptions, ToolRules};
use crate::actors::host::{
    Context, Dynamic, Node, Options, Output, Requirement, SideEffects, parse,
};
use crate::actors::nodes::last_value_cache::LastValueCache;
use crate::failure::Failure;
use crate::llm::Turn;
use crate::message::Message;

pub(crate) const TYPE: &str = "AGENT";
pub(crate) const AGENTS: &str = "agents";
/// The option, and what questions and scripts call the source of Rust functions.
pub(crate) const FUNCTIONS: &str = "functions";
pub(crate) const SERVERS: &str = "servers";
pub(crate) const SERVERS_FROM: &str = "serversFrom";
const DEFAULT_MAX_ROUNDS: u32 = 10;
/// Nobody may be watching, and a failure in a late round wastes all the earlier ones.
const MODEL_DEFAULTS: Defaults = Defaults { timeout: Duration::from_secs(600), retries: 4 };

pub(super) struct AgentNode {
    model: ModelOptions,
    prompt: Prompt,
    /// The turns that show the workflow's own files once, before a conversation that is remembered.
    opening: Vec<Arc<Turn>>,
    servers: Vec<AgentServer>,
    functions: Vec<String>,
    sub_agents: Vec<SubAgentOptions>,
    rules: ToolRules,
    questions: QuestionOptions,
    memory: Option<MemoryOptions>,
    context: Option<ContextOptions>,
    max_rounds: Dynamic<u32>,
    toolbox: LastValueCache<Sources, Toolbox>,
}

pub(super) fn read(options: &mut Options<'_>) -> Option<AgentNode> {
    if options.parsed.policy.retry.is_some() {
        let why =
            "engine.retry is refused on AGENT, since it would run its tools again; use retries";
        options.fault("engine", why);
    }
    let model = ModelOptions::read(options, MODEL_DEFAULTS);
    let mut prompt = Prompt::read(options);
    let questions = QuestionOptions::read(options, QuestionOptions::default());
    // The loader has added the servers of that file to the others.
    options.raw(SERVERS_FROM);
    let mut servers = options
        .each_nested(SERVERS, "server", |name, its| AgentServer::read(name, its, &questions));
    let functions = options.fixed(FUNCTIONS, parse::tool_names).unwrap_or_default();
    functions.iter().for_each(|name| {
        options.require_of_runtime(FUNCTIONS, Requirement::Function(name.clone()))
    });
    let sub_agents = SubAgentOptions::read_all(options);
    let rules = ToolRules::read(options, Caller::Agent);
    let context = ContextOptions::read(options);
    let memory =
        options.nested("memory", |its| MemoryOptions::read(its, &prompt, context.is_some()));
    let memory = memory.flatten();
    let opening = memory.as_ref().map(|_| prompt.take_written_files()).unwrap_or_default();
    for server in servers.iter_mut().flatten() {
        server.options.endpoint.sharing.session_id =
            memory.as_ref().map(|it| it.session_id.clone());
    }
    let max_rounds = options.dynamic_or("maxRounds", parse::count, DEFAULT_MAX_ROUNDS);
    Some(AgentNode {
        model: model?,
        prompt,
        opening,
        servers: servers.into_iter().collect::<Option<_>>()?,
        functions,
        sub_agents,
        rules,
        questions,
        memory,
        context,
        max_rounds,
        toolbox: LastValueCache::default(),
    })
}

impl AgentNode {
    /// The rules for `ask_for_input`, if the agent or one of its servers allows it.
    fn question_options(&self, cx: &Context) -> Result<Option<&QuestionOptions>, Failure> {
        let of_servers = self.servers.iter().map(|s| (&s.options.allow_ask, &s.options.questions));
        for (allowed, questions) in of_servers.chain([(&self.prompt.allow_ask, &self.questions)]) {
            if allowed.value(cx)? {
                return Ok(Some(questions));
            }
        }
        Ok(None)
    }
}

impl Node for AgentNode {
    async fn process(&self, message: &Message, cx: &Context) -> Result<Vec<Output>, Failure> {
        let (messages, prompt) = self.prompt.turns(cx)?;
        let (mut memory, mut turns) =
            Memory::open(self.memory.as_ref(), messages, prompt, cx).await?;
        turns.splice(..0, self.opening.iter().cloned());
        memory.examples += self.opening.len();
        let dialogue = Dialogue::new(&self.model, cx, turns)?;
        let mut rounds = Rounds::prepare(self, message.metadata.clone(), cx).await?;
        let reply = rounds.converse(dialogue, &mut memory).await?;
        let (reply, mut metadata) = rounds.finish(reply);
        memory.note_id(&mut metadata);
        Ok(succeeded(&Message { metadata, ..message.clone() }, reply, |it| &it.content).into())
    }

    fn side_effects(&self) -> SideEffects {
        SideEffects::Steps
    }

    /// Each call and each question in it has a limit of its own, and `maxRounds` bounds their number.
    fn timeout(&self, _: &Context) -> Option<Duration> {
        None
    }

    fn absorb(&self, message: &Message, failure: &Failure, _: &Context) -> Message {
        ModelOptions::absorb(message, failure)
    }

    fn reset(&self) {
        self.servers.iter().for_each(|server| server.options.endpoint.forget_listing());
    }
}
