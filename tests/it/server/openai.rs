//! OpenAI's API, served.

use callboard::{Value, json};
use reqwest::RequestBuilder;

use super::harness::*;
use crate::files::{data, picture, times_sent};
use crate::support::{MockModel, ModelReply, merged};

fn says(model: &str, text: &str) -> Value {
    json!({ "model": model, "messages": [{ "role": "user", "content": text }] })
}

fn chat(server: &Served, body: &Value) -> RequestBuilder {
    server.request(ANN, "POST /v1/chat/completions").json(body)
}

fn content(completion: &Value) -> &str {
    completion["choices"][0]["message"]["content"].as_str().unwrap()
}

/// The data of each event of a streamed reply.
async fn streamed(server: &Served, body: Value) -> Vec<Value> {
    let reply = server.send(chat(server, &merged(body, json!({ "stream": true })))).await;
    assert_eq!(reply.headers["content-type"], "text/event-stream");
    let text = reply.expect(200);
    let data = text.as_str().unwrap().lines().filter_map(|line| line.strip_prefix("data: "));
    data.map(|data| serde_json::from_str(data).unwrap_or(data.into())).collect()
}

fn text_of(chunks: &[Value]) -> String {
    chunks.iter().filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str()).collect()
}

/// What the model was last shown.
fn last_heard(project: &Project) -> Vec<String> {
    let turns = project.model.requests().pop().unwrap().body["messages"].take();
    let shown = |turn: &Value| {
        format!("{}: {}", turn["role"].as_str().unwrap(), turn["content"].as_str().unwrap())
    };
    turns.as_array().unwrap().iter().map(shown).collect()
}

/// A streamed reply that ends before its model has finished.
fn cut_off(text: &str) -> ModelReply {
    let chunk = json!({ "choices": [{ "delta": { "content": text } }] });
    ModelReply::Raw(
        200,
        vec![("content-type", "text/event-stream".into())],
        format!("data: {chunk}\n\n"),
    )
}

#[tokio::test]
async fn a_workflow_is_listed_as_a_model_and_answers_whole_or_streamed() {
    let project = Project::new().await;
    let server = project.serve(&KEYS).await;
    let model = server.get(ANN, "/v1/models/chat").await.expect(200);
    assert!(
        server.get(ANN, "/v1/models").await.expect(200)["data"]
            .as_array()
            .unwrap()
            .contains(&model)
    );

    let whole = server.send(chat(&server, &says("chat", "a b"))).await.expect(200);
    assert_eq!((content(&whole), &whole["usage"]["total_tokens"]), ("echo: a b", &json!(15)));
    let run = &server.get(ANN, "/v1/runs").await.expect(200)[0];
    assert_eq!(whole["id"], format!("chatcmpl-{}", run["runId"].as_str().unwrap()));
    let input = json!({ "message": "a b", "messages": [], "files": [], "sessionId": run["input"]["sessionId"] });
    assert_eq!((&run["input"], &run["caller"]), (&input, &json!("ann")));

    let with_usage = json!({ "stream_options": { "include_usage": true } });
    let chunks = streamed(&server, merged(says("chat", "a b"), with_usage)).await;
    let [.., stop, usage, done] = &chunks[..] else { panic!("{chunks:?}") };
    assert_eq!((text_of(&chunks), done), ("echo: a b".into(), &json!("[DONE]")));
    assert_eq!(stop["choices"][0]["finish_reason"], "stop");
    assert_eq!((&usage["usage"], &usage["choices"]), (&whole["usage"], &json!([])));
    assert_eq!(project.model.requests()[1].body["stream"], true);
}

#[tokio::test]
async fn an_answer_that_was_cut_off_says_so() {
    let choice = json!({ "message": { "content": "The total is 1" }, "finish_reason": "length" });
    let cut = ModelReply::json(200, json!({ "choices": [choice] }));
    let project = Project::with(MockModel::replying([cut]).await);
    let server = project.serve(&KEYS).await;
    let whole = server.send(chat(&server, &says("chat", "hi"))).await.expect(200);
    assert_eq!(whole["choices"][0]["finish_reason"], "length");
}

#[tokio::test]
async fn a_requests_temperature_and_limit_are_in_the_runs_input() {
    let project = Project::new().await;
    let server = project.serve(&KEYS).await;
    let body = merged(says("chat", "a"), json!({ "temperature": 1, "max_tokens": 50 }));
    server.send(chat(&server, &body)).await.expect(200);
    let input = &server.get(ANN, "/v1/runs").await.expect(200)[0]["input"];
    assert_eq!((input["temperature"].as_f64(), &input["maxTokens"]), (Some(1.0), &json!(50)));
}

#[tokio::test]
async fn an_empty_memory_starts_from_the_messages_and_a_session_goes_on_without_them() {
    let project = Project::new().await;
    let server = project.serve(&KEYS).await;
    let history = json!({ "model": "friend", "messages": [
        { "role": "user", "content": "I am Ann" },
        { "role": "assistant", "content": "Hello" },
        { "role": "user", "content": [{ "type": "text", "text": "Who am I?" }] },
    ] });
    let first = server.send(chat(&server, &history)).await;
    let mut heard = vec!["user: I am Ann", "assistant: Hello", "user: Who am I?"];
    assert_eq!(last_heard(&project), heard);

    let session = first.headers["x-session-id"].to_str().unwrap();
    server.send(chat(&server, &history).header("X-Session-Id", session)).await.expect(200);
    heard.extend(["assistant: echo: Who am I?", "user: Who am I?"]);
    assert_eq!(last_heard(&project), heard);

    server.send(chat(&server, &says("friend", "Anew"))).await.expect(200);
    assert_eq!(last_heard(&project), ["user: Anew"]);
}

#[tokio::test]
async fn a_run_that_waits_says_so_and_a_repeated_key_joins_it() {
    let project = Project::new().await;
    let server = project.serve(&KEYS).await;
    let send = async || {
        let request = chat(&server, &says("gated", "hi")).header("Idempotency-Key", "k");
        server.send(request).await.expect(200)
    };
    let (first, again) = (send().await, send().await);
    assert!(content(&first).contains("waits for a person") && content(&first).contains("Send it?"));
    assert_eq!((&again["id"], project.model.calls()), (&first["id"], 1));

    let text = text_of(&streamed(&server, says("gated", "draft")).await);
    assert!(text.contains("waits for a person") && !text.contains("draft"), "{text}");
}

#[tokio::test]
async fn a_failed_run_is_an_error_that_clients_must_not_retry() {
    let project = Project::with(
        MockModel::replying([cut_off("Half"), ModelReply::error(400, "no way")]).await,
    );
    let server = project.serve(&KEYS).await;
    let chunks = streamed(&server, says("chat", "hi")).await;
    assert!(text_of(&chunks).starts_with("Half"));
    assert_eq!(chunks.last().unwrap()["error"]["type"], "server_error");

    for stream in [false, true] {
        let body = merged(says("chat", "hi"), json!({ "stream": stream }));
        let reply = server.send(chat(&server, &body)).await;
        assert_eq!(reply.headers["x-should-retry"], "false");
        reply.refusal(500, "no way");
    }
}

#[tokio::test]
async fn streamed_text_that_a_retry_voids_is_marked() {
    let project =
        Project::with(MockModel::replying([cut_off("Half"), ModelReply::text("Whole one")]).await);
    let node = json!({ "nodeId": "say", "type": "LLM_CALL", "config": project.model.config(json!({ "retries": 1 })) });
    std::fs::write(
        project.folder.path().join("again.json"),
        json!({ "workflowId": "again", "nodes": [node] }).to_string(),
    )
    .unwrap();
    let server = project.serve(&KEYS).await;
    let text = text_of(&streamed(&server, says("again", "hi")).await);
    assert_eq!(text, "Half\n\n[The answer above broke off, and does not count.]\n\nWhole one");
}

#[tokio::test]
async fn images_reach_a_workflow_that_attaches_them_also_from_a_resent_history() {
    let project = Project::with(MockModel::replying([ModelReply::text("Nice.")]).await);
    let server = project.serve(&KEYS).await;
    let [earlier, latest] = [1, 2].map(|letter| picture(letter, 9));
    let showing = |file| {
        let url = format!("data:image/png;base64,{}", data(file));
        json!({ "role": "user", "content": [{ "type": "image_url", "image_url": { "url": url } }] })
    };
    let messages =
        json!([showing(&earlier), { "role": "assistant", "content": "Hm." }, showing(&latest)]);
    let send = |model| server.send(chat(&server, &json!({ "model": model, "messages": messages })));
    assert_eq!(content(&send("friend").await.expect(200)), "Nice.");
    assert_eq!([&earlier, &latest].map(|file| times_sent(&project.model, file)), [1, 1]);
    let files = server.get(ANN, "/v1/runs").await.expect(200)[0]["input"]["files"].take();
    assert_eq!(
        files,
        json!([{ "name": "image", "mediaType": "image/png", "data": data(&latest) }])
    );

    assert!(send("chat").await.expect(400).to_string().contains("takes no images or files"));
    assert_eq!(project.model.calls(), 1);
}

#[tokio::test]
async fn what_a_workflow_cannot_take_is_refused_and_starts_nothing() {
    let project = Project::new().await;
    let server = project.serve(&KEYS).await;
    let user = |content: Value| json!({ "messages": [{ "role": "user", "content": content }] });
    for (change, status, naming) in [
        (
            user(json!([{ "type": "image_url", "image_url": { "url": "data:," } }])),
            400,
            "has no data in base64",
        ),
        (user(json!([{ "type": "text", "text": "hi" }, { "type": "file" }])), 400, "'file'"),
        (user(Value::Null), 400, "messages[0]"),
        (json!({ "messages": [] }), 400, "from the user"),
        (json!({ "messages": [{ "role": "assistant", "content": "hi" }] }), 400, "from the user"),
        (json!({ "messages": [{ "role": "tool", "content": "hi" }] }), 400, "tool calls"),
        (json!({ "tools": [{ "type": "function" }] }), 400, "tools"),
        (json!({ "response_format": { "type": "json_object" } }), 400, "response_format"),
        (json!({ "n": 2 }), 400, "n must be 1"),
        (json!({ "model": null }), 400, "not a request"),
        (json!({ "model": "other" }), 404, "no workflow"),
    ] {
        let reply = server.send(chat(&server, &merged(says("chat", "hi"), change))).await;
        assert_eq!(reply.body["error"]["type"], "invalid_request_error");
        reply.refusal(status, naming);
    }
    assert_eq!(server.get(OPERATOR, "/v1/runs").await.expect(200), json!([]));
}
