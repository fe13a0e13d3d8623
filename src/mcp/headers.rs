//! Arguments that the modern protocol mirrors into HTTP headers, for gateways to route by.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

const MARK: &str = "x-mcp-header";
const WRAPPER: (&str, &str) = ("=?base64?", "?=");
/// Keywords that hold data, where the mark's name is just a word.
const DATA_KEYWORDS: [&str; 4] = ["const", "default", "enum", "examples"];

/// Why a tool's marks cannot be honoured, which makes the tool unusable.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum MarkError {
    #[error("an {MARK} is not a valid header name")]
    Name,
    #[error("an {MARK} is used twice")]
    Duplicate,
    #[error("an {MARK} is not on a string, integer or boolean")]
    Type,
    #[error("an {MARK} is not reached through `properties` alone")]
    Place,
}

/// The marked properties of one tool.
#[derive(Debug, Default)]
pub(crate) struct ParamHeaders(Vec<Mark>);

#[derive(Debug)]
struct Mark {
    header: String,
    path: Vec<String>,
}

impl ParamHeaders {
    /// The walk is as deep as the schema, which the JSON parser has already bounded.
    pub(crate) fn of(schema: &Value) -> Result<Self, MarkError> {
        let mut marks = Vec::new();
        collect(schema, &mut Vec::new(), &mut marks)?;
        marks.sort_unstable_by(|a, b| a.header.cmp(&b.header));
        if marks.array_windows().any(|[a, b]| a.header == b.header) {
            return Err(MarkError::Duplicate);
        }
        Ok(Self(marks))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The name and value of each header that `arguments` call for.
    pub(crate) fn for_arguments<'a>(
        &'a self,
        arguments: &'a Value,
    ) -> impl Iterator<Item = (&'a str, Cow<'a, str>)> {
        self.0.iter().filter_map(move |mark| {
            let value = match mark.path.iter().try_fold(arguments, |value, key| value.get(key))? {
                Value::String(text) => header_text(text),
                plain @ (Value::Bool(_) | Value::Number(_)) => plain.to_string().into(),
                Value::Null | Value::Array(_) | Value::Object(_) => return None,
            };
            Some((mark.header.as_str(), value))
        })
    }
}

fn collect<'a>(
    schema: &'a Value,
    path: &mut Vec<&'a str>,
    marks: &mut Vec<Mark>,
) -> Result<(), MarkError> {
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        match (keyword.as_str(), value) {
            (MARK, name) => marks.push(mark(name, &schema["type"], path)?),
            ("properties", Value::Object(properties)) => {
                for (name, property) in properties {
                    path.push(name);
                    collect(property, path, marks)?;
                    path.pop();
                }
            }
            _ if hides_mark(keyword, value) => return Err(MarkError::Place),
            _ => {}
        }
    }
    Ok(())
}

fn mark(name: &Value, kind: &Value, path: &[&str]) -> Result<Mark, MarkError> {
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    let name = name.as_str().filter(|name| !name.is_empty() && name.bytes().all(is_token));
    let header = format!("mcp-param-{}", name.ok_or(MarkError::Name)?.to_ascii_lowercase());
    if path.is_empty() {
        return Err(MarkError::Place);
    }
    let kinds = kind.as_array().map_or(std::slice::from_ref(kind), Vec::as_slice);
    let mut kinds = kinds.iter().map(Value::as_str).filter(|kind| *kind != Some("null"));
    match (kinds.next().flatten(), kinds.next()) {
        (Some("string" | "integer" | "boolean"), None) => {
            Ok(Mark { header, path: path.iter().map(|&key| key.into()).collect() })
        }
        _ => Err(MarkError::Type),
    }
}

fn hides_mark(keyword: &str, value: &Value) -> bool {
    match value {
        _ if DATA_KEYWORDS.contains(&keyword) => false,
        Value::Object(map) => map.iter().any(|(key, value)| hides_mark(key, value)),
        Value::Array(items) => items.iter().any(|item| hides_mark("", item)),
        _ => keyword == MARK,
    }
}

/// `text` as a header value, wrapped in base64 if it would not arrive unchanged.
pub(crate) fn header_text(text: &str) -> Cow<'_, str> {
    let (open, close) = WRAPPER;
    let survives = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && !(text.starts_with(open) && text.ends_with(close));
    if survives { text.into() } else { format!("{open}{}{close}", STANDARD.encode(text)).into() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn marked(kind: &str, header: &str) -> Value {
        json!({ "type": kind, MARK: header })
    }

    #[test]
    fn marked_arguments_become_headers() {
        let schema = json!({ "properties": {
            "dry": marked("boolean", "Dry"),
            "absent": marked("string", "Absent"),
            "null": { "type": ["string", "null"], MARK: "Null" },
            "at": { "properties": { "zone": marked("integer", "Zone") }, "default": { MARK: "" } },
        } });
        let arguments = json!({ "dry": true, "null": null, "at": { "zone": -3 } });
        let marks = ParamHeaders::of(&schema).unwrap();
        assert_eq!(
            marks.for_arguments(&arguments).collect::<Vec<_>>(),
            [("mcp-param-dry", "true".into()), ("mcp-param-zone", "-3".into())]
        );
    }

    #[test]
    fn faulty_marks_are_told_apart() {
        for (properties, fault) in [
            (json!({ "a": marked("string", "") }), MarkError::Name),
            (json!({ "a": marked("string", "A: b") }), MarkError::Name),
            (json!({ "a": marked("number", "A") }), MarkError::Type),
            (
                json!({ "a": marked("string", "A"), "b": marked("string", "a") }),
                MarkError::Duplicate,
            ),
            (json!({ "a": { "items": marked("string", "A") } }), MarkError::Place),
            (json!({ "a": { "oneOf": [marked("string", "A")] } }), MarkError::Place),
        ] {
            assert_eq!(ParamHeaders::of(&json!({ "properties": properties })).unwrap_err(), fault);
        }
    }

    #[test]
    fn text_that_a_header_would_change_is_wrapped() {
        assert_eq!(header_text("eu west"), "eu west");
        assert_eq!(header_text(""), "");
        assert_eq!(header_text("é"), "=?base64?w6k=?=");
        for text in [" a", "a\r\nb: c", "=?base64?YQ==?="] {
            assert_eq!(header_text(text), format!("=?base64?{}?=", STANDARD.encode(text)));
        }
    }
}
