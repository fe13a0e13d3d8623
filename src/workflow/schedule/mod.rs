//! A workflow's `schedule`, as its file has it.

#[cfg(test)]
mod tests;
mod timing;

use std::time::Duration;

use regex::Regex;
use serde_json::{Map, Value};

pub use self::timing::DueTime;
pub(crate) use self::timing::Timing;
use self::timing::parse_cron;
use super::Place;
use super::shape::{Fields, Reader};
use crate::message::Payload;
use crate::settings::values;
use crate::timestamp::Timestamp;
use crate::wording::pattern_fault;
use crate::zone::Zone;

pub(crate) const DUE_AT: &str = "dueAt";
const SKIP: &str = "skipIfUnchanged";
const KEYS: &[&str] = &["cron", "every", "timezone", "input", SKIP];
const SHORTEST_PERIOD: Duration = Duration::from_millis(100);

pub(crate) struct ScheduleShape {
    pub timing: Timing,
    input: Map<String, Value>,
    pub skip: Option<SkipRules>,
}

/// The option `skipIfUnchanged`.
pub(crate) struct SkipRules {
    pub ignore: Vec<Regex>,
    pub at_least_every: Option<Duration>,
    pub place: Place,
}

impl ScheduleShape {
    /// The input of the run for the time `due`.
    pub(crate) fn input(&self, due: Timestamp) -> Payload {
        let mut input = self.input.clone();
        input.insert(DUE_AT.into(), due.to_string().into());
        Value::Object(input).into()
    }
}

impl Reader<'_> {
    pub(super) fn schedule(&mut self, workflow: &Fields<'_>) -> Option<Box<ScheduleShape>> {
        let place = workflow.place.key("schedule");
        let schedule = self.map(workflow.get("schedule")?, place, "schedule")?;
        self.check_keys(&schedule, &[KEYS], "");
        let timing = self.timing(&schedule);
        let input = self.scheduled_input(&schedule);
        let skip = self.skip_rules(&schedule);
        Some(Box::new(ScheduleShape { timing: timing?, input: input?, skip }))
    }

    fn timing(&mut self, schedule: &Fields<'_>) -> Option<Timing> {
        let zone = self.text(schedule, "timezone").and_then(|name| {
            name.parse::<Zone>()
                .map_err(|why| self.fault(&schedule.place.key("timezone"), why))
                .ok()
        });
        match (schedule.get("cron"), schedule.get("every")) {
            (Some(_), None) => self.cron(schedule, zone.unwrap_or_default()),
            (None, Some(_)) => {
                if zone.is_some() {
                    let why = "timezone has no effect on every; use cron for times of day";
                    self.fault(&schedule.place.key("timezone"), why);
                }
                let period = self.duration(schedule, "every")?;
                if period < SHORTEST_PERIOD {
                    self.fault(&schedule.place.key("every"), "every must be at least 100ms");
                }
                Some(Timing::Every(period))
            }
            _ => {
                self.fault(&schedule.place, "schedule needs either cron or every");
                None
            }
        }
    }

    fn cron(&mut self, schedule: &Fields<'_>, zone: Zone) -> Option<Timing> {
        let line = self.text(schedule, "cron")?;
        let timing = Timing::Cron { line: line.trim().into(), zone };
        let why = match parse_cron(line.trim()) {
            Ok(_) if timing.after(Timestamp::EPOCH).next().is_some() => return Some(timing),
            Ok(_) => "cron names a date that never comes".into(),
            Err(error) => format!(
                "cron must be five fields, as in '30 2 * * *' (minute, hour, day, month, weekday): {error}"
            ),
        };
        self.fault(&schedule.place.key("cron"), why);
        None
    }

    fn scheduled_input(&mut self, schedule: &Fields<'_>) -> Option<Map<String, Value>> {
        let Some(given) = schedule.get("input") else { return Some(Map::new()) };
        let input = self.map(given, schedule.place.key("input"), "a schedule's input")?;
        if input.has_any(&[DUE_AT]) {
            self.fault(
                &input.place.key(DUE_AT),
                "dueAt is filled in for each run, and cannot be set",
            );
        }
        if given.to_string().contains("${") {
            let why = "a schedule's input takes no placeholders; put them in the nodes' options";
            self.fault(&input.place, why);
        }
        Some(input.map.clone())
    }

    fn skip_rules(&mut self, schedule: &Fields<'_>) -> Option<SkipRules> {
        let place = schedule.place.key(SKIP);
        let rules = match schedule.get(SKIP)? {
            Value::Bool(is_on) => {
                return is_on.then_some(SkipRules {
                    ignore: Vec::new(),
                    at_least_every: None,
                    place,
                });
            }
            Value::Object(map) => Fields { map, place },
            _ => {
                let why = format!("{SKIP} must be true, or a map of {{ignore, atLeastEvery}}");
                self.fault(&place, why);
                return None;
            }
        };
        self.check_keys(&rules, &[&["ignore", "atLeastEvery"]], "");
        let place = rules.place.key("ignore");
        let patterns = self.list(&rules, "ignore").iter().enumerate();
        let ignore = patterns.filter_map(|(index, pattern)| {
            read_pattern(pattern).map_err(|why| self.fault(&place.index(index), why)).ok()
        });
        let ignore = ignore.collect();
        let at_least_every = self.duration(&rules, "atLeastEvery");
        Some(SkipRules { ignore, at_least_every, place: rules.place })
    }

    fn duration(&mut self, fields: &Fields<'_>, key: &str) -> Option<Duration> {
        let time = values::duration(fields.get(key)?);
        time.map_err(|why| self.fault(&fields.place.key(key), format!("{key} {why}"))).ok()
    }
}

fn read_pattern(pattern: &Value) -> Result<Regex, String> {
    let text = pattern.as_str().ok_or("each entry of ignore must be a regular expression")?;
    Regex::new(text).map_err(|error| format!("ignore has a bad pattern: {}", pattern_fault(error)))
}
