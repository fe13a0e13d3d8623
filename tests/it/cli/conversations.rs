//! Callers, `forget` and `hand-over`.

use callboard::{Value, json};

use super::harness::{Project, text};
use crate::support::*;

const EACH: &str = "run flow.json --each rows.jsonl";

/// Its model repeats all that the user has said in the conversation.
async fn parrot() -> (Value, MockModel) {
    let model = MockModel::with(|request, _| {
        let turns = request["messages"].as_array().unwrap().iter();
        let said = turns.filter(|turn| turn["role"] == "user").map(|turn| text(&turn["content"]));
        ModelReply::text(Vec::from_iter(said).join(" "))
    })
    .await;
    let config = model.config(json!({ "memory": { "sessionId": "${payload.sessionId}" } }));
    (json!({ "nodeId": "talk", "type": "AGENT", "config": config }), model)
}

async fn say(project: &Project, message: &str, flags: &str) -> String {
    let line = format!("run flow.json --session s -m {message} {flags}");
    project.run(&line).await.exits(0).stdout.trim().into()
}

fn write_rows(project: &Project, sessions: &[&str]) {
    let row = |session| format!("{}\n", json!({ "message": "row", "sessionId": session }));
    project.write("rows.jsonl", String::from_iter(sessions.iter().map(row)));
}

#[tokio::test]
async fn each_caller_has_conversations_of_its_own() {
    let project = Project::with(&parrot().await.0);
    assert_eq!(say(&project, "a1", "--caller ann").await, "a1");
    assert_eq!(say(&project, "b1", "--caller bob").await, "b1");
    assert_eq!(say(&project, "o1", "").await, "o1");
    assert_eq!(say(&project, "o2", "--caller operator").await, "o1 o2");
    project.pipe("chat flow.json --session s --caller ann", "a2\n").await.prints("a1 a2\n");
    let run = project.run("runs --json").await.json()[0].clone();
    assert_eq!(run["caller"], "ann");
    project.run(&format!("show {}", text(&run["runId"]))).await.shows("Caller    ann");
}

#[tokio::test]
async fn forget_erases_one_callers_conversation_and_fails_if_there_is_none() {
    let project = Project::with(&json!({ "workflowId": "desk", "nodes": [parrot().await.0] }));
    project.run("forget --session s").await.exits(2);
    say(&project, "private", "--caller ann").await;
    say(&project, "more", "--caller ann").await;
    say(&project, "kept", "--caller bob").await;
    project.run("forget --session s --json").await.exits(2).prints("").notes("--caller");
    project.run("forget --session s --caller ann --workflow other").await.exits(2);

    let forgotten = project.run("forget --session s --caller ann --workflow desk --json").await;
    assert_eq!(forgotten.exits(0).json(), json!({ "conversations": 1, "runs": 2, "cancelled": 0 }));
    assert!(!project.run("runs --json").await.stdout.contains("private"));
    assert_eq!(say(&project, "anew", "--caller ann").await, "anew");
    assert_eq!(say(&project, "still", "--caller bob").await, "kept still");
    let forgotten = project.run("forget --session s --caller bob").await.exits(0);
    forgotten.prints("Erased 1 conversation and the text of 2 runs; 0 cancelled.\n");
}

#[tokio::test]
async fn forget_reaches_the_runs_of_a_workflow_with_no_memory() {
    let model = MockModel::echo().await;
    let project = Project::with(&super::llm("ask", &model, json!({})));
    say(&project, "private", "").await;
    project.run("run flow.json --session other -m kept").await.exits(0);
    assert_eq!(project.run("forget --session s --json").await.exits(0).json()["runs"], 1);
    let runs = project.run("runs --json").await.stdout;
    assert!(runs.contains("kept") && !runs.contains("private"), "{runs}");
}

#[tokio::test]
async fn forget_cancels_a_run_that_waits() {
    let ask = json!({ "nodeId": "ask", "type": "ASK_INPUT", "config": { "prompt": "Sure?" } });
    let project = Project::with(&json!({ "nodes": [parrot().await.0, ask] }));
    project.run("run flow.json --session s -m hi").await.exits(3);
    assert_eq!(project.run("forget --session s --json").await.exits(0).json()["cancelled"], 1);
    assert_eq!(project.run("inputs --json").await.json(), json!([]));
}

#[tokio::test]
async fn hand_over_moves_a_conversation_unless_the_receiver_has_one() {
    let project = Project::with(&parrot().await.0);
    say(&project, "one", "").await;
    say(&project, "bobs", "--caller bob").await;
    project.run("hand-over --session s --to bob").await.exits(2);
    project.run("hand-over --session t --to ann").await.exits(2);
    project.run("hand-over --session s --to ann").await.exits(0).shows("the caller 'ann'");
    assert_eq!(say(&project, "two", "--caller ann").await, "one two");
    let back = project.run("hand-over --session s --caller ann --to= --json").await.exits(0);
    assert_eq!(back.json(), json!({ "conversations": 1 }));
    assert_eq!(say(&project, "three", "").await, "one two three");
}

#[tokio::test]
async fn a_batch_is_resumed_only_for_its_caller() {
    let (agent, model) = parrot().await;
    let project = Project::with(&agent);
    write_rows(&project, &["s"]);
    project.run(&format!("{EACH} --caller ann")).await.exits(0);
    project.run(&format!("{EACH} --resume")).await.exits(2).notes("ran for the caller 'ann'");
    project.run(&format!("{EACH} --caller bob")).await.exits(0);
    project.run(&format!("{EACH} --resume --caller ann")).await.exits(0).notes("1 from before");
    assert_eq!(model.calls(), 2);
    assert_eq!(say(&project, "next", "--caller ann").await, "row next");
}

#[tokio::test]
async fn a_batch_does_not_run_a_forgotten_row_again() {
    let (agent, model) = parrot().await;
    let project = Project::with(&agent);
    project.write("rows.csv", "message,sessionId\nprivate,s\nother,t\n");
    let each = "run flow.json --each rows.csv --resume";
    let first = project.run(each).await.exits(0).json_lines();
    project.run("forget --session s").await.exits(0);
    let again = project.run(each).await.exits(0).notes("after forget: 1 row").json_lines();
    assert_eq!((&again[0]["runId"], &again[0]["results"]), (&first[0]["runId"], &json!([])));
    assert_eq!((&again[1], model.calls()), (&first[1], 2));
}

#[tokio::test]
async fn nor_one_that_forget_cancelled() {
    let (agent, model) = parrot().await;
    let ask = json!({ "nodeId": "ask", "type": "ASK_INPUT", "config": { "prompt": "Sure?" } });
    let project = Project::with(&json!({ "nodes": [agent, ask] }));
    write_rows(&project, &["s"]);
    project.run(EACH).await.exits(3);
    project.run("forget --session s").await.exits(0);
    let again = project.run(&format!("{EACH} --resume")).await.exits(1).notes("after forget");
    assert_eq!((&again.json_lines()[0]["status"], model.calls()), (&json!("CANCELLED"), 1));
}
