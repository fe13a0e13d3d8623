//! A read-only subset of the Spring Expression Language, over JSON values.

mod ast;
mod eval;
mod lexer;
mod meter;
mod methods;
mod operators;
mod parser;
mod paths;
mod pattern;
#[cfg(test)]
mod tests;
mod text;

use std::borrow::Cow;

use serde_json::Value;

use self::ast::{Node, Origin};
use self::eval::Evaluator;
use self::meter::Meter;
use super::error::Problem;
use super::scope::UnknownRoot;
use super::{ExprError, Root, Scope};
use crate::message::Payload;
use crate::wording::excerpt;

const MAX_CHARS: usize = 10_000;

/// A value, borrowed from the scope or the expression wherever that is possible.
type EvalResult<'a> = Result<Cow<'a, Value>, Problem>;

/// A parsed expression.
#[derive(Clone, Debug)]
pub(crate) struct Expression {
    source: String,
    tree: Node,
    reads: Vec<Read>,
}

/// The start of one path in an expression.
#[derive(Clone, Debug)]
pub(crate) struct Read {
    pub root: Root,
    /// The name of the variable or the node, if the root is one.
    pub name: String,
    /// The key that follows, if it is written out.
    pub key: Option<String>,
}

impl Expression {
    pub(crate) fn parse(text: &str) -> Result<Self, ExprError> {
        Self::parse_with(text, UnknownRoot::Refuse)
    }

    /// Like [`Expression::parse`], but an unknown root names a [`Scope::variable`].
    pub(crate) fn parse_open(text: &str) -> Result<Self, ExprError> {
        Self::parse_with(text, UnknownRoot::Variable)
    }

    fn parse_with(text: &str, unknown: UnknownRoot) -> Result<Self, ExprError> {
        if text.chars().nth(MAX_CHARS).is_some() {
            return Err(ExprError::TooLong(MAX_CHARS));
        }
        let (tree, reads) = parser::parse(text, unknown).map_err(|error| {
            let column = text.char_indices().take_while(|(at, _)| *at < error.at).count() + 1;
            ExprError::Syntax { column, reason: error.reason }
        })?;
        Ok(Self { source: text.to_owned(), tree, reads })
    }

    /// The nodes whose payloads this reads.
    pub(crate) fn node_ids(&self) -> impl Iterator<Item = &str> {
        self.reads.iter().filter(|read| read.root == Root::Nodes).map(|read| read.name.as_str())
    }

    pub(crate) fn reads(&self) -> &[Read] {
        &self.reads
    }

    pub(crate) fn reads_metadata(&self, key: &str) -> bool {
        self.reads
            .iter()
            .any(|read| read.root == Root::Metadata && read.key.as_deref() == Some(key))
    }

    pub(crate) fn source(&self) -> &str {
        &self.source
    }

    pub(crate) fn eval<'a>(&'a self, scope: &'a dyn Scope) -> Result<Cow<'a, Value>, ExprError> {
        self.eval_within(scope, &Meter::default()).map_err(|problem| self.failure(problem))
    }

    /// Evaluates a condition. Anything but a boolean is an error.
    pub(crate) fn test(&self, scope: &dyn Scope) -> Result<bool, ExprError> {
        operators::boolean(&*self.eval(scope)?).map_err(|problem| self.failure(problem))
    }

    /// The payload and the key, when the whole expression is one field of a payload. A caller that
    /// knows the payload's type can then read it with no JSON made.
    pub(crate) fn payload_field<'a>(&self, scope: &'a dyn Scope) -> Option<(&'a Payload, &str)> {
        let Node::Path(path) = &self.tree else { return None };
        let Origin::Payload(which) = &path.origin else { return None };
        let [step] = path.steps.as_slice() else { return None };
        Some((which.find(scope)?, step.key()?))
    }

    fn eval_within<'a>(&'a self, scope: &'a dyn Scope, meter: &Meter) -> EvalResult<'a> {
        Evaluator { source: &self.source, scope, this: &Value::Null, meter }.eval(&self.tree)
    }

    fn failure(&self, problem: Problem) -> ExprError {
        ExprError::Evaluation { expression: excerpt(self.source.trim()), problem }
    }
}
