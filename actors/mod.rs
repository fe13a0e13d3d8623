//! The actors, and the handles that applications hold. `docs/architecture.md` explains the layers.

mod effects;
mod error;
mod host;
mod ids;
mod llm_actor;
mod machine;
mod nodes;
mod run;
mod runtime;
mod script;
mod testing;
mod workflow;

pub use effects::{
    Allowance, Event, Function, FunctionCall, FunctionError, Listen, Observer, Reset, Source,
    ToolReply,
};
pub use error::{Error, LoadError};
pub use host::{
    Budget, Context, FailureMode, Node, NodeSpec, OnError, Options, Output, Reply, SideEffects,
    Text,
};
pub use llm_actor::{
    Action, ActionResult, GetStatus, ListTools, LlmActor, Prompt, SetOutputListener, SetToken,
    SetTool, SetUrl,
};
pub use machine::Actions;
pub use nodes::{
    Agent, AgentReply, Approval, Cache, ClientCredentials, Fallback, LlmCall, LlmReply,
    McpListTools, McpServer, McpToolCall, ServerScope, SessionMemory, ToolCallRecord, ToolList,
};
pub use runtime::{
    Call, InputSubscription, LoggedIn, Login, LoginOptions, NodeHandle, ReplayOptions,
    RetryOptions, Run, RunOptions, Runtime, RuntimeBuilder, ScheduleStatus, ScheduledRun, Spawn,
    Stats, Streaming, TrySendError,
};
pub use script::{Script, ScriptBuilder};
pub use testing::{Difference, Expect, ExpectedCall, Mismatch, Replay, Test, TestReport};
pub use workflow::{Loader, NodeInfo, Schedule, Workflow, WorkflowBuilder};
