//! A node that takes over from one that acted and then failed.

use super::bank::receipt;
use super::*;

/// `main` makes its calls and fails. `spare` then makes those of the input's `spare`.
fn with_spare(desk: &Desk, port: &str) -> Workflow {
    let policy = match port {
        "failure" => json!({ "failureMode": "CONTINUE", "routeByStatus": true }),
        _ => json!({ "engine": { "onError": "ROUTE" } }),
    };
    let main = merged(json!({ "model": "failing", "memory": null }), policy);
    let spare = json!({ "prompt": "${start.spare}", "memory": null });
    let nodes = [
        desk.agent_node("main", json!({}), main),
        desk.agent_node("spare", approval_of("write"), spare),
    ];
    graph(nodes, &[["main", port, "spare"]])
}

fn one_then_the_other(of_main: Value, of_spare: Value) -> Value {
    merged(asks([of_main]), json!({ "spare": asks([of_spare])["message"] }))
}

#[tokio::test]
async fn an_equal_call_gets_the_recorded_result() {
    for port in ["failure", "error"] {
        let desk = Desk::open().await;
        let input = one_then_the_other(pay(1, 5), pay(1, 5));
        let report = desk.send(&with_spare(&desk, port), input).await;
        assert!(told(&report)[0].contains(&receipt(0)), "{port}");
        assert_eq!(desk.bank.count(), 1, "{port}");
    }
}

#[tokio::test]
async fn another_call_of_that_tool_needs_approval() {
    for port in ["failure", "error"] {
        let desk = Desk::open().await;
        let input = one_then_the_other(pay(1, 5), pay(1, 6));
        let waiting = desk.send(&with_spare(&desk, port), input).await;
        assert_eq!((awaited(&waiting), desk.bank.count()), (pay(1, 6), 1), "{port}");
        desk.answer(&waiting, "approve").await;
        assert_eq!(desk.bank.calls(), [pay(1, 5), pay(1, 6)], "{port}");
    }
}

#[tokio::test]
async fn an_equal_call_gets_the_recorded_result_in_a_run_that_was_resumed_since_the_failure() {
    for port in ["failure", "error"] {
        let desk = Desk::open().await;
        let write = call("write", json!({ "path": "a" }));
        let of_spare = asks_in_turn([write.clone(), pay(1, 5)]);
        let input = merged(asks([pay(1, 5)]), json!({ "spare": of_spare["message"] }));
        let waiting = desk.send(&with_spare(&desk, port), input).await;
        desk.answer(&waiting, "approve").await;
        assert_eq!(desk.bank.calls(), [pay(1, 5), write], "{port}");
    }
}

#[tokio::test]
async fn other_tools_and_reads_go_free() {
    let desk = Desk::open().await;
    let flow = with_spare(&desk, "error");
    desk.send(&flow, one_then_the_other(pay(1, 5), refund(1))).await;
    desk.send(&flow, one_then_the_other(balance(1), balance(2))).await;
    assert_eq!(desk.bank.calls(), [pay(1, 5), refund(1), balance(1), balance(2)]);
}

#[tokio::test]
async fn a_node_that_acted_and_succeeded_holds_back_nothing() {
    let desk = Desk::open().await;
    let agent = |id| desk.agent_node(id, json!({}), json!({ "memory": null }));
    desk.send(&chain([agent("first"), agent("second")]), asks([pay(1, 5)])).await;
    assert_eq!(desk.bank.count(), 2);
}

#[tokio::test]
async fn a_failure_on_one_items_path_does_not_touch_another_item() {
    let desk = Desk::open().await;
    let each = node("each", "SPLITTER", json!({ "itemsPath": "payload.items" }));
    let options = json!({
        "model": "failing",
        "memory": null,
        "prompt": "${payload.message}",
        "concurrency": 1,
        "engine": { "onError": "CONTINUE" },
    });
    let flow = chain([each, desk.agent_node("agent", json!({}), options)]);
    let report = desk.send(&flow, json!({ "items": [asks([pay(1, 5)]), asks([pay(2, 5)])] })).await;
    assert_eq!((report.status, desk.bank.count()), (RunStatus::Success, 2));
}
