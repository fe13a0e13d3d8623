//! The actor around every node, with a mailbox that is really bounded.

use std::any::Any;
use std::cell::{Cell, OnceCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use actix::dev::channel::channel;
use actix::{Actor, Addr, AsyncContext, Handler};
use futures_util::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::Instant;

use super::clock::Clock;
use super::context::Slot;
use super::{AnyNode, Blueprint, Context, Output, attempts};
use crate::actors::event::{Event, Source};
use crate::actors::run::{RunState, Trail};
use crate::actors::runtime::{Services, Shared};
use crate::actors::supervisor::{Panicked, Reset, StartHost, messages};
use crate::actors::sync::Counted;
use crate::failure::{Failure, FailureKind};
use crate::message::Message;
use crate::timestamp::millis;

/// What a node made of one message.
pub(crate) struct Handled {
    pub outputs: Vec<Output>,
    /// The failure that the node's policy dealt with, if there was one.
    pub failure: Option<Failure>,
}

/// The way to a node's actor. An actix mailbox bounds nothing, so a sender needs a permit first.
pub(crate) struct Host {
    pub blueprint: Arc<Blueprint>,
    permits: Arc<Semaphore>,
    actor: Addr<NodeHost>,
}

/// A reply on its way. Dropping it cancels the work.
pub(crate) struct Replying(oneshot::Receiver<Result<Handled, Failure>>);

impl Future for Replying {
    type Output = Result<Handled, Failure>;

    fn poll(
        mut self: std::pin::Pin<&mut Self>,
        cx: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Self::Output> {
        self.0.poll_unpin(cx).map(|reply| reply.unwrap_or_else(|_| Err(Failure::shut_down())))
    }
}

impl Host {
    pub(crate) fn start(shared: &Shared, blueprint: Arc<Blueprint>, node: Install) -> Arc<Self> {
        let (sender, mailbox) = channel(0);
        let permits = Arc::new(Semaphore::new(blueprint.policy.concurrency));
        shared.supervisor.do_send(StartHost { mailbox, blueprint: blueprint.clone(), node });
        Arc::new(Self { blueprint, permits, actor: Addr::new(sender) })
    }

    pub(crate) async fn permit(&self) -> Result<OwnedSemaphorePermit, Failure> {
        self.permits.clone().acquire_owned().await.map_err(|_| Failure::shut_down())
    }

    pub(crate) fn try_permit(&self) -> Option<OwnedSemaphorePermit> {
        self.permits.clone().try_acquire_owned().ok()
    }

    /// How many messages hold a place in the mailbox.
    pub(crate) fn depth(&self) -> usize {
        self.blueprint.policy.concurrency - self.permits.available_permits()
    }

    pub(crate) fn send(
        self: &Arc<Self>,
        permit: OwnedSemaphorePermit,
        run: Arc<RunState>,
        message: Message,
        trail: Trail,
    ) -> Replying {
        let (reply, replying) = oneshot::channel();
        let counted = run.jobs.enter();
        self.actor.do_send(Job { host: self.clone(), permit, run, message, trail, reply, counted });
        Replying(replying)
    }
}

struct Job {
    /// Actix drops what is queued when the last address goes, so each job keeps one alive.
    host: Arc<Host>,
    permit: OwnedSemaphorePermit,
    run: Arc<RunState>,
    message: Message,
    trail: Trail,
    reply: oneshot::Sender<Result<Handled, Failure>>,
    counted: Counted,
}

/// A freshly built node.
pub(crate) struct Install(pub Arc<dyn AnyNode>);

/// A job with the node that is to do it.
pub(crate) struct Assignment {
    node: Arc<dyn AnyNode>,
    job: Job,
}

messages!(Job => (), Install => (), Assignment => ());

pub(crate) struct NodeHost {
    node: Arc<dyn AnyNode>,
    blueprint: Arc<Blueprint>,
    services: Rc<Services>,
}

impl NodeHost {
    pub(crate) fn new(node: Install, blueprint: Arc<Blueprint>, services: Rc<Services>) -> Self {
        Self { node: node.0, blueprint, services }
    }
}

impl Actor for NodeHost {
    type Context = actix::Context<Self>;
}

impl Handler<Job> for NodeHost {
    type Result = ();

    fn handle(&mut self, job: Job, _: &mut Self::Context) {
        let worker = self.services.shared.worker_for(&job.run.id);
        let assignment = Assignment { node: self.node.clone(), job };
        match worker.filter(|_| !self.blueprint.starts_a_process) {
            Some(worker) => worker.do_send(assignment),
            None => assignment.start(&self.services),
        }
    }
}

impl Handler<Install> for NodeHost {
    type Result = ();

    fn handle(&mut self, Install(node): Install, _: &mut Self::Context) {
        self.node = node;
    }
}

impl Handler<Reset> for NodeHost {
    type Result = ();

    fn handle(&mut self, _: Reset, cx: &mut Self::Context) {
        if catch_unwind(AssertUnwindSafe(|| self.node.reset())).is_err() {
            let host = cx.address();
            let blueprint = self.blueprint.clone();
            self.services.shared.supervisor.do_send(Panicked { host, blueprint });
        }
    }
}

pub(super) async fn serve(Assignment { node, job }: Assignment, services: &Rc<Services>) {
    static MESSAGES: AtomicU64 = AtomicU64::new(1);
    let Job { host, permit, run, message, trail, mut reply, counted } = job;
    let blueprint = host.blueprint.clone();
    let started = Instant::now();
    let message_id = MESSAGES.fetch_add(1, Ordering::Relaxed);
    let mut cx = Context {
        source: Source { run_id: run.id.clone(), node_id: blueprint.id.clone(), message_id },
        services: services.clone(),
        run,
        blueprint,
        message,
        trail,
        attempt: 1,
        clock: Clock::start(started),
        slot: Slot::new(permit),
        unrepeatable: Cell::new(0),
        variables: OnceCell::new(),
    };
    let handled = tokio::select! {
        biased;
        () = reply.closed() => None,
        () = services.shared.closing.raised() => Some(Err(Failure::shut_down())),
        handled = attempts::handle(&*node, &mut cx, &host) => Some(handled),
    };
    if let Some(handled) = &handled {
        let failure = handled.as_ref().map_or_else(Some, |handled| handled.failure.as_ref());
        cx.emit(|source| Event::NodeEnd {
            source,
            error: failure.map(Failure::to_string),
            duration_ms: millis(started.elapsed()),
        });
    }
    if matches!(&handled, Some(Err(failure)) if failure.kind() == FailureKind::Interrupted) {
        // The run drops its other work as soon as it hears of this.
        cx.run.suspend_unless_cancelled();
    }
    // The permit is free and the books are settled before anyone hears that the job is over.
    drop(cx);
    if let Some(handled) = handled {
        let _ = reply.send(handled);
    }
    drop(counted);
}

/// Runs `work`, turning a panic into a failure and having the supervisor replace the node.
pub(super) async fn contain_panic<T>(
    work: impl Future<Output = T>,
    host: &Host,
    shared: &Shared,
) -> Result<T, Failure> {
    let cause = match AssertUnwindSafe(work).catch_unwind().await {
        Ok(done) => return Ok(done),
        Err(panic) => format!("the node panicked: {}", panic_text(&*panic)),
    };
    let panicked = Panicked { host: host.actor.clone(), blueprint: host.blueprint.clone() };
    let _ = shared.supervisor.send(panicked).await;
    Err(Failure::of(FailureKind::Panicked, cause))
}

pub(crate) fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<&str>().copied();
    text.or_else(|| panic.downcast_ref::<String>().map(String::as_str)).unwrap_or("no message")
}
