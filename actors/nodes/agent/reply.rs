//! What an agent gives back.

use std::ops::Deref;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::actors::host::{Output, Reply};
use crate::actors::nodes::{LlmReply, typed_reply};
use crate::failure::Failure;

/// An agent's answer: the payload of `AGENT`. It dereferences to the model's reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AgentReply {
    /// The last reply, with the usage of all.
    #[serde(flatten)]
    pub reply: LlmReply,
    /// How often the model was asked.
    pub rounds: u32,
    /// Every tool call that the agent answered, in order.
    pub tool_calls: Vec<ToolCallRecord>,
}

/// One tool call of an agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolCallRecord {
    /// The tool's name.
    pub tool: String,
    /// Its arguments, with the bound ones filled in.
    pub arguments: Value,
    /// What the model was told: the result, or what went wrong.
    pub text: String,
    /// Whether the tool ran and did not fail.
    pub success: bool,
}

impl Deref for AgentReply {
    type Target = LlmReply;

    fn deref(&self) -> &LlmReply {
        &self.reply
    }
}

impl Reply for AgentReply {
    fn from_outputs(outputs: Vec<Output>, failure: Option<Failure>) -> Result<Self, Failure> {
        typed_reply(outputs, failure)
    }
}
