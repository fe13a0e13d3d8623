//! Options whose values are worked out per message.

use std::borrow::Cow;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::Options;
use super::parse::{self, Parse};
use crate::expr::{Expression, JsonTemplate, Missing, Root, Scope, Template};
use crate::failure::Failure;
use crate::message::{Metadata, Payload};
use crate::policy::budget::{Budget, Cap, Limits};

/// Text with `${...}` placeholders, parsed once. See [`Options::text`].
#[derive(Clone, Debug)]
pub struct Text(pub(super) Template);

#[derive(Clone)]
pub(crate) enum Dynamic<T> {
    Fixed(T),
    PerMessage { name: String, template: JsonTemplate, parse: Parse<T> },
}

impl<T: Clone> Dynamic<T> {
    pub(crate) fn get(&self, scope: &dyn Scope) -> Result<Cow<'_, T>, Failure> {
        match self {
            Self::Fixed(value) => Ok(Cow::Borrowed(value)),
            Self::PerMessage { name, template, parse } => {
                let value = template.render(scope, Missing::Fail)?;
                parse(name, &value).map(Cow::Owned).map_err(Failure::invalid)
            }
        }
    }

    pub(crate) fn value(&self, scope: &dyn Scope) -> Result<T, Failure> {
        self.get(scope).map(Cow::into_owned)
    }

    /// As [`Dynamic::value`], but a lone placeholder with no value leaves the option unset.
    pub(crate) fn value_if_set(&self, scope: &dyn Scope) -> Result<Option<T>, Failure> {
        if let Self::PerMessage { template, .. } = self
            && let [only] = template.templates().as_slice()
            && only.value(scope)?.is_none()
        {
            return Ok(None);
        }
        self.value(scope).map(Some)
    }

    pub(crate) fn fixed(&self) -> Option<&T> {
        match self {
            Self::Fixed(value) => Some(value),
            Self::PerMessage { .. } => None,
        }
    }

    pub(crate) fn reads_only(&self, roots: &[Root]) -> bool {
        match self {
            Self::Fixed(_) => true,
            Self::PerMessage { template, .. } => {
                template.templates().iter().all(|text| text.reads_only(roots))
            }
        }
    }
}

/// A value that is written out, with placeholders, or computed by an expression.
pub(crate) enum Computed {
    Written(JsonTemplate),
    Expression(Expression),
}

impl Computed {
    pub(crate) fn get<'a>(
        &'a self,
        scope: &'a dyn Scope,
        missing: Missing,
    ) -> Result<Cow<'a, Value>, Failure> {
        Ok(match self {
            Self::Written(template) => template.render(scope, missing)?,
            Self::Expression(expression) => expression.eval(scope)?,
        })
    }

    pub(crate) fn constant(&self) -> Option<&Value> {
        match self {
            Self::Written(template) => template.constant(),
            Self::Expression(_) => None,
        }
    }
}

/// Remembers the last thing built, since most messages need the same one.
pub(crate) struct Memo<K, V>(Mutex<Option<(K, Arc<V>)>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<K, V> Memo<K, V> {
    pub(crate) fn get(&self, fits: impl FnOnce(&K) -> bool) -> Option<Arc<V>> {
        self.0.lock().as_ref().filter(|(key, _)| fits(key)).map(|(_, value)| value.clone())
    }

    pub(crate) fn put(&self, key: K, value: impl Into<Arc<V>>) -> Arc<V> {
        let value = value.into();
        *self.0.lock() = Some((key, value.clone()));
        value
    }

    pub(crate) fn clear(&self) {
        *self.0.lock() = None;
    }
}

/// The scope before any message: only the run's input, if there is a run yet.
#[derive(Default)]
pub(crate) struct NoMessage {
    input: Payload,
    metadata: Metadata,
    context: Value,
}

impl NoMessage {
    pub(crate) fn at_start(input: &Payload) -> Self {
        Self { input: input.clone(), metadata: Metadata::default(), context: Value::Null }
    }
}

impl Scope for NoMessage {
    fn payload(&self) -> &Payload {
        &self.input
    }

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn start(&self) -> &Payload {
        &self.input
    }

    fn context(&self) -> &Value {
        &self.context
    }

    fn node(&self, _: &str) -> Option<&Payload> {
        None
    }
}

/// The option `budget`. It is settled by the run's input, so that it cannot shift during the run.
#[derive(Clone)]
pub(crate) struct BudgetOption(Dynamic<Budget>);

impl BudgetOption {
    pub(crate) fn for_model(options: &mut Options<'_>) -> Option<Self> {
        let limits_cost = options.raw("budget").is_some_and(|budget| !budget["maxCost"].is_null());
        if limits_cost && !options.has("prices") {
            options.fault("budget", "budget.maxCost needs prices to measure cost");
        }
        Self::read(options)
    }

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
        options.findings.budgets.push(budget.clone());
        Some(budget)
    }

    pub(crate) fn for_run(&self, input: &Payload) -> Result<Budget, Failure> {
        match &self.0 {
            Dynamic::Fixed(budget) => Ok(budget.clone()),
            templated => templated.value(&NoMessage::at_start(input)),
        }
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
