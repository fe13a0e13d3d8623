//! Replies that are no answer, and requests that a server wants put another way.

use super::*;

fn says(content: &str, finish_reason: &str) -> ModelReply {
    let choice = json!({ "message": { "content": content }, "finish_reason": finish_reason });
    ModelReply::json(200, json!({ "choices": [choice] }))
}

fn count() -> Value {
    json!({ "outputSchema": { "type": "object", "required": ["n"] }, "retries": 2 })
}

#[tokio::test]
async fn an_empty_reply_is_retried_and_one_that_max_tokens_stopped_is_not() {
    let model = MockModel::replying([says("", "stop"), says(r#"{"n": 2}"#, "stop")]).await;
    once("LLM_CALL", model.config(count()), hello()).await.unwrap();
    assert_eq!(model.calls(), 2);

    for cut in ["", r#"{"n": "#, r#"Like {"n": 1}, it is"#] {
        let model = MockModel::replying([says(cut, "length")]).await;
        assert_has(
            once("LLM_CALL", model.config(count()), hello()).await.unwrap_err(),
            "maxTokens",
        );
        assert_eq!(model.calls(), 1);
    }
}

#[tokio::test]
async fn json_is_read_after_thinking_and_a_sentence() {
    let text = "<think>Is it {\"n\": 1}?</think>Here it is:\n```json\n{\"n\": 2}\n```";
    let model = MockModel::replying([ModelReply::text(text)]).await;
    let reply = once("LLM_CALL", model.config(count()), hello()).await.unwrap();
    assert_eq!((&reply.payload["data"], model.calls()), (&json!({ "n": 2 }), 1));
}

#[tokio::test]
async fn an_action_that_is_only_thought_of_is_none() {
    let text = r#"<think><agent_action>{"tool": "pay"}</agent_action></think>No."#;
    let model = MockModel::replying([ModelReply::text(text)]).await;
    let reply = once("LLM_CALL", model.config(json!({})), hello()).await.unwrap();
    assert_eq!((&reply.payload["content"], &reply.payload["actions"]), (&json!("No."), &json!([])));
}

#[tokio::test]
async fn a_field_that_the_server_refuses_is_left_out_from_then_on() {
    let model = MockModel::with(|request, _| match request.get("response_format") {
        Some(_) => ModelReply::error(400, "This response_format type is unavailable now"),
        None => ModelReply::text(r#"{"n": 2}"#),
    })
    .await;
    let config = model.config(merged(count(), json!({ "retries": 0 })));
    let node = spawn(&runtime(), "LLM_CALL", config);
    for calls in [2, 3] {
        in_time(node.send(hello())).await.unwrap();
        assert_eq!(model.calls(), calls);
    }
    assert_has(&model.requests()[2].body["messages"][0]["content"], "fits this schema");
}

#[tokio::test]
async fn a_change_that_did_not_help_is_not_kept() {
    let model =
        MockModel::replying([ModelReply::error(400, "response_format is unavailable")]).await;
    let node = spawn(&runtime(), "LLM_CALL", model.config(count()));
    for _ in 0..2 {
        assert_has(in_time(node.send(hello())).await.unwrap_err(), "is unavailable");
    }
    let has_the_field =
        model.requests().into_iter().map(|it| it.body.get("response_format").is_some());
    assert_eq!(Vec::from_iter(has_the_field), [true, false, true, false]);
}
