//! A cost limit that runs share, in whichever process they go on.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Services, SharedLedger};
use crate::actors::error::Error;
use crate::store::StoreError;
use crate::timestamp::Timestamp;

/// A cost limit that several runs share, from [`Runtime::allowance`](crate::Runtime::allowance).
///
/// Once it is used up, each run ends at its next model call. At most one call overshoots, however
/// many processes draw on it.
#[derive(Clone)]
pub struct Allowance(Arc<AllowanceState>);

struct AllowanceState {
    name: String,
    ledger: SharedLedger,
    /// As the store had it when it was last read. Without a limit, calls are counted and not reserved.
    has_a_limit: AtomicBool,
}

/// The allowances in use, so that all runs which name the same one know when it gets a limit.
#[derive(Default)]
pub(crate) struct Allowances(Mutex<HashMap<String, Weak<AllowanceState>>>);

impl Allowances {
    pub(crate) fn get(&self, name: &str, services: &Services) -> Allowance {
        let mut in_use = self.0.lock();
        Allowance(in_use.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let state = Arc::new(AllowanceState {
                name: name.into(),
                ledger: services.shared_ledger.clone(),
                has_a_limit: false.into(),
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
        self.0.ledger.flush().await?;
        Ok(self.refresh().await?)
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn has_a_limit(&self) -> bool {
        self.0.has_a_limit.load(Ordering::Relaxed)
    }

    pub(crate) async fn set_limit(&self, max_cost: Option<f64>) -> Result<(), StoreError> {
        self.0.ledger.set_limit(self.name(), max_cost);
        self.0.ledger.flush().await?;
        self.refresh().await.map(drop)
    }

    /// Learns from the store whether it has a limit, and returns what it has spent.
    pub(crate) async fn refresh(&self) -> Result<f64, StoreError> {
        let counter = self.0.ledger.allowance(self.name()).await?;
        self.0.has_a_limit.store(counter.max_cost.is_some(), Ordering::Relaxed);
        Ok(counter.spent_at(Timestamp::now()).cost)
    }

    pub(super) fn charge(&self, cost: f64) {
        self.0.ledger.add_cost(self.name(), cost);
    }
}

impl fmt::Debug for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Allowance").field(&self.0.name).finish()
    }
}
