//! Entries: small records that need no table of their own.

use rusqlite::Row;

use super::error::SqliteError;
use super::transaction::{Millis, Tx, count};
use crate::store::{Entry, EntryFilter, Swap};

fn read(kind: &'static str, row: &Row) -> rusqlite::Result<Entry> {
    let due_at = row.get::<_, Option<Millis>>(1)?.map(|Millis(at)| at);
    Ok(Entry { kind, key: row.get(0)?, due_at, value: row.get(2)? })
}

pub(super) fn find(tx: &Tx, kind: &'static str, key: &str) -> Result<Option<Entry>, SqliteError> {
    let sql = "SELECT key, due_at, value FROM entries WHERE kind = ? AND key = ?";
    tx.first(sql, (kind, key), |row| read(kind, row))
}

pub(super) fn list(
    tx: &Tx,
    kind: &'static str,
    filter: &EntryFilter,
    limit: usize,
) -> Result<Vec<Entry>, SqliteError> {
    match filter {
        EntryFilter::Prefix(prefix) => {
            let sql = "SELECT key, due_at, value FROM entries
                WHERE kind = ?1 AND key >= ?2 AND key < ?2 || char(0x10FFFF) ORDER BY key LIMIT ?3";
            tx.all(sql, (kind, prefix, count(limit)), |row| read(kind, row))
        }
        EntryFilter::DueBy(time) => {
            let sql = "SELECT key, due_at, value FROM entries
                WHERE kind = ? AND due_at <= ? ORDER BY due_at LIMIT ?";
            tx.all(sql, (kind, Millis(*time), count(limit)), |row| read(kind, row))
        }
    }
}

pub(super) fn swap(tx: &Tx, swaps: &[Swap]) -> Result<bool, SqliteError> {
    for swap in swaps {
        let Entry { kind, key, .. } = swap.entry();
        if find(tx, kind, key)?.map(|stored| stored.value).as_deref() != swap.expected() {
            return Ok(false);
        }
    }
    for swap in swaps {
        match swap {
            Swap::Put { entry, .. } => {
                insert(tx, "INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)", entry)?
            }
            Swap::Delete(Entry { kind, key, .. }) => {
                tx.erase("DELETE FROM entries WHERE kind = ? AND key = ?", (kind, key))?
            }
        }
    }
    Ok(true)
}

/// Adds those whose keys are free.
pub(super) fn add(tx: &Tx, entries: &[Entry]) -> Result<(), SqliteError> {
    let sql = "INSERT OR IGNORE INTO entries VALUES (?, ?, ?, ?)";
    entries.iter().try_for_each(|entry| insert(tx, sql, entry))
}

fn insert(tx: &Tx, sql: &str, entry: &Entry) -> Result<(), SqliteError> {
    let Entry { kind, key, due_at, value } = entry;
    tx.execute(sql, (kind, key, due_at.map(Millis), value)).map(drop)
}
