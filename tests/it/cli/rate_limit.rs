//! A batch under `llm.rate-limit`, and at a provider that refuses its calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use callboard::json;

use super::harness::Project;
use super::llm;
use crate::support::*;

#[tokio::test]
async fn rows_wait_their_turn_for_longer_than_any_timeout() {
    let model = MockModel::echo().await;
    let limits = json!({ "concurrency": 200, "timeout": 3, "timeoutSeconds": 3, "retries": 0 });
    let project = Project::with(&llm("ask", &model, limits));
    project.write("rows.jsonl", "{\"message\":\"hi\"}\n".repeat(200));
    let began = Instant::now();
    let line = "run flow.json --each rows.jsonl --set llm.rate-limit.openai=2400";
    assert_eq!(project.run(line).await.exits(0).json_lines().len(), 200);
    assert_eq!(model.calls(), 200);
    assert!(began.elapsed() >= Duration::from_millis(25) * 199);
}

#[tokio::test]
async fn rows_wait_through_more_refusals_than_they_have_retries() {
    let busy = ModelReply::Raw(429, vec![("retry-after-ms", "1".into())], String::new());
    let model =
        MockModel::replying(vec![busy; 5].into_iter().chain([ModelReply::text("ok")])).await;
    let project = Project::with(&llm("ask", &model, json!({ "retries": 1, "concurrency": 1 })));
    project.write("rows.jsonl", "{\"message\":\"hi\"}\n".repeat(3));
    project.run("run flow.json --each rows.jsonl").await.exits(0);
    assert_eq!(model.calls(), 8);
}

#[tokio::test]
async fn a_dead_key_stops_the_batch_and_resume_finishes_it() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let key_works = is_mended.clone();
    let model = MockModel::with(move |_, number| match number < 10 || key_works.load(SeqCst) {
        true => ModelReply::text("ok"),
        false => ModelReply::error(401, "bad key"),
    });
    let model = model.await;
    let project = Project::with(&llm("ask", &model, json!({})));
    project.write("rows.jsonl", "{\"message\":\"hi\"}\n".repeat(50));
    let line = "run flow.json --each rows.jsonl --parallel 1";
    let stopped = project.run(line).await.exits(1).notes("50 rows, 3 failed, 37 not run");
    let reports = stopped.notes("Stopped early").notes("add --resume").json_lines();
    assert_eq!((&reports[10]["modelDenied"], model.calls()), (&json!(true), 13));

    is_mended.store(true, SeqCst);
    project.run(&format!("{line} --resume")).await.exits(0);
    assert_eq!(model.calls(), 13 + 40);
}

#[tokio::test]
async fn resume_goes_on_with_a_row_whose_quota_ran_out_after_its_tool_call() {
    let tools = ToolServer::start().await;
    let refund = ModelReply::call("refund", json!({ "order": 7, "customer": "ada" }));
    let replies = [refund, ModelReply::error(402, "no credit"), ModelReply::text("Done.")];
    let model = MockModel::replying(replies).await;
    let config = model.config(json!({ "servers": { "shop": { "url": tools.url } } }));
    let project = Project::with(&json!({ "nodeId": "agent", "type": "AGENT", "config": config }));
    project.write("rows.jsonl", r#"{"message":"hi"}"#);
    project.run("run flow.json --each rows.jsonl").await.exits(1);
    for _ in 0..2 {
        project.run("run flow.json --each rows.jsonl --resume").await.exits(0).shows("Done.");
        assert_eq!((model.calls(), tools.calls().len()), (3, 1));
    }
}
