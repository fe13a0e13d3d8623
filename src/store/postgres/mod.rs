//! The store in PostgreSQL, which processes on any number of machines may share.
//!
//! The rules live in the database, as the functions under `functions/`, so that a whole batch of writes is
//! one statement. A run that is driven or ready has one pgmq message, whose visibility timeout is
//! its owner's lease and whose delivery count fences the owner's writes.

mod clock;
mod job;
mod lane;
mod leases;
mod notices;
mod ops;
mod records;
mod schema;
mod server;
#[cfg(test)]
pub(super) mod tests;
mod worker;

use std::path::Path;
use std::sync::Arc;

use futures_util::future::ready;
use sqlx::query_scalar;
use tokio::sync::oneshot;

use self::job::{Job, Outcome, Stake, Urgency, Write, parse_all};
use self::ops::{Create, Edit, Entry, Op, Use, name, readable};
use self::records::Reader;
use self::server::{Fault, SLOW, Server, within};
use self::worker::{Worker, WorkerThread};
use super::backend::*;
use super::thread::stopped;
use super::{Relay, Turns};
use crate::policy::input::InputRequest;
use crate::report::{RunRecord, RunReport, Step};
use crate::timestamp::Timestamp;

pub(super) struct PostgresStore {
    worker: Arc<Worker>,
    thread: WorkerThread,
}

impl PostgresStore {
    pub(super) fn open(url: &str) -> Result<Self, StoreError> {
        let worker = Arc::new(Worker::new(Server::parse(url)?));
        let thread = WorkerThread::spawn(worker.clone());
        Ok(Self { thread: thread.map_err(|fault| worker.server.explain(fault))?, worker })
    }

    fn outage(&self) -> Option<StoreError> {
        self.worker.standing.lock().outage.clone()
    }

    fn submit<T: Send + 'static>(
        &self,
        op: Result<Op, Fault>,
        stake: Stake,
        urgency: Urgency,
        read: impl FnOnce(Outcome, &Worker) -> Result<T, Fault> + Send + 'static,
    ) -> Pending<T> {
        if let Some(error) = self.outage().filter(|_| urgency == Urgency::Request) {
            return Box::pin(ready(Err(error)));
        }
        let worker = self.worker.clone();
        let (caller, reply) = oneshot::channel();
        let op = Some(op.and_then(|op| op.encode()).map_err(|fault| worker.server.explain(fault)));
        self.thread.submit(Job::Write(Write { op, stake, urgency, caller: Some(caller) }));
        Box::pin(async move {
            let outcome = reply.await.map_err(|_| stopped())??;
            read(outcome, &worker).map_err(|fault| worker.server.explain(fault))
        })
    }

    fn give_up(&self, run: &str, op: Result<Op, Fault>) -> Pending<()> {
        self.submit(op, Stake::GiveUp(name(run).into()), Urgency::Run, |_, _| Ok(()))
    }

    /// It sees all that was submitted before it, and holds up nothing that comes after.
    fn query<T: Send + 'static, F: Future<Output = Result<T, Fault>> + Send>(
        &self,
        ask: impl FnOnce(Reader) -> F + Send + 'static,
    ) -> Pending<T> {
        if let Some(error) = self.outage() {
            return Box::pin(ready(Err(error)));
        }
        let worker = self.worker.clone();
        let (caller, reply) = oneshot::channel();
        self.thread.submit(Job::Query(Box::new(move |pool| {
            Box::pin(async move {
                let answer = async {
                    let asking = ask(Reader { pool: pool?, worker: worker.clone() });
                    within(SLOW, asking).await.map_err(|fault| worker.server.explain(fault))
                };
                drop(caller.send(answer.await));
            })
        })));
        Box::pin(async { reply.await.map_err(|_| stopped())? })
    }
}

impl Backend for PostgresStore {
    fn folder(&self) -> Option<&Path> {
        None
    }

    fn relay(&self) -> Option<&dyn Relay> {
        Some(self)
    }

    fn history(&self, conversation: &str, retention: Retention) -> Pending<Turns> {
        let op = Op::History(Use::new(conversation, retention, &self.worker.skew));
        self.submit(Ok(op), Stake::None, Urgency::Run, |outcome, _| {
            Ok(parse_all(outcome.values.as_slice())?.into())
        })
    }

    fn write(&self, step: Option<(&str, Step)>, change: Option<Change>) -> Pending<()> {
        let entry = step.as_ref().map(|(run, step)| Entry::new(run, step)).transpose();
        let edit = change.as_ref().map(|change| Edit::new(change, &self.worker.skew)).transpose();
        let op = entry.and_then(|entry| Ok(Op::Write { entry, edit: edit? }));
        let stake = step.as_ref().map_or(Stake::None, |(run, _)| Stake::Journal(name(run).into()));
        self.submit(op, stake, Urgency::Run, |_, _| Ok(()))
    }

    fn create(&self, run: NewRun) -> Pending<Created> {
        let op = Create::new(&run).map(Op::Create);
        let stake = Stake::Gain(name(&run.id).into());
        self.submit(op, stake, Urgency::Request, |mut outcome, _| {
            Ok(match outcome.verdict.as_str() {
                "owned" => Created::Owned,
                "queued" => Created::Queued,
                _ => Created::Existing(outcome.text()?),
            })
        })
    }

    fn claim(&self, run: &str, now: Timestamp) -> Pending<Option<Claim>> {
        let op = Op::Claim { run: name(run), now: self.worker.skew.stored(now) };
        let stake = Stake::Gain(name(run).into());
        self.submit(Ok(op), stake, Urgency::Run, |outcome, _| records::claim(outcome))
    }

    fn park(&self, run: &str, inputs: Vec<String>) -> Pending<()> {
        let awaited = inputs.iter().map(|input| name(input)).collect();
        self.give_up(run, Ok(Op::Park { run: name(run), awaited }))
    }

    fn release(&self, run: &str) -> Pending<()> {
        self.give_up(run, Ok(Op::Release { run: name(run) }))
    }

    fn finish(&self, report: RunReport, now: Timestamp) -> Pending<Option<String>> {
        let run = name(&report.run_id);
        let status = report.status;
        let now = self.worker.skew.stored(now);
        let stake = Stake::GiveUp(run.to_string());
        let op =
            serde_json::to_string(&report).map(|report| Op::Finish { run, status, report, now });
        self.submit(op.map_err(Into::into), stake, Urgency::Run, |mut outcome, _| {
            Ok(outcome.values.next())
        })
    }

    fn request_cancel(&self, run: &str) -> Pending<()> {
        self.submit(Ok(Op::Cancel { run: name(run) }), Stake::None, Urgency::Request, |_, _| Ok(()))
    }

    fn run(&self, run: &str, now: Timestamp) -> Pending<Option<RunRecord>> {
        let run = run.to_owned();
        self.query(move |reader| async move {
            Ok(reader.runs(Some(&run), RunFilter::default(), now).await?.pop())
        })
    }

    fn runs(&self, filter: RunFilter, now: Timestamp) -> Pending<Vec<RunRecord>> {
        self.query(move |reader| async move { reader.runs(None, filter, now).await })
    }

    fn steps(&self, run: &str) -> Pending<Vec<Step>> {
        let run = run.to_owned();
        self.query(move |reader| async move { reader.steps(&run).await })
    }

    fn open_input(&self, request: InputRequest) -> Pending<Input> {
        let stored = self.worker.skew.stored_request(request.clone());
        let op = readable(&stored).map(|text| Op::OpenInput {
            question: name(&stored.id),
            run: name(&stored.run_id),
            expires_at: self.worker.skew.stored(request.expires_at),
            request: text,
        });
        self.submit(op, Stake::None, Urgency::Run, |mut outcome, worker| {
            match outcome.values.next() {
                Some(known) => records::input(worker, &known, outcome.values.next()),
                None => Ok(Input { request, state: InputState::Open }),
            }
        })
    }

    fn input(&self, id: &str) -> Pending<Option<Input>> {
        let id = id.to_owned();
        self.query(move |reader| async move { reader.input(&id).await })
    }

    fn close_input(&self, id: &str, state: InputState) -> Pending<Option<(InputState, bool)>> {
        let by_asker = !matches!(state, InputState::Answered(_));
        let urgency = if by_asker { Urgency::Run } else { Urgency::Request };
        let op =
            readable(&state).map(|state| Op::CloseInput { question: name(id), state, by_asker });
        self.submit(op, Stake::None, urgency, |mut outcome, _| {
            Ok(match outcome.verdict.as_str() {
                "unknown" => None,
                "closed" => Some((state, true)),
                _ => Some((outcome.json()?, false)),
            })
        })
    }

    fn open_inputs(&self, run: Option<&str>, now: Timestamp) -> Pending<Vec<InputRequest>> {
        let run = run.map(str::to_owned);
        self.query(move |reader| async move { reader.open_inputs(run.as_deref(), now).await })
    }

    fn charge(&self, allowance: &str, cost: f64, max_cost: Option<f64>) -> Pending<Balance> {
        let urgency = if max_cost.is_some() { Urgency::Request } else { Urgency::Run };
        let op = Op::Charge { allowance: name(allowance), cost, max_cost };
        self.submit(Ok(op), Stake::None, urgency, |mut outcome, _| {
            Ok(Balance { max_cost: outcome.json()?, spent: outcome.json()? })
        })
    }

    fn signals(&self) -> Pending<Signals> {
        self.query(|reader| async move { reader.signals().await })
    }

    fn claimable(&self, group: &str, now: Timestamp, limit: usize) -> Pending<Vec<String>> {
        let group = name(group).into_owned();
        self.worker.standing.lock().serves = Some(group.clone());
        self.query(move |Reader { pool, worker }| async move {
            let handing_out = query_scalar("SELECT callboard.hand_out($1, $2, $3, $4)")
                .bind(worker.id)
                .bind(group)
                .bind(worker.skew.stored(now))
                .bind(i32::try_from(limit).unwrap_or(i32::MAX));
            Ok(handing_out.fetch_all(&pool).await?)
        })
    }

    fn prune(&self, ended_before: Timestamp, retention: Retention) -> Pending<bool> {
        self.query(move |Reader { pool, worker }| async move {
            let pruning = query_scalar("SELECT callboard.prune($1, $2, $3)")
                .bind(worker.skew.stored(ended_before))
                .bind(worker.skew.used_by(retention))
                .bind(PRUNE_BATCH as i32);
            Ok(pruning.fetch_one(&pool).await?)
        })
    }
}
