//! A loaded workflow: checked once, with one actor per node for all its runs.

mod attachments;
mod budgets;
mod builder;
mod called_nodes;
mod catalog;
mod hosts;
mod in_memory_parts;
mod loader;
mod overrides;
mod replay;
mod schedule;
mod servers;
mod stored;
mod sub_agents;
mod variables;

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

pub use self::builder::WorkflowBuilder;
pub use self::called_nodes::Callable;
pub(crate) use self::catalog::Catalog;
pub use self::loader::Loader;
pub(crate) use self::overrides::Overrides;
pub use self::schedule::Schedule;
use self::servers::ServerFile;
use self::stored::Stored;
use super::effects::{MessagePath, WorkflowNames};
use super::error::{Error, LoadError};
use super::host::{Blueprint, InMemoryParts, StartScope, Workers};
use super::machine;
use super::nodes::may_ask_again;
use super::run::{Execution, Hosts, Program, Results, Stopped, walk_graph};
use crate::expr::{EnvRef, Environment, Root, Template};
use crate::message::Payload;
use crate::policy::schema::Schema;
use crate::store::{ConversationId, Definition, session_in};
use crate::workflow::machine::Machine;
use crate::workflow::schedule::ScheduleShape;
use crate::workflow::{Document, Graph, diagram};

/// A workflow without mistakes. It is cheap to clone, and clones share their actors.
#[derive(Clone)]
pub struct Workflow(Arc<Loaded>);

struct Loaded {
    names: Arc<WorkflowNames>,
    description: Option<String>,
    document: Arc<Document>,
    overrides: Overrides,
    /// By node, the keys and custom nodes that were given in Rust. No store can keep them.
    in_memory: HashMap<String, InMemoryParts>,
    /// By node.
    server_files: BTreeMap<String, ServerFile>,
    /// By node, the option `attach` with files in place of its paths.
    attached: BTreeMap<String, Value>,
    nodes: Vec<Arc<Blueprint>>,
    structure: Structure,
    input_schema: Option<Schema>,
    queue_by: Option<Template>,
    schedule: Option<Box<ScheduleShape>>,
    was_prepared: AtomicBool,
    definition: OnceLock<Arc<Definition>>,
    env_refs: OnceLock<BTreeSet<EnvRef>>,
    /// Those of `env_refs` that are in no address or credential.
    ordinary_variables: OnceLock<Vec<EnvRef>>,
    /// Its actors on each runtime that has run it.
    hosts: Mutex<Vec<(Weak<Workers>, Hosts)>>,
}

enum Structure {
    Graph(Graph),
    Machine(Box<Machine>),
}

impl Program for Loaded {
    fn names(&self) -> &Arc<WorkflowNames> {
        &self.names
    }

    fn execute<'a>(
        &'a self,
        execution: &'a Execution<'a>,
        results: &'a mut Results,
    ) -> BoxFuture<'a, Result<(), Stopped>> {
        match &self.structure {
            Structure::Graph(graph) => Box::pin(walk_graph(graph, execution, results)),
            Structure::Machine(machine) => Box::pin(async {
                results.push(MessagePath::default(), machine::walk(machine, execution).await?);
                Ok(())
            }),
        }
    }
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
    /// Whether it has `prices`, or the table has its model. A model that a placeholder names counts
    /// as priced here, and is checked when it is called.
    pub has_prices: bool,
    /// Whether it may void text that it has streamed, by a retry, a correction or a fallback.
    pub may_retry: bool,
}

impl Workflow {
    /// Loads a JSON or YAML file that uses only the built-in node types. [`Loader`] does the rest.
    ///
    /// # Errors
    ///
    /// If the file cannot be read or has mistakes. The error lists them all, with their lines.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, LoadError> {
        Loader::new().file(path)
    }

    /// The same, from text. `name` stands for the file in errors, and is the default id.
    ///
    /// # Errors
    ///
    /// If the text has mistakes. The error lists them all, with their lines.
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

    /// Its `inputSchema`, which the input of each run must fit.
    pub fn input_schema(&self) -> Option<&Value> {
        self.0.input_schema.as_ref().map(Schema::source)
    }

    /// Whether `other` and its sub-agents say the same as this one, and were loaded with the same
    /// attached files and [models](Loader::model). The file's name, its layout and its comments do
    /// not count.
    pub fn has_same_text(&self, other: &Self) -> bool {
        let (own, others) = (self.tree(), other.tree());
        own.len() == others.len()
            && own.iter().zip(others).all(|(Self(own), Self(other))| {
                own.document.value() == other.document.value()
                    && own.attached == other.attached
                    && own.overrides.has_same_models(&other.overrides)
            })
    }

    /// Whether it is a state machine, and not a graph.
    pub fn is_state_machine(&self) -> bool {
        matches!(self.0.structure, Structure::Machine(_))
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
            may_retry: node.policy.retry.is_some() || may_ask_again(&node.shape),
        };
        let state = |id: &str| NodeInfo {
            node_id: id.into(),
            node_type: "STATE".into(),
            calls_model: false,
            has_prices: false,
            may_retry: false,
        };
        let nodes = &self.0.nodes;
        match &self.0.structure {
            Structure::Graph(graph) => {
                graph.order().iter().map(|&at| describe(&nodes[at])).collect()
            }
            Structure::Machine(machine) => {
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
        match &self.0.structure {
            Structure::Graph(graph) => {
                graph.edges().map(|(a, port, b)| (id(a), port, id(b))).collect()
            }
            Structure::Machine(machine) => {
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
        match &self.0.structure {
            Structure::Graph(graph) => {
                diagram::flowchart(graph, self.0.nodes.iter().map(|node| &node.shape))
            }
            Structure::Machine(machine) => machine.drawing.mermaid(),
        }
    }

    pub(crate) fn program(&self) -> Arc<dyn Program> {
        self.0.clone()
    }

    /// The reverse of [`Workflow::program`].
    pub(crate) fn from_program(program: Arc<dyn Program>) -> Option<Self> {
        (program as Arc<dyn Any + Send + Sync>).downcast().ok().map(Self)
    }

    pub(crate) fn check_input(&self, input: &Payload) -> Result<(), Error> {
        let Some(schema) = &self.0.input_schema else { return Ok(()) };
        let misfit = |why| Error::Input(format!("the input does not fit inputSchema: {why}"));
        schema.check(&input.scratch_copy()).map_err(misfit)
    }

    /// Names the `queueBy` queue that a run with this input and caller joins, if the workflow has queues.
    ///
    /// # Errors
    ///
    /// [`Error::Input`] if the input lacks what `queueBy` reads.
    pub fn queue_key(&self, input: &Payload, caller: &str) -> Result<Option<String>, Error> {
        let Some(template) = &self.0.queue_by else { return Ok(None) };
        let scope = StartScope::new(input, Environment::LIVE);
        let key = template.render(&scope).map_err(|e| Error::Input(format!("queueBy: {e}")))?;
        Ok(Some(format!("{}{caller}", json!([self.0.names.conversations, key]))))
    }

    /// The conversations that `input` names. A run belongs to them before it has loaded them, so that
    /// forgetting one also finds the runs that are queued for it.
    pub(crate) fn conversations(&self, input: &Payload, caller: &str) -> Vec<ConversationId> {
        let conversation = |session| self.0.names.conversation(session, caller);
        // A workflow with no memory still has a customer's words in its runs, which `forget` must find.
        if self.0.nodes.iter().all(|node| node.session_ids.is_empty()) {
            return Vec::from_iter(session_in(input).map(conversation));
        }
        let scope = StartScope::new(input, Environment::LIVE);
        let templates = self.0.nodes.iter().flat_map(|node| &node.session_ids);
        let templates =
            templates.filter(|it| it.reads_only(&[Root::Payload, Root::Start, Root::Env]));
        let sessions: BTreeSet<_> = templates.filter_map(|it| it.render(&scope).ok()).collect();
        sessions.into_iter().map(|session| conversation(session.into())).collect()
    }
}

impl fmt::Debug for Workflow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Workflow").field(&self.id()).finish()
    }
}
