//! Reading about runs. Nothing here writes.

use rusqlite::Row;
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ValueRef};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::fault::Fault;
use super::inputs;
use super::owners::OwnerId;
use super::transaction::{Json, Millis, Tx, count, json};
use crate::report::{RunRecord, RunReport, RunResult, Step};
use crate::store::{InputState, RunFilter, Signals};
use crate::timestamp::Timestamp;
use crate::usage::Usage;

const SELECT_RECORD: &str = "SELECT seq, owner, id, workflow_id, status, report, input, tag,
    idempotency_key, started_at, ended_at FROM runs LEFT JOIN starts ON run = seq";

pub(super) fn one(tx: &Tx, id: &str, now: Timestamp) -> Result<Option<RunRecord>, Fault> {
    let stored = tx.first(&format!("{SELECT_RECORD} WHERE id = ?"), [id], Stored::read)?;
    stored.map(|stored| stored.complete(tx, now)).transpose()
}

pub(super) fn list(tx: &Tx, filter: &RunFilter, now: Timestamp) -> Result<Vec<RunRecord>, Fault> {
    // One statement for each shape of filter, so that each gets its index.
    let condition = match (&filter.tag, filter.status) {
        (None, None) => "",
        (None, Some(_)) => "WHERE status = ?2",
        (Some(_), None) => "WHERE tag = ?1",
        (Some(_), Some(_)) => "WHERE tag = ?1 AND +status = ?2",
    };
    let sql = format!("{SELECT_RECORD} {condition} ORDER BY seq DESC LIMIT ?3");
    let params = (&filter.tag, filter.status.map(Json), filter.limit.map_or(i64::MAX, count));
    tx.all(&sql, params, Stored::read)?.into_iter().map(|stored| stored.complete(tx, now)).collect()
}

pub(super) fn steps(tx: &Tx, id: &str) -> Result<Vec<Step>, Fault> {
    // Sorted here, since SQLite's sorter would copy every step.
    let sql = "SELECT seq, step FROM steps WHERE run = (SELECT seq FROM runs WHERE id = ?)";
    let mut steps: Vec<(i64, Step)> = tx.all(sql, [id], |row| Ok((row.get(0)?, json(row, 1)?)))?;
    steps.sort_unstable_by_key(|(seq, _)| *seq);
    Ok(steps.into_iter().map(|(_, step)| step).collect())
}

pub(super) fn signals(tx: &Tx) -> Result<Signals, Fault> {
    let me = [tx.session.owners.me];
    let sql = "SELECT id FROM runs WHERE owner = ? AND cancel_requested";
    let cancel = tx.all(sql, me, |row| row.get(0))?;
    let sql = "SELECT inputs.id, closed FROM runs CROSS JOIN inputs ON run_id = runs.id
        WHERE owner = ? AND closed IS NOT NULL";
    let mut answered = tx.all(sql, me, |row| Ok((row.get(0)?, json(row, 1)?)))?;
    answered.retain(|(_, state)| matches!(state, InputState::Answered(_)));
    Ok(Signals { cancel, answered })
}

pub(super) fn claimable(
    tx: &Tx,
    group: &str,
    now: Timestamp,
    limit: usize,
) -> Result<Vec<String>, Fault> {
    let place = |row: &Row| <(i64, i64, String)>::try_from(row);
    let sql = "SELECT wake_at, seq, id FROM runs
        WHERE run_group = ? AND wake_at <= ? ORDER BY wake_at, seq LIMIT ?";
    let mut ready = tx.all(sql, (group, Millis(now), count(limit)), place)?;
    let sql = "SELECT DISTINCT owner FROM runs WHERE owner IS NOT NULL";
    for owner in tx.all(sql, [], |row| row.get(0))? {
        if !tx.session.owners.is_alive(owner)? {
            let sql = "SELECT 0, seq, id FROM runs WHERE owner = ? AND run_group = ? ORDER BY seq LIMIT ?";
            ready.extend(tx.all(sql, (owner, group, count(limit)), place)?);
        }
    }
    for id in &tx.session.abandoned {
        let sql = "SELECT 0, seq, id FROM runs WHERE id = ? AND run_group = ? AND owner = ?";
        let abandoned = tx.first(sql, (id, group, tx.session.owners.me), place)?;
        ready.extend(abandoned.filter(|_| !tx.has_lock));
    }
    ready.sort_unstable();
    Ok(ready.into_iter().take(limit).map(|(.., id)| id).collect())
}

/// As much of a record as the run's own row holds.
struct Stored {
    seq: i64,
    owner: Option<OwnerId>,
    record: RunRecord,
}

impl Stored {
    fn read(row: &Row) -> rusqlite::Result<Self> {
        let (id, workflow_id): (String, String) = (row.get(2)?, row.get(3)?);
        let mut report = RunReport::new(&id, &workflow_id, json(row, 4)?);
        if let Some(Ending { error, results, usage }) = row.get(5)? {
            report = RunReport { error, results, usage, ..report };
        }
        let record = RunRecord {
            report,
            input: json(row, 6)?,
            tag: row.get(7)?,
            idempotency_key: row.get(8)?,
            started_at: row.get::<_, Millis>(9)?.0,
            ended_at: row.get::<_, Option<_>>(10)?.map(|Millis(at)| at),
            driven: false,
        };
        Ok(Self { seq: row.get(0)?, owner: row.get(1)?, record })
    }

    fn complete(self, tx: &Tx, now: Timestamp) -> Result<RunRecord, Fault> {
        let Self { seq, owner, mut record } = self;
        if record.ended_at.is_none() {
            let report = &mut record.report;
            let sql = "SELECT usage FROM steps WHERE run = ? ORDER BY seq";
            report.usage = tx.all(sql, [seq], |row| json::<Usage>(row, 0))?.into_iter().sum();
            report.inputs = inputs::list_open(tx, Some(&report.run_id), now)?;
            record.driven = tx.is_driven(&report.run_id, owner)?;
        }
        Ok(record)
    }
}

/// What a finished run's report adds to its row.
#[derive(Deserialize)]
struct Ending<R = RunResult> {
    error: Option<String>,
    results: Vec<R>,
    usage: Usage,
}

/// A result whose data is parsed apart, since the report around it would count towards the
/// parser's limit on nesting.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawResult<'a> {
    node_id: String,
    port: String,
    #[serde(borrow)]
    payload: &'a RawValue,
    #[serde(borrow)]
    metadata: &'a RawValue,
}

impl RawResult<'_> {
    fn parse(self) -> serde_json::Result<RunResult> {
        Ok(RunResult {
            node_id: self.node_id,
            port: self.port,
            payload: serde_json::from_str(self.payload.get())?,
            metadata: serde_json::from_str(self.metadata.get())?,
        })
    }
}

impl FromSql for Ending {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let Ending::<RawResult> { error, results, usage } =
            serde_json::from_str(value.as_str()?).map_err(FromSqlError::other)?;
        let results = results.into_iter().map(RawResult::parse).collect::<Result<_, _>>();
        Ok(Self { error, results: results.map_err(FromSqlError::other)?, usage })
    }
}
