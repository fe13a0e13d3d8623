//! The trait that every node type implements.

use std::borrow::Cow;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;

use super::Context;
use crate::failure::Failure;
use crate::message::Message;
use crate::workflow::graph::DEFAULT_PORT;

/// A type of node. The host gives it a bounded mailbox, timeouts, retries, routing, cancellation
/// and a place in the run's journal.
///
/// ```
/// use callboard::{Context, Failure, Message, Node, Output, Runtime, json};
///
/// #[derive(Clone)]
/// struct Shout;
///
/// impl Node for Shout {
///     async fn process(&self, message: &Message, _: &Context) -> Result<Vec<Output>, Failure> {
///         let text = message.payload.as_str().ok_or(Failure::invalid("needs text"))?;
///         Ok(message.with_payload(json!(text.to_uppercase())).into())
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let runtime = Runtime::builder().start()?;
/// let reply = runtime.spawn(Shout)?.send(json!("hello")).await?;
/// assert_eq!(*reply.payload, "HELLO");
/// # Ok(()) }
/// ```
pub trait Node: Send + Sync + 'static {
    /// Handles one message. Up to `concurrency` of these run at once on the actors' threads, so
    /// it must not block. Cancelling a run drops the future.
    ///
    /// # Errors
    ///
    /// The [kind](Failure::kind) of a failure decides which of the node's policies apply to it.
    fn process(
        &self,
        message: &Message,
        cx: &Context,
    ) -> impl Future<Output = Result<Vec<Output>, Failure>>;

    /// The ports that its outputs may leave on.
    fn ports(&self) -> Vec<String> {
        vec![DEFAULT_PORT.into()]
    }

    /// Whether handling a message twice does harm. It decides what happens when a run is resumed,
    /// or an attempt times out.
    fn side_effects(&self) -> SideEffects {
        SideEffects::Once
    }

    /// The limit on one attempt at this message, unless `timeoutSeconds` is set.
    fn timeout(&self, _cx: &Context) -> Option<Duration> {
        Some(Duration::from_secs(30))
    }

    /// What `failureMode: CONTINUE` emits in place of a failure.
    fn absorb(&self, message: &Message, failure: &Failure, _cx: &Context) -> Message {
        let mut message = message.clone();
        message.metadata.insert("error", failure.to_string());
        message
    }

    /// Called for the control message `reset`.
    fn reset(&self) {}
}

/// Whether handling the same message twice does harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SideEffects {
    /// It has none. Nothing is journaled, and after a resume the node handles the message again.
    None,
    /// It has them only through [`Context::step`], [`Context::call`] and [`Context::ask`], which journal
    /// each. After a resume the node handles the message again, and those that had finished return at
    /// once. So its code must take the same way when it gets the same results.
    Steps,
    /// The output is journaled, and an attempt that was cut off is simply made again.
    Idempotent,
    /// The output is journaled, and an attempt that was cut off is made again only if a person
    /// says so.
    Once,
}

/// A message leaving a node on a port.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Output {
    /// The port.
    pub port: Cow<'static, str>,
    /// The message.
    pub message: Message,
}

impl Output {
    /// `message` on a port of the node's choosing.
    pub fn on(port: impl Into<Cow<'static, str>>, message: Message) -> Self {
        Self { port: port.into(), message }
    }
}

/// One message, on the port `default`.
impl From<Message> for Vec<Output> {
    fn from(message: Message) -> Self {
        vec![Output::on(DEFAULT_PORT, message)]
    }
}

/// What [`NodeHandle::send`](crate::NodeHandle::send) can make of a node's outputs.
pub trait Reply: Sized {
    /// `failure` is one that the node's policy dealt with, such as `failureMode: CONTINUE`.
    ///
    /// # Errors
    ///
    /// If the outputs hold no such reply. The error is then `failure`, if there is one.
    fn from_outputs(outputs: Vec<Output>, failure: Option<Failure>) -> Result<Self, Failure>;
}

/// Every output with its port, as a workflow would see them.
impl Reply for Vec<Output> {
    fn from_outputs(outputs: Vec<Output>, _: Option<Failure>) -> Result<Self, Failure> {
        Ok(outputs)
    }
}

/// The first output.
impl Reply for Message {
    fn from_outputs(outputs: Vec<Output>, failure: Option<Failure>) -> Result<Self, Failure> {
        let first = outputs.into_iter().next().map(|output| output.message);
        first.ok_or_else(|| failure.unwrap_or_else(|| Failure::new("the node emitted nothing")))
    }
}

pub(super) type NodeResult = Result<Vec<Output>, Failure>;

/// [`Node`] as a trait object.
pub(super) trait AnyNode: Send + Sync {
    fn process<'a>(
        &'a self,
        message: &'a Message,
        cx: &'a Context,
    ) -> LocalBoxFuture<'a, NodeResult>;
    fn ports(&self) -> Vec<String>;
    fn side_effects(&self) -> SideEffects;
    fn timeout(&self, cx: &Context) -> Option<Duration>;
    fn absorb(&self, message: &Message, failure: &Failure, cx: &Context) -> Message;
    fn reset(&self);
}

/// A wrapper, because a node that had both traits would have every method name twice.
pub(super) struct Erased<N>(pub N);

impl<N: Node> AnyNode for Erased<N> {
    fn process<'a>(
        &'a self,
        message: &'a Message,
        cx: &'a Context,
    ) -> LocalBoxFuture<'a, NodeResult> {
        Box::pin(self.0.process(message, cx))
    }

    fn ports(&self) -> Vec<String> {
        self.0.ports()
    }

    fn side_effects(&self) -> SideEffects {
        self.0.side_effects()
    }

    fn timeout(&self, cx: &Context) -> Option<Duration> {
        self.0.timeout(cx)
    }

    fn absorb(&self, message: &Message, failure: &Failure, cx: &Context) -> Message {
        self.0.absorb(message, failure, cx)
    }

    fn reset(&self) {
        self.0.reset();
    }
}
