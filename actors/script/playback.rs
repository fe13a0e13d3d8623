//! How far runs and conversations have got in a script.

use std::collections::HashMap;
use std::num::NonZeroUsize;

use lru::LruCache;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Script;
use crate::expr::as_text;
use crate::failure::Failure;
use crate::llm::Turn;
use crate::mcp::ToolResult;
use crate::policy::input::Answer;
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

    pub(crate) fn position(&self, input: &Value) -> Position {
        let known =
            conversation_of(input).and_then(|id| self.conversations.lock().get(&id).cloned());
        known.unwrap_or_default()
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
    pub(crate) fn new(script: Script, mut position: Position, journal: &[Step]) -> Self {
        for step in journal {
            let ended = step.has_ended();
            match step.kind {
                StepKind::Model if ended && step.sends > 0 => {
                    *position.replies.entry(step.node_id.clone()).or_default() += 1;
                }
                StepKind::Question if ended => position.answers += 1,
                _ => {}
            }
        }
        Self { script, position: Mutex::new(position) }
    }

    pub(crate) fn has_replies(&self) -> bool {
        self.script.has_replies()
    }

    pub(crate) fn next_reply(&self, node: &str) -> Result<Turn, Failure> {
        let mut position = self.position.lock();
        let used = position.replies.entry(node.into()).or_default();
        let reply = self.script.0.replies.get(node).and_then(|replies| replies.get(*used));
        *used += 1;
        let (text, calls) = reply.cloned().ok_or_else(|| {
            Failure::fatal(format_args!("the script has no reply {used} under replies.{node}"))
        })?;
        Ok(Turn::assistant_with_actions(text, calls))
    }

    /// `None` when real people answer.
    pub(crate) fn next_answer(&self) -> Option<Result<Answer, Failure>> {
        let answers = self.script.0.answers.as_ref()?;
        let mut position = self.position.lock();
        let answer = answers.get(position.answers).cloned();
        position.answers += 1;
        let missing = format!("the script has no entry {} under answers", position.answers);
        Some(answer.ok_or_else(|| Failure::fatal(missing)))
    }

    pub(crate) fn has_tools(&self) -> bool {
        self.tool_names().is_some()
    }

    /// `None` when the real servers are called.
    pub(crate) fn tool_names(&self) -> Option<impl Iterator<Item = &str>> {
        Some(self.script.0.tools.as_ref()?.keys().map(String::as_str))
    }

    /// A scripted reply that calls a tool which `tools` lacks is a mistake in the script, and not
    /// a model's to hear about.
    pub(crate) fn check_called(&self, tool: &str) -> Result<(), Failure> {
        self.tool_result(tool).filter(|_| self.has_replies()).transpose().map(drop)
    }

    /// `None` when the real servers are called.
    pub(crate) fn tool_result(&self, tool: &str) -> Option<Result<ToolResult, Failure>> {
        let Some(result) = self.script.0.tools.as_ref()?.get(tool) else {
            return Some(Err(Failure::fatal(format_args!("the script has no tools.{tool}"))));
        };
        let is_error = result["isError"] == true;
        Some(Ok(match (result, result["content"].as_array()) {
            (_, Some(content)) => {
                let structured = result.get("structuredContent").cloned();
                ToolResult { content: content.clone(), structured, is_error }
            }
            _ if is_error => {
                let text = as_text(result.get("text").unwrap_or(result));
                ToolResult { is_error, ..ToolResult::of(json!(text)) }
            }
            _ => ToolResult::of(result.clone()),
        }))
    }
}
