//! Running a state machine.
//!
//! What only changes the machine's own memory happens here, and simply happens again when a run is
//! resumed. Every effect is a message to a node's host, keyed by how many were sent before it.

mod application;
mod built_in;
mod memory;
mod perform;
mod staff;

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;
use tokio::task::coop::consume_budget;

pub use self::application::Actions;
use self::memory::Memory;
pub(crate) use self::staff::{Application, staff};
use super::event::{Event, Source};
use super::llm_actor::Line;
use super::node::{DEFAULT_PORT, Host};
use super::run::{Journal, RunState, Stopped};
use super::runtime::Shared;
use crate::expr::Missing;
use crate::failure::Failure;
use crate::message::{Metadata, Payload};
use crate::report::RunResult;
use crate::workflow::machine::{Machine, Step};

/// One run's way through a machine.
struct Walk<'a> {
    machine: &'a Machine,
    shared: &'a Shared,
    hosts: &'a [Arc<Host>],
    run: &'a Arc<RunState>,
    memory: Memory<'a>,
    /// The run's own line for each `LlmActor` that it has used.
    lines: HashMap<usize, Line>,
    /// How often each step has succeeded.
    times: Vec<usize>,
    messages: usize,
}

/// Why a step was abandoned.
struct Failed {
    actor: usize,
    failure: Failure,
}

pub(super) async fn walk(
    machine: &Machine,
    shared: &Shared,
    hosts: &[Arc<Host>],
    run: &Arc<RunState>,
) -> Result<RunResult, Stopped> {
    // A machine is one branch, so the run waits whenever the action under way does.
    let _branch = run.activity.branch();
    run.keep_doubts();
    let memory = Memory::new(machine, run, &run.input);
    let times = vec![0; machine.steps.len()];
    let lines = HashMap::new();
    let mut walk = Walk { machine, shared, hosts, run, memory, lines, times, messages: 0 };
    run.journal.iter().for_each(|journal| journal.come_to(None));
    let ended = walk.reach_the_end().await;
    let was_stopped = ended.as_ref().is_err_and(|it| it.node.is_some() && it.failure.ends_run());
    // To end short of its journal, the walk must have gone another way than the first one did.
    if walk.journal_ahead().is_some() && !was_stopped {
        return Err(Stopped { node: None, failure: Failure::strayed() });
    }
    ended?;
    let failed = |failure: Failure| Stopped { node: None, failure: failure.prefixed("output") };
    let node_id = machine.states[walk.memory.state].name().into();
    let port = DEFAULT_PORT.into();
    let payload = walk.output().map_err(failed)?;
    Ok(RunResult { node_id, port, payload, metadata: Metadata::default() })
}

impl<'a> Walk<'a> {
    async fn reach_the_end(&mut self) -> Result<(), Stopped> {
        let machine = self.machine;
        let mut iteration = 0;
        while let Some(exits) = &machine.states[self.memory.state].exits {
            if iteration == machine.max_iterations {
                let limit = format!("Maximum iterations ({iteration}) exceeded (maxIterations)");
                return Err(Stopped { node: None, failure: Failure::fatal(limit) });
            }
            self.memory.state = self.leave_state(exits, iteration).await?;
            iteration += 1;
            // A loop of built-ins never waits, and must still let other runs and a cancel through.
            consume_budget().await;
        }
        Ok(())
    }

    /// The journal, while it holds actions that this walk has yet to come to.
    fn journal_ahead(&self) -> Option<&'a Journal> {
        self.run.journal.as_ref().filter(|journal| journal.is_behind())
    }

    /// Tries `exits` in order, and gives the state that the first to succeed leads to.
    async fn leave_state(&mut self, exits: &[usize], iteration: usize) -> Result<usize, Stopped> {
        let mut last_failure = String::new();
        for &number in exits {
            let step = &self.machine.steps[number];
            if step.max_times == Some(self.times[number]) {
                continue;
            }
            match self.attempt(step).await {
                Ok(false) => {}
                Ok(true) => {
                    self.times[number] += 1;
                    return Ok(step.to);
                }
                Err(Failed { actor, failure })
                    if failure.ends_run() || self.machine.is_sequence =>
                {
                    let node = Some(self.hosts[actor].blueprint.id.clone());
                    return Err(Stopped { node, failure });
                }
                Err(Failed { failure, .. }) => {
                    self.memory.result = failure.to_string().into();
                    last_failure = format!(": {failure}");
                }
            }
        }
        let state = self.machine.states[self.memory.state].name();
        let failure = Failure::new(format_args!(
            "Workflow failed at iteration {iteration}: No matching state transition from \
             '{state}'{last_failure}"
        ));
        Err(Stopped { node: None, failure })
    }

    /// `false` when the step's condition does not hold.
    async fn attempt(&mut self, step: &'a Step) -> Result<bool, Failed> {
        let this = self.machine.this;
        if let Some(when) = &step.when
            && !when.test(&self.memory).map_err(|error| self.announce(this, error.into()))?
        {
            return Ok(false);
        }
        if !step.delay.is_zero() {
            self.sleep(step.delay).await?;
        }
        for act in &step.actions {
            self.perform(act).await?;
        }
        Ok(true)
    }

    /// Tells the listeners of a failure that no host has seen.
    fn announce(&self, actor: usize, failure: Failure) -> Failed {
        if let Some(listeners) = self.run.listeners.as_ref().filter(|_| !self.run.is_retracing()) {
            let run_id = &self.run.id;
            let node_id = &self.hosts[actor].blueprint.id;
            listeners.send(|| Event::NodeEnd {
                source: Source { run_id: run_id.clone(), node_id: node_id.clone(), message_id: 0 },
                error: Some(failure.to_string()),
                duration_ms: 0,
            });
        }
        Failed { actor, failure }
    }

    fn output(self) -> Result<Payload, Failure> {
        let Some(output) = &self.machine.output else { return Ok(self.memory.result.into()) };
        let output: Value = output.render(&self.memory, Missing::Fail)?.into_owned();
        self.shared.check_size(&output).map(|()| output.into())
    }
}
