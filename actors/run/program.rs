//! What a run carries out, and what comes of it.

use std::sync::Arc;

use super::walk::walk;
use super::{RunState, Trail};
use crate::actors::machine;
use crate::actors::node::Host;
use crate::actors::runtime::Shared;
use crate::failure::Failure;
use crate::report::RunResult;
use crate::workflow::Graph;
use crate::workflow::machine::Machine;

pub(crate) enum Program {
    Graph(Graph),
    Machine(Box<Machine>),
}

impl Program {
    /// Dropping the future stops the run's work. `results` then holds what there was so far.
    pub(super) async fn run(
        &self,
        shared: &Arc<Shared>,
        hosts: &[Arc<Host>],
        run: &Arc<RunState>,
        results: &mut Results,
    ) -> Result<(), Stopped> {
        match self {
            Self::Graph(graph) => {
                walk(graph, hosts, run, shared.settings.limits.run_messages, results).await
            }
            Self::Machine(machine) => {
                let result = Box::pin(machine::walk(machine, shared, hosts, run)).await?;
                results.push(Trail::default(), result);
                Ok(())
            }
        }
    }
}

/// What ended a run early, and at which node.
pub(crate) struct Stopped {
    pub node: Option<Arc<str>>,
    pub failure: Failure,
}

/// A run's results so far, in the order of their arrival.
#[derive(Default)]
pub(crate) struct Results(Vec<(Trail, RunResult)>);

impl Results {
    pub(crate) fn push(&mut self, trail: Trail, result: RunResult) {
        self.0.push((trail, result));
    }

    pub(crate) fn sorted_by_key(mut self) -> Vec<RunResult> {
        self.0.sort_by_cached_key(|(trail, _)| trail.path(|hop| (hop.node.clone(), hop.index)));
        self.0.into_iter().map(|(_, result)| result).collect()
    }
}
