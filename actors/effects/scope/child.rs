//! A sub-agent's work on one call. It is part of its parent's run, and shares that run's journal,
//! questions and calls.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{RunScope, Spending, WorkflowNames};
use crate::message::Payload;
use crate::policy::budget::Budget;
use crate::report::{RunStatus, SubAgentReport};
use crate::store::Access;

/// What a child run does not share with its parent.
pub(crate) struct ChildRun {
    /// The calling node and its name for the sub-agent, as in `desk/billing`.
    pub path: String,
    /// What the keys of all its steps start with.
    pub key: String,
    /// `None` if it was called by a node of the run's own workflow.
    pub parent: Option<Arc<ChildRun>>,
    pub names: Arc<WorkflowNames>,
    pub input: Payload,
    pub spending: Spending,
    /// The budget of the calling node, under which its calls count in the parent.
    pub parent_budget: Option<Budget>,
    /// The conversation that its calls belong to if their node names none.
    pub conversation: Option<Access>,
    /// `None` until it has ended by itself.
    pub ending: Mutex<Option<RunStatus>>,
}

impl ChildRun {
    /// The id in the run of the node `id`, which is in `child` if that is given.
    pub(crate) fn node_id(child: Option<&Arc<Self>>, id: &Arc<str>) -> Arc<str> {
        child.map_or_else(|| id.clone(), |child| format!("{}/{id}", child.path).into())
    }
}

impl RunScope {
    /// The names of the workflow that `child` walks, or else of the run's own.
    pub(crate) fn names_in<'a>(
        &'a self,
        child: Option<&'a Arc<ChildRun>>,
    ) -> &'a Arc<WorkflowNames> {
        child.map_or(&self.names, |child| &child.names)
    }

    /// What `child` was started with, or else the run.
    pub(crate) fn input_in<'a>(&'a self, child: Option<&'a Arc<ChildRun>>) -> &'a Payload {
        child.map_or(&self.input, |child| &child.input)
    }
}

/// The child runs that a run has started, at any depth.
#[derive(Default)]
pub(crate) struct Children(Mutex<Vec<Arc<ChildRun>>>);

impl Children {
    pub(in crate::actors::effects) fn add(&self, child: Arc<ChildRun>) {
        self.0.lock().push(child);
    }

    pub(super) fn have_shared_budgets(&self) -> bool {
        self.0.lock().iter().any(|child| child.spending.is_shared())
    }

    /// For a run that has ended. Each child comes before its own children.
    pub(crate) async fn reports(&self) -> Vec<SubAgentReport> {
        let mut children = self.0.lock().clone();
        children.sort_by(|a, b| a.key.cmp(&b.key));
        let mut reports = Vec::new();
        for child in children {
            let usage = child.spending.account.usage().await;
            reports.push(SubAgentReport {
                path: child.path.clone(),
                workflow_id: child.names.workflow.clone(),
                status: child.ending.lock().unwrap_or(RunStatus::Cancelled),
                usage,
            });
        }
        reports
    }
}
