//! An MCP server whose tools a node calls, with the rules for calling them.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;
use tokio::sync::{Notify, SemaphorePermit};

use super::endpoint::harmless_failure;
use super::{Approval, Asking, Endpoint, Idempotent, ToolUse};
use crate::actors::node::{BudgetOption, Context, Dynamic, Effect, Options, parse};
use crate::client::mcp::{Connection, Observer, Outcome, ToolCall};
use crate::failure::Failure;
use crate::mcp::{Elicitation, ElicitationAnswer, ToolResult};

pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Server {
    pub endpoint: Endpoint,
    pub approval: Approval,
    pub idempotent: Idempotent,
    pub asking: Asking,
    pub allow_ask: Dynamic<bool>,
    pub budget: Option<BudgetOption>,
    pub result_key: Option<Dynamic<String>>,
}

/// How a call that was set off went wrong.
pub(super) enum Miss {
    NeverRan(Failure),
    /// The tool's side said no, in these words.
    Answered(String),
    Unknown(String),
    /// The node has to stop, whatever became of the call.
    Abandoned(Failure),
}

impl Server {
    pub(crate) fn read(options: &mut Options<'_>, asking: Asking) -> Option<Self> {
        let endpoint = Endpoint::read(options, DEFAULT_TIMEOUT);
        let approval = Approval::read(options);
        let idempotent = Idempotent::read(options);
        let asking = Asking::read(options, asking);
        let budget = BudgetOption::for_tools(options);
        let allow_ask = options.dynamic_or("allowAskInput", parse::boolean, false);
        let result_key = options.dynamic("resultKey", parse::text);
        Some(Self {
            endpoint: endpoint?,
            approval,
            idempotent,
            asking,
            allow_ask,
            budget,
            result_key,
        })
    }

    /// Checks the names in `requireApproval` against what the server lists.
    pub(super) async fn check_approval_names(&self, cx: &Context) -> Result<(), Failure> {
        if !self.approval.names_a_tool(cx)? {
            return Ok(());
        }
        let tools = self.endpoint.fetch(true, cx).await?;
        let checked = self.approval.check_names(tools.iter().map(|tool| tool.name.as_str()), cx);
        checked.inspect_err(|_| self.endpoint.reset())
    }

    pub(super) async fn call(
        &self,
        connection: &Arc<Connection>,
        tool_use: &ToolUse<'_>,
        arguments: &RawValue,
        effect: &Effect<'_>,
        place: Option<SemaphorePermit<'_>>,
    ) -> Result<ToolResult, Miss> {
        let cx = tool_use.cx;
        let step_id = tool_use.cx.outside_id(tool_use.step);
        let timeout = self.endpoint.timeout.value(cx).map_err(Miss::NeverRan)?;
        let call = ToolCall { name: tool_use.tool, arguments, step_id: Some(&step_id), timeout };
        let watcher = Watcher {
            asking: &self.asking,
            tool_use,
            send: effect.sends(),
            questions: Cell::new(0),
            place: place.into(),
            abandoned: RefCell::new(None),
            abandon: Notify::new(),
        };
        let client = cx.services.mcp.client(connection);
        // Pinned first, or the macro would copy it twice.
        let calling = pin!(client.call_tool(call, &watcher));
        let called = tokio::select! {
            biased;
            called = calling => called,
            () = watcher.abandon.notified() => {
                return Err(Miss::Abandoned(watcher.abandoned.take().unwrap_or_else(Failure::shut_down)));
            }
        };
        called.map_err(|error| match error.outcome() {
            Outcome::NeverRan => Miss::NeverRan(harmless_failure(error, cx)),
            Outcome::Answered => {
                Miss::Answered(error.rpc_message().map_or(error.to_string(), Into::into))
            }
            Outcome::Unknown => Miss::Unknown(error.to_string()),
        })
    }
}

struct Watcher<'a> {
    asking: &'a Asking,
    tool_use: &'a ToolUse<'a>,
    send: u32,
    questions: Cell<u32>,
    /// The call's place among those to its server, which it gives up to wait for a person.
    place: Cell<Option<SemaphorePermit<'a>>>,
    abandoned: RefCell<Option<Failure>>,
    abandon: Notify,
}

impl Observer for Watcher<'_> {
    fn progress(&self, _: Option<&str>) {
        self.tool_use.cx.heartbeat();
    }

    async fn elicit(&self, request: Elicitation) -> ElicitationAnswer {
        let ToolUse { cx, step, .. } = self.tool_use;
        self.place.take();
        self.questions.update(|asked| asked + 1);
        let name = format!("{step}.form.{}.{}.{}", cx.attempt(), self.send, self.questions.get());
        match Box::pin(self.asking.elicit(name, request, cx)).await {
            Ok(answer) => answer,
            Err(failure) => {
                self.abandoned.replace(Some(failure));
                self.abandon.notify_one();
                std::future::pending().await
            }
        }
    }
}
