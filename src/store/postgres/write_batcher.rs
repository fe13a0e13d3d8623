//! Sends a worker's writes to the database in order, in batches, on one connection. Everything that
//! is queued while one batch commits goes into the next, so many runs share one round trip and one
//! disk sync.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use sqlx::{Connection, PgConnection, PgPool, query_scalar};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::job::{Job, OutagePolicy, OwnershipChange, Query, Write, WriteReply};
use super::ops::Op;
use super::server::{LONG_TIMEOUT, PostgresError, RETRY_DELAY, SHORT_TIMEOUT, with_timeout};
use super::worker::Worker;
use crate::store::StoreError;

/// A write takes about one advisory lock, and by default PostgreSQL has room for 64 locks for each
/// connection.
const BATCH_WRITES: usize = 64;
const BATCH_BYTES: usize = 4 << 20;
const QUERY_CONNECTIONS: u32 = 4;

pub(super) struct WriteBatcher {
    worker: Arc<Worker>,
    jobs: UnboundedReceiver<Job>,
    queue: VecDeque<Job>,
    connection: Option<PgConnection>,
    batch_number: i64,
    pool: PgPool,
    queries: JoinSet<()>,
    /// The runs with a step that could not be written, and the error. Their later writes fail too.
    journal_errors: HashMap<String, StoreError>,
}

enum BatchError {
    /// The server is unreachable, and may or may not have committed the batch.
    Unreachable(PostgresError),
    /// The server rolled the batch back because of one of its writes.
    RolledBack(PostgresError),
}

impl WriteBatcher {
    pub(super) fn new(worker: Arc<Worker>, jobs: UnboundedReceiver<Job>) -> Self {
        Self {
            pool: worker.server.pool(QUERY_CONNECTIONS),
            worker,
            jobs,
            queue: VecDeque::new(),
            connection: None,
            batch_number: 0,
            queries: JoinSet::new(),
            journal_errors: HashMap::new(),
        }
    }

    pub(super) async fn serve(mut self) {
        while let Some(job) = self.jobs.recv().await {
            self.queue.push_back(job);
            self.drain().await;
        }
        let held: Vec<_> = self.worker.state.lock().held.keys().cloned().collect();
        for op in held
            .iter()
            .map(|run| Op::Release { run: run.into(), paused_for: None, entries: Vec::new() })
            .chain([Op::Retire])
        {
            self.queue.push_back(self.background_write(&op));
        }
        self.drain().await;
        self.queries.join_all().await;
        let disconnect = async {
            self.pool.close().await;
            match self.connection {
                Some(connection) => connection.close().await,
                None => Ok(()),
            }
        };
        drop(with_timeout(SHORT_TIMEOUT, disconnect).await);
    }

    async fn drain(&mut self) {
        while !self.queue.is_empty() {
            self.receive_jobs();
            let (mut batch, queries) = self.next_batch();
            match self.commit(&mut batch).await {
                Ok(()) => {}
                Err(error) if batch.len() == 1 => self.fail_all(&mut batch, error),
                Err(_) => self.commit_singly(batch).await,
            }
            queries.into_iter().for_each(|query| self.start_query(query, Ok(self.pool.clone())));
        }
    }

    fn receive_jobs(&mut self) {
        self.queue.extend(std::iter::from_fn(|| self.jobs.try_recv().ok()));
    }

    fn next_batch(&mut self) -> (Vec<Write>, Vec<Query>) {
        let mut batch = Vec::new();
        let mut queries = Vec::new();
        let mut bytes = 0;
        while batch.len() < BATCH_WRITES && bytes < BATCH_BYTES {
            match self.queue.pop_front() {
                Some(Job::Query(query)) if batch.is_empty() => {
                    self.start_query(query, Ok(self.pool.clone()));
                }
                Some(Job::Query(query)) => queries.push(query),
                Some(Job::Write(write)) => {
                    bytes += write.json().len();
                    batch.push(write);
                }
                None => break,
            }
        }
        (batch, queries)
    }

    fn start_query(&mut self, query: Query, pool: Result<PgPool, StoreError>) {
        while self.queries.try_join_next().is_some() {}
        self.queries.spawn(query(pool));
    }

    /// Commits each write as a batch of its own, so that only the faulty ones fail.
    async fn commit_singly(&mut self, batch: Vec<Write>) {
        for mut write in batch {
            let alone = std::slice::from_mut(&mut write);
            if let Err(error) = self.commit(alone).await {
                self.fail_all(alone, error);
            }
        }
    }

    /// Commits `batch` and gives each write its result. If the server rolls the batch back, it
    /// returns the fault instead, and the writes that were sent have no result yet.
    async fn commit(&mut self, batch: &mut [Write]) -> Result<(), PostgresError> {
        for write in batch.iter_mut() {
            if let Some(error) = self.known_error(write) {
                self.settle(write, Err(error));
            }
        }
        self.batch_number += 1;
        while batch.iter().any(|write| write.op.is_some()) {
            let was_connected = self.connection.is_some();
            match self.attempt(batch).await {
                Ok(rows) => std::iter::zip(batch.iter_mut(), rows)
                    .for_each(|(write, row)| self.settle(write, WriteReply::read(row))),
                Err(BatchError::RolledBack(error)) => return Err(error),
                Err(BatchError::Unreachable(error)) if was_connected => {
                    log::debug!("trying again: {}", self.worker.server.store_error(error));
                }
                Err(BatchError::Unreachable(error)) => self.handle_outage(batch, error).await,
            }
        }
        Ok(())
    }

    /// Why `write` must fail without being sent: it could not be encoded, or its run's journal has
    /// a gap.
    fn known_error(&self, write: &Write) -> Option<StoreError> {
        match (&write.op, &write.ownership) {
            (Some(Err(error)), _) => Some(error.clone()),
            (_, OwnershipChange::Keep(run) | OwnershipChange::GiveUp(run)) => {
                self.journal_errors.get(run).cloned()
            }
            _ => None,
        }
    }

    async fn attempt(&mut self, batch: &[Write]) -> Result<Vec<Vec<String>>, BatchError> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.worker.server.connect().await.map_err(BatchError::Unreachable)?,
        };
        let ops = Vec::from_iter(batch.iter().map(Write::json));
        let mebibytes = ops.iter().map(|op| op.len() as u64).sum::<u64>() >> 20;
        let statement = query_scalar("SELECT callboard.apply($1, $2, $3::text[]::jsonb[])")
            .bind(self.worker.id)
            .bind(self.batch_number)
            .bind(ops);
        let limit = LONG_TIMEOUT + Duration::from_secs(mebibytes);
        let rows = match with_timeout(limit, statement.fetch_all(&mut connection)).await {
            Err(error) if error.is_transient() => return Err(BatchError::Unreachable(error)),
            Ok(rows) if rows.len() != batch.len() => Err(PostgresError::BadReply),
            rows => rows,
        };
        self.connection = Some(connection);
        rows.map_err(BatchError::RolledBack)
    }

    /// Fails every job that should not wait for an unreachable server. If the batch still has
    /// writes to send, it then sleeps until the next try.
    async fn handle_outage(&mut self, batch: &mut [Write], error: PostgresError) {
        let error = self.worker.server.store_error(error);
        let runs_wait = self.worker.is_subscribed() && !self.jobs.is_closed();
        let waits = |write: &Write| runs_wait && write.on_outage == OutagePolicy::Wait;
        for write in batch.iter_mut().filter(|write| !waits(write)) {
            self.settle(write, Err(error.clone()));
        }
        self.receive_jobs();
        for job in std::mem::take(&mut self.queue) {
            match job {
                Job::Write(write) if waits(&write) => self.queue.push_back(Job::Write(write)),
                Job::Write(mut write) => self.settle(&mut write, Err(error.clone())),
                Job::Query(query) => self.start_query(query, Err(error.clone())),
            }
        }
        if batch.iter().any(|write| write.op.is_some()) {
            sleep(RETRY_DELAY).await;
        }
    }

    fn fail_all(&mut self, batch: &mut [Write], error: PostgresError) {
        let error = self.worker.server.store_error(error);
        batch.iter_mut().for_each(|write| self.settle(write, Err(error.clone())));
    }

    /// Records the change of ownership and sends the caller its result. A second call for the same
    /// write does nothing.
    fn settle(&mut self, write: &mut Write, reply: Result<WriteReply, StoreError>) {
        let storage_error =
            reply.as_ref().err().filter(|error| matches!(error, StoreError::Storage(_)));
        match (std::mem::replace(&mut write.ownership, OwnershipChange::None), storage_error) {
            (OwnershipChange::Acquire(run), _)
                if reply.as_ref().is_ok_and(WriteReply::acquires_run) =>
            {
                self.journal_errors.remove(&run);
                self.worker.state.lock().held.insert(run, self.batch_number);
            }
            (OwnershipChange::Keep(run), Some(error)) => {
                drop(self.journal_errors.insert(run, error.clone()))
            }
            (OwnershipChange::GiveUp(run), storage_error) => {
                self.journal_errors.remove(&run);
                self.worker.state.lock().held.remove(&run);
                // Try a plain release instead. If that fails too, the lease expires.
                if storage_error.is_some() {
                    self.queue.push_front(self.background_write(&Op::Release {
                        run: run.into(),
                        paused_for: None,
                        entries: Vec::new(),
                    }));
                }
            }
            _ => {}
        }
        write.op = None;
        if let Some(caller) = write.caller.take() {
            // The caller need not be waiting.
            drop(caller.send(reply));
        }
    }

    fn background_write(&self, op: &Op) -> Job {
        let op = Some(op.encode().map_err(|error| self.worker.server.store_error(error)));
        Job::Write(Write {
            op,
            ownership: OwnershipChange::None,
            on_outage: OutagePolicy::Fail,
            caller: None,
        })
    }
}
