use callboard::{Agent, Event, McpServer, Provider};

use super::*;

#[tokio::test]
async fn the_payload_sums_usage_and_lists_every_call() {
    let tools = ToolServer::start().await;
    let add = ModelReply::call("add", json!({ "a": 2, "b": 3 }));
    let model = MockModel::replying([add, refund(), done()]).await;
    let prices = json!({ "prices": { "input": 1e6, "output": 2e6 } });
    let report =
        run(&agent(&model, merged(shop(&tools, json!({ "resultKey": "last" })), prices))).await;

    assert_eq!(
        merged(payload(&report), json!({ "latencyMs": 0 })),
        json!({
            "success": true, "content": "Done.", "actions": [], "model": "m", "finishReason": "stop",
            "usage": { "inputTokens": 30, "outputTokens": 15 }, "cost": 60.0, "latencyMs": 0,
            "rounds": 3,
            "toolCalls": [
                { "tool": "add", "arguments": { "a": 2, "b": 3 }, "text": r#"{"sum":5}"#, "success": true },
                { "tool": "refund", "arguments": { "customer": "ada", "order": 7 },
                  "text": "refunded order 7", "success": true },
            ],
        })
    );
    assert_eq!(report.results[0].metadata["last"], "refunded order 7");
    assert_eq!(report.usage.calls, 5);
}

#[tokio::test]
async fn a_rounds_reads_run_at_once_and_are_answered_in_order() {
    let tools = ToolServer::start().await;
    let echoes = calls(["a", "b", "c"].map(|text| ("echo", json!({ "text": text }))));
    let model = MockModel::replying([echoes, done()]).await;
    tools.hold();
    let flow = agent(&model, shop(&tools, json!({ "readOnly": ["echo"] })));
    let run = runtime().start(&flow, input()).await.unwrap();
    eventually(async || tools.calls().len() == 3).await;
    tools.release();

    payload(&in_time(run.finish()).await);
    assert_eq!(
        last_heard(&model)[1..],
        ["assistant: echo, echo, echo", "tool: a", "tool: b", "tool: c"]
    );
    let steps: std::collections::HashSet<_> =
        tools.calls().into_iter().map(|call| call.step_id.to_string()).collect();
    assert_eq!(steps.len(), 3);
}

#[tokio::test]
async fn what_goes_wrong_with_a_call_goes_back_to_the_model() {
    let tools = ToolServer::start().await;
    let wrong = calls([
        ("fail", json!({})),
        ("ecko", json!({})),
        ("add", json!({ "a": "two", "b": 3 })),
        ("refund", json!({ "customer": "ada", "order": 7 })),
    ]);
    let model = MockModel::replying([wrong, done()]).await;
    let report =
        run(&agent(&model, shop(&tools, json!({ "allowedTools": ["fail", "echo", "add"] })))).await;

    assert_eq!(offered(&model.requests()[0].body), ["add", "echo", "fail", "read_result"]);
    let heard = last_heard(&model);
    assert_eq!(heard[2], "tool: Error: it broke");
    assert!(heard[3].contains("unknown tool 'ecko'") && heard[3].contains("'echo'"), "{heard:?}");
    assert!(heard[4].contains("break the tool's schema: /a"), "{heard:?}");
    assert!(heard[5].contains("unknown tool 'refund'"), "{heard:?}");
    assert!(
        payload(&report)["toolCalls"]
            .as_array()
            .unwrap()
            .iter()
            .all(|call| call["success"] == false)
    );
    assert_eq!(Vec::from_iter(tools.calls().into_iter().map(|call| call.tool)), ["fail"]);
}

#[tokio::test]
async fn a_server_with_failure_mode_error_fails_the_agent() {
    let tools = ToolServer::start().await;
    let model = MockModel::replying([ModelReply::call("fail", json!({})), done()]).await;
    assert_fails(
        &run(&agent(&model, shop(&tools, json!({ "failureMode": "ERROR" })))).await,
        "it broke",
    );
    assert_eq!(model.calls(), 1);
}

#[tokio::test]
async fn reaching_max_rounds_fails_and_runs_no_call_that_the_model_could_not_hear_of() {
    for (options, rounds) in [(json!({}), 10), (json!({ "maxRounds": 2 }), 2)] {
        let tools = ToolServer::start().await;
        let model = MockModel::replying([refund()]).await;
        let report = run(&agent(&model, merged(shop(&tools, json!({})), options))).await;
        assert_fails(&report, &format!("maxRounds ({rounds})"));
        assert_eq!((model.calls(), tools.calls().len()), (rounds, rounds - 1));
    }
}

#[tokio::test]
async fn an_action_written_in_text_is_never_run() {
    let tools = ToolServer::start().await;
    let text = r#"Sure.<agent_action>{"tool":"echo","arguments":{"text":"x"}}</agent_action>"#;
    let model = MockModel::replying([ModelReply::text(text)]).await;
    let answer = payload(&run(&agent(&model, shop(&tools, json!({})))).await);
    assert_eq!((&answer["content"], &answer["rounds"]), (&json!("Sure."), &json!(1)));
    assert_eq!((&answer["actions"][0]["tool"], tools.calls().len()), (&json!("echo"), 0));
}

#[tokio::test]
async fn a_call_to_one_of_the_option_tools_ends_the_loop_and_goes_to_the_caller() {
    let tools = ToolServer::start().await;
    let both = calls([("hand_off", json!({ "to": "sales" })), ("echo", json!({ "text": "x" }))]);
    let model = MockModel::replying([both]).await;
    let options = merged(shop(&tools, json!({})), json!({ "tools": [{ "name": "hand_off" }] }));
    let answer = payload(&run(&agent(&model, options)).await);
    let action = json!({ "tool": "hand_off", "arguments": { "to": "sales" }, "id": "call_1_0" });
    let call =
        json!({ "tool": "echo", "arguments": { "text": "x" }, "text": "x", "success": true });
    assert_eq!((&answer["actions"], &answer["toolCalls"]), (&json!([action]), &json!([call])));
    assert_eq!(model.calls(), 1);
}

#[tokio::test]
async fn a_model_retry_does_not_run_a_tool_again() {
    let tools = ToolServer::start().await;
    let busy = ModelReply::Raw(503, vec![("retry-after", "0".into())], String::new());
    let model = MockModel::replying([refund(), busy, done()]).await;
    let report =
        run(&agent(&model, merged(shop(&tools, json!({})), json!({ "retries": 1 })))).await;
    assert_eq!((&payload(&report)["rounds"], tools.calls().len()), (&json!(2), 1));
}

#[tokio::test]
async fn a_spawned_agent_streams_its_calls_and_text_and_gives_a_typed_reply() {
    let tools = ToolServer::start().await;
    let model =
        MockModel::replying([ModelReply::call("refund", json!({ "order": 7 })), done()]).await;
    let shop = McpServer::new(&tools.url).bind("customer", "${start.user}");
    let node =
        Agent::new(Provider::OpenAi, "m").base_url(&model.url).prompt("Help").server("shop", shop);
    let mut call = runtime().spawn(node).unwrap().stream(input()).await;
    let mut heard = Vec::new();
    while let Some(event) = in_time(call.next()).await {
        match event {
            Event::ToolCall { arguments, .. } => heard.push(arguments.to_string()),
            Event::ToolResult { text, .. } | Event::Text { text, .. } => heard.push(text),
            _ => {}
        }
    }
    assert_eq!(heard, [r#"{"order":7,"customer":"ada"}"#, "refunded order 7", "Done."]);
    let reply = call.reply().await.unwrap();
    assert_eq!((&*reply.content, reply.rounds, &*reply.tool_calls[0].tool), ("Done.", 2, "refund"));
}

#[test]
fn options_that_make_no_sense_on_an_agent_are_refused_together() {
    let config = json!({
        "provider": "ollama", "model": "m", "prompt": "p", "engine": { "retry": { "maxAttempts": 2 } },
        "maxRounds": 0, "memory": { "maxTurns": 4 },
        "servers": { "a": { "url": "http://127.0.0.1:1", "tool": "t", "arguments": {} }, "b": {} },
    });
    let file = json!({ "nodeId": "agent", "type": "AGENT", "config": config });
    let error = Workflow::parse("a.json", &file.to_string()).unwrap_err().to_string();
    for fault in [
        "engine.retry",
        "maxRounds",
        "sessionId",
        "allowedTools narrows",
        "bind fixes",
        "server 'b'",
    ] {
        assert!(error.contains(fault), "no '{fault}' in {error}");
    }
}
