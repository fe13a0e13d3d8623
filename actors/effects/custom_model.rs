//! Calling an application's [`ChatModel`].

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, LocalBoxFuture};
use serde_json::json;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_util::task::AbortOnDropHandle;

use super::chat_model::{Chat, ChatModel, ChatReply, ChatTurn, ModelError};
use super::function::why_ended;
use super::{Model, ModelRequest};
use crate::failure::{Failure, ModelFault};
use crate::llm::context::BYTES_PER_TOKEN;
use crate::llm::{
    Action, ChatRequest, Completion, Decoder, Delta, Outlines, Provider, ReplyError, TokenUsage,
    Turn, system_with_schema,
};

type Reply = dyn Fn(Chat) -> BoxFuture<'static, Result<ChatReply, ModelError>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct CustomModel {
    reply: Arc<Reply>,
    /// The application's tokio runtime. Without one it runs on the actors' thread.
    pub tokio: Option<Handle>,
}

impl CustomModel {
    pub(crate) fn new(model: impl ChatModel) -> Self {
        let model = Arc::new(model);
        let reply = move |chat| {
            let model = model.clone();
            async move { model.reply(chat).await }.boxed()
        };
        Self { reply: Arc::new(reply), tokio: None }
    }

    async fn complete(&self, request: ModelRequest<'_>) -> Result<Completion, Failure> {
        let ModelRequest { chat, body, tokens_so_far, on_delta, .. } = request;
        let request_bytes = self.counted_bytes(chat, &body);
        let estimate = |written: usize| TokenUsage {
            output_tokens: Decoder::usage_before_reply(written).input_tokens,
            ..Decoder::usage_before_reply(request_bytes)
        };
        tokens_so_far.set(estimate(0));

        let (sender, mut pieces) = unbounded_channel();
        let on = self.tokio.clone().unwrap_or_else(Handle::current);
        let mut task = AbortOnDropHandle::new(on.spawn((self.reply)(chat_of(chat, sender))));
        let mut streamed = String::new();
        let ended = loop {
            tokio::select! {
                biased;
                Some(piece) = pieces.recv() => {
                    on_delta(Delta::Text(&piece));
                    streamed.push_str(&piece);
                    tokens_so_far.set(estimate(streamed.len()));
                }
                ended = &mut task => break ended,
            }
        };
        let reply = ended.map_err(|ended| Failure::new(why_ended(ended)))?;
        let reply = reply.map_err(|ModelError(failure)| {
            if streamed.is_empty() {
                tokens_so_far.take();
            }
            failure
        })?;

        let written = reply.text.len() + json!(reply.calls).to_string().len();
        let usage = reply.usage.unwrap_or_else(|| estimate(written));
        tokens_so_far.set(usage);
        on_delta(Delta::Text(reply.text.strip_prefix(&streamed).unwrap_or_default()));
        completion_of(reply, usage)
    }
}

impl Model for CustomModel {
    /// Nothing sends this. Its size stands for the request's.
    fn encode(&self, chat: &ChatRequest<'_>) -> Result<Bytes, Failure> {
        let tools = chat.tools.map(|set| set.tools());
        let request = (chat.system, Outlines(chat.turns), tools, chat.output_schema);
        serde_json::to_vec(&request).map(Bytes::from).map_err(Failure::invalid)
    }

    fn counted_bytes(&self, chat: &ChatRequest<'_>, body: &Bytes) -> usize {
        let file_tokens: usize = chat.turns.iter().map(|turn| turn.file_tokens()).sum();
        body.len() + file_tokens * BYTES_PER_TOKEN
    }

    fn send<'a>(
        &'a self,
        request: ModelRequest<'a>,
    ) -> LocalBoxFuture<'a, Result<Completion, Failure>> {
        Box::pin(self.complete(request))
    }

    fn provider(&self) -> Option<&'static str> {
        Some(Provider::Custom.into())
    }
}

fn chat_of(request: &ChatRequest<'_>, pieces: UnboundedSender<String>) -> Chat {
    let with_schema = request.output_schema.map(|it| system_with_schema(request.system, it));
    Chat {
        system: with_schema.or_else(|| request.system.map(String::from)),
        turns: request.turns.iter().cloned().map(ChatTurn).collect(),
        tools: request.tools.map(|set| set.tools().to_vec()).unwrap_or_default(),
        temperature: request.temperature,
        max_tokens: request.max_tokens,
        output_schema: request.output_schema.cloned(),
        pieces,
    }
}

/// Refuses what the decoder refuses in a provider's reply.
fn completion_of(reply: ChatReply, usage: TokenUsage) -> Result<Completion, Failure> {
    let ChatReply { text, calls, was_cut, .. } = reply;
    if was_cut && !calls.is_empty() {
        return Err(Failure::new(ReplyError::OutOfTokens("a tool call")));
    }
    if calls.is_empty() && text.trim().is_empty() {
        return Err(Failure::new("the reply has neither text nor a tool call"));
    }
    if let Some((tool, _)) = calls.iter().find(|(_, arguments)| !arguments.is_object()) {
        let mistake = format_args!("the arguments of '{tool}' are not a JSON object");
        return Err(Failure::new(mistake).with_model_fault(ModelFault::Mistake));
    }
    let finish_reason = match (was_cut, calls.is_empty()) {
        (true, _) => "length",
        (false, true) => "stop",
        (false, false) => "tool_calls",
    };
    let action = |(tool, arguments)| Action {
        tool,
        arguments,
        id: format!("call_{:016x}", crate::random::u64()),
    };
    Ok(Completion {
        turn: Arc::new(Turn::assistant_with_actions(text, calls.into_iter().map(action).collect())),
        usage,
        finish_reason: finish_reason.into(),
        model: None,
        bill: Vec::new(),
    })
}
