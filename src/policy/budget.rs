//! Budgets as a node states them, and prices.

use std::sync::Arc;

use crate::llm::TokenUsage;
use crate::usage::Usage;

/// One limit of a budget.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Cap {
    pub max: f64,
    /// Reaching it ends the run, rather than failing one call.
    pub hard: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Limits {
    pub tokens: Option<Cap>,
    pub cost: Option<Cap>,
    pub calls: Option<Cap>,
}

impl Limits {
    pub(crate) fn tightest(self, other: Self) -> Self {
        let lower = |a: Option<Cap>, b: Option<Cap>| {
            a.into_iter().chain(b).min_by(|a, b| a.max.total_cmp(&b.max).then(b.hard.cmp(&a.hard)))
        };
        Self {
            tokens: lower(self.tokens, other.tokens),
            cost: lower(self.cost, other.cost),
            calls: lower(self.calls, other.calls),
        }
    }

    /// The limits that stop a tool call.
    pub(crate) fn calls_only(self) -> Self {
        Self { calls: self.calls, ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Budget {
    pub limits: Limits,
    /// Names a counter that is kept apart from the run's.
    pub agent: Option<Arc<str>>,
}

/// Money per million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Prices {
    pub input: f64,
    pub output: f64,
}

impl Prices {
    pub(crate) fn cost(self, tokens: TokenUsage) -> f64 {
        (tokens.input_tokens as f64 * self.input + tokens.output_tokens as f64 * self.output) / 1e6
    }

    /// One call that used `tokens`.
    pub(crate) fn call(self, tokens: TokenUsage) -> Usage {
        let TokenUsage { input_tokens, output_tokens } = tokens;
        Usage { input_tokens, output_tokens, calls: 1, cost: self.cost(tokens) }
    }
}

/// The most that a call can spend. `None` means no bound, so the call reserves all that remains.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct WorstCase {
    pub tokens: Option<f64>,
    pub cost: Option<f64>,
}

impl WorstCase {
    pub(crate) const FREE: Self = Self { tokens: Some(0.0), cost: Some(0.0) };

    /// The worst case for a request of `bytes`. No tokenizer makes more than one token from a byte.
    pub(crate) fn of_model_call(bytes: usize, max_tokens: Option<u64>, prices: Prices) -> Self {
        let most =
            TokenUsage { input_tokens: bytes as u64, output_tokens: max_tokens.unwrap_or(0) };
        Self {
            tokens: max_tokens.map(|output| bytes as f64 + output as f64),
            cost: (max_tokens.is_some() || prices.output == 0.0).then(|| prices.cost(most)),
        }
    }
}
