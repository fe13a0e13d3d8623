//! Errors of loading workflows and of using the runtime.

use std::fmt;

use crate::policy::input::AnswerError;
use crate::store::StoreError;
use crate::workflow::Fault;

/// Something the runtime could not do. A run that fails is not an `Error`: its report says so.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A workflow, node or script has mistakes.
    #[error(transparent)]
    Load(#[from] LoadError),
    /// A run's input cannot be used.
    #[error("{0}")]
    Input(String),
    /// An answer was not taken.
    #[error(transparent)]
    Answer(#[from] AnswerError),
    /// The workflow of this id needs [`Runtime::prepare`](crate::Runtime::prepare) first.
    #[error("{}", unprepared(.0))]
    Unprepared(String),
    /// The run of this id has the idempotency key, and another workflow, input or caller.
    #[error("the idempotency key belongs to run {0}, which was started with something else")]
    KeyReused(String),
    /// No run has this id.
    #[error("there is no run '{0}'")]
    UnknownRun(String),
    /// The run cannot be retried.
    #[error("run {run} cannot be retried: {why}")]
    NotRetryable {
        /// Its id.
        run: String,
        /// What stands in the way.
        why: &'static str,
    },
    /// The run with this id was forgotten, and has no journal left to replay.
    #[error("run {0} was forgotten, so nothing tells what it has done")]
    Forgotten(String),
    /// No conversation passes the filter.
    #[error("there is no such conversation")]
    UnknownConversation,
    /// A login to an MCP server failed.
    #[error("{0}")]
    Login(String),
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The runtime could not start.
    #[error("{0}")]
    Start(String),
    /// The runtime has shut down.
    #[error("the runtime has shut down")]
    ShutDown,
}

impl Error {
    /// The HTTP status that suits it, for a service whose request has led to it.
    pub fn http_status(&self) -> u16 {
        match self {
            Self::Answer(AnswerError::NotAllowed { .. }) => 403,
            Self::UnknownRun(_)
            | Self::UnknownConversation
            | Self::Answer(AnswerError::Unknown(_)) => 404,
            Self::Answer(AnswerError::Closed(_)) | Self::NotRetryable { .. } => 409,
            Self::Answer(_) | Self::Input(_) | Self::KeyReused(_) => 422,
            Self::Store(_) | Self::ShutDown => 503,
            _ => 500,
        }
    }
}

pub(crate) fn unprepared(workflow: &str) -> String {
    format!(
        "workflow '{workflow}' holds a key or a custom node, which no store can keep: give it to \
         Runtime::prepare at start-up, so that its runs can be resumed"
    )
}

/// Every mistake found in a workflow, node or script. It prints one to a line.
#[derive(Clone, Debug, PartialEq)]
pub struct LoadError(Vec<Fault>);

impl LoadError {
    /// The mistakes, in the order of their lines.
    pub fn faults(&self) -> &[Fault] {
        &self.0
    }

    pub(crate) fn check(mut faults: Vec<Fault>) -> Result<(), Self> {
        faults.sort_by_key(|fault| fault.line);
        faults.dedup();
        if faults.is_empty() { Ok(()) } else { Err(Self(faults)) }
    }
}

impl From<Fault> for LoadError {
    fn from(fault: Fault) -> Self {
        Self(vec![fault])
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(Fault::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for LoadError {}
