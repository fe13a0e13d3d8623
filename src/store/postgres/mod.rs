//! The store in PostgreSQL, which processes on any number of machines may share.
//!
//! The rules are SQL functions, under `functions/`, so that a whole batch of writes is one
//! statement. Each run that is owned or ready to be claimed has one pgmq message. The message's
//! visibility timeout is the owner's lease. Its delivery count is the fencing token: once the
//! message is delivered again or replaced, the old owner's writes are refused.

mod clock;
mod entries;
mod erasing;
mod job;
mod leases;
mod listing;
mod notices;
mod ops;
mod records;
mod schema;
mod server;
#[cfg(test)]
pub(super) mod tests;
mod worker;
mod write_batcher;

use std::path::Path;
use std::sync::Arc;

use futures_util::future::ready;
use sqlx::query_scalar;
use tokio::sync::oneshot;

use self::entries::EntryWrite;
use self::job::{Job, OutagePolicy, OwnershipChange, Write, WriteReply};
use self::ops::{
    CallPut, ChangeWrite, ConversationAccess, Create, Op, StepWrite, name, to_readable_json,
};
use self::records::Reader;
use self::server::{LONG_TIMEOUT, PostgresError, Server, with_timeout};
use self::worker::{Worker, WorkerThread};
use super::backend::*;
use super::thread::stopped;
use super::{
    CallWrite, ConversationFilter, ConversationId, Entry, EntryFilter, History, InputFilter, Page,
    Relay, Retention, RunFilter, Span, Swap,
};
use crate::llm::{Role, Turn};
use crate::policy::calls::{EarlierCall, Relation};
use crate::policy::input::InputRequest;
use crate::report::{RunRecord, RunReport, Step, TurnRange};
use crate::timestamp::Timestamp;

pub(super) struct PostgresStore {
    worker: Arc<Worker>,
    thread: WorkerThread,
}

impl PostgresStore {
    pub(super) fn open(url: &str) -> Result<Self, StoreError> {
        let worker = Arc::new(Worker::new(Server::parse(url)?));
        let thread = WorkerThread::spawn(worker.clone());
        Ok(Self { thread: thread.map_err(|error| worker.server.store_error(error))?, worker })
    }

    fn outage(&self) -> Option<StoreError> {
        self.worker.state.lock().outage.clone()
    }

    fn submit<T: Send + 'static>(
        &self,
        op: Result<Op, PostgresError>,
        ownership: OwnershipChange,
        on_outage: OutagePolicy,
        read: impl FnOnce(WriteReply, &Worker) -> Result<T, PostgresError> + Send + 'static,
    ) -> Pending<T> {
        if let Some(error) = self.outage().filter(|_| on_outage == OutagePolicy::Fail) {
            return Box::pin(ready(Err(error)));
        }
        let worker = self.worker.clone();
        let (caller, receiver) = oneshot::channel();
        let op =
            Some(op.and_then(|op| op.encode()).map_err(|error| worker.server.store_error(error)));
        self.thread.submit(Job::Write(Write { op, ownership, on_outage, caller: Some(caller) }));
        Box::pin(async move {
            let reply = receiver.await.map_err(|_| stopped())??;
            read(reply, &worker).map_err(|error| worker.server.store_error(error))
        })
    }

    /// For an operation that a run cannot go on without.
    fn submit_for_run<T: Send + 'static>(
        &self,
        op: Result<Op, PostgresError>,
        read: impl FnOnce(WriteReply) -> Result<T, PostgresError> + Send + 'static,
    ) -> Pending<T> {
        self.submit(op, OwnershipChange::None, OutagePolicy::Wait, |reply, _| read(reply))
    }

    fn give_up(&self, run: &str, op: Result<Op, PostgresError>) -> Pending<()> {
        self.submit(
            op,
            OwnershipChange::GiveUp(name(run).into()),
            OutagePolicy::Wait,
            |_, _| Ok(()),
        )
    }

    /// Runs a statement outside the write batches. It sees every write that was submitted before
    /// it, and later writes do not wait for it.
    fn query<T: Send + 'static, F: Future<Output = Result<T, PostgresError>> + Send>(
        &self,
        run_query: impl FnOnce(Reader) -> F + Send + 'static,
    ) -> Pending<T> {
        if let Some(error) = self.outage() {
            return Box::pin(ready(Err(error)));
        }
        let worker = self.worker.clone();
        let (caller, receiver) = oneshot::channel();
        self.thread.submit(Job::Query(Box::new(move |pool| {
            Box::pin(async move {
                let answer = async {
                    let running = run_query(Reader { pool: pool?, worker: worker.clone() });
                    with_timeout(LONG_TIMEOUT, running)
                        .await
                        .map_err(|error| worker.server.store_error(error))
                };
                drop(caller.send(answer.await));
            })
        })));
        Box::pin(async { receiver.await.map_err(|_| stopped())? })
    }
}

impl Backend for PostgresStore {
    fn folder(&self) -> Option<&Path> {
        None
    }

    fn relay(&self) -> Option<&dyn Relay> {
        Some(self)
    }

    fn check_writable(&self) -> Pending<()> {
        // Leases are renewed every second, and no query is made while that write fails.
        self.query(|reader| async move {
            Ok(sqlx::query("SELECT").execute(&reader.pool).await.map(drop)?)
        })
    }

    fn history(
        &self,
        id: &ConversationId,
        reader: Option<&str>,
        retention: Retention,
    ) -> Pending<History> {
        let to = ConversationAccess::new(id, retention, &self.worker.skew);
        let op = Op::History { to, reader: reader.map(name) };
        self.submit(Ok(op), OwnershipChange::None, OutagePolicy::Wait, records::history)
    }

    fn turn_roles(&self, id: &ConversationId, retention: Retention) -> Pending<(u64, Vec<Role>)> {
        let to = ConversationAccess::new(id, retention, &self.worker.skew);
        self.submit_for_run(Ok(Op::TurnRoles { to }), |mut reply| {
            Ok((reply.json()?, reply.json()?))
        })
    }

    fn turns(&self, range: TurnRange) -> Pending<Vec<Arc<Turn>>> {
        let read = move |reply, worker: &Worker| records::turns(reply, range, worker);
        self.submit(Ok(Op::Turns(range)), OwnershipChange::None, OutagePolicy::Wait, read)
    }

    fn add_call(&self, call: CallWrite) -> Pending<Vec<EarlierCall>> {
        let op = CallPut::new(&call, &self.worker.skew);
        let op = op.map(|call| Op::AddCall { call, most: MOST_EARLIER_CALLS });
        self.submit_for_run(op, |reply| records::calls(reply, Relation::Key))
    }

    fn calls(&self, run: &str) -> Pending<Vec<EarlierCall>> {
        let op = Op::Calls { of: name(run) };
        self.submit_for_run(Ok(op), |reply| records::calls(reply, Relation::Run))
    }

    fn forget(&self, filter: ConversationFilter) -> Pending<Erasure> {
        self.query(move |reader| async move { reader.forget(filter).await })
    }

    fn hand_over(&self, filter: ConversationFilter, to: &str) -> Pending<usize> {
        let to = to.to_owned();
        self.query(move |reader| async move { reader.hand_over(filter, &to).await })
    }

    fn write(&self, step: Option<(&str, Step)>, changes: Vec<Change>) -> Pending<()> {
        let entry = step.as_ref().map(|(run, step)| StepWrite::new(run, step)).transpose();
        let changes = changes.iter().map(|change| ChangeWrite::new(change, &self.worker.skew));
        let op = entry
            .and_then(|entry| Ok(Op::Write { entry, changes: changes.collect::<Result<_, _>>()? }));
        let ownership = step
            .as_ref()
            .map_or(OwnershipChange::None, |(run, _)| OwnershipChange::Keep(name(run).into()));
        self.submit(op, ownership, OutagePolicy::Wait, |_, _| Ok(()))
    }

    fn create(&self, run: NewRun) -> Pending<Created> {
        let op = Create::new(&run).map(Op::Create);
        let ownership = OwnershipChange::Acquire(name(&run.id).into());
        self.submit(op, ownership, OutagePolicy::Fail, |mut reply, _| {
            Ok(match reply.verdict.as_str() {
                "owned" => Created::Owned,
                "queued" => Created::Queued,
                "declined" => Created::Declined,
                _ => Created::Existing(reply.text()?),
            })
        })
    }

    fn footprint(&self, run: &str, now: Timestamp) -> Pending<Option<Footprint>> {
        let run = run.to_owned();
        self.query(move |reader| async move { reader.footprint(&run, now).await })
    }

    fn claim(&self, run: &str, now: Timestamp) -> Pending<Option<Claim>> {
        let op = Op::Claim { run: name(run), now: self.worker.skew.to_database(now) };
        let ownership = OwnershipChange::Acquire(name(run).into());
        self.submit(Ok(op), ownership, OutagePolicy::Wait, |reply, _| records::claim(reply))
    }

    fn park(&self, run: &str, Awaited { inputs, until }: Awaited) -> Pending<()> {
        let awaited = inputs.iter().map(|input| name(input)).collect();
        let until = until.map(|time| self.worker.skew.to_database(time));
        self.give_up(run, Ok(Op::Park { run: name(run), awaited, until }))
    }

    fn release_with(
        &self,
        run: &str,
        paused_for: Option<String>,
        entries: Vec<Entry>,
    ) -> Pending<()> {
        // As JSON, since a text column cannot hold NUL.
        let paused_for = paused_for.map(|reason| serde_json::Value::from(reason).to_string());
        let entries = EntryWrite::all(&entries);
        self.give_up(run, Ok(Op::Release { run: name(run), paused_for, entries }))
    }

    fn finish_with(
        &self,
        report: RunReport,
        now: Timestamp,
        entries: Vec<Entry>,
    ) -> Pending<Option<String>> {
        let run = name(&report.run_id);
        let status = report.status;
        let now = self.worker.skew.to_database(now);
        let ownership = OwnershipChange::GiveUp(run.to_string());
        let entries = EntryWrite::all(&entries);
        let op = serde_json::to_string(&report).map(|report| Op::Finish {
            run,
            status,
            report,
            now,
            entries,
        });
        self.submit(op.map_err(Into::into), ownership, OutagePolicy::Wait, |mut reply, _| {
            Ok(reply.values.next())
        })
    }

    fn request_cancel(&self, run: &str) -> Pending<()> {
        self.submit(
            Ok(Op::Cancel { run: name(run) }),
            OwnershipChange::None,
            OutagePolicy::Fail,
            |_, _| Ok(()),
        )
    }

    fn run(&self, run: &str, now: Timestamp) -> Pending<Option<RunRecord>> {
        let run = run.to_owned();
        self.query(move |reader| async move { reader.run(&run, now).await })
    }

    fn list_runs(
        &self,
        filter: &RunFilter,
        span: Option<Span>,
        now: Timestamp,
    ) -> Pending<Page<RunRecord>> {
        let filter = filter.clone();
        self.query(move |reader| async move { reader.list_runs(&filter, span, now).await })
    }

    fn list_inputs(
        &self,
        filter: &InputFilter,
        span: Option<Span>,
        now: Timestamp,
    ) -> Pending<Page<InputRequest>> {
        let filter = filter.clone();
        self.query(move |reader| async move { reader.list_inputs(&filter, span, now).await })
    }

    fn start_of(&self, run: &str) -> Pending<Option<NewRun>> {
        let run = run.to_owned();
        self.query(move |reader| async move { reader.start_of(&run).await })
    }

    fn run_with_key(&self, key: &str) -> Pending<Option<String>> {
        let key = key.to_owned();
        self.query(move |reader| async move { reader.run_with_key(&key).await })
    }

    fn erase_run(&self, run: &str) -> Pending<()> {
        let run = run.to_owned();
        self.query(move |reader| async move { reader.erase_run(&run).await })
    }

    fn steps(&self, run: &str) -> Pending<Vec<Step>> {
        let run = run.to_owned();
        self.query(move |reader| async move { reader.steps(&run).await })
    }

    fn open_input_with(&self, request: InputRequest, entries: Vec<Entry>) -> Pending<Input> {
        let stored = self.worker.skew.request_to_database(request.clone());
        let op = to_readable_json(&stored).map(|text| Op::OpenInput {
            question: name(&stored.id),
            run: name(&stored.run_id),
            expires_at: self.worker.skew.to_database(request.expires_at),
            request: text,
            entries: EntryWrite::all(&entries),
        });
        self.submit(op, OwnershipChange::None, OutagePolicy::Wait, |mut reply, worker| match reply
            .values
            .next()
        {
            Some(known) => records::input(worker, &known, reply.values.next()),
            None => Ok(Input { request, state: InputState::Open }),
        })
    }

    fn input(&self, id: &str) -> Pending<Option<Input>> {
        let id = id.to_owned();
        self.query(move |reader| async move { reader.input(&id).await })
    }

    fn inputs_of(&self, run: &str) -> Pending<Vec<Input>> {
        let run = run.to_owned();
        self.query(move |reader| async move { reader.inputs_of(&run).await })
    }

    fn close_input_with(
        &self,
        id: &str,
        state: InputState,
        entries: Vec<Entry>,
    ) -> Pending<Option<(InputState, bool)>> {
        let is_an_answer = matches!(state, InputState::Answered(_));
        let on_outage = if is_an_answer { OutagePolicy::Fail } else { OutagePolicy::Wait };
        // Any process may see that a deadline has passed.
        let by_asker = state == InputState::Withdrawn;
        let op = to_readable_json(&state).map(|state| Op::CloseInput {
            question: name(id),
            state,
            by_asker,
            entries: EntryWrite::all(&entries),
        });
        self.submit(op, OwnershipChange::None, on_outage, |mut reply, _| {
            Ok(match reply.verdict.as_str() {
                "unknown" => None,
                "closed" => Some((state, true)),
                _ => Some((reply.json()?, false)),
            })
        })
    }

    fn open_inputs(&self, run: Option<&str>, now: Timestamp) -> Pending<Vec<InputRequest>> {
        let run = run.map(str::to_owned);
        self.query(move |reader| async move { reader.open_inputs(run.as_deref(), now).await })
    }

    fn entry(&self, kind: &'static str, key: &str) -> Pending<Option<Entry>> {
        let op = Op::Entry { kind, key: name(key) };
        let key = key.to_owned();
        self.submit_for_run(Ok(op), move |reply| entries::read(kind, key, reply))
    }

    fn entries(
        &self,
        kind: &'static str,
        filter: EntryFilter,
        limit: usize,
    ) -> Pending<Vec<Entry>> {
        self.query(move |reader| async move { reader.entries(kind, filter, limit).await })
    }

    fn swap(&self, swaps: Vec<Swap>) -> Pending<bool> {
        let entries = swaps.iter().map(EntryWrite::of_swap).collect();
        self.submit_for_run(Ok(Op::Swap { entries }), |reply| Ok(reply.verdict == "swapped"))
    }

    fn signals(&self) -> Pending<Signals> {
        self.query(|reader| async move { reader.signals().await })
    }

    fn claimable(&self, group: &str, now: Timestamp, limit: usize) -> Pending<Vec<String>> {
        let group = name(group).into_owned();
        self.worker.state.lock().serves = Some(group.clone());
        self.query(move |Reader { pool, worker }| async move {
            let statement = query_scalar("SELECT callboard.hand_out($1, $2, $3, $4)")
                .bind(worker.id)
                .bind(group)
                .bind(worker.skew.to_database(now))
                .bind(i32::try_from(limit).unwrap_or(i32::MAX));
            Ok(statement.fetch_all(&pool).await?)
        })
    }

    fn prune(&self, ended_before: Timestamp, retention: Retention) -> Pending<bool> {
        self.query(move |Reader { pool, worker }| async move {
            let statement = query_scalar("SELECT callboard.prune($1, $2, $3, $4)")
                .bind(worker.skew.to_database(retention.now))
                .bind(worker.skew.to_database(ended_before))
                .bind(worker.skew.expiry_cutoff(retention))
                .bind(PRUNE_BATCH as i32);
            Ok(statement.fetch_one(&pool).await?)
        })
    }
}
