//! Whose conversation a request reaches, and erasing one.

use callboard::{Value, json};

use super::harness::*;
use crate::support::{MockModel, ModelReply, eventually, in_time};

/// Its model repeats all that the user has said in the conversation.
async fn project() -> Project {
    let model = MockModel::with(|request, _| {
        let turns = request["messages"].as_array().unwrap().iter();
        let said = turns.filter(|turn| turn["role"] == "user");
        ModelReply::text(Vec::from_iter(said.filter_map(|turn| turn["content"].as_str())).join(" "))
    });
    Project::with(model.await)
}

fn says(message: &str) -> Value {
    json!({ "message": message, "sessionId": "a/b" })
}

async fn post(server: &Served, key: &str, query: &str, message: &str) -> Answered {
    server.post(key, &format!("{}{query}", runs_of("friend")), says(message)).await
}

async fn say(server: &Served, key: &str, query: &str, message: &str) -> Value {
    post(server, key, query, message).await.expect(200)["results"][0]["payload"]["content"].take()
}

async fn forget(server: &Served, key: &str, query: &str) -> Answered {
    server.send(server.request(key, &format!("DELETE /v1/conversations/a%2Fb{query}"))).await
}

async fn say_once(server: &Served, key: &str, query: &str) -> Value {
    let request = server.request(key, &format!("POST {}{query}", runs_of("friend")));
    server.send(request.header("idempotency-key", "once").json(&says("private"))).await.expect(200)
}

async fn events_of(server: &Served, run: &Value) -> String {
    json!(server.follow(run, "").await.rest().await).to_string()
}

#[tokio::test]
async fn a_caller_has_its_own_conversations_and_operators_share_theirs() {
    let project = project().await;
    let server = project.serve(&KEYS).await;
    assert_eq!(say(&server, ANN, "", "a1").await, "a1");
    assert_eq!(say(&server, BOB, "?caller=bob", "b1").await, "b1");
    assert_eq!(say(&server, OPERATOR, "", "o1").await, "o1");
    assert_eq!(say(&server, CAUTIOUS, "", "o2").await, "o1 o2");
    assert_eq!(say(&server, OPERATOR, "?caller=cautious", "o3").await, "o1 o2 o3");
    assert_eq!(say(&server, OPERATOR, "?caller=ann", "a2").await, "a1 a2");
    assert_eq!(server.get(OPERATOR, "/v1/runs").await.expect(200)[0]["caller"], "ann");
    for query in ["?caller=ann", "?caller=", "?caller=operator"] {
        post(&server, BOB, query, "b2").await.refusal(403, "another caller");
    }
}

#[tokio::test]
async fn a_request_without_a_key_is_among_the_operators_and_acts_for_nobody() {
    let project = project().await;
    let server = project.serve(&[]).await;
    say(&server, "", "", "one").await;
    post(&server, "", "?caller=ann", "two").await.refusal(403, "another caller");
    forget(&server, "", "").await.refusal(401, "needs a key");
    assert_eq!(say(&server, OPERATOR, "", "three").await, "one three");
}

#[tokio::test]
async fn mcp_reaches_the_same_conversations() {
    let project = project().await;
    let server = project.serve(&KEYS).await;
    let call = async |key, path, message| {
        server.call_tool(key, path, "friend", says(message)).await["content"][0]["text"].take()
    };
    say(&server, ANN, "", "a1").await;
    assert_eq!(call(ANN, "/mcp", "a2").await, "a1 a2");
    assert_eq!(call(BOB, "/mcp", "b1").await, "b1");
    assert_eq!(call(OPERATOR, "/mcp?caller=bob", "b2").await, "b1 b2");
    server.post(BOB, "/mcp?caller=ann", json!({})).await.refusal(403, "another caller");
}

#[tokio::test]
async fn an_idempotency_key_never_joins_another_callers_run() {
    let project = project().await;
    let server = project.serve(&KEYS).await;
    for _ in 0..2 {
        for query in ["", "?caller=operator", "?caller=ann", "?caller=bob"] {
            say_once(&server, OPERATOR, query).await;
        }
        assert_eq!(project.model.calls(), 3);
    }
}

#[tokio::test]
async fn a_caller_erases_only_its_own_conversation_and_the_events_go_too() {
    let project = project().await;
    let server = project.serve(&KEYS).await;
    let run = say_once(&server, ANN, "").await;
    forget(&server, BOB, "").await.expect(404);
    forget(&server, BOB, "?caller=ann").await.refusal(403, "another caller");
    forget(&server, OPERATOR, "").await.expect(404);
    forget(&server, ANN, "?workflow=chat").await.expect(404);
    forget(&server, ANN, "?workflwo=chat").await.refusal(400, "workflwo");
    let bobs = post(&server, BOB, "", "kept").await.expect(200);
    assert!(events_of(&server, &run).await.contains("private"));

    let counts = json!({ "conversations": 1, "runs": 1, "cancelled": 0 });
    assert_eq!(forget(&server, ANN, "?workflow=friend").await.expect(200), counts);
    assert!(!events_of(&server, &run).await.contains("private"));
    assert!(!events_of(&server, &bobs).await.contains("snapshot"));
    let again = say_once(&server, ANN, "").await;
    assert_eq!((&again["runId"], &again["results"]), (&run["runId"], &json!([])));
    assert_eq!(say(&server, ANN, "", "anew").await, "anew");
    assert_eq!(forget(&server, OPERATOR, "?caller=bob").await.expect(200), counts);
}

#[tokio::test]
async fn forgetting_cancels_a_run_at_work_and_ends_its_stream() {
    let project = project().await;
    let server = project.serve(&KEYS).await;
    say(&server, ANN, "", "private").await;
    project.model.hold();
    let run = post(&server, ANN, "?wait=false", "private").await.expect(202);
    eventually(async || project.model.in_flight() == 1).await;
    let mut following = server.follow(&run, "").await;
    assert_eq!(forget(&server, ANN, "").await.expect(200)["cancelled"], 1);
    while following.next().await.is_some() {}
    let events = events_of(&server, &run).await;
    assert!(events.contains("CANCELLED") && !events.contains("private"), "{events}");
}

#[tokio::test]
async fn events_are_not_served_once_another_process_has_forgotten_their_run() {
    let project = project().await;
    let server = project.serve(&[]).await;
    let run = post(&server, "", "", "private").await.expect(200);
    let forgot = in_time(project.command(&["forget", "--session", "a/b"]).output()).await.unwrap();
    assert!(forgot.status.success(), "{forgot:?}");
    assert!(!events_of(&server, &run).await.contains("private"));
}

#[tokio::test]
async fn what_is_held_under_an_operators_name_goes_to_the_operators_at_the_start() {
    let project = project().await;
    let before = project.serve(&[]).await;
    say(&before, OPERATOR, "?caller=cautious", "old").await;
    say(&before, OPERATOR, "?caller=ann", "anns").await;
    drop(before);
    let server = project.serve(&KEYS).await;
    assert_eq!(say(&server, OPERATOR, "", "new").await, "old new");
    assert_eq!(say(&server, ANN, "", "too").await, "anns too");
}
