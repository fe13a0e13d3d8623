//! Reading runs and questions back.

use std::sync::Arc;

use serde::Deserialize;
use sqlx::postgres::PgRow;
use sqlx::{PgPool, Postgres, QueryBuilder, Row, query_as, query_scalar};

use super::job::{WriteReply, parse_all};
use super::ops::{Start, count, name};
use super::server::PostgresError;
use super::worker::Worker;
use crate::llm::Turn;
use crate::policy::calls::{EarlierCall, Relation, RunState};
use crate::policy::input::InputRequest;
use crate::report::{RunRecord, RunReport, RunStatus, Step, TurnRange, retried_run};
use crate::store::json::parse;
use crate::store::listing::RunText;
use crate::store::rows::read_call;
use crate::store::{
    Claim, Definition, Footprint, History, Input, InputState, NewRun, RunFilter, Signals,
};
use crate::timestamp::Timestamp;
use crate::usage::Usage;

pub(super) type Sql = QueryBuilder<Postgres>;

pub(super) struct Reader {
    pub pool: PgPool,
    pub worker: Arc<Worker>,
}

impl Reader {
    pub(super) async fn run(
        &self,
        id: &str,
        now: Timestamp,
    ) -> Result<Option<RunRecord>, PostgresError> {
        let whole = RunFilter::default();
        let mut sql = Sql::new("");
        self.push_select(&mut sql, &whole, self.worker.skew.to_database(now));
        sql.push(" FROM callboard.runs r WHERE id = ").push_bind(name(id).into_owned());
        let row = sql.build().fetch_optional(&self.pool).await?;
        row.map_or(Ok(None), |row| self.record(&row, &whole))
    }

    /// Selects the columns of the run `r` that [`Reader::record`] reads.
    pub(super) fn push_select(&self, sql: &mut Sql, filter: &RunFilter, now: i64) {
        sql.push("SELECT seq, start, report, ended_at, caller, paused_for,");
        sql.push(" callboard.shown_status(r, ").push_bind(now).push(") AS shown,");
        sql.push(" CASE WHEN octet_length(input) + blob_bytes <= ");
        sql.push_bind(count(filter.longest_input_needed()));
        sql.push(" THEN callboard.whole(input) END AS input,");
        sql.push(" owner IS NOT NULL AND callboard.is_driven(").push_bind(self.worker.id).push(
            ", r) AS driven,
            ARRAY(SELECT usage FROM callboard.steps
                WHERE run = r.seq AND r.ended_at IS NULL ORDER BY seq) AS usages,
            ARRAY(SELECT request FROM callboard.inputs
                WHERE run = r.seq AND closed IS NULL AND expires_at > ",
        );
        sql.push_bind(now).push(" ORDER BY seq) AS requests");
    }

    /// Makes a row's record, unless the filter's search turns it down.
    pub(super) fn record(
        &self,
        row: &PgRow,
        filter: &RunFilter,
    ) -> Result<Option<RunRecord>, PostgresError> {
        let text = RunText {
            input: row.try_get("input")?,
            report: row.try_get("report")?,
            questions: row.try_get("requests")?,
        };
        if !text.passes(filter) {
            return Ok(None);
        }
        let left_out = text.left_out(filter);
        let start: Start = parse(row.try_get("start")?)?;
        let status: RunStatus = serde_json::from_value(row.try_get::<&str, _>("shown")?.into())?;
        let mut report = RunReport::new(&start.id, &start.workflow_id, status);
        if let Some(ended) = text.read_report(left_out)? {
            report = ended;
        } else {
            report.error = row.try_get::<Option<&str>, _>("paused_for")?.map(parse).transpose()?;
            let usages: Vec<String> = row.try_get("usages")?;
            report.usage = parse_all::<Usage>(&usages)?.into_iter().sum();
            report.inputs = self.on_local_clock(text.read_questions(left_out)?);
        }
        let ended_at: Option<i64> = row.try_get("ended_at")?;
        Ok(Some(RunRecord {
            report,
            input: text.read_input(left_out)?,
            caller: Some(row.try_get::<String, _>("caller")?).filter(|name| !name.is_empty()),
            tag: start.tag,
            retry_of: retried_run(start.idempotency_key.as_deref()),
            idempotency_key: start.idempotency_key,
            started_at: start.started_at,
            ended_at: ended_at.map(|at| self.worker.skew.to_local(at)),
            driven: row.try_get("driven")?,
            abridged: left_out.any(),
        }))
    }

    pub(super) async fn start_of(&self, run: &str) -> Result<Option<NewRun>, PostgresError> {
        let sql = "SELECT caller, start, callboard.whole(input), d.definition
            FROM callboard.runs r JOIN callboard.definitions d ON d.id = r.definition WHERE r.id = $1";
        let row: Option<(String, String, String, String)> =
            query_as(sql).bind(&*name(run)).fetch_optional(&self.pool).await?;
        row.map(|row| read_start(row.into())).transpose()
    }

    pub(super) async fn run_with_key(&self, key: &str) -> Result<Option<String>, PostgresError> {
        let sql = "SELECT id FROM callboard.runs WHERE idempotency_key = $1";
        Ok(query_scalar(sql).bind(&*name(key)).fetch_optional(&self.pool).await?)
    }

    pub(super) async fn footprint(
        &self,
        run: &str,
        now: Timestamp,
    ) -> Result<Option<Footprint>, PostgresError> {
        let sql = "SELECT start, caller, octet_length(input) + blob_bytes + (
                SELECT coalesce(sum(octet_length(step) + blob_bytes), 0)::bigint
                FROM callboard.steps WHERE run = r.seq)
            FROM callboard.runs r WHERE id = $1 AND NOT cancel_requested
            AND callboard.is_ready(r, $2) AND NOT callboard.is_driven($3, r)";
        let statement = query_as(sql).bind(name(run).into_owned());
        let statement = statement.bind(self.worker.skew.to_database(now)).bind(self.worker.id);
        let row: Option<(String, String, i64)> = statement.fetch_optional(&self.pool).await?;
        let Some((start, caller, bytes)) = row else { return Ok(None) };
        let Start { workflow_id, .. } = parse(&start)?;
        Ok(Some(Footprint { workflow_id, caller, bytes: bytes.try_into().unwrap_or(usize::MAX) }))
    }

    pub(super) async fn steps(&self, run: &str) -> Result<Vec<Step>, PostgresError> {
        let sql = "SELECT callboard.whole(step) FROM callboard.steps
            WHERE run = (SELECT seq FROM callboard.runs WHERE id = $1) ORDER BY seq";
        parse_all(&query_scalar(sql).bind(&*name(run)).fetch_all(&self.pool).await?)
    }

    pub(super) async fn inputs_of(&self, run: &str) -> Result<Vec<Input>, PostgresError> {
        let sql = "SELECT request, closed FROM callboard.inputs
            WHERE run = (SELECT seq FROM callboard.runs WHERE id = $1) ORDER BY seq";
        let rows: Vec<(String, _)> = query_as(sql).bind(&*name(run)).fetch_all(&self.pool).await?;
        rows.into_iter().map(|(request, closed)| input(&self.worker, &request, closed)).collect()
    }

    pub(super) async fn input(&self, id: &str) -> Result<Option<Input>, PostgresError> {
        let sql =
            "SELECT request, callboard.closing_of($2, i) FROM callboard.inputs i WHERE id = $1";
        let row: Option<(String, _)> =
            query_as(sql).bind(&*name(id)).bind(self.worker.id).fetch_optional(&self.pool).await?;
        row.map(|(request, closed)| input(&self.worker, &request, closed)).transpose()
    }

    pub(super) async fn open_inputs(
        &self,
        run: Option<&str>,
        now: Timestamp,
    ) -> Result<Vec<InputRequest>, PostgresError> {
        let mut sql = Sql::new("SELECT request FROM callboard.inputs i");
        self.push_is_open(&mut sql, now);
        if let Some(run) = run {
            sql.push(" AND run_id = ").push_bind(name(run).into_owned());
        }
        let texts = sql.push(" ORDER BY seq").build_query_scalar().fetch_all(&self.pool).await?;
        Ok(self.on_local_clock(parse_all(&texts)?))
    }

    /// Adds a `WHERE` that keeps the question `i` if it is open and within its deadline.
    pub(super) fn push_is_open(&self, sql: &mut Sql, now: Timestamp) {
        sql.push(" WHERE closed IS NULL AND expires_at > ")
            .push_bind(self.worker.skew.to_database(now));
        sql.push(" AND (worker IS NULL OR callboard.closing_of(").push_bind(self.worker.id);
        sql.push(", i) IS NULL)");
    }

    fn on_local_clock(&self, requests: Vec<InputRequest>) -> Vec<InputRequest> {
        requests.into_iter().map(|request| self.worker.skew.request_to_local(request)).collect()
    }

    pub(super) async fn signals(&self) -> Result<Signals, PostgresError> {
        let sql = "SELECT id, NULL FROM callboard.runs WHERE owner = $1 AND cancel_requested
            UNION ALL SELECT i.id, closed FROM callboard.runs r, LATERAL (
                SELECT id, closed FROM callboard.inputs WHERE run = r.seq OFFSET 0) i
            WHERE owner = $1 AND closed IS NOT NULL";
        let rows: Vec<(String, Option<String>)> =
            query_as(sql).bind(self.worker.id).fetch_all(&self.pool).await?;
        let mut signals = Signals::default();
        for (id, closed) in rows {
            match closed.as_deref().map(parse).transpose()? {
                None => signals.cancel.push(id),
                Some(state @ InputState::Answered(_)) => signals.answered.push((id, state)),
                Some(_) => {}
            }
        }
        Ok(signals)
    }
}

pub(super) fn input(
    worker: &Worker,
    request: &str,
    closed: Option<String>,
) -> Result<Input, PostgresError> {
    Ok(Input {
        request: worker.skew.request_to_local(parse(request)?),
        state: closed.as_deref().map_or(Ok(InputState::Open), parse)?,
    })
}

/// A call, as `callboard.describe_calls` gives it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DescribedCall {
    facts: String,
    text: Option<String>,
    pending: Option<String>,
    review: u8,
    run_state: RunState,
    is_in_conversation: bool,
}

impl DescribedCall {
    /// `otherwise` is its relation if it is not in the conversation that was asked about.
    fn read(&self, otherwise: Relation) -> Result<EarlierCall, PostgresError> {
        let relation = if self.is_in_conversation { Relation::Conversation } else { otherwise };
        Ok(read_call(&self.facts, self.text.as_deref(), self.review, self.run_state, relation)?)
    }
}

pub(super) fn calls(
    mut reply: WriteReply,
    otherwise: Relation,
) -> Result<Vec<EarlierCall>, PostgresError> {
    reply.json::<Vec<DescribedCall>>()?.iter().map(|call| call.read(otherwise)).collect()
}

pub(super) fn history(mut reply: WriteReply, worker: &Worker) -> Result<History, PostgresError> {
    if reply.values.as_slice().is_empty() {
        return Ok(History::default());
    }
    let epoch = reply.json()?;
    let range = reply.json()?;
    let mut pending = Vec::new();
    for call in reply.json::<Vec<DescribedCall>>()? {
        if let Some(turns) = &call.pending {
            pending.push((call.read(Relation::Conversation)?, parse(turns)?));
        }
    }
    Ok(History { epoch, range, pending, turns: turns(reply, range, worker)? })
}

pub(super) fn turns(
    reply: WriteReply,
    range: TurnRange,
    worker: &Worker,
) -> Result<Vec<Arc<Turn>>, PostgresError> {
    let mut turns = worker.turn_cache.reader(range);
    reply.values.into_iter().try_for_each(|text| turns.read(&text))?;
    Ok(turns.finish())
}

pub(super) fn claim(mut reply: WriteReply) -> Result<Option<Claim>, PostgresError> {
    Ok(Some(match reply.verdict.as_str() {
        "unknown" => return Ok(None),
        "busy" => Claim::Busy,
        "behind" => Claim::Behind(reply.text()?),
        "resting" => Claim::NotRunnable,
        _ => taken(reply)?,
    }))
}

fn taken(mut reply: WriteReply) -> Result<Claim, PostgresError> {
    let cancel_requested = reply.json()?;
    let run = Box::new(read_start([reply.text()?, reply.text()?, reply.text()?, reply.text()?])?);
    Ok(Claim::Taken { run, steps: parse_all(reply.values.as_slice())?, cancel_requested })
}

fn read_start([caller, start, input, definition]: [String; 4]) -> Result<NewRun, PostgresError> {
    let Start { id, workflow_id, setup, group, tag, idempotency_key, queue_key, started_at } =
        parse(&start)?;
    Ok(NewRun {
        id,
        workflow_id,
        definition: parse(&definition).map(|(id, text)| Arc::new(Definition { id, text }))?,
        input: parse(&input)?,
        setup,
        group,
        tag,
        idempotency_key,
        queue_key,
        started_at,
        caller,
        conversations: Vec::new(),
        retention: None,
        swaps: Vec::new(),
    })
}
