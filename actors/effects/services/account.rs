//! Handles on the supervisor's ledger. Each tells the ledger when it is dropped, so that a call
//! which is cancelled or fails is still accounted for.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use actix::Addr;
use tokio::sync::oneshot;

use super::allowance::Allowance;
use super::supervisor::{CloseAccount, ReadAccount, Reserve, Settle, Supervisor, Waiter};
use crate::policy::budget::{Budget, WorstCase};
use crate::policy::ledger::{AccountId, Demand, Exhausted, LimitedCounter};
use crate::usage::Usage;

/// The ledger's entries for one run or one spawned node. They are removed when this is dropped.
pub(crate) struct Account {
    id: AccountId,
    supervisor: Addr<Supervisor>,
    pub allowance: Option<Allowance>,
}

impl Account {
    pub(crate) fn open(supervisor: &Addr<Supervisor>, allowance: Option<Allowance>) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self { id, supervisor: supervisor.clone(), allowance })
    }

    pub(crate) async fn usage(&self) -> Usage {
        self.supervisor.send(ReadAccount(self.id)).await.unwrap_or_default()
    }

    /// Adds spending that happened in another process. The run's allowance has counted it already.
    pub(crate) fn carry_over(&self, agent: Option<&str>, spent: Usage) {
        let own = self.counter(Budget { agent: agent.map(Arc::from), ..Budget::default() });
        let demand = Demand { own, shared: None, worst: WorstCase::FREE };
        self.supervisor.do_send(Settle { demand, reserved: false, spent });
    }

    /// Waits until a call fits. With no `budget` and no allowance, there is nothing to wait for.
    /// `None` means that the supervisor has stopped.
    pub(crate) async fn reserve(
        self: &Arc<Self>,
        budget: Option<Budget>,
        worst: WorstCase,
        is_model_call: bool,
    ) -> Option<Result<Reservation, Exhausted>> {
        let allowance = self.allowance.as_ref().filter(|_| is_model_call);
        let limited = budget.is_some() || allowance.is_some_and(Allowance::has_a_limit);
        let mut own = self.counter(budget.unwrap_or_default());
        if !is_model_call {
            own.limits = own.limits.calls_only();
        }
        let demand = Demand { own, shared: allowance.map(Allowance::counter), worst };
        let account = self.clone();
        let spent = Usage::default();
        let mut reservation =
            Reservation { account, demand: None, reserved: false, charged: 0.0, spent };
        if !limited {
            reservation.demand = Some(demand);
            return Some(Ok(reservation));
        }
        let (reply, verdict) = oneshot::channel();
        self.supervisor.do_send(Reserve(Waiter { reservation, reply }, demand));
        verdict.await.ok()
    }

    pub(super) fn counter(&self, Budget { limits, agent }: Budget) -> LimitedCounter {
        LimitedCounter { account: self.id, agent, limits }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.supervisor.do_send(CloseAccount(self.id));
    }
}

/// Room for one call. However the call ends, dropping this books `spent` and frees the rest.
pub(crate) struct Reservation {
    account: Arc<Account>,
    demand: Option<Demand>,
    /// Whether the ledger holds room for it. A call under no limit is only counted afterwards.
    reserved: bool,
    /// How much of the call's cost has been written to the stored allowance.
    charged: f64,
    pub spent: Usage,
}

impl Reservation {
    pub(super) fn granted(mut self, demand: Demand) -> Self {
        self.demand = Some(demand);
        self.reserved = true;
        self
    }

    /// Writes the call's cost so far to the stored allowance, so that a kill cannot make it free.
    pub(crate) fn charge_allowance(&mut self, cost: f64) {
        let more = cost - std::mem::replace(&mut self.charged, cost);
        if let Some(allowance) = self.account.allowance.as_ref().filter(|_| more != 0.0) {
            allowance.charge(more);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.charge_allowance(self.spent.cost);
        if let Some(demand) = self.demand.take() {
            let reserved = self.reserved;
            let spent = self.spent;
            self.account.supervisor.do_send(Settle { demand, reserved, spent });
        }
    }
}
