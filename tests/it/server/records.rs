//! What the server keeps and tells of a run and its questions, so that a page can show them truly.

use callboard::{Value, json};

use super::harness::*;
use crate::support::{ToolServer, eventually};

fn add_workflow(project: &Project, id: &str, nodes: Value) {
    let workflow = json!({ "workflowId": id, "nodes": nodes });
    std::fs::write(project.folder.path().join(format!("{id}.json")), workflow.to_string()).unwrap();
}

fn node(id: &str, kind: &str, config: Value) -> Value {
    json!({ "nodeId": id, "type": kind, "config": config })
}

fn path_of_question(question: &Value) -> String {
    format!("/v1/inputs/{}", question["id"].as_str().unwrap())
}

#[tokio::test]
async fn a_question_says_whose_it_is_who_may_answer_and_who_did() {
    let project = Project::new().await;
    let server = project.serve(&KEYS).await;
    let me = server.get(CAUTIOUS, "/v1/me").await.expect(200);
    assert_eq!(me, json!({ "name": "cautious", "role": "operator" }));
    let waiting = server.run(ANN, "gated").await;
    let path = path_of_question(&waiting["inputs"][0]);

    let open = server.get(OPERATOR, &path).await.expect(200);
    let run = json!({ "workflowId": "gated", "caller": "ann", "message": "hello out there" });
    assert_eq!(
        [&open["status"], &open["run"], &open["refusal"]],
        [&json!("OPEN"), &run, &json!(null)]
    );
    let barred = server.get(CAUTIOUS, &path).await.expect(200);
    assert!(barred["refusal"].as_str().unwrap().contains("maxRisk"), "{barred}");

    let answer = json!({ "decision": "reject", "text": format!("no, {ANN}") });
    server.post(OPERATOR, &answer_to(&waiting), answer).await.expect(200);
    let closed = server.get(CAUTIOUS, &path).await.expect(200);
    assert_eq!([&closed["status"], &closed["responder"]], ["ANSWERED", "operator:operator"]);
    let journal = server.get(OPERATOR, &path_of(&waiting, "/journal")).await.expect(200);
    assert_eq!(journal["questions"][0]["answer"], closed["answer"]);
    assert_eq!(journal["questions"][0]["step"], journal["steps"][1]["key"]);
    assert!(!journal.to_string().contains(ANN), "a secret is shown: {journal}");
    let of_caller = server.get(ANN, &path_of(&waiting, "/journal")).await.expect(200);
    assert_eq!(of_caller["questions"], json!([]));
    server.get(OPERATOR, "/v1/inputs/none").await.refusal(404, "no question");
}

#[tokio::test]
async fn the_journal_tells_an_expired_question_from_a_withdrawn_one() {
    let project = Project::new().await;
    let ask = node("ask", "ASK_INPUT", json!({ "prompt": "Quick?", "ttlSeconds": 0.05 }));
    add_workflow(&project, "hasty", json!([ask]));
    let server = project.serve(&[]).await;
    let status_in = async |run: &Value| {
        server.get(OPERATOR, &path_of(run, "/journal")).await.body["questions"][0]["status"].take()
    };
    let hasty = server.launch("hasty").await;
    eventually(async || status_in(&hasty).await == "EXPIRED").await;
    let gated = server.run(OPERATOR, "gated").await;
    server.post(OPERATOR, &path_of(&gated, "/cancel"), json!({})).await.expect(200);
    assert_eq!(status_in(&gated).await, "WITHDRAWN");
}

#[tokio::test]
async fn a_run_keeps_its_own_graph_and_the_nodes_that_took_no_step() {
    let project = Project::new().await;
    let split = |id, path| node(id, "SPLITTER", json!({ "itemsPath": path }));
    let nodes =
        [split("old", "payload.items"), split("bad", "payload.no"), split("last", "payload")];
    add_workflow(&project, "edited", json!(nodes));
    let first = project.serve(&[]).await;
    let run = first
        .post(OPERATOR, &runs_of("edited"), json!({ "items": [{ "no": 1 }] }))
        .await
        .expect(200);
    drop(first);

    add_workflow(&project, "edited", json!([split("new", "payload.items")]));
    let server = project.serve(&[]).await;
    let graph = server.get(OPERATOR, &path_of(&run, "/workflow")).await.expect(200);
    assert_eq!(graph["edges"][0], json!({ "source": "old", "port": "default", "target": "bad" }));
    let report = server.get(OPERATOR, &path_of(&run, "")).await.expect(200);
    assert_eq!(report["nodes"], json!({ "old": "SUCCESS", "bad": "FAILURE" }), "{report}");
}

#[tokio::test]
async fn parallel_calls_that_are_approved_last_to_first_are_each_told_once() {
    let shop = ToolServer::start().await;
    let project = Project::new().await;
    let pay = shop.config("refund", json!({ "requireApproval": ["refund"], "concurrency": 3 }));
    let each = node("each", "SPLITTER", json!({ "itemsPath": "payload.orders" }));
    add_workflow(&project, "refunds", json!([each, node("pay", "MCP_TOOL_CALL", pay)]));
    let server = project.serve(&[]).await;
    let orders = [1, 2, 3].map(|order| json!({ "customer": "c", "order": order }));
    let run =
        server.post(OPERATOR, &runs_of("refunds"), json!({ "orders": orders })).await.expect(200);
    let mut events = server.follow(&run, "").await;
    for question in run["inputs"].as_array().unwrap().iter().rev() {
        assert_eq!(question["topic"], "TOOL_APPROVAL");
        let path = path_of_question(question) + "/answer";
        server.post(OPERATOR, &path, json!({ "decision": "approve" })).await.expect(200);
    }
    let events = events.rest().await;
    let count =
        |kind| events.iter().filter(|it| it["type"] == kind && it["nodeId"] == "pay").count();
    assert_eq!(["toolCall", "toolResult", "nodeEnd"].map(count), [3, 3, 3], "{events:#?}");
}

#[tokio::test]
async fn a_reply_that_has_not_changed_is_not_sent_again() {
    let project = Project::new().await;
    let server = project.serve(&[]).await;
    let first = server.get(OPERATOR, "/v1/inputs").await;
    let tag = first.headers["etag"].to_str().unwrap();
    let again = async |key, tag: &str| {
        server.send(server.request(key, "GET /v1/inputs").header("if-none-match", tag)).await
    };
    assert_eq!(again(OPERATOR, tag).await.expect(304), "");
    again(OPERATOR, &format!("W/{tag}")).await.expect(304);
    again("wrong", tag).await.expect(401);
    server.run(OPERATOR, "gated").await;
    assert_eq!(again(OPERATOR, tag).await.expect(200)[0]["prompt"], "Send it?");
}
