//! One message's exchanges with its models, and checking structured output.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::attempts::{Models, Request};
use super::output::{find_data, read_data};
use super::{ModelOptions, Reuse};
use crate::actors::effects::ModelResponse;
use crate::actors::host::Context;
use crate::actors::nodes::LlmReply;
use crate::expr::{Root, as_text};
use crate::failure::Failure;
use crate::llm::context::View;
use crate::llm::{Completion, ReplyError, TokenUsage, ToolSet, Turn, extract_actions};
use crate::policy::schema::Schema;

const FAILED: &str = "LLM call failed";

pub(crate) struct Dialogue<'a> {
    /// Everything said so far. The model's own turns are the caller's to add.
    pub turns: Vec<Arc<Turn>>,
    pub reuse: Reuse,
    models: Models<'a>,
    cx: &'a Context,
    system: Option<Cow<'a, str>>,
    /// Whether the system prompt is the same for every message.
    has_constant_system: bool,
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
        Ok(Self {
            turns,
            reuse: Reuse::IN_ROUNDS,
            models: Models::new(model, cx)?,
            cx,
            system: system.filter(|text: &Cow<'_, str>| !text.trim().is_empty()),
            has_constant_system: model.system.iter().all(|system| system.reads_only(&[Root::Env])),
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

    /// The model that was asked last, or else the node's own.
    pub(crate) fn model_name(&self) -> &str {
        &self.models.latest.name
    }

    pub(crate) fn system(&self) -> &str {
        self.system.as_deref().unwrap_or_default()
    }

    /// What `maxTokens` allows a reply, as far as the model can write that much.
    pub(crate) fn max_tokens(&self) -> Option<u64> {
        let model = &self.models.latest;
        let asked = model.max_tokens?;
        Some(model.options.listed_max_output(self.cx).map_or(asked, |most| most.min(asked)))
    }

    pub(crate) fn listed_window(&self) -> Option<u64> {
        self.models.latest.options.listed_window(self.cx)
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
        let node = self.cx.node_id();
        log::warn!(
            "node '{node}': the history is too long, so its oldest {turns} turns are left out"
        );
        self.turns.drain(..turns);
        self.sent = 0;
    }

    /// Asks the model something that is no part of the conversation, and that no listener hears.
    pub(crate) async fn ask_aside(
        &mut self,
        step: &str,
        prompt: String,
    ) -> Result<String, Failure> {
        let request = Request {
            system: None,
            turns: &[Arc::new(Turn::user(prompt))],
            tools: None,
            schema: None,
            reuse: Reuse::NONE,
            settled: [0; 2],
            new_turns: None,
            is_first: false,
        };
        let response = self.models.ask(step, &request).await?;
        Ok(self.count(response).turn.content().into())
    }

    /// The model's next turn. Unless it calls tools, it fits `outputSchema`. Without a `view`, the model
    /// is shown all the turns.
    pub(crate) async fn next(
        &mut self,
        tools: Option<&ToolSet>,
        mut view: Option<&mut View>,
    ) -> Result<Completion, Failure> {
        let mut tools = tools.filter(|tools| !tools.tools().is_empty());
        loop {
            let completion =
                self.exchange(tools, view.as_deref_mut()).await.map_err(as_failed_call)?;
            let Some(schema) =
                self.schema.as_ref().filter(|_| completion.turn.actions().is_empty())
            else {
                return Ok(completion);
            };
            // The journal of an earlier release may go on to a correction where this one would not.
            let was_corrected = self.has_journaled_next_exchange();
            let answer = completion.turn.content();
            let may_search = !completion.was_cut() && !was_corrected;
            let data = read_data(answer, schema).or_else(|faults| {
                may_search.then(|| find_data(answer, schema)).flatten().ok_or(faults)
            });
            let faults = match data {
                Ok(data) => {
                    self.data = Some(data);
                    return Ok(completion);
                }
                Err(_) if completion.was_cut() && !was_corrected => {
                    return Err(as_failed_call(Failure::new(ReplyError::OutOfTokens(
                        "the answer",
                    ))));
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
            tools = tools.filter(|_| !self.models.latest.schema_excludes_tools());
        }
    }

    /// The payload for a dialogue that ends with `last`.
    pub(crate) fn reply(self, last: Completion) -> LlmReply {
        if let Some(cause) = last.stopped_by() {
            log::warn!("node '{}': the answer was cut off by {cause}", self.cx.node_id());
        }
        let (content, mut actions) = extract_actions(last.turn.content());
        actions.extend_from_slice(last.turn.actions());
        LlmReply {
            success: true,
            content: content.into_owned(),
            actions,
            usage: self.usage,
            latency_ms: self.latency_ms,
            model: last.model.unwrap_or_else(|| self.models.latest.name.into_owned()),
            cost: self.cost,
            finish_reason: last.finish_reason,
            data: self.data,
        }
    }

    async fn exchange(
        &mut self,
        tools: Option<&ToolSet>,
        mut view: Option<&mut View>,
    ) -> Result<Completion, Failure> {
        self.exchanges += 1;
        view.iter_mut().for_each(|view| view.catch_up(&self.turns));
        let constant = self.reuse.constant.filter(|_| self.has_constant_system);
        let request = Request {
            system: self.system.as_deref(),
            turns: view.as_deref().map_or(&self.turns, View::shown),
            tools,
            schema: self.schema.as_deref().map(Schema::source),
            reuse: Reuse { constant, ..self.reuse },
            settled: view.as_deref().map(View::settled).unwrap_or_default(),
            new_turns: Some(self.turns.get(self.sent..).unwrap_or_default()),
            is_first: self.sent == 0,
        };
        let number = self.exchanges;
        let response = self.models.ask(format_args!("model.{number}"), &request).await;
        self.sent = self.turns.len();
        let completion = self.count(response?);
        view.iter_mut().for_each(|view| view.note_count(completion.usage.input_tokens));
        Ok(completion)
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
}

pub(crate) fn as_failed_call(failure: Failure) -> Failure {
    if failure.is_of_a_call() { failure.prefixed(FAILED) } else { failure }
}
