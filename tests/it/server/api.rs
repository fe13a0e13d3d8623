//! Each route, and each status that it gives.

use callboard::{Value, json};

use super::harness::*;
use crate::support::eventually;

#[tokio::test]
async fn a_run_answers_with_its_report_and_can_be_read_again() {
    let project = Project::new().await;
    let server = project.serve(&[]).await;
    let report = server.run("", "chat").await;
    assert_eq!(report["status"], "SUCCESS");
    assert_eq!(report["results"][0]["payload"]["content"], "echo: hello out there");
    assert_ne!(project.model.requests()[0].body["stream"], true);

    assert_eq!(server.get(OPERATOR, &path_of(&report, "")).await.expect(200), report);
    let journal = server.get(OPERATOR, &path_of(&report, "/journal")).await.expect(200);
    assert_eq!((&journal["input"], &journal["steps"][0]["kind"]), (&hello(), &json!("model")));
    let failed = server.post("", &runs_of("chat"), json!({})).await.expect(200);
    assert_eq!(failed["status"], "FAILURE");

    let listed = async |query: &str| {
        let runs = server.get(OPERATOR, &format!("/v1/runs{query}")).await.expect(200);
        Value::from_iter(runs.as_array().unwrap().iter().map(|run| run["status"].clone()))
    };
    assert_eq!(listed("").await, json!(["FAILURE", "SUCCESS"]));
    assert_eq!(listed("?limit=1").await, json!(["FAILURE"]));
    assert_eq!(listed("?status=SUCCESS").await, json!(["SUCCESS"]));
    let workflows = server.get(OPERATOR, "/v1/workflows").await.expect(200);
    assert_eq!(workflows[0]["description"], "Says it back");
    assert_eq!(
        workflows[3]["edges"][0],
        json!({ "source": "draft", "port": "default", "target": "ask" })
    );
}

#[tokio::test]
async fn bad_requests_are_refused_with_the_reason() {
    let project = Project::new().await;
    let server = project.serve(&["--set", "server.max-body-bytes=2000", "--store", "memory"]).await;
    let start = || server.request("", &format!("POST {}", runs_of("chat")));
    server.send(start().body("{")).await.refusal(400, "not JSON");
    server.send(start().header("last-event-id", "x")).await.refusal(400, "Last-Event-ID");
    server.send(start().body("[".repeat(1000))).await.refusal(400, "recursion limit");
    for key in ["$serde_json::private::RawValue", r"\u0024serde_json\u003A:private::RawValue"] {
        server.send(start().body(format!(r#"{{"{key}" :"1"}}"#))).await.refusal(400, "reserves");
    }
    server.send(start().header("idempotency-key", "k".repeat(256))).await.refusal(400, "255");
    server.send(start().body(" ".repeat(2001))).await.refusal(413, "server.max-body-bytes (2000)");
    let unannounced = futures_util::stream::iter([Ok::<_, String>(" ".repeat(2001))]);
    server.send(start().body(reqwest::Body::wrap_stream(unannounced))).await.refusal(413, "2000");
    server.post("", "/v1/workflows/chat/runs?wiat=false", hello()).await.refusal(400, "wiat");
    server.post("", &runs_of("no%2Fsuch"), hello()).await.refusal(404, "workflow 'no/such'");
    server.post("", &runs_of("desk"), hello()).await.refusal(422, "queueBy");

    server.get(OPERATOR, "/v1/runs?status=DONE").await.refusal(400, "DONE");
    server.get(OPERATOR, "/v1/runs?limit=10001").await.refusal(400, "10000");
    for line in [
        "GET /v1/runs/x",
        "GET /v1/runs/x/journal",
        "GET /v1/runs/x/events",
        "POST /v1/runs/x/cancel",
    ] {
        server.send(server.request(OPERATOR, line)).await.refusal(404, "no run 'x'");
    }
    server.get(OPERATOR, "/v2").await.refusal(404, "no such route");
    server.get("", "/page/none.js").await.refusal(404, "no such file");
    let wrong_method = server.get(OPERATOR, "/v1/control").await;
    assert_eq!(wrong_method.headers["allow"], "POST");
    wrong_method.refusal(405, "POST");
    assert_eq!(server.get(OPERATOR, "/v1/runs").await.expect(200), json!([]));
}

#[tokio::test]
async fn a_question_takes_one_right_answer_and_records_who_gave_it() {
    let project = Project::new().await;
    let server = project.serve(&[]).await;
    let waiting = server.run("", "gated").await;
    assert_eq!(waiting["status"], "WAITING");
    assert_eq!(server.get(OPERATOR, "/v1/inputs").await.expect(200), waiting["inputs"]);

    server.answer(OPERATOR, &waiting, "aprove").await.refusal(422, "approve, reject");
    server.post(OPERATOR, &answer_to(&waiting), json!({})).await.refusal(422, "decision");
    let approval = json!({ "decision": "approve" });
    server.post(OPERATOR, "/v1/inputs/x/answer", approval).await.refusal(404, "no question");
    assert_eq!(server.answer(OPERATOR, &waiting, "Approve").await.expect(200)["status"], "SUCCESS");
    server.answer(OPERATOR, &waiting, "reject").await.refusal(409, "already been answered");

    let journal = server.get(OPERATOR, &path_of(&waiting, "/journal")).await.expect(200);
    assert_eq!(journal["steps"][1]["output"]["responder"], "operator:operator");
    assert_eq!(project.model.calls(), 2);
}

#[tokio::test]
async fn cancelling_closes_the_call_and_withdraws_the_question() {
    let project = Project::new().await;
    let server = project.serve(&[]).await;
    let waiting = server.run("", "gated").await;
    project.model.hold();
    let running = server.launch("chat").await;
    eventually(async || project.model.in_flight() == 1).await;
    for run in [&running, &waiting, &running] {
        let report = server.post(OPERATOR, &path_of(run, "/cancel"), json!({})).await.expect(200);
        assert_eq!(report["status"], "CANCELLED");
    }
    eventually(async || project.model.in_flight() == 0).await;
    server.answer(OPERATOR, &waiting, "approve").await.refusal(409, "withdrawn");
}

#[tokio::test]
async fn an_idempotency_key_holds_for_one_caller_workflow_and_body() {
    let project = Project::new().await;
    let server = project.serve(&KEYS).await;
    let start = async |key, workflow, body: Value| {
        let request = server.request(key, &format!("POST {}", runs_of(workflow)));
        server.send(request.header("idempotency-key", "once").json(&body)).await
    };
    let at_once = futures_util::future::join_all((0..8).map(|_| start(ANN, "chat", hello()))).await;
    let first = start(ANN, "chat", hello()).await.expect(200);
    at_once.into_iter().for_each(|again| assert_eq!(again.expect(200), first));
    assert_eq!(project.model.calls(), 1);

    start(ANN, "chat", json!({ "message": "other" })).await.refusal(422, "another body");
    assert_ne!(start(BOB, "chat", hello()).await.expect(200)["runId"], first["runId"]);
    let waiting = start(ANN, "gated", hello()).await.expect(200);
    assert_eq!(start(ANN, "gated", hello()).await.expect(200), waiting);
    assert_eq!(project.model.calls(), 3);
}

#[tokio::test]
async fn runs_at_work_or_queued_count_against_the_limit_and_waiting_ones_do_not() {
    let project = Project::new().await;
    let server = project.serve(&["--set", "server.max-queued-runs=2"]).await;
    let at_desk = async || server.post("", &runs_of("desk"), json!({ "user": "u" })).await;
    let waiting = at_desk().await.expect(200);
    let queued = at_desk().await;
    assert_eq!(queued.headers["location"], path_of(&queued.body, ""));
    let queued = queued.expect(202);
    assert_eq!(queued["status"], "QUEUED");
    project.model.hold();
    let running = server.launch("chat").await;

    let refused = at_desk().await;
    assert_eq!(refused.headers["retry-after"], "1");
    refused.refusal(429, "server.max-queued-runs (2)");
    project.model.release();
    server.follow(&running, "").await.rest().await;
    server.run("", "chat").await;
    server.answer(OPERATOR, &waiting, "approve").await.expect(200);
    server.until(&queued, "WAITING").await;
}

#[tokio::test]
async fn control_health_and_the_page_answer() {
    let project = Project::new().await;
    let server = project.serve(&[]).await;
    server.post(OPERATOR, "/v1/control", json!({ "payload": "reset" })).await.expect(200);
    server.post(OPERATOR, "/v1/control", json!({ "payload": "halt" })).await.refusal(422, "reset");
    assert_eq!(server.get("", "/healthz").await.expect(200), json!({ "status": "ok" }));

    let page = server.get("", "/").await;
    assert!(
        page.headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'")
    );
    let html = page.expect(200);
    let assets =
        Vec::from_iter(html.as_str().unwrap().split('"').filter(|part| part.starts_with("page/")));
    assert_eq!(assets.len(), 4);
    for asset in assets {
        server.get("", &format!("/{asset}")).await.expect(200);
    }
}

#[tokio::test]
async fn metrics_count_each_call_once_across_a_wait() {
    let project = Project::new().await;
    let server = project.serve(&[]).await;
    let approved = server.run("", "gated").await;
    let _left_open = server.run("", "private").await;
    server.answer(OPERATOR, &approved, "approve").await.expect(200);
    project.model.hold();
    server.launch("chat").await;
    eventually(async || project.model.in_flight() == 1).await;

    let metrics = server.get(OPERATOR, "/metrics").await.expect(200);
    for sample in [
        r#"callboard_runs_total{workflow="gated",status="SUCCESS"} 1"#,
        r#"callboard_runs_total{workflow="chat",status="SUCCESS"} 0"#,
        r#"callboard_tokens_total{workflow="gated",direction="input"} 20"#,
        r#"callboard_cached_tokens_total{workflow="gated",direction="read"} 0"#,
        r#"callboard_cost_total{workflow="gated"} 4"#,
        r#"callboard_call_duration_seconds_bucket{workflow="gated",kind="model",le="+Inf"} 2"#,
        r#"callboard_call_duration_seconds_count{workflow="gated",kind="model"} 2"#,
        r#"callboard_mailbox_depth{workflow="chat",node="say"} 1"#,
        "callboard_open_questions 1",
    ] {
        let text = metrics.as_str().unwrap();
        assert!(text.lines().any(|line| line == sample), "{sample} is not in\n{text}");
    }
}
