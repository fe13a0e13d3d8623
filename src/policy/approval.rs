//! The entries of `requireApproval`, and the corrections that a person may make to a call.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::guards::check_tool_call;
use super::schema::Schema;
use crate::expr::{ExprError, Expression, Root, Scope};
use crate::message::{Metadata, Payload};
use crate::settings::Settings;
use crate::suggest::did_you_mean;

/// In a list of tool names, this stands for all.
pub(crate) const EVERY_TOOL: &str = "*";
const ARGUMENTS: &str = "arguments";
const READ_ONLY: &str = "readOnly";
const TOOL: &str = "tool";

/// One entry of `requireApproval`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ApprovalRule {
    pub tool: String,
    pub when: Option<Condition>,
    /// The arguments that a person may correct.
    pub editable: Vec<String>,
    pub audience: Vec<String>,
}

/// A rule's `when`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Condition(Expression);

impl TryFrom<String> for Condition {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let expression = Expression::parse_open(&text).map_err(|e: ExprError| e.to_string())?;
        if expression.node_ids().next().is_some() {
            return Err("it cannot read nodes".into());
        }
        let known = [ARGUMENTS, READ_ONLY, TOOL];
        let mut variables = expression.reads().iter().filter(|it| it.root == Root::Variable);
        match variables.find(|read| !known.contains(&read.name.as_str())) {
            Some(read) => Err(format!(
                "unknown root '{}'{}; the roots are arguments, readOnly, tool, payload, metadata, \
                 start and context",
                read.name,
                did_you_mean(&read.name, known)
            )),
            None => Ok(Self(expression)),
        }
    }
}

impl From<Condition> for String {
    fn from(condition: Condition) -> Self {
        condition.0.source().into()
    }
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        self.0.source() == other.0.source()
    }
}

/// A call, as a rule's `when` sees it.
pub(crate) struct CallScope<'a> {
    pub message: &'a dyn Scope,
    pub tool: Value,
    pub arguments: &'a Value,
    pub read_only: Value,
}

impl ApprovalRule {
    /// A `when` that cannot be evaluated holds, so that a person is asked.
    pub(crate) fn holds_for(&self, call: &CallScope<'_>) -> bool {
        self.when.as_ref().is_none_or(|when| when.0.test(call).unwrap_or(true))
    }

    pub(crate) fn asks_if_read_only(&self) -> bool {
        self.when.iter().flat_map(|when| when.0.reads()).any(|read| read.name == READ_ONLY)
    }

    /// The arguments that its `when` reads.
    pub(crate) fn arguments_read(&self) -> impl Iterator<Item = &str> {
        let reads = self.when.iter().flat_map(|when| when.0.reads());
        reads.filter(|read| read.name == ARGUMENTS).filter_map(|read| read.key.as_deref())
    }

    fn reads(&self, root: Root) -> bool {
        self.when.iter().flat_map(|when| when.0.reads()).any(|read| read.root == root)
    }
}

/// All that it takes to check a correction, in a process that has not loaded the workflow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CorrectionRules {
    /// The entries that name the tool.
    pub rules: Vec<ApprovalRule>,
    pub message: SavedScope,
    pub schema: Value,
    pub read_only: bool,
    pub is_mcp: bool,
}

impl CorrectionRules {
    /// Checks the `arguments` that a call of `tool` has after a correction. `audience` is that of
    /// the question.
    pub(crate) fn check(
        &self,
        tool: &str,
        arguments: &Value,
        audience: &[String],
        settings: &Settings,
    ) -> Result<(), String> {
        // A schema that cannot be compiled leaves the checking to the tool.
        if let Ok(schema) = Schema::compile(&self.schema) {
            let broken =
                |faults| format!("the corrected arguments break the tool's schema: {faults}");
            schema.check(arguments).map_err(broken)?;
        }
        check_tool_call(settings, tool, arguments, &arguments.to_string(), self.is_mcp)
            .map_err(|refusal| refusal.to_string())?;
        let call = CallScope {
            message: &self.message,
            tool: tool.into(),
            arguments,
            read_only: self.read_only.into(),
        };
        match self.rules.iter().find(|rule| rule.holds_for(&call)) {
            Some(rule) if rule.audience != audience => {
                Err("the corrected call needs the approval of another audience".into())
            }
            _ => Ok(()),
        }
    }
}

/// `arguments` with the values of `correction` put in.
pub(crate) fn corrected(arguments: &Value, correction: &Value) -> Value {
    let entries = [arguments, correction].into_iter().filter_map(Value::as_object).flatten();
    entries.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// The parts of a message that some rules read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SavedScope {
    payload: Payload,
    metadata: Metadata,
    start: Payload,
    context: Value,
}

impl SavedScope {
    pub(crate) fn new(scope: &dyn Scope, rules: &[ApprovalRule]) -> Self {
        let is_read = |root| rules.iter().any(|rule| rule.reads(root)).then_some(scope);
        Self {
            payload: is_read(Root::Payload).map(|it| it.payload().clone()).unwrap_or_default(),
            metadata: is_read(Root::Metadata).map(|it| it.metadata().clone()).unwrap_or_default(),
            start: is_read(Root::Start).map(|it| it.start().clone()).unwrap_or_default(),
            context: is_read(Root::Context).map(|it| it.context().clone()).unwrap_or_default(),
        }
    }
}

impl Scope for SavedScope {
    fn payload(&self) -> &Payload {
        &self.payload
    }

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn start(&self) -> &Payload {
        &self.start
    }

    fn context(&self) -> &Value {
        &self.context
    }

    fn node(&self, _: &str) -> Option<&Payload> {
        None
    }
}

impl Scope for CallScope<'_> {
    fn payload(&self) -> &Payload {
        self.message.payload()
    }

    fn metadata(&self) -> &Metadata {
        self.message.metadata()
    }

    fn start(&self) -> &Payload {
        self.message.start()
    }

    fn context(&self) -> &Value {
        self.message.context()
    }

    fn node(&self, _: &str) -> Option<&Payload> {
        None
    }

    fn variable(&self, name: &str) -> Option<&Value> {
        match name {
            ARGUMENTS => Some(self.arguments),
            READ_ONLY => Some(&self.read_only),
            TOOL => Some(&self.tool),
            _ => None,
        }
    }
}
