//! Rules that name what the server does not have, or are not rules at all.

use super::*;

/// Wherever `option` is written, it must be an error that names `culprit`, with no call made.
async fn assert_mistake(option: Value, culprit: &str) {
    let desk = Desk::open().await;
    let places = [
        ("server", desk.agent_node("agent", option.clone(), json!({}))),
        ("agent", desk.agent_node("agent", json!({}), option.clone())),
        ("node", desk.tool_node(option.clone())),
    ];
    for (place, node) in places {
        let error = match Workflow::parse("desk.json", &node.to_string()) {
            Err(error) => Some(error.to_string()),
            Ok(flow) => desk.send(&flow, merged(asks([pay(1, 5)]), pay(1, 5))).await.error,
        };
        let is_named = error.as_ref().is_some_and(|error| error.contains(culprit));
        assert!(is_named, "{option} at the {place}: {error:?}");
        assert_eq!((desk.model.calls(), desk.bank.count()), (0, 0), "{option} at the {place}");
    }
}

#[tokio::test]
async fn a_tool_that_is_not_listed_is_an_error() {
    assert_mistake(approval_of(json!({ "tool": "pya", "when": "true" })), "pya").await;
    assert_mistake(json!({ "once": { "pya": ["order"] } }), "pya").await;
    assert_mistake(json!({ "readOnly": ["balanse"] }), "balanse").await;
}

#[tokio::test]
async fn an_argument_that_the_tool_does_not_take_is_an_error() {
    assert_mistake(json!({ "once": { "pay": ["ordre"] } }), "ordre").await;
    assert_mistake(approval_of(json!({ "tool": "pay", "editable": ["amuont"] })), "amuont").await;
}

#[tokio::test]
async fn a_condition_on_an_argument_that_the_tool_does_not_take_is_an_error() {
    for when in ["arguments.amuont > 20", "arguments['amuont'] != null", "arguments?.amuont == 1"] {
        assert_mistake(approval_of(json!({ "tool": "pay", "when": when })), "amuont").await;
    }
}

#[tokio::test]
async fn a_rule_of_the_wrong_shape_is_an_error() {
    assert_mistake(approval_of(json!({ "when": "true" })), "tool").await;
    assert_mistake(approval_of(json!({ "tool": "pay", "wehn": "true" })), "wehn").await;
    assert_mistake(approval_of(json!({ "tool": "pay", "when": "arguments.amount >" })), "when")
        .await;
    assert_mistake(json!({ "once": ["pay"] }), "once").await;
}

#[tokio::test]
async fn a_schema_that_declares_no_arguments_takes_any() {
    let desk = Desk::open().await;
    let rule = json!({ "tool": "ping", "when": "arguments.size > 1", "editable": ["size"] });
    let flow = desk.agent(merged(approval_of(rule), json!({ "once": { "ping": ["host"] } })));
    let ping = |size: u64| call("ping", json!({ "host": "a", "size": size }));
    let waiting = desk.send(&flow, asks_in_turn([ping(9), ping(1)])).await;
    let report =
        desk.answer(&waiting, Answer::new("approve").arguments(json!({ "size": 2 }))).await;
    assert_eq!((report.status, desk.bank.calls()), (RunStatus::Success, vec![ping(2)]));
}
