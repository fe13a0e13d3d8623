//! Sending messages straight to a spawned node.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};

use futures_util::{FutureExt, Stream, StreamExt};
use tokio::sync::OwnedSemaphorePermit;

use super::Output;
use super::host::{Handled, Host, Replying};
use crate::actors::account::Account;
use crate::actors::event::Event;
use crate::actors::ids;
use crate::actors::listeners::{Listen, Listener, Listeners};
use crate::actors::run::{Names, RunState, Trail};
use crate::actors::runtime::Runtime;
use crate::actors::script::Playback;
use crate::failure::Failure;
use crate::message::Message;
use crate::usage::Usage;

/// What [`NodeHandle::send`] can make of a node's outputs.
pub trait Reply: Sized {
    /// `failure` is one that the node's policy dealt with, such as `failureMode: CONTINUE`.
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

struct Spawned {
    runtime: Runtime,
    host: Arc<Host>,
    account: Arc<Account>,
    names: Arc<Names>,
    script: Option<Arc<Playback>>,
    id: String,
    sent: AtomicU64,
}

/// A spawned node that replies with `R`. Clones share the actor, its mailbox and its budget, and
/// stay valid when the node panics.
pub struct NodeHandle<R>(Arc<Spawned>, PhantomData<fn() -> R>);

/// The mailbox is full. The message is handed back.
#[derive(Debug, thiserror::Error)]
#[error("the node's mailbox is full")]
pub struct TrySendError(pub Message);

impl<R: Reply> NodeHandle<R> {
    pub(crate) fn new(runtime: Runtime, host: Arc<Host>) -> Self {
        let account = Account::open(&runtime.shared().supervisor, None);
        let script = runtime.playback().map(Arc::new);
        let names = Arc::default();
        let id = ids::fresh();
        let sent = AtomicU64::new(0);
        Self(Arc::new(Spawned { runtime, host, account, names, script, id, sent }), PhantomData)
    }

    /// Waits for a place in the mailbox, then for the reply. Dropping the future cancels the call.
    pub async fn send(&self, message: impl Into<Message>) -> Result<R, Failure> {
        let message = message.into();
        self.call(self.0.host.permit().await, message, None).await
    }

    /// Sends at once if the mailbox has room.
    pub fn try_send(&self, message: impl Into<Message>) -> Result<Call<R>, TrySendError> {
        match self.0.host.try_permit() {
            Some(permit) => Ok(self.call(Ok(permit), message.into(), None)),
            None => Err(TrySendError(message.into())),
        }
    }

    /// Waits for a place in the mailbox, and gives the call's events as they happen.
    pub async fn stream(&self, message: impl Into<Message>) -> Streaming<R> {
        let message = message.into();
        let listeners = Arc::<Listeners>::default();
        let listener = listeners.add(Listen::Stream);
        let call = self.call(self.0.host.permit().await, message, Some(listeners));
        Streaming { listener, call, reply: None }
    }

    /// The same node, replying with another type, such as [`Message`] to see the metadata too.
    pub fn replying<T: Reply>(&self) -> NodeHandle<T> {
        NodeHandle(self.0.clone(), PhantomData)
    }

    /// What the node has spent since it was spawned. Its `budget` holds for all of that.
    pub async fn usage(&self) -> Usage {
        self.0.account.usage().await
    }

    fn call(
        &self,
        permit: Result<OwnedSemaphorePermit, Failure>,
        message: Message,
        listeners: Option<Arc<Listeners>>,
    ) -> Call<R> {
        let Spawned { runtime, host, account, names, script, id, sent } = &*self.0;
        let replying = permit.and_then(|permit| {
            let shared = runtime.shared();
            shared.check_size(&message.payload)?;
            let id = [id, "-", &sent.fetch_add(1, Ordering::Relaxed).to_string()].concat();
            let input = message.payload.clone();
            let jobs = shared.work.clone();
            let mut run = RunState::new(id.into(), names.clone(), input, account.clone(), jobs);
            run.settle_limits(&host.blueprint.budgets)?;
            run.listeners = listeners;
            run.script = script.clone();
            Ok(host.send(permit, Arc::new(run), message, Trail::default()))
        });
        Call { replying, _node: self.clone() }
    }
}

impl<R> Clone for NodeHandle<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<R> fmt::Debug for NodeHandle<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("NodeHandle").field(&self.0.host.blueprint.id).finish()
    }
}

/// A message that a node is working on. Await it for the reply; dropping it cancels the work.
#[must_use = "dropping a call cancels it"]
pub struct Call<R> {
    replying: Result<Replying, Failure>,
    /// Keeps the runtime alive.
    _node: NodeHandle<R>,
}

impl<R> Call<R> {
    fn poll_handled(&mut self, cx: &mut Context<'_>) -> Poll<Result<Handled, Failure>> {
        self.replying.as_mut().map_err(|failure| failure.clone())?.poll_unpin(cx)
    }
}

impl<R: Reply> Future for Call<R> {
    type Output = Result<R, Failure>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Handled { outputs, failure } = ready!(self.poll_handled(cx))?;
        Poll::Ready(R::from_outputs(outputs, failure))
    }
}

/// The events of one call, and then its reply. Dropping it cancels the work.
#[must_use = "dropping a call cancels it"]
pub struct Streaming<R> {
    listener: Listener,
    call: Call<R>,
    reply: Option<Result<Handled, Failure>>,
}

impl<R: Reply> Streaming<R> {
    /// The next event, or `None` once the reply is there.
    pub async fn next(&mut self) -> Option<Event> {
        StreamExt::next(self).await
    }

    /// Waits for the reply, skipping the events that were not read.
    pub async fn reply(self) -> Result<R, Failure> {
        match self.reply {
            Some(handled) => handled.and_then(|done| R::from_outputs(done.outputs, done.failure)),
            None => self.call.await,
        }
    }
}

impl<R> Stream for Streaming<R> {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        loop {
            match self.listener.poll_next(cx) {
                Poll::Pending if self.reply.is_some() => return Poll::Ready(None),
                // Events may have come just ahead of the reply, so look again.
                Poll::Pending => self.reply = Some(ready!(self.call.poll_handled(cx))),
                event => return event,
            }
        }
    }
}
