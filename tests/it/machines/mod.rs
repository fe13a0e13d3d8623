//! State machines, through the public API.

mod arguments;
mod durable;
mod llm;
mod transitions;

use callboard::{Event, Run, RunReport, Runtime, Value, Workflow};

use crate::support::*;

/// What a run's listener heard.
#[derive(Default)]
struct Heard {
    text: String,
    notices: Vec<String>,
    /// As `actor: error`.
    failures: Vec<String>,
}

impl Heard {
    /// Listens until the run ends or waits.
    async fn follow(&mut self, run: &mut Run) -> RunReport {
        loop {
            match in_time(run.next()).await.unwrap() {
                Event::Text { text, .. } => self.text += &text,
                Event::Notice { text, .. } => self.notices.push(text),
                Event::NodeEnd { source, error: Some(error), .. } => {
                    self.failures.push(format!("{}: {error}", source.node_id));
                }
                Event::Waiting { report, .. } | Event::RunEnd { report, .. } => return *report,
                _ => {}
            }
        }
    }
}

fn load(runtime: &Runtime, yaml: &str) -> Workflow {
    runtime.loader().text("machine.yaml", yaml).unwrap_or_else(|error| panic!("{error}"))
}

async fn play(runtime: &Runtime, yaml: &str, input: Value) -> (RunReport, Heard) {
    let mut run = runtime.start(&load(runtime, yaml), input).await.unwrap();
    let mut heard = Heard::default();
    (heard.follow(&mut run).await, heard)
}

/// The payload of a run that has to have succeeded.
fn result(report: &RunReport) -> &Value {
    assert_eq!((report.error.as_deref(), report.results.len()), (None, 1));
    &report.results[0].payload
}

fn error(report: &RunReport) -> &str {
    report.error.as_deref().unwrap()
}
