//! Entries, by key and by the time at which they are due.

use std::collections::{BTreeMap, BTreeSet};

use crate::store::{Entry, EntryFilter, Swap};
use crate::timestamp::Timestamp;

#[derive(Default)]
pub(super) struct Entries {
    by_key: BTreeMap<(&'static str, String), Entry>,
    by_due_time: BTreeSet<(&'static str, Timestamp, String)>,
}

impl Entries {
    pub(super) fn get(&self, kind: &'static str, key: &str) -> Option<&Entry> {
        self.by_key.get(&(kind, key.to_owned()))
    }

    pub(super) fn list(&self, kind: &'static str, filter: EntryFilter, limit: usize) -> Vec<Entry> {
        match filter {
            EntryFilter::Prefix(prefix) => {
                let from = self.by_key.range((kind, prefix.clone())..).map(|(_, entry)| entry);
                let found = from.take_while(|it| it.kind == kind && it.key.starts_with(&prefix));
                found.take(limit).cloned().collect()
            }
            EntryFilter::DueBy(time) => {
                let from = self.by_due_time.range((kind, Timestamp::EPOCH, String::new())..);
                let due = from.take_while(|(own, at, _)| *own == kind && *at <= time);
                due.take(limit).filter_map(|(.., key)| self.get(kind, key)).cloned().collect()
            }
        }
    }

    pub(super) fn swap(&mut self, swaps: Vec<Swap>) -> bool {
        let is_as_expected = |swap: &Swap| {
            let Entry { kind, key, .. } = swap.entry();
            self.get(kind, key).map(|stored| stored.value.as_str()) == swap.expected()
        };
        if !swaps.iter().all(is_as_expected) {
            return false;
        }
        for swap in swaps {
            self.remove(swap.entry());
            if let Swap::Put { entry, .. } = swap {
                self.add([entry]);
            }
        }
        true
    }

    /// Adds those whose keys are free.
    pub(super) fn add(&mut self, entries: impl IntoIterator<Item = Entry>) {
        for entry in entries {
            if self.get(entry.kind, &entry.key).is_none() {
                self.by_due_time.extend(entry.due_at.map(|at| (entry.kind, at, entry.key.clone())));
                self.by_key.insert((entry.kind, entry.key.clone()), entry);
            }
        }
    }

    fn remove(&mut self, entry: &Entry) {
        if let Some(Entry { kind, key, due_at: Some(at), .. }) =
            self.by_key.remove(&(entry.kind, entry.key.clone()))
        {
            self.by_due_time.remove(&(kind, at, key));
        }
    }
}
