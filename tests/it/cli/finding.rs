//! Finding runs and questions.

use super::harness::{Project, text};
use super::*;

fn copier() -> Project {
    Project::with(
        &json!({ "type": "MAPPER", "config": { "mapping": { "said": "payload.message" } } }),
    )
}

async fn messages(project: &Project, flags: &str) -> String {
    let runs = project.run(&format!("runs --json {flags}")).await.exits(0).json();
    let runs = runs.as_array().unwrap().iter();
    Vec::from_iter(runs.map(|run| text(&run["input"]["message"]))).join(" ")
}

#[tokio::test]
async fn runs_are_found_by_each_flag() {
    let project = copier();
    let mut reports = Vec::new();
    for flags in
        ["-m Apple --session a", "-m pear --session b --caller bob", "-m apricot --session a"]
    {
        reports.push(project.run(&format!("run flow.json --json {flags}")).await.exits(0).json());
    }
    let newest = text(&reports[2]["runId"]);
    for (flags, expected) in [
        (
            &*format!("--workflow {} --since 1d", text(&reports[0]["workflowId"])),
            "apricot pear Apple",
        ),
        ("--workflow other", ""),
        ("--session a", "apricot Apple"),
        ("--caller bob", "pear"),
        ("--since 2999-01-01", ""),
        ("--search APP", "Apple"),
        (&format!("--before {} --limit 1", &newest[..20]), "pear"),
    ] {
        assert_eq!(messages(&project, flags).await, expected, "{flags}");
    }
    project.run("runs --since yesterday").await.exits(2).notes("such as 90m or 1d");
    project.run("runs --before nothing").await.exits(2).notes("there is no run 'nothing'");
    project.run(&format!("show {}", &newest[..4])).await.exits(2).notes("several ids start with");
}

#[tokio::test]
async fn reading_deletes_nothing() {
    let project = copier();
    project.run("run flow.json -m old").await.exits(0);
    project.store.execute("UPDATE runs SET ended_at = 0, retention = NULL");
    project.run("inputs").await.exits(0);
    project.run("runs").await.exits(0);
    assert_eq!(messages(&project, "").await, "old");
    project.run("run flow.json -m new").await.exits(0);
    assert_eq!(messages(&project, "").await, "new");
}

#[tokio::test]
async fn a_batch_is_not_resumed_past_the_retention_that_it_began_with() {
    let project = Project::with(&json!({ "type": "ASK_INPUT", "config": { "prompt": "Go on?" } }));
    project.write("rows.jsonl", "{}\n");
    project.run("run flow.json --each rows.jsonl --set store.retention=1ms").await.exits(3);
    let resumed = project.run("run flow.json --each rows.jsonl --resume").await;
    resumed.exits(2).notes("older than store.retention");
}
