//! Replies in the shapes of OpenAI's API.

use callboard::{RunReport, Timestamp, Usage};
use schemars::JsonSchema;
use serde::Serialize;

use crate::format;

const ASSISTANT: &str = "assistant";

#[derive(Serialize, JsonSchema)]
pub struct ModelList {
    object: &'static str,
    data: Vec<Model>,
}

/// A workflow.
#[derive(Serialize, JsonSchema)]
pub struct Model {
    id: String,
    object: &'static str,
    /// Always 0, since a workflow has no date.
    created: u64,
    owned_by: &'static str,
}

impl ModelList {
    pub fn of<'a>(ids: impl Iterator<Item = &'a String>) -> Self {
        Self { object: "list", data: ids.map(|id| Model::named(id)).collect() }
    }
}

impl Model {
    pub fn named(id: &str) -> Self {
        Self { id: id.into(), object: "model", created: 0, owned_by: "callboard" }
    }
}

/// What a completion and each of its chunks begin with.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Head {
    /// `chatcmpl-` and the run's id.
    id: String,
    created: u64,
    model: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Completion {
    #[serde(flatten)]
    head: Head,
    object: &'static str,
    choices: [Choice; 1],
    usage: CompletionUsage,
}

#[derive(Serialize, JsonSchema)]
struct Choice {
    index: u8,
    message: CompletionMessage,
    finish_reason: &'static str,
}

#[derive(Serialize, JsonSchema)]
struct CompletionMessage {
    role: &'static str,
    content: String,
}

/// The sum over all the run's model calls.
#[derive(Serialize, JsonSchema)]
struct CompletionUsage {
    prompt_tokens: u64,
    completion_tokens: u64,
    total_tokens: u64,
    prompt_tokens_details: PromptTokensDetails,
}

#[derive(Serialize, JsonSchema)]
struct PromptTokensDetails {
    cached_tokens: u64,
}

impl From<Usage> for CompletionUsage {
    fn from(usage: Usage) -> Self {
        Self {
            prompt_tokens: usage.input_tokens,
            completion_tokens: usage.output_tokens,
            total_tokens: usage.tokens(),
            prompt_tokens_details: PromptTokensDetails { cached_tokens: usage.cache_read_tokens },
        }
    }
}

#[derive(Serialize)]
pub struct Chunk<'a> {
    #[serde(flatten)]
    head: &'a Head,
    object: &'static str,
    choices: Vec<ChunkChoice<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<CompletionUsage>,
}

#[derive(Serialize)]
struct ChunkChoice<'a> {
    index: u8,
    delta: Delta<'a>,
    finish_reason: Option<&'static str>,
}

#[derive(Default, Serialize)]
struct Delta<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<&'a str>,
}

impl Head {
    pub fn new(run: &str, model: String, now: Timestamp) -> Self {
        Self { id: format!("chatcmpl-{run}"), created: now.as_millis() / 1000, model }
    }

    pub fn completion(self, report: &RunReport) -> Completion {
        let message = CompletionMessage { role: ASSISTANT, content: format::outcome(report) };
        let choices = [Choice { index: 0, message, finish_reason: finish_reason(report) }];
        Completion { head: self, object: "chat.completion", choices, usage: report.usage.into() }
    }

    pub fn opening(&self) -> Chunk<'_> {
        self.chunk(Delta { role: Some(ASSISTANT), content: Some("") }, None)
    }

    pub fn text<'a>(&'a self, text: &'a str) -> Chunk<'a> {
        self.chunk(Delta { role: None, content: Some(text) }, None)
    }

    /// A client that has not asked for a chunk without choices may fail on one.
    pub fn closing(&self, report: &RunReport, has_usage_chunk: bool) -> Vec<Chunk<'_>> {
        let stop = || self.chunk(Delta::default(), Some(finish_reason(report)));
        let with_usage = Chunk { usage: Some(report.usage.into()), ..stop() };
        match has_usage_chunk {
            true => vec![stop(), Chunk { choices: Vec::new(), ..with_usage }],
            false => vec![with_usage],
        }
    }

    fn chunk<'a>(&'a self, delta: Delta<'a>, finish_reason: Option<&'static str>) -> Chunk<'a> {
        let choices = vec![ChunkChoice { index: 0, delta, finish_reason }];
        Chunk { head: self, object: "chat.completion.chunk", choices, usage: None }
    }
}

/// Tells a client when the answer is not whole.
fn finish_reason(report: &RunReport) -> &'static str {
    let given = report.output().and_then(|reply| reply.field("finishReason")?.as_str());
    ["length", "content_filter"].into_iter().find(|cut| given == Some(cut)).unwrap_or("stop")
}

impl Chunk<'_> {
    pub fn frame(&self) -> String {
        frame(self)
    }
}

/// One server-sent event.
pub fn frame(data: &impl Serialize) -> String {
    format!("data: {}\n\n", serde_json::to_string(data).unwrap_or_default())
}
