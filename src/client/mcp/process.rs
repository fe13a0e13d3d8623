//! A server's process: started with little of our environment, and never left running.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use crate::secret::{Secret, passwords_in};

/// How long a server gets to exit, before and after it is asked to.
const GRACE: Duration = Duration::from_secs(1);

/// The environment variables that a server inherits: only those that programs need in order to run,
/// so that it does not get our keys.
#[cfg(unix)]
const INHERITED: &[&str] =
    &["HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"];
#[cfg(not(unix))]
const INHERITED: &[&str] = &[
    "APPDATA",
    "HOMEDRIVE",
    "HOMEPATH",
    "LOCALAPPDATA",
    "PATH",
    "PATHEXT",
    "PROGRAMFILES",
    "SYSTEMDRIVE",
    "SYSTEMROOT",
    "TEMP",
    "USERNAME",
    "USERPROFILE",
];

/// Behind a company's proxy, a server or its launcher reaches nothing without these.
const PROXIES: &[&str] = &[
    "ALL_PROXY",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
    "all_proxy",
    "http_proxy",
    "https_proxy",
    "no_proxy",
];
const CERTIFICATES: &[&str] = &[
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
];

/// The passwords in the variables that a server inherits.
pub(crate) fn inherited_secrets() -> Vec<Secret> {
    let proxies = PROXIES.iter().filter_map(|name| std::env::var(name).ok());
    proxies.flat_map(|url| Vec::from_iter(passwords_in(&url).map(Secret::from))).collect()
}

pub(super) struct Pipes {
    pub(super) stdin: ChildStdin,
    pub(super) stdout: ChildStdout,
    pub(super) stderr: ChildStderr,
}

/// Dropping it kills the process and, on Unix, whatever that started.
pub(super) struct Process {
    child: Child,
    group: ProcessGroup,
}

impl Process {
    pub(super) fn spawn(
        program: &str,
        args: &[String],
        env: &[(String, String)],
        cwd: Option<&str>,
    ) -> io::Result<(Self, Pipes)> {
        let inherited = INHERITED.iter().chain(PROXIES).chain(CERTIFICATES);
        let inherited = inherited.filter_map(|name| Some((name, std::env::var_os(name)?)));
        let mut command = Command::new(program);
        command.args(args).env_clear().envs(inherited).envs(env.iter().cloned());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Some(folder) = cwd {
            command.current_dir(folder);
        }
        #[cfg(unix)]
        command.process_group(0);
        let mut child = command.kill_on_drop(true).spawn()?;
        let group = ProcessGroup::led_by(&child);
        match (child.stdin.take(), child.stdout.take(), child.stderr.take()) {
            (Some(stdin), Some(stdout), Some(stderr)) => {
                Ok((Self { child, group }, Pipes { stdin, stdout, stderr }))
            }
            _ => Err(io::ErrorKind::BrokenPipe.into()),
        }
    }

    pub(super) async fn exited(&mut self) {
        self.child.wait().await.ok();
    }

    /// Waits for a process whose stdin is being closed, then asks it to end, then kills it.
    pub(super) async fn stop(mut self) -> io::Result<ExitStatus> {
        if timeout(GRACE, self.exited()).await.is_err() {
            self.group.terminate();
            if timeout(GRACE, self.exited()).await.is_err() {
                self.child.start_kill()?;
            }
        }
        self.child.wait().await
    }
}

/// Launchers such as `npx` run the real server as their child, so signals go to the whole group.
#[cfg(unix)]
struct ProcessGroup(Option<rustix::process::Pid>);

#[cfg(unix)]
impl ProcessGroup {
    fn led_by(child: &Child) -> Self {
        Self(child.id().and_then(|id| rustix::process::Pid::from_raw(id.try_into().ok()?)))
    }

    fn terminate(&self) {
        self.signal(rustix::process::Signal::TERM);
    }

    fn signal(&self, signal: rustix::process::Signal) {
        if let Some(leader) = self.0 {
            // This fails if the group has already exited, which is fine.
            rustix::process::kill_process_group(leader, signal).ok();
        }
    }
}

#[cfg(unix)]
impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.signal(rustix::process::Signal::KILL);
    }
}

/// Other systems have no `SIGTERM` or process groups, so only the process itself is killed.
#[cfg(not(unix))]
struct ProcessGroup;

#[cfg(not(unix))]
impl ProcessGroup {
    fn led_by(_: &Child) -> Self {
        Self
    }

    fn terminate(&self) {}
}
