//! The shared ledger: allowances and budgets by period, which are reserved in the store so that they
//! hold across processes.
//!
//! One [task](keeper) makes all of a process's changes. It reads the counters, decides all that has
//! come in, and writes the result in one swap, so a process never races with itself.

mod counters;
mod draft;
mod keeper;

use std::sync::Arc;
use std::time::Duration;

use actix_rt::ArbiterHandle;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;

use self::counters::Counter;
pub(super) use self::counters::{BY_VALUES, PERIODS};
use self::keeper::Keeper;
use super::Outbox;
use crate::policy::budget::WorstCase;
use crate::policy::ledger::Exhausted;
use crate::policy::period::{PeriodicBudget, Spend};
use crate::policy::shared_counter::SharedCounter;
use crate::store::{Store, StoreError};
use crate::usage::Usage;

#[derive(Clone)]
pub(crate) struct SharedLedger {
    store: Store,
    keeper: UnboundedSender<Message>,
}

/// What one call asks to reserve, and where.
pub(crate) struct SharedDemand {
    pub run: Arc<str>,
    pub allowance: Option<String>,
    pub budgets: Vec<Arc<PeriodicBudget>>,
    pub outlay: Outlay,
}

/// What one call may spend.
#[derive(Clone, Copy)]
pub(crate) struct Outlay {
    /// Limits on tokens and cost stop only such calls.
    pub is_model_call: bool,
    pub worst: WorstCase,
    /// What it is charged if its process dies, once `lost_after` has passed.
    pub if_lost: Usage,
    pub lost_after: Duration,
    /// A hash of the call's run and step, if the run is stored.
    pub step: Option<u64>,
}

/// Why a call gets no room.
pub(crate) enum Refusal {
    /// The text says which budget by period it is, if it is one.
    Exhausted(Exhausted, String),
    Store(StoreError),
}

/// The answer to a [`SharedDemand`].
pub(crate) struct Ticket {
    /// Gets a value if the call has to wait for others, and is closed if it is decided at once.
    pub queued: oneshot::Receiver<()>,
    pub verdict: oneshot::Receiver<Result<SharedHold, Refusal>>,
}

/// Room for one call. However the call ends, dropping this books `spent` and frees the rest.
pub(crate) struct SharedHold {
    keeper: UnboundedSender<Message>,
    counters: Vec<Counter>,
    id: u64,
    run: Arc<str>,
    pub spent: Usage,
}

enum Message {
    Reserve(Waiter),
    Change(Change),
    /// Is answered once every earlier change is stored.
    Flush(oneshot::Sender<Result<(), StoreError>>),
}

struct Waiter {
    id: u64,
    demand: SharedDemand,
    keeper: UnboundedSender<Message>,
    queued: Option<oneshot::Sender<()>>,
    verdict: oneshot::Sender<Result<SharedHold, Refusal>>,
}

struct Change(Counter, Edit);

enum Edit {
    Settle { hold: u64, run: Arc<str>, spent: Usage },
    AddCost(f64),
    SetLimit(Option<f64>),
}

impl SharedLedger {
    /// The counter of a period is kept for `retention` after that has ended.
    pub(crate) fn start(
        store: Store,
        outbox: Arc<Outbox>,
        retention: Duration,
        arbiter: &ArbiterHandle,
    ) -> Self {
        let (keeper, messages) = unbounded_channel();
        arbiter.spawn(Keeper::new(store.clone(), outbox, retention).serve(messages));
        Self { store, keeper }
    }

    pub(crate) fn reserve(&self, demand: SharedDemand) -> Ticket {
        let (tell_queued, queued) = oneshot::channel();
        let (tell_verdict, verdict) = oneshot::channel();
        self.send(Message::Reserve(Waiter {
            id: crate::random::u64(),
            demand,
            keeper: self.keeper.clone(),
            queued: Some(tell_queued),
            verdict: tell_verdict,
        }));
        Ticket { queued, verdict }
    }

    /// Waits until the store has all that this process has spent so far.
    pub(crate) async fn flush(&self) -> Result<(), StoreError> {
        let (reply, flushed) = oneshot::channel();
        self.send(Message::Flush(reply));
        // A keeper that has stopped has nothing more to write.
        flushed.await.unwrap_or(Ok(()))
    }

    /// What has been spent under each budget by period.
    pub(crate) async fn spend(&self) -> Result<Vec<Spend>, StoreError> {
        self.flush().await?;
        counters::spend(self.store.backend()).await
    }

    pub(super) async fn allowance(&self, name: &str) -> Result<SharedCounter, StoreError> {
        let Counter { kind, key, .. } = Counter::of_allowance(name);
        counters::read(self.store.backend().entry(kind, &key).await?.as_ref())
    }

    pub(super) fn set_limit(&self, allowance: &str, max_cost: Option<f64>) {
        self.send(Message::Change(Change(
            Counter::of_allowance(allowance),
            Edit::SetLimit(max_cost),
        )));
    }

    /// Adds a cost that had nothing reserved.
    pub(super) fn add_cost(&self, allowance: &str, cost: f64) {
        self.send(Message::Change(Change(Counter::of_allowance(allowance), Edit::AddCost(cost))));
    }

    /// If the keeper has stopped, the message's reply channels close.
    fn send(&self, message: Message) {
        drop(self.keeper.send(message));
    }
}

impl Drop for SharedHold {
    fn drop(&mut self) {
        for counter in self.counters.drain(..) {
            let settle = Edit::Settle { hold: self.id, run: self.run.clone(), spent: self.spent };
            drop(self.keeper.send(Message::Change(Change(counter, settle))));
        }
    }
}
