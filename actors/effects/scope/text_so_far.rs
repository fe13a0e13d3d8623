//! The text that a run has streamed, kept for a handle that joins late.

use std::sync::Arc;

use super::event::{Event, Source};

/// Far more than a model writes in one reply.
const MOST_BYTES: usize = 256 << 10;
/// What an event takes beside its text.
const EVENT_BYTES: usize = size_of::<Event>();

#[derive(Default)]
pub(super) struct TextSoFar {
    /// `Text` events, and the `Retry` events that void some of them.
    events: Vec<Event>,
    bytes: usize,
    /// Whether `events` goes back to the run's start.
    is_whole: bool,
    /// A run to whose events nobody has listened does not pay for a copy of its text.
    is_wanted: bool,
}

impl TextSoFar {
    pub(super) fn of_new_run() -> Self {
        Self { is_whole: true, ..Self::default() }
    }

    pub(super) fn keep_from_now(&mut self) {
        self.is_wanted = true;
    }

    pub(super) fn add_text(&mut self, from: &Source, more: &str) {
        if !self.is_wanted || self.bytes + more.len() > MOST_BYTES {
            self.forget();
            self.is_whole = false;
            return;
        }
        self.bytes += more.len();
        match self.events.last_mut() {
            Some(Event::Text { source, text }) if source.message_id == from.message_id => {
                text.push_str(more);
            }
            _ => self.push(Event::Text { source: from.clone(), text: more.into() }),
        }
    }

    pub(super) fn add_retry(&mut self, retry: Event) {
        if !self.events.is_empty() {
            self.push(retry);
        }
    }

    pub(super) fn forget(&mut self) {
        self.is_whole &= self.events.is_empty();
        self.events = Vec::new();
        self.bytes = 0;
    }

    /// What a late handle is told first.
    pub(super) fn events(&self, run_id: &Arc<str>) -> Vec<Event> {
        let gap = (!self.is_whole).then(|| Event::Gap { run_id: run_id.clone() });
        gap.into_iter().chain(self.events.iter().cloned()).collect()
    }

    fn push(&mut self, event: Event) {
        self.bytes += EVENT_BYTES;
        self.events.push(event);
    }
}
