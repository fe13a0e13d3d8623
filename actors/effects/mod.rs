//! Everything that a node does to the world outside it.
//!
//! A model call, a tool call, a question and a custom step are each one function of [`Effects`].
//! That function puts the checks, the budget, the journal and the sending in their order, so a node
//! only describes what it wants done. Listing tools and using a conversation are steps too.
//!
//! The names of steps are keys in stored journals, so they must not change.

mod act_in_flight;
mod chat_model;
mod child_run;
mod clock;
mod conversation;
mod custom_model;
mod custom_step;
mod custom_tool;
mod earlier_run;
mod fixtures;
mod function;
mod login;
mod meter;
mod model;
mod model_call;
mod permit;
mod question;
mod question_limit;
mod reserve;
mod scope;
mod services;
mod step;
mod tool_call;
mod tool_reply;
mod tool_source;
mod unknown_outcome;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use self::act_in_flight::ActInFlight;
pub use self::chat_model::{Chat, ChatModel, ChatReply, ChatTurn, ModelError};
pub(crate) use self::child_run::{ChildCall, SUB_AGENT_STARTED};
use self::clock::NodeClock;
pub(crate) use self::clock::{Expired, TimeLimits};
pub(crate) use self::conversation::Conversation;
pub(crate) use self::custom_model::CustomModel;
pub(crate) use self::custom_step::{CustomStep, IfUnknown};
pub use self::custom_tool::{Tool, ToolOutput};
pub(crate) use self::earlier_run::{
    Baseline, CallProgress, EarlierRun, FinishedWork, RecordedCall, RecordedQuestion, Recording,
    ReplayedRun, output_of,
};
pub(crate) use self::fixtures::Fixtures;
pub use self::function::{Function, FunctionCall, FunctionError};
pub(crate) use self::function::{Functions, panic_text, schema_of};
pub(crate) use self::login::RETRY;
pub(crate) use self::model::{Model, ModelRequest};
pub(crate) use self::model_call::{ModelCall, ModelResponse};
use self::permit::MailboxPermit;
pub(crate) use self::question::{AnswerSource, Question};
pub(crate) use self::question_limit::{ASK_TOOL, QuestionCounts, form_step};
pub(crate) use self::scope::{
    Branch, ChildRun, Hop, Journal, Listener, Listeners, MessagePath, REJECTED_KEY, RunCalls,
    RunScope, Spending, Substitutes, WorkflowNames,
};
pub use self::scope::{Event, Listen, Source};
pub(crate) use self::scope::{ServerSession, wakes};
pub(crate) use self::services::{
    Account, Allowances, Config, Connections, CountAccounts, OpenQuestions, Outbox, Panicked,
    Restart, Services, SharedLedger, Shutdown, Subscribe, Supervisor, TraceQueue, messages,
};
pub use self::services::{Allowance, Observer, Reset};
pub(crate) use self::tool_call::{
    ApprovalTerms, CallTurns, OpenCall, REPLY_LOST, Terms, ToolCall, cut_off,
};
pub use self::tool_reply::ToolReply;
pub(crate) use self::tool_reply::ToolResponse;
pub(crate) use self::tool_source::{
    Address, DEFAULT_TOOL_TIMEOUT, Freshness, Listing, ToolError, ToolRequest, ToolSource,
};
pub(crate) use self::unknown_outcome::Subject;
use crate::failure::{Failure, FailureKind};
use crate::llm::Delta;
use crate::policy::calls::CallRecord;

/// What all the messages on one thread share.
pub(crate) struct ThreadServices {
    pub services: Arc<Services>,
    pub connections: Rc<Connections>,
}

/// Carries out the effects of one message at one node.
pub(crate) struct Effects {
    thread: Rc<ThreadServices>,
    run: Arc<RunScope>,
    source: Source,
    path: MessagePath,
    /// Which attempt of `engine.retry` this is, from 1.
    attempt: u32,
    clock: NodeClock,
    permit: MailboxPermit,
    /// How many calls are in flight that must not be sent twice.
    unrepeatable_calls: Cell<u32>,
    /// The ids of the questions that have been announced.
    opened: RefCell<BTreeSet<String>>,
    /// The logins that the message no longer waits for, by id.
    logins_given_up: RefCell<Vec<String>>,
    act: Rc<ActInFlight>,
    /// The acts that have succeeded, if another node may take the message over.
    acts: RefCell<Option<Vec<CallRecord>>>,
    has_left_earlier_run: Cell<bool>,
    /// The earlier run that first sent this message's custom step, if this run sends it again.
    first_sender: OnceCell<Box<str>>,
    /// Whether all its steps so far came from the journal. `None` before the first.
    is_replayed: Cell<Option<bool>>,
}

impl Effects {
    pub(crate) fn new(
        thread: Rc<ThreadServices>,
        run: Arc<RunScope>,
        node_id: &Arc<str>,
        path: MessagePath,
        limits: TimeLimits,
        permit: OwnedSemaphorePermit,
    ) -> Self {
        static NEXT_MESSAGE_ID: AtomicU64 = AtomicU64::new(1);
        let message_id = NEXT_MESSAGE_ID.fetch_add(1, Ordering::Relaxed);
        let node_id = ChildRun::node_id(path.child(), node_id);
        Self {
            source: Source { run_id: run.id.clone(), node_id, message_id },
            thread,
            run,
            path,
            attempt: 1,
            clock: NodeClock::start(Instant::now(), limits),
            permit: MailboxPermit::new(permit),
            unrepeatable_calls: Cell::new(0),
            opened: RefCell::default(),
            logins_given_up: RefCell::default(),
            act: Rc::default(),
            acts: RefCell::new(None),
            has_left_earlier_run: Cell::new(false),
            first_sender: OnceCell::new(),
            is_replayed: Cell::new(None),
        }
    }

    pub(crate) fn services(&self) -> &Services {
        &self.thread.services
    }

    pub(crate) fn config(&self) -> &Config {
        &self.services().config
    }

    pub(crate) fn run(&self) -> &RunScope {
        &self.run
    }

    pub(crate) fn shared_run(&self) -> Arc<RunScope> {
        self.run.clone()
    }

    pub(crate) fn source(&self) -> &Source {
        &self.source
    }

    /// The node's id in the run. In a sub-agent, it starts with the path of the child run.
    pub(crate) fn node_id(&self) -> &str {
        &self.source.node_id
    }

    /// The node's id in its own workflow.
    fn local_id(&self) -> &str {
        &self.node_id()[self.child().map_or(0, |child| child.path.len() + 1)..]
    }

    pub(crate) fn path(&self) -> &MessagePath {
        &self.path
    }

    pub(crate) fn clock(&self) -> &NodeClock {
        &self.clock
    }

    pub(crate) fn attempt(&self) -> u32 {
        self.attempt
    }

    pub(crate) async fn begin_next_attempt(&mut self) {
        // An attempt that timed out during a wait has given up its permit.
        self.permit.reacquire().await;
        self.attempt += 1;
        self.clock.restart(Instant::now());
    }

    /// Whether stopping the message now would leave the outcome of a call unknown.
    pub(crate) fn has_unrepeatable_call_in_flight(&self) -> bool {
        self.unrepeatable_calls.get() > 0
    }

    pub(crate) fn act_in_flight(&self) -> Rc<ActInFlight> {
        self.act.clone()
    }

    /// Has the node's acts remembered from here on, if the run can go on after it has failed.
    pub(crate) fn remember_acts(&self, node_handles_failures: bool) {
        if node_handles_failures || self.run.calls.is_one_path() {
            self.acts.borrow_mut().get_or_insert_default();
        }
    }

    pub(crate) fn acts(&self) -> Vec<CallRecord> {
        self.acts.borrow().clone().unwrap_or_default()
    }

    pub(crate) fn restore_acts(&self, acts: &[CallRecord]) {
        self.acts.replace(Some(acts.into()));
    }

    /// Tells the run that the node has failed, so that the nodes after it do not repeat its acts.
    pub(crate) fn note_failure(&self, failure: &Failure) {
        let acts = self.acts.take().unwrap_or_default();
        let is_in_doubt = failure.kind() == FailureKind::OutcomeUnknown;
        self.run.calls.note_failed_node(&self.path, self.local_id(), acts, is_in_doubt);
        self.suspend_if_interrupted(failure);
    }

    /// An interruption drops all the run's work, which must know by then that it will be resumed.
    pub(crate) fn suspend_if_interrupted(&self, failure: &Failure) {
        if failure.kind() == FailureKind::Interrupted {
            self.run.journal.iter().for_each(Journal::suspend_unless_cancelled);
        }
    }

    /// Whether the run is being dropped only to be resumed later, here or in another process.
    pub(crate) fn is_suspended(&self) -> bool {
        let is_suspended =
            |journal: &Journal| journal.is_suspended() || self.services().shutdown.is_requested();
        self.run.journal.as_ref().is_some_and(is_suspended)
    }

    /// Whether a call that acts is better left to the process that resumes the run. One that began
    /// now might be cut off, and its outcome would be unknown.
    fn should_leave_acts(&self) -> bool {
        self.run.journal.is_some() && self.services().shutdown.draining.is_cancelled()
    }

    /// A sub-agent's text is a tool's result, and no part of the run's answer.
    fn text_listeners(&self) -> Option<&Arc<Listeners>> {
        self.run.listeners.as_ref().filter(|_| self.child().is_none())
    }

    pub(crate) fn is_streamed(&self) -> bool {
        self.text_listeners().is_some_and(|listeners| listeners.want_stream())
    }

    pub(crate) fn send_delta(&self, delta: Delta<'_>) {
        let (Delta::Text(text) | Delta::Reasoning(text)) = delta;
        if let Some(listeners) = self.text_listeners().filter(|_| !text.is_empty()) {
            listeners.send_delta(&self.source, delta);
        }
    }

    /// A function with which another actor can stream this message's text, if anyone wants a stream.
    pub(crate) fn text_stream(&self) -> Option<impl Fn(&str) + Send + Sync + use<>> {
        let listeners = self.text_listeners().filter(|listeners| listeners.want_stream())?.clone();
        let source = self.source.clone();
        Some(move |text: &str| listeners.send_delta(&source, Delta::Text(text)))
    }

    /// Tells the listeners. One message may still be replayed while others of its run are at new
    /// work, and the listeners have had its events already.
    pub(crate) fn emit(&self, event: impl Fn(Source) -> Event) {
        if self.is_replayed.get() != Some(true) {
            self.run.emit(|| event(self.source.clone()));
        }
    }

    /// Announces `attempt`, and waits before it. A resumed run that is replaying does neither.
    pub(crate) async fn wait_to_retry(&self, wait: Duration, attempt: u32, failure: &Failure) {
        if self.run.is_replaying() {
            return;
        }
        log::info!(
            "run {}: node '{}' makes attempt {attempt} after: {failure}",
            self.run.id,
            self.node_id()
        );
        let is_news = self.is_replayed.get() != Some(true);
        if let Some(listeners) = self.run.listeners.as_ref().filter(|_| is_news) {
            let source = self.source.clone();
            listeners.send_retry(Event::Retry { source, attempt, error: failure.to_string() });
        }
        if !self.is_in_sandbox() || self.has_reached_a_real_server() {
            self.pause_timeout_during(Box::pin(tokio::time::sleep(wait))).await;
        }
    }

    /// In a sandbox, whether this message's failure may be one that waiting can cure.
    fn has_reached_a_real_server(&self) -> bool {
        let Substitutes { model, tools, .. } = &self.run.substitutes;
        tools.is_none() || (model.is_none() && self.has_left_earlier_run.get())
    }

    /// Keeps `wait` from counting towards the node's time limits.
    pub(crate) async fn pause_timeout_during<T>(&self, wait: impl Future<Output = T>) -> T {
        let _paused = self.clock.pause();
        wait.await
    }

    /// Lets another message have this one's place in the node's mailbox during `wait`.
    async fn release_permit_during<T>(&self, wait: impl Future<Output = T>) -> T {
        let released = self.permit.release();
        let done = wait.await;
        drop(released);
        self.pause_timeout_during(self.permit.reacquire()).await;
        done
    }

    /// Waits for nodes that work for this message. They have time limits of their own, and need places
    /// in mailboxes.
    pub(crate) async fn wait_for_other_node<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let outcome = self.release_permit_during(self.pause_timeout_during(work)).await;
        outcome.inspect_err(|failure| self.suspend_if_interrupted(failure))
    }

    /// Runs `parts` at once. Each is a branch of the run, so that the run counts as waiting for
    /// people only when every unfinished part does.
    pub(crate) async fn in_parallel<T>(
        &self,
        parts: impl ExactSizeIterator<Item = impl Future<Output = T>>,
    ) -> Vec<T> {
        // The message itself already counts as one branch.
        let branches = Vec::from_iter((1..parts.len()).map(|_| self.run.activity.branch()));
        let branches = RefCell::new(branches);
        join_all(parts.map(|part| part.inspect(|_| drop(branches.borrow_mut().pop())))).await
    }
}
