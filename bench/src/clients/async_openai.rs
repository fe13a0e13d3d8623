//! async-openai at its best: requests go by reference (`byot`), so no history or tool is copied.

use anyhow::{Context, Result, bail};
use async_openai::Client;
use async_openai::config::OpenAIConfig;
use async_openai::types::chat::{
    ChatCompletionMessageToolCalls as ToolCall, ChatCompletionRequestAssistantMessage as Assistant,
    ChatCompletionRequestMessage as Turn, ChatCompletionRequestToolMessage,
    ChatCompletionResponseMessage, ChatCompletionResponseStream, ChatCompletionTool,
    ChatCompletionTools as Tool, CreateChatCompletionResponse, FunctionObject,
};
use futures_util::StreamExt;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::rmcp::Session;
use crate::corpus::{self, KEY, MODEL};
use crate::meter::{Listener, Operation};
use crate::trial::Trial;

#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    messages: &'a [&'a Turn],
    #[serde(skip_serializing_if = "<[Tool]>::is_empty")]
    tools: &'a [Tool],
    #[serde(flatten)]
    streaming: Option<&'a Value>,
}

struct Model {
    client: Client<OpenAIConfig>,
    system: Turn,
    tools: Vec<Tool>,
}

impl Model {
    fn new(trial: &Trial, tools: Vec<corpus::Tool>) -> Self {
        let config = OpenAIConfig::new().with_api_base(trial.base_url()).with_api_key(KEY);
        let tool = |corpus::Tool { name, description, input_schema }| {
            let description = Some(description);
            let parameters = Some(input_schema);
            let function = FunctionObject { name, description, parameters, strict: None };
            Tool::Function(ChatCompletionTool { function })
        };
        Self {
            client: Client::with_config(config),
            system: Turn::System(trial.texts.system.as_str().into()),
            tools: tools.into_iter().map(tool).collect(),
        }
    }

    async fn ask(&self, turns: &[Turn]) -> Result<ChatCompletionResponseMessage> {
        let messages = &Vec::from_iter([&self.system].into_iter().chain(turns));
        let request = Request { model: MODEL, messages, tools: &self.tools, streaming: None };
        let reply: CreateChatCompletionResponse = self.client.chat().create_byot(&request).await?;
        Ok(reply.choices.into_iter().next().context("no choice")?.message)
    }
}

fn prompt(trial: &Trial) -> Turn {
    Turn::User(trial.texts.prompt.as_str().into())
}

pub fn chat(trial: &'static Trial) -> Operation {
    Operation::new(Model::new(trial, Vec::new()), move |model, _| async move {
        trial.texts.check_answer(&model.ask(&[prompt(trial)]).await?.content.unwrap_or_default())
    })
}

pub fn history(trial: &'static Trial) -> Operation {
    let exchange = || [prompt(trial), Turn::Assistant(trial.texts.answer.as_str().into())];
    let remembered = || Vec::from_iter((0..trial.shape.turns / 2).flat_map(|_| exchange()));
    let memory = Vec::from_iter((0..trial.workload.callers).map(|_| Mutex::new(remembered())));
    let model = Model::new(trial, corpus::tools(trial.shape.tools));
    Operation::new((model, memory), move |(model, memory), caller| async move {
        let mut turns = memory[caller].lock().await;
        turns.push(prompt(trial));
        let answer = model.ask(&turns).await?.content.unwrap_or_default();
        trial.texts.check_answer(&answer)?;
        turns.push(Turn::Assistant(answer.into()));
        turns.drain(..2);
        Ok(())
    })
}

pub fn stream(trial: &'static Trial) -> Operation {
    let streaming = json!({ "stream": true, "stream_options": { "include_usage": true } });
    Operation::new(
        (Model::new(trial, Vec::new()), streaming),
        move |(model, streaming), _| async move {
            let mut chunks: ChatCompletionResponseStream = {
                let messages = &[&model.system, &prompt(trial)];
                let request =
                    Request { model: MODEL, messages, tools: &[], streaming: Some(streaming) };
                // Boxed, so that the state of connecting is freed and does not count for an open stream.
                Box::pin(model.client.chat().create_stream_byot(&request)).await?
            };
            let mut listener = Listener::expecting(&trial.texts.answer);
            while let Some(chunk) = chunks.next().await {
                for choice in chunk?.choices {
                    listener.hear(choice.delta.content.as_deref().unwrap_or_default())?;
                }
            }
            listener.finish()
        },
    )
}

/// The loop that one writes by hand. It lists the tools once, ahead of all runs.
pub async fn agent(trial: &'static Trial) -> Result<Operation> {
    let session = Session::open(&trial.mcp_url(), trial.workload.callers).await?;
    let model = Model::new(trial, session.tools().await?);
    Ok(Operation::new((model, session), move |(model, session), _| async move {
        let mut turns = vec![prompt(trial)];
        loop {
            let reply = model.ask(&turns).await?;
            let Some(calls) = reply.tool_calls else {
                return trial.texts.check_answer(&reply.content.unwrap_or_default());
            };
            let mut results = Vec::new();
            for call in &calls {
                let ToolCall::Function(call) = call else { bail!("not a function call") };
                let arguments = serde_json::from_str(&call.function.arguments)?;
                let result = session.call(call.function.name.clone(), arguments).await?;
                trial.texts.check_result(&result)?;
                let content = result.into();
                let tool_call_id = call.id.clone();
                results
                    .push(Turn::Tool(ChatCompletionRequestToolMessage { content, tool_call_id }));
            }
            turns.push(Turn::Assistant(Assistant {
                tool_calls: Some(calls),
                ..Assistant::default()
            }));
            turns.append(&mut results);
        }
    }))
}
