//! Time zones, as workflows name them.

use std::fmt;
use std::str::FromStr;

use jiff::ZonedDateTime;
use jiff::tz::TimeZone;

use crate::suggest::did_you_mean;
use crate::timestamp::Timestamp;
use crate::wording::excerpt;

/// An IANA time zone, by default UTC. Its rules come from the system's zone files, or from a
/// bundled copy on a machine that has none.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Zone(TimeZone);

impl Zone {
    /// `time` on this zone's clocks. [`Timestamp::from_zoned`] is the way back.
    pub(crate) fn at(&self, time: Timestamp) -> ZonedDateTime {
        let time = jiff::Timestamp::from_millisecond(time.as_millis().cast_signed());
        time.unwrap_or(jiff::Timestamp::MAX).to_zoned_datetime(self.0.clone())
    }
}

impl Timestamp {
    pub(crate) fn from_zoned(time: &ZonedDateTime) -> Self {
        Self::from_millis(time.timestamp().as_millisecond().try_into().unwrap_or_default())
    }
}

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

impl FromStr for Zone {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).map(Self).ok_or_else(|| {
            let known = Vec::from_iter(jiff::tz::db().available());
            let hint = did_you_mean(name, known.iter().map(|known| known.as_str()));
            let name = excerpt(name);
            format!("timezone must be an IANA name such as Europe/Berlin, got: {name}{hint}")
        })
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.iana_name().unwrap_or("UTC"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zone_is_read_by_its_name() {
        let zone: Zone = "europe/berlin".parse().unwrap();
        assert_eq!(zone.to_string(), "Europe/Berlin");
        let time = Timestamp::from_millis(1_800_000_000_000);
        assert_eq!(zone.at(time).hour() - Zone::default().at(time).hour(), 1);
        assert_eq!(Timestamp::from_zoned(&zone.at(time)), time);
    }

    #[test]
    fn any_other_text_is_refused() {
        let error = "Europe/Berln".parse::<Zone>().unwrap_err();
        assert!(error.ends_with("(did you mean 'Europe/Berlin'?)"), "{error}");
        for name in ["", "+01:00", "Etc/Unknown", "Europe"] {
            assert!(name.parse::<Zone>().is_err(), "{name}");
        }
    }
}
