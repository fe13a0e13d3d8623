//! LangGraph. The scripts in `bench/langgraph` measure themselves as `meter` does.

use std::process::Command;

use anyhow::{Result, bail};
use serde_json::json;

use crate::corpus::{self, KEY, MODEL};
use crate::figure::Figures;
use crate::meter::{Length, Operation};
use crate::tooling;
use crate::trial::Trial;

fn command(script: &str, trial: &Trial) -> Result<Command> {
    let Length::Time(time) = trial.length else { bail!("LangGraph runs for --milliseconds only") };
    let task = json!({
        "model": MODEL, "key": KEY, "baseUrl": trial.base_url(), "mcpUrl": trial.mcp_url(),
        "texts": trial.texts, "turns": trial.shape.turns, "rounds": trial.shape.rounds,
        "tools": corpus::tools(trial.shape.tools),
        "callers": trial.workload.callers, "seconds": time.as_secs_f64(), "folder": trial.folder,
    });
    let mut python = Command::new(trial.program()?);
    python.arg(tooling::in_package("langgraph").join(script)).arg(task.to_string());
    Ok(python)
}

pub fn measure(script: &str, trial: &Trial) -> Result<Figures> {
    Ok(serde_json::from_str(&tooling::output(&mut command(script, trial)?)?)?)
}

pub fn start(trial: &'static Trial) -> Result<Operation> {
    Ok(Operation::new((), move |(), _| async move {
        trial.texts.check_answer(tooling::output(&mut command("start.py", trial)?)?.trim_end())
    }))
}
