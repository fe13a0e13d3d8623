//! Playing a script: as a model, as a source of tools, and as the people who answer.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, ready};
use lru::LruCache;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Script;
use crate::actors::effects::{
    Address, AnswerSource, Connections, Freshness, Listing, Model, ModelRequest, Substitutes,
    ToolError, ToolRequest, ToolSource,
};
use crate::expr::as_text;
use crate::failure::Failure;
use crate::llm::{ChatRequest, Completion, Decoder, Delta, TokenUsage, Turn, extract_actions};
use crate::mcp::{McpTool, ToolResult};
use crate::policy::input::{Answered, InputRequest};
use crate::report::{Step, StepKind};

const CONVERSATIONS_KEPT: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();

/// How many entries have been used.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Position {
    replies: HashMap<String, usize>,
    answers: usize,
}

/// A runtime's script, and how far each conversation has got in it.
pub(crate) struct Scripts {
    pub script: Script,
    conversations: Mutex<LruCache<String, Position>>,
}

impl Scripts {
    pub(crate) fn new(script: Script) -> Self {
        Self { script, conversations: Mutex::new(LruCache::new(CONVERSATIONS_KEPT)) }
    }

    /// The script from where the conversation in `input` has got to.
    pub(crate) fn playback(&self, input: &Value) -> Arc<Playback> {
        let known =
            conversation_of(input).and_then(|id| self.conversations.lock().get(&id).cloned());
        Playback::new(self.script.clone(), known.unwrap_or_default(), &[])
    }

    pub(crate) fn remember(&self, input: &Value, playback: &Playback) {
        if let Some(id) = conversation_of(input) {
            self.conversations.lock().put(id, playback.position.lock().clone());
        }
    }
}

fn conversation_of(input: &Value) -> Option<String> {
    input.get("sessionId").map(|id| as_text(id).into_owned())
}

/// One run's way through a script.
pub(crate) struct Playback {
    script: Script,
    position: Mutex<Position>,
}

impl Playback {
    /// Starts at `position`, and skips what the `journal` shows to have been used since.
    pub(crate) fn new(script: Script, position: Position, journal: &[Step]) -> Arc<Self> {
        let playback = Self { script, position: Mutex::new(position) };
        playback.skip(journal);
        Arc::new(playback)
    }

    /// Moves past the entries that `steps` have used.
    pub(crate) fn skip<'a>(&self, steps: impl IntoIterator<Item = &'a Step>) {
        let mut position = self.position.lock();
        for step in steps {
            let ended = step.has_ended();
            match step.kind {
                StepKind::Model if ended && step.sends > 0 => {
                    *position.replies.entry(step.node_id.clone()).or_default() += 1;
                }
                StepKind::Question if ended && !step.reused => position.answers += 1,
                _ => {}
            }
        }
    }

    /// What a stored run keeps of it: the script as written, and the position in it.
    pub(crate) fn saved(&self) -> (Value, Position) {
        (self.script.0.source.clone(), self.position.lock().clone())
    }

    /// Has it take the place of whatever the script has entries for.
    pub(crate) fn substitutes(self: &Arc<Self>) -> Substitutes {
        Substitutes {
            model: self.script.has_replies().then(|| self.clone() as _),
            tools: self.script.has_tools().then(|| self.clone() as _),
            answers: self.script.has_answers().then(|| self.clone() as _),
        }
    }

    fn next_reply(&self, node: &str) -> Result<Turn, Failure> {
        let mut position = self.position.lock();
        let used = position.replies.entry(node.into()).or_default();
        let reply = self.script.0.replies.get(node).and_then(|replies| replies.get(*used));
        *used += 1;
        let (text, calls) = reply.cloned().ok_or_else(|| {
            Failure::fatal(format_args!("the script has no reply {used} under replies.{node}"))
        })?;
        Ok(Turn::assistant_with_actions(text, calls))
    }

    fn tool_result(&self, tool: &str) -> Result<ToolResult, Failure> {
        let result = self.script.0.tools.as_ref().and_then(|tools| tools.get(tool));
        let result =
            result.ok_or_else(|| Failure::fatal(format_args!("the script has no tools.{tool}")))?;
        let is_error = result["isError"] == true;
        Ok(match result["content"].as_array() {
            Some(content) => {
                let structured = result.get("structuredContent").cloned();
                ToolResult { content: content.clone(), structured, is_error }
            }
            None if is_error => {
                let text = as_text(result.get("text").unwrap_or(result));
                ToolResult { is_error, ..ToolResult::of(json!(text)) }
            }
            None => ToolResult::of(result.clone()),
        })
    }
}

impl Model for Playback {
    /// Just the request's text, so that a scripted call counts against budgets as a real one would.
    fn encode(&self, chat: &ChatRequest<'_>) -> Result<Bytes, Failure> {
        let texts = chat.system.into_iter().chain(chat.turns.iter().map(|turn| turn.content()));
        Ok(String::from_iter(texts).into())
    }

    fn send<'a>(
        &'a self,
        request: ModelRequest<'a>,
    ) -> LocalBoxFuture<'a, Result<Completion, Failure>> {
        Box::pin(async move {
            let turn = self.next_reply(request.node_id)?;
            let tokens = |bytes| Decoder::usage_before_reply(bytes).input_tokens;
            let usage = TokenUsage {
                input_tokens: tokens(request.body.len()),
                output_tokens: tokens(turn.content().len()),
                ..TokenUsage::default()
            };
            request.tokens_so_far.set(usage);
            for word in extract_actions(turn.content()).0.split_inclusive(' ') {
                (request.on_delta)(Delta::Text(word));
                tokio::task::yield_now().await;
            }
            let finish_reason =
                if turn.actions().is_empty() { "stop" } else { "tool_calls" }.into();
            Ok(Completion {
                turn: Arc::new(turn),
                usage,
                finish_reason,
                model: None,
                bill: Vec::new(),
            })
        })
    }

    /// A call to a tool that `tools` lacks is a mistake in the script, and not a model's.
    fn check_unknown_tool(&self, tool: &str) -> Result<(), Failure> {
        if self.script.has_tools() { self.tool_result(tool).map(drop) } else { Ok(()) }
    }
}

impl ToolSource for Playback {
    fn address(&self) -> Option<Address> {
        Some(Address { host: None, whole: "script".into() })
    }

    fn list(&self, _: Freshness, _: &Connections) -> LocalBoxFuture<'_, Result<Listing, Failure>> {
        let names = self.script.0.tools.iter().flat_map(|tools| tools.keys());
        let tools = names.map(|name| McpTool {
            name: name.clone(),
            description: String::new(),
            input_schema: json!({ "type": "object" }),
            read_only: None,
        });
        ready(Ok(Arc::new(tools.collect()))).boxed_local()
    }

    fn call<'a>(
        &'a self,
        request: ToolRequest<'a>,
    ) -> LocalBoxFuture<'a, Result<ToolResult, ToolError>> {
        ready(self.tool_result(request.tool).map_err(ToolError::NeverRan)).boxed_local()
    }

    /// A script has one list for all servers, with only the tools that its test needs.
    fn has_exact_list(&self) -> bool {
        false
    }
}

impl AnswerSource for Playback {
    fn answer(&self, question: InputRequest) -> Result<Answered, Failure> {
        let mut position = self.position.lock();
        let answer = self.script.0.answers.iter().flatten().nth(position.answers).cloned();
        position.answers += 1;
        let answer = answer.ok_or_else(|| {
            Failure::fatal(format_args!(
                "the script has no entry {} under answers",
                position.answers
            ))
        })?;
        let answered = question.answered(answer, "script:answers".into());
        answered.map_err(|error| Failure::fatal(format_args!("the script's answer: {error}")))
    }
}
