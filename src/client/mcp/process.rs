//! A server's process: started with little of our environment, and never left running.

use std::io;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use crate::client::descriptors;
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
    /// Waits, if there are no descriptors for its pipes.
    pub(super) async fn start(
        program: &str,
        args: &[String],
        env: &[(String, String)],
        cwd: Option<&Path>,
    ) -> io::Result<(Self, Pipes)> {
        loop {
            match Self::spawn(program, args, env, cwd) {
                Err(error) if descriptors::ran_out(&error) => {}
                spawned => return spawned,
            }
            descriptors::pause().await;
        }
    }

    fn spawn(
        program: &str,
        args: &[String],
        env: &[(String, String)],
        cwd: Option<&Path>,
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
        let group = ProcessGroup::led_by(&child)?;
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
struct ProcessGroup {
    leader: Option<rustix::process::Pid>,
    watchdog: Option<Child>,
}

/// A shell in the server's group, which reads a pipe that nothing is written to. The pipe closes when
/// this process ends, however it ends, and the shell then ends the group.
#[cfg(unix)]
const WATCHDOG: &str = "trap '' HUP INT TERM; read _; kill -s TERM 0; sleep 1; kill -s KILL 0";

#[cfg(unix)]
impl ProcessGroup {
    fn led_by(child: &Child) -> io::Result<Self> {
        let id = child.id().and_then(|id| id.try_into().ok());
        let mut group =
            Self { leader: id.and_then(rustix::process::Pid::from_raw), watchdog: None };
        let Some(id) = id else { return Ok(group) };
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", WATCHDOG]).env_clear().env("PATH", "/usr/bin:/bin").process_group(id);
        match shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn() {
            Ok(watchdog) => group.watchdog = Some(watchdog),
            Err(error) if descriptors::ran_out(&error) => return Err(error),
            // The system has no shell, or the server has exited already.
            Err(error) => log::debug!("an MCP server may outlive a kill of this process: {error}"),
        }
        Ok(group)
    }

    fn terminate(&self) {
        self.signal(rustix::process::Signal::TERM);
    }

    fn signal(&self, signal: rustix::process::Signal) {
        if let Some(leader) = self.leader {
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
    fn led_by(_: &Child) -> io::Result<Self> {
        Ok(Self)
    }

    fn terminate(&self) {}
}
