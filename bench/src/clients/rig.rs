//! rig: its bare model for single calls, which costs less than its agent, and its agent for the loop.

use std::sync::Arc;

use anyhow::Result;
use futures_util::StreamExt;
use rig_agent::AgentBuilder;
use rig_core::Model;
use rig_core::completion::{CompletionRequest, ToolDefinition};
use rig_core::message::{Message, ToolName};
use rig_core::providers::openai::OpenAIConfig;
use rig_core::providers::openai::wire::Chat;
use rig_core::streaming::{Item, StreamEvent};
use rig_core::tool::{DynamicTool, ToolExecutionError, ToolOutput};
use tokio::sync::Mutex;

use super::rmcp::Session;
use crate::corpus::{self, KEY, MODEL, Tool};
use crate::meter::{Listener, Operation};
use crate::trial::Trial;

fn model(trial: &Trial) -> Model<Chat> {
    OpenAIConfig::new(KEY).with_base_url(trial.base_url()).client().chat(MODEL)
}

fn request(trial: &Trial) -> CompletionRequest {
    CompletionRequest::new(trial.texts.prompt.as_str()).preamble(&trial.texts.system)
}

pub fn chat(trial: &'static Trial) -> Operation {
    Operation::new(model(trial), move |model, _| async move {
        trial.texts.check_answer(&model.call(request(trial)).await?.text())
    })
}

/// A request owns its turns and tools, so each call has to copy them.
pub fn history(trial: &'static Trial) -> Result<Operation> {
    let exchange =
        |answer: String| [Message::user(&trial.texts.prompt), Message::assistant(answer)];
    let remembered = || {
        Vec::from_iter(
            (0..trial.shape.turns / 2).flat_map(|_| exchange(trial.texts.answer.clone())),
        )
    };
    let memory = Vec::from_iter((0..trial.workload.callers).map(|_| Mutex::new(remembered())));
    let define = |Tool { name, description, input_schema }| {
        Ok(ToolDefinition { name: ToolName::new(name)?, description, parameters: input_schema })
    };
    let tools: Vec<_> =
        corpus::tools(trial.shape.tools).into_iter().map(define).collect::<Result<_>>()?;
    Ok(Operation::new(
        (model(trial), memory, tools),
        move |(model, memory, tools), caller| async move {
            let mut turns = memory[caller].lock().await;
            let request = request(trial).messages(turns.iter().cloned()).tools(tools.clone());
            let answer = model.call(request).await?.text();
            trial.texts.check_answer(&answer)?;
            turns.extend(exchange(answer));
            turns.drain(..2);
            Ok(())
        },
    ))
}

pub fn stream(trial: &'static Trial) -> Operation {
    Operation::new(model(trial), move |model, _| async move {
        let mut items = model.stream(request(trial))?;
        let mut listener = Listener::expecting(&trial.texts.answer);
        while let Some(item) = items.next().await {
            if let Item::Event(StreamEvent::Text { text, .. }) = item? {
                listener.hear(&text)?;
            }
        }
        listener.finish()
    })
}

/// Its tools are listed once, and call a pooled rmcp session.
pub async fn agent(trial: &'static Trial) -> Result<Operation> {
    let session = Arc::new(Session::open(&trial.mcp_url(), trial.workload.callers).await?);
    let tools = session.tools().await?.into_iter().map(|tool| remote_tool(tool, session.clone()));
    let agent = AgentBuilder::new(model(trial))
        .preamble(&trial.texts.system)
        .default_max_turns(trial.shape.rounds + 1)
        .dynamic_tools(tools.collect::<Result<_>>()?)
        .build();
    Ok(Operation::new(agent, move |agent, _| async move {
        trial.texts.check_answer(&agent.prompt(trial.texts.prompt.as_str()).await?.output())
    }))
}

fn remote_tool(tool: Tool, session: Arc<Session>) -> Result<DynamicTool> {
    let Tool { name, description, input_schema } = tool;
    Ok(DynamicTool::new(ToolName::new(&name)?, description, input_schema, move |arguments| {
        let session = session.clone();
        let name = name.clone();
        Box::pin(async move {
            let result = session.call(name, arguments).await;
            result.map(ToolOutput::text).map_err(|why| ToolExecutionError::other(why.to_string()))
        })
    }))
}
