//! OTLP's JSON as protobuf. The tables hold those fields of `trace.proto` that Callboard writes.

use serde_json::Value;

/// Each field's name in JSON, its number and its type.
type Message = [(&'static str, u64, Type)];

enum Type {
    Text,
    /// Bytes, which JSON has in hexadecimal.
    Id,
    Varint,
    Fixed64,
    Double,
    /// A function, since a value may hold values.
    Message(fn() -> &'static Message),
}

const VARINT: u64 = 0;
const EIGHT_BYTES: u64 = 1;
const WITH_LENGTH: u64 = 2;

static REQUEST: &Message = &[("resourceSpans", 1, Type::Message(|| RESOURCE_SPANS))];
static RESOURCE_SPANS: &Message = &[
    ("resource", 1, Type::Message(|| RESOURCE)),
    ("scopeSpans", 2, Type::Message(|| SCOPE_SPANS)),
];
static RESOURCE: &Message = &[("attributes", 1, Type::Message(|| KEY_VALUE))];
static SCOPE_SPANS: &Message =
    &[("scope", 1, Type::Message(|| SCOPE)), ("spans", 2, Type::Message(|| SPAN))];
static SCOPE: &Message = &[("name", 1, Type::Text), ("version", 2, Type::Text)];
static SPAN: &Message = &[
    ("traceId", 1, Type::Id),
    ("spanId", 2, Type::Id),
    ("parentSpanId", 4, Type::Id),
    ("name", 5, Type::Text),
    ("kind", 6, Type::Varint),
    ("startTimeUnixNano", 7, Type::Fixed64),
    ("endTimeUnixNano", 8, Type::Fixed64),
    ("attributes", 9, Type::Message(|| KEY_VALUE)),
    ("status", 15, Type::Message(|| STATUS)),
];
static STATUS: &Message = &[("message", 2, Type::Text), ("code", 3, Type::Varint)];
static KEY_VALUE: &Message = &[("key", 1, Type::Text), ("value", 2, Type::Message(|| ANY_VALUE))];
static ANY_VALUE: &Message = &[
    ("stringValue", 1, Type::Text),
    ("boolValue", 2, Type::Varint),
    ("intValue", 3, Type::Varint),
    ("doubleValue", 4, Type::Double),
    ("arrayValue", 5, Type::Message(|| ARRAY_VALUE)),
];
static ARRAY_VALUE: &Message = &[("values", 1, Type::Message(|| ANY_VALUE))];

pub(super) fn encode(request: &Value) -> Vec<u8> {
    encode_message(request, REQUEST)
}

fn encode_message(json: &Value, fields: &Message) -> Vec<u8> {
    let mut out = Vec::new();
    for (name, number, kind) in fields {
        let Some(given) = json.get(name) else { continue };
        for value in given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice) {
            push_field(&mut out, *number, kind, value);
        }
    }
    out
}

fn push_field(out: &mut Vec<u8>, number: u64, kind: &Type, value: &Value) {
    let text = value.as_str().unwrap_or_default();
    // JSON has a 64-bit number as text. None of Callboard's is negative.
    let integer =
        || value.as_u64().or_else(|| text.parse().ok()).unwrap_or((*value == true).into());
    let (wire_type, bytes) = match kind {
        Type::Text => (WITH_LENGTH, text.into()),
        Type::Id => {
            let byte = |at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
            (WITH_LENGTH, (0..text.len()).step_by(2).filter_map(byte).collect())
        }
        Type::Message(fields) => (WITH_LENGTH, encode_message(value, fields())),
        Type::Varint => (VARINT, varint(integer())),
        Type::Fixed64 => (EIGHT_BYTES, integer().to_le_bytes().into()),
        Type::Double => (EIGHT_BYTES, value.as_f64().unwrap_or_default().to_le_bytes().into()),
    };
    out.extend(varint(number << 3 | wire_type));
    if wire_type == WITH_LENGTH {
        out.extend(varint(bytes.len() as u64));
    }
    out.extend(bytes);
}

/// Seven bits to a byte, lowest first. The top bit says that more follow.
fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}
