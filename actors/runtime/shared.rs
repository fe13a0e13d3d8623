//! What all the actors of one runtime have in common.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZeroUsize;
use std::sync::Arc;

use actix::Addr;
use actix_rt::ArbiterHandle;
use futures_util::FutureExt;
use lru::LruCache;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::broadcast;

use super::allowed_hosts::AllowedHosts;
use super::held_back::HeldBack;
use crate::actors::allowance::Allowances;
use crate::actors::error::{Error, LoadError};
use crate::actors::inputs::Inputs;
use crate::actors::node::Crew;
use crate::actors::nodes::Function;
use crate::actors::observer::Observer;
use crate::actors::run::Registry;
use crate::actors::run::relay::Relaying;
use crate::actors::script::Scripts;
use crate::actors::supervisor::Supervisor;
use crate::actors::sync::{Flag, Gauge};
use crate::actors::worker::Worker;
use crate::actors::workflow::{Loader, Workflow};
use crate::client::http::Http;
use crate::client::mcp::McpPool;
use crate::failure::Failure;
use crate::policy::guards::check_payload;
use crate::policy::input::InputRequest;
use crate::policy::rate_limit::RateLimiter;
use crate::secret::Secrets;
use crate::settings::Settings;
use crate::store::{Definition, Retention, Store};
use crate::timestamp::Timestamp;

pub(super) const WORKFLOWS_KEPT: NonZeroUsize = NonZeroUsize::new(1_000).unwrap();

pub(crate) struct Shared {
    pub settings: Arc<Settings>,
    pub secrets: Secrets,
    pub hosts: AllowedHosts,
    pub loader: Loader,
    pub functions: HashMap<String, Function>,
    pub scripts: Option<Scripts>,
    pub store: Store,
    /// Whether every run is recorded. Otherwise only those that need to be are.
    pub stores_runs: bool,
    /// Whether those who follow a run sit out a failure of the store.
    pub waits_for_store: bool,
    pub observer: Option<Arc<dyn Observer>>,
    pub held_back: HeldBack,
    pub relaying: Relaying,
    pub group: String,
    pub supervisor: Addr<Supervisor>,
    pub inputs: Addr<Inputs>,
    /// The threads beside the one that the supervisor is on.
    pub workers: Vec<Addr<Worker>>,
    pub new_inputs: broadcast::Sender<InputRequest>,
    pub runs: Registry,
    pub allowances: Allowances,
    pub paces: Mutex<HashMap<&'static str, RateLimiter>>,
    /// Runs being driven, and messages to spawned nodes.
    pub work: Arc<Gauge>,
    /// The application's own tokio runtime, for its functions.
    pub application: Option<tokio::runtime::Handle>,
    pub closing: Flag,
    pub(super) closed: Flag,
    /// The application holds no handle any more.
    pub(super) abandoned: Flag,
    pub(super) arbiter: ArbiterHandle,
    /// The workflows of stored runs by definition id, so that a resumed run shares their actors.
    pub(super) workflows: Mutex<LruCache<String, Workflow>>,
    /// By id, those whose keys and custom nodes serve the runs of earlier processes.
    pub(super) prepared: Mutex<HashMap<String, Workflow>>,
}

impl Shared {
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.arbiter.spawn(task);
    }

    /// Spawns a task that counts as `work` until it ends.
    pub(crate) fn spawn_work<F: Future<Output = ()> + Send + 'static>(
        self: &Arc<Self>,
        task: impl FnOnce(Arc<Self>) -> F,
    ) {
        let counted = self.work.enter();
        self.spawn(task(self.clone()).map(|()| drop(counted)));
    }

    /// The thread for a run's jobs, or `None` for the supervisor's. It goes by the id, so that a
    /// run which has waited in the store comes back to the MCP sessions that it had.
    pub(crate) fn worker_for(&self, run: &str) -> Option<&Addr<Worker>> {
        if self.workers.is_empty() {
            return None;
        }
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(run);
        self.workers.get(hash as usize % (self.workers.len() + 1))
    }

    pub(crate) fn check_size(&self, payload: &Value) -> Result<(), Failure> {
        check_payload(&self.settings, payload).map_err(Failure::invalid)
    }

    pub(crate) fn retention(&self) -> Retention {
        let memory = &self.settings.memory;
        Retention { now: Timestamp::now(), ttl: memory.ttl, max_conversations: memory.max_sessions }
    }

    /// Refuses now what would otherwise show only after a restart.
    pub(crate) fn check_resumable(&self, workflow: &Workflow) -> Result<(), Error> {
        let is_lent =
            || workflow.was_prepared() && self.prepared.lock().contains_key(workflow.id());
        if self.store.lasts() && workflow.has_extras() && !is_lent() {
            return Err(Error::Unprepared(workflow.id().into()));
        }
        Ok(())
    }

    pub(crate) fn definition_of(&self, workflow: &Workflow) -> Arc<Definition> {
        let definition = workflow.definition();
        self.workflows.lock().get_or_insert_ref(definition.id.as_str(), || workflow.clone());
        definition
    }

    pub(crate) fn workflow_of(&self, definition: &Definition) -> Result<Workflow, LoadError> {
        if let Some(known) = self.workflows.lock().get(&definition.id) {
            return Ok(known.clone());
        }
        let workflow =
            self.loader.restore(definition, |id| self.prepared.lock().get(id).cloned())?;
        self.workflows.lock().put(definition.id.clone(), workflow.clone());
        Ok(workflow)
    }
}

/// What each actor thread has to itself: the connections.
pub(crate) struct Services {
    pub shared: Arc<Shared>,
    pub http: Http,
    pub mcp: McpPool,
    pub crew: Crew,
}

impl Services {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        let http = Http::new(shared.hosts.egress.clone());
        let mcp = McpPool::new(http.clone(), shared.settings.limits.payload_bytes);
        Self { shared, http, mcp, crew: Crew::default() }
    }
}
