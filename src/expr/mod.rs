//! `${...}` templates and SpEL expressions: parsed once, then evaluated against a [`Scope`].
//!
//! Only the text of a workflow is ever parsed. A value that a placeholder looks up is never
//! expanded again, even if it contains `${...}`.

mod condition;
mod environment;
mod error;
#[cfg(test)]
mod fixture;
#[cfg(test)]
mod properties;
mod scope;
mod secret_ref;
mod spel;
mod template;
mod url_text;

use std::borrow::Cow;

use serde_json::Value;

pub use condition::{Condition, ConditionError};
pub(crate) use environment::{EnvRef, Environment, Variables};
pub(crate) use error::ExprError;
pub(crate) use scope::{Root, Scope};
pub(crate) use secret_ref::{
    NotAReference, SecretRef, mentions_a_secret, refuse_bare_reference, refuse_secrets,
};
pub(crate) use spel::Expression;
pub(crate) use template::{
    JsonTemplate, Lookup, Missing, Part, Template, escape, escaped_placeholder,
};
pub(crate) use url_text::UrlText;

/// How deep expressions, paths and the values that they build may go.
pub(crate) const MAX_NESTING: usize = 128;

/// A string as it is, anything else as JSON text.
pub(crate) fn as_text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => Cow::Borrowed(text),
        other => Cow::Owned(other.to_string()),
    }
}

/// The name of a value's type, for errors. Errors never quote the data, which may be private.
fn kind_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    }
}
