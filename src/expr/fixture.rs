//! A scope for tests.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::Scope;
use crate::message::{Body, Metadata, Payload};

pub(super) struct Fixture {
    payload: Payload,
    metadata: Metadata,
    start: Payload,
    context: Value,
    nodes: HashMap<&'static str, Payload>,
    variables: Value,
}

impl Fixture {
    pub(super) fn new() -> Self {
        Self::with(json!({
            "n": 7, "x": 2.5, "s": " Héllo ", "digits": "42", "flag": true, "nothing": null,
            "a.b": "dotted", "first name": "Ada", "call": { "args": { "q": 1 } },
            "items": [
                { "id": 1, "state": "ok" }, { "id": 2, "state": "bad" }, { "id": 3, "state": "ok" },
            ],
        }))
    }

    pub(super) fn with(payload: impl Into<Payload>) -> Self {
        let mut metadata = Metadata::default();
        metadata.insert("input.decision", "approve");
        metadata.insert("input", json!({ "decision": "shadowed", "by": "ops" }));
        let nodes = [
            ("ask", json!({ "content": "short", "v2": { "content": "shadowed" } })),
            ("ask.v2", json!({ "content": "long" })),
            ("my-id", json!([10, 20])),
        ];
        Self {
            payload: payload.into(),
            metadata,
            start: json!({ "q": "why" }).into(),
            context: json!({ "workflowId": "w" }),
            nodes: nodes.map(|(id, payload)| (id, payload.into())).into(),
            variables: json!({ "result": "{\"a\":1}", "user": { "age": 3 } }),
        }
    }

    /// A payload whose every field is 1, and that fails the test when asked for all of its JSON.
    pub(super) fn fields_only() -> Self {
        struct FieldsOnly(Value);
        impl Body for FieldsOnly {
            fn json(&self) -> &Value {
                panic!("the whole payload was built")
            }

            fn field(&self, _: &str) -> Option<&Value> {
                Some(&self.0)
            }
        }
        Self::with(Payload::from_body(FieldsOnly(json!(1))))
    }
}

impl Scope for Fixture {
    fn payload(&self) -> &Payload {
        &self.payload
    }

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn start(&self) -> &Payload {
        &self.start
    }

    fn context(&self) -> &Value {
        &self.context
    }

    fn node(&self, id: &str) -> Option<&Payload> {
        self.nodes.get(id)
    }

    fn variable(&self, name: &str) -> Option<&Value> {
        self.variables.get(name)
    }
}
