//! What [`Runtime::spawn`] can start.

use std::sync::Arc;

use actix::Addr;

use super::{NodeHandle, Runtime};
use crate::actors::effects::ToolReply;
use crate::actors::error::Error;
use crate::actors::host::{Node, NodeSpec};
use crate::actors::llm_actor::LlmActor;
use crate::actors::nodes::{
    Agent, AgentReply, LlmCall, LlmReply, McpListTools, McpToolCall, SessionMemory, ToolList,
};
use crate::message::Message;

/// Something that [`Runtime::spawn`] can turn into an actor.
pub trait Spawn {
    /// How the application then talks to it.
    type Handle;

    /// Checks the options and starts the actor.
    ///
    /// # Errors
    ///
    /// As [`Runtime::spawn`].
    fn spawn_on(self, runtime: &Runtime) -> Result<Self::Handle, Error>;
}

macro_rules! spawn_with_reply {
    ($($builder:ty => $reply:ty),* $(,)?) => {
        $(impl Spawn for $builder {
            type Handle = NodeHandle<$reply>;

            fn spawn_on(self, runtime: &Runtime) -> Result<Self::Handle, Error> {
                NodeHandle::spawn(runtime, self.into())
            }
        })*
    };
}

spawn_with_reply! {
    NodeSpec => Message,
    Agent => AgentReply,
    LlmCall => LlmReply,
    McpListTools => ToolList,
    McpToolCall => ToolReply,
    SessionMemory => Message,
}

impl<N: Node + Clone> Spawn for N {
    type Handle = NodeHandle<Message>;

    fn spawn_on(self, runtime: &Runtime) -> Result<Self::Handle, Error> {
        NodeHandle::spawn(runtime, self.into())
    }
}

impl Spawn for LlmActor {
    type Handle = Addr<Self>;

    fn spawn_on(self, runtime: &Runtime) -> Result<Addr<Self>, Error> {
        let actor = self.for_thread(Arc::default(), Some(runtime.0.clone()));
        Ok(runtime.running()?.workers.start_actor(None, actor))
    }
}
