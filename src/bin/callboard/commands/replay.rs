//! `replay`.

use std::path::Path;

use callboard::{Replay, ReplayOptions};

use super::retry::workflow_in;
use super::stored::find_run;
use crate::exit::{CliError, CommandResult, Exit};
use crate::session::Session;
use crate::setup::{Setup, quote};
use crate::{console, format};

pub async fn replay(
    run: &str,
    with: Option<&Path>,
    save: Option<&Path>,
    setup: &Setup,
) -> CommandResult {
    // This comes first, since a replay may cost money.
    if let Some(taken) = save.filter(|file| file.symlink_metadata().is_ok()) {
        let taken = taken.display();
        return Err(CliError::usage(format_args!("{taken} is there already; name a new file")));
    }
    if setup.args.ask {
        return Err(CliError::usage("a replay takes its answers from the run, and has no --ask"));
    }
    if let Some(script) = setup.args.script.as_deref().map(Path::display) {
        console::note(format_args!("Of {script}, a replay uses only the replies."));
    }
    let session = Session::with_existing_store(setup)?;
    let job = async {
        let asked = find_run(&session.runtime, run).await?.report;
        let mut options = ReplayOptions::default();
        if let Some(file) = with {
            options = options.workflow(&workflow_in(file, &asked.workflow_id, setup)?);
        }
        for choice in &setup.args.model {
            options = options.model(choice.node.as_deref(), choice.provider, &choice.name);
        }
        options = setup.args.base_url.iter().fold(options, ReplayOptions::base_url);

        let replay = session.runtime.replay_with(&asked.run_id, options).await?;
        if setup.args.json {
            console::out_json(&replay);
        } else {
            print(&replay);
        }
        save.map(|file| save_test(&replay, file)).transpose()?;
        Ok(if replay.same { Exit::Success } else { Exit::Failure })
    };
    session.run(job).await
}

fn print(replay: &Replay) {
    let Replay { same, differences, reused_model_calls, spent, original, .. } = replay;
    differences.iter().for_each(console::out_line);
    let verdict = match (same, differences.is_empty()) {
        (true, true) => format!("Nothing differs: the replay ends in {} too", original.status),
        (true, false) => "The replay ends with the same calls".into(),
        (false, _) => "The replay differs from the run".into(),
    };
    let made = if spent.calls == 0 { "none".into() } else { format::usage(spent) };
    console::out_line(format_args!(
        "{verdict}.\nNo tool was run. Model calls reused: {reused_model_calls}; made: {made}."
    ));
}

fn save_test(replay: &Replay, file: &Path) -> Result<(), CliError> {
    let cannot = |error| CliError::usage(format_args!("{}: {error}", file.display()));
    replay.save_test(file).map_err(cannot)?;
    let file = quote(file);
    console::note(format_args!(
        "Wrote {file}, which expects SUCCESS. It holds the run's text, so read it before you \
         commit it.\nTo run it: callboard test {file}"
    ));
    if !replay.workflow_file().is_some_and(Path::is_file) {
        console::note("The run's workflow file was not found here: put its path in `workflow`.");
    }
    Ok(())
}
