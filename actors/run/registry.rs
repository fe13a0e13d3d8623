//! The runs that this process drives or follows.

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use foldhash::HashMap;
use lru::LruCache;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Program;
use super::lifecycle::Idle;
use crate::actors::effects::{Listen, Listener, Listeners, RunScope, WorkflowNames};
use crate::actors::error::Error;
use crate::report::{RunReport, RunStatus};

const DETACHED_REPORTS_KEPT: NonZeroUsize = NonZeroUsize::new(1_000).unwrap();

pub(super) struct Registry(Mutex<Runs>);

struct Runs {
    entries: HashMap<Arc<str>, RunEntry>,
    /// The last reports of detached runs that no store has.
    ended: LruCache<String, RunReport>,
}

struct RunEntry {
    link: Arc<RunLink>,
    task: TaskStatus,
    /// Set while this process drives the run.
    scope: Option<Arc<RunScope>>,
    /// Whether its last report goes into [`Runs::ended`].
    keep_report: bool,
    /// The names of its workflow, if the run is not stored.
    unstored: Option<Arc<WorkflowNames>>,
}

/// Whether a [task](super::task) is at work on a run.
#[derive(Clone, Copy, PartialEq)]
enum TaskStatus {
    /// None has been since this moment, or ever.
    None(Idle, Option<Instant>),
    Running,
    /// The run was woken meanwhile, so the task has to look at it again before it ends.
    Woken,
}

/// What connects a run to its handles. Unlike its scope, this lasts while the run is parked.
pub(super) struct RunLink {
    pub id: Arc<str>,
    pub listeners: Arc<Listeners>,
    pub cancelled: CancellationToken,
    /// Set once this process has driven the run.
    pub program: OnceLock<Arc<dyn Program>>,
}

/// One handle's hold on a run.
pub(crate) struct Subscription {
    pub listener: Listener,
    pub is_stored: bool,
    pub(super) link: Arc<RunLink>,
}

/// What this process knows of a run without asking the store.
pub(super) enum Known {
    Driven(Arc<RunScope>),
    Report(Box<RunReport>),
}

impl Default for Registry {
    fn default() -> Self {
        let ended = LruCache::sparse(DETACHED_REPORTS_KEPT);
        Self(Mutex::new(Runs { entries: HashMap::default(), ended }))
    }
}

impl Registry {
    /// Adds a new run, whose task the caller starts.
    pub(super) fn add(
        &self,
        id: Arc<str>,
        listen: Listen,
        unstored: Option<Arc<WorkflowNames>>,
    ) -> Subscription {
        let entry = RunEntry::new(id.clone(), Listeners::of_new_run());
        let entry = RunEntry { task: TaskStatus::Running, unstored, ..entry };
        let subscription = entry.subscribe(listen);
        self.0.lock().entries.insert(id, entry);
        subscription
    }

    /// Listens to a run that this process drives, follows or has the last report of.
    pub(super) fn subscribe_known(&self, id: &str, listen: Listen) -> Option<Subscription> {
        let mut runs = self.0.lock();
        if let Some(entry) = runs.entries.get(id) {
            return Some(entry.subscribe(listen));
        }
        let report = runs.ended.get(id)?;
        let subscription = RunEntry::new(id.into(), Listeners::default()).subscribe(listen);
        subscription.link.listeners.close(report);
        Some(Subscription { is_stored: false, ..subscription })
    }

    /// Listens to a run that is in the store. Nothing is heard until the run is woken.
    pub(super) fn subscribe_stored(&self, id: &str, listen: Listen) -> Subscription {
        self.0.lock().entry(&id.into()).subscribe(listen)
    }

    pub(super) fn unsubscribe(&self, subscription: &Subscription, keep_report: bool) {
        let id = &*subscription.link.id;
        let mut runs = self.0.lock();
        if let Some(report) = subscription.listener.leave().filter(|_| keep_report) {
            runs.ended.put(id.into(), report);
        }
        let Some(entry) = runs.entries.get_mut(id) else { return };
        entry.keep_report |= keep_report;
        if entry.is_unused() {
            runs.entries.remove(id);
        }
    }

    /// `None` if the run has a task already. That task is then told that the run was woken.
    pub(super) fn begin_task(&self, id: &Arc<str>) -> Option<Arc<RunLink>> {
        let mut runs = self.0.lock();
        let entry = runs.entry(id);
        let is_idle = matches!(entry.task, TaskStatus::None(..));
        entry.task = if is_idle { TaskStatus::Running } else { TaskStatus::Woken };
        is_idle.then(|| entry.link.clone())
    }

    /// Whether the run's task may end. It may not if the run has been woken since the last call.
    pub(super) fn end_task(&self, id: &str, why: Idle) -> bool {
        let mut runs = self.0.lock();
        let Some(entry) = runs.entries.get_mut(id) else { return true };
        let may_end = entry.task != TaskStatus::Woken;
        entry.task =
            if may_end { TaskStatus::None(why, Some(Instant::now())) } else { TaskStatus::Running };
        if entry.is_unused() {
            runs.entries.remove(id);
        }
        may_end
    }

    pub(super) fn set_scope(&self, id: &str, scope: Option<Arc<RunScope>>) {
        if let Some(entry) = self.0.lock().entries.get_mut(id) {
            entry.scope = scope;
        }
    }

    pub(super) fn known(&self, id: &str) -> Option<Known> {
        let mut runs = self.0.lock();
        match runs.entries.get(id) {
            Some(RunEntry { scope: Some(run), .. }) => Some(Known::Driven(run.clone())),
            Some(RunEntry { unstored: Some(names), .. }) => {
                Some(Known::Report(RunReport::new(id, &names.workflow, RunStatus::Running).into()))
            }
            _ => runs.ended.get(id).map(|report| Known::Report(report.clone().into())),
        }
    }

    pub(super) fn repeat_stall(&self, id: &str) {
        let runs = self.0.lock();
        runs.entries
            .get(id)
            .and_then(|entry| entry.scope.as_ref())
            .inspect(|run| run.activity.repeat_stall());
    }

    pub(super) fn cancel(&self, id: &str) {
        self.0.lock().entries.get(id).inspect(|entry| entry.link.cancelled.cancel());
    }

    /// Gives the run's listeners their last report, and forgets the run.
    pub(super) fn close(&self, report: RunReport) {
        let mut runs = self.0.lock();
        let Some(entry) = runs.entries.remove(report.run_id.as_str()) else { return };
        // This closes the run's account, before anyone hears that the run is over.
        drop(entry.scope);
        entry.link.listeners.close(&report);
        if entry.keep_report {
            runs.ended.put(report.run_id.clone(), report);
        }
    }

    pub(super) fn abandon(&self) {
        for (id, entry) in self.0.lock().entries.drain() {
            entry.link.listeners.close(&report_of_error(&id, Error::ShutDown));
        }
    }

    /// Up to `most` of the runs that have no task and are `wanted`, those that have been idle longest.
    /// They have listeners, or they would have been removed.
    pub(super) fn idle_runs(
        &self,
        most: usize,
        wanted: impl Fn(&str, Idle) -> bool,
    ) -> Vec<Arc<str>> {
        let runs = self.0.lock();
        let mut idle =
            Vec::from_iter(runs.entries.iter().filter_map(|(id, entry)| match entry.task {
                TaskStatus::None(why, since) if wanted(id, why) => Some((since, id)),
                _ => None,
            }));
        if most < idle.len() {
            idle.select_nth_unstable_by_key(most, |(since, _)| *since);
        }
        idle.into_iter().take(most).map(|(_, id)| id.clone()).collect()
    }

    /// The listeners of a run that this process is not driving.
    pub(super) fn followers(&self, id: &str) -> Option<Arc<Listeners>> {
        self.0.lock().entries.get(id)?.followers()
    }

    /// Each run that this process follows and is not driving, with its listeners.
    pub(super) fn followed_runs(&self) -> Vec<(Arc<str>, Arc<Listeners>)> {
        let runs = self.0.lock();
        runs.entries.iter().filter_map(|(id, e)| Some((id.clone(), e.followers()?))).collect()
    }

    pub(super) fn len(&self) -> usize {
        self.0.lock().entries.len()
    }
}

impl Runs {
    fn entry(&mut self, id: &Arc<str>) -> &mut RunEntry {
        self.entries
            .entry(id.clone())
            .or_insert_with(|| RunEntry::new(id.clone(), Listeners::default()))
    }
}

impl RunEntry {
    fn new(id: Arc<str>, listeners: Listeners) -> Self {
        let link = RunLink {
            id,
            listeners: Arc::new(listeners),
            cancelled: CancellationToken::new(),
            program: OnceLock::new(),
        };
        Self {
            link: Arc::new(link),
            task: TaskStatus::None(Idle::BusyElsewhere, None),
            scope: None,
            keep_report: false,
            unstored: None,
        }
    }

    fn subscribe(&self, listen: Listen) -> Subscription {
        let listener = self.link.listeners.add(listen);
        Subscription { listener, is_stored: self.unstored.is_none(), link: self.link.clone() }
    }

    fn followers(&self) -> Option<Arc<Listeners>> {
        self.scope.is_none().then(|| self.link.listeners.clone())
    }

    fn is_unused(&self) -> bool {
        matches!(self.task, TaskStatus::None(..)) && self.link.listeners.is_empty()
    }
}

impl Subscription {
    pub(crate) fn run_id(&self) -> &Arc<str> {
        &self.link.id
    }

    /// What the run executes, once this process has driven it.
    pub(crate) fn program(&self) -> Option<&Arc<dyn Program>> {
        self.link.program.get()
    }
}

/// The last report of a run about which nothing is known but `error`.
pub(crate) fn report_of_error(id: &str, error: impl fmt::Display) -> RunReport {
    RunReport { error: Some(error.to_string()), ..RunReport::new(id, "", RunStatus::Running) }
}
