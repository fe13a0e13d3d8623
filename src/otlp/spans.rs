//! A run's spans: one for the run, one for each message at an agent, one for each child run, and one
//! for each call and question.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{attributes, content};
use crate::report::{RunRecord, RunStatus, Step, StepKind};
use crate::timestamp::Timestamp;
use crate::trace_context::TraceContext;
use crate::usage::Usage;

const INTERNAL: u8 = 1;
const CLIENT: u8 = 3;
const STATUS_ERROR: u8 = 2;
const INVOKE_AGENT: &str = "invoke_agent";
const INVOKE_WORKFLOW: &str = "invoke_workflow";
/// The name from which the run's own span gets its id. Any other span is named by a step's key, or
/// by the start of one.
const ROOT: &str = "";

pub(crate) struct EndedRun {
    pub record: RunRecord,
    pub steps: Vec<Step>,
    pub parent: Option<TraceContext>,
    /// The ids of its `AGENT` nodes.
    pub agents: HashSet<String>,
    /// Whether prompts, replies, arguments, results and the text of errors are exported.
    pub has_content: bool,
}

struct Span<'a> {
    operation: &'static str,
    subject: &'a str,
    kind: u8,
    time: Range<Timestamp>,
    attributes: Vec<(&'static str, Value)>,
    /// Its type, and its text if it has one.
    error: Option<(Value, Option<String>)>,
}

impl<'a> Span<'a> {
    fn of_group(operation: &'static str, subject: &'a str, time: Range<Timestamp>) -> Self {
        let keys: &[_] = match operation {
            INVOKE_AGENT => &["gen_ai.agent.name", "callboard.node.id"],
            _ => &["gen_ai.workflow.name"],
        };
        let attributes = keys.iter().map(|key| (*key, subject.into())).collect();
        Self { operation, subject, kind: INTERNAL, time, attributes, error: None }
    }
}

/// The fields of a step's request or output that are not content.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Facts {
    model: Option<String>,
    tool: Option<String>,
    finish_reason: Option<String>,
    success: Option<bool>,
}

impl Facts {
    fn of(json: Option<&RawValue>) -> Self {
        json.and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default()
    }
}

impl EndedRun {
    /// The spans in OTLP's JSON form. Each is made when it is asked for.
    pub(crate) fn spans(&self) -> impl Iterator<Item = Value> {
        let mut groups = BTreeMap::<&str, (Span<'_>, &str)>::new();
        for step in &self.steps {
            let time = self.time_of(step);
            let mut parent = ROOT;
            for (name, operation, subject) in self.groups_of(step) {
                let (span, _) = groups
                    .entry(name)
                    .or_insert_with(|| (Span::of_group(operation, subject, time.clone()), parent));
                span.time = span.time.start.min(time.start)..span.time.end.max(time.end);
                parent = name;
            }
        }
        let agents =
            groups.into_iter().map(|(name, (span, parent))| self.encode(span, name, Some(parent)));
        let steps = self.steps.iter().filter_map(|step| self.of_step(step));
        [self.of_run()].into_iter().chain(agents).chain(steps)
    }

    /// The messages at agents and the child runs that `step` is part of, from the outermost on. Each
    /// has the start of its steps' keys, its operation and its subject.
    fn groups_of<'a>(&self, step: &'a Step) -> Vec<(&'a str, &'static str, &'a str)> {
        let without_last_part = |text: &'a str| text.rsplit_once('/').map_or(text, |it| it.0);
        // A node's id has two more parts for each child run around it.
        let paths = step.node_id.match_indices('/').skip(1).step_by(2);
        let mut groups = Vec::new();
        for (child, (end, _)) in step.child_runs().zip(paths) {
            let path = &step.node_id[..end];
            groups.push((without_last_part(child), INVOKE_AGENT, without_last_part(path)));
            groups.push((child, INVOKE_WORKFLOW, path));
        }
        if self.agents.contains(&step.node_id) {
            groups.push((without_last_part(&step.key), INVOKE_AGENT, step.node_id.as_str()));
        }
        groups
    }

    fn of_run(&self) -> Value {
        let RunRecord { report, caller, input, .. } = &self.record;
        let session = input.field("sessionId").filter(|id| id.is_string()).cloned();
        // Back ends add up `gen_ai.usage` over a trace, so the totals have names of their own.
        let attributes = vec![
            ("gen_ai.workflow.name", json!(report.workflow_id)),
            ("gen_ai.conversation.id", session.into()),
            ("callboard.run.status", json!(report.status)),
            ("callboard.run.tokens", report.usage.tokens().into()),
            ("callboard.run.cost", report.usage.cost.into()),
            ("callboard.caller", json!(caller)),
        ];
        let span = Span {
            operation: INVOKE_WORKFLOW,
            subject: &report.workflow_id,
            kind: INTERNAL,
            time: self.record.started_at..self.ended_at(),
            attributes,
            error: (report.status != RunStatus::Success)
                .then(|| (json!(report.status), report.error.clone())),
        };
        self.encode(span, ROOT, None)
    }

    fn of_step(&self, step: &Step) -> Option<Value> {
        let is_shown = matches!(step.kind, StepKind::Model | StepKind::Tool | StepKind::Question);
        // An outcome that was taken from an earlier run is in that run's trace.
        if !is_shown || step.reused {
            return None;
        }
        let request = Facts::of(Some(&step.request));
        let output = Facts::of(step.output.as_deref());
        let mut attributes = vec![
            ("callboard.node.id", json!(step.node_id)),
            ("callboard.step.key", json!(step.key)),
            ("callboard.step.sends", step.sends.into()),
        ];
        let (operation, subject, kind) = match (&request.tool, &request.model) {
            _ if step.kind == StepKind::Question => ("ask", &step.node_id, INTERNAL),
            // An `LlmActor`'s prompt is a tool call too.
            (Some(tool), _) => {
                attributes.push(("gen_ai.tool.name", json!(tool)));
                attributes.extend(
                    self.has_content.then(|| content::of_tool_call(step)).into_iter().flatten(),
                );
                ("execute_tool", tool, INTERNAL)
            }
            (None, model) => {
                attributes.extend([
                    ("gen_ai.provider.name", json!(step.provider)),
                    ("gen_ai.request.model", json!(model)),
                    ("gen_ai.response.model", json!(output.model)),
                    ("gen_ai.response.finish_reasons", json!(output.finish_reason.map(|it| [it]))),
                ]);
                attributes.extend(usage_attributes(step.usage));
                attributes.extend(
                    self.has_content.then(|| content::of_model_call(step)).into_iter().flatten(),
                );
                ("chat", model.as_ref().unwrap_or(&step.node_id), CLIENT)
            }
        };
        let error = match &step.failure {
            Some(failure) => Some((json!(failure.kind()), Some(failure.to_string()))),
            None if !step.has_ended() => Some(("CUT_OFF".into(), None)),
            None => (output.success == Some(false)).then(|| ("TOOL_ERROR".into(), None)),
        };
        let span = Span { operation, subject, kind, time: self.time_of(step), attributes, error };
        let parent = self.groups_of(step).pop().map_or(ROOT, |(name, ..)| name);
        Some(self.encode(span, &step.key, Some(parent)))
    }

    fn time_of(&self, step: &Step) -> Range<Timestamp> {
        let own_end = step.started_at.after(Duration::from_millis(step.duration_ms));
        step.started_at..if step.has_ended() { own_end } else { self.ended_at() }
    }

    fn ended_at(&self) -> Timestamp {
        self.record.ended_at.unwrap_or(self.record.started_at)
    }

    /// `parent` is `None` for the run's own span.
    fn encode(&self, mut span: Span<'_>, name: &str, parent: Option<&str>) -> Value {
        let run = &self.record.report.run_id;
        let context_of = |name| TraceContext::of_span(run, self.parent.as_ref(), name);
        let context = context_of(name);
        let nanoseconds = |time: Timestamp| time.as_millis().saturating_mul(1_000_000).to_string();
        let mut json = json!({
            "traceId": context.trace_id(),
            "spanId": context.span_id(),
            "name": format!("{} {}", span.operation, span.subject),
            "kind": span.kind,
            "startTimeUnixNano": nanoseconds(span.time.start),
            "endTimeUnixNano": nanoseconds(span.time.end.max(span.time.start)),
        });
        if let Some(parent) = parent.map(context_of).or_else(|| self.parent.clone()) {
            json["parentSpanId"] = parent.span_id().into();
        }
        if let Some((kind, text)) = span.error {
            span.attributes.push(("error.type", kind));
            json["status"]["code"] = STATUS_ERROR.into();
            if let Some(text) = text.filter(|_| self.has_content) {
                json["status"]["message"] = content::cut(&text).into();
            }
        }
        let common =
            [("gen_ai.operation.name", span.operation.into()), ("callboard.run.id", json!(run))];
        json["attributes"] = attributes(common.into_iter().chain(span.attributes));
        json
    }
}

fn usage_attributes(usage: Usage) -> [(&'static str, Value); 5] {
    [
        ("gen_ai.usage.input_tokens", usage.input_tokens.into()),
        ("gen_ai.usage.output_tokens", usage.output_tokens.into()),
        ("gen_ai.usage.cache_read.input_tokens", usage.cache_read_tokens.into()),
        ("gen_ai.usage.cache_write.input_tokens", usage.cache_write_tokens.into()),
        ("callboard.cost", usage.cost.into()),
    ]
}
