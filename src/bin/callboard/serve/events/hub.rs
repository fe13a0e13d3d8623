//! The event logs of all runs, and the tasks that write them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use callboard::{Error, Event, Run, RunReport, RunStatus};
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use super::log::{Log, LogEntry, LogReader};
use crate::serve::admission::Place;
use crate::serve::refusal::Refusal;

const MIB: usize = 1 << 20;
/// How much of one run's log is kept while it has a reader, and while it has none.
const READ_BYTES: usize = 16 * MIB;
const UNREAD_BYTES: usize = 2 * MIB;
/// The total size of the cached logs: those of runs that have ended, or that wait with no reader.
const CACHE_BYTES: usize = 16 * MIB;
/// The total size of all logs, however many readers are stuck in them.
const TOTAL_BYTES: usize = 32 * MIB;
/// The memory that a log takes in addition to its entries.
const LOG_OVERHEAD_BYTES: usize = 1024;

type LogSender = watch::Sender<Log>;

/// The point in a run from which a handle receives its events.
#[derive(Clone, Copy)]
pub enum Since<'a> {
    Start,
    /// The answer to this question.
    Answer(&'a str),
    /// The moment of this report.
    Report(&'a RunReport),
}

/// A run whose events are being logged. Dropping this does not cancel the run.
pub struct Attached {
    pub id: String,
    pub reader: LogReader,
    pub pending_report: PendingReport,
}

pub struct PendingReport(oneshot::Receiver<Box<RunReport>>);

impl PendingReport {
    /// The run's report once it has ended, or can only wait.
    pub async fn report(self) -> Result<RunReport, Refusal> {
        let report = *self.0.await.map_err(|_| Error::ShutDown)?;
        match (report.status, &report.error) {
            (RunStatus::Running, Some(cause)) => {
                Err(Refusal::unavailable(format!("run {}: {cause}", report.run_id)))
            }
            _ => Ok(report),
        }
    }
}

pub struct EventHub(Mutex<Logs>);

struct Logs {
    active: HashMap<String, LogSender>,
    cache: LruCache<String, LogSender>,
    cache_bytes: usize,
    /// The logs that are in neither, and that someone is still reading, oldest first.
    being_read: Vec<LogSender>,
    total_bytes: Arc<AtomicUsize>,
}

impl EventHub {
    pub fn new() -> Arc<Self> {
        let active = HashMap::new();
        let cache = LruCache::unbounded();
        let (being_read, total_bytes) = Default::default();
        Arc::new(Self(Mutex::new(Logs { active, cache, cache_bytes: 0, being_read, total_bytes })))
    }

    /// Spawns a task that consumes `run`'s events. `place` is held until the run ends or waits for
    /// a person.
    pub fn attach(self: &Arc<Self>, run: Run, since: Since<'_>, place: Option<Place>) -> Attached {
        let id = run.id().to_owned();
        let (report_sender, pending_report) = oneshot::channel();
        let (reader, log_sender) = self.0.lock().open(&id, since);
        match log_sender {
            Some(log_sender) => {
                tokio::spawn(self.clone().write(run, log_sender, report_sender, place))
            }
            None => tokio::spawn(await_report(run, report_sender, place)),
        };
        Attached { id, reader, pending_report: PendingReport(pending_report) }
    }

    /// A reader of the run's log, if one is being written. Otherwise the reader gets only a gap.
    pub fn peek(&self, id: &str) -> LogReader {
        let receiver = self.0.lock().active.get(id).map(LogSender::subscribe);
        LogReader::new(receiver.unwrap_or_else(|| {
            let mut log = Log::new(Arc::default());
            log.push(LogEntry::Gap);
            watch::channel(log).1
        }))
    }

    /// The runs that have a log.
    pub fn runs(&self) -> Vec<String> {
        let logs = self.0.lock();
        logs.active.keys().chain(logs.cache.iter().map(|(id, _)| id)).cloned().collect()
    }

    /// Drops a run's log. Events that are still to come reach only those who read it already.
    pub fn erase(&self, id: &str) {
        let mut logs = self.0.lock();
        if let Some(log_sender) = logs.active.remove(id).or_else(|| logs.take_from_cache(id)) {
            log_sender.send_modify(|log| log.shed(0));
        }
    }

    /// Copies the run's events into its log. It detaches from a run that waits in the store with no
    /// reader, so that a long wait costs nothing.
    async fn write(
        self: Arc<Self>,
        mut run: Run,
        log_sender: LogSender,
        report_sender: oneshot::Sender<Box<RunReport>>,
        mut place: Option<Place>,
    ) {
        let mut report_sender = Some(report_sender);
        let mut is_parked = false;
        loop {
            let event = tokio::select! {
                biased;
                event = run.next() => event,
                () = log_sender.closed(), if is_parked => {
                    let mut logs = self.0.lock();
                    if !log_sender.is_closed() {
                        continue;
                    }
                    return logs.move_to_cache(run.detach(), &log_sender);
                }
            };
            let Some(event) = event else {
                return self.0.lock().move_to_cache(run.detach(), &log_sender);
            };
            let room = if log_sender.is_closed() { UNREAD_BYTES } else { READ_BYTES };
            log_sender.send_modify(|log| {
                log.record(&event);
                log.trim(room);
            });
            self.0.lock().keep_within_total(&log_sender);
            is_parked = false;
            let (report, stored) = match event {
                Event::Waiting { report, stored, .. } => (report, stored),
                Event::RunEnd { report, .. } => (report, false),
                _ => continue,
            };
            place.take_if(|_| report.status != RunStatus::Queued);
            is_parked = stored && place.is_none();
            report_sender.take().map(|report_sender| report_sender.send(report));
        }
    }
}

/// Waits for the report of a run whose log another task writes. The handle is kept until then, so
/// that models still stream if it asked for that.
async fn await_report(
    mut run: Run,
    report_sender: oneshot::Sender<Box<RunReport>>,
    place: Option<Place>,
) {
    let report = run.settle().await;
    drop((run.detach(), place));
    let _ = report_sender.send(Box::new(report));
}

impl Logs {
    /// Returns a reader of the run's log. If the log is unfinished and no task is writing it, it
    /// also returns the sender, and the caller must write it.
    fn open(&mut self, id: &str, since: Since<'_>) -> (LogReader, Option<LogSender>) {
        let read = |log_sender: &LogSender| {
            let mut reader = LogReader::new(log_sender.subscribe());
            if let Since::Answer(question) = since {
                reader.move_to(log_sender.borrow().id_after(question));
            }
            reader
        };
        let complete = || self.cache.peek(id).filter(|log_sender| log_sender.borrow().ended);
        if let Some(log_sender) = self.active.get(id).or_else(complete) {
            return (read(log_sender), None);
        }
        let log_sender = self
            .take_from_cache(id)
            .unwrap_or_else(|| LogSender::new(Log::new(self.total_bytes.clone())));
        log_sender.send_modify(|log| {
            let is_unbroken = match since {
                Since::Start => true,
                Since::Answer(question) => log.ends_waiting_for(question),
                Since::Report(report) => log.ends_waiting_as(report),
            };
            if !is_unbroken {
                log.push(LogEntry::Gap);
            }
            log.open = true;
        });
        self.active.insert(id.into(), log_sender.clone());
        (read(&log_sender), Some(log_sender))
    }

    fn take_from_cache(&mut self, id: &str) -> Option<LogSender> {
        self.cache.pop(id).inspect(|log_sender| self.cache_bytes -= cached_size(log_sender))
    }

    fn move_to_cache(&mut self, id: String, log_sender: &LogSender) {
        log_sender.send_modify(|log| log.open = false);
        let is_erased = !self.active.get(&id).is_some_and(|active| active.same_channel(log_sender));
        if is_erased {
            return;
        }
        self.active.remove(&id);
        // Do not cache the log of an interrupted run. It ends with the interruption, which would
        // mislead a reader once the run has been resumed.
        if !log_sender.borrow().can_be_kept() {
            return self.leave_to_readers(log_sender.clone());
        }
        self.cache_bytes += cached_size(log_sender);
        self.cache.put(id, log_sender.clone());
        while self.cache_bytes > CACHE_BYTES
            && let Some((_, oldest)) = self.cache.pop_lru()
        {
            self.cache_bytes -= cached_size(&oldest);
            self.leave_to_readers(oldest);
        }
    }

    fn leave_to_readers(&mut self, log_sender: LogSender) {
        self.being_read.push(log_sender);
        self.being_read.retain(|log_sender| !log_sender.is_closed());
    }

    /// Empties the logs that only their readers keep, and if that is not enough, cuts the active ones
    /// down to equal shares. The newest entry of `writing` stays, since nobody has had time to read it.
    fn keep_within_total(&mut self, writing: &LogSender) {
        let total_bytes = &self.total_bytes;
        let is_over = || total_bytes.load(Ordering::Relaxed) > TOTAL_BYTES;
        for log_sender in self.being_read.extract_if(.., |_| is_over()) {
            log_sender.send_modify(|log| log.shed(0));
        }
        if is_over() {
            // Half of the room, so that the next event does not come here again.
            let share = TOTAL_BYTES / 2 / self.active.len().max(1);
            for log_sender in self.active.values() {
                let cut = if log_sender.same_channel(writing) { Log::trim } else { Log::shed };
                log_sender.send_modify(|log| cut(log, share));
            }
        }
    }
}

fn cached_size(log_sender: &LogSender) -> usize {
    LOG_OVERHEAD_BYTES + log_sender.borrow().bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn readers_that_are_stuck_share_one_bound() {
        let event = LogEntry::Event(vec![b' '; MIB].into());
        for have_ended in [true, false] {
            let hub = EventHub::new();
            let mut readers = Vec::new();
            for run in 0..100 {
                let mut logs = hub.0.lock();
                let (reader, log_sender) = logs.open(&run.to_string(), Since::Start);
                let log_sender = log_sender.unwrap();
                log_sender.send_modify(|log| {
                    log.push(event.clone());
                    log.ended = have_ended;
                });
                logs.keep_within_total(&log_sender);
                if have_ended {
                    logs.move_to_cache(run.to_string(), &log_sender);
                }
                assert!(logs.total_bytes.load(Ordering::Relaxed) <= TOTAL_BYTES);
                readers.push(reader);
            }
            assert!(readers[0].next().await.unwrap().1 == LogEntry::Gap);
            assert!(readers[99].next().await.unwrap().1 == event);
        }
    }
}
