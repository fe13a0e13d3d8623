//! Asking a person to approve a tool call.

use std::time::Duration;

use serde_json::{Value, json};

use super::OpenCall;
use super::repeats::{Admission, Notes};
use crate::actors::effects::Question;
use crate::actors::effects::step::OpenStep;
use crate::digest;
use crate::expr::Scope;
use crate::failure::Failure;
use crate::policy::approval::{ApprovalRule, CallScope, CorrectionRules, SavedScope, corrected};
use crate::policy::calls::{AskedApproval, CallState, Review};
use crate::policy::input::{APPROVE, InputKind, InputTopic, Risk};
use crate::report::StepKind;
use crate::store::Change;

/// The options that say how an approval is asked for. They are read only if one is.
pub(crate) trait ApprovalTerms {
    fn terms(&self, message: &dyn Scope) -> Result<Terms, Failure>;
}

pub(crate) struct Terms {
    pub signal: String,
    pub timeout: Duration,
    /// Whether it ends the run if nobody answers. Otherwise only the call is refused.
    pub silence_is_fatal: bool,
}

impl OpenCall<'_> {
    /// Opens the question now, if a rule asks for one, so that people see all the questions of a reply
    /// at once. Whatever is wrong with the call comes out when it is made.
    pub(crate) async fn ask_ahead(&self) {
        let Self { effects, call, .. } = self;
        if effects.has_journaled(StepKind::Tool, call.step)
            || effects.run.substitutes.answers.is_some()
            || self.may_reuse_an_outcome()
        {
            return;
        }
        let ask = async {
            let rule = self.matching_rule().await?;
            let encoded = self.check_rules(call.arguments).ok()?;
            let notes = match self.has_been_put_to_a_person() {
                true => Notes::default(),
                false => match self.try_to_admit().await.ok()?? {
                    Admission::Proceed(notes) => notes,
                    Admission::AlreadyMade(_) => return None,
                },
            };
            let (name, question, _) =
                self.put_to_a_person(Some(rule), notes, encoded.get()).await.ok()?;
            self.was_asked_ahead.set(true);
            effects.open_question(&name, &question).await.ok()
        };
        let _: Option<()> = ask.await;
    }

    pub(super) fn has_been_put_to_a_person(&self) -> bool {
        self.facts.borrow().as_ref().is_some_and(|facts| facts.approval.is_some())
    }

    /// The first rule that asks for this call to be approved.
    pub(super) async fn matching_rule(&self) -> Option<&ApprovalRule> {
        let rules = self.call.approval_rules;
        if rules.iter().any(|rule| rule.asks_if_read_only() || !rule.editable.is_empty()) {
            self.fetch_listing().await;
        }
        let call = CallScope {
            message: self.message,
            tool: self.call.tool.into(),
            arguments: self.call.arguments,
            read_only: self.reads().into(),
        };
        rules.iter().find(|rule| rule.holds_for(&call))
    }

    /// Waits for a person's yes to this very call. `encoded` is its arguments as they were asked for.
    /// Returns the calls that the question warned of.
    pub(super) async fn wait_for_approval(
        &self,
        step: &OpenStep<'_>,
        rule: Option<&ApprovalRule>,
        notes: Notes,
        encoded: &str,
    ) -> Result<Vec<(String, Review)>, Failure> {
        let Self { effects, call, .. } = self;
        let tool = call.tool;
        let (name, question, terms) = self.put_to_a_person(rule, notes, encoded).await?;
        self.was_asked_ahead.set(false);
        // A node's time limit allows only for the approvals that its options ask for.
        let unplanned = rule.is_none().then(|| effects.clock.pause());
        let answered = effects.ask(name, question).await?;
        drop(unplanned);
        let Some(answer) = answered.map(|answered| answered.answer) else {
            self.state.set(CallState::Refused);
            let Terms { signal, timeout, silence_is_fatal } = terms;
            let seconds = timeout.as_secs_f64();
            let silence = format!("No '{signal}' approval for tool '{tool}' within {seconds} s");
            return Err(if silence_is_fatal {
                Failure::fatal(silence)
            } else {
                Failure::refused(silence)
            });
        };

        let is_approved = answer.decision == APPROVE;
        let facts = self.facts().clone();
        if is_approved && let Some(approved) = &facts.server {
            let here = self.server();
            if here.as_ref().is_none_or(|here| here.digest != approved.digest) {
                return Err(Failure::paused(format_args!(
                    "tool '{tool}' was approved for the server at {}, and this process has another address for it",
                    approved.host.as_deref().unwrap_or(&approved.name)
                )));
            }
        }
        let warned_of = facts.approval.map(|asked| asked.warns_of).unwrap_or_default();
        for (id, if_approved) in &warned_of {
            self.review(step, id, Review::Seen);
            if is_approved && answer.arguments.is_none() && *if_approved == Review::Repeated {
                self.repeats.borrow_mut().push(id.clone());
            }
        }
        if !is_approved {
            self.state.set(CallState::Refused);
            let reason = answer.text.as_deref().unwrap_or("no reason given");
            return Err(Failure::refused(format_args!("Tool '{tool}' was rejected: {reason}")));
        }
        if let Some(correction) = &answer.arguments {
            let arguments = self.corrected.get_or_init(|| corrected(call.arguments, correction));
            let audience = rule.map_or(&[][..], |rule| &rule.audience);
            let rules = self.correction_rules();
            rules
                .check(tool, arguments, audience, &effects.config().settings)
                .map_err(Failure::refused)?;
        }
        Ok(warned_of)
    }

    /// Records that the call awaits approval, and returns the question with its step's name.
    async fn put_to_a_person(
        &self,
        rule: Option<&ApprovalRule>,
        notes: Notes,
        encoded: &str,
    ) -> Result<(String, Question, Terms), Failure> {
        let Self { effects, call, .. } = self;
        let tool = call.tool;
        let terms = call.approval_terms.terms(self.message)?;
        let mut editable = rule.map(|rule| rule.editable.clone()).unwrap_or_default();
        editable.retain(|name| call.bound.is_none_or(|bound| !bound.contains_key(name)));

        let server = self.server_to_show();
        let mut context = json!({ "signal": terms.signal, "tool": tool, "arguments": call.arguments, "server": server });
        if !editable.is_empty() {
            context["editable"] = json!(editable);
        }
        if !notes.earlier.is_empty() {
            context["earlier"] = notes.earlier.into();
        }
        if !notes.warning.is_empty() {
            context["warning"] = notes.warning.trim_end().into();
        }
        let prompt = format!(
            "{}Tool '{tool}' wants to run with {encoded}. Approve or reject.",
            notes.warning
        );
        let question = Question {
            topic: Some(InputTopic::ToolApproval),
            context,
            reuses_answer: self.may_reuse_approval(),
            audience: rule.map(|rule| rule.audience.clone()).unwrap_or_default(),
            ..Question::new(InputKind::Approval, Risk::High, prompt, terms.timeout)
        };
        // The call is part of the question's name, so an answer cannot approve any other call.
        let name = format!("{}.approval.{}", call.step, digest::short(&[tool, encoded]));

        if !self.has_been_put_to_a_person() {
            let request = effects.input_request(&name, &question)?;
            let asked = AskedApproval {
                question: request.id,
                expires_at: request.expires_at,
                warns_of: notes.may_repeat,
            };
            self.facts().approval = Some(asked);
            self.state.set(CallState::AwaitingApproval);
            let correction = (!editable.is_empty()).then(|| self.correction_rules());
            if correction.is_some() || self.is_stored.get() || effects.run.journal.is_some() {
                let change = Change::Call(Box::new(self.write(None, correction)));
                effects.services().store.backend().write(None, vec![change]).await?;
            }
        }
        Ok((name, question, terms))
    }

    /// The call's server, for a question's `context`.
    pub(super) fn server_to_show(&self) -> Value {
        let host = self.facts().server.as_ref().and_then(|server| server.host.clone());
        json!({ "name": self.call.server_name, "host": host })
    }

    fn correction_rules(&self) -> CorrectionRules {
        let rules = self.call.approval_rules;
        CorrectionRules {
            rules: rules.into(),
            message: SavedScope::new(self.message, rules),
            schema: self.listed().map_or_else(|| json!({}), |tool| tool.input_schema.clone()),
            read_only: self.reads(),
            is_mcp: self.call.is_mcp,
        }
    }
}
