//! Running a state machine.
//!
//! The machine's own state is never stored. A resumed run walks the machine again from the start, and
//! its finished actions return their results from the journal. An action is a message to a node, and
//! is found in the journal by its number in the run.

mod actors;
mod application;
mod built_in;
mod llm;
mod perform;
mod variables;

use std::collections::HashMap;

use actix::Addr;
use serde_json::Value;
use tokio::task::coop::consume_budget;

pub(crate) use self::actors::{ApplicationActors, resolve_actors};
pub use self::application::Actions;
use self::variables::Variables;
use super::llm_actor::LlmActor;
use super::nodes::{DECISION_KEY, lift_rejection};
use super::run::{Execution, Sequence, Stopped};
use crate::expr::Missing;
use crate::failure::Failure;
use crate::message::{Metadata, Payload};
use crate::report::RunResult;
use crate::workflow::graph::DEFAULT_PORT;
use crate::workflow::machine::{Machine, Step};

/// One run's way through a machine.
struct Walk<'a> {
    machine: &'a Machine,
    sequence: &'a Sequence<'a>,
    variables: Variables<'a>,
    /// The run's own `LlmActor` for each such actor of the machine, once it has been used.
    llm_actors: HashMap<usize, Addr<LlmActor>>,
    /// How often each step has succeeded.
    times: Vec<usize>,
    /// How many messages it has sent to nodes.
    messages: usize,
}

/// Why a step was abandoned.
struct FailedAction {
    actor: usize,
    failure: Failure,
}

pub(super) async fn walk(
    machine: &Machine,
    execution: &Execution<'_>,
) -> Result<RunResult, Stopped> {
    let sequence = Sequence::new(execution);
    let mut walk = Walk {
        machine,
        sequence: &sequence,
        variables: Variables::new(machine, &sequence, sequence.input()),
        llm_actors: HashMap::new(),
        times: vec![0; machine.steps.len()],
        messages: 0,
    };
    let ended = walk.reach_the_end().await;
    let was_stopped = ended.as_ref().is_err_and(|it| it.node.is_some() && it.failure.ends_run());
    // A resumed run that ends before its journal does has gone another way than the first time.
    if sequence.has_steps_left() && !was_stopped {
        return Err(Stopped::outside_nodes(Failure::replay_diverged()));
    }
    ended?;
    let failed = |failure: Failure| Stopped::outside_nodes(failure.prefixed("output"));
    let node_id = machine.states[walk.variables.state].name().into();
    let port = DEFAULT_PORT.into();
    let payload = walk.output().map_err(failed)?;
    Ok(RunResult { node_id, port, payload, metadata: Metadata::default() })
}

impl<'a> Walk<'a> {
    async fn reach_the_end(&mut self) -> Result<(), Stopped> {
        let machine = self.machine;
        let mut iteration = 0;
        while let Some(exits) = &machine.states[self.variables.state].exits {
            if iteration == machine.max_iterations {
                let limit = format!("Maximum iterations ({iteration}) exceeded (maxIterations)");
                return Err(Stopped::outside_nodes(Failure::fatal(limit)));
            }
            self.variables.state = self.leave_state(exits, iteration).await?;
            iteration += 1;
            // A loop of built-ins never waits, and must still let other runs and a cancel through.
            consume_budget().await;
        }
        Ok(())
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
                Err(FailedAction { actor, failure })
                    if failure.ends_run() || self.machine.is_sequence =>
                {
                    let node = Some(self.sequence.node(actor).id.clone());
                    return Err(Stopped { node, failure });
                }
                Err(FailedAction { failure, .. }) => {
                    self.variables.result = failure.to_string().into();
                    last_failure = format!(": {failure}");
                }
            }
        }
        let state = self.machine.states[self.variables.state].name();
        let failure = Failure::new(format_args!(
            "Workflow failed at iteration {iteration}: No matching state transition from \
             '{state}'{last_failure}"
        ));
        Err(Stopped::outside_nodes(failure))
    }

    /// `false` when the step's condition does not hold.
    async fn attempt(&mut self, step: &'a Step) -> Result<bool, FailedAction> {
        let this = self.machine.this;
        if let Some(when) = &step.when {
            let holds =
                when.test(&self.variables).map_err(|error| self.announce(this, error.into()))?;
            if when.reads_metadata(DECISION_KEY) {
                lift_rejection(&mut self.variables.metadata);
            }
            if !holds {
                return Ok(false);
            }
        }
        if !step.delay.is_zero() {
            self.sleep(step.delay).await?;
        }
        for act in &step.actions {
            self.perform(act).await?;
        }
        Ok(true)
    }

    /// Tells the listeners of a failure that came before any message was sent.
    fn announce(&self, actor: usize, failure: Failure) -> FailedAction {
        self.sequence.announce_failure(actor, &failure);
        FailedAction { actor, failure }
    }

    fn output(self) -> Result<Payload, Failure> {
        let Some(output) = &self.machine.output else { return Ok(self.variables.result.into()) };
        let output: Value = output.render(&self.variables, Missing::Fail)?.into_owned();
        self.sequence.check_size(&output).map(|()| output.into())
    }
}
