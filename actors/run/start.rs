//! Starting a run.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::Run;
use super::attendant::{Found, keep_attending};
use super::driver::{announce, drive, lost_sight, release};
use super::launch::{History, Launch, Setup};
use super::registry::Link;
use super::relay;
use crate::actors::allowance::Allowance;
use crate::actors::error::Error;
use crate::actors::ids;
use crate::actors::listeners::Listen;
use crate::actors::runtime::{Runtime, Shared};
use crate::actors::script::{Playback, Position, Script};
use crate::actors::workflow::Workflow;
use crate::message::Payload;
use crate::report::RunReport;
use crate::store::{Created, NewRun, StoreError};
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

    /// Counts the run's model calls against a limit that it shares with other runs. A stored run
    /// stays under it, whichever process resumes it.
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
        let shared = self.open()?;
        let input = input.into();
        shared.check_size(&input).map_err(|failure| Error::Input(failure.to_string()))?;
        shared.check_resumable(workflow)?;
        let scripted = shared.scripts.as_ref().map(|s| (&s.script, s.position(&input)));
        let script = scripted.clone().map(|(script, at)| Playback::new(script.clone(), at, &[]));
        let launch = Launch {
            id: ids::fresh().into(),
            hosts: workflow.hosts(shared, script.as_ref())?,
            workflow: workflow.clone(),
            input,
            model_retries: options.model_retries,
            allowance: options.allowance.clone(),
            script,
            history: History::NotStored,
        };
        let record = record_of(shared, &launch, &options, scripted)?;

        let link = Link::default();
        let listener = link.listeners.add(options.listen);
        let stored = record.is_some();
        let unstored = (!stored).then(|| workflow.names().clone());
        shared.runs.add(launch.id.clone(), link.clone(), unstored);
        let run = Run::new(self.clone(), launch.id.clone(), listener, stored).owning();
        let Some(record) = record else {
            shared.spawn_work(async move |shared| _ = drive(&shared, &link, launch).await);
            return Ok(run);
        };
        let created = launch_stored(shared, link, launch, record).await;
        match created.map_err(|_| Error::ShutDown)? {
            Ok(Created::Owned | Created::Queued) => Ok(run),
            Ok(Created::Existing(earlier)) => {
                run.detach();
                Ok(self.join_in_place(earlier, options.listen))
            }
            Err(error) => {
                run.detach();
                Err(error.into())
            }
        }
    }

    /// Follows the stored run that a new one would have repeated.
    fn join_in_place(&self, id: String, listen: Listen) -> Run {
        let listener = self.shared().runs.follow_stored(&id, listen);
        relay::ask(self.shared(), &id);
        let joined = Run::new(self.clone(), id.into(), listener, true);
        joined.wake();
        joined
    }
}

/// What to store of a new run. A runtime without a store records, in memory, only the runs that
/// have to be found again.
fn record_of(
    shared: &Shared,
    launch: &Launch,
    options: &RunOptions,
    scripted: Option<(&Script, Position)>,
) -> Result<Option<NewRun>, Error> {
    let Launch { id, workflow, input, .. } = launch;
    let queue_key = workflow.queue_key(input)?;
    let RunOptions { tag, idempotency_key, .. } = options;
    let stored =
        shared.stores_runs || queue_key.is_some() || idempotency_key.is_some() || tag.is_some();
    Ok(stored.then(|| {
        let script = scripted.map(|(script, at)| (script.source().clone(), at));
        let allowance = launch.allowance.as_ref().map(|allowance| allowance.name().into());
        let had = workflow.outside().iter().filter(|name| name.is_set(&shared.secrets));
        let had = had.cloned().collect();
        let setup = Setup { model_retries: launch.model_retries, allowance, script, had };
        NewRun {
            id: id.to_string(),
            workflow_id: workflow.id().into(),
            definition: shared.definition_of(workflow),
            input: input.clone(),
            setup: serde_json::json!(setup).to_string(),
            group: shared.group.clone(),
            tag: tag.clone(),
            idempotency_key: idempotency_key.clone(),
            queue_key,
            started_at: Timestamp::now(),
        }
    }))
}

/// Acts on the store's answer in a task of its own, since the caller may stop waiting for it.
fn launch_stored(
    shared: &Arc<Shared>,
    link: Link,
    launch: Launch,
    record: NewRun,
) -> oneshot::Receiver<Result<Created, StoreError>> {
    let creating = shared.store.backend().create(record);
    let (confirm, confirmed) = oneshot::channel();
    let launch = Launch { history: History::New, ..launch };
    shared.spawn_work(async move |shared| {
        let shared = &shared;
        let id = launch.id.clone();
        let created = creating.await;
        let owned = created == Ok(Created::Owned);
        let queued = created == Ok(Created::Queued);
        let _ = confirm.send(created);
        let found = if owned && relay::is_better_elsewhere(shared, launch.allowance.as_ref()) {
            relay::ask(shared, &id);
            release(shared, &id).await;
            Found::Busy
        } else if owned {
            drive(shared, &link, launch).await
        } else if queued {
            drop(launch);
            relay::ask(shared, &id);
            Found::Changed
        } else {
            announce(shared, lost_sight(&id, &Error::UnknownRun(id.to_string())))
        };
        keep_attending(shared, &link, &id, found).await;
    });
    confirmed
}
