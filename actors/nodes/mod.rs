//! The built-in node types, each with its options beside its behaviour.

mod access;
mod agent;
mod ask_input;
mod branch;
mod flow;
mod flow_builders;
mod headers;
mod last_value_cache;
mod llm_call;
mod mapper;
mod mcp_list_tools;
mod mcp_tool_call;
mod model;
mod rust_tool_call;
mod session_memory;
mod tools;

use std::collections::BTreeMap;

pub(crate) use self::agent::{AGENTS, FUNCTIONS, SERVERS, SERVERS_FROM, TYPE as AGENT_TYPE};
pub use self::agent::{Agent, AgentReply, McpServer, ToolCallRecord};
pub(crate) use self::ask_input::{DECISION_KEY, lift_rejection};
pub use self::flow_builders::{Aggregate, AskInput, Branch, ConstantSource, Mapper, Splitter};
pub use self::llm_call::{LlmCall, LlmReply};
pub use self::mcp_list_tools::{McpListTools, ToolList};
pub use self::mcp_tool_call::McpToolCall;
pub(crate) use self::model::{ATTACH, items_of};
pub use self::model::{Cache, Fallback};
pub use self::rust_tool_call::RustToolCall;
pub use self::session_memory::SessionMemory;
pub use self::tools::{Approval, ClientCredentials, ServerScope};
use super::host::{NodeType, Output};
use crate::failure::Failure;
use crate::workflow::NodeRole::{self, Processor, Terminal, Trigger};
use crate::workflow::NodeShape;

/// The types whose model can be overridden.
pub(crate) const MODEL_TYPES: [&str; 2] = [llm_call::TYPE, agent::TYPE];

/// Whether a model node may discard a reply that it has begun to stream, and ask again.
pub(crate) fn may_ask_again(NodeShape { kind, config, .. }: &NodeShape) -> bool {
    let causes = ["outputSchema", "tools", "allowAskInput", "fallback"];
    kind == agent::TYPE
        || (kind == llm_call::TYPE && causes.iter().any(|key| config.contains_key(*key)))
        || config.get("retries").is_some_and(|retries| retries != 0)
}

pub(crate) fn built_in_types() -> BTreeMap<String, NodeType> {
    let types = [
        (llm_call::TYPE, NodeType::new(Processor, llm_call::read)),
        (agent::TYPE, NodeType::new(Processor, agent::read)),
        (mcp_list_tools::TYPE, NodeType::new(Processor, mcp_list_tools::read)),
        (mcp_tool_call::TYPE, NodeType::new(Processor, mcp_tool_call::read)),
        (session_memory::TYPE, NodeType::new(Processor, session_memory::read)),
        ("ASK_INPUT", NodeType::new(Processor, ask_input::read)),
        ("BRANCH", NodeType::new(Processor, branch::read)),
        ("MAPPER", NodeType::new(Processor, mapper::read)),
        ("API_TRIGGER", NodeType::new(Trigger, flow::read_pass_through)),
        ("CONSTANT_SOURCE", NodeType::new(Trigger, flow::read_constant)),
        ("SPLITTER", NodeType::new(NodeRole::Splitter, flow::read_splitter)),
        ("AGGREGATE", NodeType::new(NodeRole::Aggregate, flow::read_aggregate)),
        ("CONSOLE_TERMINAL", NodeType::new(Terminal, flow::read_pass_through)),
    ];
    types.into_iter().map(|(name, node_type)| (name.into(), node_type)).collect()
}

/// The first output's payload as the `T` that the node made it from. Any other payload is the
/// input, passed on by a policy in place of a reply.
fn typed_reply<T: Clone + Send + Sync + 'static>(
    outputs: Vec<Output>,
    failure: Option<Failure>,
) -> Result<T, Failure> {
    let reply = outputs.into_iter().next().and_then(|output| output.message.payload.into_typed());
    reply.ok_or_else(|| failure.unwrap_or_else(|| Failure::new("the node emitted no reply")))
}
