//! A runtime with several threads keeps the promises of one.

use std::collections::HashSet;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use callboard::{
    Budget, Context, Failure, FailureKind, Message, Node, NodeSpec, Output, RunStatus, Runtime,
    Workflow, json,
};
use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::support::*;

#[derive(Clone, Default)]
struct NoteThread(Arc<Mutex<HashSet<ThreadId>>>);

impl Node for NoteThread {
    async fn process(&self, message: &Message, _: &Context) -> Result<Vec<Output>, Failure> {
        self.0.lock().insert(thread::current().id());
        Ok(message.clone().into())
    }
}

#[tokio::test]
async fn messages_are_spread_over_every_thread() {
    let runtime = Runtime::builder().threads(3).start().unwrap();
    let seen = NoteThread::default();
    let node = runtime.spawn(seen.clone()).unwrap();
    for number in 0..200 {
        assert_eq!(*in_time(node.send(json!(number))).await.unwrap().payload, number);
    }
    assert_eq!(seen.0.lock().len(), 3);
}

#[tokio::test]
async fn a_run_that_waited_in_the_store_comes_back_to_its_thread() {
    let store = TestStore::postgres_or_memory();
    let runtime = Runtime::builder().threads(3).store(store.open()).start().unwrap();
    for _ in 0..8 {
        let seen = NoteThread::default();
        let ask = NodeSpec::new("ASK_INPUT").option("kind", "TEXT").option("prompt", "Go on?");
        let flow = Workflow::builder("test").node("before", seen.clone()).node("ask", ask);
        let flow = flow.node("after", seen.clone()).build().unwrap();
        if store.is_postgres() {
            // A store that outlasts the process cannot hold nodes that are given by value.
            runtime.prepare(&flow).unwrap();
        }
        let mut run = runtime.start(&flow, json!({})).await.unwrap();
        let waiting = in_time(run.settle()).await;
        runtime.answer(&waiting.inputs[0].id, "yes", &operator()).await.unwrap();
        assert_eq!(in_time(run.finish()).await.status, RunStatus::Success);
        assert_eq!(seen.0.lock().len(), 1);
    }
}

#[tokio::test]
async fn concurrency_and_budgets_hold_across_threads() {
    let runtime = Runtime::builder().threads(4).start().unwrap();
    let model = MockModel::echo().await;
    let node = model.node().concurrency(4).budget(Budget::new().max_calls(50));
    let node = runtime.spawn(node).unwrap();
    model.hold();
    let release = async {
        eventually(async || model.in_flight() == 4).await;
        model.release();
    };
    let sends = join_all((0..200).map(|_| node.send(json!({ "message": "hi" }))));
    let (replies, ()) = in_time(async { tokio::join!(sends, release) }).await;
    let refused = |reply: &&Result<_, Failure>| {
        reply.as_ref().is_err_and(|e| e.kind() == FailureKind::BudgetSpent)
    };
    assert_eq!((model.calls(), model.most_in_flight()), (50, 4));
    assert_eq!(replies.iter().filter(refused).count(), 150);
}

/// Answers come while the runs are leaving memory, on other threads than the ones that they wake.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn approvals_that_race_with_parking_run_each_tool_once() {
    const RUNS: usize = 200;
    let tools = ToolServer::start().await;
    let store = TestStore::postgres_or_memory();
    let runtime = Runtime::builder().threads(3).store(store.open()).start().unwrap();
    let config = tools.config("echo", json!({ "requireApproval": ["echo"] }));
    let flow = workflow(json!({ "nodeId": "act", "type": "MCP_TOOL_CALL", "config": config }));
    let mut questions = runtime.subscribe_inputs();
    let answering = runtime.clone();
    tokio::spawn(async move {
        while let Ok(question) = questions.next().await {
            let _ = answering.answer(&question.id, "approve", &operator()).await;
        }
    });
    let runs = (0..RUNS).map(|number| runtime.run(&flow, json!({ "text": number.to_string() })));
    for report in in_time(join_all(runs)).await {
        assert_eq!(report.unwrap().status, RunStatus::Success);
    }
    let sent: HashSet<_> = tools.calls().iter().map(|call| call.arguments.to_string()).collect();
    assert_eq!((tools.calls().len(), sent.len()), (RUNS, RUNS));
    in_time(runtime.shutdown()).await;
    assert_eq!(runtime.stats().await, Default::default());
}
