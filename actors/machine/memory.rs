//! What a machine's placeholders and conditions can read.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use serde_json::{Map, Value};

use crate::actors::run::{Hop, RunState, Trail};
use crate::expr::{EnvRef, Scope};
use crate::message::{Metadata, Payload};
use crate::workflow::machine::Machine;

pub(super) struct Memory<'a> {
    machine: &'a Machine,
    run: &'a RunState,
    input: &'a Payload,
    pub state: usize,
    /// The text of the latest action, failed or not.
    pub result: Value,
    pub variables: Map<String, Value>,
    /// Handed from each of the file's nodes to the next, as in a chain.
    pub metadata: Metadata,
    /// The latest output of each of the file's nodes, as a trail of one hop.
    latest: HashMap<Arc<str>, Trail>,
    context: OnceLock<Value>,
}

impl<'a> Memory<'a> {
    pub(super) fn new(machine: &'a Machine, run: &'a RunState, input: &'a Payload) -> Self {
        Self {
            machine,
            run,
            input,
            state: 0,
            result: "".into(),
            variables: Map::new(),
            metadata: Metadata::default(),
            latest: HashMap::new(),
            context: OnceLock::new(),
        }
    }

    /// Sets the variable at `path`, making maps along the way.
    pub(super) fn put(&mut self, path: &[String], value: Value) {
        let Some((name, keys)) = path.split_first() else { return };
        let variable = self.variables.entry(name).or_insert(Value::Null);
        *keys.iter().fold(variable, |parent, key| {
            if !parent.is_object() {
                *parent = Value::Null;
            }
            &mut parent[key]
        }) = value;
    }

    pub(super) fn note_output(&mut self, node: &Arc<str>, place: usize, payload: Payload) {
        let hop = Hop { node: node.clone(), place, port: "".into(), index: 0, payload };
        self.latest.insert(node.clone(), Trail::default().then(hop));
    }

    fn is_its_own(&self, name: &str) -> bool {
        ["result", "state"].contains(&name) || self.variables.contains_key(name)
    }

    /// A trail that adds nothing to a step's key, and answers `nodes.<id>`.
    pub(super) fn outputs(&self) -> Trail {
        Trail::joining(self.latest.values())
    }
}

impl Scope for Memory<'_> {
    fn payload(&self) -> &Payload {
        self.input
    }

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn missing(&self) -> &[EnvRef] {
        &self.run.lost
    }

    fn start(&self) -> &Payload {
        self.input
    }

    fn context(&self) -> &Value {
        self.context.get_or_init(|| self.run.context())
    }

    fn node(&self, id: &str) -> Option<&Payload> {
        self.latest.get(id)?.payload_of(id)
    }

    fn variable(&self, name: &str) -> Option<&Value> {
        match name {
            "result" => Some(&self.result),
            "state" => Some(&self.machine.states[self.state].name),
            // A key of the input such as `review.content` must not stand in for a part of a variable.
            _ if name.split_once('.').is_some_and(|(first, _)| self.is_its_own(first)) => None,
            _ => (self.variables.get(name))
                .or_else(|| self.input.field(name))
                .or_else(|| self.machine.params.get(name)),
        }
    }
}
