//! Questions to people.

use rusqlite::Row;

use super::entries;
use super::error::SqliteError;
use super::owners::OwnerId;
use super::transaction::{Json, Millis, Tx, json, to_readable_json};
use crate::policy::input::InputRequest;
use crate::store::{Entry, Input, InputState};
use crate::timestamp::Timestamp;

pub(super) fn find(tx: &Tx, id: &str) -> Result<Option<Input>, SqliteError> {
    let found =
        tx.first("SELECT request, asker, closed FROM inputs WHERE id = ?", [id], |row| {
            Ok((json(row, 0)?, row.get(1)?, row.get(2)?))
        })?;
    let Some((request, asker, closed)) = found else { return Ok(None) };
    let state = match closed {
        Some(Json(state)) => state,
        None if is_awaited(tx, asker)? => InputState::Open,
        None => InputState::Withdrawn,
    };
    Ok(Some(Input { request, state }))
}

pub(super) fn of_run(tx: &Tx, run: &str) -> Result<Vec<Input>, SqliteError> {
    let sql = "SELECT request, closed FROM inputs WHERE run_id = ? AND NOT stray ORDER BY seq";
    tx.all(sql, [run], |row| {
        let closed: Option<Json<InputState>> = row.get(1)?;
        Ok(Input { request: json(row, 0)?, state: closed.map_or(InputState::Open, |Json(it)| it) })
    })
}

pub(super) fn is_awaited(tx: &Tx, asker: Option<OwnerId>) -> Result<bool, SqliteError> {
    Ok(asker.map_or(Ok(true), |asker| tx.session.owners.is_alive(asker))?)
}

pub(super) fn open(
    tx: &Tx,
    request: &InputRequest,
    entries: &[Entry],
) -> Result<Input, SqliteError> {
    if let Some(known) = find(tx, &request.id)? {
        return Ok(known);
    }
    let InputRequest { id, run_id, expires_at, .. } = request;
    let stray = !tx.exists("SELECT 1 FROM runs WHERE id = ?", [run_id])?;
    let asker = stray.then(|| tx.register_owner()).transpose()?;
    let sql = "INSERT INTO inputs (id, run_id, stray, asker, expires_at, request)
        VALUES (?, ?, ?, ?, ?, ?)";
    tx.execute(sql, (id, run_id, stray, asker, Millis(*expires_at), to_readable_json(request)?))?;
    entries::add(tx, entries)?;
    Ok(Input { request: request.clone(), state: InputState::Open })
}

pub(super) fn close(tx: &Tx, id: &str, state: &InputState) -> Result<(), SqliteError> {
    tx.execute("UPDATE inputs SET closed = ? WHERE id = ?", (to_readable_json(state)?, id))
        .map(drop)
}

pub(super) fn withdraw(tx: &Tx, run: &str) -> Result<(), SqliteError> {
    let sql = "UPDATE inputs SET closed = ? WHERE run_id = ? AND closed IS NULL";
    tx.execute(sql, (Json(InputState::Withdrawn), run)).map(drop)
}

/// The deadline of a question that is open.
pub(super) fn deadline(tx: &Tx, id: &str) -> Result<Option<Timestamp>, SqliteError> {
    let sql = "SELECT expires_at FROM inputs WHERE id = ? AND closed IS NULL";
    Ok(tx.value(sql, [id])?.map(|Millis(at)| at))
}

pub(super) fn list_open(
    tx: &Tx,
    run: Option<&str>,
    now: Timestamp,
) -> Result<Vec<InputRequest>, SqliteError> {
    let read = |row: &Row| Ok((json(row, 0)?, row.get(1)?));
    let found = if let Some(run) = run {
        let sql = "SELECT request, asker FROM inputs
            WHERE run_id = ? AND closed IS NULL AND expires_at > ? ORDER BY seq";
        tx.all(sql, (run, Millis(now)), read)?
    } else {
        let sql = "SELECT request, asker FROM inputs INDEXED BY inputs_open
            WHERE closed IS NULL AND expires_at > ? ORDER BY seq";
        tx.all(sql, [Millis(now)], read)?
    };
    let awaited = |(request, asker)| is_awaited(tx, asker).map(|is| is.then_some(request));
    found.into_iter().filter_map(|row| awaited(row).transpose()).collect()
}
