//! Runs each workload for every client in turn, and takes medians.

use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};

use crate::figure::{Figure, Figures, percentile};
use crate::mock::Mock;
use crate::tooling;
use crate::workloads::{self, Client, Job, Workload};

/// LangGraph is bound by its one core long before this, and 64 runs would take half of `--quick`.
const QUICK_LANGGRAPH_CALLERS: usize = 8;

#[derive(clap::Args)]
pub struct Options {
    /// Runs only the workloads with a peer, briefly and at their usual size: under a minute.
    #[arg(long)]
    quick: bool,
    /// Runs only these workloads.
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = Workload::named)]
    only: Vec<Workload>,
    /// How many trials each client gets. By default 7, or 3 of a slow workload; with --quick 3 or 1.
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    trials: Option<u32>,
    /// Leaves out the trials at ten times the size.
    #[arg(long)]
    usual_size: bool,
}

/// One figure of one workload, as medians.
pub struct Outcome {
    pub workload: Workload,
    pub figure: Figure,
    pub ours: f64,
    pub inside_actix: Option<f64>,
    pub tenfold: Option<f64>,
    /// In the order of the workload's peers.
    pub theirs: Vec<f64>,
}

struct Entrant {
    client: Client,
    tenfold: bool,
    program: Option<PathBuf>,
    trials: Vec<Figures>,
}

pub fn run(options: &Options) -> Result<Vec<Outcome>> {
    let by_default = workloads::ALL.iter().filter(|w| !(options.quick && w.peers.is_empty()));
    let chosen: Vec<_> =
        if options.only.is_empty() { by_default.collect() } else { options.only.iter().collect() };
    // All building and installing comes first, so that a missing tool is reported at once.
    let entrants: Vec<_> = chosen.iter().map(|w| options.entrants(w)).collect::<Result<_>>()?;
    let mut outcomes = Vec::new();
    for (workload, mut entrants) in chosen.into_iter().zip(entrants) {
        let start = Instant::now();
        let mock = Mock::start()?;
        for _ in 0..options.trials(workload) {
            for entrant in &mut entrants {
                let figures = options.trial(workload, entrant, &mock);
                let name = || format!("{} on {}", entrant.client, workload.name);
                entrant.trials.push(figures.with_context(name)?);
            }
        }
        eprintln!("{} took {:.1?}", workload.name, start.elapsed());
        for &figure in workload.figures {
            outcomes.push(outcome(workload, figure, &entrants).context("a figure is missing")?);
        }
    }
    Ok(outcomes)
}

impl Options {
    fn entrants(&self, workload: &Workload) -> Result<Vec<Entrant>> {
        let mut entrants = vec![(Client::Callboard, false)];
        entrants.extend(workload.peers.iter().map(|&(peer, _)| (peer, false)));
        let takes_too_long = workload.job == Job::Waiting || (self.quick && workload.slow);
        if workload.job.is_embedded() && !takes_too_long {
            entrants.push((Client::InsideActix, false));
        }
        if workload.grow.is_some() && !self.quick && !self.usual_size {
            entrants.push((Client::Callboard, true));
        }
        let prepare = |(client, tenfold)| {
            let program = tooling::program_for(workload.job, client)?;
            Ok(Entrant { client, tenfold, program, trials: Vec::new() })
        };
        entrants.into_iter().map(prepare).collect()
    }

    fn trials(&self, workload: &Workload) -> u32 {
        self.trials.unwrap_or(match (self.quick, workload.slow) {
            _ if workload.job == Job::Waiting => 1,
            (true, true) => 1,
            (true, false) | (false, true) => 3,
            (false, false) => 7,
        })
    }

    fn milliseconds(&self, workload: &Workload) -> u32 {
        match (self.quick, workload.slow) {
            (true, false) => 100,
            (false, false) => 250,
            (true, true) => 400,
            (false, true) if workload.figures.contains(&Figure::P99) => 2000,
            (false, true) => 1000,
        }
    }

    fn trial(&self, workload: &Workload, entrant: &Entrant, mock: &Mock) -> Result<Figures> {
        let mut trial = Command::new(std::env::current_exe()?);
        // No proxy, tracing or key of the user's reaches a client.
        trial.env_clear().env("SSL_CERT_FILE", mock.certificate());
        trial.args(["trial", workload.name, &entrant.client.to_string()]);
        trial.arg(format!("--port={}", mock.port));
        trial.arg(format!("--milliseconds={}", self.milliseconds(workload)));
        trial.args(entrant.tenfold.then_some("--tenfold"));
        if let Some(program) = &entrant.program {
            trial.arg("--program").arg(program);
        }
        if self.quick && entrant.client == Client::Langgraph {
            trial.arg(format!("--callers={}", workload.callers.min(QUICK_LANGGRAPH_CALLERS)));
        }
        Ok(serde_json::from_str(&tooling::output(&mut trial)?)?)
    }
}

fn outcome(workload: &Workload, figure: Figure, entrants: &[Entrant]) -> Option<Outcome> {
    let median = |client, tenfold| {
        let entrant = entrants.iter().find(|e| (e.client, e.tenfold) == (client, tenfold))?;
        let values = entrant.trials.iter().map(|figures| figures.get(&figure).copied());
        percentile(&mut values.collect::<Option<Vec<_>>>()?, 0.5)
    };
    Some(Outcome {
        workload: *workload,
        figure,
        ours: median(Client::Callboard, false)?,
        inside_actix: median(Client::InsideActix, false),
        tenfold: median(Client::Callboard, true),
        theirs: workload
            .peers
            .iter()
            .map(|&(peer, _)| median(peer, false))
            .collect::<Option<_>>()?,
    })
}
