//! A batch's reports as they are printed, and what they add up to.

use std::time::{Duration, Instant};

use callboard::{RunReport, RunStatus, Usage, json};

use super::out::{Ending, Table};
use super::outcome::{Answer, Kept, Line, RowOutcome, RowReport};
use super::rows::Row;
use crate::console::{self, Progress};
use crate::exit::Exit;
use crate::{format, signal};

const REDRAW_EVERY: Duration = Duration::from_millis(100);
/// How many failures, and how many pauses, are also noted on stderr. More would bury the summary,
/// and all are on stdout.
const FAILURES_NOTED: u64 = 10;
const CHANGED: &str = "the row has changed since it ran";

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
    pub changed: u64,
    pub edited: u64,
    pub unknown_calls: u64,
}

impl Counts {
    pub fn has_work_left(&self) -> bool {
        self.failed + self.not_run + self.waiting + self.paused + self.interrupted > 0
    }
}

pub struct Tally<'a> {
    pub counts: Counts,
    workflow_id: &'a str,
    pub table: Option<Table>,
    prints_reports: bool,
    total: Option<usize>,
    usage: Usage,
    began: Instant,
    drawn: Instant,
}

impl<'a> Tally<'a> {
    pub fn new(
        workflow_id: &'a str,
        total: Option<usize>,
        table: Option<Table>,
        prints_reports: bool,
    ) -> Self {
        let now = Instant::now();
        let tally = Self {
            counts: Counts::default(),
            workflow_id,
            table,
            prints_reports,
            total,
            usage: Usage::default(),
            began: now,
            drawn: now,
        };
        tally.draw();
        tally
    }

    pub fn record(&mut self, row: &Row, outcome: RowOutcome) {
        self.counts.rows += 1;
        match outcome {
            RowOutcome::Report(report) => {
                self.count_earlier(&report);
                self.count(row, &report.report);
                self.show(row, &report);
            }
            RowOutcome::Bad(fault) => {
                self.fail(row, &fault);
                self.show_without_run(row, RunStatus::Failure, &format!("{}: {fault}", row.place));
            }
            RowOutcome::NotRun(reason) => {
                self.counts.not_run += 1;
                self.show_without_run(row, RunStatus::Cancelled, &format!("not run: {reason}"));
            }
        }
        if self.drawn.elapsed() >= REDRAW_EVERY {
            self.drawn = Instant::now();
            self.draw();
        }
    }

    /// Takes the bar away and prints the summary.
    pub fn finish(&self) -> Exit {
        console::progress(None);
        let usage = format::usage(&self.usage);
        let time = format::duration(self.began.elapsed());
        console::note(format_args!("{}; {usage}, {time}", self.summary()));
        let Counts {
            failed, not_run, waiting, paused, interrupted, changed, unknown_calls, ..
        } = self.counts;
        if unknown_calls > 0 {
            let calls = format::count(unknown_calls, "tool call");
            console::note(format_args!(
                "{calls} may or may not have run: see unknownCalls in the reports."
            ));
        }
        match signal::pending() {
            Some(signal) => Exit::Stopped(signal),
            None if failed + not_run + interrupted + changed > 0 => Exit::Failure,
            None if waiting + paused > 0 => Exit::Waiting,
            None => Exit::Success,
        }
    }

    /// Says what this pass has cost, from what the batch had spent before and after it. The summary
    /// adds up the printed reports instead, so the total follows where it differs from that.
    pub fn mention_costs(&self, before: f64, after: f64) {
        let this_pass = format::cost((after - before).max(0.0));
        console::note(format_args!("This pass has cost {this_pass}."));
        if after > self.usage.cost && format::cost(after) != format::cost(self.usage.cost) {
            let total = format::cost(after);
            console::note(format_args!("With its other runs, the batch has cost {total}."));
        }
    }

    fn count_earlier(&mut self, row: &RowReport) {
        let counts = &mut self.counts;
        counts.reprinted += u64::from(row.kept.is_some());
        counts.edited += u64::from(row.workflow_edited);
        match row.kept {
            Some(Kept::NotRedone) => counts.not_run += 1,
            Some(Kept::Forgotten) => counts.forgotten += 1,
            _ if row.outdated_input.is_some() => counts.changed += 1,
            Some(Kept::ToolRan) => counts.kept_failed += 1,
            _ => {}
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
                    console::note(format_args!("{} is paused: {error}", row.place));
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
            console::note(format_args!("{} failed: {error}", row.place));
        }
    }

    fn show(&mut self, row: &Row, outcome: &RowReport) {
        if self.prints_reports {
            console::out_json_line(&outcome.line(row));
        }
        let Some(table) = &mut self.table else { return };
        let report = &outcome.report;
        // Under `failureMode: CONTINUE`, the run succeeds and its result says what failed.
        let passed_on = report.output().filter(|result| result["success"] == false);
        let error = (report.error.as_deref())
            .or(passed_on.and_then(|result| result["error"].as_str()))
            .or(outcome.outdated_input.as_ref().map(|_| CHANGED))
            .unwrap_or_default();
        let (answer, status, cost) = (Answer::of(report), report.status, report.usage.cost);
        table.add(row.as_read(), Ending { answer, status, error, cost });
    }

    /// A report with the fields of any other, and no `runId`.
    fn show_without_run(&mut self, row: &Row, status: RunStatus, error: &str) {
        if self.prints_reports {
            let report = json!({
                "runId": null, "workflowId": self.workflow_id, "status": status, "error": error,
                "results": [], "usage": Usage::default(), "inputs": [], "unknownCalls": [],
                "nodes": {},
            });
            console::out_json_line(&Line::new(row.line, &row.input, report));
        }
        if let Some(table) = &mut self.table {
            table.add(row.as_read(), Ending { answer: Answer::Nothing, status, error, cost: 0.0 });
        }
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

    fn draw(&self) {
        let rate = self.counts.rows as f64 / self.began.elapsed().max(REDRAW_EVERY).as_secs_f64();
        let text =
            format!("{}, {rate:.1}/s, cost {}", self.summary(), format::cost(self.usage.cost));
        let (done, total) = (self.counts.rows, self.total.map(|total| total as u64));
        console::progress(Some(Progress { done, total, text }));
    }
}
