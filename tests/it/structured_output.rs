//! `outputSchema`, on `LLM_CALL` and `AGENT`.

use callboard::{Agent, Api, Event, LlmCall, McpServer, Provider, Value, Workflow, json};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::support::*;

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Rating {
    stars: u8,
}

const FITS: &str = r#"{"stars": 4}"#;

fn schema() -> Value {
    let properties = json!({ "stars": { "type": "integer" } });
    json!({ "type": "object", "properties": properties, "required": ["stars"], "additionalProperties": false })
}

fn input() -> Value {
    json!({ "message": "Rate it" })
}

fn ollama(message: Value) -> ModelReply {
    ModelReply::json(200, json!({ "message": message, "done": true }))
}

#[tokio::test]
async fn each_provider_gets_the_schema_its_own_way() {
    let json = |body| ModelReply::json(200, body);
    let output =
        json!([{ "type": "message", "content": [{ "type": "output_text", "text": FITS }] }]);
    let responses = json(json!({ "status": "completed", "output": output }));
    let anthropic = json(json!({ "content": [{ "type": "text", "text": FITS }] }));
    let node = |provider| LlmCall::new(provider, "m");
    for (node, reply, place) in [
        (node(Provider::OpenAi), ModelReply::text(FITS), "/response_format/json_schema/schema"),
        (node(Provider::OpenAi).api(Api::Responses), responses, "/text/format/schema"),
        (node(Provider::Anthropic), anthropic, "/output_config/format/schema"),
        (node(Provider::Ollama), ollama(json!({ "content": FITS })), "/format"),
    ] {
        let model = MockModel::replying([reply]).await;
        let node = runtime().spawn(node.base_url(&model.url).prompt("p").output_schema(schema()));
        let reply = in_time(node.unwrap().send(input())).await.unwrap();
        assert_eq!((reply.data, &*reply.content), (Some(json!({ "stars": 4 })), FITS));
        assert_eq!(model.requests()[0].body.pointer(place), Some(&schema()), "{place}");
    }
}

#[tokio::test]
async fn a_misfit_is_asked_for_again_with_its_faults_and_arrives_typed() {
    let fenced = format!("```json\n{FITS}\n```");
    let model = MockModel::replying([r#"{"stars": "four"}"#, &fenced].map(ModelReply::text)).await;
    let mut call = runtime().spawn(model.node().output::<Rating>()).unwrap().stream(input()).await;
    let mut retries = 0;
    while let Some(event) = in_time(call.next()).await {
        retries += u32::from(matches!(event, Event::Retry { .. }));
    }
    let reply = call.reply().await.unwrap();
    assert_eq!(reply.data::<Rating>().unwrap(), Rating { stars: 4 });
    assert_eq!((retries, reply.usage.input_tokens), (1, 20));
    let turns = &model.requests()[1].body["messages"];
    assert_eq!(turns[1], json!({ "role": "assistant", "content": r#"{"stars": "four"}"# }));
    assert!(turns[2]["content"].as_str().unwrap().contains(r#"/stars: "four" is not of type"#));
}

#[tokio::test]
async fn a_second_misfit_fails_whatever_the_retries() {
    let model = MockModel::replying([ModelReply::text("Four stars!")]).await;
    let node = runtime().spawn(model.node().output_schema(schema()).retries(3)).unwrap();
    let failure = in_time(node.send(input())).await.unwrap_err().to_string();
    assert!(failure.contains("does not fit outputSchema: it is not JSON"), "{failure}");
    assert_eq!(model.calls(), 2);
}

async fn rate_with_tools(provider: Provider, model: &MockModel) -> Rating {
    let tools = ToolServer::start().await;
    let agent = Agent::new(provider, "m").base_url(&model.url).prompt("p").output::<Rating>();
    let agent = runtime().spawn(agent.server("s", McpServer::new(&tools.url))).unwrap();
    let reply = in_time(agent.send(input())).await.unwrap();
    assert_eq!((reply.rounds, tools.calls().len()), (2, 1));
    reply.data().unwrap()
}

#[tokio::test]
async fn an_agent_calls_tools_and_then_answers_in_the_schema() {
    let model =
        MockModel::replying([ModelReply::call("fail", json!({})), ModelReply::text(FITS)]).await;
    assert_eq!(rate_with_tools(Provider::OpenAi, &model).await, Rating { stars: 4 });
}

#[tokio::test]
async fn ollama_is_never_sent_tools_and_a_schema_together() {
    let call = json!({ "tool_calls": [{ "function": { "name": "fail", "arguments": {} } }] });
    let replies = [call, json!({ "content": "Four." }), json!({ "content": FITS })];
    let model = MockModel::replying(replies.map(ollama)).await;
    assert_eq!(rate_with_tools(Provider::Ollama, &model).await, Rating { stars: 4 });
    let sent = model
        .requests()
        .into_iter()
        .map(|it| ["tools", "format"].map(|key| it.body.get(key).is_some()));
    assert_eq!(Vec::from_iter(sent), [[true, false], [true, false], [false, true]]);
}

#[test]
fn a_schema_that_is_not_one_is_a_mistake_in_the_file() {
    let config = json!({ "provider": "ollama", "model": "m", "prompt": "p", "outputSchema": { "type": "text" } });
    let file = json!({ "nodeId": "n", "type": "LLM_CALL", "config": config }).to_string();
    let error = Workflow::parse("f.json", &file).unwrap_err().to_string();
    assert!(error.contains("outputSchema is not a JSON Schema"), "{error}");
}

#[tokio::test]
async fn a_schema_that_the_server_cannot_enforce_is_told_to_the_model() {
    let replies = [ModelReply::call("fail", json!({})), ModelReply::text(FITS)];
    let model = MockModel::replying(replies).await;
    assert_eq!(rate_with_tools(Provider::OpenAiCompatible, &model).await, Rating { stars: 4 });
    let sent = &model.requests()[0].body;
    let system = sent["messages"][0]["content"].as_str().unwrap();
    assert!(sent.get("response_format").is_none() && system.contains(r#""stars""#), "{sent}");

    let reply = json!({ "content": [{ "type": "text", "text": FITS }] });
    let model = MockModel::replying([ModelReply::json(200, reply)]).await;
    let counts = LlmCall::new(Provider::Anthropic, "m").base_url(&model.url).prompt("p");
    let counts = runtime().spawn(counts.output::<std::collections::HashMap<String, u8>>()).unwrap();
    assert_eq!(in_time(counts.send(input())).await.unwrap().data, Some(json!({ "stars": 4 })));
    let sent = &model.requests()[0].body;
    assert!(sent.get("output_config").is_none() && sent["system"].is_string(), "{sent}");
}

#[tokio::test]
async fn a_format_is_checked() {
    let day = |day| ModelReply::text(json!({ "day": day }).to_string());
    let model = MockModel::replying([day("next tuesday"), day("2027-01-05")]).await;
    let schema = json!({ "type": "object", "properties": { "day": { "type": "string", "format": "date" } } });
    let node = runtime().spawn(model.node().output_schema(schema)).unwrap();
    let reply = in_time(node.send(json!({ "message": "When?" }))).await.unwrap();
    assert_eq!((reply.content.contains("2027-01-05"), model.calls()), (true, 2));
}
