//! Lines from stdin.

use std::io::{self, IsTerminal};
use std::sync::LazyLock;

use tokio::sync::{Mutex, mpsc};

/// Started on first use, so that a command which asks nothing leaves stdin to others.
static LINES: LazyLock<Mutex<mpsc::Receiver<io::Result<String>>>> = LazyLock::new(|| {
    let (lines, read) = mpsc::channel(1);
    std::thread::spawn(move || io::stdin().lines().try_for_each(|line| lines.blocking_send(line)));
    Mutex::new(read)
});

/// Whether there is a person to ask.
pub fn is_terminal() -> bool {
    io::stdin().is_terminal()
}

/// The next line, or `None` at the end. No line is lost if the wait is given up.
pub async fn line() -> Option<io::Result<String>> {
    LINES.lock().await.recv().await
}
