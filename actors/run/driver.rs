//! Driving a run until it ends, waits or has to be put down, and picking stored runs up again.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::activity::Stall;
use super::program::{Results, Stopped};
use super::registry::Link;
use super::{Journal, RunState};
use crate::actors::account::Account;
use crate::actors::error::Error;
use crate::actors::runtime::Shared;
use crate::actors::script::{Playback, Position, Script};
use crate::actors::workflow::{Hosts, Workflow};
use crate::failure::{Failure, FailureKind};
use crate::message::Payload;
use crate::report::{RunReport, RunStatus, Step};
use crate::store::{Claim, NewRun, StoreError};
use crate::timestamp::Timestamp;

/// How a run was started, beside its workflow and input. It is stored with the run.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Setup {
    pub model_retries: u32,
    /// So that a scripted run never goes on with a real model.
    pub script: Option<(Value, Position)>,
}

pub(super) struct Launch {
    pub id: Arc<str>,
    pub workflow: Workflow,
    pub hosts: Hosts,
    pub input: Payload,
    pub model_retries: u32,
    pub script: Option<Playback>,
    pub history: History,
}

pub(super) enum History {
    NotStored,
    New,
    Resumed(Vec<Step>),
}

enum Stop {
    Ended(Result<(), Stopped>),
    Cancelled,
    Stalled(Stall),
}

/// What became of a run that this process has stopped driving.
pub(super) enum Left {
    /// Its listeners have its last report.
    Over,
    Parked,
}

pub(super) async fn drive(shared: &Arc<Shared>, link: &Link, launch: Launch) -> Left {
    let (workflow, hosts) = (launch.workflow.clone(), launch.hosts.clone());
    let mut run = prepare(shared, link, launch);
    let settled = run.settle_limits(hosts.iter().flat_map(|host| &host.blueprint.budgets));
    let (run, mut results) = (Arc::new(run), Results::default());
    shared.runs.set_live(&run.id, Some(run.clone()));
    let program = async {
        settled.map_err(|failure| Stopped { node: None, failure })?;
        workflow.program().run(shared, &hosts, &run, &mut results).await
    };
    let stop = tokio::select! {
        biased;
        () = link.cancelled.raised() => Stop::Cancelled,
        () = shared.closing.raised() => Stop::Ended(Err(Stopped { node: None, failure: Failure::shut_down() })),
        ended = program => Stop::Ended(ended),
        stall = stall_to_park(shared, &run) => Stop::Stalled(stall),
    };
    let stop = match stop {
        Stop::Ended(Err(stopped)) if stopped.failure.kind() == FailureKind::Interrupted => {
            let gives_up = run.journal.is_none() && shared.closing.is_raised();
            if gives_up || link.cancelled.is_raised() {
                Stop::Cancelled
            } else {
                Stop::Ended(Err(stopped))
            }
        }
        stop => stop,
    };
    let mut report = RunReport::new(&run.id, workflow.id(), RunStatus::Running);
    let mut awaited = None;
    match stop {
        Stop::Ended(Ok(())) => report.status = RunStatus::Success,
        Stop::Cancelled => mark_cancelled(&mut report),
        Stop::Stalled(stall) => awaited = Some(stall.inputs),
        Stop::Ended(Err(Stopped { node, failure })) => {
            if run.journal.is_none() || failure.kind() != FailureKind::Interrupted {
                report.status = RunStatus::Failure;
            }
            let place = node.map(|node| format!("node '{node}': ")).unwrap_or_default();
            report.error = Some(format!("{place}{failure}"));
        }
    }
    if !report.status.has_ended() {
        run.suspending.raise();
    }
    // The nodes now drop this run's work, which closes its connections and settles its account.
    run.jobs.empty().await;
    if let Some(awaited) = awaited {
        shared.runs.set_live(&run.id, None);
        return match shared.store.backend().park(&run.id, awaited).await {
            Ok(()) => Left::Parked,
            Err(error) => interrupt(shared, report, error),
        };
    }
    (report.results, report.usage) = (results.sorted_by_key(), run.account.usage().await);
    if let (Some(scripts), Some(playback)) = (&shared.scripts, &run.script) {
        scripts.remember(&run.input, playback);
    }
    let stored = run.journal.is_some();
    shared.runs.set_live(&report.run_id, None);
    drop(run);
    if stored {
        return conclude(shared, report).await;
    }
    shared.runs.end(report);
    Left::Over
}

fn prepare(shared: &Shared, link: &Link, launch: Launch) -> RunState {
    let Launch { id, workflow, input, model_retries, script, history, .. } = launch;
    let account = Account::open(&shared.supervisor, link.allowance.clone());
    let mut run =
        RunState::new(id.clone(), workflow.names().clone(), input, account, Arc::default());
    let journal = |steps| Journal::new(shared.store.clone(), id, link.cancelled.clone(), steps);
    run.journal = match history {
        History::NotStored => None,
        History::New => Some(journal(None)),
        History::Resumed(steps) => {
            for step in steps.iter().filter(|step| step.usage.calls > 0) {
                run.account.carry_over(step.agent.as_deref(), step.usage);
            }
            Some(journal(Some(steps)))
        }
    };
    (run.listeners, run.script) = (Some(link.listeners.clone()), script.map(Arc::new));
    run.model_retries = model_retries;
    run
}

/// Resolves once the run can leave memory. A stall that it has to sit out is only announced.
async fn stall_to_park(shared: &Shared, run: &RunState) -> Stall {
    loop {
        let stall = run.activity.next_stall().await;
        if run.journal.is_some() && !stall.holds_a_call {
            return stall;
        }
        let Some(listeners) = run.listeners.as_ref().filter(|l| !l.is_empty()) else { continue };
        match Box::pin(live_report(shared, run)).await {
            Ok(report) if report.status == RunStatus::Waiting => {
                listeners.send_waiting(&report, false)
            }
            Ok(_) => {}
            Err(error) => log::warn!("run {}: {error}", run.id),
        }
    }
}

pub(crate) async fn live_report(shared: &Shared, run: &RunState) -> Result<RunReport, StoreError> {
    let mut report = RunReport::new(&run.id, &run.names.workflow, RunStatus::Running);
    report.usage = run.account.usage().await;
    report.inputs = shared.store.backend().open_inputs(Some(&run.id), Timestamp::now()).await?;
    // With fewer questions open than awaited, an answer is on its way to the run.
    if run.activity.stall().is_some_and(|stall| stall.inputs.len() <= report.inputs.len()) {
        report.status = RunStatus::Waiting;
    }
    Ok(report)
}

fn mark_cancelled(report: &mut RunReport) {
    (report.status, report.error) = (RunStatus::Cancelled, Some("the run was cancelled".into()));
}

/// Ends an owned run in the store, or gives it up if it was only interrupted.
async fn conclude(shared: &Arc<Shared>, report: RunReport) -> Left {
    let store = shared.store.backend();
    if !report.status.has_ended() {
        let released = store.release(&report.run_id).await;
        released.unwrap_or_else(|error| log::warn!("run {}: {error}", report.run_id));
        shared.hold_back(&report.run_id);
        shared.runs.end(report);
        return Left::Over;
    }
    match store.finish(report.clone(), Timestamp::now()).await {
        Ok(next_in_queue) => next_in_queue.into_iter().for_each(|id| attend(shared, id.into())),
        Err(error) => return interrupt(shared, report, error),
    }
    shared.runs.end(report);
    Left::Over
}

/// Tells a stored run's listeners why this process cannot go on with it.
pub(super) fn interrupt(shared: &Shared, mut report: RunReport, cause: impl ToString) -> Left {
    (report.status, report.error) = (RunStatus::Running, Some(cause.to_string()));
    shared.hold_back(&report.run_id);
    shared.runs.end(report);
    Left::Over
}

/// Has a stored run looked at: it is driven on if it can be, and its listeners hear where it stands.
pub(crate) fn attend(shared: &Arc<Shared>, id: Arc<str>) {
    if let Some(link) = shared.runs.begin_attending(&id) {
        let (shared_by_task, counted) = (shared.clone(), shared.work.enter());
        shared.spawn(async move {
            keep_attending(&shared_by_task, &link, &id).await;
            drop(counted);
        });
    }
}

pub(super) async fn keep_attending(shared: &Arc<Shared>, link: &Link, id: &Arc<str>) {
    loop {
        match look_at(shared, link, id).await {
            Ok(Found::Left(Left::Over)) => return,
            Ok(Found::Left(Left::Parked)) if !link.listeners.is_empty() => continue,
            Ok(found) if shared.runs.end_attending(id, matches!(found, Found::Resting)) => return,
            Ok(_) => {}
            Err(error) => {
                interrupt(shared, RunReport::new(id, "", RunStatus::Running), error);
                return;
            }
        }
    }
}

enum Found {
    Left(Left),
    Busy,
    Resting,
}

async fn look_at(shared: &Arc<Shared>, link: &Link, id: &Arc<str>) -> Result<Found, Error> {
    let (store, unknown) = (shared.store.backend(), || Error::UnknownRun(id.to_string()));
    let claim = match shared.closing.is_raised() {
        true => Claim::Resting,
        false => store.claim(id, Timestamp::now()).await?.ok_or_else(unknown)?,
    };
    match claim {
        Claim::Taken { run, steps, cancel_requested } => {
            let left = Box::pin(take_over(shared, link, *run, steps, cancel_requested));
            Ok(Found::Left(left.await))
        }
        Claim::Busy => Ok(Found::Busy),
        Claim::Behind(first) => {
            attend(shared, first.into());
            Ok(Found::Busy)
        }
        Claim::Resting if link.listeners.is_empty() => Ok(Found::Resting),
        Claim::Resting => {
            let mut report = store.run(id, Timestamp::now()).await?.ok_or_else(unknown)?.report;
            if report.status.has_ended() || shared.closing.is_raised() {
                if !report.status.has_ended() {
                    report.error = Some(Error::ShutDown.to_string());
                }
                shared.runs.end(report);
                return Ok(Found::Left(Left::Over));
            }
            if report.status == RunStatus::Queued || !report.inputs.is_empty() {
                link.listeners.send_waiting(&report, true);
                return Ok(Found::Resting);
            }
            Ok(Found::Busy)
        }
    }
}

async fn take_over(
    shared: &Arc<Shared>,
    link: &Link,
    run: NewRun,
    steps: Vec<Step>,
    cancel_requested: bool,
) -> Left {
    let mut report = RunReport::new(&run.id, &run.workflow_id, RunStatus::Running);
    report.usage = steps.iter().map(|step| step.usage).sum();
    if cancel_requested {
        mark_cancelled(&mut report);
        return conclude(shared, report).await;
    }
    match relaunch(shared, run, steps) {
        Ok(launch) => drive(shared, link, launch).await,
        Err(error) => {
            report.error = Some(format!("the run cannot be resumed here: {error}"));
            conclude(shared, report).await
        }
    }
}

fn relaunch(shared: &Arc<Shared>, run: NewRun, steps: Vec<Step>) -> Result<Launch, Error> {
    let setup: Setup = serde_json::from_str(&run.setup)
        .map_err(|error| StoreError::Storage(format!("its set-up cannot be read: {error}")))?;
    let workflow = shared.workflow_of(&run.definition)?;
    let script = match (&shared.scripts, setup.script) {
        (Some(given), stored) => Some((given.script.clone(), stored.unwrap_or_default().1)),
        (None, Some((source, position))) => Some((Script::from_json(source)?, position)),
        (None, None) => None,
    };
    let script = script.map(|(script, position)| Playback::new(script, position, &steps));
    Ok(Launch {
        id: run.id.into(),
        hosts: workflow.hosts(shared, script.as_ref())?,
        workflow,
        input: run.input,
        model_retries: setup.model_retries,
        script,
        history: History::Resumed(steps),
    })
}
