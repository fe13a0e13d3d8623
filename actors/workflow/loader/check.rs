//! Checks one workflow of a document: each node, and then how they fit together.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::{Loader, Origin};
use crate::actors::effects::WorkflowNames;
use crate::actors::host::{Blueprint, BudgetOption, InMemoryParts};
use crate::actors::machine::resolve_actors;
use crate::actors::workflow::attachments::fill_in_files;
use crate::actors::workflow::budgets::check_payload_reads;
use crate::actors::workflow::schedule::why_skipping_cannot_apply;
use crate::actors::workflow::servers::{FromFile, fill_in_servers, warn_of_keys};
use crate::actors::workflow::sub_agents::SubAgentLoader;
use crate::actors::workflow::{Loaded, Structure, Workflow};
use crate::expr::{Root, Template, refuse_secrets};
use crate::secret::Secret;
use crate::suggest::did_you_mean;
use crate::timestamp::Timestamp;
use crate::workflow::{Body, Document, Fault, NodeShape, WorkflowShape, check_graph};

impl Loader {
    pub(super) fn check(
        &self,
        document: &Arc<Document>,
        mut shape: WorkflowShape,
        names: WorkflowNames,
        origin: &Origin,
        faults: &mut Vec<Fault>,
    ) -> Option<Workflow> {
        shape.nodes.iter_mut().for_each(|node| self.overrides.apply(node));
        let mut server_files = BTreeMap::new();
        let mut attached = BTreeMap::new();
        let mut nodes = Vec::new();
        let room = Some(self.settings.limits.nodes.saturating_sub(shape.nodes.len()));
        let mut sub_agent_loader =
            SubAgentLoader { loader: self, document, origin, workflow_id: &shape.id, room };
        for node in &mut shape.nodes {
            // Whoever resumes a stored run can no longer change its workflow.
            if origin.names.is_none() {
                warn_of_keys(node);
            }
            let FromFile { file, keys } =
                fill_in_servers(node, document, origin, &self.settings, faults);
            server_files.extend(file.map(|file| (node.id.clone(), file)));
            let files = fill_in_files(node, document, origin, faults);
            attached.extend(files.map(|files| (node.id.clone(), files)));
            let mut blueprint = self.check_node(document, node, keys, origin, faults);
            let sub_agents = sub_agent_loader.load(node, faults);
            if let Some(blueprint) = &mut blueprint {
                blueprint.sub_agents = sub_agents;
            }
            nodes.push(blueprint);
        }
        let structure = match &shape.body {
            Body::Graph(edges) => {
                let facts: Vec<_> =
                    nodes.iter().map(|node| Some(node.as_ref()?.facts.clone())).collect();
                Structure::Graph(check_graph(document, &shape.nodes, edges, &facts, faults))
            }
            Body::Machine => {
                let known = (&self.actors, &*self.settings);
                Structure::Machine(Box::new(resolve_actors(
                    document,
                    &shape,
                    known,
                    &origin.settled,
                    &mut nodes,
                    faults,
                )?))
            }
        };
        check_payload_reads(document, &structure, &nodes, faults);
        faults.extend(unpriced(nodes.iter().flatten()).map(|node| {
            let why =
                "it needs prices: {input, output}, since the table has none for its model and \
                       another node's budget.maxCost holds for the whole run";
            document.fault(&node.shape.config_place, format!("node '{}': {why}", node.id))
        }));
        let queue_by = shape.queue_by.and_then(|(text, place)| {
            read_queue_by(&text).map_err(|e| faults.push(document.fault(&place, e))).ok()
        });
        if let Some(rules) = shape.schedule.as_ref().and_then(|it| it.skip.as_ref())
            && let Some(nodes) = nodes.iter().map(Option::as_ref).collect::<Option<Vec<_>>>()
        {
            let why = why_skipping_cannot_apply(rules, &nodes);
            faults.extend(why.map(|why| document.fault(&rules.place, why)));
        }
        if let Some((schedule, schema)) = shape.schedule.as_ref().zip(shape.input_schema.as_ref())
            && let Err(why) = schema.check(&schedule.input(Timestamp::now()))
        {
            let why = format!("the schedule's input does not fit inputSchema: {why}");
            faults.push(document.fault(&shape.place.key("schedule"), why));
        }
        Some(Workflow(Arc::new(Loaded {
            names: Arc::new(names),
            description: shape.description,
            document: document.clone(),
            overrides: self.overrides.clone(),
            in_memory: origin.in_memory.clone(),
            server_files,
            attached,
            nodes: nodes.into_iter().map(|node| node.map(Arc::new)).collect::<Option<_>>()?,
            structure,
            input_schema: shape.input_schema,
            queue_by,
            schedule: shape.schedule,
            was_prepared: false.into(),
            definition: Default::default(),
            env_refs: Default::default(),
            ordinary_variables: Default::default(),
            hosts: Default::default(),
        })))
    }

    fn check_node(
        &self,
        document: &Document,
        node: &NodeShape,
        keys_from_file: Vec<(String, Secret)>,
        origin: &Origin,
        faults: &mut Vec<Fault>,
    ) -> Option<Blueprint> {
        let InMemoryParts { node_type, mut secrets, .. } =
            origin.in_memory.get(&node.id).cloned().unwrap_or_default();
        secrets.extend(keys_from_file);
        let Some(node_type) = node_type.or_else(|| self.types.get(&node.kind).cloned()) else {
            let known = Vec::from_iter(self.types.keys().map(String::as_str));
            let mut hint = did_you_mean(&node.kind, known.iter().copied());
            if hint.is_empty() {
                hint = format!(" (the types are {})", known.join(", "));
            }
            let unknown =
                format!("node '{}': Plugin not found for type: {}{hint}", node.id, node.kind);
            faults.push(document.fault(&node.place.key("type"), unknown));
            return None;
        };
        let models = &self.settings.llm.models;
        Blueprint::check(document, node, node_type, secrets, &origin.settled, models, faults)
    }
}

/// The model nodes whose calls would count as free under the run's `maxCost`.
fn unpriced<'a>(
    nodes: impl Iterator<Item = &'a Blueprint> + Clone,
) -> impl Iterator<Item = &'a Blueprint> {
    let has = |node: &Blueprint, test: fn(&Value) -> bool| {
        BudgetOption::items_in(node.shape.config.get("budget")).iter().any(test)
    };
    let limits_cost = |it: &Value| !it["maxCost"].is_null() && it["agent"].is_null();
    let is_limited = nodes.clone().any(|node| has(node, limits_cost));
    nodes.filter(move |node| {
        is_limited && node.priced == Some(false) && !has(node, |it| !it["agent"].is_null())
    })
}

fn read_queue_by(text: &str) -> Result<Template, String> {
    refuse_secrets("queueBy", &text.into())?;
    let template = Template::parse(text).map_err(|error| format!("queueBy: {error}"))?;
    let from_input = template.reads_only(&[Root::Payload, Root::Start, Root::Env]);
    from_input.then_some(template).ok_or("queueBy can only use payload, start and env".into())
}
