//! What comes back from a tool call, and how a model is told.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::ServerSession;
use crate::attachment::Attachment;
use crate::failure::Failure;
use crate::llm::Parts;
use crate::mcp::{ToolResult, structured};

/// What a tool returned: the payload of `MCP_TOOL_CALL`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolReply {
    /// False for a failure that `failureMode: CONTINUE` let through.
    pub success: bool,
    /// The tool's name.
    pub tool: String,
    /// The text blocks and the texts of embedded resources, one to a line.
    pub text: String,
    /// Every content block, as the server sent it.
    pub content: Vec<Value>,
    /// The structured content, if there is any.
    pub structured: Option<Value>,
    /// What went wrong.
    pub error: Option<String>,
}

impl ToolReply {
    pub(super) fn new(tool: &str, result: ToolResult) -> Self {
        let text = result.text("\n");
        let ToolResult { content, structured, is_error } = result;
        let error = is_error.then(|| text.clone());
        Self { success: !is_error, tool: tool.into(), text, content, structured, error }
    }

    pub(crate) fn failed(tool: &str, error: &str) -> Self {
        Self {
            success: false,
            tool: tool.into(),
            text: String::new(),
            content: Vec::new(),
            structured: None,
            error: Some(error.into()),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ToolResponse {
    #[serde(flatten)]
    pub reply: ToolReply,
    pub latency_ms: u64,
    /// The arguments that were sent, if a person corrected them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub corrected_arguments: Option<Box<Value>>,
    /// Says so, if the reply is not simply that of the call as it was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// Whether an earlier call stands for this one, which was not sent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_of_earlier_call: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<ServerSession>,
    /// Whether a model is shown structured content beside text. An older journal does not say so, and
    /// its run must go on with the text that its model was sent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shows_structured: bool,
    /// The same for images and other files.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shows_files: bool,
}

impl From<ToolReply> for ToolResponse {
    fn from(reply: ToolReply) -> Self {
        let shows_structured = reply.structured.is_some();
        let shows_files = reply.content.iter().any(Attachment::is_part);
        Self {
            reply,
            latency_ms: 0,
            corrected_arguments: None,
            note: None,
            is_of_earlier_call: false,
            session: None,
            shows_structured,
            shows_files,
        }
    }
}

impl ToolResponse {
    /// The response that a model or `failureMode: CONTINUE` is given for a call that failed.
    pub(crate) fn of_failure(tool: &str, failure: &Failure) -> Self {
        let kept = failure.result().and_then(|result| Self::deserialize(result.json()).ok());
        kept.unwrap_or_else(|| ToolReply::failed(tool, failure.cause()).into())
    }

    /// The reverse of [`ToolResponse::of_failure`].
    pub(super) fn attach_to(self, failure: Failure) -> Failure {
        failure.with_result(json!(self).into())
    }

    /// The response as text and files. What a model cannot take is named, so that it knows of it.
    pub(crate) fn into_parts_for_model(self) -> Parts {
        let Self { reply, note, shows_structured, shows_files, .. } = self;
        let ToolReply { text, error, content, structured, .. } = reply;
        let (texts, others): (Vec<_>, Vec<_>) = content.iter().partition(|it| it["type"] == "text");
        let text = match others[..] {
            [] => error.unwrap_or(text),
            _ => Vec::from_iter(texts.iter().filter_map(|block| block["text"].as_str())).join("\n"),
        };
        let structured = match structured {
            Some(data) if shows_structured && !content.is_empty() => {
                structured::unrepeated(data, &content, &text)
            }
            data => data.filter(|_| text.is_empty()),
        };
        let mut told = Parts::from(text);
        if let Some(mut data) = structured {
            if shows_files {
                Attachment::abridge(&mut data);
            }
            told.push_text(&data.to_string());
        }
        for block in others {
            match shows_files.then(|| Attachment::from_part(block)).flatten() {
                Some(Ok(file)) => told.push_named_file(file),
                Some(Err(error)) => told.push_text(&format!("[Not shown: {error}]")),
                None => told.push_text(&describe_block(block)),
            }
        }
        let Some(note) = note.filter(|note| *note != told.text) else { return told };
        let mut with_note = Parts::from(note);
        with_note.append(&told.text, &told.files);
        with_note
    }
}

fn describe_block(block: &Value) -> String {
    let kind = block["type"].as_str().unwrap_or("content");
    let uri = block["uri"].as_str().or(block["resource"]["uri"].as_str());
    match (block["resource"]["text"].as_str(), uri) {
        (Some(text), _) => text.into(),
        (None, Some(uri)) => format!("[{kind}: {uri}]"),
        (None, None) => format!("[{kind}, not shown]"),
    }
}
