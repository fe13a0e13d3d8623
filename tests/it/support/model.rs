//! A chat server in OpenAI's format that answers as a test tells it to, whole or streamed.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::body::{Body, Bytes};
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use callboard::{LlmCall, Provider, Value, json};
use futures_util::stream;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{merged, serve};

/// Each reply reports 10 input and 5 output tokens.
#[derive(Clone)]
pub enum ModelReply {
    /// Streamed a word at a time.
    Text(String),
    /// Tools and their arguments.
    Calls(Vec<(String, Value)>),
    /// A status, headers and a body, in any format.
    Raw(u16, Vec<(&'static str, String)>, String),
}

impl ModelReply {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into())
    }

    pub fn call(tool: &str, arguments: Value) -> Self {
        Self::Calls(vec![(tool.into(), arguments)])
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self::Raw(status, vec![("content-type", "application/json".into())], body.to_string())
    }

    pub fn error(status: u16, message: &str) -> Self {
        Self::json(status, json!({ "error": { "message": message } }))
    }
}

#[derive(Clone)]
pub struct Request {
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Value,
}

#[derive(Default)]
struct Seen {
    requests: Mutex<Vec<Request>>,
    in_flight: AtomicUsize,
    most_in_flight: AtomicUsize,
}

/// Ends with the request, also when the client hangs up.
struct InFlight(Arc<Seen>);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, SeqCst);
    }
}

#[derive(Clone)]
pub struct MockModel {
    pub url: String,
    seen: Arc<Seen>,
    held: watch::Sender<bool>,
}

impl MockModel {
    /// `reply` gets each request's body and its number, from 0.
    pub async fn with(reply: impl Fn(&Value, usize) -> ModelReply + Send + Sync + 'static) -> Self {
        let seen = Arc::<Seen>::default();
        let held = watch::Sender::new(false);
        let reply = Arc::new(reply);
        let log = seen.clone();
        let gate = held.subscribe();
        let answer = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let body: Value = serde_json::from_slice(&body).unwrap();
            log.most_in_flight.fetch_max(log.in_flight.fetch_add(1, SeqCst) + 1, SeqCst);
            let _in_flight = InFlight(log.clone());
            let number = {
                let mut requests = log.requests.lock();
                requests.push(Request { uri, headers, body: body.clone() });
                requests.len() - 1
            };
            let _ = gate.clone().wait_for(|held| !held).await;
            respond(reply(&body, number), &body)
        };
        let router = axum::Router::new().fallback(answer).layer(DefaultBodyLimit::disable());
        Self { url: serve(router).await + "/v1", seen, held }
    }

    /// Gives `replies` in turn, and then the last one again and again.
    pub async fn replying(replies: impl IntoIterator<Item = ModelReply>) -> Self {
        let replies = Vec::from_iter(replies);
        Self::with(move |_, number| replies[number.min(replies.len() - 1)].clone()).await
    }

    /// Answers `echo: ` and the last turn.
    pub async fn echo() -> Self {
        Self::with(|request, _| {
            let last = request["messages"].as_array().unwrap().last().unwrap();
            ModelReply::text(format!("echo: {}", last["content"].as_str().unwrap()))
        })
        .await
    }

    /// Keeps every request waiting until [`MockModel::release`].
    pub fn hold(&self) {
        self.held.send_replace(true);
    }

    pub fn release(&self) {
        self.held.send_replace(false);
    }

    pub fn requests(&self) -> Vec<Request> {
        self.seen.requests.lock().clone()
    }

    pub fn calls(&self) -> usize {
        self.seen.requests.lock().len()
    }

    pub fn in_flight(&self) -> usize {
        self.seen.in_flight.load(SeqCst)
    }

    pub fn most_in_flight(&self) -> usize {
        self.seen.most_in_flight.load(SeqCst)
    }

    /// The options of a model node that sends this server `${payload.message}`, and `more`.
    pub fn config(&self, more: Value) -> Value {
        let prompt = "${payload.message}";
        merged(
            json!({ "provider": "openai", "model": "m", "baseUrl": self.url, "prompt": prompt }),
            more,
        )
    }

    /// The same node, to spawn.
    pub fn node(&self) -> LlmCall {
        LlmCall::new(Provider::OpenAi, "m").base_url(&self.url).prompt("${payload.message}")
    }
}

fn respond(reply: ModelReply, request: &Value) -> Response {
    let usage = json!({ "prompt_tokens": 10, "completion_tokens": 5 });
    let (message, finish) = match reply {
        ModelReply::Raw(status, headers, body) => {
            let head =
                headers.into_iter().fold(Response::builder(), |head, (k, v)| head.header(k, v));
            return head.status(status).body(body.into()).unwrap();
        }
        ModelReply::Text(text) => (json!({ "role": "assistant", "content": text }), "stop"),
        ModelReply::Calls(calls) => {
            let turn = request["messages"].as_array().map_or(0, Vec::len);
            let calls = calls.into_iter().enumerate().map(|(index, (name, arguments))| {
                let function = json!({ "name": name, "arguments": arguments.to_string() });
                json!({ "index": index, "id": format!("call_{turn}_{index}"), "function": function })
            });
            (json!({ "role": "assistant", "tool_calls": Vec::from_iter(calls) }), "tool_calls")
        }
    };
    if request["stream"] != true {
        let choices = json!([{ "message": message, "finish_reason": finish }]);
        return respond(
            ModelReply::json(200, json!({ "choices": choices, "usage": usage })),
            request,
        );
    }
    let deltas = match message["content"].as_str() {
        Some(text) => text.split_inclusive(' ').map(|word| json!({ "content": word })).collect(),
        None => vec![message],
    };
    let end = json!({ "choices": [{ "delta": {}, "finish_reason": finish }], "usage": usage });
    let chunks =
        deltas.into_iter().map(|delta| json!({ "choices": [{ "delta": delta }] })).chain([end]);
    let events =
        chunks.map(|chunk| format!("data: {chunk}\n\n")).chain(["data: [DONE]\n\n".into()]);
    let body = Body::from_stream(stream::iter(events.map(Ok::<_, Infallible>)));
    Response::builder().header("content-type", "text/event-stream").body(body).unwrap()
}
