//! The store's thread: it takes all that is queued into one transaction, and so into one sync.

use std::cell::Cell;
use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{io, iter};

use rusqlite::Connection;

use super::fault::{Fault, patiently};
use super::job::{Job, Stake};
use super::owners::Owners;
use super::runs;
use super::transaction::{Scrub, Session, Tx};
use crate::store::thread::StoreThread;
use crate::store::{Pending, StoreError};

/// Bounds how long other processes wait for the write lock.
const MAX_BATCH: usize = 1024;
/// How often chores are tried while there are any.
const CHORE_INTERVAL: Duration = Duration::from_millis(500);
/// How long emptying the WAL waits for other processes before it is left as a chore.
const SCRUB_PATIENCE: Duration = Duration::from_millis(200);

pub(super) struct WorkerThread(StoreThread<Sender<Job>>);

impl WorkerThread {
    pub(super) fn spawn(
        connection: Connection,
        path: PathBuf,
        patience: Duration,
    ) -> io::Result<Self> {
        let session = Session {
            connection,
            owners: Owners::of(&path),
            broken: Default::default(),
            abandoned: Default::default(),
            scrub: Cell::new(Scrub::Needless),
        };
        let worker = Worker { session, path, patience };
        let (queue, jobs) = mpsc::channel();
        StoreThread::spawn(queue, move || worker.serve(&jobs)).map(Self)
    }

    pub(super) fn submit<T: Send + 'static>(
        &self,
        stake: Stake,
        operation: impl Fn(&Tx) -> Result<T, Fault> + Send + 'static,
    ) -> Pending<T> {
        let (job, result) = Job::new(stake, operation);
        // A job that is dropped tells its caller so.
        drop(self.0.queue.send(job));
        result
    }
}

struct Worker {
    session: Session,
    path: PathBuf,
    patience: Duration,
}

type Outcome = Result<(), StoreError>;

impl Worker {
    fn serve(mut self, jobs: &Receiver<Job>) {
        let mut chores_due: Option<Instant> = None;
        loop {
            let next = match chores_due {
                Some(due) => jobs.recv_timeout(due.saturating_duration_since(Instant::now())),
                None => jobs.recv().map_err(Into::into),
            };
            match next {
                Ok(job) => {
                    self.work(iter::once(job).chain(jobs.try_iter()).take(MAX_BATCH).collect())
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return self.scrub(SCRUB_PATIENCE),
            }
            if chores_due.take_if(|due| *due <= Instant::now()).is_some() {
                self.do_chores();
            }
            if !self.session.abandoned.is_empty() || self.session.scrub.get() != Scrub::Needless {
                chores_due.get_or_insert_with(|| Instant::now() + CHORE_INTERVAL);
            }
        }
    }

    fn work(&mut self, mut batch: VecDeque<Job>) {
        while let Some(outcome) = batch.front_mut().and_then(|job| self.try_without_lock(job)) {
            batch.pop_front().into_iter().for_each(|job| self.settle(job, outcome.clone()));
        }
        if batch.is_empty() {
            return;
        }
        // What may be done with a broken run changes as each job is settled.
        if batch.iter().any(|job| self.gives_up_broken_run(job)) {
            return self.work_singly(batch, false);
        }
        match self.commit(batch.make_contiguous(), self.patience) {
            Ok(outcomes) => {
                iter::zip(batch, outcomes).for_each(|(job, outcome)| self.settle(job, outcome))
            }
            Err(fault) => self.work_singly(batch, matches!(fault, Fault::Locked)),
        }
    }

    /// Gives each job a transaction of its own, so that only those at fault fail. A lock that has
    /// outlasted our patience is not waited for again.
    fn work_singly(&mut self, batch: VecDeque<Job>, mut locked_out: bool) {
        for mut job in batch {
            let outcome = self.try_without_lock(&mut job).unwrap_or_else(|| {
                let patience = if locked_out { Duration::ZERO } else { self.patience };
                let committed = self.commit(std::slice::from_mut(&mut job), patience);
                locked_out = matches!(committed, Err(Fault::Locked));
                committed.map_err(|fault| fault.explain(&self.path))?.into_iter().collect()
            });
            self.settle(job, outcome);
        }
    }

    /// Gives nothing if the job has something to write.
    fn try_without_lock(&self, job: &mut Job) -> Option<Outcome> {
        match patiently(self.patience, || self.transact(false, |tx| job.task.attempt(tx))) {
            Err(Fault::NeedsLock) => None,
            result => Some(result.map_err(|fault| fault.explain(&self.path))),
        }
    }

    /// Commits all of the jobs, or none.
    fn commit(&mut self, jobs: &mut [Job], patience: Duration) -> Result<Vec<Outcome>, Fault> {
        let mut attempt_all = |tx: &Tx| {
            tx.session.abandoned.iter().try_for_each(|run| runs::disown(tx, run))?;
            let attempts = jobs.iter_mut().map(|job| match job.task.attempt(tx) {
                Err(Fault::Refused(error)) => Ok(Err(error)),
                result => result.map(Ok),
            });
            attempts.collect()
        };
        let outcomes = patiently(patience, || self.transact(true, &mut attempt_all))?;
        self.session.abandoned.clear();
        Ok(outcomes)
    }

    fn transact<T>(
        &self,
        has_lock: bool,
        body: impl FnOnce(&Tx) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let connection = &self.session.connection;
        let command = |sql| Ok::<_, Fault>(connection.prepare_cached(sql)?.execute([])?);
        let result = command(if has_lock { "BEGIN IMMEDIATE" } else { "BEGIN" })
            .and_then(|_| body(&Tx { session: &self.session, has_lock }))
            .and_then(|value| command("COMMIT").map(|_| value));
        if !connection.is_autocommit() {
            command("ROLLBACK")?;
        }
        result
    }

    fn gives_up_broken_run(&self, job: &Job) -> bool {
        matches!(&job.stake, Stake::Ownership(run) if self.session.broken.contains_key(run))
    }

    fn settle(&mut self, job: Job, outcome: Outcome) {
        if self.session.scrub.get() == Scrub::BeforeReplying {
            self.scrub(SCRUB_PATIENCE);
        }
        let lost = outcome.as_ref().err().filter(|error| matches!(error, StoreError::Storage(_)));
        match (job.stake, lost) {
            (Stake::Journal(run), Some(error)) => {
                drop(self.session.broken.insert(run, error.clone()))
            }
            (Stake::Ownership(run), _) => {
                self.session.broken.remove(&run);
                self.session.abandoned.extend(lost.map(|_| run));
            }
            _ => {}
        }
        job.task.reply(outcome);
    }

    fn do_chores(&mut self) {
        if !self.session.abandoned.is_empty()
            && let Err(fault) = self.commit(&mut [], Duration::ZERO)
        {
            log::debug!("cannot give up runs yet: {}", fault.explain(&self.path));
        }
        self.scrub(Duration::ZERO);
    }

    /// Empties the WAL if it holds erased text. Another process's transaction can put that off.
    fn scrub(&self, patience: Duration) {
        let Session { connection, scrub, .. } = &self.session;
        if scrub.get() == Scrub::Needless {
            return;
        }
        let emptied = patiently(patience, || {
            let busy =
                connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
            if busy { Err(Fault::Locked) } else { Ok(()) }
        });
        scrub.set(if emptied.is_ok() { Scrub::Needless } else { Scrub::Soon });
    }
}
