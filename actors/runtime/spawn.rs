//! What [`Runtime::spawn`] can start.

use std::sync::Arc;

use actix::Addr;

use super::{NodeHandle, Runtime};
use crate::actors::error::Error;
use crate::actors::host::{Node, NodeSpec, Output};
use crate::actors::llm_actor::LlmActor;
use crate::actors::nodes::{
    Agent, AskInput, Branch, LlmCall, Mapper, McpListTools, McpToolCall, RustToolCall,
    SessionMemory, Splitter,
};
use crate::actors::workflow::Callable;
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
    ($($builder:ty),*) => {
        spawn_with_reply!($($builder => <$builder as Callable>::Reply),*);
    };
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
    Branch => Vec<Output>,
    Mapper => Message,
    Splitter => Vec<Output>,
}
spawn_with_reply!(Agent, AskInput, LlmCall, McpListTools, McpToolCall, RustToolCall, SessionMemory);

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
