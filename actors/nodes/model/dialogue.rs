//! One message's exchanges with its model: retries, and checking structured output.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};
use tokio::time::Instant;

use super::http::HttpModel;
use super::{ModelOptions, Reuse};
use crate::actors::effects::{ModelCall, ModelResponse};
use crate::actors::host::{Context, backoff};
use crate::actors::nodes::LlmReply;
use crate::expr::as_text;
use crate::failure::{Failure, FailureKind};
use crate::llm::context::View;
use crate::llm::{
    Action, Caching, ChatRequest, Completion, Provider, TokenUsage, ToolSet, Turn, extract_actions,
    suits_anthropic,
};
use crate::policy::prices::Prices;
use crate::policy::schema::Schema;

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
const FAILED: &str = "LLM call failed";

pub(crate) struct Dialogue<'a> {
    /// Everything said so far. The model's own turns are the caller's to add.
    pub turns: Vec<Arc<Turn>>,
    /// What the model is shown of the turns. Without it, that is all of them.
    view: Option<Box<View>>,
    pub reuse: Reuse,
    model: &'a ModelOptions,
    cx: &'a Context,
    provider: Provider,
    name: Cow<'a, str>,
    system: Option<Cow<'a, str>>,
    temperature: Option<f64>,
    max_tokens: Option<u64>,
    timeout: Duration,
    retries: u32,
    prices: Option<Prices>,
    extra_body: Option<Cow<'a, Map<String, Value>>>,
    schema: Option<Arc<Schema>>,
    /// How many of the turns the model has been sent.
    sent: usize,
    exchanges: u32,
    /// Whether the model has had its one chance to correct an answer that did not fit the schema.
    corrected: bool,
    last_reply_is_reused: bool,
    usage: TokenUsage,
    cost: Option<f64>,
    latency_ms: u64,
    data: Option<Value>,
}

impl<'a> Dialogue<'a> {
    /// Settles the model's options for this message.
    pub(crate) fn new(
        model: &'a ModelOptions,
        cx: &'a Context,
        turns: Vec<Arc<Turn>>,
    ) -> Result<Self, Failure> {
        let system = match &model.system {
            Some(lone) if lone.is_lone() => {
                lone.value(cx)?.map(|v| as_text(&v).into_owned().into())
            }
            text => text.as_ref().map(|text| text.render(cx)).transpose()?,
        };
        let temperature = model.temperature.as_ref().map(|option| option.value_if_set(cx));
        let max_tokens = model.max_tokens.as_ref().map(|option| option.value_if_set(cx));
        Ok(Self {
            turns,
            view: None,
            reuse: Reuse::IN_ROUNDS,
            model,
            cx,
            provider: model.provider.value(cx)?,
            name: model.name.render(cx)?,
            system: system.filter(|text: &Cow<'_, str>| !text.trim().is_empty()),
            temperature: temperature.transpose()?.flatten(),
            max_tokens: max_tokens.transpose()?.flatten().map(u64::from),
            timeout: model.timeout.value(cx)?,
            retries: model.retries(cx)?,
            prices: model.prices(cx)?,
            extra_body: model.extra_body.as_ref().map(|body| body.get(cx)).transpose()?,
            schema: model.output_schema.as_ref().map(|schema| schema.value(cx)).transpose()?,
            sent: 0,
            exchanges: 0,
            corrected: false,
            last_reply_is_reused: false,
            usage: TokenUsage::default(),
            cost: None,
            latency_ms: 0,
            data: None,
        })
    }

    pub(crate) fn model_name(&self) -> &str {
        &self.name
    }

    pub(crate) fn system(&self) -> &str {
        self.system.as_deref().unwrap_or_default()
    }

    /// What `maxTokens` allows a reply, as far as the model can write that much.
    pub(crate) fn max_tokens(&self) -> Option<u64> {
        let asked = self.max_tokens?;
        Some(self.model.listed_max_output(self.cx).map_or(asked, |most| most.min(asked)))
    }

    pub(crate) fn listed_window(&self) -> Option<u64> {
        self.model.listed_window(self.cx)
    }

    pub(crate) fn show_through(&mut self, view: View) {
        self.view = Some(Box::new(view));
    }

    /// The view, with every turn so far in it.
    pub(crate) fn view(&mut self) -> Option<&mut View> {
        let view = self.view.as_deref_mut()?;
        view.catch_up(&self.turns);
        Some(view)
    }

    /// Answers a call of the tool that reads results back.
    pub(crate) fn read_back(&self, call: &Action) -> Option<Result<String, String>> {
        Some(self.view.as_ref()?.read(call, &self.turns))
    }

    /// The number of the next request.
    pub(crate) fn next_exchange(&self) -> u32 {
        self.exchanges + 1
    }

    pub(crate) fn has_journaled_next_exchange(&self) -> bool {
        self.cx.has_journaled_model_call(format_args!("model.{}.1", self.next_exchange()))
    }

    /// Leaves out the oldest turns, so that the rest go to the model as a new request.
    pub(crate) fn drop_oldest(&mut self, turns: usize) {
        self.turns.drain(..turns);
        self.sent = 0;
    }

    /// Asks the model something that is no part of the conversation, and that no listener hears.
    pub(crate) async fn ask_aside(
        &mut self,
        step: &str,
        prompt: String,
    ) -> Result<String, Failure> {
        let turns = [Arc::new(Turn::user(prompt))];
        let caching = self.model.caching(Reuse::NONE, self.cx)?;
        let chat = ChatRequest { caching, ..self.request(&turns) };
        let response = self.call_with_retries(step, chat, None).await?;
        Ok(self.count(response).turn.content().into())
    }

    /// The model's next turn. Unless it calls tools, it fits `outputSchema`.
    pub(crate) async fn next(&mut self, tools: Option<&ToolSet>) -> Result<Completion, Failure> {
        let mut tools = tools.filter(|tools| !tools.tools().is_empty());
        loop {
            let completion = self.exchange(tools).await.map_err(as_failed_call)?;
            let Some(schema) =
                self.schema.as_ref().filter(|_| completion.turn.actions().is_empty())
            else {
                return Ok(completion);
            };
            let faults = match read_data(completion.turn.content(), schema) {
                Ok(data) => {
                    self.data = Some(data);
                    return Ok(completion);
                }
                Err(faults) => faults,
            };
            let misfit =
                Failure::new(format_args!("the answer does not fit outputSchema: {faults}"));
            // A retry would otherwise fail again on the same two answers, without asking the model.
            if !self.last_reply_is_reused && std::mem::replace(&mut self.corrected, true) {
                return Err(as_failed_call(misfit));
            }
            self.cx.wait_to_retry(Duration::ZERO, 2, &misfit).await;
            self.cx.heartbeat();
            let correction = format!(
                "That answer cannot be used: {faults}\nAnswer again with only JSON that fits this schema:\n{}",
                schema.source()
            );
            self.turns.extend([completion.turn, Arc::new(Turn::user(correction))]);
            tools = tools.filter(|_| !self.schema_excludes_tools());
        }
    }

    /// The payload for a dialogue that ends with `last`.
    pub(crate) fn reply(self, last: Completion) -> LlmReply {
        let (content, mut actions) = extract_actions(last.turn.content());
        actions.extend_from_slice(last.turn.actions());
        LlmReply {
            success: true,
            content: content.into_owned(),
            actions,
            usage: self.usage,
            latency_ms: self.latency_ms,
            model: last.model.unwrap_or_else(|| self.name.into_owned()),
            cost: self.cost,
            finish_reason: last.finish_reason,
            data: self.data,
        }
    }

    /// These providers force the whole reply to fit the schema, so the model could not call a tool.
    fn schema_excludes_tools(&self) -> bool {
        matches!(self.provider, Provider::Ollama | Provider::OpenAiCompatible)
    }

    fn can_enforce(&self, schema: &Value, with_tools: bool) -> bool {
        match self.provider {
            Provider::Anthropic => suits_anthropic(schema),
            _ => !(with_tools && self.schema_excludes_tools()),
        }
    }

    async fn exchange(&mut self, tools: Option<&ToolSet>) -> Result<Completion, Failure> {
        self.exchanges += 1;
        self.view.iter_mut().for_each(|view| view.catch_up(&self.turns));
        let mut schema = self.schema.as_deref().map(Schema::source);
        let system_with_schema = schema.take_if(|schema| !self.can_enforce(schema, tools.is_some())).map(|schema| {
            let system = self.system.as_deref().unwrap_or_default();
            format!("{system}\n\nYour final answer must be only JSON that fits this schema:\n{schema}")
        });
        let chat = ChatRequest {
            system: system_with_schema.as_deref().map(str::trim_start).or(self.system.as_deref()),
            tools,
            output_schema: schema,
            caching: Caching {
                settled: self.view.as_ref().map(|view| view.settled()).unwrap_or_default(),
                ..self.model.caching(self.reuse, self.cx)?
            },
            ..self.request(self.view.as_ref().map_or(&self.turns, |view| view.shown()))
        };
        let step = format_args!("model.{}", self.exchanges);
        let response = self.call_with_retries(step, chat, Some(self.sent)).await;
        self.sent = self.turns.len();
        let completion = self.count(response?);
        self.view.iter_mut().for_each(|view| view.note_count(completion.usage.input_tokens));
        Ok(completion)
    }

    /// A request with only `turns` in it.
    fn request<'r>(&'r self, turns: &'r [Arc<Turn>]) -> ChatRequest<'r> {
        ChatRequest {
            model: &self.name,
            turns,
            temperature: self.temperature,
            max_tokens: self.max_tokens,
            extra_body: self.extra_body.as_deref(),
            ..ChatRequest::default()
        }
    }

    /// Adds a reply to the dialogue's totals.
    fn count(&mut self, response: ModelResponse) -> Completion {
        let ModelResponse { completion, latency_ms, cost, reused } = response;
        self.last_reply_is_reused = reused;
        self.latency_ms += latency_ms;
        self.usage = self.usage + completion.usage;
        self.cost = self.cost.into_iter().chain(cost).reduce(|sum, more| sum + more);
        completion
    }

    /// `journaled` is how many of the turns earlier calls have journaled, or `None` for an aside.
    async fn call_with_retries(
        &self,
        step: impl fmt::Display,
        chat: ChatRequest<'_>,
        journaled: Option<usize>,
    ) -> Result<ModelResponse, Failure> {
        let first_attempt_at = Instant::now();
        let mut attempt = 1;
        loop {
            let call = ModelCall {
                model: &HttpModel::new(self.model, self.provider, self.cx),
                chat,
                new_turns: journaled.and_then(|from| self.turns.get(from..)).unwrap_or_default(),
                is_first: journaled == Some(0),
                is_heard: journaled.is_some(),
                timeout: self.timeout,
                budget: self.cx.budget(self.model.budget.as_ref())?,
                prices: self.prices.as_ref(),
                first_attempt_at,
            };
            let step = format_args!("{step}.{attempt}");
            let failure = match self.cx.call_model(step, &call).await {
                Err(failure)
                    if failure.kind() == FailureKind::Transient && attempt <= self.retries =>
                {
                    failure
                }
                outcome => return outcome,
            };
            let wait = backoff(FIRST_BACKOFF, LONGEST_BACKOFF, attempt);
            attempt += 1;
            self.cx.wait_to_retry(failure.retry_after().unwrap_or(wait), attempt, &failure).await;
        }
    }
}

pub(crate) fn as_failed_call(failure: Failure) -> Failure {
    if failure.is_of_a_call() { failure.prefixed(FAILED) } else { failure }
}

/// The answer as JSON that fits `schema`. Servers with no schema support tend to add a code fence.
fn read_data(answer: &str, schema: &Schema) -> Result<Value, String> {
    let answer = answer.trim();
    let fenced = answer.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    let json = fenced.map_or(answer, |code| code.strip_prefix("json").unwrap_or(code));
    let data = serde_json::from_str(json).map_err(|error| format!("it is not JSON ({error})"))?;
    schema.check(&data).map(|()| data)
}
