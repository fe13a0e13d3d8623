//! Mixed runs that succeed, fail and are cancelled, after which nothing may be left over.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use callboard::{
    Agent, Budget, Event, LlmCall, McpServer, McpToolCall, NodeSpec, Provider, Responder, Run,
    RunStatus, Runtime, SessionMemory, Stats, Value, Workflow, json,
};

use crate::clients::callboard::content;
use crate::corpus::{self, MODEL, Texts};
use crate::meter::{self, Length, Operation};
use crate::mock::Mock;
use crate::process;
use crate::shape::{Manner, Shape};

const CALLERS: usize = 64;
const STAGES: u64 = 10;
/// More than memory keeps, so that conversations are evicted too.
const CONVERSATIONS: u64 = 50_000;
/// What the allocator may add once the first half has filled every cache.
const GROWTH_ALLOWED_MB: f64 = 4.0;
/// Idle connections stay pooled, at most one for each caller to the model and to the tools.
const SOCKETS_ALLOWED: usize = 2 * CALLERS + 16;
const SETTLING: Duration = Duration::from_secs(5);

struct Mix {
    runtime: Runtime,
    texts: Texts,
    started: AtomicU64,
    remembers: Workflow,
    calls_tool: Workflow,
    agent: Workflow,
    asks: Workflow,
    fails: Workflow,
    overspends: Workflow,
    stalls: Workflow,
}

impl Mix {
    fn new(runtime: Runtime, port: u16) -> Result<Self> {
        let url = |shape: Shape| format!("http://127.0.0.1:{port}/{}", shape.to_segment());
        let plain = Shape { system: 0, ..Shape::SMALL };
        let model = |manner| {
            let node = LlmCall::new(Provider::OpenAi, MODEL).prompt("${payload.message}");
            node.base_url(url(Shape { manner, ..plain }))
        };
        let looping = url(Shape { tools: 3, rounds: 2, ..plain });
        let agent =
            Agent::new(Provider::OpenAi, MODEL).base_url(&looping).prompt("${payload.message}");
        let agent = agent.server("shop", McpServer::new(format!("{looping}/mcp")));
        let tool = McpToolCall::new(format!("{looping}/mcp"), corpus::tool_name(0));
        let only = |id, node: NodeSpec| Workflow::builder(id).node(id, node).build();
        Ok(Self {
            runtime,
            texts: Texts::of(plain),
            started: AtomicU64::new(0),
            remembers: Workflow::builder("remembers")
                .node(
                    "load",
                    SessionMemory::load("${payload.user}", "${payload.message}").max_turns(2),
                )
                .node("ask", model(Manner::Plain))
                .node("append", SessionMemory::append().max_turns(2))
                .build()?,
            calls_tool: only("tool", tool.into())?,
            overspends: only(
                "overspends",
                agent.clone().budget(Budget::new().max_calls(2)).into(),
            )?,
            agent: only("agent", agent.into())?,
            asks: only("asks", NodeSpec::new("ASK_INPUT").option("prompt", "Go on?"))?,
            fails: only("fails", model(Manner::Fails).into())?,
            stalls: only("stalls", model(Manner::Stalls).into())?,
        })
    }

    fn workflows(&self) -> [Workflow; 7] {
        let Self { remembers, calls_tool, agent, asks, fails, overspends, stalls, .. } = self;
        [remembers, calls_tool, agent, asks, fails, overspends, stalls].map(Workflow::clone)
    }

    async fn one(&self) -> Result<()> {
        let runtime = &self.runtime;
        let number = self.started.fetch_add(1, Ordering::Relaxed);
        let input = json!({ "user": number % CONVERSATIONS, "message": self.texts.prompt });
        let ends = async |run: Run, expected| {
            let report = run.finish().await;
            ensure!(report.status == expected, "expected {expected:?}: {report:?}");
            Ok(())
        };
        match number % 50 {
            0 => self.stalled(input).await.map(drop),
            1 => {
                let run = self.stalled(input).await?;
                run.cancel();
                ends(run, RunStatus::Cancelled).await
            }
            2..=3 => self.waiting(input).await.map(drop),
            4..=5 => {
                let (run, question) = self.waiting(input).await?;
                runtime.answer(&question, "approve", &Responder::new("soak")).await?;
                ends(run, RunStatus::Success).await
            }
            6..=10 => ends(runtime.start(&self.fails, input).await?, RunStatus::Failure).await,
            11..=12 => {
                ends(runtime.start(&self.overspends, input).await?, RunStatus::Failure).await
            }
            13..=17 => self.texts.check_answer(content(&runtime.run(&self.agent, input).await?)?),
            18..=27 => {
                ends(runtime.start(&self.calls_tool, input).await?, RunStatus::Success).await
            }
            28..=37 => {
                let report = runtime.start(&self.remembers, input).await?.finish().await;
                self.texts.check_answer(content(&report)?)
            }
            _ => self.texts.check_answer(content(&runtime.run(&self.remembers, input).await?)?),
        }
    }

    /// A run in the middle of a stream.
    async fn stalled(&self, input: Value) -> Result<Run> {
        let mut run = self.runtime.start(&self.stalls, input).await?;
        while let Some(event) = run.next().await {
            if let Event::Text { .. } = event {
                return Ok(run);
            }
        }
        bail!("the stream gave no text")
    }

    /// A run that waits for a person, and its question's id.
    async fn waiting(&self, input: Value) -> Result<(Run, String)> {
        let mut run = self.runtime.start(&self.asks, input).await?;
        let question = run.settle().await.inputs.pop().context("the run asked nothing")?;
        Ok((run, question.id))
    }
}

pub fn run(runs: u64) -> Result<()> {
    let mock = Mock::start()?;
    actix_rt::System::new().block_on(async {
        let runtime = Runtime::builder().start()?;
        let mix = Mix::new(runtime.clone(), mock.port)?;
        let workflows = mix.workflows();
        let mix = Operation::new(mix, |mix, _| mix.one());
        let start = Instant::now();
        let stage_runs = runs.div_ceil(STAGES);
        let mut memory = Vec::new();
        println!("| Runs | Seconds | MB | Sockets |\n|--:|--:|--:|--:|");
        for stage in 1..=STAGES {
            meter::drive(&mix, CALLERS, Length::Operations(stage_runs)).await?;
            settle(&runtime, &workflows).await?;
            let mb = process::resident_mb()?;
            let sockets = process::open_sockets()?;
            let done = stage * stage_runs;
            let seconds = start.elapsed().as_secs();
            println!("| {done} | {seconds} | {mb:.1} | {sockets} |");
            ensure!(sockets <= SOCKETS_ALLOWED, "{sockets} sockets are open");
            memory.push(mb);
        }
        let growth = memory[memory.len() - 1] - memory[memory.len() / 2 - 1];
        ensure!(growth <= GROWTH_ALLOWED_MB, "memory grew by {growth:.1} MB in the second half");
        Ok(())
    })
}

/// Waits for dropped runs to wind down, until no run, permit or ledger account is left.
async fn settle(runtime: &Runtime, workflows: &[Workflow]) -> Result<()> {
    let start = Instant::now();
    loop {
        let stats = runtime.stats().await;
        let mut permits = 0;
        for workflow in workflows {
            permits +=
                runtime.mailbox_depths(workflow)?.iter().map(|(_, taken)| taken).sum::<usize>();
        }
        if stats == Stats::default() && permits == 0 {
            return Ok(());
        }
        ensure!(
            start.elapsed() < SETTLING,
            "the runtime still holds {stats:?} and {permits} permits"
        );
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
