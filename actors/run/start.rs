//! Starting a run.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::Run;
use super::driver::{History, Launch, Left, Setup, drive, interrupt, keep_attending};
use super::registry::Link;
use crate::actors::account::Allowance;
use crate::actors::error::Error;
use crate::actors::ids;
use crate::actors::listeners::Listen;
use crate::actors::runtime::Runtime;
use crate::actors::script::Playback;
use crate::actors::workflow::Workflow;
use crate::message::Payload;
use crate::report::{RunReport, RunStatus};
use crate::store::{Created, NewRun};
use crate::timestamp::Timestamp;

/// The rarer choices when starting a run, for [`Runtime::start_with`].
#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    listen: Listen,
    model_retries: u32,
    allowance: Option<Allowance>,
    tag: Option<String>,
    idempotency_key: Option<String>,
}

impl RunOptions {
    /// How much the handle hears. By default: everything, streamed.
    pub fn listen(mut self, listen: Listen) -> Self {
        self.listen = listen;
        self
    }

    /// `retries` for the model nodes that do not set it.
    pub fn model_retries(mut self, retries: u32) -> Self {
        self.model_retries = retries;
        self
    }

    /// Counts the run's model calls against a limit that it shares with other runs.
    pub fn allowance(mut self, allowance: &Allowance) -> Self {
        self.allowance = Some(allowance.clone());
        self
    }

    /// A label to find the run by, with [`RunFilter::tag`](crate::RunFilter::tag).
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tag = Some(tag.into());
        self
    }

    /// If a stored run already has this key, that run is joined and no new one starts.
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.idempotency_key = Some(key.into());
        self
    }
}

impl Runtime {
    /// Starts a run. Its handle is a stream of events, and dropping it cancels the run.
    pub async fn start(
        &self,
        workflow: &Workflow,
        input: impl Into<Payload>,
    ) -> Result<Run, Error> {
        self.start_with(workflow, input, RunOptions::default()).await
    }

    /// Runs a workflow to its end, with nobody listening. A run that fails is a report too.
    pub async fn run(
        &self,
        workflow: &Workflow,
        input: impl Into<Payload>,
    ) -> Result<RunReport, Error> {
        let quiet = RunOptions::default().listen(Listen::Outcome);
        Ok(self.start_with(workflow, input, quiet).await?.finish().await)
    }

    /// As [`Runtime::start`]. With a store, the run is recorded by the time this returns.
    pub async fn start_with(
        &self,
        workflow: &Workflow,
        input: impl Into<Payload>,
        options: RunOptions,
    ) -> Result<Run, Error> {
        let (shared, input) = (self.open()?.clone(), input.into());
        shared.check_size(&input).map_err(|failure| Error::Input(failure.to_string()))?;
        let RunOptions { listen, model_retries, allowance, tag, idempotency_key } = options;
        let scripted = shared.scripts.as_ref().map(|s| (&s.script, s.position(&input)));
        let script = scripted.clone().map(|(script, at)| Playback::new(script.clone(), at, &[]));
        let (hosts, queue_key) =
            (workflow.hosts(&shared, script.as_ref())?, workflow.queue_key(&input)?);
        let stored =
            shared.stores_runs || queue_key.is_some() || idempotency_key.is_some() || tag.is_some();

        let (id, link): (Arc<str>, _) =
            (ids::fresh().into(), Link { allowance, ..Link::default() });
        shared.runs.add(id.clone(), link.clone());
        let run = Run::new(self.clone(), id.clone(), link.listeners.add(listen), stored).owning();
        let creating = stored.then(|| {
            let script = scripted.map(|(script, at)| (script.source().clone(), at));
            shared.store.backend().create(NewRun {
                id: id.to_string(),
                workflow_id: workflow.id().into(),
                definition: shared.definition_of(workflow),
                input: input.clone(),
                setup: serde_json::json!(Setup { model_retries, script }).to_string(),
                group: shared.group.clone(),
                tag,
                idempotency_key,
                queue_key,
                started_at: Timestamp::now(),
            })
        });
        let history = if stored { History::New } else { History::NotStored };
        let workflow = workflow.clone();
        let launch =
            Launch { id: id.clone(), workflow, hosts, input, model_retries, script, history };
        let (counted, (confirm, confirmed)) = (shared.work.enter(), oneshot::channel());
        // The task sees the store's answer through, even if the caller stops waiting for it.
        self.shared().spawn(async move {
            let created = match creating {
                Some(creating) => creating.await,
                None => Ok(Created::Owned),
            };
            let (owned, queued) = (created == Ok(Created::Owned), created == Ok(Created::Queued));
            let _ = confirm.send(created);
            if queued || (owned && matches!(drive(&shared, &link, launch).await, Left::Parked)) {
                Box::pin(keep_attending(&shared, &link, &id)).await;
            } else if !owned {
                interrupt(&shared, RunReport::new(&id, "", RunStatus::Running), "not started");
            }
            drop(counted);
        });
        if !stored {
            return Ok(run);
        }
        match confirmed.await.map_err(|_| Error::ShutDown)? {
            Ok(Created::Owned | Created::Queued) => Ok(run),
            Ok(Created::Existing(earlier)) => {
                run.detach();
                self.join_with(&earlier, listen).await
            }
            Err(error) => {
                run.detach();
                Err(error.into())
            }
        }
    }
}
