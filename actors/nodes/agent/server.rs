//! An MCP server as an agent has it.

use serde_json::{Map, Value};
use tokio::sync::Semaphore;

use crate::actors::node::{Context, Dynamic, FailureMode, Options, parse, read_concurrency};
use crate::actors::nodes::tools::{Asking, Endpoint, Server};
use crate::failure::Failure;
use crate::policy::budget::Budget;

/// One entry of `servers`.
pub(super) struct AgentServer {
    pub name: String,
    pub server: Server,
    pub bind: Dynamic<Map<String, Value>>,
    /// Bounds its calls in flight, from all runs.
    pub places: Semaphore,
    /// `failureMode: ERROR`: a failed call fails the agent, in place of going back to the model.
    pub strict: bool,
}

impl AgentServer {
    pub(super) fn read(name: &str, options: &mut Options<'_>, asking: &Asking) -> Option<Self> {
        if !Endpoint::is_given(options) {
            options.fault("url", format!("server '{name}': url is mandatory"));
        }
        options.refuse("tool", "is the model's to choose; allowedTools narrows the choice");
        options.refuse("arguments", "are the model's to choose; bind fixes some of them");
        options.refuse("routeByStatus", "has no effect on an agent's server");
        let server = Server::read(options, asking.clone());
        let bind = options.dynamic_or("bind", parse::map, Map::new());
        let places = Semaphore::new(read_concurrency(options));
        let strict = FailureMode::read(options) == Some(FailureMode::Error);
        Some(Self { name: name.into(), server: server?, bind, places, strict })
    }

    /// A server's budget cannot loosen its agent's, where both watch the same counter.
    pub(super) fn budget(
        &self,
        agent: Option<Budget>,
        cx: &Context,
    ) -> Result<Option<Budget>, Failure> {
        let Some(own) = &self.server.budget else { return Ok(agent) };
        let own = own.for_run(&cx.run)?;
        Ok(Some(match agent.filter(|agent| own.agent.is_none() || own.agent == agent.agent) {
            Some(agent) => Budget { limits: own.limits.tightest(agent.limits), ..agent },
            None => own,
        }))
    }
}
