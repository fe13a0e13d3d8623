//! Guards and egress: a refusal names its setting, sends nothing and is not retried.

use super::*;

fn insistent() -> Value {
    json!({ "engine": { "retry": { "backoffMs": 0 } } })
}

async fn assert_refused(guard: Value, kind: &str, config: Value, input: Value) {
    let runtime = runtime_with(guard.clone());
    let flow = alone(kind, merged(config, insistent()));
    let (events, report) = events_of(runtime.start(&flow, input).await.unwrap()).await;
    let setting = guard.as_object().unwrap().keys().next().unwrap();
    assert_has(error_of(&report), setting.trim_start_matches("yukta."));
    assert!(!events.iter().any(|event| matches!(event, Event::Retry { .. })), "{events:?}");
    assert_eq!(report.usage.calls, 0);
}

#[tokio::test]
async fn a_refused_prompt_is_never_sent() {
    let model = MockModel::echo().await;
    for (guard, more) in [
        (json!({ "yukta.llm.deny-input-patterns": ["x{9}", "hel+o"] }), json!({ "retries": 2 })),
        (json!({ "llm.deny-input-patterns": "rude" }), json!({ "system": "Be rude." })),
        (
            json!({ "llm.deny-input-patterns": "old" }),
            json!({ "messages": [{ "content": "old" }] }),
        ),
        (json!({ "llm.max-input-chars": 4 }), json!({})),
        (json!({ "egress.allowed-hosts": "localhost" }), json!({})),
        (json!({ "egress.by-workflow.test": "localhost" }), json!({})),
    ] {
        assert_refused(guard, "LLM_CALL", model.config(more), hello()).await;
    }
    assert_eq!(model.calls(), 0);
    assert_has(
        Settings::default().set("llm.deny-input-patterns", "(").unwrap_err(),
        "llm.deny-input",
    );
}

#[tokio::test]
async fn a_refused_tool_call_is_never_sent_nor_put_to_a_person() {
    let tools = ToolServer::start().await;
    for guard in [
        json!({ "mcp-client.deny-argument-patterns": "hel+o" }),
        json!({ "mcp-client.max-argument-bytes": 5 }),
        json!({ "mcp-client.allowed-tools": ["add"] }),
        json!({ "mcp-client.allowed-hosts": "localhost" }),
        json!({ "egress.allowed-hosts": "localhost" }),
    ] {
        let config = tools.config("echo", json!({ "requireApproval": "*" }));
        assert_refused(guard, "MCP_TOOL_CALL", config, hello()).await;
    }
    assert_eq!(tools.calls(), []);
}

#[tokio::test]
async fn denied_output_reaches_no_listener_even_when_the_match_spans_chunks() {
    let model = MockModel::echo().await;
    let runtime = runtime_with(json!({ "llm.deny-output-patterns": "top secret" }));
    let flow = alone("LLM_CALL", model.config(merged(insistent(), json!({ "retries": 2 }))));
    let denied = json!({ "message": "the top secret plan" });
    let (events, report) = events_of(runtime.start(&flow, denied).await.unwrap()).await;
    assert_has(error_of(&report), "The answer matches llm.deny-output-patterns");
    assert!(!format!("{events:?}").contains("echo"), "{events:?}");
    assert_eq!((model.calls(), report.usage.tokens()), (1, 15));

    let (events, _) = events_of(runtime.start(&flow, hello()).await.unwrap()).await;
    assert_eq!(text_in(&events), "echo: hello");
}

#[tokio::test]
async fn a_rate_limit_spaces_calls_and_has_them_wait_however_long() {
    let model = MockModel::echo().await;
    let paced = runtime_with(json!({ "llm.rate-limit.openai": 600 })).spawn(model.node()).unwrap();
    let began = std::time::Instant::now();
    for _ in 0..3 {
        in_time(paced.send(hello())).await.unwrap();
    }
    assert!(began.elapsed() >= Duration::from_millis(200));

    let runtime = runtime_with(json!({ "llm.rate-limit.openai-compatible": 0.1 }));
    let node = runtime.spawn(model.node().retries(2)).unwrap();
    in_time(node.send(hello())).await.unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(200), node.send(hello())).await.is_err());
    assert_eq!((model.calls(), node.usage().await.calls), (4, 1));
}

#[tokio::test]
async fn a_host_or_port_from_message_data_must_be_listed() {
    let model = MockModel::echo().await;
    let tools = ToolServer::start().await;
    let listing = runtime_with(json!({ "egress.allowed-hosts": "127.0.0.1" }));
    for (kind, config, key, url) in [
        ("LLM_CALL", model.config(json!({})), "baseUrl", &model.url),
        ("MCP_TOOL_CALL", tools.config("echo", json!({})), "url", &tools.url),
    ] {
        let (port, path) = url.rsplit_once(':').unwrap().1.split_once('/').unwrap();
        let input = merged(hello(), json!({ "url": url, "port": port }));
        for template in
            ["${payload.url}".into(), format!("http://127.0.0.1:${{payload.port}}/{path}")]
        {
            let config = merged(config.clone(), json!({ key: template }));
            let failure = once(kind, config.clone(), input.clone()).await.unwrap_err();
            assert_has(failure, "is not in egress.allowed-hosts");
            in_time(spawn(&listing, kind, config).send(input.clone())).await.unwrap();
        }
    }
    assert_eq!((model.calls(), tools.calls().len()), (2, 2));
}

#[tokio::test]
async fn message_data_stays_data() {
    let model = MockModel::echo().await;
    let more = json!({ "baseUrl": format!("{}/${{payload.part}}", model.url), "headers": { "x-note": "${payload.note}" } });
    let runtime = Runtime::builder().secret("key", "the-key").start().unwrap();
    let node = spawn(&runtime, "LLM_CALL", model.config(more));
    let message = "${env.PATH} ${decrypted:key}";
    let input = json!({ "message": message, "note": "decrypted:key", "part": "a/b?c" });
    let reply = in_time(node.send(input.clone())).await.unwrap();
    assert_eq!(reply.payload["content"], format!("echo: {message}"));
    let request = model.requests().remove(0);
    assert_eq!(request.headers["x-note"], "decrypted:key");
    assert_eq!(request.uri, "/v1/a%2Fb%3Fc/chat/completions");

    for (bad, expected) in
        [(json!({ "part": ".." }), "would leave"), (json!({ "note": "a\r\nb: c" }), "line break")]
    {
        assert_has(in_time(node.send(merged(input.clone(), bad))).await.unwrap_err(), expected);
    }
    assert_eq!(model.calls(), 1);
}
