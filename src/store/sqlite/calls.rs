//! The records of tool calls.

use rusqlite::{Params, params};

use super::conversations::{self, Conversation};
use super::error::SqliteError;
use super::owners::OwnerId;
use super::transaction::{Json, Millis, Tx, count};
use crate::policy::calls::{EarlierCall, Relation, Review, RunState};
use crate::store::rows::{CallRow, call_key, read_call, review_number};
use crate::store::{CallWrite, MOST_EARLIER_CALLS, PendingTurns};

/// The `seq` of a call's conversation, and the epoch that it was made in.
type Place = (i64, i64);

pub(super) fn put(tx: &Tx, call: &CallWrite) -> Result<Option<Place>, SqliteError> {
    let mut row =
        CallRow::new(&call.record, call.pending.as_ref()).map_err(std::io::Error::from)?;
    let is_stray = !tx.exists("SELECT 1 FROM runs WHERE id = ?", [&row.run])?;
    let owner = is_stray.then(|| tx.register_owner()).transpose()?;
    let mut place = None;
    if let Some(to) = &call.conversation {
        let found = conversations::open(tx, to, Some(&row.run))?;
        if !found.is_current_for(to) {
            row.pending = None;
            row.text.take_if(|_| is_stray);
        }
        place = Some((found.seq, to.epoch.unwrap_or(found.epoch).cast_signed()));
    }
    let (conversation, epoch) = place.unzip();
    tx.execute(
        "INSERT INTO calls (id, run_id, owner, made_at, conversation, epoch, is_open, arguments_digest,
            once_key, facts, text, pending) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT (id) DO UPDATE SET conversation = excluded.conversation, epoch = excluded.epoch,
            is_open = excluded.is_open, arguments_digest = excluded.arguments_digest,
            once_key = excluded.once_key, facts = excluded.facts,
            text = iif(text IS NULL, NULL, excluded.text),
            pending = iif(pending IS NULL, NULL, excluded.pending)",
        params![
            row.id,
            row.run,
            owner,
            Millis(call.record.facts.at),
            conversation,
            epoch,
            row.is_open,
            row.arguments_digest,
            row.once_key,
            row.facts,
            row.text,
            row.pending
        ],
    )?;
    Ok(place)
}

pub(super) fn add(tx: &Tx, call: &CallWrite) -> Result<Vec<EarlierCall>, SqliteError> {
    let facts = &call.record.facts;
    let (conversation, epoch) = put(tx, call)?.unzip();
    let bearing_on_it = "calls.id <> ?5 AND calls.seq IN (
        SELECT seq FROM calls WHERE conversation = ?1 AND is_open AND epoch = ?2
        UNION ALL SELECT * FROM (SELECT seq FROM calls
            WHERE conversation = ?1 AND arguments_digest = ?3 AND epoch = ?2 ORDER BY seq DESC LIMIT ?6)
        UNION ALL SELECT * FROM (SELECT seq FROM calls WHERE once_key = ?4 ORDER BY seq DESC LIMIT ?6))";
    let most = count(MOST_EARLIER_CALLS + 1);
    let params =
        (conversation, epoch, &facts.arguments_digest, &facts.once_key, call_key(&facts.id), most);
    let relation = |place| match conversation.zip(epoch) {
        Some(own) if place == Some(own) => Relation::Conversation,
        _ => Relation::Key,
    };
    Ok(select(tx, bearing_on_it, params, relation)?.into_iter().map(|(call, _)| call).collect())
}

pub(super) fn of_run(tx: &Tx, run: &str) -> Result<Vec<EarlierCall>, SqliteError> {
    let found = select(tx, "run_id = ?", [run], |_| Relation::Run)?;
    Ok(found.into_iter().map(|(call, _)| call).collect())
}

pub(super) fn pending(
    tx: &Tx,
    conversation: &Conversation,
) -> Result<Vec<(EarlierCall, PendingTurns)>, SqliteError> {
    let condition = "calls.seq IN (SELECT seq FROM calls INDEXED BY calls_pending
        WHERE conversation = ? AND pending IS NOT NULL)";
    let found = select(tx, condition, [conversation.seq], |_| Relation::Conversation)?;
    Ok(found.into_iter().filter_map(|(call, pending)| Some((call, pending?))).collect())
}

pub(super) fn review(tx: &Tx, id: &str, review: Review) -> Result<(), SqliteError> {
    let sql = "UPDATE calls SET review = max(review, ?) WHERE id = ?";
    tx.execute(sql, (review_number(review), call_key(id))).map(drop)
}

struct Selected {
    facts: String,
    text: Option<String>,
    pending: Option<Json<PendingTurns>>,
    review: u8,
    place: Option<Place>,
    run: String,
    is_unfinished: bool,
    run_owner: Option<OwnerId>,
    own_owner: Option<OwnerId>,
}

fn select(
    tx: &Tx,
    condition: &str,
    params: impl Params,
    relation: impl Fn(Option<Place>) -> Relation,
) -> Result<Vec<(EarlierCall, Option<PendingTurns>)>, SqliteError> {
    let sql = format!(
        "SELECT facts, text, pending, review, conversation, epoch, run_id,
            runs.seq IS NOT NULL AND ended_at IS NULL, runs.owner, calls.owner
        FROM calls LEFT JOIN runs ON runs.id = run_id WHERE {condition} ORDER BY calls.seq"
    );
    let rows = tx.all(&sql, params, |row| {
        Ok(Selected {
            facts: row.get(0)?,
            text: row.get(1)?,
            pending: row.get(2)?,
            review: row.get(3)?,
            place: Option::zip(row.get(4)?, row.get(5)?),
            run: row.get(6)?,
            is_unfinished: row.get(7)?,
            run_owner: row.get(8)?,
            own_owner: row.get(9)?,
        })
    })?;
    let read = |row: Selected| {
        let run_state = match row.own_owner {
            Some(owner) if tx.session.owners.is_alive(owner)? => RunState::Driven,
            None if tx.is_driven(&row.run, row.run_owner)? => RunState::Driven,
            None if row.is_unfinished => RunState::Stopped,
            _ => RunState::Ended,
        };
        let call =
            read_call(&row.facts, row.text.as_deref(), row.review, run_state, relation(row.place));
        Ok((call.map_err(std::io::Error::from)?, row.pending.map(|Json(turns)| turns)))
    };
    rows.into_iter().map(read).collect()
}
