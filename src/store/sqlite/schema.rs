//! Opens the database, checks that it is a Callboard store, and migrates it.

use std::path::Path;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, Row, TransactionBehavior};

use super::error::{SqliteError, retry_while_locked};
use super::files;
use super::transaction::Json;
use crate::store::upgrade::Upgrade;

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"Clbd");

/// Add to the end, and never edit one. A file's `user_version` is how many of these it has applied.
const MIGRATIONS: &[&str] = &[
    include_str!("v1.sql"),
    include_str!("v2.sql"),
    include_str!("v3.sql"),
    V4,
    include_str!("v5.sql"),
    include_str!("v6.sql"),
];
const V4: &str = include_str!("v4.sql");

/// Larger than the number of distinct statements, so that none is prepared twice.
const CACHED_STATEMENTS: usize = 200;

const SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -16384;
    PRAGMA journal_size_limit = 16777216;";

pub(super) fn connect(path: &Path, busy_timeout: Duration) -> Result<Connection, SqliteError> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(Duration::ZERO)?;
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    // SQLite would otherwise prepare a statement with `LIMIT ?` again each time that it is used.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    let was_migrated = match retry_while_locked(busy_timeout, || set_up(&mut connection, path)) {
        Ok(was_migrated) => was_migrated,
        Err(error) => {
            // Closing would otherwise checkpoint the WAL, and so change a file that was refused.
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_wal(path))?;
            return Err(error);
        }
    };
    if was_migrated
        && let Err(error) = retry_while_locked(busy_timeout, || make_shrinkable(&connection))
    {
        log::warn!("{}; it will reuse its free room, but not shrink", error.store_error(path));
    }
    Ok(connection)
}

fn has_wal(path: &Path) -> bool {
    files::beside(path, "-wal").metadata().is_ok_and(|wal| wal.len() > 0)
}

/// Returns whether the file was of an earlier format, or new.
fn set_up(connection: &mut Connection, path: &Path) -> Result<bool, SqliteError> {
    let is_current = missing_migrations(&*connection.transaction()?)?.is_empty();
    // SQLite does not notice a truncated last page: it reads zeros for the missing part. If there
    // is a WAL, that may still hold the whole page.
    let page: u32 = connection.query_row("PRAGMA page_size", [], |row| row.get(0))?;
    if !path.metadata()?.len().is_multiple_of(page.into()) && !has_wal(path) {
        return Err(SqliteError::Truncated);
    }
    if !is_current {
        // In a new file, this has to come before anything is written.
        connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
    }
    connection.execute_batch(SETTINGS)?;
    if is_current {
        return Ok(false);
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Another process may have got there first.
    for migration in missing_migrations(&transaction)? {
        if *migration == V4 {
            plan_upgrade(&transaction)?;
        }
        transaction.execute_batch(migration)?;
    }
    let version = MIGRATIONS.len();
    transaction.execute_batch(&format!(
        "PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {version};"
    ))?;
    transaction.commit()?;
    Ok(true)
}

/// Rewrites a file from before format 5, since only then does `auto_vacuum` take effect in it.
fn make_shrinkable(connection: &Connection) -> Result<(), SqliteError> {
    if connection.query_row("PRAGMA auto_vacuum", [], |row| row.get(0))? {
        return Ok(());
    }
    // The copy that this makes may not fit in memory.
    let rewritten = connection.execute_batch("PRAGMA temp_store = FILE; VACUUM");
    Ok(connection.execute_batch(SETTINGS).and(rewritten)?)
}

/// Fills the table `upgrade`, which `v4.sql` reads.
fn plan_upgrade(connection: &Connection) -> Result<(), SqliteError> {
    let each = |sql, feed: &mut dyn FnMut(&Row) -> rusqlite::Result<()>| {
        connection.prepare(sql)?.query_map([], feed)?.collect::<rusqlite::Result<()>>()
    };
    let text = |row: &Row, column| row.get::<_, String>(column);
    let mut upgrade = Upgrade::new(str::to_owned);
    each("SELECT id, text FROM definitions", &mut |row| {
        upgrade.definition(text(row, 0)?, &text(row, 1)?);
        Ok(())
    })?;
    each("SELECT id, definition, tag, ended_at IS NOT NULL FROM runs", &mut |row| {
        upgrade.run(text(row, 0)?, &text(row, 1)?, text(row, 2).ok().as_deref(), row.get(3)?);
        Ok(())
    })?;
    each("SELECT id FROM conversations", &mut |row| {
        text(row, 0).map(|id| upgrade.conversation(id))
    })?;
    each("SELECT id, step FROM steps CROSS JOIN runs ON runs.seq = run", &mut |row| {
        upgrade.step(&text(row, 0)?, &text(row, 1)?);
        Ok(())
    })?;
    let sql = "SELECT id, turn FROM turns CROSS JOIN conversations c ON c.seq = conversation ORDER BY turns.seq";
    each(sql, &mut |row| {
        upgrade.turn(&text(row, 0)?, &text(row, 1)?);
        Ok(())
    })?;
    let sql = "SELECT c.id, s.id, run, turns
        FROM stand_ins s CROSS JOIN conversations c ON c.seq = conversation ORDER BY s.seq";
    each(sql, &mut |row| {
        let Json(turns) = row.get(3)?;
        upgrade.stand_in(&text(row, 0)?, &text(row, 1)?, &text(row, 2)?, turns);
        Ok(())
    })?;
    let plan = upgrade.plan().map_err(std::io::Error::from)?;
    connection.execute("CREATE TEMP TABLE upgrade AS SELECT ? AS plan", [plan])?;
    Ok(())
}

fn missing_migrations(connection: &Connection) -> Result<&'static [&'static str], SqliteError> {
    let number = |sql| connection.query_row(sql, [], |row| row.get::<_, i64>(0));
    let objects = number("SELECT count(*) FROM sqlite_schema")?;
    match (number("PRAGMA application_id")?, number("PRAGMA user_version")?) {
        (0, 0) if objects == 0 => Ok(MIGRATIONS),
        (id, found) if id == i64::from(APPLICATION_ID) => (usize::try_from(found).ok())
            .and_then(|applied| MIGRATIONS.get(applied..))
            .ok_or(SqliteError::TooNew { found, known: MIGRATIONS.len() }),
        _ => Err(SqliteError::NotAStore),
    }
}
