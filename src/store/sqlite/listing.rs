//! Pages of runs and of open questions.

use rusqlite::{Row, named_params};

use super::error::SqliteError;
use super::inputs::is_awaited;
use super::records::{self, STATUS};
use super::transaction::{Json, Millis, Tx, count};
use crate::digest;
use crate::policy::input::InputRequest;
use crate::report::{RunRecord, RunStatus};
use crate::store::json::parse;
use crate::store::listing::{ALL, Order, Scanned};
use crate::store::rows::{NONE, ids_starting_with, overlap};
use crate::store::{InputFilter, Page, RunFilter, Span};
use crate::timestamp::Timestamp;

/// Selects the runs whose [`STATUS`] is `RUNNING`, without reading those that still wait.
const RUNNING: &str = r#"seq IN (SELECT seq FROM runs WHERE status = :status UNION ALL
    SELECT seq FROM runs INDEXED BY runs_waiting WHERE status = '"WAITING"' AND wake_at <= :now)"#;
const IN_SESSION: &str = "seq IN (SELECT seq FROM runs WHERE session = :session UNION ALL
    SELECT run FROM conversations c CROSS JOIN run_conversations ON conversation = c.seq
    WHERE c.session = :session_digest)";

pub(super) fn runs(
    tx: &Tx,
    filter: &RunFilter,
    span: Option<Span>,
    now: Timestamp,
) -> Result<Page<RunRecord>, SqliteError> {
    let span = span.map_or_else(|| span_of_runs(tx, filter), Ok)?;
    let sql = records::select(&format!(
        "{} AND seq >= :start AND seq < :end
        AND (:status IS NULL OR {STATUS} = :status)
        AND (:tag IS NULL OR tag = :tag)
        AND (:workflow IS NULL OR workflow_id = :workflow)
        AND (:caller IS NULL OR caller = :caller)
        AND (:since IS NULL OR started_at >= :since)
        AND (:prefix IS NULL OR instr(id, :prefix) = 1)
        ORDER BY seq DESC",
        indexed_condition(filter)
    ));
    let params = named_params! {
        ":now": Millis(now),
        ":longest_input": count(filter.longest_input_needed()),
        ":start": span.start,
        ":end": span.end,
        ":status": filter.status.map(Json),
        ":tag": filter.tag,
        ":workflow": filter.workflow,
        ":caller": filter.caller,
        ":since": filter.since.map(Millis),
        ":prefix": filter.id_prefix,
    };
    let session = filter.session.as_deref().map(|id| (id, digest::full(id)));
    let mut params = params.to_vec();
    if let Some((id, digest)) = &session {
        params.extend(named_params! { ":session": *id, ":session_digest": *digest });
    }
    tx.with_rows(&sql, &*params, |rows| {
        let rows = rows.and_then(|row| records::scan(tx, row, filter, now));
        Page::fill(rows, span.clone(), Order::NewestFirst, filter.page_rows())
    })
}

/// The part of `filter` that is likely to leave the fewest runs, in a form that uses its index.
fn indexed_condition(filter: &RunFilter) -> &'static str {
    let has_caller = filter.caller.as_ref().is_some_and(|name| !name.is_empty());
    match filter.status {
        _ if filter.session.is_some() => IN_SESSION,
        Some(RunStatus::Running) => RUNNING,
        None | Some(RunStatus::Success) if filter.tag.is_some() => "tag = :tag",
        None | Some(RunStatus::Success) if has_caller => "caller = :caller AND caller <> ''",
        None | Some(RunStatus::Success) if filter.workflow.is_some() => "workflow_id = :workflow",
        Some(_) => "status = :status",
        None => "true",
    }
}

/// The stretch outside which no run passes `filter`.
fn span_of_runs(tx: &Tx, filter: &RunFilter) -> Result<Span, SqliteError> {
    let span = span_by_ids(tx, "runs", filter.before.as_deref(), filter.id_prefix.as_deref())?;
    let Some(since) = filter.since else { return Ok(span) };
    let sql = "SELECT min(seq), max(seq) + 1 FROM runs INDEXED BY runs_by_started_at
        WHERE started_at >= ?";
    Ok(overlap(span, tx.first(sql, [Millis(since)], read_span)?.unwrap_or(NONE)))
}

fn span_by_ids(
    tx: &Tx,
    table: &str,
    before: Option<&str>,
    prefix: Option<&str>,
) -> Result<Span, SqliteError> {
    let mut span = ALL;
    if let Some(id) = before {
        let sql = format!("SELECT 0, seq FROM {table} WHERE id = ?");
        span = tx.first(&sql, [id], read_span)?.unwrap_or(NONE);
    }
    if let Some(ids) = prefix.map(ids_starting_with) {
        let sql = format!("SELECT min(seq), max(seq) + 1 FROM {table} WHERE id >= ? AND id < ?");
        span = overlap(span, tx.first(&sql, [ids.start, ids.end], read_span)?.unwrap_or(NONE));
    }
    Ok(span)
}

fn read_span(row: &Row) -> rusqlite::Result<Span> {
    let (start, end) = <(Option<i64>, Option<i64>)>::try_from(row)?;
    Ok(start.unwrap_or_default()..end.unwrap_or_default())
}

pub(super) fn inputs(
    tx: &Tx,
    filter: &InputFilter,
    span: Option<Span>,
    now: Timestamp,
) -> Result<Page<InputRequest>, SqliteError> {
    let InputFilter { before, id_prefix, order, .. } = filter;
    let span = span
        .map_or_else(|| span_by_ids(tx, "inputs", before.as_deref(), id_prefix.as_deref()), Ok)?;
    let sql = format!(
        "SELECT seq, request, asker FROM inputs INDEXED BY inputs_open
        WHERE closed IS NULL AND expires_at > ?1 AND seq >= ?2 AND seq < ?3
            AND (?4 IS NULL OR instr(id, ?4) = 1)
        ORDER BY seq {}",
        order.keyword()
    );
    tx.with_rows(&sql, (Millis(now), span.start, span.end, id_prefix), |rows| {
        let rows = rows.and_then(|row| {
            let request: String = row.get(1)?;
            let item = is_awaited(tx, row.get(2)?)?.then(|| parse(&request)).transpose()?;
            Ok(Scanned { seq: row.get(0)?, bytes: request.len(), item })
        });
        Page::fill(rows, span.clone(), *order, filter.page_rows())
    })
}
