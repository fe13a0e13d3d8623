//! `/metrics`: what this process has done since it started, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpResponse;
use callboard::{Error, InputFilter, Observer, RunFilter, RunReport, RunStatus, StepKind, Usage};
use futures_util::{Stream, TryStreamExt};
use parking_lot::Mutex;

use super::request::{ApiRequest, Reply};

const ENDINGS: [RunStatus; 3] = [RunStatus::Success, RunStatus::Failure, RunStatus::Cancelled];
const TIMED: [StepKind; 2] = [StepKind::Model, StepKind::Tool];
const BOUNDS: [f64; 13] =
    [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, f64::INFINITY];

/// Totals by workflow.
pub struct Metrics(Mutex<BTreeMap<String, Totals>>);

#[derive(Clone, Default)]
struct Totals {
    ended: [u64; ENDINGS.len()],
    spent: Usage,
    calls: [Histogram; TIMED.len()],
}

#[derive(Clone, Default)]
struct Histogram {
    /// How many took at most each of [`BOUNDS`].
    within: [u64; BOUNDS.len()],
    seconds: f64,
}

impl Metrics {
    /// The series of `workflows` exist from the start, at zero.
    pub fn new<'a>(workflows: impl Iterator<Item = &'a String>) -> Arc<Self> {
        Arc::new(Self(Mutex::new(workflows.map(|id| (id.clone(), Totals::default())).collect())))
    }

    fn update(&self, workflow: &str, change: impl FnOnce(&mut Totals)) {
        let mut all = self.0.lock();
        match all.get_mut(workflow) {
            Some(totals) => change(totals),
            None => change(all.entry(workflow.into()).or_default()),
        }
    }
}

impl Observer for Metrics {
    fn call_ended(&self, workflow: &str, kind: StepKind, took: Duration, spent: Usage) {
        self.update(workflow, |totals| {
            totals.spent = totals.spent + spent;
            let timed = totals.calls.iter_mut().zip(TIMED).find(|(_, timed)| *timed == kind);
            if let Some((histogram, _)) = timed {
                let seconds = took.as_secs_f64();
                histogram.seconds += seconds;
                for (count, bound) in histogram.within.iter_mut().zip(BOUNDS) {
                    *count += u64::from(seconds <= bound);
                }
            }
        });
    }

    fn run_ended(&self, report: &RunReport) {
        self.update(&report.workflow_id, |totals| {
            for (count, status) in totals.ended.iter_mut().zip(ENDINGS) {
                *count += u64::from(report.status == status);
            }
        });
    }
}

pub async fn scrape(request: ApiRequest) -> Reply {
    let server = &request.server;
    let mut out = Exposition::default();
    let totals = server.metrics.0.lock().clone();
    write_counters(&mut out, &totals);
    write_latencies(&mut out, &totals);

    out.family("runs_active", "gauge", "Runs that this process is driving.");
    out.sample("", &[], server.runtime.stats().await.busy);
    out.family("runs_paused", "gauge", "Runs in the store that are paused.");
    let paused = RunFilter::default().status(RunStatus::Paused).abridged();
    out.sample("", &[], count(server.runtime.stream_runs(paused)).await?);
    out.family("mailbox_depth", "gauge", "Places taken in a node's mailbox.");
    for (id, workflow) in &server.workflows {
        for (node, depth) in server.runtime.mailbox_depths(workflow)? {
            out.sample("", &[("workflow", id), ("node", &node)], depth);
        }
    }
    out.family("open_questions", "gauge", "Questions in the store that wait for a person.");
    out.sample("", &[], count(server.runtime.stream_inputs(InputFilter::default())).await?);
    Ok(HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(out.text))
}

async fn count<T>(items: impl Stream<Item = Result<T, Error>>) -> Result<usize, Error> {
    items.try_fold(0, |count, _| std::future::ready(Ok(count + 1))).await
}

fn write_counters(out: &mut Exposition, totals: &BTreeMap<String, Totals>) {
    out.family("runs_total", "counter", "Runs that have ended.");
    for (id, totals) in totals {
        for (count, status) in totals.ended.iter().zip(ENDINGS) {
            out.sample("", &[("workflow", id), ("status", &status)], count);
        }
    }
    out.family("tokens_total", "counter", "Tokens sent to models and written by them.");
    for (id, Totals { spent, .. }) in totals {
        out.sample("", &[("workflow", id), ("direction", &"input")], spent.input_tokens);
        out.sample("", &[("workflow", id), ("direction", &"output")], spent.output_tokens);
    }
    out.family(
        "cached_tokens_total",
        "counter",
        "Input tokens read from a cache or written to it.",
    );
    for (id, Totals { spent, .. }) in totals {
        out.sample("", &[("workflow", id), ("direction", &"read")], spent.cache_read_tokens);
        out.sample("", &[("workflow", id), ("direction", &"write")], spent.cache_write_tokens);
    }
    out.family("cost_total", "counter", "What the tokens cost, where their model has a price.");
    for (id, totals) in totals {
        out.sample("", &[("workflow", id)], totals.spent.cost);
    }
}

fn write_latencies(out: &mut Exposition, totals: &BTreeMap<String, Totals>) {
    out.family("call_duration_seconds", "histogram", "How long model and tool calls took.");
    for (id, totals) in totals {
        for (Histogram { within, seconds }, kind) in totals.calls.iter().zip(TIMED) {
            for (count, bound) in within.iter().zip(BOUNDS) {
                let bound: &dyn Display = if bound.is_finite() { &bound } else { &"+Inf" };
                out.sample("_bucket", &[("workflow", id), ("kind", &kind), ("le", bound)], count);
            }
            let [.., all] = within;
            out.sample("_sum", &[("workflow", id), ("kind", &kind)], seconds);
            out.sample("_count", &[("workflow", id), ("kind", &kind)], all);
        }
    }
}

#[derive(Default)]
struct Exposition {
    text: String,
    family: &'static str,
}

impl Exposition {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) {
        self.family = name;
        let _ =
            writeln!(self.text, "# HELP callboard_{name} {help}\n# TYPE callboard_{name} {kind}");
    }

    fn sample(&mut self, suffix: &str, labels: &[(&str, &dyn Display)], value: impl Display) {
        let escape =
            |text: String| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let pairs =
            labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escape(text.to_string())));
        let labels = match Vec::from_iter(pairs).join(",") {
            none if none.is_empty() => none,
            pairs => format!("{{{pairs}}}"),
        };
        let _ = writeln!(self.text, "callboard_{}{suffix}{labels} {value}", self.family);
    }
}
