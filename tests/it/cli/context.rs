//! What `show` says of a long job.

use super::harness::{Project, text};
use crate::support::*;
use callboard::json;

#[tokio::test]
async fn show_lists_each_compaction_and_gives_results_whole() {
    let tools = ToolServer::start().await;
    let long = "word ".repeat(300) + "end";
    let echo = ModelReply::call("echo", json!({ "text": long }));
    let model = MockModel::with(move |request, number| match request.get("tools") {
        Some(_) if number < 12 => echo.clone(),
        _ => ModelReply::text("Done."),
    })
    .await;
    let options = json!({
        "servers": { "shop": { "url": tools.url } },
        "memory": { "sessionId": "s" },
        "context": { "window": 3000 },
        "maxRounds": 20,
    });
    let project = Project::new();
    let flow = json!({ "type": "AGENT", "config": model.config(options) });
    project.write("flow.json", flow.to_string());

    let report = project.run("run flow.json -m hi --json").await.exits(0).json();
    let show = format!("show {}", text(&report["runId"]));
    let shown = project.run(&show).await.exits(0);
    shown.shows("load → 0 turns").shows(" → sets aside ").shows(" → summarises about ");
    project.run(&format!("{show} --full")).await.exits(0).shows(&format!("reply:\n      {long}"));
}
