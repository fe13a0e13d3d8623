//! Questions to people.

use rusqlite::Row;

use super::fault::Fault;
use super::transaction::{Json, Millis, Tx, json, readable};
use crate::policy::input::InputRequest;
use crate::store::{Input, InputState};
use crate::timestamp::Timestamp;

pub(super) fn find(tx: &Tx, id: &str) -> Result<Option<Input>, Fault> {
    tx.first("SELECT request, closed FROM inputs WHERE id = ?", [id], |row| {
        let state = row.get::<_, Option<_>>(1)?.map_or(InputState::Open, |Json(state)| state);
        Ok(Input { request: json(row, 0)?, state })
    })
}

pub(super) fn open(tx: &Tx, request: &InputRequest) -> Result<Input, Fault> {
    if let Some(known) = find(tx, &request.id)? {
        return Ok(known);
    }
    let sql = "INSERT INTO inputs (id, run_id, stray, expires_at, request)
        VALUES (?1, ?2, NOT EXISTS (SELECT 1 FROM runs WHERE id = ?2), ?3, ?4)";
    tx.execute(
        sql,
        (&request.id, &request.run_id, Millis(request.expires_at), readable(request)?),
    )?;
    Ok(Input { request: request.clone(), state: InputState::Open })
}

pub(super) fn close(tx: &Tx, id: &str, state: &InputState) -> Result<(), Fault> {
    tx.execute("UPDATE inputs SET closed = ? WHERE id = ?", (readable(state)?, id)).map(drop)
}

pub(super) fn withdraw(tx: &Tx, run: &str) -> Result<(), Fault> {
    let sql = "UPDATE inputs SET closed = ? WHERE run_id = ? AND closed IS NULL";
    tx.execute(sql, (Json(InputState::Withdrawn), run)).map(drop)
}

/// The deadline of a question that is open.
pub(super) fn deadline(tx: &Tx, id: &str) -> Result<Option<Timestamp>, Fault> {
    let sql = "SELECT expires_at FROM inputs WHERE id = ? AND closed IS NULL";
    Ok(tx.value(sql, [id])?.map(|Millis(at)| at))
}

pub(super) fn list_open(
    tx: &Tx,
    run: Option<&str>,
    now: Timestamp,
) -> Result<Vec<InputRequest>, Fault> {
    let request = |row: &Row| json(row, 0);
    let Some(run) = run else {
        let sql = "SELECT request FROM inputs INDEXED BY inputs_open
            WHERE closed IS NULL AND expires_at > ? ORDER BY seq";
        return tx.all(sql, [Millis(now)], request);
    };
    let sql = "SELECT request FROM inputs
        WHERE run_id = ? AND closed IS NULL AND expires_at > ? ORDER BY seq";
    tx.all(sql, (run, Millis(now)), request)
}
