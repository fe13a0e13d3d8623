//! What a call is charged, by the table of models and by a node's own prices.

use super::*;

/// A table in which the model `m` at `url` costs `input` for a million input tokens, and twice that
/// above 1,000. Reads cost a tenth of the lower price, writes 1.5 times, and output nothing.
fn table(folder: &tempfile::TempDir, url: &str, input: f64) -> Value {
    let tiered = json!({ "base": input, "tiers": [{ "start": 1000, "price": 2.0 * input }] });
    let prices = json!({
        "input_mtok": tiered, "cache_read_mtok": input / 10.0, "cache_write_mtok": input * 1.5,
    });
    let models = json!([{ "id": "m", "match": { "equals": "m" }, "prices": prices }]);
    let file = folder.path().join("models.json");
    let sellers = json!([{ "id": "own", "api_pattern": url, "models": models }]);
    std::fs::write(&file, sellers.to_string()).unwrap();
    json!({ "llm.model-table": file })
}

fn chat_reply(usage: Value) -> ModelReply {
    let choice = json!({ "message": { "content": "ok" }, "finish_reason": "stop" });
    ModelReply::json(200, json!({ "choices": [choice], "usage": usage }))
}

async fn charged_by_anthropic(usage: Value) -> Usage {
    let content = json!([{ "type": "text", "text": "ok" }]);
    let name = "claude-sonnet-4-5";
    let reply =
        json!({ "model": name, "content": content, "stop_reason": "end_turn", "usage": usage });
    let model = MockModel::replying([ModelReply::json(200, reply)]).await;
    let config = model.config(json!({ "provider": "anthropic", "model": name }));
    let report = run(&runtime(), &alone("LLM_CALL", config), hello()).await;
    assert_eq!(result_of(&report).payload["cost"], report.usage.cost);
    report.usage
}

#[track_caller]
fn assert_costs(usage: Usage, millionths: f64) {
    assert!((usage.cost * 1e6 - millionths).abs() < 1e-6, "{usage:?}");
}

#[tokio::test]
async fn anthropics_reads_and_both_kinds_of_write_have_their_own_price() {
    let usage = charged_by_anthropic(json!({
        "input_tokens": 10, "cache_read_input_tokens": 1000, "cache_creation_input_tokens": 300,
        "cache_creation": { "ephemeral_5m_input_tokens": 200, "ephemeral_1h_input_tokens": 100 },
        "output_tokens": 2,
    }))
    .await;
    let counts = (usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens);
    assert_eq!(counts, (1310, 1000, 300));
    assert_costs(usage, 30.0 + 300.0 + 750.0 + 600.0 + 30.0);
}

#[tokio::test]
async fn each_iteration_is_billed_at_its_own_tier_and_by_its_own_model() {
    let iterations = json!([
        { "type": "compaction", "input_tokens": 150_000, "output_tokens": 10 },
        { "type": "advisor_message", "model": "claude-haiku-4-5", "input_tokens": 7, "output_tokens": 1 },
        { "type": "message", "input_tokens": 100_000, "output_tokens": 2 },
    ]);
    let usage = json!({ "input_tokens": 100_000, "output_tokens": 2, "iterations": iterations });
    let usage = charged_by_anthropic(usage).await;
    assert_eq!((usage.input_tokens, usage.output_tokens), (250_007, 13));
    assert_costs(usage, 750_000.0 + 180.0 + 7.0 + 5.0);
}

#[tokio::test]
async fn cached_tokens_are_a_part_of_the_input_under_each_of_their_names() {
    let folder = tempfile::tempdir().unwrap();
    let details = json!({ "cached_tokens": 50, "cache_write_tokens": 20 });
    for (counts, cost) in [
        (json!({ "prompt_tokens_details": details }), 300.0 + 50.0 + 300.0),
        (json!({ "prompt_cache_hit_tokens": 50, "prompt_tokens_details": null }), 550.0),
        (json!({ "num_cached_tokens": 50 }), 550.0),
        (json!({ "cached_tokens": 1e30 }), 100.0),
        (json!({ "prompt_tokens": 1001 }), 20_020.0),
    ] {
        let usage = merged(json!({ "prompt_tokens": 100, "completion_tokens": 1 }), counts);
        let model = MockModel::replying([chat_reply(usage)]).await;
        let runtime = runtime_with(table(&folder, &model.url, 10.0));
        let flow = alone("LLM_CALL", model.config(json!({})));
        assert_costs(run(&runtime, &flow, hello()).await.usage, cost);
    }
}

#[tokio::test]
async fn a_cost_limit_needs_no_prices_for_a_listed_or_a_local_model() {
    let load = |provider: &str, model: &str, url: Option<&str>| {
        let config = json!({
            "provider": provider, "model": model, "baseUrl": url, "prompt": "p",
            "budget": { "maxCost": 1 },
        });
        Workflow::parse("f.json", &node("it", "LLM_CALL", config).to_string())
    };
    let local = Some("http://127.0.0.1:1");
    load("openai", "gpt-5", local).unwrap();
    load("ollama", "any", None).unwrap();
    for (provider, model) in [("openai-compatible", "gpt-5"), ("ollama", "big:120b-cloud")] {
        assert_has(load(provider, model, local).unwrap_err(), "prices: {input, output}");
    }
}

#[tokio::test]
async fn a_listed_output_limit_lets_calls_under_a_cost_limit_go_side_by_side() {
    let model = MockModel::echo().await;
    let config = model.config(json!({ "model": "gpt-5", "budget": { "maxCost": 100 } }));
    let node = spawn(&runtime(), "LLM_CALL", config);
    model.hold();
    let both_sent = async {
        eventually(async || model.in_flight() == 2).await;
        model.release();
    };
    let (first, second, ()) = tokio::join!(node.send(hello()), node.send(hello()), both_sent);
    assert!(first.is_ok() && second.is_ok());
}

#[tokio::test]
async fn an_allowance_refuses_a_model_with_no_price() {
    let model = MockModel::echo().await;
    let runtime = runtime();
    let flow = alone("LLM_CALL", model.config(json!({})));
    let allowance = runtime.allowance("month", 5.0).await.unwrap();
    let options = RunOptions::default().allowance(&allowance);
    let run = runtime.start_with(&flow, hello(), options).await.unwrap();
    let report = in_time(run.finish()).await;
    assert_has(error_of(&report), "the allowance needs prices to measure cost");
    assert_eq!(model.calls(), 0);
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn a_resumed_run_keeps_the_price_that_it_was_charged() {
    let folder = tempfile::tempdir().unwrap();
    let model = MockModel::echo().await;
    let start = |input| {
        let store = Store::sqlite(folder.path().join("runs.db")).unwrap();
        let settings = settings(table(&folder, &model.url, input));
        Runtime::builder().settings(settings).store(store).start().unwrap()
    };
    let nodes = [
        node("call", "LLM_CALL", model.config(json!({}))),
        node("ask", "ASK_INPUT", json!({ "prompt": "It cost ${payload.cost}. Go on?" })),
    ];
    let flow = workflow(json!({ "nodes": nodes, "edges": [edge("call", "default", "ask")] }));
    let first = start(1e5);
    let (run, question) = until_asked(&first, &flow, hello()).await;
    let id = run.id().to_owned();
    run.detach();
    first.shutdown().await;

    let second = start(7e5);
    second.answer(&question.id, "approve", &operator()).await.unwrap();
    eventually(async || second.report(&id).await.unwrap().status == RunStatus::Success).await;
    assert_eq!((second.report(&id).await.unwrap().usage.cost, model.calls()), (1.0, 1));
}

#[test]
fn a_file_that_is_no_table_is_refused_when_it_is_set() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "[\n{\"id\": 1}]").unwrap();
    let set = |path: Value| Settings::default().set("llm.model-table", path).unwrap_err();
    assert_has(set(json!(file.path())), "see line 2");
    assert_has(set(json!(file.path().join("none"))), "llm.model-table");
}
