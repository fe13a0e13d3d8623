//! Data for the stores' tests, and shorthand for reading it back.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use serde_json::value::to_raw_value;

use crate::llm::Turn;
use crate::policy::input::{Answer, Answered, InputKind, InputRequest, Risk};
use crate::report::{RunRecord, RunReport, RunStatus, Step, StepKind};
use crate::store::backend::*;
use crate::timestamp::Timestamp;
use crate::usage::Usage;

pub(crate) const GROUP: &str = "server";

pub(crate) fn at(seconds: u64) -> Timestamp {
    Timestamp::from_millis(1_700_000_000_000 + seconds * 1000)
}

pub(crate) fn new_run(id: &str) -> NewRun {
    NewRun {
        id: id.into(),
        workflow_id: "support".into(),
        definition: Arc::new(Definition { id: "v1".into(), text: "nodes: []".into() }),
        input: json!({ "message": "héllo\u{0}" }).into(),
        setup: "setup".into(),
        group: GROUP.into(),
        tag: None,
        idempotency_key: None,
        queue_key: None,
        started_at: at(0),
    }
}

pub(crate) fn queued(id: &str, key: &str) -> NewRun {
    NewRun { queue_key: Some(key.into()), ..new_run(id) }
}

pub(crate) fn keyed(id: &str, key: &str) -> NewRun {
    NewRun { idempotency_key: Some(key.into()), ..new_run(id) }
}

/// A step that has begun.
pub(crate) fn intent(key: &str) -> Step {
    Step {
        key: key.into(),
        node_id: "ask".into(),
        kind: StepKind::Tool,
        request: to_raw_value(&json!({ "tool": "refund" })).unwrap(),
        output: None,
        failure: None,
        sends: 1,
        agent: None,
        usage: Usage { input_tokens: 10, output_tokens: 2, calls: 1, cost: 0.25 },
        started_at: at(1),
        duration_ms: 0,
    }
}

pub(crate) fn done(key: &str, output: impl serde::Serialize) -> Step {
    Step { output: Some(to_raw_value(&output).unwrap()), ..intent(key) }
}

pub(crate) fn success(run: &str) -> RunReport {
    RunReport::new(run, "support", RunStatus::Success)
}

pub(crate) fn question(id: &str, run: &str, deadline: u64) -> InputRequest {
    InputRequest {
        id: id.into(),
        run_id: run.into(),
        node_id: "ask".into(),
        kind: InputKind::Approval,
        risk: Risk::High,
        prompt: "Refund?".into(),
        options: Vec::new(),
        context: json!({ "order": 7 }),
        audience: Vec::new(),
        route: Vec::new(),
        created_at: at(0),
        expires_at: at(deadline),
    }
}

pub(crate) fn answered(decision: &str) -> InputState {
    let answer = Answer::new(decision).text("why").data(json!({ "amount": 1.5 }));
    InputState::Answered(Answered { request_id: "q".into(), answer, responder: "op:ann".into() })
}

pub(crate) fn forever() -> Retention {
    Retention { now: at(0), ttl: None, max_conversations: None }
}

pub(crate) fn ten_seconds(now: u64) -> Retention {
    Retention { now: at(now), ttl: Some(Duration::from_secs(10)), ..forever() }
}

/// Appends a user's turn and the reply to it, in place of any stand-in with `text` for its id.
pub(crate) fn exchange(
    conversation: &str,
    text: &str,
    max_turns: usize,
    retention: Retention,
) -> Option<Change> {
    let turns = vec![Arc::new(Turn::user(text.into())), Arc::new(Turn::assistant("ok".into()))];
    let conversation = conversation.into();
    let replaces = vec![text.into()];
    Some(Change::Append { conversation, turns, replaces, max_turns, retention })
}

/// A stand-in of the run `r`.
pub(crate) fn stand_in(conversation: &str, id: &str, text: &str) -> Option<Change> {
    let turns = vec![Arc::new(Turn::user(text.into())), Arc::new(Turn::assistant("?".into()))];
    let conversation = conversation.into();
    let id = id.into();
    Some(Change::StandIn { conversation, turns, id, run: "r".into(), retention: forever() })
}

pub(crate) fn erase(conversation: &str) -> Option<Change> {
    Some(Change::Erase { conversation: conversation.into() })
}

/// The conversation's turns, with spaces between.
pub(crate) async fn said(store: &dyn Backend, conversation: &str, retention: Retention) -> String {
    let turns = store.history(conversation, retention).await.unwrap();
    turns.iter().map(|turn| turn.content()).collect::<Vec<_>>().join(" ")
}

pub(crate) async fn start(store: &dyn Backend, run: &str) {
    assert_eq!(store.create(new_run(run)).await, Ok(Created::Owned));
}

/// Parks an owned run on a new question, which has the run's id and expires at 100.
pub(crate) async fn wait(store: &dyn Backend, run: &str) {
    store.open_input(question(run, run, 100)).await.unwrap();
    store.park(run, vec![run.into()]).await.unwrap();
}

pub(crate) async fn record(store: &dyn Backend, run: &str) -> RunRecord {
    store.run(run, at(0)).await.unwrap().unwrap()
}

pub(crate) async fn ready(store: &dyn Backend, now: u64) -> Vec<String> {
    store.claimable(GROUP, at(now), usize::MAX).await.unwrap()
}

pub(crate) async fn step_keys(store: &dyn Backend, run: &str) -> Vec<String> {
    store.steps(run).await.unwrap().into_iter().map(|step| step.key).collect()
}

/// What came of a claim, in words.
pub(crate) async fn claim(store: &dyn Backend, run: &str, now: u64) -> String {
    match store.claim(run, at(now)).await.unwrap() {
        None => "unknown".into(),
        Some(Claim::Taken { cancel_requested: false, .. }) => "taken".into(),
        Some(Claim::Taken { .. }) => "taken to cancel".into(),
        Some(Claim::Busy) => "busy".into(),
        Some(Claim::Behind(first)) => format!("behind {first}"),
        Some(Claim::NotRunnable) => "resting".into(),
    }
}
