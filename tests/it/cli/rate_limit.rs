//! A batch under `llm.rate-limit`.

use std::time::{Duration, Instant};

use callboard::json;

use super::harness::Project;
use super::llm;
use crate::support::*;

#[tokio::test]
async fn rows_wait_their_turn_for_longer_than_any_timeout() {
    let model = MockModel::echo().await;
    let limits = json!({ "concurrency": 200, "timeout": 3, "timeoutSeconds": 3, "retries": 0 });
    let project = Project::with(&llm("ask", &model, limits));
    project.write("rows.jsonl", "{\"message\":\"hi\"}\n".repeat(200));
    let began = Instant::now();
    let line = "run flow.json --each rows.jsonl --set llm.rate-limit.openai=2400";
    assert_eq!(project.run(line).await.exits(0).json_lines().len(), 200);
    assert_eq!(model.calls(), 200);
    assert!(began.elapsed() >= Duration::from_millis(25) * 199);
}
