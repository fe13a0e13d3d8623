//! Conversations, one row a turn.

use std::sync::Arc;

use super::fault::Fault;
use super::owners::OwnerId;
use super::transaction::{Json, Millis, Tx, count, json};
use crate::llm::{Role, Turn};
use crate::store::conversation::trim_by_role;
use crate::store::{Change, Retention, Turns};

pub(super) fn read(tx: &Tx, id: &str, retention: Retention) -> Result<Turns, Fault> {
    let Some(seq) = find(tx, id, retention)? else { return Ok(Turns::default()) };
    // With no rule that goes by use, a read spares itself the write lock and the sync.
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

fn stand_ins(tx: &Tx, seq: i64) -> Result<Vec<StandIn>, Fault> {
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

pub(super) fn apply(tx: &Tx, change: &Change) -> Result<(), Fault> {
    match change {
        Change::Erase { conversation } => {
            tx.erase("DELETE FROM conversations WHERE id = ?", [conversation])?;
            tx.hasten_scrub();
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
    change: impl FnOnce(i64) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let known = find(tx, id, retention)?;
    let seq = known.map_or_else(|| add(tx, id), Ok)?;
    touch(tx, seq, retention)?;
    change(seq)?;
    retention.max_conversations.filter(|_| known.is_none()).map_or(Ok(()), |max| evict(tx, max))
}

/// Erases a batch of those past their `ttl`, and says whether more may be left.
pub(super) fn expire(tx: &Tx, retention: Retention) -> Result<bool, Fault> {
    let Some(ttl) = retention.ttl else { return Ok(false) };
    tx.erase_batch("conversations", "used_at <= ?", retention.now.before(ttl))
}

/// A conversation that is within its `ttl`.
fn find(tx: &Tx, id: &str, retention: Retention) -> Result<Option<i64>, Fault> {
    if let (true, Some(ttl)) = (expire(tx, retention)?, retention.ttl) {
        let sql = "DELETE FROM conversations WHERE id = ? AND used_at <= ?";
        tx.erase(sql, (id, Millis(retention.now.before(ttl))))?;
    }
    tx.value("SELECT seq FROM conversations WHERE id = ?", [id])
}

fn touch(tx: &Tx, seq: i64, retention: Retention) -> Result<(), Fault> {
    let sql = "UPDATE conversations
        SET used_at = ?, recency = (SELECT max(recency) + 1 FROM conversations) WHERE seq = ?";
    tx.execute(sql, (Millis(retention.now), seq)).map(drop)
}

fn add(tx: &Tx, id: &str) -> Result<i64, Fault> {
    tx.insert("INSERT INTO conversations (id, used_at, recency) VALUES (?, 0, 0)", [id])
}

fn append(tx: &Tx, seq: i64, turns: &[Arc<Turn>]) -> Result<(), Fault> {
    for turn in turns {
        let sql = "INSERT INTO turns (conversation, role, turn) VALUES (?, ?, ?)";
        tx.execute(sql, (seq, Json(turn.role()), Json(turn)))?;
    }
    Ok(())
}

/// Reads only the index, which has the roles.
fn trim(tx: &Tx, seq: i64, max_turns: usize) -> Result<(), Fault> {
    let sql = "SELECT seq, role FROM turns WHERE conversation = ? ORDER BY seq";
    let turns: Vec<(i64, Role)> = tx.all(sql, [seq], |row| Ok((row.get(0)?, json(row, 1)?)))?;
    let kept = trim_by_role(&turns, max_turns, |(_, role)| *role);
    let first_kept = kept.first().map_or(i64::MAX, |(turn, _)| *turn);
    tx.erase("DELETE FROM turns WHERE conversation = ? AND seq < ?", [seq, first_kept])
}

fn evict(tx: &Tx, max: usize) -> Result<(), Fault> {
    let sql = "DELETE FROM conversations WHERE seq IN (
        SELECT seq FROM conversations ORDER BY recency
        LIMIT max(0, (SELECT count(*) FROM conversations) - ?))";
    tx.erase(sql, [count(max)])
}
