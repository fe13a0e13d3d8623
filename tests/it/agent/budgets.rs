use super::*;

/// Runs an agent whose model asks for three tools in every round. Gives the calls to each.
async fn spend(of_the_agent: Value, of_the_server: Value) -> (RunReport, usize, usize) {
    let tools = ToolServer::start().await;
    let model =
        MockModel::replying([calls([(); 3].map(|()| ("echo", json!({ "text": "x" }))))]).await;
    let report = run(&agent(&model, merged(shop(&tools, of_the_server), of_the_agent))).await;
    (report, model.calls(), tools.calls().len())
}

fn max_calls(calls: u32) -> Value {
    json!({ "budget": { "maxCalls": calls } })
}

#[tokio::test]
async fn max_calls_counts_model_and_tool_calls_exactly_whoever_sets_it() {
    let none = || json!({});
    for (agent, server) in
        [(max_calls(7), none()), (none(), max_calls(7)), (max_calls(7), max_calls(99))]
    {
        let (report, model_calls, tool_calls) = spend(agent, server).await;
        assert_fails(&report, "budget exceeded");
        assert_eq!((report.usage.calls, model_calls, tool_calls), (7, 2, 5));
    }
}

#[tokio::test]
async fn a_token_limit_stops_the_model_after_at_most_one_call_over() {
    let (report, model_calls, tool_calls) =
        spend(json!({ "budget": { "maxTokens": 20 } }), json!({})).await;
    assert_fails(&report, "LLM budget exceeded");
    assert_eq!((report.usage.tokens(), model_calls, tool_calls), (30, 2, 6));
}

#[tokio::test]
async fn a_server_with_a_counter_of_its_own_runs_out_while_the_model_goes_on() {
    let own = json!({ "budget": { "maxCalls": 2, "agent": "shop" } });
    let (report, model_calls, tool_calls) = spend(json!({ "maxRounds": 3 }), own).await;
    assert_fails(&report, "maxRounds");
    assert_eq!((model_calls, tool_calls), (3, 2));
}

#[tokio::test]
async fn a_hard_stop_gets_past_failure_mode() {
    let soft = json!({ "failureMode": "CONTINUE", "budget": { "maxCalls": 2 } });
    assert_eq!(spend(soft, json!({})).await.0.results[0].metadata["llmSuccess"], false);
    let hard = json!({ "failureMode": "CONTINUE", "budget": { "maxCalls": 2, "hardStop": true } });
    assert_fails(&spend(hard, json!({})).await.0, "budget exceeded");
}
