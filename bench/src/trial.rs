//! One client on one workload, in a process of its own.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::clients;
use crate::corpus::Texts;
use crate::figure::Figures;
use crate::meter::{self, Length, Operation};
use crate::shape::Shape;
use crate::tooling;
use crate::workloads::{Client, Job, Workload};

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_parser = Workload::named)]
    workload: Workload,
    client: Client,
    /// The mock's port.
    #[arg(long)]
    port: u16,
    /// Measures this many operations.
    #[arg(long, conflicts_with = "milliseconds")]
    operations: Option<u64>,
    /// Measures for this long.
    #[arg(long, default_value_t = 1000)]
    milliseconds: u64,
    /// Runs the workload at ten times its size.
    #[arg(long)]
    tenfold: bool,
    /// How many operations are in flight, in place of the workload's own number.
    #[arg(long)]
    callers: Option<usize>,
    /// The `callboard` binary or the Python to run. Prepared under bench/target by default.
    #[arg(long)]
    program: Option<PathBuf>,
}

/// All that a client needs to know.
pub struct Trial {
    pub workload: Workload,
    pub shape: Shape,
    pub texts: Texts,
    pub length: Length,
    pub port: u16,
    program: Option<PathBuf>,
    /// For stores and workflow files.
    pub folder: PathBuf,
}

impl Trial {
    /// The part of the mock's URLs that comes before a provider's own path.
    pub fn base_url(&self) -> String {
        let scheme = if self.workload.tls { "https" } else { "http" };
        format!("{scheme}://127.0.0.1:{}/{}", self.port, self.shape.to_segment())
    }

    pub fn mcp_url(&self) -> String {
        format!("{}/mcp", self.base_url())
    }

    pub fn program(&self) -> Result<&PathBuf> {
        self.program.as_ref().context("this client has no program")
    }

    pub async fn measure(&self, operation: Operation) -> Result<Figures> {
        match self.workload.job {
            Job::OpenStreams => meter::hold_open(&operation, self.workload.count).await,
            _ => meter::repeat(&operation, self.workload.callers, self.length).await,
        }
    }
}

pub fn run(options: Options) -> Result<()> {
    let Options { mut workload, client, port, .. } = options;
    if options.tenfold {
        workload.grow.context("this workload has one size")?(&mut workload);
    }
    workload.callers = options.callers.unwrap_or(workload.callers);
    let time = Length::Time(Duration::from_millis(options.milliseconds));
    let program = match options.program {
        None => tooling::program_for(workload.job, client)?,
        given => given,
    };
    let folder = tooling::scratch_folder()?;
    let trial = Box::leak(Box::new(Trial {
        workload,
        shape: workload.shape,
        texts: Texts::of(workload.shape),
        length: options.operations.map_or(time, Length::Operations),
        port,
        program,
        folder: folder.path().into(),
    }));

    let measuring = clients::measure(client, trial);
    let figures = match client {
        Client::InsideActix => actix_rt::System::new().block_on(measuring),
        _ => {
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(measuring)
        }
    };
    println!("{}", serde_json::to_string(&figures?)?);
    Ok(())
}
