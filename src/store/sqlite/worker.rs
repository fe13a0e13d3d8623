//! The store's thread. It commits all queued jobs in one transaction, so they share one disk sync.

use std::cell::Cell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{io, iter, mem};

use rusqlite::Connection;

use super::error::{SqliteError, retry_while_locked};
use super::job::{Job, OwnershipChange, Task};
use super::owners::Owners;
use super::runs;
use super::transaction::{Session, Tx, WalTruncation};
use crate::store::thread::StoreThread;
use crate::store::{Pending, StoreError};

/// Bounds how long other processes wait for the write lock.
const MAX_BATCH: usize = 1024;
/// How often cleanup (writing outcomes that failed, releasing abandoned runs, emptying the WAL) is
/// tried while any is pending.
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
            turn_cache: Default::default(),
        };
        let worker = Worker { session, path, busy_timeout, unwritten: Unwritten::default() };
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
    unwritten: Unwritten,
}

/// The outcomes of steps that could not be written. The file goes on naming this handle as the
/// owner of their runs, since a run that was resumed without them would have to ask a person.
#[derive(Default)]
struct Unwritten {
    /// Each with its run, oldest first.
    outcomes: VecDeque<(String, Box<dyn Task>)>,
    /// The runs that have any, and why.
    runs: HashMap<String, StoreError>,
    /// The owned runs that have lost an outcome for good. Later ones may build on it, so they are
    /// not kept either.
    runs_with_gaps: HashSet<String>,
    /// The file has taken other writes since the oldest failed, so it may be too big ever to fit.
    /// It is left to the periodic cleanup, and does not slow every commit.
    was_overtaken: bool,
}

/// What to do with the other outcomes when one still cannot be written.
#[derive(Clone, Copy, PartialEq)]
enum OnFailure {
    Stop,
    TryOtherRuns,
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
                Err(RecvTimeoutError::Disconnected) => return self.close(),
            }
            if cleanup_due.take_if(|due| *due <= Instant::now()).is_some() {
                self.clean_up();
            }
            if !self.session.abandoned.is_empty()
                || !self.unwritten.outcomes.is_empty()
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
        if !self.unwritten.was_overtaken {
            self.write_outcomes(busy_timeout, OnFailure::Stop)?;
        }
        let mut attempt_all = |tx: &Tx| {
            let abandoned = tx.session.abandoned.iter();
            let mut complete = abandoned.filter(|run| !self.unwritten.runs.contains_key(*run));
            complete.try_for_each(|run| runs::disown(tx, run))?;
            let attempts = jobs.iter_mut().map(|job| match self.attempt_with_lock(job, tx) {
                Err(SqliteError::Refused(error)) => Ok(Err(error)),
                result => result.map(Ok),
            });
            attempts.collect()
        };
        let changes_before = self.session.connection.total_changes();
        let outcomes = retry_while_locked(busy_timeout, || self.transact(true, &mut attempt_all))?;
        self.session.abandoned.retain(|run| self.unwritten.runs.contains_key(run));
        self.unwritten.was_overtaken |= self.session.connection.total_changes() > changes_before;
        Ok(outcomes)
    }

    /// A run with unwritten outcomes can be neither added to nor given up in the file.
    fn attempt_with_lock(&self, job: &mut Job, tx: &Tx) -> Result<(), SqliteError> {
        match job.ownership.run().and_then(|run| self.unwritten.runs.get_key_value(run)) {
            None => job.task.attempt(tx),
            Some((run, _)) if self.session.abandoned.contains(run) => {
                Err(StoreError::NotOwner.into())
            }
            Some((_, error)) => Err(error.clone().into()),
        }
    }

    /// Tries the unwritten outcomes again, oldest first. It fails only if the file stays locked.
    fn write_outcomes(
        &mut self,
        busy_timeout: Duration,
        on_failure: OnFailure,
    ) -> Result<(), SqliteError> {
        let mut untried = mem::take(&mut self.unwritten.outcomes);
        let mut left = VecDeque::new();
        let mut failing_runs = HashSet::new();
        let mut result = Ok(());
        let count = untried.len();
        while let Some((run, mut task)) = untried.pop_front() {
            if failing_runs.contains(&run) {
                left.push_back((run, task));
                continue;
            }
            match self.write_outcome(&run, &mut *task, busy_timeout) {
                Ok(()) => {}
                Err(error) if error.may_pass() => {
                    failing_runs.insert(run.clone());
                    left.push_back((run, task));
                    if matches!(error, SqliteError::Locked) {
                        result = Err(error);
                    }
                    if result.is_err() || on_failure == OnFailure::Stop {
                        break;
                    }
                }
                Err(error) => {
                    log::warn!("run {run} has lost an outcome: {}", error.store_error(&self.path));
                    untried.retain(|(other, _)| *other != run);
                    if self.session.journal_errors.contains_key(&run) {
                        self.unwritten.runs_with_gaps.insert(run);
                    }
                }
            }
        }
        left.append(&mut untried);
        if left.len() < count {
            let runs_left: HashSet<_> = left.iter().map(|(run, _)| run).collect();
            self.unwritten.runs.retain(|run, _| runs_left.contains(run));
        }
        self.unwritten.outcomes = left;
        result
    }

    fn write_outcome(
        &mut self,
        run: &str,
        task: &mut dyn Task,
        busy_timeout: Duration,
    ) -> Result<(), SqliteError> {
        // The run's error refuses every write, so it is set aside for this one.
        let journal_error = self.session.journal_errors.remove_entry(run);
        let result =
            retry_while_locked(busy_timeout, || self.transact(true, |tx| task.attempt(tx)));
        self.session.journal_errors.extend(journal_error);
        result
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

    fn settle(&mut self, mut job: Job, outcome: JobResult) {
        if self.session.wal_truncation.get() == WalTruncation::BeforeReplying {
            self.truncate_wal(WAL_TRUNCATE_TIMEOUT);
        }
        let storage_error =
            outcome.clone().err().filter(|error| matches!(error, StoreError::Storage(_)));
        job.task.reply(outcome);
        match (job.ownership, storage_error) {
            (OwnershipChange::Keep(run), Some(error)) => {
                drop(self.session.journal_errors.insert(run, error))
            }
            (OwnershipChange::KeepOutcome(run), Some(error)) => {
                self.session.journal_errors.insert(run.clone(), error.clone());
                if !self.unwritten.runs_with_gaps.contains(&run) {
                    self.unwritten.runs.insert(run.clone(), error);
                    self.unwritten.outcomes.push_back((run, job.task));
                    self.unwritten.was_overtaken = false;
                }
            }
            (OwnershipChange::GiveUp(run), storage_error) => {
                self.session.journal_errors.remove(&run);
                self.unwritten.runs_with_gaps.remove(&run);
                self.session.abandoned.extend(storage_error.map(|_| run));
            }
            _ => {}
        }
    }

    fn clean_up(&mut self) {
        if self.write_outcomes(Duration::ZERO, OnFailure::TryOtherRuns).is_ok()
            && !self.session.abandoned.is_empty()
            && let Err(error) = self.commit(&mut [], Duration::ZERO)
        {
            log::debug!("cannot give up runs yet: {}", error.store_error(&self.path));
        }
        self.truncate_wal(Duration::ZERO);
    }

    fn close(mut self) {
        drop(self.write_outcomes(self.busy_timeout, OnFailure::TryOtherRuns));
        for (run, error) in &self.unwritten.runs {
            log::warn!("run {run} has lost an outcome: {error}");
        }
        self.truncate_wal(WAL_TRUNCATE_TIMEOUT);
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
