//! The environment variables and secrets that a workflow reads, and which of them a run may keep.

use std::collections::BTreeSet;

use super::{Structure, Workflow};
use crate::expr::{EnvRef, Environment, Variables};
use crate::llm::KEY_VARIABLES;
use crate::workflow::machine::Op;

impl Workflow {
    /// The variables and secrets that it may read.
    pub(crate) fn env_refs(&self) -> &BTreeSet<EnvRef> {
        self.0.env_refs.get_or_init(|| {
            let mut names = KEY_VARIABLES.map(|name| EnvRef::Env(name.into())).into();
            self.tree().iter().for_each(|it| EnvRef::collect(it.0.document.value(), &mut names));
            names
        })
    }

    /// The values that a new run keeps of its variables.
    pub(crate) fn pin_variables(&self) -> Variables {
        Environment::LIVE.pin(self.ordinary_variables())
    }

    pub(super) fn ordinary_variables(&self) -> &[EnvRef] {
        self.0.ordinary_variables.get_or_init(|| {
            let mut live = BTreeSet::from(KEY_VARIABLES.map(|name| EnvRef::Env(name.into())));
            for Self(loaded) in self.tree() {
                live.extend(loaded.nodes.iter().flat_map(|node| node.read_live.clone()));
                let Structure::Machine(machine) = &loaded.structure else { continue };
                for act in machine.steps.iter().flat_map(|step| &step.actions) {
                    match &act.op {
                        Op::SetUrl(url) => EnvRef::collect_in(url, &mut live),
                        Op::SetToken(token) => EnvRef::collect(&token.as_str().into(), &mut live),
                        _ => {}
                    }
                }
            }
            self.env_refs().difference(&live).cloned().collect()
        })
    }

    pub(crate) fn reads_at_load(&self, name: &EnvRef) -> bool {
        self.tree()
            .into_iter()
            .flat_map(|it| &it.0.nodes)
            .any(|node| node.read_at_load.contains(name))
    }
}
