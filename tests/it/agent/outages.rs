//! An agent whose model fails, or makes mistakes, between its tool calls.

use callboard::StepKind;

use super::*;

fn down() -> ModelReply {
    ModelReply::Raw(500, vec![("retry-after-ms", "1".into())], String::new())
}

fn with_fallback(options: Value, spare: &MockModel) -> Value {
    let spare = json!({ "provider": "openai", "model": "spare", "baseUrl": spare.url });
    merged(options, json!({ "fallback": [spare] }))
}

#[tokio::test]
async fn it_retries_four_times_by_default() {
    let model = MockModel::replying([down()]).await;
    assert_fails(&run(&agent(&model, json!({}))).await, "HTTP 500");
    assert_eq!(model.calls(), 5);
}

#[tokio::test]
async fn a_fallback_goes_on_from_the_same_history_and_is_retraced_after_an_approval() {
    let tools = ToolServer::start().await;
    let echo = ModelReply::call("echo", json!({ "text": "x" }));
    let own = MockModel::replying([echo, down()]).await;
    let spare = MockModel::replying([refund(), done()]).await;
    let options =
        merged(shop(&tools, json!({ "requireApproval": ["refund"] })), json!({ "retries": 1 }));
    let store = TestStore::postgres_or_memory();
    let runtime = Runtime::builder().store(store.open()).start().unwrap();
    let (run, waiting) =
        run_to_question(&runtime, &agent(&own, with_fallback(options, &spare))).await;
    assert_eq!(last_heard(&spare), ["user: Help", "assistant: echo", "tool: x"]);
    runtime.answer(&waiting.inputs[0].id, "approve", &operator()).await.unwrap();
    assert_eq!(payload(&in_time(run.finish()).await)["model"], "spare");

    // In the last round, the model that had failed got one attempt.
    assert_eq!((own.calls(), spare.calls(), tools.calls().len()), (4, 2, 2));
    let steps = runtime.steps(&waiting.run_id).await.unwrap();
    let answered =
        steps.iter().filter(|step| step.kind == StepKind::Model && step.output.is_some());
    let names = answered.map(|step| step.key.rsplit('/').next().unwrap());
    assert_eq!(Vec::from_iter(names), ["model.1.1", "model.2.3", "model.3.2"]);
}

#[tokio::test]
async fn a_model_that_has_timed_out_is_not_waited_for_in_later_rounds() {
    let tools = ToolServer::start().await;
    let own = MockModel::echo().await;
    own.hold();
    let spare = MockModel::replying([refund(), done()]).await;
    let limits = json!({ "retries": 0, "timeout": 0.05 });
    let mut options = with_fallback(merged(shop(&tools, json!({})), limits), &spare);
    options["fallback"][0]["timeout"] = 60.into();
    let report = run(&agent(&own, options)).await;
    assert_eq!(payload(&report)["content"], "Done.");
    assert_eq!(report.usage.calls, 4, "one that timed out, two of the spare, and the refund");
}

#[tokio::test]
async fn a_call_that_cannot_be_made_goes_back_to_the_model() {
    let written = |arguments: &str| {
        let call = json!({ "id": "c", "function": { "name": "refund", "arguments": arguments } });
        ModelReply::json(200, json!({ "choices": [{ "message": { "tool_calls": [call] } }] }))
    };
    let refused = json!({ "error": { "code": "tool_use_failed", "message": "order is missing" } });
    for (mistake, told) in [
        (written(r#"{"order": 7,}"#), "trailing comma"),
        (written(r#"{"customer": "ada", "order": 25000000000000000001}"#), "would be rounded"),
        (ModelReply::json(400, refused), "order is missing"),
        (ModelReply::text(r#"<tool_call>{"name": "refund"}</tool_call>"#), "written as text"),
    ] {
        let tools = ToolServer::start().await;
        let options = merged(shop(&tools, json!({})), json!({ "retries": 0 }));
        let model = MockModel::replying([mistake.clone(), refund(), done()]).await;
        payload(&run(&agent(&model, options.clone())).await);
        let correction = model.requests()[1].body["messages"][2].to_string();
        assert!(correction.contains(told), "{correction}");
        assert_eq!((last_heard(&model).len(), tools.calls().len()), (3, 1));

        let stubborn = MockModel::replying([mistake]).await;
        assert_fails(&run(&agent(&stubborn, options)).await, told);
        assert_eq!((stubborn.calls(), tools.calls().len()), (3, 1));
    }
}

#[tokio::test]
async fn a_history_that_ends_in_a_result_does_not_lock_a_strict_server() {
    let tools = ToolServer::start().await;
    let model = MockModel::with(|request, number| {
        let turns = request["messages"].as_array().unwrap();
        let is_refused =
            turns.windows(2).any(|two| two[0]["role"] == "tool" && two[1]["role"] == "user");
        match number {
            _ if is_refused => ModelReply::error(400, "Unexpected role 'user' after role 'tool'"),
            0 => refund(),
            1 => ModelReply::text(""),
            _ => done(),
        }
    })
    .await;
    let options = json!({ "retries": 0, "memory": { "sessionId": "s" } });
    let flow = agent(&model, merged(shop(&tools, json!({})), options));
    let runtime = runtime();
    assert_fails(&run_on(&runtime, &flow).await, "neither text nor a tool call");
    payload(&run_on(&runtime, &flow).await);
    assert_eq!(last_heard(&model)[3..], ["assistant: (no text)", "user: Help"]);
}
