//! The codecs, driven through the interface that the chat client uses.

mod actions;
mod caching;
pub(crate) mod cases;
mod endings;
mod failures;
mod files;
mod quirks;
mod replies;
mod requests;
mod routes;
mod tool_loops;
mod tools;

use std::sync::Arc;

use serde_json::{Value, json};

use super::*;

const EVENTS: &str = "text/event-stream";
const LINES: &str = "application/x-ndjson";
const JSON: &str = "application/json";

fn route(provider: Provider, api: Option<Api>) -> Route {
    Route::new(provider, api, Some("http://127.0.0.1:1"), "m").unwrap().0
}

fn chat() -> Route {
    route(Provider::OpenAi, None)
}

fn responses() -> Route {
    route(Provider::OpenAi, Some(Api::Responses))
}

fn anthropic() -> Route {
    route(Provider::Anthropic, None)
}

fn ollama() -> Route {
    route(Provider::Ollama, None)
}

fn user(text: &str) -> Arc<Turn> {
    Arc::new(Turn::user(text.into()))
}

fn ask(turns: &[Arc<Turn>]) -> ChatRequest<'_> {
    ChatRequest { model: "m", turns, ..ChatRequest::default() }
}

fn tool_set(names: &[&str]) -> ToolSet {
    let list = names.iter().map(|name| json!({ "name": name })).collect();
    ToolSet::new(parse_tools(&list).unwrap())
}

/// The request as JSON. Writing it out again proves that it had no duplicate key.
fn sent(route: &Route, request: &ChatRequest<'_>) -> Value {
    let text = String::from_utf8(request.encode(route, b"stale".into())).unwrap();
    let body: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(body.to_string(), text);
    body
}

/// Decodes a body that arrives in `pieces`, checking that the deltas add up to the text.
fn decode<'p>(
    route: &Route,
    request: &ChatRequest<'_>,
    media_type: &str,
    pieces: impl IntoIterator<Item = &'p [u8]>,
) -> Result<Completion, ReplyError> {
    let mut decoder = Decoder::new(route, Some(media_type), 400, 1 << 20);
    let mut streamed = String::new();
    let mut on_delta = |delta: Delta<'_>| {
        if let Delta::Text(piece) = delta {
            streamed.push_str(piece);
        }
    };
    pieces
        .into_iter()
        .try_for_each(|piece| decoder.feed(piece).map(|()| decoder.show(&mut on_delta)))?;
    if !decoder.has_ended() {
        decoder.end_of_body(&mut on_delta)?;
    }
    let completion = decoder.complete(route, request)?;
    assert_eq!(streamed, completion.turn.content());
    Ok(completion)
}

/// Decodes `body` a byte at a time.
fn read(route: &Route, media_type: &str, body: impl ToString) -> Result<Completion, ReplyError> {
    decode(route, &ask(&[]), media_type, body.to_string().as_bytes().chunks(1))
}

/// Server-sent events, each named after its `type` if it has one.
fn events(list: impl IntoIterator<Item = Value>) -> String {
    let event = |data: Value| match data["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {data}\n\n"),
        None => format!("data: {data}\n\n"),
    };
    list.into_iter().map(event).collect()
}

/// A Chat Completions stream of these deltas, with no `[DONE]`.
fn chat_stream(deltas: impl IntoIterator<Item = Value>, finish_reason: &str) -> String {
    let chunks = deltas.into_iter().map(|delta| json!({ "choices": [{ "delta": delta }] }));
    events(chunks.chain([json!({ "choices": [{ "finish_reason": finish_reason }] })]))
}

fn calls_of(completion: &Completion) -> Value {
    completion.turn.actions().iter().map(|call| json!([call.tool, call.arguments])).collect()
}
