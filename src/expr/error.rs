//! What can go wrong in parsing, rendering and evaluating.

use super::{EnvRef, MAX_NESTING};
use crate::secret::SecretNotFound;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ExprError {
    #[error("Invalid placeholder '{placeholder}': {reason}")]
    Placeholder { placeholder: String, reason: String },
    #[error("Invalid expression at column {column}: {reason}")]
    Syntax { column: usize, reason: String },
    #[error("Expression is longer than the limit of {0} characters")]
    TooLong(usize),
    #[error("Value is nested deeper than the limit of {MAX_NESTING}")]
    TooDeep,
    #[error("Rendered text is longer than the limit of {0} MiB")]
    TooLarge(usize),
    #[error("No value for ${{{path}}}{hint}")]
    Missing { path: String, hint: String },
    #[error("No value for ${{{path}}}")]
    Unset { path: String },
    #[error("{0} was set when the run started, and is not set here")]
    NoLongerSet(EnvRef),
    #[error("The value of ${{{path}}} is not {wanted}")]
    Cast { path: String, wanted: &'static str },
    #[error("${{{path}}} is a secret, which this option does not take")]
    SecretNotAllowed { path: String },
    #[error("${{{path}}} would leave the URL's path")]
    LeavesPath { path: String },
    #[error(transparent)]
    SecretNotFound(#[from] SecretNotFound),
    #[error("Cannot evaluate `{expression}`: {problem}")]
    Evaluation { expression: String, problem: Problem },
}

/// Why an expression that parsed has no value.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Problem {
    #[error("no value at {0}")]
    Missing(String),
    #[error("expected {wanted}, found {found}")]
    Expected { wanted: &'static str, found: &'static str },
    #[error("'{operator}' does not apply to {left} and {right}{advice}")]
    Operands {
        operator: &'static str,
        left: &'static str,
        right: &'static str,
        advice: &'static str,
    },
    #[error(
        "'+' has a number and text that spells one: to add, convert the text as in \
         ${{start.amount:double}}, and to join, begin with '' +"
    )]
    SumOrJoin,
    #[error("the item has a field '{0}' too: write #this.{0} for that, or #root.{0}")]
    FieldOrRoot(String),
    #[error("{receiver} has no method {method}()")]
    Receiver { method: &'static str, receiver: &'static str },
    #[error("index {index} is out of range for length {length}")]
    OutOfRange { index: i64, length: usize },
    #[error("division by zero")]
    DivisionByZero,
    #[error("numeric overflow")]
    Overflow,
    #[error("invalid regular expression: {0}")]
    Pattern(String),
    #[error("it takes more than the limit of {0} steps")]
    TooManySteps(usize),
    #[error("it builds more than the limit of {0} MiB")]
    TooMuchMemory(usize),
    #[error("it builds a value nested deeper than the limit of {MAX_NESTING}")]
    TooDeep,
}

impl Problem {
    pub(super) fn expected(wanted: &'static str, found: &serde_json::Value) -> Self {
        Self::Expected { wanted, found: super::kind_of(found) }
    }
}
