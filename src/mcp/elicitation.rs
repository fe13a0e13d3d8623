//! Questions that a server puts to the user in the middle of a call.

use serde::Deserialize;
use serde_json::{Map, Value, json};

/// A server's question.
#[derive(Clone, Debug)]
pub(crate) struct Elicitation {
    /// Who asks, in a form that is safe to show.
    pub(crate) server: String,
    pub(crate) message: String,
    /// The JSON Schema of the answer: an object of plain values.
    pub(crate) schema: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ElicitationAnswer {
    /// Fields that are left out take the schema's defaults.
    Accept(Map<String, Value>),
    Decline,
    Cancel,
}

/// The parameters of `elicitation/create`. A request in URL mode, which we do not declare, has no
/// schema and so does not decode.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Form {
    pub(crate) message: String,
    pub(crate) requested_schema: Value,
}

impl Form {
    /// The result that carries `answer` to the server.
    pub(crate) fn result(&self, answer: ElicitationAnswer) -> Value {
        match answer {
            ElicitationAnswer::Accept(mut content) => {
                for (name, field) in
                    self.requested_schema["properties"].as_object().into_iter().flatten()
                {
                    if let Some(default) = field.get("default") {
                        content.entry(name).or_insert_with(|| default.clone());
                    }
                }
                json!({ "action": "accept", "content": content })
            }
            ElicitationAnswer::Decline => json!({ "action": "decline" }),
            ElicitationAnswer::Cancel => json!({ "action": "cancel" }),
        }
    }
}
