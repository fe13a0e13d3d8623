//! Conversations, one row a turn.

use std::sync::Arc;

use rusqlite::Row;

use super::blobs::{self, Holder};
use super::error::SqliteError;
use super::transaction::{Json, Millis, Tx, count, json, to_json};
use super::{calls, erasing};
use crate::llm::{Role, Turn};
use crate::report::TurnRange;
use crate::store::blobs::StoredJson;
use crate::store::rows::{ConversationRow, call_key};
use crate::store::{Access, Append, ConversationId, History, PRUNE_BATCH, Retention};
use crate::timestamp::Timestamp;

pub(super) struct Conversation {
    pub seq: i64,
    pub epoch: u64,
    first_turn: u64,
    next_turn: u64,
    /// `None` if it has not begun or has ended.
    used_at: Option<Timestamp>,
}

impl Conversation {
    fn read(row: &Row) -> rusqlite::Result<Self> {
        let number = |column| row.get(column).map(i64::cast_unsigned);
        Ok(Self {
            seq: row.get(0)?,
            epoch: number(1)?,
            first_turn: number(2)?,
            next_turn: number(3)?,
            used_at: row.get::<_, Option<_>>(4)?.map(|Millis(at)| at),
        })
    }

    /// Whether it has not been deleted since the writer read it.
    pub(super) fn is_current_for(&self, access: &Access) -> bool {
        access.epoch.is_none_or(|epoch| epoch == self.epoch)
    }
}

pub(super) fn read(
    tx: &Tx,
    id: &ConversationId,
    reader: Option<&str>,
    retention: Retention,
) -> Result<History, SqliteError> {
    let id = &ConversationRow::from(id);
    let found = match find(tx, id, retention)? {
        Some(found) => found,
        None if reader.is_some() => add(tx, id)?,
        None => return Ok(History::default()),
    };
    // Record the use only if a retention rule needs it, so that a read can otherwise avoid the
    // write lock and the disk sync.
    if found.used_at.is_some() && (retention.ttl.is_some() || retention.max_conversations.is_some())
    {
        touch(tx, found.seq, id, retention)?;
    }
    link(tx, found.seq, reader, Some(found.first_turn))?;
    let range = TurnRange {
        conversation: found.seq.cast_unsigned(),
        first: found.first_turn,
        count: found.next_turn.saturating_sub(found.first_turn),
    };
    let pending = calls::pending(tx, &found)?;
    Ok(History { epoch: found.epoch, range, turns: turns(tx, range)?, pending })
}

/// This reads only the index, which includes the roles.
pub(super) fn roles(
    tx: &Tx,
    id: &ConversationId,
    retention: Retention,
) -> Result<(u64, Vec<Role>), SqliteError> {
    let Some(found) = find(tx, &id.into(), retention)? else { return Ok(Default::default()) };
    let sql = "SELECT role FROM turns WHERE conversation = ? AND number >= ? ORDER BY number";
    let roles = tx.all(sql, (found.seq, found.first_turn.cast_signed()), |row| json(row, 0))?;
    Ok((found.first_turn, roles))
}

pub(super) fn turns(tx: &Tx, range: TurnRange) -> Result<Vec<Arc<Turn>>, SqliteError> {
    let sql = "SELECT turn FROM turns
        WHERE conversation = ?1 AND number >= ?2 AND number < ?2 + ?3 ORDER BY number";
    let params = [range.conversation, range.first, range.count].map(u64::cast_signed);
    tx.with_rows(sql, params, |mut rows| {
        let mut turns = tx.session.turn_cache.reader(range);
        while let Some(row) = rows.next()? {
            turns.read(&blobs::whole(tx, row, 0)?)?;
        }
        Ok(turns.finish())
    })
}

pub(super) fn append(tx: &Tx, append: &Append, writer: Option<&str>) -> Result<(), SqliteError> {
    let found = open(tx, &append.to, writer)?;
    if !found.is_current_for(&append.to) {
        return Ok(());
    }
    let replaced = Vec::from_iter(append.replaces.iter().map(|id| call_key(id)));
    for id in replaced.iter().filter(|_| append.only_if_pending) {
        if !tx.exists("SELECT 1 FROM calls WHERE id = ? AND pending IS NOT NULL", [id])? {
            return Ok(());
        }
    }
    for id in &replaced {
        tx.execute("UPDATE calls SET pending = NULL WHERE id = ? AND pending IS NOT NULL", [id])?;
    }
    for (number, turn) in (found.next_turn.cast_signed()..).zip(&append.turns) {
        let sql = "INSERT INTO turns (conversation, number, role, turn) VALUES (?, ?, ?, ?)";
        let stored = StoredJson::new(to_json(turn)?);
        let seq = tx.insert(sql, (found.seq, number, Json(turn.role()), &stored.text))?;
        blobs::add(tx, &stored, Holder::Turn(seq))?;
    }
    let first_turn = append.keep_from.min(found.next_turn).max(found.first_turn);
    let sql = "UPDATE conversations SET first_turn = ?, next_turn = next_turn + ? WHERE seq = ?";
    tx.execute(sql, (first_turn.cast_signed(), count(append.turns.len()), found.seq))?;
    erasing::unneeded_turns(tx, found.seq)
}

pub(super) fn delete(
    tx: &Tx,
    id: &ConversationId,
    writer: Option<&str>,
) -> Result<(), SqliteError> {
    let seq = add_for_run(tx, id, writer)?;
    erasing::end_conversation(tx, seq, true)?;
    tx.truncate_wal_before_reply();
    Ok(())
}

/// Makes a conversation ready for a change, and marks it as used unless the change comes too late.
pub(super) fn open(
    tx: &Tx,
    to: &Access,
    writer: Option<&str>,
) -> Result<Conversation, SqliteError> {
    let id = &ConversationRow::from(&*to.id);
    let found = find(tx, id, to.retention)?.map_or_else(|| add(tx, id), Ok)?;
    link(tx, found.seq, writer, None)?;
    if found.is_current_for(to) {
        touch(tx, found.seq, id, to.retention)?;
        if let Some(most) = to.retention.max_conversations.filter(|_| found.used_at.is_none()) {
            evict(tx, most)?;
        }
    }
    Ok(found)
}

/// Returns the conversation's `seq`, and makes `run` one of its runs.
pub(super) fn add_for_run(
    tx: &Tx,
    id: &ConversationId,
    run: Option<&str>,
) -> Result<i64, SqliteError> {
    let id = &ConversationRow::from(id);
    let seq = lookup(tx, id)?.map_or_else(|| add(tx, id), Ok)?.seq;
    link(tx, seq, run, None).map(|()| seq)
}

/// Ends a batch of the conversations that are past their `ttl`. Returns whether more may be left.
pub(super) fn expire(tx: &Tx, retention: Retention) -> Result<bool, SqliteError> {
    let Some(ttl) = retention.ttl else { return Ok(false) };
    let sql = "SELECT seq FROM conversations WHERE used_at <= ? LIMIT ?";
    let params = (Millis(retention.now.before(ttl)), count(PRUNE_BATCH));
    let expired = tx.all(sql, params, |row| row.get(0))?;
    expired.iter().try_for_each(|seq| erasing::end_conversation(tx, *seq, false))?;
    Ok(expired.len() == PRUNE_BATCH)
}

/// Looks a conversation up, after ending those that have expired. `expire` stops after one batch,
/// so this one may have to be ended separately.
fn find(
    tx: &Tx,
    id: &ConversationRow,
    retention: Retention,
) -> Result<Option<Conversation>, SqliteError> {
    expire(tx, retention)?;
    let has_expired = |found: &Conversation| {
        found.used_at.zip(retention.ttl).is_some_and(|(at, ttl)| at.after(ttl) <= retention.now)
    };
    match lookup(tx, id)? {
        Some(found) if has_expired(&found) => {
            erasing::end_conversation(tx, found.seq, false)?;
            lookup(tx, id)
        }
        found => Ok(found),
    }
}

fn lookup(tx: &Tx, id: &ConversationRow) -> Result<Option<Conversation>, SqliteError> {
    let sql = "SELECT seq, epoch, first_turn, next_turn, used_at FROM conversations
        WHERE id = ? AND caller = ?";
    tx.first(sql, [&id.id, &id.caller], Conversation::read)
}

fn add(tx: &Tx, id: &ConversationRow) -> Result<Conversation, SqliteError> {
    let sql = "INSERT INTO conversations (id, caller, workflow, session) VALUES (?, ?, ?, ?)";
    let seq = tx.insert(sql, [&id.id, &id.caller, &id.workflow, &id.session])?;
    Ok(Conversation { seq, epoch: 0, first_turn: 0, next_turn: 0, used_at: None })
}

fn touch(tx: &Tx, seq: i64, id: &ConversationRow, retention: Retention) -> Result<(), SqliteError> {
    let sql = "UPDATE conversations SET used_at = ?, workflow = ?, session = ?, recency = (
            SELECT coalesce(max(recency), 0) + 1 FROM conversations WHERE recency IS NOT NULL)
        WHERE seq = ?";
    tx.execute(sql, (Millis(retention.now), &id.workflow, &id.session, seq)).map(drop)
}

/// Makes a stored run one of a conversation's runs. It needs the turns from `first_turn` on.
fn link(tx: &Tx, seq: i64, run: Option<&str>, first_turn: Option<u64>) -> Result<(), SqliteError> {
    let Some(run) = run else { return Ok(()) };
    let sql = "INSERT INTO run_conversations SELECT seq, ?, ? FROM runs WHERE id = ?
        ON CONFLICT DO UPDATE SET first_turn = excluded.first_turn WHERE first_turn IS NULL";
    tx.execute(sql, (seq, first_turn.map(u64::cast_signed), run)).map(drop)
}

fn evict(tx: &Tx, most: usize) -> Result<(), SqliteError> {
    let sql = "SELECT seq FROM conversations WHERE recency IS NOT NULL
        ORDER BY recency DESC LIMIT -1 OFFSET ?";
    let surplus = tx.all(sql, [count(most)], |row| row.get(0))?;
    surplus.into_iter().try_for_each(|seq| erasing::end_conversation(tx, seq, false))
}
