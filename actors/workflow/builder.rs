//! Putting a workflow together in Rust.

use schemars::JsonSchema;
use serde_json::{Value, json};

use super::loader::{Loader, Origin};
use super::{Schedule, Workflow};
use crate::actors::effects::schema_of;
use crate::actors::error::LoadError;
use crate::actors::host::{NodeSpec, Template};
use crate::workflow::{Document, Fault};

/// Builds a [`Workflow`]. Without edges, the nodes form a chain.
#[derive(Clone, Debug)]
pub struct WorkflowBuilder {
    id: String,
    nodes: Vec<(String, NodeSpec)>,
    edges: Vec<Value>,
    input_schema: Option<Value>,
    description: Option<String>,
    queue_by: Option<Template>,
    schedule: Option<Schedule>,
}

impl WorkflowBuilder {
    pub(super) fn new(id: String) -> Self {
        Self {
            id,
            nodes: Vec::new(),
            edges: Vec::new(),
            input_schema: None,
            description: None,
            queue_by: None,
            schedule: None,
        }
    }

    /// Adds a node: a typed builder, a [`NodeSpec`] or an application's own.
    pub fn node(mut self, id: &str, node: impl Into<NodeSpec>) -> Self {
        self.nodes.push((id.into(), node.into()));
        self
    }

    /// Sends what leaves `source` on its usual port to `target`.
    pub fn edge(mut self, source: &str, target: &str) -> Self {
        self.edges.push(json!({ "source": source, "target": target }));
        self
    }

    /// Sends what leaves `source` on `port` to `target`.
    pub fn edge_from(mut self, source: &str, port: &str, target: &str) -> Self {
        self.edges.push(json!({ "source": source, "sourcePort": port, "target": target }));
        self
    }

    /// What it does, for a model that has it as a sub-agent.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.description = Some(description.into());
        self
    }

    /// Refuses to start a run whose input does not fit this JSON Schema of an object.
    pub fn input_schema(mut self, schema: Value) -> Self {
        self.input_schema = Some(schema);
        self
    }

    /// As [`WorkflowBuilder::input_schema`], with the schema of `T`.
    pub fn input<T: JsonSchema>(self) -> Self {
        self.input_schema(schema_of::<T>())
    }

    /// Makes runs for which `key`, such as `${payload.user}`, is the same go one at a time.
    pub fn queue_by(mut self, key: impl Into<Template>) -> Self {
        self.queue_by = Some(key.into());
        self
    }

    /// Says when it runs by itself, once it is given to [`Runtime::schedule`](crate::Runtime::schedule).
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        self.schedule = Some(schedule);
        self
    }

    /// Checks the workflow.
    ///
    /// # Errors
    ///
    /// If a node or an edge has a mistake. The error lists them all.
    pub fn build(self) -> Result<Workflow, LoadError> {
        self.build_with(&Loader::new())
    }

    /// The same, with the node types and limits of `loader`.
    ///
    /// # Errors
    ///
    /// As [`WorkflowBuilder::build`].
    pub fn build_with(self, loader: &Loader) -> Result<Workflow, LoadError> {
        let mut origin = Origin::default();
        let mut nodes = Vec::new();
        let mut faults = Vec::new();
        for (id, NodeSpec { kind, config, in_memory, mistakes }) in self.nodes {
            faults.extend(mistakes.iter().map(|mistake| Fault {
                file: String::new(),
                line: 0,
                message: format!("node '{id}': {mistake}"),
            }));
            nodes.push(json!({ "nodeId": id, "type": kind, "config": config }));
            origin.in_memory.insert(id, in_memory);
        }
        LoadError::check(faults)?;
        let mut document = json!({ "workflowId": self.id, "nodes": nodes });
        if !self.edges.is_empty() {
            document["edges"] = self.edges.into();
        }
        if let Some(schema) = self.input_schema {
            document["inputSchema"] = schema;
        }
        if let Some(description) = self.description {
            document["description"] = description.into();
        }
        if let Some(key) = self.queue_by {
            document["queueBy"] = key.into_written();
        }
        if let Some(schedule) = self.schedule {
            document["schedule"] = schedule.0;
        }
        loader.one(Document::from_value("", document), origin)
    }
}
