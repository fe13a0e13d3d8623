//! Running a sub-agent inside the run that calls it.
//!
//! The child run is not a step. A resumed run walks it again, and finds the child's own steps in
//! the journal.

use std::sync::Arc;

use super::{Account, ChildRun, Effects, RunScope, Spending, WorkflowNames};
use crate::failure::{Failure, FailureKind};
use crate::message::Payload;
use crate::policy::budget::{Budget, RunBudgets};
use crate::report::{CHILD_RUN_MARK, RunStatus};
use crate::store::Access;

/// A conversation keeps this as the call's result if the run ends before the sub-agent does.
pub(crate) const SUB_AGENT_STARTED: &str =
    "The sub-agent was started, and may have acted. It had not answered at this point.";

/// One call of a sub-agent.
pub(crate) struct ChildCall<'a> {
    /// What the calling node calls the sub-agent.
    pub name: &'a str,
    /// The name of the tool call's step.
    pub step: &'a str,
    pub input: Payload,
    pub budget: Option<Budget>,
    pub conversation: Option<Access>,
}

impl Effects {
    /// The child run that this message belongs to, if it belongs to one.
    pub(crate) fn child(&self) -> Option<&ChildRun> {
        self.path.child().map(|child| &**child)
    }

    /// The child run that this message belongs to, then the one that called it, and so on.
    pub(super) fn enclosing_child_runs(&self) -> impl Iterator<Item = &ChildRun> {
        std::iter::successors(self.child(), |child| child.parent.as_deref())
    }

    /// The names of the workflow that the node is in.
    pub(crate) fn names(&self) -> &WorkflowNames {
        self.run.names_in(self.path.child())
    }

    /// What the workflow that the node is in was started with.
    pub(crate) fn input(&self) -> &Payload {
        self.run.input_in(self.path.child())
    }

    /// The budgets of the workflow that the node is in.
    pub(crate) fn spending(&self) -> &Spending {
        self.child().map_or(&self.run.spending, |child| &child.spending)
    }

    /// Opens a child run of the workflow with these `names` and `budgets`, and has `execute` walk it.
    pub(crate) async fn run_child<T>(
        &self,
        call: ChildCall<'_>,
        names: Arc<WorkflowNames>,
        budgets: RunBudgets,
        execute: impl AsyncFnOnce(&Arc<RunScope>, &Arc<ChildRun>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let key = format!("{}{}/{}{CHILD_RUN_MARK}/", self.path, self.local_id(), call.step);
        let account = Account::open(&self.services().supervisor, None);
        if let Some(journal) = &self.run.journal {
            let depth = self.enclosing_child_runs().count();
            journal.for_each_step_left(&key, |step| {
                let agent = step.child_agents.get(depth).and_then(Option::as_deref);
                account.carry_over(agent, step.usage);
            });
        }
        let child = Arc::new(ChildRun {
            path: format!("{}/{}", self.node_id(), call.name),
            key,
            parent: self.path.child().cloned(),
            names,
            input: call.input,
            spending: Spending { account, budgets },
            parent_budget: call.budget,
            conversation: call.conversation.or_else(|| self.default_conversation()),
            ending: None.into(),
        });
        self.run.children.add(child.clone());

        let executing = self.run.activity.lend_branch_to(execute(&self.run, &child));
        let outcome = self.wait_for_other_node(executing).await;
        *child.ending.lock() = match &outcome {
            Ok(_) => Some(RunStatus::Success),
            Err(failure) if failure.kind() == FailureKind::Interrupted => None,
            Err(_) => Some(RunStatus::Failure),
        };
        outcome
    }
}
