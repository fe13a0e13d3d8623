//! Reading about runs. Nothing here writes.

use rusqlite::{Row, named_params};

use super::blobs;
use super::error::SqliteError;
use super::transaction::{Millis, Tx, count, json};
use crate::report::{RunRecord, RunReport, Step, retried_run};
use crate::store::json::parse;
use crate::store::listing::{RunText, Scanned};
use crate::store::{InputState, RunFilter, Signals};
use crate::timestamp::Timestamp;
use crate::usage::Usage;

/// A run's status at the time `:now`. A `WAITING` run that is ready to be claimed counts as
/// `RUNNING`.
pub(super) const STATUS: &str =
    r#"iif(status = '"WAITING"' AND wake_at <= :now, '"RUNNING"', status)"#;

/// The query whose rows [`scan`] reads. An input above `:longest_input` is not read from the disk.
pub(super) fn select(conditions: &str) -> String {
    format!(
        "SELECT seq, owner, id, workflow_id, {STATUS}, report,
            iif(octet_length(input) + blob_bytes <= :longest_input, input, NULL), tag, idempotency_key,
            started_at, ended_at, nullif(caller, ''), paused_for
        FROM runs LEFT JOIN starts ON run = seq WHERE {conditions}"
    )
}

pub(super) fn one(tx: &Tx, id: &str, now: Timestamp) -> Result<Option<RunRecord>, SqliteError> {
    let params = named_params! { ":now": Millis(now), ":longest_input": i64::MAX, ":id": id };
    tx.with_rows(&select("id = :id"), params, |mut rows| match rows.next()? {
        Some(row) => Ok(scan(tx, row, &RunFilter::default(), now)?.item),
        None => Ok(None),
    })
}

/// Makes a row's record, unless the filter's search turns it down.
pub(super) fn scan(
    tx: &Tx,
    row: &Row,
    filter: &RunFilter,
    now: Timestamp,
) -> Result<Scanned<RunRecord>, SqliteError> {
    let column = |index: usize| Ok::<_, rusqlite::Error>(row.get_ref(index)?.as_str_or_null()?);
    let input = column(6)?.map(|_| blobs::whole(tx, row, 6)).transpose()?;
    let mut text = RunText { input: input.as_deref(), report: column(5)?, questions: Vec::new() };
    if text.report.is_none() {
        let sql = "SELECT request FROM inputs
            WHERE run_id = ? AND closed IS NULL AND expires_at > ? ORDER BY seq";
        text.questions = tx.all(sql, (column(2)?, Millis(now)), |row| row.get(0))?;
    }
    let item = text.passes(filter).then(|| record(tx, row, &text, filter)).transpose()?;
    Ok(Scanned { seq: row.get(0)?, bytes: text.bytes(), item })
}

fn record(
    tx: &Tx,
    row: &Row,
    text: &RunText,
    filter: &RunFilter,
) -> Result<RunRecord, SqliteError> {
    let left_out = text.left_out(filter);
    let id: String = row.get(2)?;
    let report = match text.read_report(left_out)? {
        Some(report) => report,
        None => {
            let sql = "SELECT usage FROM steps WHERE run = ? ORDER BY seq";
            let usages = tx.all(sql, [row.get::<_, i64>(0)?], |row| json::<Usage>(row, 0))?;
            RunReport {
                error: row.get(12)?,
                usage: usages.into_iter().sum(),
                inputs: text.read_questions(left_out)?,
                ..RunReport::new(&id, &row.get::<_, String>(3)?, json(row, 4)?)
            }
        }
    };
    Ok(RunRecord {
        report,
        input: text.read_input(left_out)?,
        caller: row.get(11)?,
        tag: row.get(7)?,
        idempotency_key: row.get(8)?,
        retry_of: retried_run(row.get::<_, Option<String>>(8)?.as_deref()),
        started_at: row.get::<_, Millis>(9)?.0,
        ended_at: row.get::<_, Option<_>>(10)?.map(|Millis(at)| at),
        driven: tx.is_driven(&id, row.get(1)?)?,
        abridged: left_out.any(),
    })
}

pub(super) fn steps(tx: &Tx, id: &str) -> Result<Vec<Step>, SqliteError> {
    // Sorted here, since SQLite's sorter would copy every step.
    let sql = "SELECT seq, step FROM steps WHERE run = (SELECT seq FROM runs WHERE id = ?)";
    let mut steps: Vec<(i64, Step)> = tx.with_rows(sql, [id], |rows| {
        rows.and_then(|row| Ok((row.get(0)?, parse(&blobs::whole(tx, row, 1)?)?))).collect()
    })?;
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
