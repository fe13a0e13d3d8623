//! Going on with a run that failed, was cancelled or is paused.

use super::{Run, RunOptions, Runtime};
use crate::actors::effects::Listen;
use crate::actors::error::Error;
use crate::actors::workflow::{Overrides, Workflow};
use crate::llm::Provider;
use crate::report::{RunRecord, RunStatus, retry_key};
use crate::store::{NewRun, StoreError};

/// What to change for a retry, for [`Runtime::retry_with`]. By default, nothing.
#[derive(Clone, Debug, Default)]
pub struct RetryOptions {
    listen: Listen,
    workflow: Option<Workflow>,
    overrides: Overrides,
}

impl RetryOptions {
    /// How much the handle hears. By default: everything, streamed.
    pub fn listen(mut self, listen: Listen) -> Self {
        self.listen = listen;
        self
    }

    /// Goes on under this version of the workflow, and not the one that the run was started with.
    pub fn workflow(mut self, workflow: &Workflow) -> Self {
        self.workflow = Some(workflow.clone());
        self
    }

    /// As [`Loader::model`](crate::Loader::model). It replaces the models and the address that the
    /// workflow was loaded with.
    pub fn model(
        mut self,
        node: Option<&str>,
        provider: Provider,
        model: impl Into<String>,
    ) -> Self {
        self.overrides.add_model(node, provider, model.into());
        self
    }

    /// As [`Loader::base_url`](crate::Loader::base_url).
    pub fn base_url(mut self, url: impl Into<String>) -> Self {
        self.overrides.base_url = Some(url.into());
        self
    }
}

impl Runtime {
    /// Goes on with a stored run that failed, was cancelled or is paused, as a new run.
    ///
    /// The new run reuses the model calls, tool calls and answers that were finished, and makes the
    /// rest. A call that acts is sent a second time only if a person approves. A run has one retry:
    /// asking again joins that one, or retries it if it has failed too.
    ///
    /// # Errors
    ///
    /// [`Error::NotRetryable`] if the run has succeeded, is not over or was forgotten,
    /// [`Error::UnknownRun`] if it is not stored, and otherwise as [`Runtime::start`].
    pub async fn retry(&self, run: &str) -> Result<Run, Error> {
        self.retry_with(run, RetryOptions::default()).await
    }

    /// As [`Runtime::retry`], with another model or another version of the workflow.
    ///
    /// # Errors
    ///
    /// As [`Runtime::retry`].
    pub async fn retry_with(&self, run: &str, options: RetryOptions) -> Result<Run, Error> {
        let latest = self.latest_attempt(run).await?.report;
        let id = latest.run_id.as_str();
        let refuse = |why| Error::NotRetryable { run: id.into(), why };
        match latest.status {
            RunStatus::Failure | RunStatus::Cancelled | RunStatus::Paused => {}
            _ if id != run => return self.join_with(id, options.listen).await,
            RunStatus::Success => return Err(refuse("it has succeeded")),
            _ => return Err(refuse("it has not ended; resume or cancel it")),
        }
        // Forgetting a run erases its error with the rest of its text.
        if latest.error.is_none() {
            return Err(refuse("it was forgotten, so nothing tells what it has done"));
        }

        let store = self.running()?.store();
        let start = store.start_of(id).await?.ok_or_else(|| Error::UnknownRun(id.into()))?;
        let catalog = &self.0.catalog;
        let workflow =
            catalog.for_retry(&start.definition, options.workflow.as_ref(), &options.overrides)?;
        let mut run_options = RunOptions::default()
            .listen(options.listen)
            .caller(&start.caller)
            .idempotency_key(retry_key(id));
        run_options.tag.clone_from(&start.tag);
        let NewRun { input, setup, .. } = start;
        let mut launch = self.launch_of(&workflow, input, &run_options)?;
        launch.take_over_setup(self.engine(), &setup)?;
        if launch.has_scripted_model() && !options.overrides.is_empty() {
            return Err(refuse("its model is scripted, so another one would not be called"));
        }

        if latest.status == RunStatus::Paused {
            self.end_paused(id).await?;
        }
        let steps = self.steps(id).await?;
        let calls = store.calls(id).await?;
        launch.take_over_work(id, steps, calls, workflow.is_state_machine());
        self.start_or_join(&workflow, launch, run_options).await
    }

    /// The run `run`, or the last of the retries that went on with it.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownRun`] if there is no such run, and [`Error::Store`] if the store fails.
    pub async fn latest_attempt(&self, run: &str) -> Result<RunRecord, Error> {
        let mut id = run.to_owned();
        while let Some(retry) = self.engine().store().run_with_key(&retry_key(&id)).await? {
            id = retry;
        }
        self.record(&id).await
    }

    /// A paused run must not go on beside its retry.
    async fn end_paused(&self, run: &str) -> Result<(), Error> {
        let report = self.cancel(run).await?;
        match report.status {
            RunStatus::Failure | RunStatus::Cancelled => Ok(()),
            RunStatus::Success => {
                Err(Error::NotRetryable { run: run.into(), why: "it has succeeded" })
            }
            _ => Err(StoreError::Storage(report.error.unwrap_or_default()).into()),
        }
    }
}
