//! An agent's memory. Each round is stored as it ends, so a later failure cannot hide a side effect.

use std::cell::RefCell;
use std::sync::Arc;

use crate::actors::node::{Context, Dynamic, Options, parse};
use crate::actors::nodes::session_memory::{Conversation, DEFAULT_MAX_TURNS, SESSION_ID};
use crate::expr::Template;
use crate::failure::{Failure, OUTCOME_UNKNOWN};
use crate::llm::Turn;
use crate::message::Metadata;

pub(super) struct MemoryOptions {
    session_id: Template,
    max_turns: Dynamic<u32>,
}

impl MemoryOptions {
    pub(super) fn read(options: &mut Options<'_>) -> Option<Self> {
        options.mandatory(SESSION_ID);
        let max_turns = options.dynamic_or("maxTurns", parse::count, DEFAULT_MAX_TURNS);
        Some(Self { session_id: options.template(SESSION_ID)?, max_turns })
    }
}

pub(super) struct Memory<'a> {
    cx: &'a Context,
    conversation: Option<Conversation<'a>>,
    /// The user's turns, which are stored together with the first thing that answers them.
    unsaved: Vec<Arc<Turn>>,
}

type Results = RefCell<Vec<Option<Arc<Turn>>>>;

impl<'a> Memory<'a> {
    /// Also gives the turns to start from. Beside a `prompt`, `messages` are examples: they go
    /// first and are not stored. Without one, they are what the user says.
    pub(super) async fn open(
        options: Option<&MemoryOptions>,
        messages: Vec<Arc<Turn>>,
        prompt: Option<Arc<Turn>>,
        cx: &'a Context,
    ) -> Result<(Self, Vec<Arc<Turn>>), Failure> {
        let (mut turns, unsaved) = match prompt {
            Some(prompt) => (messages, vec![prompt]),
            None => (Vec::new(), messages),
        };
        let conversation = options
            .map(|options| Conversation::new(&options.session_id, options.max_turns.value(cx)?, cx))
            .transpose()?;
        if let Some(conversation) = &conversation {
            turns.extend_from_slice(&conversation.load().await?);
        }
        turns.extend_from_slice(&unsaved);
        Ok((Self { cx, conversation, unsaved }, turns))
    }

    pub(super) async fn append_round(
        &mut self,
        round: u32,
        asked: &Turn,
        results: &[Arc<Turn>],
    ) -> Result<(), Failure> {
        let Some(conversation) = &self.conversation else { return Ok(()) };
        let turns = self.turns_of(asked, results.iter().cloned());
        self.unsaved.clear();
        conversation.append(&format!("append.{round}"), &turns).await
    }

    pub(super) async fn close(&mut self, answer: &Turn) -> Result<(), Failure> {
        let Some(conversation) = &self.conversation else { return Ok(()) };
        conversation.append("append", &self.turns_of(answer, std::iter::empty())).await
    }

    pub(super) fn note_id(&self, metadata: &mut Metadata) {
        self.conversation.iter().for_each(|open| metadata.insert(SESSION_ID, open.id.as_str()));
    }

    /// Stores what there is of a round if the message is dropped in the middle of it.
    pub(super) fn if_dropped<'r>(
        &'r self,
        asked: &'r Turn,
        results: &'r Results,
    ) -> Unfinished<'r> {
        Unfinished { memory: self, asked, results, stores: true }
    }

    fn turns_of(&self, said: &Turn, results: impl Iterator<Item = Arc<Turn>>) -> Vec<Arc<Turn>> {
        // Reasoning is bound to the history that it was made in, which trimming changes.
        let said = Arc::new(said.without_reasoning());
        self.unsaved.iter().cloned().chain([said]).chain(results).collect()
    }
}

pub(super) struct Unfinished<'r> {
    memory: &'r Memory<'r>,
    asked: &'r Turn,
    results: &'r Results,
    stores: bool,
}

impl Unfinished<'_> {
    pub(super) fn finished(mut self) {
        self.stores = false;
    }

    /// For a round that stops here, but that a stored run will take again.
    pub(super) fn unless_resumable(mut self) {
        self.stores = self.memory.cx.run.journal.is_none();
    }
}

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        let (Memory { cx, conversation, .. }, results) = (self.memory, self.results.borrow());
        let in_doubt = cx.unrepeatable.get() > 0;
        let had_effect = in_doubt || results.iter().any(Option::is_some);
        let stores = self.stores && had_effect && !cx.run.is_suspended(cx.shared());
        let Some(conversation) = conversation.as_ref().filter(|_| stores) else { return };
        let stopped = match in_doubt {
            true => format!("{OUTCOME_UNKNOWN}: the run was stopped before this call ended"),
            false => "the run was stopped before this call was made".into(),
        };
        let results = self.asked.actions().iter().zip(results.iter()).map(|(call, result)| {
            result
                .clone()
                .unwrap_or_else(|| Arc::new(Turn::tool_result(call, stopped.clone(), true)))
        });
        conversation.append_on_the_way_out(&self.memory.turns_of(self.asked, results));
    }
}
