//! A worker is one open handle on the store. This is the state that its tasks share, and the thread
//! that they run on.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::clock::ClockSkew;
use super::job::Job;
use super::server::{LONG_TIMEOUT, PostgresError, Server, with_timeout};
use super::write_batcher::WriteBatcher;
use super::{leases, notices, schema};
use crate::store::thread::StoreThread;
use crate::store::turn_cache::TurnCache;
use crate::store::{Notice, StoreError};

const UNREAD_NOTICES: usize = 4096;

pub(super) struct Worker {
    pub id: i64,
    pub server: Server,
    pub skew: ClockSkew,
    pub state: Mutex<WorkerState>,
    pub notices: broadcast::Sender<Notice>,
    pub messages_sent: AtomicU64,
    pub turn_cache: TurnCache,
}

#[derive(Default)]
pub(super) struct WorkerState {
    /// The runs that this worker owns, each with the number of the batch that acquired it.
    pub held: HashMap<String, i64>,
    /// The group whose runs this worker claims.
    pub serves: Option<String>,
    /// How many runs the least busy other worker of that group holds.
    pub lowest_peer_load: Option<usize>,
    /// Why the last renewal failed, if it did.
    pub outage: Option<StoreError>,
}

impl Worker {
    pub(super) fn new(server: Server) -> Self {
        Self {
            id: (crate::random::u64() >> 1).cast_signed(),
            server,
            skew: ClockSkew::default(),
            state: Mutex::default(),
            notices: broadcast::Sender::new(UNREAD_NOTICES),
            messages_sent: AtomicU64::new(0),
            turn_cache: TurnCache::default(),
        }
    }

    pub(super) fn publish(&self, notice: Notice) {
        // Sending fails if there are no subscribers, which is fine.
        drop(self.notices.send(notice));
    }

    pub(super) fn is_subscribed(&self) -> bool {
        self.notices.receiver_count() > 0
    }
}

/// Dropping it waits until all that was submitted is done, and gives up the runs still held.
pub(super) struct WorkerThread(StoreThread<UnboundedSender<Job>>);

impl WorkerThread {
    /// Returns once the database is ready for use.
    pub(super) fn spawn(worker: Arc<Worker>) -> Result<Self, PostgresError> {
        let (queue, jobs) = unbounded_channel();
        let (opened, opening) = mpsc::channel();
        let thread = StoreThread::spawn(queue, move || {
            let ready = || drop(opened.send(Ok(())));
            let served = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => runtime.block_on(serve(&worker, jobs, ready)),
                Err(error) => Err(error.into()),
            };
            drop(opened.send(served));
        })?;
        opening.recv().map_err(|_| PostgresError::Timeout)??;
        Ok(Self(thread))
    }

    pub(super) fn submit(&self, job: Job) {
        // If the thread has stopped, the job is dropped, and its caller gets an error.
        drop(self.0.queue.send(job));
    }
}

async fn serve(
    worker: &Arc<Worker>,
    jobs: UnboundedReceiver<Job>,
    ready: impl FnOnce(),
) -> Result<(), PostgresError> {
    let mut connection = worker.server.connect().await?;
    with_timeout(LONG_TIMEOUT, schema::migrate(&worker.server, &mut connection)).await?;
    leases::renew(worker, &mut connection).await?;
    let listener = notices::listen(worker).await?;
    ready();
    tokio::select! {
        () = WriteBatcher::new(worker.clone(), jobs).serve() => {}
        () = leases::keep_renewing(worker, connection) => {}
        () = notices::receive(worker, listener) => {}
    }
    Ok(())
}
