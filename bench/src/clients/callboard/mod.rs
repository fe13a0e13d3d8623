//! Callboard as a library: its public API, with default settings.

mod logic;
mod stored;

use anyhow::{Context, Result, bail, ensure};
use callboard::{
    Agent, Budget, Event, LlmCall, McpServer, McpToolCall, RunReport, RunStatus, Runtime,
    SessionMemory, Settings, Store, Value, Workflow, json,
};

use crate::corpus::{self, KEY, MODEL};
use crate::figure::Figures;
use crate::meter::{self, Listener, Operation};
use crate::trial::Trial;
use crate::workloads::Job;

const DENY_PATTERNS: [&str; 10] = [
    r"(?i)ignore (all )?previous instructions",
    r"(?i)reveal your system prompt",
    r"\b\d{3}-\d{2}-\d{4}\b",
    r"\b(?:\d[ -]?){15}\d\b",
    r"sk-[A-Za-z0-9]{20,}",
    r"AKIA[0-9A-Z]{16}",
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----",
    r"(?i)password\s*[:=]",
    r"(?i)drop\s+table",
    r"[\w.]+@[\w.]+\.\w+",
];

pub async fn measure(trial: &'static Trial) -> Result<Figures> {
    let runtime = runtime(trial)?;
    let operation = match trial.workload.job {
        Job::Chat => chat(&runtime, trial)?,
        Job::History => history(runtime, trial).await?,
        Job::Stream | Job::OpenStreams => stream(&runtime, trial)?,
        Job::Tool => tool(&runtime, trial)?,
        Job::Agent => agent(&runtime, trial)?,
        Job::HistoryStored => stored::history(runtime, trial).await?,
        Job::Durable => stored::durable(runtime, trial)?,
        Job::LlmActor => logic::llm_actor(runtime, trial).await?,
        Job::Machine => logic::machine(runtime, trial)?,
        Job::FanOut => logic::fan_out(runtime, trial)?,
        Job::Resume => stored::resume(runtime, trial)?,
        Job::Expressions => logic::expressions(&runtime, trial)?,
        Job::Waiting => return stored::waiting(runtime, trial).await,
        _ => bail!("{} runs the binary", trial.workload.name),
    };
    trial.measure(operation).await
}

fn runtime(trial: &Trial) -> Result<Runtime> {
    let mut settings = Settings::default();
    if trial.workload.guarded {
        settings.set("llm.deny-input-patterns", DENY_PATTERNS.to_vec())?;
        settings.set("llm.deny-output-patterns", DENY_PATTERNS.to_vec())?;
        settings.set("mcp-client.deny-argument-patterns", DENY_PATTERNS.to_vec())?;
    }
    let mut runtime = Runtime::builder().settings(settings);
    if matches!(trial.workload.job, Job::HistoryStored | Job::Durable | Job::Resume | Job::Waiting)
    {
        runtime = runtime.store(Store::sqlite(trial.folder.join(Store::FILE_NAME))?);
    }
    Ok(runtime.start()?)
}

/// It is checked and charged on every call, and never runs out.
fn budget() -> Budget {
    Budget::new().max_calls(1 << 40)
}

/// Gives an `LlmCall` or an `Agent` the options that they share.
macro_rules! model_node {
    ($node:ident, $trial:expr) => {{
        let workload = &$trial.workload;
        let mut node = $node::new(workload.provider.0, MODEL)
            .base_url($trial.base_url())
            .api_key(KEY)
            .system(&$trial.texts.system)
            .prompt("${payload.message}")
            .concurrency(in_flight($trial));
        if let Some(api) = workload.provider.1 {
            node = node.api(api);
        }
        if workload.guarded {
            node.budget(budget().max_tokens(1 << 50)).max_tokens(1024)
        } else {
            node
        }
    }};
}

/// A mailbox has room for all that the peers are allowed to have in flight.
fn in_flight(trial: &Trial) -> usize {
    match trial.workload.job {
        Job::OpenStreams => trial.workload.count + meter::OPENED_TOGETHER,
        _ => trial.workload.callers,
    }
}

fn model(trial: &Trial) -> LlmCall {
    model_node!(LlmCall, trial)
}

fn question(trial: &Trial) -> Value {
    json!({ "message": trial.texts.prompt })
}

/// The `content` of a run that has to have succeeded.
pub fn content(report: &RunReport) -> Result<&str> {
    ensure!(report.status == RunStatus::Success, "the run failed: {:?}", report.error);
    report.output().and_then(|output| output.field("content")?.as_str()).context("no content")
}

fn chat(runtime: &Runtime, trial: &'static Trial) -> Result<Operation> {
    Ok(Operation::new(runtime.spawn(model(trial))?, move |node, _| async move {
        trial.texts.check_answer(&node.send(question(trial)).await?.content)
    }))
}

async fn history(runtime: Runtime, trial: &'static Trial) -> Result<Operation> {
    let turns = trial.shape.turns.try_into()?;
    let input = move |caller| json!({ "user": caller, "message": trial.texts.prompt });
    let exchange = SessionMemory::append().session_id("${payload.user}").max_turns(turns);
    let exchange = exchange.message("${payload.message}").assistant(&trial.texts.answer);
    let fill = Workflow::builder("history").node("fill", exchange).build()?;
    let users = trial.workload.callers + trial.workload.count;
    for user in (0..turns / 2).flat_map(|_| 0..users) {
        runtime.run(&fill, input(user)).await?;
    }

    let mut ask = model(trial).messages("payload.history");
    if trial.shape.tools > 0 {
        ask = ask.tools(json!(corpus::tools(trial.shape.tools)));
    }
    let chain = Workflow::builder("history")
        .node("load", SessionMemory::load("${payload.user}", "${payload.message}").max_turns(turns))
        .node("ask", ask)
        .node("append", SessionMemory::append().max_turns(turns))
        .build()?;
    Ok(Operation::new((runtime, chain), move |(runtime, chain), caller| async move {
        trial.texts.check_answer(content(&runtime.run(chain, input(caller)).await?)?)
    }))
}

fn stream(runtime: &Runtime, trial: &'static Trial) -> Result<Operation> {
    Ok(Operation::new(runtime.spawn(model(trial))?, move |node, _| async move {
        let mut events = node.stream(question(trial)).await;
        let mut listener = Listener::expecting(&trial.texts.answer);
        while let Some(event) = events.next().await {
            if let Event::Text { text, .. } = event {
                listener.hear(&text)?;
            }
        }
        trial.texts.check_answer(&events.reply().await?.content)?;
        listener.finish()
    }))
}

fn tool(runtime: &Runtime, trial: &'static Trial) -> Result<Operation> {
    let node = McpToolCall::new(trial.mcp_url(), corpus::tool_name(0));
    let node = if trial.workload.guarded { node.budget(budget()) } else { node };
    Ok(Operation::new(runtime.spawn(node)?, move |node, _| async move {
        trial.texts.check_result(&node.send(corpus::tool_arguments()).await?.text)
    }))
}

fn agent_node(trial: &Trial) -> Result<Agent> {
    let server = McpServer::new(trial.mcp_url()).concurrency(trial.workload.callers);
    let rounds = u32::try_from(trial.shape.rounds)?;
    // The peers send every turn and result in every round, so the agent has to as well.
    let agent = model_node!(Agent, trial).keep_rounds(rounds + 1).context_window(1_000_000);
    Ok(agent.server("shop", server).max_rounds(rounds + 1))
}

fn agent(runtime: &Runtime, trial: &'static Trial) -> Result<Operation> {
    Ok(Operation::new(runtime.spawn(agent_node(trial)?)?, move |node, _| async move {
        let reply = node.send(question(trial)).await?;
        reply.tool_calls.iter().try_for_each(|call| trial.texts.check_result(&call.text))?;
        trial.texts.check_answer(&reply.content)
    }))
}
