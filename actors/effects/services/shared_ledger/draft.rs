//! Counters as they were read, and the changes to them that one swap will make.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::OptionFuture;
use serde_json::json;

use super::counters::{BY_VALUES, ByValue, Counter, read};
use super::{Change, Edit, Outlay, Refusal, SharedDemand};
use crate::notice::Notice;
use crate::policy::budget::{Cap, Limits};
use crate::policy::ledger::Tally;
use crate::policy::period::{PeriodSpend, Spend};
use crate::policy::shared_counter::{CountedPeriod, Hold, SharedCounter};
use crate::store::{Backend, Entry, StoreError, Swap};
use crate::timestamp::Timestamp;
use crate::usage::Usage;

pub(super) struct Draft {
    now: Timestamp,
    counters: HashMap<(&'static str, String), Drafted>,
    pub notices: Vec<Notice>,
}

struct Drafted {
    /// The entry's value as it was read.
    stored: Option<String>,
    counter: SharedCounter,
    is_changed: bool,
    /// Made when the first call is decided, and kept up to date from there.
    tally: Option<Tally>,
    lacks_by_value: bool,
    new_by_value: Option<ByValue>,
}

pub(super) enum Decision {
    Granted,
    /// It might fit once other calls have ended.
    Queued,
    Refused(Refusal),
}

impl Draft {
    pub(super) async fn read(
        store: &dyn Backend,
        wanted: Vec<&Counter>,
        now: Timestamp,
    ) -> Result<Self, StoreError> {
        // All the reads start before the first is awaited, so that the store can make them together.
        let mut reads = HashMap::new();
        for Counter { kind, key, period } in wanted {
            reads.entry((*kind, key.clone())).or_insert_with(|| {
                let has_by = period.as_ref().is_some_and(|(budget, _)| budget.by.is_some());
                (store.entry(kind, key), has_by.then(|| store.entry(BY_VALUES, key)))
            });
        }
        let mut counters = HashMap::new();
        for (id, (entry, by_value)) in reads {
            let entry = entry.await?;
            let by_value = OptionFuture::from(by_value).await.transpose()?;
            let mut counter = read(entry.as_ref())?;
            counter.write_off_lost_calls(now);
            let drafted = Drafted {
                stored: entry.map(|entry| entry.value),
                counter,
                is_changed: false,
                tally: None,
                lacks_by_value: by_value == Some(None),
                new_by_value: None,
            };
            counters.insert(id, drafted);
        }
        Ok(Self { now, counters, notices: Vec::new() })
    }

    /// `None` for a counter that [`Draft::read`] was not given.
    fn get(&mut self, counter: &Counter) -> Option<&mut Drafted> {
        self.counters.get_mut(&(counter.kind, counter.key.clone()))
    }

    /// Make all changes before the first [`Draft::decide`].
    pub(super) fn change(&mut self, Change(counter, edit): &Change) {
        let Some(drafted) = self.get(counter) else { return };
        match edit {
            Edit::Settle { hold, run, spent } => {
                drafted.is_changed |= drafted.counter.settle(*hold, *spent);
                self.notice_if_spent(counter, run);
            }
            Edit::AddCost(cost) => {
                drafted.counter.add(Usage { cost: *cost, ..Usage::default() });
                drafted.is_changed = true;
            }
            Edit::SetLimit(max_cost) => {
                drafted.is_changed |= drafted.counter.max_cost != *max_cost;
                drafted.counter.max_cost = *max_cost;
            }
        }
    }

    /// Reserves for the call `id` on all of `counters`, or on none.
    pub(super) fn decide(
        &mut self,
        id: u64,
        demand: &SharedDemand,
        counters: &[Counter],
    ) -> Decision {
        let now = self.now;
        let Outlay { is_model_call, worst, if_lost, lost_after, step } = demand.outlay;
        let mut has_room = true;
        for counter in counters {
            let Some(drafted) = self.get(counter) else { continue };
            if step.is_some_and(|step| drafted.counter.give_up_on(step, now)) {
                drafted.tally = None;
                drafted.is_changed = true;
            }
            let limits = drafted.limits(counter);
            let limits = if is_model_call { limits } else { limits.calls_only() };
            match drafted.tally(now).has_room(&limits) {
                Ok(fits) => has_room &= fits,
                Err(exhausted) => {
                    self.notice_if_spent(counter, &demand.run);
                    return Decision::Refused(Refusal::Exhausted(exhausted, remark_on(counter)));
                }
            }
        }
        if !has_room {
            return Decision::Queued;
        }
        let hold = Hold { id, worst, deadline: now.after(lost_after), if_lost, step };
        for counter in counters {
            let Some(drafted) = self.get(counter) else { continue };
            drafted.tally(now).hold(worst);
            drafted.counter.hold(hold);
            drafted.describe(counter, &demand.run);
            drafted.is_changed = true;
        }
        Decision::Granted
    }

    fn notice_if_spent(&mut self, counter: &Counter, run: &str) {
        let now = self.now;
        let Some(((budget, bounds), drafted)) = counter.period.as_ref().zip(self.get(counter))
        else {
            return;
        };
        let spent = drafted.counter.spent_at(now);
        if let Err(exhausted) = Tally::new(spent).has_room(&budget.limits)
            && !drafted.counter.was_noticed
        {
            drafted.counter.was_noticed = true;
            drafted.is_changed = true;
            let spend = Spend { by: budget.by.clone(), ..budget.outline() };
            let period = PeriodSpend::new(*bounds, spent);
            let reason = format!("{exhausted}{}", remark_on(counter));
            self.notices.push(Notice::budget_spent(&counter.key, run, &spend, &period, &reason));
        }
    }

    /// The entries of a period are kept for `retention` after it has ended.
    pub(super) fn swaps(&mut self, retention: Duration) -> Vec<Swap> {
        let mut swaps = Vec::new();
        for ((kind, key), drafted) in self.counters.drain().filter(|(_, it)| it.is_changed) {
            let Drafted { stored, counter, new_by_value, .. } = drafted;
            let due_at = counter.period.as_ref().map(|period| period.bounds.1.after(retention));
            swaps.extend(new_by_value.map(|by| {
                let value = json!(by).to_string();
                Swap::add(Entry { kind: BY_VALUES, key: key.clone(), due_at, value })
            }));
            let value = serde_json::to_string(&counter).unwrap_or_default();
            swaps.push(Swap::Put { entry: Entry { kind, key, due_at, value }, expected: stored });
        }
        swaps
    }
}

impl Drafted {
    /// A budget's limits come with the call, and an allowance's limit is stored.
    fn limits(&self, counter: &Counter) -> Limits {
        match &counter.period {
            Some((budget, _)) => budget.limits,
            None => {
                let cost = self.counter.max_cost.map(|max| Cap { max, hard: true });
                Limits { cost, ..Limits::default() }
            }
        }
    }

    fn tally(&mut self, now: Timestamp) -> &mut Tally {
        self.tally.get_or_insert_with(|| self.counter.tally_at(now))
    }

    /// Stores what it takes to list the counter without its workflow.
    fn describe(&mut self, counter: &Counter, run: &str) {
        let Some((budget, bounds)) = &counter.period else { return };
        let has_by = budget.by.is_some();
        self.counter.period =
            Some(CountedPeriod { budget: budget.outline(), has_by, bounds: *bounds });
        if self.lacks_by_value {
            self.new_by_value = budget.by.clone().map(|by| ByValue { by, run: run.into() });
        }
    }
}

/// What follows the words on a limit that is reached.
fn remark_on(counter: &Counter) -> String {
    let Some((budget, (_, end))) = &counter.period else { return String::new() };
    let whose = budget.by.as_ref().map(|by| format!(" for '{by}'")).unwrap_or_default();
    format!("; it is per {}{whose}, and starts anew at {end}", budget.per)
}
