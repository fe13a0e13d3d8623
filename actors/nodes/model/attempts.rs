//! The attempts at one request: retries, corrections, and the models of `fallback`.
//!
//! Each attempt is a step, and what follows it depends only on its journaled failure. So a resumed
//! run goes the same way.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::choice::{ChosenModel, ModelChoice};
use super::http::HttpModel;
use super::{ModelOptions, Reuse};
use crate::actors::effects::{Model, ModelCall, ModelResponse};
use crate::actors::host::{Context, backoff};
use crate::failure::{Failure, FailureKind, ModelFault};
use crate::llm::{
    Caching, ChatRequest, Provider, ToolSet, Turn, suits_anthropic, system_with_schema,
};
use crate::policy::pace::LONGEST_STORM;

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// The longest that a call waits for a busy server, if no other model is left.
const PATIENCE: Duration = Duration::from_secs(120);
const PATIENCE_WITH_A_FALLBACK: Duration = Duration::from_secs(10);
/// How often a model is told of a call that cannot be made, for one request.
const MOST_CORRECTIONS: u32 = 2;
/// How often one request is put another way for its server.
const MOST_QUIRKS: u32 = 4;
/// A batch's row that is refused this often is at fault itself, or its storm would have been given up.
const MOST_REFUSALS: u32 = 300;

/// What to ask, whichever model gets it.
#[derive(Clone, Copy)]
pub(super) struct Request<'r> {
    pub system: Option<&'r str>,
    pub turns: &'r [Arc<Turn>],
    pub tools: Option<&'r ToolSet>,
    pub schema: Option<&'r Value>,
    pub reuse: Reuse,
    /// See [`Caching::settled`].
    pub settled: [usize; 2],
    /// The turns that no earlier request has journaled. `None` for one that is no part of the
    /// conversation, and that no listener hears.
    pub new_turns: Option<&'r [Arc<Turn>]>,
    pub is_first: bool,
}

/// A node's models, as one message has found them.
pub(super) struct Models<'a> {
    options: &'a ModelOptions,
    cx: &'a Context,
    /// The one that was asked last, or else the node's own.
    pub latest: ChosenModel<'a>,
    /// The places of those that have not answered since they were passed over, and why they were.
    passed_over: BTreeMap<usize, ModelFault>,
}

/// How hard a model is tried.
#[derive(Clone, Copy, PartialEq)]
enum Standing {
    HasAFallback,
    /// It has a fallback, and was passed over for the last request, so it gets no retries.
    FailedBefore,
    Last,
}

/// How far one request has got.
struct Progress {
    began: Instant,
    attempt: u32,
}

/// The attempts that one model has left, for each kind of failure.
struct AttemptsLeft {
    retries: u32,
    refusals: u32,
    corrections: u32,
    quirks: u32,
}

impl<'a> Models<'a> {
    pub(super) fn new(options: &'a ModelOptions, cx: &'a Context) -> Result<Self, Failure> {
        Ok(Self { options, cx, latest: options.own.fill_in(cx)?, passed_over: BTreeMap::new() })
    }

    /// Asks the models in order. The attempts are the steps `{step}.1`, `{step}.2` and so on.
    pub(super) async fn ask(
        &mut self,
        step: impl fmt::Display,
        request: &Request<'_>,
    ) -> Result<ModelResponse, Failure> {
        let Self { options, cx, .. } = *self;
        let mut progress = Progress { began: Instant::now(), attempt: 1 };
        let mut notes = Vec::new();
        let mut next = &options.own;
        for (place, fallback) in options.fallbacks.iter().enumerate() {
            let choice = std::mem::replace(&mut next, fallback);
            let standing = match self.passed_over.get(&place) {
                // It would hold up each later round as long again.
                Some(ModelFault::Late) => continue,
                Some(_) => Standing::FailedBefore,
                None => Standing::HasAFallback,
            };
            self.passed_over.remove(&place);
            let failure = match self.ask_one(choice, standing, &step, request, &mut progress).await
            {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            let Some(fault) = failure.model_fault().filter(|it| another_model_may_help(*it)) else {
                return Err(notes.iter().fold(failure, Failure::with_note));
            };
            self.passed_over.insert(place, fault);
            notes.push(format!("after {} failed: {failure}", self.latest.name));
            progress.attempt += 1;
            cx.wait_to_retry(Duration::ZERO, progress.attempt, &failure).await;
        }
        let outcome = self.ask_one(next, Standing::Last, &step, request, &mut progress).await;
        outcome.map_err(|failure| notes.iter().fold(failure, Failure::with_note))
    }

    async fn ask_one(
        &mut self,
        choice: &'a ModelChoice,
        standing: Standing,
        step: &impl fmt::Display,
        request: &Request<'_>,
        progress: &mut Progress,
    ) -> Result<ModelResponse, Failure> {
        let cx = self.cx;
        if !std::ptr::eq(self.latest.options, choice) {
            self.latest = choice.fill_in(cx)?;
        }
        let model = &self.latest;
        let retries = if standing == Standing::FailedBefore { 0 } else { model.retries };
        let has_a_fallback = standing != Standing::Last;
        let waits_for_storms = cx.is_in_a_batch() && !has_a_fallback && retries > 0;
        let patience = match (has_a_fallback, waits_for_storms) {
            (true, _) => PATIENCE_WITH_A_FALLBACK,
            (_, true) => LONGEST_STORM,
            _ => PATIENCE,
        };
        let mut left = AttemptsLeft {
            retries,
            refusals: if waits_for_storms { MOST_REFUSALS } else { 0 },
            corrections: MOST_CORRECTIONS,
            quirks: MOST_QUIRKS,
        };
        let http = HttpModel::new(model, patience, cx);
        let custom = (model.provider == Provider::Custom).then(|| cx.custom_model(&model.name));
        let answerer = custom.flatten().map_or(&http as &dyn Model, |custom| custom);
        let mut schema = request.schema;
        let in_prompt = schema.take_if(|schema| !self.can_enforce(schema, request.tools.is_some()));
        let system = in_prompt.map(|schema| system_with_schema(request.system, schema));
        let mut corrected_turns: Option<Vec<_>> = None;
        loop {
            let call = ModelCall {
                model: answerer,
                chat: ChatRequest {
                    model: &model.name,
                    system: system.as_deref().or(request.system),
                    turns: corrected_turns.as_deref().unwrap_or(request.turns),
                    tools: request.tools,
                    temperature: model.temperature,
                    max_tokens: model.reply_limit(cx),
                    output_schema: schema,
                    extra_body: model.extra_body.as_deref(),
                    caching: Caching {
                        settled: request.settled,
                        ..model.options.caching(request.reuse, cx)?
                    },
                    ..ChatRequest::default()
                },
                new_turns: request.new_turns.unwrap_or_default(),
                is_first: request.is_first,
                is_heard: request.new_turns.is_some(),
                timeout: model.timeout,
                patience,
                budget: cx.budget(self.options.budget.as_ref())?,
                prices: model.prices.as_ref(),
                first_attempt_at: progress.began,
            };
            let attempt = progress.attempt;
            let failure = match cx.call_model(format_args!("{step}.{attempt}"), &call).await {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            let retries_before = left.retries;
            let is_transient = failure.kind() == FailureKind::Transient;
            let wait = match failure.model_fault() {
                Some(ModelFault::Mistake) if use_one(&mut left.corrections) => {
                    corrected_turns = Some(with_correction(request.turns, &failure));
                    Duration::ZERO
                }
                Some(ModelFault::Quirk) if use_one(&mut left.quirks) => Duration::ZERO,
                // The server's pace spaces these attempts, so their own wait need not grow.
                Some(ModelFault::Busy) if use_one(&mut left.refusals) => FIRST_BACKOFF,
                // Only the journal of an earlier release has a transient failure with no fault.
                None if attempt > model.retries_without_default(cx) => return Err(failure),
                _ if is_transient && use_one(&mut left.retries) => {
                    backoff(FIRST_BACKOFF, LONGEST_BACKOFF, retries - left.retries)
                }
                _ => return Err(failure),
            };
            // The node's time limit allows only for its retries.
            if left.retries == retries_before {
                cx.heartbeat();
            }
            progress.attempt += 1;
            let wait = failure.retry_after().unwrap_or(wait);
            cx.wait_to_retry(wait, progress.attempt, &failure).await;
        }
    }

    fn can_enforce(&self, schema: &Value, with_tools: bool) -> bool {
        match self.latest.provider {
            Provider::Anthropic => suits_anthropic(schema),
            _ => !(with_tools && self.latest.schema_excludes_tools()),
        }
    }
}

fn another_model_may_help(fault: ModelFault) -> bool {
    !matches!(fault, ModelFault::Mistake | ModelFault::Quirk)
}

fn use_one(left: &mut u32) -> bool {
    left.checked_sub(1).inspect(|rest| *left = *rest).is_some()
}

/// The turns, and what was wrong with the reply to them. That does not enter the conversation.
fn with_correction(turns: &[Arc<Turn>], mistake: &Failure) -> Vec<Arc<Turn>> {
    let correction = format!(
        "Your last reply was discarded, and none of its tool calls was made: {}.\n\
         Reply again. Call tools only as tool calls, with a valid JSON object as the arguments.",
        mistake.cause()
    );
    let added = [Turn::assistant(String::new()), Turn::user(correction)];
    turns.iter().cloned().chain(added.map(Arc::new)).collect()
}
