//! Budgets by period: what one counts, and what it has counted.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::ToSpan;
use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::budget::Limits;
use crate::timestamp::Timestamp;
use crate::usage::Usage;
use crate::zone::Zone;

/// The stretch of the calendar after which a budget starts anew.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Period {
    /// From one full hour to the next.
    Hour,
    /// From midnight to midnight.
    Day,
    /// From Monday to Monday.
    Week,
    /// From the first of a month to the first of the next.
    Month,
}

impl Period {
    /// The start and the end of the period that holds `time`.
    pub(crate) fn around(self, time: Timestamp, zone: &Zone) -> (Timestamp, Timestamp) {
        let local = zone.at(time);
        let today = local.date();
        let (first_day, length) = match self {
            Self::Hour => {
                let past_the_hour =
                    local.time().duration_since(jiff::civil::time(local.hour(), 0, 0, 0));
                let start = time.before(past_the_hour.unsigned_abs());
                return (start, start.after(Duration::from_hours(1)));
            }
            Self::Day => (today, 1.day()),
            Self::Week => {
                let since_monday = today.weekday().to_monday_zero_offset();
                (today.saturating_sub(i64::from(since_monday).days()), 1.week())
            }
            Self::Month => (today.first_of_month(), 1.month()),
        };
        // Only the last day of the year 9999 has no midnight after it.
        let midnight = |date: Date| {
            let midnight = date.to_zoned_datetime(local.time_zone().clone());
            midnight.map_or(time, |midnight| Timestamp::from_zoned(&midnight))
        };
        (midnight(first_day), midnight(first_day.saturating_add(length)))
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A budget with `per`, as it is settled for one run.
#[derive(Clone, Debug)]
pub(crate) struct PeriodicBudget {
    /// A digest of what it counts, its value of `by` included. A new limit leaves it as it is.
    pub id: String,
    pub workflow: String,
    pub node: Arc<str>,
    /// If it is set, only the calls of the nodes that name this agent count.
    pub agent: Option<Arc<str>>,
    pub per: Period,
    pub zone: Zone,
    pub by: Option<String>,
    pub limits: Limits,
}

impl PeriodicBudget {
    /// Whether it counts the calls of a node that names `agent`.
    pub(crate) fn covers(&self, agent: Option<&Arc<str>>) -> bool {
        self.agent.is_none() || self.agent.as_ref() == agent
    }

    /// The budget with no period yet, and without its value of `by`.
    pub(crate) fn outline(&self) -> Spend {
        let Limits { tokens, cost, calls } = self.limits;
        Spend {
            workflow_id: self.workflow.clone(),
            node_id: self.node.to_string(),
            agent: self.agent.as_deref().map(String::from),
            per: self.per,
            timezone: self.zone.to_string(),
            by: None,
            max_cost: cost.map(|cap| cap.max),
            max_calls: calls.map(|cap| cap.max as u64),
            max_tokens: tokens.map(|cap| cap.max.ceil() as u64),
            periods: Vec::new(),
        }
    }
}

/// What has been spent under one budget with `per`, by one value of its `by`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Spend {
    /// The workflow whose runs it counts. Empty for spawned nodes.
    pub workflow_id: String,
    /// The first node that states the budget.
    pub node_id: String,
    /// The budget's `agent`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// How long each period is.
    pub per: Period,
    /// The time zone in which periods begin.
    pub timezone: String,
    /// The value of `by`, such as a customer. Once that is forgotten, `#` and a digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// The limit on cost, as the latest call had it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_cost: Option<f64>,
    /// The limit on calls, likewise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_calls: Option<u64>,
    /// The limit on tokens, likewise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u64>,
    /// The periods in which it was used, oldest first.
    pub periods: Vec<PeriodSpend>,
}

/// What was spent in one period. A call belongs to the period in which it began.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PeriodSpend {
    /// Its first moment.
    pub start: Timestamp,
    /// The first moment of the next.
    pub end: Timestamp,
    /// The cost of its model calls.
    pub cost: f64,
    /// Model and tool calls together.
    pub calls: u64,
    /// Input and output tokens together.
    pub tokens: u64,
}

impl PeriodSpend {
    pub(crate) fn new((start, end): (Timestamp, Timestamp), spent: Usage) -> Self {
        Self { start, end, cost: spent.cost, calls: spent.calls, tokens: spent.tokens() }
    }
}

#[cfg(test)]
mod tests {
    use super::Period::*;
    use super::*;

    fn time(text: &str) -> Timestamp {
        serde_json::from_value(format!("{text}:00Z").into()).unwrap()
    }

    #[test]
    fn periods_follow_the_zones_clocks() {
        for (per, zone, start, end) in [
            (Day, "UTC", "2027-01-02T00:00", "2027-01-03T00:00"),
            // The days on which the clocks change have 23 and 25 hours.
            (Day, "Europe/Berlin", "2027-03-27T23:00", "2027-03-28T22:00"),
            (Day, "Europe/Berlin", "2027-10-30T22:00", "2027-10-31T23:00"),
            // Here the clocks skipped midnight itself.
            (Day, "America/Sao_Paulo", "2018-11-04T03:00", "2018-11-05T02:00"),
            // Both of these are the hour from two to three.
            (Hour, "Europe/Berlin", "2027-10-31T00:00", "2027-10-31T01:00"),
            (Hour, "Europe/Berlin", "2027-10-31T01:00", "2027-10-31T02:00"),
            (Hour, "Asia/Kolkata", "2027-01-02T09:30", "2027-01-02T10:30"),
            (Week, "America/New_York", "2026-12-28T05:00", "2027-01-04T05:00"),
            (Month, "Asia/Tokyo", "2028-01-31T15:00", "2028-02-29T15:00"),
        ] {
            let (zone, start, end) = (zone.parse().unwrap(), time(start), time(end));
            for within in [start, end.before(Duration::from_millis(1))] {
                assert_eq!(per.around(within, &zone), (start, end), "{per} in {zone} at {within}");
            }
            assert_eq!(per.around(end, &zone).0, end);
        }
    }
}
