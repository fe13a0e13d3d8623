//! Reading about runs. Nothing here writes.

use rusqlite::Row;

use super::error::SqliteError;
use super::inputs;
use super::owners::OwnerId;
use super::transaction::{Json, Millis, Tx, count, json};
use crate::report::{RunRecord, RunReport, RunStatus, Step};
use crate::store::{InputState, RunFilter, Signals};
use crate::timestamp::Timestamp;
use crate::usage::Usage;

/// A run's status at the time `?1`. A `WAITING` run that is ready to be claimed counts as
/// `RUNNING`.
const STATUS: &str = r#"iif(status = '"WAITING"' AND wake_at <= ?1, '"RUNNING"', status)"#;
/// Selects the runs whose [`STATUS`] is `RUNNING`, without reading those that still wait.
const RUNNING: &str = r#"seq IN (SELECT seq FROM runs WHERE status = ?3 UNION ALL
    SELECT seq FROM runs INDEXED BY runs_waiting WHERE status = '"WAITING"' AND wake_at <= ?1)"#;

fn select_records(clauses: &str) -> String {
    format!(
        "SELECT seq, owner, id, workflow_id, {STATUS}, report, input, tag, idempotency_key,
            started_at, ended_at, nullif(caller, ''), paused_for
        FROM runs LEFT JOIN starts ON run = seq {clauses}"
    )
}

pub(super) fn one(tx: &Tx, id: &str, now: Timestamp) -> Result<Option<RunRecord>, SqliteError> {
    let partial =
        tx.first(&select_records("WHERE id = ?2"), (Millis(now), id), PartialRecord::read)?;
    partial.map(|partial| partial.complete(tx, now)).transpose()
}

pub(super) fn list(
    tx: &Tx,
    filter: &RunFilter,
    now: Timestamp,
) -> Result<Vec<RunRecord>, SqliteError> {
    // One statement for each shape of filter, so that each gets its index.
    let condition = match (&filter.tag, filter.status) {
        (None, None) => String::new(),
        (None, Some(RunStatus::Running)) => format!("WHERE {RUNNING}"),
        (None, Some(_)) => format!("WHERE status = ?3 AND {STATUS} = ?3"),
        (Some(_), None) => "WHERE tag = ?2".into(),
        (Some(_), Some(_)) => format!("WHERE tag = ?2 AND {STATUS} = ?3"),
    };
    let sql = select_records(&format!("{condition} ORDER BY seq DESC LIMIT ?4"));
    let limit = filter.limit.map_or(i64::MAX, count);
    let params = (Millis(now), &filter.tag, filter.status.map(Json), limit);
    tx.all(&sql, params, PartialRecord::read)?
        .into_iter()
        .map(|partial| partial.complete(tx, now))
        .collect()
}

pub(super) fn steps(tx: &Tx, id: &str) -> Result<Vec<Step>, SqliteError> {
    // Sorted here, since SQLite's sorter would copy every step.
    let sql = "SELECT seq, step FROM steps WHERE run = (SELECT seq FROM runs WHERE id = ?)";
    let mut steps: Vec<(i64, Step)> = tx.all(sql, [id], |row| Ok((row.get(0)?, json(row, 1)?)))?;
    steps.sort_unstable_by_key(|(seq, _)| *seq);
    Ok(steps.into_iter().map(|(_, step)| step).collect())
}

pub(super) fn signals(tx: &Tx) -> Result<Signals, SqliteError> {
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
) -> Result<Vec<String>, SqliteError> {
    let read_key = |row: &Row| <(i64, i64, String)>::try_from(row);
    let sql = "SELECT wake_at, seq, id FROM runs
        WHERE run_group = ? AND wake_at <= ? ORDER BY wake_at, seq LIMIT ?";
    let mut ready = tx.all(sql, (group, Millis(now), count(limit)), read_key)?;
    let sql = "SELECT DISTINCT owner FROM runs WHERE owner IS NOT NULL";
    for owner in tx.all(sql, [], |row| row.get(0))? {
        if !tx.session.owners.is_alive(owner)? {
            let sql = "SELECT 0, seq, id FROM runs WHERE owner = ? AND run_group = ? ORDER BY seq LIMIT ?";
            ready.extend(tx.all(sql, (owner, group, count(limit)), read_key)?);
        }
    }
    for id in &tx.session.abandoned {
        let sql = "SELECT 0, seq, id FROM runs WHERE id = ? AND run_group = ? AND owner = ?";
        let abandoned = tx.first(sql, (id, group, tx.session.owners.me), read_key)?;
        ready.extend(abandoned.filter(|_| !tx.has_lock));
    }
    ready.sort_unstable();
    Ok(ready.into_iter().take(limit).map(|(.., id)| id).collect())
}

/// The part of a [`RunRecord`] that one query reads. `complete` adds the usage and the questions.
struct PartialRecord {
    seq: i64,
    owner: Option<OwnerId>,
    record: RunRecord,
}

impl PartialRecord {
    fn read(row: &Row) -> rusqlite::Result<Self> {
        let id: String = row.get(2)?;
        let workflow_id: String = row.get(3)?;
        let report = match row.get(5)? {
            Some(Json(ended)) => ended,
            None => RunReport {
                error: row.get(12)?,
                ..RunReport::new(&id, &workflow_id, json(row, 4)?)
            },
        };
        let record = RunRecord {
            report,
            input: json(row, 6)?,
            caller: row.get(11)?,
            tag: row.get(7)?,
            idempotency_key: row.get(8)?,
            started_at: row.get::<_, Millis>(9)?.0,
            ended_at: row.get::<_, Option<_>>(10)?.map(|Millis(at)| at),
            driven: false,
        };
        Ok(Self { seq: row.get(0)?, owner: row.get(1)?, record })
    }

    fn complete(self, tx: &Tx, now: Timestamp) -> Result<RunRecord, SqliteError> {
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
