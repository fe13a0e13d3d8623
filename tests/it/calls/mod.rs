//! The rules on tool calls, approvals and callers, judged by what reaches a bank.

mod approvals;
mod bank;
mod callers;
mod corrections;
mod desk;
mod erasing;
mod fallbacks;
mod functions;
mod mistakes;
mod once;
mod order;
mod process;
mod rejections;
mod repeats;
mod replay;
mod retry;
mod room;
mod schedules;
mod secrets;
mod simulation;
mod stopping;
mod unknown;
#[cfg(all(unix, feature = "cli"))]
mod variables;

use callboard::{
    Answer, AnswerError, Error, InputKind, InputRequest, RunReport, RunStatus, Value, Workflow,
    json,
};

use self::bank::{Bank, Fate};
use self::desk::Desk;
use crate::support::*;

fn node(id: &str, kind: &str, config: Value) -> Value {
    json!({ "nodeId": id, "type": kind, "config": config })
}

fn chain(nodes: impl IntoIterator<Item = Value>) -> Workflow {
    workflow(json!({ "workflowId": "desk", "nodes": Value::from_iter(nodes) }))
}

/// Each edge is a source, its port and a target.
fn graph(nodes: impl IntoIterator<Item = Value>, edges: &[[&str; 3]]) -> Workflow {
    let edges = edges.iter().map(
        |[source, port, target]| json!({ "source": source, "sourcePort": port, "target": target }),
    );
    let nodes = Value::from_iter(nodes);
    workflow(json!({ "workflowId": "desk", "nodes": nodes, "edges": Value::from_iter(edges) }))
}

fn call(tool: &str, arguments: Value) -> Value {
    json!({ "tool": tool, "arguments": arguments })
}

fn pay(order: u64, amount: u64) -> Value {
    call("pay", json!({ "order": order, "amount": amount }))
}

fn refund(order: u64) -> Value {
    call("refund", json!({ "order": order }))
}

fn balance(order: u64) -> Value {
    call("balance", json!({ "order": order }))
}

/// An input in the conversation `s`.
fn says(message: &str) -> Value {
    json!({ "session": "s", "message": message })
}

/// An input that has the model make all of `calls` in one reply.
fn asks(calls: impl IntoIterator<Item = Value>) -> Value {
    says(&json!([Value::from_iter(calls)]).to_string())
}

/// An input that has the model make `calls`, one in each reply.
fn asks_in_turn(calls: impl IntoIterator<Item = Value>) -> Value {
    says(&Value::from_iter(calls.into_iter().map(|call| json!([call]))).to_string())
}

fn in_session(session: &str, input: Value) -> Value {
    merged(input, json!({ "session": session }))
}

fn approval_of(rule: impl Into<Value>) -> Value {
    json!({ "requireApproval": [rule.into()] })
}

/// What the model was given for each of its calls, in a run that succeeded.
#[track_caller]
fn told(report: &RunReport) -> Vec<String> {
    assert_eq!(report.status, RunStatus::Success, "{report:?}");
    serde_json::from_str(report.output().unwrap()["content"].as_str().unwrap()).unwrap()
}

/// The one question that the run waits on.
#[track_caller]
fn question_of(report: &RunReport) -> &InputRequest {
    assert_eq!((report.status, report.inputs.len()), (RunStatus::Waiting, 1), "{report:?}");
    &report.inputs[0]
}

fn subject_of(question: &InputRequest) -> Value {
    call(question.context["tool"].as_str().unwrap(), question.context["arguments"].clone())
}

/// The one call that the run waits to have approved.
#[track_caller]
fn awaited(report: &RunReport) -> Value {
    let question = question_of(report);
    assert_eq!(question.kind, InputKind::Approval, "{question:?}");
    subject_of(question)
}

fn unknown_calls(report: &RunReport) -> Vec<Value> {
    report.unknown_calls.iter().map(|it| call(&it.tool, it.arguments.clone())).collect()
}

#[track_caller]
fn error_of(report: &RunReport, status: RunStatus) -> &str {
    assert_eq!(report.status, status, "{report:?}");
    report.error.as_deref().unwrap()
}
