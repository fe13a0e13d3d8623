//! The one lane that a worker's writes go down. All that is queued while a batch is being committed
//! makes up the next, which takes one round trip and one sync however many runs it is for.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use sqlx::{Connection, PgConnection, PgPool, query_scalar};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::job::{Job, Outcome, Query, Stake, Urgency, Write};
use super::ops::Op;
use super::server::{Fault, PROMPT, RETRY, SLOW, within};
use super::worker::Worker;
use crate::store::StoreError;

/// Each takes a lock or so, and PostgreSQL sets aside 64 for each connection.
const BATCH_WRITES: usize = 64;
const BATCH_BYTES: usize = 4 << 20;
const READERS: u32 = 4;

pub(super) struct Lane {
    worker: Arc<Worker>,
    jobs: UnboundedReceiver<Job>,
    queue: VecDeque<Job>,
    connection: Option<PgConnection>,
    batch_number: i64,
    pool: PgPool,
    queries: JoinSet<()>,
    /// The runs that have lost a write, and how.
    broken: HashMap<String, StoreError>,
}

enum Failed {
    /// The server is away, and may or may not have committed the batch.
    Away(Fault),
    /// The server undid the batch, because of something in it.
    Refused(Fault),
}

impl Lane {
    pub(super) fn new(worker: Arc<Worker>, jobs: UnboundedReceiver<Job>) -> Self {
        Self {
            pool: worker.server.pool(READERS),
            worker,
            jobs,
            queue: VecDeque::new(),
            connection: None,
            batch_number: 0,
            queries: JoinSet::new(),
            broken: HashMap::new(),
        }
    }

    pub(super) async fn serve(mut self) {
        while let Some(job) = self.jobs.recv().await {
            self.queue.push_back(job);
            self.drain().await;
        }
        let held: Vec<_> = self.worker.standing.lock().held.keys().cloned().collect();
        for op in held.iter().map(|run| Op::Release { run: run.into() }).chain([Op::Retire]) {
            self.queue.push_back(self.unawaited(&op));
        }
        self.drain().await;
        self.queries.join_all().await;
        let goodbye = async {
            self.pool.close().await;
            match self.connection {
                Some(connection) => connection.close().await,
                None => Ok(()),
            }
        };
        drop(within(PROMPT, goodbye).await);
    }

    async fn drain(&mut self) {
        while !self.queue.is_empty() {
            self.collect();
            let (mut batch, queries) = self.next_batch();
            match self.commit(&mut batch).await {
                Ok(()) => {}
                Err(fault) if batch.len() == 1 => self.fail_all(&mut batch, fault),
                Err(_) => self.commit_singly(batch).await,
            }
            queries.into_iter().for_each(|query| self.start(query, Ok(self.pool.clone())));
        }
    }

    fn collect(&mut self) {
        self.queue.extend(std::iter::from_fn(|| self.jobs.try_recv().ok()));
    }

    fn next_batch(&mut self) -> (Vec<Write>, Vec<Query>) {
        let mut batch = Vec::new();
        let mut queries = Vec::new();
        let mut bytes = 0;
        while batch.len() < BATCH_WRITES && bytes < BATCH_BYTES {
            match self.queue.pop_front() {
                Some(Job::Query(query)) if batch.is_empty() => {
                    self.start(query, Ok(self.pool.clone()));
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

    fn start(&mut self, query: Query, pool: Result<PgPool, StoreError>) {
        while self.queries.try_join_next().is_some() {}
        self.queries.spawn(query(pool));
    }

    /// So that only the writes at fault fail.
    async fn commit_singly(&mut self, batch: Vec<Write>) {
        for mut write in batch {
            let alone = std::slice::from_mut(&mut write);
            if let Err(fault) = self.commit(alone).await {
                self.fail_all(alone, fault);
            }
        }
    }

    /// Settles every write, unless the server refuses the batch.
    async fn commit(&mut self, batch: &mut [Write]) -> Result<(), Fault> {
        for write in batch.iter_mut() {
            if let Some(error) = self.objection(write) {
                self.settle(write, Err(error));
            }
        }
        self.batch_number += 1;
        while batch.iter().any(|write| write.op.is_some()) {
            let was_connected = self.connection.is_some();
            match self.attempt(batch).await {
                Ok(rows) => std::iter::zip(batch.iter_mut(), rows)
                    .for_each(|(write, row)| self.settle(write, Outcome::read(row))),
                Err(Failed::Refused(fault)) => return Err(fault),
                Err(Failed::Away(fault)) if was_connected => {
                    log::debug!("trying again: {}", self.worker.server.explain(fault));
                }
                Err(Failed::Away(fault)) => self.sit_out(batch, fault).await,
            }
        }
        Ok(())
    }

    fn objection(&self, write: &Write) -> Option<StoreError> {
        match (&write.op, &write.stake) {
            (Some(Err(error)), _) => Some(error.clone()),
            (_, Stake::Journal(run) | Stake::GiveUp(run)) => self.broken.get(run).cloned(),
            _ => None,
        }
    }

    async fn attempt(&mut self, batch: &[Write]) -> Result<Vec<Vec<String>>, Failed> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.worker.server.connect().await.map_err(Failed::Away)?,
        };
        let ops = Vec::from_iter(batch.iter().map(Write::json));
        let mebibytes = ops.iter().map(|op| op.len() as u64).sum::<u64>() >> 20;
        let statement = query_scalar("SELECT callboard.apply($1, $2, $3::text[]::jsonb[])")
            .bind(self.worker.id)
            .bind(self.batch_number)
            .bind(ops);
        let limit = SLOW + Duration::from_secs(mebibytes);
        let rows = match within(limit, statement.fetch_all(&mut connection)).await {
            Err(fault) if fault.is_passing() => return Err(Failed::Away(fault)),
            Ok(rows) if rows.len() != batch.len() => Err(Fault::Garbled),
            rows => rows,
        };
        self.connection = Some(connection);
        rows.map_err(Failed::Refused)
    }

    /// Fails all that should not wait for the server, and pauses if anything is left.
    async fn sit_out(&mut self, batch: &mut [Write], fault: Fault) {
        let error = self.worker.server.explain(fault);
        let runs_wait = self.worker.is_subscribed() && !self.jobs.is_closed();
        let waits = |write: &Write| runs_wait && write.urgency == Urgency::Run;
        for write in batch.iter_mut().filter(|write| !waits(write)) {
            self.settle(write, Err(error.clone()));
        }
        self.collect();
        for job in std::mem::take(&mut self.queue) {
            match job {
                Job::Write(write) if waits(&write) => self.queue.push_back(Job::Write(write)),
                Job::Write(mut write) => self.settle(&mut write, Err(error.clone())),
                Job::Query(query) => self.start(query, Err(error.clone())),
            }
        }
        if batch.iter().any(|write| write.op.is_some()) {
            sleep(RETRY).await;
        }
    }

    fn fail_all(&mut self, batch: &mut [Write], fault: Fault) {
        let error = self.worker.server.explain(fault);
        batch.iter_mut().for_each(|write| self.settle(write, Err(error.clone())));
    }

    /// Does nothing the second time.
    fn settle(&mut self, write: &mut Write, outcome: Result<Outcome, StoreError>) {
        let lost = outcome.as_ref().err().filter(|error| matches!(error, StoreError::Storage(_)));
        match (std::mem::replace(&mut write.stake, Stake::None), lost) {
            (Stake::Gain(run), _) if outcome.as_ref().is_ok_and(Outcome::gains_the_run) => {
                self.broken.remove(&run);
                self.worker.standing.lock().held.insert(run, self.batch_number);
            }
            (Stake::Journal(run), Some(error)) => drop(self.broken.insert(run, error.clone())),
            (Stake::GiveUp(run), lost) => {
                self.broken.remove(&run);
                self.worker.standing.lock().held.remove(&run);
                // If this fails too, the lease runs out by itself.
                if lost.is_some() {
                    self.queue.push_front(self.unawaited(&Op::Release { run: run.into() }));
                }
            }
            _ => {}
        }
        write.op = None;
        if let Some(caller) = write.caller.take() {
            // The caller need not be waiting.
            drop(caller.send(outcome));
        }
    }

    fn unawaited(&self, op: &Op) -> Job {
        let op = Some(op.encode().map_err(|fault| self.worker.server.explain(fault)));
        Job::Write(Write { op, stake: Stake::None, urgency: Urgency::Request, caller: None })
    }
}
