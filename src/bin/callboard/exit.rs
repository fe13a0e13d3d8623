//! How a command ends.

use std::fmt;
use std::process::ExitCode;

use callboard::{Error, LoadError, RunStatus, SettingsError, StoreError};

use crate::signal::{self, Signal};

pub type CommandResult = Result<Exit, CliError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success,
    /// The run failed or was cancelled.
    Failure,
    /// A bad file, argument or answer.
    Usage,
    /// The run waits for a person, or is paused.
    Waiting,
    /// A signal left work to be resumed.
    Stopped(Signal),
}

impl From<RunStatus> for Exit {
    fn from(status: RunStatus) -> Self {
        match (status, signal::pending()) {
            (RunStatus::Success, _) => Self::Success,
            (RunStatus::Failure | RunStatus::Cancelled, _) => Self::Failure,
            (_, Some(signal)) => Self::Stopped(signal),
            (RunStatus::Waiting | RunStatus::Queued | RunStatus::Paused, None) => Self::Waiting,
            (_, None) => Self::Failure,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Success => 0,
            Exit::Failure => 1,
            Exit::Usage => 2,
            Exit::Waiting => 3,
            Exit::Stopped(signal) => signal.exit_code(),
        })
    }
}

/// Why a command could not do its job.
#[derive(Debug, thiserror::Error)]
pub enum CliError {
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Settings(#[from] SettingsError),
    /// The store could not be opened.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl CliError {
    pub fn usage(message: impl fmt::Display) -> Self {
        Self::Usage(message.to_string())
    }

    pub fn failed(message: impl fmt::Display) -> Self {
        Self::Failed(message.to_string())
    }

    pub fn exit(&self) -> Exit {
        match self {
            Self::Failed(_) => signal::pending().map_or(Exit::Failure, Exit::Stopped),
            _ => Exit::Usage,
        }
    }
}

impl From<Error> for CliError {
    fn from(error: Error) -> Self {
        match error {
            Error::Load(faults) => faults.into(),
            Error::Login(_) | Error::Store(_) | Error::ShutDown => Self::failed(error),
            _ => Self::usage(error),
        }
    }
}
