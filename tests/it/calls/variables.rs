//! A run that is resumed by a process whose variables differ.

use super::desk::obey;
use super::*;
use crate::cli::harness::{Ended, Process, Project, text};

async fn run_with(project: &Project, value: &str, line: &str) -> Ended {
    Process::start(project.command(line).arg("--json").env("CHANGING", value)).end().await
}

/// Starts `flow.json` with the variable as `before`, and approves its question with it as `after`.
async fn approve_after_change(project: &Project, before: &str, after: &str) -> Ended {
    let waiting = run_with(project, before, "run flow.json -m hi").await.exits(3).json();
    run_with(project, after, &format!("answer {} approve", text(&waiting["inputs"][0]["id"]))).await
}

fn ask() -> Value {
    node("ask", "ASK_INPUT", json!({ "prompt": "Go on?" }))
}

fn paying(id: &str, url: &str, arguments: Value, more: Value) -> Value {
    let config = json!({ "url": url, "tool": "pay", "arguments": arguments });
    node(id, "MCP_TOOL_CALL", merged(config, more))
}

#[tokio::test]
async fn a_resumed_run_keeps_to_its_branch() {
    let bank = Bank::open().await;
    let url = &bank.urls[0];
    let cases = json!({ "old": "old", "new": "new" });
    let project = Project::with(&json!({
        "nodes": [
            node("mode", "CONSTANT_SOURCE", json!({ "variables": { "mode": "${env.CHANGING}" } })),
            node("pick", "BRANCH", json!({ "selector": "payload.mode", "cases": cases })),
            paying("old", url, json!({ "order": 1, "amount": 5 }), approval_of("pay")),
            paying("new", url, json!({ "order": 2, "amount": 5 }), json!({})),
        ],
        "edges": [
            { "source": "mode", "target": "pick" },
            { "source": "pick", "sourcePort": "old", "target": "old" },
            { "source": "pick", "sourcePort": "new", "target": "new" },
        ],
    }));
    approve_after_change(&project, "old", "new").await.exits(0);
    assert_eq!(bank.calls(), [pay(1, 5)]);
}

#[tokio::test]
async fn a_resumed_agent_keeps_its_prompt() {
    let bank = Bank::open().await;
    let model = MockModel::with(|request, _| obey(request)).await;
    let project = Project::with(&node(
        "agent",
        "AGENT",
        model.config(json!({
            "system": "Release ${env.CHANGING}",
            "prompt": asks([pay(1, 5)])["message"],
            "servers": { "bank": { "url": bank.urls[0], "requireApproval": ["pay"] } },
        })),
    ));
    approve_after_change(&project, "one", "two").await.exits(0);
    let systems = model.requests().into_iter().map(|it| it.body["messages"][0]["content"].clone());
    assert_eq!((Vec::from_iter(systems), bank.count()), (vec![json!("Release one"); 2], 1));
}

#[tokio::test]
async fn a_variable_that_was_unset_at_the_start_stays_unset() {
    let model = MockModel::echo().await;
    let say = node("say", "LLM_CALL", model.config(json!({ "prompt": "${env.CHANGING:-unset}" })));
    let project = Project::with(&json!({ "nodes": [ask(), say] }));
    let waiting = project.run("run flow.json -m hi --json").await.exits(3).json();
    let answer = format!("answer {} approve", text(&waiting["inputs"][0]["id"]));
    run_with(&project, "set", &answer).await.exits(0).shows("echo: unset");
}

#[tokio::test]
async fn an_address_is_read_anew_and_is_not_stored() {
    let bank = Bank::open().await;
    let tool = paying("tool", "${env.CHANGING}", json!({ "order": 1 }), json!({}));
    let project = Project::with(&json!({ "nodes": [ask(), tool] }));
    let [before, after] = [0, 1].map(|address| format!("{}?from-the-variable", bank.urls[address]));
    approve_after_change(&project, &before, &after).await.exits(0);
    assert_eq!(Vec::from_iter(bank.log().iter().map(|arrival| arrival.address)), [1]);
    assert!(!project.store.contents().iter().any(|text| text.contains("from-the-variable")));
}

#[tokio::test]
async fn an_approval_for_another_address_pauses_the_run_with_exit_3() {
    let bank = Bank::open().await;
    let tool = paying("tool", "${env.CHANGING}", json!({ "order": 1 }), approval_of("pay"));
    let project = Project::with(&tool);
    let paused = approve_after_change(&project, &bank.urls[0], &bank.urls[1]).await.exits(3).json();
    assert_eq!((text(&paused["status"]), bank.count()), ("PAUSED", 0));
    let resume = format!("resume {}", text(&paused["runId"]));
    run_with(&project, &bank.urls[0], &resume).await.exits(0);
    assert_eq!(Vec::from_iter(bank.log().iter().map(|arrival| arrival.address)), [0]);
}

#[tokio::test]
async fn an_option_that_is_settled_at_load_keeps_its_variable() {
    let cases = json!({ "cases": { "other": "x" }, "selector": "'old'" });
    let project = Project::with(&json!({
        "nodes": [
            ask(),
            node("pick", "BRANCH", merged(cases, json!({ "defaultPort": "${env.CHANGING}" }))),
            node("end", "CONSOLE_TERMINAL", json!({})),
            node("unused", "CONSOLE_TERMINAL", json!({})),
        ],
        "edges": [
            { "source": "ask", "target": "pick" },
            { "source": "pick", "sourcePort": "old", "target": "end" },
            { "source": "pick", "sourcePort": "x", "target": "unused" },
        ],
    }));
    let report = approve_after_change(&project, "old", "new").await.exits(0).json();
    assert_eq!(report["results"][0]["nodeId"], "end");
}
