//! Deleting a conversation, and forgetting it with its runs.

use callboard::ConversationFilter;

use super::desk::settle;
use super::*;

const PRIVATE: &str = "acct-5521";

fn private_payment(order: u64) -> Value {
    asks([call("pay", json!({ "order": order, "account": PRIVATE }))])
}

fn delete() -> Workflow {
    chain([node("delete", "SESSION_MEMORY", json!({ "mode": "delete", "sessionId": "s" }))])
}

async fn remembers(desk: &Desk, text: &str) -> bool {
    desk.send(&desk.agent(json!({})), says("hello")).await;
    desk.last_heard().contains(text)
}

#[tokio::test]
async fn delete_holds_for_a_turn_that_waits_for_approval() {
    for decision in ["approve", "reject"] {
        let desk = Desk::open().await;
        let waiting = desk.send(&desk.agent(approval_of("pay")), private_payment(1)).await;
        desk.send(&delete(), json!({})).await;
        assert!(!remembers(&desk, PRIVATE).await);
        assert_eq!(desk.answer(&waiting, decision).await.status, RunStatus::Success);
        assert!(!remembers(&desk, PRIVATE).await, "{decision}");
        assert!(desk.runtime.record(&waiting.run_id).await.is_ok());
    }
}

#[tokio::test]
async fn delete_holds_for_a_first_turn_that_waits_for_the_model() {
    let desk = Desk::open().await;
    let load = json!({ "mode": "load", "sessionId": "s", "message": "${payload.message}" });
    let by_hand = chain([
        node("load", "SESSION_MEMORY", load),
        node("reply", "LLM_CALL", desk.model.config(json!({}))),
        node("keep", "SESSION_MEMORY", json!({ "mode": "append" })),
    ]);
    for flow in [desk.agent(json!({})), by_hand] {
        desk.model.hold();
        let run = desk.start(&flow, says(PRIVATE)).await;
        eventually(async || desk.model.in_flight() == 1).await;
        desk.send(&delete(), json!({})).await;
        desk.model.release();
        assert_eq!(settle(run).await.status, RunStatus::Success);
        assert!(!remembers(&desk, PRIVATE).await);
    }
}

#[tokio::test]
async fn a_new_conversation_can_take_the_id_of_a_deleted_one() {
    let desk = Desk::open().await;
    desk.send(&desk.agent(json!({})), says("before")).await;
    desk.send(&delete(), json!({})).await;
    desk.send(&desk.agent(json!({})), says("afterwards")).await;
    assert!(remembers(&desk, "afterwards").await);
    assert!(!remembers(&desk, "before").await);
}

#[tokio::test]
async fn a_caller_deletes_only_their_own_conversation() {
    let desk = Desk::open().await;
    desk.send(&desk.agent(json!({})), says(PRIVATE)).await;
    desk.send_as("bob", &delete(), json!({})).await;
    assert!(remembers(&desk, PRIVATE).await);
}

#[tokio::test]
async fn forget_cancels_what_is_unfinished_and_leaves_no_text() {
    let desk = Desk::open().await;
    let flow = desk.agent(approval_of("pay"));
    desk.send(&flow, in_session("other", says("to-be-kept"))).await;
    desk.send(&flow, says(&format!("{} {PRIVATE}", "long ".repeat(4000)))).await;
    desk.bank.plan([Fate::Answered, Fate::Lost]);
    for order in [1, 2] {
        let waiting = desk.send(&flow, private_payment(order)).await;
        desk.answer(&waiting, Answer::new("approve").text(PRIVATE)).await;
    }
    let waiting = desk.send(&flow, private_payment(3)).await;
    assert!(desk.store.holds(PRIVATE));

    let gone = in_time(desk.runtime.forget(ConversationFilter::session("s"))).await.unwrap();
    assert_eq!((gone.conversations, gone.runs, gone.cancelled), (1, 4, 1));
    eventually(async || !desk.store.holds(PRIVATE)).await;
    assert!(desk.store.holds("to-be-kept"));
    assert!(desk.runtime.answer(&question_of(&waiting).id, "approve", &operator()).await.is_err());
    assert!(!remembers(&desk, PRIVATE).await);
}

#[tokio::test]
async fn forget_leaves_no_text_of_a_run_that_another_process_is_driving() {
    let desk = Desk::open().await;
    desk.bank.plan([Fate::Held]);
    let run = desk.start(&desk.agent(json!({})), private_payment(1)).await;
    desk.bank.has_had(1).await;
    let elsewhere = desk.builder().start().unwrap();
    let gone = in_time(elsewhere.forget(ConversationFilter::session("s"))).await.unwrap();
    desk.bank.release();
    assert_eq!((gone.cancelled, settle(run).await.status), (1, RunStatus::Cancelled));
    in_time(desk.runtime.idle()).await;
    eventually(async || !desk.store.holds(PRIVATE)).await;
}

#[tokio::test]
async fn forget_reaches_the_runs_of_a_conversation_that_was_deleted() {
    let desk = Desk::open().await;
    desk.send(&desk.agent(json!({})), private_payment(1)).await;
    desk.send(&delete(), json!({})).await;
    assert!(desk.store.holds(PRIVATE));
    desk.runtime.forget(ConversationFilter::session("s")).await.unwrap();
    eventually(async || !desk.store.holds(PRIVATE)).await;
}

#[tokio::test]
async fn forget_takes_only_the_named_callers_and_workflows_conversation() {
    let desk = Desk::open().await;
    let flow = desk.agent(json!({}));
    let agent = desk.agent_node("agent", json!({}), json!({}));
    let other = workflow(json!({ "workflowId": "other", "nodes": [agent] }));
    desk.send_as("ann", &flow, says("ann-at-desk")).await;
    desk.send_as("ann", &other, says("ann-at-other")).await;
    desk.send_as("bob", &flow, says("bob-at-desk")).await;
    desk.send(&flow, says("staff-at-desk")).await;
    let filter = ConversationFilter::session("s").caller("ann").workflow("desk");
    let gone = desk.runtime.forget(filter).await.unwrap();
    assert_eq!((gone.conversations, gone.runs, gone.cancelled), (1, 1, 0));
    eventually(async || !desk.store.holds("ann-at-desk")).await;
    assert!(
        ["ann-at-other", "bob-at-desk", "staff-at-desk"].iter().all(|text| desk.store.holds(text))
    );
}

#[tokio::test]
async fn forget_fails_if_nothing_matches() {
    let desk = Desk::open().await;
    desk.send_as("ann", &desk.agent(json!({})), says("hi")).await;
    let of_ann = |session| ConversationFilter::session(session).caller("ann");
    for filter in
        [of_ann("t"), of_ann("%"), of_ann("s").workflow("other"), of_ann("s").caller("bob")]
    {
        let result = desk.runtime.forget(filter).await;
        assert!(matches!(result, Err(Error::UnknownConversation)), "{result:?}");
    }
    assert_eq!(desk.runtime.forget(of_ann("s")).await.unwrap().conversations, 1);
    assert!(desk.runtime.forget(of_ann("s")).await.is_err());
}
