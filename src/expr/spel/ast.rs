//! The syntax tree. A chain such as `a + b + c` is a flat list, so that only real nesting uses
//! stack.

use std::ops::Range;

use serde_json::Value;

use super::methods::Method;
use super::operators::Operator;
use super::pattern::{Pattern, RegexUse};
use crate::expr::Scope;
use crate::message::Payload;

#[derive(Clone, Debug)]
pub(super) enum Node {
    Literal(Box<Value>),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
    Not(Box<Node>),
    Path(Box<Path>),
    /// A first operand and operations that apply to it from left to right.
    Operations(Box<Node>, Vec<Operation>),
    /// The first arm that holds, or else the last operand.
    Choice(Vec<Arm>, Box<Node>),
}

impl Node {
    pub(super) fn literal(value: impl Into<Value>) -> Self {
        Self::Literal(Box::new(value.into()))
    }

    /// The text of a string literal.
    pub(super) fn as_str(&self) -> Option<&str> {
        match self {
            Self::Literal(value) => value.as_str(),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Operation {
    And(Node),
    Or(Node),
    Matches(Regex),
    Binary(Operator, Node),
}

#[derive(Clone, Debug)]
pub(super) enum Arm {
    /// `condition ? value :`
    When(Node, Node),
    /// `value ?:`, which holds unless the value is null or empty text.
    Present(Node),
}

#[derive(Clone, Debug)]
pub(super) enum Regex {
    Compiled(Box<Pattern>),
    Computed(Node, RegexUse),
}

#[derive(Clone, Debug)]
pub(super) struct Path {
    pub(super) origin: Origin,
    /// Where the origin stands in the source.
    pub(super) span: Range<usize>,
    /// Set to the root's name if the path is inside a selection or projection. If the current item
    /// has a field of that name too, the path is ambiguous and evaluating it fails.
    pub(super) ambiguous_root: Option<Box<str>>,
    pub(super) steps: Vec<PathStep>,
}

#[derive(Clone, Debug)]
pub(super) enum Origin {
    Payload(WhichPayload),
    Metadata,
    Context,
    This,
    Variable(String),
    /// A bare name in a selection or projection: the item's field.
    Member(String),
    Value(Node),
}

#[derive(Clone, Debug)]
pub(super) enum WhichPayload {
    Current,
    Start,
    Node(String),
}

impl WhichPayload {
    pub(super) fn find<'a>(&self, scope: &'a dyn Scope) -> Option<&'a Payload> {
        match self {
            Self::Current => Some(scope.payload()),
            Self::Start => Some(scope.start()),
            Self::Node(id) => scope.node(id),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct PathStep {
    pub(super) action: PathOp,
    /// Written with `?.`: on null, the whole path is null.
    pub(super) safe: bool,
    /// Where the step ends in the source.
    pub(super) end: usize,
}

impl PathStep {
    /// The key of a `.key` or `['key']`.
    pub(super) fn key(&self) -> Option<&str> {
        match &self.action {
            PathOp::Field(key) => Some(key),
            PathOp::Index(key) => key.as_str(),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) enum PathOp {
    Field(String),
    Index(Node),
    Call(Method, Vec<Node>),
    Search(Regex),
    Each(CollectionOp, Node),
}

/// The operation that is applied to a collection's items.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CollectionOp {
    Select,
    First,
    Last,
    Project,
    /// `.?[...].size()`, which needs no copy of the items.
    Count,
}
