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
    Allowance, Chat, ChatModel, ChatReply, ChatTurn, Event, Function, FunctionCall, FunctionError,
    Listen, ModelError, Observer, Reset, Source, Tool, ToolOutput, ToolReply,
};
pub use error::{Error, LoadError};
pub use host::{
    Budget, Context, FailureMode, Key, Name, Node, NodeSpec, OnError, Options, Output, Reply,
    SideEffects, Template, Text,
};
pub use llm_actor::{
    Action, ActionResult, GetStatus, ListTools, LlmActor, Prompt, SetOutputListener, SetToken,
    SetTool, SetUrl,
};
pub use machine::Actions;
pub use nodes::{
    Agent, AgentReply, Aggregate, Approval, AskInput, Branch, Cache, ClientCredentials,
    ConstantSource, Fallback, LlmCall, LlmReply, Mapper, McpListTools, McpServer, McpToolCall,
    RustToolCall, ServerScope, SessionMemory, Splitter, ToolCallRecord, ToolList,
};
pub use runtime::{
    Call, EventStream, InputSubscription, LoggedIn, Login, LoginOptions, NodeHandle, ReplayOptions,
    RetryOptions, Run, RunOptions, Runtime, RuntimeBuilder, ScheduleStatus, ScheduledRun, Spawn,
    Stats, Streaming, TrySendError,
};
pub use script::{Script, ScriptBuilder};
pub use testing::{Difference, Expect, ExpectedCall, Mismatch, Replay, Test, TestReport};
pub use workflow::{Callable, Loader, NodeInfo, Schedule, Workflow, WorkflowBuilder};
