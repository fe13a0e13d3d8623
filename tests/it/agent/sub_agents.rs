//! Agents that call other workflows.

use callboard::{Agent, Answer, Budget, ConversationFilter, Event, Loader, Provider, RetryOptions};
use tempfile::TempDir;

use super::*;

fn task(name: &str) -> (&str, Value) {
    (name, json!({ "message": "Refund order 7" }))
}

/// Makes `first` as its first reply in each conversation, and then repeats what it was last told.
async fn calling(first: ModelReply) -> MockModel {
    MockModel::with(move |request, _| {
        let last = request["messages"].as_array().unwrap().last().unwrap();
        match last["role"].as_str() {
            Some("tool") => ModelReply::text(format!("<{}>", last["content"].as_str().unwrap())),
            _ => first.clone(),
        }
    })
    .await
}

fn coordinator(model: &MockModel, sub_agents: &[(&str, &Workflow)]) -> Agent {
    let agent = Agent::new(Provider::OpenAi, "m").base_url(&model.url).prompt("${payload.message}");
    sub_agents.iter().fold(agent, |agent, (name, flow)| agent.sub_agent(name, "Helps", flow))
}

fn desk(agent: Agent) -> Workflow {
    Workflow::builder("desk").node("desk", agent).build().unwrap()
}

fn children(report: &RunReport) -> Vec<(&str, RunStatus, u64)> {
    report.sub_agents.iter().map(|it| (it.path.as_str(), it.status, it.usage.calls)).collect()
}

fn folder_with(files: &[(&str, Value)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, content) in files {
        std::fs::write(folder.path().join(name), content.to_string()).unwrap();
    }
    folder
}

fn file_that_calls(agents: Value) -> Value {
    let config = json!({ "provider": "ollama", "model": "m", "prompt": "x", "agents": agents });
    json!({ "description": "Helps", "nodeId": "agent", "type": "AGENT", "config": config })
}

#[tokio::test]
async fn a_specialists_approval_makes_the_run_wait_while_the_other_goes_on() {
    for runtime in with_and_without(&TestStore::postgres_or_memory()) {
        let tools = ToolServer::start().await;
        let (refunder, writer) = (calling(refund()).await, MockModel::echo().await);
        let billing = agent(&refunder, shop(&tools, json!({ "requireApproval": ["refund"] })));
        let notes = agent(&writer, json!({ "prompt": "${start.message}" }));
        let model = calling(calls([task("billing"), task("notes")])).await;
        let flow = desk(coordinator(&model, &[("billing", &billing), ("notes", &notes)]));
        let (run, waiting) = run_to_question(&runtime, &flow).await;
        assert_eq!(waiting.inputs[0].node_id, "desk/billing/agent");
        assert_eq!((tools.calls().len(), writer.calls()), (0, 1));

        runtime.answer(&waiting.inputs[0].id, "approve", &operator()).await.unwrap();
        let report = in_time(run.finish()).await;
        assert_eq!(
            last_heard(&model)[2..],
            ["tool: <refunded order 7>", "tool: echo: Refund order 7"]
        );
        let ended =
            [("desk/billing", RunStatus::Success, 3), ("desk/notes", RunStatus::Success, 1)];
        assert_eq!((children(&report), report.usage.calls), (ended.into(), 8));
        assert_eq!((tools.calls().len(), refunder.calls(), writer.calls()), (1, 2, 1));
    }
}

#[tokio::test]
async fn the_parents_budget_and_the_childs_own_both_hold_across_waits() {
    let agent_of_its_own = json!({ "maxCalls": 3, "agent": "apart" });
    for (parent, own, refunds) in
        [(5, json!(null), 1), (50, agent_of_its_own, 1), (50, json!({ "maxCalls": 5 }), 2)]
    {
        let store = TestStore::postgres_or_memory();
        let runtime = Runtime::builder().store(store.open()).start().unwrap();
        let (tools, endless) = (ToolServer::start().await, MockModel::replying([refund()]).await);
        let options =
            shop(&tools, json!({ "requireApproval": ["refund"], "failureMode": "ERROR" }));
        let billing = agent(&endless, merged(options, json!({ "budget": own })));
        let model = calling(calls([task("billing")])).await;
        let budget = Budget::new().max_calls(parent);
        let flow = desk(coordinator(&model, &[("billing", &billing)]).budget(budget));
        let (mut run, mut report) = run_to_question(&runtime, &flow).await;
        while report.status == RunStatus::Waiting {
            runtime.answer(&report.inputs[0].id, "approve", &operator()).await.unwrap();
            report = in_time(run.settle()).await;
        }
        assert_fails(&report, "node 'desk': sub-agent 'billing': node 'agent': ");
        assert_fails(&report, "budget exceeded");
        assert_eq!((tools.calls().len(), endless.calls()), (refunds, refunds + 1), "{own}");
    }
}

#[tokio::test]
async fn a_retry_goes_on_inside_the_child_that_failed() {
    let store = TestStore::postgres_or_memory();
    let runtime = Runtime::builder().store(store.open()).start().unwrap();
    let tools = ToolServer::start().await;
    let broken = MockModel::replying([refund(), ModelReply::error(400, "out of order")]).await;
    let billing = agent(&broken, shop(&tools, json!({})));
    let model = calling(calls([task("billing")])).await;
    let failed = run_on(&runtime, &desk(coordinator(&model, &[("billing", &billing)]))).await;
    assert_fails(&failed, "out of order");
    assert_eq!((failed.sub_agents[0].status, model.calls()), (RunStatus::Failure, 1));

    let working = MockModel::replying([done()]).await;
    let options = RetryOptions::default().model(Some("desk/billing/agent"), Provider::OpenAi, "m");
    let retry = runtime.retry_with(&failed.run_id, options.base_url(&working.url)).await.unwrap();
    assert_eq!(payload(&in_time(retry.finish()).await)["content"], "<Done.>");
    assert_eq!((tools.calls().len(), working.calls(), model.calls()), (1, 1, 2));
}

#[tokio::test]
async fn cancelling_the_run_stops_its_child() {
    let (slow, runtime) = (MockModel::echo().await, runtime());
    slow.hold();
    let model = calling(calls([task("notes")])).await;
    let flow = desk(coordinator(&model, &[("notes", &agent(&slow, json!({})))]));
    let run = runtime.start(&flow, input()).await.unwrap();
    eventually(async || slow.in_flight() == 1).await;
    runtime.cancel(run.id()).await.unwrap();
    let report = in_time(run.finish()).await;
    assert_eq!(children(&report), [("desk/notes", RunStatus::Cancelled, 1)]);
    eventually(async || slow.in_flight() == 0).await;
}

#[tokio::test]
async fn a_parents_rule_asks_before_the_child_starts() {
    let (writer, runtime) = (MockModel::echo().await, runtime());
    let model = calling(calls([task("notes")])).await;
    let asking = coordinator(&model, &[("notes", &agent(&writer, json!({})))]);
    let flow = desk(asking.option("requireApproval", "*"));
    let (run, waiting) = run_to_question(&runtime, &flow).await;
    runtime.answer(&waiting.inputs[0].id, Answer::new("reject"), &operator()).await.unwrap();
    let report = in_time(run.finish()).await;
    assert!(payload(&report)["content"].as_str().unwrap().contains("rejected"));
    assert_eq!((writer.calls(), report.sub_agents.len()), (0, 0));
}

#[tokio::test]
async fn listeners_get_a_childs_result_and_none_of_its_text() {
    let writer = MockModel::echo().await;
    let model = MockModel::replying([calls([task("notes")]), done()]).await;
    let flow = desk(coordinator(&model, &[("notes", &agent(&writer, json!({})))]));
    let runtime = runtime();
    let mut run = runtime.start(&flow, input()).await.unwrap();
    let (mut said, mut results) = (String::new(), Vec::new());
    while let Some(event) = in_time(run.next()).await {
        match event {
            Event::Text { text, .. } => said += &text,
            Event::ToolResult { text, .. } => results.push(text),
            _ => {}
        }
    }
    assert_eq!((said.as_str(), results), ("Done.", vec!["echo: Refund order 7".to_owned()]));
}

#[tokio::test]
async fn a_stored_run_keeps_its_childs_file_and_offers_its_input_schema() {
    let model = calling(ModelReply::call("check", json!({ "order": 7 }))).await;
    let schema = json!({ "type": "object", "properties": { "order": { "type": "integer" } } });
    let ask = json!({ "nodeId": "ask", "type": "ASK_INPUT", "config": { "prompt": "Order ${start.order}?" } });
    let shape = json!({ "nodeId": "shape", "type": "MAPPER", "config": { "mapping": { "checked": "start.order" } } });
    let agents = json!({ "agents": { "check": { "file": "check.json" } } });
    let folder = folder_with(&[
        (
            "check.json",
            json!({ "description": "Checks", "inputSchema": schema, "nodes": [ask, shape] }),
        ),
        ("desk.json", json!({ "nodeId": "desk", "type": "AGENT", "config": model.config(agents) })),
    ]);
    let store = TestStore::postgres_or_memory();
    let open = || Runtime::builder().store(store.open()).start().unwrap();
    let first = open();
    let flow = Workflow::from_file(folder.path().join("desk.json")).unwrap();
    let (run, waiting) = run_to_question(&first, &flow).await;
    assert_eq!(waiting.inputs[0].prompt, "Order 7?");
    let offered = &model.requests()[0].body["tools"][0]["function"];
    assert_eq!((&offered["description"], &offered["parameters"]), (&json!("Checks"), &schema));
    run.detach();
    first.shutdown().await;
    drop(folder);

    let second = open();
    let run = second.join(&waiting.run_id).await.unwrap();
    second.answer(&waiting.inputs[0].id, "approve", &operator()).await.unwrap();
    assert_eq!(payload(&in_time(run.finish()).await)["content"], r#"<{"checked":7}>"#);
}

#[tokio::test]
async fn a_state_machine_two_levels_down_is_resumed_beside_other_work() {
    let store = TestStore::postgres_or_memory();
    let runtime = Runtime::builder().store(store.open()).threads(2).start().unwrap();
    let (tools, writer) = (ToolServer::start().await, MockModel::echo().await);
    let echo = json!({ "arguments": { "text": "${start.message}" }, "requireApproval": "*" });
    let machine = workflow(json!({
        "workflowId": "machine",
        "nodes": [{ "nodeId": "say", "type": "MCP_TOOL_CALL", "config": tools.config("echo", echo) }],
        "steps": [{ "states": ["0", "end"], "actions": [{ "actor": "say", "method": "call" }] }],
    }));
    let middle =
        desk(coordinator(&calling(calls([task("machine")])).await, &[("machine", &machine)]));
    let model = calling(calls([task("notes"), task("middle")])).await;
    let flow =
        desk(coordinator(&model, &[("middle", &middle), ("notes", &agent(&writer, json!({})))]));
    let (run, waiting) = run_to_question(&runtime, &flow).await;
    assert_eq!(waiting.inputs[0].node_id, "desk/middle/desk/machine/say");
    runtime.answer(&waiting.inputs[0].id, "approve", &operator()).await.unwrap();
    let report = in_time(run.finish()).await;
    assert!(payload(&report)["content"].as_str().unwrap().contains("Refund order 7"));
    let paths = Vec::from_iter(children(&report).into_iter().map(|(path, _, calls)| (path, calls)));
    assert_eq!(paths, [("desk/notes", 1), ("desk/middle", 4), ("desk/middle/desk/machine", 1)]);
}

#[test]
fn mistakes_in_the_tree_of_files_are_found_at_load() {
    let calls = |file: &str| file_that_calls(json!({ "next": { "file": file } }));
    let leaf = file_that_calls(json!({}));
    let folder = folder_with(&[
        ("a.json", calls("b.json")),
        ("b.json", calls("./a.json")),
        ("lost.json", calls("nowhere.json")),
        ("0.json", calls("1.json")),
        ("1.json", calls("2.json")),
        ("2.json", calls("3.json")),
        ("3.json", calls("4.json")),
        ("4.json", calls("5.json")),
        ("5.json", leaf.clone()),
        ("mute.json", merged(leaf.clone(), json!({ "description": null }))),
        ("to-mute.json", calls("mute.json")),
        ("queued.json", merged(leaf, json!({ "queueBy": "${payload.user}" }))),
        ("to-queued.json", calls("queued.json")),
        ("typo.json", file_that_calls(json!({ "next": { "flie": "5.json" } }))),
    ]);
    for (file, mistake) in [
        ("a.json", "in a cycle: a → b → a"),
        ("lost.json", "sub-agent 'next': nowhere.json cannot be loaded"),
        ("0.json", "at most 4 levels deep"),
        ("to-mute.json", "it needs a description"),
        ("to-queued.json", "it has queueBy"),
        ("typo.json", "unknown option 'flie'"),
    ] {
        let error = Workflow::from_file(folder.path().join(file)).unwrap_err().to_string();
        assert!(error.contains(mistake), "{error}");
    }
    Workflow::from_file(folder.path().join("1.json")).unwrap();

    let overriding = |node| Loader::new().model(Some(node), Provider::Ollama, "other");
    overriding("agent/next/agent").file(folder.path().join("4.json")).unwrap();
    for node in ["agent/next/agnet", "agent/nxet/agent"] {
        let error = overriding(node).file(folder.path().join("4.json")).unwrap_err();
        assert!(error.to_string().contains("there is no model node"), "{error}");
    }
    let mut settings = callboard::Settings::default();
    settings.set_text("limits.nodes=4").unwrap();
    let error = Loader::new().settings(settings).file(folder.path().join("1.json")).unwrap_err();
    assert!(error.to_string().contains("exceeds limits.nodes"), "{error}");
}

#[tokio::test]
async fn forgetting_a_conversation_erases_what_a_child_remembers_of_it() {
    for runtime in with_and_without(&TestStore::postgres_or_memory()) {
        let writer = MockModel::echo().await;
        let notes = agent(&writer, json!({ "memory": { "sessionId": "c1" } }));
        let model = calling(calls([task("notes")])).await;
        let flow = desk(coordinator(&model, &[("notes", &notes)]).memory("c1"));
        let turns_heard = async || {
            in_time(runtime.run(&flow, json!({ "message": "Help" }))).await.unwrap();
            last_heard(&writer).len()
        };
        assert_eq!([turns_heard().await, turns_heard().await], [1, 3]);
        let forgotten = runtime.forget(ConversationFilter::session("c1")).await.unwrap();
        assert_eq!((forgotten.conversations, turns_heard().await), (2, 1));
    }
}
