//! Driving a run until it ends, waits or has to be put down.

use std::collections::HashSet;
use std::fmt;
use std::pin::pin;
use std::sync::Arc;

use super::RunState;
use super::attendant::{Found, attend};
use super::launch::Launch;
use super::program::{Results, Stopped};
use super::registry::Link;
use super::relay::Spell;
use crate::actors::error::Error;
use crate::actors::runtime::Shared;
use crate::failure::{Failure, FailureKind};
use crate::report::{RunReport, RunStatus};
use crate::store::{StoreError, json};
use crate::timestamp::Timestamp;

/// Why this process stops driving a run.
enum Stop {
    Ended(Ending),
    /// All that is left of a stored run waits on these questions.
    Stalled(Vec<String>),
    /// A stored run cannot go on just now.
    Interrupted(Failure),
}

pub(super) enum Ending {
    Success,
    Failure(String),
    Cancelled,
}

impl Ending {
    pub(super) fn write_into(self, report: &mut RunReport) {
        (report.status, report.error) = match self {
            Self::Success => (RunStatus::Success, None),
            Self::Failure(error) => (RunStatus::Failure, Some(error)),
            Self::Cancelled => (RunStatus::Cancelled, Some("the run was cancelled".into())),
        };
    }
}

pub(super) async fn drive(shared: &Arc<Shared>, link: &Link, launch: Launch) -> Found {
    let workflow = launch.workflow.clone();
    let hosts = launch.hosts.clone();
    link.listeners.workflow.get_or_init(|| workflow.clone());
    let mut run = launch.into_state(shared, link);
    let settled = run.settle_limits(hosts.iter().flat_map(|host| &host.blueprint.budgets));
    let run = Arc::new(run);
    let mut results = Results::default();
    shared.runs.set_live(&run.id, Some(run.clone()));
    let spell = Spell::begin(shared, &run.id);

    let stop = {
        let mut program = pin!(async {
            settled.map_err(|failure| Stopped { node: None, failure })?;
            workflow.program().run(shared, &hosts, &run, &mut results).await
        });
        let stopped_by = |node, failure| why_stopped(shared, link, &run, Stopped { node, failure });
        let stop = tokio::select! {
            biased;
            () = link.cancelled.raised() => Stop::Ended(Ending::Cancelled),
            () = shared.closing.raised() => stopped_by(None, Failure::shut_down()),
            () = spell.lost() => stopped_by(None, StoreError::NotOwner.into()),
            ended = &mut program => match ended {
                Ok(()) => Stop::Ended(Ending::Success),
                Err(Stopped { node, failure }) => stopped_by(node, failure),
            },
            awaited = stall_to_park(shared, &run) => Stop::Stalled(awaited),
        };
        // Before the program is dropped, since nodes on other threads see that at once.
        if !matches!(stop, Stop::Ended(_)) {
            run.suspending.raise();
        }
        stop
    };
    // The nodes now drop this run's work, which closes its connections and settles its account.
    run.jobs.empty().await;
    wind_up(shared, run, stop, results).await
}

fn why_stopped(shared: &Shared, link: &Link, run: &RunState, stopped: Stopped) -> Stop {
    let Stopped { node, failure } = stopped;
    let interrupted = failure.kind() == FailureKind::Interrupted;
    Stop::Ended(match node {
        _ if interrupted && link.cancelled.is_raised() => Ending::Cancelled,
        _ if interrupted && run.journal.is_some() => return Stop::Interrupted(failure),
        _ if interrupted && shared.closing.is_raised() => Ending::Cancelled,
        Some(node) => Ending::Failure(format!("node '{node}': {failure}")),
        None => Ending::Failure(failure.to_string()),
    })
}

async fn wind_up(shared: &Arc<Shared>, run: Arc<RunState>, stop: Stop, results: Results) -> Found {
    let mut report = RunReport::new(&run.id, &run.names.workflow, RunStatus::Running);
    report.usage = run.account.usage().await;
    if let (Stop::Ended(_), Some(scripts), Some(playback)) = (&stop, &shared.scripts, &run.script) {
        scripts.remember(&run.input, playback);
    }
    let stored = run.journal.is_some();
    drop(run);
    match stop {
        Stop::Stalled(awaited) => park(shared, report, awaited).await,
        Stop::Interrupted(failure) => {
            release(shared, &report.run_id).await;
            interrupt(shared, report, failure)
        }
        Stop::Ended(ending) => {
            ending.write_into(&mut report);
            report.results = results.sorted_by_key();
            if stored { finish(shared, report).await } else { announce_end(shared, report) }
        }
    }
}

/// Resolves once the run can leave memory. A stall that it has to sit out is only announced.
async fn stall_to_park(shared: &Shared, run: &RunState) -> Vec<String> {
    loop {
        run.activity.next_stall().await;
        if let Some(awaited) = run.journal.as_ref().and_then(|_| run.activity.freeze()) {
            return awaited;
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

/// The report of a run in memory. One that can be parked is `WAITING` only once the store says so.
pub(crate) async fn live_report(shared: &Shared, run: &RunState) -> Result<RunReport, StoreError> {
    let mut report = RunReport::new(&run.id, &run.names.workflow, RunStatus::Running);
    report.usage = run.account.usage().await;
    report.inputs = shared.store.backend().open_inputs(Some(&run.id), Timestamp::now()).await?;
    let open: HashSet<_> = report.inputs.iter().map(|input| &input.id).collect();
    // If an awaited question is no longer open, its answer is on its way to the run.
    let waits = run.activity.stall().is_some_and(|at| at.inputs.iter().all(|id| open.contains(id)));
    if waits && !run.can_park() {
        report.status = RunStatus::Waiting;
    }
    Ok(report)
}

async fn park(shared: &Shared, report: RunReport, awaited: Vec<String>) -> Found {
    shared.runs.set_live(&report.run_id, None);
    match shared.store.backend().park(&report.run_id, awaited).await {
        // An answer or a cancel may have come from a process that found the run still owned.
        Ok(()) => Found::Changed,
        Err(error) => interrupt(shared, report, error),
    }
}

/// Ends an owned run. Nobody hears of its end before the store has it.
pub(super) async fn finish(shared: &Arc<Shared>, mut report: RunReport) -> Found {
    if !report.results.iter().all(json::can_hold) {
        report.results.clear();
        let error = format!("the store cannot hold a result that {}", json::UNREADABLE);
        Ending::Failure(error).write_into(&mut report);
    }
    match shared.store.backend().finish(report.clone(), Timestamp::now()).await {
        Ok(next_in_queue) => {
            next_in_queue.into_iter().for_each(|next| attend(shared, next.into()));
            announce_end(shared, report)
        }
        Err(error) => interrupt(shared, report, error),
    }
}

/// Gives up an owned run as it is. If the store fails now, it sees to that once it can.
pub(super) async fn release(shared: &Shared, id: &str) {
    let released = shared.store.backend().release(id).await;
    released.unwrap_or_else(|error| log::debug!("run {id} is not given up yet: {error}"));
}

/// Puts down a run that this process no longer owns, and that only a shutdown or the store stopped.
fn interrupt(shared: &Shared, report: RunReport, cause: impl fmt::Display) -> Found {
    if shared.closing.is_raised() {
        return announce(shared, interrupted(report, cause));
    }
    log::warn!("run {} was interrupted: {cause}", report.run_id);
    shared.runs.set_live(&report.run_id, None);
    shared.held_back.add(&report.run_id);
    if shared.waits_for_store {
        Found::Resting
    } else {
        announce(shared, interrupted(report, cause))
    }
}

fn interrupted(report: RunReport, cause: impl fmt::Display) -> RunReport {
    let error = Some(format!("the run was interrupted and can be resumed: {cause}"));
    RunReport { status: RunStatus::Running, error, results: Vec::new(), ..report }
}

/// The last report of a run about which nothing is known but `error`.
pub(super) fn lost_sight(id: &str, error: &Error) -> RunReport {
    RunReport { error: Some(error.to_string()), ..RunReport::new(id, "", RunStatus::Running) }
}

fn announce_end(shared: &Shared, report: RunReport) -> Found {
    shared.observer.iter().for_each(|observer| observer.run_ended(&report));
    announce(shared, report)
}

/// Gives the run's listeners their last report.
pub(super) fn announce(shared: &Shared, report: RunReport) -> Found {
    shared.runs.end(report);
    Found::Over
}
