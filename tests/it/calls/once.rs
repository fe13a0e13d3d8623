//! `once`: one call for each key, across runs, conversations and processes.

use callboard::{ConversationFilter, Script};

use super::bank::receipt;
use super::desk::settle;
use super::*;

fn once(more: Value) -> Value {
    merged(json!({ "once": { "pay": ["order"] } }), more)
}

#[tokio::test]
async fn later_calls_with_the_key_get_the_result_and_a_note() {
    for is_on_the_server in [true, false] {
        let mut desk = Desk::open().await;
        let flow = match is_on_the_server {
            true => desk.agent(once(json!({}))),
            false => desk.agent_with(json!({}), once(json!({}))),
        };
        let first = told(&desk.send(&flow, asks([pay(1, 5)])).await);
        desk.restart(|builder| builder).await;
        let later = told(&desk.send(&flow, in_session("t", asks([pay(1, 9), pay(2, 5)]))).await);
        assert!(later[0].contains(&first[0]) && later[0] != first[0], "{later:?}");
        assert_eq!(desk.bank.calls(), [pay(1, 5), pay(2, 5)]);
    }
}

#[tokio::test]
async fn a_tool_node_makes_one_call_for_a_key() {
    let desk = Desk::open().await;
    let flow = chain([desk.tool_node(once(json!({})))]);
    desk.send(&flow, pay(1, 5)).await;
    let second = desk.send(&flow, pay(1, 9)).await;
    assert!(second.output().unwrap()["text"].as_str().unwrap().contains(&receipt(0)));
    assert_eq!(desk.bank.count(), 1);
}

#[tokio::test]
async fn another_workflow_server_or_bind_has_keys_of_its_own() {
    let desk = Desk::open().await;
    let bound = once(json!({ "bind": { "account": "${start.session}" } }));
    let agent = desk.agent_node("agent", bound.clone(), json!({}));
    let other_workflow = workflow(json!({ "workflowId": "other", "nodes": [agent] }));
    let other_server = desk.agent(merged(bound.clone(), json!({ "url": desk.bank.urls[1] })));
    let flow = desk.agent(bound);
    for (flow, session) in
        [(&flow, "s"), (&flow, "t"), (&other_workflow, "s"), (&other_server, "s")]
    {
        let before = desk.bank.count();
        desk.send(flow, in_session(session, asks_in_turn([pay(1, 5), pay(1, 6)]))).await;
        assert_eq!(desk.bank.count(), before + 1);
    }
}

#[tokio::test]
async fn a_person_decides_when_a_header_may_select_another_tenant() {
    let desk = Desk::open().await;
    let flow = desk.agent(once(json!({ "headers": { "X-Tenant": "${start.session}" } })));
    let pay_for = async |tenant| desk.send(&flow, in_session(tenant, asks([pay(1, 5)]))).await;
    pay_for("first").await;
    for (number, tenant) in [(1, "second"), (2, "third")] {
        let waiting = pay_for(tenant).await;
        assert!(question_of(&waiting).prompt.contains("other headers"));
        assert!(told(&desk.answer(&waiting, "approve").await)[0].contains(&receipt(number)));
    }
    assert!(told(&pay_for("second").await)[0].contains(&receipt(1)));
    assert_eq!(desk.bank.count(), 3);
}

#[tokio::test]
async fn an_approval_that_another_tenants_call_has_overtaken_says_so() {
    let desk = Desk::open().await;
    let headers = json!({ "X-Tenant": "${start.session}" });
    let flow = desk.agent(once(json!({ "headers": headers, "requireApproval": ["pay"] })));
    let first = desk.send(&flow, in_session("first", asks([pay(1, 5)]))).await;
    let second = desk.send(&flow, in_session("second", asks([pay(1, 5)]))).await;
    desk.answer(&first, "approve").await;
    assert!(told(&desk.answer(&second, "approve").await)[0].contains("other headers"));
    assert_eq!(desk.bank.count(), 1);
}

#[tokio::test]
async fn a_result_that_was_not_fetched_is_marked_as_reused() {
    let desk = Desk::open().await;
    let flow = chain([desk.tool_node(once(json!({})))]);
    let mut marks = Vec::new();
    for _ in 0..2 {
        let mut run = desk.start(&flow, pay(1, 5)).await;
        while let Some(event) = in_time(run.next()).await {
            if let callboard::Event::ToolResult { reused, .. } = event {
                marks.push(reused);
            }
        }
    }
    assert_eq!(marks, [false, true]);
}

#[tokio::test]
async fn the_others_wait_while_it_is_in_flight_in_any_process() {
    let desk = Desk::open().await;
    let flow = desk.agent(once(json!({})));
    let runtimes = [desk.runtime.clone(), desk.builder().start().unwrap()];
    desk.bank.plan([Fate::Held]);
    let mut runs = Vec::new();
    for number in 0..6 {
        let input = in_session(&number.to_string(), asks([pay(1, 5)]));
        runs.push(runtimes[number % 2].start(&flow, input).await.unwrap());
    }
    eventually(async || desk.model.calls() >= 6 && desk.bank.count() > 0).await;
    desk.bank.release();
    for run in runs {
        assert!(told(&settle(run).await)[0].contains(&receipt(0)));
    }
    assert_eq!(desk.bank.count(), 1);
}

#[tokio::test]
async fn another_caller_gets_the_note_alone() {
    let desk = Desk::open().await;
    let flow = desk.agent(once(json!({})));
    desk.send_as("ann", &flow, asks([pay(1, 5)])).await;
    let results = told(&desk.send_as("bob", &flow, asks([pay(1, 5)])).await);
    assert!(!results[0].is_empty() && !results[0].contains("receipt"), "{results:?}");
    assert_eq!(desk.bank.count(), 1);
}

#[tokio::test]
async fn a_call_that_failed_does_not_count() {
    let desk = Desk::open().await;
    desk.bank.plan([Fate::Declined]);
    desk.send(&desk.agent(once(json!({}))), asks_in_turn(vec![pay(1, 5); 3])).await;
    assert_eq!(desk.bank.count(), 2);
}

#[tokio::test]
async fn a_call_that_was_rejected_does_not_count() {
    let desk = Desk::open().await;
    let flow = desk.agent(once(approval_of("pay")));
    for decision in ["reject", "approve"] {
        let waiting = desk.send(&flow, asks([pay(1, 5)])).await;
        desk.answer(&waiting, decision).await;
    }
    assert!(told(&desk.send(&flow, asks([pay(1, 5)])).await)[0].contains(&receipt(0)));
    assert_eq!(desk.bank.count(), 1);
}

#[tokio::test]
async fn a_call_that_awaits_approval_holds_no_key_and_two_approvals_pay_once() {
    let desk = Desk::open().await;
    let flow = desk.agent(once(approval_of("pay")));
    let first = desk.send(&flow, asks([pay(1, 5)])).await;
    let second = desk.send(&flow, in_session("t", asks([pay(1, 6)]))).await;
    desk.answer(&second, "approve").await;
    assert!(told(&desk.answer(&first, "approve").await)[0].contains(&receipt(0)));
    assert_eq!(desk.bank.calls(), [pay(1, 6)]);
}

#[tokio::test]
async fn a_person_decides_if_its_outcome_is_unknown() {
    let desk = Desk::open().await;
    let flow = desk.agent(once(json!({})));
    desk.bank.plan([Fate::Lost]);
    desk.send(&flow, asks([pay(1, 5)])).await;
    for (session, decision, sent) in [("t", "reject", 1), ("u", "approve", 2)] {
        let waiting = desk.send(&flow, in_session(session, asks([pay(1, 5)]))).await;
        desk.answer(&waiting, decision).await;
        assert_eq!(desk.bank.count(), sent);
    }
    let last = desk.send(&flow, in_session("v", asks([pay(1, 5)]))).await;
    assert!(told(&last)[0].contains(&receipt(1)));
}

#[tokio::test]
async fn an_approval_whose_call_is_not_sent_lets_no_other_call_repeat_the_unknown_one() {
    let desk = Desk::open().await;
    let flow = desk.agent(once(json!({})));
    desk.bank.plan([Fate::Lost; 2]);
    desk.send(&flow, asks([pay(1, 5)])).await;
    let waiting = desk.send(&flow, in_session("t", asks([pay(1, 5)]))).await;
    desk.send(&flow, in_session("t", asks([pay(2, 5)]))).await;
    desk.answer(&waiting, "approve").await;
    desk.send(&flow, in_session("u", asks([pay(1, 900)]))).await;
    assert!(!desk.bank.calls().contains(&pay(1, 900)), "{:?}", desk.bank.calls());
}

#[tokio::test]
async fn a_person_decides_if_its_process_was_killed() {
    let mut desk = Desk::open().await;
    let flow = desk.agent(once(json!({})));
    desk.kill_during_call(&flow, asks([pay(1, 5)])).await;
    let waiting = desk.send(&flow, in_session("t", asks([pay(1, 5)]))).await;
    assert_eq!((subject_of(question_of(&waiting)), desk.bank.count()), (pay(1, 5), 1));
}

#[tokio::test]
async fn a_corrected_call_takes_the_key_of_what_was_sent() {
    let desk = Desk::open().await;
    let rule = json!({ "tool": "pay", "when": "arguments.amount > 20", "editable": ["order"] });
    let flow = desk.agent(once(approval_of(rule)));
    let waiting = desk.send(&flow, asks([pay(1, 50)])).await;
    desk.answer(&waiting, Answer::new("approve").arguments(json!({ "order": 2 }))).await;
    desk.send(&flow, asks([pay(2, 5), pay(1, 5)])).await;
    assert_eq!(desk.bank.calls(), [pay(2, 50), pay(1, 5)]);
}

#[tokio::test]
async fn a_key_outlasts_its_run() {
    let mut desk = Desk::open().await;
    let flow = desk.agent(once(json!({})));
    desk.send(&flow, asks([pay(1, 5)])).await;
    desk.store.execute("UPDATE runs SET ended_at = 0");
    desk.restart(|builder| builder).await;
    eventually(async || desk.runtime.runs(Default::default()).await.unwrap().is_empty()).await;
    let later = desk.send(&flow, in_session("t", asks([pay(1, 5)]))).await;
    assert_eq!((told(&later).len(), desk.bank.count()), (1, 1));
}

#[tokio::test]
async fn a_key_outlasts_forget_as_a_digest() {
    let desk = Desk::open().await;
    let flow = desk.agent(json!({ "once": { "pay": ["account"] } }));
    let input = asks([call("pay", json!({ "account": "acct-5521" }))]);
    desk.send(&flow, input.clone()).await;
    desk.runtime.forget(ConversationFilter::session("s")).await.unwrap();
    eventually(async || !desk.store.holds("acct-5521") && !desk.store.holds("receipt 0")).await;
    assert!(!told(&desk.send(&flow, input).await)[0].contains("receipt"));
    assert_eq!(desk.bank.count(), 1);
}

#[tokio::test]
async fn a_script_neither_takes_a_key_nor_is_stopped_by_one() {
    let desk = Desk::open().await;
    let flow = desk.agent(once(json!({})));
    let replies = json!({ "agent": [{ "toolCalls": [pay(1, 5)] }, "Paid."] });
    let script = json!({ "replies": replies, "tools": { "pay": "as scripted" } });
    let scripted = desk.builder().script(Script::from_json(script).unwrap()).start().unwrap();
    for session in ["before", "after"] {
        let report = in_time(scripted.run(&flow, in_session(session, says("pay")))).await.unwrap();
        assert_eq!(report.output().unwrap()["toolCalls"][0]["text"], "as scripted", "{session}");
        desk.send(&flow, asks([pay(1, 5)])).await;
        assert_eq!(desk.bank.count(), 1, "{session}");
    }
}

#[tokio::test]
async fn an_unknown_call_keeps_its_key_when_its_run_is_failed_under_another_address() {
    let mut desk = Desk::open().await;
    let flow = desk.agent(once(json!({ "url": "decrypted:bank" })));
    desk.deploy_at(0).await;
    desk.bank.plan([Fate::Held]);
    let run = desk.start(&flow, asks([pay(1, 5)])).await.detach();
    desk.bank.has_had(1).await;
    desk.deploy_at(1).await;
    desk.answer(&desk.resume(&run).await, "fail").await;
    desk.deploy_at(0).await;
    let later = desk.send(&flow, in_session("t", asks([pay(1, 5)]))).await;
    assert_eq!((desk.bank.count(), later.status), (1, RunStatus::Waiting));
}
