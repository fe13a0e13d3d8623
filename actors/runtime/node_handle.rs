//! Sending messages straight to a spawned node.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};

use futures_util::{FutureExt, Stream, StreamExt};
use tokio::sync::OwnedSemaphorePermit;

use super::Runtime;
use crate::actors::effects::{
    Account, Event, Listen, Listener, Listeners, MessagePath, RunScope, Spending, Substitutes,
    WorkflowNames, wakes,
};
use crate::actors::error::Error;
use crate::actors::host::{BudgetOption, Handled, Host, NodeSpec, PendingReply, Reply, RunStart};
use crate::actors::ids;
use crate::actors::script::{Playback, Position, Script};
use crate::actors::workflow::Workflow;
use crate::expr::Environment;
use crate::failure::Failure;
use crate::message::Message;
use crate::usage::Usage;

struct Spawned {
    runtime: Runtime,
    host: Arc<Host>,
    account: Arc<Account>,
    names: Arc<WorkflowNames>,
    substitutes: Substitutes,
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
    pub(super) fn spawn(runtime: &Runtime, spec: NodeSpec) -> Result<Self, Error> {
        let node_id = spec.kind.to_lowercase();
        let loader = &runtime.0.catalog.loader;
        let workflow = Workflow::builder("spawned").node(&node_id, spec).build_with(loader)?;
        let playback = |script: &Script| Playback::new(script.clone(), Position::default(), &[]);
        let spawned = Spawned {
            runtime: runtime.clone(),
            host: runtime.hosts(&workflow)?.first().cloned().ok_or(Error::ShutDown)?,
            account: Account::open(&runtime.services().supervisor, None),
            names: Arc::default(),
            substitutes: runtime.script().map(|it| playback(it).substitutes()).unwrap_or_default(),
            id: ids::fresh(),
            sent: AtomicU64::new(0),
        };
        Ok(Self(Arc::new(spawned), PhantomData))
    }

    /// Waits for a place in the mailbox, then for the reply. Dropping the future cancels the call.
    ///
    /// # Errors
    ///
    /// If the node fails on the message and its options say nothing else, if the payload is above
    /// `limits.payload-bytes`, or if the runtime has shut down.
    pub async fn send(&self, message: impl Into<Message>) -> Result<R, Failure> {
        let message = message.into();
        self.call(self.0.host.permit().await, message, None).await
    }

    /// Sends at once if the mailbox has room.
    ///
    /// # Errors
    ///
    /// If the mailbox is full. The error holds the message.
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
        let pending = permit.and_then(|permit| {
            let run = self.0.scope_of(&message, listeners)?;
            Ok(self.0.host.send(permit, Arc::new(run), message, MessagePath::default()))
        });
        Call { pending, _node: self.clone() }
    }
}

impl Spawned {
    /// Each message is a run of its own, which is never stored.
    fn scope_of(
        &self,
        message: &Message,
        listeners: Option<Arc<Listeners>>,
    ) -> Result<RunScope, Failure> {
        let services = self.runtime.services();
        message.payload.size().check(&services.config.settings)?;
        let blueprint = &self.host.blueprint;
        let input = &message.payload;
        let start = RunStart { workflow: "", caller: "", input, environment: Environment::LIVE };
        let budgets = BudgetOption::of_run([(&blueprint.id, &blueprint.budgets[..])], &start)?;
        let number = self.sent.fetch_add(1, Ordering::Relaxed);
        Ok(RunScope {
            id: [&self.id, "-", &number.to_string()].concat().into(),
            names: self.names.clone(),
            input: message.payload.clone(),
            caller: String::new(),
            tag: None,
            environment: Environment::default(),
            model_retries: 0,
            is_in_a_batch: false,
            trace_parent: None,
            spending: Spending { account: self.account.clone(), budgets },
            memory: services.config.memory.share("", ""),
            journal: None,
            earlier: None,
            schedule: None,
            listeners,
            substitutes: self.substitutes.clone(),
            jobs: services.shutdown.work.clone(),
            activity: Default::default(),
            question_counts: Default::default(),
            calls: Default::default(),
            loaded: Default::default(),
            sessions: Default::default(),
            children: Default::default(),
            cancelled: None,
        })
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
    pending: Result<PendingReply, Failure>,
    /// Keeps the runtime alive.
    _node: NodeHandle<R>,
}

impl<R> Call<R> {
    fn poll_handled(&mut self, cx: &mut Context<'_>) -> Poll<Result<Handled, Failure>> {
        let pending = self.pending.as_mut().map_err(|failure| failure.clone())?;
        pending.poll_unpin(&mut Context::from_waker(&wakes::batched(cx.waker())))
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
    ///
    /// # Errors
    ///
    /// As [`NodeHandle::send`].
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
