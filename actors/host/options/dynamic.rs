//! Options whose values are worked out per message.

use std::borrow::Cow;

use serde_json::Value;

use super::parse::Parse;
use crate::expr::{Environment, Expression, JsonTemplate, Missing, Root, Scope, Template};
use crate::failure::Failure;
use crate::message::{Metadata, Payload};

/// Text with `${...}` placeholders, parsed once. See [`Options::text`](crate::Options::text).
#[derive(Clone, Debug)]
pub struct Text(pub(in crate::actors::host) Template);

#[derive(Clone)]
pub(crate) enum Dynamic<T> {
    Fixed(T),
    PerMessage { name: String, template: JsonTemplate, parse: Parse<T> },
}

impl<T: Clone> Dynamic<T> {
    pub(crate) fn get(&self, scope: &dyn Scope) -> Result<Cow<'_, T>, Failure> {
        match self {
            Self::Fixed(value) => Ok(Cow::Borrowed(value)),
            Self::PerMessage { name, template, parse } => {
                let value = template.render(scope, Missing::Fail)?;
                parse(name, &value).map(Cow::Owned).map_err(Failure::invalid)
            }
        }
    }

    pub(crate) fn value(&self, scope: &dyn Scope) -> Result<T, Failure> {
        self.get(scope).map(Cow::into_owned)
    }

    /// As [`Dynamic::value`], but a lone placeholder with no value leaves the option unset.
    pub(crate) fn value_if_set(&self, scope: &dyn Scope) -> Result<Option<T>, Failure> {
        if let Self::PerMessage { template, .. } = self
            && let [only] = template.templates().as_slice()
            && only.value(scope)?.is_none()
        {
            return Ok(None);
        }
        self.value(scope).map(Some)
    }

    pub(crate) fn fixed(&self) -> Option<&T> {
        match self {
            Self::Fixed(value) => Some(value),
            Self::PerMessage { .. } => None,
        }
    }

    pub(crate) fn reads_only(&self, roots: &[Root]) -> bool {
        match self {
            Self::Fixed(_) => true,
            Self::PerMessage { template, .. } => {
                template.templates().iter().all(|text| text.reads_only(roots))
            }
        }
    }
}

impl Dynamic<Vec<String>> {
    pub(crate) fn names(&self, scope: &dyn Scope) -> Result<Cow<'_, [String]>, Failure> {
        Ok(match self.get(scope)? {
            Cow::Borrowed(names) => names.into(),
            Cow::Owned(names) => names.into(),
        })
    }
}

/// A value that is written out, with placeholders, or computed by an expression.
pub(crate) enum Computed {
    Written(JsonTemplate),
    Expression(Expression),
}

impl Computed {
    pub(crate) fn get<'a>(
        &'a self,
        scope: &'a dyn Scope,
        missing: Missing,
    ) -> Result<Cow<'a, Value>, Failure> {
        Ok(match self {
            Self::Written(template) => template.render(scope, missing)?,
            Self::Expression(expression) => expression.eval(scope)?,
        })
    }

    pub(crate) fn constant(&self) -> Option<&Value> {
        match self {
            Self::Written(template) => template.constant(),
            Self::Expression(_) => None,
        }
    }
}

/// What placeholders can read before there is a message: the run's input. At load, that is empty.
pub(crate) struct StartScope<'a> {
    input: Payload,
    metadata: Metadata,
    environment: &'a Environment,
    context: Value,
}

impl<'a> StartScope<'a> {
    pub(crate) fn new(input: &Payload, environment: &'a Environment) -> Self {
        Self {
            input: input.clone(),
            metadata: Metadata::default(),
            environment,
            context: Value::Null,
        }
    }

    pub(crate) fn with_context(self, context: Value) -> Self {
        Self { context, ..self }
    }
}

impl Scope for StartScope<'_> {
    fn payload(&self) -> &Payload {
        &self.input
    }

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn environment(&self) -> &Environment {
        self.environment
    }

    fn start(&self) -> &Payload {
        &self.input
    }

    fn context(&self) -> &Value {
        &self.context
    }

    fn node(&self, _: &str) -> Option<&Payload> {
        None
    }
}
