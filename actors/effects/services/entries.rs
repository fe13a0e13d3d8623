//! Deleting the entries that are past their time, or that hold the text of a run that is forgotten.

use std::collections::HashSet;

use serde::Deserialize;

use super::Services;
use super::outbox::{NOTICED, UNSENT};
use super::shared_ledger::{BY_VALUES, PERIODS};
use super::trace_queue::UNEXPORTED;
use crate::store::{Entry, EntryFilter, PRUNE_BATCH, StoreError, Swap, json};
use crate::timestamp::Timestamp;

/// The kinds of entry that are kept only until they are due.
const EXPIRING: [&str; 5] = [UNSENT, NOTICED, PERIODS, BY_VALUES, UNEXPORTED];
/// The kinds whose values hold text from a run, and name it as [`Origin`] reads it.
const WITH_TEXT: [&str; 2] = [UNSENT, BY_VALUES];

#[derive(Deserialize)]
struct Origin {
    run: String,
}

impl Services {
    pub(crate) async fn prune_entries(&self) -> Result<(), StoreError> {
        for kind in EXPIRING {
            self.delete_entries(kind, EntryFilter::DueBy(Timestamp::now()), PRUNE_BATCH, |_| true)
                .await?;
        }
        Ok(())
    }

    pub(crate) async fn forget_entries_of(&self, runs: &[String]) -> Result<(), StoreError> {
        let runs: HashSet<_> = runs.iter().collect();
        let is_theirs = |entry: &Entry| {
            json::parse(&entry.value).is_ok_and(|Origin { run }| runs.contains(&run))
        };
        for kind in WITH_TEXT {
            self.delete_entries(kind, EntryFilter::Prefix(String::new()), usize::MAX, is_theirs)
                .await?;
        }
        Ok(())
    }

    /// Lists entries, `limit` at a time, and deletes those that are picked, until there are none.
    async fn delete_entries(
        &self,
        kind: &'static str,
        filter: EntryFilter,
        limit: usize,
        picks: impl Fn(&Entry) -> bool,
    ) -> Result<(), StoreError> {
        let store = self.store.backend();
        loop {
            let mut found = store.entries(kind, filter.clone(), limit).await?;
            found.retain(&picks);
            if found.is_empty() {
                return Ok(());
            }
            store.swap(found.into_iter().map(Swap::Delete).collect()).await?;
        }
    }
}
