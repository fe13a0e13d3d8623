//! How the shared counters are kept as entries.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::SharedDemand;
use crate::policy::period::{PeriodSpend, PeriodicBudget, Spend};
use crate::policy::shared_counter::{CountedPeriod, SharedCounter};
use crate::store::{Backend, Entry, EntryFilter, StoreError, json};
use crate::timestamp::Timestamp;

const ALLOWANCES: &str = "allowance";
pub(crate) const PERIODS: &str = "spend";
/// A counter has its value of `by` only as a digest. The value itself is kept under the same key in
/// this kind, from which `forget` can delete it.
pub(crate) const BY_VALUES: &str = "spend by";
/// How much of a digest stands for a value that is forgotten.
const DIGITS_SHOWN: usize = 12;

/// Names one stored counter.
#[derive(Clone)]
pub(super) struct Counter {
    pub kind: &'static str,
    pub key: String,
    /// `None` for an allowance.
    pub period: Option<(Arc<PeriodicBudget>, (Timestamp, Timestamp))>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ByValue {
    pub by: String,
    /// The run that it came from.
    pub run: String,
}

impl Counter {
    pub(super) fn of_allowance(name: &str) -> Self {
        Self { kind: ALLOWANCES, key: name.into(), period: None }
    }

    /// The period is part of the key, so nothing has to be reset when one ends.
    pub(super) fn all_of(demand: &SharedDemand, now: Timestamp) -> Vec<Self> {
        let periods = demand.budgets.iter().map(|budget| {
            let bounds = budget.per.around(now, &budget.zone);
            let key = format!("{}/{:015}", budget.id, bounds.0.as_millis());
            Self { kind: PERIODS, key, period: Some((budget.clone(), bounds)) }
        });
        demand.allowance.as_deref().map(Self::of_allowance).into_iter().chain(periods).collect()
    }
}

/// A counter that cannot be read must not pass for one with nothing spent.
pub(super) fn read(entry: Option<&Entry>) -> Result<SharedCounter, StoreError> {
    let counter = entry.map(|entry| json::parse(&entry.value)).transpose();
    let damaged =
        |error| StoreError::Storage(format!("a budget's counter cannot be read: {error}"));
    Ok(counter.map_err(damaged)?.unwrap_or_default())
}

pub(super) async fn spend(store: &dyn Backend) -> Result<Vec<Spend>, StoreError> {
    let all = |kind| store.entries(kind, EntryFilter::Prefix(String::new()), usize::MAX);
    let (periods, by_values) = (all(PERIODS).await?, all(BY_VALUES).await?);
    let by_values: HashMap<_, _> = (by_values.iter())
        .filter_map(|entry| Some((budget_id(entry), json::parse::<ByValue>(&entry.value).ok()?.by)))
        .collect();
    let now = Timestamp::now();
    let mut budgets = HashMap::<&str, Spend>::new();
    // In the order of their keys, each budget's periods come oldest first.
    for entry in &periods {
        let counter = read(Some(entry))?;
        let spent = counter.spent_at(now);
        let Some(CountedPeriod { mut budget, has_by, bounds }) = counter.period else { continue };
        let id = budget_id(entry);
        let digest = || format!("#{id:.DIGITS_SHOWN$}");
        budget.by = has_by.then(|| by_values.get(id).cloned().unwrap_or_else(digest));
        budget.periods = budgets.remove(id).map(|earlier| earlier.periods).unwrap_or_default();
        budget.periods.push(PeriodSpend::new(bounds, spent));
        budgets.insert(id, budget);
    }
    let mut budgets = Vec::from_iter(budgets);
    budgets
        .sort_by_cached_key(|(id, it)| (it.workflow_id.clone(), it.by.clone(), it.per as u8, *id));
    Ok(budgets.into_iter().map(|(_, budget)| budget).collect())
}

fn budget_id(entry: &Entry) -> &str {
    entry.key.split('/').next().unwrap_or_default()
}
