//! What travels between nodes: a payload and its metadata.

mod size;
mod text;

use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, LazyLock, OnceLock};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

pub(crate) use self::size::Scanner;
pub use self::size::{JsonSize, OverLimit};
pub(crate) use self::text::RESERVED_KEY;
use self::text::{FEW_VALUES, Text};
use crate::long_numbers;

/// The JSON body of a [`Message`]. It dereferences to a [`Value`] and is cheap to clone.
#[derive(Clone)]
pub struct Payload(Arc<dyn Body>);

/// A payload in its original Rust type. It is converted to JSON only when something reads it as
/// JSON.
pub(crate) trait Body: Any + Send + Sync {
    fn json(&self) -> &Value;

    fn field(&self, key: &str) -> Option<&Value> {
        self.json().get(key)
    }

    fn size(&self) -> JsonSize {
        JsonSize::of(self.json())
    }
}

impl Body for Value {
    fn json(&self) -> &Value {
        self
    }
}

/// The name of a typed payload's main text, and how to get at it.
pub(crate) type MainText<T> = (&'static str, fn(&T) -> &str);

struct Typed<T> {
    value: T,
    json: OnceLock<Value>,
    /// The main text field and its cached JSON. Most readers want only that, so it is converted
    /// alone.
    main: Option<(MainText<T>, OnceLock<Value>)>,
}

impl<T: Serialize + Send + Sync + 'static> Body for Typed<T> {
    fn json(&self) -> &Value {
        self.json.get_or_init(|| serde_json::to_value(&self.value).unwrap_or_default())
    }

    fn field(&self, key: &str) -> Option<&Value> {
        match &self.main {
            Some(((name, text), json)) if *name == key => {
                Some(json.get_or_init(|| text(&self.value).into()))
            }
            _ => self.json().get(key),
        }
    }
}

impl Payload {
    /// Reads JSON text. If it has many values, it is kept as text until something needs them.
    ///
    /// # Errors
    ///
    /// If it is not JSON, is nested more than 127 deep, or holds a whole number that does not fit 64 bits.
    pub fn from_json(json: &[u8]) -> serde_json::Result<Self> {
        if json.len() <= FEW_VALUES || JsonSize::of_text(json).values() <= FEW_VALUES {
            return long_numbers::parse_json::<Value>(json).map(Self::from);
        }
        long_numbers::parse_with(json, |json| {
            let mut parser = serde_json::Deserializer::from_slice(json);
            let payload = Text::read(&mut parser)?;
            parser.end().map(|()| payload)
        })
    }

    pub(crate) fn from_body(body: impl Body) -> Self {
        Self(Arc::new(body))
    }

    /// Keeps `value` as it is, so that [`Payload::into_typed`] can hand it back with no JSON made.
    pub(crate) fn typed<T: Serialize + Send + Sync + 'static>(
        value: T,
        main: Option<MainText<T>>,
    ) -> Self {
        let main = main.map(|main| (main, OnceLock::new()));
        Self::from_body(Typed { value, json: OnceLock::new(), main })
    }

    pub(crate) fn body<B: Body>(&self) -> Option<&B> {
        (&*self.0 as &dyn Any).downcast_ref()
    }

    pub(crate) fn into_typed<T: Clone + Send + Sync + 'static>(self) -> Option<T> {
        let any: Arc<dyn Any + Send + Sync> = self.0;
        let typed = any.downcast::<Typed<T>>().ok()?;
        Some(Arc::try_unwrap(typed).map_or_else(|shared| shared.value.clone(), |own| own.value))
    }

    /// The whole payload as JSON.
    pub fn json(&self) -> &Value {
        self.0.json()
    }

    /// The text that it is about: itself, a model's answer, or a tool's result.
    pub fn main_text(&self) -> Option<&str> {
        let of_a_call = || {
            let text = self["content"].as_str().or(self["text"].as_str());
            text.filter(|text| self["success"] == true && !text.is_empty())
        };
        self.json().as_str().or_else(of_a_call)
    }

    /// One top-level field, which can be much cheaper to get than the whole.
    pub fn field(&self, key: &str) -> Option<&Value> {
        self.0.field(key)
    }

    /// How large it is. This does not parse a payload that is kept as text.
    pub fn size(&self) -> JsonSize {
        self.0.size()
    }

    /// About how much memory its [compact](Payload::compact) form takes.
    pub(crate) fn compact_bytes(&self) -> usize {
        let size = self.size();
        if size.values() <= FEW_VALUES { size.memory() } else { size.bytes() }
    }

    /// An equal payload for one look. If this one is kept as text, it stays unparsed.
    pub(crate) fn scratch_copy(&self) -> Self {
        self.body::<Text>().map_or_else(|| self.clone(), Text::unparsed_copy)
    }

    /// An equal payload that takes as little memory as it can, for keeping.
    pub(crate) fn compact(&self) -> Self {
        if self.body::<Text>().is_some() || self.size().values() <= FEW_VALUES {
            return self.scratch_copy();
        }
        Text::payload(self.json().to_string()).unwrap_or_else(|_| self.clone())
    }
}

impl Default for Payload {
    fn default() -> Self {
        Value::Object(Map::new()).into()
    }
}

impl Deref for Payload {
    type Target = Value;

    fn deref(&self) -> &Value {
        self.json()
    }
}

impl From<Value> for Payload {
    fn from(value: Value) -> Self {
        Self::from_body(value)
    }
}

impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        match (self.body::<Text>(), other.body::<Text>()) {
            (Some(one), Some(other)) if one.as_str() == other.as_str() => true,
            _ => self.json() == other.json(),
        }
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.json().fmt(f)
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.body::<Text>() {
            Some(text) => text.serialize(serializer),
            None => self.json().serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Text::read(deserializer).map_err(serde::de::Error::custom)
    }
}

/// The flat JSON object that rides along with a payload. It dereferences to a [`Value`], and is
/// cheap to clone.
#[derive(Clone, Deserialize)]
#[serde(from = "Map<String, Value>")]
pub struct Metadata(Arc<Entries>);

/// The metadata as a list. Nearly every node adds a key and few read one, so this is faster than a
/// map.
#[derive(Default)]
struct Entries {
    list: Vec<(Cow<'static, str>, Value)>,
    json: OnceLock<Value>,
}

impl Clone for Entries {
    fn clone(&self) -> Self {
        Self { list: self.list.clone(), json: OnceLock::new() }
    }
}

impl Metadata {
    /// The value of one key.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.list.iter().find(|(known, _)| known == key).map(|(_, value)| value)
    }

    /// Sets one key. Dots in `key` do not nest.
    pub fn insert(&mut self, key: impl Into<Cow<'static, str>>, value: impl Into<Value>) {
        let key = key.into();
        let list = self.list_mut();
        match list.iter_mut().find(|(known, _)| *known == key) {
            Some((_, old)) => *old = value.into(),
            None => list.push((key, value.into())),
        }
    }

    /// Drops every key that `unwanted` picks.
    pub(crate) fn remove_where(&mut self, unwanted: impl Fn(&str) -> bool) {
        if self.0.list.iter().any(|(key, _)| unwanted(key)) {
            self.list_mut().retain(|(key, _)| !unwanted(key));
        }
    }

    fn list_mut(&mut self) -> &mut Vec<(Cow<'static, str>, Value)> {
        let entries = Arc::make_mut(&mut self.0);
        entries.json.take();
        &mut entries.list
    }
}

impl Default for Metadata {
    fn default() -> Self {
        static EMPTY: LazyLock<Metadata> = LazyLock::new(|| Metadata(Arc::default()));
        EMPTY.clone()
    }
}

impl From<Map<String, Value>> for Metadata {
    fn from(map: Map<String, Value>) -> Self {
        let list = map.into_iter().map(|(key, value)| (key.into(), value)).collect();
        Self(Arc::new(Entries { list, json: OnceLock::new() }))
    }
}

impl Deref for Metadata {
    type Target = Value;

    fn deref(&self) -> &Value {
        self.0.json.get_or_init(|| self.0.list.iter().cloned().collect())
    }
}

impl PartialEq for Metadata {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl fmt::Debug for Metadata {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl Serialize for Metadata {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.list.iter().map(|(key, value)| (key, value)))
    }
}

/// A payload with its metadata.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// The data. Most nodes replace it.
    pub payload: Payload,
    /// Facts that outlive the payload. Nodes add to it.
    pub metadata: Metadata,
}

impl Message {
    /// A message with no metadata.
    pub fn new(payload: impl Into<Payload>) -> Self {
        Self { payload: payload.into(), metadata: Metadata::default() }
    }

    /// This message's metadata around another payload.
    pub fn with_payload(&self, payload: impl Into<Payload>) -> Self {
        Self { payload: payload.into(), metadata: self.metadata.clone() }
    }
}

impl From<Value> for Message {
    fn from(payload: Value) -> Self {
        Self::new(payload)
    }
}
