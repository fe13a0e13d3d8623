//! Describing an agent from Rust.

use std::path::Path;
use std::sync::Arc;

use super::{AGENTS, SERVERS, TYPE};
use crate::actors::host::{
    Name, NodeSpec, SubAgent, Template, named, names, node_builder, setters,
};
use crate::actors::nodes::model::model_setters;
use crate::actors::nodes::tools::{approval_setters, question_setters, server_setters};

node_builder! {
    /// The node `AGENT`: a model that calls tools until it has an answer.
    Agent
}

impl Agent {
    model_setters!(TYPE);
    approval_setters!();
    question_setters!();

    /// Gives the agent the tools of an MCP server.
    pub fn server(mut self, name: &str, McpServer(server): McpServer) -> Self {
        let server = self.0.adopt(server);
        self.0.put_entry(SERVERS, name, server);
        self
    }

    setters! {
        /// Gives the agent the servers of an `mcp.json`. [`McpServer::from_file`] adds options to one.
        servers_from(path: impl AsRef<Path>) => ["serversFrom"] = named(path.as_ref().to_string_lossy());
        /// Adds these of the runtime's [`Function`](crate::Function)s.
        functions(functions: impl IntoIterator<Item = impl Into<Name>>) => ["functions"] += names(functions);
        /// Remembers the conversation with this id, such as `${payload.user}`, tool calls included.
        memory(session_id: impl Into<Template>) => ["memory", "sessionId"] = session_id;
        /// How many turns the memory keeps. By default it is bounded by its size.
        max_turns(turns: u32) => ["memory", "maxTurns"] = turns;
        /// How often the model may be asked for one message. 10 by default.
        max_rounds(rounds: u32) => ["maxRounds"] = rounds;
        /// The model's window in tokens, where the table of models lacks it or it should be smaller.
        context_window(tokens: u32) => ["context", "window"] = tokens;
        /// The largest tool result that the model is shown whole. 5,000 tokens by default.
        max_result_tokens(tokens: u32) => ["context", "maxResultTokens"] = tokens;
        /// For how many rounds a tool result stays in the model's view. 8 by default.
        keep_rounds(rounds: u32) => ["context", "keepRounds"] = rounds;
    }

    pub(crate) fn with_sub_agent(
        mut self,
        name: &str,
        description: Template,
        workflow: Arc<dyn SubAgent>,
    ) -> Self {
        self.0.put_entry(AGENTS, name, Template::empty_map().with("description", description));
        self.0.in_memory.sub_agents.insert(name.into(), workflow);
        self
    }

    /// Shows the model every turn whole, however long the conversation gets.
    pub fn without_compaction(self) -> Self {
        self.option("context", false)
    }
}

/// An MCP server for an [`Agent`].
#[derive(Clone, Debug)]
pub struct McpServer(NodeSpec);

impl McpServer {
    /// The server at `url`.
    pub fn new(url: impl Into<Name>) -> Self {
        Self(NodeSpec::new("server").option("url", named(url)))
    }

    /// The stdio server that `command` starts, with no shell.
    pub fn stdio(command: impl Into<Name>) -> Self {
        Self(NodeSpec::new("server").option("command", named(command)))
    }

    /// The server of the same name in [`Agent::servers_from`], to add options to.
    pub fn from_file() -> Self {
        Self(NodeSpec::new("server"))
    }

    server_setters!();

    setters! {
        /// Hides an argument from the model and fills it in, as from `${start.customer}`.
        bind(argument: &str, value: impl Into<Template>) => ["bind", argument] = value;
        /// Adds tools that the model is not offered.
        exclude_tools(tools: impl IntoIterator<Item = impl Into<Name>>) => ["excludeTools"] += names(tools);
        /// Leaves the server out.
        disabled() => ["disabled"] = true;
        /// How many calls it gets at once, from all runs. 16 by default.
        concurrency(calls: usize) => ["concurrency"] = calls;
    }

    fn spec(&mut self) -> &mut NodeSpec {
        &mut self.0
    }
}
