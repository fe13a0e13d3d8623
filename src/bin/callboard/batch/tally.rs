//! A batch's reports as they are printed, and what they add up to.

use std::time::{Duration, Instant};

use callboard::{Payload, RunReport, RunStatus, Usage, json};
use serde::Serialize;

use super::rows::Row;
use crate::console::{self, Progress};
use crate::exit::Exit;
use crate::{format, signal};

const REDRAW_EVERY: Duration = Duration::from_millis(100);
/// How many failures, and how many pauses, are also noted on stderr. More would bury the summary,
/// and all are on stdout.
const FAILURES_NOTED: u64 = 10;

/// What became of a row.
pub enum RowOutcome {
    Ran(RunReport),
    /// An earlier process ran it.
    Reprinted(RunReport),
    /// The same, but it failed after a tool had run, so it is not safe to run again.
    KeptFailed(RunReport),
    /// An earlier process ran it, and the run's text has been erased since.
    Forgotten(RunReport),
    /// The row could not be read, or is not a valid input.
    Bad(String),
    NotRun(String),
}

#[derive(Serialize)]
struct Printed<'a, R> {
    line: usize,
    input: &'a Payload,
    #[serde(flatten)]
    report: R,
}

#[derive(Default)]
pub struct Counts {
    pub rows: u64,
    pub failed: u64,
    pub not_run: u64,
    pub waiting: u64,
    pub paused: u64,
    pub interrupted: u64,
    pub reprinted: u64,
    pub kept_failed: u64,
    pub forgotten: u64,
    pub unknown_calls: u64,
}

pub struct Tally<'a> {
    pub counts: Counts,
    workflow_id: &'a str,
    file_size: Option<u64>,
    usage: Usage,
    began: Instant,
    drawn: Instant,
}

impl<'a> Tally<'a> {
    pub fn new(workflow_id: &'a str, file_size: Option<u64>) -> Self {
        let counts = Counts::default();
        let usage = Usage::default();
        let now = Instant::now();
        let tally = Self { counts, workflow_id, file_size, usage, began: now, drawn: now };
        tally.draw(0);
        tally
    }

    pub fn record(&mut self, row: &Row, outcome: RowOutcome) {
        self.counts.rows += 1;
        self.counts.reprinted += u64::from(matches!(
            outcome,
            RowOutcome::Reprinted(_) | RowOutcome::KeptFailed(_) | RowOutcome::Forgotten(_)
        ));
        self.counts.forgotten += u64::from(matches!(outcome, RowOutcome::Forgotten(_)));
        self.counts.kept_failed += u64::from(matches!(outcome, RowOutcome::KeptFailed(_)));
        match outcome {
            RowOutcome::Ran(report)
            | RowOutcome::Reprinted(report)
            | RowOutcome::KeptFailed(report)
            | RowOutcome::Forgotten(report) => {
                self.count(row, &report);
                console::out_json_line(&Printed { line: row.line, input: &row.input, report });
            }
            RowOutcome::Bad(fault) => {
                self.fail(row, &fault);
                self.print_without_run(
                    row,
                    RunStatus::Failure,
                    &format!("line {}: {fault}", row.line),
                );
            }
            RowOutcome::NotRun(reason) => {
                self.counts.not_run += 1;
                self.print_without_run(row, RunStatus::Cancelled, &format!("not run: {reason}"));
            }
        }
        if self.drawn.elapsed() >= REDRAW_EVERY {
            self.drawn = Instant::now();
            self.draw(row.offset);
        }
    }

    /// Takes the bar away and prints the summary.
    pub fn finish(&self) -> Exit {
        console::progress(None);
        let usage = format::usage(&self.usage);
        let time = format::duration(self.began.elapsed());
        console::note(format_args!("{}; {usage}, {time}", self.summary()));
        let Counts { failed, not_run, waiting, paused, interrupted, unknown_calls, .. } =
            self.counts;
        if unknown_calls > 0 {
            let calls = format::count(unknown_calls, "tool call");
            console::note(format_args!(
                "{calls} may or may not have run: see unknownCalls in the reports."
            ));
        }
        match signal::pending() {
            Some(signal) => Exit::Stopped(signal),
            None if failed + not_run + interrupted > 0 => Exit::Failure,
            None if waiting + paused > 0 => Exit::Waiting,
            None => Exit::Success,
        }
    }

    /// Prints the batch's `total` cost if it differs from the summary, which adds up only the
    /// reports that were printed.
    pub fn mention_other_costs(&self, total: f64) {
        let printed = format::cost(self.usage.cost);
        let total = format::cost(total);
        if printed != total {
            console::note(format_args!("With its other runs, the batch has cost {total}."));
        }
    }

    fn count(&mut self, row: &Row, report: &RunReport) {
        self.usage = self.usage + report.usage;
        self.counts.unknown_calls += report.unknown_calls.len() as u64;
        let error = report.error.as_deref().unwrap_or("its text has been erased");
        match report.status {
            RunStatus::Success => {}
            RunStatus::Waiting | RunStatus::Queued => self.counts.waiting += 1,
            RunStatus::Paused => {
                self.counts.paused += 1;
                if self.counts.paused <= FAILURES_NOTED {
                    console::note(format_args!("line {} is paused: {error}", row.line));
                }
            }
            RunStatus::Running => self.counts.interrupted += 1,
            RunStatus::Cancelled if signal::pending().is_some() => self.counts.interrupted += 1,
            _ => self.fail(row, error),
        }
    }

    fn fail(&mut self, row: &Row, error: &str) {
        self.counts.failed += 1;
        if self.counts.failed <= FAILURES_NOTED {
            console::note(format_args!("line {} failed: {error}", row.line));
        }
    }

    /// A report with the fields of any other, and no `runId`.
    fn print_without_run(&self, row: &Row, status: RunStatus, error: &str) {
        let report = json!({
            "runId": null, "workflowId": self.workflow_id, "status": status, "error": error,
            "results": [], "usage": Usage::default(), "inputs": [], "unknownCalls": [], "nodes": {},
        });
        console::out_json_line(&Printed { line: row.line, input: &row.input, report });
    }

    fn summary(&self) -> String {
        let Counts { rows, failed, not_run, waiting, paused, interrupted, reprinted, .. } =
            self.counts;
        let rarer = [
            (not_run, "not run"),
            (waiting, "waiting"),
            (paused, "paused"),
            (interrupted, "interrupted"),
            (reprinted, "from before"),
        ];
        let rarer = rarer.iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!(", {n} {what}"));
        format!("{}, {failed} failed{}", format::count(rows, "row"), String::from_iter(rarer))
    }

    fn draw(&self, done: u64) {
        let rate = self.counts.rows as f64 / self.began.elapsed().max(REDRAW_EVERY).as_secs_f64();
        let text =
            format!("{}, {rate:.1}/s, cost {}", self.summary(), format::cost(self.usage.cost));
        console::progress(Some(Progress { done, total: self.file_size, text }));
    }
}
