//! Callboard as a program, with its default store: SQLite in the working folder.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::rmcp::Session;
use crate::corpus::MODEL;
use crate::figure::{Figure, Figures};
use crate::meter::{self, Operation};
use crate::process;
use crate::trial::Trial;
use crate::workloads::Job;

const FILE: &str = "bench.json";
const ROWS: &str = "rows.jsonl";

#[derive(Deserialize)]
struct Report {
    status: String,
    error: Option<String>,
    results: Vec<Value>,
}

pub async fn measure(trial: &'static Trial) -> Result<Figures> {
    fs::write(trial.folder.join(FILE), workflow(trial).to_string())?;
    match trial.workload.job {
        Job::Start => trial.measure(start(trial)).await,
        Job::Each => each(trial),
        _ => serve(trial).await,
    }
}

/// One model call. On the server it stands between two mappers.
fn workflow(trial: &Trial) -> Value {
    let ask = json!({ "nodeId": "ask", "type": "LLM_CALL", "config": {
        "provider": "openai", "model": MODEL, "baseUrl": trial.base_url(),
        "system": trial.texts.system, "prompt": "${payload.message}",
    } });
    let pick = |field: &str| {
        let mapping = json!({ field: format!("payload.{field}") });
        json!({ "nodeId": field, "type": "MAPPER", "config": { "mapping": mapping } })
    };
    match trial.workload.job {
        Job::Start | Job::Each => ask,
        _ => json!({ "nodes": [pick("message"), ask, pick("content")] }),
    }
}

fn callboard(trial: &Trial, arguments: &[&str]) -> Result<Command> {
    let mut command = Command::new(trial.program()?);
    command.current_dir(&trial.folder).args(arguments).stdin(Stdio::null());
    Ok(command)
}

/// Its stdout. The progress on its stderr is shown only if it fails.
fn run(trial: &Trial, arguments: &[&str]) -> Result<String> {
    let output = callboard(trial, arguments)?.output()?;
    ensure!(output.status.success(), "{:.2000}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn check_report(trial: &Trial, report: &[u8]) -> Result<()> {
    let Report { status, error, results } = serde_json::from_slice(report)?;
    ensure!(status == "SUCCESS", "the run is {status}: {error:?}");
    let content = results.first().and_then(|result| result["payload"]["content"].as_str());
    trial.texts.check_answer(content.context("no content")?)
}

fn start(trial: &'static Trial) -> Operation {
    Operation::new((), move |(), _| async move {
        trial.texts.check_answer(run(trial, &["run", FILE, "-m", &trial.texts.prompt])?.trim_end())
    })
}

fn each(trial: &Trial) -> Result<Figures> {
    let rows = trial.workload.count;
    let row = |number| format!("{}\n", json!({ "id": number, "message": trial.texts.prompt }));
    fs::write(trial.folder.join(ROWS), String::from_iter((0..rows).map(row)))?;

    let cpu_before = process::cpu()?;
    let start = Instant::now();
    let reports = run(trial, &["run", FILE, "--each", ROWS])?;
    let cpu = process::cpu()? - cpu_before;
    let wall = start.elapsed();
    ensure!(reports.lines().count() == rows, "not every row has a report");
    reports.lines().try_for_each(|report| check_report(trial, report.as_bytes()))?;
    Ok(Figures::from([
        (Figure::Rate, rows as f64 / wall.as_secs_f64()),
        (Figure::Cpu, cpu.as_secs_f64() * 1e6 / rows as f64),
        (Figure::PeakMemory, process::children_peak_mb()?),
    ]))
}

async fn serve(trial: &'static Trial) -> Result<Figures> {
    let command = callboard(trial, &["serve", FILE, "--listen", "127.0.0.1:0"])?;
    let mut command = tokio::process::Command::from(command);
    let mut server = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut said = BufReader::new(server.stdout.take().context("no stdout")?).lines();
    let url = loop {
        let Some(line) = said.next_line().await? else { bail!("the server did not start") };
        if let Some(url) = line.strip_prefix("listening on ") {
            break url.trim_end_matches('/').to_owned();
        }
    };
    let mut figures = match trial.workload.job {
        Job::ServeMcp => trial.measure(call_as_tool(trial, &url).await?).await?,
        Job::ServeAtRate => {
            let post = post_run(trial, &url);
            let per_second = trial.workload.count.try_into()?;
            meter::warm_up(&post, trial.workload.callers, trial.length).await?;
            meter::at_rate(&post, per_second, trial.length).await?
        }
        _ => trial.measure(post_run(trial, &url)).await?,
    };
    figures.insert(Figure::PeakMemory, process::peak_mb(server.id().context("the server ended")?)?);
    server.kill().await?;
    Ok(figures)
}

fn post_run(trial: &'static Trial, server: &str) -> Operation {
    let url = format!("{server}/v1/workflows/bench/runs");
    Operation::new((reqwest::Client::new(), url), move |(client, url), _| async move {
        let response =
            client.post(url).json(&json!({ "message": trial.texts.prompt })).send().await?;
        check_report(trial, &response.error_for_status()?.bytes().await?)
    })
}

async fn call_as_tool(trial: &'static Trial, server: &str) -> Result<Operation> {
    let url = format!("{server}/mcp");
    let sessions =
        try_join_all((0..trial.workload.callers).map(|_| Session::open(&url, 1))).await?;
    Ok(Operation::new(sessions, move |sessions, caller| async move {
        let session = &sessions[caller];
        let input = json!({ "message": trial.texts.prompt });
        let result: Value = serde_json::from_str(&session.call("bench".into(), input).await?)?;
        trial.texts.check_answer(result["content"].as_str().context("no content")?)
    }))
}
