//! What a replay has to know of a workflow, since no journal has it.

use serde_json::Value;

use super::{Structure, Workflow};
use crate::actors::host::parse;
use crate::actors::nodes::{FUNCTIONS, SERVERS, built_in_types};
use crate::report::Step;
use crate::store::json;
use crate::workflow::NodeShape;
use crate::workflow::machine::Role;

/// The options that change what a model is asked, beside its prompt and the names of its tools.
const REQUEST_OPTIONS: [&str; 9] = [
    "tools",
    "provider",
    "api",
    "model",
    "temperature",
    "maxTokens",
    "outputSchema",
    "extraBody",
    "context",
];
/// The options that may cure a failure, and do not change a reply.
const ACCESS_OPTIONS: [&str; 4] = ["baseUrl", "apiKey", "headers", "timeout"];

impl Workflow {
    /// The name that its file was loaded by. Empty for a workflow that was built in Rust.
    pub(crate) fn file_name(&self) -> &str {
        self.0.document.name()
    }

    pub(crate) fn is_in_a_bundle(&self) -> bool {
        self.0.document.value().get("workflows").is_some()
    }

    /// The names of the servers of `node`, in their order.
    pub(crate) fn server_names(&self, node: &str) -> Vec<String> {
        let servers = self.node(node).and_then(|node| node.config.get(SERVERS)?.as_object());
        servers.into_iter().flat_map(|servers| servers.keys().cloned()).collect()
    }

    pub(crate) fn function_names(&self, node: &str) -> Vec<String> {
        let names = self.node(node).and_then(|node| node.config.get(FUNCTIONS));
        names.and_then(|names| parse::tool_names(FUNCTIONS, names).ok()).unwrap_or_default()
    }

    /// Whether the node of `step` has the options that it had in `earlier`, as far as they bear on it.
    pub(crate) fn asks_as(&self, earlier: &Self, step: &Step) -> bool {
        let option = |workflow: &Self, key: &str| -> Option<Value> {
            workflow.node(&step.node_id)?.config.get(key).cloned()
        };
        let access = ACCESS_OPTIONS.iter().filter(|_| step.failure.is_some());
        let asked =
            json::parse::<Value>(step.request.get()).ok().and_then(|it| it.get("model").cloned());
        let fallback = (asked != option(earlier, "model")).then_some(&"fallback");
        let mut keys = REQUEST_OPTIONS.iter().chain(access).chain(fallback);
        keys.all(|key| option(self, key) == option(earlier, key))
    }

    /// Whether it or a sub-agent has a node or an actor of the application's own.
    pub(crate) fn has_custom_nodes(&self) -> bool {
        let built_in = built_in_types();
        self.tree().into_iter().any(|Self(loaded)| {
            let role_of = |id: &str| match &loaded.structure {
                Structure::Machine(it) => {
                    it.actors.iter().find(|it| it.name == id).map(|it| it.role)
                }
                Structure::Graph(_) => None,
            };
            loaded.nodes.iter().any(|node| match role_of(&node.id) {
                None | Some(Role::Node) => !built_in.contains_key(&node.shape.kind),
                Some(role) => role == Role::Application,
            })
        })
    }

    /// The node with this id in a run, which may be a sub-agent's.
    fn node(&self, id: &str) -> Option<&NodeShape> {
        match Vec::from_iter(id.splitn(3, '/'))[..] {
            [parent, name, rest] => {
                let found = self.sub_agents().find(|it| it.0 == parent && it.1 == name);
                found?.2.node(rest)
            }
            _ => self.0.nodes.iter().find(|node| *node.id == *id).map(|node| &node.shape),
        }
    }
}
