//! Describing a budget from Rust.

use serde::{Serialize, Serializer};
use serde_json::json;

use super::{Name, Template, named};
use crate::policy::period::Period;

/// Limits on all the calls of one run, of one spawned node, or of one period. At most one call
/// overshoots.
///
/// ```
/// use callboard::{Budget, Period};
///
/// let each_customer = Budget::new().max_cost(0.2).per(Period::Day).by("${start.customer}");
/// let budget = Budget::new().max_calls(30).and(each_customer);
/// ```
#[derive(Clone, Debug)]
pub struct Budget {
    own: Template,
    others: Vec<Template>,
}

impl Default for Budget {
    fn default() -> Self {
        Self { own: Template::empty_map(), others: Vec::new() }
    }
}

impl From<Budget> for Template {
    fn from(Budget { own, others }: Budget) -> Self {
        if others.is_empty() { own } else { Self::list([own].into_iter().chain(others)) }
    }
}

/// As a workflow file has it.
impl Serialize for Budget {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Template::from(self.clone()).into_written().serialize(serializer)
    }
}

impl Budget {
    /// A budget with no limit yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Input and output tokens together.
    pub fn max_tokens(self, tokens: u64) -> Self {
        self.with("maxTokens", tokens)
    }

    /// Cost: in dollars, or in the unit of the node's own `prices`.
    pub fn max_cost(self, cost: f64) -> Self {
        // JSON would turn a cost that is not finite into `null`, which is no limit at all.
        self.with("maxCost", if cost.is_finite() { json!(cost) } else { json!(cost.to_string()) })
    }

    /// Model and tool calls together. This one is exact.
    pub fn max_calls(self, calls: u64) -> Self {
        self.with("maxCalls", calls)
    }

    /// Counts apart from the run, together with the other nodes that name this agent.
    pub fn agent(self, name: impl Into<Name>) -> Self {
        self.with("agent", named(name))
    }

    /// Ends the whole run once it is used up, past every retry and route.
    pub fn hard_stop(self) -> Self {
        self.with("hardStop", true)
    }

    /// Counts all the workflow's runs in each such period, in every process that shares the store.
    pub fn per(self, period: Period) -> Self {
        self.with("per", period.to_string())
    }

    /// The IANA time zone in which its periods begin, in place of UTC.
    pub fn timezone(self, name: impl Into<Name>) -> Self {
        self.with("timezone", named(name))
    }

    /// Counts each period apart for each value of `template`, such as `${context.caller}`.
    pub fn by(self, template: impl Into<Template>) -> Self {
        self.with("by", template)
    }

    /// Has `other` hold as well. The other methods do not change it.
    pub fn and(mut self, other: Self) -> Self {
        self.others.extend([other.own].into_iter().chain(other.others));
        self
    }

    fn with(self, key: &str, value: impl Into<Template>) -> Self {
        Self { own: self.own.with(key, value), ..self }
    }
}
