//! The commands for stored runs and their questions.

use callboard::{
    Answer, AnswerError, Error, InputRequest, RunFilter, RunRecord, RunStatus, Runtime, Timestamp,
    json,
};

use super::timeline;
use crate::args::AnswerArgs;
use crate::exit::{CliError, CommandResult, Exit};
use crate::follow::{self, Follower, question};
use crate::session::Session;
use crate::setup::Setup;
use crate::{console, format, input};

const RUNS_LISTED: usize = 30;
/// The shortest prefix that can stand for an id, so that a typo or an unset shell variable does not
/// select the only candidate.
const SHORTEST_PREFIX: usize = 4;

pub async fn runs(status: Option<RunStatus>, limit: Option<usize>, setup: &Setup) -> CommandResult {
    let session = Session::with_existing_store(setup)?;
    let default_limit = (limit.is_none() && !setup.args.json).then_some(RUNS_LISTED);
    let filter = status.into_iter().fold(RunFilter::default(), RunFilter::status);
    let filter = limit.or(default_limit).into_iter().fold(filter, RunFilter::limit);
    let job = async {
        let records = session.runtime.runs(filter).await?;
        if setup.args.json {
            console::out_json(&records);
        } else if records.is_empty() {
            console::note("No runs.");
        } else {
            let head = ["RUN", "WORKFLOW", "STATUS", "STARTED", "USAGE"].map(String::from);
            let rows = Vec::from_iter([head].into_iter().chain(records.iter().map(row)));
            format::table(&rows).into_iter().for_each(console::out_line);
        }
        if default_limit == Some(records.len()) {
            console::note(format_args!("These are the newest {RUNS_LISTED}; --limit shows more."));
        }
        Ok(Exit::Success)
    };
    session.run(job).await
}

fn row(record: &RunRecord) -> [String; 5] {
    let report = &record.report;
    let age = Timestamp::now().since(record.started_at);
    [
        report.run_id.clone(),
        format::preview(&report.workflow_id),
        timeline::status(record),
        format!("{} ago", format::duration(age)),
        format::usage(&report.usage),
    ]
}

pub async fn show(run: &str, full: bool, setup: &Setup) -> CommandResult {
    let session = Session::with_existing_store(setup)?;
    let job = async {
        let record = find_run(&session.runtime, run).await?;
        let steps = session.runtime.steps(&record.report.run_id);
        match (setup.args.json, full) {
            (true, false) => console::out_json(&record.report),
            (true, true) => {
                let mut whole = json!(record);
                whole["steps"] = serde_json::to_value(steps.await?).map_err(CliError::failed)?;
                console::out_json(&whole);
            }
            (false, _) => {
                timeline::print(&record, &steps.await?, full);
                if !record.driven || !record.report.inputs.is_empty() {
                    follow::advise(&session, &record.report);
                }
            }
        }
        Ok(Exit::Success)
    };
    session.run(job).await
}

pub async fn resume(run: &str, setup: &Setup) -> CommandResult {
    let session = session_for_resuming(setup)?;
    let job = async {
        let RunRecord { report, driven, .. } = find_run(&session.runtime, run).await?;
        if driven {
            console::note("Another process is at work on this run; waiting for it.");
        }
        let run = session.runtime.join_with(&report.run_id, session.listen()).await?;
        Ok(Follower::new(&session).follow_and_report(run).await)
    };
    session.run(job).await
}

pub async fn cancel(run: &str, setup: &Setup) -> CommandResult {
    let session = Session::with_existing_store(setup)?;
    let job = async {
        let before = find_run(&session.runtime, run).await?.report;
        let report = session.runtime.cancel(&before.run_id).await?;
        let id = &report.run_id;
        let status = report.status;
        match (setup.args.json, before.status.has_ended()) {
            (true, _) => console::out_json(&report),
            (false, true) => {
                console::out_line(format_args!("Run {id} had already ended: {status}"))
            }
            (false, false) => console::out_line(format_args!("Run {id}: {status}")),
        }
        format::unknown_calls(&report).into_iter().for_each(console::note);
        match report.error.filter(|_| !status.has_ended()) {
            Some(error) => Err(CliError::Failed(error)),
            None => Ok(Exit::Success),
        }
    };
    session.run(job).await
}

pub async fn inputs(setup: &Setup) -> CommandResult {
    let session = Session::with_existing_store(setup)?;
    let job = async {
        let inputs = session.runtime.inputs().await?;
        if setup.args.json {
            console::out_json(&inputs);
        } else if inputs.is_empty() {
            console::note("No open questions.");
        } else {
            let entry = |input: &InputRequest| {
                format!("Run {}\n{}\n", input.run_id, question::with_command(input, setup))
            };
            console::out(Vec::from_iter(inputs.iter().map(entry)).join("\n"));
        }
        Ok(Exit::Success)
    };
    session.run(job).await
}

pub async fn answer(args: &AnswerArgs, setup: &Setup) -> CommandResult {
    let mut answer = args.text.iter().fold(Answer::new(&args.decision), Answer::text);
    if let Some(given) = &args.arguments {
        answer = answer.arguments(input::read_json("--arguments", Some(given), &setup.settings)?);
    }
    let session = session_for_resuming(setup)?;
    let runtime = &session.runtime;
    let responder = setup.responder();
    let job = async {
        let input = find_input(runtime, &args.input).await?;
        let follower = Follower::new(&session);
        match runtime.answer_with(&input.id, answer, &responder, session.listen()).await {
            Ok(Some(run)) => Ok(follower.follow_and_report(run).await),
            Ok(None) => {
                console::note("Answered. The question came from a node outside any run.");
                Ok(Exit::Success)
            }
            Err(late @ Error::Answer(AnswerError::Closed(_))) => {
                resume_if_expired(&session, &input).await?;
                Err(late.into())
            }
            Err(error) => Err(error.into()),
        }
    };
    session.run(job).await
}

/// Resumes the question's run if its deadline has passed, so that the timeout takes effect. No
/// process may be watching the deadlines of a waiting run.
async fn resume_if_expired(session: &Session<'_>, input: &InputRequest) -> Result<(), CliError> {
    let Ok(RunRecord { report, driven, .. }) = session.runtime.record(&input.run_id).await else {
        return Ok(());
    };
    if input.expires_at <= Timestamp::now() && !report.status.has_ended() && !driven {
        let run = session.runtime.join_with(&input.run_id, session.listen()).await?;
        Follower::new(session).follow_and_report(run).await;
    }
    Ok(())
}

fn session_for_resuming(setup: &Setup) -> Result<Session<'_>, CliError> {
    if !setup.args.model.is_empty() || setup.args.base_url.is_some() {
        console::note("A stored run keeps the models and URLs that it was started with.");
    }
    setup.announce_script();
    Session::with_existing_store(setup)
}

async fn find_run(runtime: &Runtime, id: &str) -> Result<RunRecord, CliError> {
    match runtime.record(id).await {
        Err(unknown @ Error::UnknownRun(_)) => {
            let all = runtime.runs(RunFilter::default()).await?;
            by_prefix(all, id, |record| &record.report.run_id)?.ok_or(unknown.into())
        }
        found => Ok(found?),
    }
}

async fn find_input(runtime: &Runtime, id: &str) -> Result<InputRequest, CliError> {
    match runtime.input(id).await {
        Err(unknown @ Error::Answer(AnswerError::Unknown(_))) => {
            let open = runtime.inputs().await?;
            if let Some(input) = open.iter().find(|input| input.run_id == id) {
                let advice =
                    format!("'{id}' is a run; to answer it, give its question {}", input.id);
                return Err(CliError::Usage(advice));
            }
            by_prefix(open, id, |input| &input.id)?.ok_or(unknown.into())
        }
        found => Ok(found?),
    }
}

fn by_prefix<T>(mut all: Vec<T>, prefix: &str, id: fn(&T) -> &str) -> Result<Option<T>, CliError> {
    all.retain(|item| prefix.len() >= SHORTEST_PREFIX && id(item).starts_with(prefix));
    match all.len() {
        0 | 1 => Ok(all.pop()),
        many => Err(CliError::usage(format_args!("{many} ids start with '{prefix}'; give more"))),
    }
}
