//! Listing and calling tools on a session.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Map, Value};
use tokio::sync::Mutex;

use super::call::{CallContext, MAX_QUESTIONS, Observer, ToolCall};
use super::error::{Cause, McpError, Outcome};
use super::http::{Header, header};
use super::session::Session;
use crate::mcp::headers::{ParamHeaderError, ParamHeaders};
use crate::mcp::incoming::RpcError;
use crate::mcp::outgoing::{InputRound, Request};
use crate::mcp::tool::{CallReply, Listing};
use crate::mcp::{McpTool, ToolResult};
use crate::secret::{redact, redact_json};

const MAX_PAGES: usize = 50;
const POLL_PAUSE: Duration = Duration::from_millis(100);

/// Each tool's parameter headers, from the last listing. The listing's lifetime is ignored: a
/// server refuses a call with outdated headers before running it, and the tools are then listed
/// again.
#[derive(Default)]
pub(super) struct ParamHeaderCache {
    by_tool: RefCell<Option<HashMap<String, Result<ParamHeaders, ParamHeaderError>>>>,
    /// Lets concurrent first calls share one listing.
    refresh_lock: Mutex<()>,
}

impl Session {
    pub(super) async fn list_tools(&self) -> Result<Vec<McpTool>, McpError> {
        let mut tools = self.all_pages().await?;
        if self.mirrors_parameters() {
            self.cache_param_headers(&mut tools);
        }
        let secrets = self.router.server().secrets();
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
        for _ in 0..MAX_PAGES {
            let page = self.query_raw(Request::ListTools { cursor: cursor.as_deref() }).await?;
            let page = Value::Object(page.rest);
            bytes += page.to_string().len();
            if bytes > self.router.max_reply_bytes {
                return Err(self.router.too_large());
            }
            cursor = listing.add(self.decode(page)?);
            if cursor.is_none() {
                return Ok(listing.tools);
            }
        }
        Err(Cause::EndlessList(MAX_PAGES).never_ran())
    }

    /// Calls a tool, through as many rounds of questions as the server needs.
    pub(super) async fn call_tool(
        &self,
        tool: ToolCall<'_>,
        call: &CallContext<'_, impl Observer>,
    ) -> Result<ToolResult, McpError> {
        let mut round = InputRound::default();
        for number in 0..=MAX_QUESTIONS {
            let reply = self.call_once(tool, &round, call).await;
            // Even if this round never ran, the earlier rounds reached the tool.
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
            round = InputRound { request_state, input_responses: Map::new() };
            for (key, form) in forms {
                round.input_responses.insert(key, call.ask(self.router.server(), &form).await?);
            }
        }
        Err(Cause::EndlessQuestions(MAX_QUESTIONS).unknown())
    }

    async fn call_once(
        &self,
        tool: ToolCall<'_>,
        round: &InputRound,
        call: &CallContext<'_, impl Observer>,
    ) -> Result<CallReply, McpError> {
        let ToolCall { name, arguments, step_id, trace, .. } = tool;
        let request = Request::CallTool { name, arguments, step_id, trace, round };
        let ran_before = call.may_have_run.get();
        let mut may_refresh = self.mirrors_parameters();
        loop {
            let headers = self.parameter_headers(tool).await?;
            let error = match self.request(request, headers, call).await {
                Ok(result) => {
                    return CallReply::decode(*result).map_err(|e| self.router.invalid(e));
                }
                Err(error) => error,
            };
            if error.outcome() != Outcome::NeverRan {
                return Err(error);
            }
            call.may_have_run.set(ran_before);
            let outdated = error.rpc().is_some_and(|rpc| rpc.code == RpcError::HEADER_MISMATCH);
            if !(outdated && std::mem::take(&mut may_refresh)) {
                return Err(error);
            }
            self.param_headers.by_tool.take();
        }
    }

    fn masked(&self, mut result: ToolResult) -> ToolResult {
        let secrets = self.router.server().secrets();
        let values = result.content.iter_mut().chain(&mut result.structured);
        values.for_each(|value| redact_json(value, secrets));
        result
    }

    fn mirrors_parameters(&self) -> bool {
        self.http.is_some() && self.router.version.get().is_modern()
    }

    /// Caches each tool's parameter headers, and removes the tools that declare invalid ones.
    fn cache_param_headers(&self, tools: &mut Vec<McpTool>) {
        let mut by_tool = HashMap::new();
        tools.retain(|tool| {
            let param_headers = ParamHeaders::of(&tool.input_schema).inspect_err(|fault| {
                let name = self.router.server().excerpt(&tool.name);
                log::warn!("MCP tool {name:?} of {} is left out: {fault}", self.router.server());
            });
            by_tool.entry(tool.name.clone()).or_insert(param_headers).is_ok()
        });
        self.param_headers.by_tool.replace(Some(by_tool));
    }

    async fn parameter_headers(&self, tool: ToolCall<'_>) -> Result<Vec<Header>, McpError> {
        if self.mirrors_parameters() && self.param_headers.by_tool.borrow().is_none() {
            Box::pin(self.fetch_param_headers()).await?;
        }
        match self
            .param_headers
            .by_tool
            .borrow()
            .as_ref()
            .and_then(|param_headers| param_headers.get(tool.name))
        {
            Some(Ok(param_headers)) if !param_headers.is_empty() => {
                let arguments: Value = serde_json::from_str(tool.arguments.get())
                    .map_err(|error| Cause::Encoding(error.to_string()).never_ran())?;
                param_headers
                    .for_arguments(&arguments)
                    .map(|(name, value)| header(name, &value))
                    .collect()
            }
            Some(Err(fault)) => {
                Err(Cause::UnusableTool { tool: tool.name.into(), fault: fault.clone() }
                    .never_ran())
            }
            _ => Ok(Vec::new()),
        }
    }

    async fn fetch_param_headers(&self) -> Result<(), McpError> {
        let _guard = self.param_headers.refresh_lock.lock().await;
        if self.param_headers.by_tool.borrow().is_some() {
            return Ok(());
        }
        let mut tools = match self.all_pages().await {
            Ok(tools) => tools,
            // A server that will not list its tools may still run them.
            Err(error) if error.outcome() == Outcome::Answered => Vec::new(),
            Err(error) if error.is_stale() => return Err(error),
            Err(error) => return Err(error.with(Outcome::NeverRan)),
        };
        self.cache_param_headers(&mut tools);
        Ok(())
    }
}
