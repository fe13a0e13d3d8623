//! Listing and calling tools on a session.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Map, Value};
use tokio::sync::Mutex;

use super::call::{Call, MOST_QUESTIONS, Observer, ToolCall};
use super::error::{Cause, McpError, Outcome};
use super::http::{Header, header};
use super::session::Session;
use crate::mcp::headers::{MarkError, ParamHeaders};
use crate::mcp::incoming::RpcError;
use crate::mcp::outgoing::{Request, Round};
use crate::mcp::tool::{CallReply, Listing};
use crate::mcp::{McpTool, ToolResult};
use crate::secret::{redact, redact_json};

const MOST_PAGES: usize = 50;
const POLL_PAUSE: Duration = Duration::from_millis(100);

/// Each tool's parameter headers, as of the last listing. They are kept whatever lifetime the
/// listing claims, because a server refuses a call with outdated headers before running it.
#[derive(Default)]
pub(super) struct Marks {
    by_tool: RefCell<Option<HashMap<String, Result<ParamHeaders, MarkError>>>>,
    /// Lets concurrent first calls share one listing.
    learning: Mutex<()>,
}

impl Session {
    pub(super) async fn list_tools(&self) -> Result<Vec<McpTool>, McpError> {
        let mut tools = self.all_pages().await?;
        if self.mirrors_parameters() {
            self.learn_marks(&mut tools);
        }
        let secrets = self.board.server().secrets();
        for tool in &mut tools {
            tool.description = redact(&tool.description, secrets).into_owned();
            redact_json(&mut tool.input_schema, secrets);
        }
        Ok(tools)
    }

    async fn all_pages(&self) -> Result<Vec<McpTool>, McpError> {
        let mut listing = Listing::default();
        let mut cursor = None;
        let mut bytes = 0;
        for _ in 0..MOST_PAGES {
            let page = self.query_raw(Request::ListTools { cursor: cursor.as_deref() }).await?;
            let page = Value::Object(page.rest);
            bytes += page.to_string().len();
            if bytes > self.board.max_reply_bytes {
                return Err(self.board.too_large());
            }
            cursor = listing.add(self.decode(page)?);
            if cursor.is_none() {
                return Ok(listing.tools);
            }
        }
        Err(Cause::EndlessList(MOST_PAGES).never_ran())
    }

    /// Calls a tool, through as many rounds of questions as the server needs.
    pub(super) async fn call_tool(
        &self,
        tool: ToolCall<'_>,
        call: &Call<'_, impl Observer>,
    ) -> Result<ToolResult, McpError> {
        let mut round = Round::default();
        for number in 0..=MOST_QUESTIONS {
            let reply = self.call_once(tool, &round, call).await;
            // Whatever became of this round, the earlier ones did reach the tool.
            let reply = reply.map_err(|error| match error.outcome() {
                Outcome::NeverRan if number > 0 => error.with(Outcome::Unknown),
                _ => error,
            });
            let (request_state, forms) = match reply? {
                CallReply::Complete(result) => return Ok(self.masked(result)),
                CallReply::InputRequired { state, forms } => (state, forms),
            };
            if forms.is_empty() {
                // The server is not ready yet, and only wants to be asked again.
                tokio::time::sleep(POLL_PAUSE).await;
            }
            round = Round { request_state, input_responses: Map::new() };
            for (key, form) in forms {
                round.input_responses.insert(key, call.ask(self.board.server(), &form).await?);
            }
        }
        Err(Cause::EndlessQuestions(MOST_QUESTIONS).unknown())
    }

    async fn call_once(
        &self,
        tool: ToolCall<'_>,
        round: &Round,
        call: &Call<'_, impl Observer>,
    ) -> Result<CallReply, McpError> {
        let ToolCall { name, arguments, step_id, .. } = tool;
        let request = Request::CallTool { name, arguments, step_id, round };
        let ran_before = call.may_have_run.get();
        let mut may_relearn = self.mirrors_parameters();
        loop {
            let headers = self.parameter_headers(tool).await?;
            let error = match self.request(request, headers, call).await {
                Ok(result) => return CallReply::decode(*result).map_err(|e| self.board.invalid(e)),
                Err(error) => error,
            };
            if error.outcome() != Outcome::NeverRan {
                return Err(error);
            }
            call.may_have_run.set(ran_before);
            let outdated = error.rpc().is_some_and(|rpc| rpc.code == RpcError::HEADER_MISMATCH);
            if !(outdated && std::mem::take(&mut may_relearn)) {
                return Err(error);
            }
            self.marks.by_tool.take();
        }
    }

    fn masked(&self, mut result: ToolResult) -> ToolResult {
        let secrets = self.board.server().secrets();
        let values = result.content.iter_mut().chain(&mut result.structured);
        values.for_each(|value| redact_json(value, secrets));
        result
    }

    fn mirrors_parameters(&self) -> bool {
        self.http.is_some() && self.board.version.get().is_modern()
    }

    /// Notes each tool's marks, and drops the tools whose marks are faulty.
    fn learn_marks(&self, tools: &mut Vec<McpTool>) {
        let mut by_tool = HashMap::new();
        tools.retain(|tool| {
            let marks = ParamHeaders::of(&tool.input_schema).inspect_err(|fault| {
                let name = self.board.server().excerpt(&tool.name);
                log::warn!("MCP tool {name:?} of {} is left out: {fault}", self.board.server());
            });
            by_tool.entry(tool.name.clone()).or_insert(marks).is_ok()
        });
        self.marks.by_tool.replace(Some(by_tool));
    }

    async fn parameter_headers(&self, tool: ToolCall<'_>) -> Result<Vec<Header>, McpError> {
        if self.mirrors_parameters() && self.marks.by_tool.borrow().is_none() {
            Box::pin(self.fetch_marks()).await?;
        }
        match self.marks.by_tool.borrow().as_ref().and_then(|marks| marks.get(tool.name)) {
            Some(Ok(marks)) if !marks.is_empty() => {
                let arguments: Value = serde_json::from_str(tool.arguments.get())
                    .map_err(|error| Cause::Encoding(error.to_string()).never_ran())?;
                marks.for_arguments(&arguments).map(|(name, value)| header(name, &value)).collect()
            }
            Some(Err(fault)) => {
                Err(Cause::UnusableTool { tool: tool.name.into(), fault: fault.clone() }
                    .never_ran())
            }
            _ => Ok(Vec::new()),
        }
    }

    async fn fetch_marks(&self) -> Result<(), McpError> {
        let _turn = self.marks.learning.lock().await;
        if self.marks.by_tool.borrow().is_some() {
            return Ok(());
        }
        let mut tools = match self.all_pages().await {
            Ok(tools) => tools,
            // A server that will not list its tools may still run them.
            Err(error) if error.outcome() == Outcome::Answered => Vec::new(),
            Err(error) if error.is_stale() => return Err(error),
            Err(error) => return Err(error.with(Outcome::NeverRan)),
        };
        self.learn_marks(&mut tools);
        Ok(())
    }
}
