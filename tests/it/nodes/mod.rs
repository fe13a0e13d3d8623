//! The node host and the built-in node types, as an application uses them.

mod approvals;
mod budgets;
mod builders;
mod caching;
mod endings;
mod fallback;
mod guards;
mod host;
mod limits;
mod llm_call;
mod mcp;
mod memory;
mod memory_limit;
mod mistakes;
mod policy;
mod prices;
mod providers;
mod questions;
mod rate_limit;
mod reference;
mod routing;
#[cfg(all(unix, feature = "sqlite"))]
mod secrets;
mod spec;

use std::time::Duration;

use callboard::*;

use crate::support::*;

fn node(id: &str, kind: &str, config: Value) -> Value {
    json!({ "nodeId": id, "type": kind, "config": config })
}

fn edge(source: &str, port: &str, target: &str) -> Value {
    json!({ "source": source, "sourcePort": port, "target": target })
}

/// A workflow of one node, called `it`.
fn alone(kind: &str, config: Value) -> Workflow {
    workflow(node("it", kind, config))
}

fn hello() -> Value {
    json!({ "message": "hello" })
}

fn settings(entries: Value) -> Settings {
    let mut settings = Settings::default();
    for (key, value) in entries.as_object().unwrap() {
        settings.set(key, value.clone()).unwrap();
    }
    settings
}

fn runtime_with(entries: Value) -> Runtime {
    Runtime::builder().settings(settings(entries)).start().unwrap()
}

fn spawn(runtime: &Runtime, kind: &str, config: Value) -> NodeHandle<Message> {
    let options = config.as_object().unwrap().iter();
    let spec = options.fold(NodeSpec::new(kind), |spec, (k, v)| {
        spec.option(k, callboard::Template::new(v.clone()))
    });
    runtime.spawn(spec).unwrap()
}

/// What a fresh node makes of one message.
async fn once(kind: &str, config: Value, payload: Value) -> Result<Message, Failure> {
    in_time(spawn(&runtime(), kind, config).send(payload)).await
}

async fn run(runtime: &Runtime, flow: &Workflow, input: Value) -> RunReport {
    in_time(runtime.run(flow, input)).await.unwrap()
}

/// Reads a run to its end.
async fn events_of(mut run: Run) -> (Vec<Event>, RunReport) {
    let mut events = Vec::new();
    while let Some(event) = in_time(run.next()).await {
        events.push(event);
    }
    (events, run.finish().await)
}

fn text_in(events: &[Event]) -> String {
    let text = |event: &Event| match event {
        Event::Text { text, .. } => text.clone(),
        _ => String::new(),
    };
    events.iter().map(text).collect()
}

/// Starts a run, and gives it with the question that it waits for.
async fn until_asked(runtime: &Runtime, flow: &Workflow, input: Value) -> (Run, InputRequest) {
    let mut run = runtime.start(flow, input).await.unwrap();
    let mut report = in_time(run.settle()).await;
    assert_eq!((report.status, &report.error), (RunStatus::Waiting, &None));
    (run, report.inputs.remove(0))
}

fn lifetime(question: &InputRequest) -> Duration {
    question.expires_at.since(question.created_at)
}

async fn all_quiet(runtime: &Runtime) {
    eventually(async || runtime.stats().await == Stats::default()).await;
}

/// A status that is worth a retry, with next to no wait.
fn busy(status: u16) -> ModelReply {
    ModelReply::Raw(status, vec![("retry-after-ms", "1".into())], "busy".into())
}

#[track_caller]
fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "`{part}` is not in: {text}");
}

/// The one result of a run that went well.
#[track_caller]
fn result_of(report: &RunReport) -> &RunResult {
    assert_eq!((report.status, report.results.len()), (RunStatus::Success, 1), "{report:?}");
    &report.results[0]
}

#[track_caller]
fn error_of(report: &RunReport) -> &str {
    assert_eq!(report.status, RunStatus::Failure, "{report:?}");
    report.error.as_deref().unwrap()
}
