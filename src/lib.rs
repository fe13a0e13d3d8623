//! LLM and MCP workflows as supervised actors: an agent you can leave running.
//!
//! Start a [`Runtime`], then either [spawn](Runtime::spawn) one node, such as an [`LlmCall`] or an
//! [`Agent`], and send it messages, or [start](Runtime::start) a [`Workflow`] and read its
//! [`Event`]s. A [`Store`] makes runs durable, a [`Budget`] bounds what they spend, and
//! [`Runtime::answer`] gives them a person's decision. [`Node`] adds a node type of your own.
//!
//! ```
//! use callboard::{LlmCall, Provider, Runtime, Script, json};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! // Without the script, the real model answers.
//! let script = Script::from_json(json!({ "replies": { "llm_call": ["Scattered light."] } }))?;
//! let runtime = Runtime::builder().script(script).start()?;
//! let model = runtime.spawn(LlmCall::new(Provider::Ollama, "llama3.2").prompt("${payload.q}"))?;
//! let reply = model.send(json!({ "q": "Why is the sky blue?" })).await?;
//! assert_eq!(reply.content, "Scattered light.");
//! # Ok(()) }
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `sqlite` | `Store::sqlite` |
//! | `postgres` | `Store::postgres` |
//! | `cli`, `server` (default) | The `callboard` binary and its `serve` command, with `sqlite` |

#[path = "../actors/mod.rs"]
mod actors;
mod attachment;
mod client;
mod digest;
mod expr;
mod failure;
mod framing;
mod host;
mod json_schemas;
mod llm;
mod long_numbers;
mod mcp;
mod memory_limit;
mod message;
mod model_table;
mod notice;
mod otlp;
mod policy;
mod random;
mod report;
mod risk;
mod secret;
mod settings;
mod store;
mod suggest;
mod surrogates;
mod text;
mod timestamp;
mod trace_context;
mod usage;
mod wording;
mod workflow;
mod zone;

pub use actors::*;
pub use attachment::{Attachment, AttachmentError, AttachmentFault};
pub use client::collector::{Collector, CollectorError};
pub use failure::{Failure, FailureKind};
pub use llm::{Action as ToolRequest, Api, Provider, TokenUsage, UnknownName};
pub use long_numbers::parse_json;
pub use mcp::{McpTool, ProtocolVersion, UnknownProtocolVersion};
pub use message::{JsonSize, Message, Metadata, OverLimit, Payload};
pub use otlp::OtlpProtocol;
pub use policy::input::{
    Answer, AnswerError, InputKind, InputRequest, InputTopic, Responder, Risk, RouteTier,
};
pub use policy::period::{Period, PeriodSpend, Spend};
pub use report::{
    InputRecord, InputStatus, RunRecord, RunReport, RunResult, RunStatus, Step, StepKind,
    SubAgentReport, UnknownCall,
};
pub use secret::Secret;
pub use serde_json::{Value, json};
pub use settings::{
    KeyRole, NoticeType, Notify, ServerKey, ServerSettings, Settings, SettingsError,
};
pub use store::{ConversationFilter, Forgotten, InputFilter, RunFilter, Store, StoreError};
pub use text::is_hidden;
pub use timestamp::Timestamp;
pub use trace_context::TraceContext;
pub use usage::Usage;
pub use workflow::Fault;
pub use workflow::schedule::DueTime;

/// The Rust in the manual, as doctests.
#[cfg(all(doctest, feature = "sqlite"))]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/conversations.md")]
    mod conversations {}
    #[doc = include_str!("../docs/deploying.md")]
    mod deploying {}
    #[doc = include_str!("../docs/durability.md")]
    mod durability {}
    #[doc = include_str!("../docs/finding.md")]
    mod finding {}
    #[doc = include_str!("../docs/library.md")]
    mod library {}
    #[doc = include_str!("../docs/llm-actor.md")]
    mod llm_actor {}
    #[doc = include_str!("../docs/oauth.md")]
    mod oauth {}
    #[doc = include_str!("../docs/questions.md")]
    mod questions {}
    #[doc = include_str!("../docs/schedules.md")]
    mod schedules {}
    #[doc = include_str!("../docs/state-machines.md")]
    mod state_machines {}
    #[doc = include_str!("../docs/structured-output.md")]
    mod structured_output {}
    #[doc = include_str!("../docs/sub-agents.md")]
    mod sub_agents {}
    #[doc = include_str!("../docs/testing.md")]
    mod testing {}
    #[doc = include_str!("../docs/tracing.md")]
    mod tracing {}
}
