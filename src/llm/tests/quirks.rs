//! What particular servers and models are sent.

use super::*;

const AZURE: &str = "https://r.openai.azure.com/openai/v1";
const GATEWAY: &str = "http://h/v1";

fn route_to(base: &str, api: Option<Api>, model: &str) -> Route {
    Route::new(Provider::OpenAi, api, Some(base), model).unwrap().0
}

/// A streamed request with a limit and a schema, after a call that no model made.
fn sent_to(base: &str, model: &str) -> Value {
    let call = Action { tool: "t".into(), arguments: json!({}), id: "1".into() };
    let asked = Turn::assistant_with_actions(String::new(), vec![call.clone()]);
    let result = Turn::tool_result(&call, "ok".into(), false);
    let turns = [user("a"), asked.into(), result.into(), user("b")];
    let schema = json!({ "type": "object" });
    let output_schema = Some(&schema);
    let request = ChatRequest { stream: true, max_tokens: Some(9), output_schema, ..ask(&turns) };
    // The turns keep their first encoding, which must not reach a server with other quirks.
    sent(&chat(), &request);
    sent(&route_to(base, Some(Api::Chat), model), &request)
}

#[test]
fn gpt_models_get_responses_on_azure_and_the_new_limit_anywhere() {
    let path = |base, model| {
        Route::new(Provider::OpenAi, None, Some(base), model).unwrap().1.path().to_owned()
    };
    assert_eq!(path(AZURE, "gpt-6.1-sol"), "/openai/v1/responses");
    assert_eq!(path(AZURE, "Mistral-Large"), "/openai/v1/chat/completions");
    assert!(
        path("https://r.openai.azure.com/openai/deployments/d", "gpt-6").ends_with("/completions")
    );
    for (base, model, name) in [
        (GATEWAY, "openai/gpt-6.1-sol", "max_completion_tokens"),
        ("https://r.azure-api.net/v1", "m", "max_completion_tokens"),
        ("https://r.openai.azure.us", "m", "max_completion_tokens"),
        (AZURE, "Mistral-Large", "max_tokens"),
        (GATEWAY, "gpt-oss-20b", "max_tokens"),
    ] {
        assert_eq!(sent_to(base, model)[name], 9, "{model} at {base}");
    }
}

#[test]
fn mistral_gets_no_stream_options_and_no_user_turn_after_a_result() {
    let roles = |body: &Value| {
        Value::from_iter(body["messages"].as_array().unwrap().iter().map(|it| it["role"].clone()))
    };
    let body = sent_to("https://api.mistral.ai/v1", "m");
    assert_eq!(body.get("stream_options"), None);
    assert_eq!(roles(&body), json!(["user", "assistant", "tool", "assistant", "user"]));
    assert_eq!(roles(&sent_to(GATEWAY, "mistralai/Devstral-2")), roles(&body));
    assert_eq!(roles(&sent_to(GATEWAY, "m")), json!(["user", "assistant", "tool", "user"]));
}

#[test]
fn deepseek_and_gemini_take_calls_that_they_did_not_make() {
    let body = sent_to("https://api.deepseek.com", "m");
    assert_eq!(
        (body.get("response_format"), &body["messages"][2]["reasoning_content"]),
        (None, &json!(""))
    );
    assert!(body["messages"][0]["content"].as_str().unwrap().contains("fits this schema"));

    let body = sent_to("https://generativelanguage.googleapis.com/v1beta/openai", "m");
    let extra = &body["messages"][1]["tool_calls"][0]["extra_content"];
    assert_eq!(extra["google"]["thought_signature"], "skip_thought_signature_validator");
}

#[test]
fn a_signature_on_the_message_goes_back() {
    let message =
        json!({ "content": "Hi", "extra_content": { "google": { "thought_signature": "S" } } });
    let turns = [read(&chat(), JSON, json!({ "choices": [{ "message": message }] })).unwrap().turn];
    assert_eq!(
        sent(&chat(), &ask(&turns))["messages"][0]["extra_content"],
        message["extra_content"]
    );
}

#[test]
fn encrypted_reasoning_is_asked_for_only_where_that_is_needed() {
    let asks = |base, model| {
        sent(&route_to(base, Some(Api::Responses), model), &ask(&[])).get("include").is_some()
    };
    assert!(asks(GATEWAY, "gpt-6"));
    assert!(!asks("https://api.openai.com/v1", "gpt-6") && !asks(GATEWAY, "ft:gpt-4.1:acme"));
}
