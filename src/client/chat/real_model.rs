//! All four wire formats against a real server:
//! `scripts/with-local-model cargo test --lib real_model -- --ignored`.

use std::sync::Arc;

use serde_json::json;

use super::tests::run;
use super::*;
use crate::llm::{Action, ToolSet, Turn, parse_tools};
use crate::policy::egress::Egress;

type Format = (Provider, Option<Api>);

const OLLAMA: Format = (Provider::Ollama, None);
const FORMATS: [Format; 4] = [
    (Provider::OpenAi, Some(Api::Chat)),
    (Provider::OpenAi, Some(Api::Responses)),
    (Provider::Anthropic, None),
    OLLAMA,
];

async fn call((provider, api): Format, request: ChatRequest<'_>) -> Result<Completion, ChatError> {
    let [url, model] =
        ["CALLBOARD_LOCAL_URL", "CALLBOARD_LOCAL_MODEL"].map(|name| std::env::var(name).unwrap());
    let endpoint = ChatEndpoint::new(provider, api, Some(&url))?;
    let max_tokens = request.max_tokens.or(Some(32));
    let request = ChatRequest { model: &model, temperature: Some(0.0), max_tokens, ..request };
    let (http, body) = (Http::new(Egress::default()), endpoint.encode(&request)?);
    endpoint.send(&http, &request, body, 1 << 20, &Cell::default(), |_| {}).await
}

fn every_way() -> impl Iterator<Item = (Format, bool)> {
    FORMATS.into_iter().flat_map(|format| [(format, false), (format, true)])
}

/// The model was not trained for tools, but it follows a pattern that it has seen three times.
fn weather_examples() -> Vec<Arc<Turn>> {
    let round = |city: &str| {
        let arguments = json!({ "city": city });
        let call = Action { tool: "get_weather".into(), arguments, id: format!("call_{city}") };
        let result = Turn::tool_result(&call, "sunny".into(), false);
        let question = Turn::user(format!("Weather in {city}?"));
        [question, Turn::assistant_with_actions(String::new(), vec![call]), result]
    };
    ["Rome", "Oslo", "Lima"].into_iter().flat_map(round).map(Arc::new).collect()
}

#[test]
#[ignore = "needs scripts/with-local-model"]
fn text_arrives_in_every_format() {
    run(async {
        let turns = [Arc::new(Turn::user("What is the capital of France?".into()))];
        for (format, stream) in every_way() {
            let request = ChatRequest { turns: &turns, stream, ..ChatRequest::default() };
            let reply = call(format, request).await.unwrap();
            assert!(reply.turn.content().contains("Paris"), "{format:?} {stream}: {reply:?}");
        }
    });
}

#[test]
#[ignore = "needs scripts/with-local-model"]
fn a_tool_is_called_and_answered_in_every_format() {
    run(async {
        let schema = json!({ "type": "object", "properties": { "city": { "type": "string" } } });
        let list = json!([{ "name": "get_weather", "inputSchema": schema }]);
        let tools = ToolSet::new(parse_tools(&list).unwrap());
        for (format, stream) in every_way() {
            let offer = ChatRequest { tools: Some(&tools), stream, ..ChatRequest::default() };
            let mut turns = weather_examples();
            turns.push(Arc::new(Turn::user("Weather in Paris?".into())));
            let reply = call(format, ChatRequest { turns: &turns, ..offer }).await.unwrap();
            let [action] = reply.turn.actions() else { panic!("{format:?} {stream}: {reply:?}") };
            assert_eq!(action.arguments, json!({ "city": "Paris" }));

            let result = Arc::new(Turn::tool_result(action, "rainy".into(), false));
            turns.extend([reply.turn, result]);
            let request = ChatRequest { turns: &turns, max_tokens: Some(4), ..offer };
            let next = call(format, request).await.unwrap();
            assert!(next.usage.input_tokens > reply.usage.input_tokens, "{format:?} {stream}");
        }
    });
}

#[test]
#[ignore = "needs scripts/with-local-model"]
fn ollama_refuses_a_history_that_does_not_fit() {
    run(async {
        let turn = Arc::new(Turn::user("one two three four five ".repeat(20)));
        let turns = vec![turn; 100];
        let request = ChatRequest { turns: &turns, ..ChatRequest::default() };
        let error = call(OLLAMA, request).await.unwrap_err();
        assert!(error.to_string().contains("context length") && !error.is_transient(), "{error}");
    });
}
