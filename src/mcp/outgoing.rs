//! What the client sends.

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::ProtocolVersion;
use crate::trace_context::TraceContext;

/// What the client says about itself.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Identity {
    pub(crate) version: &'static str,
    pub(crate) elicitation: bool,
}

impl Identity {
    fn info(self) -> ClientInfo {
        ClientInfo { name: env!("CARGO_PKG_NAME"), version: self.version }
    }

    fn capabilities(self) -> Capabilities {
        Capabilities { elicitation: self.elicitation.then_some(Empty {}) }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Request<'a> {
    Discover,
    Initialize,
    Ping,
    /// Asks a modern server to say when its tools change. It has no reply while that lasts.
    Listen,
    ListTools {
        cursor: Option<&'a str>,
    },
    CallTool {
        name: &'a str,
        arguments: &'a RawValue,
        step_id: Option<&'a str>,
        trace: Option<&'a TraceContext>,
        round: &'a InputRound,
    },
}

/// What a repeated `tools/call` sends back to a server that asked for input: its state and the
/// answers.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct InputRound {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) request_state: Option<Value>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub(crate) input_responses: Map<String, Value>,
}

impl Request<'_> {
    pub(crate) fn method(&self) -> &'static str {
        match self {
            Self::Discover => "server/discover",
            Self::Initialize => "initialize",
            Self::Ping => "ping",
            Self::Listen => "subscriptions/listen",
            Self::ListTools { .. } => "tools/list",
            Self::CallTool { .. } => "tools/call",
        }
    }

    /// The request as JSON. Its id doubles as its progress token.
    pub(crate) fn encode(
        &self,
        id: u64,
        version: ProtocolVersion,
        identity: Identity,
    ) -> serde_json::Result<Vec<u8>> {
        let modern = version.is_modern().then(|| ModernMeta {
            version,
            capabilities: identity.capabilities(),
            info: identity.info(),
        });
        let mut meta = Meta { progress_token: None, step_id: None, trace: None, modern };
        let mut size = 384;
        let own = match *self {
            Self::Discover | Self::Ping => OwnParams::None {},
            Self::Initialize => OwnParams::Initialize {
                protocol_version: version,
                capabilities: identity.capabilities(),
                client_info: identity.info(),
            },
            Self::Listen => {
                OwnParams::Listen { notifications: json!({ "toolsListChanged": true }) }
            }
            Self::ListTools { cursor } => OwnParams::List { cursor },
            Self::CallTool { name, arguments, step_id, trace, round } => {
                meta = Meta { progress_token: Some(id), step_id, trace, ..meta };
                size += arguments.get().len();
                OwnParams::Call { name, arguments, round }
            }
        };
        let params = Params { own, meta };
        let envelope = Envelope { jsonrpc: "2.0", id, method: self.method(), params };
        let mut body = Vec::with_capacity(size);
        serde_json::to_writer(&mut body, &envelope).map(|()| body)
    }
}

pub(crate) const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;

pub(crate) fn cancelled(id: u64, reason: &str) -> String {
    let params = json!({ "requestId": id, "reason": reason });
    json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": params }).to_string()
}

/// Answers a server's request. Its id goes back exactly as it came.
pub(crate) fn result(id: &RawValue, result: &Value) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#)
}

pub(crate) fn error(id: &RawValue, code: i64, message: &str) -> String {
    let error = json!({ "code": code, "message": message });
    format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#)
}

#[derive(Serialize)]
struct Envelope<'a> {
    jsonrpc: &'static str,
    id: u64,
    method: &'static str,
    params: Params<'a>,
}

#[derive(Serialize)]
struct Params<'a> {
    #[serde(flatten)]
    own: OwnParams<'a>,
    #[serde(rename = "_meta", skip_serializing_if = "Meta::is_empty")]
    meta: Meta<'a>,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum OwnParams<'a> {
    None {},
    Initialize {
        protocol_version: ProtocolVersion,
        capabilities: Capabilities,
        client_info: ClientInfo,
    },
    Listen {
        notifications: Value,
    },
    List {
        #[serde(skip_serializing_if = "Option::is_none")]
        cursor: Option<&'a str>,
    },
    Call {
        name: &'a str,
        arguments: &'a RawValue,
        #[serde(flatten)]
        round: &'a InputRound,
    },
}

#[derive(Serialize)]
struct Meta<'a> {
    #[serde(rename = "progressToken", skip_serializing_if = "Option::is_none")]
    progress_token: Option<u64>,
    #[serde(rename = "callboard/stepId", skip_serializing_if = "Option::is_none")]
    step_id: Option<&'a str>,
    #[serde(flatten)]
    trace: Option<&'a TraceContext>,
    #[serde(flatten)]
    modern: Option<ModernMeta>,
}

impl Meta<'_> {
    fn is_empty(&self) -> bool {
        self.progress_token.is_none() && self.modern.is_none()
    }
}

#[derive(Serialize)]
struct ModernMeta {
    #[serde(rename = "io.modelcontextprotocol/protocolVersion")]
    version: ProtocolVersion,
    #[serde(rename = "io.modelcontextprotocol/clientCapabilities")]
    capabilities: Capabilities,
    #[serde(rename = "io.modelcontextprotocol/clientInfo")]
    info: ClientInfo,
}

#[derive(Serialize)]
struct ClientInfo {
    name: &'static str,
    version: &'static str,
}

#[derive(Serialize)]
struct Capabilities {
    #[serde(skip_serializing_if = "Option::is_none")]
    elicitation: Option<Empty>,
}

#[derive(Serialize)]
struct Empty {}

#[cfg(test)]
mod tests {
    use super::*;

    fn params(request: Request<'_>, version: ProtocolVersion) -> Value {
        let body = request.encode(7, version, Identity { version: "1.0.0", elicitation: true });
        serde_json::from_slice::<Value>(&body.unwrap()).unwrap()["params"].take()
    }

    #[test]
    fn a_legacy_call_carries_only_its_token_and_step() {
        let arguments = RawValue::from_string(r#"{"a":1}"#.into()).unwrap();
        let round = &InputRound::default();
        let call = Request::CallTool {
            name: "a\"b",
            arguments: &arguments,
            step_id: Some("s"),
            trace: None,
            round,
        };
        assert_eq!(
            params(call, ProtocolVersion::V2025_06_18),
            json!({ "name": "a\"b", "arguments": { "a": 1 },
                    "_meta": { "progressToken": 7, "callboard/stepId": "s" } })
        );
    }

    #[test]
    fn every_modern_request_introduces_the_client() {
        assert_eq!(
            params(Request::Discover, ProtocolVersion::V2026_07_28),
            json!({ "_meta": {
                "io.modelcontextprotocol/protocolVersion": "2026-07-28",
                "io.modelcontextprotocol/clientCapabilities": { "elicitation": {} },
                "io.modelcontextprotocol/clientInfo": { "name": "callboard", "version": "1.0.0" },
            } })
        );
    }
}
