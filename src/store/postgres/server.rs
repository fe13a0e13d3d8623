//! Reaching the server, and what can go wrong with it.

use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgConnection, PgPool, PgPoolOptions, PgSslMode};
use sqlx::{ConnectOptions, Executor};
use url::Url;

use crate::store::StoreError;
use crate::store::json::UNREADABLE;

/// How long connecting, or a statement that does little, may take.
pub(super) const SHORT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long any other statement may take.
pub(super) const LONG_TIMEOUT: Duration = Duration::from_secs(30);
/// The pause between attempts to reach a server that is unreachable.
pub(super) const RETRY_DELAY: Duration = Duration::from_millis(200);

/// The settings for every connection.
///
/// The two timeouts free the locks of a client that froze. The connection check, on servers that
/// support it, ends a statement whose client has gone. Sequential scans are off because a plan
/// cached while the queue was empty would scan the whole queue once it is full. Commits are
/// synchronous because one that a crash could undo would let a tool be called twice.
const SESSION_SETTINGS: &str =
    "SET idle_in_transaction_session_timeout = '5s'; SET tcp_user_timeout = '5s';
    DO $$ BEGIN SET client_connection_check_interval = '2s'; EXCEPTION WHEN OTHERS THEN END $$;
    SET enable_seqscan = off; SET jit = off; SET client_min_messages = warning;
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'";

/// The URL parameters that are accepted. The driver ignores unknown ones, so a misspelt `sslmode`
/// would silently turn certificate checks off.
const PARAMETERS: [&str; 12] = [
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
];

#[derive(Debug, thiserror::Error)]
pub(super) enum PostgresError {
    #[error("did not answer in time")]
    Timeout,
    #[error("was set up by a newer Callboard (format {found}, and this one reads up to {known})")]
    TooNew { found: usize, known: usize },
    #[error("cannot hold {0} bytes in one write: the limit is 250 MiB")]
    TooLarge(usize),
    #[error("gave a reply that cannot be read")]
    BadReply,
    #[error("holds damaged data: {0}")]
    Damaged(#[from] serde_json::Error),
    #[error("cannot hold data that {UNREADABLE}")]
    Unreadable,
    #[error("cannot be used: {0}")]
    Sql(#[from] sqlx::Error),
    #[error("cannot be given pgmq: {0}")]
    Pgmq(#[from] Box<pgmq::PgmqError>),
    #[error("cannot be used: {0}")]
    Io(#[from] std::io::Error),
}

impl PostgresError {
    /// Whether the fault lies with the connection or the server, so that the same statement may
    /// succeed on a new connection.
    pub(super) fn is_transient(&self) -> bool {
        // SQLSTATE prefixes: connection, read-only standby, deadlock, resources, lock timeout,
        // shutdown, disk.
        const CODES: [&str; 7] = ["08", "25", "40", "53", "55P03", "57P", "58"];
        match self {
            Self::Sql(sqlx::Error::Database(error)) => {
                error.code().is_some_and(|code| CODES.iter().any(|class| code.starts_with(class)))
            }
            Self::Sql(error) => {
                matches!(error, sqlx::Error::Io(_) | sqlx::Error::Tls(_) | sqlx::Error::Protocol(_))
            }
            _ => matches!(self, Self::Timeout),
        }
    }
}

pub(super) async fn with_timeout<T, E: Into<PostgresError>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, PostgresError> {
    tokio::time::timeout(limit, work).await.map_err(|_| PostgresError::Timeout)?.map_err(Into::into)
}

/// It holds the password, so it has no `Debug`.
pub(super) struct Server(PgConnectOptions);

impl Server {
    /// No error quotes the URL, any part of which may be a misplaced password.
    pub(super) fn parse(url: &str) -> Result<Self, StoreError> {
        let invalid = |why: &str| StoreError::Storage(format!("the PostgreSQL URL {why}"));
        let url = Url::parse(url).map_err(|error| invalid(&format!("is not valid: {error}")))?;
        if !matches!(url.scheme(), "postgres" | "postgresql") {
            return Err(invalid("must start with postgres://"));
        }
        if url.path().contains('@') || url.fragment().is_some() {
            return Err(invalid("is not valid: percent-encode any / ? # or @ in the password"));
        }
        if url.query_pairs().any(|(name, _)| !PARAMETERS.contains(&&*name)) {
            return Err(invalid(&format!(
                "may only have the parameters {}",
                PARAMETERS.join(", ")
            )));
        }
        let mut options = PgConnectOptions::from_url(&url)
            .map_err(|_| invalid("has an sslmode, port or hostaddr that is not valid"))?;
        if matches!(options.get_ssl_mode(), PgSslMode::Allow) {
            return Err(invalid("has sslmode=allow, with which the driver never encrypts"));
        }
        if options.get_application_name().is_none() {
            options = options.application_name("callboard");
        }
        // PgBouncer refuses a client that sets `extra_float_digits`.
        Ok(Self(options.extra_float_digits(None).disable_statement_logging()))
    }

    pub(super) async fn connect(&self) -> Result<PgConnection, PostgresError> {
        with_timeout(SHORT_TIMEOUT, async {
            let mut connection = self.0.connect().await?;
            connection.execute(SESSION_SETTINGS).await.map(|_| connection)
        })
        .await
    }

    /// A pool that opens its connections only when they are needed.
    pub(super) fn pool(&self, size: u32) -> PgPool {
        PgPoolOptions::new()
            .max_connections(size)
            .acquire_timeout(SHORT_TIMEOUT)
            .after_connect(|connection, _| {
                Box::pin(async move { connection.execute(SESSION_SETTINGS).await.map(drop) })
            })
            .connect_lazy_with(self.0.clone())
    }

    pub(super) fn store_error(&self, error: impl Into<PostgresError>) -> StoreError {
        let host = self.0.get_host();
        let port = self.0.get_port();
        StoreError::Storage(format!("the PostgreSQL store at {host}:{port} {}", error.into()))
    }
}
