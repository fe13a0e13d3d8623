//! The one task that waits for the due times of all schedules.

use std::collections::{BTreeSet, HashMap};
use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Scheduled;
use crate::actors::effects::{Event, Listen};
use crate::actors::error::Error;
use crate::actors::run::Engine;
use crate::actors::runtime::{Owner, Runtime};
use crate::timestamp::Timestamp;

/// A sleep does not count the time for which the machine was suspended, so the clock is read this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const WAIT_AFTER_AN_ERROR: Duration = Duration::from_secs(5);
const MOST_TICKS_AT_ONCE: usize = 64;

#[derive(Default)]
pub(in crate::actors::runtime) struct Timer {
    schedules: Mutex<Schedules>,
    changed: Notify,
}

#[derive(Default)]
struct Schedules {
    by_key: HashMap<Arc<str>, Arc<Scheduled>>,
    /// When to look at which schedule. Looking too often does no harm.
    queue: BTreeSet<(Timestamp, Arc<str>)>,
    has_task: bool,
}

impl Timer {
    pub(super) fn add(self: &Arc<Self>, scheduled: Scheduled, runtime: &Runtime) {
        let key = scheduled.key.clone();
        let mut schedules = self.schedules.lock();
        schedules.by_key.insert(key.clone(), Arc::new(scheduled));
        let has_task = std::mem::replace(&mut schedules.has_task, true);
        drop(schedules);
        self.look_at(key, Timestamp::EPOCH);
        if !has_task {
            // A strong handle would keep the runtime from ever shutting down by itself.
            let engine = runtime.engine();
            engine.spawn(self.clone().run(engine.clone(), Arc::downgrade(&runtime.0)));
        }
    }

    pub(super) fn remove(&self, key: &str) {
        self.schedules.lock().by_key.remove(key);
    }

    pub(super) fn all(&self) -> Vec<Arc<Scheduled>> {
        self.schedules.lock().by_key.values().cloned().collect()
    }

    fn look_at(&self, key: Arc<str>, time: Timestamp) {
        self.schedules.lock().queue.insert((time, key));
        self.changed.notify_one();
    }

    async fn run(self: Arc<Self>, engine: Arc<Engine>, runtime: Weak<Owner>) {
        loop {
            let due = stream::iter(self.take_due(Timestamp::now()));
            due.for_each_concurrent(MOST_TICKS_AT_ONCE, |key| self.tick(key, &runtime)).await;
            let next = self.schedules.lock().queue.first().map(|(time, _)| *time);
            let wait = next.map_or(LONGEST_SLEEP, |next| next.since(Timestamp::now()));
            tokio::select! {
                biased;
                () = engine.services.shutdown.requested.cancelled() => return,
                () = self.changed.notified() => {}
                () = tokio::time::sleep(wait.min(LONGEST_SLEEP)) => {}
            }
        }
    }

    fn take_due(&self, now: Timestamp) -> BTreeSet<Arc<str>> {
        let queue = &mut self.schedules.lock().queue;
        let due = std::iter::from_fn(|| {
            queue.first().filter(|(time, _)| *time <= now)?;
            queue.pop_first()
        });
        due.map(|(_, key)| key).collect()
    }

    async fn tick(self: &Arc<Self>, key: Arc<str>, runtime: &Weak<Owner>) {
        let scheduled = self.schedules.lock().by_key.get(&key).cloned();
        let Some((scheduled, runtime)) = scheduled.zip(runtime.upgrade().map(Runtime)) else {
            return;
        };
        let now = Timestamp::now();
        let next = match runtime.tick(&scheduled, now).await {
            Ok(started) => {
                let engine = runtime.engine();
                if let Some(run) = started {
                    engine.spawn(self.clone().look_after(run, key.clone(), engine.clone()));
                }
                scheduled.workflow.due_times(now).next().map(|due| due.timestamp())
            }
            Err(Error::ShutDown) => None,
            Err(error) => {
                log::warn!("the schedule of '{}' is held up: {error}", scheduled.workflow.id());
                Some(now.after(WAIT_AFTER_AN_ERROR))
            }
        };
        next.into_iter().for_each(|next| self.look_at(key.clone(), next));
    }

    /// Has the schedule looked at as soon as `run` is over, so that an unchanged run replaces the one
    /// before it at once. The end of a run that has had to wait is noted at the next due time.
    async fn look_after(self: Arc<Self>, run: Arc<str>, key: Arc<str>, engine: Arc<Engine>) {
        let subscription = engine.subscribe_stored(&run, Listen::Outcome);
        engine.wake(run);
        while let Some(event) = poll_fn(|cx| subscription.listener.poll_next(cx)).await {
            if matches!(event, Event::Waiting { .. } | Event::RunEnd { .. }) {
                break;
            }
        }
        engine.unsubscribe(&subscription, false);
        self.look_at(key, Timestamp::EPOCH);
    }
}
