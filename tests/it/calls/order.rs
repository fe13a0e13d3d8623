//! Reads and acts, and several calls in one reply.

use super::bank::receipt;
use super::desk::settle;
use super::*;

fn overlaps(bank: &Bank) -> Vec<bool> {
    bank.log().iter().map(|arrival| !arrival.unanswered.is_empty()).collect()
}

#[tokio::test]
async fn acts_run_one_after_another_across_servers() {
    let desk = Desk::open().await;
    let servers = json!({
        "payments": { "url": desk.bank.urls[0], "allowedTools": ["pay"] },
        "refunds": { "url": desk.bank.urls[1], "allowedTools": ["refund"] },
    });
    let flow = desk.agent_with(json!({}), json!({ "servers": servers }));
    let calls = [pay(1, 5), refund(2), pay(3, 5), pay(4, 5)];
    desk.bank.plan([Fate::Slow(30); 4]);
    desk.send(&flow, asks(calls.clone())).await;
    assert_eq!(desk.bank.calls(), calls);
    assert_eq!(overlaps(&desk.bank), [false; 4]);
}

#[tokio::test]
async fn only_neighbouring_reads_overlap() {
    let desk = Desk::open().await;
    desk.bank.plan([Fate::Held, Fate::Held, Fate::Slow(30)]);
    let input = asks([balance(1), balance(2), pay(3, 5), balance(4)]);
    let run = desk.start(&desk.agent(json!({})), input).await;
    desk.bank.has_had(2).await;
    desk.bank.release();
    settle(run).await;
    assert_eq!(desk.bank.calls()[2..], [pay(3, 5), balance(4)]);
    assert_eq!(overlaps(&desk.bank), [false, true, false, false]);
}

#[tokio::test]
async fn a_lost_read_is_sent_again_and_read_only_replaces_the_servers_marks() {
    let cases = [
        (json!(null), balance(1), true),
        (json!(null), refund(1), false),
        (json!(true), pay(1, 5), true),
        (json!(false), balance(1), false),
        (json!(["refund"]), refund(1), true),
        (json!(["refund"]), balance(1), false),
    ];
    let desk = Desk::open().await;
    for (case, (read_only, call, reads)) in cases.into_iter().enumerate() {
        let option = json!({ "readOnly": read_only });
        let places = [
            ("server", desk.agent(option.clone())),
            ("agent", desk.agent_with(json!({}), option.clone())),
            ("node", chain([desk.tool_node(option)])),
        ];
        for (place, flow) in places {
            let before = desk.bank.count();
            desk.bank.plan([Fate::Lost]);
            let session = format!("{place} {case}");
            let input = in_session(&session, merged(asks([call.clone()]), call.clone()));
            let report = desk.send(&flow, input).await;
            let expected = if reads { (2, vec![]) } else { (1, vec![call.clone()]) };
            assert_eq!((desk.bank.count() - before, unknown_calls(&report)), expected, "{session}");
        }
    }
}

#[tokio::test]
async fn approvals_are_asked_at_once_and_the_calls_keep_their_order() {
    let desk = Desk::open().await;
    let calls = [pay(1, 5), refund(2), pay(3, 5)];
    let waiting = desk.send(&desk.agent(approval_of("pay")), asks(calls.clone())).await;
    assert_eq!(waiting.inputs.len(), 2);
    let last = waiting.inputs.iter().find(|it| subject_of(it) == pay(3, 5)).unwrap();
    let waiting = desk.answer_to(last, "approve").await;
    assert_eq!((awaited(&waiting), desk.bank.count()), (pay(1, 5), 0));
    desk.answer(&waiting, "approve").await;
    assert_eq!(desk.bank.calls(), calls);
}

#[tokio::test]
async fn a_rejection_stops_the_later_acts_that_have_no_approval_of_their_own() {
    let desk = Desk::open().await;
    let input = asks([refund(1), pay(2, 5), refund(3), balance(4), pay(5, 5)]);
    let waiting = desk.send(&desk.agent(approval_of("pay")), input).await;
    let first = waiting.inputs.iter().find(|it| subject_of(it) == pay(2, 5)).unwrap();
    let waiting = desk.answer_to(first, "reject").await;
    let results = told(&desk.answer(&waiting, "approve").await);
    assert_eq!(desk.bank.calls(), [refund(1), balance(4), pay(5, 5)]);
    assert!(results[2].contains("not"), "{results:?}");
    assert!(results[4].contains(&receipt(2)), "{results:?}");
}

#[tokio::test]
async fn an_unknown_outcome_stops_the_later_acts_that_have_no_approval_of_their_own() {
    let desk = Desk::open().await;
    desk.bank.plan([Fate::Lost]);
    let write = call("write", json!({ "path": "a" }));
    let input = asks([pay(1, 5), refund(2), pay(3, 5), balance(4), write.clone()]);
    let waiting = desk.send(&desk.agent(approval_of("write")), input).await;
    let results = told(&desk.answer(&waiting, "approve").await);
    assert_eq!(desk.bank.calls(), [pay(1, 5), balance(4), write]);
    assert!(results[0].contains("unknown") && results[1].contains("not"), "{results:?}");
}

#[tokio::test]
async fn a_tools_own_error_stops_no_later_act() {
    let desk = Desk::open().await;
    desk.bank.plan([Fate::Declined]);
    desk.send(&desk.agent(json!({})), asks([pay(1, 5), pay(2, 5)])).await;
    assert_eq!(desk.bank.calls(), [pay(1, 5), pay(2, 5)]);
}
