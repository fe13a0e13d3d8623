//! The threads on which nodes work. Each has a worker actor, which owns that thread's connections.
//!
//! The supervisor and the nodes' actors live on the main thread, and hand jobs to the others.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::rc::Rc;
use std::sync::Arc;

use actix::dev::channel::channel;
use actix::{Actor, Addr, Context, Handler, ResponseFuture};
use actix_rt::{ArbiterHandle, System};
use futures_util::future::join_all;

use super::job::AssignedJob;
use super::task_pool::TaskPool;
use crate::actors::effects::{
    Connections, Reset, Services, Shutdown, Subscribe, ThreadServices, messages, wakes,
};

/// The handle on a runtime's workers.
pub(crate) struct Workers {
    pub services: Arc<Services>,
    main: Addr<Worker>,
    others: Vec<Addr<Worker>>,
}

/// What an actor that hosts no node gets from the thread that it lives on.
#[derive(Clone)]
pub(crate) struct ActorThread {
    pub connections: Rc<Connections>,
    pub shutdown: Shutdown,
}

impl Workers {
    pub(crate) fn start(
        services: Arc<Services>,
        main: &ArbiterHandle,
        others: &[ArbiterHandle],
    ) -> Self {
        let start = |arbiter| Worker::start_on(arbiter, services.clone());
        Self { main: start(main), others: others.iter().map(start).collect(), services }
    }

    /// Starts an actor and puts it on the control bus. It lives on the thread of `run`, if it
    /// belongs to one, and otherwise on the main thread.
    pub(crate) fn start_actor<A: Actor<Context = Context<A>> + Handler<Reset>>(
        &self,
        run: Option<&str>,
        make: impl FnOnce(ActorThread) -> A + Send + 'static,
    ) -> Addr<A> {
        self.start_with_task_pool(run, |tasks| {
            let ThreadServices { services, connections } = &*tasks.thread;
            make(ActorThread {
                connections: connections.clone(),
                shutdown: services.shutdown.clone(),
            })
        })
    }

    /// The address can be used at once: messages wait in the mailbox until the actor runs.
    pub(super) fn start_with_task_pool<A: Actor<Context = Context<A>> + Handler<Reset>>(
        &self,
        run: Option<&str>,
        make: impl FnOnce(Rc<TaskPool>) -> A + Send + 'static,
    ) -> Addr<A> {
        // A capacity of zero means no bound. A full actix mailbox lets later messages overtake.
        let (sender, mailbox) = channel(0);
        let actor = Addr::new(sender);
        let start = |tasks| _ = Context::with_receiver(mailbox).run(make(tasks));
        let worker = run.and_then(|run| self.other_thread_for(run)).unwrap_or(&self.main);
        worker.do_send(StartActor(Box::new(start)));
        self.services.supervisor.do_send(Subscribe(actor.downgrade().recipient()));
        actor
    }

    /// The worker for a run's jobs, or `None` for the main thread. The run's id decides, so that a
    /// run which has waited in the store comes back to the MCP sessions that it had.
    pub(super) fn other_thread_for(&self, run: &str) -> Option<&Addr<Worker>> {
        if self.others.is_empty() {
            return None;
        }
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(run);
        self.others.get(hash as usize % (self.others.len() + 1))
    }

    /// Ends the MCP sessions and stdio servers of every thread.
    pub(crate) async fn close_connections(&self) {
        let workers = self.others.iter().chain([&self.main]);
        join_all(workers.map(|worker| worker.send(CloseConnections))).await;
    }

    pub(crate) fn stop_other_threads(&self) {
        self.others.iter().for_each(|worker| worker.do_send(StopThread));
    }
}

struct StartActor(Box<dyn FnOnce(Rc<TaskPool>) + Send>);
struct CloseConnections;
struct StopThread;

messages!(StartActor => (), CloseConnections => (), StopThread => ());

pub(super) struct Worker(Rc<TaskPool>);

impl Worker {
    fn start_on(arbiter: &ArbiterHandle, services: Arc<Services>) -> Addr<Self> {
        let (sender, mailbox) = channel(0);
        let worker = Addr::new(sender);
        services.supervisor.do_send(Subscribe(worker.downgrade().recipient()));
        arbiter.spawn_fn(move || {
            wakes::collect_on_this_thread();
            let connections =
                Rc::new(Connections::new(services.config.clone(), Some(services.logins.clone())));
            let tasks = TaskPool::new(ThreadServices { services, connections });
            Context::with_receiver(mailbox).run(Self(tasks));
        });
        worker
    }
}

impl Actor for Worker {
    type Context = Context<Self>;
}

impl Handler<StartActor> for Worker {
    type Result = ();

    fn handle(&mut self, StartActor(start): StartActor, _: &mut Context<Self>) {
        start(self.0.clone());
    }
}

impl Handler<AssignedJob> for Worker {
    type Result = ();

    fn handle(&mut self, job: AssignedJob, _: &mut Context<Self>) {
        self.0.start(job);
    }
}

impl Handler<Reset> for Worker {
    type Result = ();

    fn handle(&mut self, _: Reset, _: &mut Context<Self>) {
        self.0.thread.connections.mcp.reset();
    }
}

impl Handler<CloseConnections> for Worker {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: CloseConnections, _: &mut Context<Self>) -> Self::Result {
        let connections = self.0.thread.connections.clone();
        Box::pin(async move { connections.mcp.close().await })
    }
}

impl Handler<StopThread> for Worker {
    type Result = ();

    fn handle(&mut self, _: StopThread, _: &mut Context<Self>) {
        System::current().stop();
    }
}
