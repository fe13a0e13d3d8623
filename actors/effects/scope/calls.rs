//! What a run knows of its own tool calls.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use parking_lot::Mutex;
use serde_json::Value;

use super::MessagePath;
use crate::policy::calls::{
    CallFacts, CallRecord, CallState, EarlierCall, Relation, Review, RunState,
};
use crate::report::UnknownCall;

#[derive(Default)]
pub(crate) struct RunCalls(Mutex<State>);

#[derive(Default)]
struct State {
    /// By id: the calls that an earlier process recorded, and those that did not end well here.
    records: BTreeMap<String, EarlierCall>,
    /// The ids of those with an unknown outcome that hold up later calls.
    unknown: BTreeSet<String>,
    /// The ids of the function calls that returned an error, by the digest of their arguments.
    raised: HashMap<String, BTreeSet<String>>,
    /// The acts of nodes that then failed, by how the path of a message from that node begins.
    of_failed_nodes: HashMap<String, Vec<CallRecord>>,
    /// In a state machine, every message is on one path.
    is_sequence: bool,
    /// The nodes of a state machine whose own work has had an unknown outcome.
    nodes_in_doubt: HashSet<String>,
}

impl State {
    fn insert(&mut self, call: EarlierCall, holds_up_others: bool) {
        let CallFacts { id, state, arguments_digest, .. } = &call.record.facts;
        self.unknown.remove(id);
        match state {
            CallState::Unknown if holds_up_others => _ = self.unknown.insert(id.clone()),
            CallState::Raised if holds_up_others => {
                self.raised.entry(arguments_digest.clone()).or_default().insert(id.clone());
            }
            _ => {}
        }
        self.records.insert(id.clone(), call);
    }
}

pub(super) fn describe_if_unknown(CallRecord { facts, text }: &CallRecord) -> Option<UnknownCall> {
    let is_unknown =
        !facts.read_only && matches!(facts.state, CallState::Sent | CallState::Unknown);
    is_unknown.then(|| UnknownCall {
        tool: facts.tool.clone(),
        arguments: text.as_ref().map(|text| text.arguments.clone()).unwrap_or_default(),
    })
}

impl RunCalls {
    /// For a resumed run, with the calls that the store has of it.
    pub(crate) fn resuming(stored: Vec<EarlierCall>) -> Self {
        let mut state = State::default();
        stored.into_iter().for_each(|call| state.insert(call, true));
        Self(Mutex::new(state))
    }

    pub(crate) fn treat_as_one_path(&self) {
        self.0.lock().is_sequence = true;
    }

    pub(in crate::actors::effects) fn is_one_path(&self) -> bool {
        self.0.lock().is_sequence
    }

    /// The acts that were sent and have no known outcome. Call it when no node is at work.
    pub(crate) fn unknown(&self) -> Vec<UnknownCall> {
        let state = self.0.lock();
        state.records.values().filter_map(|call| describe_if_unknown(&call.record)).collect()
    }

    /// `id` is a function, since most runs have no records and need not work it out.
    pub(in crate::actors::effects) fn facts_of(
        &self,
        id: impl FnOnce() -> String,
    ) -> Option<Box<CallFacts>> {
        let state = self.0.lock();
        let records = Some(&state.records).filter(|records| !records.is_empty())?;
        Some(Box::new(records.get(&id())?.record.facts.clone()))
    }

    pub(in crate::actors::effects) fn arguments_of(&self, id: &str) -> Option<Value> {
        Some(self.0.lock().records.get(id)?.record.text.as_ref()?.arguments.clone())
    }

    pub(in crate::actors::effects) fn note(&self, record: CallRecord, holds_up_others: bool) {
        let call = EarlierCall {
            record,
            review: Review::None,
            run_state: RunState::Driven,
            relation: Relation::Run,
        };
        self.0.lock().insert(call, holds_up_others);
    }

    pub(in crate::actors::effects) fn remove(&self, id: impl FnOnce() -> String) {
        let mut state = self.0.lock();
        if !state.records.is_empty() {
            let id = id();
            state.records.remove(&id);
            state.unknown.remove(&id);
        }
    }

    pub(in crate::actors::effects) fn review(&self, id: &str, review: Review) {
        if let Some(call) = self.0.lock().records.get_mut(id) {
            call.review = call.review.max(review);
        }
    }

    /// Notes that `node` has failed on the message that came by `path`, after it had made `acts`.
    pub(in crate::actors::effects) fn note_failed_node(
        &self,
        path: &MessagePath,
        node: &str,
        acts: Vec<CallRecord>,
        is_in_doubt: bool,
    ) {
        let mut state = self.0.lock();
        if !acts.is_empty() {
            let start = if state.is_sequence { String::new() } else { format!("{path}{node}/") };
            state.of_failed_nodes.entry(start).or_default().extend(acts);
        }
        // A machine's next message to the node is likely a retry. In a graph, it is other work.
        if is_in_doubt && state.is_sequence {
            state.nodes_in_doubt.insert(node.into());
        }
    }

    pub(in crate::actors::effects) fn is_in_doubt(&self, node: &str) -> bool {
        self.0.lock().nodes_in_doubt.contains(node)
    }

    pub(in crate::actors::effects) fn may_hold_up_a_call(&self) -> bool {
        let state = self.0.lock();
        !(state.unknown.is_empty() && state.raised.is_empty() && state.of_failed_nodes.is_empty())
    }

    /// The calls that may hold up `call`, which is made for the message that came by `path`.
    pub(in crate::actors::effects) fn bearing_on(
        &self,
        call: &CallFacts,
        path: &MessagePath,
    ) -> Vec<EarlierCall> {
        let state = self.0.lock();
        let ids = state
            .unknown
            .iter()
            .chain(state.raised.get(&call.arguments_digest).into_iter().flatten());
        let mut found = Vec::from_iter(ids.filter_map(|id| state.records.get(id)).cloned());
        if !state.of_failed_nodes.is_empty() {
            let path = path.to_string();
            let starts = path.match_indices('/').map(|(at, _)| &path[..=at]).chain([""]);
            let acts = starts.filter_map(|start| state.of_failed_nodes.get(start)).flatten();
            found.extend(acts.map(|record| EarlierCall {
                record: record.clone(),
                review: Review::None,
                run_state: RunState::Driven,
                relation: Relation::FailedNode,
            }));
        }
        found
    }
}
