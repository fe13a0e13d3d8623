//! A workflow's schedule: its builder, and the checks that need the workflow's nodes.

use std::time::Duration;

use serde_json::{Value, json};

use super::Workflow;
use crate::actors::host::Blueprint;
use crate::message::Payload;
use crate::timestamp::Timestamp;
use crate::workflow::schedule::{DUE_AT, DueTime, ScheduleShape, SkipRules};

const MEMORY_TYPE: &str = "SESSION_MEMORY";
/// The built-in types that read nothing from outside. An `AGENT` does only if it has tools.
const TYPES_THAT_READ_NOTHING: [&str; 9] = [
    "AGGREGATE",
    "API_TRIGGER",
    "ASK_INPUT",
    "BRANCH",
    "CONSOLE_TERMINAL",
    "CONSTANT_SOURCE",
    "LLM_CALL",
    "MAPPER",
    "SPLITTER",
];
/// What has another value in every run.
const NEW_IN_EACH_RUN: [&str; 4] = [DUE_AT, "${start}", "context.runId", "context.executionId"];

/// When a workflow runs by itself, for [`WorkflowBuilder::schedule`](crate::WorkflowBuilder::schedule).
#[derive(Clone, Debug)]
pub struct Schedule(pub(super) Value);

impl Schedule {
    /// The [tag](crate::RunFilter::tag) of every run that a schedule starts.
    pub const TAG: &str = "schedule";

    /// At the times of a cron line, such as `30 2 * * *`.
    pub fn cron(line: impl Into<String>) -> Self {
        Self(json!({ "cron": line.into() }))
    }

    /// At each multiple of `period` since the Unix epoch.
    pub fn every(period: Duration) -> Self {
        Self(json!({ "every": period.as_secs_f64() }))
    }

    /// The zone of the cron line, such as `Europe/Berlin`. UTC by default.
    pub fn timezone(mut self, name: impl Into<String>) -> Self {
        self.0["timezone"] = name.into().into();
        self
    }

    /// Each run's input: a map, which gains `dueAt`.
    pub fn input(mut self, input: impl Into<Value>) -> Self {
        self.0["input"] = input.into();
        self
    }

    /// Asks the model only from the first read whose result differs from the last run's.
    pub fn skip_if_unchanged(mut self) -> Self {
        self.skip_rules();
        self
    }

    /// As [`Schedule::skip_if_unchanged`], and leaves what `pattern` matches out of the comparison.
    pub fn ignore(mut self, pattern: impl Into<String>) -> Self {
        match &mut self.skip_rules()["ignore"] {
            Value::Array(patterns) => patterns.push(pattern.into().into()),
            unset => *unset = json!([pattern.into()]),
        }
        self
    }

    /// As [`Schedule::skip_if_unchanged`], with a whole run at least this often.
    pub fn at_least_every(mut self, period: Duration) -> Self {
        self.skip_rules()["atLeastEvery"] = period.as_secs_f64().into();
        self
    }

    fn skip_rules(&mut self) -> &mut Value {
        let rules = &mut self.0["skipIfUnchanged"];
        if rules.is_null() {
            *rules = json!({});
        }
        rules
    }
}

impl Workflow {
    /// The times after `time` at which its schedule is due. There are none if it has no schedule.
    pub fn due_times(&self, time: Timestamp) -> impl Iterator<Item = DueTime> {
        self.schedule().into_iter().flat_map(move |schedule| schedule.timing.due_times(time))
    }

    /// The input that its schedule gives the run for the time `due`, if it has a schedule.
    pub fn scheduled_input(&self, due: Timestamp) -> Option<Payload> {
        Some(self.schedule()?.input(due))
    }

    pub(crate) fn schedule(&self) -> Option<&ScheduleShape> {
        self.0.schedule.as_deref()
    }
}

/// Why `skipIfUnchanged` could never skip a run of these nodes, or would skip them all.
pub(super) fn why_skipping_cannot_apply(rules: &SkipRules, nodes: &[&Blueprint]) -> Option<String> {
    let remembers = |node: &&&Blueprint| {
        node.shape.kind == MEMORY_TYPE || node.shape.config.contains_key("memory")
    };
    let reads = |node: &&Blueprint| match node.shape.kind.as_str() {
        "AGENT" => ["servers", "functions"].iter().any(|key| node.shape.config.contains_key(*key)),
        kind => !TYPES_THAT_READ_NOTHING.contains(&kind),
    };
    let is_never_asked_the_same = |node: &&Blueprint| {
        let asked = ["system", "prompt", "messages"].map(|key| node.shape.config.get(key));
        let asked = json!(asked).to_string();
        let gets_the_input = nodes.first().is_some_and(|first| first.id == node.id);
        NEW_IN_EACH_RUN.iter().any(|name| asked.contains(name))
            || (gets_the_input && asked.contains("${payload}"))
    };
    let mut models = nodes.iter().copied().filter(|node| node.priced.is_some()).peekable();

    let why = if let Some(node) = nodes.iter().find(remembers) {
        format!("node '{}' has memory, so its model is never asked the same twice", node.id)
    } else if models.peek().is_none() {
        "no node calls a model".into()
    } else if !nodes.iter().any(reads) {
        "no node has a tool to read with, so there is nothing to compare".into()
    } else if rules.ignore.is_empty() && models.all(|node| is_never_asked_the_same(&node)) {
        "the model is told dueAt or the run's id, which differ in every run; leave that out, or \
         add a pattern for it to ignore"
            .into()
    } else {
        return None;
    };
    Some(format!("skipIfUnchanged cannot apply: {why}"))
}
