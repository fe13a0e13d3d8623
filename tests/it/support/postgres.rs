//! A database for one test, on the server that CALLBOARD_TEST_POSTGRES names.

use std::time::{Duration, Instant};

use callboard::Store;
use url::Url;

use super::PATIENCE;

pub struct Database {
    server: Url,
    name: String,
    url: Url,
}

impl Database {
    pub fn if_asked_for() -> Option<Self> {
        let server: Url = std::env::var("CALLBOARD_TEST_POSTGRES").ok()?.parse().unwrap();
        let name = format!("callboard_test_{}", fastrand::u64(..));
        execute(&server, &format!("CREATE DATABASE {name}")).unwrap();
        let mut url = server.clone();
        url.set_path(&name);
        Some(Self { server, name, url })
    }

    pub fn url(&self) -> &str {
        self.url.as_str()
    }

    pub fn open(&self) -> Store {
        #[cfg(feature = "postgres")]
        return Store::postgres(self.url()).unwrap();
        #[cfg(not(feature = "postgres"))]
        panic!("{NEEDS_FEATURE}");
    }

    /// The first column of each row, as text.
    pub fn execute(&self, sql: &str) -> Vec<String> {
        execute(&self.url, &format!("SET search_path = callboard; {sql}")).unwrap()
    }

    /// Every row of every table.
    pub fn rows(&self) -> Vec<String> {
        let queries = self.execute(
            "SELECT format('SELECT t::text FROM %I.%I t', schemaname, tablename)
            FROM pg_tables WHERE schemaname IN ('callboard', 'pgmq')",
        );
        let rows = self.execute(&queries.join(" UNION ALL "));
        assert!(!rows.is_empty());
        rows
    }

    pub fn end_leases(&self) {
        // The last statement of a killed process may still be under way, and renew a lease.
        let others = "SELECT pid FROM pg_stat_activity
            WHERE datname = current_database() AND application_name = 'callboard'";
        let began = Instant::now();
        while !self.execute(others).is_empty() {
            assert!(began.elapsed() < PATIENCE, "a process still has the database open");
            std::thread::sleep(Duration::from_millis(5));
        }
        // The next process would otherwise take their silence for an outage, and renew for them.
        self.execute(
            "UPDATE workers SET excused = true, renewed_at = now() - interval '1 minute';
            UPDATE pgmq.q_callboard_runs SET vt = now()",
        );
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // A runtime closes its connections some time after its last handle has gone.
        let sql = format!("DROP DATABASE {} WITH (FORCE)", self.name);
        let began = Instant::now();
        // Only a superuser may end an autovacuum worker, so one that is there has to finish.
        while let Err(error) = execute(&self.server, &sql) {
            if began.elapsed() > PATIENCE {
                return eprintln!("the database {} is left behind: {error}", self.name);
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

/// It has a thread of its own, so that it can be called inside an async runtime or outside.
#[cfg(feature = "postgres")]
fn execute(url: &Url, sql: &str) -> Result<Vec<String>, sqlx::Error> {
    use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row};
    let work = async {
        let mut connection = PgConnection::connect(url.as_str()).await?;
        let rows = connection.fetch_all(AssertSqlSafe(sql)).await?;
        connection.close().await?;
        rows.iter().map(|row| row.try_get_unchecked(0)).collect()
    };
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::scope(|scope| scope.spawn(|| runtime().block_on(work)).join().unwrap())
}

#[cfg(not(feature = "postgres"))]
const NEEDS_FEATURE: &str = "CALLBOARD_TEST_POSTGRES needs --features postgres";

#[cfg(not(feature = "postgres"))]
fn execute(_: &Url, _: &str) -> Result<Vec<String>, &'static str> {
    Err(NEEDS_FEATURE)
}
