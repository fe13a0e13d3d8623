//! What a machine's placeholders and conditions can read.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use serde_json::{Map, Value};

use crate::actors::effects::{Hop, MessagePath};
use crate::actors::run::Sequence;
use crate::expr::{Environment, Scope};
use crate::message::{Metadata, Payload};
use crate::workflow::machine::Machine;

pub(super) struct Variables<'a> {
    machine: &'a Machine,
    sequence: &'a Sequence<'a>,
    input: &'a Payload,
    pub state: usize,
    /// The text of the latest action, failed or not.
    pub result: Value,
    pub named: Map<String, Value>,
    /// Handed from each of the file's nodes to the next, as in a chain.
    pub metadata: Metadata,
    /// The latest output of each of the file's nodes, as a path of one hop.
    latest: HashMap<Arc<str>, MessagePath>,
    context: OnceLock<Value>,
}

impl<'a> Variables<'a> {
    pub(super) fn new(
        machine: &'a Machine,
        sequence: &'a Sequence<'a>,
        input: &'a Payload,
    ) -> Self {
        Self {
            machine,
            sequence,
            input,
            state: 0,
            result: "".into(),
            named: Map::new(),
            metadata: Metadata::default(),
            latest: HashMap::new(),
            context: OnceLock::new(),
        }
    }

    /// Sets the variable at `path`, making maps along the way.
    pub(super) fn put(&mut self, path: &[String], value: Value) {
        let Some((name, keys)) = path.split_first() else { return };
        let variable = self.named.entry(name).or_insert(Value::Null);
        *keys.iter().fold(variable, |parent, key| {
            if !parent.is_object() {
                *parent = Value::Null;
            }
            &mut parent[key]
        }) = value;
    }

    pub(super) fn note_output(&mut self, node: &Arc<str>, place: usize, payload: Payload) {
        let hop = Hop { node: node.clone(), place, port: "".into(), index: 0, payload };
        self.latest.insert(node.clone(), MessagePath::default().then(hop));
    }

    fn is_variable(&self, name: &str) -> bool {
        ["result", "state"].contains(&name) || self.named.contains_key(name)
    }

    /// A path from which `${nodes.<id>}` can be read, and which adds nothing to a step's key.
    pub(super) fn outputs(&self) -> MessagePath {
        MessagePath::joining(self.latest.values())
    }
}

impl Scope for Variables<'_> {
    fn payload(&self) -> &Payload {
        self.input
    }

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn environment(&self) -> &Environment {
        self.sequence.environment()
    }

    fn start(&self) -> &Payload {
        self.input
    }

    fn context(&self) -> &Value {
        self.context.get_or_init(|| self.sequence.context())
    }

    fn node(&self, id: &str) -> Option<&Payload> {
        self.latest.get(id)?.payload_of(id)
    }

    fn variable(&self, name: &str) -> Option<&Value> {
        match name {
            "result" => Some(&self.result),
            "state" => Some(&self.machine.states[self.state].name),
            // A key of the input such as `review.content` must not stand in for a part of a variable.
            _ if name.split_once('.').is_some_and(|(first, _)| self.is_variable(first)) => None,
            _ => (self.named.get(name))
                .or_else(|| self.input.field(name))
                .or_else(|| self.machine.params.get(name)),
        }
    }
}
