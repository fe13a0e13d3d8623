//! The shape of a workflow file, before node types are known.

mod fields;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use serde_json::{Map, Value};

pub(super) use self::fields::{Fields, Reader};
use super::schedule::ScheduleShape;
use super::{Document, Fault, Place};
use crate::policy::schema::Schema;
use crate::settings::Settings;

const BUNDLE_KEYS: &[&str] =
    &["workflows", "sessionId", "name", "description", "initiator", "projectPath", "tags"];
pub(super) const WORKFLOW_KEYS: &[&str] =
    &["workflowId", "name", "description", "inputSchema", "queueBy", "schedule", "groupColors"];
const GRAPH_KEYS: &[&str] = &["nodes", "edges"];
pub(super) const MACHINE_KEYS: &[&str] = &["states", "steps", "transitions"];
const NODE_KEYS: &[&str] = &["nodeId", "type", "config"];
const NODE_DISPLAY_KEYS: &[&str] = &["description", "group", "color"];
const EDGE_KEYS: &[&str] = &["source", "target", "sourcePort"];
pub(super) const UNSUPPORTED_KEYS: &[&str] = &["assignments", "supervisors", "admission"];

const OPTIONS_ADVICE: &str = "; a node's options go inside 'config'";
const EDGES_PER_NODE: usize = 4;

#[derive(Default)]
pub(crate) struct FileShape {
    /// A bundle's `sessionId`.
    pub(crate) bundle_id: Option<String>,
    pub(crate) workflows: Vec<WorkflowShape>,
}

pub(crate) struct WorkflowShape {
    pub(crate) id: String,
    /// Whether the file names the workflow or its bundle, so that its path does not identify it.
    pub(crate) id_given: bool,
    pub(crate) description: Option<String>,
    pub(crate) input_schema: Option<Schema>,
    pub(crate) queue_by: Option<(String, Place)>,
    pub(crate) schedule: Option<Box<ScheduleShape>>,
    pub(crate) nodes: Vec<NodeShape>,
    pub(crate) body: Body,
    pub(crate) place: Place,
}

pub(crate) enum Body {
    /// A graph, a chain or a single node.
    Graph(Vec<EdgeShape>),
    /// A state machine. Its own keys are neither read nor checked here.
    Machine,
}

#[derive(Clone)]
pub(crate) struct NodeShape {
    pub(crate) id: String,
    /// The node's type, in upper case.
    pub(crate) kind: String,
    pub(crate) config: Map<String, Value>,
    pub(crate) place: Place,
    pub(crate) config_place: Place,
}

#[derive(Clone)]
pub(crate) struct EdgeShape {
    pub(crate) source: String,
    pub(crate) target: String,
    pub(crate) port: Option<String>,
    /// Implied by the order of a chain, and not written.
    pub(crate) chained: bool,
    pub(crate) place: Place,
}

/// Reads as much of the file as makes sense, adding every mistake to `faults`.
pub(crate) fn read_shape(
    document: &Document,
    default_id: &str,
    settings: &Settings,
    faults: &mut Vec<Fault>,
) -> FileShape {
    let mut reader = Reader { document, faults, max_nodes: settings.limits.nodes };
    match reader.map(document.value(), Place::default(), "a workflow file") {
        Some(file) if file.has_any(&["workflows"]) => reader.bundle(&file),
        Some(file) => {
            let workflows = reader.workflow(&file, default_id).into_iter().collect();
            FileShape { bundle_id: None, workflows }
        }
        None => FileShape::default(),
    }
}

impl Reader<'_> {
    fn bundle(&mut self, file: &Fields<'_>) -> FileShape {
        self.check_keys(file, &[BUNDLE_KEYS, UNSUPPORTED_KEYS], "");
        self.refuse(file, UNSUPPORTED_KEYS);
        let bundle_id = self.id(file, "sessionId");
        let place = file.place.key("workflows");
        let entries = file.get("workflows").and_then(Value::as_object);
        if entries.is_none_or(Map::is_empty) {
            self.fault(&place, "workflows must be a map of ids to workflows, with at least one");
        }
        let mut workflows = Vec::new();
        for (id, value) in entries.into_iter().flatten() {
            if let Some(mut workflow) = self.bundled(id, value, place.key(id)) {
                workflow.id_given |= bundle_id.is_some();
                workflows.push(workflow);
            }
        }
        FileShape { bundle_id, workflows }
    }

    fn bundled(&mut self, id: &str, value: &Value, place: Place) -> Option<WorkflowShape> {
        let fields = self.map(value, place, "a workflow")?;
        let workflow = self.workflow(&fields, id)?;
        if !workflow.id_given {
            self.check_id(id, &fields.place, "a workflow's id");
        } else if workflow.id != id {
            let message = format!("workflowId '{}' differs from its key '{id}'", workflow.id);
            self.fault(&fields.place.key("workflowId"), message);
        }
        Some(workflow)
    }

    fn workflow(&mut self, fields: &Fields<'_>, default_id: &str) -> Option<WorkflowShape> {
        let id = self.id(fields, "workflowId");
        let description = self.text(fields, "description");
        let input_schema = self.input_schema(fields);
        let queue_by = self.text(fields, "queueBy").map(|key| (key, fields.place.key("queueBy")));
        let schedule = self.schedule(fields);
        self.refuse(fields, UNSUPPORTED_KEYS);
        let (nodes, body) = self.contents(fields)?;
        Some(WorkflowShape {
            id_given: id.is_some(),
            id: id.unwrap_or_else(|| default_id.to_owned()),
            description,
            input_schema,
            queue_by,
            schedule,
            nodes,
            body,
            place: fields.place.clone(),
        })
    }

    fn input_schema(&mut self, workflow: &Fields<'_>) -> Option<Schema> {
        let written = workflow.get("inputSchema")?;
        let schema = self.map(written, workflow.place.key("inputSchema"), "inputSchema")?;
        let compiled = match schema.get("type") {
            Some(kind) if kind == "object" => Schema::compile(written),
            _ => Err("it needs type: object, as the schema of a tool's arguments does".into()),
        };
        compiled.map_err(|why| self.fault(&schema.place, format!("inputSchema: {why}"))).ok()
    }

    /// Tells the forms apart by their keys.
    fn contents(&mut self, fields: &Fields<'_>) -> Option<(Vec<NodeShape>, Body)> {
        if fields.has_any(MACHINE_KEYS) {
            self.check_size(fields)?;
            Some((self.nodes(fields), Body::Machine))
        } else if fields.has_any(GRAPH_KEYS) {
            self.check_keys(fields, &[WORKFLOW_KEYS, GRAPH_KEYS, UNSUPPORTED_KEYS], "");
            self.check_size(fields)?;
            self.graph(fields)
        } else if fields.has_any(NODE_KEYS) {
            let known = [NODE_KEYS, NODE_DISPLAY_KEYS, WORKFLOW_KEYS, UNSUPPORTED_KEYS];
            self.check_keys(fields, &known, OPTIONS_ADVICE);
            let id = self.id(fields, "nodeId");
            Some((vec![self.node(fields, id)?], Body::Graph(Vec::new())))
        } else if fields.has_any(&["expect"]) {
            self.fault(&fields.place, "this is a test, not a workflow; `callboard test` runs it");
            None
        } else if fields.has_any(&["replies"]) {
            self.fault(&fields.place, "this is a script, not a workflow; it goes after --script");
            None
        } else {
            let known =
                [BUNDLE_KEYS, WORKFLOW_KEYS, GRAPH_KEYS, MACHINE_KEYS, NODE_KEYS, UNSUPPORTED_KEYS];
            self.fault(&fields.place, "expected 'nodes', 'type', 'states', 'steps' or 'workflows'");
            self.check_keys(fields, &known, "");
            None
        }
    }

    fn check_size(&mut self, fields: &Fields<'_>) -> Option<()> {
        let nodes = self.max_nodes;
        let edges = self.max_nodes.saturating_mul(EDGES_PER_NODE);
        let count = |key| fields.get(key).and_then(Value::as_array).map_or(0, Vec::len);
        for (key, limit) in [("nodes", nodes), ("edges", edges)] {
            if count(key) > limit {
                let message = format!(
                    "Workflow is too large: at most {nodes} nodes and {edges} edges (limits.nodes)"
                );
                self.fault(&fields.place.key(key), message);
                return None;
            }
        }
        Some(())
    }

    fn graph(&mut self, fields: &Fields<'_>) -> Option<(Vec<NodeShape>, Body)> {
        if fields.map.get("nodes").is_none_or(|nodes| nodes.as_array().is_some_and(Vec::is_empty)) {
            self.fault(&fields.place.key("nodes"), "nodes must list at least one node");
            return None;
        }
        let nodes = self.nodes(fields);
        let edges =
            if fields.has_any(&["edges"]) { self.edges(fields, &nodes) } else { chain(&nodes) };
        Some((nodes, Body::Graph(edges)))
    }

    fn nodes(&mut self, workflow: &Fields<'_>) -> Vec<NodeShape> {
        let place = workflow.place.key("nodes");
        let items = self.list(workflow, "nodes").iter().enumerate();
        items.filter_map(|(index, item)| self.listed_node(item, place.index(index))).collect()
    }

    fn listed_node(&mut self, value: &Value, place: Place) -> Option<NodeShape> {
        let fields = self.map(value, place, "a node")?;
        self.check_keys(&fields, &[NODE_KEYS, NODE_DISPLAY_KEYS], OPTIONS_ADVICE);
        let id = self.required(&fields, "nodeId");
        if let Some(id) = &id {
            self.check_id(id, &fields.place.key("nodeId"), "nodeId");
        }
        let has_id = id.is_some();
        self.node(&fields, id).filter(|_| has_id)
    }

    /// Without an `id`, the node is named after its type.
    fn node(&mut self, fields: &Fields<'_>, id: Option<String>) -> Option<NodeShape> {
        let kind = self.required(fields, "type");
        let config_place = fields.place.key("config");
        let config = match fields.get("config") {
            Some(config) => self.map(config, config_place.clone(), "config")?.map.clone(),
            None => Map::new(),
        };
        let kind = kind?.trim().to_ascii_uppercase();
        let id = id.unwrap_or_else(|| kind.to_ascii_lowercase());
        Some(NodeShape { id, kind, config, place: fields.place.clone(), config_place })
    }

    /// Leaves out the edges of nodes that could not be read, whose mistakes are already reported.
    fn edges(&mut self, workflow: &Fields<'_>, nodes: &[NodeShape]) -> Vec<EdgeShape> {
        let written = workflow.get("nodes").and_then(Value::as_array).into_iter().flatten();
        let mut unread: HashSet<_> = written
            .filter_map(|node| node.get("nodeId"))
            .map(|id| id.as_str().map_or_else(|| id.to_string(), str::to_owned))
            .collect();
        for node in nodes {
            unread.remove(&node.id);
        }
        let place = workflow.place.key("edges");
        let items = self.list(workflow, "edges").iter().enumerate();
        items
            .filter_map(|(index, item)| self.edge(item, place.index(index)))
            .filter(|edge| !unread.contains(&edge.source) && !unread.contains(&edge.target))
            .collect()
    }

    fn edge(&mut self, value: &Value, place: Place) -> Option<EdgeShape> {
        let fields = self.map(value, place, "an edge")?;
        self.check_keys(&fields, &[EDGE_KEYS], "");
        let source = self.required(&fields, "source");
        let target = self.required(&fields, "target");
        let port = self.text(&fields, "sourcePort").filter(|port| !port.is_empty());
        Some(EdgeShape {
            source: source?,
            target: target?,
            port,
            chained: false,
            place: fields.place,
        })
    }
}

fn chain(nodes: &[NodeShape]) -> Vec<EdgeShape> {
    let link = |(source, target): (&NodeShape, &NodeShape)| EdgeShape {
        source: source.id.clone(),
        target: target.id.clone(),
        port: None,
        chained: true,
        place: target.place.clone(),
    };
    nodes.iter().zip(nodes.iter().skip(1)).map(link).collect()
}
