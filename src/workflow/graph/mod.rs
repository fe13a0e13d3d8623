//! The checked graph of a workflow. Nodes are numbered in file order.

mod check;
mod reach;
#[cfg(test)]
mod tests;

pub(crate) use check::check_graph;
pub(super) use check::id_candidates;

pub(crate) const DEFAULT_PORT: &str = "default";
pub(crate) const ERROR_PORT: &str = "error";
pub(crate) const FAILURE_PORT: &str = "failure";
pub(crate) const SUCCESS_PORT: &str = "success";

/// What the graph needs to know about a node, which follows from its type and options.
#[derive(Clone, Debug)]
pub(crate) struct NodeFacts {
    pub(crate) role: NodeRole,
    /// Its output ports, including `error` under `onError: ROUTE`.
    pub(crate) ports: Vec<String>,
    pub(crate) ports_needing_edges: Vec<String>,
    /// Whether it has `routeByStatus`, so that each of its edges must name a port.
    pub(crate) routes_by_status: bool,
    /// What follows `nodes.` in each of its placeholders and expressions.
    pub(crate) reads_nodes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NodeRole {
    Trigger,
    Processor,
    Terminal,
    Splitter,
    Aggregate,
}

/// Where messages go. It is complete only if checking it found no fault.
#[derive(Debug)]
pub(crate) struct Graph {
    vertices: Vec<Vertex>,
    entries: Vec<usize>,
    order: Vec<usize>,
}

#[derive(Clone, Debug, Default)]
struct Vertex {
    /// The wired ports, each with its targets.
    routes: Vec<(String, Vec<usize>)>,
    parents: Vec<usize>,
    children: Vec<usize>,
    aggregates_after: Vec<usize>,
    closers: Vec<usize>,
}

impl Graph {
    /// The nodes without an incoming edge, which get the run's input.
    pub(crate) fn entries(&self) -> &[usize] {
        &self.entries
    }

    /// The nodes that get what leaves `node` on `port`, each once, in the order of their edges.
    pub(crate) fn targets(&self, node: usize, port: &str) -> &[usize] {
        let route = self.vertices[node].routes.iter().find(|(name, _)| name == port);
        route.map_or(&[], |(_, targets)| targets)
    }

    /// Whether `node` has no outgoing edge.
    pub(crate) fn is_last(&self, node: usize) -> bool {
        self.vertices[node].children.is_empty()
    }

    /// Every node after all of its parents, with ties in file order.
    pub(crate) fn order(&self) -> &[usize] {
        &self.order
    }

    /// Every source, port and target, with `*` and omitted ports spelled out.
    pub(crate) fn edges(&self) -> impl Iterator<Item = (usize, &str, usize)> {
        self.vertices.iter().enumerate().flat_map(|(source, vertex)| {
            vertex.routes.iter().flat_map(move |(port, targets)| {
                targets.iter().map(move |&target| (source, port.as_str(), target))
            })
        })
    }

    /// Every aggregate strictly downstream of `node`, in file order.
    pub(crate) fn aggregates_after(&self, node: usize) -> &[usize] {
        &self.vertices[node].aggregates_after
    }

    /// The aggregates that gather the items of `splitter`: those reached from its `default` port
    /// with as many splitters as aggregates in between.
    pub(crate) fn closers_of(&self, splitter: usize) -> &[usize] {
        &self.vertices[splitter].closers
    }
}
