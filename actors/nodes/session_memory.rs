//! `SESSION_MEMORY`: a conversation's history, by workflow and conversation id.

use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};

use crate::actors::host::{
    self, Context, Dynamic, Node, NodeSpec, Options, Output, SideEffects, node_builder, parse,
    setters,
};
use crate::expr::Template;
use crate::failure::Failure;
use crate::llm::Turn;
use crate::message::{Body, Message, Payload};
use crate::store::Turns;

pub(super) const TYPE: &str = "SESSION_MEMORY";
pub(super) const DEFAULT_MAX_TURNS: u32 = 20;
pub(super) const SESSION_ID: &str = "sessionId";
const HISTORY: &str = "history";
pub(super) const USER_TURN: &str = "sessionUserTurn";
/// Passes a `load`'s `maxTurns` on to an `append` that sets none, which would trim to the default.
const LOADED_MAX_TURNS: &str = "sessionMaxTurns";

node_builder! {
    /// The node `SESSION_MEMORY`: it loads, extends or deletes a conversation.
    SessionMemory
}

impl SessionMemory {
    /// Adds `history` to the payload, and notes the user's turn for a later `append`.
    pub fn load(session_id: impl Into<host::Template>, message: impl Into<host::Template>) -> Self {
        Self::in_mode("load").session_id(session_id).message(message)
    }

    /// Records the user's turn and the reply together.
    pub fn append() -> Self {
        Self::in_mode("append")
    }

    /// Erases the conversation.
    pub fn delete(session_id: impl Into<host::Template>) -> Self {
        Self::in_mode("delete").session_id(session_id)
    }

    fn in_mode(mode: &'static str) -> Self {
        Self(NodeSpec::new(TYPE)).option("mode", mode)
    }

    setters! {
        /// The conversation's id, with placeholders. For `append`, that of the `load` by default.
        session_id(template: impl Into<host::Template>) => ["sessionId"] = template;
        /// The user's turn, with placeholders. For `append`, that of the `load` by default.
        message(template: impl Into<host::Template>) => ["message"] = template;
        /// The reply to record. `${payload.content}` by default.
        assistant(template: impl Into<host::Template>) => ["assistant"] = template;
        /// How many turns are kept and loaded. 20 by default.
        max_turns(turns: u32) => ["maxTurns"] = turns;
    }
}

/// A payload with `history` added. The turns stay as they are, so a model gets them already encoded.
struct WithHistory {
    object: Payload,
    history: Turns,
    history_json: OnceLock<Value>,
    json: OnceLock<Value>,
}

impl Body for WithHistory {
    fn json(&self) -> &Value {
        self.json.get_or_init(|| {
            let mut object = self.object.json().clone();
            object[HISTORY] = json!(self.history);
            object
        })
    }

    fn field(&self, key: &str) -> Option<&Value> {
        match key {
            HISTORY => Some(self.history_json.get_or_init(|| json!(self.history))),
            _ => self.object.field(key),
        }
    }
}

/// The turns behind `payload[key]`, if `load` put them there.
pub(super) fn history_in<'a>(payload: &'a Payload, key: &str) -> Option<&'a [Arc<Turn>]> {
    payload.body::<WithHistory>().filter(|_| key == HISTORY).map(|body| &*body.history)
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Load,
    Append,
    Delete,
}

pub(super) struct MemoryNode {
    mode: Dynamic<Mode>,
    session_id: Option<Template>,
    loaded_session_id: Template,
    message: Option<Template>,
    assistant: Template,
    max_turns: Option<Dynamic<u32>>,
}

pub(super) fn read(options: &mut Options<'_>) -> Option<MemoryNode> {
    options.mandatory("mode");
    let modes = |key: &str, value: &Value| {
        let words = [("load", Mode::Load), ("append", Mode::Append), ("delete", Mode::Delete)];
        parse::one_of(key, value, &words)
    };
    let mode = options.dynamic("mode", modes);
    let session_id = options.template(SESSION_ID);
    options.parsed.session_ids.extend(session_id.clone());
    let message = options.template("message");
    let assistant = options.template("assistant");
    let max_turns = options.dynamic("maxTurns", parse::count);
    if let Some(&mode) = mode.as_ref().and_then(Dynamic::fixed) {
        let complete = mode.check(options.has(SESSION_ID), options.has("message"));
        options.accept("mode", complete);
        let idle: &[_] = match mode {
            Mode::Load => &["assistant"],
            Mode::Append => &[],
            Mode::Delete => &["assistant", "message"],
        };
        idle.iter().for_each(|key| options.refuse(key, "has no effect in this mode"));
    }
    Some(MemoryNode {
        mode: mode?,
        session_id,
        loaded_session_id: Template::parse("${metadata.sessionId}").ok()?,
        message,
        assistant: assistant.or_else(|| Template::parse("${payload.content}").ok())?,
        max_turns,
    })
}

impl Mode {
    fn check(self, has_session_id: bool, has_message: bool) -> Result<(), String> {
        let incomplete = match self {
            Self::Load if !(has_session_id && has_message) => "LOAD",
            Self::Delete if !has_session_id => "DELETE",
            _ => return Ok(()),
        };
        Err(format!("{incomplete} requires sessionId (and message for load)"))
    }
}

impl Node for MemoryNode {
    async fn process(&self, message: &Message, cx: &Context) -> Result<Vec<Output>, Failure> {
        let mode = self.mode.value(cx)?;
        mode.check(self.session_id.is_some(), self.message.is_some()).map_err(Failure::invalid)?;
        let loaded = message.metadata.get(LOADED_MAX_TURNS).filter(|_| mode == Mode::Append);
        let loaded = loaded.and_then(Value::as_u64);
        let max_turns = match &self.max_turns {
            Some(turns) => turns.value(cx)?,
            None => loaded.and_then(|turns| turns.try_into().ok()).unwrap_or(DEFAULT_MAX_TURNS),
        };
        let id = self.session_id.as_ref().unwrap_or(&self.loaded_session_id);
        let conversation = cx.conversation(id.render(cx)?.into(), Some(max_turns))?;
        let said = self.message.as_ref().map(|said| said.render(cx)).transpose()?;
        let mut output = message.clone();
        match mode {
            Mode::Delete => conversation.delete().await?,
            Mode::Append => {
                let said = said.as_deref().or_else(|| message.metadata.get(USER_TURN)?.as_str());
                let reply = Turn::assistant(self.assistant.render(cx)?.into_owned());
                let turns = said.map(|said| Turn::user(said.into())).into_iter().chain([reply]);
                conversation
                    .append("append", &turns.map(Arc::new).collect::<Vec<_>>(), &[])
                    .await?;
            }
            Mode::Load => {
                let object = match &message.payload {
                    object if object.is_object() => object.clone(),
                    other => json!({ "input": other }).into(),
                };
                let history = conversation.load().await?;
                let history_json = OnceLock::new();
                let json = OnceLock::new();
                output.payload =
                    Payload::from_body(WithHistory { object, history, history_json, json });
                output.metadata.insert(SESSION_ID, conversation.session());
                output.metadata.insert(USER_TURN, said.unwrap_or_default());
                output.metadata.remove_where(|key| key == LOADED_MAX_TURNS);
                if max_turns > DEFAULT_MAX_TURNS {
                    output.metadata.insert(LOADED_MAX_TURNS, max_turns);
                }
            }
        }
        Ok(output.into())
    }

    fn side_effects(&self) -> SideEffects {
        SideEffects::Steps
    }
}
