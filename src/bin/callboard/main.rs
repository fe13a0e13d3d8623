//! The `callboard` command. It uses the library's public API only.

mod args;
mod attach;
mod batch;
mod commands;
mod console;
mod conversation;
mod dotenv;
mod encoding;
mod exit;
mod follow;
mod format;
mod input;
mod listing;
#[cfg(feature = "server")]
mod serve;
mod session;
mod setup;
mod signal;

use std::process::ExitCode;

use self::args::Cli;
use self::exit::{CliError, Exit};

fn main() -> ExitCode {
    // Load `.env` first: changing the environment is sound only before there are threads, and some
    // flags take their defaults from it.
    let environment = dotenv::load();
    let cli = Cli::read();
    console::take_over_logging(cli.command.log_filter());
    #[cfg(unix)]
    raise_limit_on_open_files();
    let exit = actix_rt::System::new().block_on(async {
        let exit = commands::execute(cli, environment).await.unwrap_or_else(report);
        let Err(error) = console::finish().await else { return exit };
        report(CliError::failed(format_args!("cannot write to stdout: {error}")));
        let _ = console::finish().await;
        Exit::Failure
    });
    exit.into()
}

/// Each connection takes a descriptor, and the usual soft limit is 1,024 or less.
#[cfg(unix)]
fn raise_limit_on_open_files() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    /// Servers inherit the limit, and some programs close every possible descriptor as they start.
    const ENOUGH: u64 = 65_536;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = maximum.map_or(ENOUGH, |maximum| maximum.min(ENOUGH));
    if current.is_some_and(|current| current < raised)
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(raised), maximum })
    {
        log::debug!("the limit on open files cannot be raised: {error}");
    }
}

fn report(error: CliError) -> Exit {
    for line in error.to_string().lines() {
        console::note(format_args!("error: {line}"));
    }
    error.exit()
}
