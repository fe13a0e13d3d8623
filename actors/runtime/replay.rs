//! Playing a stored run again, without acting.

use std::sync::Arc;

use serde_json::json;

use super::Runtime;
use crate::actors::effects::{Recording, ReplayedRun};
use crate::actors::error::Error;
use crate::actors::run::{Basis, Launch, Setup};
use crate::actors::script::{Playback, REAL, Script};
use crate::actors::testing::{Ran, Replay, Replayed, Start, surroundings};
use crate::actors::workflow::{Overrides, Workflow};
use crate::llm::Provider;

/// What to change for a replay, for [`Runtime::replay_with`]. By default, nothing.
#[derive(Clone, Debug, Default)]
pub struct ReplayOptions {
    workflow: Option<Workflow>,
    overrides: Overrides,
}

impl ReplayOptions {
    /// Plays the run under this version of the workflow, and not the one that it was started with.
    pub fn workflow(mut self, workflow: &Workflow) -> Self {
        self.workflow = Some(workflow.clone());
        self
    }

    /// As [`RetryOptions::model`](crate::RetryOptions::model).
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
    /// Plays a stored run again from its input, and tells what differs.
    ///
    /// Tool results, people's answers and the work of custom nodes all come from the run's journal. No
    /// server is started, and the replay stops at a call that was not recorded. A model is asked only
    /// if the run did not ask it the same. Nothing in the store changes, as with [`Runtime::test`].
    ///
    /// # Errors
    ///
    /// [`Error::UnknownRun`] if the run is not stored, [`Error::Forgotten`] if its text was erased,
    /// and otherwise as [`Runtime::start`].
    pub async fn replay(&self, run: &str) -> Result<Replay, Error> {
        self.replay_with(run, ReplayOptions::default()).await
    }

    /// As [`Runtime::replay`], with another model or another version of the workflow.
    ///
    /// # Errors
    ///
    /// As [`Runtime::replay`].
    pub async fn replay_with(&self, id: &str, options: ReplayOptions) -> Result<Replay, Error> {
        let stored = self.running()?.store().start_of(id).await?;
        let stored = stored.ok_or_else(|| Error::UnknownRun(id.into()))?;
        if Setup::is_erased(&stored.setup) {
            return Err(Error::Forgotten(id.into()));
        }
        let Setup { model_retries, batch, script, variables, retried, .. } =
            Setup::read(&stored.setup)?;
        let catalog = &self.0.catalog;
        let workflow =
            catalog.variant(&stored.definition, options.workflow.as_ref(), &options.overrides)?;
        // The newer version may be all that this process can load.
        let earlier = catalog.workflow_of(&stored.definition).unwrap_or_else(|_| workflow.clone());

        let report = self.record(id).await?.report;
        let (mut steps, mut records) = (self.steps(id).await?, self.call_records(id).await?);
        retried.into_iter().for_each(|work| work.complete(&mut steps, &mut records));
        let recording = Arc::new(Recording::new(steps, &records, &|it| earlier.server_names(it)));

        let (source, position) = script.unzip();
        let earlier_script = source.map(Script::from_json).transpose()?;
        let scripted_tools = earlier_script.as_ref().and_then(Script::listed_tools);
        let still_holds = |step: &_| workflow.asks_as(&earlier, step);
        let replayed = ReplayedRun::new(recording.clone(), scripted_tools.is_none(), &still_holds);
        let surroundings = surroundings(&recording, scripted_tools);

        // A scripted run gets a real model only if one is named.
        let replying = self.script().or(earlier_script.as_ref());
        let mut script = surroundings.clone();
        script["replies"] =
            replying.and_then(Script::written_replies).cloned().unwrap_or(REAL.into());
        script["answers"] = json!([]);
        script["realModels"] = json!(replying.map(Script::real_models));
        let script = options.overrides.apply_to_script(Script::from_json(script)?);
        let position = position.filter(|_| self.script().is_none()).unwrap_or_default();
        let playback = Playback::new(script.clone(), position, &[]);
        let substitutes = playback.substitutes();
        let prepare = Box::new(move |launch: &mut Launch| {
            launch.script = Some(playback);
            launch.basis = Some(Box::new(Basis::Replayed(replayed)));
        });
        let (input, caller) = (stored.input, stored.caller);
        let start = Start {
            input,
            caller,
            variables,
            run_id: Some(id.into()),
            is_in_a_batch: batch,
            model_retries,
        };
        let replay = self.run_in_sandbox(&workflow, &start, &script, prepare).await?;

        let services = self.services();
        Ok(Replay::new(Replayed {
            run: Ran { report, recording },
            replay,
            workflow: &workflow,
            start: &start,
            surroundings,
            substitutes,
            functions: &services.functions,
            secrets: &services.config.secrets,
        }))
    }
}
