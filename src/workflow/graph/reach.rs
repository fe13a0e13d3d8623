//! Topological order, cycles and reachability. Nothing here recurses, so a deep graph cannot
//! overflow the stack.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{DEFAULT_PORT, Graph, NodeRole, Vertex};

/// A set of node numbers, one bit each.
#[derive(Clone, Default)]
pub(super) struct NodeSet(Vec<u64>);

impl NodeSet {
    pub(super) fn contains(&self, node: usize) -> bool {
        self.0.get(node / 64).is_some_and(|word| word >> (node % 64) & 1 == 1)
    }

    fn insert(&mut self, node: usize) {
        self.0.resize(self.0.len().max(node / 64 + 1), 0);
        self.0[node / 64] |= 1 << (node % 64);
    }

    fn add(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(word, more)| *word |= more);
    }

    fn members(&self) -> Vec<usize> {
        (0..self.0.len() * 64).filter(|&node| self.contains(node)).collect()
    }
}

impl Graph {
    /// Sorts the vertices. Those in or behind a cycle are missing from the order.
    pub(super) fn sorted(vertices: Vec<Vertex>) -> Self {
        let mut waiting: Vec<_> = vertices.iter().map(|vertex| vertex.parents.len()).collect();
        let entries: Vec<_> = (0..vertices.len()).filter(|&node| waiting[node] == 0).collect();
        let mut ready: BinaryHeap<_> = entries.iter().copied().map(Reverse).collect();
        let mut order = Vec::with_capacity(vertices.len());
        while let Some(Reverse(node)) = ready.pop() {
            order.push(node);
            for &child in &vertices[node].children {
                waiting[child] -= 1;
                if waiting[child] == 0 {
                    ready.push(Reverse(child));
                }
            }
        }
        Self { vertices, entries, order }
    }

    /// Cycles that share no node, each from its first node in the file. Empty only if there is none.
    pub(super) fn cycles(&self) -> Vec<Vec<usize>> {
        let mut sorted = NodeSet::default();
        self.order.iter().for_each(|&node| sorted.insert(node));
        let mut seen = sorted.clone();
        let mut cycles = Vec::new();
        for start in 0..self.vertices.len() {
            // An unsorted node always has an unsorted parent, so following parents must reach a
            // node that was seen before.
            let mut path = Vec::new();
            let mut next = Some(start);
            while let Some(node) = next.filter(|&node| !seen.contains(node)) {
                seen.insert(node);
                path.push(node);
                next = self.vertices[node].parents.iter().copied().find(|&up| !sorted.contains(up));
            }
            if let Some(again) = path.iter().position(|&node| Some(node) == next) {
                let mut cycle = path.split_off(again);
                cycle.reverse();
                let first = (0..cycle.len()).min_by_key(|&at| cycle[at]).unwrap_or(0);
                cycle.rotate_left(first);
                cycles.push(cycle);
            }
        }
        cycles
    }

    /// For each node, the `wanted` nodes strictly downstream of it.
    pub(super) fn downstream(&self, wanted: impl Fn(usize) -> bool) -> Vec<NodeSet> {
        let mut sets = vec![NodeSet::default(); self.vertices.len()];
        for &node in self.order.iter().rev() {
            let children = &self.vertices[node].children;
            let mut set = union(&sets, children);
            children.iter().filter(|&&child| wanted(child)).for_each(|&child| set.insert(child));
            sets[node] = set;
        }
        sets
    }

    /// Fills in each node's later aggregates and each splitter's closers.
    pub(super) fn find_aggregates(&mut self, role: impl Fn(usize) -> Option<NodeRole>) {
        let after = self.downstream(|node| role(node) == Some(NodeRole::Aggregate));
        // The aggregates that gather an item which arrives at, or leaves, each node.
        let mut arriving = vec![NodeSet::default(); self.vertices.len()];
        let mut leaving = arriving.clone();
        for &node in self.order.iter().rev() {
            let vertex = &mut self.vertices[node];
            vertex.aggregates_after = after[node].members();
            leaving[node] = union(&arriving, &vertex.children);
            let mut gatherers = NodeSet::default();
            match role(node) {
                Some(NodeRole::Aggregate) => gatherers.insert(node),
                Some(NodeRole::Splitter) => {
                    for (port, targets) in &vertex.routes {
                        let mut reached = union(&arriving, targets);
                        if port == DEFAULT_PORT {
                            vertex.closers = reached.members();
                            reached = union(&leaving, &vertex.closers);
                        }
                        gatherers.add(&reached);
                    }
                }
                _ => gatherers.add(&leaving[node]),
            }
            arriving[node] = gatherers;
        }
    }
}

fn union(sets: &[NodeSet], nodes: &[usize]) -> NodeSet {
    let mut all = NodeSet::default();
    nodes.iter().for_each(|&node| all.add(&sets[node]));
    all
}
