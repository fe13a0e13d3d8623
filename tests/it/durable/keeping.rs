//! What the store holds, and for how long.

use callboard::{Error, RunFilter, SessionMemory};

use super::*;

#[tokio::test]
async fn finished_runs_leave_after_their_retention_and_all_else_stays() {
    let site = Site::new();
    let shop = Shop::open().await;
    let first = site.runtime();
    let flow = shop.careful_agent();
    let input = merged(says("hi"), json!({ "note": "only-in-the-run" }));
    let ended = in_time(first.run(&flow, input)).await.unwrap();
    let waiting = start_and_wait(&first, &flow, says("refund")).await;
    in_time(first.shutdown()).await;
    site.sql("UPDATE runs SET ended_at = ended_at - 29 * CAST(86400000 AS bigint)");
    let patient = site.runtime();
    assert_eq!(resume(&patient, &ended.run_id).await, ended);
    assert!(site.holds("only-in-the-run"));

    site.sql("UPDATE runs SET ended_at = ended_at - 2 * 86400000");
    let later = site.runtime();
    eventually(async || !site.holds("only-in-the-run")).await;
    assert!(matches!(later.report(&ended.run_id).await, Err(Error::UnknownRun(_))));
    answer(&later, &waiting, "approve").await;
    in_time(later.run(&flow, says("bye"))).await.unwrap();
    assert_eq!(shop.last_heard()[..3], ["hi", "re: hi", "refund"]);
}

#[tokio::test]
async fn a_run_is_kept_as_long_as_the_process_that_started_it_said() {
    let site = Site::new();
    let flow = chain([node("copy", "MAPPER", json!({ "mapping": { "a": "1" } }))]);
    let mut ids = Vec::new();
    for retention in ["store.retention=365d", "store.retention=1d"] {
        let writer = site.runtime_with(retention);
        ids.push(in_time(writer.run(&flow, json!({}))).await.unwrap().run_id);
        in_time(writer.shutdown()).await;
    }
    site.sql("UPDATE runs SET ended_at = ended_at - 40 * CAST(86400000 AS bigint)");
    let pruner = site.runtime();
    eventually(async || pruner.record(&ids[1]).await.is_err()).await;
    pruner.record(&ids[0]).await.unwrap();
}

/// Messages to a spawned node have no journal, so the conversation is all that holds `text`.
async fn remember(runtime: &Runtime, user: &str, text: &str) {
    let append =
        runtime.spawn(SessionMemory::append().session_id(user.to_owned()).message("hi")).unwrap();
    in_time(append.send(json!({ "content": text }))).await.unwrap();
}

#[tokio::test]
async fn delete_ttl_and_max_sessions_take_the_text_off_the_disk() {
    let site = Site::new();
    let runtime = site.runtime();
    for user in ["idle", "deleted", "oldest", "kept"] {
        remember(&runtime, user, &format!("<{user}>")).await;
        assert!(site.holds(&format!("<{user}>")));
    }
    let delete = runtime.spawn(SessionMemory::delete("deleted")).unwrap();
    in_time(delete.send(json!({}))).await.unwrap();
    eventually(async || !site.holds("<deleted>")).await;

    site.sql("UPDATE conversations SET used_at = used_at - 7200000 WHERE seq = 1");
    let _expiring = site.runtime_with("session-memory.ttl=1h");
    eventually(async || !site.holds("<idle>")).await;
    assert!(site.holds("<oldest>"));

    let bounded = site.runtime_with("session-memory.max-sessions=2");
    remember(&bounded, "newest", "<newest>").await;
    eventually(async || !site.holds("<oldest>")).await;
    assert!(site.holds("<kept>"));
}

#[tokio::test]
async fn a_deleted_conversation_stays_in_journals_until_they_are_pruned() {
    let site = Site::new();
    let shop = Shop::open().await;
    let runtime = site.runtime();
    let flow = shop.careful_agent();
    let delete = json!({ "mode": "delete", "sessionId": "ann" });
    in_time(runtime.run(&flow, says("my-address"))).await.unwrap();
    in_time(runtime.run(&chain([node("forget", "SESSION_MEMORY", delete)]), json!({})))
        .await
        .unwrap();
    in_time(runtime.run(&flow, says("hi"))).await.unwrap();
    assert_eq!(shop.last_heard(), ["hi"]);
    assert!(site.holds("my-address"));

    site.sql("UPDATE runs SET ended_at = 0");
    let _later = site.runtime();
    eventually(async || !site.holds("my-address")).await;
}

#[tokio::test]
async fn no_secret_reaches_the_store_even_when_a_model_and_a_tool_repeat_it() {
    const KEY: &str = "sk-\"very\"-s3cret";
    let site = Site::new();
    let tools = ToolServer::start().await;
    let replies = [ModelReply::call("echo", json!({ "text": KEY })), ModelReply::text(KEY)];
    let model = MockModel::replying(replies).await;
    let shop = json!({ "url": tools.url, "authToken": "decrypted:key", "requireApproval": "*" });
    let config = json!({ "apiKey": "decrypted:key", "servers": { "shop": shop }, "memory": { "sessionId": "s" } });
    let flow = chain([node("agent", "AGENT", model.config(config))]);
    let runtime = || site.builder().secret("key", KEY).start().unwrap();

    let waiting = start_and_wait(&runtime(), &flow, says("hi")).await;
    assert_eq!(content_of(&answer(&runtime(), &waiting, "approve").await), "[redacted]");
    assert_eq!(model.requests()[1].headers["authorization"], format!("Bearer {KEY}"));
    assert!(site.holds("[redacted]") && !site.holds("s3cret"));
}

#[tokio::test]
async fn a_request_that_held_a_secret_is_journaled_masked_and_still_recognised() {
    let site = Site::new();
    let model = MockModel::echo().await;
    let prompt = "Key ${env.CARGO_PKG_DESCRIPTION}!";
    let key = "${env.CARGO_PKG_DESCRIPTION}";
    let say = node("say", "LLM_CALL", model.config(json!({ "prompt": prompt, "apiKey": key })));
    let waiting =
        start_and_wait(&site.runtime(), &chain([say, question("ask", json!({}))]), json!({})).await;
    let report = answer(&site.runtime(), &waiting, "approve").await;
    assert_eq!((content_of(&report), model.calls()), ("echo: Key [redacted]!", 1));
    assert!(!site.holds(&format!("Key {}", std::env::var("CARGO_PKG_DESCRIPTION").unwrap())));
}

fn nested(depth: usize) -> Value {
    (0..depth).fold(json!(0.1), |inner, _| Value::from_iter([("a", inner)]))
}

/// A node of the application's own, whose step holds the whole message.
#[derive(Clone)]
struct Wrap(usize);

impl callboard::Node for Wrap {
    async fn process(
        &self,
        message: &callboard::Message,
        _: &callboard::Context,
    ) -> Result<Vec<callboard::Output>, callboard::Failure> {
        let wrapped = (0..self.0)
            .fold(message.payload.json().clone(), |inner, _| Value::from_iter([("a", inner)]));
        Ok(message.with_payload(wrapped).into())
    }
}

#[tokio::test]
async fn data_at_the_nesting_limit_is_stored_and_what_is_far_past_it_fails_its_run_alone() {
    let site = Site::new();
    let runtime = || site.builder().node_type("WRAP", |_| Some(Wrap(150))).start().unwrap();
    let first = runtime();
    let wrap = |id| node(id, "WRAP", json!({}));
    let load =
        |nodes| first.loader().text("deep.json", &json!({ "nodes": nodes }).to_string()).unwrap();
    let ask = question("ask", json!({ "context": { "whole": "${payload}" } }));
    let waiting = start_and_wait(
        &first,
        &load([ask, wrap("wrap"), question("again", json!({}))].to_vec()),
        nested(128),
    )
    .await;
    let again = answer(&runtime(), &waiting, "approve").await;
    let report = answer(&runtime(), &again, "approve").await;
    assert!(*report.output().unwrap().json() == nested(278));

    let refused = first.start(&load(vec![wrap("one")]), nested(129)).await.unwrap_err();
    assert!(refused.to_string().contains("limit of 128"));
    let too_deep = in_time(first.run(&load(vec![wrap("one"), wrap("two")]), nested(128))).await;
    assert!(error_of(&too_deep.unwrap()).contains("nested more than 400 deep"));
    let records = runtime().runs(RunFilter::default()).await.unwrap();
    assert_eq!(records[0].report.status, RunStatus::Failure);
    assert!(records[1].report == report && *records[1].input.json() == nested(128));
}
