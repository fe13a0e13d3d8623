//! `run --each`: one run for each row of a file.

mod denials;
mod header;
mod history;
mod lines;
mod numbers;
mod rows;
mod table;
mod tally;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::collections::HashSet;
use std::future::ready;
use std::io;
use std::num::NonZeroUsize;
use std::path::Path;
use std::pin::pin;

use callboard::{
    Allowance, Error, Event, Listen, RetryOptions, Run, RunOptions, RunRecord, RunReport,
    RunStatus, Step, StepKind, Value, Workflow, json,
};
use futures_util::{StreamExt, stream};

use self::denials::Denials;
use self::history::{EarlierRun, Found, History, RowKey};
use self::rows::{Row, Rows, STDIN};
use self::tally::{Counts, RowOutcome, Tally};
use crate::args::{BatchArgs, RunArgs};
use crate::exit::{CliError, CommandResult, Exit};
use crate::session::Session;
use crate::setup::Setup;
use crate::{console, follow, format, signal};

const DEFAULT_PARALLEL: usize = 256;
/// A batch retries model calls by default: among many, some fail by chance, and nobody is watching.
const MODEL_RETRIES: u32 = 3;

pub async fn run(file: &Path, args: &RunArgs, setup: &Setup) -> CommandResult {
    let workflow = setup.workflow(&args.source)?;
    check_flags(&args.batch, &workflow, setup)?;
    let rows = open(file, &args.batch, setup)?;
    setup.announce_script();
    let session = Session::with_store(setup)?;
    let job = async {
        session.runtime.prepare(&workflow)?;
        let history = history(file, args, &workflow, &session).await?;
        let batch = Batch::new(&session, &workflow, args, history.as_ref()).await?;
        batch.run_rows(file, rows, history).await
    };
    session.run(job).await
}

fn check_flags(args: &BatchArgs, workflow: &Workflow, setup: &Setup) -> Result<(), CliError> {
    if args.resume && !setup.has_shared_store() {
        return Err(CliError::usage("--resume needs a store that lasts, not --store memory"));
    }
    let unpriced = workflow.nodes().into_iter().find(|node| node.calls_model && !node.has_prices);
    let Some(node) = unpriced.filter(|_| args.max_cost.is_some()) else { return Ok(()) };
    let why = if setup.args.model.is_empty() { "" } else { " (--model drops another model's)" };
    Err(CliError::usage(format_args!(
        "--max-cost needs prices on every model node, and the table has none for the model of '{}': \
         give that node prices: {{input, output}}, each for a million tokens{why}",
        node.node_id
    )))
}

fn open(file: &Path, args: &BatchArgs, setup: &Setup) -> Result<Rows, CliError> {
    Rows::open(file, args.csv, setup.settings.payload_limit()).map_err(|e| unreadable(file, &e))
}

/// `None` for a pipe.
fn size_of_file(file: &Path) -> Option<u64> {
    let about = file.metadata().ok().filter(|about| about.is_file() && file != Path::new(STDIN));
    about.map(|about| about.len())
}

fn unreadable(file: &Path, error: &io::Error) -> CliError {
    CliError::usage(format_args!("{}: {error}", file.display()))
}

/// Passes a row on, or fails once stdout is closed: running rows whose reports nobody reads would
/// only cost money.
fn unless_stdout_closed(row: io::Result<Row>, file: &Path) -> Result<Row, CliError> {
    if console::is_closed() {
        return Err(CliError::failed("stdout was closed, so the remaining rows were not run"));
    }
    row.map_err(|error| unreadable(file, &error))
}

/// The batch's history, or `None` when there is no store to keep one in.
async fn history(
    file: &Path,
    args: &RunArgs,
    workflow: &Workflow,
    session: &Session<'_>,
) -> Result<Option<History>, CliError> {
    if !session.durable {
        return Ok(None);
    }
    let files = [&args.source.file, file].map(|file| session.setup.relative_to_store(file));
    // Whether the model is scripted is part of the identity, so that a real batch never reprints a
    // scripted answer.
    let identity = json!([files, workflow.id(), session.setup.scripts_the_model()]);
    let retention = session.setup.settings.retention();
    let mut history = History::new(&identity.to_string(), retention);
    if !args.batch.resume {
        return Ok(Some(history));
    }
    let caller = session.setup.caller(args.input.caller.as_deref());
    match history.resume(&session.runtime, caller).await? {
        Found::Nothing => {
            console::note("The store has no earlier batch of this workflow and file; starting one.")
        }
        Found::OtherCaller(other) => {
            return Err(CliError::usage(format_args!(
                "the batch ran for {}; give --caller as it was then, or leave out --resume to run \
                 every row anew",
                format::caller(&other)
            )));
        }
        Found::Batch if history.may_be_pruned(retention) => {
            return Err(CliError::usage(
                "the batch is older than store.retention, so finished rows may be forgotten and \
                 would run again; put the remaining rows in a file of their own",
            ));
        }
        Found::Batch => {}
    }
    Ok(Some(history))
}

struct Batch<'a> {
    session: &'a Session<'a>,
    workflow: &'a Workflow,
    args: &'a BatchArgs,
    options: RunOptions,
    allowance: Allowance,
    denials: Denials,
}

impl<'a> Batch<'a> {
    async fn new(
        session: &'a Session<'a>,
        workflow: &'a Workflow,
        RunArgs { batch: args, input, .. }: &'a RunArgs,
        history: Option<&History>,
    ) -> Result<Self, Error> {
        // Spending is counted without a limit too, since `--resume` may bring one.
        let name = history.map(History::name);
        let max_cost = args.max_cost.unwrap_or(f64::INFINITY);
        let allowance = session.runtime.allowance(&name.unwrap_or_default(), max_cost).await?;
        let options = RunOptions::default().listen(Listen::Outcome).model_retries(MODEL_RETRIES);
        let caller = session.setup.caller(input.caller.as_deref());
        let mut options = options.in_batch().allowance(&allowance).caller(caller);
        if let Some(history) = history {
            options = history.tagged(options);
        }
        Ok(Self { session, workflow, args, options, allowance, denials: Denials::default() })
    }

    async fn run_rows(
        &self,
        file: &Path,
        rows: Rows,
        mut history: Option<History>,
    ) -> CommandResult {
        if let Some(history) = &history {
            self.cancel_outdated(file, matches!(rows, Rows::Csv(_)), history).await?;
        }
        let size = size_of_file(file).filter(|_| self.args.limit.is_none());
        let mut tally = Tally::new(self.workflow.id(), size);
        let cut_short = Cell::new(None);
        let mut rows =
            rows.stream(self.args.limit.unwrap_or(usize::MAX), &self.session.setup.settings);
        let finished = stream::poll_fn(|cx| rows.poll_recv(cx))
            .take_until(signal::received())
            .scan((), |(), row| {
                ready(unless_stdout_closed(row, file).map_err(|e| cut_short.set(Some(e))).ok())
            })
            .map(|mut row| {
                let history = history.as_mut().filter(|_| row.fault.is_none());
                let earlier = history.map(|history| history.claim(&row));
                async move { (self.run_row(&mut row, earlier).await, row) }
            })
            .buffered(self.args.parallel.map_or(DEFAULT_PARALLEL, NonZeroUsize::get));
        let mut finished = pin!(finished);
        while let Some((outcome, row)) = finished.next().await {
            tally.record(&row, outcome);
            console::keep_up().await;
        }
        let exit = tally.finish();
        if self.args.resume && signal::pending().is_none() {
            tally.mention_other_costs(self.allowance.spent().await?);
        }
        self.advise(&tally.counts, exit);
        cut_short.take().map_or(Ok(exit), Err)
    }

    /// Cancels the unfinished runs of rows that have been removed or changed. Otherwise a person
    /// could approve both the old and the corrected form of a row. Removed rows are found only for
    /// a file, since a pipe cannot be read twice.
    async fn cancel_outdated(
        &self,
        file: &Path,
        is_csv: bool,
        history: &History,
    ) -> Result<(), CliError> {
        let mark = self.args.csv.decimal;
        let mut outdated: HashSet<_> =
            is_csv.then(|| history.misread(mark)).into_iter().flatten().collect();
        if mark.is_none() && !outdated.is_empty() {
            return Err(CliError::usage(
                "rows of this batch were read with --decimal comma; give --decimal again",
            ));
        }
        if !history.unfinished().is_empty() && size_of_file(file).is_some() {
            let rows = open(file, self.args, self.session.setup)?
                .stream(usize::MAX, &self.session.setup.settings);
            outdated.extend(history.left_over(rows).await.map_err(|e| unreadable(file, &e))?);
        }
        let runs = Vec::from_iter(
            history.unfinished().iter().filter(|run| outdated.contains(run.as_str())),
        );
        // Newest first, since cancelling the head of a queue starts the run behind it.
        for run in &runs {
            self.session.runtime.cancel(run).await?;
        }
        if !runs.is_empty() {
            let runs = format::count(runs.len() as u64, "run");
            console::note(format_args!("Cancelled {runs} of rows that have changed or are gone."));
        }
        Ok(())
    }

    async fn run_row(
        &self,
        row: &mut Row,
        claimed: Option<(RowKey, Option<EarlierRun>)>,
    ) -> RowOutcome {
        if let Some(fault) = &row.fault {
            return RowOutcome::Bad(fault.clone());
        }
        self.reprint_or_run(row, claimed).await.unwrap_or_else(|error| match error {
            Error::Input(fault) => RowOutcome::Bad(fault),
            error => RowOutcome::NotRun(error.to_string()),
        })
    }

    async fn reprint_or_run(
        &self,
        row: &mut Row,
        claimed: Option<(RowKey, Option<EarlierRun>)>,
    ) -> Result<RowOutcome, Error> {
        let runtime = &self.session.runtime;
        let (key, is_new) = match claimed {
            Some((key, Some(earlier))) => {
                let run = runtime.latest_attempt(&earlier.id).await?;
                // Its steps are gone, so nothing tells whether a tool ran.
                if run.is_forgotten() {
                    return Ok(RowOutcome::Forgotten(run.report));
                }
                let RunRecord { report, input, retry_of, .. } = run;
                // `--decimal` can give the same row another input, and then its run was cancelled.
                let is_outdated = input != row.input;
                let has_ended =
                    if is_outdated { report.status.has_ended() } else { earlier.had_ended };
                let succeeded = report.status == RunStatus::Success;
                if !has_ended && retry_of.is_none() {
                    row.input = input;
                    (Some(key), false)
                } else if succeeded && !is_outdated
                    || retry_of.is_some()
                    || runtime.steps(&report.run_id).await?.iter().any(ran_a_tool)
                {
                    if report.model_denied && !is_outdated {
                        return self.go_on_with(report).await;
                    }
                    row.input = input;
                    return Ok(if succeeded {
                        RowOutcome::Reprinted(report)
                    } else {
                        RowOutcome::KeptFailed(report)
                    });
                } else {
                    (Some(key.next_attempt()), true)
                }
            }
            Some((key, None)) => (Some(key), true),
            None => (None, true),
        };
        if is_new && let Some(why) = self.reason_to_start_no_more().await? {
            return Ok(RowOutcome::NotRun(why));
        }
        let keyed = |options: RunOptions, key: RowKey| options.idempotency_key(key.to_string());
        let options = key.into_iter().fold(self.options.clone(), keyed);
        let run = runtime.start_with(self.workflow, row.input.clone(), options).await?;
        Ok(self.ran(run).await)
    }

    /// Retries a row whose key or quota failed after a tool had run. The tool is not called again.
    async fn go_on_with(&self, denied: RunReport) -> Result<RowOutcome, Error> {
        if self.reason_to_start_no_more().await?.is_some() {
            return Ok(RowOutcome::KeptFailed(denied));
        }
        let options = RetryOptions::default().listen(Listen::Outcome).workflow(self.workflow);
        Ok(self.ran(self.session.runtime.retry_with(&denied.run_id, options).await?).await)
    }

    async fn reason_to_start_no_more(&self) -> Result<Option<String>, Error> {
        if let Some(max) = self.args.max_cost
            && self.allowance.spent().await? >= max
        {
            return Ok(Some(format!("the batch has reached --max-cost {max}")));
        }
        Ok(self.denials.reason_to_stop().map(String::from))
    }

    async fn ran(&self, run: Run) -> RowOutcome {
        let report = self.outcome(run).await;
        self.denials.note(&report);
        RowOutcome::Ran(report)
    }

    /// Waits until the row's run ends or waits for a person. Its questions are not asked at the
    /// terminal, so that the other rows can go on.
    async fn outcome(&self, mut run: Run) -> RunReport {
        while let Some(event) = run.next().await {
            if let Event::Waiting { report, stored, .. } = event
                && !follow::needs_this_process(self.session, &report, stored)
            {
                follow::leave(self.session, run);
                return *report;
            }
        }
        follow::settled(run.finish().await)
    }

    fn advise(&self, counts: &Counts, exit: Exit) {
        let Session { setup, durable, .. } = self.session;
        if let Some(why) = self.denials.reason_to_stop().filter(|_| counts.not_run > 0) {
            console::note(format_args!("Stopped early, since {why}"));
        }
        if counts.kept_failed > 0 {
            let rows = format::count(counts.kept_failed, "failed row");
            console::note(format_args!("Not run again, since a tool had already run: {rows}."));
        }
        if counts.forgotten > 0 {
            let rows = format::count(counts.forgotten, "row");
            console::note(format_args!(
                "Not run again, and with no results, after forget: {rows}."
            ));
        }
        if counts.paused > 0 {
            let list = setup.command("runs --status paused");
            console::note(format_args!("To see the paused runs: {list}"));
        }
        match (counts.waiting, durable) {
            (0, _) => {}
            (_, true) => {
                console::note(format_args!("To see the questions: {}", setup.command("inputs")))
            }
            (_, false) => console::note("No store keeps the waiting rows, so they end here."),
        }
        if *durable && exit != Exit::Success {
            console::note(
                "To go on without repeating finished rows, add --resume to this command.",
            );
        }
    }
}

/// Whether a step sent a tool call. An `LlmActor`'s prompt is one too.
fn ran_a_tool(step: &Step) -> bool {
    let names_a_tool =
        || serde_json::from_str::<Value>(step.request.get()).is_ok_and(|r| r["tool"].is_string());
    step.sends > 0
        && (step.kind == StepKind::Tool || step.kind == StepKind::Model && names_a_tool())
}
