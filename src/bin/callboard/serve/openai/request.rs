//! A request for a chat completion, and the run's input that it stands for.

use callboard::{Attachment, Payload, Value, Workflow, json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::serve::refusal::Refusal;

/// OpenAI's request. How a model samples is the workflow's to say, so `temperature` and the like
/// go into the run's input. Fields that ask for another form of reply are refused.
#[derive(Deserialize, JsonSchema)]
pub struct ChatRequest {
    /// A workflow's id.
    pub model: String,
    /// The conversation so far. It ends with what the user says.
    messages: Vec<ChatMessage>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    #[serde(flatten)]
    sampling: Sampling,
    #[serde(flatten)]
    #[schemars(skip)]
    unsupported: Unsupported,
}

#[derive(Deserialize, JsonSchema)]
struct StreamOptions {
    /// Whether the usage comes in a chunk of its own, and not with the `finish_reason`.
    include_usage: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
struct Sampling {
    /// The workflow reads it as `${start.temperature}`.
    temperature: Option<f64>,
    /// The workflow reads it as `${start.maxTokens}`.
    max_completion_tokens: Option<i64>,
    /// The older name of `max_completion_tokens`.
    max_tokens: Option<i64>,
}

impl Sampling {
    fn added_to(self, mut input: Value) -> Payload {
        if let Some(temperature) = self.temperature {
            input["temperature"] = temperature.into();
        }
        // Some front ends send 0 or -1 for no limit.
        if let Some(most) = self.max_completion_tokens.or(self.max_tokens).filter(|it| *it > 0) {
            input["maxTokens"] = most.into();
        }
        input.into()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Unsupported {
    n: Value,
    tools: Value,
    functions: Value,
    tool_choice: Value,
    response_format: Value,
    logprobs: Value,
    audio: Value,
}

#[derive(Deserialize, JsonSchema)]
struct ChatMessage {
    /// `user`, `assistant`, `system` or `developer`.
    role: String,
    /// Text, or a list of parts of the types `text`, `image_url` and `file`. Files are `data:` URLs.
    #[serde(default)]
    content: Value,
    #[serde(default)]
    #[schemars(skip)]
    tool_calls: Value,
}

impl ChatRequest {
    pub fn read(body: &[u8]) -> Result<Self, Refusal> {
        let request: Self = callboard::cli_support::parse_json(body).map_err(|error| {
            Refusal::bad_request(format!(
                "the body is not a request for a chat completion: {error}"
            ))
        })?;
        request.unsupported.check().map_err(Refusal::bad_request)?;
        Ok(request)
    }

    pub fn is_streamed(&self) -> bool {
        self.stream == Some(true)
    }

    pub fn has_usage_chunk(&self) -> bool {
        self.stream_options.as_ref().is_some_and(|options| options.include_usage == Some(true))
    }

    pub fn into_input(self, workflow: &Workflow, session: &str) -> Result<Payload, Refusal> {
        let mut turns = Vec::new();
        for (place, message) in self.messages.into_iter().enumerate() {
            let at_fault = |why| Refusal::bad_request(format!("messages[{place}]: {why}"));
            turns.push(message.into_turn().map_err(at_fault)?);
        }
        // Some front ends put instructions after what the user says.
        let last = turns.iter().rposition(|turn| turn.role != "system");
        let Some(Turn { role: "user", content, files }) = last.map(|place| turns.remove(place))
        else {
            return Err(Refusal::bad_request("messages must end with a message from the user"));
        };
        // Its model would answer, and be paid, without having seen them.
        if !files.is_empty()
            && !workflow.takes_files()
            && workflow.nodes().iter().any(|node| node.calls_model)
        {
            return Err(Refusal::bad_request(
                "this workflow takes no images or files: its model node needs attach: ${start.files}",
            ));
        }
        let input =
            json!({ "message": content, "messages": turns, "files": files, "sessionId": session });
        Ok(self.sampling.added_to(input))
    }
}

/// A message as the run's input has it.
#[derive(Serialize)]
struct Turn {
    role: &'static str,
    content: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    files: Vec<Attachment>,
}

impl Unsupported {
    fn check(&self) -> Result<(), &'static str> {
        if !self.n.is_null() && self.n != 1 {
            Err("n must be 1: a run gives one answer")
        } else if (is_given(&self.tools) || is_given(&self.functions)) && self.tool_choice != "none"
        {
            Err("tools are not supported: a workflow calls its own")
        } else if !self.response_format.is_null() && self.response_format["type"] != "text" {
            Err("response_format is not supported: give the workflow's model node an outputSchema")
        } else if self.logprobs == true {
            Err("logprobs are not supported")
        } else if !self.audio.is_null() {
            Err("audio is not supported")
        } else {
            Ok(())
        }
    }
}

impl ChatMessage {
    fn into_turn(self) -> Result<Turn, String> {
        const OWN_TOOLS: &str =
            "tool calls and their results are not supported: a workflow makes its own";
        let role = match self.role.as_str() {
            "tool" | "function" => return Err(OWN_TOOLS.into()),
            _ if is_given(&self.tool_calls) => return Err(OWN_TOOLS.into()),
            "user" => "user",
            "assistant" => "assistant",
            "system" | "developer" => "system",
            _ => return Err("role must be user, assistant, system or developer".into()),
        };
        let mut files = Vec::new();
        let content = match self.content {
            Value::String(text) => text,
            Value::Array(parts) => {
                let mut texts = Vec::new();
                for part in &parts {
                    match Attachment::from_part(part) {
                        Some(_) if role != "user" => {
                            return Err("only the user can send files".into());
                        }
                        Some(file) => files.push(file.map_err(|error| error.to_string())?),
                        None => texts.push(text_of(part)?),
                    }
                }
                texts.join("\n")
            }
            Value::Null if role == "assistant" => String::new(),
            _ => return Err("content must be text or a list of parts".into()),
        };
        Ok(Turn { role, content, files })
    }
}

fn text_of(part: &Value) -> Result<&str, String> {
    match part["type"].as_str() {
        Some(kind @ ("text" | "refusal")) => {
            part[kind].as_str().ok_or_else(|| format!("a part of the type {kind} has no {kind}"))
        }
        Some(kind) => Err(format!(
            "a part of the type '{}' is not supported: send text, or images and files with their data",
            crate::format::preview(kind)
        )),
        None => Err("each part of content needs a type".into()),
    }
}

fn is_given(list: &Value) -> bool {
    !list.is_null() && list.as_array().is_none_or(|list| !list.is_empty())
}
