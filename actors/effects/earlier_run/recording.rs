//! A run's journal, read as what the run did: its calls, its questions and what it was told.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::{Map, Value};

use super::{label_of, message_of, name_of, output_of, place_of, request_of};
use crate::actors::effects::child_run::SUB_AGENT_STARTED;
use crate::actors::effects::tool_call::REPLY_LOST;
use crate::actors::effects::{ASK_TOOL, Listing, ToolResponse};
use crate::failure::{Failure, FailureKind, OUTCOME_UNKNOWN};
use crate::mcp::ToolResult;
use crate::policy::calls::{CallFacts, CallRecord, CallState};
use crate::report::{Step, StepKind};
use crate::store::json;

/// What one run did. Each list is in the order of the journal.
pub(crate) struct Recording {
    pub steps: Vec<Arc<Step>>,
    pub calls: Vec<RecordedCall>,
    pub questions: Vec<RecordedQuestion>,
    pub listings: Vec<RecordedListing>,
}

#[derive(Clone)]
pub(crate) struct RecordedCall {
    pub step: Arc<Step>,
    pub tool: String,
    /// As the node asked for it.
    pub asked_arguments: Value,
    /// With a person's corrections.
    pub arguments: Value,
    pub progress: CallProgress,
    pub reads: bool,
    pub starts_sub_agent: bool,
}

/// How far a call got.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CallProgress {
    /// The workflow's rules, its budget or a person stopped it.
    Refused,
    /// Something outside the workflow decided it first: an earlier call, or a server that was down.
    Forestalled,
    /// It was handed to its server, and ended in this state.
    Made(CallState),
}

/// A question that the workflow asked. Those of servers, and those about a kill or a login, are left out.
pub(crate) struct RecordedQuestion {
    pub step: Arc<Step>,
    /// The tool that it is about, or else its node.
    pub subject: String,
    /// For an approval: the call's arguments.
    pub arguments: Option<Value>,
    /// Whether it warned that the call might repeat an earlier one.
    pub warns: bool,
}

pub(crate) struct RecordedListing {
    pub step: Arc<Step>,
    pub server: String,
}

impl Recording {
    /// `servers` gives the names of an agent's servers, which the journals of earlier versions only number.
    pub(crate) fn new(
        steps: Vec<Step>,
        records: &[CallRecord],
        servers: &dyn Fn(&str) -> Vec<String>,
    ) -> Self {
        let steps = Vec::from_iter(steps.into_iter().map(Arc::new));
        let facts: HashMap<_, _> = records.iter().map(|it| (it.facts.place(), &it.facts)).collect();
        let call = |step: &Arc<Step>| RecordedCall::read(step, facts.get(place_of(step)).copied());
        let calls = Vec::from_iter(steps.iter().filter_map(call));
        let by_place: HashMap<_, _> = calls.iter().map(|it| (place_of(&it.step), it)).collect();
        let questions =
            steps.iter().filter_map(|step| RecordedQuestion::read(step, &by_place, &facts));
        let questions = questions.collect();
        let listings = steps.iter().filter_map(|it| RecordedListing::read(it, servers)).collect();
        Self { steps, calls, questions, listings }
    }

    /// The calls that were handed to a server, a function or a sub-agent.
    pub(crate) fn calls_made(&self) -> impl Iterator<Item = &RecordedCall> {
        self.calls.iter().filter(|call| matches!(call.progress, CallProgress::Made(_)))
    }

    /// By session, the turns that each conversation had before the run.
    pub(crate) fn histories(&self) -> Map<String, Value> {
        let mut histories = Map::new();
        let mut appended = HashMap::<String, usize>::new();
        let mut seen = HashSet::new();
        for step in self.steps.iter().filter(|step| step.kind == StepKind::Memory) {
            let request = request_of(step);
            let session = |key: &str| request[key].as_str().map(String::from);
            seen.extend(session("delete"));
            if let Some(session) = session("append") {
                *appended.entry(session).or_default() +=
                    request["turns"].as_u64().unwrap_or_default() as usize;
            }
            let Some(session) = session("load").filter(|it| seen.insert(it.clone())) else {
                continue;
            };
            // Format 3 has the turns alone.
            let loaded = output_of(step);
            let turns = loaded.get("turns").unwrap_or(&loaded).as_array();
            let mut turns = turns.cloned().unwrap_or_default();
            turns.truncate(turns.len().saturating_sub(appended.remove(&session).unwrap_or(0)));
            histories.extend((!turns.is_empty()).then(|| (session, turns.into())));
        }
        histories
    }
}

impl Step {
    /// Whether it has an outcome that came from outside. A refusal by a guard or a budget is not one.
    pub(crate) fn has_outside_outcome(&self) -> bool {
        use FailureKind::{Failed, OutcomeUnknown, Transient};
        let is_outside = |failure: &Failure| {
            matches!(failure.kind(), Transient | Failed | OutcomeUnknown)
                || failure.model_fault().is_some()
                || (self.sends > 0 && failure.kind() != FailureKind::Fatal)
        };
        self.output.is_some() || self.failure.as_ref().is_some_and(is_outside)
    }

    /// What the keys of all the steps of its message at its node start with, less the last slash.
    pub(crate) fn message(&self) -> &str {
        message_of(&self.key).trim_end_matches('/')
    }

    /// Its name at its node, without the attempt.
    pub(crate) fn name(&self) -> &str {
        name_of(place_of(self))
    }

    /// Its name, without the number that tells it from others of that name.
    pub(crate) fn label(&self) -> &str {
        label_of(place_of(self))
    }

    /// Its node's id in that node's own workflow.
    pub(crate) fn local_id(&self) -> &str {
        name_of(&self.node_id)
    }
}

impl RecordedCall {
    /// A state machine's prompt to an `LlmActor` is a call too, although its step is a model's.
    fn read(step: &Arc<Step>, facts: Option<&CallFacts>) -> Option<Self> {
        let mut request =
            matches!(step.kind, StepKind::Tool | StepKind::Model).then(|| request_of(step))?;
        let tool = request["tool"].as_str()?.to_owned();
        if tool == ASK_TOOL && output_of(step).is_null() {
            return None;
        }
        let asked_arguments = request["arguments"].take();
        let response = response_of(step);
        let corrected = response.as_ref().and_then(|it| it.corrected_arguments.as_deref());
        Some(Self {
            step: step.clone(),
            tool,
            arguments: corrected.unwrap_or(&asked_arguments).clone(),
            asked_arguments,
            progress: progress_of(step, response.as_ref(), facts),
            // A stored run keeps a record of every call that is not known only to read.
            reads: step.kind == StepKind::Tool && facts.is_none_or(|facts| facts.read_only),
            starts_sub_agent: response.is_some_and(|it| it.reply.text == SUB_AGENT_STARTED),
        })
    }

    /// What the tool returned, or else why nothing came. `None` if the call did not end.
    pub(crate) fn result(&self) -> Option<Result<ToolResult, &Failure>> {
        let reply = response_of(&self.step).map(|response| response.reply);
        match (reply, &self.step.failure) {
            (Some(reply), failure) if failure.is_none() || !reply.content.is_empty() => {
                let is_error = !reply.success;
                Some(Ok(ToolResult {
                    content: reply.content,
                    structured: reply.structured,
                    is_error,
                }))
            }
            (_, Some(failure)) => Some(Err(failure)),
            _ => self.step.output.as_ref().map(|_| Ok(ToolResult::of(output_of(&self.step)))),
        }
    }
}

fn response_of(step: &Step) -> Option<ToolResponse> {
    match (&step.output, &step.failure) {
        (Some(output), _) => json::parse(output.get()).ok(),
        (_, Some(failure)) => failure.result().map(|_| ToolResponse::of_failure("", failure)),
        _ => None,
    }
}

fn progress_of(
    step: &Step,
    response: Option<&ToolResponse>,
    facts: Option<&CallFacts>,
) -> CallProgress {
    use CallProgress::{Forestalled, Made, Refused};
    let Some(failure) = &step.failure else {
        return match step.output {
            _ if response.is_some_and(|it| it.is_of_earlier_call) => Forestalled,
            Some(_) => Made(CallState::Done),
            None if step.sends > 0 => Made(CallState::Sent),
            None => Refused,
        };
    };
    let state = facts.map(|facts| facts.state);
    if response.is_none() && step.sends == 0 {
        let asked = facts.and_then(|facts| facts.approval.as_ref());
        let met_another_call =
            state == Some(CallState::Refused) && asked.is_none_or(|it| !it.warns_of.is_empty());
        return if met_another_call || step.has_outside_outcome() { Forestalled } else { Refused };
    }
    let told = response.and_then(|it| it.reply.error.as_deref()).unwrap_or(failure.cause());
    Made(match state {
        _ if failure.is_prefixed() && failure.kind() != FailureKind::OutcomeUnknown => {
            state.filter(|state| *state == CallState::Raised).unwrap_or(CallState::Failed)
        }
        _ if told.starts_with(OUTCOME_UNKNOWN) || told.starts_with(REPLY_LOST) => {
            CallState::Unknown
        }
        _ => CallState::NotSent,
    })
}

impl RecordedQuestion {
    fn read(
        step: &Arc<Step>,
        calls: &HashMap<&str, &RecordedCall>,
        facts: &HashMap<&str, &CallFacts>,
    ) -> Option<Self> {
        let name = Some(step.name()).filter(|_| step.kind == StepKind::Question)?;
        let (subject, arguments, warns) = match name.split_once(".approval.") {
            Some((call, _)) => {
                let place = format!("{}{call}", message_of(&step.key));
                let call = calls.get(place.as_str())?;
                let asked = facts.get(place.as_str()).and_then(|facts| facts.approval.as_ref());
                let warns = asked.is_some_and(|asked| !asked.warns_of.is_empty());
                (call.tool.clone(), Some(call.asked_arguments.clone()), warns)
            }
            None if name.contains(".question.") => (ASK_TOOL.into(), None, false),
            None if name == "question" => (step.node_id.clone(), None, false),
            None => return None,
        };
        Some(Self { step: step.clone(), subject, arguments, warns })
    }

    pub(crate) fn prompt(&self) -> String {
        request_of(&self.step)["prompt"].as_str().unwrap_or_default().into()
    }
}

impl RecordedListing {
    /// An agent's steps are `tools.0`, `tools.1` and so on. `MCP_LIST_TOOLS` has one, `tools`.
    fn read(step: &Arc<Step>, servers: &dyn Fn(&str) -> Vec<String>) -> Option<Self> {
        let rest = step.name().strip_prefix("tools").filter(|_| step.kind == StepKind::ToolList)?;
        let server = match (&step.provider, rest.split('.').nth(1)) {
            (Some(server), _) => server.clone(),
            (None, Some(number)) => servers(&step.node_id).into_iter().nth(number.parse().ok()?)?,
            (None, None) => step.local_id().into(),
        };
        Some(Self { step: step.clone(), server })
    }

    pub(crate) fn tools(&self) -> Option<Listing> {
        json::parse(self.step.output.as_ref()?.get()).ok()
    }
}
