//! `run --each`: one run for each row of a file, or for each file of a folder.

mod denials;
mod history;
mod key;
mod likeness;
mod out;
mod outcome;
mod reconcile;
pub mod redo;
mod rows;
mod runner;
mod tally;

use std::cell::Cell;
use std::future::ready;
use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::path::Path;

use callboard::{Script, Workflow, json};
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::{mpsc, oneshot};

use self::history::{Found, History};
use self::key::BatchId;
use self::out::Table;
use self::rows::{Row, Rows, Source};
use self::runner::Runner;
use self::tally::{Counts, Tally};
use crate::args::{BatchArgs, RunArgs};
use crate::exit::{CliError, CommandResult};
use crate::session::Session;
use crate::setup::Setup;
use crate::{attach, console, format, signal};

pub async fn run(path: &Path, args: &RunArgs, setup: &Setup) -> CommandResult {
    let workflow = setup.workflow(&args.source)?;
    check_flags(&args.batch, &workflow, setup)?;
    let source = Source { path, args, settings: &setup.settings };
    let rows = source.open()?;
    let table = args.batch.out.as_ref().map(|out| Table::create(out, source, &rows)).transpose()?;
    let total = source.count()?.map(|count| count.min(args.batch.limit.unwrap_or(usize::MAX)));
    if matches!(rows, Rows::Folder(_)) {
        attach::warn_if_unseen(&workflow);
    }
    setup.announce_script();
    let session = Session::with_store(setup)?;
    let job = async {
        session.runtime.prepare(&workflow)?;
        let history = history(source, &rows, &workflow, &session).await?;
        let runner = Runner::new(&session, &workflow, args, history.as_ref()).await?;
        // A person who has asked for a table does not want the reports on the screen too.
        let prints_reports = table.is_none() || setup.args.json || !io::stdout().is_terminal();
        let mut tally = Tally::new(workflow.id(), total, table, prints_reports);
        let spent_before = runner.allowance.spent().await?;
        let cut_short = run_rows(source, rows, history, &runner, &mut tally).await;
        let exit = tally.finish();
        // The old table may have answers for the rows that this pass has not come to.
        let is_an_unfinished_resume =
            args.batch.resume && (cut_short.is_err() || signal::pending().is_some());
        let finish =
            if is_an_unfinished_resume { Table::finish_without_replacing } else { Table::finish };
        let written = tally.table.take().map_or(Ok(()), finish);
        if args.batch.resume && signal::pending().is_none() {
            tally.mention_costs(spent_before, runner.allowance.spent().await?);
        }
        advise(&session, &runner, &tally.counts);
        cut_short.and(written).map(|()| exit)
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

/// The batch's history, or `None` when there is no store to keep one in.
async fn history(
    source: Source<'_>,
    rows: &Rows,
    workflow: &Workflow,
    Session { setup, runtime, durable }: &Session<'_>,
) -> Result<Option<History>, CliError> {
    if !durable {
        return Ok(None);
    }
    let args = source.args;
    let files = [&args.source.file, source.path].map(|file| setup.relative_to_store(file));
    // What is scripted is part of the identity, so that a real batch never reprints a made-up result.
    let script = setup.script.as_ref();
    let mut identity =
        vec![json!(files), json!(workflow.id()), json!(script.is_some_and(Script::has_replies))];
    identity.extend(script.map(|it| json!([it.real_models(), it.has_tools(), it.has_answers()])));
    let retention = setup.settings.retention();
    let batch = BatchId::new(retention, args.batch.limit.is_some());
    let mut history = History::new(&json!(identity).to_string(), batch);
    if !args.batch.resume {
        if source.can_be_read_twice() && history.is_stored(runtime).await? {
            console::note("These rows have had a batch before. Without --resume, they run anew.");
        }
        return Ok(Some(history));
    }
    let caller = setup.caller(args.input.caller.as_deref());
    let is_csv = matches!(rows, Rows::Csv(_));
    match history.resume(runtime, caller, retention, is_csv).await? {
        Found::Nothing if args.batch.redo.is_some() => {
            return Err(CliError::usage(
                "the store has no earlier batch of this workflow and file, so there is nothing to \
                 --redo",
            ));
        }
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
        Found::OldBatch => {
            return Err(CliError::usage(
                "the batch is older than store.retention, so finished rows may be forgotten and \
                 would run again; put the remaining rows in a file of their own",
            ));
        }
        Found::Batch => reconcile::reconcile(&mut history, source, is_csv, runtime).await?,
    }
    Ok(Some(history))
}

/// An error says why the rows after some point were not read.
async fn run_rows(
    source: Source<'_>,
    rows: Rows,
    mut history: Option<History>,
    runner: &Runner<'_>,
    tally: &mut Tally<'_>,
) -> Result<(), CliError> {
    let BatchArgs { limit, parallel, .. } = source.args.batch;
    let parallel = parallel.map_or(rows.usual_parallel(), NonZeroUsize::get);
    let cut_short = Cell::new(None);
    let mut rows = rows.stream(limit.unwrap_or(usize::MAX), source.settings);
    let largest_kept = source.settings.memory_limit() / rows::PARTS_OF_MEMORY / parallel;
    let (in_order, mut outcomes) = mpsc::channel(parallel);
    let running = stream::poll_fn(|cx| rows.poll_recv(cx))
        .then(move |row| in_order.clone().reserve_owned().map(|place| (place, row)))
        .take_until(signal::received())
        .scan((), |(), (place, row)| {
            let row = unless_stdout_closed(row, source).map_err(|e| cut_short.set(Some(e)));
            ready(place.ok().zip(row.ok()))
        })
        .for_each_concurrent(parallel, |(place, row)| {
            let history = history.as_mut().filter(|_| row.fault.is_none());
            let claim = history.map(|history| history.claim(&row));
            let (done, outcome) = oneshot::channel();
            place.send(outcome);
            async move {
                let outcome = runner.run_row(&row, claim).await;
                let _ = done.send((runner.set_aside(outcome, largest_kept), row));
            }
        });
    // Rows go on while stdout is slow, so that a large result is set aside as soon as it is there.
    let printing = async {
        while let Some(outcome) = outcomes.recv().await
            && let Ok((outcome, row)) = outcome.await
        {
            tally.record(&row, runner.read_back(outcome).await);
            console::keep_up().await;
        }
    };
    tokio::join!(running, printing);
    cut_short.take().map_or(Ok(()), Err)
}

/// Passes a row on, or fails once stdout is closed: running rows whose reports nobody reads would
/// only cost money.
fn unless_stdout_closed(row: io::Result<Row>, source: Source<'_>) -> Result<Row, CliError> {
    if console::is_closed() {
        return Err(CliError::failed("stdout was closed, so the remaining rows were not run"));
    }
    row.map_err(|error| source.unreadable(&error))
}

fn advise(session: &Session<'_>, runner: &Runner<'_>, counts: &Counts) {
    let Session { setup, durable, .. } = session;
    if let Some(why) = runner.denials.reason_to_stop().filter(|_| counts.not_run > 0) {
        console::note(format_args!("Stopped early, since {why}"));
    }
    if let Some(redo) = &runner.redo {
        console::note(format_args!("--redo chose {}.", format::count(redo.chosen.get(), "row")));
    }
    let redo = |condition| format!(" To run them again, add --redo {condition}.");
    for (count, noun, what, remedy) in [
        (counts.kept_failed, "failed row", "Not run again, since a tool had already run", None),
        (counts.forgotten, "row", "Not run again, and with no results, after forget", None),
        (counts.changed, "row", "Not run again, though changed since", Some("changed")),
        (
            counts.edited,
            "row",
            "Run before the workflow or its model was edited",
            Some("workflowEdited"),
        ),
    ] {
        if count > 0 {
            let (rows, remedy) = (format::count(count, noun), remedy.map(redo).unwrap_or_default());
            console::note(format_args!("{what}: {rows}.{remedy}"));
        }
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
    if *durable && (counts.has_work_left() || signal::pending().is_some()) {
        console::note("To go on without repeating finished rows, add --resume to this command.");
    }
}
