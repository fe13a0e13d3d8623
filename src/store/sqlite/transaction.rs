//! The database as an operation sees it.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ToSqlOutput, ValueRef};
use rusqlite::{CachedStatement, Connection, OptionalExtension, Params, Row, Rows, ToSql};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::SqliteError;
use super::owners::{OwnerId, Owners};
use crate::store::json::{is_readable, parse};
use crate::store::turn_cache::TurnCache;
use crate::store::{PRUNE_BATCH, StoreError};
use crate::timestamp::Timestamp;

/// So few free pages are left for new rows, and are not worth the write lock.
const FREE_PAGES_KEPT: i64 = 32;
/// The most pages that one transaction gives back: 16 MB.
const SHRINK_PAGES: usize = 4096;

/// When to empty the WAL. It keeps the text of deleted rows on disk until it is emptied.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum WalTruncation {
    NotNeeded,
    Soon,
    BeforeReplying,
}

/// A connection, and the handle's state that is not in the file.
pub(super) struct Session {
    pub connection: Connection,
    pub owners: Owners,
    /// The owned runs with a step that could not be written, and the error. Their later writes fail
    /// too.
    pub journal_errors: HashMap<String, StoreError>,
    /// Runs that this handle has given up but the file still shows as its own, because the write
    /// failed. The first write transaction after a run's last outcome is written corrects it.
    pub abandoned: HashSet<String>,
    pub wal_truncation: Cell<WalTruncation>,
    pub turn_cache: TurnCache,
}

/// An open transaction. Without the write lock, the first change fails with [`SqliteError::NeedsLock`],
/// so an operation that turns out to change nothing never takes that lock.
pub(super) struct Tx<'a> {
    pub session: &'a Session,
    pub has_lock: bool,
}

impl Tx<'_> {
    pub(super) fn execute(&self, sql: &str, params: impl Params) -> Result<usize, SqliteError> {
        self.require_lock()?;
        self.with_statement(sql, |statement| statement.execute(params))
    }

    /// Runs an `INSERT` and gives the new row's `seq`.
    pub(super) fn insert(&self, sql: &str, params: impl Params) -> Result<i64, SqliteError> {
        self.execute(sql, params)?;
        Ok(self.session.connection.last_insert_rowid())
    }

    pub(super) fn first<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>, SqliteError> {
        self.with_statement(sql, |statement| statement.query_row(params, read).optional())
    }

    /// The first column of the first row.
    pub(super) fn value<T: FromSql>(
        &self,
        sql: &str,
        params: impl Params,
    ) -> Result<Option<T>, SqliteError> {
        self.first(sql, params, |row| row.get(0))
    }

    pub(super) fn exists(&self, sql: &str, params: impl Params) -> Result<bool, SqliteError> {
        self.with_statement(sql, |statement| statement.exists(params))
    }

    pub(super) fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, SqliteError> {
        self.with_statement(sql, |statement| statement.query_map(params, read)?.collect())
    }

    /// Hands `read` the rows as they are found, so that it can stop early.
    pub(super) fn with_rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(Rows) -> Result<T, SqliteError>,
    ) -> Result<T, SqliteError> {
        self.with_statement(sql, |statement| statement.query(params).map(read))?
    }

    fn with_statement<T>(
        &self,
        sql: &str,
        run: impl FnOnce(&mut CachedStatement) -> rusqlite::Result<T>,
    ) -> Result<T, SqliteError> {
        let mut statement = self.session.connection.prepare_cached(sql)?;
        let result = run(&mut statement);
        #[cfg(test)]
        super::tests::count_work(&statement);
        Ok(result?)
    }

    pub(super) fn require_lock(&self) -> Result<(), SqliteError> {
        if self.has_lock { Ok(()) } else { Err(SqliteError::NeedsLock) }
    }

    /// Takes the file lock that shows other processes that this handle is alive, and returns the
    /// handle's id. Call it before writing that id to a row.
    pub(super) fn register_owner(&self) -> Result<OwnerId, SqliteError> {
        self.require_lock()?;
        self.session.owners.register()?;
        Ok(self.session.owners.me)
    }

    /// Whether this handle owns `run`, given the `owner` in its row.
    pub(super) fn is_mine(&self, run: &str, owner: Option<OwnerId>) -> bool {
        // A write transaction starts by clearing the owner of abandoned runs, so there the row can
        // be trusted. A run with unwritten outcomes keeps its owner, so that it is not claimed.
        owner == Some(self.session.owners.me)
            && (self.has_lock || !self.session.abandoned.contains(run))
    }

    /// Whether `run` has a live owner, given the `owner` in its row.
    pub(super) fn is_driven(&self, run: &str, owner: Option<OwnerId>) -> Result<bool, SqliteError> {
        let owners = &self.session.owners;
        match owner {
            Some(other) if other != owners.me => Ok(owners.is_alive(other)?),
            _ => Ok(self.is_mine(run, owner)),
        }
    }

    /// Runs a statement that removes text, and schedules emptying the WAL so that it leaves the disk.
    pub(super) fn erase(&self, sql: &str, params: impl Params) -> Result<(), SqliteError> {
        if self.execute(sql, params)? > 0 {
            self.truncate_wal_soon();
        }
        Ok(())
    }

    fn truncate_wal_soon(&self) {
        if self.session.wal_truncation.get() == WalTruncation::NotNeeded {
            self.session.wal_truncation.set(WalTruncation::Soon);
        }
    }

    /// Gives a batch of the file's free pages back to the disk. Returns whether more are left.
    pub(super) fn shrink(&self) -> Result<bool, SqliteError> {
        let free_pages = || self.value::<i64>("PRAGMA freelist_count", []);
        let before = free_pages()?;
        if before < Some(FREE_PAGES_KEPT) {
            return Ok(false);
        }
        self.require_lock()?;
        self.all(&format!("PRAGMA incremental_vacuum({SHRINK_PAGES})"), [], |_| Ok(()))?;
        // The file is cut only when the WAL is written back to it.
        self.truncate_wal_soon();
        Ok((Some(FREE_PAGES_KEPT)..before).contains(&free_pages()?))
    }

    /// Erases a batch of the rows that match the condition `old`, with `cutoff` as its parameter.
    /// Returns whether more may be left.
    pub(super) fn erase_batch(
        &self,
        table: &str,
        old: &str,
        cutoff: Timestamp,
    ) -> Result<bool, SqliteError> {
        let batch = format!("SELECT seq FROM {table} WHERE {old} LIMIT {PRUNE_BATCH}");
        let found = self.all(&batch, [Millis(cutoff)], |_| Ok(()))?.len();
        if found > 0 {
            self.erase(&format!("DELETE FROM {table} WHERE seq IN ({batch})"), [Millis(cutoff)])?;
        }
        Ok(found == PRUNE_BATCH)
    }

    /// If anything has been erased, asks for the WAL to be emptied before the caller gets its
    /// reply.
    pub(super) fn truncate_wal_before_reply(&self) {
        if self.session.wal_truncation.get() == WalTruncation::Soon {
            self.session.wal_truncation.set(WalTruncation::BeforeReplying);
        }
    }
}

/// A column that holds JSON text.
pub(super) struct Json<T>(pub T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        let text = serde_json::to_string(&self.0);
        Ok(text.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?.into())
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        parse(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}

/// Encodes data that came from outside, and refuses what could not be parsed again. One such row
/// would fail every listing that includes it.
pub(super) fn to_readable_json(value: &impl Serialize) -> Result<String, SqliteError> {
    let text = to_json(value)?;
    if is_readable(&text) { Ok(text) } else { Err(SqliteError::Unreadable) }
}

pub(super) fn to_json(value: &impl Serialize) -> Result<String, SqliteError> {
    Ok(serde_json::to_string(value).map_err(std::io::Error::from)?)
}

pub(super) fn json<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    row.get(column).map(|Json(value)| value)
}

/// A column that holds a [`Timestamp`].
pub(super) struct Millis(pub Timestamp);

impl ToSql for Millis {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(self.0.as_millis().cast_signed().into())
    }
}

impl FromSql for Millis {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Ok(Self(Timestamp::from_millis(value.as_i64()?.cast_unsigned())))
    }
}

/// Converts a count to an SQLite integer, saturating.
pub(super) fn count(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
