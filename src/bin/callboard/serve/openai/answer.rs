//! Which of a run's text is sent as it is written. A chunk cannot be taken back, so only text that
//! should become the run's result is.

use std::collections::HashSet;

use callboard::{Event, RunReport, RunStatus, Workflow};

use crate::follow::transcript::FAILURE_PORTS;
use crate::format;
use crate::serve::events::{LogEntry, LogReader};

/// The types of node that pass a model's answer on as it is.
const PASSING_ON: [&str; 2] = ["SESSION_MEMORY", "CONSOLE_TERMINAL"];
const PARAGRAPH: &str = "\n\n";
const VOID_NOTE: &str = "\n\n[The answer above broke off, and does not count.]";

pub struct LiveAnswer {
    /// The model nodes after which nothing changes the text, decides on it or holds it for a person.
    sources: HashSet<String>,
    /// The message whose text is being sent. Any other's waits for the report.
    message: Option<u64>,
    /// What has been sent of the model's current reply.
    reply: String,
    has_sent_text: bool,
}

impl LiveAnswer {
    pub fn of(workflow: &Workflow) -> Self {
        let edges = workflow.edges();
        let mut passing_on = HashSet::new();
        let mut sources = HashSet::new();
        for node in workflow.nodes().into_iter().rev().filter(|_| !workflow.is_state_machine()) {
            let is_last = edges
                .iter()
                .filter(|(source, port, _)| {
                    *source == node.node_id && !FAILURE_PORTS.contains(port)
                })
                .all(|(.., target)| passing_on.contains(*target));
            if is_last && node.calls_model {
                sources.insert(node.node_id);
            } else if is_last && PASSING_ON.contains(&node.node_type.as_str()) {
                passing_on.insert(node.node_id);
            }
        }
        Self { sources, message: None, reply: String::new(), has_sent_text: false }
    }

    pub fn has_a_source(&self) -> bool {
        !self.sources.is_empty()
    }

    /// The next text to send, or `None` once the rest has to come from the report. It is safe to cancel.
    pub async fn next_text(&mut self, reader: &mut LogReader) -> Option<String> {
        while let (_, LogEntry::Event(json)) = reader.next().await? {
            let text = match serde_json::from_slice(&json) {
                Ok(Event::Waiting { .. }) => break,
                Ok(event) => self.hear(event),
                Err(_) => None,
            };
            if text.is_some() {
                return text;
            }
        }
        None
    }

    fn hear(&mut self, event: Event) -> Option<String> {
        let source = event.source().filter(|source| self.sources.contains(&*source.node_id))?;
        let message = source.message_id;
        if self.message.is_some_and(|sending| sending != message) {
            return None;
        }
        match event {
            Event::Text { text, .. } if !text.is_empty() => {
                let gap = if self.reply.is_empty() { self.gap() } else { "" };
                self.message = Some(message);
                self.reply.push_str(&text);
                self.has_sent_text = true;
                Some([gap, &text].concat())
            }
            Event::Retry { .. } | Event::NodeEnd { error: Some(_), .. } => {
                (!std::mem::take(&mut self.reply).is_empty()).then(|| VOID_NOTE.into())
            }
            Event::ToolCall { .. } | Event::ToolResult { .. } | Event::Input { .. } => {
                self.reply.clear();
                None
            }
            _ => None,
        }
    }

    /// What of the run's outcome has not been sent.
    pub fn rest(&self, report: &RunReport) -> String {
        if report.status != RunStatus::Success {
            return [self.gap(), &format::outcome(report)].concat();
        }
        let mut texts =
            Vec::from_iter(report.results.iter().map(|it| format::payload(&it.payload)));
        let begun = texts
            .iter()
            .enumerate()
            .find_map(|(place, text)| Some((place, self.unsent_end(text)?.to_owned())));
        match begun {
            Some((place, end)) => {
                texts.remove(place);
                texts.insert(0, end.into());
                texts.join("\n")
            }
            None if texts.is_empty() => String::new(),
            None => [self.gap(), &texts.join("\n")].concat(),
        }
    }

    /// The rest of `text`, if the current reply is its start. A result may have been trimmed.
    fn unsent_end<'a>(&self, text: &'a str) -> Option<&'a str> {
        let whole = (text.trim() == self.reply.trim()).then_some("");
        whole.or_else(|| text.strip_prefix(&self.reply)).filter(|_| !self.reply.is_empty())
    }

    fn gap(&self) -> &'static str {
        if self.has_sent_text { PARAGRAPH } else { "" }
    }
}
