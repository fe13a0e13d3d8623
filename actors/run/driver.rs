//! Driving a run: executing its program until it ends, stalls or is interrupted.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::time::timeout;

use super::registry::RunLink;
use super::relay::PublishGuard;
use super::{Engine, Execution, Launch, Results, Stopped};
use crate::actors::effects::{Journal, RunScope};
use crate::failure::{Failure, FailureKind, ModelFault};
use crate::memory_limit::{Share, UNCOUNTED_BYTES};
use crate::report::{RunReport, RunStatus};
use crate::store::{Awaited, StoreError};
use crate::timestamp::Timestamp;

/// A resumed run that waits for this many answers stays in memory for [`LINGER`] after each. Parking
/// it would cost a replay of the whole run for every one of them.
const MANY_QUESTIONS: usize = 16;
const LINGER: Duration = Duration::from_secs(1);

/// Why this process stops driving a run.
pub(super) enum Stop {
    Ended(Ending),
    /// Every branch of a stored run waits for this.
    Stalled(Awaited),
    /// A stored run cannot go on here just now.
    Interrupted(Failure),
}

pub(super) enum Ending {
    Success,
    Failure(Failure),
    Cancelled,
}

impl Ending {
    pub(super) fn write_into(self, report: &mut RunReport) {
        report.error_kind =
            if let Self::Failure(failure) = &self { Some(failure.kind()) } else { None };
        (report.status, report.error) = match self {
            Self::Success => (RunStatus::Success, None),
            Self::Failure(failure) => (RunStatus::Failure, Some(failure.to_string())),
            Self::Cancelled => (RunStatus::Cancelled, Some("the run was cancelled".into())),
        };
    }
}

/// Gives why the run stopped, and its usage and results. By then no node works on it any more.
pub(super) async fn drive(
    engine: &Arc<Engine>,
    link: &RunLink,
    launch: Launch,
    memory: Arc<Share>,
    is_stored: bool,
    guard: Option<&PublishGuard>,
) -> (Stop, RunReport) {
    let program = launch.program.clone();
    let hosts = launch.hosts.clone();
    let script = launch.script.clone();
    link.program.get_or_init(|| program.clone());
    let budgets = launch.budgets();
    let needed = launch.memory();
    let run_budgets = budgets.clone().unwrap_or_default();
    let run = Arc::new(launch.into_scope(engine, link, is_stored, run_budgets, memory));
    engine.registry.set_scope(&run.id, Some(run.clone()));

    let is_woken_when_due = is_stored && engine.options.resumes_unfinished;
    let execution = Execution {
        run: &run,
        child: None,
        hosts: &hosts,
        workers: &engine.workers,
        is_woken_when_due,
    };
    let mut results = Results::default();
    let mut model_denied = false;
    let stop = {
        let mut executing = pin!(async {
            budgets.map_err(Stopped::outside_nodes)?;
            run.memory.admit(needed).await;
            program.execute(&execution, &mut results).await
        });
        let stopped_by = |stopped| why_stopped(engine, link, &run, stopped);
        let stop = tokio::select! {
            biased;
            () = link.cancelled.cancelled() => Stop::Ended(Ending::Cancelled),
            () = engine.services.shutdown.requested.cancelled() => {
                stopped_by(Stopped::outside_nodes(Failure::shut_down()))
            }
            Some(()) = OptionFuture::from(guard.map(PublishGuard::ownership_lost)) => {
                stopped_by(Stopped::outside_nodes(StoreError::NotOwner.into()))
            }
            ended = &mut executing => {
                let fault = ended.as_ref().err().and_then(|stopped| stopped.failure.model_fault());
                model_denied = fault == Some(ModelFault::Denied);
                ended.map_or_else(stopped_by, |()| Stop::Ended(Ending::Success))
            }
            awaited = until_parkable(engine, &run) => Stop::Stalled(awaited),
        };
        // This has to come before the program is dropped, which nodes on other threads see at once.
        if !matches!(stop, Stop::Ended(_)) {
            run.journal.iter().for_each(Journal::suspend);
        }
        stop
    };
    // Dropping the program has cancelled its jobs. Each now closes its call, or lets it finish if it
    // acts, and settles its budget.
    run.jobs.close();
    run.jobs.wait().await;
    if run.has_shared_budgets() {
        // Whoever learns that the run has stopped then finds its spending in the store. If the
        // store fails, the ledger tries again by itself.
        drop(Box::pin(engine.services.shared_ledger.flush()).await);
    }

    let mut report = RunReport::new(&run.id, &run.names.workflow, RunStatus::Running);
    report.usage = run.spending.account.usage().await;
    if let Stop::Ended(_) = stop {
        report.results = results.sorted_by_path();
        if run.memory.bytes() > UNCOUNTED_BYTES {
            // The report outlives the run's share of memory.
            report.results.iter_mut().for_each(|result| result.payload = result.payload.compact());
        }
        report.sub_agents = run.children.reports().await;
        report.unknown_calls = run.unknown_calls();
        report.unchanged = matches!(stop, Stop::Ended(Ending::Success)) && run.is_unchanged();
        report.nodes = run.journal.as_ref().map(Journal::node_statuses).unwrap_or_default();
        report.model_denied = model_denied;
        if let Some((scripts, playback)) = engine.options.scripts.as_ref().zip(script) {
            scripts.remember(&run.input, &playback);
        }
    } else {
        engine.hold_sessions(&run);
    }
    (stop, report)
}

fn why_stopped(engine: &Engine, link: &RunLink, run: &RunScope, stopped: Stopped) -> Stop {
    let Stopped { node, failure } = stopped;
    let interrupted = failure.kind() == FailureKind::Interrupted;
    Stop::Ended(match node {
        _ if interrupted && link.cancelled.is_cancelled() => Ending::Cancelled,
        _ if interrupted && run.journal.is_some() => return Stop::Interrupted(failure),
        // A run that is not stored cannot be resumed.
        _ if interrupted && engine.is_shutting_down() => Ending::Cancelled,
        Some(node) => Ending::Failure(failure.within(format_args!("node '{node}'"))),
        None => Ending::Failure(failure),
    })
}

/// Resolves once the run can be parked, with what it waits for. If it stalls and has
/// to stay in memory, its listeners are only told that it waits.
async fn until_parkable(engine: &Engine, run: &RunScope) -> Awaited {
    let mut is_lingering = false;
    loop {
        let has_stalled_anew = if is_lingering {
            let stall = timeout(LINGER, run.activity.next_stall());
            let draining = &engine.services.shutdown.draining;
            matches!(Box::pin(draining.run_until_cancelled(stall)).await, Some(Ok(())))
        } else {
            run.activity.next_stall().await;
            true
        };
        is_lingering = has_stalled_anew && expects_more_answers(engine, run);
        let may_park = run.journal.is_some() && !is_lingering;
        if let Some(awaited) = may_park.then(|| run.activity.freeze()).flatten() {
            return awaited;
        }
        let Some(listeners) = run.listeners.as_ref().filter(|it| !it.is_empty()) else { continue };
        match Box::pin(live_report(engine, run)).await {
            Ok(report) if report.status == RunStatus::Waiting => {
                listeners.send_waiting(&report, false)
            }
            Ok(_) => {}
            Err(error) => log::warn!("run {}: {error}", run.id),
        }
    }
}

/// A process that resumes nothing unasked has come for one answer.
fn expects_more_answers(engine: &Engine, run: &RunScope) -> bool {
    engine.options.resumes_unfinished
        && run.was_resumed()
        && run.activity.question_count() >= MANY_QUESTIONS
}

/// The report of a run that is being driven.
pub(super) async fn live_report(engine: &Engine, run: &RunScope) -> Result<RunReport, StoreError> {
    let mut report = RunReport::new(&run.id, &run.names.workflow, RunStatus::Running);
    report.usage = run.spending.account.usage().await;
    report.inputs = engine.store().open_inputs(Some(&run.id), Timestamp::now()).await?;
    let Some(stall) = run.activity.stall() else { return Ok(report) };
    // If an awaited question is no longer open, its answer is on its way to the run.
    let open: HashSet<_> = report.inputs.iter().map(|input| &input.id).collect();
    let is_unanswered = stall.inputs.iter().all(|id| open.contains(id));
    // A run that is about to be parked is `WAITING` only once the store says so.
    let stays_in_memory =
        run.journal.is_none() || stall.keeps_call_open || expects_more_answers(engine, run);
    if is_unanswered && stays_in_memory {
        report.status = RunStatus::Waiting;
    }
    Ok(report)
}
