//! One look at a schedule: noting how its last run ended, and starting the run that is due.
//!
//! A run is added in one commit with the schedule's new state, and only if nobody has changed that
//! state since it was read. So each due time gets one run, across kills and processes.

use std::sync::Arc;

use serde_json::json;

use super::state::{Skipped, Start, State};
use super::{KIND, Scheduled};
use crate::actors::effects::{Baseline, Listen};
use crate::actors::error::Error;
use crate::actors::ids;
use crate::actors::run::Basis;
use crate::actors::runtime::{RunOptions, Runtime};
use crate::actors::workflow::Schedule;
use crate::digest;
use crate::notice::Notice;
use crate::report::RunStatus;
use crate::store::{Created, Entry, StoreError, Swap, json};
use crate::timestamp::Timestamp;
use crate::workflow::schedule::ScheduleShape;

/// A schedule's state, with the stored text that a write has to find unchanged.
struct Read {
    state: State,
    stored: Option<String>,
}

impl Runtime {
    /// Returns the id of the run that it has started, if it has.
    pub(super) async fn tick(
        &self,
        scheduled: &Scheduled,
        now: Timestamp,
    ) -> Result<Option<Arc<str>>, Error> {
        let Some(schedule) = scheduled.workflow.schedule() else { return Ok(None) };
        loop {
            let mut read = self.read_state(&scheduled.key).await?;
            if let Some(added_at) = *scheduled.added_at.lock() {
                read.state.begin(&schedule.timing, added_at);
            }
            self.note_last_run(&mut read.state).await?;
            let (due, skipped) = read.state.advance(&schedule.timing, now);
            let notice = skipped.as_ref().map(|it| it.notice(scheduled.workflow.id()));
            let news = notice.as_ref().filter(|_| skipped.as_ref().is_some_and(|it| it.is_news));
            let outbox = &self.services().outbox;
            let notices = news.map(|notice| outbox.entries(notice)).unwrap_or_default();
            let started = match due {
                Some(due) => {
                    self.start_due(scheduled, schedule, due, read, notices).await?.map(Some)
                }
                None => self.write_state(scheduled, read, notices).await?.then_some(None),
            };
            // Otherwise another process got there first, and the state has to be read again.
            if let Some(started) = started {
                scheduled.added_at.lock().take();
                match news {
                    Some(notice) => outbox.announce(notice),
                    None => notice.iter().for_each(|notice| log::info!("{}", notice.headline)),
                }
                return Ok(started);
            }
        }
    }

    async fn read_state(&self, key: &str) -> Result<Read, Error> {
        let stored = self.running()?.store().entry(KIND, key).await?.map(|entry| entry.value);
        Ok(Read { state: parse_state(stored.as_deref())?, stored })
    }

    async fn note_last_run(&self, state: &mut State) -> Result<(), Error> {
        let Some(id) = state.unfinished_run() else { return Ok(()) };
        let engine = self.engine();
        match engine.store().run(id, Timestamp::now()).await? {
            None => state.last_run = None,
            Some(run) if run.report.status.has_ended() => {
                if let Some(superseded) = state.note_status(&run.report) {
                    engine.store().erase_run(&superseded).await?;
                }
            }
            // An interrupted run must not hold the schedule up for good.
            Some(run) if run.report.status == RunStatus::Running && !run.driven => {
                engine.wake(id.into())
            }
            Some(_) => {}
        }
        Ok(())
    }

    /// Whether the store now has the state.
    async fn write_state(
        &self,
        scheduled: &Scheduled,
        read: Read,
        notices: Vec<Entry>,
    ) -> Result<bool, Error> {
        if read.stored.as_deref() == Some(&json!(read.state).to_string()) {
            return Ok(true);
        }
        Ok(self.engine().store().swap(read.into_swaps(&scheduled.key, notices)).await?)
    }

    /// `None` if the state has changed since it was read.
    async fn start_due(
        &self,
        Scheduled { workflow, key, .. }: &Scheduled,
        schedule: &ScheduleShape,
        due: Timestamp,
        mut read: Read,
        notices: Vec<Entry>,
    ) -> Result<Option<Arc<str>>, Error> {
        let mut options = RunOptions::default().listen(Listen::Outcome).tag(Schedule::TAG);
        let mut launch = self.launch_of(workflow, schedule.input(due), &options)?;
        launch.is_scheduled = true;

        let is_scripted = self.script().is_some();
        let setup = json!([workflow.definition().id, workflow.pin_variables(), is_scripted]);
        let setup = digest::short(&[&setup.to_string()]);
        if let Some(rules) = &schedule.skip
            && let Some(run) = read.state.baseline(&setup, due, rules.at_least_every)
        {
            let calls = self.engine().store().calls(run).await?;
            let baseline = Baseline::new(self.steps(run).await?, &calls, rules.ignore.clone());
            launch.basis = baseline.map(|it| Box::new(Basis::Baseline(it)));
        }

        let id = ids::fresh();
        let start = Start { setup, has_baseline: launch.basis.is_some() };
        read.state.note_start(id.clone(), due, start);
        options.swaps = read.into_swaps(key, notices);
        let id = Arc::<str>::from(id);
        let (run, created) = self.start_as(id.clone(), workflow, launch, options)?;
        run.detach();
        Ok((created.await? != Created::Declined).then_some(id))
    }
}

impl Read {
    fn into_swaps(self, key: &str, notices: Vec<Entry>) -> Vec<Swap> {
        let value = json!(self.state).to_string();
        let entry = Entry { kind: KIND, key: key.into(), due_at: None, value };
        let notices = notices.into_iter().map(Swap::add);
        notices.chain([Swap::Put { entry, expected: self.stored }]).collect()
    }
}

pub(super) fn parse_state(stored: Option<&str>) -> Result<State, StoreError> {
    let unreadable =
        |error| StoreError::Storage(format!("a schedule's state cannot be read: {error}"));
    stored.map_or(Ok(State::default()), |text| json::parse(text).map_err(unreadable))
}

impl Skipped {
    fn notice(&self, workflow: &str) -> Notice {
        let mut reason = match &self.behind {
            Some(run) => format!("run {run} has not ended, and no other starts until it has"),
            None => "no process was there to start it".into(),
        };
        if self.count > 1 {
            reason += &format!(" ({} times in a row)", self.count);
        }
        Notice::schedule_skipped(workflow, self.first, self.behind.as_deref(), &reason)
    }
}
