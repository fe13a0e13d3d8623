//! What a node can see and do while it handles one message.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::clock::Clock;
use super::{Blueprint, Text};
use crate::actors::event::{Event, Source};
use crate::actors::listeners::Listeners;
use crate::actors::run::{RunState, Trail};
use crate::actors::runtime::{Services, Shared};
use crate::expr::{EnvRef, Scope};
use crate::failure::Failure;
use crate::llm::Delta;
use crate::message::{Message, Metadata, Payload};

/// One message's place in its run.
pub struct Context {
    pub(crate) services: Rc<Services>,
    pub(crate) run: Arc<RunState>,
    pub(super) blueprint: Arc<Blueprint>,
    pub(super) message: Message,
    pub(super) trail: Trail,
    pub(super) source: Source,
    pub(super) attempt: u32,
    pub(super) clock: Clock,
    pub(super) slot: Slot,
    /// Calls under way that must not be sent twice.
    pub(crate) unrepeatable: Cell<u32>,
    pub(super) variables: OnceCell<Value>,
}

/// A message's place in its node's mailbox, which it gives up while it only waits.
pub(super) struct Slot {
    mailbox: Arc<Semaphore>,
    permit: RefCell<Option<OwnedSemaphorePermit>>,
    waits: Cell<u32>,
}

impl Slot {
    pub(super) fn new(permit: OwnedSemaphorePermit) -> Self {
        Self { mailbox: permit.semaphore().clone(), permit: Some(permit).into(), waits: 0.into() }
    }

    /// Takes the place again, unless a part of the message is still waiting.
    pub(super) async fn retake(&self) {
        if self.waits.get() == 0 && self.permit.borrow().is_none() {
            let permit = self.mailbox.clone().acquire_owned().await.ok();
            self.permit.replace(permit.filter(|_| self.waits.get() == 0));
        }
    }
}

struct Away<'a>(&'a Slot);

impl Drop for Away<'_> {
    fn drop(&mut self) {
        self.0.waits.update(|waits| waits - 1);
    }
}

impl Context {
    /// The run's id. Each message sent straight to a spawned node has its own.
    pub fn run_id(&self) -> &str {
        &self.run.id
    }

    /// The node's id.
    pub fn node_id(&self) -> &str {
        &self.blueprint.id
    }

    /// What the run was started with.
    pub fn input(&self) -> &Payload {
        &self.run.input
    }

    /// Names this message at this node, the same in every attempt and after a resume. Give it to
    /// another system as an idempotency key.
    pub fn step_id(&self) -> String {
        self.outside_id(super::attempts::CUSTOM_STEP)
    }

    /// Fills in the placeholders of `text` from this message.
    pub fn render<'a>(&'a self, text: &'a Text) -> Result<Cow<'a, str>, Failure> {
        Ok(text.0.render(self)?)
    }

    /// Streams `text` to the run's listeners.
    pub fn send_text(&self, text: &str) {
        self.send_delta(Delta::Text(text));
    }

    /// Shows that work goes on, which restarts the node's timeout.
    pub fn heartbeat(&self) {
        self.clock.heartbeat();
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.services.shared
    }

    /// Whether an earlier message of this run to this node may or may not have had its effect.
    pub(crate) fn follows_a_doubt(&self) -> bool {
        self.run.doubts(self.node_id())
    }

    /// Whether the file says what to do in place of failing the run.
    pub(crate) fn has_a_fallback(&self) -> bool {
        let policy = &self.blueprint.policy;
        policy.failure_mode == super::FailureMode::Continue
            || policy.on_error != super::OnError::Fail
    }

    pub(crate) fn is_streamed(&self) -> bool {
        self.run.listeners.as_deref().is_some_and(Listeners::want_stream)
    }

    pub(crate) fn send_delta(&self, delta: Delta<'_>) {
        let (Delta::Text(text) | Delta::Reasoning(text)) = delta;
        if let Some(listeners) = self.run.listeners.as_ref().filter(|_| !text.is_empty()) {
            listeners.send_delta(&self.source, delta);
        }
    }

    /// Tells the listeners, unless the run is only retracing its journal.
    pub(crate) fn emit(&self, event: impl Fn(Source) -> Event) {
        if let Some(listeners) = self.run.listeners.as_ref().filter(|_| !self.run.is_retracing()) {
            listeners.send(|| event(self.source.clone()));
        }
    }

    /// Announces `attempt` and waits for its turn. The wait is not the node's time.
    pub(crate) async fn retry_after(&self, wait: Duration, attempt: u32, failure: &Failure) {
        if self.run.is_retracing() {
            return;
        }
        log::info!("node '{}' makes attempt {attempt} after: {failure}", self.node_id());
        self.emit(|source| Event::Retry { source, attempt, error: failure.to_string() });
        self.off_the_clock(Box::pin(tokio::time::sleep(wait))).await;
    }

    pub(crate) async fn off_the_clock<T>(&self, wait: impl Future<Output = T>) -> T {
        let _paused = self.clock.pause();
        wait.await
    }

    /// Lets another message have this one's place in the mailbox during `wait`.
    pub(super) async fn step_aside<T>(&self, wait: impl Future<Output = T>) -> T {
        self.slot.permit.take();
        self.slot.waits.update(|waits| waits + 1);
        let away = Away(&self.slot);
        let done = wait.await;
        drop(away);
        self.off_the_clock(self.slot.retake()).await;
        done
    }

    /// Runs `parts` at once. The run counts as waiting only when each that is left waits.
    pub(crate) async fn in_parallel<T>(
        &self,
        parts: impl ExactSizeIterator<Item = impl Future<Output = T>>,
    ) -> Vec<T> {
        let extra =
            RefCell::new(Vec::from_iter((1..parts.len()).map(|_| self.run.activity.branch())));
        join_all(parts.map(|part| part.inspect(|_| drop(extra.borrow_mut().pop())))).await
    }
}

impl Scope for Context {
    fn payload(&self) -> &Payload {
        &self.message.payload
    }

    fn metadata(&self) -> &Metadata {
        &self.message.metadata
    }

    fn missing(&self) -> &[EnvRef] {
        &self.run.lost
    }

    fn start(&self) -> &Payload {
        &self.run.input
    }

    fn context(&self) -> &Value {
        self.variables.get_or_init(|| {
            let mut context = self.run.context();
            context["nodeId"] = self.node_id().into();
            context
        })
    }

    fn node(&self, id: &str) -> Option<&Payload> {
        self.trail.payload_of(id)
    }
}
