//! An MCP server at two addresses, which logs every call and treats each as a test tells it to.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::*;

/// It stands once in the result of `statement`, in the middle of 12 kB.
pub const IN_THE_STATEMENT: &str = "closing-balance";

/// What becomes of a call. Only one that is declined has no effect.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Answered,
    /// Answered after so many milliseconds.
    Slow(u64),
    /// Answered after [`Bank::release`].
    Held,
    /// The reply ends before its result.
    Lost,
    /// Answered with an error.
    Declined,
}

#[derive(Clone, Debug)]
pub struct Arrival {
    /// Its place in the log.
    pub number: usize,
    /// Which of the two addresses it came to.
    pub address: usize,
    /// `{tool, arguments}`.
    pub call: Value,
    pub fate: Fate,
    /// The earlier calls that had no answer when it came.
    pub unanswered: BTreeSet<usize>,
}

#[derive(Default)]
struct Books {
    log: Vec<Arrival>,
    fates: VecDeque<Fate>,
    unanswered: BTreeSet<usize>,
}

#[derive(Clone)]
pub struct Bank {
    pub urls: Vec<String>,
    books: Arc<Mutex<Books>>,
    released: watch::Sender<bool>,
}

/// How the answer to the call of this number begins.
pub fn receipt(number: usize) -> String {
    format!("receipt {number};")
}

impl Bank {
    pub async fn open() -> Self {
        let released = watch::Sender::new(false);
        let mut bank = Self { urls: Vec::new(), books: Arc::default(), released };
        for address in 0..2 {
            let server = bank.clone();
            let answer = async move |Json(request)| server.respond(address, request).await;
            bank.urls.push(serve(axum::Router::new().route("/mcp", post(answer))).await + "/mcp");
        }
        bank
    }

    /// The fates of the next calls to arrive. Those after them are answered.
    pub fn plan(&self, fates: impl IntoIterator<Item = Fate>) {
        self.books.lock().fates.extend(fates);
    }

    pub fn release(&self) {
        self.released.send_replace(true);
    }

    pub fn log(&self) -> Vec<Arrival> {
        self.books.lock().log.clone()
    }

    pub fn calls(&self) -> Vec<Value> {
        self.log().into_iter().map(|arrival| arrival.call).collect()
    }

    pub fn count(&self) -> usize {
        self.books.lock().log.len()
    }

    pub async fn has_had(&self, calls: usize) {
        eventually(async || self.count() >= calls).await;
    }

    async fn respond(&self, address: usize, request: Value) -> Response {
        let outcome = match request["method"].as_str().unwrap() {
            _ if request.get("id").is_none() => return StatusCode::ACCEPTED.into_response(),
            "initialize" => json!({ "result": {
                "protocolVersion": "2025-06-18",
                "capabilities": { "tools": {} },
                "serverInfo": { "name": "bank", "version": "1" },
            } }),
            "tools/list" => json!({ "result": { "tools": tools() } }),
            "tools/call" => match self.work(self.admit(address, &request["params"])).await {
                Some(result) => json!({ "result": result }),
                None => return ([("content-type", "text/event-stream")], "").into_response(),
            },
            _ => json!({ "error": { "code": -32601, "message": "no such method" } }),
        };
        Json(merged(json!({ "jsonrpc": "2.0", "id": request["id"] }), outcome)).into_response()
    }

    fn admit(&self, address: usize, params: &Value) -> Arrival {
        let mut books = self.books.lock();
        let arrival = Arrival {
            number: books.log.len(),
            address,
            call: call(params["name"].as_str().unwrap(), params["arguments"].clone()),
            fate: books.fates.pop_front().unwrap_or(Fate::Answered),
            unanswered: books.unanswered.clone(),
        };
        books.unanswered.insert(arrival.number);
        books.log.push(arrival.clone());
        arrival
    }

    async fn work(&self, Arrival { number, call, fate, .. }: Arrival) -> Option<Value> {
        match fate {
            Fate::Lost => return None,
            Fate::Slow(millis) => tokio::time::sleep(Duration::from_millis(millis)).await,
            Fate::Held => drop(self.released.subscribe().wait_for(|released| *released).await),
            Fate::Answered | Fate::Declined => {}
        }
        let is_error = fate == Fate::Declined;
        let text = match call["tool"].as_str().unwrap() {
            _ if is_error => format!("declined {number};"),
            "notify" | "ping" => "sent".into(),
            "statement" => format!("{0} {IN_THE_STATEMENT} {0}", "entry ".repeat(1000)),
            _ => format!("{} {}", receipt(number), call["arguments"]),
        };
        self.books.lock().unanswered.remove(&number);
        Some(json!({ "content": [{ "type": "text", "text": text }], "isError": is_error }))
    }
}

fn tools() -> Value {
    let text = json!({ "type": "string" });
    let number = json!({ "type": "integer", "minimum": 1 });
    let taking = |arguments| json!({ "type": "object", "properties": arguments });
    let payment = taking(json!({ "order": number, "amount": number, "account": text }));
    let anything = json!({ "type": "object" });
    let acts = json!({ "readOnlyHint": false });
    let reads = json!({ "readOnlyHint": true });
    json!([
        { "name": "pay", "inputSchema": payment, "annotations": acts },
        { "name": "refund", "inputSchema": payment },
        { "name": "write", "inputSchema": taking(json!({ "path": text })) },
        { "name": "notify", "inputSchema": taking(json!({ "text": text })), "annotations": acts },
        { "name": "ping", "inputSchema": anything },
        { "name": "balance", "inputSchema": payment, "annotations": reads },
        { "name": "statement", "inputSchema": anything, "annotations": reads },
    ])
}
