//! Starting the runs of scheduled workflows.

#[cfg(test)]
#[cfg(feature = "sqlite")]
mod simulation;
mod state;
mod tick;
mod timer;

use std::sync::Arc;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;

pub use self::state::ScheduledRun;
use self::tick::parse_state;
pub(super) use self::timer::Timer;
use super::Runtime;
use crate::actors::error::Error;
use crate::actors::workflow::Workflow;
use crate::digest;
use crate::timestamp::Timestamp;
use crate::workflow::schedule::Timing;

/// The kind of the store's entries that hold the schedules' states.
const KIND: &str = "schedule";

/// A workflow whose runs this process starts.
struct Scheduled {
    workflow: Workflow,
    /// The key of its state in the store.
    key: Arc<str>,
    /// When it was added, until the store has been told.
    added_at: Mutex<Option<Timestamp>>,
}

impl Scheduled {
    fn new(workflow: &Workflow, now: Timestamp) -> Self {
        Self { workflow: workflow.clone(), key: key_of(workflow), added_at: Some(now).into() }
    }
}

fn key_of(workflow: &Workflow) -> Arc<str> {
    digest::short(&[&workflow.program().names().conversations]).into()
}

/// Where a schedule stands.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ScheduleStatus {
    /// The workflow that it runs.
    pub workflow_id: String,
    /// Its cron line, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
    /// Its period, such as `5m`, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub every: Option<String>,
    /// The zone of the cron line.
    pub timezone: String,
    /// When it is next due.
    pub next_at: Option<Timestamp>,
    /// The last run that any process has started for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_run: Option<ScheduledRun>,
    /// How many due times have had no run.
    pub skipped: u64,
    /// How many of its runs have failed since the last that succeeded.
    pub failures_in_a_row: u64,
}

impl Runtime {
    /// Starts a run of `workflow` whenever its `schedule` is due, until the runtime shuts down.
    /// It replaces an earlier version of the same workflow.
    ///
    /// Processes that share a store may all do this: each due time gets one run.
    ///
    /// # Errors
    ///
    /// [`Error::Input`] if the workflow has no schedule or cannot use its input, and otherwise as
    /// [`Runtime::prepare`].
    pub fn schedule(&self, workflow: &Workflow) -> Result<(), Error> {
        let now = Timestamp::now();
        let unscheduled = || Error::Input(format!("workflow '{}' has no schedule", workflow.id()));
        workflow.queue_key(&workflow.scheduled_input(now).ok_or_else(unscheduled)?, "")?;
        self.prepare(workflow)?;
        self.0.timer.add(Scheduled::new(workflow, now), self);
        Ok(())
    }

    /// Stops starting runs of `workflow`. A run that is under way goes on.
    pub fn unschedule(&self, workflow: &Workflow) {
        self.0.timer.remove(&key_of(workflow));
    }

    /// The schedules that this runtime was given, by workflow id.
    ///
    /// # Errors
    ///
    /// [`Error::Store`] if the store fails.
    pub async fn schedules(&self) -> Result<Vec<ScheduleStatus>, Error> {
        let mut all = Vec::new();
        for scheduled in self.0.timer.all() {
            all.extend(self.status_of(&scheduled).await?);
        }
        all.sort_by(|a, b| a.workflow_id.cmp(&b.workflow_id));
        Ok(all)
    }

    async fn status_of(&self, scheduled: &Scheduled) -> Result<Option<ScheduleStatus>, Error> {
        let Some(schedule) = scheduled.workflow.schedule() else { return Ok(None) };
        let store = self.engine().store();
        let now = Timestamp::now();
        let stored = store.entry(KIND, &scheduled.key).await?;
        let mut state = parse_state(stored.as_ref().map(|entry| &*entry.value))?;
        if let Some(id) = state.unfinished_run()
            && let Some(run) = store.run(id, now).await?
        {
            state.note_status(&run.report);
        }
        let (cron, every) = match &schedule.timing {
            Timing::Cron { line, .. } => (Some(line.to_string()), None),
            Timing::Every(period) => (None, Some(humantime::format_duration(*period).to_string())),
        };
        Ok(Some(ScheduleStatus {
            workflow_id: scheduled.workflow.id().into(),
            cron,
            every,
            timezone: schedule.timing.zone().to_string(),
            next_at: schedule.timing.after(now).next(),
            last_run: state.last_run,
            skipped: state.skipped,
            failures_in_a_row: state.failures_in_a_row,
        }))
    }
}
