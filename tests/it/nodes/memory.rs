//! `SESSION_MEMORY`.

use futures_util::future::join_all;

use super::*;

/// Records the message with the reply `ok`, and gives the history as it was before.
fn chat(more: Value) -> Value {
    let load =
        json!({ "mode": "load", "sessionId": "${payload.id}", "message": "${payload.message}" });
    let append = json!({ "mode": "append", "assistant": "ok" });
    let step = |id, config| node(id, "SESSION_MEMORY", merged(config, more.clone()));
    json!({ "nodes": [step("load", load), step("append", append)] })
}

/// The contents of the history that `message` finds.
async fn say(runtime: &Runtime, flow: &Workflow, id: &str, message: &str) -> Vec<String> {
    let report = run(runtime, flow, json!({ "id": id, "message": message })).await;
    let history = result_of(&report).payload["history"].as_array().unwrap();
    history.iter().map(|turn| turn["content"].as_str().unwrap().into()).collect()
}

#[tokio::test]
async fn load_adds_history_and_append_and_delete_pass_the_message_through() {
    let runtime = runtime();
    let load = runtime.spawn(SessionMemory::load("s", "${payload}")).unwrap();
    let loaded = in_time(load.send(json!("hi"))).await.unwrap();
    assert_eq!(*loaded.payload, json!({ "input": "hi", "history": [] }));
    assert_eq!(loaded.metadata["sessionId"], "s");

    let reply = loaded.with_payload(json!({ "content": "hello" }));
    let turns =
        json!([{ "role": "user", "content": "hi" }, { "role": "assistant", "content": "hello" }]);
    for (change, history) in
        [(SessionMemory::append(), turns), (SessionMemory::delete("s"), json!([]))]
    {
        assert_eq!(
            in_time(runtime.spawn(change).unwrap().send(reply.clone())).await.unwrap(),
            reply
        );
        let loaded = in_time(load.send(json!({ "kept": 1 }))).await.unwrap();
        assert_eq!(*loaded.payload, json!({ "kept": 1, "history": history }));
    }
}

#[tokio::test]
async fn max_turns_keeps_the_latest_with_a_user_turn_first() {
    for (more, kept, first) in [(json!({}), 20, "2"), (json!({ "maxTurns": 3 }), 2, "11")] {
        let runtime = runtime();
        let flow = workflow(chat(more));
        for number in 0..12 {
            say(&runtime, &flow, "s", &number.to_string()).await;
        }
        let history = say(&runtime, &flow, "s", "last").await;
        assert_eq!((history.len(), history[0].as_str()), (kept, first));
    }
}

#[tokio::test]
async fn history_belongs_to_one_conversation_of_one_workflow_bundle_or_file() {
    let runtime = runtime();
    let folder = tempfile::tempdir().unwrap();
    let named = |id: &str| merged(chat(json!({})), json!({ "workflowId": id }));
    let bundled = |id: &str| json!({ "sessionId": id, "workflows": { "a": named("a") } });
    let files =
        [named("a"), named("b"), bundled("x"), bundled("y"), chat(json!({})), chat(json!({}))];
    for (number, definition) in files.iter().enumerate() {
        let path = folder.path().join(number.to_string()).join("agent.json");
        std::fs::create_dir(path.parent().unwrap()).unwrap();
        std::fs::write(&path, definition.to_string()).unwrap();
        let load = || runtime.loader().file(&path).unwrap();
        assert!(say(&runtime, &load(), "s", "one").await.is_empty(), "file {number}");
        assert!(say(&runtime, &load(), "t", "other").await.is_empty());
        assert_eq!(say(&runtime, &load(), "s", "two").await, ["one", "ok"]);
    }
}

#[tokio::test]
async fn the_least_recently_used_conversation_leaves_first() {
    let runtime = runtime_with(json!({ "session-memory.max-sessions": 2 }));
    let flow = workflow(chat(json!({})));
    for id in ["a", "b", "a", "c"] {
        say(&runtime, &flow, id, "hi").await;
    }
    assert_eq!(say(&runtime, &flow, "a", "hi").await.len(), 4);
    assert!(say(&runtime, &flow, "b", "hi").await.is_empty());
}

#[tokio::test]
async fn a_conversation_expires_after_its_ttl() {
    for (ttl, kept) in [("20ms", 0), ("1h", 2)] {
        let runtime = runtime_with(json!({ "session-memory.ttl": ttl }));
        let flow = workflow(chat(json!({})));
        say(&runtime, &flow, "s", "hi").await;
        tokio::time::sleep(Duration::from_millis(50)).await;
        assert_eq!(say(&runtime, &flow, "s", "hi").await.len(), kept);
    }
}

#[tokio::test]
async fn concurrent_appends_all_land_in_pairs() {
    let runtime = runtime();
    let flow = workflow(chat(json!({ "maxTurns": 1000 })));
    let mut sent = Vec::from_iter((100..200).map(|number| number.to_string()));
    join_all(sent.iter().map(|message| say(&runtime, &flow, "s", message))).await;
    for pair in say(&runtime, &flow, "s", "last").await.chunks(2) {
        assert_eq!(pair[1], "ok");
        sent.remove(sent.binary_search(&pair[0]).unwrap());
    }
    assert!(sent.is_empty());
}
