//! An operation on its way to the store's thread, and its result on the way back.

use std::vec;

use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use sqlx::PgPool;
use tokio::sync::oneshot;

use super::server::Fault;
use crate::store::StoreError;
use crate::store::json::parse;

pub(super) enum Job {
    Write(Write),
    Query(Query),
}

/// Runs on the pool, once the writes before it are committed.
pub(super) type Query =
    Box<dyn FnOnce(Result<PgPool, StoreError>) -> BoxFuture<'static, ()> + Send>;

pub(super) struct Write {
    /// An [`Op`](super::ops::Op) as JSON, until the write is settled.
    pub op: Option<Result<String, StoreError>>,
    pub stake: Stake,
    pub urgency: Urgency,
    pub caller: Option<oneshot::Sender<Result<Outcome, StoreError>>>,
}

impl Write {
    /// One that was given up on keeps its place, in case its batch turns out to be committed.
    pub(super) fn json(&self) -> &str {
        match &self.op {
            Some(Ok(json)) => json,
            _ => r#"{"op":"skip"}"#,
        }
    }
}

/// What a write means for a run.
pub(super) enum Stake {
    None,
    /// It may make the run this worker's.
    Gain(String),
    /// If it fails, the run's journal has a gap.
    Journal(String),
    /// It gives the run up, even if it fails.
    GiveUp(String),
}

/// What a write does while the database is away.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Urgency {
    /// Someone wants an answer now, so it fails.
    Request,
    /// It is part of a run, which pauses.
    Run,
}

/// What one of the database's functions gave back.
pub(super) struct Outcome {
    pub verdict: String,
    pub values: vec::IntoIter<String>,
}

impl Outcome {
    pub(super) fn read(row: Vec<String>) -> Result<Self, StoreError> {
        let mut values = row.into_iter();
        let verdict = values.next().unwrap_or_default();
        match verdict.as_str() {
            "not owner" => Err(StoreError::NotOwner),
            "cancelled" => Err(StoreError::Cancelled),
            _ => Ok(Self { verdict, values }),
        }
    }

    pub(super) fn gains_the_run(&self) -> bool {
        matches!(self.verdict.as_str(), "owned" | "taken")
    }

    pub(super) fn text(&mut self) -> Result<String, Fault> {
        self.values.next().ok_or(Fault::Garbled)
    }

    pub(super) fn json<T: DeserializeOwned>(&mut self) -> Result<T, Fault> {
        Ok(parse(&self.text()?)?)
    }
}

pub(super) fn parse_all<T: DeserializeOwned>(texts: &[String]) -> Result<Vec<T>, Fault> {
    texts.iter().map(|text| Ok(parse(text)?)).collect()
}
