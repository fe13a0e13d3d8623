//! Wires nodes and edges into a graph, reporting every rule that they break.

use std::collections::{HashMap, HashSet};

use super::{
    DEFAULT_PORT, ERROR_PORT, FAILURE_PORT, Graph, NodeFacts, NodeRole, SUCCESS_PORT, Vertex,
};
use crate::suggest::did_you_mean;
use crate::workflow::{Document, EdgeShape, Fault, NodeShape, Place};

/// After this many faults, no more "did you mean" hints are made, since each compares a name with
/// every id.
const MAX_SUGGESTIONS: usize = 50;

/// Builds the graph. `facts[i]` describes `nodes[i]`; it is `None` when that node's options were
/// faulty, and the checks that depend on it are then left out.
pub(crate) fn check_graph(
    document: &Document,
    nodes: &[NodeShape],
    edges: &[EdgeShape],
    facts: &[Option<NodeFacts>],
    faults: &mut Vec<Fault>,
) -> Graph {
    let mut checker = Checker { document, nodes, facts, faults, ids: HashMap::new() };
    let faults_before = checker.faults.len();
    checker.index_ids();
    let mut graph = Graph::sorted(checker.wire(edges));
    checker.check_cycles(&graph);
    let is_whole = checker.faults.len() == faults_before;
    checker.check_needed_ports(&graph);
    checker.check_reads(&graph, is_whole);
    graph.find_aggregates(|node| checker.role(node));
    graph
}

struct Checker<'a> {
    document: &'a Document,
    nodes: &'a [NodeShape],
    facts: &'a [Option<NodeFacts>],
    faults: &'a mut Vec<Fault>,
    /// `None` for an id that several nodes have.
    ids: HashMap<&'a str, Option<usize>>,
}

impl<'a> Checker<'a> {
    fn fault(&mut self, place: &Place, message: String) {
        self.faults.push(self.document.fault(place, message));
    }

    fn edge_fault(&mut self, edge: &EdgeShape, place: &Place, problem: &str) {
        self.fault(place, format!("Edge {} -> {} {problem}", edge.source, edge.target));
    }

    fn facts(&self, node: usize) -> Option<&'a NodeFacts> {
        self.facts.get(node)?.as_ref()
    }

    fn role(&self, node: usize) -> Option<NodeRole> {
        self.facts(node).map(|facts| facts.role)
    }

    fn suggest_id(&self, id: &str) -> String {
        if self.faults.len() >= MAX_SUGGESTIONS {
            return String::new();
        }
        did_you_mean(id, self.nodes.iter().map(|node| node.id.as_str()))
    }

    fn index_ids(&mut self) {
        for (index, node) in self.nodes.iter().enumerate() {
            if self.ids.insert(&node.id, Some(index)).is_some() {
                self.ids.insert(&node.id, None);
                self.fault(&node.place.key("nodeId"), format!("Duplicate node id '{}'", node.id));
            }
        }
    }

    fn wire(&mut self, edges: &[EdgeShape]) -> Vec<Vertex> {
        let mut vertices = vec![Vertex::default(); self.nodes.len()];
        let mut written = HashSet::new();
        let mut routed = HashSet::new();
        for edge in edges {
            let source = self.end(edge, "source", &edge.source);
            let target = self.end(edge, "target", &edge.target);
            let (Some(source), Some(target)) = (source, target) else { continue };
            if !written.insert((source, target, edge.port.as_deref())) {
                self.edge_fault(edge, &edge.place, "is defined more than once");
                continue;
            }
            vertices[source].children.push(target);
            vertices[target].parents.push(source);
            if self.role(target) == Some(NodeRole::Trigger) {
                let message = format!("Trigger node {} cannot have incoming edges", edge.target);
                self.fault(&edge.place, message);
            }
            for port in self.ports(edge, source) {
                if routed.insert((source, port, target)) {
                    vertices[source].route(port, target);
                }
            }
        }
        vertices
    }

    fn end(&mut self, edge: &EdgeShape, key: &str, id: &str) -> Option<usize> {
        let Some(&node) = self.ids.get(id) else {
            let problem = format!("references an unknown node '{id}'{}", self.suggest_id(id));
            self.edge_fault(edge, &edge.place.key(key), &problem);
            return None;
        };
        node
    }

    /// The ports of `source` that `edge` carries.
    fn ports(&mut self, edge: &EdgeShape, source: usize) -> Vec<&'a str> {
        let Some(facts) = self.facts(source) else { return Vec::new() };
        if facts.role == NodeRole::Terminal {
            let message = format!("Terminal node {} cannot have outgoing edges", edge.source);
            self.fault(&edge.place, message);
            return Vec::new();
        }
        let declared = || facts.ports.iter().map(String::as_str);
        let only = |name: &str| declared().find(|port| *port == name).map(|port| vec![port]);
        let all_but = |names: &[&str]| declared().filter(|port| !names.contains(port)).collect();
        match edge.port.as_deref() {
            // A chain leaves failures unwired, so that they still fail the run.
            None if edge.chained => only(DEFAULT_PORT)
                .or_else(|| only(SUCCESS_PORT))
                .unwrap_or_else(|| all_but(&[ERROR_PORT, FAILURE_PORT])),
            None | Some("*") if facts.routes_by_status => {
                let problem = format!(
                    "must name one sourcePort ({}): its source has routeByStatus, and this edge \
                     would carry failures along with successes",
                    facts.ports.join(", ")
                );
                self.edge_fault(edge, &edge.place.key("sourcePort"), &problem);
                Vec::new()
            }
            None => only(DEFAULT_PORT).unwrap_or_else(|| all_but(&[ERROR_PORT])),
            Some("*") => all_but(&[ERROR_PORT]),
            Some(port) => only(port).unwrap_or_else(|| {
                self.unknown_port(edge, port, facts);
                Vec::new()
            }),
        }
    }

    fn unknown_port(&mut self, edge: &EdgeShape, port: &str, source: &NodeFacts) {
        let advice = match port {
            ERROR_PORT => "it needs engine.onError: ROUTE".to_owned(),
            _ => format!("it has {}", source.ports.join(", ")),
        };
        let problem = format!("uses output port '{port}' that the source does not have ({advice})");
        self.edge_fault(edge, &edge.place.key("sourcePort"), &problem);
    }

    fn check_cycles(&mut self, graph: &Graph) {
        let nodes = self.nodes;
        for cycle in graph.cycles() {
            let Some(&first) = cycle.first() else { continue };
            let ids: Vec<_> =
                cycle.iter().chain([&first]).map(|&at| nodes[at].id.as_str()).collect();
            let message = format!("Workflow DAG contains cycles: {}", ids.join(" -> "));
            self.fault(&nodes[first].place, message);
        }
    }

    /// Checks that the ports which need an edge have one. A node with no outgoing edges is exempt,
    /// since its output is a result of the run.
    fn check_needed_ports(&mut self, graph: &Graph) {
        for (index, node) in self.nodes.iter().enumerate() {
            let Some(facts) = self.facts(index).filter(|_| !graph.is_last(index)) else { continue };
            for port in &facts.ports_needing_edges {
                if graph.targets(index, port).is_empty() {
                    let message = format!("Node {} needs an edge from its port '{port}'", node.id);
                    self.fault(&node.place, message);
                }
            }
        }
    }

    /// Checks that each `nodes.ID` names an earlier node. The order is checked only if `is_whole`,
    /// which says that the ids and edges had no faults.
    fn check_reads(&mut self, graph: &Graph, is_whole: bool) {
        let reads = |node| self.facts(node).map_or(&[][..], |facts| &facts.reads_nodes);
        let paths: Vec<_> = (0..self.nodes.len()).map(reads).collect();
        let readers_after = graph.downstream(|node| !paths[node].is_empty());
        for (reader, node) in self.nodes.iter().enumerate() {
            let mut reported = HashSet::new();
            for path in paths[reader] {
                let named = id_candidates(path).find_map(|id| Some((id, *self.ids.get(id)?)));
                let (id, problem) = match named {
                    Some((id, Some(read))) if is_whole && !readers_after[read].contains(reader) => {
                        (id, "is not an earlier node".to_owned())
                    }
                    Some(_) => continue,
                    None => {
                        let id = id_candidates(path).last().unwrap_or(path);
                        (id, format!("is not a node{}", self.suggest_id(id)))
                    }
                };
                if reported.insert(id) {
                    let message = format!("Node {} reads nodes.{id}, which {problem}", node.id);
                    self.fault(&node.config_place, message);
                }
            }
        }
    }
}

/// The ids that `path` may start with, longest first: an id may itself hold dots.
pub(in crate::workflow) fn id_candidates(path: &str) -> impl Iterator<Item = &str> {
    let shorter = path.rmatch_indices(['.', '[']).filter_map(|(end, _)| path.get(..end));
    [path].into_iter().chain(shorter)
}

impl Vertex {
    fn route(&mut self, port: &str, target: usize) {
        match self.routes.iter_mut().find(|(name, _)| name == port) {
            Some((_, targets)) => targets.push(target),
            None => self.routes.push((port.to_owned(), vec![target])),
        }
    }
}
