//! Which calls ask for prompt caching.

use super::*;

async fn anthropic() -> MockModel {
    let content = json!([{ "type": "text", "text": "ok" }]);
    let reply = json!({ "content": content, "stop_reason": "end_turn" });
    MockModel::replying([ModelReply::json(200, reply)]).await
}

#[tokio::test]
async fn an_agent_caches_unless_told_not_to_and_a_lone_call_only_when_told_to() {
    for (kind, cache, marks) in [
        ("AGENT", json!(null), 2),
        ("AGENT", json!(false), 0),
        ("LLM_CALL", json!(null), 0),
        ("LLM_CALL", json!(true), 2),
        ("LLM_CALL", json!("1h"), 2),
    ] {
        let model = anthropic().await;
        let more = json!({ "provider": "anthropic", "system": "Be brief.", "cache": cache });
        once(kind, model.config(more), hello()).await.unwrap();
        let body = model.requests()[0].body.to_string();
        assert_eq!(body.matches("cache_control").count(), marks, "{kind} {cache}");
        assert_eq!(body.contains("1h"), cache == "1h");
    }
}

#[tokio::test]
async fn a_call_that_goes_on_from_memory_caches() {
    let model = anthropic().await;
    let more = json!({ "provider": "anthropic", "messages": "payload.history" });
    let nodes = [
        node(
            "load",
            "SESSION_MEMORY",
            json!({ "mode": "load", "sessionId": "s", "message": "hi" }),
        ),
        node("call", "LLM_CALL", model.config(more)),
    ];
    let flow = workflow(json!({ "nodes": nodes, "edges": [edge("load", "default", "call")] }));
    result_of(&run(&runtime(), &flow, hello()).await);
    assert_eq!(model.requests()[0].body["cache_control"]["type"], "ephemeral");
}

#[tokio::test]
async fn a_gateway_gets_openais_fields_only_on_request() {
    let model = MockModel::echo().await;
    for (provider, cache, is_sent) in [
        ("openai", None, false),
        ("openai-compatible", Some(true), false),
        ("openai", Some(true), true),
    ] {
        let config = model.config(json!({ "provider": provider, "cache": cache }));
        once("AGENT", config, hello()).await.unwrap();
        assert_eq!(model.requests().pop().unwrap().body.to_string().contains("cache"), is_sent);
    }
    let config = model.config(json!({ "provider": "openai-compatible", "cache": "1h" }));
    assert_has(once("LLM_CALL", config, hello()).await.unwrap_err(), "cache: 1h needs");
}

#[tokio::test]
async fn one_row_of_a_batch_writes_the_shared_start_while_the_others_wait() {
    let rules = "A rule. ".repeat(500);
    for (options, at_once, marks) in [
        (json!({ "system": rules }), 1, 1),
        (json!({ "prompt": format!("{rules}${{payload.message}}") }), 1, 1),
        (json!({ "system": format!("${{payload.message}}{rules}") }), 4, 0),
        (json!({ "system": rules, "cache": false }), 4, 0),
        (json!({ "system": "Too short to be cached." }), 4, 1),
    ] {
        let model = anthropic().await;
        let flow =
            alone("LLM_CALL", model.config(merged(options, json!({ "provider": "anthropic" }))));
        let runtime = runtime();
        model.hold();
        let mut runs = Vec::new();
        for row in 0..4 {
            let input = json!({ "message": format!("row {row}") });
            runs.push(runtime.start_with(&flow, input, RunOptions::default().in_batch()).await);
        }
        eventually(async || model.in_flight() >= at_once).await;
        tokio::time::sleep(Duration::from_millis(50)).await;
        assert_eq!(model.calls(), at_once);
        model.release();
        for run in runs {
            result_of(&in_time(run.unwrap().finish()).await);
        }
        for request in model.requests() {
            assert_eq!(request.body.to_string().matches("cache_control").count(), marks);
        }
    }
}
