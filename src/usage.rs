//! Tokens, calls and money spent.

use std::iter::Sum;
use std::ops::Add;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What some calls to models and tools have spent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    /// Tokens sent to models, cached ones included.
    pub input_tokens: u64,
    /// Tokens written by models.
    pub output_tokens: u64,
    /// Those of the input tokens that were read from the provider's cache.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cache_read_tokens: u64,
    /// Those of the input tokens that were written to it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cache_write_tokens: u64,
    /// Model and tool calls, failed ones included.
    pub calls: u64,
    /// The tokens' cost, where their model has a price.
    pub cost: f64,
}

/// A cache count of zero is left out, so that what was stored without one reads back the same.
pub(crate) fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Usage {
    pub(crate) const ONE_CALL: Self = Self {
        input_tokens: 0,
        output_tokens: 0,
        cache_read_tokens: 0,
        cache_write_tokens: 0,
        calls: 1,
        cost: 0.0,
    };

    /// Input and output tokens together.
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
            cache_read_tokens: self.cache_read_tokens.saturating_add(other.cache_read_tokens),
            cache_write_tokens: self.cache_write_tokens.saturating_add(other.cache_write_tokens),
            calls: self.calls.saturating_add(other.calls),
            cost: self.cost + other.cost,
        }
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}
