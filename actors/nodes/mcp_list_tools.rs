//! `MCP_LIST_TOOLS`: what an MCP server offers.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::tools::{Endpoint, McpSource, endpoint_setters};
use super::typed_reply;
use crate::actors::effects::Freshness;
use crate::actors::host::{
    Context, Name, Node, NodeSpec, Options, Output, Reply, SideEffects, named, node_builder, parse,
    setters,
};
use crate::failure::Failure;
use crate::mcp::McpTool;
use crate::message::{Message, Payload};

pub(super) const TYPE: &str = "MCP_LIST_TOOLS";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// How much longer the node's own timeout is than that of its request.
pub(super) const GRACE: Duration = Duration::from_secs(5);

node_builder! {
    /// The node `MCP_LIST_TOOLS`: it lists the tools of an MCP server.
    McpListTools
}

impl McpListTools {
    /// Lists the tools of the server at `url`.
    pub fn new(url: impl Into<Name>) -> Self {
        Self(NodeSpec::new(TYPE)).option("url", named(url))
    }

    /// Lists the tools of the stdio server that `command` starts, with no shell.
    pub fn stdio(command: impl Into<Name>) -> Self {
        Self(NodeSpec::new(TYPE)).option("command", named(command))
    }

    endpoint_setters!();

    setters! {
        /// Passes on whether each tool only reads.
        annotations() => ["annotations"] = true;
    }
}

/// A server's tools: the payload of `MCP_LIST_TOOLS`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolList {
    /// The tools, in the server's order.
    pub tools: Vec<McpTool>,
    /// How many there are.
    pub count: usize,
}

impl Reply for ToolList {
    fn from_outputs(outputs: Vec<Output>, failure: Option<Failure>) -> Result<Self, Failure> {
        typed_reply(outputs, failure)
    }
}

pub(super) struct ListToolsNode {
    endpoint: Endpoint,
    keeps_annotations: bool,
}

pub(super) fn read(options: &mut Options<'_>) -> Option<ListToolsNode> {
    if !Endpoint::is_given(options) {
        options.fault("url", "url is mandatory");
    }
    let keeps_annotations = options.fixed("annotations", parse::boolean).unwrap_or_default();
    Some(ListToolsNode { endpoint: Endpoint::read(options, DEFAULT_TIMEOUT)?, keeps_annotations })
}

impl Node for ListToolsNode {
    async fn process(&self, message: &Message, cx: &Context) -> Result<Vec<Output>, Failure> {
        let mut tools = Vec::new();
        let source = McpSource::for_listing(&self.endpoint, cx);
        for tool in cx.list_tools("tools", cx.node_id(), &source, Freshness::Current).await?.iter()
        {
            let read_only = tool.read_only.filter(|_| self.keeps_annotations);
            tools.extend(
                self.endpoint
                    .allows(&tool.name, cx)?
                    .then(|| McpTool { read_only, ..tool.clone() }),
            );
        }
        Ok(message
            .with_payload(Payload::typed(ToolList { count: tools.len(), tools }, None))
            .into())
    }

    fn side_effects(&self) -> SideEffects {
        SideEffects::Steps
    }

    fn timeout(&self, cx: &Context) -> Option<Duration> {
        Some(self.endpoint.timeout.value(cx).ok()? + GRACE)
    }
}
