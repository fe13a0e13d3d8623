//! One attempt at a model call.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::meter::{CallCost, Meter};
use super::services::{Allowance, Outlay, RateLimiter, SharedPace, Writer};
use super::step::{OpenStep, Reserved};
use super::{Effects, Model, ModelRequest, ReplayedRun};
use crate::failure::{Failure, ModelFault};
use crate::llm::{
    Action, ActionFilter, ChatRequest, Completion, Delta, Outlines, Turn, extract_actions,
};
use crate::policy::budget::{Budget, WorstCase};
use crate::policy::guards::{check_answer, check_prompt};
use crate::policy::prices::{Prices, Tariff, needs_prices};
use crate::report::StepKind;
use crate::secret::Secrets;
use crate::timestamp::{Timestamp, millis};
use crate::usage::Usage;

/// How long a call whose turn has come holds up the others while it asks for room in its budget.
const LONGEST_BUDGET_CHECK: Duration = Duration::from_millis(20);

/// What a node wants from a model.
pub(crate) struct ModelCall<'a> {
    pub model: &'a dyn Model,
    pub chat: ChatRequest<'a>,
    /// The turns that no earlier call of this message has journaled. They are whole, whatever
    /// `chat` shows of them.
    pub new_turns: &'a [Arc<Turn>],
    /// Whether the system prompt and the tools are journaled too.
    pub is_first: bool,
    /// Whether the run's listeners get the reply.
    pub is_heard: bool,
    pub timeout: Duration,
    /// The longest that it is held back because its server has refused other calls.
    pub patience: Duration,
    pub budget: Option<Budget>,
    pub prices: Option<&'a Prices>,
    /// When the first attempt began. The latency counts from there.
    pub first_attempt_at: Instant,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ModelResponse {
    #[serde(flatten)]
    pub completion: Completion,
    pub latency_ms: u64,
    /// Journaled, so that a resumed run keeps what it was charged when the prices have changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// Whether it comes from an earlier run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reused: bool,
}

#[derive(Serialize)]
struct JournaledRequest<'a> {
    model: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    system: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<&'a str>,
    messages: Outlines<'a>,
}

impl ModelCall<'_> {
    fn journaled_request(&self) -> JournaledRequest<'_> {
        let ChatRequest { model, system, tools, .. } = self.chat;
        let is_first = self.is_first;
        let tools = tools.filter(|_| is_first).into_iter().flat_map(|set| set.chosen());
        JournaledRequest {
            model,
            system: system.filter(|_| is_first),
            tools: tools.map(String::as_str).collect(),
            messages: Outlines(self.new_turns),
        }
    }
}

impl Effects {
    /// Calls a model once, as the step `name`. The order is: input guards, a batch's first call,
    /// pace, rate limit, budget, intent, send, output guards, outcome.
    pub(crate) async fn call_model(
        &self,
        name: impl fmt::Display,
        call: &ModelCall<'_>,
    ) -> Result<ModelResponse, Failure> {
        let take = async |step: &OpenStep<'_>| match self
            .earlier_model_call(&name, || call.journaled_request())
        {
            Some(earlier) => step.reuse(earlier).map(|it| ModelResponse { reused: true, ..it }),
            None if let Some(replayed) = self.replayed() => {
                let place = self.place(StepKind::Model, &name);
                Box::pin(self.replay_model_step(replayed, &place, call, step)).await
            }
            None => {
                self.leave_earlier_run();
                self.take_model_step(call, step).await
            }
        };
        let mut response =
            self.step(StepKind::Model, &name, || call.journaled_request(), take).await?;
        // A resumed run has to learn this from its journal.
        if !response.reused && self.replayed().is_none() {
            self.leave_earlier_run();
        }
        let tokens = response.completion.usage;
        response.cost = response.cost.or_else(|| call.prices?.written_cost(tokens));
        Ok(response)
    }

    /// A recorded reply meets the guards, and counts in the run's budget as it did then. A run that
    /// they stopped is therefore stopped again.
    async fn replay_model_step(
        &self,
        replayed: &ReplayedRun,
        place: &str,
        call: &ModelCall<'_>,
        step: &OpenStep<'_>,
    ) -> Result<ModelResponse, Failure> {
        let earlier = replayed.model_call(self.node_id(), place, &step.request());
        let ChatRequest { system, turns, .. } = call.chat;
        check_prompt(&self.config().settings, system, turns).map_err(Failure::refused)?;
        let mut reserved = step.reserve_one_call(call.budget.as_ref()).await?;
        let is_scripted = self.run.substitutes.model_of(self.node_id()).is_some();
        let Some(earlier) = earlier.filter(|_| !is_scripted) else {
            drop(reserved);
            self.leave_earlier_run();
            return self.take_model_step(call, step).await;
        };
        reserved.set_spent(earlier.usage);
        let _in_flight = reserved.record_intent(Usage::default()).await?;
        let response: ModelResponse = step.reuse(&earlier)?;
        self.check_reply(&response.completion.turn, call.is_heard)?;
        // The node has to judge the reply as it did when it was new.
        Ok(ModelResponse { reused: false, ..response })
    }

    async fn take_model_step(
        &self,
        call: &ModelCall<'_>,
        step: &OpenStep<'_>,
    ) -> Result<ModelResponse, Failure> {
        step.set_provider(call.model.provider());
        let model = self.run.substitutes.model_of(self.node_id()).unwrap_or(call.model);
        let chat = ChatRequest { stream: call.is_heard && self.is_streamed(), ..call.chat };
        check_prompt(&self.config().settings, chat.system, chat.turns).map_err(Failure::refused)?;
        let body = model.encode(&chat)?;

        self.check_priced(call)?;
        let writer = self.wait_for_shared_start(&chat).await;
        let pace = self.keep_pace(model, call.patience).await;
        let free = Prices::default();
        let prices = call.prices.unwrap_or(&free);
        let tariff =
            Tariff { prices, at: Timestamp::now(), caches_for_long: chat.caches_for_long() };
        let bounded = ChatRequest { max_tokens: chat.max_tokens.or(prices.output_limit()), ..chat };
        let most_output_tokens = bounded.most_output_tokens();
        let request_bytes = model.counted_bytes(&chat, &body);
        let worst = WorstCase::of_model_call(request_bytes, most_output_tokens, tariff);
        let has_own_limit = chat.most_output_tokens().is_some();
        let cost = CallCost { tariff, request_bytes, most_output_tokens, has_own_limit };
        let if_killed = cost.if_killed();
        let if_lost = worst.or(if_killed);
        let outlay =
            Outlay { is_model_call: true, worst, if_lost, lost_after: call.timeout, step: None };
        let reserve = || step.reserve(call.budget.as_ref(), outlay);
        let reserved = match self.rate_limiter(model) {
            Some(limiter) => Box::pin(self.reserve_in_turn(&limiter, reserve())).await?,
            None => reserve().await?,
        };
        let in_flight = reserved.record_intent(if_killed).await?;

        let mut meter = Meter::new(in_flight, cost, chat.stream, self.clock());
        let sent =
            timeout(call.timeout, self.send_to_model(model, &chat, body, &meter, call.is_heard));
        let outcome = sent.await.unwrap_or_else(|_| {
            let seconds = call.timeout.as_secs_f64();
            let late = Failure::transient(format_args!("timed out after {seconds} s (timeout)"));
            Err(late.with_model_fault(ModelFault::Late))
        });
        if let Err(failure) = &outcome {
            meter.note_failure(failure);
        }
        let completion = match &pace {
            Some(pace) => pace.note(outcome, self.run.is_in_a_batch)?,
            None => outcome?,
        };
        writer.into_iter().for_each(Writer::succeeded);
        let billed = tariff.completed(&completion, &self.config().settings.llm.models);
        meter.charge(billed);

        self.check_reply(&completion.turn, call.is_heard)?;
        let latency_ms = millis(call.first_attempt_at.elapsed());
        let cost = call.prices.map(|_| billed.cost);
        Ok(ModelResponse { completion, latency_ms, cost, reused: false })
    }

    /// A model with no price must not pass as free under a limit on cost. The loader checks this
    /// too, but sees neither an allowance nor what a placeholder will hold.
    fn check_priced(&self, call: &ModelCall<'_>) -> Result<(), Failure> {
        let spending = &self.run.spending;
        let mut accounts = self.accounts_of(call.budget.as_ref());
        let limit = match call.prices.filter(|prices| prices.are_complete()) {
            None if accounts.any(|(it, budget)| it.budgets.limit_cost_of(budget)) => {
                "budget.maxCost"
            }
            None if spending.account.allowance.iter().any(Allowance::has_a_limit) => {
                "the allowance"
            }
            _ => return Ok(()),
        };
        Err(Failure::invalid(needs_prices(limit, call.chat.model)))
    }

    async fn wait_for_shared_start(&self, chat: &ChatRequest<'_>) -> Option<Writer> {
        let id = self.run.is_in_a_batch.then(|| chat.shared_start_id())??;
        Box::pin(self.pause_timeout_during(self.services().warm_prefixes.wait_for(id))).await
    }

    async fn keep_pace(&self, model: &dyn Model, patience: Duration) -> Option<Arc<SharedPace>> {
        let pace = self.services().paces.get(model.pace_key()?);
        if !pace.go_unless_slowed() {
            Box::pin(self.pause_timeout_during(pace.wait(patience))).await;
        }
        Some(pace)
    }

    fn rate_limiter(&self, model: &dyn Model) -> Option<Arc<RateLimiter>> {
        let provider = model.provider()?;
        let per_minute = *self.config().settings.llm.rate_limits.get(provider)?;
        let mut limiters = self.services().rate_limiters.lock();
        Some(
            limiters.entry(provider).or_insert_with(|| RateLimiter::new(per_minute).into()).clone(),
        )
    }

    /// Waits for the call's turn before it reserves, so that the budget is free for other calls
    /// meanwhile. A call that the budget refuses uses no turn.
    ///
    /// The message keeps its place in the mailbox. That bounds the line, and keeps a wide split from
    /// filling it ahead of other runs.
    async fn reserve_in_turn<'a>(
        &self,
        limiter: &RateLimiter,
        reserve: impl Future<Output = Result<Reserved<'a>, Failure>>,
    ) -> Result<Reserved<'a>, Failure> {
        let mut reserve = pin!(reserve);
        let turn = self.pause_timeout_during(limiter.wait()).await;
        if let Ok(verdict) = timeout(LONGEST_BUDGET_CHECK, &mut reserve).await {
            return verdict.inspect(|_| turn.take());
        }
        // The budget waits for calls in flight, and other runs must not wait with it.
        drop(turn);
        let reserved = reserve.await?;
        self.pause_timeout_during(limiter.wait()).await.take();
        Ok(reserved)
    }

    /// Sends the request, and streams the reply to the listeners without its action blocks.
    async fn send_to_model(
        &self,
        model: &dyn Model,
        chat: &ChatRequest<'_>,
        body: Bytes,
        meter: &Meter<'_>,
        is_heard: bool,
    ) -> Result<Completion, Failure> {
        // An output guard has to see the whole answer before anyone else sees a part of it.
        let is_guarded = self.config().settings.llm.deny_output.is_some();
        let is_live = is_heard && self.run.listeners.is_some() && !is_guarded;
        let mut filter = ActionFilter::default();
        let mut text = String::new();
        let mut on_delta = |delta: Delta<'_>| match delta {
            _ if !is_live => {}
            Delta::Reasoning(_) => self.send_delta(delta),
            Delta::Text(piece) => {
                filter.push(piece, &mut text);
                self.send_delta(Delta::Text(&text));
                text.clear();
            }
        };
        let request = ModelRequest {
            node_id: &self.name_in_script(),
            chat,
            body,
            connections: meter.in_flight.connections(),
            tokens_so_far: &meter.tokens,
            on_delta: &mut on_delta,
        };
        let completion = model.send(request).await?;
        filter.finish(&mut text);
        self.send_delta(Delta::Text(&text));
        Ok(completion)
    }

    /// Applies the output guard, and then shows the text that was held back for it.
    fn check_reply(&self, reply: &Turn, is_heard: bool) -> Result<(), Failure> {
        let config = self.config();
        if let Some(denied) = config.settings.llm.deny_output.as_ref().filter(|_| is_heard) {
            let text = extract_actions(reply.content()).0;
            check_answer(denied, reply, &text).map_err(Failure::refused)?;
            self.send_delta(Delta::Text(&text));
        }
        if self.run.journal.is_some() {
            check_no_secret_in_calls(reply, &config.secrets)?;
        }
        Ok(())
    }
}

/// The journal masks secrets, and a tool must not be called with a mask in place of an argument.
fn check_no_secret_in_calls(turn: &Turn, secrets: &Secrets) -> Result<(), Failure> {
    let has_a_secret =
        |call: &&Action| !secrets.found_in_json(&call.arguments.to_string()).is_empty();
    turn.actions().iter().find(has_a_secret).map_or(Ok(()), |Action { tool, .. }| {
        Err(Failure::refused(format_args!(
            "its call to '{tool}' holds a secret, which cannot be stored"
        )))
    })
}
