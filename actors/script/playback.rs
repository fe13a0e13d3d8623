//! Playing a script: as a model, as a source of tools, and as the people who answer.

use std::num::NonZeroUsize;
use std::sync::{Arc, Once};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, ready};
use lru::LruCache;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::entries::{Reply, ToolCase, ToolOutcome};
use super::{Position, Script};
use crate::actors::effects::{
    Address, AnswerSource, Connections, Fixtures, Freshness, Listing, Model, ModelRequest,
    Substitutes, ToolError, ToolRequest, ToolSource,
};
use crate::expr::as_text;
use crate::failure::Failure;
use crate::llm::{ChatRequest, Completion, Decoder, Delta, TokenUsage, Turn, extract_actions};
use crate::mcp::{McpTool, ToolResult};
use crate::policy::input::{Answered, InputRequest};
use crate::report::{Step, StepKind};
use crate::store::json;
use crate::wording::excerpt;

const CONVERSATIONS_KEPT: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();

const NO_SCHEMAS: &str = "a real model is offered the script's tools by their names alone: add \
    `schemas`, or use a test from `callboard replay RUN --save FILE`";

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
        let answers = self.script.0.answers.as_deref().unwrap_or_default();
        let mut position = self.position.lock();
        for step in steps.into_iter().filter(|step| step.has_ended()) {
            let name = Some(step.message()).filter(|message| self.has_entries_for(message));
            let name = name.unwrap_or(&step.node_id);
            let request = || json::parse::<Value>(step.request.get()).unwrap_or_default();
            match step.kind {
                StepKind::Question if !step.reused => {
                    _ = position.next_answer(answers, &as_text(&request()["prompt"]));
                }
                _ if step.sends == 0 => {}
                StepKind::Model => _ = position.next_reply(name),
                StepKind::Custom => _ = position.next_step(name, step.label()),
                StepKind::Tool => {
                    let request = request();
                    let tool = as_text(&request["tool"]);
                    let cases = self.cases_of(&tool).unwrap_or_default();
                    position.next_case(&tool, cases, &request["arguments"]);
                }
                _ => {}
            }
        }
    }

    /// The answers that have not been used, each with its number and as it is written.
    pub(crate) fn unused_answers(&self) -> Vec<(usize, &Value)> {
        let entries = &self.script.0;
        let answers = entries.answers.as_deref().unwrap_or_default();
        let unused = self.position.lock().unused_answers(answers);
        unused.into_iter().map(|index| (index + 1, &entries.source["answers"][index])).collect()
    }

    pub(crate) fn unused_replies(&self) -> usize {
        let position = self.position.lock();
        let lists = self.script.0.replies.iter().flatten();
        lists.map(|(name, list)| list.len().saturating_sub(position.replies_used(name))).sum()
    }

    /// What a stored run keeps of it: the script as written, and the position in it.
    pub(crate) fn saved(&self) -> (Value, Position) {
        (self.script.0.source.clone(), self.position.lock().clone())
    }

    /// Has it take the place of whatever the script has entries for.
    pub(crate) fn substitutes(self: &Arc<Self>) -> Substitutes {
        Substitutes {
            model: self.script.has_replies().then(|| self.clone() as _),
            real_models: self.script.real_models().into(),
            tools: self.script.has_tools().then(|| self.clone() as _),
            answers: self.script.has_answers().then(|| self.clone() as _),
            fixtures: Some(self.clone()),
            has_own_conversations: self.script.has_tools()
                && !self.position.lock().uses_live_conversations,
        }
    }

    fn next_reply(&self, name: &str) -> Result<Reply, Failure> {
        let index = self.position.lock().next_reply(name);
        let replies = self.script.0.replies.as_ref().and_then(|replies| replies.get(name));
        replies.and_then(|replies| replies.get(index)).cloned().unwrap_or_else(|| {
            Err(missing(format_args!("reply {} under replies.{name}", index + 1)))
        })
    }

    fn cases_of(&self, tool: &str) -> Result<&[ToolCase], Failure> {
        let found = self.script.0.tools.iter().flatten().find(|(name, _)| name == tool);
        found.map(|(_, cases)| &cases[..]).ok_or_else(|| missing(format_args!("tools.{tool}")))
    }

    fn next_result(&self, tool: &str, arguments: &Value) -> Result<ToolResult, ToolError> {
        let cases = self.cases_of(tool).map_err(ToolError::NeverRan)?;
        let case = self.position.lock().next_case(tool, cases, arguments);
        match case.map(|case| case.outcome.clone()) {
            Some(ToolOutcome::Result(result)) => Ok(result),
            Some(ToolOutcome::Raised(why)) => Err(ToolError::Raised(why)),
            Some(ToolOutcome::Lost(why)) => Err(ToolError::Unknown(why)),
            Some(ToolOutcome::Unsent(failure)) => Err(ToolError::NeverRan(failure)),
            None => {
                let arguments = excerpt(&arguments.to_string());
                let lack = missing(format_args!("result under tools.{tool} for {arguments}"));
                Err(ToolError::NeverRan(lack))
            }
        }
    }
}

fn missing(entry: std::fmt::Arguments<'_>) -> Failure {
    Failure::fatal(format_args!("the script has no {entry}"))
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
            let Reply { text, calls, usage, finish_reason } = self.next_reply(request.node_id)?;
            let turn = Turn::assistant_with_actions(text, calls);
            let tokens = |bytes| Decoder::usage_before_reply(bytes).input_tokens;
            let usage = usage.unwrap_or_else(|| TokenUsage {
                input_tokens: tokens(request.body.len()),
                output_tokens: tokens(turn.content().len()),
                ..TokenUsage::default()
            });
            request.tokens_so_far.set(usage);
            for word in extract_actions(turn.content()).0.split_inclusive(' ') {
                (request.on_delta)(Delta::Text(word));
                tokio::task::yield_now().await;
            }
            let usual_reason = if turn.actions().is_empty() { "stop" } else { "tool_calls" };
            let finish_reason = finish_reason.unwrap_or_else(|| usual_reason.into());
            Ok(Completion {
                turn: Arc::new(turn),
                usage,
                finish_reason,
                model: None,
                bill: Vec::new(),
            })
        })
    }

    /// A call to a tool that `tools` lacks is a mistake in the script, and not a model's. With
    /// `schemas`, the script has said which tools there are.
    fn check_unknown_tool(&self, tool: &str) -> Result<(), Failure> {
        let lists_by_results = self.script.has_tools() && self.script.0.schemas.is_empty();
        if lists_by_results { self.cases_of(tool).map(drop) } else { Ok(()) }
    }
}

impl ToolSource for Playback {
    fn address(&self) -> Option<Address> {
        Some(Address { host: None, whole: "script".into() })
    }

    /// The tools that have a result and no schema, for the servers that have no list of their own.
    fn list(&self, _: Freshness, _: &Connections) -> LocalBoxFuture<'_, Result<Listing, Failure>> {
        let entries = &self.script.0;
        let listed = || entries.schemas.values().flat_map(|listing| listing.iter());
        let names = entries.tools.iter().flatten().map(|(name, _)| name);
        let names = names.filter(|name| listed().all(|tool| tool.name != **name));
        let tools = names.map(|name| McpTool {
            name: name.clone(),
            description: String::new(),
            input_schema: json!({ "type": "object" }),
            read_only: None,
        });
        let tools = Vec::from_iter(tools);
        if (!self.script.has_replies() || !entries.real_models.is_empty()) && !tools.is_empty() {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| log::warn!("{NO_SCHEMAS}"));
        }
        ready(Ok(Arc::new(tools))).boxed_local()
    }

    fn call<'a>(
        &'a self,
        request: ToolRequest<'a>,
    ) -> LocalBoxFuture<'a, Result<ToolResult, ToolError>> {
        ready(self.next_result(request.tool, request.arguments)).boxed_local()
    }

    /// A script has one list for all servers, with only the tools that its test needs.
    fn has_exact_list(&self) -> bool {
        false
    }
}

impl AnswerSource for Playback {
    fn answer(&self, question: InputRequest) -> Result<Option<Answered>, Failure> {
        let answers = self.script.0.answers.as_deref().unwrap_or_default();
        let next = self.position.lock().next_answer(answers, &question.prompt);
        let scripted = next.map_err(|number| {
            let prompt = excerpt(&question.prompt);
            missing(format_args!("entry {number} under answers, for \"{prompt}\""))
        })?;
        let responder = scripted.responder.as_deref().unwrap_or("script:answers");
        let answered = scripted.answer.clone().map(|it| question.answered(it, responder.into()));
        answered
            .transpose()
            .map_err(|why| Failure::fatal(format_args!("the script's answer: {why}")))
    }
}

impl Fixtures for Playback {
    fn has_entries_for(&self, message: &str) -> bool {
        let entries = &self.script.0;
        entries.replies.as_ref().is_some_and(|replies| replies.contains_key(message))
            || entries.steps.as_ref().is_some_and(|steps| steps.contains_key(message))
    }

    fn listing(&self, node: &str, server: &str) -> Option<Listing> {
        let schemas = &self.script.0.schemas;
        schemas.get(&format!("{node}/{server}")).or_else(|| schemas.get(server)).cloned()
    }

    fn history(&self, session: &str) -> Option<&[Arc<Turn>]> {
        self.script.0.history.get(session).map(Vec::as_slice)
    }

    fn next_step(&self, name: &str, label: &str) -> Option<Result<Value, Failure>> {
        let steps = self.script.0.steps.as_ref()?.get(name).into_iter().flatten();
        let index = self.position.lock().next_step(name, label);
        let next = steps.filter(|step| step.name == label).nth(index);
        let lack =
            || missing(format_args!("step '{label}' number {} under steps.{name}", index + 1));
        Some(next.map_or_else(|| Err(lack()), |step| step.outcome.clone()))
    }
}
