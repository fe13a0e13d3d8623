//! Reading and changing a stored conversation, each time as a step.

use std::cell::Cell;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

use super::Effects;
use super::step::OpenStep;
use crate::failure::Failure;
use crate::llm::context::BYTES_PER_TOKEN;
use crate::llm::{Media, Turn, WholeTurns};
use crate::message::JsonSize;
use crate::policy::calls::{EarlierCall, RunState};
use crate::report::{StepKind, TurnRange};
use crate::store::{
    Access, Append, Change, ConversationId, History, PendingTurns, Turns, turns_to_drop,
};

/// In bytes, for a conversation with no `maxTurns`. Each message loads all of it.
const LARGEST_CONVERSATION: usize = 16 << 20;
/// What a turn counts for beside its text, since many short turns are slow to load too.
const BYTES_PER_TURN: usize = 2 << 10;
/// Files count at this fraction of their size, so that the largest one leaves room for its conversation.
const FILE_BYTES_PER_BYTE: usize = 8;

/// One conversation of the run's workflow and caller.
pub(crate) struct Conversation<'a> {
    effects: &'a Effects,
    id: Arc<ConversationId>,
    /// `None` for a conversation that is bounded by its size.
    max_turns: Option<usize>,
    /// The number of the first turn to keep, if loading has left some out and they are still stored.
    keep_from: Cell<u64>,
    /// See [`Access::epoch`].
    epoch: Cell<Option<u64>>,
    /// How many turns it had when this last read or changed it.
    length: Cell<Option<usize>>,
}

/// The outcome of the step that loads a conversation.
#[derive(Serialize, Deserialize)]
struct Loaded {
    epoch: u64,
    /// Where the first of `turns` are stored. The rest are pending turns.
    range: TurnRange,
    #[serde(serialize_with = "whole")]
    turns: Turns,
}

fn whole<S: Serializer>(turns: &Turns, serializer: S) -> Result<S::Ok, S::Error> {
    WholeTurns(turns).serialize(serializer)
}

/// [`Loaded`] in a journal, where format 3 has the turns alone.
#[derive(Serialize)]
struct Journaled(Loaded);

impl<'de> Deserialize<'de> for Journaled {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct EitherForm;

        impl<'de> Visitor<'de> for EitherForm {
            type Value = Loaded;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a conversation")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Loaded, A::Error> {
                Loaded::deserialize(MapAccessDeserializer::new(map))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Loaded, A::Error> {
                let turns = Turns::deserialize(SeqAccessDeserializer::new(list))?;
                Ok(Loaded { epoch: 0, range: TurnRange::default(), turns })
            }
        }
        from.deserialize_any(EitherForm).map(Self)
    }
}

impl Effects {
    pub(crate) fn conversation(
        &self,
        session: String,
        max_turns: Option<u32>,
    ) -> Result<Conversation<'_>, Failure> {
        if session.trim().is_empty() {
            return Err(Failure::invalid("sessionId is empty"));
        }
        let id = self.conversation_id(&session);
        let epoch = self.run.loaded.lock().get(&id.name()).copied();
        Ok(Conversation {
            effects: self,
            epoch: epoch.into(),
            id: Arc::new(id),
            max_turns: max_turns.map(|turns| turns as usize),
            keep_from: Cell::new(0),
            length: Cell::new(None),
        })
    }

    /// The conversation with this id, if the run has loaded it.
    pub(crate) fn loaded_conversation(&self, session: &str) -> Option<Access> {
        let id = Arc::new(self.conversation_id(session));
        let epoch = Some(*self.run.loaded.lock().get(&id.name())?);
        Some(Access { id, epoch, retention: self.config().retention() })
    }

    fn conversation_id(&self, session: &str) -> ConversationId {
        self.run.substitutes.conversation(self.live_conversation_id(session))
    }

    /// A sub-agent's conversations are among those of the run's workflow, under its path.
    fn live_conversation_id(&self, session: &str) -> ConversationId {
        let child_path = self.child().map(|child| format!("{}/", child.path)).unwrap_or_default();
        ConversationId {
            child_path,
            ..self.run.names.conversation(session.into(), &self.run.caller)
        }
    }

    /// The conversation that the node's calls belong to if it names none.
    pub(super) fn default_conversation(&self) -> Option<Access> {
        if let Some(child) = self.child() {
            return child.conversation.clone();
        }
        let id = self.run.schedule.clone()?;
        Some(Access { id, epoch: None, retention: self.config().retention() })
    }

    /// `turns` as a conversation is to keep them. A retry may store a reply that its earlier run has
    /// stored too, and providers refuse a history in which a call's id comes twice.
    pub(super) fn for_conversation(&self, turns: Vec<Arc<Turn>>) -> Vec<Arc<Turn>> {
        if self.retried().is_none() {
            return turns;
        }
        turns.iter().map(|turn| turn.with_other_call_ids(&self.run.id).into()).collect()
    }

    /// Stands for the conversation with this id, until that is deleted.
    pub(crate) fn conversation_digest(&self, session: &str) -> String {
        let name = &self.conversation_id(session).name();
        let epoch = self.run.loaded.lock().get(name).copied().unwrap_or_default().to_string();
        crate::digest::short(&[&self.run.names.conversations, &self.run.caller, name, &epoch])
    }

    /// `access` for a write that is made now.
    pub(super) fn renewed(&self, access: &Access) -> Access {
        Access { retention: self.config().retention(), ..access.clone() }
    }
}

impl Conversation<'_> {
    pub(crate) fn session(&self) -> &str {
        &self.id.session
    }

    pub(crate) fn access(&self) -> Access {
        Access {
            id: self.id.clone(),
            epoch: self.epoch.get(),
            retention: self.effects.config().retention(),
        }
    }

    /// Whether its calls need pending turns. Without a store that outlives the process, a run that
    /// is not stored is never stopped without a chance to append.
    pub(crate) fn needs_pending_turns(&self) -> bool {
        self.effects.run.journal.is_some() || self.effects.services().store.is_durable()
    }

    pub(crate) async fn load(&self) -> Result<Turns, Failure> {
        let read = async |_: &OpenStep<'_>| {
            let loaded = self.read().await?;
            self.offer_to_journal(&loaded);
            Ok(Journaled(loaded))
        };
        let request = || json!({ "load": self.id.name() });
        let Journaled(loaded) = self.step("load", request, read).await?;
        // Its text is bounded more tightly than its files, which can come to 128 MiB.
        let files = loaded.turns.iter().flat_map(|turn| turn.files());
        let file_bytes = JsonSize::of_bytes(files.map(Media::bytes).sum());
        self.effects.run.memory.hold(file_bytes.memory_with_copies())?;
        self.offer_to_journal(&loaded);
        self.epoch.set(Some(loaded.epoch));
        self.effects.run.loaded.lock().insert(self.id.name(), loaded.epoch);
        Ok(loaded.turns)
    }

    /// As many of the last of `turns` as it would keep.
    pub(crate) fn newest_of(&self, mut turns: Vec<Arc<Turn>>) -> Vec<Arc<Turn>> {
        turns.drain(..self.surplus(&turns));
        turns
    }

    /// How many of the first of `turns` it would not keep.
    fn surplus(&self, turns: &[Arc<Turn>]) -> usize {
        let max_turns = self.max_turns.unwrap_or_else(|| turns_within_size(turns));
        if turns.len() <= max_turns {
            return 0;
        }
        turns_to_drop(&Vec::from_iter(turns.iter().map(|turn| turn.role())), max_turns)
    }

    /// Appends `turns`, in place of the pending turns of the calls that are the steps `calls`.
    pub(crate) async fn append(
        &self,
        step: &str,
        turns: &[Arc<Turn>],
        calls: &[String],
    ) -> Result<(), Failure> {
        let take = async |step: &OpenStep<'_>| {
            let mut append = self.appending(turns.into(), calls);
            self.trim(&mut append).await?;
            step.commit_with(Change::Append(append));
            Ok(())
        };
        let request = || json!({ "append": self.id.name(), "turns": turns.len() });
        self.step(step, request, take).await
    }

    /// Appends without a step and without waiting, for a message that is being cancelled.
    pub(crate) fn append_on_cancel(&self, turns: Vec<Arc<Turn>>, calls: &[String]) {
        let change = Change::Append(self.appending(turns, calls));
        drop(self.effects.services().store.backend().write(None, vec![change]));
    }

    pub(crate) async fn delete(&self) -> Result<(), Failure> {
        let take = async |step: &OpenStep<'_>| {
            step.commit_with(Change::Delete(self.id.clone()));
            Ok(())
        };
        // What this run appends from here on begins a new conversation.
        self.effects.run.loaded.lock().remove(&self.id.name());
        self.step("delete", || json!({ "delete": self.id.name() }), take).await
    }

    /// A retry neither reads nor changes the conversation again where its earlier run has.
    async fn step<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        request: impl FnOnce() -> Value,
        take: impl AsyncFnOnce(&OpenStep<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let effects = self.effects;
        let reuse_or_take = async |step: &OpenStep<'_>| match effects.retraced_step(step, name) {
            Some(earlier) => step.reuse(earlier),
            None => take(step).await,
        };
        effects.step(StepKind::Memory, name, request, reuse_or_take).await
    }

    /// The stored turns, followed by those that tell of the calls of runs that have stopped.
    async fn read(&self) -> Result<Loaded, Failure> {
        let mut history = self.history().await?;
        if history.pending.iter().any(|(call, _)| call.run_state == RunState::Ended) {
            Box::pin(self.append_for_ended_runs(&history)).await?;
            history = self.history().await?;
        }
        let History { epoch, mut range, mut turns, pending } = history;
        self.length.set(Some(turns.len()));
        turns.extend(turns_of(
            pending.iter().filter(|(call, _)| call.run_state != RunState::Driven),
        ));
        if epoch == 0 && self.effects.run.substitutes.fixtures.is_some() {
            let mut all = Box::pin(self.turns_before_script()).await?;
            if !all.is_empty() {
                all.append(&mut turns);
                let turns = self.newest_of(all).into();
                return Ok(Loaded { epoch, range: TurnRange::default(), turns });
            }
        }
        let dropped = self.surplus(&turns);
        if dropped > 0 {
            turns.drain(..dropped);
            range.first += dropped as u64;
            self.keep_from.set(range.first);
            range.count = range.count.saturating_sub(dropped as u64);
        }
        Ok(Loaded { epoch, range, turns: turns.into() })
    }

    /// What a scripted conversation starts with: the script's `history`, or else the live conversation
    /// that it is kept apart from.
    async fn turns_before_script(&self) -> Result<Vec<Arc<Turn>>, Failure> {
        let effects = self.effects;
        let fixtures = effects.run.substitutes.fixtures.as_ref();
        if let Some(turns) = fixtures.and_then(|fixtures| fixtures.history(&self.id.name())) {
            return Ok(turns.into());
        }
        let live = effects.live_conversation_id(&self.id.session);
        if live == *self.id {
            return Ok(Vec::new());
        }
        let store = effects.services().store.backend();
        Ok(store.history(&live, None, effects.config().retention()).await?.turns)
    }

    async fn history(&self) -> Result<History, Failure> {
        let run = &self.effects.run;
        let reader = run.journal.as_ref().map(|_| &*run.id);
        let services = self.effects.services();
        Ok(services.store.backend().history(&self.id, reader, services.config.retention()).await?)
    }

    /// A run that has ended will never append its pending turns, so the next reader does.
    async fn append_for_ended_runs(&self, history: &History) -> Result<(), Failure> {
        let left = || history.pending.iter().filter(|(call, _)| call.run_state == RunState::Ended);
        let append = Append {
            to: Access { epoch: Some(history.epoch), ..self.access() },
            turns: turns_of(left()),
            keep_from: 0,
            replaces: left().map(|(call, _)| call.record.facts.id.clone()).collect(),
            only_if_pending: true,
        };
        Ok(self
            .effects
            .services()
            .store
            .backend()
            .write(None, vec![Change::Append(append)])
            .await?)
    }

    /// Lets the run's steps refer to the stored turns, in place of holding copies. The store keeps
    /// them for the run that read them, which a retry may outlast.
    fn offer_to_journal(&self, Loaded { range, turns, .. }: &Loaded) {
        if let Some((journal, stored)) =
            self.effects.run.journal.as_ref().zip(turns.get(..range.count as usize))
            && self.effects.retried().is_none()
        {
            journal.add_history(*range, stored);
        }
    }

    fn appending(&self, turns: Vec<Arc<Turn>>, calls: &[String]) -> Append {
        let replaces = calls.iter().map(|step| self.effects.idempotency_key(step)).collect();
        let turns = self.effects.for_conversation(turns);
        Append { to: self.access(), turns, keep_from: 0, replaces, only_if_pending: false }
    }

    /// Has `append` leave no more turns than the conversation keeps.
    async fn trim(&self, append: &mut Append) -> Result<(), Failure> {
        let Some(max_turns) = self.max_turns else {
            append.keep_from = self.keep_from.take();
            return Ok(());
        };
        self.length.update(|length| length.map(|length| length + append.turns.len()));
        if self.length.get().is_some_and(|length| length <= max_turns) {
            return Ok(());
        }
        let store = self.effects.services().store.backend();
        let (first, mut roles) = store.turn_roles(&self.id, append.to.retention).await?;
        let stored = roles.len();
        roles.extend(append.turns.iter().map(|turn| turn.role()));
        let dropped = turns_to_drop(&roles, max_turns);
        append.keep_from = first + dropped.min(stored) as u64;
        append.turns.drain(..dropped.saturating_sub(stored));
        self.length.set(Some(roles.len() - dropped));
        Ok(())
    }
}

/// How many of the latest `turns` a conversation keeps if it is bounded by size. Once it is too
/// large it is halved, since each trim voids the provider's cache.
fn turns_within_size(turns: &[Arc<Turn>]) -> usize {
    let size = |turn: &Arc<Turn>| {
        let files: usize = turn.files().iter().map(Media::bytes).sum();
        BYTES_PER_TURN + turn.tokens() * BYTES_PER_TOKEN + files / FILE_BYTES_PER_BYTE
    };
    if turns.iter().map(size).sum::<usize>() <= LARGEST_CONVERSATION {
        return turns.len();
    }
    let sizes = turns.iter().rev().scan(0, |total, turn| {
        *total += size(turn);
        Some(*total)
    });
    sizes.take_while(|total| *total <= LARGEST_CONVERSATION / 2).count().max(1)
}

/// The turns that tell of those calls that were sent.
fn turns_of<'a>(calls: impl Iterator<Item = &'a (EarlierCall, PendingTurns)>) -> Vec<Arc<Turn>> {
    let mut turns = Vec::new();
    let mut replies = HashSet::new();
    for (_, pending) in calls.filter(|(call, _)| call.record.facts.state.was_sent()) {
        if replies.insert(&pending.reply) {
            turns.extend_from_slice(&pending.before);
        }
        turns.extend_from_slice(&pending.turns);
    }
    turns
}
