//! `/metrics`: what this process has done since it started, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpResponse;
use callboard::{Observer, RunReport, RunStatus, StepKind, Usage};
use parking_lot::Mutex;

use super::call::{Call, Reply};

const ENDINGS: [RunStatus; 3] = [RunStatus::Success, RunStatus::Failure, RunStatus::Cancelled];
const TIMED: [StepKind; 2] = [StepKind::Model, StepKind::Tool];
const BOUNDS: [f64; 13] =
    [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, f64::INFINITY];

/// Totals by workflow.
pub struct Meters(Mutex<BTreeMap<String, Totals>>);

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

impl Meters {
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

impl Observer for Meters {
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

pub async fn scrape(call: Call) -> Reply {
    let server = &call.server;
    let mut sheet = Sheet::default();
    let totals = server.meters.0.lock().clone();
    write_counters(&mut sheet, &totals);
    write_latencies(&mut sheet, &totals);

    sheet.family("runs_active", "gauge", "Runs that this process is driving.");
    sheet.sample("", &[], server.runtime.stats().await.busy);
    sheet.family("mailbox_depth", "gauge", "Places taken in a node's mailbox.");
    for (id, workflow) in &server.workflows {
        for (node, depth) in server.runtime.mailbox_depths(workflow)? {
            sheet.sample("", &[("workflow", id), ("node", &node)], depth);
        }
    }
    sheet.family("open_questions", "gauge", "Questions in the store that wait for a person.");
    sheet.sample("", &[], server.runtime.inputs().await?.len());
    Ok(HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(sheet.text))
}

fn write_counters(sheet: &mut Sheet, totals: &BTreeMap<String, Totals>) {
    sheet.family("runs_total", "counter", "Runs that have ended.");
    for (id, totals) in totals {
        for (count, status) in totals.ended.iter().zip(ENDINGS) {
            sheet.sample("", &[("workflow", id), ("status", &status)], count);
        }
    }
    sheet.family("tokens_total", "counter", "Tokens sent to models and written by them.");
    for (id, Totals { spent, .. }) in totals {
        sheet.sample("", &[("workflow", id), ("direction", &"input")], spent.input_tokens);
        sheet.sample("", &[("workflow", id), ("direction", &"output")], spent.output_tokens);
    }
    sheet.family("cost_total", "counter", "What the tokens cost, by the nodes' prices.");
    for (id, totals) in totals {
        sheet.sample("", &[("workflow", id)], totals.spent.cost);
    }
}

fn write_latencies(sheet: &mut Sheet, totals: &BTreeMap<String, Totals>) {
    sheet.family("call_duration_seconds", "histogram", "How long model and tool calls took.");
    for (id, totals) in totals {
        for (Histogram { within, seconds }, kind) in totals.calls.iter().zip(TIMED) {
            for (count, bound) in within.iter().zip(BOUNDS) {
                let bound: &dyn Display = if bound.is_finite() { &bound } else { &"+Inf" };
                sheet.sample("_bucket", &[("workflow", id), ("kind", &kind), ("le", bound)], count);
            }
            let [.., all] = within;
            sheet.sample("_sum", &[("workflow", id), ("kind", &kind)], seconds);
            sheet.sample("_count", &[("workflow", id), ("kind", &kind)], all);
        }
    }
}

#[derive(Default)]
struct Sheet {
    text: String,
    family: &'static str,
}

impl Sheet {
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
