//! The task that makes a process's changes to the shared counters.

use std::sync::Arc;
use std::time::Duration;
use std::{iter, mem};

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};

use super::counters::Counter;
use super::draft::{Decision, Draft};
use super::{Change, Message, Outbox, Refusal, SharedHold, Waiter};
use crate::store::{Store, StoreError, Swap};
use crate::timestamp::Timestamp;
use crate::usage::Usage;

/// How often queued calls look for room that other processes have freed, and changes that could not
/// be stored are tried again.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The longest pause after a race that was lost. It is random, so that processes fall out of step.
const LONGEST_PAUSE_MS: u64 = 8;

pub(super) struct Keeper {
    store: Store,
    outbox: Arc<Outbox>,
    retention: Duration,
    /// Those that are not stored yet.
    changes: Vec<Change>,
    /// In the order in which they came.
    waiters: Vec<Waiter>,
}

/// What became of each waiter, and on which counters.
type Decisions = Vec<(Decision, Vec<Counter>)>;

impl Keeper {
    pub(super) fn new(store: Store, outbox: Arc<Outbox>, retention: Duration) -> Self {
        Self { store, outbox, retention, changes: Vec::new(), waiters: Vec::new() }
    }

    pub(super) async fn serve(mut self, mut messages: UnboundedReceiver<Message>) {
        loop {
            let first = match self.changes.is_empty() && self.waiters.is_empty() {
                true => Ok(messages.recv().await),
                false => timeout(POLL_INTERVAL, messages.recv()).await,
            };
            if let Ok(None) = first {
                return;
            }
            let mut flushes = Vec::new();
            let more = iter::from_fn(|| messages.try_recv().ok());
            for message in first.ok().flatten().into_iter().chain(more) {
                match message {
                    Message::Reserve(waiter) => self.waiters.push(waiter),
                    Message::Change(change) => self.changes.push(change),
                    Message::Flush(reply) => flushes.push(reply),
                }
            }
            let outcome = self.commit().await;
            flushes.into_iter().for_each(|reply| drop(reply.send(outcome.clone())));
        }
    }

    async fn commit(&mut self) -> Result<(), StoreError> {
        self.waiters.retain(|waiter| !waiter.verdict.is_closed());
        loop {
            match self.try_commit().await {
                Ok(Some(decisions)) => {
                    self.changes.clear();
                    self.tell_waiters(decisions);
                    return Ok(());
                }
                Ok(None) => {
                    sleep(Duration::from_millis(crate::random::u64() % LONGEST_PAUSE_MS)).await
                }
                Err(error) => {
                    for waiter in self.waiters.drain(..) {
                        drop(waiter.verdict.send(Err(Refusal::Store(error.clone()))));
                    }
                    return Err(error);
                }
            }
        }
    }

    /// `None` if another process has changed one of the counters in the meantime.
    async fn try_commit(&self) -> Result<Option<Decisions>, StoreError> {
        let store = self.store.backend();
        let now = Timestamp::now();
        let wanted = Vec::from_iter(self.waiters.iter().map(|it| Counter::all_of(&it.demand, now)));
        let all =
            Vec::from_iter(self.changes.iter().map(|it| &it.0).chain(wanted.iter().flatten()));
        let mut draft = Draft::read(store, all, now).await?;

        self.changes.iter().for_each(|change| draft.change(change));
        let decisions: Decisions = iter::zip(&self.waiters, wanted)
            .map(|(waiter, counters)| {
                (draft.decide(waiter.id, &waiter.demand, &counters), counters)
            })
            .collect();

        let mut swaps = draft.swaps(self.retention);
        swaps.extend(draft.notices.iter().flat_map(|it| self.outbox.entries(it)).map(Swap::add));
        if !swaps.is_empty() && !store.swap(swaps).await? {
            return Ok(None);
        }
        draft.notices.iter().for_each(|notice| self.outbox.announce(notice));
        Ok(Some(decisions))
    }

    /// If a caller has gone, its hold is dropped here, which gives its room back.
    fn tell_waiters(&mut self, decisions: Decisions) {
        for (mut waiter, (decision, counters)) in iter::zip(mem::take(&mut self.waiters), decisions)
        {
            match decision {
                Decision::Queued => {
                    waiter.queued.take().into_iter().for_each(|queued| _ = queued.send(()));
                    self.waiters.push(waiter);
                }
                Decision::Refused(refusal) => drop(waiter.verdict.send(Err(refusal))),
                Decision::Granted => {
                    let Waiter { id, demand, keeper, verdict, .. } = waiter;
                    let spent = Usage::default();
                    drop(verdict.send(Ok(SharedHold {
                        keeper,
                        counters,
                        id,
                        run: demand.run,
                        spent,
                    })));
                }
            }
        }
    }
}
