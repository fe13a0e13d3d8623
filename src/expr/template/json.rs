//! JSON with placeholders in its strings.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::{MAX_RENDERED_MIB, Template};
use crate::expr::scope::UnknownRoot;
use crate::expr::{ExprError, MAX_NESTING, Scope};
use crate::message::JsonSize;

/// What to do about a lone placeholder that has no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Missing {
    Fail,
    /// Leave out the map entry that holds it. In a list it still fails, as positions would shift.
    DropEntry,
}

/// A JSON tree whose string values are templates, at any depth. Keys are taken as written.
#[derive(Clone, Debug)]
pub(crate) struct JsonTemplate(Tree);

#[derive(Clone, Debug)]
enum Tree {
    Constant(Value),
    Text(Template),
    List(Vec<JsonTemplate>),
    Map(Vec<(String, JsonTemplate)>),
}

impl JsonTemplate {
    pub(crate) fn parse(value: &Value) -> Result<Self, ExprError> {
        Self::parse_at(value, UnknownRoot::Refuse, 0)
    }

    /// Like [`JsonTemplate::parse`], but an unknown root names a [`Scope::variable`].
    pub(crate) fn parse_open(value: &Value) -> Result<Self, ExprError> {
        Self::parse_at(value, UnknownRoot::Variable, 0)
    }

    fn parse_at(value: &Value, unknown: UnknownRoot, depth: usize) -> Result<Self, ExprError> {
        if depth > MAX_NESTING {
            return Err(ExprError::TooDeep);
        }
        let child = |value| Self::parse_at(value, unknown, depth + 1);
        let tree = match value {
            Value::String(text) => Tree::Text(Template::parse_with(text, unknown)?),
            Value::Array(items) => Tree::List(items.iter().map(child).collect::<Result<_, _>>()?),
            Value::Object(map) => {
                let entries = map.iter().map(|(key, value)| Ok((key.clone(), child(value)?)));
                Tree::Map(entries.collect::<Result<_, ExprError>>()?)
            }
            scalar => Tree::Constant(scalar.clone()),
        };
        Ok(Self(tree).folded())
    }

    /// Turns a level with no placeholder into one constant.
    fn folded(self) -> Self {
        Self(match self.0 {
            Tree::Text(text) => match text.literal() {
                Some(literal) => Tree::Constant(literal.into()),
                None => Tree::Text(text),
            },
            Tree::List(items) if items.iter().all(|item| item.constant().is_some()) => {
                Tree::Constant(items.into_iter().filter_map(Self::into_constant).collect())
            }
            Tree::Map(entries) if entries.iter().all(|(_, item)| item.constant().is_some()) => {
                let entry = |(key, item): (String, Self)| Some((key, item.into_constant()?));
                Tree::Constant(entries.into_iter().filter_map(entry).collect())
            }
            tree => tree,
        })
    }

    fn into_constant(self) -> Option<Value> {
        match self.0 {
            Tree::Constant(value) => Some(value),
            _ => None,
        }
    }

    /// The value, when there is no placeholder anywhere in it.
    pub(crate) fn constant(&self) -> Option<&Value> {
        match &self.0 {
            Tree::Constant(value) => Some(value),
            _ => None,
        }
    }

    /// Every string that has a placeholder.
    pub(crate) fn templates(&self) -> Vec<&Template> {
        match &self.0 {
            Tree::Constant(_) => Vec::new(),
            Tree::Text(template) => vec![template],
            Tree::List(items) => items.iter().flat_map(Self::templates).collect(),
            Tree::Map(entries) => entries.iter().flat_map(|(_, item)| item.templates()).collect(),
        }
    }

    /// Fills in the placeholders. A lone one keeps its value's type.
    pub(crate) fn render<'a>(
        &'a self,
        scope: &'a dyn Scope,
        missing: Missing,
    ) -> Result<Cow<'a, Value>, ExprError> {
        self.render_within(scope, missing, &mut Copies::default())
    }

    fn render_within<'a>(
        &'a self,
        scope: &'a dyn Scope,
        missing: Missing,
        copies: &mut Copies,
    ) -> Result<Cow<'a, Value>, ExprError> {
        let rendered = match &self.0 {
            Tree::Constant(value) => return Ok(Cow::Borrowed(value)),
            Tree::Text(template) => match template.lone() {
                Some(lookup) => return lookup.resolve(scope)?.ok_or_else(|| lookup.missing(scope)),
                None => template.render(scope)?.into(),
            },
            Tree::List(items) => items
                .iter()
                .map(|item| item.render_part(scope, missing, copies))
                .collect::<Result<_, _>>()?,
            Tree::Map(entries) => Self::render_map(entries, scope, missing, copies)?.into(),
        };
        Ok(Cow::Owned(rendered))
    }

    fn render_part(
        &self,
        scope: &dyn Scope,
        missing: Missing,
        copies: &mut Copies,
    ) -> Result<Value, ExprError> {
        let part = self.render_within(scope, missing, copies)?;
        match self.0 {
            Tree::Text(_) => copies.keep(part),
            _ => Ok(part.into_owned()),
        }
    }

    fn render_map(
        entries: &[(String, Self)],
        scope: &dyn Scope,
        missing: Missing,
        copies: &mut Copies,
    ) -> Result<Map<String, Value>, ExprError> {
        let mut map = Map::with_capacity(entries.len());
        for (key, item) in entries {
            let value = match (&item.0, missing) {
                (Tree::Text(template), Missing::DropEntry) => {
                    template.value(scope)?.map(|value| copies.keep(value)).transpose()?
                }
                _ => Some(item.render_part(scope, missing, copies)?),
            };
            map.extend(value.map(|value| (key.clone(), value)));
        }
        Ok(map)
    }
}

/// The memory that the placeholders of one rendering have taken.
#[derive(Default)]
struct Copies(usize);

impl Copies {
    fn keep(&mut self, value: Cow<'_, Value>) -> Result<Value, ExprError> {
        self.0 += JsonSize::of(&value).memory();
        if self.0 > MAX_RENDERED_MIB << 20 {
            return Err(ExprError::TooLarge(MAX_RENDERED_MIB));
        }
        Ok(value.into_owned())
    }
}
