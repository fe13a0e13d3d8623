//! `SPLITTER` and `AGGREGATE`.

mod random_graphs;

use callboard::{RunReport, RunStatus, Runtime, Settings, Value, Workflow, json};

use crate::support::*;

fn node(id: &str, kind: &str, config: Value) -> Value {
    json!({ "nodeId": id, "type": kind, "config": config })
}

fn split(id: &str, items: &str) -> Value {
    node(id, "SPLITTER", json!({ "itemsPath": items }))
}

fn gather(id: &str) -> Value {
    node(id, "AGGREGATE", json!({}))
}

fn map(id: &str, mapping: Value) -> Value {
    node(id, "MAPPER", json!({ "mapping": mapping }))
}

/// Each edge is `source target` or `source port target`.
fn graph(nodes: Value, edges: &[&str]) -> Workflow {
    let edges = edges.iter().map(|edge| match edge.split(' ').collect::<Vec<_>>()[..] {
        [source, port, target] => json!({ "source": source, "sourcePort": port, "target": target }),
        [source, target] => json!({ "source": source, "target": target }),
        _ => panic!("{edge}"),
    });
    workflow(json!({ "nodes": nodes, "edges": Value::from_iter(edges) }))
}

fn chain(nodes: Value) -> Workflow {
    workflow(json!({ "nodes": nodes }))
}

fn all(items: Value) -> Value {
    json!({ "count": items.as_array().unwrap().len(), "items": items })
}

#[track_caller]
fn payloads(report: &RunReport) -> Vec<Value> {
    assert_eq!(report.status, RunStatus::Success, "{report:?}");
    report.results.iter().map(|result| result.payload.json().clone()).collect()
}

async fn results(flow: &Workflow, input: Value) -> Vec<Value> {
    payloads(&in_time(runtime().run(flow, input)).await.unwrap())
}

#[tokio::test]
async fn items_go_to_a_model_side_by_side_and_the_input_is_still_at_hand_after_them() {
    let model = MockModel::echo().await;
    let flow = chain(json!([
        map("first", json!({ "title": "payload.title", "parts": "payload.parts" })),
        split("each", "payload.parts"),
        node("ask", "LLM_CALL", model.config(json!({ "prompt": "${payload}", "concurrency": 3 }))),
        map("text", json!({ "said": "payload.content" })),
        gather("all"),
        map("last", json!({ "title": "nodes.first.title", "items": "payload.items" })),
    ]));
    model.hold();
    let run = runtime()
        .start(&flow, json!({ "title": "T", "parts": Vec::from_iter(0..12) }))
        .await
        .unwrap();
    eventually(async || model.in_flight() == 3).await;
    model.release();
    let items = Value::from_iter((0..12).map(|n| json!({ "said": format!("echo: {n}") })));
    assert_eq!(payloads(&in_time(run.finish()).await), [json!({ "title": "T", "items": items })]);
    assert_eq!(model.most_in_flight(), 3);
}

#[tokio::test]
async fn nested_splits_are_gathered_level_by_level_and_empty_ones_count() {
    let flow = chain(json!([
        split("rows", "payload"),
        split("cells", "payload"),
        gather("row"),
        gather("table")
    ]));
    let rows = json!([all(json!([1, 2])), all(json!([])), all(json!([3]))]);
    assert_eq!(results(&flow, json!([[1, 2], [], [3]])).await, [all(rows)]);
    assert_eq!(results(&flow, json!([])).await, [all(json!([]))]);
}

#[tokio::test]
async fn items_that_are_filtered_out_or_dropped_are_not_waited_for() {
    let cases =
        json!({ "mode": "EXPRESSION", "cases": { "payload.n > 1": "big" }, "strictMode": false });
    let lenient = json!({ "mapping": { "n": "6 / payload" }, "engine": { "onError": "CONTINUE" } });
    let flow = graph(
        json!([
            split("each", "payload"),
            node("divide", "MAPPER", lenient),
            node("keep", "BRANCH", cases),
            gather("all")
        ]),
        &["each divide", "divide keep", "keep big all"],
    );
    assert_eq!(results(&flow, json!([3, 0, 6, 1])).await, [all(json!([{ "n": 2 }, { "n": 6 }]))]);
    assert_eq!(results(&flow, json!([0, 6])).await, [all(json!([]))]);
}

#[tokio::test]
async fn without_a_split_it_joins_branches_once_and_all_of_them_stay_readable() {
    let flow = graph(
        json!([
            map("a", json!({ "v": "1" })),
            map("a2", json!({ "v": "2" })),
            map("b", json!({ "v": "3" })),
            gather("all"),
            map("last", json!({ "items": "payload.items", "sum": "nodes.a.v + nodes.b.v" })),
        ]),
        &["b all", "a a2", "a2 all", "all last"],
    );
    assert_eq!(
        results(&flow, json!({})).await,
        [json!({ "items": [{ "v": 2 }, { "v": 3 }], "sum": 4 })]
    );
}

#[tokio::test]
async fn a_stored_split_keeps_input_order_when_people_answer_out_of_order() {
    let ask = node("ask", "ASK_INPUT", json!({ "prompt": "${payload}", "kind": "APPROVAL" }));
    let flow = chain(json!([split("each", "payload"), ask, gather("all")]));
    let store = TestStore::postgres_or_memory();
    let runtime = Runtime::builder().store(store.open()).start().unwrap();
    let mut run = runtime.start(&flow, json!(["a", "b", "c"])).await.unwrap();
    for item in ["c", "a", "b"] {
        let waiting = in_time(run.settle()).await;
        let input = waiting.inputs.iter().find(|input| input.prompt == item).unwrap();
        runtime.answer(&input.id, "approve", &operator()).await.unwrap();
    }
    assert_eq!(payloads(&in_time(run.finish()).await), [all(json!(["a", "b", "c"]))]);
}

#[tokio::test]
async fn a_wide_split_works_and_bad_input_fails_with_a_reason() {
    let flow = chain(json!([split("each", "payload"), gather("all")]));
    let wide = Value::from_iter(0..50_000);
    assert!(results(&flow, wide.clone()).await == [all(wide.clone())]);

    let mut settings = Settings::default();
    settings.set("limits.run-messages", 100).unwrap();
    let runtime = Runtime::builder().settings(settings).start().unwrap();
    for (input, cause) in
        [(wide, "limits.run-messages"), (json!("text"), "must evaluate to a list")]
    {
        let error = in_time(runtime.run(&flow, input)).await.unwrap().error.unwrap();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn an_aggregate_has_no_size_or_timer() {
    let file = node("all", "AGGREGATE", json!({ "size": 2, "timeoutMs": 10 })).to_string();
    let error = Workflow::parse("f.json", &file).unwrap_err().to_string();
    assert_eq!(error.matches("emits when no more items can arrive").count(), 2, "{error}");
}
