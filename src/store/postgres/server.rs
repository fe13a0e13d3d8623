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
const PARAMETERS: [&str; 14] = [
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
    CONNECT_TIMEOUT,
    CHANNEL_BINDING,
];
/// The driver has neither of these two, so they are dealt with here.
const CONNECT_TIMEOUT: &str = "connect_timeout";
const CHANNEL_BINDING: &str = "channel_binding";

/// Parameters of libpq and of other drivers. An error may name these, since none is a misplaced password.
const FOREIGN_PARAMETERS: [&str; 14] = [
    "client_encoding",
    "gssencmode",
    "keepalives",
    "keepalives_idle",
    "load_balance_hosts",
    "passfile",
    "pgbouncer",
    "require_auth",
    "schema",
    "ssl",
    "sslnegotiation",
    "sslpassword",
    "sslsni",
    "target_session_attrs",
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
    #[error(
        "has a pgmq from before 1.5, which is too old; update it, or use a database without it"
    )]
    PgmqTooOld,
    #[error(
        "has a pgmq that this role may not use; its owner can GRANT USAGE, CREATE ON SCHEMA pgmq and \
         GRANT SELECT, INSERT ON pgmq.meta"
    )]
    PgmqForbidden,
    #[error(
        "cannot be used: {0}; channel_binding=require is met by checking the certificate, as sslmode=verify-full does"
    )]
    Unverified(sqlx::Error),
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
            _ => matches!(self, Self::Timeout | Self::Unverified(_)),
        }
    }
}

/// rustls reports a certificate that it refuses as invalid data.
fn is_of_tls(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Io(error) => error.kind() == std::io::ErrorKind::InvalidData,
        error => matches!(error, sqlx::Error::Tls(_)),
    }
}

pub(super) async fn with_timeout<T, E: Into<PostgresError>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, PostgresError> {
    tokio::time::timeout(limit, work).await.map_err(|_| PostgresError::Timeout)?.map_err(Into::into)
}

/// It holds the password, so it has no `Debug`.
pub(super) struct Server {
    options: PgConnectOptions,
    connect_timeout: Duration,
    requires_channel_binding: bool,
}

impl Server {
    /// No error quotes the URL, any part of which may be a misplaced password.
    pub(super) fn parse(url: &str) -> Result<Self, StoreError> {
        let invalid = |why: &str| StoreError::Storage(format!("the PostgreSQL URL {why}"));
        let mut url =
            Url::parse(url).map_err(|error| invalid(&format!("is not valid: {error}")))?;
        if !matches!(url.scheme(), "postgres" | "postgresql") {
            return Err(invalid("must start with postgres://"));
        }
        if url.path().contains('@') || url.fragment().is_some() {
            return Err(invalid("is not valid: percent-encode any / ? # or @ in the password"));
        }
        let parameters = Vec::from_iter(url.query_pairs().into_owned());
        if let Some((name, _)) = parameters.iter().find(|(name, _)| !PARAMETERS.contains(&&**name))
        {
            let known = FOREIGN_PARAMETERS.contains(&&**name).then(|| format!(", and not {name}"));
            let (allowed, known) = (PARAMETERS.join(", "), known.unwrap_or_default());
            return Err(invalid(&format!("may only have the parameters {allowed}{known}")));
        }
        let mut connect_timeout = SHORT_TIMEOUT;
        let mut requires_channel_binding = false;
        url.set_query(None);
        for (name, value) in &parameters {
            match (name.as_str(), value.as_str()) {
                (CONNECT_TIMEOUT, seconds) => {
                    let seconds = seconds.parse::<u32>().ok().filter(|seconds| *seconds > 0);
                    let not_seconds =
                        || invalid("has a connect_timeout that is not 1 or more seconds");
                    connect_timeout = Duration::from_secs(seconds.ok_or_else(not_seconds)?.into());
                }
                (CHANNEL_BINDING, "require") => requires_channel_binding = true,
                (CHANNEL_BINDING, "prefer" | "disable") => {}
                (CHANNEL_BINDING, _) => {
                    return Err(invalid("has a channel_binding that is not valid"));
                }
                _ => _ = url.query_pairs_mut().append_pair(name, value),
            }
        }
        let mut options = PgConnectOptions::from_url(&url)
            .map_err(|_| invalid("has an sslmode, port or hostaddr that is not valid"))?;
        if matches!(options.get_ssl_mode(), PgSslMode::Allow) {
            return Err(invalid("has sslmode=allow, with which the driver never encrypts"));
        }
        if requires_channel_binding {
            // Both make sure that nobody stands between the client and the server.
            options = options.ssl_mode(PgSslMode::VerifyFull);
        }
        if options.get_application_name().is_none() {
            options = options.application_name("callboard");
        }
        // PgBouncer refuses a client that sets `extra_float_digits`.
        let options = options.extra_float_digits(None).disable_statement_logging();
        Ok(Self { options, connect_timeout, requires_channel_binding })
    }

    pub(super) async fn connect(&self) -> Result<PgConnection, PostgresError> {
        let connected = with_timeout(self.connect_timeout, async {
            let mut connection = self.options.connect().await?;
            connection.execute(SESSION_SETTINGS).await.map(|_| connection)
        });
        connected.await.map_err(|error| match error {
            PostgresError::Sql(error) if self.requires_channel_binding && is_of_tls(&error) => {
                PostgresError::Unverified(error)
            }
            error => error,
        })
    }

    /// A pool that opens its connections only when they are needed.
    pub(super) fn pool(&self, size: u32) -> PgPool {
        PgPoolOptions::new()
            .max_connections(size)
            .acquire_timeout(self.connect_timeout.max(SHORT_TIMEOUT))
            .after_connect(|connection, _| {
                Box::pin(async move { connection.execute(SESSION_SETTINGS).await.map(drop) })
            })
            .connect_lazy_with(self.options.clone())
    }

    pub(super) fn store_error(&self, error: impl Into<PostgresError>) -> StoreError {
        let host = self.options.get_host();
        let port = self.options.get_port();
        StoreError::Storage(format!("the PostgreSQL store at {host}:{port} {}", error.into()))
    }
}
