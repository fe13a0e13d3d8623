//! A counter that processes share through the store: what has been spent, and what calls have reserved.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::budget::WorstCase;
use super::ledger::Tally;
use super::period::Spend;
use crate::timestamp::Timestamp;
use crate::usage::Usage;

/// For this long after its deadline, a call can still replace its charge with what it really spent.
const TIME_TO_SETTLE: Duration = Duration::from_hours(24);

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct SharedCounter {
    spent: Usage,
    holds: Vec<Hold>,
    /// An allowance's limit.
    pub max_cost: Option<f64>,
    /// What a counter of a budget with `per` counts.
    pub period: Option<CountedPeriod>,
    /// Whether `budget.spent` has been sent.
    pub was_noticed: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CountedPeriod {
    pub budget: Spend,
    pub has_by: bool,
    pub bounds: (Timestamp, Timestamp),
}

/// The room that one call has reserved.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Hold {
    pub id: u64,
    pub worst: WorstCase,
    /// If it is not settled by then, its process is taken to have died, and it counts as `if_lost`.
    pub deadline: Timestamp,
    pub if_lost: Usage,
    /// A hash of the call's run and step, by which a resumed run finds its earlier reservation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<u64>,
}

/// JSON has no infinity, which absurd prices can add up to.
fn storable(usage: Usage) -> Usage {
    Usage { cost: usage.cost.min(f64::MAX), ..usage }
}

impl SharedCounter {
    pub(crate) fn spent_at(&self, now: Timestamp) -> Usage {
        let lost = self.holds.iter().filter(|hold| hold.deadline <= now);
        lost.fold(self.spent, |spent, hold| spent + hold.if_lost)
    }

    pub(crate) fn tally_at(&self, now: Timestamp) -> Tally {
        let mut tally = Tally::new(self.spent_at(now));
        self.holds
            .iter()
            .filter(|hold| hold.deadline > now)
            .for_each(|hold| tally.hold(hold.worst));
        tally
    }

    pub(crate) fn hold(&mut self, hold: Hold) {
        self.holds.push(Hold { if_lost: storable(hold.if_lost), ..hold });
    }

    /// Replaces a hold with what its call has spent. Doing so again changes nothing.
    pub(crate) fn settle(&mut self, id: u64, spent: Usage) -> bool {
        let place = self.holds.iter().position(|hold| hold.id == id);
        if let Some(place) = place {
            self.holds.swap_remove(place);
            self.add(spent);
        }
        place.is_some()
    }

    /// A step is taken again only after its process has died, so nobody need wait for its earlier
    /// call. That is charged as lost from `now` on. Returns whether there was one.
    pub(crate) fn give_up_on(&mut self, step: u64, now: Timestamp) -> bool {
        let is_its = |hold: &&mut Hold| hold.step == Some(step) && hold.deadline > now;
        self.holds.iter_mut().find(is_its).map(|hold| hold.deadline = now).is_some()
    }

    pub(crate) fn add(&mut self, spent: Usage) {
        self.spent = storable(self.spent + spent);
    }

    /// Makes the charges for calls that were lost long ago final, so that their holds do not pile up.
    pub(crate) fn write_off_lost_calls(&mut self, now: Timestamp) {
        let cutoff = now.before(TIME_TO_SETTLE);
        self.spent = storable(self.spent_at(cutoff));
        self.holds.retain(|hold| hold.deadline > cutoff);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::budget::{Cap, Limits};

    fn costing(cost: f64) -> Usage {
        Usage { cost, ..Usage::ONE_CALL }
    }

    fn hour(number: u64) -> Timestamp {
        Timestamp::EPOCH.after(Duration::from_hours(number))
    }

    fn holding_five_until_hour_two() -> SharedCounter {
        let mut counter = SharedCounter::default();
        let worst = WorstCase { tokens: None, cost: Some(5.0) };
        counter.hold(Hold { id: 1, worst, deadline: hour(2), if_lost: costing(5.0), step: None });
        counter
    }

    #[test]
    fn a_call_holds_others_up_until_its_deadline_and_is_then_charged() {
        let limits = Limits { cost: Some(Cap { max: 4.0, hard: false }), ..Limits::default() };
        let mut counter = holding_five_until_hour_two();
        assert_eq!(counter.tally_at(hour(1)).has_room(&limits), Ok(false));
        assert!(counter.tally_at(hour(2)).has_room(&limits).is_err());

        counter.write_off_lost_calls(hour(26));
        assert!(counter.holds.is_empty() && !counter.settle(1, costing(1.0)));
        assert_eq!(counter.spent_at(hour(26)), costing(5.0));
    }

    #[test]
    fn a_late_call_is_charged_what_it_spent_and_only_once() {
        let mut counter = holding_five_until_hour_two();
        counter.write_off_lost_calls(hour(3));
        assert!(counter.settle(1, costing(1.0)) && !counter.settle(1, costing(1.0)));
        assert_eq!(counter.spent_at(hour(3)), costing(1.0));
    }
}
