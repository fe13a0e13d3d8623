//! An application's own actors, which state machines call by name.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use actix::Recipient;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use serde_json::Value;

use crate::actors::host::{Context, Node, Output, SideEffects};
use crate::actors::llm_actor::{Action, ActionResult};
use crate::failure::Failure;
use crate::message::Message;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

type Perform = dyn Fn(Action) -> LocalBoxFuture<'static, Result<String, Failure>> + Send + Sync;

/// The methods of an actor, and what carries them out. Give it a name with
/// [`RuntimeBuilder::actor`](crate::RuntimeBuilder::actor) or [`Loader::actor`](crate::Loader::actor).
///
/// ```
/// use callboard::{ActionResult, Actions, Runtime, json};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let shout = Actions::new(["shout"], async |action| ActionResult::ok(action.text().to_uppercase()));
/// let runtime = Runtime::builder().actor("crier", shout).start()?;
/// let file = "states: {cry: {code: [{actor: crier, action: shout, args: [hello]}]}}";
/// let report = runtime.run(&runtime.loader().text("cry.yaml", file)?, json!({})).await?;
/// assert_eq!(*report.results[0].payload, "HELLO");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Actions {
    pub(super) methods: Vec<String>,
    perform: Arc<Perform>,
    side_effects: SideEffects,
    timeout: Duration,
}

impl Actions {
    /// `perform` gets each [`Action`] that names one of `methods`. It runs on an actor thread, so
    /// it must not block. Cancelling a run drops its future.
    pub fn new<F: Future<Output = ActionResult> + 'static>(
        methods: impl IntoIterator<Item = impl Into<String>>,
        perform: impl Fn(Action) -> F + Send + Sync + 'static,
    ) -> Self {
        let perform = move |action| perform(action).map(ActionResult::into_result).boxed_local();
        Self::performed_by(methods, Arc::new(perform))
    }

    /// The same for an actix actor that handles [`Action`], as in `addr.recipient()`.
    pub fn of(methods: impl IntoIterator<Item = impl Into<String>>, to: Recipient<Action>) -> Self {
        let perform = move |action| {
            let sent = to.send(action);
            async move { sent.await.map_err(Failure::outcome_unknown)?.into_result() }.boxed_local()
        };
        Self::performed_by(methods, Arc::new(perform))
    }

    /// Says that an action which was cut off can be sent again without asking a person.
    pub fn idempotent(mut self) -> Self {
        self.side_effects = SideEffects::Idempotent;
        self
    }

    /// The limit on one action. 60 seconds by default.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = limit;
        self
    }

    fn performed_by(
        methods: impl IntoIterator<Item = impl Into<String>>,
        by: Arc<Perform>,
    ) -> Self {
        let methods = methods.into_iter().map(Into::into).collect();
        Self { methods, perform: by, side_effects: SideEffects::Once, timeout: DEFAULT_TIMEOUT }
    }
}

impl fmt::Debug for Actions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Actions").field(&self.methods).finish()
    }
}

/// The node that stands for such an actor. It takes `{action, arguments}`, and emits the result's text.
pub(super) struct ActionsNode(pub Actions);

impl Node for ActionsNode {
    async fn process(&self, message: &Message, cx: &Context) -> Result<Vec<Output>, Failure> {
        let action = Action {
            name: message.payload["action"].as_str().unwrap_or_default().into(),
            arguments: message.payload["arguments"].to_string(),
            step_id: Some(cx.step_id()),
            trace: None,
        };
        Ok(message.with_payload(Value::String((self.0.perform)(action).await?)).into())
    }

    fn side_effects(&self) -> SideEffects {
        self.0.side_effects
    }

    fn timeout(&self, _: &Context) -> Option<Duration> {
        Some(self.0.timeout)
    }
}
