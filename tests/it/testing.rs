//! Tests of workflows, written in Rust and in files.

use callboard::{
    Expect, ExpectedCall, RunStatus, Runtime, Script, ScriptBuilder, Test, TestReport, Value,
    Workflow, json,
};

use crate::support::*;

struct Shop {
    model: MockModel,
    tools: ToolServer,
}

impl Shop {
    async fn open() -> Self {
        let refund = |order| ModelReply::call("refund", json!({ "order": order }));
        let model = MockModel::replying([refund(8), refund(9), ModelReply::text("Real.")]).await;
        Self { model, tools: ToolServer::start().await }
    }

    fn agent(&self, more: Value) -> Workflow {
        let shop = json!({ "url": self.tools.url, "requireApproval": ["refund"], "bind": { "customer": "ada" } });
        let config = self.model.config(merged(json!({ "servers": { "shop": shop } }), more));
        workflow(json!({ "nodeId": "help", "type": "AGENT", "config": config }))
    }

    fn test(&self, script: ScriptBuilder) -> Test {
        let priced = self.agent(json!({ "prices": { "input": 1000, "output": 1000 } }));
        Test::new(&priced, json!({ "message": "Help" }), script.build().unwrap())
    }
}

fn refunding() -> ScriptBuilder {
    Script::builder()
        .tool_call("help", "refund", json!({ "order": 7 }))
        .reply("help", "It is done.")
}

async fn run(test: Test) -> TestReport {
    in_time(runtime().test(&test)).await.unwrap()
}

#[tokio::test]
async fn each_assertion_can_pass_and_says_what_happened_when_it_fails() {
    let shop = Shop::open().await;
    let test = shop.test(refunding().tool_result("refund", "ok").answer("approve"));
    let order = |order| ExpectedCall::new("refund").arguments(json!({ "order": order }));
    let all = Expect::new().contains("done").asked("refund").max_cost(1.0);
    run(test.clone().expect(all.call(order(7.0).times(1)).call(order(8.0).times(0))))
        .await
        .assert_passed();

    let made = r#"1 call: refund {"order":7,"customer":"ada"}"#;
    for (expect, expected, happened) in [
        (Expect::new().status(RunStatus::Failure), "FAILURE", "SUCCESS"),
        (Expect::new().contains("ok"), "text that contains \"ok\"", "\"It is done.\""),
        (
            Expect::new().asked("echo"),
            "a person is asked about echo",
            "a person was asked about refund",
        ),
        (Expect::new().nothing_asked(), "nobody is asked", "a person was asked about refund"),
        (Expect::new().call("echo"), "a call of echo", made),
        (Expect::new().call(order(8.5)), "a call of refund with {\"order\":8.5}", made),
        (Expect::new().call(ExpectedCall::new("refund").times(2)), "2 calls of refund", made),
        (Expect::new().no_calls(), "no call", made),
        (Expect::new().max_cost(0.0), "a cost of at most 0", "a cost of 0.0"),
    ] {
        let shown = run(test.clone().expect(expect)).await.to_string();
        assert!(
            shown.starts_with(&format!("expected: {expected}\nhappened: {happened}")),
            "{shown}"
        );
    }
    let unpriced = test.workflow(&shop.agent(json!({}))).expect(Expect::new().max_cost(1.0));
    assert!(run(unpriced).await.to_string().contains("has no price"));
    assert_eq!((shop.model.calls(), shop.tools.calls().len()), (0, 0));
}

#[tokio::test]
async fn a_test_calls_a_real_tool_only_if_it_says_so() {
    let shop = Shop::open().await;
    let unsaid = run(shop.test(refunding().answer("approve"))).await;
    assert!(unsaid.to_string().contains("the script has no tools.refund"), "{unsaid}");
    assert_eq!(shop.tools.calls().len(), 0);
    run(shop.test(refunding().answer("approve").real_tools())).await.assert_passed();
    assert_eq!(shop.tools.calls().len(), 1);
    assert!(refunding().real_tools().tool_result("refund", "ok").build().is_err());
}

#[tokio::test]
async fn with_no_answers_a_run_waits_and_an_unused_answer_fails() {
    let shop = Shop::open().await;
    let script = || refunding().tool_result("refund", "ok");
    let waits = Expect::new().status(RunStatus::Waiting).asked("refund").no_calls();
    run(shop.test(script()).expect(waits)).await.assert_passed();
    assert!(!run(shop.test(script())).await.passed());
    let spare =
        run(shop.test(script().answer("approve").answer("reject").reply("help", "More"))).await;
    assert!(spare.to_string().starts_with("expected: a question for answer 2"), "{spare}");
    assert_eq!((spare.mismatches.len(), spare.unused_replies), (1, 1));
}

#[tokio::test]
async fn a_real_model_gets_the_schemas_the_history_and_a_result_for_its_own_arguments() {
    let shop = Shop::open().await;
    let properties = json!({ "customer": { "type": "string" }, "order": { "type": "integer" } });
    let arguments = |order| json!({ "customer": "ada", "order": order });
    let script = Script::builder()
        .schema(
            "shop",
            "refund",
            "Pays back",
            json!({ "type": "object", "properties": properties }),
        )
        .tool_result_for("refund", arguments(7), "seven")
        .tool_result_for("refund", arguments(8), "eight")
        .history("s", "I am Ada.", "Hello.")
        .answer("approve")
        .answer("approve");
    let remembering = shop.agent(json!({ "memory": { "sessionId": "s" } }));
    let tested = run(shop.test(script).workflow(&remembering).real_models()).await;
    assert!(
        tested.to_string().contains("no result under tools.refund for {\"order\":9"),
        "{tested}"
    );

    let request = shop.model.requests().pop().unwrap().body;
    let offered = &request["tools"][0]["function"];
    assert_eq!(offered["description"], "Pays back");
    assert_eq!(offered["parameters"]["properties"], json!({ "order": { "type": "integer" } }));
    let turns = &request["messages"];
    assert_eq!([&turns[0]["content"], &turns[4]["content"]], ["I am Ada.", "eight"]);
}

#[tokio::test]
async fn a_test_gives_its_run_a_caller_and_variables_and_does_not_wait_between_attempts() {
    let config = json!({ "provider": "ollama", "model": "m", "prompt": "p", "retries": 9 });
    let arguments =
        json!({ "arguments": { "text": "${context.caller} in ${env.A_TESTS_REGION}" } });
    let echo = ToolServer::start().await.config("echo", arguments);
    let nodes = json!([
        { "nodeId": "ask", "type": "LLM_CALL", "config": config },
        { "nodeId": "say", "type": "MCP_TOOL_CALL", "config": echo },
    ]);
    let script = (0..9).fold(Script::builder(), |script, _| script.model_error("ask", "down"));
    let script = script
        .reply("ask", "up")
        .tool_result_for("echo", json!({ "text": "ada in Oslo" }), "heard")
        .build()
        .unwrap();
    let test = Test::new(&workflow(json!({ "nodes": nodes })), json!({}), script);
    let test = test.caller("ada").variable("A_TESTS_REGION", "Oslo");
    run(test.expect(Expect::new().contains("heard"))).await.assert_passed();
}

#[test]
fn every_mistake_in_a_test_is_reported_with_its_line() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.yaml");
    let text = "workflow: []\nexpect:\n  status: fine\n  calls: [{}]\n  cost: 1\n\
                tools:\n  a: {byArguments: [{arguments: {}}]}\nhistory:\n  s: [{role: king}]\nexpects: {}\n";
    std::fs::write(&path, text).unwrap();
    let error = Test::from_file(path).unwrap_err().to_string();
    for fault in [
        ":1: workflow must be text",
        "unknown key 'expect.cost'",
        ":3: status must be one of",
        ":4: each of calls needs a tool",
        ":7: each of byArguments needs one of",
        ":9: this is not a turn",
        ":10: unknown key 'expects'",
    ] {
        assert!(error.contains(fault), "no '{fault}' in {error}");
    }
}

#[tokio::test]
async fn a_stored_run_that_waits_keeps_its_place_among_equal_calls() {
    let shop = Shop::open().await;
    let script = Script::builder()
        .tool_call("help", "refund", json!({ "order": 7 }))
        .tool_call("help", "refund", json!({ "order": 7 }))
        .reply("help", "Done.")
        .tool_result("refund", "first")
        .tool_result("refund", "second");
    let store = TestStore::postgres_or_memory();
    let runtime = Runtime::builder().store(store.open()).script(script.build().unwrap());
    let runtime = runtime.start().unwrap();
    let mut started =
        runtime.start(&shop.agent(json!({})), json!({ "message": "Help" })).await.unwrap();
    let mut report = in_time(started.settle()).await;
    while let Some(question) = report.inputs.first() {
        let run = runtime.answer(&question.id, "approve", &operator()).await;
        report = in_time(run.unwrap().unwrap().settle()).await;
    }
    let calls = &report.output().unwrap()["toolCalls"];
    assert_eq!([&calls[0]["text"], &calls[1]["text"]], ["first", "second"]);
}
