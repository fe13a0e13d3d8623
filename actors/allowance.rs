//! A cost limit that runs share, in whichever process they go on.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::account::Account;
use super::error::Error;
use super::runtime::{Runtime, Shared};
use crate::policy::budget::{Budget, Cap, Limits};
use crate::policy::ledger::LimitedCounter;
use crate::store::{Store, StoreError};
use crate::usage::Usage;

/// A cost limit that several runs share, from [`Runtime::allowance`].
///
/// Once it is used up, each run ends at its next model call. As with a run's own budget, at most one
/// call overshoots, unless several processes draw on it at the same moment.
#[derive(Clone)]
pub struct Allowance(Arc<Fund>);

/// The ledger reserves for this process's calls, and the store adds up those of all processes.
struct Fund {
    name: String,
    account: Arc<Account>,
    store: Store,
    books: Mutex<Books>,
}

struct Books {
    max_cost: f64,
    /// The part of the stored total that came from here.
    own: f64,
    /// The rest, as far as the ledger has been told of it.
    elsewhere: f64,
}

/// The allowances in use, so that runs which name one share its place in the ledger.
#[derive(Default)]
pub(crate) struct Allowances(Mutex<HashMap<String, Weak<Fund>>>);

impl Runtime {
    /// The allowance called `name`, for [`RunOptions::allowance`](crate::RunOptions::allowance).
    ///
    /// The store keeps it for good. If it is already there, what it has spent stays spent, and
    /// `max_cost` becomes the limit of all its runs.
    pub async fn allowance(&self, name: &str, max_cost: f64) -> Result<Allowance, Error> {
        let allowance = Allowance::named(self.open()?, name);
        // A limit that is not a number must stop everything, not nothing.
        let max_cost = if max_cost > 0.0 { max_cost.min(f64::MAX) } else { 0.0 };
        allowance.catch_up(Some(max_cost)).await?;
        Ok(allowance)
    }
}

impl Allowance {
    pub(crate) fn named(shared: &Shared, name: &str) -> Self {
        let mut in_use = shared.allowances.0.lock();
        Self(in_use.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let fund = Arc::new(Fund {
                name: name.into(),
                account: Account::open(&shared.supervisor, None),
                store: shared.store.clone(),
                books: Mutex::new(Books { max_cost: f64::MAX, own: 0.0, elsewhere: 0.0 }),
            });
            // Sweeping only when the map would grow keeps this constant on average.
            if in_use.len() == in_use.capacity() {
                in_use.retain(|_, fund| fund.strong_count() > 0);
                let live = in_use.len();
                in_use.reserve(live);
            }
            in_use.insert(name.into(), Arc::downgrade(&fund));
            fund
        }))
    }

    /// What the model calls of its runs have cost.
    pub async fn spent(&self) -> Result<f64, Error> {
        self.catch_up(None).await?;
        Ok(self.0.account.usage().await.cost)
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn has_a_limit(&self) -> bool {
        self.line().limits.cost.is_some()
    }

    /// Learns the limit, and enters in the ledger what other processes have spent.
    pub(crate) async fn catch_up(&self, new_limit: Option<f64>) -> Result<(), StoreError> {
        let Fund { name, account, store, books } = &*self.0;
        // The store keeps order, so its total holds just what has been charged by now.
        let (own, balance) = {
            let books = books.lock();
            (books.own, store.backend().charge(name, 0.0, new_limit))
        };
        let balance = balance.await?;
        let mut books = books.lock();
        let elsewhere = balance.spent - own;
        let cost = elsewhere - std::mem::replace(&mut books.elsewhere, elsewhere);
        account.carry_over(None, Usage { cost, ..Usage::default() });
        books.max_cost = balance.max_cost;
        Ok(())
    }

    pub(super) fn charge(&self, cost: f64) {
        let mut books = self.0.books.lock();
        books.own += cost;
        drop(self.0.store.backend().charge(&self.0.name, cost, None));
    }

    pub(super) fn line(&self) -> LimitedCounter {
        let max = self.0.books.lock().max_cost;
        let cost = (max < f64::MAX).then_some(Cap { max, hard: true });
        self.0.account.line(Budget { limits: Limits { cost, ..Limits::default() }, agent: None })
    }
}

impl fmt::Debug for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Allowance").field(&self.0.name).finish()
    }
}
