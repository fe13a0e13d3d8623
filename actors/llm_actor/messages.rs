//! What an [`LlmActor`](super::LlmActor) can be sent, and what it answers.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use actix::Actor;
use actix::dev::{MessageResponse, OneshotSender};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{OutputListener, Query};
use crate::actors::effects::messages;
use crate::expr::{ExprError, UrlText};
use crate::failure::Failure;
use crate::secret::Secret;
use crate::trace_context::TraceContext;
use crate::workflow::machine::text_of;

/// An action by name, as a state machine sends it.
///
/// An [`LlmActor`](super::LlmActor) knows `setUrl`, `setToken`, `setTool`, `prompt`, `status` and
/// `listTools`.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Action {
    /// Which action.
    pub name: String,
    /// Bare text or JSON. From a state machine, always a JSON list or map.
    pub arguments: String,
    /// From a state machine: the same each time that this action is sent, so an idempotency key.
    pub step_id: Option<String>,
    pub(crate) trace: Option<Box<TraceContext>>,
}

impl Action {
    /// The action `name`. Pass `""` for one that takes no argument.
    pub fn new(name: impl Into<String>, arguments: impl Into<String>) -> Self {
        Self { name: name.into(), arguments: arguments.into(), step_id: None, trace: None }
    }

    /// The one argument: `"text"` and `["text"]` decoded as JSON, and anything else as typed.
    pub fn text(&self) -> Cow<'_, str> {
        text_of(&self.arguments)
    }
}

/// Leaves out the arguments, which may be a URL with a password.
impl fmt::Debug for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Action").field("name", &self.name).finish_non_exhaustive()
    }
}

/// What came of an action.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ActionResult {
    /// Whether it worked.
    pub success: bool,
    /// Its text, or what went wrong.
    pub result: String,
}

impl ActionResult {
    /// An action that worked.
    pub fn ok(result: impl Into<String>) -> Self {
        Self { success: true, result: result.into() }
    }

    /// An action that failed.
    pub fn failed(cause: impl fmt::Display) -> Self {
        Self { success: false, result: cause.to_string() }
    }

    /// The action's text.
    ///
    /// # Errors
    ///
    /// If the action failed. The failure's cause is the text.
    pub fn into_result(self) -> Result<String, Failure> {
        if self.success { Ok(self.result) } else { Err(Failure::new(self.result)) }
    }

    /// After `do_send` nobody reads the result, so a failure goes to the log.
    pub(super) fn deliver(self, reply: Option<OneshotSender<Self>>) {
        match reply {
            Some(reply) => drop(reply.send(self)),
            None if !self.success => log::warn!("an action failed: {}", self.result),
            None => {}
        }
    }
}

impl<E: fmt::Display> From<Result<String, E>> for ActionResult {
    fn from(outcome: Result<String, E>) -> Self {
        outcome.map_or_else(Self::failed, Self::ok)
    }
}

/// Lets an actix handler return it as it is.
impl<A: Actor, M: actix::Message<Result = Self>> MessageResponse<A, M> for ActionResult {
    fn handle(self, _: &mut A::Context, reply: Option<OneshotSender<Self>>) {
        self.deliver(reply);
    }
}

/// Sends a prompt exactly as given. The result is the reply's text.
#[derive(Clone, Debug)]
pub struct Prompt(pub(super) String);

impl Prompt {
    /// A prompt of `text`.
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }
}

/// Points the actor at a server and drops its session, and its token too if the origin changes.
#[derive(Clone)]
pub struct SetUrl(pub(super) String);

impl SetUrl {
    /// `/mcp` is appended to a `url` with no path.
    pub fn new(url: impl Into<String>) -> Self {
        Self(url.into())
    }
}

impl fmt::Debug for SetUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SetUrl").finish_non_exhaustive()
    }
}

/// Sets the bearer token for the current origin, so it goes after [`SetUrl`].
#[derive(Clone, Debug)]
pub struct SetToken(pub(super) Secret);

impl SetToken {
    /// The token itself. The action `setToken` takes a reference to one instead.
    pub fn new(token: impl Into<Secret>) -> Self {
        Self(token.into())
    }
}

/// Chooses the tool that takes prompts.
#[derive(Clone, Debug)]
pub struct SetTool(pub(super) Vec<String>);

impl SetTool {
    /// The tool `name`, whose `argument` is the prompt.
    pub fn new(name: impl Into<String>, argument: impl Into<String>) -> Self {
        Self(vec![name.into(), argument.into()])
    }
}

/// Replaces the output listener for the prompts that are sent after it. Earlier prompts keep theirs.
#[derive(Clone)]
pub struct SetOutputListener(pub(super) OutputListener);

impl SetOutputListener {
    /// `listener` hears what that of [`LlmActor::on_output`](super::LlmActor::on_output) does.
    pub fn new(listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self(Arc::new(listener))
    }
}

impl fmt::Debug for SetOutputListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SetOutputListener").finish_non_exhaustive()
    }
}

/// Calls the server's tool `getStatus`. The result is its text.
#[derive(Clone, Copy, Debug)]
pub struct GetStatus;

/// Lists the server's tools. The result is `{"tools": [...]}` as JSON text.
#[derive(Clone, Copy, Debug)]
pub struct ListTools;

/// An [`Action`] from a state machine, with what only the machine's run knows about it.
pub(crate) struct MachineAction {
    pub action: Action,
    /// For `setUrl`: whether data chose the host, and which secrets the URL holds. Its text is unused.
    pub url_provenance: UrlText,
    /// For `prompt`: who gets the reply as it comes, in place of the actor's own listener.
    pub listener: Option<OutputListener>,
}

impl From<Action> for MachineAction {
    fn from(action: Action) -> Self {
        Self { action, url_provenance: UrlText::default(), listener: None }
    }
}

/// Asks what the actor would send for an action, and whether it could. Nothing is sent. A run needs
/// this to journal the call, and to refuse it before it is charged.
pub(crate) struct Inspect(pub Action);

pub(crate) struct Inspection {
    pub query: Query,
    /// The tool and its arguments. `None` for `listTools`.
    pub call: Option<(String, Value)>,
    pub token: Result<(), ExprError>,
    pub guards: Result<(), Failure>,
    pub target: Result<(), Failure>,
}

messages! {
    MachineAction => Result<String, Failure>, Inspect => Result<Inspection, Failure>,
    Action => ActionResult, Prompt => ActionResult, SetUrl => ActionResult,
    SetToken => ActionResult, SetTool => ActionResult, GetStatus => ActionResult,
    ListTools => ActionResult, SetOutputListener => ActionResult,
}
