//! The thread that writes stdout and stderr, in the order in which things were said.

use std::io::{self, BufWriter, ErrorKind, IsTerminal, Stdout, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{self, Receiver, Sender};

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::escape::escape;

pub enum Job {
    Out(String),
    Note(String),
    Progress(Option<Progress>),
    Flush(oneshot::Sender<()>),
}

pub struct Progress {
    pub done: u64,
    /// `None` when the total is not known.
    pub total: Option<u64>,
    pub text: String,
}

#[derive(Default)]
struct State {
    backlog: AtomicUsize,
    closed: AtomicBool,
    error: Mutex<Option<io::Error>>,
}

impl State {
    fn fail(&self, error: io::Error) {
        if !self.closed.swap(true, Relaxed) && error.kind() != ErrorKind::BrokenPipe {
            *self.error.lock() = Some(error);
        }
    }
}

pub struct Writer {
    jobs: Sender<Job>,
    state: Arc<State>,
}

impl Writer {
    pub fn start() -> Self {
        let (jobs, queue) = mpsc::channel();
        let state = Arc::<State>::default();
        let screen = Screen::new(state.clone());
        std::thread::spawn(move || screen.serve(&queue));
        Self { jobs, state }
    }

    pub fn send(&self, job: Job) {
        if let Job::Out(text) | Job::Note(text) = &job {
            self.state.backlog.fetch_add(text.len(), Relaxed);
        }
        let _ = self.jobs.send(job);
    }

    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        self.send(Job::Flush(done));
        let _ = flushed.await;
    }

    pub fn backlog(&self) -> usize {
        self.state.backlog.load(Relaxed)
    }

    pub fn is_closed(&self) -> bool {
        self.state.closed.load(Relaxed)
    }

    pub fn fail(&self, error: io::Error) {
        self.state.fail(error);
    }

    pub fn take_error(&self) -> Option<io::Error> {
        self.state.error.lock().take()
    }
}

struct Screen {
    state: Arc<State>,
    stdout: BufWriter<Stdout>,
    stdout_is_terminal: bool,
    stderr_is_terminal: bool,
    /// Streamed text has left the terminal's cursor inside a line.
    mid_line: bool,
    bar: Option<ProgressBar>,
}

impl Screen {
    fn new(state: Arc<State>) -> Self {
        Self {
            state,
            stdout: BufWriter::new(io::stdout()),
            stdout_is_terminal: io::stdout().is_terminal(),
            stderr_is_terminal: io::stderr().is_terminal(),
            mid_line: false,
            bar: None,
        }
    }

    /// Handles jobs until the queue closes. It flushes only when the queue is empty, to save
    /// writes.
    fn serve(mut self, queue: &Receiver<Job>) {
        while let Ok(first) = queue.recv() {
            std::iter::once(first).chain(queue.try_iter()).for_each(|job| self.take(job));
            self.on_stdout(Write::flush);
        }
    }

    fn take(&mut self, job: Job) {
        if let Job::Out(text) | Job::Note(text) = &job {
            self.state.backlog.fetch_sub(text.len(), Relaxed);
        }
        match job {
            Job::Out(text) if self.stdout_is_terminal => self.above_bar(|screen| {
                screen.mid_line = text.chars().next_back().map_or(screen.mid_line, |c| c != '\n');
                screen.on_stdout(|out| out.write_all(escape(&text).as_bytes()).and(out.flush()));
            }),
            Job::Out(text) => self.on_stdout(|out| out.write_all(text.as_bytes())),
            Job::Note(text) => self.note(&text),
            Job::Progress(progress) => self.draw(progress),
            Job::Flush(done) => {
                self.on_stdout(Write::flush);
                let _ = done.send(());
            }
        }
    }

    fn note(&mut self, text: &str) {
        self.on_stdout(Write::flush);
        let breaks_in = std::mem::take(&mut self.mid_line) && self.stderr_is_terminal;
        let text = format!("{}{}", if breaks_in { "\n" } else { "" }, escape(text));
        // If stderr fails, there is nowhere to report that.
        self.above_bar(|_| drop(io::stderr().write_all(text.as_bytes())));
    }

    fn on_stdout(&mut self, write: impl FnOnce(&mut BufWriter<Stdout>) -> io::Result<()>) {
        if !self.state.closed.load(Relaxed) {
            write(&mut self.stdout).unwrap_or_else(|error| self.state.fail(error));
        }
    }

    fn above_bar(&mut self, write: impl FnOnce(&mut Self)) {
        match self.bar.clone() {
            Some(bar) => bar.suspend(|| write(self)),
            None => write(self),
        }
    }

    fn draw(&mut self, progress: Option<Progress>) {
        let Some(Progress { done, total, text }) = progress.filter(|_| self.stderr_is_terminal)
        else {
            return self.bar.take().iter().for_each(ProgressBar::finish_and_clear);
        };
        let bar = self.bar.get_or_insert_with(|| {
            let layout = total.map_or("{spinner} {wide_msg}", |_| "{bar:24} {percent}% {wide_msg}");
            let bar = ProgressBar::new(total.unwrap_or(u64::MAX));
            ProgressStyle::with_template(layout).into_iter().fold(bar, ProgressBar::with_style)
        });
        bar.set_message(text);
        bar.set_position(done);
    }
}
