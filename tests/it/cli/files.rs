//! `init`, `check`, `graph` and `completions`.

use std::path::Path;

use callboard::{Value, json};

use super::harness::{Project, text};

#[tokio::test]
async fn init_writes_a_starter_that_runs_at_once_and_never_overwrites() {
    let project = Project::new();
    for init in ["init", "init new/folder"] {
        let written = project.run(&format!("{init} --json")).await.exits(0).json();
        let command = text(&written["command"]).strip_prefix("callboard ").unwrap();
        project.run(command).await.exits(0).shows("Hello!").notes("scripted");
    }
    project.write("script.yaml", "mine");
    std::fs::remove_file(project.path("workflow.yaml")).unwrap();
    project.run("init").await.exits(2).notes("script.yaml is there already");
    assert_eq!(std::fs::read_to_string(project.path("script.yaml")).unwrap(), "mine");
    assert!(!project.path("workflow.yaml").exists());
}

#[tokio::test]
async fn check_reports_every_mistake_with_its_file_and_line() {
    let project = Project::with(&json!({ "type": "API_TRIGGER" }));
    project.write("bad.yaml", "nodes:\n- {nodeId: a, type: MAPER}\n- {nodeId: b, type: BRANCHE}\n");
    project.write("route.yaml", "type: ASK_INPUT\nconfig:\n  prompt: Sure?\n  route: night\n");
    assert_eq!(project.run("check flow.json --json").await.exits(0).json(), json!([]));
    project.run("check bad.yaml").await.exits(2).notes("bad.yaml:2: ").notes("bad.yaml:3: ");

    let faults = project.run("check bad.yaml route.yaml gone.yaml --json").await.exits(2).json();
    let place = |fault: &Value| format!("{}:{}", text(&fault["file"]), fault["line"]);
    let places = Vec::from_iter(faults.as_array().unwrap().iter().map(place));
    assert_eq!(places, ["bad.yaml:2", "bad.yaml:3", "route.yaml:4", "gone.yaml:0"]);
    assert!(text(&faults[0]["message"]).contains("MAPPER"));

    project.write("callboard.toml", "\n[limits]\nnode = 1");
    assert_eq!(place(&project.run("check flow.json --json").await.json()[0]), "callboard.toml:3");
    project.run("run bad.yaml --json").await.exits(2).prints("");
}

#[tokio::test]
async fn a_bundle_is_checked_whole_and_run_or_drawn_by_workflow() {
    let pass = |id: &str| json!({ "nodeId": id, "type": "API_TRIGGER" });
    let project = Project::with(&json!({ "workflows": { "a": pass("left"), "b": pass("right") } }));
    project.run("check flow.json").await.exits(0).prints("flow.json: ok (a, b)\n");
    project.run("run flow.json").await.exits(2).notes("--workflow");
    assert_eq!(project.run("run flow.json --workflow b --json").await.json()["workflowId"], "b");
    project.run("graph flow.json --workflow b").await.exits(0).shows("flowchart").shows("right");
}

#[tokio::test]
async fn completions_and_the_manual_cover_every_command_and_flag() {
    let script = Project::new().run("completions fish").await.exits(0).shows("-l max-cost").stdout;
    let manual = ["cli.md", "batches.md", "finding.md", "oauth.md"].map(|page| {
        std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(page))
    });
    let manual = manual.map(Result::unwrap).concat();
    for line in
        script.lines().filter(|l| l.starts_with("complete") && !l.contains("subcommand serve"))
    {
        let flag = line.split_once(" -l ").and_then(|(_, rest)| rest.split(' ').next());
        assert!(flag.is_none_or(|flag| manual.contains(&format!("--{flag}"))), "{line}");
    }
}
