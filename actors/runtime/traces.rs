//! The task that exports the trace of each run that has ended here. A run only leaves its id in a
//! queue, so a collector that is slow or away holds nothing up.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::Value;
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::actors::error::Error;
use crate::actors::run::{Engine, trace_parent_in};
use crate::actors::workflow::Catalog;
use crate::client::collector::{Collector, ExportError};
use crate::client::http::Http;
use crate::otlp::EndedRun;
use crate::store::restore_texts;
use crate::trace_context::TraceContext;

/// Past this, the traces of further runs are dropped.
const MOST_RUNS_QUEUED: usize = 100_000;
const SPANS_PER_REQUEST: usize = 128;
/// How long a request waits for the spans of more runs.
const BATCH_DELAY: Duration = Duration::from_millis(200);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// What a collector that does not answer adds to a shutdown.
const LAST_REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
/// The waits before a request is sent again, in seconds.
const PAUSES: [u64; 6] = [1, 2, 4, 8, 15, 30];

pub(super) struct TraceExporter {
    collector: Collector,
    ended_runs: Receiver<Arc<str>>,
}

impl TraceExporter {
    /// Also gives where to put the id of each run that ends.
    pub(super) fn new(collector: Collector) -> (Self, Sender<Arc<str>>) {
        let (sender, ended_runs) = channel(MOST_RUNS_QUEUED);
        (Self { collector, ended_runs }, sender)
    }

    /// Exports until the runtime is `ending`, and then for as long as the collector takes what is left.
    pub(super) async fn run(
        mut self,
        engine: &Engine,
        catalog: &Catalog,
        ending: &CancellationToken,
    ) {
        let http = Http::new(engine.services.config.allowed_hosts.egress.clone());
        let mut delivery =
            Delivery { collector: &self.collector, engine, http, ending, has_warned: false };
        let mut spans = Vec::new();
        loop {
            let first = tokio::select! {
                biased;
                Some(run) = self.ended_runs.recv() => run,
                () = ending.cancelled() => return,
            };
            ending.run_until_cancelled(sleep(BATCH_DELAY)).await;
            let others = std::iter::from_fn(|| self.ended_runs.try_recv().ok());
            for id in [first].into_iter().chain(others) {
                let read = read_run(&id, engine, catalog, self.collector.gets_content).await;
                let run = read.inspect_err(|error| log::debug!("run {id} has no trace: {error}"));
                for span in run.iter().flatten().flat_map(EndedRun::spans) {
                    spans.push(span);
                    if spans.len() == SPANS_PER_REQUEST && !delivery.send(&mut spans).await {
                        return;
                    }
                }
            }
            if !spans.is_empty() && !delivery.send(&mut spans).await {
                return;
            }
        }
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

struct Delivery<'a> {
    collector: &'a Collector,
    engine: &'a Engine,
    http: Http,
    ending: &'a CancellationToken,
    /// One warning stands for all failures until a request succeeds.
    has_warned: bool,
}

impl Delivery<'_> {
    /// Takes `spans` and sends them, or drops them after the last attempt. Returns whether to go on.
    async fn send(&mut self, spans: &mut Vec<Value>) -> bool {
        let body = self.collector.encode(std::mem::take(spans));
        let mut pauses = PAUSES.into_iter().map(Duration::from_secs);
        loop {
            let egress = &self.engine.services.config.allowed_hosts.egress;
            let posted = tokio::select! {
                biased;
                posted = self.collector.post(&body, &self.http, egress) => posted,
                () = sleep(REQUEST_TIMEOUT) => Err(ExportError::Timeout),
                () = self.ending.cancelled().then(|()| sleep(LAST_REQUEST_TIMEOUT)) => {
                    Err(ExportError::Timeout)
                }
            };
            let Err(error) = posted else {
                self.has_warned = false;
                return true;
            };
            if !std::mem::replace(&mut self.has_warned, true) {
                log::warn!("traces cannot be exported: {error}");
            }
            match pauses.next().filter(|_| error.may_pass() && !self.ending.is_cancelled()) {
                Some(pause) => _ = self.ending.run_until_cancelled(sleep(pause)).await,
                None => return !self.ending.is_cancelled(),
            }
        }
    }
}
