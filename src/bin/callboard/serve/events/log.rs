//! The latest events of one run, numbered, and a cursor that reads them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use actix_web::web::Bytes;
use callboard::{Event, RunReport, RunStatus};
use serde::Serialize;
use tokio::sync::watch;

/// The id of a run's final event. It is fixed, so that any process can tell from `Last-Event-ID`
/// that the stream is over.
pub const LAST_ID: u64 = (1 << 53) - 1;
/// The memory that an entry takes in addition to its text.
const ENTRY_OVERHEAD_BYTES: usize = 96;

#[derive(Clone, Debug, PartialEq)]
pub enum LogEntry {
    /// An event as JSON.
    Event(Bytes),
    /// Events may be missing here: they were not received, or are no longer kept.
    Gap,
}

impl LogEntry {
    fn bytes(&self) -> usize {
        ENTRY_OVERHEAD_BYTES + if let Self::Event(json) = self { json.len() } else { 0 }
    }
}

/// It takes no more memory than its length, which is what the bounds count.
pub fn to_json(event: &impl Serialize) -> serde_json::Result<Bytes> {
    serde_json::to_vec(event).map(|json| json.into_boxed_slice().into())
}

/// What a run waits for, and the id of the event that said so.
struct Wait {
    id: u64,
    status: RunStatus,
    questions: Vec<String>,
}

pub struct Log {
    /// The id of the log's first entry. It is random, so that an id from another log is almost
    /// certainly out of range and reads as a gap.
    start: u64,
    /// The id of the oldest entry that is kept.
    oldest: u64,
    entries: VecDeque<LogEntry>,
    bytes: usize,
    /// The size of all the logs that share a bound with this one.
    total: Arc<AtomicUsize>,
    /// The latest two waits, newest first. Two are kept because the run may be waiting again by the
    /// time that an answer is confirmed.
    waits: [Option<Wait>; 2],
    pub ended: bool,
    /// Whether more entries may come.
    pub open: bool,
}

impl Log {
    pub fn new(total: Arc<AtomicUsize>) -> Self {
        let start = fastrand::u64(1..1 << 52);
        let entries = VecDeque::new();
        let waits = [None, None];
        Self { start, oldest: start, entries, bytes: 0, total, waits, ended: false, open: false }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn push(&mut self, entry: LogEntry) {
        self.bytes += entry.bytes();
        self.total.fetch_add(entry.bytes(), Ordering::Relaxed);
        self.entries.push_back(entry);
    }

    pub fn record(&mut self, event: &Event) {
        match event {
            // The log knows by itself what it lacks.
            Event::Gap { .. } => return,
            Event::Waiting { report, .. } if self.ends_waiting_as(report) => return,
            Event::Waiting { report, .. } => {
                let questions = report.inputs.iter().map(|input| input.id.clone()).collect();
                self.waits.swap(0, 1);
                self.waits[0] = Some(Wait { id: self.next_id(), status: report.status, questions });
            }
            Event::RunEnd { report, .. } => self.ended = report.status.has_ended(),
            _ => {}
        }
        self.push(to_json(event).map_or(LogEntry::Gap, LogEntry::Event));
    }

    /// Drops the oldest entries until the rest fit in `bytes`, but never the newest.
    pub fn trim(&mut self, bytes: usize) {
        while self.bytes > bytes && self.entries.len() > 1 {
            self.drop_oldest();
        }
    }

    /// As [`Log::trim`], the newest too. A reader that had not come to the end may meet a gap.
    pub fn shed(&mut self, bytes: usize) {
        while self.bytes > bytes {
            self.drop_oldest();
        }
        self.entries.shrink_to_fit();
    }

    fn drop_oldest(&mut self) {
        let bytes = self.entries.pop_front().map_or(0, |entry| entry.bytes());
        self.bytes -= bytes;
        self.total.fetch_sub(bytes, Ordering::Relaxed);
        self.oldest += 1;
    }

    /// Whether the last entry says that the run waits with the status and questions in `report`.
    pub fn ends_waiting_as(&self, report: &RunReport) -> bool {
        let asked = report.inputs.iter().map(|input| &input.id);
        self.final_wait()
            .is_some_and(|wait| wait.status == report.status && asked.eq(&wait.questions))
    }

    /// Whether the last entry says that the run waits for `question` alone.
    pub fn ends_waiting_for(&self, question: &str) -> bool {
        self.final_wait().is_some_and(|wait| wait.questions == [question])
    }

    /// Whether the last entry is the run's end, or a wait.
    pub fn can_be_kept(&self) -> bool {
        self.ended || self.final_wait().is_some()
    }

    /// The id of the entry after the wait for `question`, or else the next id to be written.
    pub fn id_after(&self, question: &str) -> u64 {
        let mut waits = self.waits.iter().flatten();
        let wait = waits.find(|wait| wait.questions.iter().any(|asked| asked == question));
        wait.map_or(self.next_id(), |wait| wait.id + 1)
    }

    fn final_wait(&self) -> Option<&Wait> {
        self.waits[0].as_ref().filter(|wait| wait.id + 1 == self.next_id())
    }

    fn next_id(&self) -> u64 {
        self.oldest + self.entries.len() as u64
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

/// A cursor in a log.
pub struct LogReader {
    log: watch::Receiver<Log>,
    next: u64,
}

impl LogReader {
    pub fn new(log: watch::Receiver<Log>) -> Self {
        let next = log.borrow().start;
        Self { log, next }
    }

    /// The id of the entry that it will read next.
    pub fn place(&self) -> u64 {
        self.next
    }

    pub fn move_to(&mut self, id: u64) {
        self.next = id;
    }

    /// Whether the run's last event has been written, though it may be gone again.
    pub fn has_ended(&self) -> bool {
        self.log.borrow().ended
    }

    /// The next entry and its id, or `None` once there will be no more. It is safe to cancel.
    pub async fn next(&mut self) -> Option<(u64, LogEntry)> {
        let wanted = self.next;
        let log = self.log.wait_for(|log| !log.open || log.next_id() != wanted).await.ok()?;
        if !(log.oldest..=log.next_id()).contains(&wanted) {
            self.next = log.oldest;
            if log.entries.front() != Some(&LogEntry::Gap) {
                return Some((log.oldest - 1, LogEntry::Gap));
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

    fn event(text: &'static str) -> LogEntry {
        LogEntry::Event(text.into())
    }

    fn log_of(texts: &[&'static str]) -> watch::Sender<Log> {
        let mut log = Log::new(Arc::default());
        texts.iter().for_each(|text| log.push(event(text)));
        watch::Sender::new(log)
    }

    async fn rest_of(mut reader: LogReader) -> Vec<LogEntry> {
        let mut entries = Vec::new();
        while let Some((_, entry)) = reader.next().await {
            entries.push(entry);
        }
        entries
    }

    #[tokio::test]
    async fn a_reader_that_falls_behind_what_is_kept_meets_one_gap() {
        let log = log_of(&["a", "b", "c", "d"]);
        let mut reader = LogReader::new(log.subscribe());
        assert_eq!(reader.next().await.unwrap().1, event("a"));
        log.send_modify(|log| log.trim(2 * (ENTRY_OVERHEAD_BYTES + 1)));

        let (gap_id, gap) = reader.next().await.unwrap();
        assert_eq!((gap, rest_of(reader).await), (LogEntry::Gap, vec![event("c"), event("d")]));
        let mut resumed = LogReader::new(log.subscribe());
        resumed.move_to(gap_id + 1);
        assert_eq!(rest_of(resumed).await, [event("c"), event("d")]);
    }

    #[tokio::test]
    async fn an_id_from_another_log_is_a_gap() {
        let log = log_of(&["a"]);
        for id in [0, u64::MAX] {
            let mut reader = LogReader::new(log.subscribe());
            reader.move_to(id);
            assert_eq!(rest_of(reader).await, [LogEntry::Gap, event("a")]);
        }
    }

    #[tokio::test]
    async fn the_newest_entry_outlasts_any_trim() {
        let log = log_of(&["a", "b"]);
        log.send_modify(|log| log.trim(0));
        assert_eq!(rest_of(LogReader::new(log.subscribe())).await, [LogEntry::Gap, event("b")]);
    }
}
