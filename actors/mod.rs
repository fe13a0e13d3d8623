//! Everything with a mailbox, and the handles that applications hold.

mod account;
mod allowance;
mod error;
mod event;
mod ids;
mod inputs;
mod listeners;
mod llm_actor;
mod machine;
pub(crate) mod node;
mod nodes;
mod observer;
mod run;
mod runtime;
mod script;
mod supervisor;
mod sync;
mod worker;
mod workflow;

pub use allowance::Allowance;
pub use error::{Error, LoadError};
pub use event::{Event, Source};
pub use listeners::Listen;
pub use llm_actor::{
    Action, ActionResult, GetStatus, ListTools, LlmActor, Prompt, SetToken, SetTool, SetUrl,
};
pub use machine::Actions;
pub use node::{
    Budget, Call, Context, FailureMode, Node, NodeHandle, NodeSpec, OnError, Options, Output,
    Reply, SideEffects, Streaming, Text, TrySendError,
};
pub use nodes::{
    Agent, AgentReply, Function, FunctionCall, LlmCall, LlmReply, McpListTools, McpServer,
    McpToolCall, SessionMemory, ToolCallRecord, ToolList, ToolReply,
};
pub use observer::Observer;
pub use run::{Run, RunOptions};
pub use runtime::{InputSubscription, Runtime, RuntimeBuilder, Spawn, Stats};
pub use script::Script;
pub use supervisor::Reset;
pub use workflow::{Loader, NodeInfo, Workflow, WorkflowBuilder};
