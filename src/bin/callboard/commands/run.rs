//! `run` and `chat`.

use callboard::{RunOptions, Timestamp, Value, Workflow};

use crate::args::{ChatArgs, InputArgs, RunArgs};
use crate::console::{self, keyboard};
use crate::exit::{CliError, CommandResult, Exit};
use crate::follow::Follower;
use crate::session::Session;
use crate::setup::Setup;
use crate::{attach, input, signal};

pub async fn once(args: &RunArgs, setup: &Setup) -> CommandResult {
    let workflow = setup.workflow(&args.source)?;
    let scheduled = workflow.scheduled_input(Timestamp::now());
    let input = match (&args.message, &args.input.session) {
        (None, None) if let Some(input) = scheduled.filter(|_| args.input.input.is_none()) => {
            input.json().clone()
        }
        (None, None) => input::read_json("--input", args.input.input.as_deref(), &setup.settings)?,
        (message, _) => {
            let conversation = input::conversation(&args.input, &setup.settings)?;
            message.iter().fold(conversation, |input, text| input::with_message(input, text))
        }
    };
    let input = attach::add_files(input, &args.attach, args.encoding)?;
    if !args.attach.is_empty() {
        attach::warn_if_unseen(&workflow);
    }
    setup.announce_script();
    let session = Session::with_store(setup)?;
    session.run(take_turn(&session, &workflow, &args.input, input)).await
}

pub async fn chat(args: &ChatArgs, setup: &Setup) -> CommandResult {
    if args.input.input.as_deref() == Some("-") {
        return Err(CliError::usage("chat reads its messages from stdin; give --input @FILE"));
    }
    let workflow = setup.workflow(&args.source)?;
    let conversation = input::conversation(&args.input, &setup.settings)?;
    setup.announce_script();
    let session = Session::with_store(setup)?;
    session.runtime.prepare(&workflow)?;
    let id = input::session_of(&conversation);
    console::note(format_args!("Talking to '{}' in --session {id}. Ctrl-D ends.", workflow.id()));
    session.run(converse(&session, &workflow, &args.input, &conversation)).await
}

/// A turn that fails does not end the conversation. One that is left unfinished does.
async fn converse(
    session: &Session<'_>,
    workflow: &Workflow,
    args: &InputArgs,
    conversation: &Value,
) -> CommandResult {
    let mut exit = Exit::Success;
    while let Some(message) = next_message().await? {
        let input = input::with_message(conversation.clone(), &message);
        match take_turn(session, workflow, args, input).await? {
            Exit::Success => {}
            Exit::Failure => exit = Exit::Failure,
            unfinished => return Ok(unfinished),
        }
    }
    Ok(signal::pending().map_or(exit, Exit::Stopped))
}

async fn next_message() -> Result<Option<String>, CliError> {
    while !console::is_closed() && signal::pending().is_none() {
        if keyboard::is_terminal() {
            console::prompt("> ");
        }
        let line = tokio::select! {
            line = keyboard::line() => line,
            () = signal::received() => None,
        };
        let line = line.transpose().map_err(|e| CliError::usage(format_args!("stdin: {e}")))?;
        match line.as_deref().map(|line| line.trim_start_matches('\u{feff}')) {
            Some(blank) if blank.trim().is_empty() => {}
            Some(message) => return Ok(Some(message.into())),
            None => break,
        }
    }
    if keyboard::is_terminal() {
        console::note("");
    }
    Ok(None)
}

async fn take_turn(
    session: &Session<'_>,
    workflow: &Workflow,
    args: &InputArgs,
    input: Value,
) -> CommandResult {
    let follower = Follower::new(session);
    let caller = session.setup.caller(args.caller.as_deref());
    let options = RunOptions::default().listen(session.listen()).caller(caller);
    let run = session.runtime.start_with(workflow, input, options).await?;
    Ok(follower.follow_and_report(run).await)
}
