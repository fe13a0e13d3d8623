//! One command's runtime, from its start to an orderly end.

use std::pin::pin;
use std::time::Duration;

use callboard::{Listen, Runtime, RuntimeBuilder};
use tokio::time::timeout;

use crate::exit::{CliError, CommandResult};
use crate::setup::Setup;
use crate::{console, signal};

/// Keeps a server that shares the store from picking up what was interrupted here.
const GROUP: &str = "cli";
/// A wait that is longer than this gets an explanation.
const NOTICEABLE: Duration = Duration::from_secs(1);

pub struct Session<'a> {
    pub setup: &'a Setup,
    pub runtime: Runtime,
    /// Whether its runs outlive the process.
    pub durable: bool,
}

impl<'a> Session<'a> {
    /// For starting runs.
    pub fn with_store(setup: &'a Setup) -> Result<Self, CliError> {
        Self::start(setup, setup.builder()?, setup.has_shared_store())
    }

    /// For runs that are stored already. It prunes nothing, and a store that is missing is not made.
    pub fn with_existing_store(setup: &'a Setup) -> Result<Self, CliError> {
        let Some(file) = setup.missing_store() else {
            return Self::start(setup, setup.builder()?.prune(false), setup.has_shared_store());
        };
        console::note(format_args!("There is no store at {} yet.", file.display()));
        Self::stateless(setup)
    }

    /// For runs that are not stored, but use the store's logins.
    pub fn with_logins(setup: &'a Setup) -> Result<Self, CliError> {
        let opened = if setup.missing_store().is_none() { setup.open_store() } else { Ok(None) };
        // Most servers need no login.
        let store = opened.inspect_err(|why| log::warn!("no login is used: {why}")).ok().flatten();
        let builder =
            store.into_iter().fold(setup.stateless_builder(), RuntimeBuilder::login_store);
        Self::start(setup, builder, false)
    }

    pub fn stateless(setup: &'a Setup) -> Result<Self, CliError> {
        Self::start(setup, setup.stateless_builder(), false)
    }

    fn start(setup: &'a Setup, builder: RuntimeBuilder, durable: bool) -> Result<Self, CliError> {
        let runtime = builder.group(GROUP).resume_unfinished(false).start()?;
        Ok(Self { setup, runtime, durable })
    }

    /// Does `job`, and then shuts down. A signal shuts down at once, which suspends stored runs and
    /// ends their streams, so that `job` can still say where they stand.
    pub async fn run(&self, job: impl Future<Output = CommandResult>) -> CommandResult {
        signal::listen()?;
        let mut work = pin!(async {
            let outcome = job.await;
            self.let_queued_runs_go_on().await;
            outcome
        });
        let done = tokio::select! {
            outcome = &mut work => Some(outcome),
            () = signal::received() => None,
        };
        match done {
            Some(outcome) => {
                self.runtime.shutdown().await;
                outcome
            }
            None => tokio::join!(biased; self.runtime.shutdown(), work).1,
        }
    }

    /// Which events to ask for. With `--json` no text is shown as it arrives, so models need not
    /// stream.
    pub fn listen(&self) -> Listen {
        if self.setup.args.json { Listen::Events } else { Listen::Stream }
    }

    /// Waits for the runs that this process took over. When a `queueBy` run ends, its process
    /// starts the next run in that queue.
    async fn let_queued_runs_go_on(&self) {
        if self.durable && timeout(NOTICEABLE, self.runtime.idle()).await.is_err() {
            console::note("Going on with the runs that were queued behind this one.");
            self.runtime.idle().await;
        }
    }
}
