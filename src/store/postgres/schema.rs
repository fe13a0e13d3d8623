//! Setting the database up, and bringing it up to date.

use futures_util::TryStreamExt;
use sqlx::postgres::PgRow;
use sqlx::{Connection, Executor, PgConnection, Row, query, query_as, query_scalar};

use super::job::parse_all;
use super::ops::name;
use super::server::{PostgresError, Server};
use crate::store::json::parse;
use crate::store::upgrade::Upgrade;

/// Add to the end, and never edit one. A database's version is how many of these it has applied.
const MIGRATIONS: [&str; 6] = [
    include_str!("v1.sql"),
    include_str!("v2.sql"),
    include_str!("v3.sql"),
    V4,
    include_str!("v5.sql"),
    include_str!("v6.sql"),
];
const V4: &str = include_str!("v4.sql");

/// These are installed only after a migration has run, so changing what one does needs a new
/// migration too.
const FUNCTIONS: [&str; 9] = [
    include_str!("functions/blobs.sql"),
    include_str!("functions/leases.sql"),
    include_str!("functions/conversations.sql"),
    include_str!("functions/calls.sql"),
    include_str!("functions/erasing.sql"),
    include_str!("functions/inputs.sql"),
    include_str!("functions/runs.sql"),
    include_str!("functions/entries.sql"),
    include_str!("functions/batches.sql"),
];

/// Installs pgmq if it is missing, and then applies the missing migrations. Each of the two is one
/// transaction, under a lock, so processes that start together do not collide.
pub(super) async fn migrate(
    server: &Server,
    connection: &mut PgConnection,
) -> Result<(), PostgresError> {
    if !has_table(connection, "pgmq", "meta").await? {
        let pool = server.pool(1);
        let installed = pgmq::install::install_sql_from_embedded(&pool).await;
        pool.close().await;
        installed.map_err(Box::new)?;
    }
    check_pgmq(connection).await?;
    let mut tx = connection.begin().await?;
    tx.execute("SELECT pg_advisory_xact_lock(hashtextextended('callboard schema', 0))").await?;
    let found = version(&mut tx).await?;
    let known = MIGRATIONS.len();
    let pending = MIGRATIONS.get(found..).ok_or(PostgresError::TooNew { found, known })?;
    if !pending.is_empty() {
        for statements in pending.iter().chain(&FUNCTIONS) {
            if *statements == V4 {
                plan_upgrade(&mut tx).await?;
            }
            // An administrator may have made the schema, for a role that may not make one itself.
            let statements = match statements.split_once("CREATE SCHEMA callboard;") {
                Some((_, rest)) if has_schema(&mut tx).await? => rest,
                _ => statements,
            };
            tx.execute(statements).await?;
        }
        let sql = "UPDATE callboard.version SET number = $1";
        query(sql).bind(known as i64).execute(&mut *tx).await?;
    }
    Ok(tx.commit().await?)
}

/// A pgmq that was there before may be too old, or belong to another role.
async fn check_pgmq(connection: &mut PgConnection) -> Result<(), PostgresError> {
    let sql = "SELECT has_schema_privilege('pgmq', 'USAGE'), EXISTS (
        SELECT FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
        WHERE nspname = 'pgmq' AND proname = 'read' AND pronargs >= 4)";
    match query_as(sql).fetch_one(connection).await? {
        (false, _) => Err(PostgresError::PgmqForbidden),
        (_, false) => Err(PostgresError::PgmqTooOld),
        (true, true) => Ok(()),
    }
}

async fn has_schema(connection: &mut PgConnection) -> Result<bool, PostgresError> {
    let sql = "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'callboard')";
    Ok(query_scalar(sql).fetch_one(connection).await?)
}

/// Fills the table `upgrade`, which `v4.sql` reads.
async fn plan_upgrade(connection: &mut PgConnection) -> Result<(), PostgresError> {
    type Feed = fn(&mut Upgrade, &PgRow) -> Result<(), PostgresError>;
    let feeds: [(&str, Feed); 6] = [
        ("SELECT id, definition FROM callboard.definitions", |upgrade, row| {
            let (_, text): (String, String) = parse(row.try_get(1)?)?;
            upgrade.definition(row.try_get(0)?, &text);
            Ok(())
        }),
        ("SELECT id, definition, tag, ended_at IS NOT NULL FROM callboard.runs", |upgrade, row| {
            upgrade.run(row.try_get(0)?, row.try_get(1)?, row.try_get(2)?, row.try_get(3)?);
            Ok(())
        }),
        ("SELECT id FROM callboard.conversations", |upgrade, row| {
            upgrade.conversation(row.try_get(0)?);
            Ok(())
        }),
        (
            "SELECT id, step FROM callboard.steps JOIN callboard.runs r ON r.seq = run",
            |upgrade, row| {
                upgrade.step(row.try_get(0)?, row.try_get(1)?);
                Ok(())
            },
        ),
        (
            "SELECT conversation, turn FROM callboard.turns ORDER BY conversation, seq",
            |upgrade, row| {
                upgrade.turn(row.try_get(0)?, row.try_get(1)?);
                Ok(())
            },
        ),
        (
            "SELECT conversation, id, run, ARRAY(SELECT value->>1 FROM jsonb_array_elements(turns))
            FROM callboard.stand_ins ORDER BY seq",
            |upgrade, row| {
                let turns = parse_all(&row.try_get::<Vec<String>, _>(3)?)?;
                upgrade.stand_in(row.try_get(0)?, row.try_get(1)?, row.try_get(2)?, turns);
                Ok(())
            },
        ),
    ];
    let mut upgrade = Upgrade::new(|id| name(id).into_owned());
    for (sql, feed) in feeds {
        let mut rows = query(sql).fetch(&mut *connection);
        while let Some(row) = rows.try_next().await? {
            feed(&mut upgrade, &row)?;
        }
    }
    // Not a temporary table, which would take a right that the set-up does not otherwise need.
    connection.execute("CREATE TABLE callboard.upgrade (plan jsonb)").await?;
    query("INSERT INTO callboard.upgrade VALUES ($1::jsonb)")
        .bind(upgrade.plan()?)
        .execute(connection)
        .await?;
    Ok(())
}

async fn version(connection: &mut PgConnection) -> Result<usize, PostgresError> {
    if !has_table(connection, "callboard", "version").await? {
        return Ok(0);
    }
    let sql = "SELECT number FROM callboard.version";
    let number: i32 = query_scalar(sql).fetch_one(connection).await?;
    number.try_into().map_err(|_| PostgresError::BadReply)
}

async fn has_table(
    connection: &mut PgConnection,
    schema: &str,
    name: &str,
) -> Result<bool, PostgresError> {
    let sql = "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = $2)";
    Ok(query_scalar(sql).bind(schema).bind(name).fetch_one(connection).await?)
}
