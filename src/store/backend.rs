//! What every store has to do.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::{
    Append, CallWrite, ConversationFilter, ConversationId, Entry, EntryFilter, History,
    InputFilter, Page, Relay, Retention, RunFilter, Span, Swap,
};
use crate::failure::{Failure, FailureKind};
use crate::llm::{Role, Turn};
use crate::message::Payload;
use crate::policy::calls::{EarlierCall, Review};
use crate::policy::input::{Answered, InputRequest};
use crate::report::{RunRecord, RunReport, Step, TurnRange};
use crate::timestamp::Timestamp;

/// The most runs, questions or conversations that one call of [`Backend::prune`] has to erase.
pub(crate) const PRUNE_BATCH: usize = 256;

/// The most equal calls, and the most calls with one `once` key, that [`Backend::add_call`] returns.
pub(super) const MOST_EARLIER_CALLS: usize = 10;

/// The result of an operation that has already started. Dropping it does not cancel the operation.
pub(crate) type Pending<T> = BoxFuture<'static, Result<T, StoreError>>;

/// A store, as one process sees it.
///
/// Operations take effect in the order of the calls, whether or not their results are awaited.
/// Each is atomic, and durable by the time its result is there. None blocks the caller.
///
/// A run has at most one *owner*: the store handle that created or claimed it, until that handle
/// parks, releases or finishes it, or its process dies. A park, release or finish that cannot be
/// written still ends the ownership: at once as this handle sees it, and for others as soon as the
/// store can be written again. The run is then as if released, and any handle may claim it.
///
/// A conversation *ends* when it is deleted, when its `ttl` passes, or when it is the least recently
/// used of too many. Its turns then leave it, and it can begin again. A stored run *belongs* to each
/// conversation that it has used, and the turns that it has read stay for as long as the run does.
///
/// The operations that end in `_with` also add `entries`, in the same commit, if they change
/// anything. An entry whose key is taken is left out.
pub(crate) trait Backend: Send + Sync {
    /// The folder that holds the data, for a store that is kept in files.
    fn folder(&self) -> Option<&Path>;

    /// The channel to the other processes that share the store, if it can pass messages.
    fn relay(&self) -> Option<&dyn Relay> {
        None
    }

    /// Fails if nothing can be written now.
    fn check_writable(&self) -> Pending<()>;

    /// A number that changes when another process writes, for a store that has no relay to say so.
    fn revision(&self) -> Pending<u64> {
        Box::pin(std::future::ready(Ok(0)))
    }

    /// Reads a conversation for the stored run `reader`, or for no stored run. That restarts its `ttl`.
    fn history(
        &self,
        id: &ConversationId,
        reader: Option<&str>,
        retention: Retention,
    ) -> Pending<History>;

    /// The number of a conversation's first turn, and the role of each turn.
    fn turn_roles(&self, id: &ConversationId, retention: Retention) -> Pending<(u64, Vec<Role>)>;

    /// Those turns of `range` that are still stored.
    fn turns(&self, range: TurnRange) -> Pending<Vec<Arc<Turn>>>;

    /// Writes a call's record, and returns the other calls that bear on it, oldest first: the open and
    /// the latest equal ones of its conversation, and those that hold its `once` key.
    fn add_call(&self, call: CallWrite) -> Pending<Vec<EarlierCall>>;

    /// A run's calls.
    fn calls(&self, run: &str) -> Pending<Vec<EarlierCall>>;

    /// Deletes the conversations that pass `filter`. Erases the text of their calls and of their runs
    /// that have ended, which then no longer belong to any conversation.
    fn forget(&self, filter: ConversationFilter) -> Pending<Erasure>;

    /// Gives the conversations that pass `filter`, and their runs, to the caller `to`. It skips those
    /// that have ended, and those whose name `to` already uses. Returns how many it gave.
    fn hand_over(&self, filter: ConversationFilter, to: &str) -> Pending<usize>;

    /// Journals a step of an owned run and makes `changes`, atomically. The step may be absent.
    ///
    /// A step with the key of an earlier step replaces it and keeps its position. Once a write for
    /// a run has failed with [`StoreError::Storage`], so does every later write, park and finish
    /// for that run, until it is claimed again. Once cancelling has been requested, writing a step
    /// that has not ended fails with [`StoreError::Cancelled`].
    fn write(&self, step: Option<(&str, Step)>, changes: Vec<Change>) -> Pending<()>;

    /// Adds a run as owned and `RUNNING`. If an unfinished run has the same queue key, the new run
    /// is `QUEUED` behind it instead. Its [`NewRun::swaps`] are made in the same commit.
    fn create(&self, run: NewRun) -> Pending<Created>;

    /// What [`Backend::claim`] would load now. `None` if it would not take the run, or only to cancel it.
    fn footprint(&self, run: &str, now: Timestamp) -> Pending<Option<Footprint>>;

    /// Takes a run over if it has no live owner and can go on: it is `RUNNING` or `PAUSED`, or first
    /// in its queue, or `WAITING` with a question decided or past its deadline.
    fn claim(&self, run: &str, now: Timestamp) -> Pending<Option<Claim>>;

    /// Gives up an owned run as `WAITING` for `awaited`. If one of its questions is no longer open, or
    /// cancelling has been requested, it is ready to be claimed at once.
    fn park(&self, run: &str, awaited: Awaited) -> Pending<()>;

    /// Gives up an owned run so that any handle may claim it. With `paused_for`, it is `PAUSED` for that
    /// reason until then.
    fn release_with(
        &self,
        run: &str,
        paused_for: Option<String>,
        entries: Vec<Entry>,
    ) -> Pending<()>;

    /// Ends an owned run and withdraws its open questions. Returns the id of the run that is now
    /// first in its queue, if this one was first.
    fn finish_with(
        &self,
        report: RunReport,
        now: Timestamp,
        entries: Vec<Entry>,
    ) -> Pending<Option<String>>;

    /// Asks for an unfinished run to be cancelled, and withdraws its open questions. The run can
    /// then be claimed even if it was waiting or queued. Its owner is the one that ends it.
    fn request_cancel(&self, run: &str) -> Pending<()>;

    /// Returns a run with its open questions. Until the run ends, its usage is the sum over its
    /// steps. A parked run that is ready to be claimed is reported as `RUNNING`.
    fn run(&self, run: &str, now: Timestamp) -> Pending<Option<RunRecord>>;

    /// A page of the runs that pass `filter`, newest first. `span` is `None` for the first page, and
    /// then the [`Page::rest`] of the one before. The filter's limit only keeps the page small.
    fn list_runs(
        &self,
        filter: &RunFilter,
        span: Option<Span>,
        now: Timestamp,
    ) -> Pending<Page<RunRecord>>;

    /// As [`Backend::list_runs`], for the questions that are open and within their deadlines.
    fn list_inputs(
        &self,
        filter: &InputFilter,
        span: Option<Span>,
        now: Timestamp,
    ) -> Pending<Page<InputRequest>>;

    /// What a run was created with, as a claim would give it.
    fn start_of(&self, run: &str) -> Pending<Option<NewRun>>;

    /// The id of the run with this idempotency key.
    fn run_with_key(&self, key: &str) -> Pending<Option<String>>;

    /// Erases a run as [`Backend::prune`] would, if it has ended.
    fn erase_run(&self, run: &str) -> Pending<()>;

    /// A run's steps, in the order in which they were first written.
    fn steps(&self, run: &str) -> Pending<Vec<Step>>;

    /// Stores a question as open, unless its id is already stored, and returns what is stored. A
    /// question that belongs to no stored run counts as withdrawn once this handle has gone.
    fn open_input_with(&self, request: InputRequest, entries: Vec<Entry>) -> Pending<Input>;

    fn input(&self, id: &str) -> Pending<Option<Input>>;

    /// All the questions of a stored run, oldest first.
    fn inputs_of(&self, run: &str) -> Pending<Vec<Input>>;

    /// Closes a question if it is open. Returns its state, and whether this call set that state.
    fn close_input_with(
        &self,
        id: &str,
        state: InputState,
        entries: Vec<Entry>,
    ) -> Pending<Option<(InputState, bool)>>;

    /// The questions that are open and within their deadlines, oldest first.
    fn open_inputs(&self, run: Option<&str>, now: Timestamp) -> Pending<Vec<InputRequest>>;

    fn entry(&self, kind: &'static str, key: &str) -> Pending<Option<Entry>>;

    /// Up to `limit` entries of one kind.
    fn entries(&self, kind: &'static str, filter: EntryFilter, limit: usize)
    -> Pending<Vec<Entry>>;

    /// Makes all of `swaps`, which are for different entries, and returns `true`. If one of them
    /// expects another value than the stored one, it makes none.
    fn swap(&self, swaps: Vec<Swap>) -> Pending<bool>;

    /// Returns the cancel requests and answers for the runs that this handle owns, so that it
    /// learns of those that other processes wrote. The same signal may be returned again.
    fn signals(&self) -> Pending<Signals>;

    /// Returns up to `limit` runs of `group` that [`Backend::claim`] would take, oldest first. Runs
    /// that are ready only because a deadline has passed come last, ordered by deadline.
    fn claimable(&self, group: &str, now: Timestamp, limit: usize) -> Pending<Vec<String>>;

    /// Ends conversations past their `ttl`, and erases runs past their [`NewRun::retention`] with their
    /// steps, their questions, and the calls, turns and definitions that nothing else needs. What has
    /// no retention of its own goes if it ended before `ended_before`.
    ///
    /// So as not to hold up other work, it may stop after [`PRUNE_BATCH`] of one kind. It returns
    /// `true` if more may be left.
    fn prune(&self, ended_before: Timestamp, retention: Retention) -> Pending<bool>;
}

/// Why the store could not do something.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The storage is full, locked, damaged, too new or out of reach.
    #[error("{0}")]
    Storage(String),
    /// This process does not own the run.
    #[error("the run is driven by another process")]
    NotOwner,
    /// The run is being cancelled, so it may start nothing more.
    #[error("the run was cancelled")]
    Cancelled,
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::of(FailureKind::Interrupted, error)
    }
}

/// A change to a conversation or to the records of calls.
pub(crate) enum Change {
    Append(Append),
    Delete(Arc<ConversationId>),
    Call(Box<CallWrite>),
    /// Raises a call's review to this, if it is lower.
    Review(String, Review),
}

/// The result of [`Backend::forget`].
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Erasure {
    /// How many of the conversations had any text left.
    pub conversations: usize,
    /// The runs whose text was erased.
    pub runs: Vec<String>,
    /// The runs that are left as they were, since they have not ended.
    pub unfinished: Vec<String>,
}

/// A workflow as text. Many runs share one, and a store keeps it once.
#[derive(Debug, PartialEq)]
pub(crate) struct Definition {
    pub id: String,
    pub text: String,
}

/// What is stored when a run is created, and handed to whoever claims it.
#[derive(Clone, Debug)]
pub(crate) struct NewRun {
    pub id: String,
    pub workflow_id: String,
    pub definition: Arc<Definition>,
    pub input: Payload,
    /// Everything else that is needed to resume the run. It is opaque to the store.
    pub setup: String,
    /// The group of processes that resume the run automatically.
    pub group: String,
    /// Empty for the operators.
    pub caller: String,
    pub tag: Option<String>,
    /// Unique among the stored runs.
    pub idempotency_key: Option<String>,
    pub queue_key: Option<String>,
    pub started_at: Timestamp,
    /// The conversations that it belongs to from the start. A claim leaves this empty.
    pub conversations: Vec<ConversationId>,
    /// How long it is kept after it has ended. Runs from before format 5 have none, and a claim leaves
    /// this empty too.
    pub retention: Option<Duration>,
    /// The run is added only if these can be made. A claim leaves this empty too.
    pub swaps: Vec<Swap>,
}

impl NewRun {
    /// Its input's `sessionId`, by which it is found even if it uses no conversation.
    pub(super) fn session(&self) -> Option<String> {
        session_in(&self.input)
    }
}

/// The `sessionId` of a run's input.
pub(crate) fn session_in(input: &Payload) -> Option<String> {
    let id = input.field("sessionId")?;
    id.as_str().map(String::from).or_else(|| id.as_number().map(ToString::to_string))
}

/// The result of [`Backend::create`].
#[derive(Debug, PartialEq)]
pub(crate) enum Created {
    Owned,
    Queued,
    /// Nothing was added, because the run with this id has the same idempotency key.
    Existing(String),
    /// Nothing was added, because one of its swaps could not be made.
    Declined,
}

/// What a parked run waits for. Any one of them wakes it.
#[derive(Debug, Default)]
pub(crate) struct Awaited {
    /// Questions, by id.
    pub inputs: Vec<String>,
    pub until: Option<Timestamp>,
}

/// The result of [`Backend::footprint`].
#[derive(Debug, PartialEq)]
pub(crate) struct Footprint {
    pub workflow_id: String,
    pub caller: String,
    /// About how long the text of its input and its steps is.
    pub bytes: usize,
}

/// The result of [`Backend::claim`].
pub(crate) enum Claim {
    /// This handle now owns the run, and it is `RUNNING`.
    Taken { run: Box<NewRun>, steps: Vec<Step>, cancel_requested: bool },
    /// The run has a live owner, or the first run in its queue has one.
    Busy,
    /// The run is queued behind the run with this id, which is `QUEUED` or `WAITING` and can be
    /// claimed now.
    Behind(String),
    /// There is nothing to claim: the run has ended, waits for a person, or is queued behind a run
    /// that waits, is paused or was interrupted.
    NotRunnable,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "UPPERCASE")]
pub(crate) enum InputState {
    Open,
    Answered(Box<Answered>),
    Expired,
    Withdrawn,
}

/// A stored question to a person.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Input {
    pub request: InputRequest,
    pub state: InputState,
}

/// The result of [`Backend::signals`].
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Signals {
    /// Runs to cancel.
    pub cancel: Vec<String>,
    /// Questions that have been answered, by id.
    pub answered: Vec<(String, InputState)>,
}

#[cfg(test)]
impl dyn Backend + '_ {
    /// All the pages of [`Backend::list_runs`].
    pub(crate) async fn runs(
        &self,
        filter: RunFilter,
        now: Timestamp,
    ) -> Result<Vec<RunRecord>, StoreError> {
        let runs = super::listing::items(filter.limit, |span| self.list_runs(&filter, span, now));
        futures_util::TryStreamExt::try_collect(runs).await
    }
}
