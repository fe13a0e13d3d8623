//! One message on its way to a node, and what comes back.

use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{self, Poll};

use futures_util::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::node::AnyNode;
use super::{Context, Host, Output, attempts};
use crate::actors::effects::{Effects, Event, MessagePath, RunScope, ThreadServices, messages};
use crate::failure::Failure;
use crate::message::Message;
use crate::timestamp::millis;

pub(super) struct Job {
    /// Also keeps the actor alive: actix drops what is queued once the last address has gone.
    pub host: Arc<Host>,
    pub permit: OwnedSemaphorePermit,
    pub run: Arc<RunScope>,
    pub message: Message,
    pub path: MessagePath,
    pub reply: oneshot::Sender<Result<Handled, Failure>>,
    /// Counts the job in its run's `jobs`.
    pub counted: TaskTrackerToken,
}

/// A job, with the instance of the node that is to do it.
pub(super) struct AssignedJob {
    pub node: Arc<dyn AnyNode>,
    pub job: Job,
}

messages!(Job => (), AssignedJob => ());

/// What a node made of one message.
pub(crate) struct Handled {
    pub outputs: Vec<Output>,
    /// The failure that the node's policy dealt with, if there was one.
    pub failure: Option<Failure>,
}

impl Handled {
    /// What went wrong with a job, whether or not the node's policy dealt with it.
    pub(crate) fn failure_in(reply: &Result<Self, Failure>) -> Option<&Failure> {
        reply.as_ref().map_or_else(Some, |handled| handled.failure.as_ref())
    }
}

/// The reply to a job. Dropping it cancels the job.
pub(crate) struct PendingReply(pub(super) oneshot::Receiver<Result<Handled, Failure>>);

impl Future for PendingReply {
    type Output = Result<Handled, Failure>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(cx).map(|reply| reply.unwrap_or_else(|_| Err(Failure::shut_down())))
    }
}

impl AssignedJob {
    pub(super) async fn run(self, thread: &Rc<ThreadServices>) {
        let Job { host, permit, run, message, path, mut reply, counted } = self.job;
        let started = Instant::now();
        let blueprint = &host.blueprint;
        let limits = blueprint.policy.time_limits;
        let scope = run.clone();
        let effects = Effects::new(thread.clone(), run, &blueprint.id, path, limits, permit);
        let act = effects.act_in_flight();
        let mut cx = Context::new(effects, host.clone(), message);
        let shutdown = &thread.services.shutdown.requested;
        let handled = {
            let handling = pin!(attempts::handle(&*self.node, &mut cx, &host));
            let mut handling = pin!(scope.memory.clone().lend_to(handling));
            let handled = tokio::select! {
                biased;
                () = reply.closed() => None,
                () = shutdown.cancelled() => Some(Err(Failure::shut_down())),
                handled = &mut handling => Some(handled),
            };
            if let Some(cancelled) =
                scope.cancelled.as_ref().filter(|_| handled.is_none() && act.exists())
            {
                let finishing = cancelled.run_until_cancelled(act.finish(handling));
                Box::pin(shutdown.run_until_cancelled(finishing)).await;
            }
            handled
        };
        drop(scope);
        if let Some(handled) = &handled {
            let failure = Handled::failure_in(handled);
            cx.emit(|source| Event::NodeEnd {
                source,
                error: failure.map(Failure::to_string),
                duration_ms: millis(started.elapsed()),
            });
            failure.inspect(|failure| cx.effects.note_failure(failure));
            if let Some(journal) = &cx.effects.run().journal {
                journal.note_node_end(&cx.effects.source().node_id, failure);
            }
        }
        // This frees the permit, which must happen before anyone hears that the job is over.
        drop(cx);
        if let Some(handled) = handled {
            let _ = reply.send(handled);
        }
        drop(counted);
    }
}
