//! Whom a conversation belongs to.

use callboard::ConversationFilter;

use super::*;

#[tokio::test]
async fn each_caller_and_the_operators_have_conversations_of_their_own() {
    let desk = Desk::open().await;
    let flow = desk.agent(json!({}));
    let heard = || ["of-ann", "of-bob", "of-staff"].map(|text| desk.last_heard().contains(text));
    desk.send_as("ann", &flow, says("of-ann")).await;
    desk.send_as("bob", &flow, says("of-bob")).await;
    desk.send(&flow, says("of-staff")).await;
    assert_eq!(heard(), [false, false, true]);
    desk.send_as("ann", &flow, says("hi")).await;
    assert_eq!(heard(), [true, false, false]);
    desk.send_as("bob", &flow, says("hi")).await;
    assert_eq!(heard(), [false, true, false]);
}

#[tokio::test]
async fn no_session_id_leads_into_another_callers_conversation() {
    let desk = Desk::open().await;
    let flow = desk.agent(json!({}));
    for joint in ["/", ":", " ", "|", "\",\""] {
        desk.send_as("a", &flow, in_session(&format!("b{joint}c"), says("private"))).await;
        desk.send_as(&format!("a{joint}b"), &flow, in_session("c", says("hi"))).await;
        assert!(!desk.last_heard().contains("private"), "{joint:?}");
        desk.send(&flow, in_session(&format!("a{joint}b{joint}c"), says("hi"))).await;
        assert!(!desk.last_heard().contains("private"), "{joint:?}");
    }
}

#[tokio::test]
async fn a_run_keeps_its_caller_when_an_operator_resumes_it_elsewhere() {
    let mut desk = Desk::open().await;
    let ask = node("ask", "ASK_INPUT", json!({ "prompt": "Go on?" }));
    let bind = json!({ "bind": { "account": "${context.caller}" } });
    let flow = chain([ask, desk.agent_node("agent", bind, json!({}))]);
    let waiting = desk.send_as("ann", &flow, asks([pay(1, 5)])).await;
    desk.restart(|builder| builder).await;
    desk.answer(&waiting, "approve").await;
    assert_eq!(desk.bank.calls()[0]["arguments"]["account"], "ann");
    assert_eq!(desk.runtime.record(&waiting.run_id).await.unwrap().caller.as_deref(), Some("ann"));
    desk.send_as("ann", &desk.agent(json!({})), says("hi")).await;
    assert!(desk.last_heard().contains("receipt"));
}

#[tokio::test]
async fn an_operators_run_has_no_caller() {
    let desk = Desk::open().await;
    let flow = desk.agent_with(json!({}), json!({ "prompt": "<${context.caller}>" }));
    let report = desk.send(&flow, says("hi")).await;
    assert!(desk.last_heard().contains("<>"));
    assert_eq!(desk.runtime.record(&report.run_id).await.unwrap().caller, None);
}

#[tokio::test]
async fn a_conversation_is_handed_over_with_its_unknown_calls() {
    let desk = Desk::open().await;
    let flow = desk.agent(json!({}));
    desk.bank.plan([Fate::Lost]);
    desk.send(&flow, says("from-before")).await;
    desk.send(&flow, asks([pay(1, 5)])).await;
    assert_eq!(desk.runtime.hand_over(ConversationFilter::session("s"), "ann").await.unwrap(), 1);

    assert_eq!(awaited(&desk.send_as("ann", &flow, asks([pay(1, 5)])).await), pay(1, 5));
    assert!(desk.last_heard().contains("from-before"));
    desk.send(&flow, says("hi")).await;
    assert!(!desk.last_heard().contains("from-before"));
}

#[tokio::test]
async fn handing_over_does_not_replace_a_conversation_that_the_caller_has() {
    let desk = Desk::open().await;
    let flow = desk.agent(json!({}));
    desk.send(&flow, says("of-staff")).await;
    desk.send_as("ann", &flow, says("of-ann")).await;
    let _ = desk.runtime.hand_over(ConversationFilter::session("s"), "ann").await;
    desk.send_as("ann", &flow, says("hi")).await;
    assert!(desk.last_heard().contains("of-ann"));
}
