//! Reads the keys of one map, noting each mistake and carrying on.

use serde_json::{Map, Value};

use crate::suggest::did_you_mean;
use crate::workflow::{Document, Fault, Place};

const MAX_ID_CHARS: usize = 256;

/// A map and where it is.
pub(crate) struct Fields<'a> {
    pub(crate) map: &'a Map<String, Value>,
    pub(crate) place: Place,
}

impl<'a> Fields<'a> {
    /// The value of `key`. Null counts as absent.
    pub(crate) fn get(&self, key: &str) -> Option<&'a Value> {
        self.map.get(key).filter(|value| !value.is_null())
    }

    pub(crate) fn has_any(&self, keys: &[&str]) -> bool {
        keys.iter().any(|key| self.map.contains_key(*key))
    }
}

pub(crate) struct Reader<'a> {
    pub(crate) document: &'a Document,
    pub(crate) faults: &'a mut Vec<Fault>,
    pub(crate) max_nodes: usize,
}

impl Reader<'_> {
    pub(crate) fn fault(&mut self, place: &Place, message: impl Into<String>) {
        self.faults.push(self.document.fault(place, message));
    }

    pub(crate) fn map<'v>(
        &mut self,
        value: &'v Value,
        place: Place,
        what: &str,
    ) -> Option<Fields<'v>> {
        if !value.is_object() {
            self.fault(&place, format!("{what} must be a map"));
        }
        Some(Fields { map: value.as_object()?, place })
    }

    /// The items of `key`; none when it is absent or not a list.
    pub(crate) fn list<'v>(&mut self, fields: &Fields<'v>, key: &str) -> &'v [Value] {
        match fields.map.get(key) {
            Some(Value::Array(items)) => return items,
            Some(_) => self.fault(&fields.place.key(key), format!("{key} must be a list")),
            None => {}
        }
        &[]
    }

    /// Optional text. YAML turns a bare `7` or `true` into another type, so those count too.
    pub(crate) fn text(&mut self, fields: &Fields<'_>, key: &str) -> Option<String> {
        match fields.get(key)? {
            Value::String(text) => Some(text.clone()),
            scalar @ (Value::Number(_) | Value::Bool(_)) => Some(scalar.to_string()),
            _ => {
                self.fault(&fields.place.key(key), format!("{key} must be text"));
                None
            }
        }
    }

    pub(crate) fn required(&mut self, fields: &Fields<'_>, key: &str) -> Option<String> {
        if fields.get(key).is_none() {
            self.fault(&fields.place.key(key), format!("{key} is mandatory"));
        }
        self.text(fields, key)
    }

    /// An optional id. A bad one is reported but still returned, so that references to it cause no
    /// further faults.
    pub(crate) fn id(&mut self, fields: &Fields<'_>, key: &str) -> Option<String> {
        let id = self.text(fields, key)?;
        self.check_id(&id, &fields.place.key(key), key);
        Some(id)
    }

    pub(crate) fn check_id(&mut self, id: &str, place: &Place, what: &str) {
        let rule = if id.trim().is_empty() {
            "must not be blank".to_owned()
        } else if id.chars().count() > MAX_ID_CHARS {
            format!("must have at most {MAX_ID_CHARS} characters")
        } else if id.contains(['/', '\\']) || id.contains("..") || id.contains(char::is_control) {
            "must not contain '/', '\\', '..' or control characters".to_owned()
        } else {
            return;
        };
        self.fault(place, format!("{what} {rule}"));
    }

    /// Reports each key outside `known`, with `advice` after it.
    pub(crate) fn check_keys(&mut self, fields: &Fields<'_>, known: &[&[&str]], advice: &str) {
        let known = || known.iter().copied().flatten().copied();
        let at_top = fields.place == Place::default();
        for key in fields.map.keys() {
            let for_editors = at_top && (key == "$schema" || key.starts_with("x-"));
            if !for_editors && !known().any(|name| name == key) {
                let hint = did_you_mean(key, known());
                let message = format!("unknown key '{}'{hint}{advice}", key.escape_debug());
                self.fault(&fields.place.key(key), message);
            }
        }
    }

    /// Reports each of `keys` that has a non-empty value as unsupported, so that it is not silently
    /// ignored.
    pub(crate) fn refuse(&mut self, fields: &Fields<'_>, keys: &[&str]) {
        for key in keys {
            match fields.get(key) {
                None => {}
                Some(Value::Array(items)) if items.is_empty() => {}
                Some(Value::Object(entries)) if entries.is_empty() => {}
                Some(_) => self.fault(&fields.place.key(key), format!("'{key}' is not supported")),
            }
        }
    }
}
