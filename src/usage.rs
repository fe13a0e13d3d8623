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
    /// Model and tool calls, failed ones included.
    pub calls: u64,
    /// The tokens' cost, by the `prices` of the nodes that have them.
    pub cost: f64,
}

impl Usage {
    pub(crate) const ONE_CALL: Self =
        Self { input_tokens: 0, output_tokens: 0, calls: 1, cost: 0.0 };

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
