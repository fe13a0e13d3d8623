//! The option `budget`.

use std::sync::Arc;

use serde_json::Value;

use super::{Dynamic, Options, StartScope, parse};
use crate::expr::{Environment, Root};
use crate::failure::Failure;
use crate::message::Payload;
use crate::policy::budget::{Budget, Cap, Limits};

/// Its placeholders read the run's input and never a message, so that it is the same for all calls.
#[derive(Clone)]
pub(crate) struct BudgetOption(Dynamic<Budget>);

impl BudgetOption {
    pub(crate) fn for_tools(options: &mut Options<'_>) -> Option<Self> {
        let budget = options.raw("budget")?;
        if !budget["maxTokens"].is_null() || !budget["maxCost"].is_null() {
            options.fault("budget", "budget of MCP_TOOL_CALL supports maxCalls, agent, hardStop");
        }
        Self::read(options)
    }

    pub(crate) fn read(options: &mut Options<'_>) -> Option<Self> {
        let budget = Self(options.dynamic("budget", parse_budget)?);
        if !budget.0.reads_only(&[Root::Start, Root::Payload, Root::Env]) {
            let why = "budget is settled when the run starts, so it can only use start and env";
            options.fault("budget", why);
        }
        options.parsed.budgets.push(budget.clone());
        Some(budget)
    }

    pub(crate) fn reads_payload(&self) -> bool {
        !self.0.reads_only(&[Root::Start, Root::Env])
    }

    pub(crate) fn for_run(
        &self,
        input: &Payload,
        environment: &Environment,
    ) -> Result<Budget, Failure> {
        match &self.0 {
            Dynamic::Fixed(budget) => Ok(budget.clone()),
            templated => templated.value(&StartScope::new(input, environment)),
        }
    }

    /// A run's own limits: the tightest among those of `budgets` that name no `agent`.
    pub(crate) fn run_limits<'a>(
        budgets: impl IntoIterator<Item = &'a Self>,
        input: &Payload,
        environment: &Environment,
    ) -> Result<Option<Limits>, Failure> {
        let mut tightest: Option<Limits> = None;
        for option in budgets {
            let budget = option.for_run(input, environment)?;
            let limits = tightest.get_or_insert_default();
            if budget.agent.is_none() {
                *limits = limits.tightest(budget.limits);
            }
        }
        Ok(tightest)
    }
}

fn parse_budget(key: &str, value: &Value) -> Result<Budget, String> {
    let keys = ["maxTokens", "maxCost", "maxCalls", "agent", "hardStop"];
    let [tokens, cost, calls, agent, hard] = parse::entries(key, value, keys)?;
    let hard = hard.map_or(Ok(false), |hard| parse::boolean("budget.hardStop", hard))?;
    let cap = |name: &str, value: Option<&Value>| {
        let max = value.map(|value| parse::positive(name, value)).transpose();
        let max = max.map_err(|_| format!("budget.{name} must be a positive number"))?;
        Ok::<_, String>(max.map(|max| Cap { max, hard }))
    };
    let limits = Limits {
        tokens: cap("maxTokens", tokens)?,
        cost: cap("maxCost", cost)?,
        calls: cap("maxCalls", calls)?,
    };
    if limits.calls.is_some_and(|calls| calls.max.fract() != 0.0) {
        return Err("budget.maxCalls must be a whole number".into());
    }
    let agent = agent.map(|agent| agent.as_str().ok_or("budget.agent must be text")).transpose()?;
    Ok(Budget { limits, agent: agent.map(Arc::from) })
}
