//! What every store has to do.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::{Relay, Turns};
use crate::failure::{Failure, FailureKind};
use crate::llm::Turn;
use crate::message::Payload;
use crate::policy::input::{Answered, InputRequest};
use crate::report::{RunRecord, RunReport, RunStatus, Step};
use crate::timestamp::Timestamp;

/// How many runs, questions or conversations one [`Backend::prune`] need erase.
pub(crate) const PRUNE_BATCH: usize = 256;

/// The result of an operation that is already under way.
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
pub(crate) trait Backend: Send + Sync {
    /// The folder that holds the data, if there is one.
    fn folder(&self) -> Option<&Path>;

    /// How to hear from the other processes, if the store can pass messages between them.
    fn relay(&self) -> Option<&dyn Relay> {
        None
    }

    /// A conversation's turns, and after them the [stand-ins](Change::StandIn) of the runs that
    /// nobody drives. Reading counts as using it; one past its `ttl` is erased.
    fn history(&self, conversation: &str, retention: Retention) -> Pending<Turns>;

    /// Journals a step of an owned run and changes a conversation, together; either may be absent.
    ///
    /// A step replaces an earlier one with its key, in that one's place. Once a write for a run has
    /// failed with [`StoreError::Storage`], so does every later write, park and finish for it until
    /// it is claimed anew. A step that has no outcome fails with [`StoreError::Cancelled`] once
    /// cancelling has been requested.
    fn write(&self, step: Option<(&str, Step)>, change: Option<Change>) -> Pending<()>;

    /// Adds a run: owned and `RUNNING`, or `QUEUED` behind an unfinished one with its queue key.
    fn create(&self, run: NewRun) -> Pending<Created>;

    /// Takes a run over if it has no live owner and can go on: it is `RUNNING`, or first in its
    /// queue, or `WAITING` with a question decided or past its deadline.
    fn claim(&self, run: &str, now: Timestamp) -> Pending<Option<Claim>>;

    /// Gives up an owned run as `WAITING` on `inputs`. If one of them is no longer open, or
    /// cancelling has been requested, it is ready to be claimed at once.
    fn park(&self, run: &str, inputs: Vec<String>) -> Pending<()>;

    /// Gives up an owned run as it is.
    fn release(&self, run: &str) -> Pending<()>;

    /// Ends an owned run, withdraws its open questions, and names the next run in its queue.
    fn finish(&self, report: RunReport, now: Timestamp) -> Pending<Option<String>>;

    /// Asks for an unfinished run to be cancelled. That makes it ready to be claimed, whatever it
    /// waits for, and withdraws its open questions. Whoever owns it then ends it.
    fn request_cancel(&self, run: &str) -> Pending<()>;

    /// A run, with its open questions and, until it ends, the sum of its steps' usage. One that
    /// was parked and is ready to be claimed waits no longer, so it shows as `RUNNING`.
    fn run(&self, run: &str, now: Timestamp) -> Pending<Option<RunRecord>>;

    /// The runs that pass `filter`, newest first.
    fn runs(&self, filter: RunFilter, now: Timestamp) -> Pending<Vec<RunRecord>>;

    /// A run's steps, in the order in which they were first written.
    fn steps(&self, run: &str) -> Pending<Vec<Step>>;

    /// Adds a question as open, unless one with its id is there. Gives what is stored. One that is
    /// of no stored run counts as withdrawn once this handle has gone.
    fn open_input(&self, request: InputRequest) -> Pending<Input>;

    fn input(&self, id: &str) -> Pending<Option<Input>>;

    /// Closes an open question. Gives the question's state and whether this call set it.
    fn close_input(&self, id: &str, state: InputState) -> Pending<Option<(InputState, bool)>>;

    /// The questions that are open and within their deadlines, oldest first.
    fn open_inputs(&self, run: Option<&str>, now: Timestamp) -> Pending<Vec<InputRequest>>;

    /// Adds `cost` to what an allowance has spent, and sets its limit if `max_cost` is given. One
    /// that is new has a limit of zero. Allowances are never pruned.
    fn charge(&self, allowance: &str, cost: f64, max_cost: Option<f64>) -> Pending<Balance>;

    /// What other processes have done to the runs that this handle owns. May repeat itself.
    fn signals(&self) -> Pending<Signals>;

    /// Up to `limit` runs of `group` that [`Backend::claim`] would take, oldest first; but those
    /// that only a deadline has made ready come last, by deadline.
    fn claimable(&self, group: &str, now: Timestamp, limit: usize) -> Pending<Vec<String>>;

    /// Erases conversations past their `ttl`, and runs that ended before `ended_before` with their
    /// steps, their questions and the definitions that no run needs any more. So as not to hold up
    /// other work, it may stop after [`PRUNE_BATCH`] of a kind, and then gives `true`.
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

/// How long and how many conversations are kept.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Retention {
    pub now: Timestamp,
    /// Counted from the last read or write.
    pub ttl: Option<Duration>,
    /// The least recently used leave first. Unset, only a store in memory has a bound.
    pub max_conversations: Option<usize>,
}

pub(crate) enum Change {
    /// Drops the stand-ins that it `replaces`, and makes turns of those whose runs have ended. Then
    /// it adds its own, and applies [`trim`](super::trim).
    Append {
        conversation: String,
        turns: Vec<Arc<Turn>>,
        replaces: Vec<String>,
        max_turns: usize,
        retention: Retention,
    },
    /// Turns that stand in for those which `run` is going to append, in case it is stopped first.
    /// It replaces an earlier one with its `id`.
    StandIn {
        conversation: String,
        turns: Vec<Arc<Turn>>,
        id: String,
        run: String,
        retention: Retention,
    },
    Erase {
        conversation: String,
    },
}

/// A workflow as text. Many runs share one, and a store keeps it once.
#[derive(Debug, PartialEq)]
pub(crate) struct Definition {
    pub id: String,
    pub text: String,
}

#[derive(Clone, Debug)]
pub(crate) struct NewRun {
    pub id: String,
    pub workflow_id: String,
    pub definition: Arc<Definition>,
    pub input: Payload,
    /// The rest of what resuming needs. The store does not look inside.
    pub setup: String,
    /// Which processes pick the run up unasked.
    pub group: String,
    pub tag: Option<String>,
    /// Unique among the stored runs.
    pub idempotency_key: Option<String>,
    pub queue_key: Option<String>,
    pub started_at: Timestamp,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Created {
    Owned,
    Queued,
    /// Nothing was added: this run has the idempotency key.
    Existing(String),
}

pub(crate) enum Claim {
    /// It is now owned and `RUNNING`.
    Taken { run: Box<NewRun>, steps: Vec<Step>, cancel_requested: bool },
    /// It has an owner, or the first run in its queue has one.
    Busy,
    /// It is queued, and the first run in its queue is this one: `QUEUED` or `WAITING`, and ready.
    Behind(String),
    /// It has ended, waits for a person, or is queued behind a run that waits or was interrupted.
    Resting,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "UPPERCASE")]
pub(crate) enum InputState {
    Open,
    Answered(Answered),
    Expired,
    Withdrawn,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Input {
    pub request: InputRequest,
    pub state: InputState,
}

/// Where an allowance stands.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Balance {
    pub max_cost: f64,
    pub spent: f64,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Signals {
    /// Runs to cancel.
    pub cancel: Vec<String>,
    /// Questions that have been answered, by id.
    pub answered: Vec<(String, InputState)>,
}

/// Picks stored runs. The default picks them all.
#[derive(Clone, Debug, Default)]
pub struct RunFilter {
    pub(crate) status: Option<RunStatus>,
    pub(crate) tag: Option<String>,
    pub(crate) limit: Option<usize>,
}

impl RunFilter {
    /// Only runs with this status.
    pub fn status(mut self, status: RunStatus) -> Self {
        self.status = Some(status);
        self
    }

    /// Only runs that were started with this tag.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tag = Some(tag.into());
        self
    }

    /// Only the newest `limit`.
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = Some(limit);
        self
    }
}
