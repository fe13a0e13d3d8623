//! Handing the keys and custom nodes of a workflow built in Rust on to its stored runs.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use serde_json::Value;

use super::Workflow;
use crate::actors::host::{GIVEN_PREFIX, InMemoryParts};
use crate::actors::nodes::SERVERS;
use crate::secret::{REFERENCE_PREFIX, Secret};
use crate::workflow::NodeShape;

/// The options that say where the keys beside them are sent.
const DESTINATION: [&str; 5] = ["provider", "baseUrl", "url", "command", "args"];

type Keys = Vec<(String, Secret)>;

impl Workflow {
    pub(crate) fn has_in_memory_parts(&self) -> bool {
        let mut parts = self.tree().into_iter().flat_map(|it| it.0.in_memory.values());
        parts.any(|its| its.node_type.is_some() || !its.secrets.is_empty())
    }

    pub(crate) fn mark_prepared(&self) {
        self.0.was_prepared.store(true, Ordering::Relaxed);
    }

    pub(crate) fn was_prepared(&self) -> bool {
        self.0.was_prepared.load(Ordering::Relaxed)
    }

    /// Its keys and custom nodes, for the nodes of `stored`: the same workflow as an earlier process
    /// built it.
    pub(super) fn in_memory_parts_for(
        &self,
        stored: &Value,
    ) -> Result<HashMap<String, InMemoryParts>, String> {
        let attach = |node: &Value| {
            let id = node["nodeId"].as_str().unwrap_or_default();
            let own =
                self.0.nodes.iter().find(|own| *own.id == *id && node["type"] == own.shape.kind);
            let config = own.map(|own| self.config_to_pair(&own.shape)).unwrap_or_default();
            let InMemoryParts { node_type, secrets: given, .. } =
                own.and(self.0.in_memory.get(id)).cloned().unwrap_or_default();
            let mut secrets = Keys::new();
            match pair_keys(&node["config"], &config, &given, &mut secrets) {
                Some(()) => {
                    Ok((id.into(), InMemoryParts { node_type, secrets, ..Default::default() }))
                }
                None => Err(format!(
                    "node '{id}' was given a key, and the prepared workflow has none for the same address"
                )),
            }
        };
        stored["nodes"].as_array().into_iter().flatten().map(attach).collect()
    }

    /// The options of `node` with its `servers` as they were written, which is how a run stores them.
    fn config_to_pair(&self, node: &NodeShape) -> Value {
        let mut config = node.config.clone();
        let written = self.0.document.at(&node.config_place.key(SERVERS));
        config.extend(written.map(|servers| (SERVERS.into(), servers.clone())));
        config.into()
    }
}

/// Finds the key in `given` for each reference in `stored`. Each process makes up its own names for
/// keys, so they are matched by the option that holds them, and only if the address is the same.
fn pair_keys(stored: &Value, own: &Value, given: &Keys, paired: &mut Keys) -> Option<()> {
    if let Some(name) = given_name(stored) {
        let (_, key) = given.iter().find(|(known, _)| given_name(own) == Some(known))?;
        paired.push((name.into(), key.clone()));
    }
    if let Some(items) = stored.as_array() {
        let mut items = items.iter().enumerate();
        return items.try_for_each(|(index, item)| pair_keys(item, &own[index], given, paired));
    }
    let is_alike =
        |option: &&str| stored[option] == own[option] || given_name(&stored[option]).is_some();
    let own = if DESTINATION.iter().all(is_alike) { own } else { &Value::Null };
    let mut options = stored.as_object().into_iter().flatten();
    options.try_for_each(|(option, value)| pair_keys(value, &own[option], given, paired))
}

fn given_name(value: &Value) -> Option<&str> {
    value.as_str()?.strip_prefix(REFERENCE_PREFIX).filter(|name| name.starts_with(GIVEN_PREFIX))
}
