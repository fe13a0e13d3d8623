//! A budget is settled from the run's input. So it may read `payload` only at a node whose payload
//! is that input.

use std::collections::HashSet;

use super::Structure;
use crate::actors::host::{Blueprint, BudgetOption};
use crate::workflow::graph::ERROR_PORT;
use crate::workflow::machine::{Machine, Op};
use crate::workflow::{Document, Fault, Graph};

/// The node types whose output has the payload of their input.
const PASSING_TYPES: [&str; 2] = ["API_TRIGGER", "BRANCH"];

pub(super) fn check_payload_reads(
    document: &Document,
    structure: &Structure,
    nodes: &[Option<Blueprint>],
    faults: &mut Vec<Fault>,
) {
    let reads_payload = |node: &Blueprint| node.budgets.iter().any(BudgetOption::reads_payload);
    if !nodes.iter().flatten().any(reads_payload) {
        return;
    }
    let with_other_payloads = match structure {
        Structure::Graph(graph) => after_a_new_payload(graph, nodes),
        Structure::Machine(machine) => called_with_arguments(machine),
    };
    for (index, node) in nodes.iter().enumerate() {
        let Some(node) = node.as_ref().filter(|node| reads_payload(node)) else { continue };
        if with_other_payloads.contains(&index) {
            let mistake = format!(
                "node '{}': budget is settled when the run starts, and this node's payload is not \
                 the run's input: write ${{start...}} to read the input",
                node.id
            );
            faults.push(document.fault(&node.shape.config_place.key("budget"), mistake));
        }
    }
}

fn after_a_new_payload(graph: &Graph, nodes: &[Option<Blueprint>]) -> HashSet<usize> {
    let mut found = HashSet::new();
    for &source in graph.order() {
        let Some(Some(node)) = nodes.get(source) else { continue };
        let passes_it_on = PASSING_TYPES.contains(&node.shape.kind.as_str());
        for port in &node.facts.ports {
            if found.contains(&source) || !(passes_it_on || port == ERROR_PORT) {
                found.extend(graph.targets(source, port));
            }
        }
    }
    found
}

fn called_with_arguments(machine: &Machine) -> HashSet<usize> {
    let actions = machine.steps.iter().flat_map(|step| &step.actions);
    actions.filter(|act| matches!(act.op, Op::Call(Some(_)))).map(|act| act.actor).collect()
}
