//! What a source of tools is, to the code that lists and calls them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, ok};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::SemaphorePermit;
use tokio::time::Instant;

use super::step::OpenStep;
use super::{Connections, Effects, ServerSession};
use crate::failure::Failure;
use crate::mcp::{McpTool, ToolResult};
use crate::message::Payload;
use crate::report::StepKind;
use crate::trace_context::TraceContext;

pub(crate) const DEFAULT_TOOL_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) type Listing = Arc<Vec<McpTool>>;

/// Lists and runs tools. An MCP server, the runtime's Rust functions and a script implement it.
pub(crate) trait ToolSource {
    /// Where its calls go. `None` if that cannot be worked out, and so no call can be sent.
    fn address(&self) -> Option<Address>;

    /// A digest of what else may decide whose data its calls act on, such as a header.
    fn settings_digest(&self) -> Option<String> {
        None
    }

    fn list<'a>(
        &'a self,
        freshness: Freshness,
        connections: &'a Connections,
    ) -> LocalBoxFuture<'a, Result<Listing, Failure>>;

    /// When it last said that its list has changed.
    fn changed_at(&self, _: &Connections) -> Option<Instant> {
        None
    }

    /// Fails if no call can be sent to it. This comes before a person is asked to approve one.
    fn check<'a>(&'a self, _: &'a Connections) -> LocalBoxFuture<'a, Result<(), Failure>> {
        ok(()).boxed_local()
    }

    /// Sends the call. Dropping the future cancels it.
    ///
    /// # Errors
    ///
    /// The [`ToolError`] says whether the tool may have run.
    fn call<'a>(
        &'a self,
        request: ToolRequest<'a>,
    ) -> LocalBoxFuture<'a, Result<ToolResult, ToolError>>;

    /// Whether its calls build on what it remembers of earlier ones, so that an act must not follow a
    /// restart unawares.
    fn is_stateful(&self) -> bool {
        false
    }

    /// Whether its calls only start child runs. No script stands in for it, and a call's result is
    /// announced when the child run has ended.
    fn starts_sub_agents(&self) -> bool {
        false
    }

    /// Whether its list is that of one server, and whole. Otherwise the list may mix the tools of
    /// several servers and leave others out, so a name that it lacks need not be a mistake.
    fn has_exact_list(&self) -> bool {
        true
    }
}

/// Where a source's calls go, without credentials.
pub(crate) struct Address {
    /// Its host or its program, to show to a person.
    pub host: Option<String>,
    pub whole: String,
}

/// How old a list of tools may be.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Freshness {
    /// The server has to be asked.
    Current,
    /// A list from a moment ago will do.
    Recent,
}

/// A call that is cleared to be sent.
pub(crate) struct ToolRequest<'a> {
    pub tool: &'a str,
    pub arguments: &'a Value,
    /// `arguments` as JSON text.
    pub encoded: &'a RawValue,
    pub run_id: &'a str,
    pub run_input: &'a Payload,
    pub caller: &'a str,
    /// The step's name at its node.
    pub step: &'a str,
    pub idempotency_key: String,
    pub trace: Option<Box<TraceContext>>,
    /// How often a stored run has sent the call, this time included.
    pub sends: u32,
    /// The call's place among those in flight to its server. Dropping it lets another call start.
    pub permit: Option<SemaphorePermit<'a>>,
    /// To be called with the server's process or session, if it has one, just before the call is sent
    /// there. After an error, the call is not sent.
    pub check_session: &'a dyn Fn(ServerSession) -> Result<(), Failure>,
    pub connections: &'a Connections,
}

/// Why a call has no result.
pub(crate) enum ToolError {
    /// The tool certainly did not run.
    NeverRan(Failure),
    /// The tool or its server answered with this error.
    Answered(String),
    /// A function returned this error, and may have acted first.
    Raised(String),
    /// No usable reply came, for this reason. The tool may have run.
    Unknown(String),
    /// The node has to fail with this while the call is still open. The tool may have run.
    Abandoned(Failure),
}

impl Effects {
    /// The source that this run uses for the tools of `own`.
    pub(crate) fn tool_source<'a>(&'a self, own: &'a dyn ToolSource) -> &'a dyn ToolSource {
        self.run.substitutes.tools().filter(|_| !own.starts_sub_agents()).unwrap_or(own)
    }

    pub(crate) fn tools_changed_at(&self, source: &dyn ToolSource) -> Option<Instant> {
        self.tool_source(source).changed_at(&self.thread.connections)
    }

    /// Lists the tools of the source that the workflow calls `server`, as the step `name`.
    pub(crate) async fn list_tools(
        &self,
        name: &str,
        server: &str,
        source: &dyn ToolSource,
        freshness: Freshness,
    ) -> Result<Listing, Failure> {
        let list = async |step: &OpenStep<'_>| {
            step.set_provider(Some(server));
            match self.replayed().filter(|it| it.has_listings()) {
                Some(replayed) => {
                    let place = self.place(StepKind::ToolList, name);
                    step.reuse(replayed.listing(self.node_id(), &place, server)?)
                }
                None => self.listing(server, source, freshness).await,
            }
        };
        let take = || self.step(StepKind::ToolList, name, || (), &list);
        self.with_login(name, take).await
    }

    /// The same, with no step.
    pub(super) fn listing<'a>(
        &'a self,
        server: &str,
        source: &'a dyn ToolSource,
        freshness: Freshness,
    ) -> LocalBoxFuture<'a, Result<Listing, Failure>> {
        match self.scripted_listing(server) {
            Some(listing) => ok(listing).boxed_local(),
            None => self.tool_source(source).list(freshness, &self.thread.connections),
        }
    }
}
