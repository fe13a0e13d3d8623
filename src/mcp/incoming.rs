//! What a server sends, decoded no further than it takes to route it.

use std::collections::HashMap;

use serde::Deserialize;
use serde::de::Error as _;
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

use super::tool::RpcResult;

/// The `error` of a JSON-RPC response.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct RpcError {
    #[serde(default)]
    pub(crate) code: i64,
    pub(crate) message: String,
    #[serde(default)]
    pub(crate) data: Value,
}

impl RpcError {
    pub(crate) const METHOD_NOT_FOUND: i64 = -32601;
    pub(crate) const INVALID_PARAMS: i64 = -32602;
    pub(crate) const INTERNAL: i64 = -32603;
    pub(crate) const HEADER_MISMATCH: i64 = -32020;
    pub(crate) const MISSING_CAPABILITY: i64 = -32021;
    pub(crate) const UNSUPPORTED_VERSION: i64 = -32022;

    /// Whether the server's SDK sent this because a shutdown or a timeout cut the call off, so that
    /// the tool may have run. The message is checked too, since servers use the same codes for
    /// errors of their own.
    pub(crate) fn is_an_interruption(&self) -> bool {
        let says = |words| self.message.to_lowercase().contains(words);
        matches!(self.code, -32001..=-32000) && (says("connection closed") || says("timed out"))
    }
}

/// One message. Ids and tokens that we cannot have issued are `None`.
#[derive(Debug)]
pub(crate) enum Incoming<'a> {
    Response {
        id: Option<u64>,
        outcome: Result<Box<RpcResult>, RpcError>,
    },
    Request {
        id: &'a RawValue,
        method: String,
        params: Option<&'a RawValue>,
    },
    Progress {
        token: Option<u64>,
        message: Option<String>,
    },
    /// The server withdraws a request of its own.
    Cancelled {
        id: &'a RawValue,
    },
    ToolsChanged,
    OtherNotification,
}

#[derive(Deserialize)]
#[serde(expecting = "a JSON-RPC message")]
struct Envelope<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    result: Option<Box<RpcResult>>,
    error: Option<RpcError>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ProgressParams<'a> {
    #[serde(borrow)]
    progress_token: &'a RawValue,
    message: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CancelledParams<'a> {
    #[serde(borrow)]
    request_id: &'a RawValue,
}

/// Hands over the message in `text`, or each message of a batch.
pub(crate) fn decode<'a>(
    text: &'a str,
    mut on_message: impl FnMut(Incoming<'a>),
) -> serde_json::Result<()> {
    if text.trim_start().starts_with('[') {
        for item in serde_json::from_str::<Vec<&RawValue>>(text)? {
            on_message(decode_one(item.get())?);
        }
    } else {
        on_message(decode_one(text)?);
    }
    Ok(())
}

pub(crate) fn decode_one(text: &str) -> serde_json::Result<Incoming<'_>> {
    let Envelope { id, method, params, result, error } = serde_json::from_str(text)?;
    match (method, id) {
        (Some(method), Some(id)) => Ok(Incoming::Request { id, method, params }),
        (Some(method), None) => {
            Ok(notification(&method, params).unwrap_or(Incoming::OtherNotification))
        }
        (None, id) => {
            let outcome = error.map(Err).or(result.map(Ok));
            let outcome = outcome.ok_or_else(|| serde_json::Error::custom("no result or error"))?;
            Ok(Incoming::Response { id: id.and_then(our_id), outcome })
        }
    }
}

/// The result in `text`, if that is one response with no id at all.
pub(crate) fn result_without_id(text: &str) -> Option<Box<RpcResult>> {
    match serde_json::from_str(text).ok()? {
        Envelope { id: None, method: None, error: None, result, .. } => result,
        _ => None,
    }
}

/// The id of the request that `text` answers, for when the rest of it does not decode.
pub(crate) fn response_id(text: &str) -> Option<u64> {
    let fields: HashMap<String, &RawValue> = serde_json::from_str(text).ok()?;
    let is_response = fields.contains_key("jsonrpc") && !fields.contains_key("method");
    our_id(fields.get("id").filter(|_| is_response)?)
}

/// The responses and notifications in a line that holds other output too, as it does after a print
/// with no line break. Requests are left out, since a server's log often quotes ours.
pub(crate) fn among_other_output(mut line: &str) -> Vec<&str> {
    const MOST_TRIES: usize = 64;
    let mut found = Vec::new();
    for _ in 0..MOST_TRIES {
        let Some(start) = line.find('{') else { break };
        let rest = &line[start..];
        let object = Deserializer::from_str(rest).into_iter::<&RawValue>().next();
        let object = object.and_then(Result::ok).map(RawValue::get);
        found.extend(object.filter(|text| {
            response_id(text).is_some()
                || matches!(
                    decode_one(text),
                    Ok(Incoming::Progress { .. } | Incoming::ToolsChanged)
                )
        }));
        line = &rest[object.map_or(1, str::len)..];
    }
    found
}

/// Decodes a notification. A malformed one gives `None`, since it is not worth failing a call for.
fn notification<'a>(method: &str, params: Option<&'a RawValue>) -> Option<Incoming<'a>> {
    match method {
        "notifications/progress" => {
            let ProgressParams { progress_token, message } =
                serde_json::from_str(params?.get()).ok()?;
            Some(Incoming::Progress { token: our_id(progress_token), message })
        }
        "notifications/cancelled" => {
            let CancelledParams { request_id } = serde_json::from_str(params?.get()).ok()?;
            Some(Incoming::Cancelled { id: request_id })
        }
        "notifications/tools/list_changed" => Some(Incoming::ToolsChanged),
        _ => None,
    }
}

/// We send integers; some servers hand them back as strings.
fn our_id(id: &RawValue) -> Option<u64> {
    id.get().trim_matches('"').parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_taken_apart_in_order() {
        let batch = r#" [{"method":"notifications/progress","params":{"progressToken":2,"message":"a"}},
            {"method":"notifications/progress","params":7},
            {"id":2,"method":"ping"}, {"id":"2","result":{}},
            {"id":"server-error","error":{"code":-32600,"message":"no"}}]"#;
        let mut seen = Vec::new();
        decode(batch, |message| seen.push(message)).unwrap();
        assert!(matches!(
            seen[..],
            [
                Incoming::Progress { token: Some(2), message: Some(_) },
                Incoming::OtherNotification,
                Incoming::Request { .. },
                Incoming::Response { id: Some(2), outcome: Ok(_) },
                Incoming::Response { id: None, outcome: Err(_) },
            ]
        ));
    }

    #[test]
    fn a_response_is_found_among_other_output_and_a_quoted_request_is_not() {
        let response = r#"{"jsonrpc":"2.0","id":2,"result":{}}"#;
        assert_eq!(among_other_output(&format!("Loading {{x}} {{}}...{response}done")), [response]);
        let logged = r#"got {"jsonrpc":"2.0","id":2,"method":"ping"} {"id":2,"result":{}}"#;
        assert_eq!(among_other_output(logged), [""; 0]);
    }

    #[test]
    fn what_is_no_message_is_an_error() {
        for text in ["", "<html>", "7", "{}", r#"{"id":1}"#, "[7]", &"[".repeat(100_000)] {
            assert!(decode(text, |_| {}).is_err(), "{text:.20}");
        }
    }
}
