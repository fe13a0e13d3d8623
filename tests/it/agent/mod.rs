//! `AGENT`: the loop of model and tools.

mod approvals;
mod budgets;
mod context;
mod functions;
mod memory;
mod outages;
mod rounds;
#[cfg(unix)]
mod servers;
mod sub_agents;
mod toolbox;
mod wire;

use callboard::{Run, RunReport, RunStatus, Runtime, Value, Workflow, json};

use crate::support::*;

fn agent(model: &MockModel, options: Value) -> Workflow {
    workflow(json!({ "nodeId": "agent", "type": "AGENT", "config": model.config(options) }))
}

/// The option `servers`, with `tools` as its one server.
fn shop(tools: &ToolServer, options: Value) -> Value {
    json!({ "servers": { "shop": merged(json!({ "url": tools.url }), options) } })
}

fn input() -> Value {
    json!({ "user": "ada", "message": "Help" })
}

fn refund() -> ModelReply {
    ModelReply::call("refund", json!({ "customer": "ada", "order": 7 }))
}

fn done() -> ModelReply {
    ModelReply::text("Done.")
}

fn calls<const N: usize>(calls: [(&str, Value); N]) -> ModelReply {
    ModelReply::Calls(calls.map(|(tool, arguments)| (tool.into(), arguments)).into())
}

fn with_and_without(store: &TestStore) -> [Runtime; 2] {
    [runtime(), Runtime::builder().store(store.open()).start().unwrap()]
}

async fn run(flow: &Workflow) -> RunReport {
    run_on(&runtime(), flow).await
}

async fn run_on(runtime: &Runtime, flow: &Workflow) -> RunReport {
    in_time(runtime.run(flow, input())).await.unwrap()
}

/// Starts a run that has to stop for a person.
async fn run_to_question(runtime: &Runtime, flow: &Workflow) -> (Run, RunReport) {
    let mut run = runtime.start(flow, input()).await.unwrap();
    let report = in_time(run.settle()).await;
    assert_eq!(report.status, RunStatus::Waiting, "{report:?}");
    (run, report)
}

#[track_caller]
fn payload(report: &RunReport) -> Value {
    assert_eq!(report.status, RunStatus::Success, "{report:?}");
    report.output().unwrap().json().clone()
}

#[track_caller]
fn assert_fails(report: &RunReport, cause: &str) {
    assert_eq!(report.status, RunStatus::Failure, "{report:?}");
    assert!(report.error.as_ref().unwrap().contains(cause), "{report:?}");
}

/// The turns of the model's latest request, each as `role: content` or `role: tool, tool`.
fn last_heard(model: &MockModel) -> Vec<String> {
    let request = model.requests().pop().unwrap();
    let turns = request.body["messages"].as_array().unwrap().iter().map(|turn| {
        let calls = turn["tool_calls"].as_array().into_iter().flatten();
        let tools = Vec::from_iter(calls.map(|call| call["function"]["name"].as_str().unwrap()));
        let text = turn["content"].as_str().map_or(tools.join(", "), String::from);
        format!("{}: {text}", turn["role"].as_str().unwrap())
    });
    turns.collect()
}

fn offered(request: &Value) -> Vec<String> {
    let tools = request["tools"].as_array().into_iter().flatten();
    tools.map(|tool| tool["function"]["name"].as_str().unwrap().into()).collect()
}
