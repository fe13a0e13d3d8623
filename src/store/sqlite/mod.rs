//! The store in one SQLite file, which several processes may share.

mod blobs;
mod calls;
mod conversations;
mod entries;
mod erasing;
mod error;
mod files;
mod inputs;
mod job;
mod listing;
mod owners;
mod records;
mod runs;
mod schema;
#[cfg(test)]
pub(super) mod tests;
mod transaction;
mod worker;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use self::error::SqliteError;
use self::job::OwnershipChange;
use self::transaction::Tx;
use self::worker::WorkerThread;
use super::backend::*;
use super::{
    CallWrite, ConversationFilter, ConversationId, Entry, EntryFilter, History, InputFilter, Page,
    Retention, RunFilter, Span, Swap,
};
use crate::llm::{Role, Turn};
use crate::policy::calls::EarlierCall;
use crate::policy::input::InputRequest;
use crate::report::{RunRecord, RunReport, Step, TurnRange};
use crate::timestamp::Timestamp;

/// How long another process may keep the file locked before that is an error.
pub(super) const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

/// The old calls that belong to no stored run, no conversation and no `once` key.
const STRAY_CALLS: &str =
    "owner IS NOT NULL AND conversation IS NULL AND once_key IS NULL AND made_at < ?";

pub(super) struct SqliteStore {
    path: PathBuf,
    worker: WorkerThread,
}

impl SqliteStore {
    pub(super) fn open(path: &Path, busy_timeout: Duration) -> Result<Self, StoreError> {
        let open = || -> Result<Self, SqliteError> {
            let path = files::prepare(path)?;
            let connection = schema::connect(&path, busy_timeout)?;
            Ok(Self { worker: WorkerThread::spawn(connection, path.clone(), busy_timeout)?, path })
        };
        open().map_err(|error| error.store_error(path))
    }

    fn submit<T: Send + 'static>(
        &self,
        operation: impl Fn(&Tx) -> Result<T, SqliteError> + Send + 'static,
    ) -> Pending<T> {
        self.worker.submit(OwnershipChange::None, operation)
    }
}

impl Backend for SqliteStore {
    fn folder(&self) -> Option<&Path> {
        self.path.parent()
    }

    fn check_writable(&self) -> Pending<()> {
        // This writes the file's first page, and changes nothing.
        self.submit(|tx| {
            let version: i64 = tx.value("PRAGMA user_version", [])?.unwrap_or_default();
            tx.execute(&format!("PRAGMA user_version = {version}"), []).map(drop)
        })
    }

    fn revision(&self) -> Pending<u64> {
        self.submit(|tx| Ok(tx.value("PRAGMA data_version", [])?.map_or(0, i64::cast_unsigned)))
    }

    fn history(
        &self,
        id: &ConversationId,
        reader: Option<&str>,
        retention: Retention,
    ) -> Pending<History> {
        let id = id.clone();
        let reader = reader.map(str::to_owned);
        self.submit(move |tx| conversations::read(tx, &id, reader.as_deref(), retention))
    }

    fn turn_roles(&self, id: &ConversationId, retention: Retention) -> Pending<(u64, Vec<Role>)> {
        let id = id.clone();
        self.submit(move |tx| conversations::roles(tx, &id, retention))
    }

    fn turns(&self, range: TurnRange) -> Pending<Vec<Arc<Turn>>> {
        self.submit(move |tx| conversations::turns(tx, range))
    }

    fn add_call(&self, call: CallWrite) -> Pending<Vec<EarlierCall>> {
        self.submit(move |tx| calls::add(tx, &call))
    }

    fn calls(&self, run: &str) -> Pending<Vec<EarlierCall>> {
        let run = run.to_owned();
        self.submit(move |tx| calls::of_run(tx, &run))
    }

    fn forget(&self, filter: ConversationFilter) -> Pending<Erasure> {
        self.submit(move |tx| erasing::forget(tx, &filter))
    }

    fn hand_over(&self, filter: ConversationFilter, to: &str) -> Pending<usize> {
        let to = to.to_owned();
        self.submit(move |tx| erasing::hand_over(tx, &filter, &to))
    }

    fn write(&self, step: Option<(&str, Step)>, changes: Vec<Change>) -> Pending<()> {
        let step = step.map(|(run, step)| (run.to_owned(), step));
        let ownership = step
            .as_ref()
            .map_or(OwnershipChange::None, |(run, step)| OwnershipChange::of_step(run, step));
        self.worker.submit(ownership, move |tx| {
            step.iter().try_for_each(|(run, step)| runs::journal(tx, run, step))?;
            let writer = step.as_ref().map(|(run, _)| run.as_str());
            changes.iter().try_for_each(|change| match change {
                Change::Append(append) => conversations::append(tx, append, writer),
                Change::Delete(id) => conversations::delete(tx, id, writer),
                Change::Call(call) => calls::put(tx, call).map(drop),
                Change::Review(id, review) => calls::review(tx, id, *review),
            })
        })
    }

    fn create(&self, run: NewRun) -> Pending<Created> {
        self.submit(move |tx| runs::create(tx, &run))
    }

    fn footprint(&self, run: &str, now: Timestamp) -> Pending<Option<Footprint>> {
        let run = run.to_owned();
        self.submit(move |tx| runs::footprint(tx, &run, now))
    }

    fn claim(&self, run: &str, now: Timestamp) -> Pending<Option<Claim>> {
        let run = run.to_owned();
        self.submit(move |tx| runs::claim(tx, &run, now))
    }

    fn park(&self, run: &str, awaited: Awaited) -> Pending<()> {
        let run = run.to_owned();
        self.worker
            .submit(OwnershipChange::GiveUp(run.clone()), move |tx| runs::park(tx, &run, &awaited))
    }

    fn release_with(
        &self,
        run: &str,
        paused_for: Option<String>,
        entries: Vec<Entry>,
    ) -> Pending<()> {
        let run = run.to_owned();
        self.worker.submit(OwnershipChange::GiveUp(run.clone()), move |tx| {
            runs::release(tx, &run, paused_for.as_deref())?;
            entries::add(tx, &entries)
        })
    }

    fn finish_with(
        &self,
        report: RunReport,
        now: Timestamp,
        entries: Vec<Entry>,
    ) -> Pending<Option<String>> {
        let ownership = OwnershipChange::GiveUp(report.run_id.clone());
        self.worker.submit(ownership, move |tx| {
            let next_in_queue = runs::finish(tx, &report, now)?;
            entries::add(tx, &entries)?;
            Ok(next_in_queue)
        })
    }

    fn request_cancel(&self, run: &str) -> Pending<()> {
        let run = run.to_owned();
        self.submit(move |tx| runs::request_cancel(tx, &run))
    }

    fn run(&self, run: &str, now: Timestamp) -> Pending<Option<RunRecord>> {
        let run = run.to_owned();
        self.submit(move |tx| records::one(tx, &run, now))
    }

    fn list_runs(
        &self,
        filter: &RunFilter,
        span: Option<Span>,
        now: Timestamp,
    ) -> Pending<Page<RunRecord>> {
        let filter = filter.clone();
        self.submit(move |tx| listing::runs(tx, &filter, span.clone(), now))
    }

    fn list_inputs(
        &self,
        filter: &InputFilter,
        span: Option<Span>,
        now: Timestamp,
    ) -> Pending<Page<InputRequest>> {
        let filter = filter.clone();
        self.submit(move |tx| listing::inputs(tx, &filter, span.clone(), now))
    }

    fn start_of(&self, run: &str) -> Pending<Option<NewRun>> {
        let run = run.to_owned();
        self.submit(move |tx| runs::start_of(tx, &run))
    }

    fn run_with_key(&self, key: &str) -> Pending<Option<String>> {
        let key = key.to_owned();
        self.submit(move |tx| runs::with_key(tx, &key))
    }

    fn erase_run(&self, run: &str) -> Pending<()> {
        let run = run.to_owned();
        self.submit(move |tx| erasing::erase_if_ended(tx, &run))
    }

    fn steps(&self, run: &str) -> Pending<Vec<Step>> {
        let run = run.to_owned();
        self.submit(move |tx| records::steps(tx, &run))
    }

    fn open_input_with(&self, request: InputRequest, entries: Vec<Entry>) -> Pending<Input> {
        self.submit(move |tx| inputs::open(tx, &request, &entries))
    }

    fn input(&self, id: &str) -> Pending<Option<Input>> {
        let id = id.to_owned();
        self.submit(move |tx| inputs::find(tx, &id))
    }

    fn inputs_of(&self, run: &str) -> Pending<Vec<Input>> {
        let run = run.to_owned();
        self.submit(move |tx| inputs::of_run(tx, &run))
    }

    fn close_input_with(
        &self,
        id: &str,
        state: InputState,
        entries: Vec<Entry>,
    ) -> Pending<Option<(InputState, bool)>> {
        let id = id.to_owned();
        self.submit(move |tx| runs::close_input(tx, &id, &state, &entries))
    }

    fn open_inputs(&self, run: Option<&str>, now: Timestamp) -> Pending<Vec<InputRequest>> {
        let run = run.map(str::to_owned);
        self.submit(move |tx| inputs::list_open(tx, run.as_deref(), now))
    }

    fn entry(&self, kind: &'static str, key: &str) -> Pending<Option<Entry>> {
        let key = key.to_owned();
        self.submit(move |tx| entries::find(tx, kind, &key))
    }

    fn entries(
        &self,
        kind: &'static str,
        filter: EntryFilter,
        limit: usize,
    ) -> Pending<Vec<Entry>> {
        self.submit(move |tx| entries::list(tx, kind, &filter, limit))
    }

    fn swap(&self, swaps: Vec<Swap>) -> Pending<bool> {
        self.submit(move |tx| entries::swap(tx, &swaps))
    }

    fn signals(&self) -> Pending<Signals> {
        self.submit(records::signals)
    }

    fn claimable(&self, group: &str, now: Timestamp, limit: usize) -> Pending<Vec<String>> {
        let group = group.to_owned();
        self.submit(move |tx| records::claimable(tx, &group, now, limit))
    }

    fn prune(&self, ended_before: Timestamp, retention: Retention) -> Pending<bool> {
        self.submit(move |tx| {
            let more = conversations::expire(tx, retention)?
                | erasing::prune_runs(tx, retention.now, ended_before)?
                | tx.erase_batch("calls", STRAY_CALLS, ended_before)?
                | tx.erase_batch("inputs", "stray AND expires_at < ?", ended_before)?
                | tx.shrink()?;
            tx.truncate_wal_before_reply();
            Ok(more)
        })
    }
}
