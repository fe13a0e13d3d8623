//! `skipIfUnchanged`: comparing a scheduled run with the last one that did the work.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{message_of, place_of, request_of};
use crate::actors::effects::ASK_TOOL;
use crate::llm::{Turn, extract_actions};
use crate::policy::calls::EarlierCall;
use crate::report::{Step, StepKind};
use crate::store::json;

/// The last successful run of a schedule that found a change.
pub(crate) struct Baseline {
    /// The last attempt at each place.
    steps: HashMap<String, Step>,
    /// The tools with which it acted, or tried to.
    acting_tools: HashSet<String>,
    ignore: Vec<Regex>,
    /// The places that the new run has not come to.
    unmet: Mutex<HashSet<String>>,
    has_changed: AtomicBool,
}

impl Baseline {
    /// `None` for a run that read nothing, since no later run could differ from it.
    pub(crate) fn new(steps: Vec<Step>, calls: &[EarlierCall], ignore: Vec<Regex>) -> Option<Self> {
        let has_read =
            |step: &Step| matches!(step.kind, StepKind::Tool | StepKind::Custom) && step.sends > 0;
        if !steps.iter().any(has_read) {
            return None;
        }
        let acts = calls.iter().map(|call| &call.record.facts).filter(|facts| !facts.read_only);
        let steps = HashMap::from_iter(steps.into_iter().map(|it| (place_of(&it).to_owned(), it)));
        Some(Self {
            acting_tools: acts.map(|facts| facts.tool.clone()).chain([ASK_TOOL.into()]).collect(),
            unmet: Mutex::new(steps.keys().cloned().collect()),
            steps,
            ignore,
            has_changed: false.into(),
        })
    }

    /// Whether the new run has taken the same steps with the same results, and has not acted.
    pub(crate) fn is_unchanged(&self) -> bool {
        !self.has_changed.load(Ordering::Relaxed) && self.unmet.lock().is_empty()
    }

    pub(in crate::actors::effects) fn note_change(&self) {
        self.has_changed.store(true, Ordering::Relaxed);
    }

    /// Notes a step of the new run that has ended. If it `is_a_result`, and not something that the
    /// run made up itself, it is compared.
    pub(in crate::actors::effects) fn note(&self, step: &Step, is_a_result: bool) {
        let place = place_of(step);
        self.unmet.lock().remove(place);
        let is_equal = |earlier: &Step| {
            self.are_equal(&request_of(earlier), &request_of(step))
                && self.are_equal(&result_of(earlier), &result_of(step))
        };
        let is_read = matches!(step.kind, StepKind::Tool | StepKind::ToolList | StepKind::Custom);
        if is_a_result && !step.reused && !(is_read && self.steps.get(place).is_some_and(is_equal))
        {
            self.note_change();
        }
    }

    pub(super) fn model_call(&self, place: &str, request: &Value) -> Option<&Step> {
        let step = self.steps.get(place).filter(|_| !self.has_changed.load(Ordering::Relaxed))?;
        let holds = match &step.output {
            Some(reply) => !self.asks_to_act(reply.get()),
            None => self.was_answered_after(step),
        };
        let earlier = request_of(step);
        // The reply may have come from a fallback, so the model's name is left out.
        let is_equal = |part: &&str| self.are_equal(&earlier[part], &request[part]);
        (holds && ["system", "tools", "messages"].iter().all(is_equal)).then_some(step)
    }

    /// Whether the node got past this failed call, as it does when it compacts after an overflow.
    fn was_answered_after(&self, failed: &Step) -> bool {
        self.steps.values().any(|step| {
            let is_a_reply = step.kind == StepKind::Model && step.output.is_some();
            is_a_reply
                && step.started_at >= failed.started_at
                && message_of(&step.key) == message_of(&failed.key)
        })
    }

    fn asks_to_act(&self, reply: &str) -> bool {
        #[derive(Deserialize)]
        struct Reply {
            turn: Turn,
        }
        let Ok(Reply { turn }) = json::parse(reply) else { return true };
        let in_text = extract_actions(turn.content()).1;
        // A model knows a tool that two servers have as `<server>__<tool>`.
        let acts = |known_as: &str| {
            let tools = known_as.match_indices("__").map(|(at, _)| &known_as[at + 2..]);
            tools.chain([known_as]).any(|tool| self.acting_tools.contains(tool))
        };
        turn.actions().iter().chain(&in_text).any(|call| acts(&call.tool))
    }

    /// A pattern is applied to one text or number at a time, so that it cannot reach past it.
    fn are_equal(&self, a: &Value, b: &Value) -> bool {
        let without_ignored = |text: &str| {
            let remove = |text: String, it: &Regex| it.replace_all(&text, "").into_owned();
            self.ignore.iter().fold(text.to_owned(), remove)
        };
        let texts_match = |a: &str, b: &str| a == b || without_ignored(a) == without_ignored(b);
        // A result often has the same JSON as text and as data, and one pattern should fit both.
        let entries_match = |key: &String, a: &Value, b: &Value| match (a, b) {
            (Value::Number(_), Value::Number(_)) | (Value::String(_), Value::String(_)) => {
                let entry = |value| format!("{}:{value}", json!(key));
                self.are_equal(a, b) || texts_match(&entry(a), &entry(b))
            }
            _ => self.are_equal(a, b),
        };
        match (a, b) {
            (Value::String(a), Value::String(b)) => texts_match(a, b),
            (Value::Number(a), Value::Number(b)) => texts_match(&a.to_string(), &b.to_string()),
            (Value::Array(a), Value::Array(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| self.are_equal(a, b))
            }
            (Value::Object(a), Value::Object(b)) => {
                let has_match = |(key, a)| b.get(key).is_some_and(|b| entries_match(key, a, b));
                a.len() == b.len() && a.iter().all(has_match)
            }
            _ => a == b,
        }
    }
}

/// A step's outcome, without the time that it took and the session that gave it.
fn result_of(step: &Step) -> Value {
    let output = step.output.as_ref().and_then(|it| json::parse::<Value>(it.get()).ok());
    let mut result = output.unwrap_or_else(|| json!(step.failure.as_ref().map(|it| it.cause())));
    if let Some(response) = result.as_object_mut().filter(|_| step.kind == StepKind::Tool) {
        response.retain(|key, _| !["latencyMs", "session"].contains(&key.as_str()));
    }
    result
}
