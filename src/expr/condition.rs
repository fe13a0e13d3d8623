//! An expression about one JSON object, for use outside a workflow.

use serde_json::Value;

use super::{Expression, Root, Scope};
use crate::message::{Metadata, Payload};
use crate::suggest::did_you_mean;
use crate::wording::excerpt;

/// A test of a JSON object, in the language of a workflow's expressions. It reads a field by its
/// name alone, or after `payload.`.
///
/// ```
/// use callboard::cli_support::Condition;
/// use callboard::json;
///
/// let is_large = Condition::parse("data.total > 100", &["data", "status"])?;
/// assert!(is_large.test(json!({ "data": { "total": 250 } }))?);
/// # Ok::<(), callboard::cli_support::ConditionError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Condition(Expression);

/// Why a [`Condition`] cannot be parsed, or has no answer for an object.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConditionError(String);

impl Condition {
    /// Parses a test of objects that have these `fields`.
    ///
    /// # Errors
    ///
    /// If `text` is not an expression, or reads another field.
    pub fn parse(text: &str, fields: &[&str]) -> Result<Self, ConditionError> {
        let expression = Expression::parse_open(text).map_err(|e| ConditionError(e.to_string()))?;
        for read in expression.reads() {
            let name = match read.root {
                Root::Variable => Some(&read.name),
                Root::Payload => read.key.as_ref(),
                _ => return Err(ConditionError(format!("the fields are {}", fields.join(", ")))),
            };
            if let Some(name) = name.filter(|name| !fields.contains(&name.as_str())) {
                let hint = did_you_mean(name, fields.iter().copied());
                let (name, fields) = (excerpt(name), fields.join(", "));
                return Err(ConditionError(format!(
                    "unknown field '{name}'{hint}; the fields are {fields}"
                )));
            }
        }
        Ok(Self(expression))
    }

    /// Whether it holds for `object`.
    ///
    /// # Errors
    ///
    /// If a value that it reads is missing or of the wrong type, or the result is not a boolean.
    pub fn test(&self, object: impl Into<Payload>) -> Result<bool, ConditionError> {
        let scope = Fields(object.into(), Metadata::default());
        self.0.test(&scope).map_err(|error| ConditionError(error.to_string()))
    }
}

struct Fields(Payload, Metadata);

impl Scope for Fields {
    fn payload(&self) -> &Payload {
        &self.0
    }

    fn metadata(&self) -> &Metadata {
        &self.1
    }

    fn start(&self) -> &Payload {
        &self.0
    }

    fn context(&self) -> &Value {
        &Value::Null
    }

    fn node(&self, _id: &str) -> Option<&Payload> {
        None
    }

    fn variable(&self, name: &str) -> Option<&Value> {
        self.0.field(name)
    }
}
