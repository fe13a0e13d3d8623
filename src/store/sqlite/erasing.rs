//! Ending, forgetting and handing over conversations, and erasing what nothing needs any more.

use std::collections::BTreeMap;

use super::error::SqliteError;
use super::transaction::{Json, Millis, Tx, count, json};
use crate::digest;
use crate::report::RunReport;
use crate::store::{ConversationFilter, Erasure, PRUNE_BATCH};
use crate::timestamp::Timestamp;

pub(super) fn end_conversation(tx: &Tx, seq: i64, is_deleted: bool) -> Result<(), SqliteError> {
    let sql = "UPDATE conversations
        SET first_turn = next_turn, used_at = NULL, recency = NULL, epoch = epoch + ? WHERE seq = ?";
    tx.execute(sql, (is_deleted, seq))?;
    tx.erase(
        "UPDATE calls SET pending = NULL WHERE conversation = ? AND pending IS NOT NULL",
        [seq],
    )?;
    sweep(tx, seq)
}

/// Erases the turns that have left a conversation and that none of its runs has read.
pub(super) fn unneeded_turns(tx: &Tx, seq: i64) -> Result<(), SqliteError> {
    let sql =
        "DELETE FROM turns WHERE conversation = ?1 AND number < (SELECT min(first_turn) FROM (
        SELECT first_turn FROM conversations WHERE seq = ?1
        UNION ALL SELECT min(first_turn) FROM run_conversations WHERE conversation = ?1))";
    tx.erase(sql, [seq])
}

/// Erases what neither a conversation nor its runs need any more.
fn sweep(tx: &Tx, seq: i64) -> Result<(), SqliteError> {
    unneeded_turns(tx, seq)?;
    if is_in_use(tx, seq)? {
        return Ok(());
    }
    tx.erase("DELETE FROM calls WHERE conversation = ? AND once_key IS NULL", [seq])?;
    // The epoch of a deleted conversation stays, for turns that are still under way.
    let sql = "DELETE FROM conversations
        WHERE seq = ?1 AND epoch = 0 AND NOT EXISTS (SELECT 1 FROM calls WHERE conversation = ?1)";
    tx.execute(sql, [seq]).map(drop)
}

fn is_in_use(tx: &Tx, seq: i64) -> Result<bool, SqliteError> {
    let sql = "SELECT 1 FROM conversations WHERE seq = ?1 AND used_at IS NOT NULL
        UNION ALL SELECT 1 FROM run_conversations WHERE conversation = ?1";
    tx.exists(sql, [seq])
}

/// Erases a batch of the runs that are past their retention, or have none and ended before `cutoff`.
/// Returns whether more may be left.
pub(super) fn prune_runs(tx: &Tx, now: Timestamp, cutoff: Timestamp) -> Result<bool, SqliteError> {
    let sql = "SELECT seq, id FROM runs WHERE ended_at IS NOT NULL AND ended_at + retention < ?
        UNION ALL SELECT seq, id FROM runs WHERE retention IS NULL AND ended_at < ? LIMIT ?";
    let params = (Millis(now), Millis(cutoff), count(PRUNE_BATCH));
    let old = tx.all(sql, params, |row| <(i64, String)>::try_from(row))?;
    old.iter().try_for_each(|(seq, id)| erase_run(tx, *seq, id))?;
    Ok(old.len() == PRUNE_BATCH)
}

pub(super) fn erase_if_ended(tx: &Tx, id: &str) -> Result<(), SqliteError> {
    let seq = tx.value("SELECT seq FROM runs WHERE id = ? AND ended_at IS NOT NULL", [id])?;
    seq.map_or(Ok(()), |seq| erase_run(tx, seq, id))
}

fn erase_run(tx: &Tx, seq: i64, id: &str) -> Result<(), SqliteError> {
    let sql = "DELETE FROM calls WHERE run_id = ? AND conversation IS NULL AND once_key IS NULL";
    tx.erase(sql, [id])?;
    tx.erase("UPDATE calls SET text = NULL WHERE run_id = ? AND once_key IS NULL", [id])?;
    // The result behind a `once` key stays, so `forget` must still be able to find it.
    let sql =
        "UPDATE calls SET conversation = (SELECT conversation FROM run_conversations WHERE run = ?)
            WHERE run_id = ? AND conversation IS NULL";
    tx.execute(sql, (seq, id))?;
    unlink(tx, seq)?;
    // Triggers delete its start, its steps, its questions, its blobs and its definition.
    tx.erase("DELETE FROM runs WHERE seq = ?", [seq])
}

fn unlink(tx: &Tx, run: i64) -> Result<(), SqliteError> {
    let sql = "SELECT conversation FROM run_conversations WHERE run = ?";
    let conversations = tx.all(sql, [run], |row| row.get(0))?;
    tx.execute("DELETE FROM run_conversations WHERE run = ?", [run])?;
    conversations.into_iter().try_for_each(|seq| sweep(tx, seq))
}

pub(super) fn forget(tx: &Tx, filter: &ConversationFilter) -> Result<Erasure, SqliteError> {
    let mut erasure = Erasure::default();
    let mut runs = BTreeMap::new();
    for seq in passing(tx, filter)? {
        let sql = "SELECT 1 FROM calls WHERE conversation = ? AND text IS NOT NULL";
        if !is_in_use(tx, seq)? && !tx.exists(sql, [seq])? {
            continue;
        }
        erasure.conversations += 1;
        let sql = "SELECT seq, id, ended_at IS NOT NULL
            FROM run_conversations CROSS JOIN runs ON seq = run WHERE conversation = ?";
        runs.extend(
            tx.all(sql, [seq], |row| Ok((row.get::<_, i64>(0)?, (row.get(1)?, row.get(2)?))))?,
        );
        tx.erase("UPDATE calls SET text = NULL WHERE conversation = ?", [seq])?;
        end_conversation(tx, seq, true)?;
    }
    for (seq, (id, has_ended)) in runs {
        if has_ended {
            erase_text_of_run(tx, seq, &id)?;
            erasure.runs.push(id);
        } else {
            erasure.unfinished.push(id);
        }
    }
    tx.session.turn_cache.clear();
    tx.truncate_wal_before_reply();
    Ok(erasure)
}

fn erase_text_of_run(tx: &Tx, seq: i64, id: &String) -> Result<(), SqliteError> {
    let report =
        tx.first("SELECT report FROM runs WHERE seq = ?", [seq], |row| json::<RunReport>(row, 0))?;
    let report = report.map(|report| Json(report.without_text()));
    tx.erase(
        "UPDATE runs SET report = ?, queue_key = NULL, session = NULL WHERE seq = ?",
        (report, seq),
    )?;
    tx.erase("UPDATE starts SET input = '{}', setup = '{}', blob_bytes = 0 WHERE run = ?", [seq])?;
    tx.erase("DELETE FROM blob_uses WHERE run = ?", [seq])?;
    tx.erase("DELETE FROM steps WHERE run = ?", [seq])?;
    tx.erase("DELETE FROM inputs WHERE run_id = ?", [id])?;
    tx.erase("UPDATE calls SET text = NULL, pending = NULL WHERE run_id = ?", [id])?;
    unlink(tx, seq)
}

pub(super) fn hand_over(
    tx: &Tx,
    filter: &ConversationFilter,
    to: &str,
) -> Result<usize, SqliteError> {
    let mut moved = 0;
    for seq in passing(tx, filter)? {
        let sql = "SELECT id FROM conversations own WHERE seq = ? AND used_at IS NOT NULL AND NOT EXISTS (
            SELECT 1 FROM conversations WHERE id = own.id AND caller = ? AND used_at IS NOT NULL)";
        let Some(id) = tx.value::<String>(sql, (seq, to))? else { continue };
        // The row of an ended conversation makes way, and is still found by its session.
        tx.execute(
            "UPDATE conversations SET id = id || seq WHERE id = ? AND caller = ?",
            (id, to),
        )?;
        tx.execute("UPDATE conversations SET caller = ? WHERE seq = ?", (to, seq))?;
        let sql = "UPDATE runs SET caller = ?
            WHERE seq IN (SELECT run FROM run_conversations WHERE conversation = ?)";
        tx.execute(sql, (to, seq))?;
        moved += 1;
    }
    Ok(moved)
}

fn passing(tx: &Tx, filter: &ConversationFilter) -> Result<Vec<i64>, SqliteError> {
    let session = if filter.session.is_some() { "session = ?2" } else { "?2 IS NULL" };
    let sql = format!(
        "SELECT seq FROM conversations WHERE caller = ?1 AND {session} AND (?3 IS NULL OR workflow = ?3)"
    );
    let digest_of = |text: &Option<String>| text.as_deref().map(digest::full);
    let params = (&filter.caller, digest_of(&filter.session), digest_of(&filter.workflow));
    tx.all(&sql, params, |row| row.get(0))
}
