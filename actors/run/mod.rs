//! Runs: starting one, driving it until it ends or waits, and resuming it from the store.
//!
//! [`lifecycle`] says what happens to a run next, and [`task`] carries that out.

mod backoff;
mod driver;
mod folder;
mod held_sessions;
mod launch;
mod lifecycle;
mod maintenance;
mod program;
mod registry;
mod relay;
mod sequence;
mod splits;
mod start;
mod task;
mod walk;

use std::sync::Arc;

use actix_rt::ArbiterHandle;

use self::backoff::ResumeBackoff;
use self::held_sessions::HeldSessions;
pub(crate) use self::launch::{Basis, Launch, Setup, trace_parent_in};
pub(crate) use self::program::{
    Execution, Hosts, Program, Results, Stopped, StoredPrograms, execute_child,
};
use self::registry::{Known, Registry};
pub(crate) use self::registry::{Subscription, report_of_error};
use self::relay::RelayState;
pub(crate) use self::sequence::Sequence;
pub(crate) use self::walk::walk_graph;
use super::effects::{Allowances, Listen, Services};
use super::error::Error;
use super::host::Workers;
use super::script::Scripts;
use crate::report::{RunRecord, RunReport};
use crate::store::{Backend, StoreError};
use crate::timestamp::Timestamp;

/// Drives the runs of one runtime.
pub(crate) struct Engine {
    pub services: Arc<Services>,
    pub workers: Arc<Workers>,
    pub options: EngineOptions,
    pub allowances: Allowances,
    programs: Arc<dyn StoredPrograms>,
    /// The main thread, on which every run's task lives.
    pub arbiter: ArbiterHandle,
    registry: Registry,
    backoff: ResumeBackoff,
    held_sessions: HeldSessions,
    relay: RelayState,
}

pub(crate) struct EngineOptions {
    /// Whether every run is stored. Otherwise only those are that have to be found again.
    pub stores_runs: bool,
    /// Whether a run's listeners wait while the store fails, and are not told at once.
    pub waits_for_store: bool,
    /// Whether to resume the group's unfinished runs without being asked.
    pub resumes_unfinished: bool,
    /// Whether to erase what is past its retention.
    pub prunes: bool,
    /// Processes with the same group resume each other's runs.
    pub group: String,
    pub scripts: Option<Scripts>,
}

impl Engine {
    pub(crate) fn new(
        workers: Arc<Workers>,
        programs: Arc<dyn StoredPrograms>,
        arbiter: ArbiterHandle,
        options: EngineOptions,
    ) -> Self {
        Self {
            services: workers.services.clone(),
            workers,
            options,
            allowances: Allowances::default(),
            programs,
            arbiter,
            registry: Registry::default(),
            backoff: ResumeBackoff::default(),
            held_sessions: HeldSessions::default(),
            relay: RelayState::default(),
        }
    }

    /// Listens to a run, without resuming it. `None` if neither the store nor this process has it.
    pub(crate) async fn subscribe(
        &self,
        id: &str,
        listen: Listen,
    ) -> Result<Option<Subscription>, StoreError> {
        if matches!(self.registry.known(id), Some(Known::Driven(run)) if run.journal.is_some()) {
            return Ok(Some(self.subscribe_stored(id, listen)));
        }
        Ok(match self.store().run(id, Timestamp::now()).await? {
            Some(_) => Some(self.subscribe_stored(id, listen)),
            None => self.registry.subscribe_known(id, listen),
        })
    }

    /// As [`Engine::subscribe`], for a run that is known to be in the store.
    pub(crate) fn subscribe_stored(&self, id: &str, listen: Listen) -> Subscription {
        let subscription = self.registry.subscribe_stored(id, listen);
        relay::subscribe(self, id);
        subscription
    }

    /// With `keep_report`, the run's last report is kept for a later [`Engine::subscribe`].
    pub(crate) fn unsubscribe(&self, subscription: &Subscription, keep_report: bool) {
        self.registry.unsubscribe(subscription, keep_report);
    }

    /// Stops the run if this process drives it. A stored run's cancel also has to be stored.
    pub(crate) fn cancel_here(&self, id: &str) {
        self.registry.cancel(id);
    }

    /// Tells the run's listeners again that it waits, if this process drives it and it does.
    pub(crate) fn repeat_stall(&self, id: &str) {
        self.registry.repeat_stall(id);
    }

    pub(crate) async fn report(&self, id: &str) -> Result<RunReport, Error> {
        match self.registry.known(id) {
            Some(Known::Driven(run)) => Ok(driver::live_report(self, &run).await?),
            Some(Known::Report(report)) => Ok(*report),
            None => Ok(self.record(id).await?.report),
        }
    }

    pub(crate) async fn record(&self, id: &str) -> Result<RunRecord, Error> {
        self.store().run(id, Timestamp::now()).await?.ok_or_else(|| Error::UnknownRun(id.into()))
    }

    /// How many runs this process drives or follows.
    pub(crate) fn run_count(&self) -> usize {
        self.registry.len()
    }

    /// Sends `reset` to the other processes that share the store, if it can reach them.
    pub(crate) async fn reset_other_processes(&self) -> Result<(), StoreError> {
        relay::reset_others(self).await
    }

    /// Ends every listener's stream, for when no task is left that could.
    pub(crate) fn abandon_runs(&self) {
        self.registry.abandon();
    }

    /// Runs `task` on the main thread.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.arbiter.spawn(task);
    }

    pub(crate) fn store(&self) -> &dyn Backend {
        self.services.store.backend()
    }

    /// Whether the runtime takes on no more runs. It is so during a shutdown too.
    pub(crate) fn is_draining(&self) -> bool {
        self.services.shutdown.draining.is_cancelled()
    }

    pub(crate) fn is_shutting_down(&self) -> bool {
        self.services.shutdown.is_requested()
    }
}
