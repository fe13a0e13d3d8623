//! The command line's grammar. The doc comments are its help.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;

use callboard::cli_support::Condition;
use callboard::{ProtocolVersion, Provider};
use clap::{
    ArgGroup, Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum, ValueHint,
};
use encoding_rs::Encoding;

use crate::listing::{InputQuery, RunQuery};

const AFTER_HELP: &str = "New here? `callboard init` writes a workflow that runs at once.

Exit codes: 0 success, 1 the run failed or was cancelled, 2 a bad file, argument or answer,
3 the run waits for a person, or is paused.";

/// Runs LLM and MCP workflows as supervised actors: an agent you can leave running.
#[derive(Parser)]
#[command(name = "callboard", version, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub shared: SharedArgs,
}

impl Cli {
    /// Flags that repeat are not `global`, since clap would drop those before the command in favour
    /// of those after it, and a guard from `--set` would be lost in silence.
    pub fn grammar() -> clap::Command {
        let grammar = Self::command();
        let repeating = grammar.get_arguments().filter(|flag| !flag.is_global_set());
        let repeating = Vec::from_iter(repeating.cloned());
        grammar.mut_subcommands(|command| command.args(repeating.clone()))
    }

    /// Reads the process's arguments, or exits with help or an error.
    pub fn read() -> Self {
        let matches = Self::grammar().get_matches();
        let mut cli = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        if let Some((_, after)) = matches.subcommand() {
            cli.shared.set.extend(after.get_many("set").into_iter().flatten().cloned());
            cli.shared.model.extend(after.get_many("model").into_iter().flatten().cloned());
        }
        cli
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a starter workflow, a script that runs it with no key, and a test
    Init {
        /// Where to write them
        #[arg(default_value = ".", value_hint = ValueHint::DirPath)]
        folder: PathBuf,
    },
    /// Run a workflow once, or once for each row of a file or each file of a folder
    Run(RunArgs),
    /// Talk to a workflow: each line is one run in the same conversation
    Chat(ChatArgs),
    /// Find every mistake in workflow files, with no network
    Check {
        /// JSON or YAML files
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Only this workflow of a bundle
        #[arg(long, value_name = "ID")]
        workflow: Option<String>,
    },
    /// Draw a workflow as a Mermaid diagram
    Graph(WorkflowArgs),
    /// List an MCP server's tools
    Tools {
        #[command(flatten)]
        server: ServerArgs,
        #[command(flatten)]
        stdio: StdioArgs,
    },
    /// Call one tool of an MCP server
    Call(CallArgs),
    /// Log in to an MCP server with OAuth, and go on with the runs that waited for that
    Login(crate::commands::LoginArgs),
    /// Delete the login to an MCP server, and revoke its tokens
    Logout {
        /// The MCP server's URL
        #[arg(value_hint = ValueHint::Url)]
        url: String,
    },
    /// List stored runs, newest first: 30 of them, or all with --json
    Runs(RunQuery),
    /// Show a run's steps, with tokens, cost and time
    Show {
        /// The run's id, or the start of it
        run: String,
        /// Add each prompt and reply
        #[arg(long)]
        full: bool,
    },
    /// Go on with a run that was interrupted, waits or is paused
    Resume {
        /// The run's id, or the start of it
        run: String,
    },
    /// Go on with a run that failed, was cancelled or is paused, without repeating what it finished
    Retry {
        /// The run's id, or the start of it
        run: String,
        /// Go on under this version of the workflow
        #[arg(long, value_name = "FILE")]
        with: Option<PathBuf>,
    },
    /// Play a stored run again without running any tool, and show what differs
    Replay {
        /// The run's id, or the start of it
        run: String,
        /// Play it under this version of the workflow
        #[arg(long, value_name = "FILE")]
        with: Option<PathBuf>,
        /// Keep it as a test, in a new YAML or JSON file
        #[arg(long, value_name = "FILE")]
        save: Option<PathBuf>,
    },
    /// Run tests of workflows, in memory and on recorded tools
    Test {
        /// Tests, or folders to look for them in
        #[arg(default_value = ".", value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
    /// End a run, wherever it is being driven
    Cancel {
        /// The run's id, or the start of it
        run: String,
    },
    /// List the questions that wait for a person
    Inputs(InputQuery),
    /// Answer a question, and drive its run on
    Answer(AnswerArgs),
    /// Show what has been spent under each budget with `per`
    Spend,
    /// Erase a conversation and the text of its runs, and cancel those that are unfinished
    Forget(ConversationArgs),
    /// Move a conversation to another caller
    HandOver {
        #[command(flatten)]
        conversation: ConversationArgs,
        /// The caller that gets it, or '' for the operators
        #[arg(long, value_name = "NAME")]
        to: String,
    },
    /// Serve workflows over HTTP and MCP, with a page for approvals
    #[cfg(feature = "server")]
    Serve(crate::serve::Args),
    /// Print the JSON Schema of workflow files, for editors
    Schema,
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
#[command(next_help_heading = "Shared options")]
pub struct SharedArgs {
    /// Print only JSON on stdout
    #[arg(long, global = true)]
    pub json: bool,
    /// Where state is kept: memory, a SQLite file or postgres://... [default: ./.callboard/]
    #[arg(long, global = true, env = "CALLBOARD_STORE", hide_env_values = true)]
    pub store: Option<PathBuf>,
    /// The settings file [default: ./callboard.toml, if it is there]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Change one setting, to a TOML value or plain text
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// Take replies, and perhaps tool results and answers, from a file
    #[arg(long, global = true, value_name = "FILE")]
    pub script: Option<PathBuf>,
    /// Put questions to a person, although the script has answers
    #[arg(long, global = true, requires = "script")]
    pub ask: bool,
    /// Use this model for every model node, or for one
    #[arg(long, value_name = "[NODE=]PROVIDER:NAME")]
    pub model: Vec<ModelChoice>,
    /// Send model calls to this server
    #[arg(long, global = true, value_name = "URL", value_hint = ValueHint::Url)]
    pub base_url: Option<String>,
    /// Spread calls over this many threads
    #[arg(long, global = true, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    pub threads: u16,
    /// The name to answer questions under [default: the user's login name]
    #[arg(long = "as", global = true, value_name = "NAME")]
    pub responder: Option<String>,
}

#[derive(Args)]
pub struct WorkflowArgs {
    /// A JSON or YAML workflow file
    pub file: PathBuf,
    /// Which workflow of a bundle
    #[arg(long, value_name = "ID")]
    pub workflow: Option<String>,
}

#[derive(Args)]
pub struct InputArgs {
    /// The run's input: JSON, @FILE, or - for stdin
    #[arg(long, value_name = "JSON|@FILE|-", allow_hyphen_values = true)]
    pub input: Option<String>,
    /// The conversation to go on with [default: a new one]
    #[arg(long, value_name = "ID")]
    pub session: Option<String>,
    /// Act for this caller, in its conversations [default: the operators']
    #[arg(long, value_name = "NAME")]
    pub caller: Option<String>,
}

#[derive(Args)]
pub struct ConversationArgs {
    /// The conversation's id
    #[arg(long, value_name = "ID")]
    pub session: String,
    /// The caller that it belongs to [default: the operators]
    #[arg(long, value_name = "NAME")]
    pub caller: Option<String>,
    /// Only in this workflow [default: in all]
    #[arg(long, value_name = "ID")]
    pub workflow: Option<String>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("files").args(["attach", "each"]).multiple(true))]
pub struct RunArgs {
    #[command(flatten)]
    pub source: WorkflowArgs,
    /// Add {message, sessionId} to the input
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    pub message: Option<String>,
    /// Add an image, a PDF or a text file to the input's files
    #[arg(long, value_name = "FILE", conflicts_with = "each")]
    pub attach: Vec<PathBuf>,
    /// The encoding of rows and text files that are not UTF-8, such as windows-1252
    #[arg(long, value_name = "NAME", requires = "files", value_parser = crate::encoding::named)]
    pub encoding: Option<&'static Encoding>,
    #[command(flatten)]
    pub input: InputArgs,
    #[command(flatten)]
    pub batch: BatchArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Batches")]
pub struct BatchArgs {
    /// Run once for each row of a CSV or JSON file or of - for stdin, or for each file of a folder
    #[arg(long, value_name = "ROWS", conflicts_with_all = ["message", "input", "session"])]
    pub each: Option<PathBuf>,
    /// Write the rows and their answers to a table
    #[arg(long, value_name = "FILE.csv", requires = "each")]
    pub out: Option<PathBuf>,
    /// Stop calling models once the whole batch has cost this much
    #[arg(long, value_name = "N", requires = "each", value_parser = amount)]
    pub max_cost: Option<f64>,
    /// Only the first N rows
    #[arg(long, value_name = "N", requires = "each")]
    pub limit: Option<usize>,
    /// Go on with the last batch of this file: finished rows are not run again
    #[arg(long, requires = "each")]
    pub resume: bool,
    /// Run the rows again whose last report matches, as in "data.total > 1000"
    #[arg(long, value_name = "EXPRESSION", requires = "resume", value_parser = crate::batch::redo::condition)]
    pub redo: Option<Condition>,
    /// How many rows may be under way at once [default: 256, or 24 files]
    #[arg(long, value_name = "N", requires = "each")]
    pub parallel: Option<NonZeroUsize>,
    #[command(flatten)]
    pub csv: CsvArgs,
}

#[derive(Args, Clone, Copy, Default)]
pub struct CsvArgs {
    /// The line of a CSV file that names the columns
    #[arg(long, value_name = "N", requires = "each")]
    pub header_line: Option<NonZeroUsize>,
    /// How CSV rows and --out write numbers; with comma, 1.200,50 becomes 1200.50
    #[arg(long, value_name = "MARK", ignore_case = true, requires = "each")]
    pub decimal: Option<DecimalMark>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum DecimalMark {
    Point,
    Comma,
}

#[derive(Args)]
pub struct ChatArgs {
    #[command(flatten)]
    pub source: WorkflowArgs,
    #[command(flatten)]
    pub input: InputArgs,
}

#[derive(Args)]
pub struct AnswerArgs {
    /// The question's id, or the start of it
    pub input: String,
    /// approve, reject, one of the options, or the text that was asked for
    #[arg(allow_negative_numbers = true)]
    pub decision: String,
    /// A reason, a result, or the JSON object that a form asks for
    #[arg(long, allow_hyphen_values = true)]
    pub text: Option<String>,
    /// With approve: new values for editable arguments, as a JSON object, @FILE, or - for stdin
    #[arg(long, value_name = "JSON|@FILE|-", allow_hyphen_values = true)]
    pub arguments: Option<String>,
}

#[derive(Args)]
pub struct ServerArgs {
    /// The server's URL, or `stdio` with its command after --
    #[arg(value_hint = ValueHint::Url)]
    pub url: String,
    /// Where to find the bearer token: decrypted:NAME or '${env.NAME}'
    #[arg(long, value_name = "REFERENCE")]
    pub token: Option<String>,
    /// A header to send. Its value may be a reference
    #[arg(long, value_name = "NAME=VALUE")]
    pub header: Vec<String>,
    /// A variable for a stdio server: NAME passes yours on
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<String>,
    /// The limit on one request
    #[arg(long, value_name = "SECONDS", value_parser = amount)]
    pub timeout: Option<f64>,
    /// Speak only this MCP revision
    #[arg(long, value_name = "DATE")]
    pub protocol_version: Option<ProtocolVersion>,
}

#[derive(Args)]
pub struct CallArgs {
    #[command(flatten)]
    pub server: ServerArgs,
    /// The tool's name
    pub tool: String,
    /// Its arguments: a JSON object, @FILE, or - for stdin
    #[arg(value_name = "JSON")]
    pub arguments: Option<String>,
    #[command(flatten)]
    pub stdio: StdioArgs,
}

#[derive(Args)]
pub struct StdioArgs {
    /// A stdio server's program and arguments
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ModelChoice {
    pub node: Option<String>,
    pub provider: Provider,
    pub name: String,
}

impl FromStr for ModelChoice {
    type Err = String;

    /// The first colon ends the provider, since names such as `llama3.2:1b` hold more.
    fn from_str(text: &str) -> Result<Self, String> {
        let (head, name) = text
            .split_once(':')
            .filter(|(_, name)| !name.trim().is_empty())
            .ok_or("write PROVIDER:NAME, as in ollama:llama3.2")?;
        let (node, provider) = head.rsplit_once('=').map_or((None, head), |(n, p)| (Some(n), p));
        let provider = provider.parse::<Provider>().map_err(|error| error.to_string())?;
        Ok(Self { node: node.map(String::from), provider, name: name.into() })
    }
}

fn amount(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
    number.ok_or("give a number that is not negative, such as 2.5")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grammar_is_consistent() {
        Cli::grammar().debug_assert();
    }

    #[test]
    fn a_model_name_may_hold_colons_and_equals_signs() {
        let choice = |node: Option<&str>, name: &str| ModelChoice {
            node: node.map(String::from),
            provider: Provider::Ollama,
            name: name.into(),
        };
        assert_eq!("ollama:qwen3:0.6b".parse(), Ok(choice(None, "qwen3:0.6b")));
        assert_eq!("ask=ollama:a=b:c".parse(), Ok(choice(Some("ask"), "a=b:c")));
        for bad in ["llama3.2", "llama3.2:1b", "ollama:"] {
            assert!(bad.parse::<ModelChoice>().is_err(), "{bad}");
        }
    }
}
