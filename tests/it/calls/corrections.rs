//! An approval that changes the call's arguments.

use callboard::{Responder, Settings};

use super::*;

fn editable(names: &[&str]) -> Value {
    approval_of(json!({ "tool": "pay", "editable": names }))
}

fn corrected(arguments: Value) -> Answer {
    Answer::new("approve").arguments(arguments)
}

async fn assert_refused(desk: &Desk, waiting: &RunReport, answer: Answer) {
    let clerk = Responder::new("carl").role("clerk");
    let result = desk.runtime.answer(&question_of(waiting).id, answer.clone(), &clerk).await;
    let is_refused = matches!(result, Err(Error::Answer(AnswerError::Invalid(_))));
    assert!(is_refused, "{answer:?} gave {result:?}");
    assert_eq!(desk.runtime.inputs().await.unwrap(), waiting.inputs);
    assert_eq!(desk.bank.count(), 0);
}

#[tokio::test]
async fn a_correction_is_sent_journaled_and_told_to_the_model() {
    let mut desk = Desk::open().await;
    let flow = desk.agent(approval_of(json!({ "tool": "notify", "editable": ["text"] })));
    let notify = |text: &str| call("notify", json!({ "text": text }));
    let waiting = desk.send(&flow, asks_in_turn([notify("rude"), notify("later")])).await;
    let waiting = desk.answer(&waiting, corrected(json!({ "text": "polite" }))).await;
    desk.restart(|builder| builder).await;
    let report = desk.answer(&waiting, "reject").await;

    assert_eq!(desk.bank.calls(), [notify("polite")]);
    assert!(told(&report)[0].contains("polite"), "{report:?}");
    assert_eq!(report.output().unwrap()["toolCalls"][0]["arguments"]["text"], "polite");
    let steps = desk.runtime.steps(&report.run_id).await.unwrap();
    let sent = steps.iter().find(|step| step.kind == callboard::StepKind::Tool).unwrap();
    assert!(json!(sent).to_string().contains("polite"), "{sent:?}");
}

#[tokio::test]
async fn a_tool_node_sends_the_correction_with_the_other_arguments() {
    let desk = Desk::open().await;
    let waiting = desk.send(&chain([desk.tool_node(editable(&["amount"]))]), pay(1, 200)).await;
    desk.answer(&waiting, corrected(json!({ "amount": 50 }))).await;
    assert_eq!(desk.bank.calls(), [pay(1, 50)]);
}

#[tokio::test]
async fn a_later_approval_compares_with_the_call_as_it_was_sent() {
    let desk = Desk::open().await;
    let flow = desk.agent(editable(&["amount"]));
    let first = desk.send(&flow, asks([pay(1, 200)])).await;
    desk.answer(&first, corrected(json!({ "amount": 50 }))).await;
    let second = desk.send(&flow, asks([pay(1, 50)])).await;
    assert_eq!(question_of(&second).context["earlier"][0]["runId"], first.run_id);
}

#[tokio::test]
async fn only_editable_arguments_can_be_corrected_and_only_within_the_schema() {
    for is_agent in [true, false] {
        let desk = Desk::open().await;
        let options = editable(&["amount"]);
        let flow = if is_agent { desk.agent(options) } else { chain([desk.tool_node(options)]) };
        let waiting = desk.send(&flow, merged(asks([pay(1, 200)]), pay(1, 200))).await;
        let bad = [
            json!({ "order": 2 }),
            json!({ "amount": 50, "order": 2 }),
            json!({ "amuont": 50 }),
            json!({ "amount": "fifty" }),
            json!({ "amount": 0 }),
            json!({ "amount": null }),
            json!([50]),
        ];
        for arguments in bad {
            assert_refused(&desk, &waiting, corrected(arguments)).await;
        }
        desk.answer(&waiting, "approve").await;
        assert_eq!(desk.bank.calls(), [pay(1, 200)]);
    }
}

#[tokio::test]
async fn nothing_can_be_corrected_without_editable() {
    let desk = Desk::open().await;
    let waiting = desk.send(&desk.agent(approval_of("pay")), asks([pay(1, 200)])).await;
    assert_refused(&desk, &waiting, corrected(json!({ "amount": 50 }))).await;
}

#[tokio::test]
async fn a_correction_may_not_touch_a_bound_argument() {
    let desk = Desk::open().await;
    let flow = desk.agent(merged(editable(&["amount"]), json!({ "bind": { "account": "ann" } })));
    let waiting = desk.send(&flow, asks([pay(1, 200)])).await;
    assert_refused(&desk, &waiting, corrected(json!({ "account": "bob" }))).await;
    desk.answer(&waiting, corrected(json!({ "amount": 50 }))).await;
    let sent = call("pay", json!({ "order": 1, "amount": 50, "account": "ann" }));
    assert_eq!(desk.bank.calls(), [sent]);
}

#[tokio::test]
async fn editable_does_not_open_a_bound_argument() {
    let desk = Desk::open().await;
    let flow = desk.agent(merged(editable(&["account"]), json!({ "bind": { "account": "ann" } })));
    let report = desk.send(&flow, asks([pay(1, 200)])).await;
    match report.status {
        RunStatus::Waiting => {
            assert_refused(&desk, &report, corrected(json!({ "account": "bob" }))).await;
        }
        _ => assert!(error_of(&report, RunStatus::Failure).contains("account"), "{report:?}"),
    }
}

#[tokio::test]
async fn a_correction_has_to_pass_the_guards() {
    let mut settings = Settings::default();
    settings.set_text("mcp-client.deny-argument-patterns=offshore").unwrap();
    let desk = Desk::with(|builder| builder.settings(settings)).await;
    let waiting = desk.send(&desk.agent(editable(&["account"])), asks([pay(1, 200)])).await;
    assert_refused(&desk, &waiting, corrected(json!({ "account": "offshore" }))).await;
}

#[tokio::test]
async fn a_correction_may_not_move_the_call_to_another_audience() {
    let desk = Desk::open().await;
    let flow = desk.agent(json!({ "requireApproval": [
        { "tool": "pay", "when": "arguments.amount >= 100", "audience": ["role:manager"] },
        { "tool": "pay", "editable": ["amount"], "audience": ["role:clerk", "role:operator"] },
    ] }));
    let waiting = desk.send(&flow, asks([pay(1, 50)])).await;
    assert_refused(&desk, &waiting, corrected(json!({ "amount": 100 }))).await;
    desk.answer(&waiting, corrected(json!({ "amount": 99 }))).await;
    assert_eq!(desk.bank.calls(), [pay(1, 99)]);
}

#[tokio::test]
async fn what_would_be_ignored_is_refused() {
    let desk = Desk::open().await;
    let waiting = desk.send(&desk.agent(editable(&["amount"])), asks([pay(1, 200)])).await;
    let fifty = json!({ "amount": 50 });
    assert_refused(&desk, &waiting, Answer::new("approve").data(fifty.clone())).await;
    assert_refused(&desk, &waiting, Answer::new("approve").text(fifty.to_string())).await;
    assert_refused(&desk, &waiting, Answer::new("reject").arguments(fifty)).await;
    desk.answer(&waiting, Answer::new("approve").text("fine by me")).await;
    assert_eq!(desk.bank.calls(), [pay(1, 200)]);
}

#[tokio::test]
async fn a_question_that_is_about_no_call_takes_no_correction() {
    let desk = Desk::open().await;
    let ask = node("ask", "ASK_INPUT", json!({ "prompt": "Pay?" }));
    let waiting = desk.send(&chain([ask, desk.tool_node(json!({}))]), pay(1, 200)).await;
    assert_refused(&desk, &waiting, corrected(json!({ "amount": 50 }))).await;
}

#[tokio::test]
async fn a_corrected_call_that_was_interrupted_is_listed_as_it_was_sent() {
    let mut desk = Desk::open().await;
    let waiting = desk.send(&desk.agent(editable(&["amount"])), asks([pay(1, 200)])).await;
    desk.bank.plan([Fate::Held]);
    let answer = corrected(json!({ "amount": 50 }));
    desk.runtime.answer(&question_of(&waiting).id, answer, &operator()).await.unwrap();
    desk.bank.has_had(1).await;
    desk.restart(|builder| builder).await;
    let interrupted = desk.resume(&waiting.run_id).await;
    assert_eq!(subject_of(question_of(&interrupted)), pay(1, 50));
    assert_eq!(unknown_calls(&desk.answer(&interrupted, "fail").await), [pay(1, 50)]);
}
