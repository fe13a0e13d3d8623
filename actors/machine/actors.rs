//! Giving each actor that a machine names a node, through which its actions are journaled.

use std::collections::BTreeMap;

use serde_json::Map;

use super::Actions;
use super::application::ActionsNode;
use super::built_in::BuiltInNode;
use super::llm::LlmNode;
use crate::actors::host::{Blueprint, BudgetOption, NodeType, Options};
use crate::expr::Variables;
use crate::settings::Settings;
use crate::workflow::machine::{Machine, Role, read_machine, stray_read};
use crate::workflow::{Document, Fault, NodeRole, NodeShape, WorkflowShape};

/// An application's actors by name.
pub(crate) type ApplicationActors = BTreeMap<String, Actions>;

/// Reads a machine. `nodes` has the nodes that the file declares, and gets one for each other actor.
pub(crate) fn resolve_actors(
    document: &Document,
    shape: &WorkflowShape,
    (application, settings): (&ApplicationActors, &Settings),
    settled: &Variables,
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
            (Role::Llm, _) => ("LLM_ACTOR", NodeType::new(NodeRole::Processor, |_| Some(LlmNode))),
            _ => ("BUILT_IN", NodeType::new(NodeRole::Processor, built_in)),
        };
        // The machine's budget is given to the node `this`, which makes it the run's budget.
        let budget = machine.budget.clone().filter(|_| actor.role == Role::This);
        let config = Map::from_iter(budget.map(|budget| ("budget".into(), budget)));
        let id = actor.name.clone();
        let place = shape.place.clone();
        let node = NodeShape { id, kind: kind.into(), config, config_place: place.clone(), place };
        let models = &settings.llm.models;
        nodes.push(Blueprint::check(
            document,
            &node,
            node_type,
            Vec::new(),
            settled,
            models,
            faults,
        ));
    }
    Some(machine)
}

fn built_in(options: &mut Options<'_>) -> Option<BuiltInNode> {
    BudgetOption::read(options);
    Some(BuiltInNode)
}
