//! The calls that follow one whose outcome is unknown.

use super::*;

/// A desk whose conversation `s` has lost the reply to `pay(1, 5)`.
async fn after_a_lost_reply(more: Value) -> (Desk, Workflow) {
    let desk = Desk::open().await;
    let flow = desk.agent_with(json!({}), more);
    desk.bank.plan([Fate::Lost]);
    let report = desk.send(&flow, asks([pay(1, 5)])).await;
    assert!(told(&report)[0].contains("unknown"));
    (desk, flow)
}

#[tokio::test]
async fn a_further_call_needs_approval_after_the_turn_was_trimmed() {
    let memory = json!({ "memory": { "sessionId": "s", "maxTurns": 2 } });
    let (desk, flow) = after_a_lost_reply(memory).await;
    for _ in 0..3 {
        desk.send(&flow, says("thanks")).await;
    }
    assert!(!desk.last_heard().contains("unknown"));
    for further in [pay(1, 5), pay(2, 5)] {
        assert_eq!(awaited(&desk.send(&flow, asks([further.clone()])).await), further);
    }
    assert_eq!(desk.bank.count(), 1);
}

#[tokio::test]
async fn a_further_call_needs_approval_after_the_run_was_pruned() {
    let (mut desk, flow) = after_a_lost_reply(json!({})).await;
    desk.store.execute("UPDATE runs SET ended_at = 0");
    desk.restart(|builder| builder).await;
    eventually(async || desk.runtime.runs(Default::default()).await.unwrap().is_empty()).await;
    assert_eq!(awaited(&desk.send(&flow, asks([pay(1, 5)])).await), pay(1, 5));
}

#[tokio::test]
async fn a_further_call_in_the_same_run_needs_approval_with_no_memory() {
    let desk = Desk::open().await;
    let flow = desk.agent_with(json!({}), json!({ "memory": null }));
    desk.bank.plan([Fate::Lost]);
    let waiting = desk.send(&flow, asks_in_turn([pay(1, 5), pay(2, 5)])).await;
    assert_eq!((awaited(&waiting), desk.bank.count()), (pay(2, 5), 1));
    let report = desk.answer(&waiting, "approve").await;
    assert_eq!((unknown_calls(&report), desk.bank.count()), (vec![pay(1, 5)], 2));
}

#[tokio::test]
async fn a_later_node_of_the_run_needs_approval() {
    let desk = Desk::open().await;
    let first = desk.tool_node(json!({ "failureMode": "CONTINUE" }));
    let second = merged(desk.tool_node(json!({})), json!({ "nodeId": "again" }));
    desk.bank.plan([Fate::Lost]);
    let waiting = desk.send(&chain([first, second]), pay(1, 5)).await;
    assert_eq!((awaited(&waiting), desk.bank.count()), (pay(1, 5), 1));
}

#[tokio::test]
async fn other_tools_conversations_and_callers_go_free() {
    let (desk, flow) = after_a_lost_reply(json!({})).await;
    desk.send(&flow, asks([refund(1)])).await;
    desk.send(&flow, in_session("other", asks([pay(1, 5)]))).await;
    desk.send_as("bob", &flow, asks([pay(1, 5)])).await;
    assert_eq!(desk.bank.count(), 4);
}

#[tokio::test]
async fn calls_go_free_once_a_person_has_approved_the_repeat() {
    let (desk, flow) = after_a_lost_reply(json!({})).await;
    let waiting = desk.send(&flow, asks([pay(1, 5)])).await;
    assert_eq!(question_of(&waiting).context["earlier"][0]["state"], "UNKNOWN");
    desk.answer(&waiting, "approve").await;
    desk.send(&flow, asks_in_turn([pay(2, 5), pay(1, 5)])).await;
    assert_eq!(desk.bank.calls(), [pay(1, 5), pay(1, 5), pay(2, 5), pay(1, 5)]);
}

#[tokio::test]
async fn after_a_rejection_only_the_equal_call_still_needs_approval() {
    let (desk, flow) = after_a_lost_reply(json!({})).await;
    let waiting = desk.send(&flow, asks([pay(1, 5)])).await;
    desk.answer(&waiting, "reject").await;
    let waiting = desk.send(&flow, asks_in_turn([pay(2, 5), pay(1, 5)])).await;
    assert_eq!(awaited(&waiting), pay(1, 5));
    assert_eq!(desk.bank.calls(), [pay(1, 5), pay(2, 5)]);
}

#[tokio::test]
async fn approving_a_different_call_does_not_approve_a_repeat_of_the_unknown_one() {
    let (desk, flow) = after_a_lost_reply(json!({})).await;
    let waiting = desk.send(&flow, asks([pay(2, 5)])).await;
    desk.answer(&waiting, "approve").await;
    let waiting = desk.send(&flow, asks_in_turn([pay(3, 5), pay(1, 5)])).await;
    assert_eq!(desk.bank.calls(), [pay(1, 5), pay(2, 5), pay(3, 5)]);
    assert_eq!(awaited(&waiting), pay(1, 5));
}

#[tokio::test]
async fn a_new_turn_sees_the_call_that_a_cancel_cut_off() {
    let desk = Desk::open().await;
    let flow = desk.agent(json!({}));
    desk.bank.plan([Fate::Held]);
    let run = desk.start(&flow, asks([pay(1, 5)])).await.detach();
    desk.bank.has_had(1).await;
    in_time(desk.runtime.cancel(&run)).await.unwrap();
    let waiting = desk.send(&flow, asks([pay(1, 5)])).await;
    assert!(desk.last_heard().contains("unknown"), "{}", desk.last_heard());
    assert_eq!((awaited(&waiting), desk.bank.count()), (pay(1, 5), 1));
}

#[tokio::test]
async fn a_new_turn_sees_the_call_that_a_kill_cut_off() {
    let mut desk = Desk::open().await;
    let flow = desk.agent(json!({}));
    desk.kill_during_call(&flow, asks([pay(1, 5)])).await;
    let waiting = desk.send(&flow, asks([pay(2, 5)])).await;
    assert!(desk.last_heard().contains("unknown"), "{}", desk.last_heard());
    assert_eq!((awaited(&waiting), desk.bank.count()), (pay(2, 5), 1));
}

#[tokio::test]
async fn a_call_that_a_person_says_went_through_is_no_longer_unknown() {
    let mut desk = Desk::open().await;
    let flow = desk.agent(json!({}));
    let run = desk.kill_during_call(&flow, asks([pay(1, 5)])).await;
    let waiting = desk.resume(&run).await;
    let report = desk.answer(&waiting, Answer::new("done").text("it was paid")).await;
    assert_eq!((told(&report), unknown_calls(&report)), (vec!["it was paid".into()], vec![]));
    desk.send(&flow, asks([pay(2, 5)])).await;
    assert!(!desk.last_heard().contains("unknown"), "{}", desk.last_heard());
    assert_eq!(desk.bank.calls(), [pay(1, 5), pay(2, 5)]);
}

#[tokio::test]
async fn a_result_that_only_reads_like_an_unknown_outcome_is_none() {
    let lookalike = callboard::Function::new("pay", "Pays", async |_: Value, _| {
        Err::<(), _>("outcome unknown: or so it says")
    });
    let desk = Desk::with(|builder| builder.function(lookalike)).await;
    let flow = desk.agent_with(json!({}), json!({ "servers": null, "functions": ["pay"] }));
    let report = desk.send(&flow, asks_in_turn([pay(1, 5), pay(2, 5)])).await;
    assert_eq!((told(&report).len(), unknown_calls(&report)), (2, vec![]));
}
