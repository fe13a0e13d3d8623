//! Finding out which tools an agent has for one message.

use std::sync::Arc;

use super::bind::Bound;
use super::{AgentNode, AgentServer};
use crate::actors::node::Context;
use crate::actors::nodes::tools::ASK_TOOL;
use crate::failure::Failure;
use crate::llm::ToolSet;
use crate::mcp::McpTool;

/// All that a toolbox is made from. For most messages it is the same as for the last.
pub(super) struct Sources {
    pub servers: Vec<Listed>,
    /// The tools of the option `tools`, which the agent does not run.
    pub callers: Option<Arc<ToolSet>>,
    pub offers_ask: bool,
}

/// One server's part in a toolbox.
pub(super) struct Listed {
    pub tools: Arc<Vec<McpTool>>,
    /// For each of the tools, whether the model is offered it.
    offered: Vec<bool>,
    pub bound_names: Vec<String>,
}

impl Sources {
    pub(super) async fn gather(
        agent: &AgentNode,
        bound: &[Bound],
        cx: &Context,
    ) -> Result<Self, Failure> {
        let servers = agent.servers.iter().zip(bound).enumerate();
        let listing = servers.map(|(place, (server, bound))| Listed::ask(place, server, bound, cx));
        let mut servers =
            cx.in_parallel(listing).await.into_iter().collect::<Result<Vec<_>, _>>()?;
        if cx.run.tools_are_scripted() {
            share_out_scripted_tools(agent, &mut servers, cx)?;
        }
        let callers = agent.prompt.tools(false, cx)?;
        let offers_ask = agent.asking(cx)?.is_some();
        Ok(Self { servers, callers, offers_ask })
    }
}

impl Listed {
    async fn ask(
        place: usize,
        server: &AgentServer,
        bound: &Bound,
        cx: &Context,
    ) -> Result<Self, Failure> {
        let name = &server.name;
        let endpoint = &server.server.endpoint;
        let approval = &server.server.approval;
        let tools = endpoint.list(&format!("tools.{place}"), true, cx).await;
        let tools = tools.map_err(|failure| failure.prefixed(format!("server '{name}'")))?;
        let names = tools.iter().map(|tool| tool.name.as_str());
        approval.check_names(names.clone(), cx).inspect_err(|_| endpoint.reset())?;
        let offered = names.map(|name| endpoint.allows(name, cx)).collect::<Result<_, _>>()?;
        Ok(Self { tools, offered, bound_names: bound.keys().cloned().collect() })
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

impl PartialEq for Listed {
    fn eq(&self, other: &Self) -> bool {
        (Arc::ptr_eq(&self.tools, &other.tools) || self.tools == other.tools)
            && self.offered == other.offered
            && self.bound_names == other.bound_names
    }
}

/// Under a script, every server lists all of its tools. Each goes to the first that names it for
/// approval, or else to the first that allows it, so that a test meets the rules of a real run.
fn share_out_scripted_tools(
    agent: &AgentNode,
    servers: &mut [Listed],
    cx: &Context,
) -> Result<(), Failure> {
    let tools = servers.first().map(|first| first.tools.clone()).unwrap_or_default();
    for (index, McpTool { name, .. }) in tools.iter().enumerate() {
        let mut claims = Vec::new();
        for (listed, AgentServer { server, .. }) in servers.iter_mut().zip(&agent.servers) {
            if let Some(offered) = listed.offered.get_mut(index).filter(|offered| **offered) {
                *offered = false;
                claims.push((server.approval.covers(name, cx)?, offered));
            }
        }
        let best = claims.into_iter().min_by_key(|(needs_approval, _)| !needs_approval);
        if let Some((_, offered)) = best {
            *offered = !agent.functions.contains(name) && name != ASK_TOOL;
        }
    }
    Ok(())
}
