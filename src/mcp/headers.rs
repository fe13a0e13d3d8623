//! Tool arguments that modern revisions copy into HTTP headers, so that gateways can route by them.
//! A tool asks for this with an `x-mcp-header` annotation on a property of its schema.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

const ANNOTATION: &str = "x-mcp-header";
const BASE64_DELIMITERS: (&str, &str) = ("=?base64?", "?=");
/// Keywords whose values are data. An `x-mcp-header` key inside them is not an annotation.
const DATA_KEYWORDS: [&str; 4] = ["const", "default", "enum", "examples"];

/// Why a tool's annotations are invalid, which makes the tool unusable.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum ParamHeaderError {
    #[error("an {ANNOTATION} is not a valid header name")]
    Name,
    #[error("an {ANNOTATION} is used twice")]
    Duplicate,
    #[error("an {ANNOTATION} is not on a string, integer or boolean")]
    Type,
    #[error("an {ANNOTATION} is not reached through `properties` alone")]
    Place,
}

/// The annotated properties of one tool.
#[derive(Debug, Default)]
pub(crate) struct ParamHeaders(Vec<ParamHeader>);

#[derive(Debug)]
struct ParamHeader {
    header: String,
    path: Vec<String>,
}

impl ParamHeaders {
    /// Finds the annotations in a tool's schema. The JSON parser has already bounded its depth, so
    /// recursion is safe.
    pub(crate) fn of(schema: &Value) -> Result<Self, ParamHeaderError> {
        let mut annotations = Vec::new();
        collect(schema, &mut Vec::new(), &mut annotations)?;
        annotations.sort_unstable_by(|a, b| a.header.cmp(&b.header));
        if annotations.array_windows().any(|[a, b]| a.header == b.header) {
            return Err(ParamHeaderError::Duplicate);
        }
        Ok(Self(annotations))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The name and value of each header that `arguments` call for.
    pub(crate) fn for_arguments<'a>(
        &'a self,
        arguments: &'a Value,
    ) -> impl Iterator<Item = (&'a str, Cow<'a, str>)> {
        self.0.iter().filter_map(move |annotation| {
            let value =
                match annotation.path.iter().try_fold(arguments, |value, key| value.get(key))? {
                    Value::String(text) => header_text(text),
                    plain @ (Value::Bool(_) | Value::Number(_)) => plain.to_string().into(),
                    Value::Null | Value::Array(_) | Value::Object(_) => return None,
                };
            Some((annotation.header.as_str(), value))
        })
    }
}

fn collect<'a>(
    schema: &'a Value,
    path: &mut Vec<&'a str>,
    annotations: &mut Vec<ParamHeader>,
) -> Result<(), ParamHeaderError> {
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        match (keyword.as_str(), value) {
            (ANNOTATION, name) => annotations.push(annotation(name, &schema["type"], path)?),
            ("properties", Value::Object(properties)) => {
                for (name, property) in properties {
                    path.push(name);
                    collect(property, path, annotations)?;
                    path.pop();
                }
            }
            _ if contains_annotation(keyword, value) => return Err(ParamHeaderError::Place),
            _ => {}
        }
    }
    Ok(())
}

fn annotation(name: &Value, kind: &Value, path: &[&str]) -> Result<ParamHeader, ParamHeaderError> {
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    let name = name.as_str().filter(|name| !name.is_empty() && name.bytes().all(is_token));
    let header = format!("mcp-param-{}", name.ok_or(ParamHeaderError::Name)?.to_ascii_lowercase());
    if path.is_empty() {
        return Err(ParamHeaderError::Place);
    }
    let kinds = kind.as_array().map_or(std::slice::from_ref(kind), Vec::as_slice);
    let mut kinds = kinds.iter().map(Value::as_str).filter(|kind| *kind != Some("null"));
    match (kinds.next().flatten(), kinds.next()) {
        (Some("string" | "integer" | "boolean"), None) => {
            Ok(ParamHeader { header, path: path.iter().map(|&key| key.into()).collect() })
        }
        _ => Err(ParamHeaderError::Type),
    }
}

fn contains_annotation(keyword: &str, value: &Value) -> bool {
    match value {
        _ if DATA_KEYWORDS.contains(&keyword) => false,
        Value::Object(map) => map.iter().any(|(key, value)| contains_annotation(key, value)),
        Value::Array(items) => items.iter().any(|item| contains_annotation("", item)),
        _ => keyword == ANNOTATION,
    }
}

/// `text` as a header value, wrapped in base64 if it would not arrive unchanged.
pub(crate) fn header_text(text: &str) -> Cow<'_, str> {
    let (open, close) = BASE64_DELIMITERS;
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
        json!({ "type": kind, ANNOTATION: header })
    }

    #[test]
    fn marked_arguments_become_headers() {
        let schema = json!({ "properties": {
            "dry": marked("boolean", "Dry"),
            "absent": marked("string", "Absent"),
            "null": { "type": ["string", "null"], ANNOTATION: "Null" },
            "at": { "properties": { "zone": marked("integer", "Zone") }, "default": { ANNOTATION: "" } },
        } });
        let arguments = json!({ "dry": true, "null": null, "at": { "zone": -3 } });
        let annotations = ParamHeaders::of(&schema).unwrap();
        assert_eq!(
            annotations.for_arguments(&arguments).collect::<Vec<_>>(),
            [("mcp-param-dry", "true".into()), ("mcp-param-zone", "-3".into())]
        );
    }

    #[test]
    fn faulty_marks_are_told_apart() {
        for (properties, fault) in [
            (json!({ "a": marked("string", "") }), ParamHeaderError::Name),
            (json!({ "a": marked("string", "A: b") }), ParamHeaderError::Name),
            (json!({ "a": marked("number", "A") }), ParamHeaderError::Type),
            (
                json!({ "a": marked("string", "A"), "b": marked("string", "a") }),
                ParamHeaderError::Duplicate,
            ),
            (json!({ "a": { "items": marked("string", "A") } }), ParamHeaderError::Place),
            (json!({ "a": { "oneOf": [marked("string", "A")] } }), ParamHeaderError::Place),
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
