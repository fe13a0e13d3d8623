//! The life of a run: who owns it, and when it can go on.

use std::sync::Arc;

use rusqlite::{Row, params};

use super::blobs::{self, Holder};
use super::error::SqliteError;
use super::owners::OwnerId;
use super::transaction::{Json, Millis, Tx, count, json, to_readable_json};
use super::{conversations, entries, inputs, records};
use crate::report::{RunReport, RunStatus, Step};
use crate::store::blobs::StoredJson;
use crate::store::json::parse;
use crate::store::{
    Awaited, Claim, Created, Definition, Entry, Footprint, Input, InputState, NewRun, StoreError,
};
use crate::timestamp::{Timestamp, millis};

/// The columns of a run that decide what may happen to it.
struct RunRow {
    seq: i64,
    status: RunStatus,
    owner: Option<OwnerId>,
    wake_at: Option<Timestamp>,
    cancel_requested: bool,
    queue_key: Option<String>,
}

impl RunRow {
    fn of(tx: &Tx, id: &str) -> Result<Option<Self>, SqliteError> {
        let sql = "SELECT seq, status, owner, wake_at, cancel_requested, queue_key
            FROM runs WHERE id = ?";
        tx.first(sql, [id], |row| {
            Ok(Self {
                seq: row.get(0)?,
                status: json(row, 1)?,
                owner: row.get(2)?,
                wake_at: row.get::<_, Option<_>>(3)?.map(|Millis(at)| at),
                cancel_requested: row.get(4)?,
                queue_key: row.get(5)?,
            })
        })
    }

    fn owned(tx: &Tx, id: &str) -> Result<Self, SqliteError> {
        let run = Self::of(tx, id)?.filter(|run| tx.is_mine(id, run.owner));
        Ok(run.ok_or(StoreError::NotOwner)?)
    }

    /// Like `owned`, but also fails if one of the run's steps could not be written.
    fn writable(tx: &Tx, id: &str) -> Result<Self, SqliteError> {
        match tx.session.journal_errors.get(id) {
            Some(error) => Err(error.clone().into()),
            None => Self::owned(tx, id),
        }
    }

    /// Whether the run can be claimed. Call it only for a run with no live owner: if the row still
    /// names an owner, that owner has died or given the run up.
    fn is_ready(&self, now: Timestamp) -> bool {
        self.owner.is_some() || self.wake_at.is_some_and(|at| at <= now)
    }
}

/// The first unfinished run with this queue key.
fn first_in_queue(tx: &Tx, key: Option<&str>) -> Result<Option<String>, SqliteError> {
    let sql = "SELECT id FROM runs WHERE queue_key = ? AND ended_at IS NULL ORDER BY seq LIMIT 1";
    key.map_or(Ok(None), |key| tx.value(sql, [key]))
}

/// Makes a run ready at once, unless it has an owner or has ended.
fn wake(tx: &Tx, id: &str) -> Result<(), SqliteError> {
    let sql = "UPDATE runs SET wake_at = 0 WHERE id = ? AND owner IS NULL AND ended_at IS NULL";
    tx.execute(sql, [id]).map(drop)
}

pub(super) fn with_key(tx: &Tx, key: &str) -> Result<Option<String>, SqliteError> {
    tx.value("SELECT id FROM runs WHERE idempotency_key = ?", [key])
}

pub(super) fn create(tx: &Tx, run: &NewRun) -> Result<Created, SqliteError> {
    if let Some(key) = &run.idempotency_key
        && let Some(holder) = with_key(tx, key)?
    {
        return Ok(Created::Existing(holder));
    }
    if !entries::swap(tx, &run.swaps)? {
        return Ok(Created::Declined);
    }
    let (created, status, owner) = match first_in_queue(tx, run.queue_key.as_deref())? {
        Some(_) => (Created::Queued, RunStatus::Queued, None),
        None => (Created::Owned, RunStatus::Running, Some(tx.register_owner()?)),
    };
    let Definition { id: definition, text } = &*run.definition;
    if !tx.exists("SELECT 1 FROM definitions WHERE id = ?", [definition])? {
        tx.execute("INSERT INTO definitions (id, text) VALUES (?, ?)", [definition, text])?;
    }
    let seq = tx.insert(
        "INSERT INTO runs (id, workflow_id, definition, run_group, tag, idempotency_key, queue_key,
            started_at, status, owner, caller, session, retention)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        params![
            run.id,
            run.workflow_id,
            definition,
            run.group,
            run.tag,
            run.idempotency_key,
            run.queue_key,
            Millis(run.started_at),
            Json(status),
            owner,
            run.caller,
            run.session(),
            run.retention.map(|time| millis(time).cast_signed())
        ],
    )?;
    let input = StoredJson::new(to_readable_json(&run.input)?);
    let sql = "INSERT INTO starts (run, input, blob_bytes, setup) VALUES (?, ?, ?, ?)";
    tx.execute(sql, (seq, &input.text, count(input.blob_bytes), &run.setup))?;
    blobs::add(tx, &input, Holder::Run(seq))?;
    for conversation in &run.conversations {
        conversations::add_for_run(tx, conversation, Some(&run.id))?;
    }
    Ok(created)
}

pub(super) fn journal(tx: &Tx, id: &str, step: &Step) -> Result<(), SqliteError> {
    let run = RunRow::writable(tx, id)?;
    if run.cancel_requested && !step.has_ended() {
        return Err(StoreError::Cancelled.into());
    }
    tx.require_lock()?;
    let stored = blobs::encode_step(step)?;
    let sql = "INSERT INTO steps (run, key, usage, step, blob_bytes) VALUES (?, ?, ?, ?, ?)
        ON CONFLICT (run, key) DO UPDATE
        SET usage = excluded.usage, step = excluded.step, blob_bytes = excluded.blob_bytes";
    tx.execute(
        sql,
        (run.seq, &step.key, Json(step.usage), &stored.text, count(stored.blob_bytes)),
    )?;
    blobs::add(tx, &stored, Holder::Run(run.seq))
}

pub(super) fn footprint(
    tx: &Tx,
    id: &str,
    now: Timestamp,
) -> Result<Option<Footprint>, SqliteError> {
    let run = RunRow::of(tx, id)?.filter(|run| run.is_ready(now) && !run.cancel_requested);
    let Some(run) = run else { return Ok(None) };
    if tx.is_driven(id, run.owner)? {
        return Ok(None);
    }
    let sql = "SELECT workflow_id, caller,
            (SELECT total(octet_length(input) + blob_bytes) FROM starts WHERE run = ?1)
            + (SELECT total(octet_length(step) + blob_bytes) FROM steps WHERE run = ?1)
        FROM runs WHERE seq = ?1";
    tx.first(sql, [run.seq], |row| {
        let bytes = row.get::<_, f64>(2)? as usize;
        Ok(Footprint { workflow_id: row.get(0)?, caller: row.get(1)?, bytes })
    })
}

pub(super) fn claim(tx: &Tx, id: &str, now: Timestamp) -> Result<Option<Claim>, SqliteError> {
    let Some(run) = RunRow::of(tx, id)? else { return Ok(None) };
    if tx.is_driven(id, run.owner)? {
        return Ok(Some(Claim::Busy));
    }
    if run.is_ready(now) {
        return take(tx, id, &run);
    }
    let queue_key = run.queue_key.filter(|_| !run.status.has_ended());
    let Some(first_id) = first_in_queue(tx, queue_key.as_deref())? else {
        return Ok(Some(Claim::NotRunnable));
    };
    Ok(Some(match RunRow::of(tx, &first_id)? {
        Some(first) if tx.is_driven(&first_id, first.owner)? => Claim::Busy,
        Some(first) if first.is_ready(now) && first.status.is_waiting() => Claim::Behind(first_id),
        _ => Claim::NotRunnable,
    }))
}

fn take(tx: &Tx, id: &str, run_row: &RunRow) -> Result<Option<Claim>, SqliteError> {
    let sql =
        "UPDATE runs SET owner = ?, status = ?, wake_at = NULL, paused_for = NULL WHERE seq = ?";
    tx.execute(sql, (tx.register_owner()?, Json(RunStatus::Running), run_row.seq))?;
    let steps = records::steps(tx, id)?;
    let cancel_requested = run_row.cancel_requested;
    Ok(start_of(tx, id)?.map(|run| Claim::Taken { run: Box::new(run), steps, cancel_requested }))
}

pub(super) fn start_of(tx: &Tx, id: &str) -> Result<Option<NewRun>, SqliteError> {
    let sql = "SELECT runs.id, workflow_id, definition, text, input, setup, run_group, tag,
            idempotency_key, queue_key, started_at, caller
        FROM runs LEFT JOIN starts ON run = seq LEFT JOIN definitions ON definitions.id = definition
        WHERE runs.id = ?";
    tx.with_rows(sql, [id], |mut rows| rows.next()?.map(|row| read_start(tx, row)).transpose())
}

fn read_start(tx: &Tx, row: &Row) -> Result<NewRun, SqliteError> {
    Ok(NewRun {
        id: row.get(0)?,
        workflow_id: row.get(1)?,
        definition: Arc::new(Definition { id: row.get(2)?, text: row.get(3)? }),
        input: parse(&blobs::whole(tx, row, 4)?)?,
        setup: row.get(5)?,
        group: row.get(6)?,
        tag: row.get(7)?,
        idempotency_key: row.get(8)?,
        queue_key: row.get(9)?,
        started_at: row.get::<_, Millis>(10)?.0,
        caller: row.get(11)?,
        conversations: Vec::new(),
        retention: None,
        swaps: Vec::new(),
    })
}

pub(super) fn park(tx: &Tx, id: &str, awaited: &Awaited) -> Result<(), SqliteError> {
    let run = RunRow::writable(tx, id)?;
    let deadlines: Vec<_> =
        awaited.inputs.iter().map(|input| inputs::deadline(tx, input)).collect::<Result<_, _>>()?;
    // A closed question has no deadline. `None` sorts first, so the run is then ready at once.
    let deadline = deadlines
        .into_iter()
        .chain(awaited.until.map(Some))
        .min()
        .flatten()
        .filter(|_| !run.cancel_requested);
    let wake_at = Millis(deadline.unwrap_or(Timestamp::EPOCH));
    let sql = "UPDATE runs SET owner = NULL, status = ?, wake_at = ? WHERE seq = ?";
    tx.execute(sql, (Json(RunStatus::Waiting), wake_at, run.seq)).map(drop)
}

pub(super) fn release(tx: &Tx, id: &str, paused_for: Option<&str>) -> Result<(), SqliteError> {
    let run = RunRow::owned(tx, id)?;
    if let Some(reason) = paused_for {
        let sql = "UPDATE runs SET status = ?, paused_for = ? WHERE seq = ?";
        tx.execute(sql, (Json(RunStatus::Paused), reason, run.seq))?;
    }
    disown(tx, id)
}

/// Leaves a run ready to be claimed, if it names this handle as its owner.
pub(super) fn disown(tx: &Tx, id: &str) -> Result<(), SqliteError> {
    let sql = "UPDATE runs SET owner = NULL, wake_at = 0 WHERE id = ? AND owner = ?";
    tx.execute(sql, (id, tx.session.owners.me)).map(drop)
}

pub(super) fn finish(
    tx: &Tx,
    report: &RunReport,
    now: Timestamp,
) -> Result<Option<String>, SqliteError> {
    let id = report.run_id.as_str();
    let run = RunRow::writable(tx, id)?;
    let queue_key = run.queue_key.as_deref();
    let was_first = first_in_queue(tx, queue_key)?.is_some_and(|first| first == id);
    let sql = "UPDATE runs SET owner = NULL, status = ?, ended_at = ?, report = ? WHERE seq = ?";
    tx.execute(sql, (Json(report.status), Millis(now), to_readable_json(report)?, run.seq))?;
    inputs::withdraw(tx, id)?;
    let next = first_in_queue(tx, queue_key.filter(|_| was_first))?;
    next.iter().try_for_each(|next| wake(tx, next))?;
    Ok(next)
}

pub(super) fn request_cancel(tx: &Tx, id: &str) -> Result<(), SqliteError> {
    tx.execute("UPDATE runs SET cancel_requested = 1 WHERE id = ? AND ended_at IS NULL", [id])?;
    inputs::withdraw(tx, id)?;
    wake(tx, id)
}

pub(super) fn close_input(
    tx: &Tx,
    id: &str,
    state: &InputState,
    entries: &[Entry],
) -> Result<Option<(InputState, bool)>, SqliteError> {
    match inputs::find(tx, id)? {
        Some(Input { request, state: InputState::Open }) => {
            inputs::close(tx, id, state)?;
            entries::add(tx, entries)?;
            wake(tx, &request.run_id)?;
            Ok(Some((state.clone(), true)))
        }
        other => Ok(other.map(|input| (input.state, false))),
    }
}
