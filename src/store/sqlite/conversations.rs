//! Conversations, one row a turn.

use std::sync::Arc;

use super::error::SqliteError;
use super::owners::OwnerId;
use super::transaction::{Json, Millis, Tx, count, json};
use crate::llm::{Role, Turn};
use crate::store::conversation::trim_by_role;
use crate::store::{Change, Retention, Turns};

pub(super) fn read(tx: &Tx, id: &str, retention: Retention) -> Result<Turns, SqliteError> {
    let Some(seq) = find(tx, id, retention)? else { return Ok(Turns::default()) };
    // Record the use only if a retention rule needs it, so that a read can otherwise avoid the
    // write lock and the disk sync.
    if retention.ttl.is_some() || retention.max_conversations.is_some() {
        touch(tx, seq, retention)?;
    }
    let sql = "SELECT turn FROM turns WHERE conversation = ? ORDER BY seq";
    let mut turns = tx.all(sql, [seq], |row| json(row, 0))?;
    for stand_in in stand_ins(tx, seq)? {
        if !tx.is_driven(&stand_in.run, stand_in.owner)? {
            turns.extend(stand_in.turns);
        }
    }
    Ok(turns.into())
}

struct StandIn {
    id: String,
    turns: Vec<Arc<Turn>>,
    run: String,
    owner: Option<OwnerId>,
    has_ended: bool,
}

fn stand_ins(tx: &Tx, seq: i64) -> Result<Vec<StandIn>, SqliteError> {
    let sql = "SELECT stand_ins.id, turns, run, owner, runs.id IS NULL OR ended_at IS NOT NULL
        FROM stand_ins LEFT JOIN runs ON runs.id = run
        WHERE conversation = ? ORDER BY stand_ins.seq";
    tx.all(sql, [seq], |row| {
        let id = row.get(0)?;
        let turns = json(row, 1)?;
        let run = row.get(2)?;
        Ok(StandIn { id, turns, run, owner: row.get(3)?, has_ended: row.get(4)? })
    })
}

pub(super) fn apply(tx: &Tx, change: &Change) -> Result<(), SqliteError> {
    match change {
        Change::Erase { conversation } => {
            tx.erase("DELETE FROM conversations WHERE id = ?", [conversation])?;
            tx.truncate_wal_before_reply();
            Ok(())
        }
        Change::Append { conversation, turns, replaces, max_turns, retention } => {
            edit(tx, conversation, *retention, |seq| {
                let sql = "DELETE FROM stand_ins WHERE conversation = ? AND id = ?";
                replaces.iter().try_for_each(|id| tx.execute(sql, (seq, id)).map(drop))?;
                for left in stand_ins(tx, seq)?.iter().filter(|it| it.has_ended) {
                    tx.execute(sql, (seq, &left.id))?;
                    append(tx, seq, &left.turns)?;
                }
                append(tx, seq, turns)?;
                trim(tx, seq, *max_turns)
            })
        }
        Change::StandIn { conversation, turns, id, run, retention } => {
            let sql = "REPLACE INTO stand_ins (conversation, id, run, turns) VALUES (?, ?, ?, ?)";
            edit(tx, conversation, *retention, |seq| {
                tx.execute(sql, (seq, id, run, Json(turns))).map(drop)
            })
        }
    }
}

fn edit(
    tx: &Tx,
    id: &str,
    retention: Retention,
    change: impl FnOnce(i64) -> Result<(), SqliteError>,
) -> Result<(), SqliteError> {
    let known = find(tx, id, retention)?;
    let seq = known.map_or_else(|| add(tx, id), Ok)?;
    touch(tx, seq, retention)?;
    change(seq)?;
    retention.max_conversations.filter(|_| known.is_none()).map_or(Ok(()), |max| evict(tx, max))
}

/// Erases a batch of the conversations that are past their `ttl`. Returns whether more may be left.
pub(super) fn expire(tx: &Tx, retention: Retention) -> Result<bool, SqliteError> {
    let Some(ttl) = retention.ttl else { return Ok(false) };
    tx.erase_batch("conversations", "used_at <= ?", retention.now.before(ttl))
}

/// Returns a conversation's `seq`, after erasing expired conversations. `expire` stops after one
/// batch, so this one may have to be erased separately.
fn find(tx: &Tx, id: &str, retention: Retention) -> Result<Option<i64>, SqliteError> {
    if let (true, Some(ttl)) = (expire(tx, retention)?, retention.ttl) {
        let sql = "DELETE FROM conversations WHERE id = ? AND used_at <= ?";
        tx.erase(sql, (id, Millis(retention.now.before(ttl))))?;
    }
    tx.value("SELECT seq FROM conversations WHERE id = ?", [id])
}

fn touch(tx: &Tx, seq: i64, retention: Retention) -> Result<(), SqliteError> {
    let sql = "UPDATE conversations
        SET used_at = ?, recency = (SELECT max(recency) + 1 FROM conversations) WHERE seq = ?";
    tx.execute(sql, (Millis(retention.now), seq)).map(drop)
}

fn add(tx: &Tx, id: &str) -> Result<i64, SqliteError> {
    tx.insert("INSERT INTO conversations (id, used_at, recency) VALUES (?, 0, 0)", [id])
}

fn append(tx: &Tx, seq: i64, turns: &[Arc<Turn>]) -> Result<(), SqliteError> {
    for turn in turns {
        let sql = "INSERT INTO turns (conversation, role, turn) VALUES (?, ?, ?)";
        tx.execute(sql, (seq, Json(turn.role()), Json(turn)))?;
    }
    Ok(())
}

/// Deletes the turns that `trim_by_role` drops. It reads only the index, which includes the roles.
fn trim(tx: &Tx, seq: i64, max_turns: usize) -> Result<(), SqliteError> {
    let sql = "SELECT seq, role FROM turns WHERE conversation = ? ORDER BY seq";
    let turns: Vec<(i64, Role)> = tx.all(sql, [seq], |row| Ok((row.get(0)?, json(row, 1)?)))?;
    let kept = trim_by_role(&turns, max_turns, |(_, role)| *role);
    let first_kept = kept.first().map_or(i64::MAX, |(turn, _)| *turn);
    tx.erase("DELETE FROM turns WHERE conversation = ? AND seq < ?", [seq, first_kept])
}

fn evict(tx: &Tx, max: usize) -> Result<(), SqliteError> {
    let sql = "DELETE FROM conversations WHERE seq IN (
        SELECT seq FROM conversations ORDER BY recency
        LIMIT max(0, (SELECT count(*) FROM conversations) - ?))";
    tx.erase(sql, [count(max)])
}
