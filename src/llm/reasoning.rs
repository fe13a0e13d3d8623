//! Opaque reasoning, and the rule for when it may be sent back.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::digest::Digest;
use super::wire::Format;
use super::{ChatRequest, Route, Turn};

const LASTING: &str = "reasoning_content";

/// What a provider wants to see again beside a turn. Only its wire format understands `data`.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Reasoning {
    source: Digest,
    data: Value,
}

/// Walks a history and tells which turns' reasoning is valid in this request.
///
/// Reasoning belongs to one endpoint and model. Anthropic's signatures also cover the system
/// prompt, the tools and every earlier turn, so there a trimmed or edited history sheds its
/// thinking instead of being refused.
pub(super) struct Lineage {
    source: Digest,
    covers_history: bool,
}

impl Lineage {
    pub(super) fn new(route: &Route, request: &ChatRequest<'_>) -> Self {
        let mut source = route.endpoint.and(request.model);
        let covers_history = route.format == Format::Anthropic;
        if covers_history {
            source = source.and(request.system().unwrap_or_default());
            if let Some(tools) = request.offered(route.format) {
                source = source.and_digest(tools.digest());
            }
        }
        Self { source, covers_history }
    }

    /// Steps past `turn`, giving its reasoning if that may be sent.
    pub(super) fn pass<'t>(&mut self, turn: &'t Turn) -> Option<&'t Value> {
        let valid = turn.reasoning().filter(|reasoning| reasoning.source == self.source);
        if self.covers_history {
            self.source = self.source.and_digest(turn.digest()).and([valid.is_some().into()]);
        }
        valid.map(|reasoning| &reasoning.data)
    }
}

impl Reasoning {
    /// Marks `data` as made in answer to `request`.
    pub(super) fn answering(route: &Route, request: &ChatRequest<'_>, data: Value) -> Self {
        let mut lineage = Lineage::new(route, request);
        for turn in request.turns {
            lineage.pass(turn);
        }
        Self { source: lineage.source, data }
    }

    /// The part that a conversation keeps. The rest is bound to the history or to the calls that it
    /// was made with, but DeepSeek refuses any later request that lacks this.
    pub(super) fn lasting(&self) -> Option<Self> {
        let content = self.data.get(LASTING).filter(|content| content.is_string())?;
        Some(Self { source: self.source, data: json!({ LASTING: content }) })
    }
}
