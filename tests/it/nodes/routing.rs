//! Triggers, terminals, `BRANCH`, `MAPPER`, edges and bundles.

use super::*;

#[tokio::test]
async fn a_branch_picks_ports_by_value_or_by_predicate() {
    let by_value = json!({ "selector": "payload.n", "cases": { "1": "one", "x": "ex" } });
    let cases = json!({ "payload.n > 5": "big", "payload.n > 0": "positive" });
    let by_test = json!({ "mode": "EXPRESSION", "cases": cases });
    let runtime = runtime();
    for (base, more, n, expected) in [
        (&by_value, json!({}), json!(1.0), Ok(vec!["one"])),
        (&by_value, json!({}), json!("x"), Ok(vec!["ex"])),
        (&by_value, json!({}), json!(2), Err("no case matches")),
        (&by_value, json!({ "defaultPort": "rest" }), json!(2), Ok(vec!["rest"])),
        (&by_value, json!({ "strictMode": false }), json!(2), Ok(vec![])),
        (&by_test, json!({}), json!(9), Ok(vec!["big"])),
        (&by_test, json!({ "allowMultipleMatches": true }), json!(9), Ok(vec!["big", "positive"])),
        (&by_test, json!({}), json!("x"), Err("does not apply")),
        (&by_test, json!({ "errorPort": "odd" }), json!("x"), Ok(vec!["odd"])),
    ] {
        let branch =
            spawn(&runtime, "BRANCH", merged(base.clone(), more)).replying::<Vec<Output>>();
        let outputs = in_time(branch.send(json!({ "n": n }))).await;
        match expected {
            Ok(ports) => {
                assert_eq!(Vec::from_iter(outputs.unwrap().into_iter().map(|o| o.port)), ports)
            }
            Err(part) => assert_has(outputs.unwrap_err(), part),
        }
    }
}

#[tokio::test]
async fn a_mapper_projects_or_overlays() {
    let mapping = json!({ "a.b": "payload.n * 2", "c": "'text'" });
    let broken = json!({ "a": "payload.no", "c": "1" });
    for (config, expected) in [
        (json!({ "mapping": mapping }), json!({ "a": { "b": 4 }, "c": "text" })),
        (
            json!({ "mapping": mapping, "dropOriginal": false }),
            json!({ "n": 2, "a": { "b": 4 }, "c": "text" }),
        ),
        (json!({ "mapping": broken, "strictMode": false }), json!({ "c": 1 })),
    ] {
        assert_eq!(*once("MAPPER", config, json!({ "n": 2 })).await.unwrap().payload, expected);
    }
    let failure = once("MAPPER", json!({ "mapping": broken }), json!({})).await.unwrap_err();
    assert_has(failure, "no value at payload.no");
}

#[tokio::test]
async fn a_constant_source_fills_the_payload_or_the_metadata() {
    let variables = json!({ "a.b": 1 });
    let made = once("CONSTANT_SOURCE", json!({ "variables": variables }), hello()).await.unwrap();
    assert_eq!(*made.payload, json!({ "a": { "b": 1 } }));
    let config = json!({ "variables": variables, "target": "METADATA" });
    let made = once("CONSTANT_SOURCE", config, hello()).await.unwrap();
    assert_eq!((&*made.payload, &*made.metadata), (&json!({}), &variables));
}

#[tokio::test]
async fn a_bundles_workflow_fans_out_and_in_and_sees_every_root() {
    let map = |id, mapping: Value| node(id, "MAPPER", json!({ "mapping": mapping }));
    let seen =
        "{payload.side, start.message, nodes.in.message, context.workflowId, context.sessionId}";
    let nodes = [
        node("in", "API_TRIGGER", json!({})),
        map("left", json!({ "side": "'left'" })),
        map("right", json!({ "side": "'right'" })),
        map("both", json!({ "seen": seen })),
        node("out", "CONSOLE_TERMINAL", json!({})),
    ];
    let edges =
        [("in", "left"), ("in", "right"), ("left", "both"), ("right", "both"), ("both", "out")];
    let edges = edges.map(|(source, target)| json!({ "source": source, "target": target }));
    let workflows = json!({ "fan": { "nodes": nodes, "edges": edges }, "other": nodes[0] });
    let text = json!({ "sessionId": "desk", "name": "Desk", "workflows": workflows }).to_string();
    assert_has(Workflow::parse("desk.json", &text).unwrap_err(), "pick one workflow");

    let flow = Loader::new().workflow("fan").text("desk.json", &text).unwrap();
    let report = run(&runtime(), &flow, hello()).await;
    let results =
        report.results.iter().map(|result| json!([result.node_id, result.payload["seen"]]));
    let expected =
        ["left", "right"].map(|side| json!(["out", [side, "hello", "hello", "fan", "desk"]]));
    assert_eq!(Vec::from_iter(results), expected);
}

#[test]
fn edges_are_checked_against_ports() {
    let routed = json!({ "url": "http://127.0.0.1/mcp", "tool": "t", "failureMode": "CONTINUE", "routeByStatus": true });
    let branch = json!({ "selector": "payload", "cases": { "1": "one", "2": "two" } });
    for (source, port, expected) in [
        (node("a", "MCP_TOOL_CALL", routed.clone()), "other", "uses output port 'other'"),
        (node("a", "MCP_TOOL_CALL", routed), "error", "it needs engine.onError: ROUTE"),
        (node("a", "BRANCH", branch), "one", "needs an edge from its port 'two'"),
        (node("a", "CONSOLE_TERMINAL", json!({})), "default", "cannot have outgoing edges"),
    ] {
        let nodes = [source, node("b", "CONSOLE_TERMINAL", json!({}))];
        let text = json!({ "nodes": nodes, "edges": [edge("a", port, "b")] }).to_string();
        assert_has(Workflow::parse("test.json", &text).unwrap_err(), expected);
    }
}

#[tokio::test]
async fn a_branch_tells_long_ids_apart() {
    let config = json!({ "selector": "payload", "cases": { "1234567890123456789": "it" }, "defaultPort": "other" });
    let branch = spawn(&runtime(), "BRANCH", config).replying::<Vec<Output>>();
    for (id, port) in [(1234567890123456789_u64, "it"), (1234567890123456700, "other")] {
        assert_eq!(in_time(branch.send(json!(id))).await.unwrap()[0].port, port);
    }
}
