//! A node whose options have been checked: all that is needed to build it, also after a panic.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Map;

use super::node::{AnyNode, Erased};
use super::options::{ParsedOptions, Policy};
use super::{BudgetOption, Node, Options, PriceSource, Requirement, SideEffects, SubAgents};
use crate::expr::{EnvRef, Template, Variables};
use crate::model_table::ModelTable;
use crate::policy::prices::needs_prices;
use crate::secret::Secret;
use crate::workflow::{Document, Fault, NodeFacts, NodeRole, NodeShape, Place};

type Constructor = dyn Fn(&mut Options<'_>) -> Option<Arc<dyn AnyNode>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct NodeType {
    role: NodeRole,
    construct: Arc<Constructor>,
}

impl NodeType {
    pub(crate) fn new<N: Node>(
        role: NodeRole,
        construct: impl Fn(&mut Options<'_>) -> Option<N> + Send + Sync + 'static,
    ) -> Self {
        let construct = move |options: &mut Options<'_>| {
            Policy::read(options);
            construct(options).map(|node| Arc::new(Erased(node)) as Arc<dyn AnyNode>)
        };
        Self { role, construct: Arc::new(construct) }
    }

    /// An application's own type, which takes `failureMode` as the calling nodes do.
    pub(crate) fn custom<N: Node>(
        construct: impl Fn(&mut Options<'_>) -> Option<N> + Send + Sync + 'static,
    ) -> Self {
        Self::new(NodeRole::Processor, move |options| {
            options.failure_mode();
            let node = construct(options)?;
            if node.side_effects() == SideEffects::Steps {
                read_options_for_steps(options);
            }
            Some(node)
        })
    }

    /// The names of the options that it takes.
    pub(crate) fn option_names(&self) -> Vec<&'static str> {
        let mut parsed = ParsedOptions::default();
        Options::read(&Map::new(), Place::default(), &[], &mut parsed, &*self.construct);
        parsed.names
    }
}

fn read_options_for_steps(options: &mut Options<'_>) {
    if options.parsed.policy.retry.is_some() {
        let why = "engine.retry would take the node's steps again; set retries on its calls";
        options.fault("engine", why);
    }
    if BudgetOption::items_in(options.raw("budget")).iter().any(|it| !it["agent"].is_null()) {
        options.fault("budget", "budget.agent is not supported here: its calls count for the run");
    }
    BudgetOption::read(options);
}

pub(crate) struct Blueprint {
    pub id: Arc<str>,
    pub shape: NodeShape,
    pub facts: NodeFacts,
    pub policy: Policy,
    pub budgets: Vec<BudgetOption>,
    pub requirements: Vec<(Place, Requirement)>,
    /// For a node that calls a model, false if that is known to have no price.
    pub priced: Option<bool>,
    /// Whether it has a server whose process or session must not exist once on each thread.
    pub needs_one_thread: bool,
    /// The variables that were read when it was loaded, and not for each message.
    pub read_at_load: BTreeSet<EnvRef>,
    /// The values of those that may be stored.
    pub settled: Variables,
    /// The variables in its addresses and credentials, which are never stored.
    pub read_live: BTreeSet<EnvRef>,
    /// Whether it picks its port by what a person decided.
    pub routes_decisions: bool,
    /// The ids of the conversations that it uses.
    pub session_ids: Vec<Template>,
    pub(super) takes_steps: bool,
    /// The loader adds these.
    pub sub_agents: SubAgents,
    node_type: NodeType,
    secrets: Vec<(String, Secret)>,
}

impl Blueprint {
    /// Checks a node's options, adding each mistake to `faults`. `settled` has the variables that a
    /// stored workflow was loaded with.
    pub(crate) fn check(
        document: &Document,
        shape: &NodeShape,
        node_type: NodeType,
        secrets: Vec<(String, Secret)>,
        settled: &Variables,
        models: &ModelTable,
        faults: &mut Vec<Fault>,
    ) -> Option<Self> {
        let mut parsed = ParsedOptions::with(settled);
        let place = shape.config_place.clone();
        let construct = &*node_type.construct;
        let node = Options::read(&shape.config, place, &secrets, &mut parsed, construct);
        if node.is_none() && parsed.faults.is_empty() {
            parsed.faults.push((shape.place.clone(), "its options were not accepted".into()));
        }
        let priced = check_priced(shape, &mut parsed, models);
        faults.extend(parsed.faults.iter().map(|(place, message)| {
            document.fault(place, format!("node '{}': {message}", shape.id))
        }));
        let node = node.filter(|_| parsed.faults.is_empty())?;
        let needs_one_thread = parsed.needs_one_thread;
        let settled = parsed.environment.pin(&parsed.read_at_load);
        let read_at_load = parsed.read_at_load;
        let read_live = parsed.read_live;
        let ParsedOptions {
            policy,
            budgets,
            requirements,
            reads_nodes,
            ports_needing_edges,
            routes_decisions,
            session_ids,
            ..
        } = parsed;
        let role = node_type.role;
        let ports = policy.ports(node.ports());
        let routes_by_status = policy.route_by_status;
        let facts = NodeFacts { role, ports, ports_needing_edges, routes_by_status, reads_nodes };
        let id = shape.id.as_str().into();
        let shape = shape.clone();
        Some(Self {
            id,
            shape,
            facts,
            policy,
            budgets,
            requirements,
            priced,
            needs_one_thread,
            read_at_load,
            settled,
            read_live,
            routes_decisions,
            session_ids,
            takes_steps: node.side_effects() == SideEffects::Steps,
            sub_agents: SubAgents::new(),
            node_type,
            secrets,
        })
    }

    pub(super) fn build(&self) -> Option<Arc<dyn AnyNode>> {
        let place = Place::default();
        let mut parsed = ParsedOptions::with(&self.settled);
        let construct = &*self.node_type.construct;
        Options::read(&self.shape.config, place, &self.secrets, &mut parsed, construct)
    }
}

/// Whether all of a model node's models may have a price. If not, a `maxCost` of its own is a mistake.
fn check_priced(
    shape: &NodeShape,
    parsed: &mut ParsedOptions,
    models: &ModelTable,
) -> Option<bool> {
    let unpriced = parsed.price_sources.iter().find_map(|source| match source {
        PriceSource::Table(address) if !address.look_up(models).has_prices() => Some(address),
        _ => None,
    });
    let budgets = BudgetOption::items_in(shape.config.get("budget"));
    let limits_cost = budgets.iter().any(|it| !it["maxCost"].is_null());
    if let Some(address) = unpriced.filter(|_| limits_cost) {
        let mistake = needs_prices("budget.maxCost", &address.model);
        parsed.faults.push((shape.config_place.key("budget"), mistake));
    }
    (!parsed.price_sources.is_empty()).then_some(unpriced.is_none())
}
