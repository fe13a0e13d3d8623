//! The Rust API keeps its promises when it is used in ordinary ways.

#[cfg(all(unix, feature = "sqlite"))]
mod axum_example;
mod builders;
mod handles;
mod own_models;
mod own_nodes;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use callboard::*;

use crate::support::*;

fn only(node: impl Into<NodeSpec>) -> Workflow {
    Workflow::builder("test").node("it", node).build().unwrap()
}

fn says(message: &str) -> Value {
    json!({ "message": message })
}

fn agent_of(model: &MockModel) -> Agent {
    Agent::new(Provider::OpenAi, "m").base_url(&model.url).prompt("${payload.message}")
}

/// A function `pay`, and how often it has run.
fn counted_pay() -> (Function, Arc<AtomicUsize>) {
    let count = Arc::new(AtomicUsize::new(0));
    let counter = count.clone();
    let pay = Function::new("pay", "Pays", move |_: Value, _| {
        counter.fetch_add(1, SeqCst);
        async { Ok::<_, FunctionError>("paid") }
    });
    (pay, count)
}

async fn approve(runtime: &Runtime, waiting: &RunReport) -> RunReport {
    let run = runtime.answer(&waiting.inputs[0].id, "approve", &operator()).await.unwrap();
    in_time(run.unwrap().settle()).await
}

#[track_caller]
fn assert_says(error: impl ToString, expected: &str) {
    let error = error.to_string();
    assert!(error.contains(expected), "{error}");
}
