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

#[tokio::test]
async fn a_retry_is_for_the_runs_own_caller_and_a_cancelled_one_for_operators() {
    let shop = ToolServer::start().await;
    let project = project(json!({ "requireApproval": ["refund"] })).await;
    let server = serve(&project, &shop).await;
    let waiting = server.post(ANN, &runs_of("pay"), order(7)).await.expect(200);
    let retry = async |key| server.post(key, &path_of(&waiting, "/retry"), json!({})).await;
    retry(ANN).await.refusal(409, "it has not ended");
    server.post(OPERATOR, &path_of(&waiting, "/cancel"), json!({})).await.expect(200);
    retry(BOB).await.expect(404);
    retry(ANN).await.refusal(403, "only an operator");

    let again = retry(OPERATOR).await.expect(200);
    assert_eq!(retry(ANN).await.expect(200)["runId"], again["runId"]);
    let journal = server.get(ANN, &path_of(&again, "/journal")).await.expect(200);
    assert_eq!(journal["retryOf"], waiting["runId"]);
    assert_eq!(server.answer(OPERATOR, &again, "approve").await.expect(200)["status"], "SUCCESS");
    assert_eq!(shop.calls().len(), 1);
}

#[tokio::test]
async fn the_server_runs_its_schedules_and_lists_them() {
    let shop = ToolServer::start().await;
    let project = project(json!({})).await;
    let config = json!({ "url": shop.url, "tool": "echo" });
    let schedule = json!({ "cron": "* * * * * *", "timezone": "Asia/Tokyo" });
    let tick = json!({ "type": "MCP_TOOL_CALL", "config": config, "schedule": schedule });
    std::fs::write(project.folder.path().join("tick.json"), tick.to_string()).unwrap();
    let server = serve(&project, &shop).await;
    eventually(async || !shop.calls().is_empty()).await;
    server.get(ANN, "/v1/schedules").await.expect(403);
    let listed = server.get(OPERATOR, "/v1/schedules").await.expect(200);
    let [listed] = listed.as_array().unwrap().as_slice() else { panic!("{listed}") };
    assert_eq!([&listed["workflowId"], &listed["timezone"]], ["tick", "Asia/Tokyo"]);
    assert!(listed["lastRun"]["dueAt"].as_str().unwrap() < listed["nextAt"].as_str().unwrap());
}
