//! `forget` and `hand-over`.

use callboard::{ConversationFilter, Error, json};

use crate::args::ConversationArgs;
use crate::exit::{CliError, CommandResult, Exit};
use crate::session::Session;
use crate::setup::Setup;
use crate::{console, conversation, format};

pub async fn forget(args: &ConversationArgs, setup: &Setup) -> CommandResult {
    let session = Session::with_existing_store(setup)?;
    let job = async {
        let forgotten = session.runtime.forget(filter(args)).await.map_err(|e| advised(e, args))?;
        if setup.args.json {
            console::out_json(&forgotten);
        } else {
            console::out_line(format_args!(
                "Erased {} and the text of {}; {} cancelled.",
                format::count(forgotten.conversations as u64, "conversation"),
                format::count(forgotten.runs as u64, "run"),
                forgotten.cancelled
            ));
        }
        Ok(Exit::Success)
    };
    session.run(job).await
}

pub async fn hand_over(args: &ConversationArgs, to: &str, setup: &Setup) -> CommandResult {
    let session = Session::with_existing_store(setup)?;
    let to = setup.caller(Some(to));
    let job = async {
        let moved =
            session.runtime.hand_over(filter(args), to).await.map_err(|e| advised(e, args))?;
        if setup.args.json {
            console::out_json(&json!({ "conversations": moved }));
        } else {
            let moved = format::count(moved as u64, "conversation");
            console::out_line(format_args!("Handed {moved} to {}.", format::caller(to)));
        }
        Ok(Exit::Success)
    };
    session.run(job).await
}

/// `--caller` is taken as it stands, to reach what is still held under an operator's name.
fn filter(args: &ConversationArgs) -> ConversationFilter {
    let caller = args.caller.as_deref().unwrap_or(conversation::OPERATORS);
    conversation::filter(&args.session, caller, args.workflow.as_deref())
}

fn advised(error: Error, args: &ConversationArgs) -> CliError {
    match error {
        Error::UnknownConversation if args.caller.is_none() => {
            CliError::usage(format_args!("{error}; for a caller's conversation, give --caller"))
        }
        _ => error.into(),
    }
}
