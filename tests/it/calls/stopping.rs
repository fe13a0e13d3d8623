//! The calls that are in flight when a run ends.

use callboard::StepKind;

use super::bank::receipt;
use super::desk::settle;
use super::*;

fn for_each_order(desk: &Desk, tool: &str) -> Workflow {
    let each = node("each", "SPLITTER", json!({ "itemsPath": "payload" }));
    chain([each, desk.tool_node(json!({ "tool": tool, "arguments": "payload" }))])
}

fn orders(count: u64) -> Value {
    (1..=count).map(|order| json!({ "order": order })).collect()
}

#[tokio::test]
async fn the_acts_in_flight_beside_a_failing_item_finish() {
    let desk = Desk::open().await;
    desk.bank.plan([Fate::Held, Fate::Held, Fate::Held, Fate::Declined]);
    let run = desk.start(&for_each_order(&desk, "refund"), orders(4)).await;
    let has_failed = async || {
        let steps = desk.runtime.steps(run.id()).await.unwrap();
        steps.iter().any(|step| step.kind == StepKind::Tool && step.failure.is_some())
    };
    eventually(has_failed).await;
    desk.bank.release();
    let report = settle(run).await;
    assert!(error_of(&report, RunStatus::Failure).contains("declined"));
    assert_eq!(unknown_calls(&report), [] as [Value; 0]);
    let journal = json!(desk.runtime.steps(&report.run_id).await.unwrap()).to_string();
    assert!((0..3).all(|number| journal.contains(&receipt(number))), "{journal}");
}

/// Cancels a run once the bank holds two of its calls, and gives the calls that its report lists.
async fn cut_off_by_a_cancel(desk: &Desk, flow: &Workflow, input: Value) -> Vec<Value> {
    desk.bank.plan([Fate::Held; 2]);
    let run = desk.start(flow, input).await.detach();
    desk.bank.has_had(2).await;
    let report = in_time(desk.runtime.cancel(&run)).await.unwrap();
    assert_eq!(report.status, RunStatus::Cancelled);
    assert_eq!(desk.builder().start().unwrap().report(&run).await.unwrap(), report);
    unknown_calls(&report)
}

#[tokio::test]
async fn a_cancelled_run_lists_the_acts_that_were_cut_off() {
    let desk = Desk::open().await;
    let mut listed = cut_off_by_a_cancel(&desk, &for_each_order(&desk, "refund"), orders(2)).await;
    listed.sort_by_key(Value::to_string);
    assert_eq!(listed, [refund(1), refund(2)]);
}

#[tokio::test]
async fn a_cancelled_run_lists_no_read_of_an_agent() {
    let desk = Desk::open().await;
    let input = asks([balance(1), balance(2)]);
    assert_eq!(cut_off_by_a_cancel(&desk, &desk.agent(json!({})), input).await, [] as [Value; 0]);
}

#[tokio::test]
async fn a_cancelled_run_lists_no_read_of_a_tool_node() {
    let desk = Desk::open().await;
    let each = node("each", "SPLITTER", json!({ "itemsPath": "payload" }));
    let read = json!({ "tool": "balance", "arguments": "payload", "readOnly": true });
    let flow = chain([each, desk.tool_node(read)]);
    assert_eq!(cut_off_by_a_cancel(&desk, &flow, orders(2)).await, [] as [Value; 0]);
}

#[tokio::test]
async fn a_run_that_succeeds_lists_a_lost_reply() {
    let desk = Desk::open().await;
    desk.bank.plan([Fate::Answered, Fate::Declined, Fate::Lost]);
    let input = asks([pay(1, 5), pay(2, 5), pay(3, 5)]);
    let report = desk.send(&desk.agent(json!({})), input).await;
    assert_eq!(report.status, RunStatus::Success);
    assert_eq!(json!(report)["unknownCalls"], json!([pay(3, 5)]));
}

#[tokio::test]
async fn a_run_with_no_store_lists_a_lost_reply() {
    let desk = Desk::open().await;
    desk.bank.plan([Fate::Lost]);
    let report = in_time(runtime().run(&chain([desk.tool_node(json!({}))]), pay(1, 5))).await;
    assert_eq!(unknown_calls(&report.unwrap()), [pay(1, 5)]);
}

#[tokio::test]
async fn a_killed_run_that_is_cancelled_lists_its_call() {
    let mut desk = Desk::open().await;
    let run = desk.kill_during_call(&desk.agent(json!({})), asks([pay(1, 5)])).await;
    let report = in_time(desk.runtime.cancel(&run)).await.unwrap();
    assert_eq!((report.status, unknown_calls(&report)), (RunStatus::Cancelled, vec![pay(1, 5)]));
}

#[tokio::test]
async fn a_killed_run_that_a_person_fails_lists_its_call() {
    let mut desk = Desk::open().await;
    let run = desk.kill_during_call(&desk.agent(json!({})), asks([pay(1, 5)])).await;
    let report = desk.answer(&desk.resume(&run).await, "fail").await;
    assert_eq!((report.status, unknown_calls(&report)), (RunStatus::Failure, vec![pay(1, 5)]));
}

#[tokio::test]
async fn a_call_that_only_awaited_approval_is_not_listed() {
    let desk = Desk::open().await;
    let waiting = desk.send(&desk.agent(approval_of("pay")), asks([pay(1, 5)])).await;
    let report = in_time(desk.runtime.cancel(&waiting.run_id)).await.unwrap();
    assert_eq!((report.status, unknown_calls(&report)), (RunStatus::Cancelled, vec![]));
}
