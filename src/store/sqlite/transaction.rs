//! The database as an operation sees it.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ToSqlOutput, ValueRef};
use rusqlite::{CachedStatement, Connection, OptionalExtension, Params, Row, ToSql};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::fault::Fault;
use super::owners::{OwnerId, Owners};
use crate::store::json::{is_readable, parse};
use crate::store::{PRUNE_BATCH, StoreError};
use crate::timestamp::Timestamp;

/// When to empty the WAL, which still holds the text of deleted rows.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Scrub {
    Needless,
    Soon,
    BeforeReplying,
}

/// A connection, and what its handle knows beyond what the file says.
pub(super) struct Session {
    pub connection: Connection,
    pub owners: Owners,
    /// Owned runs that have lost a write, and why.
    pub broken: HashMap<String, StoreError>,
    /// Runs that this handle has given up, though the file does not say so yet.
    pub abandoned: HashSet<String>,
    pub scrub: Cell<Scrub>,
}

/// An open transaction. Without the write lock, the first change fails with [`Fault::NeedsLock`],
/// so an operation that turns out to change nothing never takes that lock.
pub(super) struct Tx<'a> {
    pub session: &'a Session,
    pub has_lock: bool,
}

impl Tx<'_> {
    pub(super) fn execute(&self, sql: &str, params: impl Params) -> Result<usize, Fault> {
        self.require_lock()?;
        self.with_statement(sql, |statement| statement.execute(params))
    }

    /// Runs an `INSERT` and gives the new row's `seq`.
    pub(super) fn insert(&self, sql: &str, params: impl Params) -> Result<i64, Fault> {
        self.execute(sql, params)?;
        Ok(self.session.connection.last_insert_rowid())
    }

    pub(super) fn first<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>, Fault> {
        self.with_statement(sql, |statement| statement.query_row(params, read).optional())
    }

    /// The first column of the first row.
    pub(super) fn value<T: FromSql>(
        &self,
        sql: &str,
        params: impl Params,
    ) -> Result<Option<T>, Fault> {
        self.first(sql, params, |row| row.get(0))
    }

    pub(super) fn exists(&self, sql: &str, params: impl Params) -> Result<bool, Fault> {
        self.with_statement(sql, |statement| statement.exists(params))
    }

    pub(super) fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, Fault> {
        self.with_statement(sql, |statement| statement.query_map(params, read)?.collect())
    }

    fn with_statement<T>(
        &self,
        sql: &str,
        run: impl FnOnce(&mut CachedStatement) -> rusqlite::Result<T>,
    ) -> Result<T, Fault> {
        let mut statement = self.session.connection.prepare_cached(sql)?;
        let result = run(&mut statement);
        #[cfg(test)]
        super::tests::count_work(&statement);
        Ok(result?)
    }

    fn require_lock(&self) -> Result<(), Fault> {
        if self.has_lock { Ok(()) } else { Err(Fault::NeedsLock) }
    }

    /// This handle's id, once others can tell that it is alive.
    pub(super) fn enrol(&self) -> Result<OwnerId, Fault> {
        self.require_lock()?;
        self.session.owners.enrol()?;
        Ok(self.session.owners.me)
    }

    /// Whether `run`, whose row names `owner`, is this handle's.
    pub(super) fn is_mine(&self, run: &str, owner: Option<OwnerId>) -> bool {
        // Taking the write lock begins by putting abandoned runs right in the file.
        owner == Some(self.session.owners.me)
            && (self.has_lock || !self.session.abandoned.contains(run))
    }

    /// Whether `run`, whose row names `owner`, has a live one.
    pub(super) fn is_driven(&self, run: &str, owner: Option<OwnerId>) -> Result<bool, Fault> {
        let owners = &self.session.owners;
        match owner {
            Some(other) if other != owners.me => Ok(owners.is_alive(other)?),
            _ => Ok(self.is_mine(run, owner)),
        }
    }

    /// Runs a `DELETE` of text that has to leave the WAL too.
    pub(super) fn erase(&self, sql: &str, params: impl Params) -> Result<(), Fault> {
        if self.execute(sql, params)? > 0 && self.session.scrub.get() == Scrub::Needless {
            self.session.scrub.set(Scrub::Soon);
        }
        Ok(())
    }

    /// Erases a batch of the rows that are `old` by `cutoff`, and says whether more may be left.
    /// Triggers take along what belongs to each row.
    pub(super) fn erase_batch(
        &self,
        table: &str,
        old: &str,
        cutoff: Timestamp,
    ) -> Result<bool, Fault> {
        let batch = format!("SELECT seq FROM {table} WHERE {old} LIMIT {PRUNE_BATCH}");
        let found = self.all(&batch, [Millis(cutoff)], |_| Ok(()))?.len();
        if found > 0 {
            self.erase(&format!("DELETE FROM {table} WHERE seq IN ({batch})"), [Millis(cutoff)])?;
        }
        Ok(found == PRUNE_BATCH)
    }

    /// Has all that was erased so far gone by the time that the caller hears back.
    pub(super) fn hasten_scrub(&self) {
        if self.session.scrub.get() == Scrub::Soon {
            self.session.scrub.set(Scrub::BeforeReplying);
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

/// JSON text for data from outside. What nests too deeply to be read back is refused, since one
/// such row would fail every listing that it is in.
pub(super) fn readable(value: &impl Serialize) -> Result<String, Fault> {
    let text = serde_json::to_string(value).map_err(std::io::Error::from)?;
    if is_readable(&text) { Ok(text) } else { Err(Fault::Unreadable) }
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

/// A count as SQLite takes it.
pub(super) fn count(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
