//! Questions that come from a model, as `ask_for_input`, or from a server, as an elicitation.
//! The node's `input*` options bound both.

use std::time::Duration;

use serde_json::{Value, json};

use crate::actors::effects::{ASK_TOOL, Question, ToolReply, ToolResponse};
use crate::actors::host::{Context, Dynamic, Options, Requirement, parse};
use crate::failure::{Failure, FailureKind};
use crate::llm::Tool;
use crate::mcp::{Elicitation, ElicitationAnswer};
use crate::policy::budget::Budget;
use crate::policy::input::{ACCEPT, Answered, DECLINE, InputKind, Risk};

const LONGEST_PROMPT: usize = 4096;
const LONGEST_OPTION: usize = 120;
const MOST_OPTIONS: usize = 20;

pub(crate) fn ask_tool() -> Tool {
    Tool {
        name: ASK_TOOL.into(),
        description: "Ask a person, and wait for the answer.".into(),
        input_schema: json!({
            "type": "object",
            "properties": {
                "prompt": { "type": "string", "description": "The question." },
                "kind": { "type": "string", "enum": ["APPROVAL", "CHOICE", "TEXT"] },
                "options": { "type": "array", "items": { "type": "string" } },
                "risk": { "type": "string", "enum": ["LOW", "MEDIUM", "HIGH"] },
            },
            "required": ["prompt"],
        }),
    }
}

pub(crate) fn parse_risk(key: &str, value: &Value) -> Result<Risk, String> {
    parse::one_of(key, value, &[("LOW", Risk::Low), ("MEDIUM", Risk::Medium), ("HIGH", Risk::High)])
}

pub(crate) fn parse_kind(key: &str, value: &Value) -> Result<InputKind, String> {
    use InputKind::{Approval, Choice, Text};
    parse::one_of(key, value, &[("APPROVAL", Approval), ("CHOICE", Choice), ("TEXT", Text)])
}

#[derive(Clone)]
pub(crate) struct QuestionOptions {
    risk_floor: Dynamic<Risk>,
    pub ttl: Dynamic<Duration>,
    audience: Dynamic<Vec<String>>,
    route: Option<Dynamic<String>>,
    max_asks: Dynamic<u32>,
    silence_fails_node: Dynamic<bool>,
}

impl Default for QuestionOptions {
    fn default() -> Self {
        Self {
            risk_floor: Dynamic::Fixed(Risk::Medium),
            ttl: Dynamic::Fixed(Duration::from_secs(3600)),
            audience: Dynamic::Fixed(Vec::new()),
            route: None,
            max_asks: Dynamic::Fixed(3),
            silence_fails_node: Dynamic::Fixed(false),
        }
    }
}

impl QuestionOptions {
    /// What `options` leave out is as in `base`.
    pub(crate) fn read(options: &mut Options<'_>, base: Self) -> Self {
        let route = options.dynamic("inputRoute", parse::text);
        if let Some(name) = route.as_ref().and_then(Dynamic::fixed) {
            options.require_of_runtime("inputRoute", Requirement::Route(name.clone()));
        }
        let on_timeout = |key: &str, value: &Value| {
            parse::one_of(key, value, &[("ERROR", false), ("FAIL", true)])
        };
        Self {
            risk_floor: options.dynamic("inputRiskFloor", parse_risk).unwrap_or(base.risk_floor),
            ttl: options.dynamic("inputTtlSeconds", parse::seconds).unwrap_or(base.ttl),
            audience: options.dynamic("inputAudience", parse::texts).unwrap_or(base.audience),
            route: route.or(base.route),
            max_asks: options.dynamic("inputMaxAsks", parse::zero_or_more).unwrap_or(base.max_asks),
            silence_fails_node: options
                .dynamic("inputOnTimeout", on_timeout)
                .unwrap_or(base.silence_fails_node),
        }
    }

    /// Serves `ask_for_input`. Silence is a reply without success, unless `inputOnTimeout` is `FAIL`.
    pub(crate) async fn ask_for_model(
        &self,
        step: &str,
        arguments: &Value,
        budget: Option<Budget>,
        cx: &Context,
    ) -> Result<ToolResponse, Failure> {
        let asked = read_question(arguments);
        let most = self.max_asks.value(cx)?;
        cx.count_ask_call(step, arguments, budget, most, asked.as_ref().err()).await?;
        let question = self.apply_to(asked.map_err(Failure::new)?, cx)?;
        let silence = format!("Nobody answered within {} s", question.ttl.as_secs_f64());
        let reply =
            match cx.put_question(&format!("{step}.question.{}", cx.attempt()), question).await? {
                Some(answered) => reply_of(answered),
                None if self.silence_fails_node.value(cx)? => {
                    return Err(Failure::of(FailureKind::TimedOut, silence));
                }
                None => ToolReply::failed(ASK_TOOL, &silence),
            };
        Ok(reply.into())
    }

    /// Puts a server's form to a person.
    pub(super) async fn elicit(
        &self,
        step: &str,
        Elicitation { server, message, schema }: Elicitation,
        cx: &Context,
    ) -> Result<ElicitationAnswer, Failure> {
        if let Err(too_many) = cx.count_question(self.max_asks.value(cx)?) {
            log::warn!(
                "run {}: node '{}' declined a question from {server}: {too_many}",
                cx.run_id(),
                cx.node_id()
            );
            return Ok(ElicitationAnswer::Decline);
        }
        let prompt = format!("{server} asks: {}", visible_text(&message, LONGEST_PROMPT));
        let question = Question {
            options: [ACCEPT, DECLINE, "cancel"].map(String::from).into(),
            context: json!({ "askedBy": server, "schema": schema }),
            keeps_call_open: true,
            ..Question::new(InputKind::Structured, Risk::Low, prompt, Duration::ZERO)
        };
        let answered =
            cx.pause_timeout_during(cx.put_question(step, self.apply_to(question, cx)?)).await?;
        Ok(match answered.map(|answered| (answered.answer.decision, answered.answer.data)) {
            Some((decision, Some(Value::Object(form)))) if decision == ACCEPT => {
                ElicitationAnswer::Accept(form)
            }
            Some((decision, _)) if decision == DECLINE => ElicitationAnswer::Decline,
            None if self.silence_fails_node.value(cx)? => {
                return Err(Failure::of(
                    FailureKind::TimedOut,
                    format_args!("Nobody answered {server}"),
                ));
            }
            _ => ElicitationAnswer::Cancel,
        })
    }

    /// Applies the node's options, which a model or a server cannot override.
    fn apply_to(&self, question: Question, cx: &Context) -> Result<Question, Failure> {
        Ok(Question {
            risk: question.risk.max(self.risk_floor.value(cx)?),
            ttl: self.ttl.value(cx)?,
            audience: self.audience.value(cx)?,
            route: self.route.as_ref().map(|route| route.value(cx)).transpose()?,
            ..question
        })
    }
}

fn read_question(arguments: &Value) -> Result<Question, String> {
    let given = |key| arguments.get(key).filter(|value| !value.is_null());
    let prompt =
        visible_text(given("prompt").and_then(Value::as_str).unwrap_or_default(), LONGEST_PROMPT);
    if prompt.is_empty() {
        return Err("ask_for_input needs a prompt".into());
    }
    let offered = given("options").map_or(Ok(Vec::new()), |list| parse::texts("options", list))?;
    let mut seen = std::collections::HashSet::new();
    let offered =
        offered.iter().map(|option| visible_text(option, LONGEST_OPTION).replace('\n', " "));
    let mut options: Vec<_> = offered.filter(|o| !o.is_empty() && seen.insert(o.clone())).collect();
    let implied = if options.len() > 1 { InputKind::Choice } else { InputKind::Approval };
    let kind = given("kind").map_or(Ok(implied), |kind| parse_kind("kind", kind))?;
    match (kind, options.len()) {
        (InputKind::Choice, ..2) => return Err("a choice needs at least two options".into()),
        // One option would leave the person no way to say no.
        (InputKind::Text, _) | (_, 1) => options.clear(),
        (_, count) if count > MOST_OPTIONS => {
            return Err(format!("at most {MOST_OPTIONS} options, not {count}"));
        }
        _ => {}
    }
    let risk = given("risk").map_or(Ok(Risk::Low), |risk| parse_risk("risk", risk))?;
    let context = json!({ "askedBy": ASK_TOOL });
    let question = Question::new(kind, risk, prompt, Duration::ZERO);
    Ok(Question { options, context, reuses_answer: true, ..question })
}

fn reply_of(Answered { request_id, answer, responder }: Answered) -> ToolReply {
    let text = match &answer.text {
        Some(text) if *text != answer.decision => format!("{}: {text}", answer.decision),
        _ => answer.decision.clone(),
    };
    let structured = Some(json!({
        "requestId": request_id,
        "decision": answer.decision,
        "text": answer.text,
        "data": answer.data,
        "responder": responder,
    }));
    ToolReply {
        success: true,
        tool: ASK_TOOL.into(),
        text,
        content: Vec::new(),
        structured,
        error: None,
    }
}

/// `text` without what a person could not see in it, and no longer than `most_bytes`.
fn visible_text(text: &str, most_bytes: usize) -> String {
    let visible: String =
        text.chars().filter(|c| *c == '\n' || !crate::text::is_hidden(*c)).collect();
    let visible = visible.trim();
    visible[..visible.floor_char_boundary(most_bytes)].into()
}
