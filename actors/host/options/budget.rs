//! The option `budget`: one budget, or a list of them.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::{Dynamic, Options, StartScope, parse};
use crate::digest;
use crate::expr::{Environment, Root};
use crate::failure::Failure;
use crate::message::Payload;
use crate::policy::budget::{Budget, Cap, Limits, RunBudgets};
use crate::policy::period::{Period, PeriodicBudget};
use crate::wording::excerpt;
use crate::workflow::Place;
use crate::zone::Zone;

const KEYS: [&str; 8] =
    ["maxTokens", "maxCost", "maxCalls", "agent", "hardStop", "per", "timezone", "by"];
const PERIODS: [(&str, Period); 4] = [
    ("hour", Period::Hour),
    ("day", Period::Day),
    ("week", Period::Week),
    ("month", Period::Month),
];

/// Its placeholders read the run's input and never a message, so that it is the same for all calls.
#[derive(Clone)]
pub(crate) struct BudgetOption {
    items: Dynamic<Vec<Item>>,
    /// Each item's `by` as it is written, which tells customers from teams of the same name.
    written_by: Arc<[String]>,
}

/// What a budget's placeholders can read.
pub(crate) struct RunStart<'a> {
    pub workflow: &'a str,
    pub caller: &'a str,
    pub input: &'a Payload,
    pub environment: &'a Environment,
}

#[derive(Clone)]
struct Item {
    budget: Budget,
    period: Option<(Period, Zone)>,
    by: Option<String>,
}

impl BudgetOption {
    /// The items of the option as it is written.
    pub(crate) fn items_in(written: Option<&Value>) -> &[Value] {
        written.map_or(&[], |it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice))
    }

    pub(crate) fn for_tools(options: &mut Options<'_>) -> Option<Self> {
        let limits_models = |it: &Value| !it["maxTokens"].is_null() || !it["maxCost"].is_null();
        if Self::items_in(options.raw("budget")).iter().any(limits_models) {
            let supported = "maxCalls, agent, hardStop, per, timezone, by";
            options.fault("budget", format!("budget of MCP_TOOL_CALL supports {supported}"));
        }
        Self::read(options)
    }

    pub(crate) fn read(options: &mut Options<'_>) -> Option<Self> {
        let written = options.raw("budget")?;
        if let Err(fault) = check_written(written, options.place.key("budget")) {
            options.parsed.faults.push(fault);
            return None;
        }
        let items = options.dynamic("budget", parse_items)?;
        if !items.reads_only(&[Root::Start, Root::Payload, Root::Env, Root::Context]) {
            let why = "budget is settled when the run starts, so it can only use start and env, \
                and context.caller";
            options.fault("budget", why);
        }
        let written_by = Self::items_in(Some(written)).iter().map(|it| it["by"].to_string());
        let budget = Self { items, written_by: written_by.collect() };
        options.parsed.budgets.push(budget.clone());
        Some(budget)
    }

    pub(crate) fn reads_payload(&self) -> bool {
        !self.items.reads_only(&[Root::Start, Root::Env, Root::Context])
    }

    fn items(&self, start: &RunStart<'_>) -> Result<Cow<'_, [Item]>, Failure> {
        if let Some(items) = self.items.fixed() {
            return Ok(items.into());
        }
        let context = json!({ "workflowId": start.workflow, "caller": start.caller });
        let scope = StartScope::new(start.input, start.environment).with_context(context);
        self.items.value(&scope).map(Cow::from)
    }

    /// The node's budget within one run. `None` if it only adds budgets by period to the workflow.
    pub(crate) fn for_run(&self, start: &RunStart<'_>) -> Result<Option<Budget>, Failure> {
        Ok(within_run(&self.items(start)?))
    }

    /// Settles the budgets of a run's `nodes`, each given with its id.
    pub(crate) fn of_run<'a>(
        nodes: impl IntoIterator<Item = (&'a Arc<str>, &'a [Self])>,
        start: &RunStart<'_>,
    ) -> Result<RunBudgets, Failure> {
        let mut all = RunBudgets::default();
        for (node, options) in nodes {
            for option in options {
                let named =
                    |failure: Failure| failure.prefixed(format!("the budget of node '{node}'"));
                let items = option.items(start).map_err(named)?;
                within_run(&items).into_iter().for_each(|budget| all.add(&budget));
                for (index, item) in items.iter().enumerate() {
                    let written_by = option.written_by.get(index).map_or("", String::as_str);
                    let periodic = item.periodic(start.workflow, node, written_by);
                    periodic.into_iter().for_each(|budget| all.add_periodic(budget));
                }
            }
        }
        Ok(all)
    }
}

impl Item {
    /// Whether it decides where the node's calls are counted within a run.
    fn bears_on_run(&self) -> bool {
        self.period.is_none() || self.budget.agent.is_some()
    }

    fn periodic(
        &self,
        workflow: &str,
        node: &Arc<str>,
        written_by: &str,
    ) -> Option<PeriodicBudget> {
        let (per, zone) = self.period.clone()?;
        let Budget { limits, agent } = self.budget.clone();
        let by = self.by.as_ref().map(|value| (written_by, value));
        let counted = json!([workflow, agent, per, zone.to_string(), by]);
        Some(PeriodicBudget {
            id: digest::short(&[&counted.to_string()]),
            workflow: workflow.into(),
            node: node.clone(),
            agent,
            per,
            zone,
            by: self.by.as_deref().map(excerpt),
            limits,
        })
    }
}

fn within_run(items: &[Item]) -> Option<Budget> {
    let agent = items.iter().find(|item| item.bears_on_run())?.budget.agent.clone();
    let limits = items.iter().filter(|item| item.period.is_none()).map(|item| item.budget.limits);
    Some(Budget { limits: limits.fold(Limits::default(), Limits::tightest), agent })
}

/// Finds a mistake in what is written out at `place`, and the place of the key that it names.
fn check_written(written: &Value, place: Place) -> Result<(), (Place, String)> {
    let mut items = Vec::new();
    for (index, item) in BudgetOption::items_in(Some(written)).iter().enumerate() {
        let Some(sample) = with_sample_values(item) else { continue };
        items.push(parse_item("budget", &sample).map_err(|mistake| {
            let place = if written.is_array() { place.index(index) } else { place.clone() };
            let mut keys = item.as_object().into_iter().flat_map(Map::keys);
            let key = keys.find(|key| mistake.contains(&format!("budget.{key}")));
            (key.map(|key| place.key(key)).unwrap_or(place), mistake)
        })?);
    }
    check_agents(&items).map_err(|mistake| (place, mistake))
}

/// `item` with a good value in place of each placeholder. `None` if all of it is one.
fn with_sample_values(item: &Value) -> Option<Value> {
    let is_open = |value: &Value| value.as_str().is_some_and(|text| text.contains("${"));
    let mut item = Some(item).filter(|item| !is_open(item))?.clone();
    for (key, value) in item.as_object_mut().into_iter().flatten() {
        *value = match key.as_str() {
            _ if !is_open(value) => continue,
            "maxTokens" | "maxCost" | "maxCalls" => json!(1),
            "hardStop" => json!(false),
            "per" => json!("day"),
            "timezone" => json!("UTC"),
            _ => continue,
        };
    }
    Some(item)
}

/// Within a run, a node's calls are counted in one place.
fn check_agents(items: &[Item]) -> Result<(), String> {
    let mut agents = items.iter().filter(|it| it.bears_on_run()).map(|it| &it.budget.agent);
    let first = agents.next();
    if agents.all(|agent| Some(agent) == first) {
        return Ok(());
    }
    Err("budget: if one item names an agent, the others must name the same, or have a per and no \
         agent"
        .into())
}

fn parse_items(key: &str, value: &Value) -> Result<Vec<Item>, String> {
    let items = BudgetOption::items_in(Some(value)).iter().map(|item| parse_item(key, item));
    let items = items.collect::<Result<Vec<_>, _>>()?;
    if items.is_empty() {
        return Err("budget must not be an empty list".into());
    }
    check_agents(&items).map(|()| items)
}

fn parse_item(key: &str, value: &Value) -> Result<Item, String> {
    let [tokens, cost, calls, agent, hard, per, zone, by] = parse::entries(key, value, KEYS)?;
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

    let per = per.map(|per| parse::one_of("budget.per", per, &PERIODS)).transpose()?;
    if per.is_none() && zone.or(by).is_some() {
        return Err("budget.timezone and budget.by need budget.per".into());
    }
    let zone = zone.map(|zone| parse::named::<Zone>("timezone", zone)).transpose();
    let zone = zone.map_err(|error| format!("budget.{error}"))?.unwrap_or_default();
    // A `by` that is null must not pass for none, which would be one budget for everybody.
    let by = value.get("by").map(|by| parse::text("budget.by", by)).transpose()?;
    if by.as_ref().is_some_and(|by| by.trim().is_empty()) {
        return Err("budget.by is empty, so there is nobody to count the calls for".into());
    }
    let budget = Budget { limits, agent: agent.map(Arc::from) };
    Ok(Item { budget, period: per.map(|per| (per, zone)), by })
}
