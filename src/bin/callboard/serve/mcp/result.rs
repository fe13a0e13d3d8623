//! A run's report as the result of a tool call.

use callboard::{RunReport, RunStatus, Value, json};
use rmcp::model::{CallToolResult, ContentBlock};

use super::tools::GET_STATUS;
use crate::format;

/// A run that will go on is no error, since an agent that is told of an error calls again.
pub fn result_of(report: &RunReport) -> CallToolResult {
    let RunReport { run_id, status, inputs, unknown_calls, .. } = report;
    let has_failed = status.has_ended() && *status != RunStatus::Success;
    let mut text = format::outcome(report);
    if !status.has_ended() {
        text = format!(
            "Not finished: {text}. The run will go on, so do not repeat this call. \
             {GET_STATUS} with its runId gives its result."
        );
    }

    // Some clients show their model this in place of the text, so it has the text too.
    let mut structured = json!({ "runId": run_id, "status": status, "text": text });
    if let Some(data) = report.output().and_then(|output| output.json().get("data")) {
        structured["data"] = data.clone();
    }
    if !inputs.is_empty() {
        let questions = inputs.iter().map(|it| json!({ "id": it.id, "prompt": it.prompt }));
        structured["inputs"] = Value::from_iter(questions);
    }
    if !unknown_calls.is_empty() {
        structured["unknownCalls"] = json!(unknown_calls);
    }

    let blocks = [text].into_iter().chain(format::unknown_calls(report)).map(ContentBlock::text);
    let mut result = match has_failed {
        true => CallToolResult::error(blocks.collect()),
        false => CallToolResult::success(blocks.collect()),
    };
    result.structured_content = Some(structured);
    result
}
