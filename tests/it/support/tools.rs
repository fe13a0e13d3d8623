//! An MCP server built on rmcp, which logs every call that it runs.

use std::sync::Arc;

use callboard::{Value, json};
use parking_lot::Mutex;
use rmcp::model::*;
use rmcp::service::{RequestContext, RoleServer};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::from_value;
use tokio::sync::watch;

use super::{merged, serve};

#[derive(Clone, Debug, PartialEq)]
pub struct ToolCall {
    pub tool: String,
    pub arguments: Value,
    pub step_id: Value,
}

/// Its tools: `echo {text}`, `add {a, b}` (structured), `refund {customer, order}`, and `fail`.
#[derive(Clone)]
pub struct ToolServer {
    pub url: String,
    calls: Arc<Mutex<Vec<ToolCall>>>,
    trace_contexts: Arc<Mutex<Vec<Value>>>,
    held: watch::Sender<bool>,
}

impl ToolServer {
    pub async fn start() -> Self {
        let mut server = Self {
            url: String::new(),
            calls: Arc::default(),
            trace_contexts: Arc::default(),
            held: watch::Sender::new(false),
        };
        let handler = server.clone();
        let sessions = Arc::new(LocalSessionManager::default());
        let config = StreamableHttpServerConfig::default();
        let service = StreamableHttpService::new(move || Ok(handler.clone()), sessions, config);
        server.url = serve(axum::Router::new().route_service("/mcp", service)).await + "/mcp";
        server
    }

    /// Logs each call, but keeps back its reply until [`ToolServer::release`].
    pub fn hold(&self) {
        self.held.send_replace(true);
    }

    pub fn release(&self) {
        self.held.send_replace(false);
    }

    pub fn calls(&self) -> Vec<ToolCall> {
        self.calls.lock().clone()
    }

    /// The `[traceparent, tracestate]` of each call.
    pub fn trace_contexts(&self) -> Vec<Value> {
        self.trace_contexts.lock().clone()
    }

    /// The options of a node that calls `tool` here, and `more`.
    pub fn config(&self, tool: &str, more: Value) -> Value {
        merged(json!({ "url": self.url, "tool": tool }), more)
    }
}

fn tool(name: &str, arguments: &[(&str, &str)]) -> Tool {
    let properties = arguments.iter().map(|(name, kind)| (*name, json!({ "type": kind })));
    let required = Vec::from_iter(arguments.iter().map(|(name, _)| name));
    let schema = json!({ "type": "object", "properties": Value::from_iter(properties), "required": required });
    from_value(
        json!({ "name": name, "description": format!("The {name} tool"), "inputSchema": schema }),
    )
    .unwrap()
}

impl rmcp::ServerHandler for ToolServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(vec![
            tool("echo", &[("text", "string")]),
            tool("add", &[("a", "number"), ("b", "number")]),
            tool("refund", &[("customer", "string"), ("order", "integer")]),
            tool("fail", &[]),
        ]))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let tool = call.name.to_string();
        let arguments = json!(call.arguments);
        let meta = json!(context.meta);
        self.trace_contexts.lock().push(json!([meta["traceparent"], meta["tracestate"]]));
        let step_id = meta["callboard/stepId"].clone();
        self.calls.lock().push(ToolCall { tool, arguments: arguments.clone(), step_id });
        let _ = self.held.subscribe().wait_for(|held| !held).await;
        let text = |text: String| vec![ContentBlock::text(text)];
        let number = |name: &str| arguments[name].as_i64().unwrap_or_default();
        let result = match &*call.name {
            "echo" => {
                CallToolResult::success(text(arguments["text"].as_str().unwrap_or_default().into()))
            }
            "add" => CallToolResult::structured(json!({ "sum": number("a") + number("b") })),
            "refund" => {
                CallToolResult::success(text(format!("refunded order {}", number("order"))))
            }
            "fail" => CallToolResult::error(text("it broke".into())),
            _ => return Err(ErrorData::invalid_params("no such tool", None)),
        };
        Ok(result.into())
    }
}
