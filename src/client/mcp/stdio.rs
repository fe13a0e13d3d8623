//! The stdio transport: one JSON message a line, to and from a process of our own.

use std::cell::RefCell;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::time::timeout;

use super::Server;
use super::error::Cause;
use super::process::{Pipes, Process};
use super::switchboard::{Outbox, Outgoing, Switchboard};
use crate::framing::{FramingError, LineDecoder};
use crate::mcp::incoming::addressee;
use crate::secret::redact;

const READ_BYTES: usize = 16 * 1024;
/// Far more is kept than shown, so that a secret cut in half at the start is never shown.
const STDERR_KEPT: usize = 16 * 1024;
const STDERR_SHOWN: usize = 1000;
/// How long to read on after the process has gone. A stray descendant may hold its pipes open.
const LAST_WORDS: Duration = Duration::from_millis(500);

/// Serves the session until it is retired or the process ends, and then cleans up after both.
pub(super) async fn run(
    mut process: Process,
    pipes: Pipes,
    board: Rc<Switchboard>,
    outbox: Outbox,
) {
    let stderr = RefCell::new(Vec::new());
    let output = join(read_messages(pipes.stdout, &board), keep_tail(pipes.stderr, &stderr));
    let mut output = pin!(output.fuse());
    let mut output_ended = false;
    let mut input = pin!(write_messages(pipes.stdin, outbox, &board).fuse());
    let mut life = pin!(async {
        tokio::select! {
            () = process.exited() => board.retire(),
            () = board.retired() => {}
        }
        process.stop().await
    });
    let status = loop {
        tokio::select! {
            status = &mut life => break status,
            _ = &mut input => board.retire(),
            _ = &mut output => output_ended = true,
        }
    };
    if !output_ended {
        timeout(LAST_WORDS, output).await.ok();
    }
    let stopped = Cause::Stopped {
        command: board.server().to_string(),
        status: status.map_or_else(|error| error.to_string(), |status| status.to_string()),
        stderr: last_words(&stderr.borrow(), board.server()),
    };
    board.fail(&stopped.unknown());
}

/// The only writer, so a call that is dropped cannot leave half a line. Closes stdin at the end.
async fn write_messages(
    mut stdin: ChildStdin,
    mut outbox: Outbox,
    board: &Switchboard,
) -> io::Result<()> {
    while let Some(Outgoing { request, body }) = outbox.recv().await {
        if request.is_some_and(|id| !board.is_waiting(id)) {
            continue;
        }
        let mut line = Vec::from(body);
        // In JSON, a raw line break can only be white space.
        line.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
        line.push(b'\n');
        stdin.write_all(&line).await?;
        if let Some(id) = request {
            board.mark_sent(id);
        }
    }
    Ok(())
}

async fn read_messages(mut stdout: ChildStdout, board: &Switchboard) {
    let mut lines = LineDecoder::new(board.max_reply_bytes);
    let mut buffer = vec![0; READ_BYTES];
    let mut warned = false;
    let mut on_line = |line: &str| {
        if let Err(error) = board.dispatch(line, None) {
            match addressee(line) {
                Some(id) => board.settle(id, Err(error)),
                // Many servers print a banner or a log line where only messages belong.
                None if std::mem::replace(&mut warned, true) => {}
                None => log::warn!("Ignoring stray output of {}: {error}", board.server()),
            }
        }
        Ok::<_, FramingError>(())
    };
    let ended = loop {
        match stdout.read(&mut buffer).await {
            Ok(read @ 1..) => {
                if let Err(error) = lines.feed(&buffer[..read], &mut on_line) {
                    break Err(error);
                }
            }
            _ => break lines.finish(&mut on_line),
        }
    };
    match ended {
        Ok(()) => board.retire(),
        Err(error) => board.abandon_all(&error.into()),
    }
}

/// Reads stderr so that the process never blocks on it.
async fn keep_tail(mut stderr: ChildStderr, tail: &RefCell<Vec<u8>>) {
    let mut buffer = vec![0; READ_BYTES];
    while let Ok(read @ 1..) = stderr.read(&mut buffer).await {
        let mut tail = tail.borrow_mut();
        tail.extend_from_slice(&buffer[..read]);
        let excess = tail.len().saturating_sub(STDERR_KEPT);
        tail.drain(..excess);
    }
}

fn last_words(stderr: &[u8], server: &Server) -> String {
    let text = String::from_utf8_lossy(stderr);
    let text = redact(text.trim(), server.secrets());
    text[text.ceil_char_boundary(text.len().saturating_sub(STDERR_SHOWN))..].into()
}
