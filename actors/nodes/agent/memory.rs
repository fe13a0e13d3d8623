//! An agent's memory. Each round is stored as it ends, so a later failure cannot hide a side effect.

use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;

use crate::actors::effects::{CallTurns, Conversation, cut_off};
use crate::actors::host::{Context, Dynamic, Options, parse};
use crate::actors::nodes::model::Prompt;
use crate::actors::nodes::session_memory::{DEFAULT_MAX_TURNS, SESSION_ID};
use crate::expr::Template;
use crate::failure::Failure;
use crate::llm::{Action, Parts, Turn};
use crate::message::{Metadata, Payload};
use crate::store::Access;

pub(super) struct MemoryOptions {
    pub session_id: Template,
    /// `None` for a memory that is bounded by its size.
    max_turns: Option<Dynamic<u32>>,
    /// False for an agent that works out its own `messages`, which may be those of the run's input.
    starts_from_input: bool,
}

impl MemoryOptions {
    /// Only an agent that `compacts` its context can take a conversation of any length.
    pub(super) fn read(options: &mut Options<'_>, prompt: &Prompt, compacts: bool) -> Option<Self> {
        options.mandatory(SESSION_ID);
        let max_turns = options.dynamic("maxTurns", parse::count);
        let max_turns = max_turns.or((!compacts).then_some(Dynamic::Fixed(DEFAULT_MAX_TURNS)));
        let session_id = options.template(SESSION_ID)?;
        options.parsed.session_ids.push(session_id.clone());
        Some(Self { session_id, max_turns, starts_from_input: !prompt.computes_messages() })
    }
}

pub(super) struct Memory<'a> {
    cx: &'a Context,
    conversation: Option<Conversation<'a>>,
    /// The user's turns, which are stored together with the first thing that answers them.
    unsaved: Vec<Arc<Turn>>,
    /// How many turns go before those of the conversation.
    pub examples: usize,
}

impl<'a> Memory<'a> {
    /// Also gives the turns to start from. Beside a `prompt`, `messages` are examples: they go
    /// first and are not stored. Without one, they are what the user says.
    pub(super) async fn open(
        options: Option<&MemoryOptions>,
        messages: Vec<Arc<Turn>>,
        prompt: Option<Arc<Turn>>,
        cx: &'a Context,
    ) -> Result<(Self, Vec<Arc<Turn>>), Failure> {
        let (mut turns, mut unsaved) = match prompt {
            Some(prompt) => (messages, vec![prompt]),
            None => (Vec::new(), messages),
        };
        let conversation = options
            .map(|options| {
                let max_turns = options.max_turns.as_ref().map(|turns| turns.value(cx));
                cx.conversation(options.session_id.render(cx)?.into(), max_turns.transpose()?)
            })
            .transpose()?;
        let mut examples = 0;
        if let Some(conversation) = &conversation {
            examples = turns.len();
            let remembered = conversation.load().await?;
            if remembered.is_empty() && options.is_some_and(|it| it.starts_from_input) {
                unsaved.splice(..0, conversation.newest_of(earlier_turns(cx.input())?));
            }
            turns.extend_from_slice(&remembered);
        }
        turns.extend_from_slice(&unsaved);
        Ok((Self { cx, conversation, unsaved, examples }, turns))
    }

    /// Has `turn` stored with the next thing that the model says.
    pub(super) fn add(&mut self, turn: &Arc<Turn>) {
        self.unsaved.push(turn.clone());
    }

    /// Starts to remember the calls of `asked`, of which some may have to wait for a person.
    pub(super) async fn open_round<'r>(
        &'r mut self,
        number: u32,
        asked: &'r Turn,
        may_wait: bool,
    ) -> Result<OpenRound<'r>, Failure> {
        let cx = self.cx;
        let conversation = self.conversation.as_ref();
        let calls = asked.actions().len();
        let call_by_call = may_wait && calls > 1 && cx.is_stored();
        let mut before = std::mem::take(&mut self.unsaved);
        if let Some(conversation) = conversation.filter(|_| call_by_call && !before.is_empty()) {
            conversation
                .append(&append_step(number, None), &std::mem::take(&mut before), &[])
                .await?;
        }
        Ok(OpenRound {
            cx,
            conversation,
            number,
            before,
            asked,
            results: vec![OnceCell::new(); calls],
            call_by_call,
            is_over: false.into(),
        })
    }

    pub(super) async fn close(&mut self, answer: &Turn) -> Result<(), Failure> {
        let Some(conversation) = &self.conversation else { return Ok(()) };
        self.unsaved.push(Arc::new(answer.remembered(answer.content(), Vec::new())));
        conversation.append("append", &self.unsaved, &[]).await
    }

    pub(super) fn note_id(&self, metadata: &mut Metadata) {
        self.conversation.iter().for_each(|open| metadata.insert(SESSION_ID, open.session()));
    }
}

/// What was said before a chat's `message`, if `input` is of the form `{message, messages}`.
fn earlier_turns(input: &Payload) -> Result<Vec<Arc<Turn>>, Failure> {
    let is_a_chat = input.field("message").is_some_and(Value::is_string);
    let is_a_turn = |entry: &Value| entry["content"].is_string() && entry["role"].is_string();
    let entries = input.field("messages").and_then(Value::as_array);
    let entries = entries.filter(|entries| is_a_chat && entries.iter().all(is_a_turn));
    let mut turns = Vec::new();
    for entry in entries.into_iter().flatten() {
        let said = Turn::from_json(entry).map_err(Failure::invalid)?;
        let text = said.content().to_owned();
        let turn = match entry["role"] == "assistant" {
            true => Turn::assistant(text),
            false => Turn::user(text).with_files(said.files().to_vec()),
        };
        // Providers refuse an empty turn.
        if !turn.content().is_empty() || !turn.files().is_empty() {
            turns.push(Arc::new(turn));
        }
    }
    Ok(turns)
}

/// A round whose calls are being answered. Dropped half-way, it stores what there is of it.
pub(super) struct OpenRound<'r> {
    cx: &'r Context,
    conversation: Option<&'r Conversation<'r>>,
    number: u32,
    /// The turns that are stored ahead of it.
    before: Vec<Arc<Turn>>,
    asked: &'r Turn,
    results: Vec<OnceCell<Arc<Turn>>>,
    /// Whether each call is stored as soon as it ends. That is so if the run may be parked during
    /// the round, so that the conversation's other runs see all that has happened meanwhile.
    call_by_call: bool,
    is_over: Cell<bool>,
}

impl OpenRound<'_> {
    pub(super) fn conversation(&self) -> Option<Access> {
        self.conversation.map(Conversation::access)
    }

    pub(super) fn turns_of_call(&self, index: usize) -> Option<CallTurns<'_>> {
        self.conversation.filter(|it| it.needs_pending_turns())?;
        Some(CallTurns {
            append_step: append_step(self.number, self.call_by_call.then_some(index)),
            before: &self.before,
            reply: self.asked,
            text: if index == 0 { self.asked.content() } else { "" },
            action: self.asked.actions().get(index)?,
        })
    }

    /// The steps of those of the `calls` that may have pending turns.
    fn steps_of(&self, calls: Range<usize>) -> Vec<String> {
        let has_pending_turns = self.conversation.is_some_and(Conversation::needs_pending_turns);
        calls.filter(|_| has_pending_turns).map(|index| call_step(self.number, index)).collect()
    }

    pub(super) async fn record(
        &self,
        index: usize,
        Parts { text, files }: Parts,
        success: bool,
    ) -> Result<(), Failure> {
        let Some((call, place)) = self.calls().nth(index) else { return Ok(()) };
        let result = Turn::tool_result(call, text, !success).with_files(files);
        let result = place.get_or_init(|| result.into()).clone();
        let Some(conversation) = self.conversation.filter(|_| self.call_by_call) else {
            return Ok(());
        };
        let turns = self.turns(index == 0, [(call, result)].into_iter());
        conversation
            .append(
                &append_step(self.number, Some(index)),
                &turns,
                &self.steps_of(index..index + 1),
            )
            .await
    }

    /// Gives every call's result, in order.
    pub(super) async fn close(&self) -> Result<Vec<Arc<Turn>>, Failure> {
        self.is_over.set(true);
        let ended =
            || self.calls().filter_map(|(call, result)| Some((call, result.get()?.clone())));
        if let Some(conversation) = self.conversation.filter(|_| !self.call_by_call) {
            conversation
                .append(
                    &append_step(self.number, None),
                    &self.turns(true, ended()),
                    &self.steps_of(0..self.results.len()),
                )
                .await?;
        }
        Ok(ended().map(|(_, result)| result).collect())
    }

    fn calls(&self) -> impl Iterator<Item = (&Action, &OnceCell<Arc<Turn>>)> {
        self.asked.actions().iter().zip(&self.results)
    }

    /// The model's turn with only `calls` in it, and their results.
    fn turns<'c>(
        &self,
        with_text: bool,
        calls: impl Iterator<Item = (&'c Action, Arc<Turn>)>,
    ) -> Vec<Arc<Turn>> {
        let (calls, results): (Vec<_>, Vec<_>) =
            calls.map(|(call, result)| (call.clone(), result)).unzip();
        let text = if with_text { self.asked.content() } else { "" };
        let asked = Arc::new(self.asked.remembered(text, calls));
        self.before.iter().cloned().chain([asked]).chain(results).collect()
    }
}

impl Drop for OpenRound<'_> {
    fn drop(&mut self) {
        let is_lost = !self.is_over.get() && !self.cx.is_suspended();
        let Some(conversation) = self.conversation.filter(|_| is_lost) else { return };
        let unstored =
            || self.calls().filter(|(_, result)| !self.call_by_call || result.get().is_none());
        // Acts go in order, so the one in flight is the first call without a result.
        let mut in_flight = self.cx.has_unrepeatable_call_in_flight().then(cut_off);
        if in_flight.is_none() && unstored().all(|(_, result)| result.get().is_none()) {
            return;
        }
        let mut stopped = |call| {
            let text = in_flight
                .take()
                .unwrap_or("the run was stopped before this call had a result".into());
            Arc::new(Turn::tool_result(call, text, true))
        };
        let calls = unstored()
            .map(|(call, result)| (call, result.get().cloned().unwrap_or_else(|| stopped(call))));
        let turns = self.turns(!self.call_by_call, calls);
        conversation.append_on_cancel(turns, &self.steps_of(0..self.results.len()));
    }
}

/// The step that makes one call of a round.
pub(super) fn call_step(round: u32, index: usize) -> String {
    format!("tool.{round}.{index}")
}

/// The step that stores one call of a round, or else what the round stores as a whole.
fn append_step(round: u32, call: Option<usize>) -> String {
    match call {
        Some(index) => format!("append.{round}.{index}"),
        None => format!("append.{round}"),
    }
}
