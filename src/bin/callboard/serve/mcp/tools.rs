//! The tools that `/mcp` offers: each workflow, `sendPrompt` and `getStatus`.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use callboard::{Error, Listen, TraceContext, Value, Workflow, json};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    JsonObject, ListToolsResult, PaginatedRequestParams, ProgressNotificationParam,
    ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::{RequestContext, RoleServer};
use rmcp::{ErrorData, ServerHandler};
use schemars::JsonSchema;
use serde::Deserialize;

use super::result::result_of;
use crate::follow::transcript::{TextRole, text_roles};
use crate::serve::auth::Principal;
use crate::serve::events::{Attached, LogEntry, LogReader};
use crate::serve::operator_key::random_token;
use crate::serve::refusal::Refusal;
use crate::serve::server::{Server, StartRequest};

const SEND_PROMPT: &str = "sendPrompt";
pub(super) const GET_STATUS: &str = "getStatus";
pub const OWN_TOOLS: [&str; 2] = [SEND_PROMPT, GET_STATUS];

type Context = RequestContext<RoleServer>;

/// The server and the authenticated sender, passed through rmcp as an extension of each request.
#[derive(Clone)]
pub struct RequestScope {
    pub server: Arc<Server>,
    pub principal: Arc<Principal>,
    pub caller: String,
    /// From the request's headers.
    pub trace_parent: Option<TraceContext>,
    /// Why the message cannot be taken as rmcp has read it, which rounds long numbers.
    pub inexact: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Prompt {
    /// What to say.
    prompt: String,
    /// Any id for the conversation. Pass the same one again to go on with it. Without one, earlier
    /// prompts are remembered only by clients that keep an MCP session.
    session_id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct StatusQuery {
    /// A run that had not finished.
    run_id: Option<String>,
}

/// The parts of a run's event that progress notifications need.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
enum ProgressEvent {
    Text {
        node_id: String,
        text: String,
    },
    Waiting,
    #[serde(other)]
    Other,
}

/// rmcp makes one for each session, and for each request of a revision that has no sessions.
pub struct Tools {
    conversation: String,
}

impl Tools {
    pub fn new() -> io::Result<Self> {
        Ok(Self { conversation: random_token()? })
    }

    async fn send_prompt(
        &self,
        scope: &RequestScope,
        arguments: Value,
        context: &Context,
    ) -> Result<CallToolResult, Refusal> {
        let Prompt { prompt, session_id } =
            serde_json::from_value(arguments).map_err(Refusal::unfit)?;
        let id = scope.server.mcp.prompt_workflow.as_ref().ok_or_else(|| {
            Refusal::unfit("several workflows are served, and --prompt-workflow names none")
        })?;
        let conversation = session_id.as_ref().unwrap_or(&self.conversation);
        let input = json!({ "message": prompt, "sessionId": conversation });
        scope.run(scope.server.workflow(id)?, input, context).await
    }
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("callboard", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: Context,
    ) -> Result<ListToolsResult, ErrorData> {
        let any_object = offered_schema(None);
        let of_workflow = |(id, workflow): (&String, &Workflow)| {
            let plain = || format!("Runs the workflow '{id}' with the arguments as its input");
            let description = workflow.description().map_or_else(plain, String::from);
            Tool::new(id.clone(), description, offered_schema(workflow.input_schema()))
        };
        let own = [
            Tool::new(SEND_PROMPT, "Says something, and gives the reply", any_object.clone())
                .with_input_schema::<Prompt>(),
            Tool::new(
                GET_STATUS,
                "Gives the result of a run, or else tells whether the server takes work",
                any_object.clone(),
            )
            .with_input_schema::<StatusQuery>()
            .with_annotations(ToolAnnotations::new().read_only(true)),
        ];
        let workflows = RequestScope::of(&context)?.server.workflows.iter().map(of_workflow);
        Ok(ListToolsResult::with_all_items(workflows.chain(own).collect()))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        let scope = RequestScope::of(&context)?;
        if let Some(why) = &scope.inexact {
            return Ok(CallToolResult::error(vec![ContentBlock::text(why.clone())]).into());
        }
        let arguments = call.arguments.unwrap_or_default().into();
        let outcome = match &*call.name {
            GET_STATUS => scope.status(arguments).await,
            SEND_PROMPT => self.send_prompt(scope, arguments, &context).await,
            id => match scope.server.workflow(id) {
                Ok(workflow) => scope.run(workflow, arguments, &context).await,
                Err(unknown) => return Err(ErrorData::invalid_params(unknown.to_string(), None)),
            },
        };
        let refused =
            |refusal: Refusal| CallToolResult::error(vec![ContentBlock::text(refusal.to_string())]);
        Ok(outcome.unwrap_or_else(refused).into())
    }
}

impl RequestScope {
    fn of(context: &Context) -> Result<&Self, ErrorData> {
        let head = context.extensions.get::<http::request::Parts>();
        head.and_then(|head| head.extensions.get())
            .ok_or_else(|| ErrorData::internal_error("the request has no sender", None))
    }

    /// Someone else's run looks just like one that does not exist.
    async fn status(&self, arguments: Value) -> Result<CallToolResult, Refusal> {
        let StatusQuery { run_id } = serde_json::from_value(arguments).map_err(Refusal::unfit)?;
        let Some(id) = run_id else { return Ok(CallToolResult::structured(status(&self.server))) };
        let runtime = &self.server.runtime;
        if !self.principal.may_see(&runtime.record(&id).await?) {
            return Err(Error::UnknownRun(id).into());
        }
        Ok(result_of(&runtime.report(&id).await?))
    }

    async fn run(
        &self,
        workflow: Workflow,
        input: Value,
        context: &Context,
    ) -> Result<CallToolResult, Refusal> {
        let text_roles = text_roles(&workflow);
        let listen = context.meta.get_progress_token().map_or(Listen::Events, |_| Listen::Stream);
        let caller = self.caller.clone();
        let meta = |key| context.meta.get(key).and_then(Value::as_str);
        let in_meta =
            meta("traceparent").and_then(|it| TraceContext::parse(it, meta("tracestate")));
        let trace_parent = in_meta.or_else(|| self.trace_parent.clone());
        let start = StartRequest {
            workflow,
            input: input.into(),
            caller,
            idempotency_key: None,
            listen,
            trace_parent,
        };
        let Attached { id, reader, pending_report } =
            self.server.start(&self.principal, start).await?;
        let finished = async {
            send_progress(reader, &text_roles, context).await;
            pending_report.report().await
        };
        // A client with no session cancels by hanging up.
        let report = tokio::select! {
            report = finished => report?,
            () = context.ct.cancelled() => self.server.runtime.cancel(&id).await?,
        };
        Ok(result_of(&report))
    }
}

/// Some clients refuse a schema that has no `properties`, or take an empty one for no arguments.
fn offered_schema(declared: Option<&Value>) -> Arc<JsonObject> {
    let any = json!({ "type": "object", "additionalProperties": true });
    let mut schema = declared.unwrap_or(&any).as_object().cloned().unwrap_or_default();
    schema.entry("properties").or_insert_with(|| json!({}));
    Arc::new(schema)
}

fn status(server: &Server) -> Value {
    json!({
        "status": if server.check_open().is_ok() { "ready" } else { "draining" },
        "version": env!("CARGO_PKG_VERSION"),
        "workflows": Vec::from_iter(server.workflows.keys()),
        "promptWorkflow": server.mcp.prompt_workflow,
    })
}

async fn send_progress(
    mut reader: LogReader,
    text_roles: &HashMap<String, TextRole>,
    context: &Context,
) {
    let Some(token) = context.meta.get_progress_token() else { return };
    let mut pieces = 0.0;
    while let Some((_, LogEntry::Event(json))) = reader.next().await {
        match serde_json::from_slice(&json) {
            Ok(ProgressEvent::Text { node_id, text })
                if text_roles.get(&node_id) != Some(&TextRole::Intermediate) =>
            {
                pieces += 1.0;
                let progress = ProgressNotificationParam::new(token.clone(), pieces);
                if context.peer.notify_progress(progress.with_message(text)).await.is_err() {
                    return;
                }
            }
            Ok(ProgressEvent::Waiting) => return,
            _ => {}
        }
    }
}
