//! The tool calls behind an `ASK_INPUT` that was rejected.

use super::*;

fn ask(id: &str) -> Value {
    node(id, "ASK_INPUT", json!({ "prompt": "Go on?" }))
}

/// Emits on `yes` or `no`.
fn branch_on(condition: &str) -> Value {
    let config =
        json!({ "mode": "EXPRESSION", "cases": { condition: "yes" }, "defaultPort": "no" });
    node("branch", "BRANCH", config)
}

const IS_REJECTED: &str = "metadata['input.decision'] == 'reject'";

/// How many calls reach the bank, if the run's questions get `decisions`.
async fn calls_after(desk: &Desk, flow: &Workflow, decisions: &[&str]) -> usize {
    let before = desk.bank.count();
    let mut report = desk.send(flow, merged(asks([pay(1, 5)]), pay(1, 5))).await;
    for decision in decisions {
        report = desk.answer(&report, *decision).await;
    }
    assert!(report.status.has_ended(), "{report:?}");
    desk.bank.count() - before
}

#[tokio::test]
async fn a_rejection_stops_a_tool_node_and_an_agents_calls() {
    let desk = Desk::open().await;
    for caller in [desk.tool_node(json!({})), desk.agent_node("agent", json!({}), json!({}))] {
        let flow = chain([ask("ask"), caller]);
        assert_eq!(calls_after(&desk, &flow, &["reject"]).await, 0);
        assert_eq!(calls_after(&desk, &flow, &["approve"]).await, 1);
    }
}

#[tokio::test]
async fn a_branch_on_that_answer_lets_the_call_through() {
    let desk = Desk::open().await;
    let nodes = [ask("ask"), branch_on(IS_REJECTED), desk.tool_node(json!({}))];
    let flow = graph(nodes, &[["ask", "default", "branch"], ["branch", "yes", "tool"]]);
    assert_eq!(calls_after(&desk, &flow, &["reject"]).await, 1);
}

#[tokio::test]
async fn a_branch_on_something_else_does_not() {
    let desk = Desk::open().await;
    for condition in ["payload.tool == 'pay'", "payload.tool != 'input.decision'"] {
        let nodes = [ask("ask"), branch_on(condition), desk.tool_node(json!({}))];
        let flow = graph(nodes, &[["ask", "default", "branch"], ["branch", "yes", "tool"]]);
        assert_eq!(calls_after(&desk, &flow, &["reject"]).await, 0, "{condition}");
    }
}

#[tokio::test]
async fn a_branch_on_an_earlier_or_a_later_answer_does_not() {
    let desk = Desk::open().await;
    let is_approved = "metadata['input.decision'] == 'approve'";
    let nodes = [ask("one"), ask("two"), branch_on(is_approved), desk.tool_node(json!({}))];
    let between =
        [["one", "default", "branch"], ["branch", "yes", "two"], ["two", "default", "tool"]];
    let behind =
        [["one", "default", "two"], ["two", "default", "branch"], ["branch", "yes", "tool"]];
    for (edges, decisions) in [(between, ["approve", "reject"]), (behind, ["reject", "approve"])] {
        let flow = graph(nodes.clone(), &edges);
        assert_eq!(calls_after(&desk, &flow, &decisions).await, 0, "{decisions:?}");
        assert_eq!(calls_after(&desk, &flow, &["approve"; 2]).await, 1);
    }
}

#[tokio::test]
async fn a_branch_on_another_path_does_not() {
    let desk = Desk::open().await;
    let end = node("end", "MAPPER", json!({ "mapping": { "seen": "true" } }));
    let nodes = [ask("ask"), branch_on(IS_REJECTED), end, desk.tool_node(json!({}))];
    let edges =
        [["ask", "default", "branch"], ["branch", "yes", "end"], ["ask", "default", "tool"]];
    assert_eq!(calls_after(&desk, &graph(nodes, &edges), &["reject"]).await, 0);
}

#[tokio::test]
async fn a_node_that_only_reads_the_answer_does_not() {
    let desk = Desk::open().await;
    let note =
        node("note", "MAPPER", json!({ "mapping": { "said": "metadata['input.decision']" } }));
    let flow = chain([ask("ask"), note, desk.tool_node(json!({}))]);
    assert_eq!(calls_after(&desk, &flow, &["reject"]).await, 0);
}
