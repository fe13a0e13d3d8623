//! All that it takes to set a run going, whether it is new or comes out of the store.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::registry::Link;
use super::{Journal, RunState};
use crate::actors::account::Account;
use crate::actors::allowance::Allowance;
use crate::actors::error::Error;
use crate::actors::nodes::counts_as_question;
use crate::actors::runtime::Shared;
use crate::actors::script::{Playback, Position, Script};
use crate::actors::workflow::{Hosts, Workflow};
use crate::expr::EnvRef;
use crate::message::Payload;
use crate::report::Step;
use crate::store::{NewRun, StoreError, json};

/// How a run was started, beside its workflow and input. It is stored with the run.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Setup {
    pub model_retries: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowance: Option<String>,
    /// So that a scripted run never goes on with a real model.
    pub script: Option<(Value, Position)>,
    /// The names of the workflow's variables and secrets that were set.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub had: Vec<EnvRef>,
}

pub(super) struct Launch {
    pub id: Arc<str>,
    pub workflow: Workflow,
    pub hosts: Hosts,
    pub input: Payload,
    pub model_retries: u32,
    pub allowance: Option<Allowance>,
    pub script: Option<Playback>,
    pub history: History,
}

pub(super) enum History {
    NotStored,
    New,
    Resumed { steps: Vec<Step>, lost: Vec<EnvRef> },
}

impl Launch {
    /// A stored run, on the definition that it started on.
    pub(super) fn resumed(
        shared: &Arc<Shared>,
        run: NewRun,
        steps: Vec<Step>,
    ) -> Result<Self, Error> {
        let setup: Setup = json::parse(&run.setup)
            .map_err(|error| StoreError::Storage(format!("its set-up cannot be read: {error}")))?;
        let workflow = shared.workflow_of(&run.definition)?;
        let script = match (&shared.scripts, setup.script) {
            (Some(given), Some((_, position))) => Some((given.script.clone(), position)),
            (None, Some((source, position))) => Some((Script::from_json(source)?, position)),
            // A script must not answer for the people, or stand in for the tools, of a real run.
            (_, None) => None,
        };
        let script = script.map(|(script, position)| Playback::new(script, position, &steps));
        let lost =
            Vec::from_iter(setup.had.into_iter().filter(|name| !name.is_set(&shared.secrets)));
        EnvRef::check(&lost, |name| workflow.reads_at_load(name))
            .map_err(|error| Error::Start(error.to_string()))?;
        Ok(Self {
            id: run.id.into(),
            hosts: workflow.hosts(shared, script.as_ref())?,
            workflow,
            input: run.input,
            model_retries: setup.model_retries,
            allowance: setup.allowance.map(|name| Allowance::named(shared, &name)),
            script,
            history: History::Resumed { steps, lost },
        })
    }

    /// The run's state, with what it has spent and asked so far counted again.
    pub(super) fn into_state(self, shared: &Shared, link: &Link) -> RunState {
        let Self { id, workflow, input, model_retries, allowance, script, history, .. } = self;
        let account = Account::open(&shared.supervisor, allowance);
        let mut run =
            RunState::new(id.clone(), workflow.names().clone(), input, account, Arc::default());
        let journal = |steps| Journal::new(shared.store.clone(), id, link.cancelled.clone(), steps);
        run.journal = match history {
            History::NotStored => None,
            History::New => Some(journal(None)),
            History::Resumed { steps, lost } => {
                run.lost = lost;
                for step in steps.iter().filter(|step| step.usage.calls > 0) {
                    run.account.carry_over(step.agent.as_deref(), step.usage);
                }
                for step in steps.iter().filter(|step| counts_as_question(step)) {
                    run.count_question(&step.node_id);
                }
                Some(journal(Some(steps)))
            }
        };
        run.listeners = Some(link.listeners.clone());
        run.script = script.map(Arc::new);
        run.model_retries = model_retries;
        run.ignores_decisions = workflow.ignores_decisions();
        run
    }
}
