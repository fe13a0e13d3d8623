//! The text that builders take. Its Rust type decides whether its placeholders are filled in, so that
//! text from outside the program cannot read a variable or a secret.

use std::fmt;

use serde_json::{Value, json};

use crate::expr::{NotAReference, SecretRef, escape};
use crate::secret::{REFERENCE_PREFIX, Secret};

const UNCLEAR: &str = "has '${' or 'decrypted:' in it, and may come from outside the program: give \
    it as Template::new(..) to have that filled in, or as Template::plain(..) to keep it as it is";
const NOT_AN_EXPRESSION: &str = "is an expression, and this text was made at run time: give it as \
    Template::new(..) if no part of it comes from outside the program";

/// The value of an option, which may have placeholders such as `${payload.question}`.
///
/// | Made from | Its placeholders |
/// |---|---|
/// | A string literal, or [`Template::new`] | Are filled in |
/// | A `String`, a `&String`, or [`Template::plain`] | Stay as they are written |
/// | A JSON [`Value`] | Are a mistake at load, since nothing tells who wrote them |
///
/// A `&str` that is not `'static` does not convert: pass it to [`Template::plain`].
///
/// ```
/// use callboard::{LlmCall, Provider, Template};
///
/// fn translator(language: &str, style_from_a_user: String) -> LlmCall {
///     LlmCall::new(Provider::Ollama, "llama3.2")
///         .system(style_from_a_user)
///         .prompt(Template::new(format!("Say in {language}: ${{payload.text}}")))
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Template {
    value: Value,
    is_plain: bool,
    /// Why it cannot be used. It follows the option's name in an error.
    mistake: Option<&'static str>,
}

impl Template {
    /// Text or JSON as a workflow file has it. Its placeholders can read variables and secrets, so
    /// no part of it may come from a user.
    pub fn new(written: impl Into<Value>) -> Self {
        Self { value: written.into(), is_plain: false, mistake: None }
    }

    /// Text or JSON that is used exactly as it is.
    pub fn plain(value: impl Into<Value>) -> Self {
        Self { is_plain: true, ..Self::new(value) }
    }

    /// For a value whose type does not tell a literal from a user's text.
    fn of_unknown_origin(value: Value) -> Self {
        let mistake = (escape(value.clone()) != value).then_some(UNCLEAR);
        Self { mistake, ..Self::plain(value) }
    }

    /// For an option that takes text as an expression, which cannot be made plain.
    pub(crate) fn or_expression(mut self) -> Self {
        if self.is_plain && self.value.is_string() {
            self.mistake = Some(NOT_AN_EXPRESSION);
        }
        self
    }

    /// For an option that takes an expression, or a list in which nothing is filled in.
    pub(crate) fn or_plain_list(self) -> Self {
        if self.value.is_array() { Self::new(self.value) } else { self.or_expression() }
    }

    /// Its text, if nothing in that will be filled in.
    pub(super) fn constant_text(&self) -> Option<&str> {
        let is_constant = |text: &&str| !text.contains("${") && !text.starts_with(REFERENCE_PREFIX);
        self.value.as_str().filter(|text| self.is_plain || is_constant(text))
    }

    pub(super) fn mistake(&self) -> Option<&'static str> {
        self.mistake
    }

    /// As a workflow file would have it.
    pub(crate) fn into_written(self) -> Value {
        if self.is_plain { escape(self.value) } else { self.value }
    }

    pub(crate) fn empty_map() -> Self {
        Self::new(json!({}))
    }

    /// Sets `key` in one that began as [`Template::empty_map`].
    pub(crate) fn with(mut self, key: &str, entry: impl Into<Self>) -> Self {
        let entry = entry.into();
        self.mistake = self.mistake.or(entry.mistake);
        self.value[key] = entry.into_written();
        self
    }

    /// As [`Template::with`], and adds to what `key` has.
    pub(crate) fn with_more(mut self, key: &str, more: Self) -> Self {
        self.mistake = self.mistake.or(more.mistake);
        append(&mut self.value[key], more.into_written());
        self
    }

    pub(crate) fn list(items: impl IntoIterator<Item = Self>) -> Self {
        let items = Vec::from_iter(items);
        let mistake = items.iter().find_map(Self::mistake);
        Self { mistake, ..Self::new(Value::from_iter(items.into_iter().map(Self::into_written))) }
    }
}

/// Adds `more` to `list`. Either may be one item in place of a list.
pub(super) fn append(list: &mut Value, more: Value) {
    let items = |value| if let Value::Array(items) = value { items } else { vec![value] };
    *list = match list.take() {
        Value::Null => more,
        earlier => [items(earlier), items(more)].concat().into(),
    };
}

impl From<&'static str> for Template {
    fn from(literal: &'static str) -> Self {
        Self::new(literal)
    }
}

impl From<&String> for Template {
    fn from(text: &String) -> Self {
        Self::plain(text.as_str())
    }
}

impl From<Value> for Template {
    fn from(value: Value) -> Self {
        Self::of_unknown_origin(value)
    }
}

impl From<Name> for Template {
    fn from(Name(name): Name) -> Self {
        name
    }
}

impl<T: Into<Self>> From<Vec<T>> for Template {
    fn from(items: Vec<T>) -> Self {
        Self::list(items.into_iter().map(Into::into))
    }
}

impl<T: Into<Self>, const N: usize> From<[T; N]> for Template {
    fn from(items: [T; N]) -> Self {
        Self::list(items.map(Into::into))
    }
}

macro_rules! plain_from {
    ($($type:ty),*) => {
        $(impl From<$type> for Template {
            fn from(value: $type) -> Self {
                Self::plain(value)
            }
        })*
    };
}

plain_from!(String, bool, f64, i32, i64, u16, u32, u64, usize);

/// A name, an address or a program's argument: any string, or a [`Template`].
///
/// A string is used as it is. One with `${` or `decrypted:` in it is a mistake at load, since its
/// type does not tell who wrote it: say which is meant with [`Template::new`] or [`Template::plain`].
#[derive(Clone, Debug)]
pub struct Name(Template);

impl<T: Into<String>> From<T> for Name {
    fn from(text: T) -> Self {
        Self(Template::of_unknown_origin(Value::String(text.into())))
    }
}

impl From<Template> for Name {
    fn from(template: Template) -> Self {
        Self(template)
    }
}

pub(crate) fn named(name: impl Into<Name>) -> Template {
    let Name(template) = name.into();
    template
}

pub(crate) fn names(names: impl IntoIterator<Item = impl Into<Name>>) -> Template {
    Template::list(names.into_iter().map(named))
}

/// A key or a token for a builder. The key itself is never shown or stored.
///
/// A `String` or a [`Secret`] is always the key itself. A string literal or a [`Template::new`] may
/// also be a reference: `decrypted:NAME` or `${env.NAME}`. Give any other `&str` as `Secret::from(key)`.
#[derive(Clone)]
pub struct Key(pub(super) KeySource);

#[derive(Clone)]
pub(super) enum KeySource {
    Given(Secret),
    Reference(Template),
}

impl Key {
    /// For a use outside any node, where it is looked up at once.
    pub(crate) fn into_reference(self) -> Result<SecretRef, NotAReference> {
        match self.0 {
            KeySource::Given(secret) => Ok(SecretRef::Given(secret)),
            KeySource::Reference(it) => SecretRef::parse(it.value.as_str().unwrap_or_default()),
        }
    }
}

impl From<Secret> for Key {
    fn from(key: Secret) -> Self {
        Self(KeySource::Given(key))
    }
}

impl From<String> for Key {
    fn from(key: String) -> Self {
        Secret::from(key).into()
    }
}

impl From<&String> for Key {
    fn from(key: &String) -> Self {
        Secret::from(key.as_str()).into()
    }
}

impl From<&'static str> for Key {
    fn from(literal: &'static str) -> Self {
        Template::new(literal).into()
    }
}

impl From<Template> for Key {
    fn from(template: Template) -> Self {
        let given = template.constant_text().map(Secret::from);
        Self(given.map_or(KeySource::Reference(template), KeySource::Given))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").finish_non_exhaustive()
    }
}
