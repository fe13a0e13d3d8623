//! Ctrl-C and SIGTERM. The first asks for an orderly stop, and a second ends the process.

use std::io;
use std::sync::LazyLock;

use tokio::sync::watch;

use crate::exit::CliError;

static FIRST: LazyLock<watch::Sender<Option<Signal>>> = LazyLock::new(watch::Sender::default);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Interrupt = 2,
    Terminate = 15,
}

impl Signal {
    /// What a shell reports for a process that the signal ended.
    pub fn exit_code(self) -> u8 {
        128 + self as u8
    }
}

/// Installs the handlers. The first signal then completes [`received`] instead of ending the
/// process.
pub fn listen() -> Result<(), CliError> {
    let mut next = handlers()
        .map_err(|error| CliError::failed(format_args!("cannot handle signals: {error}")))?;
    actix_rt::spawn(async move {
        FIRST.send_replace(Some(next().await));
        std::process::exit(next().await.exit_code().into());
    });
    Ok(())
}

pub async fn received() {
    let _ = FIRST.subscribe().wait_for(Option::is_some).await;
}

pub fn pending() -> Option<Signal> {
    *FIRST.borrow()
}

#[cfg(unix)]
fn handlers() -> io::Result<impl AsyncFnMut() -> Signal> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move || {
        tokio::select! {
            _ = interrupt.recv() => Signal::Interrupt,
            _ = terminate.recv() => Signal::Terminate,
        }
    })
}

#[cfg(windows)]
fn handlers() -> io::Result<impl AsyncFnMut() -> Signal> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    let mut close = tokio::signal::windows::ctrl_close()?;
    Ok(async move || {
        tokio::select! {
            _ = interrupt.recv() => Signal::Interrupt,
            _ = close.recv() => Signal::Terminate,
        }
    })
}
