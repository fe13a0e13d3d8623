//! Opaque reasoning, and the rule for when it may be sent back.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::digest::Digest;
use super::wire::Format;
use super::{ChatRequest, Route, Turn};

const REASONING_CONTENT: &str = "reasoning_content";

/// Reasoning that a provider wants sent back with its turn. Only that wire format understands
/// `data`.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Reasoning {
    source: Digest,
    data: Value,
}

/// Walks a history and tells which turns' reasoning may be sent in this request.
///
/// Reasoning is valid only for the endpoint and model that made it. Anthropic's signatures also
/// cover the system prompt, the tools and every earlier turn. So if one of those has changed, the
/// reasoning is left out, because Anthropic would refuse the request.
pub(super) struct ReasoningFilter {
    source: Digest,
    covers_history: bool,
}

impl ReasoningFilter {
    pub(super) fn new(route: &Route, request: &ChatRequest<'_>) -> Self {
        let mut source = route.endpoint.and(request.model);
        let covers_history = route.format == Format::Anthropic;
        if covers_history {
            source = source.and(request.system().unwrap_or_default());
            if let Some(tools) = request.encoded_tools(route.format) {
                source = source.and_digest(tools.digest());
            }
        }
        Self { source, covers_history }
    }

    /// Advances past `turn`, and returns its reasoning if that may be sent.
    pub(super) fn pass<'t>(&mut self, turn: &'t Turn) -> Option<&'t Value> {
        let valid = turn.reasoning().filter(|reasoning| reasoning.source == self.source);
        if self.covers_history {
            self.source = self.source.and_digest(turn.digest()).and([valid.is_some().into()]);
        }
        valid.map(|reasoning| &reasoning.data)
    }
}

impl Reasoning {
    /// Wraps `data` with a fingerprint of the request that it was made for.
    pub(super) fn answering(route: &Route, request: &ChatRequest<'_>, data: Value) -> Self {
        let mut filter = ReasoningFilter::new(route, request);
        for turn in request.turns {
            filter.pass(turn);
        }
        Self { source: filter.source, data }
    }

    /// The part to store in a conversation: `reasoning_content`, without which DeepSeek refuses
    /// later requests. The rest is valid only with the exact history or calls that it was made
    /// with.
    pub(super) fn persistent_part(&self) -> Option<Self> {
        let content = self.data.get(REASONING_CONTENT).filter(|content| content.is_string())?;
        Some(Self { source: self.source, data: json!({ REASONING_CONTENT: content }) })
    }
}
