//! `replay` and `test`.

use callboard::{Value, json};

use super::harness::{Project, text};
use super::refunding_agent;
use crate::support::*;

async fn run_id(project: &Project, exit: i32) -> String {
    text(&project.run("run flow.json -m hi --json").await.exits(exit).json()["runId"]).into()
}

async fn unasked_agent(tools: &ToolServer) -> (Value, MockModel) {
    refunding_agent(tools, "c1", json!({ "requireApproval": null })).await
}

#[tokio::test]
async fn a_failed_run_becomes_a_test_that_fails_until_the_workflow_is_mended() {
    let tools = ToolServer::start().await;
    let (agent, model) = unasked_agent(&tools).await;
    let flow = |field: &str| {
        let mapping = json!({ "mapping": { "answer": format!("payload.{field}.trim()") } });
        json!({ "nodes": [agent, { "nodeId": "wrap", "type": "MAPPER", "config": mapping }] })
    };
    let project = Project::with(&flow("contents"));
    let run = run_id(&project, 1).await;

    let saved = project.run(&format!("replay {run} --save tests/refund.yaml")).await.exits(0);
    saved.shows("Nothing differs").notes("callboard test tests/refund.yaml");
    let failed = project.run("test tests").await.exits(1).shows("FAIL  tests/refund.yaml");
    failed.shows("expected: SUCCESS").shows("happened: FAILURE: node 'wrap'");

    project.write("flow.json", flow("content").to_string());
    project.run("test").await.exits(0).prints("ok    tests/refund.yaml\n1 passed, 0 failed\n");
    assert_eq!((tools.calls().len(), model.calls()), (1, 2));
    assert_eq!(project.run("runs --json").await.json().as_array().unwrap().len(), 1);
    project.run(&format!("replay {run} --save flow.json")).await.exits(2).notes("there already");
}

#[tokio::test]
async fn a_mend_that_needs_one_more_reply_gets_it_from_the_replay() {
    let tools = ToolServer::start().await;
    let (mended, model) = unasked_agent(&tools).await;
    let mut old = mended.clone();
    old["config"]["budget"] = json!({ "maxCalls": 2 });
    let project = Project::with(&old);
    let run = run_id(&project, 1).await;

    project.write("flow.json", mended.to_string());
    let replayed = project.run(&format!("replay {run} --with flow.json --save t.json")).await;
    replayed.exits(0).shows("now: SUCCESS: Done.").shows("reused: 1; made: 1 call");
    assert_eq!(project.run("test t.json --json").await.exits(0).json()[0]["passed"], true);
    project.write("flow.json", old.to_string());
    project.run("test t.json").await.exits(1).shows("budget");
    assert_eq!((tools.calls().len(), model.calls()), (1, 2));
}

#[tokio::test]
async fn another_model_is_real_and_the_tools_are_still_recorded() {
    let tools = ToolServer::start().await;
    let project = Project::with(&unasked_agent(&tools).await.0);
    let run = run_id(&project, 0).await;
    project.run(&format!("replay {run} --save t.yaml")).await.exits(0);

    for (customer, exit) in [("c1", 0), ("c2", 1)] {
        let other = refunding_agent(&tools, customer, json!({})).await.1;
        let model = format!("--model openai:other --base-url {}", other.url);
        let replayed = project.run(&format!("replay {run} {model}")).await.exits(exit);
        let tested = project.run(&format!("test t.yaml {model}")).await.exits(exit);
        if exit == 1 {
            let replayed = replayed.shows("Not called: refund").shows("New call: refund");
            replayed.shows("Stopped at 'support': not recorded");
            tested.shows("no result under tools.refund");
        }
        assert_eq!(other.calls(), if exit == 0 { 4 } else { 2 });
    }
    project.write("bare.yaml", "replies: real\ntools: {refund: ok}");
    project.run("run flow.json --script bare.yaml -m hi").await.exits(0).notes("add `schemas`");
    assert_eq!(tools.calls().len(), 1);
}

#[tokio::test]
async fn a_reply_is_not_reused_once_the_tools_or_the_fallback_that_gave_it_have_changed() {
    let down = MockModel::with(|_, _| ModelReply::error(503, "down")).await;
    let spare = MockModel::echo().await;
    let flow = |description: &str, temperature: f64| {
        let fallback = json!({ "provider": "openai", "model": "spare", "baseUrl": spare.url, "temperature": temperature });
        let tools = json!([{ "name": "look", "description": description }]);
        super::llm("ask", &down, json!({ "tools": tools, "fallback": [fallback], "retries": 0 }))
    };
    let project = Project::with(&flow("Looks", 0.0));
    let run = run_id(&project, 0).await;
    for (calls, edited) in (1..).zip([flow("Looks", 0.0), flow("Looks", 1.0), flow("Peeks", 0.0)]) {
        project.write("edited.json", edited.to_string());
        project.run(&format!("replay {run} --with edited.json")).await.exits(0);
        assert_eq!(spare.calls(), calls);
    }
}

#[cfg(feature = "server")]
#[tokio::test]
async fn a_replay_and_a_test_start_no_server_and_send_no_notice() {
    let receiver = Receiver::answering(&[]).await;
    let replies = [ModelReply::call("show", json!({})), ModelReply::error(400, "broken")];
    let model = MockModel::replying(replies).await;
    let server = json!({ "command": "sh", "args": ["server.sh", "${env.TEAM}"], "env": { "TOKEN": "${env.TOKEN}" } });
    let config =
        model.config(json!({ "system": "Team ${env.REGION}", "servers": { "local": server } }));
    let project = Project::with(&json!({ "type": "AGENT", "config": config }));
    project.write("server.sh", concat!("echo >> started\n", include_str!("server.sh")));
    project.write(".env", "TEAM=a\nREGION=north\nTOKEN=a-long-secret-token");
    project.write("callboard.toml", format!("notify = [{{ url = '{}' }}]", receiver.url));
    let run = run_id(&project, 1).await;
    receiver.until(1).await;

    project.write(".env", "");
    project.run(&format!("replay {run} --save t.yaml")).await.exits(0).shows("Nothing differs");
    project.run("test t.yaml").await.exits(1).shows("broken");
    let read = |name| std::fs::read_to_string(project.path(name)).unwrap();
    assert!(read("t.yaml").contains("REGION: north") && !read("t.yaml").contains("secret-token"));
    assert_eq!((read("started").len(), receiver.posted().len(), model.calls()), (1, 1, 2));
}

#[tokio::test]
async fn a_test_file_that_is_no_map_is_a_mistake() {
    let project = Project::new();
    for text in ["workfl", "[1]"] {
        project.write("a.test.yaml", text);
        project.run("test").await.exits(2).shows("a.test.yaml:1");
    }
}

#[tokio::test]
async fn the_starters_test_and_those_of_the_examples_pass() {
    let project = Project::new();
    project.run("test").await.exits(2).notes("there is no test");
    project.run("init").await.exits(0).shows("callboard test workflow.test.yaml");
    project.run("test").await.exits(0).shows("1 passed");
    project.run("run workflow.test.yaml").await.exits(2).notes("this is a test");
    let run = "run workflow.yaml --script workflow.test.yaml -m hi --json";
    let scripted = project.run(run).await.exits(0).json();
    project.run(&format!("replay {}", text(&scripted["runId"]))).await.exits(0);
    project.write("broken.yaml", "workflow: workflow.yaml\nexpect: {");
    project.run("test").await.exits(2).shows("FAIL  broken.yaml").shows("1 passed, 1 failed");

    std::os::unix::fs::symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/examples"), project.path("x"))
        .unwrap();
    project.run("test x").await.exits(0).shows("6 passed");
}
