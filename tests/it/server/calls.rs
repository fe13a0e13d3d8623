//! Corrected approvals, paused runs, and calls whose outcome is unknown.

use callboard::{Value, json};

use super::harness::*;
use crate::support::{ToolServer, eventually, merged};

/// Adds the workflow `pay`, which refunds at the server in `SHOP`.
async fn project(more: Value) -> Project {
    let project = Project::new().await;
    let config = merged(json!({ "url": "${env.SHOP}", "tool": "refund" }), more);
    let pay = json!({ "workflowId": "pay", "type": "MCP_TOOL_CALL", "config": config });
    std::fs::write(project.folder.path().join("pay.json"), pay.to_string()).unwrap();
    project
}

async fn serve(project: &Project, shop: &ToolServer) -> Served {
    Served::by(project.serve_command(&KEYS).env("SHOP", &shop.url)).await
}

fn order(number: u32) -> Value {
    json!({ "customer": "c1", "order": number })
}

#[tokio::test]
async fn an_answer_corrects_only_what_is_editable() {
    let shop = ToolServer::start().await;
    let rule = json!({ "requireApproval": [{ "tool": "refund", "editable": ["order"] }] });
    let project = project(rule).await;
    let server = serve(&project, &shop).await;
    let waiting = server.post(ANN, &runs_of("pay"), order(7)).await.expect(200);
    let approve = async |arguments| {
        let answer = json!({ "decision": "approve", "arguments": arguments });
        server.post(OPERATOR, &answer_to(&waiting), answer).await
    };
    approve(json!({ "customer": "c2" })).await.refusal(422, "customer");
    approve(json!({ "order": "eight" })).await.expect(422);
    assert_eq!(approve(json!({ "order": 8 })).await.expect(200)["status"], "SUCCESS");
    assert_eq!(Vec::from_iter(shop.calls().into_iter().map(|call| call.arguments)), [order(8)]);
}

#[tokio::test]
async fn a_paused_run_is_listed_and_counted_and_goes_on_in_a_server_that_is_set_up_for_it() {
    let approved = ToolServer::start().await;
    let other = ToolServer::start().await;
    let project = project(json!({ "requireApproval": ["refund"] })).await;
    let first = serve(&project, &approved).await;
    let run = first.post(ANN, &runs_of("pay"), order(7)).await.expect(200);
    drop(first);

    let moved = serve(&project, &other).await;
    let paused = moved.answer(OPERATOR, &run, "approve").await.expect(200);
    assert!(paused["status"] == "PAUSED" && paused["error"].is_string(), "{paused}");
    // It is `RUNNING` for a moment each time that the server tries it again.
    let listed = async || moved.get(ANN, "/v1/runs?status=PAUSED").await.expect(200);
    eventually(async || listed().await[0]["error"] == paused["error"]).await;
    let metrics = async || moved.get(OPERATOR, "/metrics").await.expect(200).to_string();
    eventually(async || metrics().await.contains(r"\ncallboard_runs_paused 1\n")).await;
    let mut events = moved.follow(&run, "").await;
    assert_eq!(events.next().await.unwrap()["type"], "snapshot");
    while events.next().await.is_some() {}
    drop(moved);

    let server = serve(&project, &approved).await;
    server.until(&run, "SUCCESS").await;
    assert_eq!((approved.calls().len(), other.calls().len()), (1, 0));
}

#[tokio::test]
async fn a_call_that_a_cancel_cut_off_is_in_the_report_and_in_the_text_at_mcp() {
    let shop = ToolServer::start().await;
    let project = project(json!({})).await;
    let server = serve(&project, &shop).await;
    shop.hold();
    let cancel = async {
        eventually(async || shop.calls().len() == 1).await;
        let run = server.get(ANN, "/v1/runs").await.expect(200)[0].take();
        server.post(ANN, &path_of(&run, "/cancel"), json!({})).await.expect(200)
    };
    let (result, report) = tokio::join!(server.call_tool(ANN, "/mcp", "pay", order(7)), cancel);
    assert_eq!(report["unknownCalls"], json!([{ "tool": "refund", "arguments": order(7) }]));
    let said = result["content"][1]["text"].as_str().unwrap();
    assert!(said.contains("may or may not have run") && said.contains("refund {"), "{result}");
}
