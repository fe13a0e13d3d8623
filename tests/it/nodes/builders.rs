//! The typed builders write options that the nodes accept. No node here is ever run.

use super::*;

const URL: &str = "http://127.0.0.1/mcp";
const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn every_setter_is_accepted() {
    let budget = Budget::new().max_calls(1).agent("a").hard_stop();
    let model = LlmCall::new(Provider::OpenAi, "m")
        .api_key("key")
        .header("a", "b")
        .secret_header("c", "d")
        .base_url(URL)
        .api(Api::Responses)
        .prompt("p")
        .system("s")
        .messages("payload.history")
        .tools(json!([{ "name": "t" }]))
        .temperature(0.5)
        .max_tokens(9)
        .timeout(MINUTE)
        .retries(1)
        .prices(1.0, 2.0)
        .budget(budget.clone().max_tokens(9).max_cost(0.5))
        .extra_body(json!({ "seed": 1 }))
        .output::<Vec<String>>()
        .output_schema(json!({ "type": "object" }))
        .allow_ask_input()
        .failure_mode(FailureMode::Continue)
        .route_by_status()
        .concurrency(2)
        .node_timeout(MINUTE)
        .on_error(OnError::Route);
    let call = McpToolCall::new(URL, "t")
        .auth_token("decrypted:crm")
        .header("a", "b")
        .secret_header("c", "d")
        .timeout(MINUTE)
        .protocol_version("2025-06-18".parse().unwrap())
        .allowed_tools(["t"])
        .arguments(json!({ "a": 1 }))
        .require_approval(["*"])
        .approval_signal("s")
        .approval_timeout(MINUTE)
        .idempotent(["t"])
        .allow_ask_input()
        .input_risk_floor(Risk::Low)
        .input_ttl(MINUTE)
        .input_audience(["ann"])
        .input_route("desk")
        .input_max_asks(1)
        .fail_when_unanswered()
        .budget(budget)
        .result_key("k")
        .failure_mode(FailureMode::Continue)
        .route_by_status();
    let specs: [NodeSpec; 8] = [
        model.into(),
        call.into(),
        McpToolCall::stdio("server", "t").args(["-v"]).env("KEY", "value").into(),
        McpListTools::new(URL).auth_token("token").allowed_tools(["t"]).timeout(MINUTE).into(),
        McpListTools::stdio("server").args(["-v"]).env("KEY", "${env.KEY}").into(),
        SessionMemory::load("s", "m").max_turns(4).into(),
        SessionMemory::append().session_id("s").message("m").assistant("a").into(),
        SessionMemory::delete("s").on_error(OnError::Continue).into(),
    ];
    for spec in specs {
        Workflow::builder("test").node("it", spec).build().unwrap();
    }
}

#[test]
fn a_builders_mistakes_are_those_of_a_file() {
    let model = LlmCall::new(Provider::Ollama, "m").timeout(Duration::ZERO);
    let endless = Budget::new().max_cost(f64::NAN);
    let error = runtime().spawn(model.prices(1.0, 1.0).budget(endless)).unwrap_err();
    for expected in
        ["messages or prompt is mandatory", "timeout must be positive", "budget.maxCost must be"]
    {
        assert_has(&error, expected);
    }
}

#[tokio::test]
async fn an_edge_from_a_named_port_carries_only_what_leaves_there() {
    let model = MockModel::with(|_, _| ModelReply::Raw(400, Vec::new(), "no".into())).await;
    let say = |text| NodeSpec::new("MAPPER").option("mapping", json!({ "said": text }));
    let flow = Workflow::builder("test")
        .node("ask", model.node().on_error(OnError::Route))
        .node("thanks", say("'thanks'"))
        .node("sorry", say("'sorry'"))
        .edge("ask", "thanks")
        .edge_from("ask", "error", "sorry");
    let report = run(&runtime(), &flow.build().unwrap(), hello()).await;
    assert_eq!(result_of(&report).payload["said"], "sorry");
}

#[test]
fn an_unknown_type_gets_the_nearest_name_or_else_all() {
    let refusal = |kind| Workflow::builder("test").node("it", NodeSpec::new(kind)).build();
    assert_has(refusal("llm-call").unwrap_err(), "(did you mean 'LLM_CALL'?)");
    assert_has(refusal("LLM").unwrap_err(), "(the types are AGENT, AGGREGATE, ");
}
