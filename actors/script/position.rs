//! Taking the next entry of a script, and remembering which have been used.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::entries::{ScriptedAnswer, ToolCase};
use super::matching::equals;
use crate::digest;
use crate::policy::calls::digest_of;

/// How many entries have been used.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Position {
    replies: HashMap<String, usize>,
    /// Of the answers that are for any question.
    answers: usize,
    /// The indexes of those that were for one question.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    picked_answers: BTreeSet<usize>,
    /// How often each call with several results has been made, by its digest.
    #[serde(default, skip_serializing_if = "HashMap::is_empty")]
    calls: HashMap<String, usize>,
    #[serde(default, skip_serializing_if = "HashMap::is_empty")]
    steps: HashMap<String, usize>,
    /// True of a run that an earlier version stored. It began in the live conversation, and ends there.
    #[serde(default = "always")]
    pub(super) uses_live_conversations: bool,
}

fn always() -> bool {
    true
}

impl Position {
    /// The index of the next reply under `name`.
    pub(super) fn next_reply(&mut self, name: &str) -> usize {
        advance(&mut self.replies, name)
    }

    pub(super) fn next_step(&mut self, name: &str, label: &str) -> usize {
        advance(&mut self.steps, &format!("{name}/{label}"))
    }

    pub(super) fn replies_used(&self, name: &str) -> usize {
        self.replies.get(name).copied().unwrap_or_default()
    }

    /// The cases for these very arguments, or else those for any, are used in order. The last repeats.
    pub(super) fn next_case<'a>(
        &mut self,
        tool: &str,
        cases: &'a [ToolCase],
        arguments: &Value,
    ) -> Option<&'a ToolCase> {
        let is_equal =
            |it: &&ToolCase| it.arguments.as_ref().is_some_and(|it| equals(it, arguments));
        let mut fitting = Vec::from_iter(cases.iter().filter(is_equal));
        let mut counted_as = arguments;
        if fitting.is_empty() {
            fitting.extend(cases.iter().filter(|case| case.arguments.is_none()));
            counted_as = &Value::Null;
        }
        let made = match fitting.len() {
            ..2 => 0,
            _ => advance(&mut self.calls, &digest::short(&[tool, &digest_of(counted_as)])),
        };
        fitting.get(made).or(fitting.last()).copied()
    }

    /// An answer that names this question, or else the next that names none. The error is the number
    /// of the entry that is missing.
    pub(super) fn next_answer<'a>(
        &mut self,
        answers: &'a [ScriptedAnswer],
        prompt: &str,
    ) -> Result<&'a ScriptedAnswer, usize> {
        let picked = answers.iter().enumerate().find(|(index, answer)| {
            answer.question.as_ref().is_some_and(|text| prompt.contains(text))
                && !self.picked_answers.contains(index)
        });
        if let Some((index, answer)) = picked {
            self.picked_answers.insert(index);
            return Ok(answer);
        }
        let next = answers.iter().filter(|answer| answer.question.is_none()).nth(self.answers);
        self.answers += 1;
        next.ok_or(self.answers + self.picked_answers.len())
    }

    /// The indexes of the answers that have not been used.
    pub(super) fn unused_answers(&self, answers: &[ScriptedAnswer]) -> Vec<usize> {
        let (general, specific): (Vec<_>, Vec<_>) =
            (0..answers.len()).partition(|index| answers[*index].question.is_none());
        let specific = specific.into_iter().filter(|index| !self.picked_answers.contains(index));
        general.into_iter().skip(self.answers).chain(specific).collect()
    }
}

/// Counts one more use of `name`, and gives the count before it.
fn advance(counts: &mut HashMap<String, usize>, name: &str) -> usize {
    let count = counts.entry(name.into()).or_default();
    *count += 1;
    *count - 1
}
