//! Opening the database: telling that it is ours, and bringing it up to date.

use std::path::Path;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use super::fault::{Fault, patiently};
use super::files;

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"Clbd");

/// A file's `user_version` counts those that it has had. Add to the end, and never edit one.
const MIGRATIONS: &[&str] =
    &[include_str!("v1.sql"), include_str!("v2.sql"), include_str!("v3.sql")];

/// More than there are statements.
const CACHED_STATEMENTS: usize = 96;

const SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY;
    PRAGMA journal_size_limit = 16777216;";

pub(super) fn connect(path: &Path, patience: Duration) -> Result<Connection, Fault> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(Duration::ZERO)?;
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    if let Err(fault) = patiently(patience, || set_up(&mut connection, path)) {
        // Closing would otherwise fold the WAL into a file that we have refused.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_wal(path))?;
        return Err(fault);
    }
    Ok(connection)
}

fn has_wal(path: &Path) -> bool {
    files::beside(path, "-wal").metadata().is_ok_and(|wal| wal.len() > 0)
}

fn set_up(connection: &mut Connection, path: &Path) -> Result<(), Fault> {
    let is_current = missing_migrations(&*connection.transaction()?)?.is_empty();
    // SQLite reads zeros for what a last page lacks. With a WAL, the page may yet be made whole.
    let page: u32 = connection.query_row("PRAGMA page_size", [], |row| row.get(0))?;
    if !path.metadata()?.len().is_multiple_of(page.into()) && !has_wal(path) {
        return Err(Fault::CutShort);
    }
    connection.execute_batch(SETTINGS)?;
    if is_current {
        return Ok(());
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Another process may have got there first.
    for migration in missing_migrations(&transaction)? {
        transaction.execute_batch(migration)?;
    }
    let version = MIGRATIONS.len();
    transaction.execute_batch(&format!(
        "PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {version};"
    ))?;
    Ok(transaction.commit()?)
}

fn missing_migrations(connection: &Connection) -> Result<&'static [&'static str], Fault> {
    let number = |sql| connection.query_row(sql, [], |row| row.get::<_, i64>(0));
    let objects = number("SELECT count(*) FROM sqlite_schema")?;
    match (number("PRAGMA application_id")?, number("PRAGMA user_version")?) {
        (0, 0) if objects == 0 => Ok(MIGRATIONS),
        (id, found) if id == i64::from(APPLICATION_ID) => (usize::try_from(found).ok())
            .and_then(|applied| MIGRATIONS.get(applied..))
            .ok_or(Fault::TooNew { found, known: MIGRATIONS.len() }),
        _ => Err(Fault::Foreign),
    }
}
