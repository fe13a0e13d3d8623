//! Pages of runs and of open questions.

use sqlx::Row;
use sqlx::postgres::PgRow;

use super::ops::{count, name};
use super::records::{Reader, Sql};
use super::server::PostgresError;
use crate::digest;
use crate::policy::input::InputRequest;
use crate::report::{RunRecord, RunStatus};
use crate::store::json::parse;
use crate::store::listing::{ALL, Order, PAGE_BYTES, Scanned};
use crate::store::rows::{NONE, ids_starting_with, overlap};
use crate::store::{InputFilter, Page, RunFilter, Span};
use crate::timestamp::Timestamp;

impl Reader {
    pub(super) async fn list_runs(
        &self,
        filter: &RunFilter,
        span: Option<Span>,
        now: Timestamp,
    ) -> Result<Page<RunRecord>, PostgresError> {
        let span = match span {
            Some(span) => span,
            None => self.span_of_runs(filter).await?,
        };
        let now = self.worker.skew.to_database(now);
        let mut sql = Sql::new("WITH candidates AS (SELECT seq, coalesce(octet_length(report), 0)");
        sql.push(" + CASE WHEN octet_length(input) + blob_bytes <= ");
        sql.push_bind(count(filter.longest_input_needed()));
        sql.push(" THEN octet_length(input) + blob_bytes ELSE 0 END");
        sql.push(" + CASE WHEN ended_at IS NULL THEN (");
        sql.push("SELECT coalesce(sum(octet_length(request)), 0) FROM callboard.inputs");
        sql.push(" WHERE run = r.seq AND closed IS NULL) ELSE 0 END AS bytes");
        sql.push(" FROM callboard.runs r WHERE true");
        push_conditions(&mut sql, filter, now);
        push_page(&mut sql, &span, Order::NewestFirst, filter.page_rows());
        self.push_select(&mut sql, filter, now);
        sql.push(", bytes FROM page JOIN callboard.runs r USING (seq) ORDER BY seq DESC");
        let rows = self.fetch(sql).await?;
        let rows = rows.iter().map(|row| scanned(row, self.record(row, filter)?));
        Page::fill(rows, span, Order::NewestFirst, filter.page_rows())
    }

    pub(super) async fn list_inputs(
        &self,
        filter: &InputFilter,
        span: Option<Span>,
        now: Timestamp,
    ) -> Result<Page<InputRequest>, PostgresError> {
        let InputFilter { before, id_prefix, order, .. } = filter;
        let span = match span {
            Some(span) => span,
            None => self.span_by_ids("inputs", before.as_deref(), id_prefix.as_deref()).await?,
        };
        let mut sql = Sql::new("WITH candidates AS (SELECT seq, request,");
        sql.push(" octet_length(request)::bigint AS bytes FROM callboard.inputs i");
        self.push_is_open(&mut sql, now);
        push_prefix(&mut sql, id_prefix.as_deref());
        push_page(&mut sql, &span, *order, filter.page_rows());
        sql.push("SELECT seq, request, bytes FROM page ORDER BY seq ").push(order.keyword());
        let rows = self.fetch(sql).await?;
        let rows = rows.iter().map(|row| {
            let request = parse(row.try_get("request")?)?;
            scanned(row, Some(self.worker.skew.request_to_local(request)))
        });
        Page::fill(rows, span, *order, filter.page_rows())
    }

    /// The stretch outside which no run passes `filter`.
    async fn span_of_runs(&self, filter: &RunFilter) -> Result<Span, PostgresError> {
        let RunFilter { before, id_prefix, since, .. } = filter;
        let span = self.span_by_ids("runs", before.as_deref(), id_prefix.as_deref()).await?;
        let Some(since) = since else { return Ok(span) };
        let mut sql = select_span("runs");
        sql.push("started_at >= ").push_bind(since.as_millis().cast_signed());
        Ok(overlap(span, self.span(sql).await?))
    }

    async fn span_by_ids(
        &self,
        table: &str,
        before: Option<&str>,
        prefix: Option<&str>,
    ) -> Result<Span, PostgresError> {
        let mut span = ALL;
        if let Some(id) = before {
            let mut sql = select_span(table);
            sql.push("id = ").push_bind(name(id).into_owned());
            span.end = self.span(sql).await?.start;
        }
        if let Some(ids) = prefix.map(|prefix| ids_starting_with(&name(prefix))) {
            let mut sql = select_span(table);
            sql.push("id >= ").push_bind(ids.start).push(" AND id < ").push_bind(ids.end);
            span = overlap(span, self.span(sql).await?);
        }
        Ok(span)
    }

    async fn span(&self, sql: Sql) -> Result<Span, PostgresError> {
        let Some(row) = self.fetch(sql).await?.pop() else { return Ok(NONE) };
        Ok(row.try_get(0)?..row.try_get(1)?)
    }

    /// The best plan depends on the values, so the statement is not kept.
    async fn fetch(&self, mut sql: Sql) -> Result<Vec<PgRow>, PostgresError> {
        Ok(sql.build().persistent(false).fetch_all(&self.pool).await?)
    }
}

/// The `+ 0` keeps the planner from walking the whole table in order of `seq`.
fn select_span(table: &str) -> Sql {
    Sql::new(format!(
        "SELECT coalesce(min(seq + 0), 0), coalesce(max(seq + 1), 0) FROM callboard.{table} WHERE "
    ))
}

fn push_conditions(sql: &mut Sql, filter: &RunFilter, now: i64) {
    if let Some(status) = filter.status {
        if status == RunStatus::Running {
            // This repeats what `is_ready` tests, in a form that can use the indexes and so skip
            // the runs that still wait.
            sql.push(" AND (message IS NOT NULL OR wake_at <= ").push_bind(now).push(")");
        } else {
            sql.push(" AND status = ").push_bind(status.to_string());
        }
        sql.push(" AND callboard.shown_status(r, ").push_bind(now);
        sql.push(") = ").push_bind(status.to_string());
    }
    for (test, value) in [(" AND tag = ", &filter.tag), (" AND workflow_id = ", &filter.workflow)] {
        if let Some(value) = value {
            sql.push(test).push_bind(name(value).into_owned());
        }
    }
    if let Some(caller) = &filter.caller {
        // No caller's name has a control character, and a text column cannot hold NUL.
        sql.push(" AND caller = ").push_bind(caller.replace('\0', "\u{1}"));
    }
    if let Some(session) = &filter.session {
        sql.push(" AND seq = ANY (ARRAY(SELECT seq FROM callboard.runs WHERE session = ");
        sql.push_bind(name(session).into_owned());
        sql.push(" UNION ALL SELECT run FROM callboard.run_conversations");
        sql.push(" JOIN callboard.conversations c ON c.seq = conversation WHERE c.session = ");
        sql.push_bind(digest::full(session)).push("))");
    }
    if let Some(since) = filter.since {
        sql.push(" AND started_at >= ").push_bind(since.as_millis().cast_signed());
    }
    push_prefix(sql, filter.id_prefix.as_deref());
    if let Some(search) = &filter.search {
        // This only spares sending most of the runs that the search would then turn down.
        sql.push(" AND strpos(lower(concat(input, report, CASE WHEN ended_at IS NULL THEN (");
        sql.push("SELECT string_agg(request, '') FROM callboard.inputs");
        sql.push(r#" WHERE run = r.seq AND closed IS NULL) END) COLLATE "C"), "#);
        sql.push_bind(search.ascii_part().to_owned()).push(") > 0");
    }
}

fn push_prefix(sql: &mut Sql, prefix: Option<&str>) {
    if let Some(prefix) = prefix {
        sql.push(" AND starts_with(id, ").push_bind(name(prefix).into_owned()).push(")");
    }
}

/// Ends the query `candidates`, and adds `page`: those of its rows that [`Page::fill`] will take.
fn push_page(sql: &mut Sql, span: &Span, order: Order, most_rows: usize) {
    let order = order.keyword();
    sql.push(" AND seq >= ").push_bind(span.start).push(" AND seq < ").push_bind(span.end);
    sql.push(format_args!(
        " ORDER BY seq {order} LIMIT {most_rows}), page AS (SELECT * FROM (
            SELECT *, sum(bytes) OVER (ORDER BY seq {order}) AS total FROM candidates) sums
            WHERE total - bytes < {PAGE_BYTES}) "
    ));
}

fn scanned<T>(row: &PgRow, item: Option<T>) -> Result<Scanned<T>, PostgresError> {
    let bytes = row.try_get::<i64, _>("bytes")?.try_into().unwrap_or_default();
    Ok(Scanned { seq: row.try_get("seq")?, bytes, item })
}
