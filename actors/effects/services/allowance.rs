//! A cost limit that runs share, in whichever process they go on.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Services;
use super::account::Account;
use crate::actors::error::Error;
use crate::policy::budget::{Budget, Cap, Limits};
use crate::policy::ledger::LimitedCounter;
use crate::store::{Store, StoreError};
use crate::usage::Usage;

/// A cost limit that several runs share, from [`Runtime::allowance`](crate::Runtime::allowance).
///
/// Once it is used up, each run ends at its next model call. As with a run's own budget, at most one
/// call overshoots, unless several processes draw on it at the same moment.
#[derive(Clone)]
pub struct Allowance(Arc<AllowanceState>);

/// The ledger reserves for this process's calls, and the store adds up those of all processes.
struct AllowanceState {
    name: String,
    account: Arc<Account>,
    store: Store,
    totals: Mutex<Totals>,
}

struct Totals {
    max_cost: f64,
    /// What this process has added to the stored total.
    own: f64,
    /// What other processes had added to it at the last refresh.
    elsewhere: f64,
}

/// The allowances in use, so that runs which name the same one share its account in the ledger.
#[derive(Default)]
pub(crate) struct Allowances(Mutex<HashMap<String, Weak<AllowanceState>>>);

impl Allowances {
    pub(crate) fn get(&self, name: &str, services: &Services) -> Allowance {
        let mut in_use = self.0.lock();
        Allowance(in_use.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let state = Arc::new(AllowanceState {
                name: name.into(),
                account: Account::open(&services.supervisor, None),
                store: services.store.clone(),
                totals: Mutex::new(Totals { max_cost: f64::MAX, own: 0.0, elsewhere: 0.0 }),
            });
            // Unused entries are removed only when the map is full, so this takes constant time
            // on average.
            if in_use.len() == in_use.capacity() {
                in_use.retain(|_, state| state.strong_count() > 0);
                let live = in_use.len();
                in_use.reserve(live);
            }
            in_use.insert(name.into(), Arc::downgrade(&state));
            state
        }))
    }
}

impl Allowance {
    /// What the model calls of its runs have cost.
    ///
    /// # Errors
    ///
    /// [`Error::Store`] if the store cannot be read.
    pub async fn spent(&self) -> Result<f64, Error> {
        self.refresh(None).await?;
        Ok(self.0.account.usage().await.cost)
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn has_a_limit(&self) -> bool {
        self.counter().limits.cost.is_some()
    }

    /// Reads the limit from the store, or sets it, and adds what other processes have spent to the
    /// ledger.
    pub(crate) async fn refresh(&self, new_limit: Option<f64>) -> Result<(), StoreError> {
        let AllowanceState { name, account, store, totals } = &*self.0;
        // The store works in order, so the total that it returns includes exactly `own`.
        let (own, balance) = {
            let totals = totals.lock();
            (totals.own, store.backend().charge(name, 0.0, new_limit))
        };
        let balance = balance.await?;
        let mut totals = totals.lock();
        let elsewhere = balance.spent - own;
        let cost = elsewhere - std::mem::replace(&mut totals.elsewhere, elsewhere);
        account.carry_over(None, Usage { cost, ..Usage::default() });
        totals.max_cost = balance.max_cost;
        Ok(())
    }

    pub(super) fn charge(&self, cost: f64) {
        let mut totals = self.0.totals.lock();
        totals.own += cost;
        drop(self.0.store.backend().charge(&self.0.name, cost, None));
    }

    pub(super) fn counter(&self) -> LimitedCounter {
        let max = self.0.totals.lock().max_cost;
        let cost = (max < f64::MAX).then_some(Cap { max, hard: true });
        self.0.account.counter(Budget { limits: Limits { cost, ..Limits::default() }, agent: None })
    }
}

impl fmt::Debug for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Allowance").field(&self.0.name).finish()
    }
}
