//! Which runs and questions to list, and writing a list as it is read, for the command line and the
//! server alike.

use std::str::FromStr;
use std::time::SystemTime;

use callboard::cli_support::ServerSettings;
use callboard::{InputFilter, RunFilter, RunStatus, Timestamp};
use clap::Args;
use futures_util::{Stream, StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::conversation::caller_named;

#[derive(Args, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunQuery {
    /// Only runs that are queued, running, waiting, paused, success, failure or cancelled
    #[arg(long, value_parser = run_status)]
    status: Option<RunStatus>,
    /// Only runs of this workflow
    #[arg(long, value_name = "ID")]
    workflow: Option<String>,
    /// Only runs of this conversation
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Only runs for this caller, or with an empty name for the operators
    #[arg(long, value_name = "NAME")]
    pub caller: Option<String>,
    /// Only runs started since: a time ago such as 1d, or a UTC date or time
    #[arg(long, value_name = "WHEN")]
    #[schemars(with = "Option<String>")]
    since: Option<Since>,
    /// Only runs with this text in their input, results, error or open questions
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    #[serde(rename = "q")]
    search: Option<String>,
    /// Only so many of the newest
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// Only runs older than this one, such as the last of a listing
    #[arg(long, value_name = "RUN")]
    pub before: Option<String>,
}

impl RunQuery {
    pub fn filter(self, settings: &ServerSettings) -> RunFilter {
        let caller = self.caller.as_deref().map(|name| caller_named(name, settings));
        let mut filter = RunFilter::default().abridged();
        filter = self.status.into_iter().fold(filter, RunFilter::status);
        filter = self.workflow.into_iter().fold(filter, RunFilter::workflow);
        filter = self.session.into_iter().fold(filter, RunFilter::session);
        filter = caller.into_iter().fold(filter, RunFilter::caller);
        filter = self.since.map(|Since(time)| time).into_iter().fold(filter, RunFilter::since);
        filter = self.search.as_deref().into_iter().fold(filter, RunFilter::search);
        filter = self.limit.into_iter().fold(filter, RunFilter::limit);
        self.before.into_iter().fold(filter, RunFilter::before)
    }
}

#[derive(Args, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InputQuery {
    /// Only so many of the newest, newest first
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Only questions older than this one, newest first
    #[arg(long, value_name = "QUESTION")]
    pub before: Option<String>,
}

impl InputQuery {
    /// Pages go back in time, as those of runs do. The whole list is in the order of asking.
    pub fn filter(self) -> InputFilter {
        if self.limit.is_none() && self.before.is_none() {
            return InputFilter::default().oldest_first();
        }
        let filter = self.limit.into_iter().fold(InputFilter::default(), InputFilter::limit);
        self.before.into_iter().fold(filter, InputFilter::before)
    }
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
struct Since(Timestamp);

impl FromStr for Since {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let ago = |age| SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH);
        let time = (humantime::parse_duration(text).ok().map(ago))
            .or_else(|| humantime::parse_rfc3339_weak(text).ok())
            .or_else(|| humantime::parse_rfc3339(&format!("{text}T00:00:00Z")).ok());
        time.map(|time| Self(time.into())).ok_or(
            "since takes a time ago such as 90m or 1d, or a UTC date or time such as 2027-01-31 or \
             2027-01-31T09:00:00Z",
        )
    }
}

impl TryFrom<String> for Since {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

fn run_status(text: &str) -> Result<RunStatus, &'static str> {
    serde_json::from_value(text.to_uppercase().into())
        .map_err(|_| "give queued, running, waiting, paused, success, failure or cancelled")
}

/// The pieces of a JSON array of `items`, which are JSON. Nothing comes before the first item, so a
/// listing that fails at once has written nothing. Stop at the first error.
pub fn json_array<E>(
    items: impl Stream<Item = Result<String, E>>,
) -> impl Stream<Item = Result<String, E>> {
    let items_then_end = items.map(|item| item.map(Some)).chain(stream::iter([Ok(None)]));
    items_then_end.enumerate().map(|(place, item)| {
        Ok(match (place, item?) {
            (0, None) => "[]".into(),
            (0, Some(first)) => format!("[{first}"),
            (_, Some(next)) => format!(",{next}"),
            (_, None) => "]".into(),
        })
    })
}
