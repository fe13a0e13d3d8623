//! The blobs of inputs, steps and turns. Triggers erase those that nothing uses.

use std::borrow::Cow;

use rusqlite::Row;

use super::error::SqliteError;
use super::transaction::{Tx, to_json};
use crate::report::{Step, StepKind};
use crate::store::blobs::{MARK, StoredJson};
use crate::store::json::SHORTEST_STRING;

const OUTPUT_KEY: &str = r#""output":"#;

/// What keeps a blob from being erased, by its `seq`.
#[derive(Clone, Copy)]
pub(super) enum Holder {
    Run(i64),
    Turn(i64),
}

/// Each run of an agent journals the lists of its tools, which seldom change. So they are blobs too.
pub(super) fn encode_step(step: &Step) -> Result<StoredJson, SqliteError> {
    let json = to_json(step)?;
    let list = step.output.as_ref().filter(|_| step.kind == StepKind::ToolList).map(|it| it.get());
    let place = |list: &str| {
        let start = json.find(OUTPUT_KEY)? + OUTPUT_KEY.len();
        json[start..].starts_with(list).then_some(start..start + list.len())
    };
    Ok(match list.filter(|list| list.len() >= SHORTEST_STRING).and_then(place) {
        Some(list) => StoredJson::without(vec![list], json),
        None => StoredJson::new(json),
    })
}

pub(super) fn add(tx: &Tx, json: &StoredJson, holder: Holder) -> Result<(), SqliteError> {
    let (run, turn) = match holder {
        Holder::Run(seq) => (Some(seq), None),
        Holder::Turn(seq) => (None, Some(seq)),
    };
    for (digest, data) in &json.blobs {
        if !tx.exists("SELECT 1 FROM blobs WHERE digest = ?", [digest])? {
            tx.execute("INSERT INTO blobs (digest, data) VALUES (?, ?)", [digest, data])?;
        }
        let sql = "INSERT OR IGNORE INTO blob_uses (digest, run, turn) VALUES (?, ?, ?)";
        tx.execute(sql, (digest, run, turn))?;
    }
    Ok(())
}

/// The JSON in a column, with its blobs put back.
pub(super) fn whole<'r>(tx: &Tx, row: &'r Row, column: usize) -> Result<Cow<'r, str>, SqliteError> {
    let text = row.get_ref(column)?.as_str().map_err(rusqlite::Error::from)?;
    if memchr::memchr(MARK as u8, text.as_bytes()).is_none() {
        return Ok(text.into());
    }
    let mut json = String::new();
    let mut pieces = text.split(MARK);
    while let Some(piece) = pieces.next() {
        json.push_str(piece);
        if let Some(digest) = pieces.next() {
            let append = |row: &Row| {
                json.push_str(row.get_ref(0)?.as_str()?);
                Ok(())
            };
            let found = tx.first("SELECT data FROM blobs WHERE digest = ?", [digest], append)?;
            found.ok_or(SqliteError::BlobIsGone)?;
        }
    }
    Ok(json.into())
}
