//! Handles on the supervisor's ledger. Each tells the ledger when it is dropped, so that a call
//! which is cancelled or fails is still accounted for.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use actix::Addr;
use tokio::sync::oneshot;

use super::allowance::Allowance;
use super::shared_ledger::{Outlay, SharedHold};
use super::supervisor::{CloseAccount, ReadAccount, Reserve, Settle, Supervisor, Waiter};
use crate::policy::budget::{Budget, WorstCase};
use crate::policy::ledger::{AccountId, Demand, Exhausted};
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
        let budget = Budget { agent: agent.map(Arc::from), ..Budget::default() };
        let demand = Demand { account: self.id, budget, worst: WorstCase::FREE };
        self.supervisor.do_send(Settle { demand, reserved: false, spent });
    }

    /// Waits until a call fits. With no `budget`, there is nothing to wait for.
    /// `None` means that the supervisor has stopped.
    pub(crate) async fn reserve(
        self: &Arc<Self>,
        budget: Option<Budget>,
        Outlay { is_model_call, worst, .. }: Outlay,
    ) -> Option<Result<Reservation, Exhausted>> {
        let limited = budget.is_some();
        let mut budget = budget.unwrap_or_default();
        if !is_model_call {
            budget.limits = budget.limits.calls_only();
        }
        let demand = Demand { account: self.id, budget, worst };
        let mut reservation = Reservation {
            account: self.clone(),
            demand: None,
            reserved: false,
            shared: None,
            charged: Some(0.0),
            in_child_run: None,
            spent: Usage::default(),
        };
        if !limited {
            reservation.demand = Some(demand);
            return Some(Ok(reservation));
        }
        let (reply, verdict) = oneshot::channel();
        self.supervisor.do_send(Reserve(Waiter { reservation, reply }, demand));
        verdict.await.ok()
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
    shared: Option<Box<SharedHold>>,
    /// How much of the call's cost has been added to an allowance with no limit. `None` if the
    /// allowance has one, and `shared` holds room under it.
    charged: Option<f64>,
    /// The same call in the account of the next child run further in.
    pub in_child_run: Option<Box<Self>>,
    pub spent: Usage,
}

impl Reservation {
    pub(super) fn granted(mut self, demand: Demand) -> Self {
        self.demand = Some(demand);
        self.reserved = true;
        self
    }

    pub(crate) fn add_shared(&mut self, hold: SharedHold, holds_allowance: bool) {
        self.shared = Some(Box::new(hold));
        self.charged.take_if(|_| holds_allowance);
    }

    /// Adds the call's cost so far to an allowance with no limit, so that a kill cannot make it free.
    pub(crate) fn charge_allowance(&mut self, cost: f64) {
        let Some(charged) = &mut self.charged else { return };
        let more = cost - std::mem::replace(charged, cost);
        if let Some(allowance) = self.account.allowance.as_ref().filter(|_| more != 0.0) {
            allowance.charge(more);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.charge_allowance(self.spent.cost);
        self.shared.iter_mut().for_each(|hold| hold.spent = self.spent);
        self.in_child_run.iter_mut().for_each(|inner| inner.spent = self.spent);
        if let Some(demand) = self.demand.take() {
            let reserved = self.reserved;
            let spent = self.spent;
            self.account.supervisor.do_send(Settle { demand, reserved, spent });
        }
    }
}
