//! Measures Callboard beside its peers. `docs/performance.md` describes the method.

mod clients;
mod compare;
mod corpus;
mod figure;
mod meter;
mod mock;
mod process;
mod report;
#[cfg(feature = "postgres")]
mod scale;
mod shape;
mod soak;
mod tooling;
mod trial;
mod workloads;

use anyhow::{Result, anyhow};
use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(about, args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    part: Option<Part>,
    #[command(flatten)]
    comparison: compare::Options,
    /// Prints `[{workload, peer, ours, theirs, unit, ratio}]` in place of Markdown.
    #[arg(long)]
    json: bool,
    /// Runs mixed runs with failures and cancellations, and fails if anything leaks.
    #[arg(long, value_name = "RUNS", num_args = 0..=1, default_missing_value = "1000000", exclusive = true)]
    soak: Option<u64>,
    /// Measures one and two workers on this empty PostgreSQL database, and leaves its runs there.
    #[cfg(feature = "postgres")]
    #[arg(long, value_name = "URL", exclusive = true)]
    postgres: Option<String>,
}

/// The processes that a comparison is made of. Start them by hand to profile one client.
#[derive(Subcommand)]
enum Part {
    /// Serves as model and MCP server on 127.0.0.1, and prints its port.
    Mock(mock::Options),
    /// Runs one client on one workload against a running mock, and prints its figures.
    Trial(trial::Options),
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    process::allow_many_sockets()?;
    use_ring_for_tls()?;
    #[cfg(feature = "postgres")]
    if let Some(database) = &arguments.postgres {
        return scale::run(database);
    }
    match (arguments.part, arguments.soak) {
        (Some(Part::Mock(options)), _) => mock::serve(&options),
        (Some(Part::Trial(options)), _) => trial::run(options),
        (None, Some(runs)) => soak::run(runs),
        (None, None) => {
            let outcomes = compare::run(&arguments.comparison)?;
            let print = if arguments.json { report::json } else { report::markdown };
            println!("{}", print(&outcomes));
            Ok(())
        }
    }
}

/// The mock and the peers get the provider that Callboard uses.
#[expect(deprecated, reason = "ring has no post-quantum key exchange")]
fn use_ring_for_tls() -> Result<()> {
    let provider = rustls::crypto::ring::default_provider();
    provider.install_default().map_err(|_| anyhow!("rustls has a provider already"))
}
