//! An operation on its way to the store's thread, and its result on the way back.

use std::vec;

use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use sqlx::PgPool;
use tokio::sync::oneshot;

use super::server::PostgresError;
use crate::store::StoreError;
use crate::store::json::parse;

pub(super) enum Job {
    Write(Write),
    Query(Query),
}

/// A statement that runs on the connection pool, once the writes queued before it are committed.
pub(super) type Query =
    Box<dyn FnOnce(Result<PgPool, StoreError>) -> BoxFuture<'static, ()> + Send>;

pub(super) struct Write {
    /// An [`Op`](super::ops::Op) as JSON, or why it could not be encoded. It is `None` once the
    /// caller has been given a result.
    pub op: Option<Result<String, StoreError>>,
    pub ownership: OwnershipChange,
    pub on_outage: OutagePolicy,
    pub caller: Option<oneshot::Sender<Result<WriteReply, StoreError>>>,
}

impl Write {
    /// The JSON to send. A write that has already failed is sent as `skip`, so that the results
    /// still line up by position if an earlier try of its batch turns out to have been committed.
    pub(super) fn json(&self) -> &str {
        match &self.op {
            Some(Ok(json)) => json,
            _ => r#"{"op":"skip"}"#,
        }
    }
}

/// What a write does to this worker's ownership of a run.
pub(super) enum OwnershipChange {
    None,
    /// The worker owns the run if the database says so: this is a create or a claim.
    Acquire(String),
    /// The worker keeps the run and adds a step. If that fails, the journal has a gap, so the run's
    /// later writes must fail too.
    Keep(String),
    /// The worker stops owning the run, even if the write fails.
    GiveUp(String),
}

/// What a write does while the database is unreachable.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OutagePolicy {
    /// It fails at once, because a caller is waiting for an answer.
    Fail,
    /// It waits for the database to come back, which pauses the run that it belongs to.
    Wait,
}

/// The row that the database returns for one write: a verdict such as `done`, then any values.
pub(super) struct WriteReply {
    pub verdict: String,
    pub values: vec::IntoIter<String>,
}

impl WriteReply {
    pub(super) fn read(row: Vec<String>) -> Result<Self, StoreError> {
        let mut values = row.into_iter();
        let verdict = values.next().unwrap_or_default();
        match verdict.as_str() {
            "not owner" => Err(StoreError::NotOwner),
            "cancelled" => Err(StoreError::Cancelled),
            _ => Ok(Self { verdict, values }),
        }
    }

    pub(super) fn acquires_run(&self) -> bool {
        matches!(self.verdict.as_str(), "owned" | "taken")
    }

    pub(super) fn text(&mut self) -> Result<String, PostgresError> {
        self.values.next().ok_or(PostgresError::BadReply)
    }

    pub(super) fn json<T: DeserializeOwned>(&mut self) -> Result<T, PostgresError> {
        Ok(parse(&self.text()?)?)
    }
}

pub(super) fn parse_all<T: DeserializeOwned>(texts: &[String]) -> Result<Vec<T>, PostgresError> {
    texts.iter().map(|text| Ok(parse(text)?)).collect()
}
