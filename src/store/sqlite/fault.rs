//! What can go wrong with the file, and how it is put to the user.

use std::io;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rusqlite::{Error as Sql, ErrorCode};

use crate::store::StoreError;
use crate::store::json::UNREADABLE;

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    /// The operation has to start over under the write lock.
    #[error("is not locked for writing")]
    NeedsLock,
    /// The operation's own answer, given before it changed anything.
    #[error(transparent)]
    Refused(#[from] StoreError),
    #[error("is locked by another process")]
    Locked,
    #[error("cannot grow: the disk is full")]
    Full,
    #[error("cannot hold data that {UNREADABLE}")]
    Unreadable,
    #[error("is not a Callboard store")]
    Foreign,
    #[error("was written by a newer Callboard (format {found}, and this one reads up to {known})")]
    TooNew { found: i64, known: usize },
    #[error("is damaged: it is cut short")]
    CutShort,
    #[error("is damaged: {0}")]
    Damaged(Sql),
    #[error("cannot be used: {0}")]
    Sql(Sql),
    #[error("cannot be used: {0}")]
    Io(#[from] io::Error),
}

impl Fault {
    pub(super) fn explain(&self, path: &Path) -> StoreError {
        match self {
            Self::Refused(error) => error.clone(),
            _ => StoreError::Storage(format!("the store {} {self}", path.display())),
        }
    }
}

impl From<Sql> for Fault {
    fn from(error: Sql) -> Self {
        match (error.sqlite_error_code(), &error) {
            (Some(ErrorCode::DatabaseBusy), _) => Self::Locked,
            (Some(ErrorCode::DiskFull), _) => Self::Full,
            (Some(ErrorCode::NotADatabase), _) => Self::Foreign,
            (Some(ErrorCode::DatabaseCorrupt), _)
            | (_, Sql::FromSqlConversionFailure(..) | Sql::InvalidColumnType(..)) => {
                Self::Damaged(error)
            }
            _ => Self::Sql(error),
        }
    }
}

/// Tries again while the file is locked.
///
/// SQLite's own busy handler is not called on every path (not when turning WAL on), and backs off
/// so far that a busy neighbour can starve it.
pub(super) fn patiently<T>(
    patience: Duration,
    mut attempt: impl FnMut() -> Result<T, Fault>,
) -> Result<T, Fault> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(Fault::Locked) if start.elapsed() < patience => sleep(Duration::from_millis(1)),
            result => return result,
        }
    }
}
