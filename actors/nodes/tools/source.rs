//! An MCP server as a source of tools.

use std::cell::{Cell, OnceCell, RefCell};
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::{Notify, SemaphorePermit};
use tokio::time::Instant;

use super::{Endpoint, QuestionOptions, ServerOptions};
use crate::actors::effects::{
    Address, Connections, Freshness, Listing, ServerSession, ToolError, ToolRequest, ToolSource,
    form_step,
};
use crate::actors::host::Context;
use crate::client::mcp::{Connection, McpError, Observer, Outcome, SessionOwner, ToolCall};
use crate::failure::Failure;
use crate::mcp::{Elicitation, ElicitationAnswer, McpTool, ToolResult};
use crate::secret::{Secret, redact, redact_json};

/// The server that a node's options name, for one listing or one call.
pub(crate) struct McpSource<'a> {
    endpoint: &'a Endpoint,
    /// `None` for a node that only lists tools.
    options: Option<&'a ServerOptions>,
    cx: &'a Context,
    /// Resolved on first use, since a step that is read from the journal needs no token.
    connection: OnceCell<(Arc<Connection>, SessionOwner)>,
}

impl<'a> McpSource<'a> {
    pub(crate) fn new(options: &'a ServerOptions, cx: &'a Context) -> Self {
        Self { options: Some(options), ..Self::for_listing(&options.endpoint, cx) }
    }

    pub(crate) fn for_listing(endpoint: &'a Endpoint, cx: &'a Context) -> Self {
        Self { endpoint, options: None, cx, connection: OnceCell::new() }
    }

    fn connection(&self) -> Result<&(Arc<Connection>, SessionOwner), Failure> {
        if let Some(connection) = self.connection.get() {
            return Ok(connection);
        }
        let connection =
            (self.endpoint.connection(self.cx)?, self.endpoint.sharing.owner(self.cx)?);
        Ok(self.connection.get_or_init(|| connection))
    }

    /// The arguments as they are sent, if the workflow puts secrets in them. Those are added to `used`.
    fn with_secrets(
        &self,
        arguments: &Value,
        used: &mut Vec<Secret>,
    ) -> Result<Option<Box<RawValue>>, Failure> {
        let Some(options) = self.options.filter(|it| !it.secrets.is_empty()) else {
            return Ok(None);
        };
        let revealed = options.secrets.reveal(arguments, self.cx, used)?;
        to_raw_value(&revealed).map(Some).map_err(Failure::invalid)
    }

    /// The failure of a request that had no effect.
    fn failure_of(&self, error: McpError) -> Failure {
        match error {
            // Its program may well start for another process, or in the folder where the run began.
            _ if error.could_not_start() && self.cx.should_leave_to_another_process() => {
                Failure::paused(error)
            }
            _ if error.is_transient() => Failure::transient(error),
            _ => self
                .cx
                .interrupt_for_login(Failure::new(&error).with_login_needed(error.login_needed())),
        }
    }
}

impl ToolSource for McpSource<'_> {
    fn address(&self) -> Option<Address> {
        let (host, whole) = self.connection().ok()?.0.server.address();
        Some(Address { host: Some(host), whole })
    }

    fn settings_digest(&self) -> Option<String> {
        Some(self.connection().ok()?.0.server.settings_digest())
    }

    fn list<'a>(
        &'a self,
        freshness: Freshness,
        connections: &'a Connections,
    ) -> LocalBoxFuture<'a, Result<Listing, Failure>> {
        Box::pin(async move {
            let (connection, owner) = self.connection()?;
            let changed_at = self.changed_at(connections);
            if freshness == Freshness::Recent
                && let Some(listing) = self.endpoint.recent_listing(connection, owner, changed_at)
            {
                return Ok(listing);
            }
            let client = connections.mcp.client(connection, owner, self.cx.session_holds());
            let asked_at = Instant::now();
            let listed = Box::pin(client.list_tools(self.endpoint.timeout.value(self.cx)?)).await;
            let tools = listed.map_err(|error| self.failure_of(error))?;
            Ok(self.endpoint.remember_listing(connection, owner, asked_at, tools))
        })
    }

    fn changed_at(&self, connections: &Connections) -> Option<Instant> {
        let (connection, owner) = self.connection().ok()?;
        connections.mcp.tools_changed_at(connection, owner)
    }

    /// Also checks the names in its rules against what the server lists.
    fn check<'a>(
        &'a self,
        connections: &'a Connections,
    ) -> LocalBoxFuture<'a, Result<(), Failure>> {
        Box::pin(async {
            self.connection()?;
            let Some(ServerOptions { rules, .. }) = self.options else { return Ok(()) };
            if !rules.has_names(self.cx)? {
                return Ok(());
            }
            let tools = self.list(Freshness::Recent, connections).await?;
            let checked = rules.check_names(tools.iter().map(McpTool::name_and_schema), self.cx);
            checked.inspect_err(|_| self.endpoint.forget_listing())
        })
    }

    fn is_stateful(&self) -> bool {
        self.endpoint.sharing.is_stateful()
    }

    fn call<'a>(
        &'a self,
        request: ToolRequest<'a>,
    ) -> LocalBoxFuture<'a, Result<ToolResult, ToolError>> {
        Box::pin(async move {
            let (connection, owner) = self.connection().map_err(ToolError::NeverRan)?;
            let mut secrets = Vec::new();
            let revealed =
                self.with_secrets(request.arguments, &mut secrets).map_err(ToolError::NeverRan)?;
            let call = ToolCall {
                name: request.tool,
                arguments: revealed.as_deref().unwrap_or(request.encoded),
                step_id: Some(&request.idempotency_key),
                trace: request.trace.as_deref(),
                timeout: self.endpoint.timeout.value(self.cx).map_err(ToolError::NeverRan)?,
            };
            let check_session = |id| {
                let server = self.endpoint.sharing.server_id(owner, self.cx);
                (request.check_session)(ServerSession { server, id })
            };
            let observer = CallObserver {
                check_session: &check_session,
                cx: self.cx,
                questions: self.options.map(|options| &options.questions),
                step: request.step,
                sends: request.sends,
                forms: Cell::new(0),
                permit: request.permit.into(),
                failure: RefCell::new(None),
                failed: Notify::new(),
            };
            let client = request.connections.mcp.client(connection, owner, self.cx.session_holds());
            // Pinned first, or `select!` would make room for this large future twice.
            let calling = pin!(client.call_tool(call, &observer));
            let called = tokio::select! {
                biased;
                called = calling => called,
                () = observer.failed.notified() => {
                    let failure = observer.failure.take().unwrap_or_else(Failure::shut_down);
                    return Err(ToolError::Abandoned(failure));
                }
            };
            let masked = |text: &str| redact(text, &secrets).into_owned();
            called.map(|result| without_secrets(result, &secrets)).map_err(|error| {
                match error.outcome() {
                    Outcome::NeverRan => ToolError::NeverRan(
                        observer.failure.take().unwrap_or_else(|| self.failure_of(error)),
                    ),
                    Outcome::Answered => ToolError::Answered(masked(
                        error.rpc_message().unwrap_or(&error.to_string()),
                    )),
                    Outcome::Unknown => ToolError::Unknown(masked(&error.to_string())),
                }
            })
        })
    }
}

/// A tool may echo its arguments.
fn without_secrets(mut result: ToolResult, secrets: &[Secret]) -> ToolResult {
    let values = result.content.iter_mut().chain(&mut result.structured);
    values.filter(|_| !secrets.is_empty()).for_each(|value| redact_json(value, secrets));
    result
}

/// Handles what a server sends during a call: progress, and forms for a person to fill in.
struct CallObserver<'a> {
    cx: &'a Context,
    check_session: &'a dyn Fn(u64) -> Result<(), Failure>,
    questions: Option<&'a QuestionOptions>,
    step: &'a str,
    sends: u32,
    /// How many forms the server has sent.
    forms: Cell<u32>,
    /// Given up for the wait for a person, so that other calls can reach the server meanwhile.
    permit: Cell<Option<SemaphorePermit<'a>>>,
    /// Why the call is not sent, or is abandoned since a form could not be put to a person.
    failure: RefCell<Option<Failure>>,
    failed: Notify,
}

impl Observer for CallObserver<'_> {
    fn may_use(&self, session: u64) -> bool {
        (self.check_session)(session).map_err(|failure| self.failure.replace(Some(failure))).is_ok()
    }

    fn progress(&self, _: Option<&str>) {
        self.cx.heartbeat();
    }

    async fn elicit(&self, request: Elicitation) -> ElicitationAnswer {
        let Some(questions) = self.questions else { return ElicitationAnswer::Decline };
        self.permit.take();
        self.forms.update(|forms| forms + 1);
        let step = form_step(self.step, self.cx.attempt(), self.sends, self.forms.get());
        match Box::pin(questions.elicit(&step, request, self.cx)).await {
            Ok(answer) => answer,
            Err(failure) => {
                self.failure.replace(Some(failure));
                self.failed.notify_one();
                std::future::pending().await
            }
        }
    }
}
