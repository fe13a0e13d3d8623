//! The times at which a schedule is due.

use std::fmt;
use std::iter::successors;
use std::time::Duration;

use croner::Cron;
use croner::errors::CronError;
use croner::parser::{CronParser, FixedTimeRule, Year};

use crate::timestamp::{Timestamp, millis};
use crate::zone::Zone;

#[derive(Clone, Debug)]
pub(crate) enum Timing {
    /// The line is parsed when it is needed, since it is far smaller than its parsed form.
    Cron { line: Box<str>, zone: Zone },
    /// Counted from the Unix epoch, so that every process arrives at the same times.
    Every(Duration),
}

/// A time at which a schedule is due. It prints as RFC 3339 on the schedule's own clock.
#[derive(Clone, Debug)]
pub struct DueTime {
    at: Timestamp,
    zone: Zone,
}

impl DueTime {
    /// The moment itself.
    pub fn timestamp(&self) -> Timestamp {
        self.at
    }
}

impl fmt::Display for DueTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = self.zone.at(self.at);
        time.timestamp().display_with_offset(time.offset()).fmt(f)
    }
}

/// As in Vixie cron, a list or a range of hours names fixed times: each runs once on a day when the
/// clocks change.
pub(super) fn parse_cron(line: &str) -> Result<Cron, CronError> {
    let parser = CronParser::builder().year(Year::Disallowed);
    parser.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(line)
}

impl Timing {
    pub(crate) fn zone(&self) -> Zone {
        match self {
            Self::Cron { zone, .. } => zone.clone(),
            Self::Every(_) => Zone::default(),
        }
    }

    /// The due times that come after `time`, in order.
    pub(crate) fn after(&self, time: Timestamp) -> impl Iterator<Item = Timestamp> {
        let cron = self.cron();
        let next = move |time: &Timestamp| {
            let next = match self {
                Self::Cron { zone, .. } => {
                    let start = zone.at(whole_seconds(*time));
                    Timestamp::from_zoned(&cron.as_ref()?.find_next_occurrence(&start, false).ok()?)
                }
                Self::Every(period) => self.latest(*time)?.after(*period),
            };
            Some(next).filter(|next| next > time)
        };
        successors(Some(time), next).skip(1)
    }

    pub(crate) fn due_times(&self, after: Timestamp) -> impl Iterator<Item = DueTime> {
        self.after(after).map(|at| DueTime { at, zone: self.zone() })
    }

    /// The last due time that is not later than `time`.
    pub(crate) fn latest(&self, time: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Cron { zone, .. } => {
                let start = zone.at(whole_seconds(time));
                let found = self.cron()?.find_previous_occurrence(&start, true).ok()?;
                Some(Timestamp::from_zoned(&found))
            }
            Self::Every(period) => {
                let past = time.as_millis().checked_rem(millis(*period))?;
                Some(Timestamp::from_millis(time.as_millis() - past))
            }
        }
    }

    fn cron(&self) -> Option<Cron> {
        if let Self::Cron { line, .. } = self { parse_cron(line).ok() } else { None }
    }
}

fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_millis(time.as_millis() / 1000 * 1000)
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cron { line, zone } => write!(f, "{line} in {zone}"),
            Self::Every(period) => write!(f, "every {}", humantime::format_duration(*period)),
        }
    }
}
