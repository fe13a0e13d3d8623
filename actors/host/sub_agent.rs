//! A workflow that a node can call, as far as that node needs to know it.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::Value;

use super::{Blueprint, BudgetOption, Context, RunStart, Workers};
use crate::actors::effects::{ChildCall, ChildRun, Event, RunScope, Source, WorkflowNames};
use crate::expr::Scope;
use crate::failure::Failure;
use crate::report::RunResult;

/// A node's sub-agents, by its names for them.
pub(crate) type SubAgents = BTreeMap<String, Arc<dyn SubAgent>>;

pub(crate) trait SubAgent: Any + Send + Sync {
    fn names(&self) -> &Arc<WorkflowNames>;

    fn description(&self) -> Option<&str>;

    fn input_schema(&self) -> Option<&Value>;

    fn blueprints(&self) -> &[Arc<Blueprint>];

    /// Walks the workflow as `child`. Dropping the future cancels its nodes' work.
    fn execute<'a>(
        &'a self,
        workers: &'a Arc<Workers>,
        run: &'a Arc<RunScope>,
        child: &'a Arc<ChildRun>,
    ) -> BoxFuture<'a, Result<Vec<RunResult>, Failure>>;
}

impl Context {
    pub(crate) fn sub_agents(&self) -> &SubAgents {
        &self.host.blueprint.sub_agents
    }

    /// Runs the sub-agent that `call` names to its end, and returns its results.
    pub(crate) async fn run_sub_agent(
        &self,
        call: ChildCall<'_>,
    ) -> Result<Vec<RunResult>, Failure> {
        let name = call.name;
        let missing = || Failure::invalid(format_args!("there is no sub-agent '{name}'"));
        let sub_agent = self.sub_agents().get(name).ok_or_else(missing)?;
        let names = sub_agent.names().clone();
        let start = RunStart {
            workflow: &names.workflow,
            caller: self.caller(),
            input: &call.input,
            environment: self.environment(),
        };
        let nodes = sub_agent.blueprints().iter().map(|node| (&node.id, &node.budgets[..]));
        let named = |failure: Failure| failure.within(format_args!("sub-agent '{name}'"));
        let budgets = BudgetOption::of_run(nodes, &start).map_err(named)?;
        let workers = &self.host.workers.upgrade().ok_or_else(Failure::shut_down)?;
        self.effects
            .run_child(call, names, budgets, async |run, child| {
                sub_agent.execute(workers, run, child).await
            })
            .await
            .map_err(named)
    }

    /// Tells the listeners of a child run's end. That is news even if this message has so far only
    /// been replayed.
    pub(crate) fn emit_after_child(&self, event: impl Fn(Source) -> Event) {
        self.effects.run().emit(|| event(self.effects.source().clone()));
    }
}
