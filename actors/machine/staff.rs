//! Giving each of a machine's actors a node to stand for it.

use std::collections::BTreeMap;

use serde_json::Map;

use super::Actions;
use super::application::ActionsNode;
use super::built_in::BuiltIn;
use crate::actors::node::{Blueprint, BudgetOption, NodeType, Options};
use crate::settings::Settings;
use crate::workflow::machine::{Machine, Role, read_machine, stray_read};
use crate::workflow::{Document, Fault, NodeRole, NodeShape, WorkflowShape};

/// An application's actors by name.
pub(crate) type Application = BTreeMap<String, Actions>;

/// Reads a machine, and adds its other actors to `nodes`, which are the file's.
pub(crate) fn staff(
    document: &Document,
    shape: &WorkflowShape,
    (application, settings): (&Application, &Settings),
    nodes: &mut Vec<Option<Blueprint>>,
    faults: &mut Vec<Fault>,
) -> Option<Machine> {
    for node in nodes.iter().flatten().filter(|node| node.facts.role != NodeRole::Processor) {
        let NodeShape { id, kind, place, .. } = &node.shape;
        let misfit = format!("node '{id}': {kind} belongs in a graph, not in a state machine");
        faults.push(document.fault(&place.key("type"), misfit));
    }
    for node in nodes.iter().flatten() {
        let strays =
            node.facts.reads_nodes.iter().filter_map(|path| stray_read(path, &shape.nodes));
        faults.extend(strays.map(|mistake| document.fault(&node.shape.config_place, mistake)));
    }
    let registered = application.iter().map(|(name, of)| (&**name, &*of.methods)).collect();
    let machine = read_machine(document, shape, &registered, settings, faults)?;
    for actor in machine.actors.iter().filter(|actor| actor.role != Role::Node) {
        let (kind, node_type) = match (actor.role, application.get(&actor.name).cloned()) {
            (Role::Application, Some(actions)) => {
                let construct = move |_: &mut Options<'_>| Some(ActionsNode(actions.clone()));
                ("ACTOR", NodeType::new(NodeRole::Processor, construct))
            }
            (Role::Llm, _) => ("LLM_ACTOR", NodeType::new(NodeRole::Processor, built_in)),
            _ => ("BUILT_IN", NodeType::new(NodeRole::Processor, built_in)),
        };
        // As a node's budget, the machine's becomes the run's.
        let budget = machine.budget.clone().filter(|_| actor.role == Role::This);
        let config = Map::from_iter(budget.map(|budget| ("budget".into(), budget)));
        let id = actor.name.clone();
        let place = shape.place.clone();
        let node = NodeShape { id, kind: kind.into(), config, config_place: place.clone(), place };
        nodes.push(Blueprint::check(document, &node, node_type, Vec::new(), faults));
    }
    Some(machine)
}

fn built_in(options: &mut Options<'_>) -> Option<BuiltIn> {
    BudgetOption::read(options);
    Some(BuiltIn)
}
