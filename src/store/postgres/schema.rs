//! Setting the database up, and bringing it up to date.

use sqlx::{Connection, Executor, PgConnection, query, query_scalar};

use super::server::{PostgresError, Server};

/// Add to the end, and never edit one. A database's version is how many of these it has applied.
const MIGRATIONS: [&str; 3] =
    [include_str!("v1.sql"), include_str!("v2.sql"), include_str!("v3.sql")];

/// These are installed only after a migration has run, so changing what one does needs a new
/// migration too.
const FUNCTIONS: [&str; 6] = [
    include_str!("functions/leases.sql"),
    include_str!("functions/conversations.sql"),
    include_str!("functions/inputs.sql"),
    include_str!("functions/runs.sql"),
    include_str!("functions/allowances.sql"),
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
    let mut tx = connection.begin().await?;
    tx.execute("SELECT pg_advisory_xact_lock(hashtextextended('callboard schema', 0))").await?;
    let found = version(&mut tx).await?;
    let known = MIGRATIONS.len();
    let pending = MIGRATIONS.get(found..).ok_or(PostgresError::TooNew { found, known })?;
    if !pending.is_empty() {
        for statements in pending.iter().chain(&FUNCTIONS) {
            tx.execute(*statements).await?;
        }
        let sql = "UPDATE callboard.version SET number = $1";
        query(sql).bind(known as i64).execute(&mut *tx).await?;
    }
    Ok(tx.commit().await?)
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
