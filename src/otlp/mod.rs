//! OpenTelemetry traces in the form of OTLP, made from the journal of a run that has ended.

mod content;
mod protobuf;
mod spans;

use serde_json::{Value, json};

pub(crate) use self::spans::EndedRun;

/// The two encodings of OTLP over HTTP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OtlpProtocol {
    /// `http/json`.
    #[default]
    Json,
    /// `http/protobuf`, which some back ends insist on.
    Protobuf,
}

impl OtlpProtocol {
    pub(crate) fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Protobuf => "application/x-protobuf",
        }
    }

    /// The body of a request that exports `spans`, which are in OTLP's JSON form.
    pub(crate) fn encode(self, resource: &[(String, String)], spans: Vec<Value>) -> Vec<u8> {
        let resource = resource.iter().map(|(key, text)| (key.as_str(), json!(text)));
        let mut request = json!({ "resourceSpans": [{
            "resource": { "attributes": attributes(resource) },
            "scopeSpans": [{
                "scope": { "name": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION") },
            }],
        }] });
        request["resourceSpans"][0]["scopeSpans"][0]["spans"] = spans.into();
        match self {
            Self::Json => request.to_string().into_bytes(),
            Self::Protobuf => protobuf::encode(&request),
        }
    }
}

/// Those of `pairs` whose value is not `null`.
fn attributes<'a>(pairs: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let given = pairs.into_iter().filter(|(_, value)| !value.is_null());
    given.map(|(key, value)| json!({ "key": key, "value": any_value(value) })).collect()
}

fn any_value(value: Value) -> Value {
    match value {
        Value::Bool(_) => json!({ "boolValue": value }),
        Value::Number(number) if number.is_f64() => json!({ "doubleValue": number }),
        Value::Number(number) => json!({ "intValue": number.to_string() }),
        Value::Array(items) => {
            json!({ "arrayValue": { "values": Value::from_iter(items.into_iter().map(any_value)) } })
        }
        Value::String(_) => json!({ "stringValue": value }),
        Value::Object(_) | Value::Null => json!({ "stringValue": value.to_string() }),
    }
}
