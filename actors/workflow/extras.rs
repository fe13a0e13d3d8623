//! Handing the keys and custom nodes of a workflow built in Rust on to its stored runs.

use std::collections::HashMap;

use serde_json::Value;

use super::Workflow;
use crate::actors::node::Extras;
use crate::secret::{REFERENCE_PREFIX, Secret};

pub(crate) fn unprepared(workflow: &str) -> String {
    format!(
        "workflow '{workflow}' holds a key or a custom node, which no store can keep: give it to \
         Runtime::prepare at start-up, so that its runs can be resumed"
    )
}

impl Workflow {
    pub(crate) fn has_extras(&self) -> bool {
        self.0.extras.values().any(|its| its.node_type.is_some() || !its.secrets.is_empty())
    }

    /// Its extras for the nodes of `stored`, which is itself as an earlier process built it.
    pub(super) fn extras_for(&self, stored: &Value) -> HashMap<String, Extras> {
        let lend = |node: &Value| {
            let id = node["nodeId"].as_str()?;
            let own = &self.0.nodes.iter().find(|own| *own.id == *id)?.shape;
            let Extras { node_type, secrets } = self.0.extras.get(id)?;
            let mut lent = Extras { node_type: node_type.clone(), secrets: Vec::new() };
            for (option, value) in &own.config {
                pair_secrets(value, &node["config"][option], secrets, &mut lent.secrets);
            }
            (node["type"] == own.kind).then(|| (id.into(), lent))
        };
        stored["nodes"].as_array().into_iter().flatten().filter_map(lend).collect()
    }
}

/// Each process makes up its own names for keys, so they are matched by the option that they fill.
fn pair_secrets(
    own: &Value,
    stored: &Value,
    given: &[(String, Secret)],
    paired: &mut Vec<(String, Secret)>,
) {
    for (key, inner) in own.as_object().into_iter().flatten() {
        pair_secrets(inner, &stored[key], given, paired);
    }
    if let (Some(own), Some(stored)) = (secret_name(own), secret_name(stored))
        && let Some((_, secret)) = given.iter().find(|(name, _)| name == own)
    {
        paired.push((stored.into(), secret.clone()));
    }
}

fn secret_name(value: &Value) -> Option<&str> {
    value.as_str()?.strip_prefix(REFERENCE_PREFIX)
}
