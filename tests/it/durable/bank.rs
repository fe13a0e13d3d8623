//! A model that orders payments, and a tool server that makes them and keeps a log to be trusted.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use tokio::sync::watch;

use super::*;

/// The payments of each round. `wire` needs approval.
const PLAN: [&[(&str, u64)]; 6] = [
    &[("pay", 1)],
    &[("pay", 2), ("pay", 3)],
    &[("wire", 4)],
    &[("pay", 5)],
    &[("pay", 6)],
    &[("wire", 7)],
];

#[derive(Default)]
struct Books {
    /// Only the process that has this number's token is served.
    process: u64,
    model_calls: u64,
    paid: Vec<u64>,
    /// Counts the moments that a kill is timed by.
    progress: usize,
}

pub struct Bank {
    model: MockModel,
    url: String,
    books: Arc<watch::Sender<Books>>,
}

impl Bank {
    pub async fn open() -> Self {
        let books = Arc::new(watch::Sender::new(Books::default()));
        let of_model = books.clone();
        let of_tools = books.clone();
        let model = MockModel::with(move |request, _| {
            of_model.send_modify(|books| {
                books.model_calls += 1;
                books.progress += 1;
            });
            next_turn(request["messages"].as_array().unwrap())
        });
        let tools = async move |headers: HeaderMap, Json(request): Json<Value>| {
            serve_mcp(&of_tools, &headers, &request).await
        };
        let url = serve(axum::Router::new().route("/mcp", post(tools))).await + "/mcp";
        Self { model: model.await, url, books }
    }

    pub fn agent(&self) -> Value {
        let bank = json!({ "url": self.url, "authToken": "${env.BANK_TOKEN}", "requireApproval": ["wire"] });
        let own =
            json!({ "servers": { "bank": bank }, "memory": { "sessionId": "${payload.user}" } });
        node("agent", "AGENT", self.model.config(own))
    }

    pub fn token(&self) -> String {
        format!("process-{}", self.books.borrow().process)
    }

    /// A killed process's last call may still be in a socket. Turning it away makes the log final.
    pub fn shut_out_the_dead(&self) {
        self.books.send_modify(|books| books.process += 1);
    }

    pub fn new_customer(&self) {
        self.books.send_modify(|books| (books.model_calls, books.paid) = (0, Vec::new()));
    }

    pub fn progress(&self) -> usize {
        self.books.borrow().progress
    }

    pub async fn reach(&self, progress: usize) {
        self.books.subscribe().wait_for(|books| books.progress >= progress).await.unwrap();
    }

    pub fn calls(&self) -> u64 {
        let books = self.books.borrow();
        books.model_calls + books.paid.len() as u64
    }

    pub fn has_paid(&self, arguments: &Value) -> bool {
        self.books.borrow().paid.contains(&arguments["invoice"].as_u64().unwrap())
    }

    pub fn receipt(arguments: &Value) -> String {
        format!("paid invoice {}", arguments["invoice"])
    }

    pub fn assert_each_payment_made_once(&self) {
        let mut paid = self.books.borrow().paid.clone();
        paid.sort_unstable();
        assert_eq!(paid, Vec::from_iter(PLAN.concat().into_iter().map(|(_, invoice)| invoice)));
    }
}

/// Depends on the turns alone, and ends by repeating every result.
fn next_turn(turns: &[Value]) -> ModelReply {
    let of = |role| turns.iter().filter(move |turn| turn["role"] == role);
    let Some(round) = PLAN.get(of("assistant").count()) else {
        let results = Vec::from_iter(of("tool").map(|turn| turn["content"].as_str().unwrap()));
        return ModelReply::text(results.join(", "));
    };
    let call = |(tool, invoice): &(&str, u64)| (tool.to_string(), json!({ "invoice": invoice }));
    ModelReply::Calls(round.iter().map(call).collect())
}

async fn serve_mcp(books: &watch::Sender<Books>, headers: &HeaderMap, request: &Value) -> Response {
    if headers["authorization"] != format!("Bearer process-{}", books.borrow().process) {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    let tool = |name| json!({ "name": name, "inputSchema": { "type": "object" } });
    let outcome = match request["method"].as_str().unwrap() {
        _ if request.get("id").is_none() => return StatusCode::ACCEPTED.into_response(),
        "initialize" => json!({ "result": {
            "protocolVersion": "2025-06-18",
            "capabilities": { "tools": {} },
            "serverInfo": { "name": "bank", "version": "1" },
        } }),
        "tools/list" => json!({ "result": { "tools": [tool("pay"), tool("wire")] } }),
        "tools/call" => {
            // Work before and after the payment, so that kills fall on both sides of it.
            let arguments = &request["params"]["arguments"];
            let process = books.borrow().process;
            books.send_modify(|books| books.progress += 1);
            tokio::time::sleep(Duration::from_millis(2)).await;
            books.send_modify(|books| {
                books
                    .paid
                    .extend(arguments["invoice"].as_u64().filter(|_| books.process == process));
                books.progress += 1;
            });
            tokio::time::sleep(Duration::from_millis(2)).await;
            json!({ "result": { "content": [{ "type": "text", "text": Bank::receipt(arguments) }] } })
        }
        _ => json!({ "error": { "code": -32601, "message": "no such method" } }),
    };
    Json(merged(json!({ "jsonrpc": "2.0", "id": request["id"] }), outcome)).into_response()
}
