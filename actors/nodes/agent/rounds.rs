//! The loop: ask the model, answer all of its tool calls at once, and ask again.

use std::collections::HashSet;
use std::sync::Arc;

use super::bind::Bound;
use super::call::{AnsweredCall, PlannedCall};
use super::{AgentNode, AgentReply, Memory, ToolCallRecord, Toolbox};
use crate::actors::host::Context;
use crate::actors::nodes::LlmReply;
use crate::actors::nodes::model::Dialogue;
use crate::failure::{Failure, FailureKind, OUTCOME_UNKNOWN};
use crate::llm::{Action, Turn};
use crate::message::Metadata;

/// An agent's work on one message.
pub(super) struct Rounds<'a> {
    pub agent: &'a AgentNode,
    pub cx: &'a Context,
    pub toolbox: Arc<Toolbox>,
    /// Each server's bound arguments.
    pub bound: Vec<Bound>,
    /// The tools that may have run without saying so. A person decides on any further call.
    pub unknown_outcomes: HashSet<String>,
    number: u32,
    /// The records' `text` is filled in at the end, from the turn beside each. A long result is then
    /// not held in memory twice.
    records: Vec<(ToolCallRecord, Arc<Turn>)>,
    metadata: Metadata,
}

impl<'a> Rounds<'a> {
    pub(super) async fn prepare(
        agent: &'a AgentNode,
        history: &[Arc<Turn>],
        metadata: Metadata,
        cx: &'a Context,
    ) -> Result<Self, Failure> {
        let bound = agent.servers.iter().map(|server| server.bind.value(cx));
        let bound = bound.collect::<Result<Vec<_>, _>>()?;
        let toolbox = Toolbox::of(agent, &bound, cx).await?;
        let unknown_outcomes = tools_with_unknown_outcome(history).collect();
        Ok(Self {
            agent,
            cx,
            toolbox,
            bound,
            unknown_outcomes,
            number: 0,
            records: Vec::new(),
            metadata,
        })
    }

    /// Goes on until the model answers, or calls a tool that is the agent's caller's to run.
    pub(super) async fn converse(
        &mut self,
        mut dialogue: Dialogue<'_>,
        memory: &mut Memory<'_>,
    ) -> Result<LlmReply, Failure> {
        let max_rounds = self.agent.max_rounds.value(self.cx)?;
        loop {
            self.number += 1;
            let completion = dialogue.next(Some(&self.toolbox.offered)).await?;
            let calls = completion.turn.actions();
            if calls.is_empty() {
                memory.close(&completion.turn).await?;
                return Ok(dialogue.reply(completion));
            }
            let for_the_caller = calls.iter().filter(|call| self.toolbox.is_the_callers(call));
            let for_the_caller: Vec<Action> = for_the_caller.cloned().collect();
            if self.number >= max_rounds && for_the_caller.is_empty() {
                return Err(Failure::new(format_args!(
                    "the agent reached maxRounds ({max_rounds})"
                )));
            }
            let results = self.answer(&completion.turn, memory).await?;
            if !for_the_caller.is_empty() {
                return Ok(LlmReply { actions: for_the_caller, ..dialogue.reply(completion) });
            }
            self.unknown_outcomes.extend(tools_with_unknown_outcome(&results));
            dialogue.turns.push(completion.turn);
            dialogue.turns.extend(results);
        }
    }

    pub(super) fn finish(self, reply: LlmReply) -> (AgentReply, Metadata) {
        let whole =
            |(record, result)| ToolCallRecord { text: Turn::into_content(result), ..record };
        let tool_calls = self.records.into_iter().map(whole).collect();
        (AgentReply { reply, rounds: self.number, tool_calls }, self.metadata)
    }

    /// The results for the calls of `asked`, in their order. They are remembered whatever follows.
    async fn answer(
        &mut self,
        asked: &Turn,
        memory: &mut Memory<'_>,
    ) -> Result<Vec<Arc<Turn>>, Failure> {
        let cx = self.cx;
        let number = self.number;
        let calls = asked.actions().iter().map(|action| PlannedCall::plan(action, self));
        let calls = calls.collect::<Result<Vec<_>, _>>()?;
        let round =
            memory.open_round(number, asked, calls.iter().any(PlannedCall::needs_a_person)).await?;
        let answering = calls.into_iter().enumerate().map(async |(index, call)| {
            let step = format!("tool.{number}.{index}");
            let pending_turns = || round.pending_turns(index);
            let mut answered = call.answer(&step, &pending_turns, cx).await;
            match answered.failure {
                Some(failure) if failure.kind() == FailureKind::Interrupted => Err(failure),
                _ => {
                    let text = std::mem::take(&mut answered.record.text);
                    round.record(index, text, answered.record.success).await.map(|()| answered)
                }
            }
        });
        let answers = cx.in_parallel(answering).await.into_iter().collect::<Result<Vec<_>, _>>();
        let answers = answers.inspect_err(|_| round.leave_to_a_resumed_run())?;
        let results = round.close().await?;

        let mut metadata = self.metadata.clone();
        let mut records = Vec::new();
        for ((answered, action), result) in answers.into_iter().zip(asked.actions()).zip(&results) {
            answered.fatal_failure().cloned().map_or(Ok(()), Err)?;
            let AnsweredCall { record, server, .. } = answered;
            if let Some(key) = server.and_then(|its| its.options.result_key.as_ref()) {
                metadata.insert(key.value(cx)?, result.content());
            }
            records
                .extend((!self.toolbox.is_the_callers(action)).then(|| (record, result.clone())));
        }
        self.metadata = metadata;
        self.records.append(&mut records);
        Ok(results)
    }
}

/// The tools that have a call of unknown outcome among `turns`.
fn tools_with_unknown_outcome(turns: &[Arc<Turn>]) -> impl Iterator<Item = String> {
    let unknown = turns.iter().filter(|turn| turn.content().starts_with(OUTCOME_UNKNOWN));
    unknown.filter_map(|turn| turn.failed_tool().map(String::from))
}
