//! Reading the token counts of a Messages reply.

use serde::Deserialize;

use crate::llm::TokenUsage;
use crate::llm::reply::{BillItem, PartialReply};

/// The three input counts are disjoint, and the prompt is their sum.
#[derive(Default, Deserialize)]
pub(super) struct Usage {
    input_tokens: Option<f64>,
    cache_creation_input_tokens: Option<f64>,
    cache_read_input_tokens: Option<f64>,
    output_tokens: Option<f64>,
    cache_creation: Option<Lifetimes>,
    /// Each time that the server ran a model. The counts beside it leave out a compaction's and an
    /// advisor's, which are billed too.
    iterations: Option<Vec<Usage>>,
    /// Only in an iteration.
    model: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
struct Lifetimes {
    ephemeral_1h_input_tokens: Option<f64>,
}

impl Usage {
    /// Takes in `later`, which may repeat only some of the counts, and reports the result.
    pub(super) fn update(&mut self, later: Self, partial: &mut PartialReply) {
        *self = Self {
            input_tokens: later.input_tokens.or(self.input_tokens),
            cache_creation_input_tokens: later
                .cache_creation_input_tokens
                .or(self.cache_creation_input_tokens),
            cache_read_input_tokens: later.cache_read_input_tokens.or(self.cache_read_input_tokens),
            output_tokens: later.output_tokens.or(self.output_tokens),
            cache_creation: later.cache_creation.or(self.cache_creation),
            iterations: later.iterations.or(self.iterations.take()),
            model: None,
        };
        let whole = self.item();
        partial.report_usage(Some(whole.tokens.input_tokens as f64), self.output_tokens);
        partial.report_cached(self.cache_read_input_tokens, self.cache_creation_input_tokens);
        partial.bill = self.iterations.iter().flatten().map(Self::item).collect();
        let TokenUsage { cache_write_tokens, output_tokens, .. } = whole.tokens;
        if partial.bill.is_empty() && cache_write_tokens > 0 && output_tokens > 0 {
            partial.bill.push(whole);
        }
    }

    fn item(&self) -> BillItem {
        let count = |tokens: Option<f64>| tokens.unwrap_or(0.0) as u64;
        let cache_read_tokens = count(self.cache_read_input_tokens);
        let cache_write_tokens = count(self.cache_creation_input_tokens);
        let cached = cache_read_tokens.saturating_add(cache_write_tokens);
        let tokens = TokenUsage {
            input_tokens: count(self.input_tokens).saturating_add(cached),
            output_tokens: count(self.output_tokens),
            cache_read_tokens,
            cache_write_tokens,
        };
        let long_writes = self.cache_creation.map(|split| count(split.ephemeral_1h_input_tokens));
        BillItem { model: self.model.clone(), tokens, long_writes }
    }
}
