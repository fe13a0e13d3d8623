//! All that a node can see and do while it handles one message.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;
use url::Url;

use super::attempts::CUSTOM_STEP;
use super::steps::Steps;
use super::{BudgetOption, Host, RunStart, Text};
use crate::actors::effects::{
    Connections, Conversation, CustomModel, CustomStep, Effects, Event, Freshness, Functions,
    Listing, ModelCall, ModelResponse, OpenCall, Question, Source, Substitutes, ToolCall,
    ToolSource,
};
use crate::client::mcp::Holds;
use crate::expr::{Environment, ExprError, Scope};
use crate::failure::Failure;
use crate::llm::Delta;
use crate::message::{Message, Metadata, Payload};
use crate::policy::budget::Budget;
use crate::policy::input::Answered;
use crate::report::StepKind;
use crate::secret::Secrets;
use crate::settings::Settings;
use crate::store::Access;
use crate::trace_context::TraceContext;

/// What a node can see and do while it handles one message.
pub struct Context {
    pub(super) effects: Effects,
    pub(super) message: Message,
    pub(super) host: Arc<Host>,
    pub(super) steps: Steps,
    /// What `${context...}` reads. It is built when it is first needed.
    context_value: OnceCell<Value>,
}

impl Context {
    pub(super) fn new(effects: Effects, host: Arc<Host>, message: Message) -> Self {
        Self { effects, message, host, steps: Steps::default(), context_value: OnceCell::new() }
    }

    /// The run's id. Each message sent straight to a spawned node has its own.
    pub fn run_id(&self) -> &str {
        &self.effects.run().id
    }

    /// The node's id.
    pub fn node_id(&self) -> &str {
        &self.host.blueprint.id
    }

    /// What the run was started with. In a sub-agent, that is the arguments of its call.
    pub fn input(&self) -> &Payload {
        self.effects.input()
    }

    /// The [caller](crate::RunOptions::caller) that the run acts for. Empty for the operators.
    pub fn caller(&self) -> &str {
        &self.effects.run().caller
    }

    /// Names this message at this node, the same in every attempt, after a resume and in a retry.
    /// Give it to another system as an idempotency key.
    pub fn step_id(&self) -> String {
        self.idempotency_key(CUSTOM_STEP)
    }

    /// Fills in the placeholders of `text` from this message.
    ///
    /// # Errors
    ///
    /// If a placeholder has no value and no fallback, or its value does not fit its cast.
    pub fn render<'a>(&'a self, text: &'a Text) -> Result<Cow<'a, str>, Failure> {
        Ok(text.0.render(self)?)
    }

    /// Streams `text` to the run's listeners.
    pub fn send_text(&self, text: &str) {
        self.effects.send_delta(Delta::Text(text));
    }

    /// Shows that work goes on, which restarts the node's timeout.
    pub fn heartbeat(&self) {
        self.effects.clock().heartbeat();
    }
}

/// Effects. [`Effects`] describes each.
impl Context {
    pub(crate) fn call_model(
        &self,
        step: impl Display,
        call: &ModelCall<'_>,
    ) -> impl Future<Output = Result<ModelResponse, Failure>> {
        self.effects.call_model(step, call)
    }

    pub(crate) fn list_tools(
        &self,
        step: &str,
        server: &str,
        source: &dyn ToolSource,
        freshness: Freshness,
    ) -> impl Future<Output = Result<Listing, Failure>> {
        self.effects.list_tools(step, server, source, freshness)
    }

    pub(crate) fn tools_changed_at(&self, source: &dyn ToolSource) -> Option<Instant> {
        self.effects.tools_changed_at(source)
    }

    pub(crate) fn interrupt_for_login(&self, failure: Failure) -> Failure {
        self.effects.interrupt_for_login(failure)
    }

    pub(crate) fn with_login<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        step: &str,
        take: impl Fn() -> F,
    ) -> impl Future<Output = Result<T, Failure>> {
        self.effects.with_login(step, take)
    }

    pub(crate) fn open_call<'a>(&'a self, call: ToolCall<'a>) -> OpenCall<'a> {
        self.effects.open_call(call, self)
    }

    pub(crate) fn remember_acts(&self) {
        self.effects.remember_acts(self.host.blueprint.policy.handles_failures(self));
    }

    pub(crate) fn suspend_if_interrupted(&self, failure: &Failure) {
        self.effects.suspend_if_interrupted(failure);
    }

    pub(crate) fn custom_step<T: Serialize + DeserializeOwned, R: Serialize>(
        &self,
        step: CustomStep<'_, T>,
        request: impl FnOnce() -> R,
        perform: impl AsyncFnOnce(&Connections) -> Result<T, Failure>,
    ) -> impl Future<Output = Result<T, Failure>> {
        self.effects.custom_step(step, request, perform)
    }

    pub(crate) async fn record<T: Serialize + DeserializeOwned>(
        &self,
        step: &str,
        request: impl Serialize,
        value: T,
    ) -> Result<T, Failure> {
        self.effects.record(StepKind::Custom, step, request, value).await
    }

    /// What [`Context::record`] journaled as `step`, if the run has been resumed since.
    pub(crate) fn take_recorded<T: DeserializeOwned>(&self, step: &str) -> Option<T> {
        self.effects.take_recorded(StepKind::Custom, step)
    }

    pub(crate) fn has_journaled_model_call(&self, step: impl std::fmt::Display) -> bool {
        self.effects.has_model_reply(step)
    }

    /// Whether the run may have steps to follow: its own, or those of an earlier run.
    pub(crate) fn follows_a_journal(&self) -> bool {
        self.effects.run().was_resumed() || self.effects.run().earlier.is_some()
    }

    pub(crate) async fn put_question(
        &self,
        step: &str,
        question: Question,
    ) -> Result<Option<Answered>, Failure> {
        self.effects.ask(step, question).await
    }

    pub(crate) fn count_question(&self, most: u32) -> Result<(), String> {
        self.effects.count_question(most)
    }

    pub(crate) async fn count_ask_call(
        &self,
        step: &str,
        arguments: &Value,
        budget: Option<Budget>,
        most: u32,
        mistake: Option<&String>,
    ) -> Result<(), Failure> {
        self.effects.count_ask_call(step, arguments, budget, most, mistake).await
    }

    pub(crate) fn conversation(
        &self,
        id: String,
        max_turns: Option<u32>,
    ) -> Result<Conversation<'_>, Failure> {
        self.effects.conversation(id, max_turns)
    }

    pub(crate) fn loaded_conversation(&self, session: &str) -> Option<Access> {
        self.effects.loaded_conversation(session)
    }

    pub(crate) fn emit(&self, event: impl Fn(Source) -> Event) {
        self.effects.emit(event);
    }

    pub(crate) fn text_stream(&self) -> Option<impl Fn(&str) + Send + Sync + use<>> {
        self.effects.text_stream()
    }

    pub(crate) async fn wait_to_retry(&self, wait: Duration, attempt: u32, failure: &Failure) {
        self.effects.wait_to_retry(wait, attempt, failure).await;
    }

    pub(crate) fn pause_timeout_during<T>(
        &self,
        wait: impl Future<Output = T>,
    ) -> impl Future<Output = T> {
        self.effects.pause_timeout_during(wait)
    }

    pub(crate) fn in_parallel<T>(
        &self,
        parts: impl ExactSizeIterator<Item = impl Future<Output = T>>,
    ) -> impl Future<Output = Vec<T>> {
        self.effects.in_parallel(parts)
    }
}

/// What the runtime is configured with.
impl Context {
    pub(crate) fn settings(&self) -> &Settings {
        &self.effects.config().settings
    }

    pub(crate) fn secrets(&self) -> &Secrets {
        &self.effects.config().secrets
    }

    pub(crate) fn functions(&self) -> &Functions {
        &self.effects.services().functions
    }

    pub(crate) fn custom_model(&self, name: &str) -> Option<&CustomModel> {
        self.effects.services().models.get(name)
    }

    /// Counts `bytes` towards the memory that the run holds. Call it before making a large copy.
    pub(crate) fn hold_memory(&self, bytes: usize) -> Result<(), Failure> {
        Ok(self.effects.run().memory.hold(bytes)?)
    }

    pub(crate) fn check_model_host(&self, url: &Url, from_data: bool) -> Result<(), Failure> {
        self.effects.config().allowed_hosts.check_model(url, from_data, &self.effects.run().names)
    }

    pub(crate) fn check_mcp_host(&self, url: &Url, from_data: bool) -> Result<(), Failure> {
        self.effects.config().allowed_hosts.check_mcp(url, from_data, &self.effects.run().names)
    }
}

/// Facts about the run and the message.
impl Context {
    pub(crate) fn conversation_digest(&self, session: &str) -> String {
        self.effects.conversation_digest(session)
    }

    pub(crate) fn session_holds(&self) -> &Holds {
        &self.effects.run().sessions.holds
    }

    pub(crate) fn attempt(&self) -> u32 {
        self.effects.attempt()
    }

    pub(crate) fn idempotency_key(&self, step: &str) -> String {
        self.effects.idempotency_key(step)
    }

    pub(crate) fn trace_context(&self, kind: StepKind, step: &str) -> Option<Box<TraceContext>> {
        self.effects.trace_context(|| Some(self.effects.step_key(kind, step)))
    }

    /// The budget for the calls of a node whose option `budget` is `own`.
    pub(crate) fn budget(&self, own: Option<&BudgetOption>) -> Result<Option<Budget>, Failure> {
        let own = own.map(|own| self.stated_budget(own)).transpose()?.flatten();
        Ok(own.or_else(|| self.effects.spending().default_budget()))
    }

    /// What `option` allows within this run, if it says anything of one run.
    pub(crate) fn stated_budget(&self, option: &BudgetOption) -> Result<Option<Budget>, Failure> {
        let run = self.effects.run();
        option.for_run(&RunStart {
            workflow: &self.effects.names().workflow,
            caller: &run.caller,
            input: self.input(),
            environment: &run.environment,
        })
    }

    /// Whether `failureMode` is `CONTINUE` for this message.
    pub(crate) fn absorbs_failures(&self) -> bool {
        self.host.blueprint.policy.absorbs_failures(self)
    }

    /// `retries` for a model node that does not set it.
    pub(crate) fn default_retries(&self) -> u32 {
        self.effects.run().model_retries
    }

    pub(crate) fn is_in_a_batch(&self) -> bool {
        self.effects.run().is_in_a_batch
    }

    pub(crate) fn substitutes(&self) -> &Substitutes {
        &self.effects.run().substitutes
    }

    /// Whether the tools that `source` lists in this run are [exactly its own](ToolSource::has_exact_list).
    pub(crate) fn has_exact_list(&self, source: &dyn ToolSource) -> bool {
        self.effects.tool_source(source).has_exact_list()
    }

    pub(crate) fn scripted_listing(&self, server: &str) -> Option<Listing> {
        self.effects.scripted_listing(server)
    }

    pub(crate) fn has_recorded_listing(&self, server: &str) -> bool {
        self.effects.has_recorded_listing(server)
    }

    pub(crate) fn is_in_sandbox(&self) -> bool {
        self.effects.is_in_sandbox()
    }

    /// Called when a reply names a tool that was not offered. That fails the run if a script made it.
    pub(crate) fn check_unknown_tool(&self, tool: &str) -> Result<(), Failure> {
        self.substitutes()
            .model_of(self.node_id())
            .map_or(Ok(()), |model| model.check_unknown_tool(tool))
    }

    pub(crate) fn has_unrepeatable_call_in_flight(&self) -> bool {
        self.effects.has_unrepeatable_call_in_flight()
    }

    pub(crate) fn is_stored(&self) -> bool {
        self.effects.run().journal.is_some()
    }

    pub(crate) fn is_suspended(&self) -> bool {
        self.effects.is_suspended()
    }

    /// The failure for a key or an address that cannot be filled in.
    ///
    /// If it is only unset here, a resumed run is paused and not failed, since another process
    /// may have it. The process that started the run need not have had it either.
    pub(crate) fn unresolved(&self, error: ExprError) -> Failure {
        let is_unset = matches!(error, ExprError::Unset { .. } | ExprError::SecretNotFound(_));
        if is_unset && self.effects.run().was_resumed() {
            return Failure::paused(error);
        }
        error.into()
    }

    /// Whether a fault of this process should pause the run and leave it to another. It should
    /// if the run was resumed here, and the node's options name no way round a failure.
    pub(crate) fn should_leave_to_another_process(&self) -> bool {
        self.effects.run().was_resumed() && !self.host.blueprint.policy.handles_failures(self)
    }
}

impl Scope for Context {
    fn payload(&self) -> &Payload {
        &self.message.payload
    }

    fn metadata(&self) -> &Metadata {
        &self.message.metadata
    }

    fn environment(&self) -> &Environment {
        &self.effects.run().environment
    }

    fn start(&self) -> &Payload {
        self.input()
    }

    fn context(&self) -> &Value {
        self.context_value.get_or_init(|| {
            let mut context = self.effects.run().context(self.effects.names());
            context["nodeId"] = self.node_id().into();
            context
        })
    }

    fn node(&self, id: &str) -> Option<&Payload> {
        self.effects.path().payload_of(id)
    }
}
