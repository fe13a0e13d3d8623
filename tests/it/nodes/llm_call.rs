//! `LLM_CALL`: its options, payload, ports and retries.

use std::time::Instant;

use super::*;

#[tokio::test]
async fn the_options_shape_the_request_and_the_reply_is_the_payload() {
    let model = MockModel::replying([ModelReply::text("Hi.")]).await;
    let config = model.config(json!({
        "system": "Be ${payload.mood}.",
        "messages": [{ "role": "user", "content": "a" }, { "role": "assistant", "content": "b" }],
        "temperature": "${payload.heat}",
        "maxTokens": 50,
        "apiKey": "decrypted:key",
        "headers": { "x-team": "${payload.mood}" },
        "extraBody": { "seed": 7 },
        "prices": { "input": 2e5, "output": 4e5 },
    }));
    let runtime = Runtime::builder().secret("key", "the-key").start().unwrap();
    let input = json!({ "message": "hello", "mood": "brief", "heat": 0.5 });
    let report = run(&runtime, &alone("LLM_CALL", config), input).await;

    let request = model.requests().remove(0);
    let turns = [("system", "Be brief."), ("user", "a"), ("assistant", "b"), ("user", "hello")];
    let turns = turns.map(|(role, content)| json!({ "role": role, "content": content }));
    let sent = ["model", "messages", "temperature", "max_tokens", "seed"].map(|k| &request.body[k]);
    assert_eq!(json!(sent), json!(["m", turns, 0.5, 50, 7]));
    assert_eq!(request.headers["authorization"], "Bearer the-key");
    assert_eq!(request.headers["x-team"], "brief");

    let RunResult { port, payload, metadata, .. } = result_of(&report);
    let expected = json!({
        "success": true, "content": "Hi.", "actions": [], "model": "m", "cost": 4.0,
        "usage": { "inputTokens": 10, "outputTokens": 5 }, "finishReason": "stop",
        "latencyMs": payload["latencyMs"].as_u64().unwrap(),
    });
    assert_eq!((port.as_str(), payload.json()), ("default", &expected));
    assert_eq!(**metadata, json!({ "llmSuccess": true }));
}

#[tokio::test]
async fn a_missing_value_unsets_three_options_and_otherwise_fails_by_name() {
    let model = MockModel::echo().await;
    let missing = "${payload.no}";
    let unset = json!({ "system": missing, "temperature": missing, "maxTokens": missing });
    let reply = once("LLM_CALL", model.config(unset), hello()).await.unwrap();
    assert_eq!(reply.payload.get("cost"), None);
    let body = model.requests().remove(0).body;
    assert_eq!(body["messages"].as_array().unwrap().len(), 1);
    assert_eq!((body.get("temperature"), body.get("max_tokens")), (None, None));

    let no_turn = "messages and/or prompt must yield at least one turn";
    for (more, expected) in [
        (json!({ "prompt": missing }), "No value for ${payload.no}"),
        (json!({ "model": missing }), "No value for ${payload.no}"),
        (json!({ "prompt": null, "messages": "payload['no']" }), no_turn),
        (json!({ "timeout": "${payload.no:-0}" }), "timeout must be positive, got: 0"),
    ] {
        let config = model.config(merged(more, json!({ "failureMode": "CONTINUE" })));
        assert_eq!(once("LLM_CALL", config, hello()).await.unwrap_err().to_string(), expected);
    }
    assert_eq!(model.calls(), 1);
}

#[tokio::test]
async fn tools_are_offered_and_their_calls_come_back_as_actions() {
    let block = r#"On it. <agent_action>{"tool":"find","arguments":{"q":1}}</agent_action>"#;
    let replies = [ModelReply::call("find", json!({ "q": 1 })), ModelReply::text(block)];
    let model = MockModel::replying(replies).await;
    let runtime = runtime();
    let offer = json!({ "tools": [{ "name": "find" }], "allowAskInput": true });
    let flow = alone("LLM_CALL", model.config(offer));
    for content in ["", "On it."] {
        let (events, report) = events_of(runtime.start(&flow, hello()).await.unwrap()).await;
        let payload = &result_of(&report).payload;
        let id = payload["actions"][0]["id"].as_str().filter(|id| !id.is_empty()).unwrap();
        assert_eq!(
            payload["actions"],
            json!([{ "tool": "find", "arguments": { "q": 1 }, "id": id }])
        );
        assert_eq!((&payload["content"], text_in(&events).trim()), (&json!(content), content));
    }
    let offered = model.requests().remove(0).body;
    let names = [0, 1].map(|place| &offered["tools"][place]["function"]["name"]);
    assert_eq!(names, ["find", "ask_for_input"]);
}

#[tokio::test]
async fn a_failed_call_fails_continues_or_is_routed() {
    let model = MockModel::replying([ModelReply::error(400, "no")]).await;
    let runtime = runtime();
    let failure = once("LLM_CALL", model.config(json!({})), hello()).await.unwrap_err();
    assert_eq!(failure.to_string(), format!("LLM call failed: {}", failure.cause()));

    let lenient = model.config(json!({ "failureMode": "CONTINUE" }));
    let passed = once("LLM_CALL", lenient.clone(), hello()).await.unwrap();
    assert_eq!(*passed.payload, hello());
    assert_eq!(*passed.metadata, json!({ "llmSuccess": false, "llmError": failure.cause() }));

    let routed = json!({ "failureMode": "CONTINUE", "routeByStatus": true });
    let unwired = run(&runtime, &alone("LLM_CALL", model.config(routed.clone())), hello()).await;
    assert_has(error_of(&unwired), "LLM call failed: ");

    let spare = MockModel::echo().await;
    let nodes = [("main", &model), ("spare", &spare)]
        .map(|(id, model)| node(id, "LLM_CALL", model.config(routed.clone())));
    let flow = workflow(json!({ "nodes": nodes, "edges": [edge("main", "failure", "spare")] }));
    let report = run(&runtime, &flow, hello()).await;
    let result = result_of(&report);
    assert_eq!((result.node_id.as_str(), result.port.as_str()), ("spare", "success"));
}

#[tokio::test]
async fn only_passing_faults_are_retried() {
    let spent = json!({ "error": { "message": "no credit", "code": "insufficient_quota" } });
    let passing = [408, 409, 429, 500, 503].map(|status| (busy(status), 3));
    let lasting = [busy(400), busy(401), busy(404), ModelReply::json(429, spent)].map(|r| (r, 1));
    for (reply, calls) in passing.into_iter().chain(lasting) {
        let model = MockModel::replying([reply]).await;
        once("LLM_CALL", model.config(json!({ "retries": 2 })), hello()).await.unwrap_err();
        assert_eq!(model.calls(), calls);
        once("LLM_CALL", model.config(json!({})), hello()).await.unwrap_err();
        assert_eq!(model.calls(), calls + 1, "there are no retries by default");
    }
}

#[tokio::test]
async fn a_retry_is_announced_and_waits_for_the_backoff_or_retry_after() {
    let asks = ModelReply::Raw(429, vec![("retry-after", "1".into())], String::new());
    for (first, least_ms) in [(ModelReply::error(500, "oops"), 500), (asks, 1000)] {
        let model = MockModel::replying([first, ModelReply::text("Now.")]).await;
        let flow = alone("LLM_CALL", model.config(json!({ "retries": 1 })));
        let began = Instant::now();
        let (events, report) = events_of(runtime().start(&flow, hello()).await.unwrap()).await;
        assert!(began.elapsed() >= Duration::from_millis(least_ms));
        assert!(matches!(events[0], Event::Retry { attempt: 2, .. }), "{events:?}");
        assert!(result_of(&report).payload["latencyMs"].as_u64().unwrap() >= least_ms);
    }
}

#[tokio::test]
async fn timeout_cuts_an_attempt() {
    let model = MockModel::echo().await;
    model.hold();
    let failure = once("LLM_CALL", model.config(json!({ "timeout": 0.05 })), hello()).await;
    assert_eq!(
        failure.unwrap_err().to_string(),
        "LLM call failed: timed out after 0.05 s (timeout)"
    );
}

#[tokio::test]
async fn an_override_leaves_behind_what_was_meant_for_another_server_or_model() {
    let own = MockModel::echo().await;
    let other = MockModel::echo().await;
    let more = json!({ "apiKey": "decrypted:key", "headers": { "x-team": "a" }, "prices": { "input": 1 } });
    let text = node("it", "LLM_CALL", own.config(more)).to_string();
    let runtime = Runtime::builder().secret("key", "the-key").start().unwrap();
    let renamed = Loader::new().model(Some("it"), Provider::OpenAi, "large");
    let moved = Loader::new().base_url(&other.url);
    for (loader, server, name, keeps_key) in
        [(renamed, &own, "large", true), (moved, &other, "m", false)]
    {
        let report = run(&runtime, &loader.text("test.json", &text).unwrap(), hello()).await;
        assert_eq!(result_of(&report).payload.get("cost").is_some(), name == "m");
        let request = server.requests().remove(0);
        assert_eq!(request.body["model"], name);
        assert_eq!(
            ["authorization", "x-team"].map(|h| request.headers.contains_key(h)),
            [keeps_key; 2]
        );
    }
    let stray = Loader::new().model(Some("no"), Provider::Ollama, "m").text("test.json", &text);
    assert_has(stray.unwrap_err(), "there is no model node 'no'");
}

#[tokio::test]
async fn placeholders_work_in_every_kind_of_option() {
    let model = MockModel::replying([busy(503), ModelReply::text("ok")]).await;
    let config = model.config(json!({
        "provider": "${payload.provider}", "model": "${payload.provider}-${payload.n}",
        "timeout": "${payload.seconds}", "retries": "${payload.n}", "tools": "${payload.tools}",
        "allowAskInput": "${payload.no:-true}", "prices": { "output": "${payload.price}" },
        "extraBody": { "deep": [{ "n": "${payload.n}" }] }, "concurrency": "${env.NOT_SET_ANYWHERE:-2}",
    }));
    let input = json!({ "message": { "a": [1] }, "provider": "openai", "n": 1, "seconds": "30", "tools": [{ "name": "t" }], "price": 2e5 });
    assert_eq!(once("LLM_CALL", config, input).await.unwrap().payload["cost"], 1.0);
    let body = model.requests().remove(1).body;
    assert_eq!(
        json!([body["model"], body["deep"], body["messages"][0]["content"]]),
        json!(["openai-1", [{ "n": 1 }], r#"{"a":[1]}"#])
    );
    assert_eq!(body["tools"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_retry_after_a_cut_stream_voids_the_text_so_far() {
    let half = r#"data: {"choices":[{"delta":{"content":"Half"}}]}"#.to_owned() + "\n\n";
    let cut = ModelReply::Raw(200, vec![("content-type", "text/event-stream".into())], half);
    let model = MockModel::replying([cut, ModelReply::text("Whole.")]).await;
    let flow = alone("LLM_CALL", model.config(json!({ "retries": 1 })));
    let (events, report) = events_of(runtime().start(&flow, hello()).await.unwrap()).await;
    let attempts = events.split(|event| matches!(event, Event::Retry { .. })).map(text_in);
    assert_eq!(Vec::from_iter(attempts), ["Half", "Whole."]);
    assert!(report.usage.calls == 2 && report.usage.tokens() > 15, "{report:?}");
}
