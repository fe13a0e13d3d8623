//! Each default limit, well below it and past it, in a process with little memory and CPU time.

use super::harness::{Ended, Project};
use super::*;

const MIB: usize = 1 << 20;

async fn capped(project: &Project, line: &str) -> Ended {
    project.run_capped(400, 15, &format!("{line} --store memory")).await
}

fn chain(length: usize) -> String {
    let link = |number| {
        let config = json!({ "mapping": { "n": "payload.n + 1" } });
        json!({ "nodeId": format!("n{number}"), "type": "MAPPER", "config": config })
    };
    json!({ "nodes": Vec::from_iter((0..length).map(link)) }).to_string()
}

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_cap_holds() {
    let project = Project::with(&json!({ "type": "API_TRIGGER" }));
    let unbounded = "run flow.json --input @/dev/zero --set limits.payload-bytes=1000000000";
    capped(&project, unbounded).await.exits(2).notes("out of memory");
}

#[tokio::test]
async fn workflow_files() {
    let project = Project::new();
    project.write("long.yaml", chain(1000) + &" ".repeat(MIB));
    capped(&project, r#"run long.yaml --input {"n":0} --json"#).await.exits(0).shows(":1000}");
    let aliases =
        |level: usize| format!("l{level}: &l{level} [{}]\n", format!("*l{},", level - 1).repeat(9));
    for (text, cause) in [
        (" ".repeat(8 * MIB + 1), "limits.file-bytes"),
        (chain(2001), "limits.nodes"),
        (nested(MIB), "nesting limit"),
        (format!("l0: &l0 x\n{}", String::from_iter((1..20).map(aliases))), "aliases expand"),
    ] {
        project.write("past.yaml", text);
        capped(&project, "run past.yaml").await.exits(2).notes(cause);
    }
}

#[tokio::test]
async fn files_with_no_end() {
    let project = Project::with(&json!({ "type": "API_TRIGGER" }));
    for (line, cause) in [
        ("run /dev/zero", "limits.file-bytes"),
        ("run flow.json --config /dev/zero", "limits.file-bytes"),
        ("run flow.json --script /dev/zero --set limits.file-bytes=99", "limits.file-bytes (99 "),
        ("run flow.json --input @/dev/zero", "limits.payload-bytes"),
        ("run flow.json --each /dev/zero", "UTF-8"),
    ] {
        capped(&project, line).await.exits(2).notes(cause);
    }
}

#[tokio::test]
async fn inputs() {
    let project = Project::with(&json!({ "type": "API_TRIGGER" }));
    let sized = |bytes: usize| format!("\"{}\"", "x".repeat(bytes - 2));
    for (below, past, cause) in [
        (sized(4 * MIB), sized(64 * MIB + 1), "limits.payload-bytes"),
        (nested(100), nested(129), "recursion limit"),
    ] {
        project.write("below.json", &below);
        capped(&project, "run flow.json --input @below.json --json").await.exits(0).shows(&below);
        project.write("past.json", past);
        capped(&project, "run flow.json --input @past.json").await.exits(2).notes(cause);
    }
}

#[tokio::test]
async fn replies() {
    let size =
        |request: &Value| request["messages"][0]["content"].as_str().unwrap().parse().unwrap();
    let model = MockModel::with(move |request, _| {
        let message = format!(r#"{{"content":"{}"}}"#, "x".repeat(size(request)));
        let reply = format!(r#"{{"choices":[{{"finish_reason":"stop","message":{message}}}]}}"#);
        ModelReply::Raw(200, vec![("content-type", "application/json".into())], reply)
    })
    .await;
    let project = Project::with(&llm("ask", &model, json!({})));
    let ask = async |bytes| capped(&project, &format!("run flow.json --json -m {bytes}")).await;
    ask(4 * MIB).await.exits(0).shows(&"x".repeat(4 * MIB));
    ask(64 * MIB).await.exits(1).shows("limits.payload-bytes");
}

#[tokio::test]
async fn large_results_of_a_batch_come_back_from_the_store_in_order() {
    let project = Project::with(&json!({ "type": "API_TRIGGER" }));
    let rows = [30_000, 1, 40_000].map(|bytes| json!({ "text": "x".repeat(bytes) }));
    project.write("rows.json", json!(rows).to_string());
    let line = "run flow.json --each rows.json --parallel 64 --set limits.memory-bytes=8000000";
    let reports = project.run(line).await.exits(0).json_lines();
    assert!(reports.iter().map(|report| &report["results"][0]["payload"]).eq(&rows));
}

#[tokio::test]
async fn run_messages() {
    let nodes = [("split", "SPLITTER"), ("end", "CONSOLE_TERMINAL")];
    let nodes = nodes.map(|(id, kind)| json!({ "nodeId": id, "type": kind }));
    let project = Project::with(&json!({ "nodes": nodes }));
    let split = async |items: usize| {
        project.write("items.json", format!("[{}0]", "0,".repeat(items - 1)));
        capped(&project, "run flow.json --input @items.json --json").await
    };
    assert_eq!(split(10_000).await.exits(0).json()["results"].as_array().unwrap().len(), 10_000);
    split(1_000_001).await.exits(1).shows("limits.run-messages");
}
