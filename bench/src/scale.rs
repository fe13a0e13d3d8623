//! Workers on one PostgreSQL database. Each is a runtime with a thread and a store of its own.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use callboard::{
    Agent, Event, LlmCall, McpServer, NodeSpec, Provider, RunFilter, RunStatus, Runtime, Store,
    Workflow, json,
};

use crate::clients::callboard::content;
use crate::corpus::{MODEL, Texts};
use crate::figure::{Figure, percentile};
use crate::meter::{self, Length, Operation};
use crate::mock::Mock;
use crate::shape::{Manner, Shape};

const CALLERS_A_WORKER: usize = 64;
const TRIAL: Length = Length::Time(Duration::from_secs(5));
const PICK_UPS: usize = 50;
const WAITING: u64 = 100_000;
/// Two model calls with a tool call between them.
const ONE_ROUND: Shape = Shape { tools: 3, rounds: 1, ..Shape::SMALL };

struct Site<'a> {
    database: &'a str,
    mock: Mock,
}

pub fn run(database: &str) -> Result<()> {
    let site = Site { database, mock: Mock::start()? };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let stored = worker(site.store()?, false)?.runs(RunFilter::default().limit(1)).await?;
        ensure!(stored.is_empty(), "give it an empty database: it leaves its runs behind");
        println!("| Waiting runs | Runs/s, 1 worker | Runs/s, 2 workers | Pick-up, p50 | p90 |");
        println!("|--:|--:|--:|--:|--:|");
        for waiting in [0, WAITING] {
            site.leave_waiting(waiting).await?;
            let one = site.rate(1).await?;
            let two = site.rate(2).await?;
            let mut times = site.pick_ups().await?;
            let mut rank = |share| percentile(&mut times, share).context("nothing was picked up");
            let p50 = rank(0.5)?;
            let p90 = rank(0.9)?;
            println!("| {waiting} | {one:.0} | {two:.0} | {p50:.1} ms | {p90:.1} ms |");
        }
        Ok(())
    })
}

fn worker(store: Store, adopts: bool) -> Result<Runtime> {
    Ok(Runtime::builder().store(store).resume_unfinished(adopts).start()?)
}

impl Site<'_> {
    fn store(&self) -> Result<Store> {
        Ok(Store::postgres(self.database)?)
    }

    fn url(&self, shape: Shape) -> String {
        format!("http://127.0.0.1:{}/{}", self.mock.port, shape.to_segment())
    }

    async fn rate(&self, count: usize) -> Result<f64> {
        let url = self.url(ONE_ROUND);
        let texts = Texts::of(ONE_ROUND);
        let agent = Agent::new(Provider::OpenAi, MODEL)
            .base_url(&url)
            .system(&texts.system)
            .prompt("${payload.message}")
            .server("shop", McpServer::new(format!("{url}/mcp")))
            .concurrency(CALLERS_A_WORKER);
        let workflow = Workflow::builder("agent").node("agent", agent).build()?;
        let workers =
            (0..count).map(|_| worker(self.store()?, true)).collect::<Result<Vec<_>>>()?;
        let state = (workers.clone(), workflow, texts);
        let operation = Operation::new(state, |(workers, workflow, texts), caller| async move {
            let input = json!({ "message": texts.prompt });
            let report = workers[caller % workers.len()].run(workflow, input).await?;
            texts.check_answer(content(&report)?)
        });
        let figures = meter::repeat(&operation, count * CALLERS_A_WORKER, TRIAL).await?;
        for worker in workers {
            worker.shutdown().await;
        }
        Ok(figures[&Figure::Rate])
    }

    /// Milliseconds from one worker being told to put a run down until another has it at its node.
    async fn pick_ups(&self) -> Result<Vec<f64>> {
        let stalls = self.url(Shape { manner: Manner::Stalls, system: 0, ..Shape::SMALL });
        let model = LlmCall::new(Provider::OpenAi, MODEL).base_url(stalls).prompt("Go on.");
        let workflow = Workflow::builder("stalls").node("ask", model).build()?;
        let store = self.store()?;
        let heir = worker(self.store()?, true)?;
        // Having run this very workflow, the heir resumes runs with its actors, which can be watched.
        heir.cancel(&heir.start(&workflow, json!({})).await?.detach()).await?;
        let mut times = Vec::new();
        for _ in 0..PICK_UPS {
            let leaver = worker(store.clone(), false)?;
            let mut run = leaver.start(&workflow, json!({})).await?;
            while !matches!(run.next().await.context("the run ended")?, Event::Text { .. }) {}
            let id = run.detach();
            let start = Instant::now();
            leaver.shutdown().await;
            while heir.mailbox_depths(&workflow)?.iter().all(|(_, depth)| *depth == 0) {
                ensure!(start.elapsed() < Duration::from_secs(30), "nobody picked the run up");
                std::thread::sleep(Duration::from_micros(200));
            }
            times.push(start.elapsed().as_secs_f64() * 1e3);
            heir.cancel(&id).await?;
            // Lets the heir come to rest, so that every pick-up finds it idle.
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(times)
    }

    async fn leave_waiting(&self, count: u64) -> Result<()> {
        let question = NodeSpec::new("ASK_INPUT").option("prompt", "Go on?");
        let workflow = Workflow::builder("asks").node("ask", question).build()?;
        let runtime = worker(self.store()?, false)?;
        let operation =
            Operation::new((runtime.clone(), workflow), |(runtime, workflow), _| async {
                let mut run = runtime.start(workflow, json!({})).await?;
                ensure!(run.settle().await.status == RunStatus::Waiting, "the run does not wait");
                run.detach();
                Ok(())
            });
        meter::drive(&operation, 4 * CALLERS_A_WORKER, Length::Operations(count)).await?;
        runtime.shutdown().await;
        Ok(())
    }
}
