//! LLM and MCP workflows as supervised actors.

#[path = "../actors/mod.rs"]
mod actors;
mod client;
mod expr;
mod failure;
mod framing;
mod json_schemas;
mod llm;
mod mcp;
mod message;
mod policy;
mod report;
mod secret;
mod settings;
mod store;
mod suggest;
mod text;
mod timestamp;
mod usage;
mod workflow;

pub use actors::*;
pub use failure::{Failure, FailureKind};
pub use llm::{Action as ToolRequest, Api, Provider, Role, TokenUsage, UnknownName};
pub use mcp::{McpTool, ProtocolVersion, UnknownProtocolVersion};
pub use message::{Message, Metadata, Payload};
pub use policy::input::{Answer, AnswerError, InputKind, InputRequest, Responder, Risk, RouteTier};
pub use report::{RunRecord, RunReport, RunResult, RunStatus, Step, StepKind};
pub use secret::Secret;
pub use serde_json::{Value, json};
pub use settings::{KeyRole, ServerKey, ServerSettings, Settings, SettingsError};
pub use store::{RunFilter, Store, StoreError};
pub use text::is_hidden;
pub use timestamp::Timestamp;
pub use usage::Usage;
pub use workflow::Fault;
