//! The option `agents`: other workflows, each offered to the model as a tool.
//!
//! Calling one is a tool call like any other, under the same rules and approvals. That call only
//! starts the sub-agent. Its run follows, and the model is told how that ended.

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, ok};
use serde_json::json;

use super::AGENTS;
use super::call::Told;
use crate::actors::effects::{
    Address, ChildCall, Connections, Event, Freshness, Listing, SUB_AGENT_STARTED, ToolError,
    ToolRequest, ToolResponse, ToolSource,
};
use crate::actors::host::{Context, Options, parse};
use crate::attachment::Attachment;
use crate::failure::{Failure, FailureKind};
use crate::mcp::{McpTool, ToolResult};
use crate::report::RunResult;

const NO_RESULT: &str = "The sub-agent finished without a result.";

pub(super) struct SubAgentOptions {
    name: String,
    description: Option<String>,
}

impl SubAgentOptions {
    pub(super) fn read_all(options: &mut Options<'_>) -> Vec<Self> {
        options.each_nested(AGENTS, "sub-agent", |name, its| {
            // The loader has read these two.
            its.raw("file");
            its.raw("workflow");
            Self { name: name.into(), description: its.fixed("description", parse::text) }
        })
    }

    pub(super) fn tool(&self, cx: &Context) -> Option<McpTool> {
        let workflow = cx.sub_agents().get(&self.name)?;
        let takes_a_message = || {
            let description = "The task, with all that it needs. It sees nothing else.";
            let message = json!({ "type": "string", "description": description });
            json!({ "type": "object", "properties": { "message": message }, "required": ["message"] })
        };
        Some(McpTool {
            name: self.name.clone(),
            description: self.description.as_deref().or(workflow.description())?.into(),
            input_schema: workflow.input_schema().map_or_else(takes_a_message, Clone::clone),
            read_only: None,
        })
    }
}

/// Where the calls that start sub-agents go.
pub(super) struct Starter;

impl ToolSource for Starter {
    fn address(&self) -> Option<Address> {
        Some(Address { host: None, whole: AGENTS.into() })
    }

    /// Each call brings its own tool's listing.
    fn list(&self, _: Freshness, _: &Connections) -> LocalBoxFuture<'_, Result<Listing, Failure>> {
        ok(Listing::default()).boxed_local()
    }

    fn call<'a>(&'a self, _: ToolRequest<'a>) -> LocalBoxFuture<'a, Result<ToolResult, ToolError>> {
        ok(ToolResult::of(SUB_AGENT_STARTED.into())).boxed_local()
    }

    fn starts_sub_agents(&self) -> bool {
        true
    }
}

/// Runs a sub-agent that has been started. Its failure ends the agent, since a model that was told
/// of it would start it again, over the acts that it has done.
pub(super) async fn run(call: ChildCall<'_>, started: ToolResponse, cx: &Context) -> Told {
    let tool = call.name;
    let (text, failure) = match cx.run_sub_agent(call).await {
        Ok(results) => (text_of(&results), None),
        Err(failure) => (failure.to_string(), Some(failure)),
    };
    let success = failure.is_none();
    if failure.as_ref().is_none_or(|it| it.kind() != FailureKind::Interrupted) {
        cx.emit_after_child(|source| Event::ToolResult {
            source,
            tool: tool.into(),
            success,
            text: text.clone(),
            reused: false,
        });
    }
    let ToolResponse { note, corrected_arguments, .. } = started;
    let text = Vec::from_iter(note.into_iter().chain([text])).join("\n");
    Told { parts: text.into(), success, corrected_arguments, failure, ends_agent: !success }
}

fn text_of(results: &[RunResult]) -> String {
    if results.is_empty() {
        return NO_RESULT.into();
    }
    let text = |RunResult { payload, .. }: &RunResult| {
        payload.main_text().map(String::from).unwrap_or_else(|| {
            let mut json = payload.json().clone();
            Attachment::abridge(&mut json);
            json.to_string()
        })
    };
    Vec::from_iter(results.iter().map(text)).join("\n")
}
