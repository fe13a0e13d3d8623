//! The actor around every node.
//!
//! It does little itself. An actix mailbox has no real bound, so a semaphore in [`Host`] is the
//! bound; and an actor polls all its futures on every wake-up, so each message is handled in a task.
//! The actor owns the node: it hands out the current instance, resets it, and rebuilds it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::{Arc, Weak};

use actix::{Actor, Addr, AsyncContext, Handler};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::job::{AssignedJob, Job, PendingReply};
use super::node::AnyNode;
use super::steps::CalledNodes;
use super::task_pool::TaskPool;
use super::{Blueprint, Workers};
use crate::actors::effects::{MessagePath, Panicked, Reset, Restart, RunScope};
use crate::failure::Failure;
use crate::message::Message;

/// The handle on a node's actor. A sender needs one of its `concurrency` permits first.
pub(crate) struct Host {
    pub blueprint: Arc<Blueprint>,
    /// Weak, since a workflow keeps its hosts, and must not keep a runtime's store open.
    pub(super) workers: Weak<Workers>,
    pub(super) called: CalledNodes,
    permits: Arc<Semaphore>,
    actor: Addr<NodeActor>,
}

impl Host {
    /// Builds the node and starts its actor. `None` if the node's constructor fails.
    pub(crate) fn start(workers: &Arc<Workers>, blueprint: &Arc<Blueprint>) -> Option<Arc<Self>> {
        let node = blueprint.build()?;
        let actor = workers.start_with_task_pool(None, {
            let blueprint = blueprint.clone();
            let workers = workers.clone();
            move |tasks| NodeActor { node, blueprint, tasks, workers }
        });
        let permits = Arc::new(Semaphore::new(blueprint.policy.concurrency));
        Some(Arc::new(Self {
            blueprint: blueprint.clone(),
            workers: Arc::downgrade(workers),
            called: CalledNodes::default(),
            permits,
            actor,
        }))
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
        run: Arc<RunScope>,
        message: Message,
        path: MessagePath,
    ) -> PendingReply {
        let (reply, pending) = oneshot::channel();
        let counted = run.jobs.token();
        self.actor.do_send(Job { host: self.clone(), permit, run, message, path, reply, counted });
        PendingReply(pending)
    }

    /// What to tell the supervisor when the node has panicked.
    pub(super) fn panic_report(&self) -> Panicked {
        Panicked { node_id: self.blueprint.id.clone(), actor: self.actor.clone().recipient() }
    }
}

struct NodeActor {
    node: Arc<dyn AnyNode>,
    blueprint: Arc<Blueprint>,
    /// The tasks of the actor's own thread.
    tasks: Rc<TaskPool>,
    workers: Arc<Workers>,
}

impl Actor for NodeActor {
    type Context = actix::Context<Self>;
}

impl Handler<Job> for NodeActor {
    type Result = ();

    fn handle(&mut self, job: Job, _: &mut Self::Context) {
        let may_move = !self.blueprint.needs_one_thread;
        let worker = self.workers.other_thread_for(&job.run.id).filter(|_| may_move);
        let job = AssignedJob { node: self.node.clone(), job };
        match worker {
            Some(worker) => worker.do_send(job),
            None => self.tasks.start(job),
        }
    }
}

impl Handler<Restart> for NodeActor {
    type Result = bool;

    fn handle(&mut self, _: Restart, _: &mut Self::Context) -> bool {
        let built = catch_unwind(AssertUnwindSafe(|| self.blueprint.build()));
        built.ok().flatten().map(|node| self.node = node).is_some()
    }
}

impl Handler<Reset> for NodeActor {
    type Result = ();

    fn handle(&mut self, _: Reset, cx: &mut Self::Context) {
        if catch_unwind(AssertUnwindSafe(|| self.node.reset())).is_err() {
            let node_id = self.blueprint.id.clone();
            let report = Panicked { node_id, actor: cx.address().recipient() };
            self.workers.services.supervisor.do_send(report);
        }
    }
}
