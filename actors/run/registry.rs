//! The runs that this process drives or follows.

use std::num::NonZeroUsize;
use std::sync::Arc;

use foldhash::HashMap;
use lru::LruCache;
use parking_lot::Mutex;

use super::driver::lost_sight;
use super::{Names, RunState};
use crate::actors::error::Error;
use crate::actors::listeners::{Listen, Listener, Listeners};
use crate::actors::sync::Flag;
use crate::report::{RunReport, RunStatus};

const DETACHED_REPORTS_KEPT: NonZeroUsize = NonZeroUsize::new(1_000).unwrap();

pub(crate) struct Registry(Mutex<Runs>);

struct Runs {
    entries: HashMap<Arc<str>, Entry>,
    /// How detached runs ended, when there is no store to say.
    ended: LruCache<String, RunReport>,
}

#[derive(Default)]
struct Entry {
    link: Link,
    /// A task is driving the run, or finding out whether it can.
    attended: bool,
    /// Something happened since that task last looked.
    look_again: bool,
    live: Option<Arc<RunState>>,
    /// It waits for a person, so it needs looking at less often.
    resting: bool,
    keep_report: bool,
    /// The workflow of a run that no store knows of.
    unstored: Option<Arc<Names>>,
}

/// What this process knows of a run without asking the store.
pub(crate) enum Known {
    Live(Arc<RunState>),
    Report(RunReport),
}

/// What outlasts any one spell of driving a run.
#[derive(Clone, Default)]
pub(super) struct Link {
    pub listeners: Arc<Listeners>,
    pub cancelled: Arc<Flag>,
}

impl Default for Registry {
    fn default() -> Self {
        let ended = LruCache::sparse(DETACHED_REPORTS_KEPT);
        Self(Mutex::new(Runs { entries: HashMap::default(), ended }))
    }
}

impl Registry {
    /// Adds a new run, which its starter attends.
    pub(super) fn add(&self, id: Arc<str>, link: Link, unstored: Option<Arc<Names>>) {
        let entry = Entry { link, attended: true, unstored, ..Entry::default() };
        self.0.lock().entries.insert(id, entry);
    }

    /// Listens to a run that this process is driving or has the report of.
    pub(crate) fn follow_known(&self, id: &str, listen: Listen) -> Option<Listener> {
        let mut runs = self.0.lock();
        if let Some(entry) = runs.entries.get(id) {
            return Some(entry.follow(listen));
        }
        let report = runs.ended.get(id)?;
        let listeners = Arc::<Listeners>::default();
        let listener = listeners.add(listen);
        listeners.close(report);
        Some(listener)
    }

    /// Listens to a run that is in the store. It still has to be attended.
    pub(super) fn follow_stored(&self, id: &str, listen: Listen) -> Listener {
        self.0.lock().entries.entry(id.into()).or_default().follow(listen)
    }

    pub(super) fn unfollow(&self, id: &str, listener: &Listener, keep_report: bool) {
        let mut runs = self.0.lock();
        if let Some(report) = listener.leave().filter(|_| keep_report) {
            runs.ended.put(id.into(), report);
        }
        let Some(entry) = runs.entries.get_mut(id) else { return };
        entry.keep_report |= keep_report;
        if entry.is_unused() {
            runs.entries.remove(id);
        }
    }

    /// `None` if another task attends the run; that one will then look again.
    pub(super) fn begin_attending(&self, id: &Arc<str>) -> Option<Link> {
        let mut runs = self.0.lock();
        let entry = runs.entries.entry(id.clone()).or_default();
        entry.look_again = std::mem::replace(&mut entry.attended, true);
        (!entry.look_again).then(|| entry.link.clone())
    }

    /// Whether the run may be left alone, which it may not if something happened meanwhile.
    pub(super) fn end_attending(&self, id: &str, resting: bool) -> bool {
        let mut runs = self.0.lock();
        let Some(entry) = runs.entries.get_mut(id) else { return true };
        let done = !std::mem::take(&mut entry.look_again);
        entry.attended = !done;
        entry.resting = resting;
        if entry.is_unused() {
            runs.entries.remove(id);
        }
        done
    }

    pub(super) fn set_live(&self, id: &str, live: Option<Arc<RunState>>) {
        if let Some(entry) = self.0.lock().entries.get_mut(id) {
            entry.live = live;
        }
    }

    pub(crate) fn known(&self, id: &str) -> Option<Known> {
        let mut runs = self.0.lock();
        match runs.entries.get(id) {
            Some(Entry { live: Some(run), .. }) => Some(Known::Live(run.clone())),
            Some(Entry { unstored: Some(names), .. }) => {
                Some(Known::Report(RunReport::new(id, &names.workflow, RunStatus::Running)))
            }
            _ => runs.ended.get(id).cloned().map(Known::Report),
        }
    }

    pub(crate) fn cancel(&self, id: &str) {
        self.0.lock().entries.get(id).inspect(|entry| entry.link.cancelled.raise());
    }

    /// Tells the listeners how the run ended, as far as this process goes, and forgets it.
    pub(super) fn end(&self, report: RunReport) {
        let mut runs = self.0.lock();
        let Some(entry) = runs.entries.remove(report.run_id.as_str()) else { return };
        // The run closes its account before anyone hears that it is over.
        drop(entry.live);
        entry.link.listeners.close(&report);
        if entry.keep_report {
            runs.ended.put(report.run_id.clone(), report);
        }
    }

    /// Ends every listener's stream, since no task is left to do so.
    pub(crate) fn abandon(&self) {
        for (id, entry) in self.0.lock().entries.drain() {
            entry.link.listeners.close(&lost_sight(&id, &Error::ShutDown));
        }
    }

    /// The runs that someone follows and no task attends.
    pub(crate) fn unattended(&self, resting_too: bool) -> Vec<Arc<str>> {
        let runs = self.0.lock();
        let due = runs.entries.iter().filter(|(_, e)| !e.attended && (resting_too || !e.resting));
        due.map(|(id, _)| id.clone()).collect()
    }

    /// The listeners of a run that this process is not driving.
    pub(super) fn followers(&self, id: &str) -> Option<Arc<Listeners>> {
        self.0.lock().entries.get(id)?.followers()
    }

    pub(super) fn followed_elsewhere(&self) -> Vec<(Arc<str>, Arc<Listeners>)> {
        let runs = self.0.lock();
        runs.entries.iter().filter_map(|(id, e)| Some((id.clone(), e.followers()?))).collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.lock().entries.len()
    }
}

impl Entry {
    fn follow(&self, listen: Listen) -> Listener {
        let listener = self.link.listeners.add(listen);
        self.live.iter().for_each(|run| run.activity.repeat_stall());
        listener
    }

    fn followers(&self) -> Option<Arc<Listeners>> {
        self.live.is_none().then(|| self.link.listeners.clone())
    }

    fn is_unused(&self) -> bool {
        !self.attended && self.link.listeners.is_empty()
    }
}
