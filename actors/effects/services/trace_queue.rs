//! The runs whose traces are still to be exported, as entries in the store. A run's entry is added in
//! the commit that ends it, so neither a kill nor an outage of the collector loses its trace.

use std::time::Duration;

use serde_json::json;
use tokio::sync::Notify;

use crate::store::{Backend, Entry, EntryFilter, StoreError, Swap, json};
use crate::timestamp::Timestamp;

pub(super) const UNEXPORTED: &str = "trace";
/// A trace that no collector has taken in this time is dropped.
const KEPT: Duration = Duration::from_hours(24);
/// After this, another process may take the runs that this one has taken.
const LEASE: Duration = Duration::from_secs(15);

pub(crate) struct TraceQueue {
    /// Processes export each other's traces only if they would send the same to the same place.
    collector: String,
    /// Told when a run has ended in this process.
    pub added: Notify,
}

/// Runs that this process is exporting.
pub(crate) struct TakenRuns {
    pub ids: Vec<String>,
    as_found: Vec<Entry>,
    leased: Vec<Entry>,
}

impl TraceQueue {
    pub(crate) fn new(collector: String) -> Self {
        Self { collector, added: Notify::new() }
    }

    /// The entry of a run that any process may take `from` this time on.
    pub(crate) fn entry(&self, run: &str, from: Timestamp) -> Entry {
        let key = self.start_of_key(from) + run;
        Entry {
            kind: UNEXPORTED,
            key,
            due_at: Some(from.after(KEPT)),
            value: json!(run).to_string(),
        }
    }

    fn start_of_key(&self, from: Timestamp) -> String {
        format!("{}/{:015}/", self.collector, from.as_millis())
    }

    /// Takes the `most` runs that have waited longest, by putting their entries off.
    pub(crate) async fn take(
        &self,
        store: &dyn Backend,
        most: usize,
    ) -> Result<TakenRuns, StoreError> {
        loop {
            let ours = EntryFilter::Prefix(format!("{}/", self.collector));
            let mut as_found = store.entries(UNEXPORTED, ours, most).await?;
            let now = Timestamp::now();
            let not_yet = self.start_of_key(now.after(Duration::from_millis(1)));
            as_found.retain(|entry| entry.key < not_yet);
            let ids = as_found.iter().filter_map(|entry| json::parse(&entry.value).ok());
            let ids: Vec<String> = ids.collect();
            let leased = Vec::from_iter(ids.iter().map(|run| self.entry(run, now.after(LEASE))));
            if as_found.is_empty() || replace(store, as_found.clone(), leased.clone()).await? {
                return Ok(TakenRuns { ids, as_found, leased });
            }
        }
    }
}

impl TakenRuns {
    pub(crate) async fn remove(self, store: &dyn Backend) -> Result<(), StoreError> {
        replace(store, self.leased, Vec::new()).await.map(drop)
    }

    pub(crate) async fn put_back(self, store: &dyn Backend) -> Result<(), StoreError> {
        replace(store, self.leased, self.as_found).await.map(drop)
    }
}

/// False if another process has taken one of `old`.
async fn replace(
    store: &dyn Backend,
    old: Vec<Entry>,
    new: Vec<Entry>,
) -> Result<bool, StoreError> {
    store
        .swap(old.into_iter().map(Swap::Delete).chain(new.into_iter().map(Swap::add)).collect())
        .await
}
