//! `login` and `logout`: OAuth for an MCP server.

mod callback;

use std::future::pending;
use std::time::Duration;

use callboard::{LoggedIn, Login, LoginOptions, Template, json};
use clap::{Args, ValueHint};
use tokio::time::sleep;

use self::callback::Callback;
use crate::console::{self, keyboard};
use crate::exit::{CliError, CommandResult, Exit};
use crate::follow::Follower;
use crate::session::Session;
use crate::setup::Setup;
use crate::signal;

const MINUTES_TO_LOG_IN: u64 = 15;

#[derive(Args)]
pub struct LoginArgs {
    /// The MCP server's URL
    #[arg(value_hint = ValueHint::Url)]
    url: String,
    /// A scope to ask for; it may be repeated [default: those that the server names]
    #[arg(long, value_name = "NAME")]
    scope: Vec<String>,
    /// A client that you have registered [default: Callboard registers itself]
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Where to find that client's secret: decrypted:NAME or '${env.NAME}'
    #[arg(long, value_name = "REFERENCE", requires = "client_id")]
    client_secret: Option<String>,
    /// Your client's metadata document, for a server that takes one
    #[arg(long, value_name = "URL", conflicts_with = "client_id")]
    client_metadata_url: Option<String>,
    /// Where the browser is sent back to [default: a free port of 127.0.0.1]
    #[arg(long, value_name = "URL")]
    redirect_uri: Option<String>,
}

impl LoginArgs {
    fn options(&self, redirect_uri: &str) -> Result<LoginOptions, CliError> {
        let is_reference = |text: &String| text.starts_with("decrypted:") || text.starts_with("${");
        if !self.client_secret.iter().all(is_reference) {
            return Err(CliError::usage("--client-secret takes decrypted:NAME or '${env.NAME}'"));
        }
        let mut options = LoginOptions::new(&self.url, redirect_uri);
        options = self.client_id.iter().fold(options, LoginOptions::client_id);
        options = self
            .client_secret
            .iter()
            .cloned()
            .map(Template::new)
            .fold(options, LoginOptions::client_secret);
        options = self.client_metadata_url.iter().fold(options, LoginOptions::client_metadata_url);
        Ok(if self.scope.is_empty() { options } else { options.scopes(&self.scope) })
    }
}

pub async fn login(args: &LoginArgs, setup: &Setup) -> CommandResult {
    if !setup.has_shared_store() {
        return Err(CliError::usage("a login is kept in the store, so that cannot be memory"));
    }
    let callback = Callback::listen(args.redirect_uri.as_deref()).await?;
    let options = args.options(&callback.uri)?;
    let session = Session::with_store(setup)?;
    let job = async {
        let LoggedIn { scopes, runs, .. } = tokio::select! {
            logged_in = log_in(options, callback, &session) => logged_in?,
            () = signal::received() => return Err(CliError::failed("the login was given up")),
        };
        console::note(match scopes.as_slice() {
            [] => "Logged in.".into(),
            scopes => format!("Logged in, with the scopes: {}", scopes.join(" ")),
        });
        let mut reports = Vec::new();
        for run in runs {
            console::note(format_args!("Going on with run {run}, which waited for this."));
            let mut follower = Follower::new(&session);
            let run = session.runtime.join_with(&run, session.listen()).await?;
            let report = follower.follow(run).await;
            follower.conclude(&report);
            reports.push(report);
        }
        if setup.args.json {
            console::out_json(&json!({ "scopes": scopes, "runs": reports }));
        }
        Ok(signal::pending().map_or(Exit::Success, Exit::Stopped))
    };
    session.run(job).await
}

async fn log_in(
    options: LoginOptions,
    callback: Callback,
    session: &Session<'_>,
) -> Result<LoggedIn, CliError> {
    let login = session.runtime.login(options).await?;
    console::note("To log in, open this in a browser:");
    match session.setup.args.json {
        true => console::note(login.url()),
        false => console::out_line(login.url()),
    }
    console::note(
        "A browser on another machine ends on a page that does not load. Paste that page's address \
         here.",
    );
    let (address, browser) = tokio::select! {
        (address, browser) = callback.visit(&login) => (address, Some(browser)),
        address = pasted_address(&login) => (address, None),
        () = sleep(Duration::from_mins(MINUTES_TO_LOG_IN)) => {
            return Err(CliError::Failed(format!("nobody logged in for {MINUTES_TO_LOG_IN} minutes")));
        }
    };
    let outcome = login.finish(&address).await;
    if let Some(browser) = browser {
        browser.show_outcome(outcome.is_ok()).await;
    }
    Ok(outcome?)
}

/// It never comes once stdin has ended, but a browser still may.
async fn pasted_address(login: &Login) -> String {
    while let Some(Ok(line)) = keyboard::line().await {
        if login.is_redirect(&line) {
            return line;
        } else if !line.trim().is_empty() {
            console::note(
                "That is not where this login has sent the browser. Paste the whole address.",
            );
        }
    }
    pending().await
}

pub async fn logout(url: &str, setup: &Setup) -> CommandResult {
    let session = Session::with_existing_store(setup)?;
    let job = async {
        let was_logged_in = session.runtime.logout(url).await?;
        match (setup.args.json, was_logged_in) {
            (true, _) => console::out_json(&json!({ "loggedOut": was_logged_in })),
            (false, true) => console::note("Logged out."),
            (false, false) => console::note("There was no login for this URL."),
        }
        Ok(Exit::Success)
    };
    session.run(job).await
}
