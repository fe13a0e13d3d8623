//! A run's events as text: its answer on stdout, and its progress on stderr.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{IsTerminal, stdout};
use std::time::Duration;

use callboard::{Event, Run, RunReport, Source, Workflow};

use crate::{console, format};

pub const FAILURE_PORTS: [&str; 2] = ["failure", "error"];

#[derive(Clone, Copy, PartialEq)]
pub enum TextRole {
    /// A model whose text is the run's answer.
    Answer,
    /// A model whose text is the run's answer, unless a retry discards it.
    RetryableAnswer,
    /// A model whose text only feeds a later node.
    Intermediate,
}

/// The text that a model streams for one message, up to its end, a retry or a tool call.
struct Segment {
    message: u64,
    text: String,
    /// How much of the text has been written.
    shown: usize,
    /// Whether to hold all of it back until it is complete.
    held: bool,
    complete: bool,
}

#[derive(Default)]
pub struct Transcript {
    /// Whether to print text. It is false when stdout is for JSON.
    prints_text: bool,
    text_roles: Option<HashMap<String, TextRole>>,
    /// The first is being printed. The others are buffered, so that answers are never interleaved.
    segments: VecDeque<Segment>,
    /// The source and text of what a state machine's actor is printing.
    printing: Option<(u64, String)>,
    /// Everything that has been printed in full, trimmed.
    printed: HashSet<String>,
    mid_line: bool,
    last_failure: Option<String>,
}

impl Transcript {
    pub fn new(prints_text: bool) -> Self {
        Self { prints_text, ..Self::default() }
    }

    pub fn show_event(&mut self, event: Event, run: &Run) {
        let Some(Source { node_id: node, message_id, .. }) = event.source().cloned() else {
            return;
        };
        let text_roles = self
            .text_roles
            .get_or_insert_with(|| run.workflow().map(text_roles).unwrap_or_default());
        let role = text_roles.get(&*node).copied();
        match event {
            Event::Text { text, .. } if self.prints_text => match role {
                Some(TextRole::Answer) => self.stream(message_id, &text, false),
                // At a terminal, a note can say that a retry discarded the text. A file or pipe
                // would keep the text, so hold it back.
                Some(TextRole::RetryableAnswer) => {
                    self.stream(message_id, &text, !stdout().is_terminal())
                }
                Some(TextRole::Intermediate) => {}
                None => self.print(message_id, text),
            },
            Event::Text { text, .. } if role.is_none() => console::note(text.trim_end()),
            Event::Notice { text, .. } => {
                console::note(&text);
                self.printed.insert(text.trim().into());
            }
            Event::ToolCall { tool, arguments, .. } => {
                self.end_segment(message_id);
                let arguments = format::preview(&arguments.to_string());
                console::note(format_args!("→ {} {arguments}", format::preview(&tool)));
            }
            Event::ToolResult { tool, success, text, reused, .. } => {
                self.end_segment(message_id);
                let tool = format::preview(&tool);
                let text = format::preview(&text);
                let mark = if success { '←' } else { '✗' };
                let remark = if reused { " (not sent again)" } else { "" };
                console::note(format_args!("{mark} {tool}{remark}: {text}"));
            }
            Event::Retry { attempt, error, .. } => {
                let void =
                    if self.drop_segment(message_id) { "; the text above is void" } else { "" };
                console::note(format_args!("node '{node}' makes attempt {attempt}{void}: {error}"));
            }
            Event::NodeEnd { error: Some(error), .. } => {
                self.drop_segment(message_id);
                console::note(format_args!("node '{node}' failed: {error}"));
                self.last_failure = Some(error);
            }
            Event::NodeEnd { duration_ms, .. } => {
                self.end_segment(message_id);
                if role == Some(TextRole::Intermediate) {
                    let time = format::duration(Duration::from_millis(duration_ms));
                    console::note(format_args!("node '{node}' answered in {time}"));
                }
            }
            Event::Input { .. } => self.end_segment(message_id),
            _ => {}
        }
    }

    /// Prints the results that have not been printed yet. If a model's answer was streamed, a
    /// result that is not text is assumed to repeat it, and gets only a one-line note.
    pub fn finish(&mut self, report: &RunReport) {
        self.segments.iter_mut().for_each(|segment| segment.complete = true);
        self.advance();
        let last_printed = self.end_printing();
        self.end_line();
        let is_last_printed = |text: &str| {
            last_printed
                .strip_suffix(text)
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('\n'))
        };
        let has_answer =
            self.text_roles.iter().flatten().any(|(_, role)| *role != TextRole::Intermediate);
        let streamed = has_answer && !self.printed.is_empty();
        for result in report.results.iter().filter(|_| self.prints_text) {
            let is_new = match result.payload.main_text().map(str::trim) {
                Some(text) => !self.printed.contains(text) && !is_last_printed(text),
                None => !streamed,
            };
            if is_new {
                let text = format::payload(&result.payload);
                console::out_line(text.strip_suffix('\n').unwrap_or(&text));
            } else if result.payload.main_text().is_none() {
                let preview = format::preview(&result.payload.to_string());
                console::note(format_args!("result (--json gives it whole): {preview}"));
            }
        }
    }

    /// Whether the run's `error` has just been shown as a node's.
    pub fn ended_on(&self, error: &str) -> bool {
        self.last_failure.as_ref().is_some_and(|shown| error.ends_with(&format!("': {shown}")))
    }

    pub fn end_line(&mut self) {
        if self.mid_line {
            self.write("\n".into());
        }
    }

    fn stream(&mut self, message: u64, text: &str, held: bool) {
        match self.open_segment(message) {
            Some(place) => self.segments[place].text.push_str(text),
            None => {
                let text = text.into();
                self.segments.push_back(Segment { message, text, shown: 0, held, complete: false });
            }
        }
        self.advance();
    }

    /// A state machine does one thing at a time, so its text never has to wait.
    fn print(&mut self, message: u64, text: String) {
        if self.printing.as_ref().is_some_and(|(printing, _)| *printing != message) {
            self.end_printing();
            self.end_line();
        }
        self.printing.get_or_insert((message, String::new())).1.push_str(&text);
        self.write(text);
    }

    fn end_printing(&mut self) -> String {
        let text = self.printing.take().map(|(_, text)| text.trim().to_owned());
        self.printed.extend(text.clone());
        text.unwrap_or_default()
    }

    fn end_segment(&mut self, message: u64) {
        if let Some(place) = self.open_segment(message) {
            self.segments[place].complete = true;
            self.advance();
        }
    }

    /// Discards the text of a failed attempt, and returns whether some of it was already printed.
    fn drop_segment(&mut self, message: u64) -> bool {
        let dropped = self.open_segment(message).and_then(|place| self.segments.remove(place));
        let was_shown = dropped.is_some_and(|segment| segment.shown > 0);
        if was_shown {
            self.end_line();
        }
        self.advance();
        was_shown
    }

    /// Prints the buffered text in order, up to the first segment that is not complete.
    fn advance(&mut self) {
        while let Some(segment) = self.segments.front_mut().filter(|it| it.complete || !it.held) {
            let shown = std::mem::replace(&mut segment.shown, segment.text.len());
            let more = segment.text[shown..].to_owned();
            self.write(more);
            let Some(segment) = self.segments.pop_front_if(|segment| segment.complete) else {
                return;
            };
            self.printed.insert(segment.text.trim().into());
            self.end_line();
        }
    }

    fn open_segment(&self, message: u64) -> Option<usize> {
        self.segments.iter().rposition(|segment| segment.message == message && !segment.complete)
    }

    fn write(&mut self, text: String) {
        if !text.is_empty() {
            self.mid_line = !text.ends_with('\n');
            console::out(text);
        }
    }
}

/// The role of each model node, by id. A model gives the answer if no other model is downstream of
/// it, not counting those reached through a failure port. In a state machine none does, since
/// `out.print` and `output` give the answer.
pub fn text_roles(workflow: &Workflow) -> HashMap<String, TextRole> {
    let mut parents = HashMap::<_, Vec<_>>::new();
    for (source, port, target) in workflow.edges() {
        if !FAILURE_PORTS.contains(&port) {
            parents.entry(target).or_default().push(source);
        }
    }
    let nodes = workflow.nodes();
    let mut followed = HashSet::new();
    let mut text_roles = HashMap::new();
    for node in nodes.iter().rev() {
        let id = node.node_id.as_str();
        let is_followed = followed.contains(id) || workflow.is_state_machine();
        if is_followed || node.calls_model {
            followed.extend(parents.get(id).into_iter().flatten().copied());
        }
        if node.calls_model {
            let answer = if node.may_retry { TextRole::RetryableAnswer } else { TextRole::Answer };
            text_roles.insert(id.into(), if is_followed { TextRole::Intermediate } else { answer });
        }
    }
    text_roles
}
