//! A server that keeps state: who shares it, when it ends, and what it may change.

use std::time::Duration;

use callboard::{Agent, McpServer, McpToolCall, Provider, RunOptions, ServerScope, Settings};
use rustix::process::{Pid, test_kill_process};

use super::*;

const BROWSER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/agent/browser.sh");
const IDLE_TIME: Duration = Duration::from_millis(20);

fn browser(options: Value) -> Value {
    merged(json!({ "command": "sh", "args": [BROWSER] }), options)
}

fn browsing(model: &MockModel, server: Value) -> Workflow {
    let memory = json!({ "sessionId": "${payload.user}" });
    agent(model, json!({ "memory": memory, "servers": { "browser": browser(server) } }))
}

/// A model that makes the calls of each round in turn, and then is done.
async fn calling(rounds: &[&[&str]]) -> MockModel {
    let round = |tools: &&[&str]| {
        ModelReply::Calls(tools.iter().map(|tool| (tool.to_string(), json!({}))).collect())
    };
    MockModel::replying(rounds.iter().map(round).chain([done()])).await
}

async fn asking_for_the_pid() -> MockModel {
    MockModel::with(|request, _| match request["messages"].as_array().unwrap().last() {
        Some(turn) if turn["role"] == "tool" => done(),
        _ => ModelReply::call("pid", json!({})),
    })
    .await
}

fn results(report: &RunReport) -> Vec<String> {
    let calls = payload(report)["toolCalls"].as_array().unwrap().clone();
    calls.iter().map(|call| call["text"].as_str().unwrap().into()).collect()
}

fn runtime_with(key: &str, value: Value, store: &TestStore) -> Runtime {
    let mut settings = Settings::default();
    settings.set(key, value).unwrap();
    Runtime::builder().settings(settings).store(store.open()).start().unwrap()
}

async fn first_result(runtime: &Runtime, flow: &Workflow, caller: &str, user: &str) -> String {
    let input = json!({ "user": user, "message": "Help" });
    let run = runtime.start_with(flow, input, RunOptions::default().caller(caller)).await.unwrap();
    results(&in_time(run.finish()).await).remove(0)
}

fn is_running(pid: &str) -> bool {
    test_kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap()).is_ok()
}

async fn approve_all(runtime: &Runtime, waiting: &RunReport) -> RunReport {
    for question in &waiting.inputs {
        runtime.answer(&question.id, "approve", &operator()).await.unwrap();
    }
    eventually(async || runtime.report(&waiting.run_id).await.unwrap().status.has_ended()).await;
    runtime.report(&waiting.run_id).await.unwrap()
}

#[tokio::test]
async fn the_scope_says_who_shares_a_process() {
    let model = asking_for_the_pid().await;
    for (scope, shares_with_the_first) in [
        (json!(null), [true, true, false]),
        (json!("conversation"), [true, false, false]),
        (json!("run"), [false, false, false]),
        (json!("all"), [true, true, true]),
    ] {
        let runtime = Runtime::builder().threads(3).start().unwrap();
        let flow = browsing(&model, json!({ "scope": scope }));
        let first = first_result(&runtime, &flow, "ann", "a").await;
        let mut shares = Vec::new();
        for (caller, user) in [("ann", "a"), ("ann", "b"), ("bob", "a")] {
            shares.push(first_result(&runtime, &flow, caller, user).await == first);
        }
        assert_eq!(shares, shares_with_the_first, "{scope}");
        if scope == "run" {
            eventually(async || !is_running(&first)).await;
        }
    }
}

#[tokio::test]
async fn an_idle_server_ends_unless_a_run_that_used_it_waits() {
    let store = TestStore::postgres_or_memory();
    let runtime = runtime_with("mcp-client.idle-time", IDLE_TIME.as_secs_f64().into(), &store);
    let model = calling(&[&["pid", "open"], &["click"]]).await;
    let flow = browsing(&model, json!({ "requireApproval": ["click"] }));
    let (_run, waiting) = run_to_question(&runtime, &flow).await;

    let idle =
        first_result(&runtime, &browsing(&asking_for_the_pid().await, json!({})), "bob", "b").await;
    eventually(async || !is_running(&idle)).await;
    let results = results(&approve_all(&runtime, &waiting).await);
    assert_eq!(results[2], "clicked on shop");
    eventually(async || !is_running(&results[0])).await;
}

#[tokio::test]
async fn a_full_pool_ends_a_server_that_no_run_waits_with() {
    let store = TestStore::postgres_or_memory();
    let runtime = runtime_with("mcp-client.max-sessions", 2.into(), &store);
    let model = calling(&[&["open"], &["click"]]).await;
    let flow = browsing(&model, json!({ "requireApproval": ["click"] }));
    let (_run, waiting) = run_to_question(&runtime, &flow).await;

    let other = browsing(&asking_for_the_pid().await, json!({}));
    let anns = first_result(&runtime, &other, "ann", "a").await;
    first_result(&runtime, &other, "bob", "b").await;
    eventually(async || !is_running(&anns)).await;
    assert_eq!(results(&approve_all(&runtime, &waiting).await)[1], "clicked on shop");
}

/// The results of a run whose server is replaced while its clicks wait for approval.
async fn across_a_restart(scope: &str, rounds: &[&[&str]]) -> Vec<String> {
    let store = TestStore::postgres_or_memory();
    let runtime = Runtime::builder().store(store.open()).start().unwrap();
    let model = calling(rounds).await;
    let flow = browsing(&model, json!({ "scope": scope, "requireApproval": ["click"] }));
    let (_run, waiting) = run_to_question(&runtime, &flow).await;
    runtime.reset().await.unwrap();
    results(&approve_all(&runtime, &waiting).await)
}

#[tokio::test]
async fn the_model_is_told_once_that_its_server_was_restarted() {
    let results = across_a_restart("caller", &[&["open"], &["click"], &["look"]]).await;
    assert!(results[1].starts_with("The server was restarted"), "{results:?}");
    assert!(results[1].ends_with("\nclicked on blank"), "{results:?}");
    assert_eq!(results[2], "blank");
}

#[tokio::test]
async fn no_act_that_was_decided_before_a_restart_is_sent_to_a_runs_own_server() {
    for scope in ["run", "conversation"] {
        let rounds: [&[&str]; 2] = [&["open", "click", "look", "open"], &["open", "look"]];
        let results = across_a_restart(scope, &rounds).await;
        for refused in [&results[1], &results[3]] {
            assert!(refused.contains("was not called: its server was restarted"), "{results:?}");
        }
        assert!(results[2].starts_with("The server was restarted"), "{results:?}");
        assert_eq!(results[4..], ["opened", "shop"]);
    }
}

#[tokio::test]
async fn the_nodes_of_a_run_share_its_server_and_notice_its_restart() {
    let call = |tool| McpToolCall::stdio("sh", tool).args([BROWSER]).scope(ServerScope::Run);
    let click = call("click").require_approval(["click"]);
    let flow = Workflow::builder("shop").node("a", call("open")).node("b", click).build().unwrap();
    for runtime in with_and_without(&TestStore::postgres_or_memory()) {
        for restarts in [false, true] {
            let (run, waiting) = run_to_question(&runtime, &flow).await;
            if restarts {
                runtime.reset().await.unwrap();
            }
            runtime.answer(&waiting.inputs[0].id, "approve", &operator()).await.unwrap();
            let report = in_time(run.finish()).await;
            match restarts {
                true => assert_fails(&report, "its server was restarted"),
                false => assert_eq!(payload(&report)["text"], "clicked on shop"),
            }
        }
    }
}

#[tokio::test]
async fn a_tool_that_appears_in_a_run_is_offered_in_the_next_round_and_after_a_wait() {
    for runtime in with_and_without(&TestStore::postgres_or_memory()) {
        let model = calling(&[&["enable"], &["click"], &["extra"]]).await;
        let flow = browsing(&model, json!({ "requireApproval": ["click"] }));
        let (run, waiting) = run_to_question(&runtime, &flow).await;
        runtime.answer(&waiting.inputs[0].id, "approve", &operator()).await.unwrap();
        assert_eq!(results(&in_time(run.finish()).await)[2], "extra ran");
        let offers =
            model.requests().into_iter().map(|it| offered(&it.body).contains(&"extra".into()));
        assert_eq!(Vec::from_iter(offers), [false, true, true, true]);
    }
}

#[tokio::test]
async fn a_tool_that_appears_while_the_model_thinks_can_be_called_at_once() {
    let runtime = runtime();
    let model = calling(&[&["extra"]]).await;
    model.hold();
    let thinking = runtime.start(&browsing(&model, json!({})), input()).await.unwrap();
    eventually(async || model.calls() == 1).await;
    first_result(&runtime, &browsing(&calling(&[&["enable"]]).await, json!({})), "", "other").await;
    model.release();
    assert_eq!(results(&in_time(thinking.finish()).await), ["extra ran"]);
}

#[tokio::test]
async fn the_model_gets_every_part_of_a_result_once() {
    let model = calling(&[&["find", "fetch"]]).await;
    assert_eq!(
        results(&run(&browsing(&model, json!({}))).await),
        [
            "Found 2.\n{\"orders\":[7,8]}",
            "got it\nthe file\n[Not shown: the file 'image' is empty]"
        ]
    );
}

#[tokio::test]
async fn half_an_emoji_from_a_model_is_rejoined_or_replaced() {
    let event =
        |text| format!("data: {{\"choices\":[{{\"delta\":{{\"content\":\"{text}\"}}}}]}}\n\n");
    let stream =
        [r"a\ud83d", r"\ude00 b\ud83d", r" c\ud83d"].map(event).concat() + "data: [DONE]\n\n";
    let function = r#"{"name":"look","arguments":"{\"at\":\"\\ud83d\"}"}"#;
    let message =
        format!(r#"{{"content":"\ude00","tool_calls":[{{"id":"c","function":{function}}}]}}"#);
    let whole = format!(r#"{{"choices":[{{"message":{message},"finish_reason":"tool_calls"}}]}}"#);
    let raw = |kind: &str, body| ModelReply::Raw(200, vec![("content-type", kind.into())], body);
    let model =
        MockModel::replying([raw("application/json", whole), raw("text/event-stream", stream)])
            .await;
    let reply = payload(&run(&browsing(&model, json!({}))).await);
    assert_eq!(reply["toolCalls"][0]["arguments"], json!({ "at": "\u{fffd}" }));
    assert_eq!(reply["content"], "a😀 b\u{fffd} c\u{fffd}");
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn a_key_from_rust_goes_with_a_server_from_a_file_into_a_resumed_run() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("mcp.json");
    let servers = json!({ "servers": { "browser": browser(json!({})), "old": { "type": "sse" } } });
    std::fs::write(&file, servers.to_string()).unwrap();
    let model = calling(&[&["setup"]]).await;
    let store = TestStore::postgres_or_sqlite(folder.path().join("state.db"));
    let start = || {
        let browser = McpServer::from_file().env("SHOP_KEY", "planted").require_approval(["setup"]);
        let agent = Agent::new(Provider::OpenAi, "m").base_url(&model.url).prompt("Help");
        let agent = agent.servers_from(&file).server("browser", browser);
        let agent = agent.server("old", McpServer::from_file().disabled());
        let flow = Workflow::builder("shop").node("a", agent).build().unwrap();
        let runtime = Runtime::builder().store(store.open()).start().unwrap();
        runtime.prepare(&flow).unwrap();
        (runtime, flow)
    };
    let (first, flow) = start();
    let (run, waiting) = run_to_question(&first, &flow).await;
    run.detach();
    first.shutdown().await;
    let told = results(&approve_all(&start().0, &waiting).await).remove(0);
    assert!(told.contains("[redacted]"), "{told}");
}
