//! A well-behaved legacy server, except where a test's script answers in its place.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::ConnectInfo;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{McpClient, VersionChoice, client_of, connection};

#[derive(Clone)]
pub(super) struct Seen {
    /// The JSON-RPC method, or else the HTTP one.
    pub(super) method: String,
    /// How many of that method came before it.
    pub(super) nth: usize,
    pub(super) body: Value,
    pub(super) peer: SocketAddr,
    headers: HeaderMap,
}

impl Seen {
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub(super) fn tool(&self) -> Option<&str> {
        self.body["params"]["name"].as_str()
    }

    pub(super) fn result(&self, result: Value) -> Value {
        json!({ "jsonrpc": "2.0", "id": self.body["id"], "result": result })
    }

    pub(super) fn text(&self, text: &str) -> Value {
        self.result(json!({ "content": [{ "type": "text", "text": text }] }))
    }

    pub(super) fn error(&self, code: i64, message: &str) -> Value {
        json!({ "jsonrpc": "2.0", "id": self.body["id"], "error": { "code": code, "message": message } })
    }

    pub(super) fn progress(&self, message: &str) -> Value {
        let token = &self.body["params"]["_meta"]["progressToken"];
        let params = json!({ "progressToken": token, "progress": 1.0, "message": message });
        json!({ "jsonrpc": "2.0", "method": "notifications/progress", "params": params })
    }

    pub(super) fn greeting(&self, version: &str) -> Value {
        self.result(json!({ "protocolVersion": version, "capabilities": {} }))
    }

    fn usual_reply(&self) -> Response {
        match self.method.as_str() {
            "initialize" => {
                let greeting =
                    self.greeting(self.body["params"]["protocolVersion"].as_str().unwrap());
                let session = [("mcp-session-id", format!("session-{}", self.nth))];
                (session, reply(200, greeting)).into_response()
            }
            "server/discover" => reply(400, "no session"),
            "tools/list" => reply(200, self.result(json!({ "tools": [] }))),
            "tools/call" => reply(200, self.text("ok")),
            "GET" => reply(405, ""),
            _ => reply(202, ""),
        }
    }
}

pub(super) fn reply(status: u16, body: impl ToString) -> Response {
    let status = StatusCode::from_u16(status).unwrap();
    (status, [("content-type", "application/json")], body.to_string()).into_response()
}

pub(super) fn event(message: Value) -> String {
    format!("data: {message}\r\n\r\n")
}

pub(super) fn events(pieces: impl Stream<Item = String> + Send + 'static) -> Response {
    let body = Body::from_stream(pieces.map(Ok::<_, Infallible>));
    ([("content-type", "Text/Event-Stream; charset=utf-8")], body).into_response()
}

/// Sends `text` and ends.
pub(super) fn stream_of(text: String) -> Response {
    events(stream::iter([text]))
}

/// Sends `text` and stays open.
pub(super) fn open_stream(text: String) -> Response {
    events(stream::iter([text]).chain(stream::pending()))
}

pub(super) struct Mock {
    pub(super) url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Mock {
    pub(super) async fn start(
        script: impl Fn(&Seen) -> Option<Response> + Send + Sync + 'static,
    ) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        let mock = Self { url, seen: Arc::default() };
        let log = mock.seen.clone();
        let script = Arc::new(script);
        let handler = move |ConnectInfo(peer), verb: Method, headers: HeaderMap, body: Bytes| async move {
            let body: Value = serde_json::from_slice(&body).unwrap_or_default();
            let method = body["method"].as_str().unwrap_or(verb.as_str()).to_owned();
            let nth = log.lock().iter().filter(|seen| seen.method == method).count();
            let seen = Seen { method, nth, body, peer, headers };
            log.lock().push(seen.clone());
            script(&seen).unwrap_or_else(|| seen.usual_reply())
        };
        let router = axum::Router::new().fallback(handler);
        let service = router.into_make_service_with_connect_info::<SocketAddr>();
        tokio::spawn(axum::serve(listener, service).into_future());
        mock
    }

    pub(super) fn client(&self, version: VersionChoice) -> McpClient {
        client_of(connection(&self.url, version))
    }

    pub(super) fn methods(&self) -> Vec<String> {
        self.seen.lock().iter().map(|seen| seen.method.clone()).collect()
    }

    pub(super) fn all(&self, method: &str) -> Vec<Seen> {
        self.seen.lock().iter().filter(|seen| seen.method == method).cloned().collect()
    }

    pub(super) fn count(&self, method: &str) -> usize {
        self.all(method).len()
    }
}
