//! One attempt at a model call, as one step: guards, budget, rate limit, the wire, and listeners.

use std::cell::Cell;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use super::Model;
use crate::actors::account::Reservation;
use crate::actors::node::{Context, Effect, NEEDS_PRICES};
use crate::actors::script::Playback;
use crate::client::chat::{ChatEndpoint, ChatError};
use crate::failure::Failure;
use crate::llm::{
    Action, ActionFilter, ChatRequest, Completion, Decoder, Delta, Provider, TokenUsage, Turn,
    extract_actions,
};
use crate::policy::budget::{Prices, WorstCase};
use crate::policy::guards::{Refusal, check_answer, check_prompt};
use crate::report::StepKind;
use crate::secret::Secrets;
use crate::timestamp::millis;

/// A server that asks for a longer wait than this is not tried again.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(120);

pub(super) struct Attempt<'a> {
    pub model: &'a Model,
    pub cx: &'a Context,
    pub provider: Provider,
    pub request: ChatRequest<'a>,
    /// How many of the turns an earlier exchange has journaled.
    pub sent_before: usize,
    pub timeout: Duration,
    pub prices: Prices,
    pub first_began: Instant,
    pub exchange: u32,
    pub number: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Replied {
    #[serde(flatten)]
    pub completion: Completion,
    pub latency_ms: u64,
}

/// The request as the journal keeps it.
#[derive(Serialize)]
struct Asked<'a> {
    model: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    system: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<&'a str>,
    messages: &'a [Arc<Turn>],
}

/// Charges for a call however it ends, also when it is dropped half-way.
struct Meter<'a> {
    reservation: Reservation,
    effect: &'a Effect<'a>,
    prices: Prices,
    tokens: Cell<TokenUsage>,
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        self.reservation.spent = self.prices.call(self.tokens.get());
        self.effect.spent(self.reservation.spent);
    }
}

impl Attempt<'_> {
    pub(super) async fn take(&self) -> Result<Replied, Failure> {
        let ChatRequest { model, system, turns, tools, .. } = self.request;
        let asked = || {
            let first = self.sent_before == 0;
            let tools = tools.filter(|_| first).into_iter().flat_map(|set| set.tools());
            let messages = turns.get(self.sent_before..).unwrap_or_default();
            let tools = tools.map(|tool| tool.name.as_str()).collect();
            Asked { model, system: system.filter(|_| first), tools, messages }
        };
        let name = format_args!("model.{}.{}", self.exchange, self.number);
        self.cx.step(StepKind::Model, name, asked, async |effect| self.call(effect).await).await
    }

    async fn call(&self, effect: &Effect<'_>) -> Result<Replied, Failure> {
        let cx = self.cx;
        let settings = &self.cx.shared().settings;
        let ChatRequest { system, turns, .. } = self.request;
        check_prompt(settings, system, turns).map_err(Failure::refused)?;
        let denied = settings.llm.deny_output.as_ref();
        let completion = match cx.run.script.as_ref().filter(|script| script.has_replies()) {
            Some(script) => Box::pin(self.recite(script, effect, denied.is_none())).await?,
            None => self.send(effect, denied.is_none()).await?,
        };
        if let Some(denied) = denied {
            let shown = extract_actions(completion.turn.content()).0;
            check_answer(denied, &completion.turn, &shown).map_err(Failure::refused)?;
            cx.send_text(&shown);
        }
        if cx.run.journal.is_some() {
            check_storable(&completion.turn, &cx.shared().secrets)?;
        }
        Ok(Replied { completion, latency_ms: millis(self.first_began.elapsed()) })
    }

    /// With `live` off, listeners get nothing, since the answer has yet to pass a guard.
    async fn send(&self, effect: &Effect<'_>, live: bool) -> Result<Completion, Failure> {
        let cx = self.cx;
        let shared = self.cx.shared();
        let endpoint = self.model.endpoint(self.provider, cx)?;
        let request = ChatRequest { stream: cx.is_streamed(), ..self.request };
        let body = endpoint.encode(&request);
        let limit = shared.settings.limits.payload_bytes;
        if body.len() > limit {
            return Err(Failure::invalid(Refusal::PayloadSize(limit)));
        }
        let reservation = self.reserve(effect, body.len()).await?;
        let waited = self.wait_for_rate_limit().await?;
        let meter = self.begin(effect, reservation, body.len()).await?;
        let live = live && cx.run.listeners.is_some();
        let sending = pin!(self.relay(&endpoint, &request, body, &meter, live));
        let sent = timeout(self.timeout - waited, sending).await.map_err(|_| {
            Failure::transient(format_args!(
                "timed out after {} s (timeout)",
                self.timeout.as_secs_f64()
            ))
        })?;
        sent.inspect(|completion| meter.tokens.set(completion.usage)).map_err(failure_of)
    }

    async fn relay(
        &self,
        endpoint: &ChatEndpoint,
        request: &ChatRequest<'_>,
        body: Bytes,
        meter: &Meter<'_>,
        live: bool,
    ) -> Result<Completion, ChatError> {
        let cx = self.cx;
        let mut filter = ActionFilter::default();
        let mut shown = String::new();
        let on_delta = |delta: Delta<'_>| match delta {
            _ if !live => {}
            Delta::Reasoning(_) => cx.send_delta(delta),
            Delta::Text(text) => {
                filter.push(text, &mut shown);
                cx.send_text(&shown);
                shown.clear();
            }
        };
        let http = &cx.services.http;
        let limit = cx.shared().settings.limits.payload_bytes;
        let completion = endpoint.send(http, request, body, limit, &meter.tokens, on_delta).await?;
        filter.finish(&mut shown);
        cx.send_text(&shown);
        Ok(completion)
    }

    /// A scripted reply counts against budgets as a real one of its size would.
    async fn recite(
        &self,
        script: &Playback,
        effect: &Effect<'_>,
        live: bool,
    ) -> Result<Completion, Failure> {
        let ChatRequest { system, turns, .. } = self.request;
        let bytes = system.into_iter().chain(turns.iter().map(|t| t.content())).map(str::len).sum();
        let meter = self.begin(effect, self.reserve(effect, bytes).await?, bytes).await?;
        let turn = script.next_reply(self.cx.node_id())?;
        let tokens = |bytes| Decoder::usage_before_reply(bytes).input_tokens;
        let usage =
            TokenUsage { input_tokens: tokens(bytes), output_tokens: tokens(turn.content().len()) };
        meter.tokens.set(usage);
        for word in extract_actions(turn.content()).0.split_inclusive(' ').filter(|_| live) {
            self.cx.send_text(word);
            tokio::task::yield_now().await;
        }
        let finish_reason = if turn.actions().is_empty() { "stop" } else { "tool_calls" }.into();
        Ok(Completion { turn: Arc::new(turn), usage, finish_reason, model: None })
    }

    async fn reserve(&self, effect: &Effect<'_>, bytes: usize) -> Result<Reservation, Failure> {
        let worst = WorstCase::of_model_call(bytes, self.request.most_output_tokens(), self.prices);
        let budget = self.cx.run.budget(self.model.budget.as_ref())?;
        // The loader cannot see into a budget that is one placeholder.
        if self.model.prices.is_none() && budget.iter().any(|it| self.cx.run.limits_cost(it)) {
            return Err(Failure::invalid(NEEDS_PRICES));
        }
        effect.reserve(budget, worst).await
    }

    async fn begin<'e>(
        &self,
        effect: &'e Effect<'e>,
        mut reservation: Reservation,
        bytes: usize,
    ) -> Result<Meter<'e>, Failure> {
        let estimate = self.prices.call(Decoder::usage_before_reply(bytes));
        reservation.charge(estimate.cost);
        effect.begin(estimate).await?;
        Ok(Meter { reservation, effect, prices: self.prices, tokens: Cell::default() })
    }

    /// Gives the time that it took, which counts against the attempt.
    async fn wait_for_rate_limit(&self) -> Result<Duration, Failure> {
        let shared = self.cx.shared();
        let provider = self.provider.family();
        let Some(&per_minute) = shared.settings.llm.rate_limits.get(provider) else {
            return Ok(Duration::ZERO);
        };
        let now = Instant::now().into_std();
        let booked = shared.paces.lock().entry(provider).or_default().book(
            now,
            per_minute,
            self.timeout / 2,
        );
        let wait = booked.map_err(|wait| Failure::refused(Refusal::Rate { provider, wait }))?;
        Box::pin(sleep(wait)).await;
        Ok(wait)
    }
}

/// The journal masks secrets, and a tool must not be called with a mask in place of an argument.
fn check_storable(turn: &Turn, secrets: &Secrets) -> Result<(), Failure> {
    let has_a_secret =
        |call: &&Action| !secrets.found_in_json(&call.arguments.to_string()).is_empty();
    turn.actions().iter().find(has_a_secret).map_or(Ok(()), |Action { tool, .. }| {
        Err(Failure::refused(format_args!(
            "its call to '{tool}' holds a secret, which cannot be stored"
        )))
    })
}

fn failure_of(error: ChatError) -> Failure {
    match error.retry_after() {
        _ if !error.is_transient() => Failure::new(error),
        Some(wait) if wait > LONGEST_RETRY_AFTER => Failure::new(format_args!(
            "{error} (the server asks for a wait of {} s)",
            wait.as_secs()
        )),
        wait => Failure::transient(error).with_retry_after(wait),
    }
}
