//! Tools and their results.

use std::collections::{BTreeMap, HashSet};

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

use super::Form;

/// A tool that an MCP server offers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct McpTool {
    /// What to call it by.
    pub name: String,
    /// What it does, in the server's words. Empty when the server gives none.
    #[serde(default, deserialize_with = "null_as_default")]
    pub description: String,
    /// The JSON Schema of its arguments, as the server sent it.
    #[serde(default = "any_arguments")]
    pub input_schema: Value,
    /// The server's `readOnlyHint`, if it gives one.
    #[serde(
        default,
        rename = "annotations",
        skip_serializing_if = "Option::is_none",
        with = "read_only_hint"
    )]
    pub(crate) read_only: Option<bool>,
}

impl McpTool {
    /// Whether its server says that it only reads. `MCP_LIST_TOOLS` passes that on under `annotations: true`.
    pub fn is_read_only(&self) -> bool {
        self.read_only == Some(true)
    }

    pub(crate) fn name_and_schema(&self) -> (&str, &Value) {
        (&self.name, &self.input_schema)
    }
}

/// Reads and writes the one annotation that matters here. Annotations of any other shape are no hint.
mod read_only_hint {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use serde_json::{Value, json};

    pub(super) fn serialize<S: Serializer>(hint: &Option<bool>, to: S) -> Result<S::Ok, S::Error> {
        json!({ "readOnlyHint": hint }).serialize(to)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<bool>, D::Error> {
        Value::deserialize(from).map(|annotations| annotations["readOnlyHint"].as_bool())
    }
}

fn any_arguments() -> Value {
    json!({})
}

fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// One result of `tools/list`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a list of tools")]
pub(crate) struct ToolPage {
    tools: Vec<McpTool>,
    next_cursor: Option<String>,
}

/// The pages of a listing, gathered.
#[derive(Default)]
pub(crate) struct Listing {
    pub(crate) tools: Vec<McpTool>,
    names: HashSet<String>,
    cursors: HashSet<String>,
}

impl Listing {
    /// Adds a page, and returns the cursor of the next. Cursors are opaque, so an empty or repeated
    /// one does not end the listing. A repeated cursor on a page with only known tools does.
    pub(crate) fn add(&mut self, page: ToolPage) -> Option<String> {
        let known = self.tools.len();
        let had_tools = !page.tools.is_empty();
        let unseen = page.tools.into_iter().filter(|tool| self.names.insert(tool.name.clone()));
        self.tools.extend(unseen);
        let only_repeats = had_tools && self.tools.len() == known;
        page.next_cursor.filter(|cursor| self.cursors.insert(cursor.clone()) || !only_repeats)
    }
}

/// What a tool returned.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ToolResult {
    pub(crate) content: Vec<Value>,
    pub(crate) structured: Option<Value>,
    pub(crate) is_error: bool,
}

impl ToolResult {
    /// Text as it is, anything else as JSON and as structured content.
    pub(crate) fn of(value: Value) -> Self {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        let content = vec![json!({ "type": "text", "text": text })];
        Self { content, structured: (!value.is_string()).then_some(value), is_error: false }
    }

    /// The text blocks and the texts of embedded resources, joined.
    pub(crate) fn text(&self, separator: &str) -> String {
        let mut texts = self.content.iter().filter_map(|block| match block["type"].as_str()? {
            "text" => block["text"].as_str(),
            "resource" => block["resource"]["text"].as_str(),
            _ => None,
        });
        let first = texts.next().unwrap_or_default().to_owned();
        texts.fold(first, |all, more| all + separator + more)
    }
}

/// One result of `tools/call`.
pub(crate) enum CallReply {
    Complete(ToolResult),
    InputRequired { state: Option<Value>, forms: Vec<(String, Form)> },
}

/// The result of any request. The fields of a tool call's result are named here so that a large one
/// is parsed only once. All others go into `rest`.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a result")]
pub(crate) struct RpcResult {
    result_type: Option<ResultType>,
    content: Option<Vec<Value>>,
    #[serde(default, deserialize_with = "crate::long_numbers::as_strings")]
    structured_content: Option<Value>,
    is_error: Option<bool>,
    request_state: Option<Value>,
    input_requests: Option<BTreeMap<String, InputRequest>>,
    #[serde(flatten)]
    pub(crate) rest: Map<String, Value>,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum ResultType {
    Complete,
    InputRequired,
}

/// We declare no capability but elicitation, so a server may ask for nothing else.
#[derive(Debug, Deserialize)]
#[serde(tag = "method", content = "params")]
enum InputRequest {
    #[serde(rename = "elicitation/create")]
    Elicit(Form),
}

impl CallReply {
    pub(crate) fn decode(raw: RpcResult) -> serde_json::Result<Self> {
        if raw.result_type == Some(ResultType::InputRequired) {
            let requests = raw.input_requests.into_iter().flatten();
            let forms =
                Vec::from_iter(requests.map(|(key, InputRequest::Elicit(form))| (key, form)));
            // With no questions and no state, the next round would repeat the same call.
            if forms.is_empty() && raw.request_state.is_none() {
                return Err(serde_json::Error::missing_field("inputRequests"));
            }
            return Ok(Self::InputRequired { state: raw.request_state, forms });
        }
        if raw.content.is_none() && raw.structured_content.is_none() && raw.is_error.is_none() {
            return Err(serde_json::Error::missing_field("content"));
        }
        Ok(Self::Complete(ToolResult {
            content: raw.content.unwrap_or_default(),
            structured: raw.structured_content,
            is_error: raw.is_error.unwrap_or_default(),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(result: Value) -> serde_json::Result<CallReply> {
        CallReply::decode(serde_json::from_value(result)?)
    }

    #[test]
    fn text_blocks_and_embedded_texts_make_the_text() {
        let content = json!([{ "type": "text", "text": "a" }, { "type": "new", "text": "x" }, 7,
                             { "type": "resource", "resource": { "uri": "a:b", "text": "b" } }]);
        let Ok(CallReply::Complete(result)) = decode(json!({ "content": content })) else {
            panic!("not a complete result");
        };
        assert_eq!((result.text("-").as_str(), result.is_error), ("a-b", false));
    }

    #[test]
    fn results_that_we_cannot_act_on_are_errors() {
        let sampling = json!({ "q": { "method": "sampling/createMessage", "params": {} } });
        for result in [
            json!({}),
            json!({ "content": "text" }),
            json!({ "resultType": "input_required" }),
            json!({ "resultType": "task", "content": [] }),
            json!({ "resultType": "input_required", "inputRequests": sampling }),
        ] {
            assert!(decode(result.clone()).is_err(), "{result}");
        }
    }

    #[test]
    fn a_listing_goes_on_until_it_ends_or_circles() {
        let mut listing = Listing::default();
        let mut add = |tools: Value, cursor: &str| {
            let page = json!({ "tools": tools, "nextCursor": cursor });
            listing.add(serde_json::from_value(page).unwrap())
        };
        assert_eq!(add(json!([{ "name": "a", "description": null }]), "").as_deref(), Some(""));
        assert_eq!(add(json!([]), "").as_deref(), Some(""));
        assert_eq!(add(json!([{ "name": "b" }]), "").as_deref(), Some(""));
        assert_eq!(add(json!([{ "name": "b" }]), ""), None);
        assert_eq!(listing.tools.len(), 2);
        assert_eq!(listing.tools[0].input_schema, json!({}));
    }
}
