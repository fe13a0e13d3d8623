//! One placeholder.

use std::borrow::Cow;

use serde_json::Value;

use super::cast::Cast;
use super::path::{Path, descend, descend_payload, near_miss, parse_keys};
use crate::expr::scope::UnknownRoot;
use crate::expr::{EnvRef, ExprError, Root, Scope, as_text};
use crate::secret::{
    REFERENCE_PREFIX, Secret, Secrets, VARIABLE_PREFIX, names_a_credential, passwords_in,
};
use crate::wording::excerpt;

#[derive(Clone, Debug)]
pub(crate) struct Lookup {
    root: Root,
    written: String,
    path: Path,
    cast: Option<Cast>,
    fallback: Option<Box<Value>>,
}

impl Lookup {
    /// Reads what follows a `${`, and returns the text after its `}`.
    pub(super) fn parse(text: &str, unknown: UnknownRoot) -> Result<(Self, &str), ExprError> {
        Self::read(text.trim_start(), unknown).map_err(|reason| {
            let shown = text.split_inclusive(['}', '\n']).next().unwrap_or_default().trim_end();
            ExprError::Placeholder { placeholder: format!("${{{}", excerpt(shown)), reason }
        })
    }

    fn read(text: &str, unknown: UnknownRoot) -> Result<(Self, &str), String> {
        let (root, path, rest) = match text.strip_prefix(REFERENCE_PREFIX) {
            Some(key) => (Root::Secret, Path::default(), skip_secret_key(key)?),
            None => rooted_path(text, unknown)?,
        };
        let written = text[..text.len() - rest.len()].trim_end().to_owned();
        let (suffix, rest) = split_at_closing_brace(rest)?;
        let (cast, fallback) = parse_suffix(suffix.trim())?;
        let fallback = fallback.map(|text| Box::new(Value::from(text)));
        if let (Some(cast), Some(fallback)) = (cast, &fallback)
            && cast.apply(Cow::Borrowed(fallback)).is_none()
        {
            return Err(format!("the fallback is not {}", cast.wanted()));
        }
        Ok((Self { root, written, path, cast, fallback }, rest))
    }

    pub(crate) fn root(&self) -> Root {
        self.root
    }

    /// Whether this is `${decrypted:name}`, or `${env.CALLBOARD_SECRET_NAME}`, which reads the same.
    pub(crate) fn names_a_secret(&self) -> bool {
        self.root == Root::Secret
            || (self.root == Root::Env && self.name().starts_with(VARIABLE_PREFIX))
    }

    /// The path as it was written, root included.
    pub(crate) fn path(&self) -> &str {
        &self.written
    }

    pub(crate) fn fallback(&self) -> Option<&str> {
        self.fallback.as_deref().and_then(Value::as_str)
    }

    /// The dotted name after the root: a secret's key, a variable, or a node id and its fields.
    pub(crate) fn name(&self) -> &str {
        self.written.strip_prefix(REFERENCE_PREFIX).map_or(self.path.dotted(), str::trim_start)
    }

    /// The value after fallback and cast, or `None` when it is missing or null.
    pub(crate) fn resolve<'a>(
        &'a self,
        scope: &'a dyn Scope,
    ) -> Result<Option<Cow<'a, Value>>, ExprError> {
        self.apply_fallback_and_cast(self.find(scope)?)
    }

    pub(crate) fn text<'a>(&'a self, scope: &'a dyn Scope) -> Result<Cow<'a, str>, ExprError> {
        self.required_text(self.resolve(scope)?, scope)
    }

    pub(crate) fn secret_text<'a>(
        &'a self,
        scope: &'a dyn Scope,
        secrets: &Secrets,
        used: &mut Vec<Secret>,
    ) -> Result<Cow<'a, str>, ExprError> {
        self.check_still_set(scope)?;
        let secret = match self.root {
            Root::Secret if self.fallback().is_some() => secrets.get(self.name()).ok(),
            Root::Secret => Some(secrets.get(self.name())?),
            Root::Env => secrets.env(self.name()),
            _ => return self.text(scope),
        };
        let found = secret.as_ref().map(|secret| Cow::Owned(secret.expose().into()));
        used.extend(secret);
        self.required_text(self.apply_fallback_and_cast(found)?, scope)
    }

    /// Like [`Self::secret_text`], but `${env.NAME}` is plain text, unless it has a credential's
    /// name or holds a password.
    pub(crate) fn open_text<'a>(
        &'a self,
        scope: &'a dyn Scope,
        secrets: &Secrets,
        used: &mut Vec<Secret>,
    ) -> Result<Cow<'a, str>, ExprError> {
        if self.names_a_secret() {
            return self.secret_text(scope, secrets, used);
        }
        let text = self.text(scope)?;
        let holds_a_password = || passwords_in(&text).next().is_some();
        if self.root == Root::Env && (names_a_credential(self.name()) || holds_a_password()) {
            used.extend(secrets.env(self.name()));
        }
        Ok(text)
    }

    /// Fails if this variable or secret was set when the run started and is missing now. Using the
    /// fallback instead would silently change a resumed run.
    fn check_still_set(&self, scope: &dyn Scope) -> Result<(), ExprError> {
        scope.environment().check(|missing| EnvRef::read_by(self).as_ref() == Some(missing))
    }

    pub(super) fn missing(&self, scope: &dyn Scope) -> ExprError {
        let hint = match self.root {
            Root::Payload => near_miss(scope.payload().json(), self.path.keys()),
            Root::Start => near_miss(scope.start().json(), self.path.keys()),
            Root::Env => return ExprError::Unset { path: excerpt(self.path()) },
            _ => String::new(),
        };
        ExprError::Missing { path: excerpt(self.path()), hint }
    }

    fn find<'a>(&self, scope: &'a dyn Scope) -> Result<Option<Cow<'a, Value>>, ExprError> {
        let keys = self.path.keys();
        let mut splits = self.path.splits();
        let found = match self.root {
            Root::Payload => descend_payload(scope.payload(), keys),
            Root::Start => descend_payload(scope.start(), keys),
            Root::Context => descend(scope.context(), keys),
            Root::Metadata if keys.is_empty() => Some(&**scope.metadata()),
            Root::Metadata => {
                splits.find_map(|(key, rest)| descend(scope.metadata().get(key)?, rest))
            }
            Root::Variable => splits.find_map(|(name, rest)| descend(scope.variable(name)?, rest)),
            Root::Nodes => splits
                .find_map(|(id, rest)| Some((scope.node(id)?, rest)))
                .and_then(|(payload, rest)| descend_payload(payload, rest)),
            Root::Env => {
                self.check_still_set(scope)?;
                return Ok(scope
                    .environment()
                    .variable(self.name())
                    .map(|text| Cow::Owned(text.into())));
            }
            Root::Secret => return Err(ExprError::SecretNotAllowed { path: excerpt(self.path()) }),
        };
        Ok(found.filter(|value| !value.is_null()).map(Cow::Borrowed))
    }

    fn apply_fallback_and_cast<'a>(
        &'a self,
        found: Option<Cow<'a, Value>>,
    ) -> Result<Option<Cow<'a, Value>>, ExprError> {
        match (found.or(self.fallback.as_deref().map(Cow::Borrowed)), self.cast) {
            (Some(value), Some(cast)) => cast.apply(value).map(Some).ok_or_else(|| {
                ExprError::Cast { path: excerpt(self.path()), wanted: cast.wanted() }
            }),
            (value, _) => Ok(value),
        }
    }

    fn required_text<'a>(
        &self,
        value: Option<Cow<'a, Value>>,
        scope: &dyn Scope,
    ) -> Result<Cow<'a, str>, ExprError> {
        Ok(match value.ok_or_else(|| self.missing(scope))? {
            Cow::Borrowed(value) => as_text(value),
            Cow::Owned(Value::String(text)) => text.into(),
            Cow::Owned(other) => other.to_string().into(),
        })
    }
}

fn skip_secret_key(text: &str) -> Result<&str, String> {
    let (key, rest) = text.split_at(text.find([':', '{', '}']).unwrap_or(text.len()));
    if key.trim().is_empty() { Err("the secret's key is missing".into()) } else { Ok(rest) }
}

fn rooted_path(text: &str, unknown: UnknownRoot) -> Result<(Root, Path, &str), String> {
    let (mut keys, rest) = parse_keys(text)?;
    let open = unknown == UnknownRoot::Variable;
    if open && matches!(keys.as_slice(), [first, _, ..] if first.name == "json") {
        keys.remove(0);
    }
    let name = keys.first().map_or("", |key| &key.name);
    let root = match Root::named(name) {
        Some(root) => root,
        None if open => return Ok((Root::Variable, Path::new(keys), rest)),
        None => {
            let unknown = Root::unknown(name, |_| true);
            return Err(format!("{unknown}; write '$${{' for a literal '${{'"));
        }
    };
    keys.remove(0);
    match root {
        Root::Nodes if keys.is_empty() => Err("name a node, as in ${nodes.ask.content}".into()),
        Root::Env if keys.len() != 1 => Err("name one variable, as in ${env.HOME}".into()),
        _ => Ok((root, Path::new(keys), rest)),
    }
}

/// Braces may nest on the way, so that a fallback can be JSON text.
fn split_at_closing_brace(text: &str) -> Result<(&str, &str), String> {
    let mut depth = 0_usize;
    for (at, brace) in text.match_indices(['{', '}']) {
        match brace {
            "{" if text[..at].ends_with('$') => return Err("placeholders do not nest".into()),
            "{" => depth += 1,
            _ if depth == 0 => return Ok((&text[..at], &text[at + 1..])),
            _ => depth -= 1,
        }
    }
    Err("the closing '}' is missing".into())
}

/// The cast may stand before the fallback or after it.
fn parse_suffix(suffix: &str) -> Result<(Option<Cast>, Option<&str>), String> {
    let (before, fallback) = match suffix.split_once(":-") {
        Some((before, fallback)) => (before, Some(fallback.trim())),
        None => (suffix, None),
    };
    if let Some(name) = before.strip_prefix(':') {
        return Ok((Some(Cast::named(name)?), fallback));
    }
    if let Some(stray) = before.chars().next() {
        return Err(format!(
            "unexpected {stray:?}; a placeholder holds a path, not an expression, \
             and an unusual key is quoted, as in ['key']"
        ));
    }
    let trailing = fallback
        .and_then(|text| text.rsplit_once(':'))
        .map(|(text, name)| (Cast::named(name).ok(), Some(text.trim_end())))
        .filter(|(cast, _)| cast.is_some());
    Ok(trailing.unwrap_or((None, fallback)))
}
