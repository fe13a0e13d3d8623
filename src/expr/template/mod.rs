//! Text with `${...}` placeholders.

mod cast;
mod json;
mod lookup;
mod path;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use serde_json::Value;

pub(crate) use json::{JsonTemplate, Missing};
pub(crate) use lookup::Lookup;

use super::scope::UnknownRoot;
use super::{ExprError, Root, Scope};
use crate::secret::{REFERENCE_PREFIX, Secret, Secrets};

/// Keeps a template that repeats a large value from exhausting memory.
const MAX_RENDERED_MIB: usize = 512;
/// What follows `${` for a dollar sign. The second suits YAML in single quotes.
const DOLLAR_SIGNS: [&str; 2] = ["'$'}", "\"$\"}"];

/// The path of the first `$${...}` in `text` that would read the message if it were not escaped. Its
/// author more likely meant a price than a literal `${`.
pub(crate) fn escaped_placeholder(text: &str) -> Option<String> {
    let parse = |after| Lookup::parse(after, UnknownRoot::Refuse).ok();
    let mut lookups = text.split("$${").skip(1).filter_map(parse).map(|(lookup, _)| lookup);
    let found = lookups.find(|lookup| !matches!(lookup.root(), Root::Env | Root::Secret));
    found.map(|lookup| lookup.path().into())
}

/// Parsed text. A placeholder is `${path}`, with an optional `:cast` and `:-fallback`. `$${`
/// stands for a literal `${`, and `${'$'}` for a dollar sign. `${:}` is a colon that cannot be part
/// of a secret's name.
#[derive(Clone, Debug)]
pub(crate) struct Template {
    parts: Vec<Part>,
}

#[derive(Clone, Debug)]
pub(crate) enum Part {
    Text(String),
    Lookup(Lookup),
}

/// Writes `value` so that it renders as itself, and names no secret.
pub(crate) fn escape(value: Value) -> Value {
    match value {
        Value::String(text) => {
            let no_reference = REFERENCE_PREFIX.replace(':', "${:}");
            text.replace("${", "$${").replace(REFERENCE_PREFIX, &no_reference).into()
        }
        Value::Array(items) => items.into_iter().map(escape).collect(),
        Value::Object(map) => map.into_iter().map(|(key, item)| (key, escape(item))).collect(),
        other => other,
    }
}

impl Template {
    pub(crate) fn parse(text: &str) -> Result<Self, ExprError> {
        Self::parse_with(text, UnknownRoot::Refuse)
    }

    /// Like [`Template::parse`], but an unknown root names a [`Scope::variable`].
    pub(crate) fn parse_open(text: &str) -> Result<Self, ExprError> {
        Self::parse_with(text, UnknownRoot::Variable)
    }

    fn parse_with(mut rest: &str, unknown: UnknownRoot) -> Result<Self, ExprError> {
        let mut parts = Vec::new();
        let mut text = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            text.push_str(before);
            if before.ends_with('$') {
                text.push('{');
                rest = after;
                continue;
            }
            if let Some(after) = DOLLAR_SIGNS.iter().find_map(|sign| after.strip_prefix(sign)) {
                text.push('$');
                rest = after;
                continue;
            }
            if !text.is_empty() {
                parts.push(Part::Text(std::mem::take(&mut text)));
            }
            if let Some(after) = after.strip_prefix(":}") {
                text.push(':');
                rest = after;
                continue;
            }
            let (lookup, after) = Lookup::parse(after, unknown)?;
            parts.push(Part::Lookup(lookup));
            rest = after;
        }
        text.push_str(rest);
        if !text.is_empty() {
            parts.push(Part::Text(text));
        }
        Ok(Self { parts })
    }

    pub(crate) fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// The text, when it has no placeholder.
    pub(crate) fn literal(&self) -> Option<&str> {
        match self.parts() {
            [] => Some(""),
            [Part::Text(text)] => Some(text),
            _ => None,
        }
    }

    /// Whether this is one placeholder with nothing around it.
    pub(crate) fn is_lone(&self) -> bool {
        self.lone().is_some()
    }

    /// Whether the text can differ from one message to the next.
    pub(crate) fn reads_message(&self) -> bool {
        !self.reads_only(&[Root::Env, Root::Secret])
    }

    /// Whether any of its placeholders [names a secret](Lookup::names_a_secret).
    pub(crate) fn names_a_secret(&self) -> bool {
        self.lookups().any(Lookup::names_a_secret)
    }

    pub(crate) fn reads_only(&self, roots: &[Root]) -> bool {
        self.lookups().all(|lookup| roots.contains(&lookup.root()))
    }

    /// The dotted text after each `nodes.`: an id, perhaps followed by fields.
    pub(crate) fn node_ids(&self) -> impl Iterator<Item = &str> {
        self.lookups().filter(|lookup| lookup.root() == Root::Nodes).map(Lookup::name)
    }

    /// Fills in the placeholders. A value that is missing or null is an error, and so is a secret.
    pub(crate) fn render<'a>(&'a self, scope: &'a dyn Scope) -> Result<Cow<'a, str>, ExprError> {
        self.join(|lookup| lookup.text(scope))
    }

    /// A lone placeholder's value (`None` when missing or null), or else the rendered text.
    pub(crate) fn value<'a>(
        &'a self,
        scope: &'a dyn Scope,
    ) -> Result<Option<Cow<'a, Value>>, ExprError> {
        match self.lone() {
            Some(lookup) => lookup.resolve(scope),
            None => Ok(Some(Cow::Owned(self.render(scope)?.into()))),
        }
    }

    /// Renders with `${decrypted:key}` allowed. Those and `env` values are added to `used`, so that
    /// the caller can mask them.
    pub(crate) fn render_secret(
        &self,
        scope: &dyn Scope,
        secrets: &Secrets,
        used: &mut Vec<Secret>,
    ) -> Result<String, ExprError> {
        self.join(|lookup| lookup.secret_text(scope, secrets, used)).map(Cow::into_owned)
    }

    /// Renders with the text that `fill` gives for each placeholder.
    pub(crate) fn join<'a>(
        &'a self,
        mut fill: impl FnMut(&'a Lookup) -> Result<Cow<'a, str>, ExprError>,
    ) -> Result<Cow<'a, str>, ExprError> {
        let mut joined = Cow::Borrowed("");
        for part in &self.parts {
            let piece = match part {
                Part::Text(text) => Cow::Borrowed(text.as_str()),
                Part::Lookup(lookup) => fill(lookup)?,
            };
            if joined.len() + piece.len() > MAX_RENDERED_MIB << 20 {
                return Err(ExprError::TooLarge(MAX_RENDERED_MIB));
            }
            joined += piece;
        }
        Ok(joined)
    }

    fn lone(&self) -> Option<&Lookup> {
        match self.parts() {
            [Part::Lookup(lookup)] => Some(lookup),
            _ => None,
        }
    }

    fn lookups(&self) -> impl Iterator<Item = &Lookup> {
        self.parts.iter().filter_map(|part| match part {
            Part::Lookup(lookup) => Some(lookup),
            Part::Text(_) => None,
        })
    }
}
