//! `runs` and `inputs`.

use std::io::{self, IsTerminal};
use std::pin::pin;

use callboard::{Error, RunRecord, Runtime, Timestamp};
use futures_util::{Stream, StreamExt, TryStreamExt};
use serde::Serialize;

use super::stored::{find_input, find_run};
use super::timeline;
use crate::exit::{CliError, CommandResult, Exit};
use crate::follow::question;
use crate::listing::{InputQuery, RunQuery, json_array};
use crate::session::Session;
use crate::setup::Setup;
use crate::{console, format, signal};

const RUNS_LISTED: usize = 30;

pub async fn runs(mut query: RunQuery, setup: &Setup) -> CommandResult {
    let session = Session::with_existing_store(setup)?;
    let default_limit = (query.limit.is_none() && !setup.args.json).then_some(RUNS_LISTED);
    query.limit = query.limit.or(default_limit);
    let job = async {
        if let Some(before) = &mut query.before {
            *before = find_run(&session.runtime, before).await?.report.run_id;
        }
        let records = session.runtime.stream_runs(query.filter(setup.settings.server()));
        if setup.args.json {
            return print_json(records).await;
        }
        let rows: Vec<_> =
            records.and_then(|record| row(record, &session.runtime)).try_collect().await?;
        let Some([oldest, ..]) = rows.last().cloned() else {
            console::note("No runs.");
            return Ok(Exit::Success);
        };
        let may_have_more = default_limit == Some(rows.len());
        let head = ["RUN", "WORKFLOW", "STATUS", "STARTED", "USAGE"].map(String::from);
        let table = format::table(&Vec::from_iter([head].into_iter().chain(rows)));
        table.into_iter().for_each(console::out_line);
        if may_have_more {
            console::note(format_args!(
                "These are the newest {RUNS_LISTED}; --limit shows more, and --before {oldest} the next."
            ));
        }
        Ok(Exit::Success)
    };
    session.run(job).await
}

async fn row(record: RunRecord, runtime: &Runtime) -> Result<[String; 5], Error> {
    let report = &record.report;
    let age = Timestamp::now().since(record.started_at);
    Ok([
        report.run_id.clone(),
        format::preview(&report.workflow_id),
        timeline::status(&record, runtime).await?,
        format!("{} ago", format::duration(age)),
        format::usage(&report.usage),
    ])
}

pub async fn inputs(mut query: InputQuery, setup: &Setup) -> CommandResult {
    let session = Session::with_existing_store(setup)?;
    let job = async {
        if let Some(before) = &mut query.before {
            *before = find_input(&session.runtime, before).await?.id;
        }
        let inputs = session.runtime.stream_inputs(query.filter());
        if setup.args.json {
            return print_json(inputs).await;
        }
        let entries = inputs.enumerate().map(|(place, input)| {
            let input = input?;
            let gap = if place == 0 { "" } else { "\n" };
            Ok(format!("{gap}Run {}\n{}\n", input.run_id, question::with_command(&input, setup)))
        });
        if print(entries).await? == 0 {
            console::note("No open questions.");
        }
        Ok(Exit::Success)
    };
    session.run(job).await
}

/// Prints an array on one line, or indented for a person at a terminal.
async fn print_json<T: Serialize>(items: impl Stream<Item = Result<T, Error>>) -> CommandResult {
    let encode = match io::stdout().is_terminal() {
        true => serde_json::to_string_pretty::<T>,
        false => serde_json::to_string::<T>,
    };
    print(json_array(items.map(|item| encode(&item?).map_err(CliError::failed)))).await?;
    console::out("\n");
    Ok(Exit::Success)
}

/// Prints `pieces` no faster than stdout takes them, and returns how many there were.
async fn print(pieces: impl Stream<Item = Result<String, CliError>>) -> Result<usize, CliError> {
    let mut pieces = pin!(pieces);
    let mut printed = 0;
    while !console::is_closed()
        && let Some(piece) = pieces.try_next().await?
    {
        if signal::pending().is_some() {
            return Err(CliError::failed("the list was cut short"));
        }
        console::out(piece);
        console::keep_up().await;
        printed += 1;
    }
    Ok(printed)
}
