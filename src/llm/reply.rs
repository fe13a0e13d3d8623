//! A model's reply in a form common to all providers, both while it arrives and once it is
//! complete.

use std::ops::Add;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::calls::CallAssembler;
use super::names::ToolAliases;
use super::reasoning::Reasoning;
use super::{ReplyError, Turn};
use crate::usage::is_zero;

pub(super) const STOP: &str = "stop";
pub(super) const LENGTH: &str = "length";
pub(super) const TOOL_CALLS: &str = "tool_calls";
pub(super) const CONTENT_FILTER: &str = "content_filter";
const BYTES_PER_TOKEN: usize = 4;

/// The tokens that a model call used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenUsage {
    /// The prompt's tokens, cached ones included.
    pub input_tokens: u64,
    /// The reply's tokens, reasoning included.
    pub output_tokens: u64,
    /// Those of the input tokens that were read from the provider's cache.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cache_read_tokens: u64,
    /// Those of the input tokens that were written to it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cache_write_tokens: u64,
}

impl Add for TokenUsage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
            cache_read_tokens: self.cache_read_tokens.saturating_add(other.cache_read_tokens),
            cache_write_tokens: self.cache_write_tokens.saturating_add(other.cache_write_tokens),
        }
    }
}

/// A part of a call that is priced by itself, such as one of Anthropic's `iterations`.
#[derive(Clone, Debug)]
pub(crate) struct BillItem {
    /// Set where the server may have consulted another model.
    pub(crate) model: Option<String>,
    pub(crate) tokens: TokenUsage,
    /// How many of its cache writes are kept for an hour, if the provider says.
    pub(crate) long_writes: Option<u64>,
}

/// More of a reply that is still arriving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Delta<'a> {
    Text(&'a str),
    Reasoning(&'a str),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Completion {
    /// The assistant's turn: its raw text, its native calls and its opaque reasoning.
    pub(crate) turn: Arc<Turn>,
    /// Estimated where the provider reported none, and so never zero.
    pub(crate) usage: TokenUsage,
    /// `stop`, `length`, `tool_calls`, `content_filter`, or else the provider's own word.
    pub(crate) finish_reason: String,
    pub(crate) model: Option<String>,
    /// The parts of `usage`, or nothing if its totals are enough to price it.
    #[serde(skip)]
    pub(crate) bill: Vec<BillItem>,
}

/// The reply so far. Each wire format fills it in, and the checks that they share are here.
#[derive(Default)]
pub(super) struct PartialReply {
    pub(super) text: String,
    /// The readable part of the reasoning.
    pub(super) reasoning_text: String,
    pub(super) refusal: String,
    pub(super) calls: CallAssembler,
    /// Whether the format's end signal has come.
    pub(super) ended: bool,
    pub(super) bill: Vec<BillItem>,
    finish_reason: Option<String>,
    /// Whether it was the window, and not the limit on the reply, that cut it short.
    filled_window: bool,
    model: Option<String>,
    reported: TokenUsage,
}

fn count(tokens: Option<f64>) -> Option<u64> {
    tokens.map(|n| n as u64).filter(|&n| n > 0)
}

impl PartialReply {
    /// Records token counts. Providers send running totals, so the latest wins. Zero means "not
    /// known yet", and is ignored.
    pub(super) fn report_usage(&mut self, input: Option<f64>, output: Option<f64>) {
        self.reported.input_tokens = count(input).unwrap_or(self.reported.input_tokens);
        self.reported.output_tokens = count(output).unwrap_or(self.reported.output_tokens);
    }

    /// Records how many of the input tokens were read from the cache, and written to it.
    pub(super) fn report_cached(&mut self, read: Option<f64>, written: Option<f64>) {
        let TokenUsage { cache_read_tokens, cache_write_tokens, .. } = &mut self.reported;
        *cache_read_tokens = count(read).unwrap_or(*cache_read_tokens);
        *cache_write_tokens = count(written).unwrap_or(*cache_write_tokens);
    }

    pub(super) fn written_bytes(&self) -> usize {
        let arguments: usize = self.calls.iter().map(|call| call.arguments.len()).sum();
        self.text.len() + self.reasoning_text.len() + self.refusal.len() + arguments
    }

    pub(super) fn report_model(&mut self, model: &str) {
        if self.model.is_none() && !model.is_empty() {
            self.model = Some(model.into());
        }
    }

    /// Records why the model stopped, translating the provider's term. An empty reason is ignored.
    pub(super) fn report_finish(&mut self, reason: &str) -> Result<(), ReplyError> {
        // Gemini adds a detail after a colon.
        let (word, detail) = reason.split_once(':').unwrap_or((reason, reason));
        let reason = match word {
            "" => return Ok(()),
            _ if detail.trim().eq_ignore_ascii_case("malformed_function_call") => {
                return Err(ReplyError::Mistake("the provider discarded a malformed call".into()));
            }
            "error"
            | "network_error"
            | "insufficient_system_resource"
            | "abort"
            | "schema_enforcement_failed" => return Err(ReplyError::Voided(reason.into())),
            "end_turn" | "stop_sequence" | "eos_token" | "eos" => STOP,
            "tool_use" | "function_call" => TOOL_CALLS,
            "max_tokens" | "max_output_tokens" => LENGTH,
            "model_context_window_exceeded" | "model_length" => {
                self.filled_window = true;
                LENGTH
            }
            "refusal" | "sensitive" | CONTENT_FILTER => CONTENT_FILTER,
            _ => reason,
        };
        // A later chunk's routine `stop` must not hide that the reply was cut.
        if !self.was_cut() {
            self.finish_reason = Some(reason.into());
        }
        Ok(())
    }

    pub(super) fn has_finish_reason(&self) -> bool {
        self.finish_reason.is_some()
    }

    pub(super) fn finish_reason(&self) -> Option<&str> {
        self.finish_reason.as_deref()
    }

    /// Whether a limit or a filter stopped the model.
    pub(super) fn was_cut(&self) -> bool {
        matches!(self.finish_reason.as_deref(), Some(LENGTH | CONTENT_FILTER))
    }

    /// What was reported, with estimates for the rest.
    pub(super) fn usage(&self, request_bytes: usize) -> TokenUsage {
        let estimate = |bytes: usize| bytes.div_ceil(BYTES_PER_TOKEN).max(1) as u64;
        let output = || estimate(self.written_bytes());
        let reported = self.bill.iter().map(|item| item.tokens).reduce(Add::add);
        let reported = reported.unwrap_or(self.reported);
        let TokenUsage { input_tokens, output_tokens, .. } = reported;
        let cache_read_tokens = reported.cache_read_tokens.min(input_tokens);
        let is_final = output_tokens > 0 && (self.ended || self.has_finish_reason());
        TokenUsage {
            input_tokens: if input_tokens > 0 { input_tokens } else { estimate(request_bytes) },
            output_tokens: if is_final { output_tokens } else { output_tokens.max(output()) },
            cache_read_tokens,
            cache_write_tokens: reported.cache_write_tokens.min(input_tokens - cache_read_tokens),
        }
    }

    /// Checks the reply once its body has ended, and turns it into a completion.
    pub(super) fn complete(
        self,
        usage: TokenUsage,
        names: Option<&ToolAliases>,
        reasoning: Option<Reasoning>,
    ) -> Result<Completion, ReplyError> {
        let was_cut = self.was_cut();
        let reason = self.finish_reason.unwrap_or_else(|| STOP.into());
        if !self.ended {
            return Err(ReplyError::Incomplete);
        }
        if !self.refusal.is_empty() {
            return Err(ReplyError::Refused(self.refusal));
        }
        let is_blank = self.text.trim().is_empty();
        if self.filled_window && (is_blank || !self.calls.is_empty()) {
            return Err(ReplyError::WindowFull);
        }
        // A call that was cut can look whole, or look like a call without arguments.
        if was_cut && !self.calls.is_empty() {
            return Err(ReplyError::cut_call(&reason));
        }
        if reason == CONTENT_FILTER && is_blank {
            return Err(ReplyError::Refused("a content filter withheld the answer".into()));
        }
        // Servers report `stop` with calls and `tool_calls` without, so go by the calls themselves.
        let finish_reason = match (self.calls.is_empty(), reason.as_str()) {
            (false, _) => TOOL_CALLS.into(),
            (true, TOOL_CALLS) => STOP.into(),
            (true, _) => reason,
        };
        // Reasoning that was cut may lack its signature, and would then be refused.
        let turn = Turn::assistant_with_actions(self.text, self.calls.into_actions(names)?)
            .with_reasoning(reasoning.filter(|_| !was_cut));
        Ok(Completion {
            turn: Arc::new(turn),
            usage,
            finish_reason,
            model: self.model,
            bill: self.bill,
        })
    }
}
