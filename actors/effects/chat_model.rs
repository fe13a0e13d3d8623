//! The trait with which an application brings a model of its own.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;

use crate::attachment::Attachment;
use crate::failure::{Failure, ModelFault, Overflow};
use crate::llm::{Action, Media, Role, TokenUsage, Tool, Turn};

/// A chat model that Callboard has no provider for. Register it with
/// [`RuntimeBuilder::model`](crate::RuntimeBuilder::model), and name it with
/// [`Provider::Custom`](crate::Provider::Custom).
///
/// Its calls have the guards, budget, journal, timeout, retries and fallbacks of any other model's.
///
/// ```
/// use callboard::{Chat, ChatModel, ChatReply, LlmCall, ModelError, Provider, Runtime, json};
///
/// struct Parrot;
///
/// impl ChatModel for Parrot {
///     async fn reply(&self, chat: Chat) -> Result<ChatReply, ModelError> {
///         let last = chat.turns.last().ok_or(ModelError::failed("nothing was said"))?;
///         Ok(ChatReply::text(last.text()))
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let runtime = Runtime::builder().model("parrot", Parrot).start()?;
/// let node = runtime.spawn(LlmCall::new(Provider::Custom, "parrot").prompt("${payload}"))?;
/// assert_eq!(node.send(json!("Hello")).await?.content, "Hello");
/// # Ok(()) }
/// ```
pub trait ChatModel: Send + Sync + 'static {
    /// Writes the next turn. It runs on the tokio runtime that the [`Runtime`](crate::Runtime) was
    /// started from. A cancel or a timeout drops the future.
    ///
    /// # Errors
    ///
    /// The kind of [`ModelError`] decides whether the call is made again, or by a fallback.
    fn reply(&self, chat: Chat) -> impl Future<Output = Result<ChatReply, ModelError>> + Send;
}

/// What a [`ChatModel`] is asked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Chat {
    /// The system prompt. It includes `output_schema`, for a model that cannot enforce one.
    pub system: Option<String>,
    /// The conversation, oldest first.
    pub turns: Vec<ChatTurn>,
    /// The tools that it may call.
    pub tools: Vec<Tool>,
    /// The node's `temperature`.
    pub temperature: Option<f64>,
    /// The most tokens that the reply may have. The budget has room for no more.
    pub max_tokens: Option<u64>,
    /// The JSON Schema that an answer must fit. The node checks that it does.
    pub output_schema: Option<Value>,
    pub(super) pieces: UnboundedSender<String>,
}

impl Chat {
    /// Streams the next piece of the reply's text. Whatever is not streamed is sent at the end.
    pub fn send_text(&self, piece: impl Into<String>) {
        // Nobody listens once the call is over.
        let _ = self.pieces.send(piece.into());
    }
}

/// One turn of a [`Chat`].
#[derive(Clone, Debug)]
pub struct ChatTurn(pub(super) Arc<Turn>);

impl ChatTurn {
    /// Who it is from.
    pub fn role(&self) -> Role {
        self.0.role()
    }

    /// What was said, or a tool's result.
    pub fn text(&self) -> &str {
        self.0.content()
    }

    /// The images and PDFs that go with the text. Text files are a part of that.
    pub fn files(&self) -> Vec<Attachment> {
        self.0.files().iter().filter_map(Media::to_attachment).collect()
    }

    /// The calls that the model asked for in this turn.
    pub fn tool_calls(&self) -> &[Action] {
        self.0.actions()
    }

    /// For a tool's result, the id of its call.
    pub fn tool_call_id(&self) -> Option<&str> {
        (self.role() == Role::Tool).then(|| self.0.tool_call_id())
    }

    /// Whether it is the result of a call that failed.
    pub fn is_error(&self) -> bool {
        self.0.is_error()
    }
}

/// The turn that a [`ChatModel`] has written: text, tool calls or both.
#[derive(Clone, Debug, Default)]
pub struct ChatReply {
    pub(super) text: String,
    pub(super) calls: Vec<(String, Value)>,
    pub(super) usage: Option<TokenUsage>,
    pub(super) was_cut: bool,
}

impl ChatReply {
    /// The whole text, with what has been streamed.
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Adds a call of `tool`. `arguments` is a JSON object.
    pub fn call(mut self, tool: impl Into<String>, arguments: Value) -> Self {
        self.calls.push((tool.into(), arguments));
        self
    }

    /// The tokens that it took. Without this they are estimated from the text.
    pub fn usage(mut self, usage: TokenUsage) -> Self {
        self.usage = Some(usage);
        self
    }

    /// Says that the limit on tokens stopped it. Its tool calls are then not made.
    pub fn cut_short(mut self) -> Self {
        self.was_cut = true;
        self
    }
}

/// Why a [`ChatModel`] has no reply.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct ModelError(pub(super) Failure);

impl ModelError {
    /// It is down or busy. The node uses its `retries`, and then its fallbacks.
    pub fn unavailable(cause: impl fmt::Display) -> Self {
        Self(Failure::transient(cause).with_model_fault(ModelFault::Down))
    }

    /// Its key or its quota is at fault. The node goes straight to its fallbacks.
    pub fn denied(cause: impl fmt::Display) -> Self {
        Self(Failure::new(cause).with_model_fault(ModelFault::Denied))
    }

    /// The chat does not fit its window. An agent shortens it, and asks again.
    pub fn too_long(cause: impl fmt::Display) -> Self {
        Self(Failure::new(cause).with_overflow(Some(Overflow::default())))
    }

    /// Trying again would not help. The message fails.
    pub fn failed(cause: impl fmt::Display) -> Self {
        Self(Failure::new(cause))
    }
}
