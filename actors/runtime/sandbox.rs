//! Running a workflow where it can change nothing: in a runtime of its own, with a store in memory.

use std::sync::Arc;

use super::{RunOptions, Runtime, RuntimeBuilder};
use crate::actors::effects::{Listen, Recording};
use crate::actors::error::Error;
use crate::actors::ids;
use crate::actors::run::Launch;
use crate::actors::script::Script;
use crate::actors::testing::{Ran, Start, Test, TestReport};
use crate::actors::workflow::Workflow;
use crate::policy::calls::CallRecord;

impl Runtime {
    /// Runs a test, with this runtime's settings, secrets, functions and node types.
    ///
    /// Its run has a store of its own in memory, so it meets no real conversation, `once` key or budget
    /// by period, and causes no notice or trace. Delays and the pauses between scripted attempts are
    /// skipped.
    ///
    /// # Errors
    ///
    /// As [`Runtime::start`], and [`Error::Load`] if the test's workflow cannot be loaded. A test
    /// that fails is a report too.
    pub async fn test(&self, test: &Test) -> Result<TestReport, Error> {
        let workflow = test.load_workflow(&self.0.catalog.loader)?;
        let ran = self.run_in_sandbox(&workflow, &test.start, &test.script, Box::new(|_| ()));
        Ok(TestReport::new(test, ran.await?))
    }

    /// Runs `workflow` until it ends or waits. `prepare` has the last word on how it is launched.
    pub(super) async fn run_in_sandbox(
        &self,
        workflow: &Workflow,
        start: &Start,
        script: &Script,
        prepare: Box<dyn FnOnce(&mut Launch) + Send>,
    ) -> Result<Ran, Error> {
        let services = self.running()?.services.clone();
        let sandbox = RuntimeBuilder::sandbox(services, self.loader(), script.clone()).start()?;
        let id = start.run_id.clone().unwrap_or_else(ids::fresh);
        // A replay has the id of its run, so its lines in the log must not pass for that run's.
        log::info!("run {id}: a sandbox starts, for a replay or a test");
        let running = async {
            let options = RunOptions::default().listen(Listen::Outcome).caller(&start.caller);
            let mut launch = sandbox.launch_of(workflow, start.input.clone(), &options)?;
            launch.environment.pinned = start.variables.clone();
            launch.is_in_a_batch = start.is_in_a_batch;
            launch.model_retries = start.model_retries;
            prepare(&mut launch);
            let (mut run, created) =
                sandbox.start_as(id.as_str().into(), workflow, launch, options)?;
            created.await?;
            let report = run.settle().await;
            let steps = sandbox.steps(run.id()).await?;
            let records = sandbox.call_records(run.id()).await?;
            let recording = Recording::new(steps, &records, &|node| workflow.server_names(node));
            Ok(Ran { report, recording: Arc::new(recording) })
        };
        let ran = self.services().shutdown.requested.run_until_cancelled(Box::pin(running)).await;
        sandbox.shutdown().await;
        log::info!("run {id}: its sandbox has ended");
        ran.unwrap_or(Err(Error::ShutDown))
    }

    pub(super) async fn call_records(&self, run: &str) -> Result<Vec<CallRecord>, Error> {
        let calls = self.engine().store().calls(run).await?;
        Ok(calls.into_iter().map(|call| call.record).collect())
    }
}
