//! Budgets as a node states them.

use std::sync::Arc;

use super::prices::Tariff;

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

/// The most that a call can spend. `None` means no bound, so the call reserves all that remains.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct WorstCase {
    pub tokens: Option<f64>,
    pub cost: Option<f64>,
}

impl WorstCase {
    pub(crate) const FREE: Self = Self { tokens: Some(0.0), cost: Some(0.0) };

    /// The worst case for a request of `bytes`. No tokenizer makes more than one token from a byte.
    pub(crate) fn of_model_call(bytes: usize, max_tokens: Option<u64>, tariff: Tariff<'_>) -> Self {
        Self {
            tokens: max_tokens.map(|output| bytes as f64 + output as f64),
            cost: tariff.most(bytes as u64, max_tokens),
        }
    }
}
