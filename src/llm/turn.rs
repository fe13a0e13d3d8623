//! One message of a conversation, in a form common to all providers.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::context::BYTES_PER_TOKEN;
use super::digest::Digest;
use super::parts::{PartError, is_a_list_of_parts};
use super::reasoning::Reasoning;
use super::wire::Format;
use super::{Media, Parts, Quirks};
use crate::attachment::Attachment;

/// What a provider adds around a turn or a call.
const FRAME_BYTES: usize = 20;

/// Who a turn is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// The person or program that asks.
    User,
    /// The model.
    Assistant,
    /// A tool, answering one of the model's calls.
    Tool,
}

/// A model's request to run a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Action {
    /// The tool's name as it was offered, whatever it had to be called on the wire.
    pub tool: String,
    /// A JSON object.
    pub arguments: Value,
    /// Pairs the call with its result.
    pub id: String,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum TurnError {
    #[error("every entry of messages must be a map of {{role, content}}")]
    NotAMap,
    #[error("actions in messages must be a list of {{tool, arguments, id}}")]
    ActionsNotAList,
    #[error("the arguments of '{0}' in messages must be a JSON object")]
    Arguments(String),
    #[error("messages: {0}")]
    Part(#[from] PartError),
    #[error("an assistant's turn in messages cannot have images or PDFs")]
    FilesOfAssistant,
}

/// One message of a conversation. It never changes, so it caches its wire encoding, and a growing
/// history encodes each turn only once.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Turn {
    role: Role,
    #[serde(default)]
    content: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    files: Vec<Media>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    actions: Vec<Action>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_name: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_error: bool,
    /// Whether it stands for the turns before it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_summary: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<Reasoning>,
    #[serde(skip)]
    encoded: OnceLock<(Encoding, Box<[u8]>)>,
    /// See [`Turn::keeping_its_json`].
    #[serde(skip)]
    json: Option<Box<RawValue>>,
    #[serde(skip)]
    digest: OnceLock<Digest>,
    #[serde(skip)]
    tokens: OnceLock<usize>,
    /// The id of the deny patterns that this turn has already passed, so that it is searched only
    /// once.
    #[serde(skip)]
    pub(crate) cleared_by: OnceLock<u64>,
}

/// All that a turn's bytes depend on, besides the turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Encoding {
    pub(super) format: Format,
    pub(super) quirks: Quirks,
    pub(super) with_reasoning: bool,
}

impl Turn {
    pub(crate) fn user(content: String) -> Self {
        Self::new(Role::User, content, Vec::new())
    }

    pub(crate) fn user_with(Parts { text, files }: Parts) -> Self {
        Self::user(text).with_files(files)
    }

    pub(crate) fn summary(content: String) -> Self {
        Self { is_summary: true, ..Self::user(content) }
    }

    pub(crate) fn assistant(content: String) -> Self {
        Self::assistant_with_actions(content, Vec::new())
    }

    pub(crate) fn assistant_with_actions(content: String, actions: Vec<Action>) -> Self {
        Self::new(Role::Assistant, content, actions)
    }

    pub(crate) fn tool_result(call: &Action, content: String, is_error: bool) -> Self {
        Self {
            tool_call_id: Some(call.id.clone()),
            tool_name: Some(call.tool.clone()),
            is_error,
            ..Self::new(Role::Tool, content, Vec::new())
        }
    }

    /// Reads an entry of the `messages` option. Entries often come from message data, so they
    /// cannot set the system prompt (an unknown role counts as `user`) or carry reasoning.
    pub(crate) fn from_json(entry: &Value) -> Result<Self, TurnError> {
        let entry = entry.as_object().ok_or(TurnError::NotAMap)?;
        let Parts { text: content, files } = parts_of(entry)?;
        let role = entry.get("role").and_then(Value::as_str).unwrap_or_default();
        let turn = if role.eq_ignore_ascii_case("assistant") {
            if !files.is_empty() {
                return Err(TurnError::FilesOfAssistant);
            }
            Self::assistant_with_actions(content, read_actions(entry.get("actions"))?)
        } else if role.eq_ignore_ascii_case("tool") {
            Self {
                tool_call_id: text_at(entry, "toolCallId"),
                tool_name: text_at(entry, "toolName"),
                is_error: entry.get("isError") == Some(&Value::Bool(true)),
                ..Self::new(Role::Tool, content, Vec::new())
            }
        } else {
            Self::user(content)
        };
        Ok(turn.with_files(files))
    }

    pub(crate) fn role(&self) -> Role {
        self.role
    }

    pub(crate) fn content(&self) -> &str {
        &self.content
    }

    pub(crate) fn files(&self) -> &[Media] {
        &self.files
    }

    pub(crate) fn with_files(self, files: Vec<Media>) -> Self {
        Self { files, json: None, ..self }
    }

    /// For a stored turn, which every run of its conversation journals again. One with files would
    /// hold them twice, and stays as it is.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn keeping_its_json(self) -> Self {
        let json = self.files.is_empty().then(|| serde_json::value::to_raw_value(&self));
        Self { json: json.and_then(Result::ok), ..self }
    }

    pub(crate) fn kept_json(&self) -> Option<&RawValue> {
        self.json.as_deref()
    }

    /// Its text, which is copied only if the turn is still in use.
    pub(crate) fn into_content(self: Arc<Self>) -> String {
        Arc::try_unwrap(self).map_or_else(|shared| shared.content.clone(), |own| own.content)
    }

    pub(crate) fn actions(&self) -> &[Action] {
        &self.actions
    }

    /// A copy of a model's turn to store in a conversation. It has the given text and calls, and
    /// only the part of the reasoning that stays valid.
    pub(crate) fn remembered(&self, content: &str, actions: Vec<Action>) -> Self {
        Self::assistant_with_actions(content.into(), actions)
            .with_reasoning(self.reasoning.as_ref().and_then(Reasoning::persistent_part))
    }

    /// A copy in which each call has an id that is made from its own and from `salt`.
    pub(crate) fn with_other_call_ids(&self, salt: &str) -> Self {
        let other = |id: &String| format!("call_{}", Digest::of(salt).and(id).short());
        let actions = self.actions.iter().map(|it| Action { id: other(&it.id), ..it.clone() });
        Self {
            role: self.role,
            tool_call_id: self.tool_call_id.as_ref().map(other),
            tool_name: self.tool_name.clone(),
            is_error: self.is_error,
            is_summary: self.is_summary,
            files: self.files.clone(),
            ..self.remembered(&self.content, actions.collect())
        }
    }

    /// A user's turn or a tool's result with other text, and no files.
    pub(super) fn with_content(&self, content: String) -> Self {
        Self {
            tool_call_id: self.tool_call_id.clone(),
            tool_name: self.tool_name.clone(),
            is_error: self.is_error,
            ..Self::new(self.role, content, Vec::new())
        }
    }

    pub(super) fn with_reasoning(self, reasoning: Option<Reasoning>) -> Self {
        Self { reasoning, json: None, ..self }
    }

    pub(super) fn reasoning(&self) -> Option<&Reasoning> {
        self.reasoning.as_ref()
    }

    pub(crate) fn tool_call_id(&self) -> &str {
        self.tool_call_id.as_deref().unwrap_or_default()
    }

    pub(super) fn tool_name(&self) -> Option<&str> {
        self.tool_name.as_deref()
    }

    pub(crate) fn is_error(&self) -> bool {
        self.is_error
    }

    pub(super) fn is_summary(&self) -> bool {
        self.is_summary
    }

    /// What a model calls it, to read it back.
    pub(super) fn id(&self) -> String {
        self.digest().id()
    }

    /// An estimate that is the same in every process.
    pub(crate) fn tokens(&self) -> usize {
        *self.tokens.get_or_init(|| {
            let of_call = |call: &Action| {
                FRAME_BYTES + call.id.len() + call.tool.len() + call.arguments.to_string().len()
            };
            let calls: usize = self.actions.iter().map(of_call).sum();
            let bytes = FRAME_BYTES + self.content.len() + self.tool_call_id().len() + calls;
            bytes / BYTES_PER_TOKEN + self.file_tokens()
        })
    }

    /// The part of [`Self::tokens`] that its files make up.
    pub(crate) fn file_tokens(&self) -> usize {
        self.files.iter().map(Media::tokens).sum()
    }

    /// Appends the turn's bytes, calling `encode` unless they were kept from an earlier request.
    pub(super) fn write(
        &self,
        out: &mut Vec<u8>,
        how: Encoding,
        encode: impl FnOnce(&mut Vec<u8>),
    ) {
        match self.encoded.get() {
            Some((kept, bytes)) if *kept == how => out.extend_from_slice(bytes),
            // Keeping the bytes would hold each file twice, to save a plain copy.
            _ if !self.files.is_empty() => encode(out),
            _ => {
                let start = out.len();
                encode(out);
                self.encoded.get_or_init(|| (how, out[start..].into()));
            }
        }
    }

    /// About how many bytes [`Self::write`] appends.
    pub(super) fn size_hint(&self) -> usize {
        match self.encoded.get() {
            Some((_, bytes)) => bytes.len(),
            None => {
                let files: usize = self.files.iter().map(|file| file.data.len() + 512).sum();
                self.content.len() + self.content.len() / 16 + 64 + 256 * self.actions.len() + files
            }
        }
    }

    /// A fingerprint of everything but the reasoning.
    pub(super) fn digest(&self) -> Digest {
        *self.digest.get_or_init(|| {
            let own = Digest::of([self.role as u8, self.is_error.into()]);
            let own = self.files.iter().fold(own, |all, file| all.and(&file.digest));
            self.actions
                .iter()
                .fold(own.and(&self.content).and(self.tool_call_id()), |all, call| {
                    all.and(&call.id).and(&call.tool).and(call.arguments.to_string())
                })
        })
    }

    fn new(role: Role, content: String, actions: Vec<Action>) -> Self {
        Self {
            role,
            content,
            files: Vec::new(),
            actions,
            tool_call_id: None,
            tool_name: None,
            is_error: false,
            is_summary: false,
            reasoning: None,
            encoded: OnceLock::new(),
            json: None,
            digest: OnceLock::new(),
            tokens: OnceLock::new(),
            cleared_by: OnceLock::new(),
        }
    }
}

/// An entry's `files`, and then its `content`.
fn parts_of(entry: &Map<String, Value>) -> Result<Parts, PartError> {
    let mut parts = Parts::default();
    // A field of this name may be a program's own, as in a list of file names.
    entry
        .get("files")
        .filter(|it| it.as_array().is_some_and(|files| files.iter().any(Attachment::is_part)))
        .map(|it| parts.push_json(it))
        .transpose()?;
    match entry.get("content").filter(|content| is_a_list_of_parts(content)) {
        Some(list) => parts.push_json(list)?,
        None if parts.is_empty() => parts.text = text_at(entry, "content").unwrap_or_default(),
        None => parts.push_text(&text_at(entry, "content").unwrap_or_default()),
    }
    Ok(parts)
}

/// A string as it is and any other value as JSON text; nothing for null.
pub(super) fn text_at(map: &Map<String, Value>, key: &str) -> Option<String> {
    match map.get(key)? {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

/// Reads `{tool, arguments?, id?}`. Nothing, when the value names no tool.
pub(super) fn read_action(entry: &Value) -> Option<Result<Action, TurnError>> {
    let entry = entry.as_object()?;
    let tool = entry.get("tool")?.as_str().filter(|tool| !tool.is_empty())?.to_owned();
    let arguments = match entry.get("arguments") {
        None | Some(Value::Null) => Value::Object(Map::new()),
        Some(object @ Value::Object(_)) => object.clone(),
        Some(_) => return Some(Err(TurnError::Arguments(tool))),
    };
    Some(Ok(Action { tool, arguments, id: text_at(entry, "id").unwrap_or_default() }))
}

fn read_actions(actions: Option<&Value>) -> Result<Vec<Action>, TurnError> {
    match actions {
        None | Some(Value::Null) => Ok(Vec::new()),
        Some(Value::Array(entries)) => entries.iter().filter_map(read_action).collect(),
        Some(_) => Err(TurnError::ActionsNotAList),
    }
}
