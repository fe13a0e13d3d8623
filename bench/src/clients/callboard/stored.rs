//! The workloads whose runs are kept in SQLite.

use anyhow::{Context, Result, ensure};
use callboard::{NodeSpec, Responder, RunStatus, Runtime, Workflow, json};

use super::{agent_node, content, model, question};
use crate::figure::{Figure, Figures};
use crate::meter::{self, Length, Operation};
use crate::process;
use crate::trial::Trial;

pub fn durable(runtime: Runtime, trial: &'static Trial) -> Result<Operation> {
    let workflow = Workflow::builder("durable").node("agent", agent_node(trial)?).build()?;
    runtime.prepare(&workflow)?;
    Ok(Operation::new((runtime, workflow), move |(runtime, workflow), _| async move {
        trial.texts.check_answer(content(&runtime.run(workflow, question(trial)).await?)?)
    }))
}

/// An agent with memory. Each conversation starts full, from the `messages` of its first run.
pub async fn history(runtime: Runtime, trial: &'static Trial) -> Result<Operation> {
    let turns = trial.shape.turns;
    let agent = agent_node(trial)?.memory("${payload.user}").max_turns(turns.try_into()?);
    let workflow = Workflow::builder("history").node("agent", agent.max_rounds(2)).build()?;
    runtime.prepare(&workflow)?;
    let input = move |caller| json!({ "user": caller, "message": trial.texts.prompt });
    let exchange = [
        json!({ "role": "user", "content": trial.texts.prompt }),
        json!({ "role": "assistant", "content": trial.texts.answer }),
    ];
    for caller in 0..trial.workload.callers {
        let mut first = input(caller);
        first["messages"] = exchange.iter().cycle().take(turns).cloned().collect();
        content(&runtime.run(&workflow, first).await?)?;
    }
    Ok(Operation::new((runtime, workflow), move |(runtime, workflow), caller| async move {
        trial.texts.check_answer(content(&runtime.run(workflow, input(caller)).await?)?)
    }))
}

/// Leaves runs waiting for a person, in SQLite.
pub async fn waiting(runtime: Runtime, trial: &'static Trial) -> Result<Figures> {
    let ask = NodeSpec::new("ASK_INPUT").option("prompt", "${payload.message}");
    let workflow = Workflow::builder("waiting").node("ask", ask).build()?;
    runtime.prepare(&workflow)?;
    let idle = process::resident_mb()?;
    let leave =
        Operation::new((runtime.clone(), workflow), move |(runtime, workflow), _| async move {
            let mut run = runtime.start(workflow, question(trial)).await?;
            let report = run.settle().await;
            ensure!(
                report.status == RunStatus::Waiting,
                "the run does not wait: {:?}",
                report.error
            );
            run.detach();
            Ok(())
        });
    let runs = Length::Operations(trial.workload.count as u64);
    let mut figures = meter::repeat(&leave, trial.workload.callers, runs).await?;
    runtime.idle().await;
    figures.insert(Figure::MemoryAboveIdle, process::resident_mb()? - idle);
    Ok(figures)
}

/// A run makes many model calls and then waits, so that the answer has a long journal to replay.
pub fn resume(runtime: Runtime, trial: &'static Trial) -> Result<Operation> {
    let workflow = Workflow::builder("resume")
        .node("split", NodeSpec::new("SPLITTER"))
        .node("ask", model(trial))
        .node("gather", NodeSpec::new("AGGREGATE"))
        .node("confirm", NodeSpec::new("ASK_INPUT").option("prompt", "Send them?"))
        .build()?;
    runtime.prepare(&workflow)?;
    let calls = trial.workload.count;
    Ok(Operation::new((runtime, workflow), move |(runtime, workflow), _| async move {
        let mut run = runtime.start(workflow, json!(vec![question(trial); calls])).await?;
        let asked = run.settle().await.inputs.pop().context("the run does not wait")?;
        run.detach();
        let resumed = runtime.answer(&asked.id, "approve", &Responder::new("bench")).await?;
        let report = resumed.context("the run is gone")?.finish().await;
        let answers = report.output().and_then(|output| output.field("items")?.as_array());
        let answers = answers.with_context(|| format!("no answers: {:?}", report.error))?;
        ensure!(answers.len() == calls && report.usage.calls == calls as u64, "wrong count");
        let check = |answer: &callboard::Value| answer["content"] == trial.texts.answer;
        ensure!(answers.iter().all(check), "wrong answer");
        Ok(())
    }))
}
