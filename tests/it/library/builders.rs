//! Text from outside stays text, and a second call of a setter loses nothing.

use std::time::Duration;

use super::*;

/// Each would read something, or be a mistake, if it were taken as a template.
const TEXTS: [&str; 6] = [
    "${env.PATH}",
    "$${env.PATH} and $$${payload.message}",
    "decrypted:bank",
    "decrypted:1 ${decrypted:bank}",
    "${ and ${:}",
    "decrypted${:}bank",
];

fn with_a_secret() -> Runtime {
    Runtime::builder().secret("bank", "the-banks-secret").start().unwrap()
}

fn mistake_of(node: impl Into<NodeSpec>) -> LoadError {
    Workflow::builder("test").node("it", node).build().unwrap_err()
}

#[tokio::test]
async fn text_made_at_run_time_reaches_the_model_as_it_is() {
    let model = MockModel::echo().await;
    let runtime = with_a_secret();
    for text in TEXTS.map(String::from) {
        let node = model.node().prompt(&text).system(&text).header("x-note", &text).api_key(&text);
        let node = node.extra_body(Template::plain(json!({ "user": text })));
        let node = node.messages(json!([{ "role": "user", "content": "${env.PATH}" }]));
        in_time(runtime.spawn(node).unwrap().send(says("hi"))).await.unwrap();
        let sent = model.requests().pop().unwrap();
        let said = sent.body["messages"].as_array().unwrap().iter().map(|it| it["content"].clone());
        assert_eq!(Value::from_iter(said), json!([text, "${env.PATH}", text]));
        assert_eq!(sent.body["user"], text);
        assert_eq!(sent.headers["x-note"], text);
        assert_eq!(sent.headers["authorization"], format!("Bearer {text}"));
    }
}

#[tokio::test]
async fn text_made_at_run_time_reaches_a_tool_and_a_person_as_it_is_in_a_later_process() {
    let tools = ToolServer::start().await;
    for text in TEXTS.map(String::from) {
        let store = Store::memory();
        let start = || Runtime::builder().secret("bank", "the-banks-secret").store(store.clone());
        let flow = Workflow::builder("test")
            .node("ask", AskInput::approval(&text))
            .node("call", McpToolCall::new(&tools.url, "echo").argument("text", &text));
        let first = start().start().unwrap();
        let mut run = first.start(&flow.build().unwrap(), says("hi")).await.unwrap();
        let waiting = in_time(run.settle()).await;
        assert_eq!(waiting.inputs[0].prompt, text);
        first.shutdown().await;

        assert_eq!(approve(&start().start().unwrap(), &waiting).await.error, None);
        assert_eq!(tools.calls().pop().unwrap().arguments, json!({ "text": text }));
    }
}

#[tokio::test]
async fn a_literal_and_a_marked_template_are_filled_in() {
    let model = MockModel::echo().await;
    let marked = Template::new(format!("{} ${{payload.message}}", "Say"));
    let node = model.node().system(marked).api_key("decrypted:bank");
    let reply = in_time(with_a_secret().spawn(node).unwrap().send(says("hi"))).await.unwrap();
    let sent = &model.requests()[0];
    assert_eq!(
        (&*reply.content, &sent.body["messages"][0]["content"]),
        ("echo: hi", &json!("Say hi"))
    );
    assert_eq!(sent.headers["authorization"], "Bearer the-banks-secret");
}

#[test]
fn a_placeholder_of_unknown_origin_is_a_mistake() {
    let model = || LlmCall::new(Provider::Ollama, "m").prompt("p");
    let agent = || Agent::new(Provider::Ollama, "m").prompt("p");
    let call = || McpToolCall::stdio("server", "t");
    for text in ["${env.PATH}", "decrypted:bank"] {
        let nodes: [NodeSpec; 10] = [
            LlmCall::new(Provider::Ollama, text).prompt("p").into(),
            model().base_url(format!("http://127.0.0.1/{text}")).into(),
            model().extra_body(json!({ "user": text })).into(),
            model().fallback(Fallback::new(Provider::Ollama, text)).into(),
            model().budget(Budget::new().max_calls(1).agent(text)).into(),
            model().option("system", json!(text)).into(),
            agent().server("s", McpServer::new(text)).into(),
            call().args([text]).into(),
            call().arguments(json!({ "a": [text] })).into(),
            call().approval(Approval::of("t").audience([text])).into(),
        ];
        nodes.into_iter().for_each(|node| assert_says(mistake_of(node), "Template::plain"));
    }
    let code = || String::from("env.PATH");
    let nodes: [NodeSpec; 5] = [
        model().messages(code()).into(),
        call().arguments(code()).into(),
        call().approval(Approval::of("t").when(code())).into(),
        Branch::on(code()).into(),
        Mapper::new().field("a", code()).into(),
    ];
    nodes.into_iter().for_each(|node| assert_says(mistake_of(node), "is an expression"));
}

#[test]
fn setters_of_lists_add() {
    let server = McpServer::stdio("s").args(["1"]).args(["2"]);
    let server = server.allowed_tools(["a"]).allowed_tools(["b"]);
    let rule = Approval::of("c").editable(["x"]).editable(["y"]).audience(["p"]).audience(["q"]);
    let agent = Agent::new(Provider::Ollama, "m")
        .server("s", server.exclude_tools(["c"]).exclude_tools(["d"]))
        .functions(["a"])
        .functions(["b"])
        .require_approval(["a"])
        .approval(rule)
        .require_approval(["b"])
        .once("a", ["x"])
        .once("a", ["y"])
        .read_only(["a"])
        .read_only(["b"])
        .budget(Budget::new().max_calls(1))
        .budget(Budget::new().max_tokens(2))
        .extra_body(json!({ "a": { "b": 1 } }))
        .extra_body(json!({ "a": { "c": 2 } }));
    let server = json!({ "command": "s", "args": ["1", "2"], "allowedTools": ["a", "b"], "excludeTools": ["c", "d"] });
    let expected = json!({
        "servers": { "s": server },
        "functions": ["a", "b"],
        "requireApproval": ["a", { "tool": "c", "editable": ["x", "y"], "audience": ["p", "q"] }, "b"],
        "once": { "a": ["x", "y"] },
        "readOnly": ["a", "b"],
        "budget": [{ "maxCalls": 1 }, { "maxTokens": 2 }],
        "extraBody": { "a": { "b": 1, "c": 2 } },
    });
    let options = expected.as_object().unwrap().iter();
    let at_once =
        options.fold(Agent::new(Provider::Ollama, "m"), |it, (k, v)| it.option(k, v.clone()));
    assert_eq!(format!("{agent:?}"), format!("{at_once:?}"));
}

#[test]
fn two_things_of_one_name_are_an_error() {
    let twice = Runtime::builder().function(counted_pay().0).function(counted_pay().0);
    assert_says(twice.start().unwrap_err(), "two functions named 'pay'");
    let server = || McpServer::stdio("s");
    let agent = Agent::new(Provider::Ollama, "m").prompt("p").server("s", server());
    assert_says(mistake_of(agent.server("s", server())), "two of its servers are named 's'");
}

#[tokio::test]
async fn the_nodes_that_call_nothing_have_builders() {
    let flow = Workflow::builder("test")
        .description("Doubles the large ones")
        .node("rows", ConstantSource::payload().variable("rows", [1, 20, 30]))
        .node("each", Splitter::of("payload.rows"))
        .node("pick", Branch::by_conditions().case("payload > 9", "large").lenient())
        .node("double", Mapper::new().field("n", "payload * 2").lenient())
        .node("all", Aggregate::new())
        .edge("rows", "each")
        .edge("each", "pick")
        .edge_from("pick", "large", "double")
        .edge("double", "all");
    let report = in_time(runtime().run(&flow.build().unwrap(), json!({}))).await.unwrap();
    assert_eq!(report.data::<Value>().unwrap()["items"], json!([{ "n": 40 }, { "n": 60 }]));

    let second = Duration::from_secs(1);
    let ask = AskInput::choice("Which?", ["a", "b"]).default_decision("a").risk(Risk::Low);
    only(ask.ttl(second).audience(["ann"]).route("desk").name("n").context("k", 1));
    only(AskInput::form::<std::collections::HashMap<String, u8>>("?").continue_when_unanswered());
    only(AskInput::text("?").max_attempts(2).backoff(second, second).element_timeout(second));
    only(ConstantSource::metadata().variable("k", "v"));
}

#[tokio::test]
async fn typed_settings_add_and_are_checked() {
    let mut settings = Settings::default();
    settings.deny_input("alpha").unwrap().deny_input("beta").unwrap();
    settings.set_retention(Duration::from_secs(60)).unwrap().set_payload_limit(4096).unwrap();
    settings.set_rate_limit(Provider::Ollama, 60.0).unwrap();
    assert_eq!((settings.retention().as_secs(), settings.payload_limit()), (60, 4096));
    assert_says(settings.set_memory_limit(0).unwrap_err(), "limits.memory-bytes");

    let model = MockModel::echo().await;
    let node = Runtime::builder().settings(settings).start().unwrap().spawn(model.node()).unwrap();
    for word in ["alpha", "beta"] {
        assert_eq!(in_time(node.send(says(word))).await.unwrap_err().kind(), FailureKind::Refused);
    }
}
