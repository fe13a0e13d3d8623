//! All that the process prints and reads from its user. Threads of their own do the reading and
//! writing, so that neither a slow pipe nor a slow person holds the actors up.

mod escape;
pub mod keyboard;
mod writer;

use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::sync::LazyLock;
use std::time::Duration;

use serde::Serialize;

pub use self::writer::Progress;
use self::writer::{Job, Writer};
use crate::signal;

/// How much output may be queued for a slow reader before [`keep_up`] waits.
const BACKLOG_BYTES: usize = 1 << 20;
/// After a signal, a reader that has stalled cannot keep the process alive for longer than this.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

static WRITER: LazyLock<Writer> = LazyLock::new(Writer::start);

/// Writes to stdout: exactly to a pipe or file, and with control codes escaped to a terminal.
pub fn out(text: impl Into<String>) {
    WRITER.send(Job::Out(text.into()));
}

pub fn out_line(text: impl Display) {
    out(format!("{text}\n"));
}

/// Writes one JSON value: on one line, or indented for a person at a terminal.
pub fn out_json(value: &impl Serialize) {
    match io::stdout().is_terminal() {
        true => out_encoded(serde_json::to_string_pretty(value)),
        false => out_json_line(value),
    }
}

pub fn out_json_line(value: &impl Serialize) {
    out_encoded(serde_json::to_string(value));
}

fn out_encoded(json: serde_json::Result<String>) {
    match json {
        Ok(json) => out(json + "\n"),
        Err(error) => WRITER.fail(error.into()),
    }
}

/// Writes a line to stderr, always with control codes escaped.
pub fn note(text: impl Display) {
    WRITER.send(Job::Note(format!("{text}\n")));
}

/// The same, with the cursor left after it for the user's reply.
pub fn prompt(text: impl Display) {
    WRITER.send(Job::Note(text.to_string()));
}

/// Draws a progress bar, if stderr is a terminal. `None` takes it away.
pub fn progress(progress: Option<Progress>) {
    WRITER.send(Job::Progress(progress));
}

/// Whether stdout takes no more, as after `| head`.
pub fn is_closed() -> bool {
    WRITER.is_closed()
}

/// Waits while too much output is queued. Call it in any loop that can print without limit.
pub async fn keep_up() {
    if WRITER.backlog() > BACKLOG_BYTES {
        tokio::select! {
            () = WRITER.flush() => {}
            () = signal::received() => {}
        }
    }
}

/// Waits until all is written. A reader that has left is no error, but a full disk is.
pub async fn finish() -> io::Result<()> {
    let given_up = async {
        signal::received().await;
        tokio::time::sleep(FLUSH_TIMEOUT).await;
    };
    tokio::select! {
        () = WRITER.flush() => {}
        () = given_up => {}
    }
    WRITER.take_error().map_or(Ok(()), Err)
}

/// Sends the log to stderr through [`note`], filtered by `RUST_LOG` or else by `filter`.
pub fn take_over_logging(filter: &str) {
    env_logger::Builder::from_env(env_logger::Env::new().default_filter_or(filter))
        .format(|_, record| {
            note(format_args!("{}: {}", record.level().as_str().to_lowercase(), record.args()));
            Ok(())
        })
        .init();
}
