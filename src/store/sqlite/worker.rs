//! The store's thread. It commits all queued jobs in one transaction, so they share one disk sync.

use std::cell::Cell;
use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{io, iter};

use rusqlite::Connection;

use super::error::{SqliteError, retry_while_locked};
use super::job::{Job, OwnershipChange};
use super::owners::Owners;
use super::runs;
use super::transaction::{Session, Tx, WalTruncation};
use crate::store::thread::StoreThread;
use crate::store::{Pending, StoreError};

/// Bounds how long other processes wait for the write lock.
const MAX_BATCH: usize = 1024;
/// How often cleanup (releasing abandoned runs, emptying the WAL) is tried while any is pending.
const CLEANUP_INTERVAL: Duration = Duration::from_millis(500);
/// How long emptying the WAL waits for other processes before it is left to the periodic cleanup.
const WAL_TRUNCATE_TIMEOUT: Duration = Duration::from_millis(200);

pub(super) struct WorkerThread(StoreThread<Sender<Job>>);

impl WorkerThread {
    pub(super) fn spawn(
        connection: Connection,
        path: PathBuf,
        busy_timeout: Duration,
    ) -> io::Result<Self> {
        let session = Session {
            connection,
            owners: Owners::of(&path),
            journal_errors: Default::default(),
            abandoned: Default::default(),
            wal_truncation: Cell::new(WalTruncation::NotNeeded),
        };
        let worker = Worker { session, path, busy_timeout };
        let (queue, jobs) = mpsc::channel();
        StoreThread::spawn(queue, move || worker.serve(&jobs)).map(Self)
    }

    pub(super) fn submit<T: Send + 'static>(
        &self,
        ownership: OwnershipChange,
        operation: impl Fn(&Tx) -> Result<T, SqliteError> + Send + 'static,
    ) -> Pending<T> {
        let (job, result) = Job::new(ownership, operation);
        // If the thread has stopped, the job is dropped, and its caller gets an error.
        drop(self.0.queue.send(job));
        result
    }
}

struct Worker {
    session: Session,
    path: PathBuf,
    busy_timeout: Duration,
}

type JobResult = Result<(), StoreError>;

impl Worker {
    fn serve(mut self, jobs: &Receiver<Job>) {
        let mut cleanup_due: Option<Instant> = None;
        loop {
            let next = match cleanup_due {
                Some(due) => jobs.recv_timeout(due.saturating_duration_since(Instant::now())),
                None => jobs.recv().map_err(Into::into),
            };
            match next {
                Ok(job) => {
                    self.run_batch(iter::once(job).chain(jobs.try_iter()).take(MAX_BATCH).collect())
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return self.truncate_wal(WAL_TRUNCATE_TIMEOUT);
                }
            }
            if cleanup_due.take_if(|due| *due <= Instant::now()).is_some() {
                self.clean_up();
            }
            if !self.session.abandoned.is_empty()
                || self.session.wal_truncation.get() != WalTruncation::NotNeeded
            {
                cleanup_due.get_or_insert_with(|| Instant::now() + CLEANUP_INTERVAL);
            }
        }
    }

    fn run_batch(&mut self, mut batch: VecDeque<Job>) {
        while let Some(outcome) = batch.front_mut().and_then(|job| self.try_without_lock(job)) {
            batch.pop_front().into_iter().for_each(|job| self.settle(job, outcome.clone()));
        }
        if batch.is_empty() {
            return;
        }
        // Giving up a run clears its journal error, which changes what later jobs may do. That
        // happens only when the job is settled, so such a batch is run one job at a time.
        if batch.iter().any(|job| self.gives_up_run_with_journal_error(job)) {
            return self.run_singly(batch, false);
        }
        match self.commit(batch.make_contiguous(), self.busy_timeout) {
            Ok(outcomes) => {
                iter::zip(batch, outcomes).for_each(|(job, outcome)| self.settle(job, outcome))
            }
            Err(error) => self.run_singly(batch, matches!(error, SqliteError::Locked)),
        }
    }

    /// Gives each job a transaction of its own, so that only the faulty ones fail. After one wait
    /// for the write lock has timed out, the next jobs do not wait for it.
    fn run_singly(&mut self, batch: VecDeque<Job>, mut locked_out: bool) {
        for mut job in batch {
            let outcome = self.try_without_lock(&mut job).unwrap_or_else(|| {
                let busy_timeout = if locked_out { Duration::ZERO } else { self.busy_timeout };
                let committed = self.commit(std::slice::from_mut(&mut job), busy_timeout);
                locked_out = matches!(committed, Err(SqliteError::Locked));
                committed.map_err(|error| error.store_error(&self.path))?.into_iter().collect()
            });
            self.settle(job, outcome);
        }
    }

    /// Runs the job in a read transaction. Returns `None` if it turns out to need the write lock.
    fn try_without_lock(&self, job: &mut Job) -> Option<JobResult> {
        match retry_while_locked(self.busy_timeout, || {
            self.transact(false, |tx| job.task.attempt(tx))
        }) {
            Err(SqliteError::NeedsLock) => None,
            result => Some(result.map_err(|error| error.store_error(&self.path))),
        }
    }

    /// Commits all of the jobs, or none.
    fn commit(
        &mut self,
        jobs: &mut [Job],
        busy_timeout: Duration,
    ) -> Result<Vec<JobResult>, SqliteError> {
        let mut attempt_all = |tx: &Tx| {
            tx.session.abandoned.iter().try_for_each(|run| runs::disown(tx, run))?;
            let attempts = jobs.iter_mut().map(|job| match job.task.attempt(tx) {
                Err(SqliteError::Refused(error)) => Ok(Err(error)),
                result => result.map(Ok),
            });
            attempts.collect()
        };
        let outcomes = retry_while_locked(busy_timeout, || self.transact(true, &mut attempt_all))?;
        self.session.abandoned.clear();
        Ok(outcomes)
    }

    fn transact<T>(
        &self,
        has_lock: bool,
        body: impl FnOnce(&Tx) -> Result<T, SqliteError>,
    ) -> Result<T, SqliteError> {
        let connection = &self.session.connection;
        let command = |sql| Ok::<_, SqliteError>(connection.prepare_cached(sql)?.execute([])?);
        let result = command(if has_lock { "BEGIN IMMEDIATE" } else { "BEGIN" })
            .and_then(|_| body(&Tx { session: &self.session, has_lock }))
            .and_then(|value| command("COMMIT").map(|_| value));
        if !connection.is_autocommit() {
            command("ROLLBACK")?;
        }
        result
    }

    fn gives_up_run_with_journal_error(&self, job: &Job) -> bool {
        matches!(&job.ownership, OwnershipChange::GiveUp(run) if self.session.journal_errors.contains_key(run))
    }

    fn settle(&mut self, job: Job, outcome: JobResult) {
        if self.session.wal_truncation.get() == WalTruncation::BeforeReplying {
            self.truncate_wal(WAL_TRUNCATE_TIMEOUT);
        }
        let storage_error =
            outcome.as_ref().err().filter(|error| matches!(error, StoreError::Storage(_)));
        match (job.ownership, storage_error) {
            (OwnershipChange::Keep(run), Some(error)) => {
                drop(self.session.journal_errors.insert(run, error.clone()))
            }
            (OwnershipChange::GiveUp(run), _) => {
                self.session.journal_errors.remove(&run);
                self.session.abandoned.extend(storage_error.map(|_| run));
            }
            _ => {}
        }
        job.task.reply(outcome);
    }

    fn clean_up(&mut self) {
        if !self.session.abandoned.is_empty()
            && let Err(error) = self.commit(&mut [], Duration::ZERO)
        {
            log::debug!("cannot give up runs yet: {}", error.store_error(&self.path));
        }
        self.truncate_wal(Duration::ZERO);
    }

    /// Empties the WAL if it holds erased text. If another process's transaction prevents that, it
    /// is left to the periodic cleanup.
    fn truncate_wal(&self, busy_timeout: Duration) {
        let Session { connection, wal_truncation, .. } = &self.session;
        if wal_truncation.get() == WalTruncation::NotNeeded {
            return;
        }
        let emptied = retry_while_locked(busy_timeout, || {
            let busy =
                connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
            if busy { Err(SqliteError::Locked) } else { Ok(()) }
        });
        wal_truncation.set(if emptied.is_ok() {
            WalTruncation::NotNeeded
        } else {
            WalTruncation::Soon
        });
    }
}
