//! Which runs and which questions to list.

use std::sync::Arc;

use super::search::Search;
use super::{Order, PAGE_ROWS};
use crate::report::RunStatus;
use crate::timestamp::Timestamp;

/// The longest JSON of an input, a report or a run's questions that an abridged record holds.
const LONGEST_UNABRIDGED: usize = 16 << 10;

/// Picks stored runs. The default picks them all.
#[derive(Clone, Debug, Default)]
pub struct RunFilter {
    pub(crate) status: Option<RunStatus>,
    pub(crate) tag: Option<String>,
    pub(crate) workflow: Option<String>,
    pub(crate) session: Option<String>,
    pub(crate) caller: Option<String>,
    pub(crate) since: Option<Timestamp>,
    pub(crate) search: Option<Arc<Search>>,
    pub(crate) id_prefix: Option<String>,
    pub(crate) before: Option<String>,
    pub(crate) limit: Option<usize>,
    abridged: bool,
}

impl RunFilter {
    /// Only runs with this status.
    pub fn status(mut self, status: RunStatus) -> Self {
        self.status = Some(status);
        self
    }

    /// Only runs that were started with this tag.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tag = Some(tag.into());
        self
    }

    /// Only runs of the workflow with this id.
    pub fn workflow(mut self, id: impl Into<String>) -> Self {
        self.workflow = Some(id.into());
        self
    }

    /// Only runs that have used a conversation with this id, or have it as their input's `sessionId`.
    pub fn session(mut self, id: impl Into<String>) -> Self {
        self.session = Some(id.into());
        self
    }

    /// Only runs that act for this caller. An empty name stands for the operators.
    pub fn caller(mut self, name: impl Into<String>) -> Self {
        self.caller = Some(name.into());
        self
    }

    /// Only runs that were started at `time` or later.
    pub fn since(mut self, time: Timestamp) -> Self {
        self.since = Some(time);
        self
    }

    /// Only runs that have `text`, in upper or lower case, within a string or a number of their
    /// input, their results, their error or their open questions.
    pub fn search(mut self, text: &str) -> Self {
        self.search = (!text.is_empty()).then(|| Arc::new(Search::new(text)));
        self
    }

    /// Only runs whose id starts with `prefix`.
    pub fn id_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.id_prefix = Some(prefix.into());
        self
    }

    /// Only runs that are older than the run `id`, and none if that run is not stored. Give the last
    /// id of one listing to get the next.
    pub fn before(mut self, id: impl Into<String>) -> Self {
        self.before = Some(id.into());
        self
    }

    /// Only the newest `limit`.
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = Some(limit);
        self
    }

    /// Leaves out a run's input, its results or its open questions where they take more than 16 KiB.
    /// Such a record is marked as [`abridged`](crate::RunRecord::abridged).
    pub fn abridged(mut self) -> Self {
        self.abridged = true;
        self
    }

    /// Whether a part of a record is left out, given the size of its JSON.
    pub(crate) fn leaves_out(&self, bytes: usize) -> bool {
        self.abridged && bytes > LONGEST_UNABRIDGED
    }

    /// The size above which a store need not even read an input.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn longest_input_needed(&self) -> usize {
        if self.abridged && self.search.is_none() { LONGEST_UNABRIDGED } else { usize::MAX }
    }

    /// Whether it takes a run's JSON to apply the filter.
    pub(crate) fn needs_text(&self) -> bool {
        self.abridged || self.search.is_some()
    }

    /// How many rows to look at for one page. A search cannot tell how many of them will pass.
    pub(crate) fn page_rows(&self) -> usize {
        page_rows(self.limit.filter(|_| self.search.is_none()))
    }
}

/// Picks open questions. The default picks them all, newest first.
#[derive(Clone, Debug, Default)]
pub struct InputFilter {
    pub(crate) id_prefix: Option<String>,
    pub(crate) before: Option<String>,
    pub(crate) limit: Option<usize>,
    pub(crate) order: Order,
}

impl InputFilter {
    /// Only questions whose id starts with `prefix`.
    pub fn id_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.id_prefix = Some(prefix.into());
        self
    }

    /// Only questions that are older than the question `id`, which may have been closed since, and
    /// none if that question is not stored.
    pub fn before(mut self, id: impl Into<String>) -> Self {
        self.before = Some(id.into());
        self
    }

    /// Only the first `limit`.
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = Some(limit);
        self
    }

    /// Lists them in the order in which they were asked.
    pub fn oldest_first(mut self) -> Self {
        self.order = Order::OldestFirst;
        self
    }

    /// How many rows to look at for one page.
    pub(crate) fn page_rows(&self) -> usize {
        page_rows(self.limit)
    }
}

fn page_rows(limit: Option<usize>) -> usize {
    limit.map_or(PAGE_ROWS, |limit| limit.clamp(1, PAGE_ROWS))
}
