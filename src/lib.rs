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
//! The modules group the reference by topic. Every item but those of [`cli_support`] can also be
//! imported from the root, as above.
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

pub use serde_json::{Value, json};

#[doc(no_inline)]
pub use self::{
    budgets::*, custom_nodes::*, messages::*, models::*, monitoring::*, nodes::*, questions::*,
    runs::*, runtime::*, state_machines::*, testing::*, tools::*, workflows::*,
};

/// Starting a [`Runtime`], with its settings, secrets and store.
pub mod runtime {
    pub use crate::actors::{Error, Reset, Runtime, RuntimeBuilder, Stats};
    pub use crate::secret::Secret;
    pub use crate::settings::{Settings, SettingsError};
    pub use crate::store::{Store, StoreError};
    pub use crate::timestamp::Timestamp;
}

/// The builders of the built-in nodes, the text that they take, and the handle on a spawned node.
pub mod nodes {
    pub use crate::actors::{
        Agent, AgentReply, Aggregate, AskInput, Branch, Call, ConstantSource, FailureMode, Key,
        LlmCall, LlmReply, Mapper, McpListTools, McpToolCall, Name, NodeHandle, NodeSpec, OnError,
        Reply, RustToolCall, SessionMemory, Spawn, Splitter, Streaming, Template, TrySendError,
    };
}

/// Loading, building and scheduling a [`Workflow`].
pub mod workflows {
    pub use crate::actors::{
        LoadError, Loader, NodeInfo, Schedule, ScheduleStatus, ScheduledRun, Workflow,
        WorkflowBuilder,
    };
    pub use crate::workflow::Fault;
    pub use crate::workflow::schedule::DueTime;
}

/// A [`Run`], its events and its report, and finding or erasing stored runs.
pub mod runs {
    pub use crate::actors::{Event, EventStream, Listen, RetryOptions, Run, RunOptions, Source};
    pub use crate::failure::{Failure, FailureKind};
    pub use crate::report::{
        DataError, RunRecord, RunReport, RunResult, RunStatus, Step, StepKind, SubAgentReport,
        UnknownCall,
    };
    pub use crate::store::{ConversationFilter, Forgotten, RunFilter};
}

/// What travels between nodes.
pub mod messages {
    pub use crate::attachment::{Attachment, AttachmentError, AttachmentFault};
    pub use crate::message::{Message, Metadata, Payload};
}

/// Choosing a model, or bringing one of your own.
pub mod models {
    pub use crate::actors::{Cache, Chat, ChatModel, ChatReply, ChatTurn, Fallback, ModelError};
    pub use crate::llm::{Action as ToolRequest, Api, Provider, Role, TokenUsage, UnknownName};
}

/// Tools: Rust functions, MCP servers and the logins to them.
pub mod tools {
    pub use crate::actors::{
        ClientCredentials, Function, FunctionCall, FunctionError, LoggedIn, Login, LoginOptions,
        McpServer, ServerScope, Tool, ToolCallRecord, ToolList, ToolOutput, ToolReply,
    };
    pub use crate::llm::Tool as ToolDefinition;
    pub use crate::mcp::{McpTool, ProtocolVersion, UnknownProtocolVersion};
}

/// Approvals and other questions to people. The names here call a question an *input*.
pub mod questions {
    pub use crate::actors::{Approval, InputSubscription};
    pub use crate::policy::input::{
        Answer, AnswerError, InputKind, InputRequest, InputTopic, Responder, Risk, RouteTier,
    };
    pub use crate::report::{InputRecord, InputStatus};
    pub use crate::store::InputFilter;
}

/// Limits on spending, and what has been spent.
pub mod budgets {
    pub use crate::actors::{Allowance, Budget};
    pub use crate::policy::period::{Period, PeriodSpend, Spend};
    pub use crate::usage::Usage;
}

/// Writing a [`Node`] of your own.
pub mod custom_nodes {
    pub use crate::actors::{Callable, Context, Node, Options, Output, SideEffects, Text};
}

/// The [`LlmActor`] and its messages, and an application's own actors for state machines.
pub mod state_machines {
    pub use crate::actors::{
        Action, ActionResult, Actions, GetStatus, ListTools, LlmActor, Prompt, SetOutputListener,
        SetToken, SetTool, SetUrl,
    };
}

/// Notices, traces and metrics.
pub mod monitoring {
    pub use crate::actors::Observer;
    pub use crate::client::collector::{Collector, CollectorError};
    pub use crate::otlp::OtlpProtocol;
    pub use crate::settings::{NoticeType, Notify};
    pub use crate::trace_context::TraceContext;
}

/// Scripts, tests and replays: running workflows with no real model, tool or person.
pub mod testing {
    pub use crate::actors::{
        Difference, Expect, ExpectedCall, Mismatch, Replay, ReplayOptions, Script, ScriptBuilder,
        Test, TestReport,
    };
}

/// What the `callboard` binary needs beside the rest. It may change in any release.
pub mod cli_support {
    pub use crate::expr::{Condition, ConditionError};
    pub use crate::long_numbers::parse_json;
    pub use crate::message::{JsonSize, OverLimit};
    pub use crate::settings::{KeyRole, ServerKey, ServerSettings};
    pub use crate::text::is_hidden;
}

/// The Rust in the manual, as doctests.
#[cfg(all(doctest, feature = "sqlite"))]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/builders.md")]
    mod builders {}
    #[doc = include_str!("../docs/conversations.md")]
    mod conversations {}
    #[doc = include_str!("../docs/deploying.md")]
    mod deploying {}
    #[doc = include_str!("../docs/durability.md")]
    mod durability {}
    #[doc = include_str!("../docs/extending.md")]
    mod extending {}
    #[doc = include_str!("../docs/files.md")]
    mod files {}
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
