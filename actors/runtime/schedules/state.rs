//! What the store keeps of a schedule, and the rules that change it. There is no I/O here.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::report::{RunReport, RunStatus};
use crate::timestamp::Timestamp;
use crate::workflow::schedule::Timing;

/// The times that a long downtime has missed are counted only up to this number.
const MOST_MISSED_COUNTED: usize = 1_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct State {
    /// The timing that `handled_until` was counted by.
    timing: String,
    /// Every due time up to this one has been run or skipped.
    handled_until: Timestamp,
    pub last_run: Option<ScheduledRun>,
    /// Whether anyone has been told that `last_run` holds the schedule up.
    has_told_of_overlap: bool,
    pub skipped: u64,
    pub failures_in_a_row: u64,
    /// How `last_run` was started.
    last_start: Start,
    /// The last successful run that was not unchanged, and its [`Start::setup`].
    baseline: Option<(String, String)>,
    /// When the last successful run was due that reused nothing.
    last_whole_run_at: Timestamp,
    /// The one unchanged run that is kept.
    unchanged_run: Option<String>,
}

/// A run that a schedule has started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ScheduledRun {
    /// The run's id.
    pub run_id: String,
    /// The time that it was started for.
    pub due_at: Timestamp,
    /// Where it stands.
    pub status: RunStatus,
    /// Whether `skipIfUnchanged` found nothing new.
    pub unchanged: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Start {
    /// A digest of all that its model calls depend on beside their requests.
    pub setup: String,
    pub has_baseline: bool,
}

/// Due times that get no run.
#[derive(Debug, PartialEq)]
pub(super) struct Skipped {
    pub first: Timestamp,
    pub count: u64,
    /// The unfinished run that was in the way. `None` if no process was there to start one.
    pub behind: Option<String>,
    /// False if an earlier time was skipped for the same reason.
    pub is_news: bool,
}

impl State {
    /// Begins to count due times from `now`, unless they are already counted by this `timing`.
    pub(super) fn begin(&mut self, timing: &Timing, now: Timestamp) {
        let timing = timing.to_string();
        if self.timing != timing {
            self.timing = timing;
            self.handled_until = self.handled_until.max(now);
        }
    }

    /// The id of the last run, unless it is known to have ended.
    pub(super) fn unfinished_run(&self) -> Option<&str> {
        self.last_run.as_ref().filter(|run| !run.status.has_ended()).map(|run| &*run.run_id)
    }

    /// Notes where the last run stands. Returns the unchanged run that it supersedes.
    pub(super) fn note_status(&mut self, report: &RunReport) -> Option<String> {
        let run = self.last_run.as_mut()?;
        run.status = report.status;
        run.unchanged = report.unchanged;
        match report.status {
            RunStatus::Failure => self.failures_in_a_row += 1,
            RunStatus::Success => self.failures_in_a_row = 0,
            _ => {}
        }
        if report.unchanged {
            return self.unchanged_run.replace(run.run_id.clone());
        }
        if report.status == RunStatus::Success {
            self.baseline = Some((run.run_id.clone(), self.last_start.setup.clone()));
            if !self.last_start.has_baseline {
                self.last_whole_run_at = run.due_at;
            }
        }
        None
    }

    /// Takes up the due times that have come by `now`. Only the latest of them may get a run.
    pub(super) fn advance(
        &mut self,
        timing: &Timing,
        now: Timestamp,
    ) -> (Option<Timestamp>, Option<Skipped>) {
        let Some(due) = timing.latest(now).filter(|due| *due > self.handled_until) else {
            return (None, None);
        };
        let behind = self.unfinished_run().map(String::from);
        let to_run = behind.is_none().then_some(due);
        let passed = timing.after(self.handled_until).take_while(|time| *time <= due);
        let mut passed = passed.filter(|time| Some(*time) != to_run).take(MOST_MISSED_COUNTED);
        let skipped = passed.next().map(|first| Skipped {
            first,
            count: 1 + passed.count() as u64,
            is_news: behind.is_none() || !std::mem::replace(&mut self.has_told_of_overlap, true),
            behind,
        });
        self.skipped += skipped.as_ref().map_or(0, |skipped| skipped.count);
        self.handled_until = due;
        (to_run, skipped)
    }

    /// The run that the one for `due` is compared with. There is none if the workflow has changed
    /// since, or if a whole run is due.
    pub(super) fn baseline(
        &self,
        setup: &str,
        due: Timestamp,
        at_least_every: Option<Duration>,
    ) -> Option<&str> {
        let (run, its_setup) = self.baseline.as_ref()?;
        let is_overdue = at_least_every.is_some_and(|it| due.since(self.last_whole_run_at) >= it);
        (its_setup == setup && !is_overdue).then_some(run)
    }

    pub(super) fn note_start(&mut self, run_id: String, due_at: Timestamp, start: Start) {
        let status = RunStatus::Running;
        self.last_run = Some(ScheduledRun { run_id, due_at, status, unchanged: false });
        self.last_start = start;
        self.has_told_of_overlap = false;
    }
}
