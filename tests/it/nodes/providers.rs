//! Each provider's protocol, through the node.

use super::*;

fn cases() -> Vec<(String, Value)> {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/replies")).unwrap();
    let paths = folder.map(|entry| entry.unwrap().path().display().to_string());
    let read =
        |path: String| (path.clone(), std::fs::read_to_string(path).unwrap().parse().unwrap());
    paths.filter(|path| path.ends_with(".json")).map(read).collect()
}

/// The in-crate tests vary how these bytes arrive. Here they come in one piece.
async fn playing(case: &Value) -> MockModel {
    let body = case["chunks"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
    let head = vec![("content-type", case["headers"]["content-type"].as_str().unwrap().into())];
    MockModel::replying([ModelReply::Raw(case["status"].as_u64().unwrap() as u16, head, body)])
        .await
}

#[tokio::test]
async fn every_scripted_reply_gives_its_expected_result() {
    let runtime = runtime();
    let cases = cases();
    assert!(cases.len() >= 50);
    for (name, case) in cases {
        let config = playing(&case).await.config(json!({ "provider": case["provider"] }));
        let outcome = in_time(spawn(&runtime, "LLM_CALL", config).send(hello())).await;
        if let Some(part) = case["expect"]["error"].as_str() {
            assert_has(outcome.expect_err(&name), part);
            continue;
        }
        let mut payload = outcome.expect(&name).payload.json().clone();
        for action in payload["actions"].as_array_mut().unwrap() {
            action.as_object_mut().unwrap().remove("id").unwrap();
        }
        for (key, expected) in case["expect"].as_object().unwrap() {
            assert_eq!(&payload[key], expected, "{key} of {name}");
        }
    }
}

#[tokio::test]
async fn each_provider_has_its_path_and_key_header_and_streams_only_to_a_listener() {
    let runtime = runtime();
    let cases = cases();
    for (provider, family, path, header, value) in [
        (Provider::OpenAi, "openai", "/v1/chat/completions", "authorization", "Bearer k"),
        (Provider::OpenAiCompatible, "openai", "/v1/chat/completions", "authorization", "Bearer k"),
        (Provider::Anthropic, "anthropic", "/v1/messages", "x-api-key", "k"),
        (Provider::Ollama, "ollama", "/api/chat", "authorization", "Bearer k"),
    ] {
        let file = format!("{family}_baseline_stream_text.json");
        let (_, case) = cases.iter().find(|(name, _)| name.ends_with(&file)).unwrap();
        let model = playing(case).await;
        let call = LlmCall::new(provider, "m").base_url(&model.url).api_key("k").prompt("hi");
        let node = runtime.spawn(call).unwrap();
        let mut streaming = node.stream(json!({})).await;
        let mut events = Vec::new();
        while let Some(event) = in_time(streaming.next()).await {
            events.push(event);
        }
        assert_eq!(text_in(&events), case["expect"]["content"]);
        assert_eq!(streaming.reply().await.unwrap().model, "test-model");
        in_time(node.send(json!({}))).await.unwrap();

        let requests = model.requests();
        assert_eq!(
            (requests[0].uri.path(), requests[0].headers[header].to_str().unwrap()),
            (path, value)
        );
        assert_eq!([0, 1].map(|number| requests[number].body["stream"] == true), [true, false]);
    }
}
