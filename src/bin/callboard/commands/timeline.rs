//! A stored run, step by step.

use std::time::Duration;

use callboard::{
    Attachment, Error, InputStatus, RunRecord, RunStatus, Runtime, Step, StepKind, SubAgentReport,
    Timestamp, Value,
};
use serde_json::value::RawValue;

use crate::{console, conversation, format};

/// The report's status, marked as interrupted if it is `RUNNING` but no process drives the run.
pub async fn status(record: &RunRecord, runtime: &Runtime) -> Result<String, Error> {
    let report = &record.report;
    Ok(match report.status {
        RunStatus::Running if !record.driven => {
            let latest = runtime.input_records(&report.run_id).await?.pop();
            let has_expired = latest.is_some_and(|it| it.status == InputStatus::Expired);
            format!("RUNNING ({})", if has_expired { "question expired" } else { "interrupted" })
        }
        RunStatus::Success if report.unchanged => "SUCCESS (unchanged)".into(),
        status => status.to_string(),
    })
}

pub fn print(record: &RunRecord, status: &str, steps: &[Step], full: bool) {
    let report = &record.report;
    let shown = |text: &str| match full {
        true => format::indent(text, 10).trim_start().to_owned(),
        false => format::preview(text),
    };
    let field = |name: &str, text: &str| console::out_line(format_args!("{name:10}{text}"));
    field("Run", &format!("{} of '{}'", report.run_id, report.workflow_id));
    field("Status", status);
    record.retry_of.iter().for_each(|earlier| field("Retry of", earlier));
    let caller = conversation::caller_of(record);
    if caller != conversation::OPERATORS {
        field("Caller", &shown(caller));
    }
    let took = record.ended_at.map(|end| format::duration(end.since(record.started_at)));
    let took = took.map(|time| format!(", and took {time}")).unwrap_or_default();
    field("Started", &format!("{}{took}", record.started_at));
    field("Usage", &format::usage(&report.usage));
    field("Input", &shown(&abridged(record.input.json().clone()).to_string()));
    if !steps.is_empty() {
        print_steps(steps, record.started_at, full);
    }
    for SubAgentReport { path, status, usage, .. } in &report.sub_agents {
        field("Sub-agent", &format!("{}: {status}, {}", shown(path), format::usage(usage)));
    }
    for result in &report.results {
        let payload = abridged(result.payload.json().clone()).into();
        field("Result", &shown(&format::payload(&payload)));
    }
    let label = if report.status == RunStatus::Paused { "Paused" } else { "Error" };
    report.error.iter().for_each(|error| field(label, error));
    format::unknown_calls(report).into_iter().for_each(console::out_line);
}

fn print_steps(steps: &[Step], start: Timestamp, full: bool) {
    let entries: Vec<_> = steps.iter().map(ParsedStep::new).collect();
    let head = ["AT", "NODE", "STEP", "TOKENS", "COST", "TIME", "WHAT"].map(String::from);
    let rows = Vec::from_iter([head].into_iter().chain(entries.iter().map(|e| e.row(start))));
    console::out("\n");
    let details = [None].into_iter().chain(entries.iter().map(|entry| full.then_some(entry)));
    for (line, entry) in format::table(&rows).into_iter().zip(details) {
        console::out_line(line);
        for (label, text) in entry.iter().flat_map(|entry| entry.details()) {
            console::out_line(format_args!("    {label}:\n{}", format::indent(text, 6)));
        }
    }
    console::out("\n");
}

/// A step with its request and output parsed.
struct ParsedStep<'a> {
    step: &'a Step,
    request: Value,
    output: Value,
}

impl<'a> ParsedStep<'a> {
    fn new(step: &'a Step) -> Self {
        let parse = |raw: &RawValue| {
            serde_json::from_str(raw.get()).unwrap_or_else(|_| Value::from(raw.get()))
        };
        let output = step.output.as_deref().map(parse).map(abridged).unwrap_or_default();
        Self { step, request: parse(&step.request), output }
    }

    fn row(&self, start: Timestamp) -> [String; 7] {
        let Step { node_id, kind, usage, started_at, duration_ms, .. } = self.step;
        let tokens = (usage.tokens() > 0).then(|| {
            format!("{}+{}{}", usage.input_tokens, usage.output_tokens, format::cached(usage))
        });
        let what = [self.subject(), self.outcome()].map(|part| format::preview(&part));
        [
            format!("+{}", format::duration(started_at.since(start))),
            format::preview(node_id),
            if self.step.reused { format!("{kind} (reused)") } else { kind.to_string() },
            tokens.unwrap_or_default(),
            if usage.cost > 0.0 { format::cost(usage.cost) } else { String::new() },
            format::duration(Duration::from_millis(*duration_ms)),
            Vec::from_iter(what.into_iter().filter(|part| !part.is_empty())).join(" → "),
        ]
    }

    /// True of an `LlmActor`'s prompt too, which is a model step.
    fn is_tool_call(&self) -> bool {
        self.request["tool"].is_string()
    }

    fn subject(&self) -> String {
        let request = &self.request;
        match self.step.kind {
            _ if self.is_tool_call() => call(request),
            StepKind::Model => text(&request["model"]),
            StepKind::Question => text(&request["prompt"]),
            StepKind::ToolList | StepKind::Failure => String::new(),
            _ => self.step.key.rsplit('/').next().unwrap_or_default().into(),
        }
    }

    fn outcome(&self) -> String {
        let output = &self.output;
        match (self.step.kind, &self.step.failure) {
            (_, Some(failure)) => format!("failed: {failure}"),
            _ if self.step.output.is_none() => "no outcome yet".into(),
            _ if output.is_string() => text(output),
            (StepKind::Custom, _) if output["compaction"] == "clear" => {
                let results = format::count(items(&output["results"]).len() as u64, "result");
                format!("sets aside {results}, with about {} tokens", output["tokens"])
            }
            (StepKind::Custom, _) if output["compaction"] == "summarise" => {
                format!("summarises about {} tokens", output["tokens"])
            }
            (StepKind::Model, _) => turn(&output["turn"]),
            (StepKind::Tool, _) => {
                let others = items(&output["content"])
                    .iter()
                    .filter(|it| it["type"] != "text" && it["resource"]["text"].is_null());
                lines([text(&output["text"])].into_iter().chain(others.map(text)))
            }
            (StepKind::ToolList, _) => format::count(items(output).len() as u64, "tool"),
            (StepKind::Memory, _) if output.is_null() => String::new(),
            // In a store of format 3, a load's output is the list of turns.
            (StepKind::Memory, _) => {
                format::count(items(output.get("turns").unwrap_or(output)).len() as u64, "turn")
            }
            (StepKind::Question, _) if output.is_null() => "nobody answered in time".into(),
            (StepKind::Question, _) => {
                let [who, decision, more, corrections] =
                    ["responder", "decision", "text", "arguments"].map(|k| text(&output[k]));
                let more = if more == decision { "" } else { &more };
                let parts = [&who, "answered", &decision, &corrections, more];
                Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(" ")
            }
            (StepKind::Failure, _) => format!("failed: {}", text(&output["failure"]["cause"])),
            _ => text(output),
        }
    }

    /// What was sent and what came back, in full.
    fn details(&self) -> Vec<(String, String)> {
        let request = &self.request;
        let mut details = Vec::new();
        match self.step.kind {
            _ if self.is_tool_call() => {
                details.push(("arguments".into(), format!("{:#}", request["arguments"])));
            }
            StepKind::Model => {
                details.push(("system".into(), text(&request["system"])));
                let turns = items(&request["messages"]).iter();
                details.extend(turns.map(|sent| (text(&sent["role"]), turn(sent))));
            }
            StepKind::Question => details.push(("question".into(), self.subject())),
            _ => details.push(("request".into(), text(request))),
        }
        details.push(("reply".into(), self.outcome()));
        details.retain(|(_, text)| !text.is_empty());
        details
    }
}

/// A turn's text, its files, and then the calls that it asks for.
fn turn(turn: &Value) -> String {
    let file = |it: &Value| {
        format!("[{}, {}, {} bytes]", text(&it["name"]), text(&it["mediaType"]), it["bytes"])
    };
    let files = items(&turn["attached"]).iter().map(file);
    let calls = items(&turn["actions"]).iter().map(|action| format!("calls {}", call(action)));
    lines([text(&turn["content"])].into_iter().chain(files).chain(calls))
}

fn lines(parts: impl Iterator<Item = String>) -> String {
    Vec::from_iter(parts.filter(|part| !part.is_empty())).join("\n")
}

fn abridged(mut json: Value) -> Value {
    Attachment::abridge(&mut json);
    json
}

fn call(call: &Value) -> String {
    format!("{} {}", text(&call["tool"]), call["arguments"])
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
