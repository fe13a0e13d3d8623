//! Budgets as a node states them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::period::PeriodicBudget;
use super::prices::Tariff;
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

/// The budgets of all a workflow's nodes, as they are settled for one run.
#[derive(Clone, Default)]
pub(crate) struct RunBudgets {
    /// The tightest of the limits that name no `agent`. `None` if no node has a budget for the run.
    pub limits: Option<Limits>,
    pub periodic: Vec<Arc<PeriodicBudget>>,
}

impl RunBudgets {
    pub(crate) fn add(&mut self, budget: &Budget) {
        let limits = self.limits.get_or_insert_default();
        if budget.agent.is_none() {
            *limits = limits.tightest(budget.limits);
        }
    }

    /// Budgets that count the same calls become one, with the tightest of their limits.
    pub(crate) fn add_periodic(&mut self, budget: PeriodicBudget) {
        match self.periodic.iter_mut().find(|known| known.id == budget.id).map(Arc::make_mut) {
            Some(known) => known.limits = known.limits.tightest(budget.limits),
            None => self.periodic.push(Arc::new(budget)),
        }
    }

    /// Whether what is spent under `budget` counts towards a limit on cost.
    pub(crate) fn limit_cost_of(&self, budget: Option<&Budget>) -> bool {
        let agent = budget.and_then(|budget| budget.agent.as_ref());
        let own = budget.map(|budget| budget.limits);
        let of_the_run = self.limits.filter(|_| agent.is_none());
        let periodic = self.periodic.iter().filter(|it| it.covers(agent)).map(|it| it.limits);
        own.into_iter().chain(of_the_run).chain(periodic).any(|limits| limits.cost.is_some())
    }
}

/// The most that a call can spend. `None` means no bound, so the call reserves all that remains.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct WorstCase {
    pub tokens: Option<f64>,
    pub cost: Option<f64>,
}

impl WorstCase {
    pub(crate) const FREE: Self = Self { tokens: Some(0.0), cost: Some(0.0) };

    /// The worst case as what one call has spent. Where it has no bound, `estimate` stands in.
    pub(crate) fn or(self, estimate: Usage) -> Usage {
        let input_tokens = self.tokens.map_or(estimate.tokens(), |tokens| tokens as u64);
        Usage { input_tokens, cost: self.cost.unwrap_or(estimate.cost), ..Usage::ONE_CALL }
    }

    /// The worst case for a request of `bytes`. No tokenizer makes more than one token from a byte.
    pub(crate) fn of_model_call(bytes: usize, max_tokens: Option<u64>, tariff: Tariff<'_>) -> Self {
        Self {
            tokens: max_tokens.map(|output| bytes as f64 + output as f64),
            cost: tariff.most(bytes as u64, max_tokens),
        }
    }
}
