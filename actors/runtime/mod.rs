//! The [`Runtime`]: an application's handle on the actors.

mod builder;
mod conversations;
mod event_stream;
mod listing;
mod login;
mod node_handle;
mod questions;
mod replay;
mod retry;
mod reveal;
mod run_handle;
mod sandbox;
mod schedules;
mod shutdown;
mod spawn;
mod start;
mod traces;

use std::fmt;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

pub use self::builder::RuntimeBuilder;
pub use self::event_stream::EventStream;
pub use self::login::{LoggedIn, Login, LoginOptions};
pub use self::node_handle::{Call, NodeHandle, Streaming, TrySendError};
pub use self::questions::InputSubscription;
pub use self::replay::ReplayOptions;
pub use self::retry::RetryOptions;
pub use self::run_handle::Run;
use self::schedules::Timer;
pub use self::schedules::{ScheduleStatus, ScheduledRun};
pub use self::spawn::Spawn;
pub use self::start::RunOptions;
use super::effects::{Allowance, CountAccounts, Reset, Services};
use super::error::Error;
use super::run::{Engine, Hosts};
use super::script::Script;
use super::workflow::{Catalog, Loader, Workflow};
use crate::policy::period::Spend;
use crate::report::{RunRecord, RunReport, Step};
use crate::store::restore_texts;

/// Runs nodes and workflows. Clones share one set of actors, which stop when the last clone and
/// the last handle made from it are dropped.
///
/// It joins the caller's actix system if there is one, and otherwise owns a thread.
#[derive(Clone)]
pub struct Runtime(Arc<Owner>);

/// Only the application's handles hold this, so that dropping the last one shuts the runtime down.
struct Owner {
    engine: Arc<Engine>,
    catalog: Arc<Catalog>,
    /// Whether the application gave it one.
    has_store: bool,
    timer: Arc<Timer>,
    shutdown_done: CancellationToken,
    last_handle_dropped: CancellationToken,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.engine.services.shutdown.requested.cancel();
        self.last_handle_dropped.cancel();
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
    /// Accounts in the ledger: one for each run and spawned node that has made a call.
    pub accounts: usize,
}

impl Runtime {
    /// Sets up a runtime.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// Starts a node or an [`LlmActor`](crate::LlmActor) as an actor of its own.
    ///
    /// # Errors
    ///
    /// [`Error::Load`] if an option is wrong, or names a route or a function that the runtime lacks,
    /// and [`Error::ShutDown`] after a shutdown.
    pub fn spawn<S: Spawn>(&self, actor: S) -> Result<S::Handle, Error> {
        actor.spawn_on(self)
    }

    /// Loads workflows with this runtime's settings and node types.
    pub fn loader(&self) -> Loader {
        self.0.catalog.loader.clone()
    }

    /// Checks that this runtime has the routes and functions that `workflow` names, and starts its
    /// actors. Starting a run does this too.
    ///
    /// On SQLite or PostgreSQL, a workflow that was given a key or a custom node in Rust needs this
    /// call at start-up. Stored runs of its id then take those from it, node by node.
    ///
    /// # Errors
    ///
    /// [`Error::Load`] if a route or a function is missing, and [`Error::ShutDown`] after a shutdown.
    pub fn prepare(&self, workflow: &Workflow) -> Result<(), Error> {
        self.hosts(workflow)?;
        self.0.catalog.add_prepared(workflow);
        Ok(())
    }

    /// Sends the control message `reset` to every actor, and on PostgreSQL to those of every other
    /// process too. Ledgers are left as they are.
    ///
    /// # Errors
    ///
    /// [`Error::ShutDown`] after a shutdown, and [`Error::Store`] if other processes cannot be told.
    pub async fn reset(&self) -> Result<(), Error> {
        let engine = self.running()?;
        engine.services.supervisor.send(Reset).await.map_err(|_| Error::ShutDown)?;
        Ok(engine.reset_other_processes().await?)
    }

    /// The allowance called `name`, for [`RunOptions::allowance`].
    ///
    /// The store keeps it for good. If it is already there, what it has spent stays spent, and
    /// `max_cost` becomes the limit of all its runs.
    ///
    /// # Errors
    ///
    /// [`Error::ShutDown`] after a shutdown, and [`Error::Store`] if the store fails.
    pub async fn allowance(&self, name: &str, max_cost: f64) -> Result<Allowance, Error> {
        let allowance = self.running()?.allowances.get(name, self.services());
        // A limit that is not a number must stop everything, not nothing.
        let max_cost = if max_cost > 0.0 { max_cost } else { 0.0 };
        allowance.set_limit(Some(max_cost).filter(|max| *max < f64::MAX)).await?;
        Ok(allowance)
    }

    /// What has been spent under each budget with `per`, by every process that shares the store.
    ///
    /// # Errors
    ///
    /// [`Error::Store`] if the store fails.
    pub async fn spend(&self) -> Result<Vec<Spend>, Error> {
        Ok(self.services().shared_ledger.spend().await?)
    }

    /// Where a run stands. This does not resume it. A run that was interrupted, or whose question
    /// has expired, shows as `RUNNING` until some process resumes it.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownRun`] if there is no such run, and [`Error::Store`] if the store fails.
    pub async fn report(&self, run: &str) -> Result<RunReport, Error> {
        self.engine().report(run).await
    }

    /// A stored run, with its input and times.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownRun`] if there is no such run, and [`Error::Store`] if the store fails.
    pub async fn record(&self, run: &str) -> Result<RunRecord, Error> {
        self.engine().record(run).await
    }

    /// A stored run's journal.
    ///
    /// # Errors
    ///
    /// [`Error::Store`] if the store fails.
    pub async fn steps(&self, run: &str) -> Result<Vec<Step>, Error> {
        let store = self.engine().store();
        let mut steps = store.steps(run).await?;
        restore_texts(&mut steps, store).await?;
        Ok(steps)
    }

    /// The workflow of a stored run, as it was when the run started.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownRun`] if there is no such run, [`Error::Load`] if this process lacks what the
    /// workflow needs in order to load, and [`Error::Store`] if the store fails.
    pub async fn workflow_of(&self, run: &str) -> Result<Workflow, Error> {
        let start = self.engine().store().start_of(run).await?;
        let start = start.ok_or_else(|| Error::UnknownRun(run.into()))?;
        Ok(self.0.catalog.workflow_of(&start.definition)?)
    }

    /// What the runtime holds right now.
    pub async fn stats(&self) -> Stats {
        let services = self.services();
        let accounts = services.supervisor.send(CountAccounts).await.unwrap_or_default();
        Stats { runs: self.engine().run_count(), busy: services.shutdown.work.len(), accounts }
    }

    /// For each node of `workflow`, how many places of its mailbox are taken.
    ///
    /// # Errors
    ///
    /// As [`Runtime::prepare`].
    pub fn mailbox_depths(&self, workflow: &Workflow) -> Result<Vec<(String, usize)>, Error> {
        let hosts = self.hosts(workflow)?;
        Ok(hosts.iter().map(|host| (host.blueprint.id.to_string(), host.depth())).collect())
    }

    /// Waits until no run is being driven and no message handled. Runs that wait in a store do not
    /// count. Call it before [`Runtime::shutdown`] to let work finish.
    pub async fn idle(&self) {
        self.services().shutdown.idle().await;
    }

    /// Winds work down ahead of a [shutdown](Runtime::shutdown), and waits until it has stopped.
    ///
    /// From this call on, no run is started or resumed. A stored run goes on only until its next call
    /// that acts, and is left to be resumed from there, so that no such call is cut off.
    pub fn drain(&self) -> impl Future<Output = ()> {
        self.services().shutdown.draining.cancel();
        self.idle()
    }

    /// Whether [`Runtime::drain`] or [`Runtime::shutdown`] has been called.
    pub fn is_draining(&self) -> bool {
        self.engine().is_draining()
    }

    /// Checks that the store takes writes, as it must for a run to start.
    ///
    /// # Errors
    ///
    /// [`Error::Store`] if it does not.
    pub async fn check_store(&self) -> Result<(), Error> {
        Ok(self.engine().store().check_writable().await?)
    }

    /// Stops all work, and ends MCP sessions and stdio servers. Stored runs are left to be resumed;
    /// other runs are cancelled, and messages to spawned nodes fail.
    pub async fn shutdown(&self) {
        self.services().shutdown.requested.cancel();
        self.0.shutdown_done.cancelled().await;
    }

    fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    /// The engine, for work that must not begin once a shutdown has.
    fn running(&self) -> Result<&Arc<Engine>, Error> {
        Some(self.engine()).filter(|engine| !engine.is_shutting_down()).ok_or(Error::ShutDown)
    }

    fn services(&self) -> &Services {
        &self.engine().services
    }

    fn script(&self) -> Option<&Script> {
        self.engine().options.scripts.as_ref().map(|scripts| &scripts.script)
    }

    /// The actors of `workflow`, which are started on first use.
    fn hosts(&self, workflow: &Workflow) -> Result<Hosts, Error> {
        workflow.hosts(&self.running()?.workers, self.script())
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").finish_non_exhaustive()
    }
}
