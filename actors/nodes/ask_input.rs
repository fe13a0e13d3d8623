//! `ASK_INPUT`: a question from the graph itself. The answer goes into the metadata.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};

use super::model::parse_schema;
use super::tools::{parse_kind, parse_risk};
use crate::actors::effects::{Question, REJECTED_KEY};
use crate::actors::host::{
    Context, Dynamic, Node, Options, Output, Reply, Requirement, SideEffects, parse,
};
use crate::expr::Template;
use crate::failure::{Failure, FailureKind};
use crate::message::{Message, Metadata};
use crate::policy::input::{ACCEPT, Answer, DECLINE, InputKind, REJECT, Risk, spell_decision};
use crate::policy::schema::Schema;

pub(crate) const DECISION_KEY: &str = "input.decision";
/// Set while the answer in the metadata is the one that stops tool calls.
const STOPS_CALLS_KEY: &str = "input.rejected";

/// For a message that has been routed by its latest answer. If that was a reject, the workflow has
/// dealt with it, and tools may be called again.
pub(crate) fn lift_rejection(metadata: &mut Metadata) {
    if metadata.get(STOPS_CALLS_KEY).is_some() {
        metadata.remove_where(|key| key == STOPS_CALLS_KEY || key == REJECTED_KEY);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum OnTimeout {
    Fail,
    Continue,
    UseDefault,
}

pub(super) struct AskInputNode {
    prompt: Template,
    kind: InputKind,
    options: Dynamic<Vec<String>>,
    schema: Option<Dynamic<Arc<Schema>>>,
    risk: Dynamic<Risk>,
    ttl: Dynamic<Duration>,
    on_timeout: OnTimeout,
    default_decision: Option<Dynamic<String>>,
    audience: Dynamic<Vec<String>>,
    route: Option<Dynamic<String>>,
    name: Option<Dynamic<String>>,
    context: Dynamic<Map<String, Value>>,
}

pub(super) fn read(options: &mut Options<'_>) -> Option<AskInputNode> {
    use OnTimeout::{Continue, Fail, UseDefault};
    options.mandatory("prompt");
    let kind = read_kind(options);
    let words = [("FAIL", Fail), ("CONTINUE", Continue), ("USE_DEFAULT", UseDefault)];
    let on_timeout = options.fixed("onTimeout", |key, value| parse::one_of(key, value, &words));
    if (on_timeout == Some(UseDefault)) != options.has("defaultDecision") {
        options.fault("onTimeout", "onTimeout: USE_DEFAULT and defaultDecision need each other");
    }
    let route = options.dynamic("route", parse::text);
    if let Some(name) = route.as_ref().and_then(Dynamic::fixed) {
        options.require_of_runtime("route", Requirement::Route(name.clone()));
    }
    let prompt = options.template("prompt");
    let node = |prompt, options: &mut Options<'_>| AskInputNode {
        prompt,
        kind,
        options: options.dynamic_or("options", parse_options, Vec::new()),
        schema: options.dynamic("responseSchema", parse_schema),
        risk: options.dynamic_or("risk", parse_risk, Risk::Medium),
        ttl: options.dynamic_or("ttlSeconds", parse::seconds, Duration::from_secs(3600)),
        on_timeout: on_timeout.unwrap_or(Fail),
        default_decision: options.dynamic("defaultDecision", parse::text),
        audience: options.dynamic_or("audience", parse::texts, Vec::new()),
        route,
        name: options.dynamic("name", parse::text),
        context: options.dynamic_or("context", parse::map, Map::new()),
    };
    // Without a prompt there is a fault already, but the other options still have to be read.
    let node = node(prompt.or_else(|| Template::parse("").ok())?, options);
    let typed = node.default_decision.as_ref().and_then(Dynamic::fixed);
    if let (Some(typed), Some(offered)) = (typed, node.options.fixed()) {
        options.accept("defaultDecision", node.spell_default(typed, offered));
    }
    Some(node)
}

/// The kind as given, or else as the other options imply it.
fn read_kind(options: &mut Options<'_>) -> InputKind {
    let given = options.fixed("kind", |key, value| {
        parse::one_of(key, value, &[("STRUCTURED", InputKind::Structured)])
            .or_else(|_| parse_kind(key, value))
    });
    let has_options = options.has("options");
    let has_schema = options.has("responseSchema");
    let kind = given.unwrap_or(match (has_schema, has_options) {
        (true, _) => InputKind::Structured,
        (_, true) => InputKind::Choice,
        _ => InputKind::Approval,
    });
    if has_schema != (kind == InputKind::Structured) {
        options.fault("kind", "kind: STRUCTURED and responseSchema need each other");
    }
    match kind {
        InputKind::Choice if !has_options => options.fault("kind", TOO_FEW_OPTIONS),
        InputKind::Text | InputKind::Structured => {
            options.refuse("options", "has no effect for this kind")
        }
        _ => {}
    }
    kind
}

const TOO_FEW_OPTIONS: &str = "a choice needs at least two options";

fn parse_options(key: &str, value: &Value) -> Result<Vec<String>, String> {
    Some(parse::texts(key, value)?)
        .filter(|options| options.len() > 1)
        .ok_or(TOO_FEW_OPTIONS.into())
}

impl AskInputNode {
    /// Checks `defaultDecision` as a person's answer is checked, so that a typo is never taken for a yes.
    fn spell_default(&self, typed: &str, options: &[String]) -> Result<String, String> {
        let spelt = spell_decision(self.kind, &self.decisions(options.into()), typed);
        spelt.map_err(|error| format!("defaultDecision: {error}"))
    }

    fn default_decision(&self, asked: &Question, cx: &Context) -> Result<Option<String>, Failure> {
        let Some(typed) = &self.default_decision else { return Ok(None) };
        self.spell_default(&typed.get(cx)?, &asked.options).map(Some).map_err(Failure::invalid)
    }

    fn decisions(&self, options: Vec<String>) -> Vec<String> {
        if self.schema.is_some() { vec![ACCEPT.into(), DECLINE.into()] } else { options }
    }

    fn question(&self, cx: &Context) -> Result<Question, Failure> {
        let options = self.decisions(self.options.value(cx)?);
        let mut context = self.context.value(cx)?;
        if let Some(name) = &self.name {
            context.insert("name".into(), name.value(cx)?.into());
        }
        if let Some(schema) = &self.schema {
            context.insert("schema".into(), schema.get(cx)?.source().clone());
        }
        let prompt = self.prompt.render(cx)?.into_owned();
        Ok(Question {
            options,
            context: context.into(),
            is_templated: true,
            reuses_answer: true,
            audience: self.audience.value(cx)?,
            route: self.route.as_ref().map(|route| route.value(cx)).transpose()?,
            ..Question::new(self.kind, self.risk.value(cx)?, prompt, self.ttl.value(cx)?)
        })
    }
}

impl Node for AskInputNode {
    async fn process(&self, message: &Message, cx: &Context) -> Result<Vec<Output>, Failure> {
        let question = self.question(cx)?;
        let default_decision = self.default_decision(&question, cx)?;
        let seconds = question.ttl.as_secs_f64();
        let mut output = message.clone();
        // An earlier question's answer must not pass for this one's.
        output.metadata.remove_where(|key| key.starts_with("input."));
        let answer = match (cx.put_question("question", question).await?, default_decision) {
            (Some(answered), _) => {
                output.metadata.insert("input.requestId", answered.request_id);
                output.metadata.insert("input.responder", answered.responder);
                answered.answer
            }
            (None, Some(decision)) => Answer::new(decision),
            (None, None) if self.on_timeout == OnTimeout::Continue => return Ok(output.into()),
            (None, None) => {
                let silence = format_args!("Nobody answered within {seconds} s");
                return Err(Failure::of(FailureKind::TimedOut, silence));
            }
        };
        let no = if self.kind == InputKind::Structured { DECLINE } else { REJECT };
        if answer.decision.eq_ignore_ascii_case(no) && output.metadata.get(REJECTED_KEY).is_none() {
            output.metadata.insert(REJECTED_KEY, cx.node_id());
            output.metadata.insert(STOPS_CALLS_KEY, true);
        }
        output.metadata.insert(DECISION_KEY, answer.decision);
        output.metadata.insert("input.text", answer.text);
        output.metadata.insert("input.data", answer.data);
        Ok(output.into())
    }

    fn side_effects(&self) -> SideEffects {
        SideEffects::Steps
    }

    fn timeout(&self, _: &Context) -> Option<Duration> {
        None
    }
}

/// The answer that `ASK_INPUT` has put in its output's metadata.
impl Reply for Answer {
    fn from_outputs(outputs: Vec<Output>, failure: Option<Failure>) -> Result<Self, Failure> {
        let metadata = Message::from_outputs(outputs, failure.clone())?.metadata;
        let text_at = |key| metadata.get(key).and_then(Value::as_str).map(String::from);
        let silence = || Failure::of(FailureKind::TimedOut, "Nobody answered");
        let decision = failure.map_or_else(|| text_at(DECISION_KEY).ok_or_else(silence), Err)?;
        let data = metadata.get("input.data").filter(|data| !data.is_null()).cloned();
        Ok(Self { text: text_at("input.text"), data, ..Self::new(decision) })
    }
}
