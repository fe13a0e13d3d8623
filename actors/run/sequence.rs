//! Executing a program that sends one message at a time, as a state machine does.
//!
//! Such a run's journal is in a strict order. So when it is resumed, a step that is not in the
//! journal, while later ones are, proves that the run has taken another way than before.

use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr, Context, Handler};
use serde_json::Value;

use super::Execution;
use crate::actors::effects::{
    Branch, ChildRun, Event, Hop, Journal, MessagePath, Reset, Source, WorkflowNames,
};
use crate::actors::host::{ActorThread, Blueprint, Handled};
use crate::expr::Environment;
use crate::failure::Failure;
use crate::message::{JsonSize, Message, Payload};
use crate::secret::Secrets;
use crate::timestamp::Timestamp;

/// A parked run has to replay its journal, which is not worth it for a shorter wait.
const SHORTEST_PARKED_SLEEP: Duration = Duration::from_secs(55);

pub(crate) struct Sequence<'a> {
    execution: &'a Execution<'a>,
    /// The whole run is one branch, so it waits whenever the message under way does.
    _branch: Branch<'a>,
}

impl<'a> Sequence<'a> {
    pub(crate) fn new(execution: &'a Execution<'a>) -> Self {
        execution.run.calls.treat_as_one_path();
        Self { execution, _branch: execution.run.activity.branch() }
    }

    /// Sends a message to a node, and waits for the reply.
    ///
    /// `hop.index` is the message's number in the run, from 1. `earlier` is what `${nodes...}` reads.
    pub(crate) async fn send(
        &self,
        node: usize,
        message: Message,
        earlier: MessagePath,
        hop: Hop,
    ) -> Result<Handled, Failure> {
        let run = self.execution.run;
        let host = &self.execution.hosts[node];
        self.execution.check_message_count(hop.index)?;
        let path = earlier.then(hop).within(self.execution.child);
        let permit = self.execution.permit(node).await?;

        let replay = self.journal_with_steps_left().map(|journal| {
            let own_keys = format!("{path}{}/", host.blueprint.id);
            // Only the last message in the journal can have been left unfinished.
            journal.forbid_new_steps(journal.has_steps_left_outside(&own_keys));
            (journal, own_keys)
        });
        let held = run.memory.bytes();
        let handled = host.send(permit, run.clone(), message, path).await;
        // A reply takes the place of an earlier one, so the run does not grow with each.
        run.memory.shrink_to(held);
        if let Some((journal, own_keys)) = replay {
            journal.skip_steps(&own_keys);
            journal.forbid_new_steps(false);
        }
        handled
    }

    /// Waits until `time`. For a long wait the run leaves memory, if something will bring it back.
    pub(crate) async fn sleep_until(&self, time: Timestamp) {
        let left = time.since(Timestamp::now());
        if left >= SHORTEST_PARKED_SLEEP && self.execution.is_woken_when_due {
            self.execution.run.activity.park_until(time).await;
        } else if !left.is_zero() {
            tokio::time::sleep(left).await;
        }
    }

    /// Whether the journal has steps that the run has not come to.
    pub(crate) fn has_steps_left(&self) -> bool {
        self.journal_with_steps_left().is_some()
    }

    /// `None` in a sub-agent, whose steps are mixed with those of the rest of the run.
    fn journal_with_steps_left(&self) -> Option<&Journal> {
        let journal =
            self.execution.run.journal.as_ref().filter(|_| self.execution.child.is_none());
        journal.filter(|journal| journal.has_steps_left())
    }

    /// Starts an actor of the run's own. The run does not end before that actor's calls have.
    pub(crate) fn start_actor<A: Actor<Context = Context<A>> + Handler<Reset>>(
        &self,
        make: impl FnOnce(ActorThread) -> A + Send + 'static,
    ) -> Addr<A> {
        let run = self.execution.run;
        let jobs = run.jobs.clone();
        self.execution.workers.start_actor(Some(&run.id), |mut thread| {
            // Its calls count as this run's jobs, and not as work of their own.
            thread.shutdown.work = jobs;
            make(thread)
        })
    }

    /// Tells the listeners of a failure that came before any message was sent to `node`.
    pub(crate) fn announce_failure(&self, node: usize, failure: &Failure) {
        let run = self.execution.run;
        run.emit(|| Event::NodeEnd {
            source: Source {
                run_id: run.id.clone(),
                node_id: ChildRun::node_id(self.execution.child, &self.node(node).id),
                message_id: 0,
            },
            error: Some(failure.to_string()),
            duration_ms: 0,
        });
    }

    pub(crate) fn node(&self, node: usize) -> &'a Blueprint {
        &self.execution.hosts[node].blueprint
    }

    pub(crate) fn names(&self) -> &Arc<WorkflowNames> {
        self.execution.names()
    }

    pub(crate) fn input(&self) -> &'a Payload {
        self.execution.input()
    }

    /// What `${context...}` reads.
    pub(crate) fn context(&self) -> Value {
        self.execution.run.context(self.names())
    }

    pub(crate) fn environment(&self) -> &Environment {
        &self.execution.run.environment
    }

    pub(crate) fn secrets(&self) -> &Secrets {
        &self.execution.workers.services.config.secrets
    }

    pub(crate) fn check_size(&self, payload: &Value) -> Result<(), Failure> {
        Ok(JsonSize::of(payload).check(&self.execution.workers.services.config.settings)?)
    }
}
