//! Running the binary in a folder of its own, on pipes or on a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread::JoinHandle;

use callboard::Value;
use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{self, OpenptFlags};
use tempfile::TempDir;

use crate::support::{TestStore, eventually};

pub struct Project {
    folder: TempDir,
    pub store: TestStore,
}

impl Project {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self { store: TestStore::of_project(folder.path()), folder }
    }

    /// With `workflow` as `flow.json`.
    pub fn with(workflow: &Value) -> Self {
        let project = Self::new();
        project.write("flow.json", workflow.to_string());
        project
    }

    /// For a test about SQLite itself. List it in `scripts/interop.d/82-postgres-tests`.
    pub fn on_sqlite(mut self) -> Self {
        self.store = TestStore::Sqlite(self.path(".callboard/callboard.db"));
        self
    }

    /// What to give `--store`: the SQLite `file`, unless the test is on PostgreSQL.
    pub fn store_or<'a>(&'a self, file: &'a str) -> &'a str {
        self.store.variable().map_or(file, |(_, url)| url)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    /// The words of `line` are its arguments.
    pub fn command(&self, line: &str) -> Command {
        self.prepare(Command::new(env!("CARGO_BIN_EXE_callboard")), line)
    }

    /// The system ends the process once it has taken this much memory or CPU time.
    pub async fn run_capped(&self, megabytes: usize, seconds: usize, line: &str) -> Ended {
        let caps = format!("ulimit -d {} && ulimit -t {seconds}", megabytes << 10);
        let mut shell = Command::new("sh");
        shell.args([
            "-c",
            &format!("{caps} && exec \"$0\" \"$@\""),
            env!("CARGO_BIN_EXE_callboard"),
        ]);
        Process::start(&mut self.prepare(shell, line)).end().await
    }

    fn prepare(&self, mut command: Command, line: &str) -> Command {
        command.args(line.split_whitespace()).current_dir(self.folder.path());
        command.env_clear().env("USER", "ada").env("PATH", std::env::var_os("PATH").unwrap());
        command.envs(self.store.variable());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn start(&self, line: &str) -> Process {
        Process::start(&mut self.command(line))
    }

    pub async fn run(&self, line: &str) -> Ended {
        self.start(line).end().await
    }

    pub async fn pipe(&self, line: &str, stdin: &str) -> Ended {
        let mut process = self.start(line);
        process.types(stdin);
        process.end().await
    }

    /// All that the terminal shows counts as stdout.
    pub fn start_at_terminal(&self, line: &str) -> Process {
        let ours = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        rustix::io::fcntl_setfd(&ours, rustix::io::FdFlags::CLOEXEC).unwrap();
        pty::grantpt(&ours).and_then(|()| pty::unlockpt(&ours)).unwrap();
        let name = pty::ptsname(&ours, []).unwrap();
        let flags = OFlags::NOCTTY | OFlags::CLOEXEC;
        let theirs = || rustix::fs::open(&*name, flags | OFlags::RDWR, Mode::empty()).unwrap();
        let mut command = self.command(line);
        command.env("TERM", "xterm").stdin(theirs()).stdout(theirs()).stderr(theirs());
        let mut process = Process::start(&mut command);
        let ours = File::from(ours);
        process.stdout = Heard::from(Some(ours.try_clone().unwrap()));
        process.stdin = Some(Box::new(ours));
        process
    }
}

/// What has come out of a pipe so far.
struct Heard(Arc<Mutex<Vec<u8>>>, JoinHandle<()>);

impl Heard {
    fn from(source: Option<impl Read + Send + 'static>) -> Self {
        let heard = Arc::<Mutex<Vec<u8>>>::default();
        let all = heard.clone();
        let listen = move || {
            let (Some(mut source), mut piece) = (source, [0; 4096]) else { return };
            while let Ok(length @ 1..) = source.read(&mut piece) {
                all.lock().extend(&piece[..length]);
            }
        };
        Self(heard, std::thread::spawn(listen))
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock()).into()
    }
}

pub struct Process {
    child: Child,
    stdin: Option<Box<dyn Write>>,
    stdout: Heard,
    stderr: Heard,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let stdin = child.stdin.take().map(|pipe| Box::new(pipe) as _);
        let stdout = Heard::from(child.stdout.take());
        let stderr = Heard::from(child.stderr.take());
        Self { child, stdin, stdout, stderr }
    }

    pub fn types(&mut self, text: &str) {
        self.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// Waits until `text` has been printed so many times.
    pub async fn shows(&self, times: usize, text: &str) {
        let printed = || self.stdout.text() + &self.stderr.text();
        eventually(async || {
            printed().matches(text).count() >= times || self.stdout.1.is_finished()
        })
        .await;
        assert!(printed().matches(text).count() >= times, "no {text:?} in: {}", printed());
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub async fn end(mut self) -> Ended {
        self.stdin = None;
        eventually(async || self.child.try_wait().unwrap().is_some()).await;
        eventually(async || self.stdout.1.is_finished() && self.stderr.1.is_finished()).await;
        let code = self.child.wait().unwrap().code();
        Ended { code, stdout: self.stdout.text(), stderr: self.stderr.text() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[derive(Debug)]
pub struct Ended {
    code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn prints(self, stdout: &str) -> Self {
        assert_eq!(self.stdout, stdout, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn shows(self, part: &str) -> Self {
        assert!(self.stdout.contains(part), "no {part:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn notes(self, part: &str) -> Self {
        assert!(self.stderr.contains(part), "no {part:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}
