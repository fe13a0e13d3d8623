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

use super::error::{Cause, McpError};
use super::process::{Pipes, Process};
use super::request_router::{Outbox, Outgoing, RequestRouter};
use crate::client::http::Http;
use crate::framing::{FramingError, LineDecoder};
use crate::mcp::incoming::response_id;
use crate::secret::redact;

const READ_BYTES: usize = 16 * 1024;
/// A shorter line takes too little memory to be worth finding its run.
const LONG_LINE_BYTES: usize = 4096;
/// Far more is kept than shown, so that a secret which the start of the buffer cuts in half, and
/// which therefore cannot be masked, is never shown.
const STDERR_KEPT: usize = 16 * 1024;
const STDERR_SHOWN: usize = 1000;
/// How long to keep reading after the process has exited. A child of it may hold the pipes open.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);

/// Serves the session until it is retired or the process ends, and then cleans up after both.
pub(super) async fn run(
    mut process: Process,
    pipes: Pipes,
    router: Rc<RequestRouter>,
    outbox: Outbox,
    http: Http,
) {
    let output =
        join(read_messages(pipes.stdout, &router, &http), keep_tail(pipes.stderr, &router.stderr));
    let mut output = pin!(output.fuse());
    let mut output_ended = false;
    let mut input = pin!(write_messages(pipes.stdin, outbox, &router).fuse());
    let mut exit = pin!(async {
        tokio::select! {
            () = process.exited() => router.retire(),
            () = router.retired() => {}
        }
        process.stop().await
    });
    let status = loop {
        tokio::select! {
            status = &mut exit => break status,
            _ = &mut input => router.retire(),
            _ = &mut output => output_ended = true,
        }
    };
    if !output_ended {
        timeout(DRAIN_TIMEOUT, output).await.ok();
    }
    let stopped = Cause::Stopped {
        command: router.server().to_string(),
        status: status.map_or_else(|error| error.to_string(), |status| status.to_string()),
        stderr: stderr_excerpt(&router),
    };
    router.fail(&stopped.unknown());
}

/// Writes the outbox to stdin, and closes stdin at the end. Calls do not write for themselves, so
/// one that is dropped cannot leave half a line.
async fn write_messages(
    mut stdin: ChildStdin,
    mut outbox: Outbox,
    router: &RequestRouter,
) -> io::Result<()> {
    while let Some(Outgoing { request, body }) = outbox.recv().await {
        if request.is_some_and(|id| !router.is_waiting(id)) {
            continue;
        }
        let mut line = Vec::from(body);
        // In JSON, a raw line break can only be white space.
        line.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
        line.push(b'\n');
        stdin.write_all(&line).await?;
        if let Some(id) = request {
            router.mark_sent(id);
        }
    }
    Ok(())
}

async fn read_messages(mut stdout: ChildStdout, router: &RequestRouter, http: &Http) {
    let mut decoder = LineDecoder::new(router.max_reply_bytes).lossy();
    let mut buffer = vec![0; READ_BYTES];
    let mut warned = false;
    loop {
        let mut lines = Vec::new();
        let on_line = |line: &str| {
            lines.push(line.to_owned());
            Ok::<_, FramingError>(())
        };
        let read = stdout.read(&mut buffer).await.unwrap_or(0);
        let decoded = match read {
            0 => decoder.finish(on_line),
            _ => decoder.feed(&buffer[..read], on_line),
        };
        for line in lines {
            let has_room = make_room(&line, router, http).await;
            let may_parse = has_room.is_ok();
            let Err(error) = has_room.and_then(|()| router.dispatch(&line, None)) else { continue };
            match response_id(&line) {
                Some(id) => router.settle(id, Err(error)),
                // Many servers print a banner or a log line where only messages belong.
                None => {
                    if !std::mem::replace(&mut warned, true) {
                        log::warn!("Ignoring stray output of {}: {error}", router.server());
                    }
                    if may_parse {
                        router.dispatch_among(&line);
                    }
                }
            }
        }
        match decoded {
            Ok(()) if read > 0 => {}
            Ok(()) => return router.retire(),
            Err(error) => return router.abandon_all(&error.into()),
        }
    }
}

/// Waits until there is memory to parse a line.
async fn make_room(line: &str, router: &RequestRouter, http: &Http) -> Result<(), McpError> {
    let request = Some(line).filter(|line| line.len() > LONG_LINE_BYTES).and_then(response_id);
    let mut meter = http.meter().charged_to(request.and_then(|id| router.share_of(id)));
    Ok(meter.watch(line.as_bytes()).await?)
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

pub(super) fn stderr_excerpt(router: &RequestRouter) -> String {
    let stderr = router.stderr.borrow();
    let text = String::from_utf8_lossy(&stderr);
    let text = redact(text.trim(), router.server().secrets());
    text[text.ceil_char_boundary(text.len().saturating_sub(STDERR_SHOWN))..].into()
}
