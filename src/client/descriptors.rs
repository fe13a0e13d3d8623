//! Running out of file descriptors. That passes as other connections close, so it is waited out.

use std::io;
use std::sync::Once;
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(100);

/// Whether `error` says that the process or the system has no descriptor left.
#[cfg(unix)]
pub(super) fn ran_out(error: &io::Error) -> bool {
    use rustix::io::Errno;
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

#[cfg(not(unix))]
pub(super) fn ran_out(_: &io::Error) -> bool {
    false
}

/// Waits until it is worth trying again.
pub(super) async fn pause() {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| log::warn!("calls are waiting for file descriptors; raise ulimit -n"));
    tokio::time::sleep(PAUSE).await;
}
