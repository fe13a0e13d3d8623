//! A payload that stays JSON text until something reads it. Parsed, it can be a hundred times larger.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_json::de::StrRead;
use serde_json::value::RawValue;

use super::{Body, JsonSize, Payload};

/// JSON with no more values than this is parsed at once. Ten thousand such requests still fit in memory.
pub(super) const FEW_VALUES: usize = 256;
/// The most fields that an object may have for them to be read one by one.
const FEW_FIELDS: usize = 64;

/// `serde_json` writes an object with this key as it is, but parses it as a `RawValue`.
pub(crate) const RESERVED_KEY: &str = r#""$serde_json::private::RawValue":"#;

/// An object's fields by name. One with many values is `None`.
type Fields = HashMap<String, Option<Value>>;

pub(super) struct Text {
    /// Compact JSON that is known to parse.
    text: Arc<String>,
    size: JsonSize,
    json: OnceLock<Value>,
    fields: OnceLock<Option<Fields>>,
}

impl Text {
    /// Reads a payload from any format, without building its values if they are many.
    pub(super) fn read<'de>(source: impl Deserializer<'de>) -> serde_json::Result<Payload> {
        let mut text = Vec::new();
        serde_transcode::transcode(source, &mut serde_json::Serializer::new(&mut text))?;
        Self::payload(String::from_utf8(text).map_err(serde_json::Error::custom)?)
    }

    /// `text` is what `serde_json` has written.
    pub(super) fn payload(mut text: String) -> serde_json::Result<Payload> {
        let size = JsonSize::of_text(text.as_bytes());
        if size.values() <= FEW_VALUES || text.contains(RESERVED_KEY) {
            return Value::deserialize(&mut parser(&text)).map(Payload::from);
        }
        text.shrink_to_fit();
        Ok(Self::unparsed(Arc::new(text), size))
    }

    /// The same text, without what has been parsed of it.
    pub(super) fn unparsed_copy(&self) -> Payload {
        Self::unparsed(self.text.clone(), self.size)
    }

    fn unparsed(text: Arc<String>, size: JsonSize) -> Payload {
        Payload::from_body(Self { text, size, json: OnceLock::new(), fields: OnceLock::new() })
    }

    pub(super) fn as_str(&self) -> &str {
        &self.text
    }

    fn read_fields(&self) -> Option<Fields> {
        let fields: HashMap<String, &RawValue> = serde_json::from_str(&self.text).ok()?;
        let read = |(key, raw): (String, &RawValue)| {
            let is_small = JsonSize::of_text(raw.get().as_bytes()).values() <= FEW_VALUES;
            (key, is_small.then(|| Value::deserialize(&mut parser(raw.get())).ok()).flatten())
        };
        (fields.len() <= FEW_FIELDS).then(|| fields.into_iter().map(read).collect())
    }
}

/// Whatever the text was first read from has limited its depth.
fn parser(text: &str) -> serde_json::Deserializer<StrRead<'_>> {
    let mut parser = serde_json::Deserializer::from_str(text);
    parser.disable_recursion_limit();
    parser
}

impl Body for Text {
    fn json(&self) -> &Value {
        self.json.get_or_init(|| Value::deserialize(&mut parser(&self.text)).unwrap_or_default())
    }

    fn field(&self, key: &str) -> Option<&Value> {
        if self.json.get().is_none()
            && let Some(fields) = self.fields.get_or_init(|| self.read_fields())
            && let Some(small) = fields.get(key)?
        {
            return Some(small);
        }
        self.json().get(key)
    }

    fn size(&self) -> JsonSize {
        self.size
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_transcode::transcode(&mut parser(&self.text), serializer)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn many_values_are_parsed_only_when_they_are_read() {
        let whole = json!({ "name": "é\n", "rows": vec![json!({ "a": 0.1 }); FEW_VALUES] });
        let payload = Payload::from_json(format!("{whole:#}").as_bytes()).unwrap();
        let is_parsed = |payload: &Payload| payload.body::<Text>().unwrap().json.get().is_some();

        assert_eq!(serde_json::to_string(&payload).unwrap(), whole.to_string());
        assert_eq!((payload.field("name"), payload.field("none")), (Some(&whole["name"]), None));
        assert_eq!(payload, serde_json::from_value(whole.clone()).unwrap());
        assert!(!is_parsed(&payload));

        assert_eq!(payload.field("rows"), Some(&whole["rows"]));
        assert!(is_parsed(&payload) && !is_parsed(&payload.compact()));
        assert_eq!(*Payload::from(whole.clone()).compact(), whole);
    }

    #[test]
    fn text_that_could_not_be_parsed_later_is_refused_now() {
        let reserved = format!("{{{RESERVED_KEY}1}}]");
        for end in ["1e999]", "123456789012345678901]", "0] 1", "0", &"[".repeat(200), &reserved] {
            let text = format!("[{}{end}", "0,".repeat(FEW_VALUES));
            assert!(Payload::from_json(text.as_bytes()).is_err(), "{end}");
        }
    }
}
