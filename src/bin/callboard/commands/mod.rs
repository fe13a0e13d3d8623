//! The commands.

mod check;
mod conversations;
mod init;
mod lists;
mod login;
mod mcp;
mod replay;
mod retry;
mod run;
mod schema;
mod spend;
mod stored;
mod test;
mod timeline;

use callboard::SettingsError;
use clap_complete::Shell;

pub use self::login::LoginArgs;
use crate::args::{Cli, Command};
use crate::exit::{CliError, CommandResult, Exit};
use crate::setup::Setup;
use crate::{batch, console};

impl Command {
    /// What to log unless `RUST_LOG` is set. The other commands show their own questions and failures.
    pub fn log_filter(&self) -> &'static str {
        match self {
            #[cfg(feature = "server")]
            Self::Serve(_) => "warn,callboard::notices=info",
            _ => "warn",
        }
    }
}

pub async fn execute(
    Cli { command, shared }: Cli,
    environment: Result<(), SettingsError>,
) -> CommandResult {
    let json = shared.json;
    let setup = environment.map_err(CliError::from).and_then(|()| Setup::new(shared));
    // Commands that need no settings work even where those are broken.
    match command {
        Command::Init { folder } => init::init(&folder, json),
        Command::Schema => Ok(schema::print()),
        Command::Completions { shell } => Ok(completions(shell, json)),
        Command::Check { files, workflow } => check::check(&files, workflow, setup, json).await,
        Command::Graph(source) => check::graph(&source, &setup?),
        Command::Run(args) => match &args.batch.each {
            Some(rows) => batch::run(rows, &args, &setup?).await,
            None => run::once(&args, &setup?).await,
        },
        Command::Chat(args) => run::chat(&args, &setup?).await,
        Command::Tools { server, stdio } => mcp::tools(&server, &stdio, &setup?).await,
        Command::Call(args) => mcp::call(&args, &setup?).await,
        Command::Login(args) => login::login(&args, &setup?).await,
        Command::Logout { url } => login::logout(&url, &setup?).await,
        Command::Runs(query) => lists::runs(query, &setup?).await,
        Command::Show { run, full } => stored::show(&run, full, &setup?).await,
        Command::Resume { run } => stored::resume(&run, &setup?).await,
        Command::Retry { run, with } => retry::retry(&run, with.as_deref(), &setup?).await,
        Command::Replay { run, with, save } => {
            replay::replay(&run, with.as_deref(), save.as_deref(), &setup?).await
        }
        Command::Test { paths } => test::test(&paths, &setup?).await,
        Command::Cancel { run } => stored::cancel(&run, &setup?).await,
        Command::Inputs(query) => lists::inputs(query, &setup?).await,
        Command::Answer(args) => stored::answer(&args, &setup?).await,
        Command::Spend => spend::list(&setup?).await,
        Command::Forget(args) => conversations::forget(&args, &setup?).await,
        Command::HandOver { conversation, to } => {
            conversations::hand_over(&conversation, &to, &setup?).await
        }
        #[cfg(feature = "server")]
        Command::Serve(args) => crate::serve::serve(args, &setup?).await,
    }
}

fn completions(shell: Shell, json: bool) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::grammar(), "callboard", &mut script);
    print_text("script", &String::from_utf8_lossy(&script), json)
}

/// Prints a command's whole output, or with `--json` an object that has it under `key`.
fn print_text(key: &str, text: &str, json: bool) -> Exit {
    match json {
        true => console::out_json(&callboard::json!({ key: text })),
        false => console::out_line(text.trim_end()),
    }
    Exit::Success
}
