//! The background work on the store: resuming unfinished runs, passing on what other processes have
//! done, telling of deadlines, and erasing what is past its retention.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use tokio::time::sleep;

use super::lifecycle::Idle;
use super::{Engine, relay};
use crate::failure::Failure;
use crate::report::{RunRecord, RunStatus};
use crate::store::{Input, InputState, Pending, RunFilter, Signals, StoreError, listing};
use crate::timestamp::Timestamp;

const TICK: Duration = Duration::from_millis(100);
/// A sweep looks for runs to resume, and checks on parked runs that have listeners.
const TICKS_PER_SWEEP: u64 = 5;
/// A store with a relay sends word of followed runs, so polling is only for word that was lost.
const TICKS_PER_POLL_WITH_RELAY: u64 = 4 * TICKS_PER_SWEEP;
/// How many followed runs are looked up for each tick, so that any number of them cost little. What
/// this process does to one reaches its listeners at once.
const CHECKS_PER_TICK: u64 = 4;
const TICKS_PER_PRUNE: u64 = 600;
/// No more runs are resumed unasked while this many are being driven.
const MOST_DRIVEN: usize = 512;

impl Engine {
    /// Does the background work until a shutdown is requested, and then waits for all work to stop.
    pub(crate) async fn run_until_shutdown(self: &Arc<Self>) {
        let shutdown = &self.services.shutdown;
        let has_receivers = !self.services.config.settings.notify.is_empty();
        tokio::select! {
            () = shutdown.requested.cancelled() => {}
            () = self.poll_store() => {}
            () = self.prune_entries(), if self.options.prunes => {}
            () = self.watch_deadlines(), if self.options.prunes && has_receivers => {}
            () = relay::serve(self) => {}
            () = self.resume_when_notified(), if self.options.resumes_unfinished => {}
        }
        // This tells the listeners of idle runs that nothing more will come.
        self.registry.idle_runs(usize::MAX, |_, _| true).into_iter().for_each(|run| self.wake(run));
        shutdown.idle().await;
    }

    async fn poll_store(self: &Arc<Self>) {
        let mut has_warned = false;
        let mut next_prune = 0;
        let mut revision = 0;
        for tick in 0_u64.. {
            let sweeps = tick.is_multiple_of(TICKS_PER_SWEEP);
            let mut result = Ok(());
            if self.options.prunes && tick >= next_prune {
                let has_more = self.prune().await;
                next_prune = tick + if has_more == Ok(true) { 1 } else { TICKS_PER_PRUNE };
                result = has_more.map(drop);
            }
            result = result.and(self.pass_on_signals().await);
            self.check_followed(tick, &mut revision).await;
            if sweeps {
                let paused = self.backoff.sweep();
                if self.options.resumes_unfinished {
                    result = result.and(self.resume_unfinished(paused).await);
                }
            }
            match result {
                Err(error) if !has_warned => {
                    has_warned = true;
                    log::warn!("the store cannot be watched: {error}");
                }
                Ok(()) if sweeps => has_warned = false,
                _ => {}
            }
            sleep(TICK).await;
        }
    }

    /// Wakes some of the runs that are followed here and not driven, or all of them if another process
    /// has written since `revision`.
    async fn check_followed(self: &Arc<Self>, tick: u64, revision: &mut u64) {
        let sweeps = tick.is_multiple_of(TICKS_PER_SWEEP);
        let ticks = match self.store().relay() {
            Some(_) if tick.is_multiple_of(TICKS_PER_POLL_WITH_RELAY) => TICKS_PER_POLL_WITH_RELAY,
            Some(_) => return,
            None if sweeps => TICKS_PER_SWEEP,
            None => 1,
        };
        let mut most = (ticks * CHECKS_PER_TICK) as usize;
        if sweeps
            && self.registry.len() > most
            && let Ok(latest) = self.store().revision().await
            && latest != std::mem::replace(revision, latest)
        {
            most = usize::MAX;
        }
        let is_due =
            |run: &str, why| (sweeps || why != Idle::Waiting) && !self.backoff.is_paused(run);
        self.registry.idle_runs(most, is_due).into_iter().for_each(|run| self.wake(run));
    }

    /// Passes on the cancels and answers that other processes have stored for runs driven here.
    async fn pass_on_signals(&self) -> Result<(), StoreError> {
        if !self.services.shutdown.work.is_empty() {
            let Signals { cancel, answered } = self.store().signals().await?;
            cancel.iter().for_each(|run| self.registry.cancel(run));
            for (id, state) in answered {
                self.services.questions.closed_elsewhere(id, state);
            }
        }
        Ok(())
    }

    /// Wakes the group's runs that can go on and that nobody drives. Up to `paused` of those that
    /// the store offers may be ones that this process is backing off from.
    async fn resume_unfinished(self: &Arc<Self>, paused: usize) -> Result<(), StoreError> {
        let room = MOST_DRIVEN.saturating_sub(self.services.shutdown.work.len());
        if room > 0 && !self.is_draining() {
            let ready =
                self.store().claimable(&self.options.group, Timestamp::now(), room + paused);
            let (declined, due): (Vec<_>, Vec<_>) =
                ready.await?.into_iter().partition(|run| self.backoff.is_paused(run));
            due.into_iter().take(room).for_each(|run| self.wake(run.into()));
            if let Some(relay) = self.store().relay().filter(|_| !declined.is_empty()) {
                drop(relay.decline(declined));
            }
        }
        Ok(())
    }

    /// Resumes runs as soon as another process has left some, without waiting for the next sweep.
    async fn resume_when_notified(self: &Arc<Self>) {
        loop {
            self.relay.work_available.notified().await;
            // If the store fails, the next sweep reports it.
            drop(self.resume_unfinished(0).await);
            sleep(TICK / 10).await;
        }
    }

    /// Sends `question.expired` for the runs that no process resumes unasked, such as those of
    /// another group. The runs themselves are left to whoever has what they need.
    async fn watch_deadlines(&self) {
        loop {
            // If the store fails, the next sweep reports it.
            drop(self.expire_overdue_questions().await);
            sleep(Duration::from_mins(1)).await;
        }
    }

    async fn expire_overdue_questions(&self) -> Result<(), Failure> {
        let now = Timestamp::now();
        // A run that could go on is listed as running.
        let filter = RunFilter::default().status(RunStatus::Running).abridged();
        let mut runs =
            pin!(listing::items(None, |span| self.store().list_runs(&filter, span, now)));
        while let Some(RunRecord { report, driven, .. }) = runs.try_next().await? {
            if driven {
                continue;
            }
            for Input { request, state } in self.store().inputs_of(&report.run_id).await? {
                if state == InputState::Open && request.expires_at <= now {
                    self.services.expire(&report.workflow_id, &request).await?;
                }
            }
        }
        Ok(())
    }

    async fn prune_entries(&self) {
        loop {
            // If the store fails, the next sweep reports it.
            drop(self.services.prune_entries().await);
            sleep(Duration::from_hours(1)).await;
        }
    }

    fn prune(&self) -> Pending<bool> {
        let config = &self.services.config;
        let retention = config.retention();
        self.store().prune(retention.now.before(config.settings.store.retention), retention)
    }
}
