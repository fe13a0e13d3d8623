//! The [`Runtime`]: an application's handle on the actors.

mod allowed_hosts;
mod builder;
mod held_back;
mod questions;
mod reveal;
mod shared;
mod upkeep;

use std::fmt;
use std::sync::Arc;

pub use self::builder::RuntimeBuilder;
pub use self::questions::InputSubscription;
pub(crate) use self::shared::{Services, Shared};
use super::error::Error;
use super::node::{Node, NodeHandle, NodeSpec, Reply};
use super::run::{Known, live_report};
use super::script::{Playback, Position};
use super::supervisor::{CountAccounts, Reset};
use super::workflow::{Loader, Workflow};
use crate::message::Message;
use crate::report::{RunRecord, RunReport, Step};
use crate::store::RunFilter;
use crate::timestamp::Timestamp;

/// Runs nodes and workflows. Clones share one set of actors, which stop when the last clone and
/// the last handle made from it are dropped.
///
/// It joins the caller's actix system if there is one, and otherwise owns a thread.
#[derive(Clone)]
pub struct Runtime(Arc<Owner>);

struct Owner(Arc<Shared>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.closing.raise();
        self.0.abandoned.raise();
    }
}

/// Something that [`Runtime::spawn`] can turn into an actor.
pub trait Spawn {
    /// How the application then talks to it.
    type Handle;

    /// Checks the options and starts the actor.
    fn spawn_on(self, runtime: &Runtime) -> Result<Self::Handle, Error>;
}

impl Spawn for NodeSpec {
    type Handle = NodeHandle<Message>;

    fn spawn_on(self, runtime: &Runtime) -> Result<Self::Handle, Error> {
        runtime.spawn_node(self)
    }
}

impl<N: Node + Clone> Spawn for N {
    type Handle = NodeHandle<Message>;

    fn spawn_on(self, runtime: &Runtime) -> Result<Self::Handle, Error> {
        runtime.spawn_node(self.into())
    }
}

/// What a runtime holds at one moment. All of it is zero when nothing is going on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Runs that are in memory or being followed.
    pub runs: usize,
    /// Runs being driven, and messages to spawned nodes being handled.
    pub busy: usize,
    /// Accounts in the ledger: one for each run, spawned node and allowance that has made a call.
    pub accounts: usize,
}

impl Runtime {
    /// Sets up a runtime.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// Starts a node or an [`LlmActor`](crate::LlmActor) as an actor of its own.
    pub fn spawn<S: Spawn>(&self, actor: S) -> Result<S::Handle, Error> {
        actor.spawn_on(self)
    }

    /// Loads workflows with this runtime's settings and node types.
    pub fn loader(&self) -> Loader {
        self.shared().loader.clone()
    }

    /// Checks that this runtime has the routes and functions that `workflow` names, and starts its
    /// actors. Starting a run does this too.
    ///
    /// On SQLite or PostgreSQL, a workflow that was given a key or a custom node in Rust needs this
    /// call at start-up. Stored runs of its id then take those from it, node by node.
    pub fn prepare(&self, workflow: &Workflow) -> Result<(), Error> {
        let shared = self.open()?;
        workflow.hosts(shared, self.playback().as_ref())?;
        workflow.mark_prepared();
        shared.prepared.lock().insert(workflow.id().into(), workflow.clone());
        Ok(())
    }

    /// Sends the control message `reset` to every actor, and on PostgreSQL to those of every other
    /// process too. Ledgers are left as they are.
    pub async fn reset(&self) -> Result<(), Error> {
        self.open()?.supervisor.send(Reset).await.map_err(|_| Error::ShutDown)?;
        Ok(super::run::relay::reset_others(self.shared()).await?)
    }

    /// Where a run stands. This never sets it going: a run that is past the deadline of its
    /// question, like one that was interrupted, is `RUNNING` until some process resumes it.
    pub async fn report(&self, run: &str) -> Result<RunReport, Error> {
        let shared = self.shared();
        match shared.runs.known(run) {
            Some(Known::Live(live)) => Ok(live_report(shared, &live).await?),
            Some(Known::Report(report)) => Ok(report),
            None => Ok(self.record(run).await?.report),
        }
    }

    /// A stored run, with its input and times.
    pub async fn record(&self, run: &str) -> Result<RunRecord, Error> {
        let record = self.shared().store.backend().run(run, Timestamp::now()).await?;
        record.ok_or_else(|| Error::UnknownRun(run.into()))
    }

    /// The stored runs that pass `filter`, newest first.
    pub async fn runs(&self, filter: RunFilter) -> Result<Vec<RunRecord>, Error> {
        Ok(self.shared().store.backend().runs(filter, Timestamp::now()).await?)
    }

    /// A stored run's journal.
    pub async fn steps(&self, run: &str) -> Result<Vec<Step>, Error> {
        Ok(self.shared().store.backend().steps(run).await?)
    }

    /// What the runtime holds right now.
    pub async fn stats(&self) -> Stats {
        let shared = self.shared();
        let accounts = shared.supervisor.send(CountAccounts).await.unwrap_or_default();
        Stats { runs: shared.runs.len(), busy: shared.work.count(), accounts }
    }

    /// For each node of `workflow`, how many places of its mailbox are taken.
    pub fn mailbox_depths(&self, workflow: &Workflow) -> Result<Vec<(String, usize)>, Error> {
        let hosts = workflow.hosts(self.open()?, self.playback().as_ref())?;
        Ok(hosts.iter().map(|host| (host.blueprint.id.to_string(), host.depth())).collect())
    }

    /// Waits until no run is being driven and no message handled. Runs that rest in a store do not
    /// count. Call it before [`Runtime::shutdown`] to let work finish.
    pub async fn idle(&self) {
        self.shared().work.empty().await;
    }

    /// Stops all work, and ends MCP sessions and stdio servers. Stored runs are left to be resumed;
    /// other runs are cancelled, and messages to spawned nodes fail.
    pub async fn shutdown(&self) {
        self.shared().closing.raise();
        self.shared().closed.raised().await;
    }

    pub(crate) fn spawn_node<R: Reply>(&self, spec: NodeSpec) -> Result<NodeHandle<R>, Error> {
        let shared = self.open()?;
        let id = spec.kind.to_lowercase();
        let alone = Workflow::builder("spawned").node(&id, spec).build_with(&shared.loader)?;
        let host = alone.hosts(shared, self.playback().as_ref())?.first().cloned();
        Ok(NodeHandle::new(self.clone(), host.ok_or(Error::ShutDown)?))
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.0
    }

    pub(crate) fn open(&self) -> Result<&Arc<Shared>, Error> {
        Some(self.shared()).filter(|shared| !shared.closing.is_raised()).ok_or(Error::ShutDown)
    }

    /// The runtime's script, from the top.
    pub(crate) fn playback(&self) -> Option<Playback> {
        let script = self.shared().scripts.as_ref()?.script.clone();
        Some(Playback::new(script, Position::default(), &[]))
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").finish_non_exhaustive()
    }
}
