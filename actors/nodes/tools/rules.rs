//! The options that say, tool by tool, which calls wait for a person and which may be repeated.

use std::time::Duration;

use serde_json::Value;

use super::arguments::takes_argument;
use crate::actors::effects::{ApprovalTerms, Terms};
use crate::actors::host::{Context, Dynamic, Options, parse};
use crate::expr::{Root, Scope, Template};
use crate::failure::Failure;
use crate::policy::approval::{ApprovalRule, Condition, EVERY_TOOL};
use crate::policy::input::APPROVE;
use crate::suggest::did_you_mean;

const REQUIRE_APPROVAL: &str = "requireApproval";

/// Who a call is made for. That decides how long an approval waits, and what silence means.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Caller {
    Node,
    /// A model would take silence for a rejection, and the run would end as a success.
    Agent,
}

/// Each tool of the option `once`, with the arguments that make two of its calls the same.
type OnceKeys = Vec<(String, Vec<String>)>;

pub(crate) struct ToolRules {
    approvals: Option<Dynamic<Vec<ApprovalRule>>>,
    signal: Dynamic<String>,
    timeout: Dynamic<Duration>,
    caller: Caller,
    idempotent: Option<Dynamic<Vec<String>>>,
    read_only: Option<Dynamic<Vec<String>>>,
    once: Option<Dynamic<OnceKeys>>,
}

/// What one or more [`ToolRules`] say about one tool.
#[derive(Default)]
pub(crate) struct RulesForTool {
    pub approvals: Vec<ApprovalRule>,
    pub idempotent: bool,
    pub read_only: Option<bool>,
    pub once: Option<Vec<String>>,
}

impl ToolRules {
    pub(crate) fn read(options: &mut Options<'_>, caller: Caller) -> Self {
        let hours = if caller == Caller::Agent { 7 * 24 } else { 1 };
        let default_timeout = Duration::from_secs(hours * 3600);
        check_conditions(options);
        Self {
            approvals: options.dynamic(REQUIRE_APPROVAL, parse_approvals),
            signal: options.dynamic_or("approvalSignal", parse::text, APPROVE.into()),
            timeout: options.dynamic_or("approvalTimeoutSeconds", parse::seconds, default_timeout),
            caller,
            idempotent: options.dynamic("idempotent", parse_switch_or_names),
            read_only: options.dynamic("readOnly", parse_switch_or_names),
            once: options.dynamic("once", parse_once),
        }
    }

    /// Adds what these options say about the tool that has these `names`. What `rules` has already
    /// comes first.
    pub(crate) fn add_to(
        &self,
        rules: &mut RulesForTool,
        names: &[&str],
        cx: &Context,
    ) -> Result<(), Failure> {
        let is_named = |name: &String| name == EVERY_TOOL || names.contains(&name.as_str());
        if let Some(approvals) = &self.approvals {
            rules
                .approvals
                .extend(approvals.get(cx)?.iter().filter(|rule| is_named(&rule.tool)).cloned());
        }
        if let Some(idempotent) = &self.idempotent {
            rules.idempotent |= idempotent.get(cx)?.iter().any(is_named);
        }
        if let Some(read_only) = self.read_only.as_ref().filter(|_| rules.read_only.is_none()) {
            rules.read_only = Some(read_only.get(cx)?.iter().any(is_named));
        }
        if let Some(once) = self.once.as_ref().filter(|_| rules.once.is_none()) {
            let once = once.get(cx)?;
            rules.once =
                once.iter().find(|(tool, _)| is_named(tool)).map(|(_, names)| names.clone());
        }
        Ok(())
    }

    pub(crate) fn for_tool(&self, tool: &str, cx: &Context) -> Result<RulesForTool, Failure> {
        let mut rules = RulesForTool::default();
        self.add_to(&mut rules, &[tool], cx).map(|()| rules)
    }

    /// Fails if a rule names a tool or an argument that `tools` lack: a typo, which would otherwise
    /// switch the rule off. Each tool is its name and its schema.
    pub(crate) fn check_names<'a>(
        &self,
        tools: impl Iterator<Item = (&'a str, &'a Value)> + Clone,
        cx: &Context,
    ) -> Result<(), Failure> {
        self.each_name(cx, |option, tool, argument| {
            let mut named =
                tools.clone().filter(|(name, _)| tool == EVERY_TOOL || *name == tool).peekable();
            if tool != EVERY_TOOL && named.peek().is_none() {
                let hint = did_you_mean(tool, tools.clone().map(|(name, _)| name));
                let unknown =
                    format!("{option} names '{tool}', which is not one of the tools{hint}");
                return Err(Failure::invalid(unknown));
            }
            let is_taken =
                |argument: &&str| named.clone().any(|(_, schema)| takes_argument(schema, argument));
            let Some(unknown) = argument.filter(|argument| !is_taken(argument)) else {
                return Ok(());
            };
            let declared = named.filter_map(|(_, schema)| schema["properties"].as_object());
            let hint = did_you_mean(unknown, declared.flat_map(|it| it.keys()).map(String::as_str));
            Err(Failure::invalid(format_args!(
                "{option} names the argument '{unknown}', which tool '{tool}' does not take{hint}"
            )))
        })
    }

    /// Whether [`ToolRules::check_names`] has anything to check.
    pub(super) fn has_names(&self, cx: &Context) -> Result<bool, Failure> {
        let mut has_names = false;
        self.each_name(cx, |_, tool, argument| {
            has_names |= tool != EVERY_TOOL || argument.is_some();
            Ok(())
        })?;
        Ok(has_names)
    }

    /// The longest wait, if any tool can need approval.
    pub(crate) fn longest_wait(&self, cx: &Context) -> Option<Duration> {
        self.approvals.as_ref().and_then(|_| self.timeout.value(cx).ok())
    }

    /// Visits each option with each tool that it names, and then with each argument.
    fn each_name(
        &self,
        cx: &Context,
        mut visit: impl FnMut(&str, &str, Option<&str>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut visit = |option, tool: &str, arguments: &mut dyn Iterator<Item = &str>| {
            [None].into_iter().chain(arguments.map(Some)).try_for_each(|it| visit(option, tool, it))
        };
        if let Some(approvals) = &self.approvals {
            for rule in approvals.get(cx)?.iter() {
                let editable = rule.editable.iter().map(String::as_str);
                visit(REQUIRE_APPROVAL, &rule.tool, &mut editable.chain(rule.arguments_read()))?;
            }
        }
        if let Some(once) = &self.once {
            for (tool, arguments) in once.get(cx)?.iter() {
                visit("once", tool, &mut arguments.iter().map(String::as_str))?;
            }
        }
        if let Some(read_only) = &self.read_only {
            for tool in read_only.get(cx)?.iter() {
                visit("readOnly", tool, &mut std::iter::empty())?;
            }
        }
        Ok(())
    }
}

impl ApprovalTerms for ToolRules {
    fn terms(&self, message: &dyn Scope) -> Result<Terms, Failure> {
        Ok(Terms {
            signal: self.signal.value(message)?,
            timeout: self.timeout.value(message)?,
            silence_is_fatal: self.caller == Caller::Agent,
        })
    }
}

/// A `when` is parsed after its placeholders have been filled in, so none of them may hold data.
fn check_conditions(options: &mut Options<'_>) {
    let entries = options.raw(REQUIRE_APPROVAL).and_then(Value::as_array).into_iter().flatten();
    for when in entries.filter_map(|entry| Template::parse(entry["when"].as_str()?).ok()) {
        if !when.reads_only(&[Root::Env]) {
            let why =
                "requireApproval.when is an expression: write start.limit, and not ${start.limit}";
            options.fault(REQUIRE_APPROVAL, why);
        }
    }
}

fn parse_approvals(key: &str, value: &Value) -> Result<Vec<ApprovalRule>, String> {
    let expected =
        || format!("{key} must be a list of tool names, or of {{tool, when, editable, audience}}");
    let name =
        |value| parse::text(key, value).ok().filter(|name| !name.is_empty()).ok_or_else(expected);
    let rule = |entry| {
        if !Value::is_object(entry) {
            return Ok(ApprovalRule { tool: name(entry)?, ..ApprovalRule::default() });
        }
        let [tool, when, editable, audience] =
            parse::entries(key, entry, ["tool", "when", "editable", "audience"])?;
        let condition = |when| {
            let key = format!("{key}.when");
            Condition::try_from(parse::text(&key, when)?).map_err(|error| format!("{key}: {error}"))
        };
        let list = |name: &str, value: Option<&Value>| {
            value.map_or(Ok(Vec::new()), |value| parse::texts(&format!("{key}.{name}"), value))
        };
        Ok(ApprovalRule {
            tool: name(tool.ok_or_else(|| format!("{key}.tool is mandatory"))?)?,
            when: when.map(condition).transpose()?,
            editable: list("editable", editable)?,
            audience: list("audience", audience)?,
        })
    };
    match value {
        Value::String(all) if all == EVERY_TOOL => Ok(vec![rule(value)?]),
        Value::Array(entries) => entries.iter().map(rule).collect(),
        _ => Err(expected()),
    }
}

fn parse_switch_or_names(key: &str, value: &Value) -> Result<Vec<String>, String> {
    match parse::boolean(key, value) {
        Ok(all) => Ok(Vec::from_iter(all.then(|| EVERY_TOOL.into()))),
        Err(_) => parse::tool_names(key, value)
            .map_err(|_| format!("{key} must be true, false or a list of tool names")),
    }
}

fn parse_once(key: &str, value: &Value) -> Result<OnceKeys, String> {
    let expected = || {
        format!("{key} must map each tool to a list of its arguments, as in {{refund: [order]}}")
    };
    let entry = |(tool, names): (&String, _)| {
        Ok((tool.clone(), parse::texts(key, names).map_err(|_| expected())?))
    };
    value.as_object().ok_or_else(expected)?.iter().map(entry).collect()
}
