//! Data for the stores' tests, and shorthand for reading it back.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use serde_json::value::to_raw_value;

use crate::llm::Turn;
use crate::policy::calls::{CallFacts, CallRecord, CallState, CallText, EarlierCall};
use crate::policy::input::{Answer, Answered, InputKind, InputRequest, Risk};
use crate::report::{RunRecord, RunReport, RunStatus, Step, StepKind};
use crate::store::backend::*;
use crate::store::{
    Access, Append, CallWrite, ConversationId, Entry, History, PendingTurns, Retention, Swap,
};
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
        caller: String::new(),
        conversations: Vec::new(),
        tag: None,
        idempotency_key: None,
        queue_key: None,
        started_at: at(0),
        retention: None,
        swaps: Vec::new(),
    }
}

pub(crate) fn awaiting(questions: &[&str]) -> Awaited {
    Awaited { inputs: questions.iter().map(|id| (*id).into()).collect(), until: None }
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
        reused: false,
        provider: None,
        child_agents: Vec::new(),
        agent: None,
        usage: Usage {
            input_tokens: 10,
            output_tokens: 2,
            cache_read_tokens: 6,
            cache_write_tokens: 3,
            calls: 1,
            cost: 0.25,
        },
        started_at: at(1),
        duration_ms: 0,
        references: Vec::new(),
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
        workflow_id: "support".into(),
        caller: Some("ada".into()),
        tag: Some("web".into()),
        node_id: "ask".into(),
        step: Some("ask/question".into()),
        topic: None,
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
    let answered = Answered { request_id: "q".into(), answer, responder: "op:ann".into() };
    InputState::Answered(answered.into())
}

pub(crate) fn entry(key: &str, value: &str) -> Entry {
    Entry { kind: "k", key: key.into(), due_at: None, value: value.into() }
}

pub(crate) fn put_entry(entry: Entry, expected: Option<&str>) -> Swap {
    Swap::Put { entry, expected: expected.map(Into::into) }
}

/// The operations that can add entries, with none.
pub(crate) trait WithoutEntries: Backend {
    fn release(&self, run: &str, paused_for: Option<String>) -> Pending<()> {
        self.release_with(run, paused_for, Vec::new())
    }

    fn finish(&self, report: RunReport, now: Timestamp) -> Pending<Option<String>> {
        self.finish_with(report, now, Vec::new())
    }

    fn open_input(&self, request: InputRequest) -> Pending<Input> {
        self.open_input_with(request, Vec::new())
    }

    fn close_input(&self, id: &str, state: InputState) -> Pending<Option<(InputState, bool)>> {
        self.close_input_with(id, state, Vec::new())
    }
}

impl<T: Backend + ?Sized> WithoutEntries for T {}

pub(crate) fn forever() -> Retention {
    Retention { now: at(0), ttl: None, max_conversations: None }
}

pub(crate) fn ten_seconds(now: u64) -> Retention {
    Retention { now: at(now), ttl: Some(Duration::from_secs(10)), ..forever() }
}

pub(crate) fn conversation(session: &str) -> ConversationId {
    ConversationId {
        child_path: String::new(),
        namespace: r#"[null,"support"]"#.into(),
        workflow: "support".into(),
        session: session.into(),
        caller: String::new(),
    }
}

pub(crate) fn access(session: &str, retention: Retention) -> Access {
    Access { id: Arc::new(conversation(session)), epoch: None, retention }
}

/// A user's turn and the reply to it.
pub(crate) fn append(session: &str, text: &str, retention: Retention) -> Append {
    let turns = vec![Arc::new(Turn::user(text.into())), Arc::new(Turn::assistant("ok".into()))];
    Append {
        to: access(session, retention),
        turns,
        keep_from: 0,
        replaces: Vec::new(),
        only_if_pending: false,
    }
}

pub(crate) fn exchange(session: &str, text: &str, retention: Retention) -> Vec<Change> {
    vec![Change::Append(append(session, text, retention))]
}

pub(crate) fn erase(session: &str) -> Vec<Change> {
    vec![Change::Delete(Arc::new(conversation(session)))]
}

/// A refund of `order` by `run` in the conversation `c`, with pending turns. Its id is `<run>/<order>`.
pub(crate) fn call(run: &str, order: &str, state: CallState) -> CallWrite {
    let facts = CallFacts {
        id: format!("{run}/{order}"),
        run: run.into(),
        caller: String::new(),
        server: None,
        tool: "refund".into(),
        arguments_digest: crate::digest::short(&[order]),
        once_key: None,
        read_only: false,
        state,
        at: at(0),
        approval: None,
    };
    let text =
        CallText { arguments: json!({ "order": order, "nul": "\0" }), ..CallText::default() };
    let turns = vec![Arc::new(Turn::user(order.into()))];
    CallWrite {
        record: CallRecord { facts, text: Some(text) },
        conversation: Some(access("c", forever())),
        pending: Some(PendingTurns { reply: order.into(), before: Vec::new(), turns }),
    }
}

pub(crate) fn put(call: CallWrite) -> Vec<Change> {
    vec![Change::Call(Box::new(call))]
}

/// Each call's id and the state of its run.
pub(crate) fn described<'a>(calls: impl IntoIterator<Item = &'a EarlierCall>) -> Vec<String> {
    calls.into_iter().map(|call| format!("{} {:?}", call.record.facts.id, call.run_state)).collect()
}

pub(crate) async fn history(store: &dyn Backend, session: &str) -> History {
    store.history(&conversation(session), None, forever()).await.unwrap()
}

/// The calls that have pending turns in the conversation `c`.
pub(crate) async fn pending(store: &dyn Backend) -> Vec<String> {
    described(history(store, "c").await.pending.iter().map(|(call, _)| call))
}

/// The conversation's turns, with spaces between.
pub(crate) async fn said(store: &dyn Backend, session: &str, retention: Retention) -> String {
    words(&store.history(&conversation(session), None, retention).await.unwrap().turns)
}

pub(crate) fn words(turns: &[Arc<Turn>]) -> String {
    turns.iter().map(|turn| turn.content()).collect::<Vec<_>>().join(" ")
}

pub(crate) async fn start(store: &dyn Backend, run: &str) {
    assert_eq!(store.create(new_run(run)).await, Ok(Created::Owned));
}

/// Parks an owned run on a new question, which has the run's id and expires at 100.
pub(crate) async fn wait(store: &dyn Backend, run: &str) {
    store.open_input(question(run, run, 100)).await.unwrap();
    store.park(run, awaiting(&[run])).await.unwrap();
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
