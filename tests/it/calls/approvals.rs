//! Which calls wait for a person, who that is, and what their approval holds for.

use std::time::Duration;

use callboard::Responder;

use super::desk::settle;
use super::*;

/// Holds `rules` to asking about each of `gated` and none of `free`, wherever they can be written.
async fn assert_gates(rules: Value, gated: &[Value], free: &[Value]) {
    let desk = Desk::open().await;
    let option = json!({ "requireApproval": rules });
    let places = [
        ("server", desk.agent(option.clone())),
        ("agent", desk.agent_with(json!({}), option.clone())),
        ("node", chain([desk.tool_node(option)])),
    ];
    for (place, flow) in places {
        for call in gated.iter().chain(free) {
            let before = desk.bank.count();
            let input = in_session(place, merged(asks([call.clone()]), call.clone()));
            let report = desk.send(&flow, input).await;
            let expected = if gated.contains(call) { (1, 0) } else { (0, 1) };
            let found = (report.inputs.len(), desk.bank.count() - before);
            assert_eq!(found, expected, "{call} at the {place}: {report:?}");
        }
    }
}

#[tokio::test]
async fn a_rule_asks_when_its_condition_holds() {
    let rules = json!([{ "tool": "pay", "when": "arguments.amount >= 20" }]);
    assert_gates(rules, &[pay(1, 20)], &[pay(1, 19), refund(1)]).await;
}

#[tokio::test]
async fn a_condition_that_cannot_be_evaluated_asks() {
    let rules = json!([{ "tool": "pay", "when": "arguments.amount >= 20" }]);
    assert_gates(rules, &[call("pay", json!({ "order": 1 }))], &[]).await;
}

#[tokio::test]
async fn a_condition_that_gives_no_truth_value_asks() {
    assert_gates(json!([{ "tool": "pay", "when": "arguments.amount" }]), &[pay(1, 5)], &[]).await;
}

#[tokio::test]
async fn is_under_resolves_dots_and_compares_whole_names() {
    let rules = json!([{ "tool": "write", "when": "!arguments.path.isUnder('/srv/summaries')" }]);
    let write = |path| call("write", json!({ "path": path }));
    let outside = ["/srv/summaries/../keys", "/srv/summaries-old/a", "/srv", "summaries/a", ""];
    let inside = ["/srv/summaries/a", "/srv/summaries/b/../c", "/srv/./summaries//d"];
    assert_gates(rules, &outside.map(write), &inside.map(write)).await;
}

#[tokio::test]
async fn a_rule_can_ask_about_every_tool_that_acts() {
    let rules = json!([{ "tool": "*", "when": "!readOnly" }]);
    assert_gates(rules, &[pay(1, 5), refund(1)], &[balance(1)]).await;
}

#[tokio::test]
async fn any_entry_that_matches_asks() {
    let rules = json!([
        { "tool": "pay", "when": "arguments.amount >= 20" },
        { "tool": "pay", "when": "arguments.order == 13" },
        "refund",
    ]);
    assert_gates(rules, &[pay(1, 20), pay(13, 5), refund(1)], &[pay(1, 5)]).await;
}

#[tokio::test]
async fn the_first_entry_that_matches_gives_editable_and_audience() {
    let desk = Desk::open().await;
    let flow = desk.agent(json!({ "requireApproval": [
        { "tool": "pay", "when": "arguments.amount >= 100", "audience": ["role:manager"] },
        { "tool": "pay", "editable": ["amount"] },
    ] }));
    let large = desk.send(&flow, asks([pay(1, 100)])).await;
    assert_eq!(question_of(&large).audience, ["role:manager"]);
    assert_eq!(question_of(&large).context.get("editable"), None);
    let small = desk.send(&flow, asks([pay(2, 5)])).await;
    assert!(question_of(&small).audience.is_empty());
    assert_eq!(question_of(&small).context["editable"], json!(["amount"]));
}

#[tokio::test]
async fn only_the_audience_may_answer() {
    let desk = Desk::open().await;
    let flow = desk.agent(approval_of(json!({ "tool": "pay", "audience": ["role:manager"] })));
    let waiting = desk.send(&flow, asks([pay(1, 5)])).await;
    let id = &question_of(&waiting).id;
    let refused = desk.runtime.answer(id, "approve", &operator()).await;
    assert!(matches!(refused, Err(Error::Answer(AnswerError::NotAllowed { .. }))), "{refused:?}");
    let run = desk.runtime.answer(id, "approve", &Responder::new("meg").role("manager")).await;
    settle(run.unwrap().unwrap()).await;
    assert_eq!(desk.bank.calls(), [pay(1, 5)]);
}

#[tokio::test]
async fn an_approval_shows_its_server() {
    let desk = Desk::open().await;
    let waiting = desk.send(&desk.agent(approval_of("pay")), asks([pay(1, 5)])).await;
    let question = question_of(&waiting);
    assert_eq!(question.context["server"]["name"], "bank");
    let host = question.context["server"]["host"].as_str().unwrap();
    assert_eq!(format!("http://{host}/mcp"), desk.bank.urls[0]);
}

#[tokio::test]
async fn a_run_pauses_at_another_server_than_the_approved_one_and_goes_on_at_that_one() {
    for is_agent in [true, false] {
        let mut desk = Desk::open().await;
        let options = merged(approval_of("pay"), json!({ "url": "decrypted:bank" }));
        let flow = if is_agent { desk.agent(options) } else { chain([desk.tool_node(options)]) };
        desk.deploy_at(0).await;
        let waiting = desk.send(&flow, merged(asks([pay(1, 5)]), pay(1, 5))).await;

        desk.deploy_at(1).await;
        let paused = desk.answer(&waiting, "approve").await;
        assert!(error_of(&paused, RunStatus::Paused).contains("server"), "{paused:?}");
        assert_eq!(desk.runtime.report(&paused.run_id).await.unwrap(), paused);
        assert_eq!(desk.resume(&paused.run_id).await.status, RunStatus::Paused);
        assert_eq!(desk.bank.count(), 0);

        desk.deploy_at(0).await;
        assert_eq!(desk.resume(&paused.run_id).await.status, RunStatus::Success);
        assert_eq!(Vec::from_iter(desk.bank.log().iter().map(|arrival| arrival.address)), [0]);
    }
}

#[tokio::test]
async fn a_paused_run_can_be_cancelled() {
    let mut desk = Desk::open().await;
    let flow = desk.agent(merged(approval_of("pay"), json!({ "url": "decrypted:bank" })));
    desk.deploy_at(0).await;
    let waiting = desk.send(&flow, asks([pay(1, 5)])).await;
    desk.deploy_at(1).await;
    assert_eq!(desk.answer(&waiting, "approve").await.status, RunStatus::Paused);
    let report = in_time(desk.runtime.cancel(&waiting.run_id)).await.unwrap();
    assert_eq!((report.status, desk.bank.count()), (RunStatus::Cancelled, 0));
}

#[tokio::test]
async fn an_approval_outlasts_a_new_token() {
    let mut desk = Desk::with(|builder| builder.secret("token", "the-first-token")).await;
    let flow = desk.agent(merged(approval_of("pay"), json!({ "authToken": "decrypted:token" })));
    let waiting = desk.send(&flow, asks([pay(1, 5)])).await;
    desk.restart(|builder| builder.secret("token", "the-second-token")).await;
    let report = desk.answer(&waiting, "approve").await;
    assert_eq!((report.status, desk.bank.count()), (RunStatus::Success, 1));
}

#[tokio::test]
async fn an_agents_approval_waits_seven_days() {
    let desk = Desk::open().await;
    let waiting = desk.send(&desk.agent(approval_of("pay")), asks([pay(1, 5)])).await;
    let question = question_of(&waiting);
    let time_to_answer = question.expires_at.since(question.created_at);
    assert_eq!(time_to_answer, Duration::from_secs(7 * 24 * 3600));
}

#[tokio::test]
async fn an_agents_approval_that_expires_fails_the_run_and_blocks_no_later_one() {
    let desk = Desk::open().await;
    let hasty = desk.agent(merged(approval_of("pay"), json!({ "approvalTimeoutSeconds": 1 })));
    let report = in_time(desk.runtime.run(&hasty, asks([pay(1, 5)]))).await.unwrap();
    assert!(error_of(&report, RunStatus::Failure).contains("approval"), "{report:?}");
    assert_eq!((desk.model.calls(), desk.bank.count()), (1, 0));
    let waiting = desk.send(&desk.agent(approval_of("pay")), asks([pay(1, 5)])).await;
    assert_eq!(awaited(&waiting), pay(1, 5));
}

#[tokio::test]
async fn rules_can_be_given_in_rust() {
    let desk = Desk::open().await;
    let rule = callboard::Approval::of("pay").when("arguments.amount > 9").editable(["amount"]);
    let call = callboard::McpToolCall::new(&desk.bank.urls[0], "pay")
        .approval(rule.audience(["role:lead"]))
        .require_approval(["refund"])
        .once("pay", ["order"]);
    let flow = Workflow::builder("rust").node("tool", call).build().unwrap();
    for _ in 0..2 {
        desk.send(&flow, json!({ "order": 1, "amount": 5 })).await;
    }
    let waiting = desk.send(&flow, json!({ "order": 2, "amount": 50 })).await;
    let question = question_of(&waiting);
    assert_eq!((&question.audience[..], desk.bank.count()), (&["role:lead".to_owned()][..], 1));
    assert_eq!(question.context["editable"], json!(["amount"]));
}
