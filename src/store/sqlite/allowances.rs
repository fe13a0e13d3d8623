//! Cost limits that runs share.

use super::error::SqliteError;
use super::transaction::Tx;
use crate::store::Balance;

pub(super) fn charge(
    tx: &Tx,
    id: &str,
    cost: f64,
    max_cost: Option<f64>,
) -> Result<Balance, SqliteError> {
    if cost != 0.0 || max_cost.is_some() {
        tx.execute(
            "INSERT INTO allowances VALUES (?1, coalesce(?2, 0), ?3)
             ON CONFLICT DO UPDATE SET max_cost = coalesce(?2, max_cost), spent = spent + ?3",
            (id, max_cost, cost),
        )?;
    }
    let balance = tx.first("SELECT max_cost, spent FROM allowances WHERE id = ?", [id], |row| {
        Ok(Balance { max_cost: row.get(0)?, spent: row.get(1)? })
    });
    Ok(balance?.unwrap_or_default())
}
