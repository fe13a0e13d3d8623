//! `/mcp`, through this library's own clients.

use std::sync::Arc;

use callboard::{LlmActor, McpToolCall, Prompt, SetToken, SetUrl, Value, json};
use parking_lot::Mutex;
use reqwest::RequestBuilder;

use super::harness::*;
use crate::support::{eventually, in_time, merged, runtime, workflow};

const FRIEND: [&str; 2] = ["--prompt-workflow", "friend"];

/// The payload that an MCP node leaves, or the error of its run.
async fn through_node(server: &Served, kind: &str, config: Value) -> Result<Value, String> {
    let config = merged(json!({ "url": format!("{}/mcp", server.url) }), config);
    let flow = workflow(json!({ "nodeId": "n", "type": kind, "config": config }));
    let report = in_time(runtime().run(&flow, json!({}))).await.unwrap();
    report.error.clone().map_or_else(|| Ok(json!(report.output())), Err)
}

async fn call(server: &Served, tool: &str, arguments: Value) -> Result<Value, String> {
    through_node(server, "MCP_TOOL_CALL", json!({ "tool": tool, "arguments": arguments })).await
}

#[tokio::test]
async fn each_workflow_is_a_tool_in_every_revision() {
    let project = Project::new().await;
    let server = project.serve(&[]).await;
    for version in ["2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"] {
        let pinned = json!({ "protocolVersion": version });
        let listed = through_node(&server, "MCP_LIST_TOOLS", pinned.clone()).await.unwrap();
        let names =
            Value::from_iter(listed["tools"].as_array().unwrap().iter().map(|t| t["name"].clone()));
        assert_eq!(
            names,
            json!(["chat", "desk", "friend", "gated", "private", "sendPrompt", "getStatus"])
        );
        let chat = merged(pinned, json!({ "tool": "chat", "arguments": hello() }));
        let reply = through_node(&server, "MCP_TOOL_CALL", chat).await.unwrap();
        assert_eq!(reply["text"], "echo: hello out there");
        let run = &reply["structured"]["runId"];
        assert_eq!(
            reply["structured"],
            json!({ "runId": run, "status": "SUCCESS", "text": reply["text"] })
        );
    }
    assert_eq!(
        call(&server, "getStatus", json!({})).await.unwrap()["structured"]["status"],
        "ready"
    );
}

#[tokio::test]
async fn a_run_that_waits_is_no_error_and_its_caller_can_fetch_its_result() {
    let project = Project::new().await;
    let server = project.serve(&KEYS).await;
    let call_as = async |key: &'static str, tool: &'static str, arguments: Value| {
        let node = McpToolCall::new(format!("{}/mcp", server.url), tool).auth_token(key);
        in_time(runtime().spawn(node).unwrap().send(arguments)).await
    };
    let waiting = call_as(ANN, "gated", hello()).await.unwrap();
    let question = server.get(OPERATOR, "/v1/inputs").await.expect(200)[0]["id"].clone();
    let question = question.as_str().unwrap();
    assert!(waiting.text.contains(&format!("{question} (Send it?)")), "{}", waiting.text);
    let waiting = waiting.structured.unwrap();
    assert_eq!(waiting["status"], "WAITING");

    let run = json!({ "runId": waiting["runId"] });
    assert!(call_as(BOB, "getStatus", run.clone()).await.is_err());
    let approve = server.request(OPERATOR, &format!("POST /v1/inputs/{question}/answer"));
    server.send(approve.json(&json!({ "decision": "approve" }))).await.expect(200);
    eventually(async || {
        call_as(ANN, "getStatus", run.clone()).await.unwrap().text == "echo: sent it"
    })
    .await;
}

#[tokio::test]
async fn a_workflow_is_offered_with_its_input_schema_and_is_held_to_it() {
    let project = Project::new().await;
    let schema = json!({ "type": "object", "properties": { "order": { "type": "integer" } }, "required": ["order"] });
    let flow = json!({ "inputSchema": schema, "type": "API_TRIGGER" });
    std::fs::write(project.folder.path().join("a.json"), flow.to_string()).unwrap();
    std::fs::write(project.folder.path().join("mcp.json"), r#"{"mcpServers": {}}"#).unwrap();
    let server = project.serve(&[]).await;
    let tools = through_node(&server, "MCP_LIST_TOOLS", json!({})).await.unwrap()["tools"].take();
    assert_eq!(
        (&tools[0]["inputSchema"], &tools[1]["inputSchema"]["properties"]),
        (&schema, &json!({}))
    );
    call(&server, "a", json!({ "order": 7 })).await.unwrap();
    let error = call(&server, "a", json!({ "order": "x" })).await.unwrap_err();
    assert!(error.contains("the input does not fit inputSchema: /order"), "{error}");
}

#[tokio::test]
async fn half_an_emoji_in_a_call_is_replaced() {
    let project = Project::new().await;
    let server = project.serve(&KEYS).await;
    let (_, within) = shake_hands(&server).await;
    let call = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"chat","arguments":{"message":"a\ud83d"}}}"#;
    let reply = server.send(within(ANN, json!({})).body(call)).await;
    assert!(reply.body.as_str().unwrap().contains("echo: a\u{fffd}"), "{}", reply.body);
}

#[tokio::test]
async fn a_run_that_fails_is_a_tool_error() {
    let project = Project::new().await;
    let server = project.serve(&[]).await;
    for (tool, arguments, reason) in [
        ("chat", json!({}), "payload.message"),
        ("none", json!({}), "no workflow 'none'"),
        ("sendPrompt", json!({}), "missing field `prompt`"),
        ("sendPrompt", json!({ "prompt": "hi" }), "--prompt-workflow"),
    ] {
        let error = call(&server, tool, arguments).await.unwrap_err();
        assert!(error.contains(reason), "{error}");
    }
}

#[tokio::test]
async fn an_llm_actor_hears_the_text_once_and_is_remembered_until_set_url() {
    let project = Project::new().await;
    let server = project.serve(&[FRIEND, KEYS].concat()).await;
    let heard = Arc::new(Mutex::new(String::new()));
    let listener = heard.clone();
    let llm = LlmActor::new().on_output(move |text| listener.lock().push_str(text));
    let llm = runtime().spawn(llm).unwrap();
    let ask = async |text| in_time(llm.send(Prompt::new(text))).await.unwrap().into_result();

    llm.send(SetUrl::new(&server.url)).await.unwrap();
    assert!(ask("no key").await.unwrap_err().to_string().contains("401"));
    llm.send(SetToken::new(ANN)).await.unwrap();
    assert_eq!(ask("one two").await.unwrap(), "echo: one two");
    assert_eq!(*heard.lock(), "echo: one two");
    ask("three").await.unwrap();
    llm.send(SetUrl::new(&server.url)).await.unwrap();
    llm.send(SetToken::new(ANN)).await.unwrap();
    ask("four").await.unwrap();

    let requests = project.model.requests();
    let turns = requests.iter().map(|request| request.body["messages"].as_array().unwrap().len());
    assert_eq!((Vec::from_iter(turns), &requests[0].body["stream"]), (vec![1, 3, 1], &json!(true)));
    assert_eq!(server.get(ANN, "/v1/runs").await.expect(200).as_array().unwrap().len(), 3);
}

fn post(server: &Served, key: &str, message: Value) -> RequestBuilder {
    let request = server.request(key, "POST /mcp");
    let request = request.header("accept", "application/json, text/event-stream");
    request.json(&merged(json!({ "jsonrpc": "2.0" }), message))
}

/// Opens a session as Ann, and gives the greeting and a way to post within the session.
async fn shake_hands(server: &Served) -> (Answered, impl Fn(&str, Value) -> RequestBuilder) {
    let client = json!({ "name": "test", "version": "1" });
    let params =
        json!({ "protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": client });
    let initialize = json!({ "id": 0, "method": "initialize", "params": params });
    let opened = server.send(post(server, ANN, initialize)).await;
    let session = opened.headers["mcp-session-id"].clone();
    let within =
        move |key: &str, message| post(server, key, message).header("mcp-session-id", &session);
    in_time(within(ANN, json!({ "method": "notifications/initialized" })).send()).await.unwrap();
    (opened, within)
}

#[tokio::test]
async fn a_client_with_no_session_cancels_by_hanging_up() {
    let project = Project::new().await;
    let server = project.serve(&[]).await;
    project.model.hold();
    tokio::select! {
        ended = call(&server, "chat", hello()) => panic!("{ended:?}"),
        () = eventually(async || project.model.in_flight() == 1) => {}
    }
    server.until(&server.get(OPERATOR, "/v1/runs").await.expect(200)[0], "CANCELLED").await;
}

#[tokio::test]
async fn every_event_of_a_reply_holds_a_message() {
    let project = Project::new().await;
    let server = project.serve(&KEYS).await;
    let (opened, within) = shake_hands(&server).await;
    let listed = server.send(within(ANN, json!({ "id": 1, "method": "tools/list" }))).await;

    for (id, reply) in [(0, &opened), (1, &listed)] {
        let events = reply.body.as_str().unwrap();
        let data = events.lines().filter_map(|line| line.strip_prefix("data:"));
        let ids = data.map(|text| serde_json::from_str::<Value>(text).unwrap()["id"].clone());
        assert_eq!(Vec::from_iter(ids), [json!(id)], "{events}");
    }
}

#[tokio::test]
async fn a_session_belongs_to_the_key_that_opened_it_and_can_cancel_its_call() {
    let project = Project::new().await;
    let server = project.serve(&KEYS).await;
    let (opened, within) = shake_hands(&server).await;
    let ping = json!({ "id": 1, "method": "ping" });
    server.send(within(BOB, ping.clone())).await.refusal(404, "session");

    project.model.hold();
    let params = json!({ "name": "chat", "arguments": hello() });
    let calling = within(ANN, json!({ "id": 2, "method": "tools/call", "params": params })).send();
    let _open = in_time(calling).await.unwrap();
    eventually(async || project.model.in_flight() == 1).await;
    let cancel = json!({ "method": "notifications/cancelled", "params": { "requestId": 2 } });
    in_time(within(ANN, cancel).send()).await.unwrap();
    server.until(&server.get(ANN, "/v1/runs").await.expect(200)[0], "CANCELLED").await;

    let end = server
        .request(ANN, "DELETE /mcp")
        .header("mcp-session-id", &opened.headers["mcp-session-id"]);
    server.send(end).await.expect(204);
    server.send(within(ANN, ping)).await.refusal(404, "session");
}

#[tokio::test]
async fn a_number_that_would_be_rounded_starts_no_run() {
    let project = Project::new().await;
    let server = project.serve(&KEYS).await;
    let (_, within) = shake_hands(&server).await;
    let call = r#"{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params":
        {"name": "chat", "arguments": {"message": "Hi", "order": 25000000000000000001}}}"#;
    let events = server.send(within(ANN, json!({})).body(call)).await.expect(200);
    let events = events.as_str().unwrap();
    assert!(
        events.contains("would be rounded") && events.contains(r#""isError":true"#),
        "{events}"
    );
    assert_eq!(server.get(ANN, "/v1/runs").await.expect(200), json!([]));
}
