//! Listing and calling tools: what the two MCP nodes and `AGENT` share.

mod approval;
mod asking;
mod builder;
mod call;
mod endpoint;
mod function;
mod server;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(super) use self::approval::{Approval, Idempotent};
pub(crate) use self::asking::counts_as_question;
pub(super) use self::asking::{ASK_TOOL, Asking, ask_tool, parse_kind, parse_risk};
pub(super) use self::builder::{approval_setters, endpoint_setters, server_setters};
pub(super) use self::call::{Finished, Provider, ToolUse};
pub(super) use self::endpoint::Endpoint;
pub(crate) use self::function::schema_of;
pub use self::function::{Function, FunctionCall};
pub(super) use self::server::Server;
use super::typed_reply;
use crate::actors::node::{Output, Reply};
use crate::failure::Failure;
use crate::mcp::ToolResult;

/// What a tool returned: the payload of `MCP_TOOL_CALL`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolReply {
    /// False for a failure that `failureMode: CONTINUE` let through.
    pub success: bool,
    /// The tool's name.
    pub tool: String,
    /// The text blocks, one to a line.
    pub text: String,
    /// Every content block, as the server sent it.
    pub content: Vec<Value>,
    /// The structured content, if there is any.
    pub structured: Option<Value>,
    /// What went wrong.
    pub error: Option<String>,
}

impl ToolReply {
    fn new(tool: &str, result: ToolResult) -> Self {
        let text = result.text("\n");
        let ToolResult { content, structured, is_error } = result;
        let error = is_error.then(|| text.clone());
        Self { success: !is_error, tool: tool.into(), text, content, structured, error }
    }

    fn failed(tool: &str, error: &str) -> Self {
        let tool = tool.into();
        let text = String::new();
        let error = Some(error.into());
        Self { success: false, tool, text, content: Vec::new(), structured: None, error }
    }
}

impl Reply for ToolReply {
    fn from_outputs(outputs: Vec<Output>, failure: Option<Failure>) -> Result<Self, Failure> {
        typed_reply(outputs, failure)
    }
}
