//! What the effects of one run share.

mod activity;
mod calls;
mod child;
mod event;
mod journal;
mod listeners;
mod message_path;
mod sessions;
mod text_so_far;
pub(crate) mod wakes;

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use self::activity::{Activity, Branch};
pub(crate) use self::calls::RunCalls;
use self::calls::describe_if_unknown;
pub(crate) use self::child::ChildRun;
use self::child::Children;
pub use self::event::{Event, Source};
pub(crate) use self::journal::Journal;
pub use self::listeners::Listen;
pub(crate) use self::listeners::{Listener, Listeners};
pub(crate) use self::message_path::{Hop, MessagePath};
pub(crate) use self::sessions::{RunSessions, ServerSession};
use super::{
    Account, Allowance, AnswerSource, EarlierRun, Fixtures, Model, QuestionCounts, ToolSource,
};
use crate::expr::Environment;
use crate::memory_limit::Share;
use crate::message::Payload;
use crate::policy::budget::{Budget, RunBudgets};
use crate::report::UnknownCall;
use crate::store::ConversationId;
use crate::trace_context::TraceContext;

/// The metadata key that marks a message which comes after a person's `reject`.
pub(crate) const REJECTED_KEY: &str = "rejectedAt";

/// A run while it is in memory, or one message that was sent straight to a spawned node.
pub(crate) struct RunScope {
    pub id: Arc<str>,
    pub names: Arc<WorkflowNames>,
    pub input: Payload,
    /// Who it acts for. Empty for the operators.
    pub caller: String,
    pub tag: Option<String>,
    pub environment: Environment,
    /// `retries` for a model node that does not set it.
    pub model_retries: u32,
    /// Other runs send the same prompts, but for what their inputs fill in.
    pub is_in_a_batch: bool,
    /// The span of another program that started it.
    pub trace_parent: Option<Box<TraceContext>>,
    pub spending: Spending,
    pub memory: Arc<Share>,
    /// `None` for a run that is not stored.
    pub journal: Option<Journal>,
    pub earlier: Option<Box<EarlierRun>>,
    /// Set if a schedule started it. The calls of a schedule's runs count as those of one conversation.
    pub schedule: Option<Arc<ConversationId>>,
    pub listeners: Option<Arc<Listeners>>,
    pub substitutes: Substitutes,
    /// Counts the messages that nodes are working on.
    pub jobs: TaskTracker,
    pub activity: Activity,
    pub question_counts: QuestionCounts,
    pub calls: RunCalls,
    pub sessions: RunSessions,
    pub children: Children,
    /// The epoch of each conversation that it has loaded, by its name.
    pub loaded: Mutex<HashMap<String, u64>>,
    /// `None` for a message to a spawned node, which is cancelled by dropping its call.
    pub cancelled: Option<CancellationToken>,
}

/// What a workflow is called. Spawned nodes all have the default, and so share their conversations.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct WorkflowNames {
    pub workflow: String,
    pub bundle: Option<String>,
    /// The prefix that keeps its conversations apart from those of every other workflow.
    pub conversations: String,
}

impl WorkflowNames {
    /// The conversation that holds the calls of the workflow's scheduled runs. No session can name it.
    pub(crate) fn schedule(&self) -> ConversationId {
        let namespace = json!({ "schedule": self.conversations }).to_string();
        ConversationId { namespace, ..self.conversation(String::new(), "") }
    }

    pub(crate) fn conversation(&self, session: String, caller: &str) -> ConversationId {
        let namespace = self.conversations.clone();
        ConversationId {
            namespace,
            workflow: self.workflow.clone(),
            child_path: String::new(),
            session,
            caller: caller.into(),
        }
    }
}

/// Where a run's spending is counted, and what it is limited to.
pub(crate) struct Spending {
    pub account: Arc<Account>,
    pub budgets: RunBudgets,
}

/// What takes the place of the real models, tools and people in one run.
#[derive(Clone, Default)]
pub(crate) struct Substitutes {
    pub model: Option<Arc<dyn Model + Send + Sync>>,
    /// The nodes that `model` does not reply for.
    pub real_models: Vec<String>,
    pub tools: Option<Arc<dyn ToolSource + Send + Sync>>,
    pub answers: Option<Arc<dyn AnswerSource + Send + Sync>>,
    pub fixtures: Option<Arc<dyn Fixtures + Send + Sync>>,
    pub has_own_conversations: bool,
}

impl RunScope {
    /// What `${context...}` reads in the workflow with these `names`.
    pub(crate) fn context(&self, names: &WorkflowNames) -> Value {
        json!({
            "runId": self.id, "executionId": self.id,
            "workflowId": names.workflow, "sessionId": names.bundle, "caller": self.caller,
        })
    }

    /// Whether any of its calls reserve room in the store.
    pub(crate) fn has_shared_budgets(&self) -> bool {
        self.spending.is_shared() || self.children.have_shared_budgets()
    }

    pub(crate) fn was_resumed(&self) -> bool {
        self.journal.as_ref().is_some_and(Journal::was_resumed)
    }

    /// Whether it has ended just as the run that `skipIfUnchanged` compares it with.
    pub(crate) fn is_unchanged(&self) -> bool {
        matches!(self.earlier.as_deref(), Some(EarlierRun::Baseline(it)) if it.is_unchanged())
    }

    /// The acts that were sent and have no known outcome, those of a run that it retries included.
    /// Call it when no node is at work.
    pub(crate) fn unknown_calls(&self) -> Vec<UnknownCall> {
        let earlier = match self.earlier.as_deref() {
            Some(EarlierRun::Retried(retried)) => retried.calls(),
            _ => Vec::new(),
        };
        earlier.iter().filter_map(describe_if_unknown).chain(self.calls.unknown()).collect()
    }

    pub(super) fn is_replaying(&self) -> bool {
        self.journal.as_ref().is_some_and(Journal::is_replaying)
    }

    /// Tells the listeners, except during a replay, whose events they have already had.
    pub(crate) fn emit(&self, event: impl Fn() -> Event) {
        if let Some(listeners) = self.listeners.as_ref().filter(|_| !self.is_replaying()) {
            listeners.send(event);
        }
    }
}

impl Spending {
    /// The budget of a node that has none of its own.
    pub(crate) fn default_budget(&self) -> Option<Budget> {
        self.budgets.limits.map(|limits| Budget { limits, agent: None })
    }

    /// Whether its calls reserve room in the store.
    fn is_shared(&self) -> bool {
        !self.budgets.periodic.is_empty()
            || self.account.allowance.iter().any(Allowance::has_a_limit)
    }
}

impl Substitutes {
    /// The conversation that the run uses for `live`. Made-up results must not get into a real one,
    /// where a model would later take them for facts.
    pub(crate) fn conversation(&self, live: ConversationId) -> ConversationId {
        if !self.has_own_conversations {
            return live;
        }
        ConversationId { namespace: json!({ "script": live.namespace }).to_string(), ..live }
    }

    pub(crate) fn model_of(&self, node: &str) -> Option<&dyn Model> {
        let model = self.model.as_deref().filter(|_| self.real_models.iter().all(|id| id != node));
        model.map(|model| model as _)
    }

    pub(crate) fn tools(&self) -> Option<&dyn ToolSource> {
        self.tools.as_deref().map(|tools| tools as _)
    }
}
