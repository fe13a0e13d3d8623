//! `fallback`: when another model is asked, and what it takes from the node.

use super::*;

fn spare(model: &MockModel, more: Value) -> Value {
    merged(json!({ "provider": "openai", "model": "spare", "baseUrl": model.url }), more)
}

#[tokio::test]
async fn it_is_for_a_model_that_is_down_or_denied_and_not_for_a_bad_request() {
    let spent = ModelReply::json(429, json!({ "error": { "code": "insufficient_quota" } }));
    let long_wait = ModelReply::Raw(429, vec![("retry-after", "60".into())], String::new());
    for (reply, own_calls, spare_calls) in [
        (busy(500), 2, 1),
        (ModelReply::text(""), 2, 1),
        (busy(401), 1, 1),
        (spent, 1, 1),
        (long_wait, 1, 1),
        (busy(400), 1, 0),
    ] {
        let (own, other) = (MockModel::replying([reply]).await, MockModel::echo().await);
        let config = own.config(json!({ "retries": 1, "fallback": [spare(&other, json!({}))] }));
        let answered_by =
            once("LLM_CALL", config, hello()).await.map(|it| it.payload["model"].clone());
        assert_eq!(answered_by.ok(), (spare_calls > 0).then(|| json!("spare")));
        assert_eq!((own.calls(), other.calls()), (own_calls, spare_calls));
    }
}

#[tokio::test]
async fn an_entry_has_the_nodes_prompt_and_limits_and_nothing_meant_for_another_server() {
    let own = MockModel::replying([busy(401)]).await;
    let other = MockModel::replying([busy(404), ModelReply::text("Here.")]).await;
    let last = json!({ "model": "last", "temperature": null, "apiKey": "decrypted:other", "prices": { "output": 1e6 } });
    let config = own.config(json!({
        "system": "Be brief.", "temperature": 0.5, "maxTokens": 50, "apiKey": "decrypted:own",
        "headers": { "x-team": "a" }, "extraBody": { "seed": 7 }, "prices": { "input": 1e9 },
        "fallback": [spare(&other, json!({})), spare(&other, last)],
    }));
    let runtime =
        Runtime::builder().secret("own", "key-1").secret("other", "key-2").start().unwrap();
    let report = run(&runtime, &alone("LLM_CALL", config), hello()).await;
    assert_eq!((&result_of(&report).payload["cost"], report.usage.calls), (&json!(5.0), 3));

    let requests = other.requests();
    let mut expected = own.requests().remove(0).body;
    expected.as_object_mut().unwrap().remove("seed");
    assert_eq!(requests[0].body, merged(expected, json!({ "model": "spare" })));
    assert!(
        ["authorization", "x-team"].iter().all(|name| !requests[0].headers.contains_key(*name))
    );
    assert_eq!(requests[1].body.get("temperature"), None);
    assert_eq!(requests[1].headers["authorization"], "Bearer key-2");
}

#[tokio::test]
async fn when_all_fail_the_error_has_each_cause() {
    let own = MockModel::replying([ModelReply::error(401, "bad key")]).await;
    let other = MockModel::replying([ModelReply::error(404, "no such model")]).await;
    let fallback = Fallback::new(Provider::OpenAi, "spare").base_url(&other.url).api_key("key");
    let node = runtime().spawn(own.node().fallback(fallback)).unwrap();
    assert_eq!(
        in_time(node.send(hello())).await.unwrap_err().cause(),
        "the provider answered HTTP 404: no such model \
         (after m failed: the provider answered HTTP 401: bad key)"
    );
    assert_eq!(other.requests()[0].headers["authorization"], "Bearer key");
}

#[test]
fn entries_are_checked_at_load() {
    let entry = |more| json!([merged(json!({ "provider": "ollama", "model": "b" }), more)]);
    for (fallback, mistake) in [
        (json!("b"), "fallback must be a list"),
        (json!([{ "model": "b" }]), "fallback[0].provider is mandatory"),
        (entry(json!({ "prompt": "p" })), "unknown option 'fallback[0].prompt'"),
        (entry(json!({ "apiKey": "sk-123" })), "apiKey must be decrypted:"),
        (entry(json!({ "provider": "openai" })), "the table has none for 'b'"),
    ] {
        let config = json!({
            "provider": "ollama", "model": "a", "prompt": "p", "budget": { "maxCost": 1 }, "fallback": fallback,
        });
        let file = node("it", "LLM_CALL", config).to_string();
        assert_has(Workflow::parse("f.json", &file).unwrap_err(), mistake);
    }
}
