//! What a call does, and does not hold up, while it waits under `llm.rate-limit`.

use std::time::Instant;

use super::*;

fn split_over(config: Value) -> Workflow {
    let split = node("split", "SPLITTER", json!({ "itemsPath": "payload.items" }));
    workflow(json!({ "nodes": [split, node("ask", "LLM_CALL", config)] }))
}

fn items(count: usize) -> Value {
    json!({ "items": vec![hello(); count] })
}

#[tokio::test]
async fn a_split_waits_off_the_clocks_of_the_node_and_the_call() {
    let model = MockModel::echo().await;
    let runtime = runtime_with(json!({ "llm.rate-limit.openai": 200 }));
    let engine = json!({ "elementTimeoutMs": 2000 });
    let flow =
        split_over(model.config(json!({ "timeout": 2, "timeoutSeconds": 2, "engine": engine })));
    let began = Instant::now();
    let report = run(&runtime, &flow, items(12)).await;
    assert_eq!((report.error, report.results.len()), (None, 12));
    assert!(began.elapsed() >= Duration::from_millis(300) * 11);
}

#[tokio::test]
async fn cancelled_and_refused_calls_use_no_turn() {
    let model = MockModel::echo().await;
    let runtime = runtime_with(json!({ "llm.rate-limit.openai": 60 }));
    let wide = split_over(model.config(json!({ "concurrency": 100 })));
    let cancelled = runtime.start(&wide, items(100)).await.unwrap();
    eventually(async || model.calls() > 0).await;
    cancelled.cancel();
    in_time(cancelled.finish()).await;

    // A turn for each of either hundred would take longer than the test waits.
    let more = json!({ "budget": { "maxCalls": 1 }, "failureMode": "CONTINUE" });
    let report = run(&runtime, &split_over(model.config(more)), items(100)).await;
    assert_eq!((report.results.len(), report.usage.calls), (100, 1));
}

#[tokio::test]
async fn a_waiting_call_leaves_the_budget_to_others() {
    let limited = MockModel::echo().await;
    let other = MockModel::replying([ModelReply::error(400, "reached")]).await;
    let runtime = runtime_with(json!({ "llm.rate-limit.openai": 0.1 }));
    run(&runtime, &alone("LLM_CALL", limited.config(json!({}))), hello()).await;

    // With no `maxTokens`, a call reserves the whole budget.
    let waits = limited.config(json!({ "budget": { "maxTokens": 1000 } }));
    let free = other.config(json!({ "provider": "anthropic" }));
    let nodes = [node("waits", "LLM_CALL", waits), node("free", "LLM_CALL", free)];
    let report = run(&runtime, &workflow(json!({ "nodes": nodes, "edges": [] })), hello()).await;
    assert_has(error_of(&report), "reached");
}

#[tokio::test]
async fn a_call_that_waits_for_its_budget_holds_up_no_other_run() {
    let slow = MockModel::echo().await;
    let quick = MockModel::echo().await;
    let runtime = runtime_with(json!({ "llm.rate-limit.openai": 6000 }));
    slow.hold();
    let one_at_a_time = split_over(slow.config(json!({ "budget": { "maxTokens": 1000 } })));
    let held = runtime.start(&one_at_a_time, items(3)).await.unwrap();
    eventually(async || slow.calls() == 1).await;
    result_of(&run(&runtime, &alone("LLM_CALL", quick.config(json!({}))), hello()).await);
    slow.release();
    assert_eq!(in_time(held.finish()).await.results.len(), 3);
}
