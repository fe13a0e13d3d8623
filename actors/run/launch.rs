//! All that it takes to drive a run, whether it is new or comes from the store.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::registry::RunLink;
use super::{Engine, Hosts, Program, folder};
use crate::actors::effects::{
    Account, Allowance, Baseline, EarlierRun, FinishedWork, Journal, QuestionCounts, ReplayedRun,
    RunCalls, RunScope, Spending, Substitutes,
};
use crate::actors::error::Error;
use crate::actors::host::{BudgetOption, RunStart};
use crate::actors::script::{Playback, Position, Script};
use crate::expr::{EnvRef, Environment, Variables};
use crate::failure::Failure;
use crate::memory_limit::Share;
use crate::message::{JsonSize, Payload};
use crate::policy::budget::RunBudgets;
use crate::policy::calls::EarlierCall;
use crate::report::Step;
use crate::store::{ConversationId, NewRun, StoreError, json};
use crate::trace_context::TraceContext;

pub(crate) struct Launch {
    pub program: Arc<dyn Program>,
    pub hosts: Hosts,
    pub input: Payload,
    pub caller: String,
    pub tag: Option<String>,
    pub environment: Environment,
    pub model_retries: u32,
    pub is_in_a_batch: bool,
    pub trace_parent: Option<Box<TraceContext>>,
    pub allowance: Option<Allowance>,
    pub script: Option<Arc<Playback>>,
    pub is_scheduled: bool,
    pub basis: Option<Box<Basis>>,
    /// `None` for a new run.
    pub progress: Option<Progress>,
}

/// What a run may take outcomes from.
pub(crate) enum Basis {
    Retried(FinishedWork),
    /// This is not stored. A scheduled run that is resumed does the rest of its work anew.
    Baseline(Baseline),
    /// Nor is this. A replay never waits, and so is never resumed.
    Replayed(ReplayedRun),
}

/// How far a stored run has come.
pub(crate) struct Progress {
    steps: Vec<Step>,
    calls: Vec<EarlierCall>,
}

/// What is stored with a run, beside its workflow and its input, so that it can be resumed.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Setup {
    pub model_retries: u32,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub batch: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    allowance: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace_parent: Option<Box<TraceContext>>,
    /// Stored so that a scripted run never goes on with a real model.
    pub script: Option<(Value, Position)>,
    #[serde(skip_serializing_if = "Variables::is_empty")]
    pub variables: Variables,
    /// Those of the workflow's secrets and other variables that were set.
    #[serde(rename = "had", skip_serializing_if = "Vec::is_empty")]
    set_at_start: Vec<EnvRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    folder: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    scheduled: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retried: Option<FinishedWork>,
}

impl Setup {
    pub(crate) fn read(text: &str) -> Result<Self, StoreError> {
        json::parse(text)
            .map_err(|error| StoreError::Storage(format!("its set-up cannot be read: {error}")))
    }

    /// Forgetting a run leaves an empty object in place of its set-up.
    pub(crate) fn is_erased(text: &str) -> bool {
        text == "{}"
    }

    /// The script that the run goes on with, and where in it the run began.
    fn take_script(&mut self, engine: &Engine) -> Result<Option<(Script, Position)>, Error> {
        Ok(match (&engine.options.scripts, self.script.take()) {
            (Some(given), Some((_, position))) => Some((given.script.clone(), position)),
            (None, Some((source, position))) => Some((Script::from_json(source)?, position)),
            // This process's script must not answer for the people or the tools of a real run.
            (_, None) => None,
        })
    }
}

/// The parent span of the run that was stored with `setup`.
pub(crate) fn trace_parent_in(setup: &str) -> Result<Option<TraceContext>, StoreError> {
    Ok(Setup::read(setup)?.trace_parent.map(|parent| *parent))
}

impl Launch {
    /// The [`Setup`] of a new run, as the store keeps it.
    pub(crate) fn setup(&self, engine: &Engine, set_at_start: Vec<EnvRef>) -> String {
        let setup = Setup {
            model_retries: self.model_retries,
            batch: self.is_in_a_batch,
            trace_parent: self.trace_parent.clone(),
            allowance: self.allowance.as_ref().map(|allowance| allowance.name().into()),
            script: self.script.as_deref().map(Playback::saved),
            variables: self.environment.pinned.clone(),
            set_at_start,
            folder: folder::to_stored(self.environment.folder.as_deref(), &engine.services.store),
            scheduled: self.is_scheduled,
            retried: self.retried_work().cloned(),
        };
        serde_json::to_string(&setup).unwrap_or_default()
    }

    /// Makes a new run the retry of one that was stored with `setup`. It stays under the same
    /// allowance and script and in the same folder, and reads its variables anew.
    pub(crate) fn take_over_setup(&mut self, engine: &Engine, setup: &str) -> Result<(), Error> {
        let mut setup = Setup::read(setup)?;
        self.script = setup.take_script(engine)?.map(|(script, at)| Playback::new(script, at, &[]));
        self.model_retries = setup.model_retries;
        self.is_in_a_batch = setup.batch;
        self.allowance = setup.allowance.map(|name| engine.allowances.get(&name, &engine.services));
        self.is_scheduled = setup.scheduled;
        self.environment.folder = folder::from_stored(setup.folder, &engine.services.store);
        self.basis = Some(Box::new(Basis::Retried(setup.retried.unwrap_or_default())));
        Ok(())
    }

    /// Gives a retry what the run `run` has done.
    pub(crate) fn take_over_work(
        &mut self,
        run: &str,
        steps: Vec<Step>,
        calls: Vec<EarlierCall>,
        is_sequence: bool,
    ) {
        self.script.iter().for_each(|it| it.skip(steps.iter().filter(|it| it.output.is_some())));
        if let Some(Basis::Retried(work)) = self.basis.as_deref_mut() {
            work.add(run, steps, calls, is_sequence);
        }
    }

    pub(crate) fn has_scripted_model(&self) -> bool {
        self.substitutes().model.is_some()
    }

    pub(crate) fn substitutes(&self) -> Substitutes {
        self.script.as_ref().map(Playback::substitutes).unwrap_or_default()
    }

    /// The conversations of which a retry holds a copy, so that forgetting one has to erase it too.
    pub(crate) fn inherited_conversations(&self) -> impl Iterator<Item = ConversationId> {
        let sessions = self.retried_work().into_iter().flat_map(FinishedWork::sessions);
        sessions.map(|(child_path, session)| ConversationId {
            child_path,
            ..self.program.names().conversation(session, &self.caller)
        })
    }

    fn retried_work(&self) -> Option<&FinishedWork> {
        if let Basis::Retried(work) = self.basis.as_deref()? { Some(work) } else { None }
    }

    /// A stored run, with its workflow as it was when the run started.
    pub(super) fn resumed(
        engine: &Engine,
        run: NewRun,
        steps: Vec<Step>,
        calls: Vec<EarlierCall>,
    ) -> Result<Self, Error> {
        let mut setup = Setup::read(&run.setup)?;
        let script = setup.take_script(engine)?;
        let secrets = &engine.services.config.secrets;
        let mut missing = setup.set_at_start;
        missing.retain(|name| !name.is_set(secrets));
        let folder = folder::from_stored(setup.folder, &engine.services.store);
        let environment = Environment { pinned: setup.variables, missing, folder };
        let (program, hosts) = engine.programs.restore(
            &run.definition,
            &environment,
            script.as_ref().map(|it| &it.0),
        )?;
        Ok(Self {
            program,
            hosts,
            input: run.input,
            caller: run.caller,
            tag: run.tag,
            environment,
            model_retries: setup.model_retries,
            is_in_a_batch: setup.batch,
            trace_parent: setup.trace_parent,
            allowance: setup.allowance.map(|name| engine.allowances.get(&name, &engine.services)),
            script: script.map(|(script, position)| Playback::new(script, position, &steps)),
            is_scheduled: setup.scheduled,
            basis: setup.retried.map(|work| Box::new(Basis::Retried(work))),
            progress: Some(Progress { steps, calls }),
        })
    }

    pub(super) fn journaled_steps(&self) -> usize {
        self.progress.as_ref().map_or(0, |progress| progress.steps.len())
    }

    /// An empty share of the runtime's memory for the run.
    pub(super) fn new_share(&self, engine: &Engine) -> Arc<Share> {
        engine.services.config.memory.share(&self.program.names().workflow, &self.caller)
    }

    /// The memory that its input and its journal take, once they are parsed.
    pub(super) fn memory(&self) -> usize {
        let steps = self.progress.iter().flat_map(|progress| &progress.steps);
        let outputs = steps.filter_map(|step| step.output.as_deref());
        let outputs: JsonSize = outputs.map(|it| JsonSize::of_text(it.get().as_bytes())).sum();
        (self.input.size() + outputs).memory_with_copies()
    }

    pub(super) fn budgets(&self) -> Result<RunBudgets, Failure> {
        let nodes = self.hosts.iter().map(|host| (&host.blueprint.id, &host.blueprint.budgets[..]));
        let start = RunStart {
            workflow: &self.program.names().workflow,
            caller: &self.caller,
            input: &self.input,
            environment: &self.environment,
        };
        BudgetOption::of_run(nodes, &start)
    }

    /// A resumed run's scope starts with what the run has spent and asked so far.
    pub(super) fn into_scope(
        mut self,
        engine: &Engine,
        link: &RunLink,
        is_stored: bool,
        budgets: RunBudgets,
        memory: Arc<Share>,
    ) -> RunScope {
        let services = &engine.services;
        let substitutes = self.substitutes();
        let calls = self.progress.as_mut().map(|progress| std::mem::take(&mut progress.calls));
        let steps = self.progress.as_ref().map_or(&[][..], |progress| &progress.steps);
        let account = Account::open(&services.supervisor, self.allowance);
        for step in steps.iter().filter(|step| step.usage.calls > 0) {
            account.carry_over(step.agent.as_deref(), step.usage);
        }
        let question_counts = QuestionCounts::from_journal(steps);
        let earlier = self.basis.map(|basis| match *basis {
            Basis::Retried(work) => EarlierRun::Retried(work.into_retried(steps)),
            Basis::Baseline(baseline) => EarlierRun::Baseline(baseline),
            Basis::Replayed(replayed) => EarlierRun::Replayed(replayed),
        });
        let journal = is_stored.then(|| {
            let journal =
                Journal::new(services.store.clone(), link.id.clone(), link.cancelled.clone());
            match self.progress {
                Some(Progress { steps, .. }) => journal.resuming(steps),
                None => journal,
            }
        });
        RunScope {
            id: link.id.clone(),
            names: self.program.names().clone(),
            input: self.input,
            caller: self.caller,
            tag: self.tag,
            environment: self.environment,
            model_retries: self.model_retries,
            is_in_a_batch: self.is_in_a_batch,
            trace_parent: self.trace_parent,
            spending: Spending { account, budgets },
            memory,
            journal,
            earlier: earlier.map(Box::new),
            schedule: self.is_scheduled.then(|| self.program.names().schedule().into()),
            listeners: Some(link.listeners.clone()),
            substitutes,
            jobs: Default::default(),
            activity: Default::default(),
            question_counts,
            calls: calls.map(RunCalls::resuming).unwrap_or_default(),
            loaded: Default::default(),
            sessions: Default::default(),
            children: Default::default(),
            cancelled: Some(link.cancelled.clone()),
        }
    }
}
