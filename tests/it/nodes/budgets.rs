//! Budgets, under concurrency and whatever becomes of a call.

use futures_util::future::join_all;

use super::*;

/// Sends each of `count` items to every one of `nodes` at once.
fn fanned_out(nodes: &[Value], count: usize) -> (Workflow, Value) {
    let edges = nodes.iter().map(|node| edge("split", "default", node["nodeId"].as_str().unwrap()));
    let nodes = [&[node("split", "SPLITTER", json!({}))], nodes].concat();
    let flow = workflow(json!({ "nodes": nodes, "edges": Vec::from_iter(edges) }));
    (flow, json!(vec![hello(); count]))
}

#[tokio::test]
async fn of_64_calls_at_once_under_max_calls_10_exactly_10_are_sent() {
    let model = MockModel::echo().await;
    let tools = ToolServer::start().await;
    let runtime = runtime();
    let node = model.node().concurrency(64).budget(Budget::new().max_calls(10));
    let node = runtime.spawn(node).unwrap();
    let replies = in_time(join_all((0..64).map(|_| node.send(hello())))).await;
    assert_eq!((replies.iter().flatten().count(), model.calls()), (10, 10));

    runtime.reset().await.unwrap();
    let failure = in_time(node.send(hello())).await.unwrap_err();
    assert_eq!(
        failure.to_string(),
        "LLM call failed: LLM budget exceeded: call budget of 10 used (10)"
    );

    let node =
        McpToolCall::new(&tools.url, "echo").concurrency(64).budget(Budget::new().max_calls(10));
    let node = runtime.spawn(node).unwrap();
    let replies = in_time(join_all((0..64).map(|_| node.send(hello())))).await;
    assert_eq!((replies.iter().flatten().count(), tools.calls().len()), (10, 10));
    assert_has(in_time(node.send(hello())).await.unwrap_err(), "MCP budget exceeded: call budget");
}

#[tokio::test]
async fn model_and_tool_calls_share_the_budget_of_their_run_and_no_other() {
    let model = MockModel::echo().await;
    let tools = ToolServer::start().await;
    let runtime = runtime();
    let lenient = json!({ "failureMode": "CONTINUE" });
    let limited = merged(lenient.clone(), json!({ "budget": { "maxCalls": 10 } }));
    let nodes = [
        node("ask", "LLM_CALL", model.config(limited)),
        node("act", "MCP_TOOL_CALL", tools.config("echo", lenient)),
    ];
    let (flow, input) = fanned_out(&nodes, 32);
    for runs in [1, 2] {
        let report = run(&runtime, &flow, input.clone()).await;
        assert_eq!((report.usage.calls, report.results.len()), (10, 64));
        assert_eq!(model.calls() + tools.calls().len(), runs * 10);
    }
    all_quiet(&runtime).await;
}

#[tokio::test]
async fn tokens_and_cost_overshoot_by_one_call_at_most_among_failures() {
    // Every call that succeeds spends 15 tokens, which cost 15.
    for budget in [json!({ "maxTokens": 400 }), json!({ "maxCost": 400 })] {
        for max_tokens in [json!(null), json!(5)] {
            let flaky = |_: &Value, number| {
                if number % 3 == 0 { busy(500) } else { ModelReply::text("ok") }
            };
            let model = MockModel::with(flaky).await;
            let runtime = runtime();
            let config = model.config(json!({
                "budget": budget, "maxTokens": max_tokens, "prices": { "input": 1e6, "output": 1e6 },
                "concurrency": 64, "retries": 1, "failureMode": "CONTINUE",
            }));
            let (flow, input) = fanned_out(&[node("ask", "LLM_CALL", config)], 64);
            let usage = run(&runtime, &flow, input).await.usage;
            assert_eq!(
                (usage.tokens(), usage.cost, usage.calls),
                (405, 405.0, model.calls() as u64)
            );
            all_quiet(&runtime).await;
        }
    }
}

#[tokio::test]
async fn a_cancelled_call_frees_its_reservation_and_is_charged_its_worst_case() {
    let model = MockModel::echo().await;
    let runtime = runtime();
    let node = model.node().max_tokens(500).budget(Budget::new().max_tokens(1000));
    let node = runtime.spawn(node).unwrap();
    model.hold();
    let first = node.try_send(hello()).unwrap();
    eventually(async || model.in_flight() == 1).await;
    let second = node.try_send(hello()).unwrap();
    drop(first);
    eventually(async || model.calls() == 2).await;
    model.release();
    in_time(second).await.unwrap();
    let usage = node.usage().await;
    assert!(usage.calls == 2 && usage.output_tokens == 505, "{usage:?}");
    drop(node);
    all_quiet(&runtime).await;
}

#[tokio::test]
async fn late_and_lost_replies_use_up_a_cost_limit() {
    let late = MockModel::echo().await;
    late.hold();
    let cut = ModelReply::Raw(200, vec![("content-type", "application/json".into())], "{".into());
    let lost = MockModel::replying([cut]).await;
    let cut_by_the_node = json!({ "timeoutSeconds": 0.5, "engine": { "onError": "CONTINUE" } });
    for (model, limits) in [(&late, json!({ "timeout": 0.05 })), (&lost, json!({}))] {
        let config = model.config(json!({
            "maxTokens": 1000, "prices": { "input": 0, "output": 1000 }, "budget": { "maxCost": 3 },
            "failureMode": "CONTINUE",
        }));
        let (flow, input) = fanned_out(&[node("ask", "LLM_CALL", merged(config, limits))], 20);
        let usage = run(&runtime(), &flow, input).await.usage;
        assert_eq!((usage.calls, usage.cost, usage.output_tokens), (3, 3.0, 3000));
    }
    let report = run(&runtime(), &alone("LLM_CALL", late.config(cut_by_the_node)), hello()).await;
    assert_eq!(report.usage.output_tokens, 4096, "no limit is known for this model");
}

#[derive(Clone)]
struct PanicsDuringACall(MockModel);

impl Node for PanicsDuringACall {
    async fn process(&self, _: &Message, _: &Context) -> Result<Vec<Output>, Failure> {
        eventually(async || self.0.in_flight() == 1).await;
        panic!("on purpose")
    }
}

#[tokio::test]
async fn a_run_that_ends_in_a_panic_reports_its_open_call_and_leaves_nothing_behind() {
    let model = MockModel::echo().await;
    let runtime = runtime();
    model.hold();
    let flow = Workflow::builder("test").node("in", NodeSpec::new("API_TRIGGER"));
    let flow =
        flow.node("ask", model.node().budget(Budget::new().max_tokens(1000))).edge("in", "ask");
    let flow =
        flow.node("bad", PanicsDuringACall(model.clone())).edge("in", "bad").build().unwrap();
    let report = run(&runtime, &flow, hello()).await;
    assert_has(error_of(&report), "the node panicked: on purpose");
    assert!(report.usage.calls == 1 && report.usage.tokens() > 0, "{report:?}");
    all_quiet(&runtime).await;
}

#[tokio::test]
async fn hard_stop_ends_the_run_past_every_policy() {
    let model = MockModel::echo().await;
    let tools = ToolServer::start().await;
    let runtime = runtime();
    let engine = json!({ "retry": { "backoffMs": 0 }, "onError": "ROUTE" });
    let policy = json!({ "failureMode": "CONTINUE", "routeByStatus": true, "engine": engine });
    let first = model.config(json!({ "budget": { "maxCalls": 1, "hardStop": true } }));
    for (kind, config) in [
        ("LLM_CALL", model.config(merged(policy.clone(), json!({ "prompt": "p", "retries": 3 })))),
        ("MCP_TOOL_CALL", tools.config("echo", policy.clone())),
    ] {
        let end = node("end", "CONSOLE_TERMINAL", json!({}));
        let nodes = [node("first", "LLM_CALL", first.clone()), node("it", kind, config), end];
        let mut edges = vec![edge("first", "default", "it")];
        edges.extend(["success", "failure", "error"].map(|port| edge("it", port, "end")));
        let report =
            run(&runtime, &workflow(json!({ "nodes": nodes, "edges": edges })), hello()).await;
        assert_has(error_of(&report), "budget exceeded: call budget of 1 used (1)");
        assert_eq!((report.results.len(), report.usage.calls), (0, 1));
    }
    assert_eq!((model.calls(), tools.calls().len()), (2, 0));
}

#[tokio::test]
async fn an_agent_counts_apart_and_a_token_limit_lets_tools_run() {
    let model = MockModel::echo().await;
    let tools = ToolServer::start().await;
    let ask = |id, budget: Value| {
        node(id, "LLM_CALL", model.config(json!({ "prompt": "p", "budget": budget })))
    };
    let flow = workflow(json!({ "nodes": [
        ask("spends", json!({ "maxTokens": "${start.tokens}" })),
        ask("apart", json!({ "maxTokens": 1, "agent": "critic" })),
        node("act", "MCP_TOOL_CALL", tools.config("echo", json!({}))),
        ask("refused", json!(null)),
    ] }));
    let report = run(&runtime(), &flow, json!({ "tokens": 12 })).await;
    assert_has(error_of(&report), "LLM budget exceeded: token budget of 12 used (15)");
    assert_eq!((model.calls(), tools.calls().len(), report.usage.tokens()), (2, 1, 30));
}

#[tokio::test]
async fn a_cost_limit_from_a_placeholder_needs_prices_too() {
    let model = MockModel::echo().await;
    let limited = json!({ "budget": "${start.budget}" });
    let priced = merged(limited.clone(), json!({ "prices": { "input": 1, "output": 1 } }));
    let call = |id, more| node(id, "LLM_CALL", model.config(more));
    for nodes in [
        vec![call("half", merged(limited.clone(), json!({ "prices": { "input": 1 } })))],
        vec![call("own", limited)],
        vec![call("other", json!({ "budget": { "maxCalls": 9 } })), call("priced", priced)],
    ] {
        let input = merged(hello(), json!({ "budget": { "maxCost": 1 } }));
        let report = run(&runtime(), &workflow(json!({ "nodes": nodes })), input).await;
        assert_has(error_of(&report), "maxCost needs prices");
    }
    assert_eq!(model.calls(), 0);
}
