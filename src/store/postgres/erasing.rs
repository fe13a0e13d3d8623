//! Forgetting and handing over conversations, and erasing a run.

use sqlx::{query, query_as, query_scalar};

use super::job::parse_all;
use super::ops::{Start, name};
use super::records::Reader;
use super::server::PostgresError;
use crate::digest;
use crate::report::RunReport;
use crate::store::json::parse;
use crate::store::{ConversationFilter, Erasure};

impl Reader {
    pub(super) async fn forget(
        &self,
        filter: ConversationFilter,
    ) -> Result<Erasure, PostgresError> {
        let mut tx = self.pool.begin().await?;
        // This is the one transaction of several statements. A worker that freezes in it must not
        // keep its locks.
        query("SET LOCAL idle_in_transaction_session_timeout = '10s'").execute(&mut *tx).await?;
        let (conversations, reports, starts, unfinished): (i32, Vec<String>, Vec<String>, _) =
            query_as("SELECT * FROM callboard.forget(callboard.passing($1, $2, $3))")
                .bind(&filter.caller)
                .bind(filter.session.as_deref().map(digest::full))
                .bind(filter.workflow.as_deref().map(digest::full))
                .fetch_one(&mut *tx)
                .await?;
        let reports: Vec<RunReport> = parse_all(&reports)?;
        let ids = Vec::from_iter(reports.iter().map(|report| name(&report.run_id).into_owned()));
        let without_text = |start: &String| {
            serde_json::to_string(&Start { setup: "{}".into(), queue_key: None, ..parse(start)? })
        };
        let starts = starts.iter().map(without_text).collect::<Result<Vec<_>, _>>()?;
        let reports = reports.iter().map(|report| serde_json::to_string(&report.without_text()));
        query("SELECT callboard.erase_runs($1, $2, $3)")
            .bind(&ids)
            .bind(reports.collect::<Result<Vec<_>, _>>()?)
            .bind(starts)
            .execute(&mut *tx)
            .await?;
        tx.commit().await?;
        self.worker.turn_cache.clear();
        Ok(Erasure { conversations: conversations.unsigned_abs() as usize, runs: ids, unfinished })
    }

    pub(super) async fn erase_run(&self, run: &str) -> Result<(), PostgresError> {
        let sql = "SELECT callboard.delete_runs(ARRAY(
            SELECT seq FROM callboard.runs WHERE id = $1 AND ended_at IS NOT NULL FOR UPDATE))";
        query(sql).bind(&*name(run)).execute(&self.pool).await?;
        Ok(())
    }

    pub(super) async fn hand_over(
        &self,
        filter: ConversationFilter,
        to: &str,
    ) -> Result<usize, PostgresError> {
        let moved: i32 =
            query_scalar("SELECT callboard.hand_over(callboard.passing($1, $2, $3), $4)")
                .bind(&filter.caller)
                .bind(filter.session.as_deref().map(digest::full))
                .bind(filter.workflow.as_deref().map(digest::full))
                .bind(to)
                .fetch_one(&self.pool)
                .await?;
        Ok(moved.unsigned_abs() as usize)
    }
}
