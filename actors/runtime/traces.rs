//! The task that exports the traces of the runs in the [`TraceQueue`]. No run waits for it, so a
//! collector that is slow or away holds nothing up.

use std::time::Duration;

use futures_util::FutureExt;
use serde_json::Value;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::actors::effects::TraceQueue;
use crate::actors::error::Error;
use crate::actors::host::backoff;
use crate::actors::run::{Engine, trace_parent_in};
use crate::actors::workflow::Catalog;
use crate::client::collector::{Collector, ExportError};
use crate::client::http::Http;
use crate::otlp::EndedRun;
use crate::store::{StoreError, restore_texts};
use crate::trace_context::TraceContext;

const RUNS_AT_ONCE: usize = 64;
const SPANS_PER_REQUEST: usize = 128;
/// How long a request waits for the spans of more runs.
const BATCH_DELAY: Duration = Duration::from_millis(200);
/// How often to look for the runs that other processes have left.
const POLL_INTERVAL: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// What a collector that does not answer adds to a shutdown.
const LAST_REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Exports until the runtime is `ending`, and then for as long as the collector takes what is left.
pub(super) async fn export_traces(
    collector: &Collector,
    engine: &Engine,
    catalog: &Catalog,
    ending: &CancellationToken,
) {
    let Some(queue) = &engine.services.traces else { return };
    // A process that only looks at the store sends nothing.
    if !engine.options.resumes_unfinished {
        tokio::select! {
            biased;
            () = queue.added.notified() => {}
            () = ending.cancelled() => return,
        }
    }
    let http = Http::new(engine.services.config.allowed_hosts.egress.clone());
    let mut exporter =
        Exporter { collector, queue, engine, catalog, http, ending, has_warned: false };
    let mut failures = 0;
    loop {
        let was_ending = ending.is_cancelled();
        // The sweep for unfinished runs warns of a store that fails.
        let outcome = exporter.export_some().await.unwrap_or(Outcome::Failed);
        failures = if outcome == Outcome::Failed { failures + 1 } else { 0 };
        match outcome {
            Outcome::MoreAreLeft => {}
            Outcome::Done if was_ending => return,
            Outcome::Done => {
                ending.run_until_cancelled(timeout(POLL_INTERVAL, queue.added.notified())).await;
                ending.run_until_cancelled(sleep(BATCH_DELAY)).await;
            }
            Outcome::Failed if ending.is_cancelled() => return,
            Outcome::Failed => {
                let pause = backoff(FIRST_PAUSE, LONGEST_PAUSE, failures);
                ending.run_until_cancelled(sleep(pause)).await;
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Done,
    MoreAreLeft,
    /// The runs are back in the queue.
    Failed,
}

struct Exporter<'a> {
    collector: &'a Collector,
    queue: &'a TraceQueue,
    engine: &'a Engine,
    catalog: &'a Catalog,
    http: Http,
    ending: &'a CancellationToken,
    /// One warning stands for all failures until a request succeeds.
    has_warned: bool,
}

impl Exporter<'_> {
    async fn export_some(&mut self) -> Result<Outcome, StoreError> {
        let store = self.engine.store();
        let runs = self.queue.take(store, RUNS_AT_ONCE).await?;
        if runs.ids.is_empty() {
            return Ok(Outcome::Done);
        }
        if self.export(&runs.ids).await.is_err() {
            return runs.put_back(store).await.map(|()| Outcome::Failed);
        }
        let is_full = runs.ids.len() == RUNS_AT_ONCE;
        runs.remove(store).await?;
        Ok(if is_full { Outcome::MoreAreLeft } else { Outcome::Done })
    }

    async fn export(&mut self, runs: &[String]) -> Result<(), ExportError> {
        let mut spans = Vec::new();
        for id in runs {
            let read = read_run(id, self.engine, self.catalog, self.collector.gets_content).await;
            let run = read.inspect_err(|error| log::debug!("run {id} has no trace: {error}"));
            for span in run.iter().flatten().flat_map(EndedRun::spans) {
                spans.push(span);
                if spans.len() == SPANS_PER_REQUEST {
                    self.send(std::mem::take(&mut spans)).await?;
                }
            }
        }
        if spans.is_empty() { Ok(()) } else { self.send(spans).await }
    }

    /// Fails only if it is worth sending the spans again.
    async fn send(&mut self, spans: Vec<Value>) -> Result<(), ExportError> {
        let body = self.collector.encode(spans);
        let egress = &self.engine.services.config.allowed_hosts.egress;
        let posted = tokio::select! {
            biased;
            posted = self.collector.post(&body, &self.http, egress) => posted,
            () = sleep(REQUEST_TIMEOUT) => Err(ExportError::Timeout),
            () = self.ending.cancelled().then(|()| sleep(LAST_REQUEST_TIMEOUT)) => {
                Err(ExportError::Timeout)
            }
        };
        let has_warned = std::mem::replace(&mut self.has_warned, posted.is_err());
        let Err(error) = posted else { return Ok(()) };
        if !has_warned {
            log::warn!("traces cannot be exported: {error}");
        }
        if error.may_pass() { Err(error) } else { Ok(()) }
    }
}

/// `None` if the run belongs to a trace that is not recorded.
async fn read_run(
    id: &str,
    engine: &Engine,
    catalog: &Catalog,
    has_content: bool,
) -> Result<Option<EndedRun>, Error> {
    let store = engine.store();
    let start = store.start_of(id).await?.ok_or_else(|| Error::UnknownRun(id.into()))?;
    let parent = trace_parent_in(&start.setup)?;
    if !parent.as_ref().is_none_or(TraceContext::is_sampled) {
        return Ok(None);
    }
    let mut steps = store.steps(id).await?;
    if has_content {
        restore_texts(&mut steps, store).await?;
    }
    let agents = catalog.workflow_of(&start.definition).map(|it| it.agent_ids());
    let agents = agents.into_iter().flatten();
    let record = engine.record(id).await?;
    Ok(Some(EndedRun { record, steps, parent, agents: agents.collect(), has_content }))
}
