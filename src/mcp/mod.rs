//! The Model Context Protocol as plain data: messages, parameter headers and version rules.

pub(crate) mod authorization;
mod elicitation;
pub(crate) mod headers;
pub(crate) mod incoming;
pub(crate) mod outgoing;
pub(crate) mod structured;
pub(crate) mod tool;
pub(crate) mod version;

pub(crate) use elicitation::{Elicitation, ElicitationAnswer, Form};
pub use tool::McpTool;
pub(crate) use tool::ToolResult;
pub(crate) use version::VersionChoice;
pub use version::{ProtocolVersion, UnknownProtocolVersion};
