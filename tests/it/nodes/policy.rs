//! `timeoutSeconds` and `engine`, and the order in which failures are handled.

use super::*;

#[tokio::test]
async fn the_nodes_retries_come_first_then_failure_mode_then_the_engine() {
    let engine = json!({ "retry": { "backoffMs": 0 } });
    for (more, calls, succeeds) in [
        (json!({ "engine": engine }), 3, false),
        (json!({ "engine": engine, "retries": 1 }), 6, false),
        (json!({ "engine": engine, "retries": 1, "failureMode": "CONTINUE" }), 2, true),
    ] {
        let model = MockModel::replying([busy(503)]).await;
        let outcome = once("LLM_CALL", model.config(more), hello()).await;
        assert_eq!((model.calls(), outcome.is_ok()), (calls, succeeds));
    }
}

#[tokio::test]
async fn the_attempt_is_in_the_metadata_only_while_the_node_has_the_message() {
    let model = MockModel::replying([busy(503), ModelReply::text("ok")]).await;
    let more =
        json!({ "prompt": "${metadata.attempt}", "engine": { "retry": { "backoffMs": 1 } } });
    let reply = once("LLM_CALL", model.config(more), hello()).await.unwrap();
    assert_eq!(model.requests()[1].body["messages"][0]["content"], "2");
    assert_eq!(*reply.metadata, json!({ "llmSuccess": true }));
}

#[tokio::test]
async fn on_error_drops_the_message_or_routes_the_input() {
    let model = MockModel::replying([busy(503)]).await;
    let runtime = runtime();
    let config = |on_error: &str| {
        let retry = json!({ "maxAttempts": 2, "backoffMs": 0 });
        model.config(json!({ "engine": { "onError": on_error, "retry": retry } }))
    };
    let dropped = run(&runtime, &alone("LLM_CALL", config("continue")), hello()).await;
    assert_eq!((dropped.status, dropped.results.len()), (RunStatus::Success, 0));

    let unwired = run(&runtime, &alone("LLM_CALL", config("ROUTE")), hello()).await;
    assert_has(error_of(&unwired), "LLM call failed: ");

    let keys = ["attempts", "exception", "node", "message", "time"];
    let mut mapping = Value::from_iter(keys.map(|key| (key, format!("metadata['failure.{key}']"))));
    mapping["input"] = "payload".into();
    let nodes = [
        node("it", "LLM_CALL", config("ROUTE")),
        node("note", "MAPPER", json!({ "mapping": mapping })),
    ];
    let flow = workflow(json!({ "nodes": nodes, "edges": [edge("it", "error", "note")] }));
    let report = run(&runtime, &flow, hello()).await;
    let RunResult { payload, metadata, .. } = result_of(&report);
    let facts = ["attempts", "exception", "node", "input"].map(|key| &payload[key]);
    assert_eq!(json!(facts), json!([2, "TRANSIENT", "it", hello()]));
    assert_has(&payload["message"], "LLM call failed: ");
    assert!(payload["time"].is_string());
    assert_eq!(**metadata, json!({}));
}

#[tokio::test]
async fn the_node_timeout_ends_a_message_and_the_element_timeout_an_attempt() {
    let model = MockModel::echo().await;
    let runtime = runtime();
    model.hold();
    let retry = json!({ "maxAttempts": 2, "backoffMs": 0 });
    for (more, retries, expected) in [
        (
            json!({ "timeoutSeconds": 0.05, "engine": { "retry": retry } }),
            0,
            "0.05 s (timeoutSeconds)",
        ),
        (
            json!({ "engine": { "retry": retry, "elementTimeoutMs": 50 } }),
            1,
            "50 ms (engine.elementTimeoutMs)",
        ),
    ] {
        let flow = alone("LLM_CALL", model.config(more));
        let (events, report) = events_of(runtime.start(&flow, hello()).await.unwrap()).await;
        assert_has(error_of(&report), expected);
        assert_eq!(events.iter().filter(|e| matches!(e, Event::Retry { .. })).count(), retries);
    }
}

/// How a message to `node` fails, on a clock that jumps ahead whenever all is idle.
fn time_allowed(node: impl Into<NodeSpec>) -> Failure {
    let paused = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .start_paused(true)
            .build()
            .unwrap()
    };
    actix_rt::System::with_tokio_rt(paused).block_on(async {
        runtime().spawn(node.into()).unwrap().send(json!({})).await.unwrap_err()
    })
}

#[derive(Clone)]
struct Stuck;

impl Node for Stuck {
    async fn process(&self, _: &Message, _: &Context) -> Result<Vec<Output>, Failure> {
        std::future::pending().await
    }
}

#[test]
fn the_default_time_limits() {
    // It accepts connections, as far as a client can tell, and never says a word.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    assert_has(time_allowed(Stuck), "outcome unknown: timed out after 30 s (timeoutSeconds)");
    let ask = NodeSpec::new("ASK_INPUT").option("prompt", "?");
    assert_has(time_allowed(ask), "Nobody answered within 3600 s");
    let approve = McpToolCall::new(&url, "echo").require_approval(["*"]);
    assert_has(time_allowed(approve), "No 'approve' approval for tool 'echo' within 3600 s");
    let model = LlmCall::new(Provider::OpenAi, "m").base_url(&url).prompt("p").retries(2);
    assert_has(time_allowed(model), "LLM call failed: timed out after 120 s (timeout)");
    let serve = McpToolCall::new(&url, "ask_for_input").allow_ask_input().fail_when_unanswered();
    assert_has(time_allowed(serve.arguments(json!({ "prompt": "?" }))), "answered within 3600 s");
    if cfg!(unix) {
        let mute = ["-c", "cat > /dev/null; :"];
        assert_has(time_allowed(McpListTools::stdio("sh").args(mute)), "timed out after 30s");
        assert_has(time_allowed(McpToolCall::stdio("sh", "echo").args(mute)), "timed out after 1m");
    }
}
