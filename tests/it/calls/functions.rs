//! A Rust function that returned an error.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use callboard::{Function, FunctionError};

use super::*;

/// Has a model make `calls` of a function `pay` that always fails. Gives how many of them ran.
async fn calling<E: Display + 'static>(
    error: fn() -> E,
    mark: fn(Function) -> Function,
    calls: [Value; 2],
) -> (RunReport, usize) {
    let count = Arc::new(AtomicUsize::new(0));
    let counter = count.clone();
    let function = Function::new("pay", "Pays", move |_: Value, _| {
        counter.fetch_add(1, SeqCst);
        async move { Err::<(), _>(error()) }
    });
    let desk = Desk::with(|builder| builder.function(mark(function))).await;
    let flow = desk.agent_with(json!({}), json!({ "servers": null, "functions": ["pay"] }));
    let report = desk.send(&flow, asks_in_turn(calls)).await;
    (report, count.load(SeqCst))
}

#[tokio::test]
async fn an_equal_call_after_an_error_needs_approval() {
    let (report, ran) = calling(|| "the bank timed out", |it| it, [pay(1, 5), pay(1, 5)]).await;
    assert_eq!((awaited(&report), ran), (pay(1, 5), 1));
}

#[tokio::test]
async fn a_different_call_after_an_error_goes_free() {
    let (report, ran) = calling(|| "no such order", |it| it, [pay(1, 5), pay(2, 5)]).await;
    assert_eq!((told(&report).len(), ran), (2, 2));
}

#[tokio::test]
async fn an_equal_call_goes_free_if_nothing_happened() {
    let error = || FunctionError::nothing_happened("the bank is closed");
    let (report, ran) = calling(error, |it| it, [pay(1, 5), pay(1, 5)]).await;
    assert!(told(&report)[1].contains("the bank is closed"));
    assert_eq!((unknown_calls(&report), ran), (vec![], 2));
}

#[tokio::test]
async fn an_equal_call_goes_free_if_the_function_reads_or_is_idempotent() {
    for mark in [Function::read_only, Function::idempotent] {
        let (report, ran) = calling(|| "the bank timed out", mark, [pay(1, 5), pay(1, 5)]).await;
        assert_eq!((told(&report).len(), ran), (2, 2));
    }
}

#[tokio::test]
async fn any_further_call_needs_approval_if_the_outcome_is_unknown() {
    let error = || FunctionError::outcome_unknown("the bank timed out");
    let (report, ran) = calling(error, |it| it, [pay(1, 5), pay(2, 5)]).await;
    assert_eq!((awaited(&report), ran), (pay(2, 5), 1));
}

#[tokio::test]
async fn the_report_lists_a_call_whose_outcome_the_function_does_not_know() {
    let error = || FunctionError::outcome_unknown("the bank timed out");
    let (report, _) = calling(error, |it| it, [pay(1, 5), call("no_such_tool", json!({}))]).await;
    assert_eq!((report.status, unknown_calls(&report)), (RunStatus::Success, vec![pay(1, 5)]));
}
