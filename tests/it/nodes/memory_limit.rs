//! `limits.payload-values` and `limits.memory-bytes`.

use futures_util::future::join_all;

use super::*;

const MIB: usize = 1 << 20;

fn zeros(values: usize) -> Value {
    json!(vec![0; values - 1])
}

/// A run of it takes 0.4 MiB, so that two fit into a caller's half of the pool.
fn large_input() -> Value {
    json!({ "message": "hello", "text": "x".repeat(100_000) })
}

fn small_memory() -> Settings {
    settings(json!({ "limits.memory-bytes": 8 * MIB }))
}

#[tokio::test]
async fn values_are_counted_in_an_input_parsed_or_not() {
    let runtime = runtime_with(json!({ "limits.payload-values": 5000 }));
    let flow = alone("API_TRIGGER", json!({}));
    let as_text = |value: Value| Payload::from_json(value.to_string().as_bytes()).unwrap();
    for payload in [Payload::from, as_text] {
        let report = runtime.run(&flow, payload(zeros(5000))).await.unwrap();
        assert_eq!(*result_of(&report).payload, zeros(5000));
        let refused = runtime.run(&flow, payload(zeros(5001))).await.unwrap_err();
        assert_has(refused, "limits.payload-values (5000)");
    }
}

#[tokio::test]
async fn values_are_counted_in_replies() {
    let runtime = runtime_with(json!({ "limits.payload-values": 100 }));
    let calls = [100, 101].map(|values| ModelReply::call("f", json!({ "a": zeros(values - 1) })));
    let prose = ModelReply::text("commas, ".repeat(200));
    let model = MockModel::replying([prose].into_iter().chain(calls)).await;
    let node = runtime.spawn(model.node()).unwrap();
    for _ in 0..2 {
        in_time(node.send(hello())).await.unwrap();
    }
    assert_has(in_time(node.send(hello())).await.unwrap_err(), "limits.payload-values (100)");
}

#[tokio::test]
async fn a_payload_that_doubles_at_each_node_meets_a_limit() {
    let config = json!({ "mapping": { "a": "payload", "b": "payload" } });
    let nodes = Vec::from_iter((0..40).map(|n| node(&format!("n{n}"), "MAPPER", config.clone())));
    let flow = workflow(json!({ "nodes": nodes }));
    for (key, limit) in [("limits.payload-values", 1000), ("limits.memory-bytes", MIB)] {
        assert_has(error_of(&run(&runtime_with(json!({ key: limit })), &flow, hello()).await), key);
    }
}

#[tokio::test]
async fn the_copies_that_a_run_makes_add_up() {
    let copy =
        |n| node(&format!("n{n}"), "MAPPER", json!({ "mapping": { "text": "payload.text" } }));
    let chain = |length| workflow(json!({ "nodes": Vec::from_iter((0..length).map(copy)) }));
    let runtime = Runtime::builder().settings(small_memory()).start().unwrap();
    result_of(&run(&runtime, &chain(70), large_input()).await);
    assert_has(error_of(&run(&runtime, &chain(90), large_input()).await), "limits.memory-bytes");
}

#[tokio::test]
async fn a_backlog_waits_for_memory_and_holds_up_no_other_caller() {
    let site = TestStore::postgres_or_memory();
    for store in [None, Some(site.open())] {
        let model = MockModel::echo().await;
        let flow = alone("LLM_CALL", model.config(json!({ "concurrency": 50 })));
        let is_stored = store.is_some();
        let builder = Runtime::builder().settings(small_memory());
        let runtime = store.into_iter().fold(builder, RuntimeBuilder::store).start().unwrap();
        model.hold();
        let mut runs = Vec::new();
        for caller in ["ann"; 10].into_iter().chain(["bob"]) {
            let options = RunOptions::default().caller(caller);
            runs.push(runtime.start_with(&flow, large_input(), options).await.unwrap());
        }
        eventually(async || model.calls() == 3).await;
        let last = runs.remove(9);
        if is_stored {
            eventually(async || !runtime.record(last.id()).await.unwrap().driven).await;
        }
        assert_eq!(in_time(runtime.cancel(last.id())).await.unwrap().status, RunStatus::Cancelled);
        assert_eq!(model.calls(), 3);

        model.release();
        in_time(join_all(runs.into_iter().map(Run::finish)))
            .await
            .iter()
            .for_each(|it| _ = result_of(it));
        assert_eq!(model.calls(), 10);
    }
}

#[tokio::test]
async fn large_replies_take_turns() {
    let model = MockModel::replying([ModelReply::text("x".repeat(2 * MIB))]).await;
    let flow = alone("LLM_CALL", model.config(json!({})));
    let runtime = runtime_with(json!({ "limits.memory-bytes": 20 * MIB }));
    for report in join_all((0..4).map(|_| run(&runtime, &flow, hello()))).await {
        result_of(&report);
    }
    let smaller = runtime_with(json!({ "limits.memory-bytes": 10 * MIB }));
    assert_has(error_of(&run(&smaller, &flow, hello()).await), "limits.memory-bytes");
}

#[tokio::test]
#[ignore = "scripts/interop.d/50-limits runs it, with little memory"]
async fn runs_the_input_on_stdin() {
    let variable = |name| std::env::var(name).unwrap();
    let mut settings = Settings::default();
    variable("SETTINGS").split_whitespace().for_each(|it| settings.set_text(it).unwrap());
    let runtime = Runtime::builder().settings(settings).start().unwrap();
    let flow = alone("MAPPER", json!({ "mapping": { "has": "payload.a != null" } }));
    let text = std::io::read_to_string(std::io::stdin()).unwrap();
    let input = Payload::from_json(text.as_bytes()).unwrap();
    let runs =
        (0..variable("COUNT").parse().unwrap()).map(|_: u8| runtime.run(&flow, input.clone()));
    for outcome in join_all(runs).await {
        println!(
            "outcome: {}",
            outcome.map_or_else(|it| it.to_string(), |it| json!(it).to_string())
        );
    }
}
