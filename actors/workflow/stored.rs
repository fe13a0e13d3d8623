//! A workflow as its runs store it, so that they outlive edits to its file.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::servers::ServerFile;
use super::{Loaded, Overrides, Workflow};
use crate::actors::effects::WorkflowNames;
use crate::digest;
use crate::expr::{EnvRef, Variables};
use crate::store::Definition;
use crate::workflow::Fault;

#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    pub file: String,
    pub names: WorkflowNames,
    pub overrides: Overrides,
    /// Set if it has keys or custom nodes from Rust. Two workflows with the same text may then still
    /// differ, and must not share an id.
    pub salt: Option<u64>,
    /// The variables of the options that are settled at load.
    #[serde(default, skip_serializing_if = "Variables::is_empty")]
    pub settled: Variables,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub server_files: BTreeMap<String, ServerFile>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attached: BTreeMap<String, Value>,
    /// Each with its node and its name there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sub_agents: Vec<(String, String, Stored)>,
    /// As JSON text, which keeps the deepest document within the parser's limit.
    pub document: String,
}

impl Stored {
    pub(super) fn read(definition: &Definition) -> Result<Self, Fault> {
        serde_json::from_str(&definition.text).map_err(Self::fault)
    }

    pub(super) fn override_with(&mut self, newer: &Overrides) {
        self.overrides.replace_with(newer);
        for (node, name, sub_agent) in &mut self.sub_agents {
            sub_agent.override_with(&newer.below(&format!("{node}/{name}")));
        }
    }

    pub(super) fn fault(message: impl fmt::Display) -> Fault {
        Fault { file: "the stored workflow".into(), line: 0, message: message.to_string() }
    }
}

impl Workflow {
    pub(crate) fn definition(&self) -> Arc<Definition> {
        let write = || {
            let text = json!(self.stored(self.ordinary_variables())).to_string();
            Arc::new(Definition { id: digest::short(&[&text]), text })
        };
        self.0.definition.get_or_init(write).clone()
    }

    /// `storable` are the variables whose values may be kept.
    fn stored(&self, storable: &[EnvRef]) -> Stored {
        let Loaded { names, document, overrides, nodes, server_files, attached, .. } = &*self.0;
        let mut settled = Variables::from_iter(nodes.iter().flat_map(|node| node.settled.clone()));
        settled.retain(|name, _| storable.contains(&EnvRef::Env(name.clone())));
        let sub_agents = self
            .sub_agents()
            .map(|(node, name, it)| (node.into(), name.into(), it.stored(storable)));
        Stored {
            file: document.name().into(),
            names: WorkflowNames::clone(names),
            overrides: overrides.clone(),
            salt: self.has_in_memory_parts().then(crate::random::u64),
            settled,
            server_files: server_files.clone(),
            attached: attached.clone(),
            sub_agents: sub_agents.collect(),
            document: Value::to_string(document.value()),
        }
    }
}
