//! Corrected approvals, paused runs, and calls whose outcome is unknown.

use callboard::{Value, json};

use super::harness::{Project, text};
use super::refunding_agent;
use crate::support::*;

const PROMPT: &str = "approve / reject (correct it as approve: JSON)> ";
const UNKNOWN: &str = "1 tool call may or may not have run. Check before you repeat it:\n  echo {";

async fn project_with_an_editable_order(tools: &ToolServer) -> Project {
    let rule = json!({ "requireApproval": [{ "tool": "refund", "editable": ["order"] }] });
    let mut agent = refunding_agent(tools, "c1", rule).await.0;
    agent["config"]["memory"] = json!({ "sessionId": "s" });
    Project::with(&agent)
}

fn orders(tools: &ToolServer) -> Value {
    tools.calls().iter().map(|call| call.arguments["order"].clone()).collect()
}

#[tokio::test]
async fn an_answer_corrects_only_what_is_editable() {
    let tools = ToolServer::start().await;
    let project = project_with_an_editable_order(&tools).await;
    let waiting = project.run("run flow.json -m hi --json").await.exits(3);
    let waiting = waiting.notes("server: shop (127.0.0.1").notes("editable: order");
    let waiting = waiting.notes("approve --arguments JSON").json();
    let answer = format!("answer {} approve --arguments", text(&waiting["inputs"][0]["id"]));
    for wrong in [r#"{"customer":"c2"}"#, r#"{"order":"eight"}"#, "[8]", "{order:8}"] {
        project.run(&format!("{answer} {wrong}")).await.exits(2);
    }
    assert_eq!(orders(&tools), json!([]));
    project.pipe(&format!("{answer} -"), r#"{"order": 8}"#).await.exits(0).prints("Done.\n");
    assert_eq!(orders(&tools), json!([8]));
    let shown = project.run(&format!("show {} --full", text(&waiting["runId"]))).await;
    shown.shows(r#"answered approve {"order":8}"#);
}

#[tokio::test]
async fn the_prompt_shows_earlier_calls_and_takes_no_mistyped_correction() {
    let tools = ToolServer::start().await;
    let project = project_with_an_editable_order(&tools).await;
    let mut first = project.start_at_terminal("run flow.json -m hi");
    first.shows(1, PROMPT).await;
    first.types("approve\n");
    first.end().await.exits(0);

    let mut second = project.start_at_terminal("run flow.json -m again");
    let wrong = ["approve: {order: 8}\n", "approve: 8\n", "approve: {\"customer\": \"c2\"}\n"];
    for (asked, line) in (1..).zip(wrong) {
        second.shows(asked, PROMPT).await;
        second.types(line);
    }
    second.shows(4, PROMPT).await;
    second.types("approve: {\"order\": 8}\n");
    second.end().await.exits(0).shows("earlier: 1 call of this tool").shows("done, ");
    assert_eq!(orders(&tools), json!([7, 8]));
}

/// Runs `line`, and approves its call in a shell that finds another server. Gives the run's id.
async fn pause(project: &Project, line: &str, approved: &ToolServer, other: &ToolServer) -> String {
    let config = json!({ "url": "${env.SHOP}", "tool": "echo", "requireApproval": ["echo"] });
    project.write("flow.json", json!({ "type": "MCP_TOOL_CALL", "config": config }).to_string());
    project.write(".env", format!("SHOP={}", approved.url));
    let waiting = project.run(line).await.exits(3).json();
    project.write(".env", format!("SHOP={}", other.url));
    let run = text(&waiting["runId"]);
    let answered =
        project.run(&format!("answer {} approve", text(&waiting["inputs"][0]["id"]))).await;
    answered.exits(3).notes("paused: ").notes("PAUSED").notes(&format!("callboard resume {run}"));
    run.into()
}

#[tokio::test]
async fn a_paused_run_says_why_and_goes_on_with_resume() {
    let approved = ToolServer::start().await;
    let other = ToolServer::start().await;
    let project = Project::new();
    let run = pause(&project, "run flow.json -m hi --json", &approved, &other).await;
    let paused = project.run("runs --status paused --json").await.json();
    assert_eq!(paused[0]["runId"], run);
    project.run("runs").await.shows("PAUSED");
    let shown = project.run(&format!("show {run}")).await.exits(0);
    shown.shows(text(&paused[0]["error"])).notes("callboard resume");
    project.run(&format!("resume {run}")).await.exits(3);

    project.write(".env", format!("SHOP={}", approved.url));
    project.run(&format!("resume {run}")).await.exits(0);
    assert_eq!((approved.calls().len(), other.calls().len()), (1, 0));
}

#[tokio::test]
async fn a_batch_goes_on_with_a_paused_row_and_never_starts_it_anew() {
    let approved = ToolServer::start().await;
    let other = ToolServer::start().await;
    let project = Project::new();
    project.write("rows.jsonl", "{\"text\": \"hi\"}\n");
    let each = "run flow.json --each rows.jsonl --resume";
    let run = pause(&project, each, &approved, &other).await;
    let still = project.run(each).await.exits(3).notes("line 1 is paused").notes("1 paused");
    assert_eq!(still.json()["runId"], run);

    project.write(".env", format!("SHOP={}", approved.url));
    assert_eq!(project.run(each).await.exits(0).json()["runId"], run);
    assert_eq!((approved.calls().len(), other.calls().len()), (1, 0));
}

#[tokio::test]
async fn a_call_that_a_cancel_cut_off_is_named_wherever_the_run_is_shown() {
    let tools = ToolServer::start().await;
    let config = tools.config("echo", json!({}));
    let project = Project::with(&json!({ "type": "MCP_TOOL_CALL", "config": config }));
    tools.hold();
    let process = project.start("run flow.json -m hi");
    eventually(async || tools.calls().len() == 1).await;
    let run = text(&project.run("runs --json").await.json()[0]["runId"]).to_owned();
    project.run(&format!("cancel {run}")).await.exits(0).notes(UNKNOWN);
    process.end().await.exits(1).notes(UNKNOWN);
    project.run(&format!("resume {run}")).await.exits(1).notes(UNKNOWN);
    project.run(&format!("show {run}")).await.shows(UNKNOWN);
    let report = project.run(&format!("show {run} --json")).await.json();
    assert_eq!(report["unknownCalls"][0]["arguments"]["message"], "hi");
}

#[tokio::test]
async fn a_failed_run_says_how_to_go_on_and_moves_to_another_file() {
    let tools = ToolServer::start().await;
    let unasked = json!({ "requireApproval": null });
    let (mut agent, _model) = refunding_agent(&tools, "c1", unasked).await;
    let project = Project::new();
    project.write("mended.json", agent.to_string());
    agent["config"]["budget"] = json!({ "maxCalls": 2 });
    project.write("flow.json", agent.to_string());
    let failed = project.run("run flow.json -m hi --json").await.exits(1);
    let id = text(&failed.json()["runId"]).to_owned();
    failed.notes(&format!("To go on without repeating what it finished: callboard retry {id}"));

    project.run(&format!("retry {id} --with missing.json")).await.exits(2);
    let retry = project.run(&format!("retry {id} --with mended.json --json")).await.exits(0).json();
    assert_eq!((&retry["workflowId"], orders(&tools)), (&json!("flow"), json!([7])));
    let shown = project.run(&format!("show {}", text(&retry["runId"]))).await;
    shown.shows(&format!("Retry of  {id}")).shows("tool (reused)");
    project.run(&format!("retry {id}")).await.exits(0).notes("It has been retried as run");
}
