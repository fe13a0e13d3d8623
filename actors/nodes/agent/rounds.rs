//! The loop: ask the model, answer its tool calls, and ask again.

use std::cell::RefCell;
use std::sync::Arc;

use tokio::time::Instant;

use super::bind::Bound;
use super::call::{PlannedCall, Told};
use super::context::{Compactor, decide};
use super::memory::{OpenRound, call_step};
use super::repetition::Repetition;
use super::{AgentNode, AgentReply, Memory, ToolCallRecord, Toolbox};
use crate::actors::effects::OpenCall;
use crate::actors::host::Context;
use crate::actors::nodes::LlmReply;
use crate::actors::nodes::model::Dialogue;
use crate::actors::nodes::tools::McpSource;
use crate::failure::{Failure, FailureKind};
use crate::llm::{Action, Turn};
use crate::message::Metadata;

const NOT_MADE: &str = "This call was not made, because an earlier one failed the agent.";

/// An agent's work on one message.
pub(super) struct Rounds<'a> {
    pub agent: &'a AgentNode,
    pub cx: &'a Context,
    pub toolbox: Arc<Toolbox>,
    /// When the toolbox was known to be current. `None` if it may come from the journal.
    listed_at: Option<Instant>,
    /// Each server's bound arguments.
    pub bound: Vec<Bound>,
    /// `None` under `context: false`.
    pub compactor: Option<Box<Compactor<'a>>>,
    repetition: RefCell<Repetition>,
    number: u32,
    /// The records' `text` is filled in at the end, from the turn beside each. A long result is then
    /// not held in memory twice.
    records: Vec<(ToolCallRecord, Arc<Turn>)>,
    metadata: Metadata,
}

impl<'a> Rounds<'a> {
    pub(super) async fn prepare(
        agent: &'a AgentNode,
        metadata: Metadata,
        cx: &'a Context,
    ) -> Result<Self, Failure> {
        let bound = agent.servers.iter().map(|server| server.bind.value(cx));
        let bound = bound.collect::<Result<Vec<_>, _>>()?;
        let listed_at = (!cx.follows_a_journal()).then(Instant::now);
        let toolbox = Toolbox::of(agent, &bound, cx).await?;
        cx.remember_acts();
        Ok(Self {
            agent,
            cx,
            toolbox,
            listed_at,
            bound,
            compactor: None,
            repetition: RefCell::default(),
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
        if let Some(context) = &self.agent.context {
            let opened = context.open(&dialogue, memory.examples, &self.toolbox, self.cx).await?;
            self.compactor = Some(Box::new(opened));
        }
        // Reading back is work that compaction gives the model, so it has an allowance of its own.
        let mut reading_rounds = 0;
        loop {
            self.number += 1;
            let completion = match &mut self.compactor {
                Some(compactor) => {
                    compactor.next_turn(&mut dialogue, memory, &self.toolbox, self.cx).await?
                }
                None => Box::pin(dialogue.next(Some(&self.toolbox.offered), None)).await?,
            };
            let calls = completion.turn.actions();
            if calls.is_empty() {
                memory.close(&completion.turn).await?;
                return Ok(dialogue.reply(completion));
            }
            // A server's notice of a new tool may trail the result that told the model of it.
            if calls.iter().any(|call| self.toolbox.find(&call.tool).is_none()) {
                // A resumed run may have refused the call already, which leaves no step.
                let has_changed = !self.cx.follows_a_journal() && self.have_tools_changed();
                Box::pin(self.list_again(".late", has_changed, &dialogue)).await?;
            }
            let for_the_caller = calls.iter().filter(|call| self.toolbox.is_the_callers(call));
            let for_the_caller: Vec<Action> = for_the_caller.cloned().collect();
            let only_reads_back =
                calls.iter().all(|call| Some(&*call.tool) == self.toolbox.reader());
            reading_rounds += u32::from(only_reads_back && reading_rounds < max_rounds);
            if self.number - reading_rounds >= max_rounds && for_the_caller.is_empty() {
                return Err(Failure::new(format_args!(
                    "the agent reached maxRounds ({max_rounds})"
                )));
            }
            let results = self.answer(&completion.turn, &dialogue, memory).await?;
            if !for_the_caller.is_empty() {
                return Ok(LlmReply { actions: for_the_caller, ..dialogue.reply(completion) });
            }
            dialogue.turns.push(completion.turn);
            dialogue.turns.extend(results);
            let has_changed = self.have_tools_changed();
            if has_changed || self.cx.follows_a_journal() {
                Box::pin(self.list_again("", has_changed, &dialogue)).await?;
            }
        }
    }

    fn have_tools_changed(&self) -> bool {
        let Self { agent, cx, listed_at, .. } = self;
        let mut sources = agent.servers.iter().map(|server| McpSource::new(&server.options, cx));
        sources.any(|source| cx.tools_changed_at(&source) > *listed_at)
    }

    /// Renews the toolbox if a server's list `has_changed`, or if the journal says that one had.
    async fn list_again(
        &mut self,
        suffix: &str,
        has_changed: bool,
        dialogue: &Dialogue<'_>,
    ) -> Result<(), Failure> {
        let name = format!("{}{suffix}", self.number);
        let step = format!("tools.changed.{name}");
        if decide(&step, dialogue, self.cx, || has_changed.then_some(true)).await?.is_none() {
            return Ok(());
        }
        let is_journaled = dialogue.has_journaled_next_exchange();
        self.listed_at = (!is_journaled).then(Instant::now);
        match Toolbox::relisted(&name, self.agent, &self.bound, self.cx).await {
            Ok(toolbox) => {
                if let Some(compactor) = &mut self.compactor {
                    compactor.view.replace_tools(&self.toolbox.offered, &toolbox.offered);
                }
                self.toolbox = Arc::new(toolbox);
            }
            // The work so far is worth more than the new tools.
            Err(failure) if failure.is_of_a_call() => {
                log::warn!(
                    "run {}: node '{}' goes on with the tools that it had: {failure}",
                    self.cx.run_id(),
                    self.cx.node_id()
                );
            }
            Err(failure) => return Err(failure),
        }
        Ok(())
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
        dialogue: &Dialogue<'_>,
        memory: &mut Memory<'_>,
    ) -> Result<Vec<Arc<Turn>>, Failure> {
        let cx = self.cx;
        let number = self.number;
        let plan =
            |(index, action)| PlannedCall::plan(call_step(number, index), action, dialogue, self);
        let calls = asked.actions().iter().enumerate().map(plan).collect::<Result<Vec<_>, _>>()?;
        let may_wait =
            calls.iter().any(|call| call.may_need_a_person() || call.starts_a_sub_agent());
        let round = memory.open_round(number, asked, may_wait).await?;
        let answers = self.answer_in_order(&calls, &round).await?;
        let results = round.close().await?;

        let mut metadata = self.metadata.clone();
        let mut records = Vec::new();
        let answered = calls.into_iter().zip(answers).zip(asked.actions().iter().zip(&results));
        for ((call, told), (action, result)) in answered {
            if let Some(failure) = told.failure.filter(|_| told.ends_agent) {
                return Err(failure);
            }
            if let Some(key) = call.server().and_then(|its| its.options.result_key.as_ref()) {
                metadata.insert(key.value(cx)?, result.content());
            }
            let record = ToolCallRecord {
                tool: call.tool.into(),
                arguments: told.corrected_arguments.map_or(call.arguments, |corrected| *corrected),
                text: String::new(),
                success: told.success,
            };
            records
                .extend((!self.toolbox.is_the_callers(action)).then(|| (record, result.clone())));
        }
        self.metadata = metadata;
        self.records.append(&mut records);
        Ok(results)
    }

    /// Each call that acts goes by itself, and neighbouring calls that do not act overlap. So do
    /// neighbouring sub-agents. What the model is told goes to `round`.
    async fn answer_in_order(
        &self,
        calls: &[PlannedCall<'_>],
        round: &OpenRound<'_>,
    ) -> Result<Vec<Told>, Failure> {
        let cx = self.cx;
        let open = calls
            .iter()
            .enumerate()
            .map(|(index, call)| Ok((index, call, call.open(round, index, self)?)));
        let open = open.collect::<Result<Vec<_>, Failure>>()?;
        for (_, call, open) in open.iter().filter(|_| calls.len() > 1) {
            if let Some(open) = open.as_ref().filter(|_| call.may_need_a_person()) {
                Box::pin(open.ask_ahead()).await;
            }
        }

        let overlaps = |open: &Option<OpenCall<'_>>| open.as_ref().is_none_or(OpenCall::reads);
        let mut answers = Vec::with_capacity(calls.len());
        let mut is_halted = false;
        let mut has_failed = false;
        let groups = open.chunk_by(|(_, a, open_a), (_, b, open_b)| {
            (overlaps(open_a) && overlaps(open_b))
                || (a.starts_a_sub_agent() && b.starts_a_sub_agent())
        });
        for group in groups {
            let answering = group.iter().map(async |(index, call, open)| {
                let objection = self.repetition.borrow().objection_to(call);
                let mut told = match objection {
                    _ if has_failed => call.refuse(NOT_MADE, cx),
                    Some(objection) => call.refuse(&objection, cx),
                    None => {
                        let told = call.answer(open.as_ref(), is_halted, round, cx).await;
                        self.repetition.borrow_mut().note(call, &told.parts);
                        told
                    }
                };
                if let Some(interruption) =
                    told.failure.take_if(|it| it.kind() == FailureKind::Interrupted)
                {
                    return Err(interruption);
                }
                round
                    .record(*index, std::mem::take(&mut told.parts), told.success)
                    .await
                    .map(|()| told)
            });
            for (told, (.., open)) in cx.in_parallel(answering).await.into_iter().zip(group) {
                let told = told.inspect_err(|failure| cx.suspend_if_interrupted(failure))?;
                is_halted |= open.as_ref().is_some_and(OpenCall::halts_later_acts);
                has_failed |= told.ends_agent;
                answers.push(told);
            }
        }
        Ok(answers)
    }
}
