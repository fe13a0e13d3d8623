//! `LLM_CALL`: one call to a chat model.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::model::{Defaults, Dialogue, ModelOptions, Prompt, model_setters};
use super::typed_reply;
use crate::actors::host::{Context, Node, Options, Output, Reply, SideEffects, node_builder};
use crate::failure::Failure;
use crate::llm::{Action, Role, TokenUsage, Turn};
use crate::message::{Message, Payload};

pub(super) const TYPE: &str = "LLM_CALL";
const DEFAULTS: Defaults = Defaults { timeout: Duration::from_secs(120), retries: 0 };

node_builder! {
    /// The node `LLM_CALL`: it calls a chat model, and runs none of the tools that it asks for.
    LlmCall
}

impl LlmCall {
    model_setters!(TYPE);
}

/// A model's answer: the payload of `LLM_CALL`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LlmReply {
    /// Always true. A call that failed is a [`Failure`].
    pub success: bool,
    /// The text, without `<agent_action>` blocks.
    pub content: String,
    /// The tools that the model asks for, and that the node did not run.
    pub actions: Vec<Action>,
    /// The tokens of the calls that led to this answer.
    pub usage: TokenUsage,
    /// How long those calls took, retries included.
    pub latency_ms: u64,
    /// The model as the provider names it.
    pub model: String,
    /// What `usage` costs, if the model has a price.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// `stop`, `length`, `tool_calls`, `content_filter`, or the provider's own word.
    pub finish_reason: String,
    /// The answer as JSON that fits `outputSchema`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Value>,
}

impl LlmReply {
    /// The structured answer as a `T`.
    ///
    /// # Errors
    ///
    /// If the answer does not have the shape of a `T`. Without `outputSchema`, it is `null`.
    pub fn data<T: DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        T::deserialize(self.data.as_ref().unwrap_or(&Value::Null))
    }
}

impl Reply for LlmReply {
    fn from_outputs(outputs: Vec<Output>, failure: Option<Failure>) -> Result<Self, Failure> {
        typed_reply(outputs, failure)
    }
}

pub(super) struct LlmCallNode {
    model: ModelOptions,
    prompt: Prompt,
}

pub(super) fn read(options: &mut Options<'_>) -> Option<LlmCallNode> {
    let model = ModelOptions::read(options, DEFAULTS);
    let prompt = Prompt::read(options);
    Some(LlmCallNode { model: model?, prompt })
}

/// `reply` as the payload that follows `input`.
pub(super) fn succeeded<T: Serialize + Send + Sync + 'static>(
    input: &Message,
    reply: T,
    content: fn(&T) -> &str,
) -> Message {
    let mut message = input.with_payload(Payload::typed(reply, Some(("content", content))));
    message.metadata.insert("llmSuccess", true);
    message
}

/// How many of the oldest `turns` make up half their size, in whole exchanges. The last exchange is
/// never among them.
fn older_half(turns: &[Arc<Turn>]) -> Option<usize> {
    let half = turns.iter().map(|turn| turn.tokens()).sum::<usize>() / 2;
    let (mut older, mut last_start) = (0, None);
    for (place, turn) in turns.iter().enumerate() {
        if place > 0 && turn.role() == Role::User {
            last_start = Some(place);
            if older >= half {
                break;
            }
        }
        older += turn.tokens();
    }
    last_start
}

impl Node for LlmCallNode {
    async fn process(&self, message: &Message, cx: &Context) -> Result<Vec<Output>, Failure> {
        let (mut turns, prompt) = self.prompt.turns(cx)?;
        turns.extend(prompt);
        let tools = self.prompt.tools(self.prompt.allow_ask.value(cx)?, cx)?;
        let mut dialogue = Dialogue::new(&self.model, cx, turns)?;
        dialogue.reuse = self.prompt.reuse(cx);
        let answer = loop {
            let failure = match dialogue.next(tools.as_deref(), None).await {
                Ok(answer) => break answer,
                Err(failure) => failure,
            };
            // The stored history would be as long for the next message, and fail that too.
            let may_shorten = failure.overflow().is_some() && dialogue.reuse.continues;
            let Some(half) = older_half(&dialogue.turns).filter(|_| may_shorten) else {
                return Err(failure);
            };
            dialogue.drop_oldest(half);
            cx.heartbeat();
        };
        Ok(succeeded(message, dialogue.reply(answer), |reply| &reply.content).into())
    }

    fn side_effects(&self) -> SideEffects {
        SideEffects::Steps
    }

    fn timeout(&self, cx: &Context) -> Option<Duration> {
        self.model.node_timeout(cx)
    }

    fn absorb(&self, message: &Message, failure: &Failure, _: &Context) -> Message {
        ModelOptions::absorb(message, failure)
    }
}
