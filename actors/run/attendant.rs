//! Looking after a stored run: taking it over if it can go on, and telling its listeners otherwise.

use std::sync::Arc;

use super::driver::{Ending, announce, drive, finish, lost_sight, release};
use super::launch::Launch;
use super::registry::Link;
use super::relay;
use crate::actors::error::Error;
use crate::actors::runtime::Shared;
use crate::report::{RunReport, RunStatus, Step};
use crate::store::{Claim, NewRun};
use crate::timestamp::Timestamp;

/// Where a run stood when this process last had to do with it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Found {
    /// Its listeners have its last report.
    Over,
    /// It has to be looked at again at once.
    Changed,
    /// It will move on by itself, so those who follow it look often.
    Busy,
    /// It waits for a person, for the runs ahead of it or for the store.
    Resting,
}

/// Has a stored run looked at, by one task at a time.
pub(crate) fn attend(shared: &Arc<Shared>, id: Arc<str>) {
    if let Some(link) = shared.runs.begin_attending(&id) {
        shared.spawn_work(async move |shared| {
            keep_attending(&shared, &link, &id, Found::Changed).await;
        });
    }
}

pub(super) async fn keep_attending(
    shared: &Arc<Shared>,
    link: &Link,
    id: &Arc<str>,
    mut found: Found,
) {
    while found != Found::Over {
        // Shutdown makes its round of the unattended runs once, and may have passed this one by.
        let owes_a_report = shared.closing.is_raised() && !link.listeners.is_empty();
        let may_leave = found != Found::Changed && !owes_a_report;
        if may_leave && shared.runs.end_attending(id, found == Found::Resting) {
            return;
        }
        found = match Box::pin(look_at(shared, link, id)).await {
            Ok(found) => found,
            Err(Error::Store(_)) if shared.waits_for_store && !shared.closing.is_raised() => {
                Found::Resting
            }
            Err(error) => {
                shared.held_back.add(id);
                announce(shared, lost_sight(id, &error))
            }
        };
    }
}

async fn look_at(shared: &Arc<Shared>, link: &Link, id: &str) -> Result<Found, Error> {
    let claim = match shared.closing.is_raised() {
        true => Some(Claim::Resting),
        false => shared.store.backend().claim(id, Timestamp::now()).await?,
    };
    Ok(match claim.ok_or_else(|| Error::UnknownRun(id.into()))? {
        Claim::Taken { run, steps, cancel_requested } => {
            Box::pin(take_over(shared, link, *run, steps, cancel_requested)).await
        }
        Claim::Busy => Found::Busy,
        Claim::Behind(first) => {
            if !shared.held_back.holds(&first) {
                attend(shared, first.into());
            }
            Found::Busy
        }
        Claim::Resting if link.listeners.is_empty() => Found::Resting,
        Claim::Resting => tell_listeners(shared, link, id).await?,
    })
}

async fn tell_listeners(shared: &Shared, link: &Link, id: &str) -> Result<Found, Error> {
    relay::heard_out(shared, id).await;
    let record = shared.store.backend().run(id, Timestamp::now()).await?;
    let report = record.ok_or_else(|| Error::UnknownRun(id.into()))?.report;
    Ok(match report.status {
        status if status.has_ended() => announce(shared, report),
        _ if shared.closing.is_raised() => {
            announce(shared, RunReport { error: Some(Error::ShutDown.to_string()), ..report })
        }
        RunStatus::Queued | RunStatus::Waiting => {
            link.listeners.send_waiting(&report, true);
            Found::Resting
        }
        _ => Found::Busy,
    })
}

async fn take_over(
    shared: &Arc<Shared>,
    link: &Link,
    run: NewRun,
    steps: Vec<Step>,
    cancel_requested: bool,
) -> Found {
    let mut report = RunReport::new(&run.id, &run.workflow_id, RunStatus::Running);
    report.usage = steps.iter().map(|step| step.usage).sum();
    if cancel_requested {
        let _spell = relay::Spell::begin(shared, &report.run_id);
        Ending::Cancelled.write_into(&mut report);
        return finish(shared, report).await;
    }
    match Launch::resumed(shared, run, steps) {
        Ok(launch) => drive(shared, link, launch).await,
        Err(error) => {
            release(shared, &report.run_id).await;
            shared.held_back.add(&report.run_id);
            log::warn!("run {} cannot be resumed here: {error}", report.run_id);
            report.error = Some(format!("the run cannot be resumed here: {error}"));
            announce(shared, report)
        }
    }
}
