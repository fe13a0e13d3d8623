//! A call that is equal to another in its conversation.

use super::bank::receipt;
use super::desk::settle;
use super::*;

#[tokio::test]
async fn an_act_that_awaits_approval_is_not_asked_about_twice() {
    let desk = Desk::open().await;
    let flow = desk.agent(approval_of("pay"));
    let first = desk.send(&flow, asks([pay(1, 5)])).await;
    let reordered = call("pay", json!({ "amount": 5, "order": 1 }));
    for equal in [pay(1, 5), reordered] {
        let results = told(&desk.send(&flow, asks([equal])).await);
        assert!(results[0].contains("approv"), "{results:?}");
    }
    assert_eq!(desk.runtime.inputs().await.unwrap(), first.inputs);
    desk.answer(&first, "approve").await;
    assert_eq!(desk.bank.calls(), [pay(1, 5)]);
}

#[tokio::test]
async fn of_many_equal_acts_that_come_at_once_in_two_processes_one_is_asked_about() {
    let desk = Desk::open().await;
    let flow = desk.agent(approval_of("pay"));
    let runtimes = [desk.runtime.clone(), desk.builder().start().unwrap()];
    let runs = (0..8).map(async |number| {
        settle(runtimes[number % 2].start(&flow, asks([pay(1, 5)])).await.unwrap()).await
    });
    futures_util::future::join_all(runs).await;
    assert_eq!(desk.runtime.inputs().await.unwrap().len(), 1);
}

#[tokio::test]
async fn other_arguments_conversations_and_callers_get_approvals_of_their_own() {
    let desk = Desk::open().await;
    let flow = desk.agent(approval_of("pay"));
    desk.send(&flow, asks([pay(1, 5)])).await;
    desk.send(&flow, asks([pay(1, 6)])).await;
    desk.send(&flow, in_session("other", asks([pay(1, 5)]))).await;
    desk.send_as("bob", &flow, asks([pay(1, 5)])).await;
    assert_eq!(desk.runtime.inputs().await.unwrap().len(), 4);
}

#[tokio::test]
async fn an_approval_that_was_rejected_or_withdrawn_blocks_nothing() {
    let desk = Desk::open().await;
    let flow = desk.agent(approval_of("pay"));
    let first = desk.send(&flow, asks([pay(1, 5)])).await;
    desk.answer(&first, "reject").await;
    let second = desk.send(&flow, asks([pay(1, 5)])).await;
    assert_eq!(awaited(&second), pay(1, 5));
    in_time(desk.runtime.cancel(&second.run_id)).await.unwrap();
    assert_eq!(awaited(&desk.send(&flow, asks([pay(1, 5)])).await), pay(1, 5));
}

#[tokio::test]
async fn an_act_in_flight_is_not_sent_by_another_run() {
    let desk = Desk::open().await;
    let flow = desk.agent(json!({}));
    desk.bank.plan([Fate::Held]);
    let first = desk.start(&flow, asks([pay(1, 5)])).await;
    desk.bank.has_had(1).await;
    let elsewhere = desk.builder().start().unwrap();
    for runtime in [&desk.runtime, &elsewhere] {
        let second = settle(runtime.start(&flow, asks([pay(1, 5)])).await.unwrap()).await;
        assert!(!told(&second)[0].contains("receipt"));
    }
    desk.send(&flow, asks([pay(2, 5)])).await;
    desk.bank.release();
    assert!(told(&settle(first).await)[0].contains(&receipt(0)));
    assert_eq!(desk.bank.calls(), [pay(1, 5), pay(2, 5)]);
}

#[tokio::test]
async fn a_read_in_flight_is_sent_by_another_run() {
    let desk = Desk::open().await;
    let flow = desk.agent(json!({}));
    desk.bank.plan([Fate::Held]);
    let _first = desk.start(&flow, asks([balance(1)])).await;
    desk.bank.has_had(1).await;
    assert!(told(&desk.send(&flow, asks([balance(1)])).await)[0].contains(&receipt(1)));
}

#[tokio::test]
async fn an_approval_names_the_equal_call_that_was_made_earlier() {
    let desk = Desk::open().await;
    let flow = desk.agent(approval_of("pay"));
    let first = desk.send(&flow, asks([pay(1, 5)])).await;
    desk.answer(&first, "approve").await;
    let second = desk.send(&flow, asks([pay(1, 5)])).await;
    let earlier = question_of(&second).context["earlier"].as_array().unwrap();
    assert_eq!(earlier.len(), 1);
    assert_eq!(earlier[0]["runId"], first.run_id);
    assert_eq!(earlier[0]["state"], "DONE");
    assert!(!earlier[0]["at"].is_null());
    assert_ne!(question_of(&second).prompt, question_of(&first).prompt);

    let different = desk.send(&flow, asks([pay(2, 5)])).await;
    for fresh in [first, different] {
        assert_eq!(question_of(&fresh).context.get("earlier"), None);
    }
}

#[tokio::test]
async fn a_tool_node_is_in_the_conversation_that_was_loaded_on_its_path() {
    let desk = Desk::open().await;
    let load = json!({ "mode": "load", "sessionId": "${start.session}", "message": "-" });
    let flow = chain([node("load", "SESSION_MEMORY", load), desk.tool_node(approval_of("pay"))]);
    for session in ["s", "s", "other"] {
        desk.send(&flow, in_session(session, pay(1, 5))).await;
    }
    assert_eq!(desk.runtime.inputs().await.unwrap().len(), 2);
}

#[tokio::test]
async fn a_fourth_equal_act_in_a_row_with_equal_results_is_not_sent() {
    let desk = Desk::open().await;
    let notify = call("notify", json!({ "text": "Thanks" }));
    let results = told(&desk.send(&desk.agent(json!({})), asks_in_turn(vec![notify; 5])).await);
    assert_eq!(desk.bank.count(), 3);
    assert_eq!(results[..3], ["sent"; 3]);
    assert!(results[3] != "sent" && results[4] != "sent", "{results:?}");
}

#[tokio::test]
async fn a_model_may_repeat_an_unmarked_tool_a_call_whose_results_differ_and_one_not_in_a_row() {
    let desk = Desk::open().await;
    let flow = desk.agent(json!({}));
    let notify = |text: &str| call("notify", json!({ "text": text }));
    let cases = [
        ("unmarked", vec![call("ping", json!({})); 5]),
        ("results differ", vec![pay(1, 5); 5]),
        ("not in a row", Vec::from(["a", "a", "a", "b", "a"].map(notify))),
    ];
    for (case, calls) in cases {
        let before = desk.bank.count();
        desk.send(&flow, in_session(case, asks_in_turn(calls.clone()))).await;
        assert_eq!(desk.bank.calls()[before..], calls, "{case}");
    }
}
