//! Questions to people: who may answer one, and what counts as an answer.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::schema::Schema;
pub use crate::risk::Risk;
use crate::timestamp::Timestamp;
use crate::wording::excerpt;

pub(crate) const APPROVE: &str = "approve";
pub(crate) const REJECT: &str = "reject";
pub(crate) const ACCEPT: &str = "accept";
pub(crate) const DECLINE: &str = "decline";

/// The shape of answer that a question takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum InputKind {
    /// `approve` or `reject`.
    Approval,
    /// One of the options.
    Choice,
    /// Any text.
    Text,
    /// `accept` with an object that fits `context.schema`, or another of the options.
    Structured,
}

/// What a question is about, if the runtime worded it and no workflow, model or server did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum InputTopic {
    /// Whether a tool call may be made. The prompt says nothing that `context` does not.
    ToolApproval,
    /// What became of an interrupted call. With `done`, the answer's text becomes its result.
    UnknownOutcome,
    /// The MCP server at `context.url` needs a login, which answers the question.
    Login,
}

/// Who may answer until when. The first tier that has not ended is the current one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RouteTier {
    /// Names, `role:NAME` or `*`.
    pub responders: Vec<String>,
    /// When the question moves on to the next tier, or expires.
    pub until: Timestamp,
}

/// A question that waits for a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct InputRequest {
    /// What an answer refers to.
    pub id: String,
    /// The run that waits.
    pub run_id: String,
    /// The run's workflow. Empty for a spawned node, and if an earlier version asked the question.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub workflow_id: String,
    /// The caller that the run acts for, if it is not the operators'.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<String>,
    /// The label that the run was started with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    /// The node that asks.
    pub node_id: String,
    /// The key that its step has in the journal, once it is closed. A question about a call has
    /// that call's key, a dot and more. Absent if an earlier version asked it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    /// Set for the runtime's own questions about calls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<InputTopic>,
    /// The shape of answer wanted.
    pub kind: InputKind,
    /// How much harm a wrong answer can do.
    pub risk: Risk,
    /// The question.
    pub prompt: String,
    /// The decisions on offer. Empty for an approval and for free text.
    pub options: Vec<String>,
    /// What the question is about. For a tool approval: `{signal, tool, arguments, server}`, and
    /// `editable`, `earlier` and `warning` where they apply.
    pub context: Value,
    /// Who may answer: names, `role:NAME` or `*`. Empty leaves it to the route.
    pub audience: Vec<String>,
    /// The tiers that the question passes through. Empty is open to all.
    pub route: Vec<RouteTier>,
    /// When it was asked.
    pub created_at: Timestamp,
    /// When it stops taking answers.
    pub expires_at: Timestamp,
}

/// Whoever gives an answer. The application vouches for the name and the role.
#[derive(Clone, Debug, PartialEq)]
pub struct Responder {
    name: String,
    role: Option<String>,
    max_risk: Risk,
}

impl Responder {
    /// A responder with no role, who may answer at any risk.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), role: None, max_risk: Risk::High }
    }

    /// Lets `role:NAME` in an audience or tier stand for this responder.
    pub fn role(mut self, role: impl Into<String>) -> Self {
        self.role = Some(role.into().to_lowercase());
        self
    }

    /// Keeps this responder from riskier questions.
    pub fn max_risk(mut self, risk: Risk) -> Self {
        self.max_risk = risk;
        self
    }

    fn is_among(&self, selectors: &[String]) -> bool {
        let has_role = |role: &str| self.role.as_deref() == Some(&role.to_lowercase());
        selectors.iter().any(|selector| match selector.split_once(':') {
            Some(("role", role)) => has_role(role),
            Some(("key" | "person", name)) => name == self.name,
            Some((role, name)) => has_role(role) && (name == "*" || name == self.name),
            None => selector == "*" || *selector == self.name,
        })
    }
}

/// A reply to an [`InputRequest`]. A bare decision converts into one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Answer {
    /// `approve`, `reject`, one of the options, or the text itself for a `TEXT` question.
    pub decision: String,
    /// A reason, or the answer to a `TEXT` question.
    #[serde(default)]
    pub text: Option<String>,
    /// The object that a `STRUCTURED` question asks for. Without it, `text` is read as that object.
    #[serde(default)]
    pub data: Option<Value>,
    /// With `approve`: new values for those of a tool call's arguments that are `editable`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Value>,
}

impl Answer {
    /// An answer that is only a decision.
    pub fn new(decision: impl Into<String>) -> Self {
        Self { decision: decision.into(), ..Self::default() }
    }

    /// Whether the decision is `approve`.
    pub fn is_approved(&self) -> bool {
        self.decision == APPROVE
    }

    /// Adds a reason or free text.
    pub fn text(mut self, text: impl Into<String>) -> Self {
        self.text = Some(text.into());
        self
    }

    /// Adds the object for a `STRUCTURED` question.
    pub fn data(mut self, data: Value) -> Self {
        self.data = Some(data);
        self
    }

    /// Corrects a tool call that is approved. `arguments` is an object with the ones to change.
    pub fn arguments(mut self, arguments: Value) -> Self {
        self.arguments = Some(arguments);
        self
    }
}

impl From<&str> for Answer {
    fn from(decision: &str) -> Self {
        Self::new(decision)
    }
}

/// An answer that was accepted, and who gave it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Answered {
    pub request_id: String,
    #[serde(flatten)]
    pub answer: Answer,
    /// `<role>:<name>`.
    pub responder: String,
}

/// Why an answer was not taken. After `NotAllowed` and `Invalid` the question is still open.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum AnswerError {
    /// No question has this id.
    #[error("there is no question '{0}'")]
    Unknown(String),
    /// It was answered, expired or was withdrawn.
    #[error("the question {0}")]
    Closed(&'static str),
    /// The responder is outside its audience, its current tier or their own `maxRisk`.
    #[error("'{responder}' may not answer this question: {rule}")]
    NotAllowed {
        /// The responder's name.
        responder: String,
        /// The rule in the way.
        rule: &'static str,
    },
    /// The answer does not fit the question.
    #[error("{0}")]
    Invalid(String),
}

impl InputRequest {
    /// The tier whose turn it is at `now`, if the question has a route.
    pub fn tier(&self, now: Timestamp) -> Option<&RouteTier> {
        self.route.iter().find(|tier| now < tier.until)
    }

    /// Checks that `responder` may answer at `now`.
    ///
    /// # Errors
    ///
    /// [`AnswerError::NotAllowed`], with the rule in the way.
    pub fn check_responder(
        &self,
        responder: &Responder,
        now: Timestamp,
    ) -> Result<(), AnswerError> {
        let rule = if !self.audience.is_empty() && !responder.is_among(&self.audience) {
            "not in its audience"
        } else if self.tier(now).is_some_and(|tier| !responder.is_among(&tier.responders)) {
            "not in its current tier"
        } else if self.risk > responder.max_risk {
            "its risk is above their maxRisk"
        } else {
            return Ok(());
        };
        Err(AnswerError::NotAllowed { responder: responder.name.clone(), rule })
    }

    pub(crate) fn accept(
        &self,
        answer: Answer,
        responder: &Responder,
        now: Timestamp,
    ) -> Result<Answered, AnswerError> {
        if now >= self.expires_at {
            return Err(AnswerError::Closed("has expired"));
        }
        self.check_responder(responder, now)?;
        let role = responder.role.as_deref().unwrap_or("person");
        self.answered(answer, format!("{role}:{}", responder.name))
    }

    /// Checks the answer's shape alone, and spells its decision as the question does.
    pub(crate) fn answered(
        &self,
        mut answer: Answer,
        responder: String,
    ) -> Result<Answered, AnswerError> {
        answer.text = answer.text.filter(|text| !text.trim().is_empty());
        let typed = answer.decision.trim();
        answer.decision = match self.kind {
            InputKind::Text if typed.is_empty() && answer.text.is_none() => {
                return Err(AnswerError::Invalid("the answer needs some text".into()));
            }
            InputKind::Text => answer.text.get_or_insert_with(|| typed.into()).clone(),
            kind => spell_decision(kind, &self.options, typed)?,
        };
        if self.kind == InputKind::Structured && answer.decision == ACCEPT {
            let data = fill_form(&self.context["schema"], &answer).map_err(AnswerError::Invalid)?;
            answer.data = Some(data);
        }
        answer.arguments = self.correction_in(&answer).map_err(AnswerError::Invalid)?;
        Ok(Answered { request_id: self.id.clone(), answer, responder })
    }

    /// The tool and the arguments of the call that this is the approval of.
    pub(crate) fn call_to_approve(&self) -> Option<(&str, &Value)> {
        let context = Some(&self.context).filter(|it| it.get("signal").is_some());
        let context = context.filter(|_| self.kind == InputKind::Approval)?;
        context["tool"].as_str().zip(context.get("arguments"))
    }

    /// The arguments that `answer` changes. Nothing that looks like a correction may be ignored.
    fn correction_in(&self, answer: &Answer) -> Result<Option<Value>, String> {
        let approved = self.call_to_approve().filter(|_| answer.decision == APPROVE);
        let Some((_, asked)) = approved else {
            let misplaced = "arguments can only go with the approval of a tool call";
            return answer.arguments.as_ref().map_or(Ok(None), |_| Err(misplaced.into()));
        };
        let is_json = |text: &String| serde_json::from_str::<Map<_, _>>(text).is_ok();
        if answer.data.is_some() || answer.text.as_ref().is_some_and(is_json) {
            return Err(
                "an approval takes no data or JSON text; give a correction as its arguments".into(),
            );
        }
        let Some(given) = &answer.arguments else { return Ok(None) };
        let given = given.as_object().ok_or("arguments must be a JSON object")?;
        let mut changed = given.clone();
        changed.retain(|name, value| asked.get(name) != Some(value));
        let editable = self.context["editable"].as_array().into_iter().flatten();
        let editable = Vec::from_iter(editable.filter_map(Value::as_str));
        match changed.keys().find(|name| !editable.contains(&name.as_str())) {
            None => Ok((!changed.is_empty()).then(|| changed.into())),
            Some(name) if editable.is_empty() => Err(format!(
                "'{}' cannot be corrected: no argument of this call is editable",
                excerpt(name)
            )),
            Some(name) => Err(format!(
                "'{}' cannot be corrected; the editable arguments are: {}",
                excerpt(name),
                editable.join(", ")
            )),
        }
    }
}

/// `typed` as a question of this kind spells it.
pub(crate) fn spell_decision(
    kind: InputKind,
    options: &[String],
    typed: &str,
) -> Result<String, AnswerError> {
    match kind {
        InputKind::Text => Ok(typed.into()),
        InputKind::Approval if options.is_empty() => pick(typed, &[APPROVE, REJECT]),
        _ => pick(typed, options),
    }
}

fn pick(typed: &str, options: &[impl AsRef<str>]) -> Result<String, AnswerError> {
    let options: Vec<&str> = options.iter().map(AsRef::as_ref).collect();
    if options.contains(&typed) {
        return Ok(typed.into());
    }
    let lower = typed.to_lowercase();
    let mut alike = options.iter().filter(|option| option.to_lowercase() == lower);
    match (alike.next(), alike.next()) {
        (Some(only), None) => Ok((*only).into()),
        _ => Err(AnswerError::Invalid(format!(
            "'{typed}' is not an answer to this question; give one of: {}",
            options.join(", ")
        ))),
    }
}

/// The answer's object, with the schema's defaults. Plain text fills a form that has one field.
fn fill_form(schema: &Value, answer: &Answer) -> Result<Value, String> {
    let fields: Vec<_> = schema["properties"].as_object().into_iter().flatten().collect();
    let parsed = answer.text.as_deref().and_then(|text| serde_json::from_str::<Value>(text).ok());
    let mut form = match (answer.data.clone().or(parsed), &answer.text, fields.as_slice()) {
        (Some(Value::Object(form)), ..) => form,
        (None, None, _) => Map::new(),
        (Some(value), _, [(name, field)]) if field["type"] != "string" || answer.data.is_some() => {
            Map::from_iter([((*name).clone(), value)])
        }
        (_, Some(text), [(name, _)]) => Map::from_iter([((*name).clone(), text.clone().into())]),
        _ => return Err("the answer needs a JSON object".into()),
    };
    for (name, field) in fields {
        if let Some(default) = field.get("default") {
            form.entry(name).or_insert_with(|| default.clone());
        }
    }
    let form = Value::Object(form);
    let checked = Schema::compile_with_formats(schema)?.check(&form);
    checked.map_err(|faults| format!("the answer does not fit the form: {faults}"))?;
    Ok(form)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_reads_like_a_selector_gives_no_role() {
        for selector in ["role:lead", "lead:*", "lead:ann"] {
            let selectors = [selector.to_owned()];
            assert!(Responder::new("ann").role("lead").is_among(&selectors), "{selector}");
            assert!(!Responder::new(selector).is_among(&selectors), "{selector}");
        }
        assert!(Responder::new("sso:17").is_among(&["person:sso:17".to_owned()]));
    }
}
