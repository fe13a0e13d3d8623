//! The commands for stored runs and their questions.

use callboard::{
    Answer, AnswerError, Error, InputFilter, InputRequest, RunFilter, RunRecord, Runtime,
    Timestamp, json,
};
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;

use super::timeline;
use crate::args::AnswerArgs;
use crate::exit::{CliError, CommandResult, Exit};
use crate::follow::{self, Follower};
use crate::session::Session;
use crate::setup::Setup;
use crate::{console, format, input};

/// The shortest prefix that can stand for an id, so that a typo or an unset shell variable does not
/// select the only candidate.
const SHORTEST_PREFIX: usize = 4;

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
                let status = timeline::status(&record, &session.runtime).await?;
                timeline::print(&record, &status, &steps.await?, full);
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

pub(super) async fn find_run(runtime: &Runtime, id: &str) -> Result<RunRecord, CliError> {
    match runtime.record(id).await {
        Err(unknown @ Error::UnknownRun(_)) => {
            let runs = runtime.stream_runs(RunFilter::default().id_prefix(id).limit(2));
            only_one(runs, id).await?.ok_or(unknown.into())
        }
        found => Ok(found?),
    }
}

pub(super) async fn find_input(runtime: &Runtime, id: &str) -> Result<InputRequest, CliError> {
    match runtime.input(id).await {
        Err(unknown @ Error::Answer(AnswerError::Unknown(_))) => {
            if let Some(input) =
                runtime.record(id).await.ok().and_then(|run| run.report.inputs.into_iter().next())
            {
                let advice =
                    format!("'{id}' is a run; to answer it, give its question {}", input.id);
                return Err(CliError::Usage(advice));
            }
            let open = runtime.stream_inputs(InputFilter::default().id_prefix(id).limit(2));
            only_one(open, id).await?.ok_or(unknown.into())
        }
        found => Ok(found?),
    }
}

/// What `prefix` stands for, given the `matches` whose ids start with it.
async fn only_one<T>(
    mut matches: BoxStream<'_, Result<T, Error>>,
    prefix: &str,
) -> Result<Option<T>, CliError> {
    if prefix.len() < SHORTEST_PREFIX {
        return Ok(None);
    }
    let first = matches.try_next().await?;
    if first.is_some() && matches.try_next().await?.is_some() {
        return Err(CliError::usage(format_args!("several ids start with '{prefix}'; give more")));
    }
    Ok(first)
}
