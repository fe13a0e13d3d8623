//! The latest events of one run, numbered, and a place among them.

use std::collections::VecDeque;

use actix_web::web::Bytes;
use callboard::{Event, RunReport, RunStatus};
use tokio::sync::watch;

/// The id of the event that ends a run for good, the same in every process.
pub const LAST_ID: u64 = (1 << 53) - 1;
/// What an entry costs beside its text.
const ENTRY_BYTES: usize = 96;

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    /// An event as JSON.
    Event(Bytes),
    /// Something may have happened here that was not heard, or is no longer kept.
    Gap,
}

impl Entry {
    fn bytes(&self) -> usize {
        ENTRY_BYTES + if let Self::Event(json) = self { json.len() } else { 0 }
    }
}

/// What a run waits for, and the id of the event that said so.
struct Wait {
    id: u64,
    status: RunStatus,
    questions: Vec<String>,
}

pub struct Log {
    /// The id of the log's very first entry. It is random, so ids from other logs fall outside.
    start: u64,
    /// The id of the oldest entry that is kept.
    oldest: u64,
    entries: VecDeque<Entry>,
    bytes: usize,
    /// The latest two: by the time that an answer is confirmed, the run may wait anew.
    waits: [Option<Wait>; 2],
    pub ended: bool,
    /// Whether more entries may come.
    pub open: bool,
}

impl Log {
    pub fn new() -> Self {
        let start = fastrand::u64(1..1 << 52);
        let entries = VecDeque::new();
        let waits = [None, None];
        Self { start, oldest: start, entries, bytes: 0, waits, ended: false, open: false }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn push(&mut self, entry: Entry) {
        self.bytes += entry.bytes();
        self.entries.push_back(entry);
    }

    pub fn record(&mut self, event: &Event) {
        match event {
            Event::Waiting { report, .. } if self.rests_at(report) => return,
            Event::Waiting { report, .. } => {
                let questions = report.inputs.iter().map(|input| input.id.clone()).collect();
                self.waits.swap(0, 1);
                self.waits[0] = Some(Wait { id: self.next_id(), status: report.status, questions });
            }
            Event::RunEnd { report, .. } => self.ended = report.status.has_ended(),
            _ => {}
        }
        let json = serde_json::to_vec(event).map(|json| Bytes::from(json.into_boxed_slice()));
        self.push(json.map_or(Entry::Gap, Entry::Event));
    }

    /// Drops the oldest entries until the rest fit in `bytes`, but never the newest.
    pub fn trim(&mut self, bytes: usize) {
        while self.bytes > bytes && self.entries.len() > 1 {
            self.bytes -= self.entries.pop_front().map_or(0, |entry| entry.bytes());
            self.oldest += 1;
        }
    }

    /// Whether the last thing heard is that the run waits just as `report` says.
    pub fn rests_at(&self, report: &RunReport) -> bool {
        let asked = report.inputs.iter().map(|input| &input.id);
        self.rest().is_some_and(|wait| wait.status == report.status && asked.eq(&wait.questions))
    }

    /// Whether the last thing heard is that nothing but `question` can move the run on.
    pub fn rests_on(&self, question: &str) -> bool {
        self.rest().is_some_and(|wait| wait.questions == [question])
    }

    /// Whether the last thing heard is the run's end, or a wait.
    pub fn can_be_kept(&self) -> bool {
        self.ended || self.rest().is_some()
    }

    /// The place after the wait for `question`, or else the end.
    pub fn place_after(&self, question: &str) -> u64 {
        let mut waits = self.waits.iter().flatten();
        let wait = waits.find(|wait| wait.questions.iter().any(|asked| asked == question));
        wait.map_or(self.next_id(), |wait| wait.id + 1)
    }

    fn rest(&self) -> Option<&Wait> {
        self.waits[0].as_ref().filter(|wait| wait.id + 1 == self.next_id())
    }

    fn next_id(&self) -> u64 {
        self.oldest + self.entries.len() as u64
    }
}

/// A place in a log.
pub struct Reader {
    log: watch::Receiver<Log>,
    next: u64,
}

impl Reader {
    pub fn new(log: watch::Receiver<Log>) -> Self {
        let next = log.borrow().start;
        Self { log, next }
    }

    pub fn move_to(&mut self, id: u64) {
        self.next = id;
    }

    /// The next entry and its id, or `None` once there will be no more. It is safe to cancel.
    pub async fn next(&mut self) -> Option<(u64, Entry)> {
        let wanted = self.next;
        let log = self.log.wait_for(|log| !log.open || log.next_id() != wanted).await.ok()?;
        if !(log.oldest..=log.next_id()).contains(&wanted) {
            self.next = log.oldest;
            if log.entries.front() != Some(&Entry::Gap) {
                return Some((log.oldest - 1, Entry::Gap));
            }
        }
        let entry = log.entries.get(usize::try_from(self.next - log.oldest).ok()?)?.clone();
        self.next += 1;
        let is_last = log.ended && self.next == log.next_id();
        Some((if is_last { LAST_ID } else { self.next - 1 }, entry))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(text: &'static str) -> Entry {
        Entry::Event(text.into())
    }

    fn log_of(texts: &[&'static str]) -> watch::Sender<Log> {
        let mut log = Log::new();
        texts.iter().for_each(|text| log.push(event(text)));
        watch::Sender::new(log)
    }

    async fn rest_of(mut reader: Reader) -> Vec<Entry> {
        let mut entries = Vec::new();
        while let Some((_, entry)) = reader.next().await {
            entries.push(entry);
        }
        entries
    }

    #[tokio::test]
    async fn a_reader_that_falls_behind_what_is_kept_meets_one_gap() {
        let log = log_of(&["a", "b", "c", "d"]);
        let mut reader = Reader::new(log.subscribe());
        assert_eq!(reader.next().await.unwrap().1, event("a"));
        log.send_modify(|log| log.trim(2 * (ENTRY_BYTES + 1)));

        let (gap_id, gap) = reader.next().await.unwrap();
        assert_eq!((gap, rest_of(reader).await), (Entry::Gap, vec![event("c"), event("d")]));
        let mut resumed = Reader::new(log.subscribe());
        resumed.move_to(gap_id + 1);
        assert_eq!(rest_of(resumed).await, [event("c"), event("d")]);
    }

    #[tokio::test]
    async fn an_id_from_another_log_is_a_gap() {
        let log = log_of(&["a"]);
        for id in [0, u64::MAX] {
            let mut reader = Reader::new(log.subscribe());
            reader.move_to(id);
            assert_eq!(rest_of(reader).await, [Entry::Gap, event("a")]);
        }
    }

    #[tokio::test]
    async fn the_newest_entry_outlasts_any_trim() {
        let log = log_of(&["a", "b"]);
        log.send_modify(|log| log.trim(0));
        assert_eq!(rest_of(Reader::new(log.subscribe())).await, [Entry::Gap, event("b")]);
    }
}
