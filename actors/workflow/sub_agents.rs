//! Workflows that an agent calls: loading them with their parent, and running them.

use std::any::Any;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::Value;

use super::Workflow;
use super::loader::{Loader, Origin};
use crate::actors::effects::{ChildRun, RunScope, WorkflowNames};
use crate::actors::host::{Blueprint, Name, SubAgent, SubAgents, Workers, named};
use crate::actors::nodes::{AGENT_TYPE, AGENTS, Agent};
use crate::actors::run::execute_child;
use crate::failure::Failure;
use crate::report::RunResult;
use crate::workflow::{Document, Fault, NodeShape};

/// How many levels of sub-agents a workflow may have below it.
const DEEPEST: usize = 4;

/// A workflow that is being loaded: its file, if it has one, and its id.
pub(super) type Ancestor = (Option<String>, String);

/// Loads the sub-agents of one workflow's nodes.
pub(super) struct SubAgentLoader<'a> {
    pub loader: &'a Loader,
    pub document: &'a Document,
    pub origin: &'a Origin,
    pub workflow_id: &'a str,
    /// How many more nodes `limits.nodes` allows. `None` after a mistake in a sub-agent's file, which
    /// would otherwise be read again on every way that leads to it.
    pub room: Option<usize>,
}

impl SubAgentLoader<'_> {
    pub(super) fn load(&mut self, node: &NodeShape, faults: &mut Vec<Fault>) -> SubAgents {
        let entries = node.config.get(AGENTS).filter(|_| node.kind == AGENT_TYPE);
        let entries = entries.and_then(Value::as_object).into_iter().flatten();
        let mut sub_agents = SubAgents::new();
        for (name, entry) in entries.filter(|(_, entry)| entry.is_object()) {
            let Some(room) = self.room else { break };
            match self.load_one(node, name, entry, room, faults) {
                Ok(workflow) => {
                    self.room = room.checked_sub(workflow.node_count());
                    sub_agents.insert(name.clone(), Arc::new(workflow));
                }
                Err(why) => {
                    self.room = None;
                    let place = node.config_place.key(AGENTS).key(name);
                    let why = format!("node '{}': sub-agent '{name}': {why}", node.id);
                    faults.push(self.document.fault(&place, why));
                }
            }
        }
        sub_agents
    }

    /// The mistakes inside the sub-agent's own file go to `faults`.
    fn load_one(
        &self,
        node: &NodeShape,
        name: &str,
        entry: &Value,
        room: usize,
        faults: &mut Vec<Fault>,
    ) -> Result<Workflow, String> {
        let Self { loader, origin, .. } = self;
        if name.is_empty() || name.contains('/') {
            return Err("its name must not be empty or have a slash".into());
        }
        let own = (origin.path.clone(), self.workflow_id.to_owned());
        let is_a_cycle = origin.ancestors.contains(&own);
        let ancestors = Vec::from_iter(origin.ancestors.iter().cloned().chain([own]));
        if is_a_cycle {
            let ids = Vec::from_iter(ancestors.iter().map(|(_, id)| id.as_str()));
            return Err(format!("the workflows call each other in a cycle: {}", ids.join(" → ")));
        }
        let given = origin.in_memory.get(&node.id).and_then(|its| its.sub_agents.get(name));
        let given = given.and_then(Workflow::from_sub_agent);
        if ancestors.len() + given.map_or(0, Workflow::depth) > DEEPEST {
            return Err(format!("sub-agents may be at most {DEEPEST} levels deep"));
        }

        let workflow = match given {
            Some(given) => given.clone(),
            None => {
                let file = entry["file"].as_str().ok_or("file is mandatory, and must be a path")?;
                let wanted = match &entry["workflow"] {
                    Value::Null => None,
                    id => Some(id.as_str().ok_or("workflow must be text")?),
                };
                let loader = loader.for_sub_agent(&format!("{}/{name}", node.id), wanted);
                loader.file_below(&origin.folder.join(file), ancestors).map_err(|error| {
                    faults.extend_from_slice(error.faults());
                    format!("{file} cannot be loaded")
                })?
            }
        };
        if workflow.node_count() > room {
            Err("with its nodes, the workflow exceeds limits.nodes".into())
        } else if workflow.0.queue_by.is_some() {
            Err("it has queueBy, which holds only for whole runs: put that on this workflow".into())
        } else if entry["description"].is_null() && workflow.description().is_none() {
            Err("it needs a description, here or in its workflow, to tell the model its use".into())
        } else {
            Ok(workflow)
        }
    }
}

impl Workflow {
    /// The sub-agents of its nodes, each with the node's id and the node's name for it.
    pub(super) fn sub_agents(&self) -> impl Iterator<Item = (&str, &str, &Self)> {
        self.0.nodes.iter().flat_map(|node| {
            node.sub_agents.iter().filter_map(move |(name, sub_agent)| {
                Some((&*node.id, name.as_str(), Self::from_sub_agent(sub_agent)?))
            })
        })
    }

    /// The workflow itself, and its sub-agents at every depth.
    pub(super) fn tree(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.sub_agents().flat_map(|(.., it)| it.tree())).collect()
    }

    /// The ids of its `AGENT` nodes and those of its sub-agents, as steps have them.
    pub(crate) fn agent_ids(&self) -> Vec<String> {
        let own = self.0.nodes.iter().filter(|node| node.shape.kind == AGENT_TYPE);
        let below = self.sub_agents().flat_map(|(node, name, sub_agent)| {
            sub_agent.agent_ids().into_iter().map(move |id| format!("{node}/{name}/{id}"))
        });
        own.map(|node| node.id.to_string()).chain(below).collect()
    }

    fn from_sub_agent(sub_agent: &Arc<dyn SubAgent>) -> Option<&Self> {
        (&**sub_agent as &dyn Any).downcast_ref()
    }

    fn depth(&self) -> usize {
        self.sub_agents().map(|(.., it)| it.depth() + 1).max().unwrap_or(0)
    }

    fn node_count(&self) -> usize {
        self.tree().iter().map(|it| it.0.nodes.len()).sum()
    }
}

impl SubAgent for Workflow {
    fn names(&self) -> &Arc<WorkflowNames> {
        &self.0.names
    }

    fn description(&self) -> Option<&str> {
        Self::description(self)
    }

    fn input_schema(&self) -> Option<&Value> {
        Self::input_schema(self)
    }

    fn blueprints(&self) -> &[Arc<Blueprint>] {
        &self.0.nodes
    }

    fn execute<'a>(
        &'a self,
        workers: &'a Arc<Workers>,
        run: &'a Arc<RunScope>,
        child: &'a Arc<ChildRun>,
    ) -> BoxFuture<'a, Result<Vec<RunResult>, Failure>> {
        Box::pin(async move {
            // Its actors were started with its parent's.
            let hosts = self.hosts(workers, None).map_err(Failure::fatal)?;
            execute_child(&*self.0, &hosts, workers, run, child).await
        })
    }
}

impl Agent {
    /// Offers `workflow` to the model as the tool `name`. Each call is a child run, inside the
    /// agent's budget.
    pub fn sub_agent(self, name: &str, description: impl Into<Name>, workflow: &Workflow) -> Self {
        self.with_sub_agent(name, named(description), Arc::new(workflow.clone()))
    }
}
