//! A batch pays and acts twice only when it is asked to.

use callboard::{Value, json};

use super::harness::{Ended, Project};
use super::llm;
use crate::support::*;

async fn each(project: &Project, flags: &str) -> Ended {
    project.run(&format!("run flow.json --each rows.csv --parallel 1 {flags}")).await
}

fn write_rows(project: &Project, header: &str, rows: impl Iterator<Item = String>) {
    project.write("rows.csv", format!("{header}\n{}\n", Vec::from_iter(rows).join("\n")));
}

/// Each call costs 1.
fn asking(model: &MockModel, prompt: &str) -> Value {
    llm("ask", model, json!({ "prompt": prompt, "prices": { "input": 50_000, "output": 100_000 } }))
}

fn acting(tools: &ToolServer) -> Project {
    let config = tools.config("echo", json!({ "arguments": { "text": "${payload.order}" } }));
    Project::with(&json!({ "type": "MCP_TOOL_CALL", "config": config }))
}

#[tokio::test]
async fn a_trial_does_not_displace_the_batch_before_it() {
    let model = MockModel::echo().await;
    let project = Project::with(&asking(&model, "${payload.id}"));
    write_rows(&project, "id", ["1", "1", "2", "3", "4", "5"].into_iter().map(String::from));
    each(&project, "--max-cost 3.5").await.exits(1);
    each(&project, "--limit 1").await.exits(0).notes("they run anew");
    each(&project, "--limit 5").await.exits(0);
    assert_eq!(model.calls(), 4 + 1 + 5);
    each(&project, "--resume").await.exits(0).notes("5 from before").notes("This pass has cost 1.");
    each(&project, "--limit 2").await.exits(0);
    each(&project, "--resume").await.exits(0).notes("6 from before").notes("This pass has cost 0.");
    assert_eq!(model.calls(), 10 + 1 + 2);
}

#[tokio::test]
async fn rows_that_are_saved_in_another_form_do_not_act_again() {
    let tools = ToolServer::start().await;
    let project = acting(&tools);
    write_rows(&project, "order,sum", (1..=6).map(|n| format!("00{n},5.50")));
    each(&project, "--limit 2").await.exits(0);
    write_rows(&project, "order,sum,note", (1..=6).map(|n| format!("00{n},5.50,")));
    each(&project, "--resume --limit 4").await.exits(0).notes("2 from before");
    write_rows(&project, "region;sum;order", (1..=6).rev().map(|n| format!("r{n};5.5;{n}")));
    for _ in 0..2 {
        each(&project, "--resume").await.exits(0).notes("spellings differ");
    }
    let sent = Vec::from_iter(tools.calls().iter().map(|call| call.arguments["text"].clone()));
    assert_eq!(sent, ["001", "002", "003", "004", "6", "5"]);
}

#[tokio::test]
async fn an_edited_row_acts_again_only_under_redo() {
    let tools = ToolServer::start().await;
    let project = acting(&tools);
    project.write("rows.csv", "order,name\n1,Ada\n2,Bbo\n");
    each(&project, "").await.exits(0);
    project.write("rows.csv", "order,name\n1,Ada\n2,Bob\n3,Cy\n");
    let held = each(&project, "--resume").await.exits(1).notes("--redo changed").json_lines();
    assert_eq!((&held[1]["changed"], &held[1]["input"]["name"]), (&json!(true), &json!("Bbo")));
    assert_eq!(tools.calls().len(), 3);
    for _ in 0..2 {
        each(&project, "--resume --redo changed").await.exits(0);
        assert_eq!(tools.calls().len(), 4);
    }
}

#[tokio::test]
async fn a_corrected_row_is_paid_for_again_but_a_rewritten_column_is_not() {
    let model = MockModel::echo().await;
    let project = Project::with(&asking(&model, "${payload.due}"));
    write_rows(&project, "id,due", (1..=4).map(|n| format!("{n},2026-01-0{n}")));
    each(&project, "").await.exits(0);
    write_rows(&project, "id,due", (1..=4).map(|n| format!("{n},2026-01-0{}", n.min(3))));
    each(&project, "--resume").await.exits(0).notes("3 from before");
    write_rows(&project, "id,due", (1..=4).map(|n| format!("{n},1/{}/26", n.min(3))));
    each(&project, "--resume").await.exits(1).notes("though changed since: 4 rows");
    assert_eq!(model.calls(), 5);
}

#[tokio::test]
async fn redo_runs_the_chosen_rows_on_the_workflow_as_it_is_now() {
    let model = MockModel::echo().await;
    let project = Project::with(&asking(&model, "old ${payload.id}"));
    write_rows(&project, "id", (1..=3).map(|n| n.to_string()));
    let answers = |ended: Ended| {
        let reports = ended.json_lines();
        Vec::from_iter(reports.iter().map(|it| it["results"][0]["payload"]["content"].clone()))
    };
    each(&project, "--resume --redo true").await.exits(2).notes("nothing to --redo");
    assert!(!each(&project, "--resume").await.exits(0).stderr.contains("edited"));
    project.write("flow.json", asking(&model, "new ${payload.id}").to_string());
    each(&project, "--resume").await.exits(0).notes("was edited: 3 rows");
    each(&project, "--resume --redo staus==1").await.exits(2).notes("unknown field 'staus'");
    each(&project, "--resume --redo data.total>1").await.exits(0).notes("passes over line 2");

    let redone = each(&project, "--resume --redo content.endsWith('2')").await.exits(0);
    assert_eq!(answers(redone.notes("chose 1 row")), ["echo: old 1", "echo: new 2", "echo: old 3"]);
    let capped = each(&project, "--resume --redo workflowEdited --max-cost 4.5").await.exits(1);
    assert_eq!(answers(capped), ["echo: new 1", "echo: new 2", "echo: old 3"]);
    assert_eq!(model.calls(), 5);
}

#[tokio::test]
async fn a_batch_with_scripted_tools_is_not_resumed_by_a_real_one() {
    let tools = ToolServer::start().await;
    let project = acting(&tools);
    write_rows(&project, "order", ["7".into()].into_iter());
    project.write("script.yaml", "replies: real\ntools: {echo: made up}");
    each(&project, "--script script.yaml").await.exits(0).shows("made up");
    each(&project, "--resume").await.exits(0).notes("no earlier batch");
    assert_eq!(tools.calls().len(), 1);
}

#[tokio::test]
async fn a_json_row_that_gets_a_field_which_others_had_runs_again() {
    let model = MockModel::echo().await;
    let project = Project::with(&asking(&model, "${payload.amount:-none}"));
    let resume = "run flow.json --each rows.jsonl --resume";
    project.write("rows.jsonl", "{\"id\":6,\"amount\":1}\n{\"id\":7}");
    project.run(resume).await.exits(0);
    project.write("rows.jsonl", "{\"id\":6,\"amount\":1}\n{\"id\":7,\"amount\":500}");
    let reports = project.run(resume).await.exits(0).json_lines();
    assert!(reports[1]["results"][0]["payload"]["content"].as_str().unwrap().contains("500"));
    assert_eq!(model.calls(), 3);
}

#[tokio::test]
async fn a_new_row_is_not_taken_for_a_deleted_one_with_the_same_sum() {
    let tools = ToolServer::start().await;
    let project = acting(&tools);
    let row = |order: u32| format!("{order},name{order},{}.90", order % 5);
    write_rows(&project, "order,name,sum", (1..=5).map(row));
    each(&project, "").await.exits(0);
    write_rows(&project, "order,name,sum", (2..=6).map(row));
    each(&project, "--resume").await.exits(0);
    assert_eq!(tools.calls().len(), 6);
}
