//! Calling a built-in node from an application's own.

use std::sync::Arc;

use super::{Loader, Workflow};
use crate::actors::effects::ToolReply;
use crate::actors::host::{Context, Handled, Host, NodeSpec, Reply, Workers};
use crate::actors::nodes::{
    Agent, AgentReply, AskInput, LlmCall, LlmReply, McpListTools, McpToolCall, RustToolCall,
    SessionMemory, ToolList,
};
use crate::expr::Scope;
use crate::failure::Failure;
use crate::message::{Message, Payload};
use crate::policy::input::Answer;

/// The builder of a node that gives one reply to each message.
pub trait Callable: Into<NodeSpec> {
    /// What [`Context::call`] and [`NodeHandle::send`](crate::NodeHandle::send) return for it.
    type Reply: Reply;
}

macro_rules! callable {
    ($($builder:ty => $reply:ty),* $(,)?) => {
        $(impl Callable for $builder {
            type Reply = $reply;
        })*
    };
}

callable! {
    Agent => AgentReply,
    AskInput => Answer,
    LlmCall => LlmReply,
    McpListTools => ToolList,
    McpToolCall => ToolReply,
    RustToolCall => ToolReply,
    SessionMemory => Message,
}

impl Context {
    /// Has a built-in node handle `payload`, as a part of this run. Its model and tool calls count in
    /// the run's budget, are journaled, wait for their approvals and follow the rules on repeats.
    ///
    /// In events, questions and scripts its id is `<this node's id>.<name>`. The wait for it does not
    /// count towards this node's timeout.
    ///
    /// # Errors
    ///
    /// If `node` has a mistake or fails. It may have no `budget` or `concurrency`: this node's hold.
    pub async fn call<N: Callable>(
        &self,
        name: &str,
        node: N,
        payload: impl Into<Payload>,
    ) -> Result<N::Reply, Failure> {
        let calling = Box::pin(self.call_node(name, node.into(), payload.into(), start));
        let Handled { outputs, failure } = calling.await?;
        N::Reply::from_outputs(outputs, failure)
    }

    /// Asks a person, and waits for the answer. A stored run waits outside memory. The question's
    /// placeholders read this node's message.
    ///
    /// # Errors
    ///
    /// [`FailureKind::TimedOut`](crate::FailureKind::TimedOut) if nobody answers in time.
    pub async fn ask(&self, name: &str, question: AskInput) -> Result<Answer, Failure> {
        self.call(name, question, self.payload().clone()).await
    }
}

fn start(id: &str, spec: NodeSpec, workers: &Arc<Workers>) -> Result<Arc<Host>, Failure> {
    let loader = Loader::sharing(workers.services.config.settings.clone());
    let workflow = Workflow::builder("called").node(id, spec).build_with(&loader);
    let hosts = workflow.map_err(Failure::invalid)?.hosts(workers, None);
    hosts.map_err(Failure::invalid)?.first().cloned().ok_or_else(Failure::shut_down)
}
