//! An MCP server with `sendPrompt` and `getStatus`, written by hand to show what is on the wire.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use callboard::{Value, json};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::serve;

#[derive(Clone)]
pub struct Seen {
    /// The JSON-RPC method, or `DELETE`.
    pub method: String,
    pub params: Value,
    pub headers: HeaderMap,
}

impl Seen {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

/// It answers `re: PROMPT`, in sessions `s1`, `s2` and so on. The prompts `blocks`, `isError`,
/// `rpcError`, `status500` and `token` get what they name. `hold` waits for [`LlmServer::release`],
/// and so does `stream`, between the progress messages `Hel` and `lo`.
#[derive(Clone)]
pub struct LlmServer {
    /// With no path.
    pub url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    released: watch::Sender<bool>,
}

impl LlmServer {
    pub async fn start() -> Self {
        let released = watch::Sender::new(false);
        let mut server = Self { url: String::new(), seen: Arc::default(), released };
        let handler = axum::routing::post(answer).delete(answer).with_state(server.clone());
        server.url = serve(axum::Router::new().route("/mcp", handler)).await;
        server
    }

    pub fn release(&self) {
        self.released.send_replace(true);
    }

    pub fn all(&self) -> Vec<Seen> {
        self.seen.lock().clone()
    }

    pub fn seen(&self, method: &str) -> Vec<Seen> {
        self.all().into_iter().filter(|seen| seen.method == method).collect()
    }

    /// One header of each tool call.
    pub fn headers(&self, name: &str) -> Vec<String> {
        self.seen("tools/call").iter().map(|call| call.header(name).into()).collect()
    }

    pub fn prompts(&self) -> Vec<Value> {
        self.seen("tools/call").iter().map(|c| c.params["arguments"]["prompt"].clone()).collect()
    }

    async fn until_released(&self) {
        self.released.subscribe().wait_for(|released| *released).await.unwrap();
    }
}

async fn answer(
    State(server): State<LlmServer>,
    verb: Method,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let request: Value = serde_json::from_slice(&body).unwrap_or_default();
    let method = request["method"].as_str().unwrap_or(verb.as_str()).to_owned();
    let seen = Seen { method, params: request["params"].clone(), headers };
    let sessions = {
        let mut all = server.seen.lock();
        all.push(seen.clone());
        all.iter().filter(|seen| seen.method == "initialize").count()
    };
    let reply = |key: &str, value| json!({ "jsonrpc": "2.0", "id": request["id"], key: value });
    let text = |text: &str| json!({ "type": "text", "text": text });
    let prompt = seen.params["arguments"]["prompt"].as_str().unwrap_or_default();
    let result = match (seen.method.as_str(), prompt) {
        ("initialize", _) => json!({
            "protocolVersion": "2025-03-26", "capabilities": { "tools": {} },
            "serverInfo": { "name": "mock", "version": "1" },
        }),
        ("tools/list", _) => {
            json!({ "tools": [{ "name": "sendPrompt" }, { "name": "getStatus" }] })
        }
        _ if seen.method != "tools/call" => return StatusCode::ACCEPTED.into_response(),
        _ if seen.params["name"] == "getStatus" => json!({ "content": [text("busy=false")] }),
        (_, "blocks") => json!({ "content": [text("a\n"), { "type": "image" }, text("é")] }),
        (_, "isError") => json!({ "content": [text("it broke")], "isError": true }),
        (_, "token") => json!({ "content": [text(seen.header("authorization"))] }),
        (_, "status500") => return (StatusCode::INTERNAL_SERVER_ERROR, "down").into_response(),
        (_, "rpcError") => {
            let error = json!({ "code": -32602, "message": "no model" });
            return axum::Json(reply("error", error)).into_response();
        }
        (_, "stream") => {
            let end = reply("result", json!({ "content": [text("Hello!")] }));
            return in_pieces(server, &seen.params["_meta"]["progressToken"], end);
        }
        _ => json!({ "content": [text(&format!("re: {prompt}"))] }),
    };
    if prompt == "hold" {
        server.until_released().await;
    }
    let held = Some(seen.header("mcp-session-id")).filter(|id| !id.is_empty());
    let session = held.map_or(format!("s{sessions}"), String::from);
    ([("mcp-session-id", session)], axum::Json(reply("result", result))).into_response()
}

fn in_pieces(server: LlmServer, token: &Value, end: Value) -> Response {
    let progress = |number: u32, message: &str| {
        let params = json!({ "progressToken": token, "progress": number, "message": message });
        json!({ "jsonrpc": "2.0", "method": "notifications/progress", "params": params })
    };
    let first = progress(1, "Hel");
    let second = progress(2, "lo");
    let rest = stream::once(async move {
        server.until_released().await;
        stream::iter([second, end])
    });
    let events = stream::iter([first]).chain(rest.flatten());
    let events = events.map(|message| Ok::<_, Infallible>(format!("data: {message}\n\n")));
    ([("content-type", "text/event-stream")], Body::from_stream(events)).into_response()
}
