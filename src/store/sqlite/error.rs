//! What can go wrong with the file, and the message that the user sees.

use std::io;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rusqlite::types::FromSqlError;
use rusqlite::{Error as Sql, ErrorCode};

use crate::store::StoreError;
use crate::store::json::UNREADABLE;

#[derive(Debug, thiserror::Error)]
pub(super) enum SqliteError {
    /// The operation has to start over under the write lock.
    #[error("is not locked for writing")]
    NeedsLock,
    /// The operation declined, for example because this handle does not own the run. It has changed
    /// nothing, so the rest of the transaction can go on.
    #[error(transparent)]
    Refused(#[from] StoreError),
    #[error("is locked by another process")]
    Locked,
    #[error("cannot grow: the disk is full")]
    Full,
    #[error("cannot hold data that {UNREADABLE}")]
    Unreadable,
    #[error("is not a Callboard store")]
    NotAStore,
    #[error("was written by a newer Callboard (format {found}, and this one reads up to {known})")]
    TooNew { found: i64, known: usize },
    #[error("is damaged: it is cut short")]
    Truncated,
    #[error("is damaged: it has lost a part of a run or of a conversation")]
    BlobIsGone,
    #[error("is damaged: {0}")]
    Damaged(Sql),
    #[error("cannot be used: {0}")]
    Sql(Sql),
    #[error("cannot be used: {0}")]
    Io(#[from] io::Error),
}

impl SqliteError {
    /// Whether the fault lies with the file or the machine, so that the same write may succeed later.
    pub(super) fn may_pass(&self) -> bool {
        use ErrorCode::{CannotOpen, OutOfMemory, ReadOnly, SystemIoFailure};
        match self {
            Self::Locked | Self::Full => true,
            Self::Sql(error) => matches!(
                error.sqlite_error_code(),
                Some(SystemIoFailure | CannotOpen | ReadOnly | OutOfMemory)
            ),
            Self::Io(error) => error.raw_os_error().is_some(),
            _ => false,
        }
    }

    pub(super) fn store_error(&self, path: &Path) -> StoreError {
        match self {
            Self::Refused(error) => error.clone(),
            _ => StoreError::Storage(format!("the store {} {self}", path.display())),
        }
    }
}

impl From<Sql> for SqliteError {
    fn from(error: Sql) -> Self {
        match (error.sqlite_error_code(), &error) {
            (Some(ErrorCode::DatabaseBusy), _) => Self::Locked,
            (Some(ErrorCode::DiskFull), _) => Self::Full,
            (Some(ErrorCode::NotADatabase), _) => Self::NotAStore,
            (Some(ErrorCode::DatabaseCorrupt), _)
            | (_, Sql::FromSqlConversionFailure(..) | Sql::InvalidColumnType(..)) => {
                Self::Damaged(error)
            }
            _ => Self::Sql(error),
        }
    }
}

impl From<serde_json::Error> for SqliteError {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(FromSqlError::other(error).into())
    }
}

/// Repeats `attempt` while the file is locked, for up to `busy_timeout`.
///
/// SQLite's own busy handler is not called on every path (not when turning WAL on), and backs off
/// so far that a busy process can starve this one.
pub(super) fn retry_while_locked<T>(
    busy_timeout: Duration,
    mut attempt: impl FnMut() -> Result<T, SqliteError>,
) -> Result<T, SqliteError> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(SqliteError::Locked) if start.elapsed() < busy_timeout => {
                sleep(Duration::from_millis(1))
            }
            result => return result,
        }
    }
}
