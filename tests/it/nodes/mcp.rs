//! `MCP_LIST_TOOLS` and `MCP_TOOL_CALL`.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;

use super::*;

/// A server of the handshake era, for what rmcp will not do. It notes each request.
pub struct Scripted {
    pub url: String,
    requests: Arc<Mutex<Vec<(HeaderMap, Value)>>>,
}

impl Scripted {
    /// `answer` gives the result for a request's headers and parameters, or the body of a 500.
    pub async fn start(
        answer: impl Fn(&HeaderMap, &Value) -> Result<Value, String> + Clone + Send + Sync + 'static,
    ) -> Self {
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let log = requests.clone();
        let handle =
            async move |headers: HeaderMap, axum::Json(request): axum::Json<Value>| -> Response {
                log.lock().push((headers.clone(), request.clone()));
                let result = match request["method"].as_str().unwrap_or_default() {
                    "initialize" => Ok(json!({ "protocolVersion": "2025-06-18" })),
                    "tools/list" | "tools/call" => answer(&headers, &request["params"]),
                    "server/discover" => return StatusCode::BAD_REQUEST.into_response(),
                    _ => return StatusCode::ACCEPTED.into_response(),
                };
                let reply = |result| {
                    axum::Json(json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }))
                };
                result
                    .map(reply)
                    .map_err(|body| (StatusCode::INTERNAL_SERVER_ERROR, body))
                    .into_response()
            };
        let router = axum::Router::new().route("/mcp", axum::routing::post(handle));
        Self { url: serve(router).await + "/mcp", requests }
    }

    fn seen(&self, method: &str) -> Vec<(HeaderMap, Value)> {
        self.requests.lock().iter().filter(|(_, body)| body["method"] == method).cloned().collect()
    }
}

#[tokio::test]
async fn the_listing_replaces_the_payload_and_keeps_only_allowed_tools() {
    let tools = ToolServer::start().await;
    let list = async |more| {
        once("MCP_LIST_TOOLS", merged(json!({ "url": tools.url }), more), hello())
            .await
            .unwrap()
            .payload
    };
    assert_eq!(list(json!({})).await["count"], 4);
    assert_eq!(*list(json!({ "allowedTools": [] })).await, json!({ "tools": [], "count": 0 }));
    let schema = json!({ "type": "object", "properties": {}, "required": [] });
    let fail = json!({ "name": "fail", "description": "The fail tool", "inputSchema": schema });
    assert_eq!(
        *list(json!({ "allowedTools": ["fail"] })).await,
        json!({ "tools": [fail], "count": 1 })
    );
}

#[tokio::test]
async fn a_listing_may_have_50_pages() {
    for pages in [50, 51] {
        let server = Scripted::start(move |_, params| {
            let page = params["cursor"].as_str().map_or(1, |cursor| cursor.parse().unwrap());
            let next = (page < pages).then(|| (page + 1).to_string());
            Ok(json!({ "tools": [{ "name": format!("t{page}") }], "nextCursor": next }))
        });
        match once("MCP_LIST_TOOLS", json!({ "url": server.await.url }), hello()).await {
            Ok(listing) => assert_eq!((&listing.payload["count"], pages), (&json!(50), 50)),
            Err(failure) => assert_eq!(
                (failure.cause(), pages),
                ("MCP tool list does not end within 50 pages", 51)
            ),
        }
    }
}

#[tokio::test]
async fn a_result_is_the_payload_and_leaves_its_marks_in_the_metadata() {
    let tools = ToolServer::start().await;
    let config = tools.config("${payload.tool}", json!({ "resultKey": "said" }));
    let reply =
        once("MCP_TOOL_CALL", config, json!({ "tool": "echo", "text": "hi" })).await.unwrap();
    let expected = json!({
        "success": true, "tool": "echo", "text": "hi", "content": [{ "type": "text", "text": "hi" }],
        "structured": null, "error": null,
    });
    assert_eq!(*reply.payload, expected);
    let latency = reply.metadata["mcpLatencyMs"].as_u64().unwrap();
    let marks =
        json!({ "mcpSuccess": true, "mcpTool": "echo", "mcpLatencyMs": latency, "said": "hi" });
    assert_eq!(*reply.metadata, marks);
}

#[tokio::test]
async fn arguments_are_the_payload_a_map_or_an_expression() {
    let tools = ToolServer::start().await;
    let input = json!({ "n": 2, "call": { "a": [1] } });
    let written = json!({ "a": "${payload.n}", "b": ["n=${payload.n}"], "gone": "${payload.no}" });
    for (arguments, payload, sent) in [
        (json!(null), input.clone(), input.clone()),
        (json!(null), json!("text"), json!({ "input": "text" })),
        (written, input.clone(), json!({ "a": 2, "b": ["n=2"] })),
        (json!("payload.call"), input.clone(), json!({ "a": [1] })),
    ] {
        once("MCP_TOOL_CALL", tools.config("echo", json!({ "arguments": arguments })), payload)
            .await
            .unwrap();
        assert_eq!(tools.calls().pop().unwrap().arguments, sent);
    }
    for (more, expected) in [
        (json!({ "arguments": "payload.n" }), "arguments must evaluate to a map"),
        (json!({ "allowedTools": [] }), "MCP tool 'echo' is not in allowedTools []"),
        (
            json!({ "tool": "t${payload.n}", "allowedTools": ["a", "b"] }),
            "MCP tool 't2' is not in allowedTools [a, b]",
        ),
    ] {
        let failure = once("MCP_TOOL_CALL", tools.config("echo", more), input.clone()).await;
        assert_eq!(failure.unwrap_err().to_string(), expected);
    }
    assert_eq!(tools.calls().len(), 4);
}

#[tokio::test]
async fn a_tools_error_fails_continues_or_is_routed() {
    let tools = ToolServer::start().await;
    let routed = json!({ "tool": "${payload}", "failureMode": "CONTINUE", "routeByStatus": true });
    let routed =
        spawn(&runtime(), "MCP_TOOL_CALL", tools.config("", routed)).replying::<Vec<Output>>();
    for (tool, error) in [("fail", "it broke"), ("nothing", "no such tool")] {
        let failure = once("MCP_TOOL_CALL", tools.config(tool, json!({})), hello()).await;
        assert_eq!(failure.unwrap_err().to_string(), format!("MCP tool {tool} failed: {error}"));
        let Output { port, message, .. } =
            in_time(routed.send(json!(tool))).await.unwrap().remove(0);
        let facts = json!([
            port,
            message.payload["success"],
            message.payload["error"],
            message.metadata["mcpSuccess"]
        ]);
        assert_eq!(facts, json!(["failure", false, error, false]));
    }
    assert_eq!(in_time(routed.send(json!("echo"))).await.unwrap()[0].port, "success");
}

#[tokio::test]
async fn a_lost_reply_is_never_followed_by_a_repeat_unless_the_tool_is_idempotent() {
    let engine = json!({ "retry": { "backoffMs": 0 } });
    for (more, sends, unknown) in [
        (json!({ "engine": engine }), 1, true),
        (json!({ "engine": engine, "idempotent": ["other"] }), 1, true),
        (json!({ "idempotent": true }), 2, false),
        (json!({ "engine": engine, "idempotent": ["pay"] }), 3, false),
    ] {
        let server = Scripted::start(|_, _| Err("crashed".into())).await;
        let config = merged(json!({ "url": server.url, "tool": "pay" }), more);
        let failure = once("MCP_TOOL_CALL", config, hello()).await.unwrap_err();
        assert_eq!(failure.cause().starts_with("outcome unknown"), unknown, "{failure}");
        let step_id = |(_, call): (_, Value)| call["params"]["_meta"]["callboard/stepId"].clone();
        let ids = Vec::from_iter(server.seen("tools/call").into_iter().map(step_id));
        assert_eq!(ids, vec![json!(ids[0].as_str().unwrap()); sends]);
    }
}

#[tokio::test]
async fn a_late_reply_is_an_unknown_outcome_whichever_limit_passes() {
    let tools = ToolServer::start().await;
    let runtime = runtime();
    let retry = json!({ "backoffMs": 0 });
    let limit = json!({ "timeout": "${payload.limit}", "engine": { "retry": retry } });
    let node = spawn(&runtime, "MCP_TOOL_CALL", tools.config("echo", limit));
    // With the session open, nothing but the call itself can be late.
    in_time(node.send(json!({ "limit": 30 }))).await.unwrap();
    tools.hold();
    assert_has(in_time(node.send(json!({ "limit": 0.2 }))).await.unwrap_err(), "outcome unknown");
    let limit =
        json!({ "failureMode": "CONTINUE", "engine": { "retry": retry, "elementTimeoutMs": 200 } });
    let reply =
        in_time(spawn(&runtime, "MCP_TOOL_CALL", tools.config("echo", limit)).send(hello())).await;
    assert_has(&reply.unwrap().payload["error"], "outcome unknown");
    assert!(tools.calls().len() <= 3);
}

#[tokio::test]
async fn a_session_carries_the_credentials_and_lasts_until_reset() {
    let server = Scripted::start(|_, _| Ok(json!({ "content": [] }))).await;
    let runtime = runtime();
    let call =
        McpToolCall::new(&server.url, "echo").auth_token("the-token").header("x-team", "blue");
    let node = runtime.spawn(call).unwrap();
    for sessions in [1, 2] {
        in_time(node.send(hello())).await.unwrap();
        in_time(node.send(hello())).await.unwrap();
        assert_eq!(server.seen("initialize").len(), sessions);
        runtime.reset().await.unwrap();
    }
    let (headers, _) = server.seen("tools/call").remove(0);
    assert_eq!([&headers["authorization"], &headers["x-team"]], ["Bearer the-token", "blue"]);
}

#[cfg(unix)]
pub const STDIO_SERVER: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/src/client/mcp/tests/server.sh");

#[cfg(unix)]
#[tokio::test]
async fn a_stdio_server_gets_its_args_and_env_and_little_else() {
    let args = [STDIO_SERVER, "plain", "${env.PATH}"];
    let config = json!({ "command": "sh", "args": args, "env": { "STAGE": "${env.CARGO_PKG_NAME}" }, "tool": "env" });
    let reply = once("MCP_TOOL_CALL", config, json!({})).await.unwrap();
    assert_eq!(reply.payload["text"], std::env::var("PATH").unwrap() + "|callboard|unset|path");
    let missing =
        once("MCP_LIST_TOOLS", json!({ "command": "./no such program" }), json!({})).await;
    assert_has(missing.unwrap_err(), "cannot be started");
}
