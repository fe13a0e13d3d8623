//! The task that takes one run through its [life cycle](super::lifecycle). A process has at most one
//! for each run.

use std::fmt;
use std::sync::Arc;

use futures_util::FutureExt;
use log::Level;
use tokio::sync::oneshot;

use super::driver::{Ending, Stop, drive};
use super::lifecycle::{AfterBackoff, Conditions, Event, Idle, State};
use super::registry::{RunLink, report_of_error};
use super::relay::{self, PublishGuard};
use super::{Engine, Launch};
use crate::actors::effects::RunCalls;
use crate::actors::error::Error;
use crate::failure::Failure;
use crate::memory_limit::Share;
use crate::message::JsonSize;
use crate::notice::Notice;
use crate::report::{RunReport, RunStatus, Step};
use crate::store::{
    Awaited, Claim, Created, Footprint, NewRun, Pending, StoreError, json, restore_texts,
};
use crate::timestamp::Timestamp;

/// The store's adding of a new run, and where to tell its starter how that went.
pub(super) struct Creation {
    pub pending: Pending<Created>,
    pub starter: oneshot::Sender<Result<Created, StoreError>>,
}

/// The fields after `is_stored` are what one state leaves for the next.
pub(super) struct RunTask {
    engine: Arc<Engine>,
    link: Arc<RunLink>,
    is_stored: bool,
    creation: Option<Creation>,
    launch: Option<Launch>,
    /// The memory that has been set aside for the launch.
    memory: Option<Arc<Share>>,
    /// What the run is parked on.
    awaited: Awaited,
    /// The best report that this process has. The listeners get it if the task ends now.
    report: RunReport,
    /// Lets other processes follow the run while this one owns it.
    publish_guard: Option<PublishGuard>,
}

impl Engine {
    /// Has a stored run claimed and driven if it can go on, and its listeners told otherwise.
    pub(crate) fn wake(self: &Arc<Self>, id: Arc<str>) {
        if let Some(link) = self.registry.begin_task(&id) {
            RunTask::new(self, link).spawn(State::Idle(Idle::Waiting), Some(Event::Woken));
        }
    }
}

impl RunTask {
    fn new(engine: &Arc<Engine>, link: Arc<RunLink>) -> Self {
        Self {
            engine: engine.clone(),
            report: RunReport::new(&link.id, "", RunStatus::Running),
            link,
            is_stored: true,
            creation: None,
            launch: None,
            memory: None,
            awaited: Awaited::default(),
            publish_guard: None,
        }
    }

    /// Starts the task of a new run. `creation` is `None` for a run that is not stored.
    pub(super) fn start(
        engine: &Arc<Engine>,
        link: Arc<RunLink>,
        launch: Launch,
        creation: Option<Creation>,
    ) {
        let is_stored = creation.is_some();
        let task = Self { is_stored, creation, launch: Some(launch), ..Self::new(engine, link) };
        task.spawn(if is_stored { State::Creating } else { State::Driving }, None);
    }

    fn spawn(self, state: State, event: Option<Event>) {
        let engine = self.engine.clone();
        engine.services.outbox.start_sending();
        let counted = engine.services.shutdown.work.token();
        engine.arbiter.spawn(self.run(state, event).map(|()| drop(counted)));
    }

    async fn run(mut self, start: State, event: Option<Event>) {
        let mut state = event.map_or(start, |event| self.next(start, event));
        loop {
            // The states of stored runs are boxed, to keep the task of any other run small.
            let event = match state {
                State::Creating => Box::pin(self.create()).await,
                State::Claiming => Box::pin(self.claim()).await,
                State::Driving => self.drive().await,
                State::Parking => Box::pin(self.park()).await,
                State::Finishing => Box::pin(self.finish()).await,
                State::Releasing(_) => Box::pin(self.release()).await,
                State::BackingOff(after) => self.back_off(after),
                State::Reporting => Box::pin(self.read_report()).await,
                State::Idle(why) if self.engine.registry.end_task(&self.link.id, why) => return,
                State::Idle(_) => Event::Woken,
                State::Ended => {
                    if !self.is_stored && self.report.status == RunStatus::Failure {
                        Box::pin(self.add_failure_notice()).await;
                    }
                    log_end(&self.report);
                    self.engine.held_sessions.release(&self.link.id);
                    let observer = &self.engine.services.observer;
                    observer.iter().for_each(|observer| observer.run_ended(&self.report));
                    return self.engine.registry.close(self.report);
                }
                State::Closed => return self.engine.registry.close(self.report),
            };
            state = self.next(state, event);
            if !state.is_driven_here() {
                self.publish_guard = None;
                self.memory = None;
            }
        }
    }

    fn next(&self, state: State, event: Event) -> State {
        let conditions = Conditions {
            is_stored: self.is_stored,
            has_listeners: !self.link.listeners.is_empty(),
            is_shutting_down: self.engine.is_draining(),
            waits_for_store: self.engine.options.waits_for_store,
        };
        state.next(event, conditions).unwrap_or_else(|| {
            log::error!("run {}: {event:?} cannot happen in {state:?}", self.link.id);
            State::Closed
        })
    }

    async fn create(&mut self) -> Event {
        let Some(Creation { pending, starter }) = self.creation.take() else {
            return Event::NotFound;
        };
        let created = pending.await;
        // What a scheduled run is to be compared with is not stored, so such a run stays in memory.
        let may_move = self.launch.as_ref().is_some_and(|launch| launch.basis.is_none());
        let event = match &created {
            Ok(Created::Owned) if may_move && relay::is_better_elsewhere(&self.engine) => {
                Event::Overloaded
            }
            Ok(Created::Owned) if may_move => self.admit(),
            Ok(Created::Owned) => Event::Owned,
            Ok(Created::Queued) => Event::Queued,
            Ok(Created::Existing(_) | Created::Declined) => Event::Duplicate,
            Err(error) => self.store_failed(error),
        };
        if matches!(event, Event::Overloaded | Event::NoRoom | Event::Queued) {
            // Whichever process claims the run will load it from the store.
            self.launch = None;
            relay::subscribe(&self.engine, &self.link.id);
        }
        let _ = starter.send(created);
        event
    }

    /// Sets memory aside for a new run, if that needs no wait.
    fn admit(&mut self) -> Event {
        let Some(launch) = &self.launch else { return Event::NotFound };
        let share = self.memory.insert(launch.new_share(&self.engine));
        if share.try_admit(launch.memory()) { Event::Owned } else { Event::NoRoom }
    }

    /// Waits until there is memory for the run's text, if a claim would load that now.
    async fn make_room(&mut self) {
        // If the store fails, so does the claim.
        let footprint = self.engine.store().footprint(&self.link.id, Timestamp::now()).await;
        let Ok(Some(Footprint { workflow_id, caller, bytes })) = footprint else { return };
        let services = &self.engine.services;
        let share = self.memory.insert(services.config.memory.share(&workflow_id, &caller));
        tokio::select! {
            biased;
            () = share.admit(JsonSize::of_bytes(bytes).memory_with_copies()) => {}
            () = self.link.cancelled.cancelled() => {}
            () = services.shutdown.draining.cancelled() => {}
        }
    }

    async fn claim(&mut self) -> Event {
        self.make_room().await;
        if self.engine.is_draining() {
            return Event::ShuttingDown;
        }
        match self.engine.store().claim(&self.link.id, Timestamp::now()).await {
            Ok(Some(Claim::Taken { run, steps, cancel_requested })) => {
                self.restore(*run, steps, cancel_requested).await
            }
            Ok(Some(Claim::Busy)) => Event::BusyElsewhere,
            Ok(Some(Claim::Behind(first_in_queue))) => {
                if !self.engine.backoff.is_paused(&first_in_queue) {
                    self.engine.wake(first_in_queue.into());
                }
                Event::BusyElsewhere
            }
            Ok(Some(Claim::NotRunnable)) => Event::NotRunnable,
            Ok(None) => self.not_found(),
            Err(error) => self.store_failed(&error),
        }
    }

    async fn restore(
        &mut self,
        run: NewRun,
        mut steps: Vec<Step>,
        cancel_requested: bool,
    ) -> Event {
        self.report = RunReport::new(&run.id, &run.workflow_id, RunStatus::Running);
        self.report.usage = steps.iter().map(|step| step.usage).sum();
        let store = self.engine.store();
        let calls = match store.calls(&run.id).await {
            Ok(calls) => calls,
            Err(error) => return self.interrupted(error),
        };
        if cancel_requested {
            self.report.unknown_calls = RunCalls::resuming(calls).unknown();
            self.publish_guard = PublishGuard::begin(&self.engine, &self.link.id);
            Ending::Cancelled.write_into(&mut self.report);
            return Event::CancelRequested;
        }
        if let Err(error) = restore_texts(&mut steps, store).await {
            return self.interrupted(error);
        }
        match Launch::resumed(&self.engine, run, steps, calls) {
            Ok(launch) => {
                self.launch = Some(launch);
                Event::Owned
            }
            Err(error) => self.paused(error),
        }
    }

    async fn drive(&mut self) -> Event {
        let Some(launch) = self.launch.take() else { return Event::NotFound };
        log_drive(&self.link.id, &launch);
        self.publish_guard = PublishGuard::begin(&self.engine, &self.link.id);
        let guard = self.publish_guard.as_ref();
        let memory = self.memory.take().unwrap_or_else(|| launch.new_share(&self.engine));
        let (stop, report) =
            drive(&self.engine, &self.link, launch, memory, self.is_stored, guard).await;
        self.report = report;
        match stop {
            Stop::Ended(ending) => {
                ending.write_into(&mut self.report);
                Event::RunEnded
            }
            Stop::Stalled(awaited) => {
                self.awaited = awaited;
                Event::Stalled
            }
            Stop::Interrupted(failure) if failure.pauses() => self.paused(failure),
            Stop::Interrupted(failure) => self.interrupted(failure),
        }
    }

    async fn park(&mut self) -> Event {
        self.engine.registry.set_scope(&self.link.id, None);
        let awaited = std::mem::take(&mut self.awaited);
        log::info!(
            "run {} waits in the store, for {} questions",
            self.link.id,
            awaited.inputs.len()
        );
        match self.engine.store().park(&self.link.id, awaited).await {
            Ok(()) => Event::Done,
            Err(error) => {
                self.note_interruption(error);
                Event::StoreFailed
            }
        }
    }

    async fn finish(&mut self) -> Event {
        if !self.report.results.iter().all(json::can_hold) {
            self.report.results.clear();
            let error = format!("the store cannot hold a result that {}", json::UNREADABLE);
            Ending::Failure(Failure::fatal(error)).write_into(&mut self.report);
        }
        let outbox = &self.engine.services.outbox;
        let has_failed = self.report.status == RunStatus::Failure;
        let notice = has_failed.then(|| Notice::run_failed(&self.report));
        let (traces, now) = (&self.engine.services.traces, Timestamp::now());
        let trace = traces.iter().map(|queue| queue.entry(&self.link.id, now));
        let entries =
            notice.iter().flat_map(|notice| outbox.entries(notice)).chain(trace).collect();
        match self.engine.store().finish_with(self.report.clone(), now, entries).await {
            Ok(next_in_queue) => {
                traces.iter().for_each(|queue| queue.added.notify_one());
                notice.iter().for_each(|notice| outbox.announce(notice));
                next_in_queue.into_iter().for_each(|next| self.engine.wake(next.into()));
                Event::Done
            }
            Err(error) => {
                self.note_interruption(error);
                Event::StoreFailed
            }
        }
    }

    /// A run that is not stored has no commit for its notice to join.
    async fn add_failure_notice(&mut self) {
        if let Err(error) = self.engine.services.outbox.add(&Notice::run_failed(&self.report)).await
        {
            log::warn!("run {} has failed, and its notice is lost: {error}", self.link.id);
        }
    }

    /// If the store fails now, it releases the run by itself as soon as it can.
    async fn release(&mut self) -> Event {
        let outbox = &self.engine.services.outbox;
        let paused_for =
            self.report.error.clone().filter(|_| self.report.status == RunStatus::Paused);
        // A run is paused anew each time that a process tries to resume it.
        let notice = paused_for.is_some().then(|| Notice::run_paused(&self.report));
        let entries = match &notice {
            Some(notice) => outbox.entries_if_new(notice).await.unwrap_or_default(),
            None => Vec::new(),
        };
        let notice = notice.filter(|_| !entries.is_empty());
        match self.engine.store().release_with(&self.link.id, paused_for, entries).await {
            Ok(()) => notice.iter().for_each(|notice| outbox.announce(notice)),
            Err(error) => log::debug!("run {} is not given up yet: {error}", self.link.id),
        }
        Event::Done
    }

    fn back_off(&self, after: AfterBackoff) -> Event {
        if after == AfterBackoff::KeepListeners {
            self.engine.registry.set_scope(&self.link.id, None);
        }
        self.engine.backoff.pause(&self.link.id);
        Event::Done
    }

    async fn read_report(&mut self) -> Event {
        relay::wait_for_last_events(&self.engine, &self.link.id).await;
        self.report = match self.engine.store().run(&self.link.id, Timestamp::now()).await {
            Ok(Some(record)) => record.report,
            Ok(None) => return self.not_found(),
            Err(error) => return self.store_failed(&error),
        };
        match self.report.status {
            status if status.has_ended() => Event::RunEnded,
            _ if self.engine.is_draining() => {
                self.report.error = Some(Error::ShutDown.to_string());
                Event::ShuttingDown
            }
            status if status.is_waiting() => {
                self.link.listeners.send_waiting(&self.report, true);
                Event::NotRunnable
            }
            _ => Event::BusyElsewhere,
        }
    }

    fn paused(&mut self, cause: impl fmt::Display) -> Event {
        let cause = self.engine.services.config.secrets.redact(&cause.to_string()).into_owned();
        log::warn!("run {} cannot be resumed here: {cause}", self.link.id);
        self.report.status = RunStatus::Paused;
        self.report.error = Some(format!("the run cannot be resumed here: {cause}"));
        Event::NotResumable
    }

    fn interrupted(&mut self, cause: impl fmt::Display) -> Event {
        self.note_interruption(cause);
        Event::Interrupted
    }

    fn note_interruption(&mut self, cause: impl fmt::Display) {
        let level = if self.engine.is_draining() { Level::Info } else { Level::Warn };
        log::log!(level, "run {} was interrupted: {cause}", self.link.id);
        self.report.status = RunStatus::Running;
        self.report.error_kind = None;
        self.report.results.clear();
        self.report.unknown_calls.clear();
        self.report.unchanged = false;
        self.report.error = Some(format!("the run was interrupted and can be resumed: {cause}"));
    }

    fn not_found(&mut self) -> Event {
        self.report = report_of_error(&self.link.id, Error::UnknownRun(self.link.id.to_string()));
        Event::NotFound
    }

    fn store_failed(&mut self, error: &StoreError) -> Event {
        self.report = report_of_error(&self.link.id, error);
        Event::StoreFailed
    }
}

fn log_drive(id: &str, launch: &Launch) {
    let workflow = &launch.program.names().workflow;
    match launch.journaled_steps() {
        0 => log::info!("run {id} of '{workflow}' starts"),
        steps => log::info!("run {id} of '{workflow}' is resumed, after {steps} steps"),
    }
}

fn log_end(RunReport { run_id, status, error, .. }: &RunReport) {
    match error {
        // The quotes keep a server's or a user's text on one line.
        Some(error) => log::info!("run {run_id} has ended: {status}, {error:?}"),
        None => log::info!("run {run_id} has ended: {status}"),
    }
}
