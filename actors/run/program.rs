//! What a run executes, and what comes of it.

use std::any::Any;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::OwnedSemaphorePermit;

use crate::actors::effects::{ChildRun, MessagePath, RunScope, WorkflowNames};
use crate::actors::error::Error;
use crate::actors::host::{Host, Workers};
use crate::actors::script::Script;
use crate::expr::Environment;
use crate::failure::Failure;
use crate::message::Payload;
use crate::report::RunResult;
use crate::store::Definition;

/// A workflow's node actors, in the order of its nodes.
pub(crate) type Hosts = Arc<[Arc<Host>]>;

/// A loaded workflow, as far as its runs need to know it.
pub(crate) trait Program: Any + Send + Sync {
    fn names(&self) -> &Arc<WorkflowNames>;

    /// Sends messages to the nodes until the run is over. Dropping the future cancels the nodes'
    /// work, and `results` then holds what there was so far.
    fn execute<'a>(
        &'a self,
        execution: &'a Execution<'a>,
        results: &'a mut Results,
    ) -> BoxFuture<'a, Result<(), Stopped>>;
}

/// Turns the definitions of stored runs back into programs.
pub(crate) trait StoredPrograms: Send + Sync {
    /// # Errors
    ///
    /// If this process lacks a node type, a function, a key or a secret that
    /// the workflow needs in order to load.
    fn restore(
        &self,
        definition: &Definition,
        environment: &Environment,
        script: Option<&Script>,
    ) -> Result<(Arc<dyn Program>, Hosts), Error>;
}

/// One run of a program. Give it to [`walk_graph`](super::walk_graph) or to a [`Sequence`](super::Sequence).
pub(crate) struct Execution<'a> {
    pub(super) run: &'a Arc<RunScope>,
    /// Set if the program is a sub-agent's.
    pub(super) child: Option<&'a Arc<ChildRun>>,
    pub(super) hosts: &'a [Arc<Host>],
    pub(super) workers: &'a Workers,
    /// Whether the run is stored, and will be resumed without anybody asking.
    pub(super) is_woken_when_due: bool,
}

/// Executes a sub-agent's `program` as `child`, and returns its results.
pub(crate) async fn execute_child(
    program: &dyn Program,
    hosts: &[Arc<Host>],
    workers: &Workers,
    run: &Arc<RunScope>,
    child: &Arc<ChildRun>,
) -> Result<Vec<RunResult>, Failure> {
    let execution = Execution { run, child: Some(child), hosts, workers, is_woken_when_due: false };
    let mut results = Results::default();
    match program.execute(&execution, &mut results).await {
        Ok(()) => Ok(results.sorted_by_path()),
        Err(Stopped { node: None, failure }) => Err(failure),
        Err(Stopped { node: Some(node), failure }) => Err(failure.within(format!("node '{node}'"))),
    }
}

impl<'a> Execution<'a> {
    pub(super) fn input(&self) -> &'a Payload {
        self.run.input_in(self.child)
    }

    pub(super) fn names(&self) -> &'a Arc<WorkflowNames> {
        self.run.names_in(self.child)
    }

    /// A place in the mailbox of `node`, if the run may send it a message right now.
    pub(super) fn try_permit(&self, node: usize) -> Option<OwnedSemaphorePermit> {
        let is_heard = || self.run.listeners.as_ref().is_none_or(|listeners| listeners.have_room());
        self.hosts[node].try_permit().filter(|_| is_heard() && self.run.memory.may_go_on())
    }

    /// Waits for the run's listeners, for a place in the mailbox of `node`, and for memory.
    pub(super) async fn permit(&self, node: usize) -> Result<OwnedSemaphorePermit, Failure> {
        loop {
            if let Some(listeners) = &self.run.listeners {
                listeners.room().await;
            }
            let permit = self.hosts[node].permit().await?;
            if self.run.memory.may_go_on() {
                return Ok(permit);
            }
            // The runs that hold the memory may need this node in order to end.
            drop(permit);
            Box::pin(self.run.memory.turn()).await;
        }
    }

    /// Fails if a run that has sent `messages` to its nodes is past `limits.run-messages`.
    pub(super) fn check_message_count(&self, messages: usize) -> Result<(), Failure> {
        let most = self.workers.services.config.settings.limits.run_messages;
        if messages > most {
            return Err(Failure::fatal(format_args!(
                "the run exceeds limits.run-messages ({most})"
            )));
        }
        Ok(())
    }
}

/// What ended a run early, and at which node.
pub(crate) struct Stopped {
    pub node: Option<Arc<str>>,
    pub failure: Failure,
}

impl Stopped {
    pub(crate) fn outside_nodes(failure: Failure) -> Self {
        Self { node: None, failure }
    }
}

/// A run's results so far, in the order of their arrival.
#[derive(Default)]
pub(crate) struct Results(Vec<(MessagePath, RunResult)>);

impl Results {
    pub(crate) fn push(&mut self, path: MessagePath, result: RunResult) {
        self.0.push((path, result));
    }

    /// This order does not depend on timing.
    pub(super) fn sorted_by_path(mut self) -> Vec<RunResult> {
        self.0.sort_by_cached_key(|(path, _)| path.map_hops(|hop| (hop.node.clone(), hop.index)));
        self.0.into_iter().map(|(_, result)| result).collect()
    }
}
