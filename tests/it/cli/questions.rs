//! Runs that wait for a person who is not at the terminal.

use callboard::{Value, json};

use super::harness::{Project, text};
use super::refunding_agent;
use crate::support::*;

async fn leave_waiting(project: &Project) -> (String, String) {
    let report = project.run("run flow.json -m hi --json").await.exits(3).json();
    assert_eq!(report["status"], "WAITING");
    (text(&report["runId"]).into(), text(&report["inputs"][0]["id"]).into())
}

#[tokio::test]
async fn a_refund_waits_for_one_valid_answer_and_runs_once() {
    let tools = ToolServer::start().await;
    let (agent, model) = refunding_agent(&tools, "c1", json!({})).await;
    let project = Project::with(&agent);
    let (run, input) = leave_waiting(&project).await;
    let hint = format!("callboard answer {input}");
    project.run("inputs").await.exits(0).shows(r#""customer": "c1""#).shows(&hint);
    project.run(&format!("resume {run}")).await.exits(3).notes(&hint);

    project.run(&format!("answer {input} aprove")).await.exits(2).notes("approve, reject");
    project.run(&format!("answer {} approve", &input[..2])).await.exits(2).notes("no question");
    project.run(&format!("answer {run} approve")).await.exits(2).notes("is a run").notes(&input);
    assert_eq!(project.run("inputs --json").await.json()[0]["id"], input);
    assert!(tools.calls().is_empty());

    project.run(&format!("answer {} APPROVE", &input[..8])).await.exits(0).prints("Done.\n");
    project.run(&format!("answer {input} approve")).await.exits(2).notes("already been answered");
    assert_eq!((tools.calls().len(), model.calls()), (1, 2));
    let shown = project.run(&format!("show {run}")).await.exits(0);
    shown.shows("operator:ada answered approve").shows("refunded order 7");
}

#[tokio::test]
async fn a_rejection_carries_its_reason_and_its_author() {
    let tools = ToolServer::start().await;
    let (agent, model) = refunding_agent(&tools, "c1", json!({})).await;
    let project = Project::with(&agent);
    let (run, input) = leave_waiting(&project).await;
    let answer = format!("answer {input} reject --text too-dear --as grace --json");
    assert_eq!(project.run(&answer).await.exits(0).json()["status"], "SUCCESS");
    assert!(model.requests()[1].body.to_string().contains("too-dear") && tools.calls().is_empty());
    project.run(&format!("show {run}")).await.shows("operator:grace answered reject too-dear");
}

#[tokio::test]
async fn a_late_answer_lets_the_run_meet_its_timeout() {
    let tools = ToolServer::start().await;
    let config = json!({ "requireApproval": ["refund"], "approvalTimeoutSeconds": 3 });
    let project = Project::with(
        &json!({ "type": "MCP_TOOL_CALL", "config": tools.config("refund", config) }),
    );
    let (run, input) = leave_waiting(&project).await;
    eventually(async || project.run("inputs --json").await.json() == json!([])).await;
    project.run(&format!("answer {input} approve")).await.exits(2).notes("has expired");
    let report = project.run(&format!("show {run} --json")).await.exits(0).json();
    assert_eq!((&report["status"], tools.calls().len()), (&json!("FAILURE"), 0));
}

#[tokio::test]
async fn an_answer_also_sets_the_queue_behind_it_going() {
    let model = MockModel::echo().await;
    let nodes = json!([
        { "nodeId": "route", "type": "BRANCH", "config": { "selector": "payload.message", "cases": { "hi": "ask" }, "defaultPort": "say" } },
        { "nodeId": "ask", "type": "ASK_INPUT", "config": { "prompt": "Sure?" } },
        { "nodeId": "say", "type": "LLM_CALL", "config": model.config(json!({})) },
    ]);
    let edges =
        ["ask", "say"].map(|to| json!({ "source": "route", "sourcePort": to, "target": to }));
    let project = Project::with(&json!({ "queueBy": "all", "nodes": nodes, "edges": edges }));
    let (_, input) = leave_waiting(&project).await;
    let queued = project.run("run flow.json -m next --json").await.exits(3).json();
    assert_eq!((&queued["status"], model.calls()), (&json!("QUEUED"), 0));

    project.run(&format!("answer {input} approve")).await.exits(0);
    let next = project.run(&format!("show {} --json", text(&queued["runId"]))).await.json();
    assert_eq!(next["results"][0]["payload"]["content"], "echo: next");
}

#[tokio::test]
async fn cancelling_a_waiting_run_withdraws_its_question() {
    let project = Project::with(&json!({ "type": "ASK_INPUT", "config": { "prompt": "Sure?" } }));
    let (run, input) = leave_waiting(&project).await;
    project.run(&format!("cancel {run}")).await.exits(0).shows("CANCELLED");
    project.run(&format!("answer {input} approve")).await.exits(2).notes("withdrawn");
    project.run(&format!("resume {run}")).await.exits(1);
    let ended = project.run("run flow.json --store memory --json").await.exits(3);
    assert_eq!(ended.notes("No store keeps this run").json()["status"], "WAITING");
}

#[tokio::test]
async fn a_question_that_holds_a_call_open_is_answered_from_another_shell() {
    let config = json!({ "command": "sh", "args": ["server.sh"], "tool": "greet" });
    let project = Project::with(&json!({ "type": "MCP_TOOL_CALL", "config": config }));
    project.write("server.sh", include_str!("server.sh"));
    let process = project.start("run flow.json");
    process.shows(1, "Answer from another shell").await;
    let inputs: Value = project.run("inputs --json").await.json();
    let answer = format!("answer {} accept --text Ada", text(&inputs[0]["id"]));
    project.run(&answer).await.exits(0).prints("Hello, Ada\n");
    process.end().await.exits(0).prints("Hello, Ada\n");
}

#[tokio::test]
async fn an_answer_holds_for_what_was_asked_whatever_the_answering_shell_has_set() {
    let tools = ToolServer::start().await;
    let gated =
        json!({ "requireApproval": ["${env.GATED:-add}"], "arguments": { "text": "${env.SUM}" } });
    let gated = tools.config("echo", gated);
    let project = Project::with(&json!({ "type": "MCP_TOOL_CALL", "config": gated }));
    project.write(".env", "GATED=echo\nSUM=5");
    let ask = json!({ "type": "ASK_INPUT", "config": { "prompt": "Pay?", "context": { "sum": "${env.SUM}" } } });
    project.write("ask.json", ask.to_string());
    let tool = project.run("run flow.json --json").await.exits(3).json();
    let sum = project.run("run ask.json --json").await.exits(3).json();

    project.write(".env", "GATED=add\nSUM=5000");
    let answer = |run: &Value, with| format!("answer {} {with}", text(&run["inputs"][0]["id"]));
    project.run(&answer(&tool, "reject")).await.exits(1).notes("was rejected");
    assert_eq!(tools.calls().len(), 0);
    project.run(&answer(&sum, "approve")).await.exits(0);
}

#[tokio::test]
async fn a_shell_that_lacks_a_variable_goes_on_with_the_value_that_the_run_began_with() {
    let tools = ToolServer::start().await;
    let call = |id, text| {
        let options = json!({ "arguments": { "text": text }, "engine": { "onError": "ROUTE" } });
        json!({ "nodeId": id, "type": "MCP_TOOL_CALL", "config": tools.config("echo", options) })
    };
    let ask = json!({ "nodeId": "ask", "type": "ASK_INPUT", "config": { "prompt": "Done?" } });
    let project = Project::with(&json!({
        "nodes": [call("pay", "to ${env.PAYEE}"), call("fallback", "by cheque"), ask],
        "edges": [
            { "source": "pay", "target": "ask" },
            { "source": "pay", "target": "fallback", "sourcePort": "error" },
        ],
    }));
    project.write(".env", "PAYEE=ada");
    let run = project.run("run flow.json --json").await.exits(3).json();
    project.write(".env", "");
    let answered = project.run(&format!("answer {} approve", text(&run["inputs"][0]["id"]))).await;
    answered.exits(0).prints("to ada\n");
    assert_eq!(tools.calls().len(), 1);
}

#[tokio::test]
async fn a_server_that_cannot_start_after_a_resume_takes_the_way_that_the_file_gives() {
    let ask = json!({ "nodeId": "ask", "type": "ASK_INPUT", "config": { "prompt": "Go on?" } });
    for (failure_mode, exit, status) in [("ERROR", 3, "PAUSED"), ("CONTINUE", 0, "SUCCESS")] {
        let config = json!({ "command": "./absent", "tool": "echo", "failureMode": failure_mode });
        let call = json!({ "nodeId": "call", "type": "MCP_TOOL_CALL", "config": config });
        let project = Project::with(&json!({ "nodes": [ask, call] }));
        let run = project.run("run flow.json --json").await.exits(3).json();
        let answer = format!("answer {} approve --json", text(&run["inputs"][0]["id"]));
        assert_eq!(project.run(&answer).await.exits(exit).json()["status"], status);
    }
}

#[tokio::test]
async fn a_shell_needs_the_keys_that_the_run_began_with_and_not_its_variables() {
    let tools = ToolServer::start().await;
    let ask = json!({ "nodeId": "ask", "type": "ASK_INPUT", "config": { "prompt": "Go on?" } });
    let arguments = json!({ "arguments": { "text": "pay", "account": "${env.ACCOUNT}" } });
    let pay = json!({ "type": "MCP_TOOL_CALL", "config": tools.config("echo", arguments) });
    // Should the missing key go unnoticed, the list of hosts still keeps the call from leaving.
    let hosted = json!({ "provider": "openai", "model": "any", "prompt": "Hello" });
    let hosted = json!({ "type": "LLM_CALL", "config": hosted });
    let with = |config| merged(pay.clone(), json!({ "config": tools.config("echo", config) }));
    let shaped = with(json!({ "failureMode": "${env.MODE:-ERROR}" }));
    let keyed = with(json!({ "headers": { "Authorization": "Bearer ${decrypted:bank}" } }));
    for (node, at_first, status) in [
        (&pay, "ACCOUNT=7", "SUCCESS"),
        (&hosted, "OPENAI_API_KEY=sk-planted", "PAUSED"),
        (&shaped, "MODE=CONTINUE", "SUCCESS"),
        (&keyed, "", "PAUSED"),
        (&pay, "", "SUCCESS"),
    ] {
        let node = merged(node.clone(), json!({ "nodeId": "then" }));
        let project = Project::with(&json!({ "nodes": [ask, node] }));
        project.write("callboard.toml", "egress.allowed-hosts = '127.0.0.1'");
        project.write(".env", at_first);
        let run = project.run("run flow.json --json").await.exits(3).json();
        project.write(".env", "");
        let answer = format!("answer {} approve --json", text(&run["inputs"][0]["id"]));
        assert_eq!(project.run(&answer).await.json()["status"], status, "{at_first}");
    }
    let accounts = tools.calls().into_iter().map(|call| call.arguments["account"].clone());
    assert_eq!(Value::from_iter(accounts), json!(["7", null, null]));
}

#[tokio::test]
async fn a_node_that_failed_for_an_unset_variable_does_not_run_in_a_shell_that_has_it() {
    let tools = ToolServer::start().await;
    let options =
        json!({ "arguments": { "text": "to ${env.PAYEE}" }, "engine": { "onError": "CONTINUE" } });
    let pay = json!({ "nodeId": "pay", "type": "MCP_TOOL_CALL", "config": tools.config("echo", options) });
    let ask = |id| json!({ "nodeId": id, "type": "ASK_INPUT", "config": { "prompt": "Go on?" } });
    let edges = [json!({ "source": "pay", "target": "after" })];
    let project =
        Project::with(&json!({ "nodes": [pay, ask("after"), ask("beside")], "edges": edges }));
    let run = project.run("run flow.json --json").await.exits(3).json();
    project.write(".env", "PAYEE=ada");
    project.run(&format!("answer {} approve", text(&run["inputs"][0]["id"]))).await.exits(0);
    assert_eq!(tools.calls(), []);
}
