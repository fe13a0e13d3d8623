//! A loaded workflow: checked once, with one actor per node for all its runs.

mod builder;
mod extras;
mod loader;
mod overrides;

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::builder::WorkflowBuilder;
pub(crate) use self::extras::unprepared;
pub use self::loader::Loader;
use self::overrides::Overrides;
use super::error::{Error, LoadError};
use super::ids;
use super::node::{Blueprint, Extras, Host, Need, NoMessage};
use super::run::{Names, Program};
use super::runtime::Shared;
use super::script::Playback;
use crate::expr::{EnvRef, Template};
use crate::llm::KEY_VARIABLES;
use crate::message::Payload;
use crate::store::Definition;
use crate::suggest::did_you_mean;
use crate::workflow::{Document, diagram};

/// A workflow's actors, in the order of its nodes.
pub(crate) type Hosts = Arc<[Arc<Host>]>;

/// A workflow without mistakes. It is cheap to clone, and clones share their actors.
#[derive(Clone)]
pub struct Workflow(Arc<Loaded>);

struct Loaded {
    names: Arc<Names>,
    description: Option<String>,
    document: Arc<Document>,
    overrides: Overrides,
    /// By node, the keys and custom nodes that were given in Rust. No store can keep them.
    extras: HashMap<String, Extras>,
    nodes: Vec<Arc<Blueprint>>,
    program: Program,
    queue_by: Option<Template>,
    ignores_decisions: bool,
    was_prepared: AtomicBool,
    definition: OnceLock<Arc<Definition>>,
    outside: OnceLock<BTreeSet<EnvRef>>,
    hosts: Mutex<Vec<(Weak<Shared>, Hosts)>>,
}

/// A workflow as its runs store it, so that they outlive edits to its file.
#[derive(Serialize, Deserialize)]
struct Stored {
    file: String,
    names: Names,
    overrides: Overrides,
    /// Only with extras. It tells apart workflows that read alike but hold different ones.
    salt: Option<u64>,
    /// As JSON text, which keeps the deepest document within the parser's limit.
    document: String,
}

/// One node of a [`Workflow`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct NodeInfo {
    /// Its `nodeId`.
    pub node_id: String,
    /// Its `type`.
    #[serde(rename = "type")]
    pub node_type: String,
    /// Whether it calls a model.
    pub calls_model: bool,
    /// Whether it has `prices`.
    pub has_prices: bool,
    /// Whether it may void text that it has streamed, by `retries`, `engine.retry` or `outputSchema`.
    pub may_retry: bool,
}

impl Workflow {
    /// Loads a JSON or YAML file that uses only the built-in node types. [`Loader`] does the rest.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, LoadError> {
        Loader::new().file(path)
    }

    /// The same, from text. `name` stands for the file in errors, and is the default id.
    pub fn parse(name: &str, text: &str) -> Result<Self, LoadError> {
        Loader::new().text(name, text)
    }

    /// Puts a workflow together in Rust.
    pub fn builder(id: impl Into<String>) -> WorkflowBuilder {
        WorkflowBuilder::new(id.into())
    }

    /// Its `workflowId`.
    pub fn id(&self) -> &str {
        &self.0.names.workflow
    }

    /// Its `description`.
    pub fn description(&self) -> Option<&str> {
        self.0.description.as_deref()
    }

    /// Whether it is a state machine, and not a graph.
    pub fn is_state_machine(&self) -> bool {
        matches!(self.0.program, Program::Machine(_))
    }

    /// Its nodes, each after those that feed it.
    ///
    /// A state machine has its states and patterns, of type `STATE` and with the id `state/NAME`,
    /// and then its actors.
    pub fn nodes(&self) -> Vec<NodeInfo> {
        let describe = |node: &Arc<Blueprint>| NodeInfo {
            node_id: node.id.to_string(),
            node_type: node.shape.kind.clone(),
            calls_model: node.priced.is_some(),
            has_prices: node.priced == Some(true),
            may_retry: node.policy.retry.is_some()
                || node.shape.config.contains_key("outputSchema")
                || node.shape.config.get("retries").is_some_and(|retries| retries != 0),
        };
        let state = |id: &str| NodeInfo {
            node_id: id.into(),
            node_type: "STATE".into(),
            calls_model: false,
            has_prices: false,
            may_retry: false,
        };
        let nodes = &self.0.nodes;
        match &self.0.program {
            Program::Graph(graph) => graph.order().iter().map(|&at| describe(&nodes[at])).collect(),
            Program::Machine(machine) => {
                machine.drawing.box_ids().map(state).chain(nodes.iter().map(describe)).collect()
            }
        }
    }

    /// Its edges, as source, port and target.
    ///
    /// A state machine has one from state to state for each step, so they can form cycles, and one
    /// from state to actor for each action, with the method as its port.
    pub fn edges(&self) -> Vec<(&str, &str, &str)> {
        let id = |place: usize| &*self.0.nodes[place].id;
        match &self.0.program {
            Program::Graph(graph) => {
                graph.edges().map(|(a, port, b)| (id(a), port, id(b))).collect()
            }
            Program::Machine(machine) => {
                let arrows = || machine.drawing.arrows();
                let actions = arrows().zip(&machine.steps).flat_map(|((state, ..), step)| {
                    step.actions.iter().map(move |act| (state, &*act.method, id(act.actor)))
                });
                arrows().chain(actions).collect()
            }
        }
    }

    /// A drawing of it, as Mermaid text.
    pub fn mermaid(&self) -> String {
        match &self.0.program {
            Program::Graph(graph) => {
                diagram::flowchart(graph, self.0.nodes.iter().map(|node| &node.shape))
            }
            Program::Machine(machine) => machine.drawing.mermaid(),
        }
    }

    pub(crate) fn names(&self) -> &Arc<Names> {
        &self.0.names
    }

    pub(crate) fn program(&self) -> &Program {
        &self.0.program
    }

    pub(crate) fn ignores_decisions(&self) -> bool {
        self.0.ignores_decisions
    }

    pub(crate) fn queue_key(&self, input: &Payload) -> Result<Option<String>, Error> {
        let Some(template) = &self.0.queue_by else { return Ok(None) };
        let scope = NoMessage::at_start(input);
        let key = template.render(&scope).map_err(|e| Error::Input(format!("queueBy: {e}")))?;
        Ok(Some(json!([self.0.names.conversations, key]).to_string()))
    }

    pub(crate) fn definition(&self) -> Arc<Definition> {
        let Loaded { names, document, overrides, definition, .. } = &*self.0;
        let write = || {
            let file = document.name().into();
            let document = Value::to_string(document.value());
            let names = Names::clone(names);
            let overrides = overrides.clone();
            let salt = self.has_extras().then(crate::random::u64);
            let text = json!(Stored { file, names, overrides, salt, document }).to_string();
            Arc::new(Definition { id: ids::of(&[&text]), text })
        };
        definition.get_or_init(write).clone()
    }

    /// The variables and secrets that it may read.
    pub(crate) fn outside(&self) -> &BTreeSet<EnvRef> {
        self.0.outside.get_or_init(|| {
            let mut names = KEY_VARIABLES.map(|name| EnvRef::Env(name.into())).into();
            EnvRef::collect(self.0.document.value(), &mut names);
            names
        })
    }

    pub(crate) fn reads_at_load(&self, name: &EnvRef) -> bool {
        self.0.nodes.iter().any(|node| node.read_at_load.contains(name))
    }

    /// Its actors on one runtime, which are started on first use.
    pub(crate) fn hosts(
        &self,
        shared: &Arc<Shared>,
        script: Option<&Playback>,
    ) -> Result<Hosts, Error> {
        let mut started = self.0.hosts.lock();
        if let Some((_, hosts)) = started.iter().find(|(on, _)| on.as_ptr() == Arc::as_ptr(shared))
        {
            return Ok(hosts.clone());
        }
        self.check_needs(shared, script.is_some_and(Playback::has_tools))?;
        let start = |node: &Arc<Blueprint>| {
            let unbuilt =
                || self.0.document.fault(&node.shape.place, "the node could not be built");
            Ok(Host::start(shared, node.clone(), node.build().ok_or_else(unbuilt)?))
        };
        let hosts: Hosts = self.0.nodes.iter().map(start).collect::<Result<_, LoadError>>()?;
        started.retain(|(on, _)| on.upgrade().is_some_and(|on| !on.closing.is_raised()));
        started.push((Arc::downgrade(shared), hosts.clone()));
        Ok(hosts)
    }

    fn check_needs(&self, shared: &Shared, tools_are_scripted: bool) -> Result<(), LoadError> {
        let routes = &shared.settings.input.routes;
        let functions = &shared.functions;
        let mut faults = Vec::new();
        for node in &self.0.nodes {
            for (place, need) in &node.needs {
                let lack = match need {
                    Need::Route(name) if !routes.contains_key(name) => {
                        let hint = did_you_mean(name, routes.keys().map(String::as_str));
                        format!("route '{name}' is not in input.routes{hint}")
                    }
                    Need::Function(name)
                        if !functions.contains_key(name) && !tools_are_scripted =>
                    {
                        let hint = did_you_mean(name, functions.keys().map(String::as_str));
                        format!("function '{name}' is not registered on the runtime{hint}")
                    }
                    _ => continue,
                };
                faults.push(self.0.document.fault(place, format!("node '{}': {lack}", node.id)));
            }
        }
        LoadError::check(faults)
    }
}

impl fmt::Debug for Workflow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Workflow").field(&self.id()).finish()
    }
}
