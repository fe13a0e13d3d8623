//! The logs of all runs, and the tasks that write them.

use std::collections::HashMap;
use std::sync::Arc;

use callboard::{Error, Event, Run, RunReport, RunStatus};
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};

use super::log::{Entry, Log, Reader};
use crate::serve::refusal::Refusal;

const MIB: usize = 1 << 20;
/// How much of one run is kept while somebody reads it, and while nobody does.
const READ_BYTES: usize = 16 * MIB;
const UNREAD_BYTES: usize = 2 * MIB;
/// How much is kept of all the runs together that have ended or wait unwatched.
const SHELF_BYTES: usize = 16 * MIB;
/// What a log costs beside its entries.
const LOG_BYTES: usize = 1024;

type Feed = watch::Sender<Log>;

/// From when a handle has heard its run.
#[derive(Clone, Copy)]
pub enum Since<'a> {
    Start,
    /// The answer to this question.
    Answer(&'a str),
    /// The moment of this report.
    Report(&'a RunReport),
}

/// A run that goes on whether or not this is dropped.
pub struct Attached {
    pub id: String,
    pub reader: Reader,
    pub settled: Settled,
}

pub struct Settled(oneshot::Receiver<Box<RunReport>>);

impl Settled {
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

pub struct Hub(Mutex<Feeds>);

struct Feeds {
    written: HashMap<String, Feed>,
    shelf: LruCache<String, Feed>,
    shelf_bytes: usize,
}

impl Hub {
    pub fn new() -> Arc<Self> {
        let written = HashMap::new();
        let shelf = LruCache::unbounded();
        Arc::new(Self(Mutex::new(Feeds { written, shelf, shelf_bytes: 0 })))
    }

    /// Takes charge of a handle. `place` is held until the run ends or waits for a person.
    pub fn attach(
        self: &Arc<Self>,
        run: Run,
        since: Since<'_>,
        place: Option<OwnedSemaphorePermit>,
    ) -> Attached {
        let id = run.id().to_owned();
        let (tell, settled) = oneshot::channel();
        let (reader, feed) = self.0.lock().open(&id, since);
        match feed {
            Some(feed) => tokio::spawn(self.clone().write(run, feed, tell, place)),
            None => tokio::spawn(only_settle(run, tell, place)),
        };
        Attached { id, reader, settled: Settled(settled) }
    }

    /// Reads along if the run is being heard. If not, there is only a gap to read.
    pub fn peek(&self, id: &str) -> Reader {
        let heard = self.0.lock().written.get(id).map(Feed::subscribe);
        Reader::new(heard.unwrap_or_else(|| {
            let mut log = Log::new();
            log.push(Entry::Gap);
            watch::channel(log).1
        }))
    }

    /// Lets go of a run that waits unwatched, so that it costs nothing however long it waits.
    async fn write(
        self: Arc<Self>,
        mut run: Run,
        feed: Feed,
        tell: oneshot::Sender<Box<RunReport>>,
        mut place: Option<OwnedSemaphorePermit>,
    ) {
        let mut tell = Some(tell);
        let mut rests = false;
        loop {
            let event = tokio::select! {
                biased;
                event = run.next() => event,
                () = feed.closed(), if rests => {
                    let mut feeds = self.0.lock();
                    if !feed.is_closed() {
                        continue;
                    }
                    return feeds.shelve(run.detach());
                }
            };
            let Some(event) = event else { return self.0.lock().shelve(run.detach()) };
            let room = if feed.is_closed() { UNREAD_BYTES } else { READ_BYTES };
            feed.send_modify(|log| {
                log.record(&event);
                log.trim(room);
            });
            rests = false;
            let (report, stored) = match event {
                Event::Waiting { report, stored, .. } => (report, stored),
                Event::RunEnd { report, .. } => (report, false),
                _ => continue,
            };
            place.take_if(|_| report.status != RunStatus::Queued);
            rests = stored && place.is_none();
            tell.take().map(|tell| tell.send(report));
        }
    }
}

/// For a run whose log another task writes. The handle still makes models stream, if it asks to.
async fn only_settle(
    mut run: Run,
    tell: oneshot::Sender<Box<RunReport>>,
    place: Option<OwnedSemaphorePermit>,
) {
    let report = run.settle().await;
    drop((run.detach(), place));
    let _ = tell.send(Box::new(report));
}

impl Feeds {
    /// A reader, and the feed too if it is now the caller's to write.
    fn open(&mut self, id: &str, since: Since<'_>) -> (Reader, Option<Feed>) {
        let read = |feed: &Feed| {
            let mut reader = Reader::new(feed.subscribe());
            if let Since::Answer(question) = since {
                reader.move_to(feed.borrow().place_after(question));
            }
            reader
        };
        let complete = || self.shelf.peek(id).filter(|feed| feed.borrow().ended);
        if let Some(feed) = self.written.get(id).or_else(complete) {
            return (read(feed), None);
        }
        let feed = self.shelf.pop(id).inspect(|feed| self.shelf_bytes -= weight(feed));
        let feed = feed.unwrap_or_else(|| Feed::new(Log::new()));
        feed.send_modify(|log| {
            let is_unbroken = match since {
                Since::Start => true,
                Since::Answer(question) => log.rests_on(question),
                Since::Report(report) => log.rests_at(report),
            };
            if !is_unbroken {
                log.push(Entry::Gap);
            }
            log.open = true;
        });
        self.written.insert(id.into(), feed.clone());
        (read(&feed), Some(feed))
    }

    fn shelve(&mut self, id: String) {
        let Some(feed) = self.written.remove(&id) else { return };
        feed.send_modify(|log| log.open = false);
        // The log of an interrupted run ends in a way that later readers must not be told.
        if !feed.borrow().can_be_kept() {
            return;
        }
        self.shelf_bytes += weight(&feed);
        self.shelf.put(id, feed);
        while self.shelf_bytes > SHELF_BYTES
            && let Some((_, oldest)) = self.shelf.pop_lru()
        {
            self.shelf_bytes -= weight(&oldest);
        }
    }
}

fn weight(feed: &Feed) -> usize {
    LOG_BYTES + feed.borrow().bytes()
}
