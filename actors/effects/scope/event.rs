//! What a listener hears.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::policy::input::InputRequest;
use crate::report::RunReport;

/// Where in a run an [`Event`] happened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Source {
    /// The run.
    pub run_id: Arc<str>,
    /// The node.
    pub node_id: Arc<str>,
    /// Tells apart the messages that a node handles at once, as after a `SPLITTER`.
    pub message_id: u64,
}

/// Something that happened in a run. It serialises as `{type, runId, nodeId?, ...}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum Event {
    /// More of an answer. A slow listener gets bigger pieces, and loses none.
    #[non_exhaustive]
    Text {
        /// Where.
        #[serde(flatten)]
        source: Source,
        /// The new text.
        text: String,
    },
    /// More of a model's reasoning.
    #[non_exhaustive]
    Reasoning {
        /// Where.
        #[serde(flatten)]
        source: Source,
        /// The new text.
        text: String,
    },
    /// A line for whoever watches the run, apart from its answer: a state machine's `out.error`.
    #[non_exhaustive]
    Notice {
        /// Where.
        #[serde(flatten)]
        source: Source,
        /// The line, without a line break at its end.
        text: String,
    },
    /// A tool call has passed every check and is being sent.
    #[non_exhaustive]
    ToolCall {
        /// Where.
        #[serde(flatten)]
        source: Source,
        /// The tool's name.
        tool: String,
        /// Its arguments.
        arguments: Value,
    },
    /// A tool call has ended, or was refused.
    #[non_exhaustive]
    ToolResult {
        /// Where.
        #[serde(flatten)]
        source: Source,
        /// The tool's name.
        tool: String,
        /// Whether it worked.
        success: bool,
        /// Its result, or what went wrong.
        text: String,
        /// Whether nothing was sent, and the result is that of an earlier call, as in a retry.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        reused: bool,
    },
    /// An attempt failed and another follows. Text from the failed one is void.
    #[non_exhaustive]
    Retry {
        /// Where.
        #[serde(flatten)]
        source: Source,
        /// The number of the attempt to come, from 2.
        attempt: u32,
        /// Why the last one failed.
        error: String,
    },
    /// A question needs a person.
    #[non_exhaustive]
    Input {
        /// Where.
        #[serde(flatten)]
        source: Source,
        /// The question.
        input: Box<InputRequest>,
    },
    /// A node is done with one message.
    #[non_exhaustive]
    NodeEnd {
        /// Where.
        #[serde(flatten)]
        source: Source,
        /// What went wrong, also when the node's policy lets the run go on.
        error: Option<String>,
        /// How long it took.
        duration_ms: u64,
    },
    /// The handle has joined a run whose earlier text this process does not have. The last report has
    /// the whole answer.
    #[non_exhaustive]
    Gap {
        /// The run.
        run_id: Arc<str>,
    },
    /// Nothing more can happen until a person acts. The report is `WAITING` or `QUEUED`.
    #[non_exhaustive]
    Waiting {
        /// The run.
        run_id: Arc<str>,
        /// Its report so far.
        report: Box<RunReport>,
        /// Whether the run rests in the store, so that this process is no longer needed for it.
        stored: bool,
    },
    /// The last event. The report is `RUNNING`, with an error, if the run was only interrupted.
    #[non_exhaustive]
    RunEnd {
        /// The run.
        run_id: Arc<str>,
        /// Its report.
        report: Box<RunReport>,
    },
}

impl Event {
    /// The node and message that the event is about, unless it is about the whole run.
    pub fn source(&self) -> Option<&Source> {
        match self {
            Self::Text { source, .. }
            | Self::Reasoning { source, .. }
            | Self::Notice { source, .. }
            | Self::ToolCall { source, .. }
            | Self::ToolResult { source, .. }
            | Self::Retry { source, .. }
            | Self::Input { source, .. }
            | Self::NodeEnd { source, .. } => Some(source),
            Self::Gap { .. } | Self::Waiting { .. } | Self::RunEnd { .. } => None,
        }
    }
}
