//! Finding out which tools an agent has for one message.

use std::sync::Arc;

use super::bind::Bound;
use super::{AgentNode, AgentServer};
use crate::actors::effects::{ASK_TOOL, Freshness};
use crate::actors::host::Context;
use crate::actors::nodes::tools::McpSource;
use crate::failure::Failure;
use crate::llm::ToolSet;
use crate::mcp::McpTool;

/// All that a toolbox is made from. For most messages it is the same as for the last.
pub(super) struct Sources {
    pub servers: Vec<ServerListing>,
    /// The tools of the option `tools`, which the agent does not run.
    pub callers: Option<Arc<ToolSet>>,
    pub offers_ask: bool,
}

/// One server's part in a toolbox.
pub(super) struct ServerListing {
    pub tools: Arc<Vec<McpTool>>,
    /// For each of the tools, whether the model is offered it.
    offered: Vec<bool>,
    pub bound_names: Vec<String>,
    /// Whether these are exactly the tools of this server.
    is_exact: bool,
}

impl Sources {
    /// `relisting` names the steps of later lists, and is `None` for a message's first. Only those are
    /// checked for typos in the rules, since a server may drop a tool later.
    pub(super) async fn gather(
        agent: &AgentNode,
        bound: &[Bound],
        relisting: Option<&str>,
        cx: &Context,
    ) -> Result<Self, Failure> {
        let servers = agent.servers.iter().zip(bound).enumerate();
        let listing = servers.map(|(place, (server, bound))| {
            ServerListing::fetch(place, relisting, server, bound, cx)
        });
        let mut servers =
            cx.in_parallel(listing).await.into_iter().collect::<Result<Vec<_>, _>>()?;
        if servers.iter().any(|listed| !listed.is_exact) {
            assign_tools_to_servers(agent, &mut servers, cx)?;
        }
        let callers = agent.prompt.tools(false, cx)?;
        let offers_ask = agent.question_options(cx)?.is_some();
        Ok(Self { servers, callers, offers_ask })
    }

    /// Whether there are servers, and each has its own whole list.
    pub(super) fn has_exact_lists(&self) -> bool {
        !self.servers.is_empty() && self.servers.iter().all(|listed| listed.is_exact)
    }
}

impl ServerListing {
    async fn fetch(
        place: usize,
        relisting: Option<&str>,
        server: &AgentServer,
        bound: &Bound,
        cx: &Context,
    ) -> Result<Self, Failure> {
        let name = &server.name;
        let endpoint = &server.options.endpoint;
        let rules = &server.options.rules;
        let source = McpSource::new(&server.options, cx);
        let step = match relisting {
            Some(name) => format!("tools.{place}.{name}"),
            None => format!("tools.{place}"),
        };
        let tools = cx.list_tools(&step, name, &source, Freshness::Recent).await;
        let tools = tools.map_err(|failure| failure.prefixed(format!("server '{name}'")))?;
        let names = tools.iter().map(|tool| tool.name.as_str());
        let is_exact = cx.has_exact_list(&source) || cx.has_recorded_listing(name);
        if is_exact && relisting.is_none() {
            rules
                .check_names(tools.iter().map(McpTool::name_and_schema), cx)
                .inspect_err(|_| endpoint.forget_listing())?;
        }
        let offered = names.map(|name| server.offers(name, cx)).collect::<Result<_, _>>()?;
        Ok(Self { tools, offered, bound_names: bound.keys().cloned().collect(), is_exact })
    }

    pub(super) fn offered(&self) -> impl Iterator<Item = &McpTool> {
        self.tools.iter().zip(&self.offered).filter_map(|(tool, offered)| offered.then_some(tool))
    }
}

impl PartialEq for Sources {
    fn eq(&self, other: &Self) -> bool {
        self.servers == other.servers
            && self.callers.as_ref().map(Arc::as_ptr) == other.callers.as_ref().map(Arc::as_ptr)
            && self.offers_ask == other.offers_ask
    }
}

impl PartialEq for ServerListing {
    fn eq(&self, other: &Self) -> bool {
        (Arc::ptr_eq(&self.tools, &other.tools) || self.tools == other.tools)
            && self.offered == other.offered
            && self.bound_names == other.bound_names
    }
}

/// For the servers that got one list between them, as from a script. Each tool goes to the first
/// server that requires approval for it, or else to the first that allows it. A test then meets the
/// same rules as a real run.
fn assign_tools_to_servers(
    agent: &AgentNode,
    servers: &mut [ServerListing],
    cx: &Context,
) -> Result<(), Failure> {
    let shared = servers.iter().find(|listed| !listed.is_exact);
    let tools = shared.map(|first| first.tools.clone()).unwrap_or_default();
    for (index, McpTool { name, .. }) in tools.iter().enumerate() {
        let mut claims = Vec::new();
        let sharing = servers.iter_mut().zip(&agent.servers).filter(|(it, _)| !it.is_exact);
        for (listed, AgentServer { options, .. }) in sharing {
            if let Some(offered) = listed.offered.get_mut(index).filter(|offered| **offered) {
                *offered = false;
                claims.push((!options.rules.for_tool(name, cx)?.approvals.is_empty(), offered));
            }
        }
        let best = claims.into_iter().min_by_key(|(needs_approval, _)| !needs_approval);
        if let Some((_, offered)) = best {
            *offered = !agent.functions.contains(name) && name != ASK_TOOL;
        }
    }
    Ok(())
}
