//! What a run came to, and the steps that it took.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::failure::{Failure, FailureKind};
use crate::message::{Metadata, Payload};
use crate::policy::input::{Answer, InputRequest};
use crate::timestamp::Timestamp;
use crate::usage::Usage;

/// Where a run stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum RunStatus {
    /// Behind another run with the same `queueBy` key.
    Queued,
    /// At work, or interrupted and ready to be resumed.
    Running,
    /// Nothing can happen until a person answers, or the long delay of a state machine has passed.
    Waiting,
    /// It cannot go on as things are, for the reason in its report's `error`, such as a missing key or
    /// another server than the one that was approved. Once that is mended, it can be resumed.
    Paused,
    /// Ended well.
    Success,
    /// Ended with an error.
    Failure,
    /// Ended on request.
    Cancelled,
}

impl RunStatus {
    /// Whether the run is over for good.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Success | Self::Failure | Self::Cancelled)
    }

    /// Whether the run waits for a person or for its turn.
    pub(crate) fn is_waiting(self) -> bool {
        matches!(self, Self::Queued | Self::Waiting)
    }
}

impl fmt::Display for RunStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A message that left a node with no outgoing edge.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunResult {
    /// The node that it left.
    pub node_id: String,
    /// The port that it left on.
    pub port: String,
    /// Its payload.
    pub payload: Payload,
    /// Its metadata.
    pub metadata: Metadata,
}

/// A run's status, results, spending and open questions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunReport {
    /// The run's id.
    pub run_id: String,
    /// The workflow's id.
    pub workflow_id: String,
    /// Where the run stands.
    pub status: RunStatus,
    /// What ended it, unless it succeeded, or what it is paused for.
    pub error: Option<String>,
    /// If it failed, what sort of failure that was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error_kind: Option<FailureKind>,
    /// The results, in an order that does not depend on timing.
    pub results: Vec<RunResult>,
    /// What it has spent.
    pub usage: Usage,
    /// Its open questions.
    pub inputs: Vec<InputRequest>,
    /// Once it has ended, its calls that may or may not have had their effect.
    #[serde(default)]
    pub unknown_calls: Vec<UnknownCall>,
    /// Once a stored run has ended, the nodes that finished a message: `FAILURE` if any of them
    /// failed, and otherwise `SUCCESS`.
    #[serde(default)]
    pub nodes: BTreeMap<String, RunStatus>,
    /// Whether `skipIfUnchanged` found every read as it was, so that no model was asked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unchanged: bool,
    /// Whether it failed because a provider refused the key, has no quota left or lacks the model.
    /// Other runs will then fail too, until a person mends that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub model_denied: bool,
    /// Once it has ended, the runs of its sub-agents, each before those that it has called.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sub_agents: Vec<SubAgentReport>,
}

/// How one call of a sub-agent went.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SubAgentReport {
    /// The calling node and its name for the sub-agent, as in `desk/billing`. In steps, events and
    /// questions, the ids of the sub-agent's nodes start with this.
    pub path: String,
    /// The id of its workflow.
    pub workflow_id: String,
    /// `CANCELLED` if the run ended before it did.
    pub status: RunStatus,
    /// What it has spent, with its own sub-agents. The run's usage includes this.
    pub usage: Usage,
}

/// A call of a tool that acts, which was sent and whose outcome nobody knows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct UnknownCall {
    /// The tool's name.
    pub tool: String,
    /// What it was sent.
    pub arguments: Value,
}

impl RunReport {
    pub(crate) fn new(run_id: &str, workflow_id: &str, status: RunStatus) -> Self {
        Self {
            run_id: run_id.into(),
            workflow_id: workflow_id.into(),
            status,
            error: None,
            error_kind: None,
            results: Vec::new(),
            usage: Usage::default(),
            inputs: Vec::new(),
            unknown_calls: Vec::new(),
            nodes: BTreeMap::new(),
            unchanged: false,
            sub_agents: Vec::new(),
            model_denied: false,
        }
    }

    /// What is left of it once its text has been erased.
    pub(crate) fn without_text(&self) -> Self {
        Self { usage: self.usage, ..Self::new(&self.run_id, &self.workflow_id, self.status) }
    }

    /// The last result's payload: for a chain, the one result.
    pub fn output(&self) -> Option<&Payload> {
        self.results.last().map(|result| &result.payload)
    }

    /// The text of its [output](RunReport::output): a model's answer, a tool's result, or the output
    /// itself if that is text.
    pub fn text(&self) -> Option<&str> {
        self.output()?.main_text()
    }

    /// The result of a run that has succeeded, as a `T`. That is the structured answer if its
    /// [output](RunReport::output) is a model's reply with one, and otherwise the whole output.
    ///
    /// # Errors
    ///
    /// If the run has not succeeded, or its result does not have the shape of a `T`.
    pub fn data<T: DeserializeOwned>(&self) -> Result<T, DataError> {
        match self.status {
            RunStatus::Success => {}
            RunStatus::Failure => {
                let kind = self.error_kind.unwrap_or(FailureKind::Failed);
                return Err(DataError::Failed(Failure::of(
                    kind,
                    self.error.as_deref().unwrap_or_default(),
                )));
            }
            status => return Err(DataError::Unfinished(status)),
        }
        let output = self.output().map_or(&Value::Null, Payload::json);
        let answer = output.get("data").filter(|_| output.get("finishReason").is_some());
        T::deserialize(answer.unwrap_or(output)).map_err(DataError::Shape)
    }
}

/// Why [`RunReport::data`] has nothing to give.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DataError {
    /// The run failed.
    #[error(transparent)]
    Failed(Failure),
    /// The run has not ended, or was cancelled.
    #[error("the run is {0}, and has no result")]
    Unfinished(RunStatus),
    /// The result is not of the type that was asked for.
    #[error("the run's result has another shape: {0}")]
    Shape(serde_json::Error),
}

/// A run as the store knows it.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunRecord {
    /// Its report so far.
    #[serde(flatten)]
    pub report: RunReport,
    /// What it was started with.
    pub input: Payload,
    /// The caller that it acts for, if it is not the operators'.
    pub caller: Option<String>,
    /// The starter's label for it.
    pub tag: Option<String>,
    /// The key that makes starting it again a no-op.
    pub idempotency_key: Option<String>,
    /// The run that it goes on with, if it is a retry.
    pub retry_of: Option<String>,
    /// When it was started.
    pub started_at: Timestamp,
    /// When it ended.
    pub ended_at: Option<Timestamp>,
    /// Whether a live process is at work on it.
    pub driven: bool,
    /// Whether a listing has left out a large part: the input, which is then `null`, the results or
    /// the open questions.
    pub abridged: bool,
}

impl RunRecord {
    /// Whether its text has been erased with its conversation.
    pub fn is_forgotten(&self) -> bool {
        let RunReport { status, results, error, .. } = &self.report;
        let has_no_input = || self.input.as_object().is_some_and(|fields| fields.is_empty());
        status.has_ended() && results.is_empty() && error.is_none() && has_no_input()
    }

    /// Whether it is the run that such a start would make. A forgotten run has no input to compare.
    pub fn was_started_with(&self, workflow_id: &str, input: &Payload, caller: &str) -> bool {
        // Comparing large inputs parses them, so their counts of values are compared first.
        let has_input =
            || self.input.size().values() == input.size().values() && self.input == *input;
        self.report.workflow_id == workflow_id
            && self.caller.as_deref().unwrap_or_default() == caller
            && (has_input() || self.is_forgotten())
    }
}

const RETRY_KEY_PREFIX: &str = "callboard.retry:";

/// The idempotency key of the retry of `run`, which is why a run has only one.
pub(crate) fn retry_key(run: &str) -> String {
    format!("{RETRY_KEY_PREFIX}{run}")
}

/// The reverse of [`retry_key`].
pub(crate) fn retried_run(idempotency_key: Option<&str>) -> Option<String> {
    idempotency_key?.strip_prefix(RETRY_KEY_PREFIX).map(String::from)
}

/// Where a question stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum InputStatus {
    /// It takes an answer.
    Open,
    /// Somebody answered.
    Answered,
    /// Nobody answered in time.
    Expired,
    /// Its run ended, or its node stopped waiting.
    Withdrawn,
}

/// A question, and what became of it.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct InputRecord {
    /// The question.
    #[serde(flatten)]
    pub request: InputRequest,
    /// Where it stands.
    pub status: InputStatus,
    /// The answer that was accepted.
    pub answer: Option<Answer>,
    /// Who gave it, as `<role>:<name>`.
    pub responder: Option<String>,
}

/// The sorts of effect that a run's journal holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum StepKind {
    /// One attempt at a model call.
    Model,
    /// Listing a server's tools.
    ToolList,
    /// A call to an MCP tool or a Rust function.
    Tool,
    /// A question to a person.
    Question,
    /// Reading or changing a conversation.
    Memory,
    /// The work of an application's own node or actor.
    Custom,
    /// A failure that a node's policy dealt with.
    Failure,
}

impl fmt::Display for StepKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One entry of a run's journal. With neither `output` nor `failure`, it began and did not end.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Step {
    /// Its place in the run, which does not depend on timing.
    pub key: String,
    /// The node that took it.
    pub node_id: String,
    /// What sort of effect it is.
    pub kind: StepKind,
    /// What was asked. In a tool loop, a model step holds only the turns that are new.
    #[schemars(with = "Payload")]
    pub request: Box<RawValue>,
    /// What came back.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    #[schemars(with = "Option<Payload>")]
    pub output: Option<Box<RawValue>>,
    /// What went wrong.
    pub failure: Option<Failure>,
    /// How many times its effect was set off. Zero means that it certainly had none.
    pub sends: u32,
    /// Whether its outcome was taken from an earlier run, by a retry or by `skipIfUnchanged`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reused: bool,
    /// For a model call: `openai`, `anthropic` or `ollama`. For a list of tools: its server's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider: Option<String>,
    /// The budget's `agent` that it counts for.
    pub agent: Option<String>,
    /// The same in each child run around it, from the outermost on. Empty if none has one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub(crate) child_agents: Vec<Option<String>>,
    /// What it spent, over all its sends.
    pub usage: Usage,
    /// When it began.
    pub started_at: Timestamp,
    /// How long it took.
    pub duration_ms: u64,
    /// Only in the store: the texts that have been cut out of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub(crate) references: Vec<Reference>,
}

/// Follows the name of a tool call's step, in the keys of the child run that the call has started.
pub(crate) const CHILD_RUN_MARK: &str = ".run";

/// A place in a stored step where a text belongs that is stored elsewhere.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reference {
    pub part: Part,
    /// In bytes from the start of the part.
    pub at: usize,
    pub to: Referent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Part {
    Request,
    Output,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Referent {
    Turns(TurnRange),
    /// The same turns with their files only described, as a model call has them.
    Outlines(TurnRange),
    /// A stretch of a step of the same run, as that step is stored.
    Step {
        key: String,
        part: Part,
        at: usize,
        bytes: usize,
    },
}

/// Some turns of one conversation. Its turns are numbered in order, from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TurnRange {
    /// The store's own number for the conversation.
    pub conversation: u64,
    pub first: u64,
    pub count: u64,
}

impl Step {
    /// The starts of its key that name the child runs around it, from the outermost on.
    pub(crate) fn child_runs(&self) -> impl Iterator<Item = &str> {
        // A key is made of pairs, and the first of each is a node's id, which may end in anything.
        let pairs = self.key.match_indices('/').skip(1).step_by(2);
        pairs.map(|(end, _)| &self.key[..end]).filter(|start| start.ends_with(CHILD_RUN_MARK))
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.output.is_some() || self.failure.is_some()
    }

    pub(crate) fn part(&self, part: Part) -> Option<&RawValue> {
        match part {
            Part::Request => Some(&self.request),
            Part::Output => self.output.as_deref(),
        }
    }
}

/// An output of `null` is still an output.
fn present<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Deserialize::deserialize(from).map(Some)
}
