//! LLM and MCP workflows as supervised actors.

mod client;
mod expr;
mod framing;
mod llm;
mod mcp;
mod message;
mod policy;
mod secret;
mod settings;
mod suggest;
mod text;
mod workflow;

pub use llm::{Action, Api, Provider, Role, TokenUsage, UnknownName};
pub use mcp::{McpTool, ProtocolVersion, UnknownProtocolVersion};
pub use message::{Message, Metadata, Payload};
pub use secret::Secret;
pub use settings::{Settings, SettingsError};
pub use workflow::Fault;
