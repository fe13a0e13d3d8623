//! An MCP server as an agent has it.

use serde_json::{Map, Value};
use tokio::sync::Semaphore;

use crate::actors::host::{Context, Dynamic, FailureMode, Options, parse, read_concurrency};
use crate::actors::nodes::tools::{
    Caller, Endpoint, QuestionOptions, SecretArguments, ServerOptions,
};
use crate::failure::Failure;
use crate::policy::approval::EVERY_TOOL;
use crate::policy::budget::Budget;

/// One entry of `servers`.
pub(super) struct AgentServer {
    pub name: String,
    pub options: ServerOptions,
    pub bind: Dynamic<Map<String, Value>>,
    /// Bounds its calls in flight, from all runs.
    pub permits: Semaphore,
    /// `failureMode: ERROR`: a failed call fails the agent, in place of going back to the model.
    pub strict: bool,
    included: Option<Vec<String>>,
    excluded: Vec<String>,
}

impl AgentServer {
    pub(super) fn read(
        name: &str,
        options: &mut Options<'_>,
        questions: &QuestionOptions,
    ) -> Option<Self> {
        if !Endpoint::is_given(options) {
            options.fault("url", "url is mandatory");
        }
        options.refuse("tool", "is the model's to choose; allowedTools narrows the choice");
        options.refuse("arguments", "are the model's to choose; bind fixes some of them");
        options.refuse("routeByStatus", "has no effect on an agent's server");
        let (bind, secrets) = match SecretArguments::read(options, "bind") {
            Some((map, secrets)) => (options.dynamic_from("bind", map, parse::map), secrets),
            None => (options.dynamic("bind", parse::map), SecretArguments::default()),
        };
        let bind = bind.unwrap_or(Dynamic::Fixed(Map::new()));
        let server = ServerOptions::read(options, questions.clone(), Caller::Agent, secrets);
        let permits = Semaphore::new(read_concurrency(options));
        let strict = FailureMode::read(options) == Some(FailureMode::Error);
        let included = options.fixed("includeTools", parse::tool_names);
        let excluded = options.fixed("excludeTools", parse::tool_names).unwrap_or_default();
        Some(Self {
            name: name.into(),
            options: server?,
            bind,
            permits,
            strict,
            included,
            excluded,
        })
    }

    /// Whether the model is offered `tool`. Each option that narrows the tools holds.
    pub(super) fn offers(&self, tool: &str, cx: &Context) -> Result<bool, Failure> {
        let names_it =
            |names: &Vec<String>| names.iter().any(|name| name == tool || name == EVERY_TOOL);
        let is_wanted = self.included.as_ref().is_none_or(names_it) && !names_it(&self.excluded);
        Ok(is_wanted && self.options.endpoint.allows(tool, cx)?)
    }

    /// The budget for its calls. If it counts together with the `agent`'s, the tighter limits hold.
    pub(super) fn budget(
        &self,
        agent: Option<Budget>,
        cx: &Context,
    ) -> Result<Option<Budget>, Failure> {
        let own = self.options.budget.as_ref().map(|own| cx.stated_budget(own)).transpose()?;
        let Some(own) = own.flatten() else { return Ok(agent) };
        Ok(Some(match agent.filter(|agent| own.agent.is_none() || own.agent == agent.agent) {
            Some(agent) => Budget { limits: own.limits.tightest(agent.limits), ..agent },
            None => own,
        }))
    }
}
