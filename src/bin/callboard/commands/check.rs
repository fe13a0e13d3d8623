//! `check` and `graph`: what can be said of a workflow without running it.

use std::path::{Path, PathBuf};

use callboard::{Fault, Loader, SettingsError, Timestamp, Workflow};

use super::print_text;
use crate::args::WorkflowArgs;
use crate::exit::{CliError, CommandResult, Exit};
use crate::session::Session;
use crate::setup::Setup;
use crate::{console, format};

const DUE_TIMES_SHOWN: usize = 3;

pub async fn check(
    files: &[PathBuf],
    workflow: Option<String>,
    setup: Result<Setup, CliError>,
    json: bool,
) -> CommandResult {
    let faults = match setup {
        Ok(setup) => check_files(files, workflow, &setup).await.unwrap_or_else(faults_of),
        Err(error) => faults_of(error),
    };
    if json {
        console::out_json(&faults);
    } else if !faults.is_empty() {
        faults.iter().for_each(console::note);
        console::note(format::count(faults.len() as u64, "mistake"));
    }
    Ok(if faults.is_empty() { Exit::Success } else { Exit::Usage })
}

async fn check_files(
    files: &[PathBuf],
    workflow: Option<String>,
    setup: &Setup,
) -> Result<Vec<Fault>, CliError> {
    let session = Session::stateless(setup)?;
    let loader = workflow.into_iter().fold(setup.loader(), Loader::workflow);
    let faults = files.iter().flat_map(|file| check_file(file, &loader, &session)).collect();
    session.runtime.shutdown().await;
    Ok(faults)
}

fn check_file(file: &Path, loader: &Loader, session: &Session<'_>) -> Vec<Fault> {
    let workflows = match loader.all_in_file(file) {
        Ok(workflows) => workflows,
        Err(error) => return error.faults().to_vec(),
    };
    // Only a runtime knows whether the routes and functions that a workflow names are there.
    let lacks = workflows.iter().filter_map(|workflow| session.runtime.prepare(workflow).err());
    let faults: Vec<_> = lacks.flat_map(|error| faults_of(error.into())).collect();
    if faults.is_empty() && !session.setup.args.json {
        let ids: Vec<_> = workflows.iter().map(Workflow::id).collect();
        console::out_line(format_args!("{}: ok ({})", file.display(), ids.join(", ")));
        workflows.iter().for_each(print_due_times);
    }
    faults
}

fn print_due_times(workflow: &Workflow) {
    let times = workflow.due_times(Timestamp::now()).take(DUE_TIMES_SHOWN);
    let times = Vec::from_iter(times.map(|time| time.to_string()));
    if !times.is_empty() {
        console::out_line(format_args!("  {} is next due at {}", workflow.id(), times.join(", ")));
    }
}

fn faults_of(error: CliError) -> Vec<Fault> {
    match error {
        CliError::Load(error) => error.faults().to_vec(),
        CliError::Settings(SettingsError::File { file, line, message }) => {
            vec![Fault { file, line: line.unwrap_or_default(), message }]
        }
        error => vec![Fault { file: String::new(), line: 0, message: error.to_string() }],
    }
}

pub fn graph(source: &WorkflowArgs, setup: &Setup) -> CommandResult {
    Ok(print_text("mermaid", &setup.workflow(source)?.mermaid(), setup.args.json))
}
