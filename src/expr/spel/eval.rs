//! Walks a parsed expression.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::EvalResult;
use super::ast::{
    Arm, CollectionOp, Node, Operation, Origin, Path, PathOp, PathStep, Regex, WhichPayload,
};
use super::meter::Meter;
use super::methods::{Method, field, index};
use super::operators::{Operator, boolean, check_sum, string};
use crate::expr::Scope;
use crate::expr::error::Problem;
use crate::suggest::nearest_key;
use crate::wording::excerpt;

#[derive(Clone, Copy)]
pub(super) struct Evaluator<'a, 'm> {
    pub(super) source: &'a str,
    pub(super) scope: &'a dyn Scope,
    /// The current item of a selection or projection.
    pub(super) this: &'a Value,
    pub(super) meter: &'m Meter,
}

fn owned<'a>(value: impl Into<Value>) -> Cow<'a, Value> {
    Cow::Owned(value.into())
}

impl<'a> Evaluator<'a, '_> {
    pub(super) fn eval(&self, node: &'a Node) -> EvalResult<'a> {
        self.meter.spend(1)?;
        match node {
            Node::Literal(value) => Ok(Cow::Borrowed(value)),
            Node::List(items) => self.list(items),
            Node::Map(entries) => self.map(entries),
            Node::Not(operand) => self.holds(operand).map(|holds| owned(!holds)),
            Node::Path(path) => self.path(path),
            Node::Operations(first, rest) => self.operations(first, rest),
            Node::Choice(arms, otherwise) => self.choose(arms, otherwise),
        }
    }

    fn holds(&self, condition: &'a Node) -> Result<bool, Problem> {
        boolean(&*self.eval(condition)?)
    }

    fn list(&self, items: &'a [Node]) -> EvalResult<'a> {
        let mut list = Vec::with_capacity(items.len());
        for item in items {
            list.push(self.meter.keep(self.eval(item)?)?);
        }
        Ok(owned(list))
    }

    fn map(&self, entries: &'a [(String, Node)]) -> EvalResult<'a> {
        let mut map = Map::with_capacity(entries.len());
        for (key, item) in entries {
            self.meter.allocate(key.len())?;
            map.insert(key.clone(), self.meter.keep(self.eval(item)?)?);
        }
        Ok(owned(map))
    }

    fn choose(&self, arms: &'a [Arm], otherwise: &'a Node) -> EvalResult<'a> {
        for arm in arms {
            match arm {
                Arm::When(condition, value) if self.holds(condition)? => return self.eval(value),
                Arm::When(..) => {}
                Arm::Present(value) => {
                    let value = self.eval(value)?;
                    if !value.is_null() && *value != "" {
                        return Ok(value);
                    }
                }
            }
        }
        self.eval(otherwise)
    }

    fn operations(&self, first: &'a Node, rest: &'a [Operation]) -> EvalResult<'a> {
        let mut left = self.eval(first)?;
        // A string literal among the operands shows that `+` is meant to concatenate.
        let mut joins = first.as_str().is_some();
        for operation in rest {
            self.meter.spend(1)?;
            left = Cow::Owned(match operation {
                Operation::And(right) => (boolean(&left)? && self.holds(right)?).into(),
                Operation::Or(right) => (boolean(&left)? || self.holds(right)?).into(),
                Operation::Matches(regex) => self.search(&left, regex)?,
                Operation::Binary(operator, right) => {
                    joins |= right.as_str().is_some();
                    let right = self.eval(right)?;
                    if *operator == Operator::Add && !joins {
                        check_sum(&left, &right, self.meter)?;
                    }
                    operator.apply(left, &right, self.meter)?
                }
            });
        }
        Ok(left)
    }

    fn search(&self, subject: &Value, regex: &'a Regex) -> Result<Value, Problem> {
        match regex {
            Regex::Compiled(pattern) => pattern.apply(subject, self.meter),
            Regex::Computed(node, usage) => {
                self.meter.compile(string(&*self.eval(node)?)?, *usage)?.apply(subject, self.meter)
            }
        }
    }

    fn path(&self, path: &'a Path) -> EvalResult<'a> {
        let (mut value, steps) = self.begin(path)?;
        for step in steps {
            if step.safe && value.is_null() {
                break;
            }
            value = self.step(value, step, path)?;
        }
        Ok(value)
    }

    /// The value that a path starts from, and the steps that remain.
    fn begin(&self, path: &'a Path) -> Result<(Cow<'a, Value>, &'a [PathStep]), Problem> {
        if let Some(name) =
            path.ambiguous_root.as_deref().filter(|name| self.this.get(name).is_some())
        {
            return Err(Problem::FieldOrRoot(name.into()));
        }
        let first = path.steps.first();
        if let Origin::Variable(name)
        | Origin::Member(name)
        | Origin::Payload(WhichPayload::Node(name)) = &path.origin
        {
            self.meter.scan(name)?;
        }
        let found = match &path.origin {
            Origin::Value(node) => return Ok((self.eval(node)?, &path.steps)),
            Origin::Payload(which) => match (which.find(self.scope), path.steps.split_first()) {
                // One field of a payload can be much cheaper than the whole.
                (Some(payload), Some((step, rest))) if let Some(key) = step.key() => {
                    self.meter.scan(key)?;
                    let found = match payload.field(key) {
                        Some(value) => Cow::Borrowed(value),
                        None => self.absent(|| payload.json(), step, path)?,
                    };
                    return Ok((found, rest));
                }
                (payload, _) => payload.map(|payload| payload.json()),
            },
            Origin::Metadata => Some(&**self.scope.metadata()),
            Origin::Context => Some(self.scope.context()),
            Origin::This => Some(self.this),
            Origin::Variable(name) => self.scope.variable(name),
            Origin::Member(name) => self.this.get(name),
        };
        match found {
            Some(value) => Ok((Cow::Borrowed(value), &path.steps)),
            None if first.is_some_and(|step| step.safe) => Ok((Cow::default(), &[])),
            None => Err(Problem::Missing(self.written(path, path.span.end))),
        }
    }

    fn step(&self, value: Cow<'a, Value>, step: &'a PathStep, path: &Path) -> EvalResult<'a> {
        self.meter.scan(step.key().unwrap_or_default())?;
        match &step.action {
            PathOp::Field(key) => {
                field(value, key).or_else(|whole| self.absent(|| &whole, step, path))
            }
            PathOp::Index(_) if value.is_null() => {
                Err(Problem::Missing(self.written(path, step.end)))
            }
            PathOp::Index(key) => self.eval(key).and_then(|key| index(value, &key, self.meter)),
            PathOp::Call(method, arguments) => self.call(value, *method, arguments),
            PathOp::Search(regex) => self.search(&value, regex).map(Cow::Owned),
            PathOp::Each(each, body) => self.each(value, *each, body),
        }
    }

    /// The result of a step whose key is missing: an error for a plain `.key`, and otherwise null.
    fn absent<'v>(
        &self,
        whole: impl FnOnce() -> &'v Value,
        step: &PathStep,
        path: &Path,
    ) -> EvalResult<'a> {
        match &step.action {
            PathOp::Field(key) if !step.safe => {
                Err(Problem::Missing(self.written(path, step.end) + &nearest_key(key, whole())))
            }
            _ => Ok(Cow::default()),
        }
    }

    fn written(&self, path: &Path, end: usize) -> String {
        excerpt(self.source.get(path.span.start..end).unwrap_or_default())
    }

    fn call(
        &self,
        receiver: Cow<'a, Value>,
        method: Method,
        arguments: &'a [Node],
    ) -> EvalResult<'a> {
        let mut values = Vec::with_capacity(arguments.len());
        for argument in arguments {
            values.push(self.eval(argument)?);
        }
        method.call(receiver, values, self.meter)
    }

    fn each(
        &self,
        collection: Cow<'a, Value>,
        each: CollectionOp,
        body: &'a Node,
    ) -> EvalResult<'a> {
        match (&*collection, each) {
            (Value::Array(items), CollectionOp::First | CollectionOp::Last) => {
                let found = self.find(items, each, body)?;
                Ok(found.and_then(|position| field(collection, position).ok()).unwrap_or_default())
            }
            (Value::Array(items), _) => self.gather(items, each, body).map(Cow::Owned),
            (Value::Object(map), _) => self.each_entry(map, each, body),
            (other, _) => Err(Problem::expected("a list or map", other)),
        }
    }

    fn find(
        &self,
        items: &[Value],
        each: CollectionOp,
        body: &Node,
    ) -> Result<Option<usize>, Problem> {
        for count in 0..items.len() {
            let position = if each == CollectionOp::Last { items.len() - 1 - count } else { count };
            if (Evaluator { this: &items[position], ..*self }).holds(body)? {
                return Ok(Some(position));
            }
        }
        Ok(None)
    }

    fn gather(&self, items: &[Value], each: CollectionOp, body: &Node) -> Result<Value, Problem> {
        let mut kept = Vec::new();
        let mut count = 0_usize;
        for this in items {
            let result = Evaluator { this, ..*self }.eval(body)?;
            match each {
                CollectionOp::Project => kept.push(self.meter.keep(result)?),
                _ if !boolean(&result)? => {}
                CollectionOp::Count => count += 1,
                _ => kept.push(self.meter.keep(Cow::Borrowed(this))?),
            }
        }
        Ok(if each == CollectionOp::Count { count.into() } else { kept.into() })
    }

    /// A map is walked as a list of `{key, value}`, and what is selected from it is a map again.
    fn each_entry(
        &self,
        map: &Map<String, Value>,
        each: CollectionOp,
        body: &'a Node,
    ) -> EvalResult<'a> {
        let result = self.each(owned(entries_of(map, self.meter)?), each, body)?;
        Ok(if matches!(each, CollectionOp::Project | CollectionOp::Count) {
            result
        } else {
            map_of(result)
        })
    }
}

fn entries_of(map: &Map<String, Value>, meter: &Meter) -> Result<Value, Problem> {
    let entry = |(key, value): (&String, &Value)| {
        let pair = [("key", meter.string(key)?), ("value", meter.keep(Cow::Borrowed(value))?)];
        Ok(Value::from_iter(pair))
    };
    map.iter().map(entry).collect()
}

fn map_of(selected: Cow<'_, Value>) -> Cow<'_, Value> {
    let entries = match selected.into_owned() {
        Value::Null => return Cow::default(),
        Value::Array(entries) => entries,
        entry => vec![entry],
    };
    let pair = |mut entry: Value| {
        Some((entry.get("key")?.as_str()?.to_owned(), entry.get_mut("value")?.take()))
    };
    Cow::Owned(entries.into_iter().filter_map(pair).collect())
}
