//! `MCP_TOOL_CALL`: one call to a tool of an MCP server.

use std::borrow::Cow;
use std::time::Duration;

use serde_json::{Value, json};

use super::mcp_list_tools::GRACE;
use super::session_memory::SESSION_ID;
use super::tools::{Caller, Endpoint, McpSource, SecretArguments, ServerOptions, server_setters};
use crate::actors::effects::{ASK_TOOL, ToolCall, ToolResponse};
use crate::actors::host::{
    self, Computed, Context, Name, Node, NodeSpec, Options, Output, SideEffects, named,
    node_builder, setters,
};
use crate::expr::{Missing, Template};
use crate::failure::Failure;
use crate::message::{Message, Payload};

pub(super) const TYPE: &str = "MCP_TOOL_CALL";
const STEP: &str = "tool";
const NOTE_KEY: &str = "mcpNote";
const NOT_A_MAP: &str = "arguments must evaluate to a map";

node_builder! {
    /// The node `MCP_TOOL_CALL`: it calls one tool of an MCP server for each message.
    McpToolCall
}

impl McpToolCall {
    /// Calls `tool`, which may be a placeholder, on the server at `url`.
    pub fn new(url: impl Into<Name>, tool: impl Into<host::Template>) -> Self {
        Self(NodeSpec::new(TYPE)).option("url", named(url)).option("tool", tool)
    }

    /// Calls `tool` on the stdio server that `command` starts, with no shell.
    pub fn stdio(command: impl Into<Name>, tool: impl Into<host::Template>) -> Self {
        Self(NodeSpec::new(TYPE)).option("command", named(command)).option("tool", tool)
    }

    server_setters!();

    setters! {
        /// Adds a map of arguments, or sets an expression that gives one. The payload by default.
        arguments(arguments: impl Into<host::Template>) => ["arguments"] |= host::Template::or_expression(arguments.into());
        /// Adds one argument, such as `${payload.order}`.
        argument(name: &str, value: impl Into<host::Template>) => ["arguments", name] = value;
        /// Emits on `success` or `failure`. It needs `FailureMode::Continue`.
        route_by_status() => ["routeByStatus"] = true;
    }
}

pub(super) struct ToolCallNode {
    server: ServerOptions,
    tool: Template,
    arguments: Option<Computed>,
    has_retry_policy: bool,
}

pub(super) fn read(options: &mut Options<'_>) -> Option<ToolCallNode> {
    if !(Endpoint::is_given(options) & options.has("tool")) {
        options.fault("url", "url and tool are mandatory");
    }
    options.failure_mode();
    let (arguments, secrets) = match SecretArguments::read(options, "arguments") {
        Some((map, secrets)) => (Some(Computed::Written(map)), secrets),
        None => (options.computed("arguments"), SecretArguments::default()),
    };
    let server = ServerOptions::read(options, Default::default(), Caller::Node, secrets);
    let tool = options.template("tool");
    if options.raw("arguments").is_some_and(|given| !given.is_object() && !given.is_string()) {
        options.fault("arguments", NOT_A_MAP);
    }
    let has_retry_policy = options.parsed.policy.retry.is_some();
    Some(ToolCallNode { server: server?, tool: tool?, arguments, has_retry_policy })
}

impl ToolCallNode {
    fn arguments<'a>(
        &'a self,
        payload: &'a Payload,
        cx: &'a Context,
    ) -> Result<Cow<'a, Value>, Failure> {
        match &self.arguments {
            None if payload.is_object() => Ok(Cow::Borrowed(payload)),
            None => Ok(Cow::Owned(json!({ "input": payload }))),
            Some(arguments) => Some(arguments.get(cx, Missing::DropEntry)?)
                .filter(|arguments| arguments.is_object())
                .ok_or_else(|| Failure::invalid(NOT_A_MAP)),
        }
    }

    fn emit(
        &self,
        input: &Message,
        ToolResponse { reply, latency_ms, note, .. }: ToolResponse,
        cx: &Context,
    ) -> Message {
        let mut metadata = input.metadata.clone();
        metadata.insert("mcpSuccess", reply.success);
        metadata.insert("mcpTool", reply.tool.as_str());
        metadata.insert("mcpLatencyMs", latency_ms);
        match note {
            Some(note) => metadata.insert(NOTE_KEY, note),
            None => metadata.remove_where(|key| key == NOTE_KEY),
        }
        if let Some(key) = self.server.result_key.as_ref().and_then(|key| key.value(cx).ok()) {
            metadata.insert(key, reply.text.as_str());
        }
        Message { payload: Payload::typed(reply, Some(("text", |reply| &reply.text))), metadata }
    }
}

impl Node for ToolCallNode {
    async fn process(&self, message: &Message, cx: &Context) -> Result<Vec<Output>, Failure> {
        let server = &self.server;
        let tool = &*self.tool.render(cx)?;
        let arguments = &*self.arguments(&message.payload, cx)?;
        let budget = cx.budget(server.budget.as_ref())?;
        // A key that cannot be worked out must fail the message before the tool runs.
        server.result_key.as_ref().map(|key| key.get(cx)).transpose()?;
        let response = if tool == ASK_TOOL && server.allow_ask.value(cx)? {
            let asked =
                Box::pin(server.questions.ask_for_model(STEP, arguments, budget, cx)).await?;
            if let Some(silence) = asked.reply.error.as_ref().filter(|_| cx.absorbs_failures()) {
                return Err(Failure::new(silence));
            }
            asked
        } else {
            let rules = server.rules.for_tool(tool, cx)?;
            let session = message.metadata.get(SESSION_ID).and_then(Value::as_str);
            let source = McpSource::new(server, cx);
            let call = cx.open_call(ToolCall {
                step: STEP,
                tool,
                arguments,
                source: &source,
                server_name: cx.node_id(),
                is_mcp: true,
                listed: None,
                allowed_tools: server.endpoint.allowed_tools(cx)?,
                approval_rules: &rules.approvals,
                approval_terms: &server.rules,
                read_only: rules.read_only,
                idempotent: rules.idempotent,
                resend_if_lost: !self.has_retry_policy,
                once: rules.once.as_deref(),
                bound: None,
                budget,
                concurrency: None,
                conversation: session.and_then(|session| cx.loaded_conversation(session)),
                turns: None,
            });
            call.make(false).await?
        };
        Ok(self.emit(message, response, cx).into())
    }

    fn side_effects(&self) -> SideEffects {
        SideEffects::Steps
    }

    fn timeout(&self, cx: &Context) -> Option<Duration> {
        let ServerOptions { endpoint, rules, questions, allow_ask, .. } = &self.server;
        let question =
            if allow_ask.value(cx).ok()? { questions.ttl.value(cx).ok()? } else { Duration::ZERO };
        let waits = rules.longest_wait(cx).unwrap_or_default() + question;
        Some(endpoint.timeout.value(cx).ok()? + GRACE + waits)
    }

    fn absorb(&self, message: &Message, failure: &Failure, cx: &Context) -> Message {
        let tool = self.tool.render(cx).unwrap_or_default();
        self.emit(message, ToolResponse::of_failure(&tool, failure), cx)
    }

    fn reset(&self) {
        self.server.endpoint.forget_listing();
    }
}
