//! Each client's way of doing each job.

mod async_openai;
mod binary;
pub mod callboard;
mod langgraph;
mod rig;
mod rmcp;
mod socket;

use anyhow::{Result, bail};

use crate::figure::Figures;
use crate::trial::Trial;
use crate::workloads::{Client, Job};

pub async fn measure(client: Client, trial: &'static Trial) -> Result<Figures> {
    let job = trial.workload.job;
    let operation = match (client, job) {
        (Client::Callboard, _) if !job.is_embedded() => return binary::measure(trial).await,
        (Client::Callboard | Client::InsideActix, _) => return callboard::measure(trial).await,
        (Client::Langgraph, Job::Start) => langgraph::start(trial)?,
        (Client::Langgraph, Job::History) => return langgraph::measure("graph.py", trial),
        (Client::Langgraph, Job::HistoryStored) => {
            return langgraph::measure("history_stored.py", trial);
        }
        (Client::Langgraph, Job::Durable) => return langgraph::measure("durable.py", trial),
        (Client::AsyncOpenai, Job::Chat) => async_openai::chat(trial),
        (Client::AsyncOpenai, Job::History) => async_openai::history(trial),
        (Client::AsyncOpenai, Job::Stream | Job::OpenStreams) => async_openai::stream(trial),
        (Client::AsyncOpenai, Job::Agent) => async_openai::agent(trial).await?,
        (Client::Rig, Job::Chat) => rig::chat(trial),
        (Client::Rig, Job::History) => rig::history(trial)?,
        (Client::Rig, Job::Stream | Job::OpenStreams) => rig::stream(trial),
        (Client::Rig, Job::Agent) => rig::agent(trial).await?,
        (Client::Rmcp, Job::Tool) => rmcp::tool(trial).await?,
        (Client::Socket, Job::Stream) => socket::stream(trial).await?,
        _ => bail!("{client} does not run {}", trial.workload.name),
    };
    trial.measure(operation).await
}
