//! One model of the table.

use std::collections::HashMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::pattern::Names;
use crate::timestamp::Timestamp;

const DAY_MILLIS: u64 = 86_400_000;

#[derive(Debug, Deserialize)]
pub(crate) struct Entry {
    #[serde(rename = "match")]
    names: Names,
    pub context_window: Option<u64>,
    /// Set where the prompt may fill only a part of the window.
    pub max_input_tokens: Option<u64>,
    pub max_output_tokens: Option<u64>,
    prices: Schedule,
}

/// Dollars for a million tokens, for one size of prompt at one time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ListedRates {
    pub input: f64,
    pub output: f64,
    pub cache_read: Option<f64>,
    pub cache_write: Option<f64>,
    pub cache_write_1h: Option<f64>,
    /// For each call, whatever its tokens.
    pub fee: f64,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "prices must be numbers that are not negative, or tiers of them")]
enum Schedule {
    /// The last one that applies holds.
    Periods(Vec<Period>),
    Always(Box<PriceList>),
}

#[derive(Debug, Deserialize)]
struct Period {
    constraint: Option<Constraint>,
    prices: PriceList,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Constraint {
    From { start_date: Date },
    Daily { start_time: TimeOfDay, end_time: TimeOfDay },
}

#[derive(Debug, Deserialize)]
struct PriceList {
    input_mtok: Option<Price>,
    output_mtok: Option<Price>,
    cache_read_mtok: Option<Price>,
    cache_write_mtok: Option<Price>,
    cache_write_1h_mtok: Option<Price>,
    requests_kcount: Option<Price>,
    #[serde(flatten)]
    others: HashMap<String, IgnoredAny>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Price {
    Flat(Amount),
    /// A prompt that is longer than a tier's start has all of the call at that tier's price.
    Tiered {
        base: Amount,
        tiers: Vec<Tier>,
    },
}

#[derive(Debug, Deserialize)]
struct Tier {
    start: u64,
    price: Amount,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "f64")]
struct Amount(f64);

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Date(Timestamp);

/// Milliseconds after midnight in UTC.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct TimeOfDay(u64);

impl Entry {
    pub(super) fn is_for(&self, model: &str) -> bool {
        self.names.include(model)
    }

    /// `None` for a model that is not paid for by the token.
    pub(crate) fn rates(&self, prompt_tokens: u64, now: Timestamp) -> Option<ListedRates> {
        let list = match &self.prices {
            Schedule::Always(list) => &**list,
            Schedule::Periods(periods) => {
                let applies = |it: &&Period| it.constraint.as_ref().is_none_or(|it| it.holds(now));
                &periods.iter().rfind(applies).or(periods.first())?.prices
            }
        };
        if list.input_mtok.is_none() && list.output_mtok.is_none() && !list.others.is_empty() {
            return None;
        }
        let rate = |price: &Option<Price>| price.as_ref().map(|price| price.at(prompt_tokens));
        Some(ListedRates {
            input: rate(&list.input_mtok).unwrap_or(0.0),
            output: rate(&list.output_mtok).unwrap_or(0.0),
            cache_read: rate(&list.cache_read_mtok),
            cache_write: rate(&list.cache_write_mtok),
            cache_write_1h: rate(&list.cache_write_1h_mtok),
            fee: rate(&list.requests_kcount).unwrap_or(0.0) / 1000.0,
        })
    }
}

impl Constraint {
    fn holds(&self, now: Timestamp) -> bool {
        let time = now.as_millis() % DAY_MILLIS;
        match *self {
            Self::From { start_date: Date(start) } => now >= start,
            Self::Daily { start_time: TimeOfDay(start), end_time: TimeOfDay(end) } => {
                if start <= end {
                    (start..end).contains(&time)
                } else {
                    !(end..start).contains(&time)
                }
            }
        }
    }
}

impl Price {
    fn at(&self, prompt_tokens: u64) -> f64 {
        match self {
            Self::Flat(price) => price.0,
            Self::Tiered { base, tiers } => {
                let reached = tiers.iter().filter(|tier| prompt_tokens > tier.start);
                reached.max_by_key(|tier| tier.start).map_or(base.0, |tier| tier.price.0)
            }
        }
    }
}

impl TryFrom<f64> for Amount {
    type Error = &'static str;

    fn try_from(price: f64) -> Result<Self, Self::Error> {
        if price >= 0.0 { Ok(Self(price)) } else { Err("a price is negative") }
    }
}

impl TryFrom<String> for Date {
    type Error = humantime::TimestampError;

    fn try_from(date: String) -> Result<Self, Self::Error> {
        humantime::parse_rfc3339(&format!("{date}T00:00:00Z")).map(|time| Self(time.into()))
    }
}

impl TryFrom<String> for TimeOfDay {
    type Error = humantime::TimestampError;

    fn try_from(time: String) -> Result<Self, Self::Error> {
        let time = time.trim_end_matches("+00:00").trim_end_matches('Z');
        let time = humantime::parse_rfc3339(&format!("1970-01-01T{time}Z"))?;
        Ok(Self(Timestamp::from(time).as_millis()))
    }
}
