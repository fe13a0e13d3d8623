//! A run's events as text: its answer on stdout, and its progress on stderr.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{IsTerminal, stdout};
use std::time::Duration;

use callboard::{Event, Run, RunReport, Source, Workflow};

use crate::{console, format};

const FAILURE_PORTS: [&str; 2] = ["failure", "error"];

#[derive(Clone, Copy, PartialEq)]
pub enum Voice {
    /// A model whose text is the run's answer.
    Answer,
    /// The same, but a retry may void it.
    Draft,
    /// A model whose text is only a step on the way.
    Aside,
}

/// What one message's model says up to its end, a retry or a tool call.
struct Speech {
    message: u64,
    text: String,
    /// How much of the text has been written.
    shown: usize,
    /// None of it is written until it is over.
    held: bool,
    over: bool,
}

#[derive(Default)]
pub struct Transcript {
    /// Off when stdout is for JSON.
    speaks: bool,
    voices: Option<HashMap<String, Voice>>,
    /// The first is streaming. The others wait their turn, so that answers are never mixed.
    speeches: VecDeque<Speech>,
    /// The source and text of what a state machine's actor is printing.
    printing: Option<(u64, String)>,
    /// Everything that has been printed in full, trimmed.
    said: HashSet<String>,
    mid_line: bool,
    last_failure: Option<String>,
}

impl Transcript {
    pub fn new(speaks: bool) -> Self {
        Self { speaks, ..Self::default() }
    }

    pub fn hear(&mut self, event: Event, run: &Run) {
        let Some(Source { node_id: node, message_id, .. }) = event.source().cloned() else {
            return;
        };
        let voices =
            self.voices.get_or_insert_with(|| run.workflow().map(voices).unwrap_or_default());
        let voice = voices.get(&*node).copied();
        match event {
            Event::Text { text, .. } if self.speaks => match voice {
                Some(Voice::Answer) => self.stream(message_id, &text, false),
                // A person sees the note that voids a text, but a file would keep it.
                Some(Voice::Draft) => self.stream(message_id, &text, !stdout().is_terminal()),
                Some(Voice::Aside) => {}
                None => self.print(message_id, text),
            },
            Event::Text { text, .. } if voice.is_none() => console::note(text.trim_end()),
            Event::Notice { text, .. } => {
                console::note(&text);
                self.said.insert(text.trim().into());
            }
            Event::ToolCall { tool, arguments, .. } => {
                self.end_speech(message_id);
                let arguments = format::glimpse(&arguments.to_string());
                console::note(format_args!("→ {} {arguments}", format::glimpse(&tool)));
            }
            Event::ToolResult { tool, success, text, .. } => {
                self.end_speech(message_id);
                let tool = format::glimpse(&tool);
                let text = format::glimpse(&text);
                console::note(format_args!("{} {tool}: {text}", if success { '←' } else { '✗' }));
            }
            Event::Retry { attempt, error, .. } => {
                let void =
                    if self.drop_speech(message_id) { "; the text above is void" } else { "" };
                console::note(format_args!("node '{node}' makes attempt {attempt}{void}: {error}"));
            }
            Event::NodeEnd { error: Some(error), .. } => {
                self.drop_speech(message_id);
                console::note(format_args!("node '{node}' failed: {error}"));
                self.last_failure = Some(error);
            }
            Event::NodeEnd { duration_ms, .. } => {
                self.end_speech(message_id);
                if voice == Some(Voice::Aside) {
                    let time = format::duration(Duration::from_millis(duration_ms));
                    console::note(format_args!("node '{node}' answered in {time}"));
                }
            }
            Event::Input { .. } => self.end_speech(message_id),
            _ => {}
        }
    }

    /// Prints the results that stdout has not had. Once a model's text has streamed, a result that
    /// is not text is taken to be that answer in another shape.
    pub fn finish(&mut self, report: &RunReport) {
        self.speeches.iter_mut().for_each(|speech| speech.over = true);
        self.advance();
        let last_printed = self.end_printing();
        self.end_line();
        let is_last_printed = |text: &str| {
            last_printed
                .strip_suffix(text)
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('\n'))
        };
        let has_answer = self.voices.iter().flatten().any(|(_, voice)| *voice != Voice::Aside);
        let streamed = has_answer && !self.said.is_empty();
        for result in report.results.iter().filter(|_| self.speaks) {
            let is_new = match format::text_in(&result.payload).map(str::trim) {
                Some(text) => !self.said.contains(text) && !is_last_printed(text),
                None => !streamed,
            };
            if is_new {
                let text = format::payload(&result.payload);
                console::out_line(text.strip_suffix('\n').unwrap_or(&text));
            } else if format::text_in(&result.payload).is_none() {
                let glimpse = format::glimpse(&result.payload.to_string());
                console::note(format_args!("result (--json gives it whole): {glimpse}"));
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
        match self.open_speech(message) {
            Some(place) => self.speeches[place].text.push_str(text),
            None => {
                let text = text.into();
                self.speeches.push_back(Speech { message, text, shown: 0, held, over: false });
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
        self.said.extend(text.clone());
        text.unwrap_or_default()
    }

    fn end_speech(&mut self, message: u64) {
        if let Some(place) = self.open_speech(message) {
            self.speeches[place].over = true;
            self.advance();
        }
    }

    /// Forgets the text of a failed attempt, and says whether it was too late to keep it back.
    fn drop_speech(&mut self, message: u64) -> bool {
        let dropped = self.open_speech(message).and_then(|place| self.speeches.remove(place));
        let was_shown = dropped.is_some_and(|speech| speech.shown > 0);
        if was_shown {
            self.end_line();
        }
        self.advance();
        was_shown
    }

    /// Writes all that has its turn.
    fn advance(&mut self) {
        while let Some(speech) = self.speeches.front_mut().filter(|it| it.over || !it.held) {
            let shown = std::mem::replace(&mut speech.shown, speech.text.len());
            let more = speech.text[shown..].to_owned();
            self.write(more);
            let Some(speech) = self.speeches.pop_front_if(|speech| speech.over) else { return };
            self.said.insert(speech.text.trim().into());
            self.end_line();
        }
    }

    fn open_speech(&self, message: u64) -> Option<usize> {
        self.speeches.iter().rposition(|speech| speech.message == message && !speech.over)
    }

    fn write(&mut self, text: String) {
        if !text.is_empty() {
            self.mid_line = !text.ends_with('\n');
            console::out(text);
        }
    }
}

/// A model gives the answer if no other comes after it. One that only stands by for a failure does
/// not count as coming after. In a state machine, `out.print` and `output` say what the answer is.
pub fn voices(workflow: &Workflow) -> HashMap<String, Voice> {
    let mut feeders = HashMap::<_, Vec<_>>::new();
    for (source, port, target) in workflow.edges() {
        if !FAILURE_PORTS.contains(&port) {
            feeders.entry(target).or_default().push(source);
        }
    }
    let nodes = workflow.nodes();
    let mut followed = HashSet::new();
    let mut voices = HashMap::new();
    for node in nodes.iter().rev() {
        let id = node.node_id.as_str();
        let is_followed = followed.contains(id) || workflow.is_state_machine();
        if is_followed || node.calls_model {
            followed.extend(feeders.get(id).into_iter().flatten().copied());
        }
        if node.calls_model {
            let answer = if node.may_retry { Voice::Draft } else { Voice::Answer };
            voices.insert(id.into(), if is_followed { Voice::Aside } else { answer });
        }
    }
    voices
}
