//! The workflows that one runtime knows, so that it can resume their stored runs.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;

use super::{Loader, Overrides, Stored, Workflow};
use crate::actors::error::{Error, LoadError};
use crate::actors::host::Workers;
use crate::actors::run::{Hosts, Program, StoredPrograms};
use crate::actors::script::Script;
use crate::expr::Environment;
use crate::store::Definition;

const WORKFLOWS_KEPT: NonZeroUsize = NonZeroUsize::new(1_000).unwrap();

pub(crate) struct Catalog {
    pub loader: Loader,
    workers: Arc<Workers>,
    /// By the id of their definition, so that a resumed run shares the actors of other runs.
    loaded: Mutex<LruCache<String, Workflow>>,
    /// By workflow id. Stored runs get their keys and custom nodes from these.
    prepared: Mutex<HashMap<String, Workflow>>,
}

impl Catalog {
    pub(crate) fn new(loader: Loader, workers: Arc<Workers>) -> Self {
        let loaded = Mutex::new(LruCache::sparse(WORKFLOWS_KEPT));
        Self { loader, workers, loaded, prepared: Mutex::default() }
    }

    pub(crate) fn add_prepared(&self, workflow: &Workflow) {
        workflow.mark_prepared();
        self.prepared.lock().insert(workflow.id().into(), workflow.clone());
    }

    /// Refuses to start a run that could not be resumed after a restart.
    pub(crate) fn check_resumable(&self, workflow: &Workflow) -> Result<(), Error> {
        let is_prepared =
            || workflow.was_prepared() && self.prepared.lock().contains_key(workflow.id());
        if self.workers.services.store.is_durable()
            && workflow.has_in_memory_parts()
            && !is_prepared()
        {
            return Err(Error::Unprepared(workflow.id().into()));
        }
        Ok(())
    }

    /// What to store of `workflow` with a new run.
    pub(crate) fn definition_of(&self, workflow: &Workflow) -> Arc<Definition> {
        let definition = workflow.definition();
        self.loaded.lock().get_or_insert_ref(definition.id.as_str(), || workflow.clone());
        definition
    }

    /// As [`Catalog::variant`], for a retry, which may have to be resumed.
    pub(crate) fn for_retry(
        &self,
        definition: &Definition,
        newer: Option<&Workflow>,
        overrides: &Overrides,
    ) -> Result<Workflow, Error> {
        newer.map(|newer| self.check_resumable(newer)).transpose()?;
        let workflow = self.variant(definition, newer, overrides)?;
        // Its keys and custom nodes come from a workflow that was prepared.
        workflow.mark_prepared();
        Ok(workflow)
    }

    /// The workflow of a run that was started with `definition`, or else `newer`, with `overrides`.
    /// It keeps the run's names, and so its conversations and its `once` keys.
    pub(crate) fn variant(
        &self,
        definition: &Definition,
        newer: Option<&Workflow>,
        overrides: &Overrides,
    ) -> Result<Workflow, LoadError> {
        let names = Stored::read(definition)?.names;
        let workflow = newer.cloned().map_or_else(|| self.workflow_of(definition), Ok)?;
        let is_ready =
            overrides.is_empty() && workflow.0.names.conversations == names.conversations;
        if is_ready {
            return Ok(workflow);
        }
        let mut stored = Stored::read(&workflow.definition())?;
        stored.names = names;
        stored.override_with(overrides);
        self.loader.restore(stored, Some(&workflow))
    }

    fn prepared(&self, id: &str) -> Option<Workflow> {
        self.prepared.lock().get(id).cloned()
    }

    /// Lets the actors of the loaded workflows stop.
    pub(crate) fn clear(&self) {
        self.loaded.lock().clear();
    }

    pub(crate) fn workflow_of(&self, definition: &Definition) -> Result<Workflow, LoadError> {
        if let Some(known) = self.loaded.lock().get(&definition.id) {
            return Ok(known.clone());
        }
        let stored = Stored::read(definition)?;
        let prepared = self.prepared(&stored.names.workflow);
        let workflow = self.loader.restore(stored, prepared.as_ref())?;
        self.loaded.lock().put(definition.id.clone(), workflow.clone());
        Ok(workflow)
    }
}

impl StoredPrograms for Catalog {
    fn restore(
        &self,
        definition: &Definition,
        environment: &Environment,
        script: Option<&Script>,
    ) -> Result<(Arc<dyn Program>, Hosts), Error> {
        let workflow = self.workflow_of(definition)?;
        environment
            .check(|name| workflow.reads_at_load(name))
            .map_err(|error| Error::Start(error.to_string()))?;
        Ok((workflow.program(), workflow.hosts(&self.workers, script)?))
    }
}
