//! Starting a run.

use std::sync::Arc;

use super::conversations::check_caller;
use super::{Run, Runtime};
use crate::actors::effects::{Allowance, Listen};
use crate::actors::error::Error;
use crate::actors::ids;
use crate::actors::run::Launch;
use crate::actors::workflow::Workflow;
use crate::expr::{EnvRef, Environment};
use crate::message::Payload;
use crate::report::RunReport;
use crate::store::{Created, NewRun, Swap};
use crate::timestamp::Timestamp;
use crate::trace_context::TraceContext;

/// The rarer choices when starting a run, for [`Runtime::start_with`].
#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    listen: Listen,
    caller: String,
    model_retries: u32,
    is_in_a_batch: bool,
    trace_parent: Option<Box<TraceContext>>,
    allowance: Option<Allowance>,
    pub(super) tag: Option<String>,
    idempotency_key: Option<String>,
    /// See [`NewRun::swaps`].
    pub(super) swaps: Vec<Swap>,
}

impl RunOptions {
    /// How much the handle hears. By default: everything, streamed.
    pub fn listen(mut self, listen: Listen) -> Self {
        self.listen = listen;
        self
    }

    /// Who the run acts for. Each caller has conversations of its own, and `${context.caller}` is this
    /// name. Runs without one share the operators' conversations.
    pub fn caller(mut self, name: impl Into<String>) -> Self {
        self.caller = name.into();
        self
    }

    /// `retries` for the model nodes that do not set it, where that is more than their default.
    pub fn model_retries(mut self, retries: u32) -> Self {
        self.model_retries = retries;
        self
    }

    /// Says that the run is one of many of its workflow. The start that their prompts share is then
    /// cached, and one call writes it before the others are sent. A call that a provider refuses as one
    /// too many waits and is made again, without using up its `retries`.
    pub fn in_batch(mut self) -> Self {
        self.is_in_a_batch = true;
        self
    }

    /// Counts the run's model calls against a limit that it shares with other runs. A stored run
    /// stays under it, whichever process resumes it.
    pub fn allowance(mut self, allowance: &Allowance) -> Self {
        self.allowance = Some(allowance.clone());
        self
    }

    /// Puts the run's trace under this span, and passes that trace on to MCP servers.
    pub fn trace_parent(mut self, parent: TraceContext) -> Self {
        self.trace_parent = Some(Box::new(parent));
        self
    }

    /// A label to find the run by, with [`RunFilter::tag`](crate::RunFilter::tag).
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tag = Some(tag.into());
        self
    }

    /// If a stored run already has this key, that run is joined and no new one starts. It must have
    /// the same workflow, input and caller, or the start fails with [`Error::KeyReused`].
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.idempotency_key = Some(key.into());
        self
    }
}

impl Runtime {
    /// Starts a run. Its handle is a stream of events. [`Run`] says what dropping it does.
    ///
    /// # Errors
    ///
    /// - [`Error::Input`] if the input is too large, breaks `inputSchema` or lacks what `queueBy` reads,
    ///   or the caller's name is not valid.
    /// - [`Error::Load`] if the workflow names a route or a function that the runtime lacks.
    /// - [`Error::Unprepared`] if it needs [`Runtime::prepare`] first.
    /// - [`Error::Store`] if the run cannot be stored, and [`Error::ShutDown`] after a shutdown.
    pub async fn start(
        &self,
        workflow: &Workflow,
        input: impl Into<Payload>,
    ) -> Result<Run, Error> {
        self.start_with(workflow, input, RunOptions::default()).await
    }

    /// Runs a workflow to its end, with nobody listening. A run that fails is a report too.
    ///
    /// # Errors
    ///
    /// As [`Runtime::start`].
    pub async fn run(
        &self,
        workflow: &Workflow,
        input: impl Into<Payload>,
    ) -> Result<RunReport, Error> {
        let quiet = RunOptions::default().listen(Listen::Outcome);
        Ok(self.start_with(workflow, input, quiet).await?.finish().await)
    }

    /// As [`Runtime::start`]. With a store, the run is recorded by the time this returns.
    ///
    /// # Errors
    ///
    /// As [`Runtime::start`], and [`Error::KeyReused`] if another run has its idempotency key.
    pub async fn start_with(
        &self,
        workflow: &Workflow,
        input: impl Into<Payload>,
        options: RunOptions,
    ) -> Result<Run, Error> {
        let launch = self.launch_of(workflow, input.into(), &options)?;
        self.start_or_join(workflow, launch, options).await
    }

    /// Checks that a run of `workflow` can start on `input`.
    pub(super) fn launch_of(
        &self,
        workflow: &Workflow,
        input: Payload,
        options: &RunOptions,
    ) -> Result<Launch, Error> {
        if self.is_draining() {
            return Err(Error::ShutDown);
        }
        let engine = self.engine();
        let size = input.size().check(&engine.services.config.settings);
        size.map_err(|over| Error::Input(format!("The payload {over}")))?;
        workflow.check_input(&input)?;
        check_caller(&options.caller)?;
        self.0.catalog.check_resumable(workflow)?;
        Ok(Launch {
            program: workflow.program(),
            hosts: self.hosts(workflow)?,
            script: engine.options.scripts.as_ref().map(|scripts| scripts.playback(&input)),
            input,
            caller: options.caller.clone(),
            tag: options.tag.clone(),
            environment: Environment::default(),
            model_retries: options.model_retries,
            is_in_a_batch: options.is_in_a_batch,
            trace_parent: options.trace_parent.clone(),
            allowance: options.allowance.clone(),
            is_scheduled: false,
            basis: None,
            progress: None,
        })
    }

    pub(super) async fn start_or_join(
        &self,
        workflow: &Workflow,
        launch: Launch,
        options: RunOptions,
    ) -> Result<Run, Error> {
        let listen = options.listen;
        let input = launch.input.clone();
        let caller = options.caller.clone();
        // A retry's key names the run that it goes on with, whatever its workflow is now called.
        let is_a_retry = launch.basis.is_some();
        let (run, created) = self.start_as(ids::fresh().into(), workflow, launch, options)?;
        match created.await {
            Ok(Created::Existing(earlier)) => {
                run.detach();
                if !is_a_retry {
                    let record = Box::pin(self.record(&earlier)).await?;
                    if !record.was_started_with(workflow.id(), &input, &caller) {
                        return Err(Error::KeyReused(earlier));
                    }
                }
                let subscription = self.engine().subscribe_stored(&earlier, listen);
                Ok(Run::new(self.clone(), subscription).catch_up())
            }
            Ok(_) => Ok(run),
            Err(error) => {
                run.detach();
                Err(error)
            }
        }
    }

    /// Starts the run `id`. The future says whether the store has added it. The handle exists before
    /// that, so that a caller who gives up drops it.
    pub(super) fn start_as(
        &self,
        id: Arc<str>,
        workflow: &Workflow,
        mut launch: Launch,
        options: RunOptions,
    ) -> Result<(Run, impl Future<Output = Result<Created, Error>> + use<>), Error> {
        let listen = options.listen;
        let record = self.record_of(&id, workflow, &mut launch, options)?;
        let (subscription, created) = self.running()?.start(id, launch, record, listen);
        let run = Run::new(self.clone(), subscription);
        Ok((if self.0.has_store { run } else { run.cancel_on_drop() }, created))
    }

    /// The id of the stored run that was started with this [key](RunOptions::idempotency_key).
    ///
    /// # Errors
    ///
    /// [`Error::Store`] if the store fails.
    pub async fn run_with_key(&self, key: &str) -> Result<Option<String>, Error> {
        Ok(self.engine().store().run_with_key(key).await?)
    }

    /// What to store of a new run. A runtime that was given no store keeps, in memory, only the runs
    /// that have to be found again: by their queue, their key or their tag.
    fn record_of(
        &self,
        id: &str,
        workflow: &Workflow,
        launch: &mut Launch,
        options: RunOptions,
    ) -> Result<Option<NewRun>, Error> {
        let engine = self.engine();
        let queue_key = workflow.queue_key(&launch.input, &launch.caller)?;
        let RunOptions { tag, idempotency_key, swaps, .. } = options;
        let needs_lookup = queue_key.is_some() || idempotency_key.is_some() || tag.is_some();
        Ok((engine.options.stores_runs || needs_lookup).then(|| {
            let secrets = &engine.services.config.secrets;
            // A replay or a test brings values of its own.
            let given = std::mem::replace(&mut launch.environment.pinned, workflow.pin_variables());
            launch.environment.pinned.extend(given);
            let is_pinned = |name: &EnvRef| matches!(name, EnvRef::Env(it) if launch.environment.pinned.contains_key(it));
            let set_at_start = workflow.env_refs().iter().filter(|name| !is_pinned(name) && name.is_set(secrets));
            let mut conversations = workflow.conversations(&launch.input, &launch.caller);
            conversations.extend(launch.inherited_conversations());
            let substitutes = launch.substitutes();
            let conversations = conversations.into_iter().map(|it| substitutes.conversation(it)).collect();
            NewRun {
                id: id.into(),
                workflow_id: workflow.id().into(),
                definition: self.0.catalog.definition_of(workflow),
                input: launch.input.clone(),
                setup: launch.setup(engine, set_at_start.cloned().collect()),
                group: engine.options.group.clone(),
                caller: launch.caller.clone(),
                tag,
                idempotency_key,
                queue_key,
                started_at: Timestamp::now(),
                conversations,
                retention: Some(engine.services.config.settings.store.retention),
                swaps,
            }
        }))
    }
}
