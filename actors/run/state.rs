//! What the messages of one run share.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Journal;
use super::activity::Activity;
use crate::actors::account::Account;
use crate::actors::listeners::Listeners;
use crate::actors::node::BudgetOption;
use crate::actors::nodes::REJECTED_KEY;
use crate::actors::runtime::Shared;
use crate::actors::script::Playback;
use crate::actors::sync::{Flag, Gauge};
use crate::expr::EnvRef;
use crate::failure::Failure;
use crate::message::{Metadata, Payload};
use crate::policy::budget::{Budget, Limits};

/// What a workflow is called. Spawned nodes have the default, and so share their conversations.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Names {
    pub workflow: String,
    pub bundle: Option<String>,
    /// Sets its conversations apart from those of every other workflow.
    pub conversations: String,
}

/// A run, or one message sent straight to a spawned node.
pub(crate) struct RunState {
    pub id: Arc<str>,
    pub names: Arc<Names>,
    pub input: Payload,
    pub account: Arc<Account>,
    /// The messages that nodes are working on.
    pub jobs: Arc<Gauge>,
    pub activity: Activity,
    pub listeners: Option<Arc<Listeners>>,
    pub journal: Option<Journal>,
    pub script: Option<Arc<Playback>>,
    /// `retries` for a model node that does not set it.
    pub model_retries: u32,
    /// Nothing in its workflow reads what a person decided, so a `reject` would go unheeded.
    pub ignores_decisions: bool,
    /// What the process that started it had, and this one lacks.
    pub lost: Vec<EnvRef>,
    /// The nodes of a state machine that have had a call of unknown outcome. `None` in a graph,
    /// where a node's next message is other work, and not the same again.
    in_doubt: Mutex<Option<HashSet<String>>>,
    /// Raised when the run is put down to be resumed, so that what it drops is not given up.
    pub(super) suspending: Flag,
    /// What holds for a node without a `budget`. `None` when no node has one.
    limits: Option<Limits>,
    questions_by_node: Mutex<Option<HashMap<String, u32>>>,
}

impl RunState {
    pub(crate) fn new(
        id: Arc<str>,
        names: Arc<Names>,
        input: Payload,
        account: Arc<Account>,
        jobs: Arc<Gauge>,
    ) -> Self {
        Self {
            id,
            names,
            input,
            account,
            jobs,
            activity: Activity::default(),
            listeners: None,
            journal: None,
            script: None,
            model_retries: 0,
            ignores_decisions: false,
            lost: Vec::new(),
            in_doubt: Mutex::default(),
            suspending: Flag::default(),
            limits: None,
            questions_by_node: Mutex::default(),
        }
    }

    pub(crate) fn keep_doubts(&self) {
        self.in_doubt.lock().get_or_insert_default();
    }

    pub(crate) fn note_doubt(&self, node: &str) {
        self.in_doubt.lock().iter_mut().for_each(|nodes| _ = nodes.insert(node.into()));
    }

    pub(crate) fn doubts(&self, node: &str) -> bool {
        self.in_doubt.lock().iter().any(|nodes| nodes.contains(node))
    }

    /// Whether a message comes after a person's no which the file does not read.
    pub(crate) fn follows_a_reject(&self, metadata: &Metadata) -> bool {
        self.ignores_decisions && metadata.get(REJECTED_KEY).is_some()
    }

    pub(crate) fn was_resumed(&self) -> bool {
        self.journal.as_ref().is_some_and(|journal| journal.was_resumed())
    }

    /// What `${context...}` reads.
    pub(crate) fn context(&self) -> serde_json::Value {
        serde_json::json!({
            "runId": self.id, "executionId": self.id,
            "workflowId": self.names.workflow, "sessionId": self.names.bundle,
        })
    }

    /// Takes the tightest of the `budgets` that name no agent as the run's own limits.
    pub(crate) fn settle_limits<'a>(
        &mut self,
        budgets: impl IntoIterator<Item = &'a BudgetOption>,
    ) -> Result<(), Failure> {
        for option in budgets {
            let budget = option.for_run(self)?;
            let limits = self.limits.get_or_insert_default();
            if budget.agent.is_none() {
                *limits = limits.tightest(budget.limits);
            }
        }
        Ok(())
    }

    /// The budget of a call by a node whose option is `own`.
    pub(crate) fn budget(&self, own: Option<&BudgetOption>) -> Result<Option<Budget>, Failure> {
        match own {
            Some(own) => own.for_run(self).map(Some),
            None => Ok(self.limits.map(|limits| Budget { limits, agent: None })),
        }
    }

    /// Whether what is spent under `budget` counts toward a limit on cost.
    pub(crate) fn limits_cost(&self, budget: &Budget) -> bool {
        let of_the_run = self.limits.filter(|_| budget.agent.is_none());
        budget.limits.cost.or(of_the_run.and_then(|limits| limits.cost)).is_some()
    }

    /// Counts a question from a model or a server, and gives its number at that node, from 1.
    pub(crate) fn count_question(&self, node: &str) -> u32 {
        let mut counts = self.questions_by_node.lock();
        let count = counts.get_or_insert_default().entry(node.into()).or_default();
        *count = count.saturating_add(1);
        *count
    }

    /// Whether it is stored, and all that is left of it waits for people with no call open.
    pub(super) fn can_park(&self) -> bool {
        self.journal.is_some() && self.activity.stall().is_some_and(|stall| !stall.holds_a_call)
    }

    pub(crate) fn tools_are_scripted(&self) -> bool {
        self.script.as_deref().is_some_and(Playback::has_tools)
    }

    pub(crate) fn is_retracing(&self) -> bool {
        self.journal.as_ref().is_some_and(Journal::is_retracing)
    }

    pub(crate) fn suspend_unless_cancelled(&self) {
        if self.journal.as_ref().is_some_and(|journal| !journal.is_cancelled()) {
            self.suspending.raise();
        }
    }

    pub(crate) fn is_suspended(&self, shared: &Shared) -> bool {
        self.journal.is_some() && (self.suspending.is_raised() || shared.closing.is_raised())
    }
}
