//! `retry`.

use std::path::Path;

use callboard::{RetryOptions, Workflow};

use super::stored::find_run;
use crate::console;
use crate::exit::{CliError, CommandResult};
use crate::follow::Follower;
use crate::session::Session;
use crate::setup::Setup;

pub async fn retry(run: &str, with: Option<&Path>, setup: &Setup) -> CommandResult {
    setup.announce_script();
    let session = Session::with_existing_store(setup)?;
    let job = async {
        let asked = find_run(&session.runtime, run).await?.report;
        let mut options = RetryOptions::default().listen(session.listen());
        if let Some(file) = with {
            options = options.workflow(&workflow_in(file, &asked.workflow_id, setup)?);
        }
        for choice in &setup.args.model {
            options = options.model(choice.node.as_deref(), choice.provider, &choice.name);
        }
        options = setup.args.base_url.iter().fold(options, RetryOptions::base_url);

        let latest = session.runtime.latest_attempt(&asked.run_id).await?.report;
        if latest.run_id != asked.run_id {
            let (id, status) = (latest.run_id, latest.status);
            console::note(format_args!("It has been retried as run {id}, which is {status}."));
        }
        let run = session.runtime.retry_with(&asked.run_id, options).await?;
        Ok(Follower::new(&session).follow_and_report(run).await)
    };
    session.run(job).await
}

/// The file's only workflow, or the one of a bundle that has this `id`.
pub(super) fn workflow_in(file: &Path, id: &str, setup: &Setup) -> Result<Workflow, CliError> {
    let loader = setup.loader();
    match <[Workflow; 1]>::try_from(loader.all_in_file(file)?) {
        Ok([only]) => Ok(only),
        Err(_) => Ok(loader.workflow(id).file(file)?),
    }
}
