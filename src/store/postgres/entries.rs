//! Entries: small records that need no table of their own.

use serde::Serialize;
use sqlx::query_as;

use super::job::WriteReply;
use super::ops::{Name, count, name};
use super::records::Reader;
use super::server::PostgresError;
use crate::store::{Entry, EntryFilter, Swap};
use crate::timestamp::Timestamp;

/// An entry or a swap, as `functions/entries.sql` reads it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct EntryWrite<'a> {
    kind: &'a str,
    key: Name<'a>,
    due_at: Option<u64>,
    /// `None` deletes the entry.
    value: Option<&'a str>,
    expected: Option<&'a str>,
}

impl<'a> EntryWrite<'a> {
    fn new(Entry { kind, key, due_at, value }: &'a Entry) -> Self {
        let due_at = due_at.map(Timestamp::as_millis);
        Self { kind, key: name(key), due_at, value: Some(value), expected: None }
    }

    pub(super) fn all(entries: &'a [Entry]) -> Vec<Self> {
        entries.iter().map(Self::new).collect()
    }

    pub(super) fn of_swap(swap: &'a Swap) -> Self {
        let write = Self { expected: swap.expected(), ..Self::new(swap.entry()) };
        match swap {
            Swap::Put { .. } => write,
            Swap::Delete(_) => Self { value: None, ..write },
        }
    }
}

pub(super) fn read(
    kind: &'static str,
    key: String,
    mut reply: WriteReply,
) -> Result<Option<Entry>, PostgresError> {
    let Some(value) = reply.values.next() else { return Ok(None) };
    let due_at = reply.json::<Option<u64>>()?.map(Timestamp::from_millis);
    Ok(Some(Entry { kind, key, due_at, value }))
}

impl Reader {
    pub(super) async fn entries(
        &self,
        kind: &'static str,
        filter: EntryFilter,
        limit: usize,
    ) -> Result<Vec<Entry>, PostgresError> {
        let statement = match filter {
            EntryFilter::Prefix(prefix) => query_as(
                "SELECT key, due_at, value FROM callboard.entries
                WHERE key >= $1 AND key < $1 || $2 AND kind = $3 ORDER BY key LIMIT $4",
            )
            .bind(prefix)
            .bind(char::MAX.to_string()),
            EntryFilter::DueBy(time) => query_as(
                "SELECT key, due_at, value FROM callboard.entries
                WHERE due_at <= $1 AND kind = $2 ORDER BY due_at LIMIT $3",
            )
            .bind(time.as_millis().cast_signed()),
        };
        let rows: Vec<(String, Option<i64>, String)> =
            statement.bind(kind).bind(count(limit)).fetch_all(&self.pool).await?;
        let entries = rows.into_iter().map(|(key, due_at, value)| {
            let due_at = due_at.map(|at| Timestamp::from_millis(at.cast_unsigned()));
            Entry { kind, key, due_at, value }
        });
        Ok(entries.collect())
    }
}
