//! The second request of a tool loop, whole, in each wire format. The model reasons, and makes two
//! calls, of which the second fails.

use super::*;

/// Both with and without a store, where the reply is read back from the journal after an approval.
async fn assert_second_request(
    options: Value,
    path: &str,
    [first, last]: [Value; 2],
    expected: Value,
) {
    for runtime in with_and_without(&TestStore::postgres_or_memory()) {
        let tools = ToolServer::start().await;
        let model =
            MockModel::replying([&first, &last].map(|it| ModelReply::json(200, it.clone()))).await;
        let server = json!({ "allowedTools": ["echo", "fail"], "requireApproval": ["fail"] });
        let common = json!({
            "system": "Be brief.", "temperature": 0.5, "maxTokens": 64, "memory": { "sessionId": "s" },
            "baseUrl": model.url.trim_end_matches("/v1"), "context": false,
        });
        let flow = agent(&model, merged(merged(shop(&tools, server), common), options.clone()));
        let (run, waiting) = run_to_question(&runtime, &flow).await;
        runtime.answer(&waiting.inputs[0].id, "approve", &operator()).await.unwrap();
        assert_eq!(payload(&in_time(run.finish()).await)["content"], "Done.");

        let second = &model.requests()[1];
        assert_eq!((second.uri.path(), &second.body), (path, &expected));
        run_on(&runtime, &flow).await;
        let next_turn = model.requests()[2].body.to_string();
        let lasting = next_turn.replace(r#""reasoning_content":"OPAQUE"#, "");
        assert!(lasting.contains("it broke") && !lasting.contains("OPAQUE"), "{next_turn}");
        assert_eq!(lasting != next_turn, path.ends_with("/chat/completions"));
    }
}

/// The two tools, each as `shape` makes it of a name, a description and a schema.
fn tools(shape: impl Fn(&str, &str, Value) -> Value) -> Value {
    let echo = json!({ "type": "object", "properties": { "text": { "type": "string" } }, "required": ["text"] });
    let fail = json!({ "type": "object", "properties": {}, "required": [] });
    json!([shape("echo", "The echo tool", echo), shape("fail", "The fail tool", fail)])
}

fn function_tools() -> Value {
    tools(
        |name, description, schema| json!({ "type": "function", "function": { "name": name, "description": description, "parameters": schema } }),
    )
}

#[tokio::test]
async fn chat_completions() {
    let asked = json!({
        "role": "assistant", "content": "On it.", "reasoning_content": "OPAQUE thought",
        "tool_calls": [
            { "id": "c1", "type": "function", "function": { "name": "echo", "arguments": r#"{"text":"hi"}"# },
              "extra_content": { "google": { "thought_signature": "OPAQUE" } } },
            { "id": "c2", "type": "function", "function": { "name": "fail", "arguments": "{}" } },
        ],
    });
    let reply = |message| json!({ "choices": [{ "message": message, "finish_reason": "stop" }] });
    let replies = [reply(asked.clone()), reply(json!({ "content": "Done." }))];
    let expected = json!({
        "model": "m", "stream": true, "stream_options": { "include_usage": true },
        "temperature": 0.5, "max_tokens": 64, "tools": function_tools(),
        "messages": [
            { "role": "system", "content": "Be brief." },
            { "role": "user", "content": "Help" },
            asked,
            { "role": "tool", "tool_call_id": "c1", "content": "hi" },
            { "role": "tool", "tool_call_id": "c2", "content": "Error: it broke" },
        ],
    });
    assert_second_request(json!({}), "/v1/chat/completions", replies, expected).await;
}

#[tokio::test]
async fn openai_responses() {
    let items = json!([
        { "type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "OPAQUE" },
        { "type": "function_call", "id": "fc_1", "call_id": "c1", "name": "echo", "arguments": r#"{"text": "hi"}"# },
        { "type": "function_call", "id": "fc_2", "call_id": "c2", "name": "fail", "arguments": "{}" },
    ]);
    let text = json!([{ "type": "message", "role": "assistant", "content": [{ "type": "output_text", "text": "Done." }] }]);
    let replies = [&items, &text].map(|output| json!({ "status": "completed", "output": output }));
    let tools = tools(
        |name, description, schema| json!({ "type": "function", "name": name, "description": description, "parameters": schema, "strict": false }),
    );
    let expected = json!({
        "model": "m", "stream": true, "store": false, "include": ["reasoning.encrypted_content"],
        "instructions": "Be brief.", "temperature": 0.5, "max_output_tokens": 64, "tools": tools,
        "input": [
            { "role": "user", "content": "Help" }, items[0], items[1], items[2],
            { "type": "function_call_output", "call_id": "c1", "output": "hi" },
            { "type": "function_call_output", "call_id": "c2", "output": "Error: it broke" },
        ],
    });
    assert_second_request(json!({ "api": "responses" }), "/v1/responses", replies, expected).await;
}

#[tokio::test]
async fn anthropic_messages() {
    let blocks = json!([
        { "type": "thinking", "thinking": "Hm.", "signature": "OPAQUE" },
        { "type": "tool_use", "id": "c1", "name": "echo", "input": { "text": "hi" } },
        { "type": "redacted_thinking", "data": "OPAQUE too" },
        { "type": "tool_use", "id": "c2", "name": "fail", "input": {} },
    ]);
    let replies = [
        json!({ "content": blocks, "stop_reason": "tool_use" }),
        json!({ "content": [{ "type": "text", "text": "Done." }], "stop_reason": "end_turn" }),
    ];
    let tools = tools(
        |name, description, schema| json!({ "name": name, "description": description, "input_schema": schema }),
    );
    let mark = json!({ "type": "ephemeral" });
    let expected = json!({
        "model": "m", "stream": true, "temperature": 0.5, "max_tokens": 64, "tools": tools,
        "system": [{ "type": "text", "text": "Be brief.", "cache_control": mark }], "cache_control": mark,
        "messages": [
            { "role": "user", "content": "Help" },
            { "role": "assistant", "content": blocks },
            { "role": "user", "content": [
                { "type": "tool_result", "tool_use_id": "c1", "content": "hi" },
                { "type": "tool_result", "tool_use_id": "c2", "content": "it broke", "is_error": true },
            ] },
        ],
    });
    assert_second_request(json!({ "provider": "anthropic" }), "/v1/messages", replies, expected)
        .await;
}

#[tokio::test]
async fn ollama_chat() {
    let asked = json!({
        "role": "assistant", "content": "", "thinking": "OPAQUE",
        "tool_calls": [
            { "id": "c1", "function": { "name": "echo", "arguments": { "text": "hi" } } },
            { "id": "c2", "function": { "name": "fail", "arguments": {} } },
        ],
    });
    let replies =
        [&asked, &json!({ "content": "Done." })].map(|it| json!({ "message": it, "done": true }));
    let expected = json!({
        "model": "m", "stream": true, "truncate": false, "shift": false, "tools": function_tools(),
        "options": { "temperature": 0.5, "num_predict": 64 },
        "messages": [
            { "role": "system", "content": "Be brief." },
            { "role": "user", "content": "Help" },
            asked,
            { "role": "tool", "tool_name": "echo", "tool_call_id": "c1", "content": "hi" },
            { "role": "tool", "tool_name": "fail", "tool_call_id": "c2", "content": "Error: it broke" },
        ],
    });
    assert_second_request(json!({ "provider": "ollama" }), "/api/chat", replies, expected).await;
}
