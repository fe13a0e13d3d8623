//! The call records of the store in memory.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use crate::policy::calls::{CallFacts, CallRecord, EarlierCall, Relation, Review, RunState};
use crate::store::backend::MOST_EARLIER_CALLS;
use crate::store::{CallWrite, PendingTurns};

/// A conversation's number and its epoch.
pub(super) type Place = (u64, u64);

#[derive(Default)]
pub(super) struct Calls {
    numbers: HashMap<String, u64>,
    by_number: HashMap<u64, StoredCall>,
    last_number: u64,
    index: BTreeMap<Key, BTreeSet<u64>>,
}

struct StoredCall {
    record: CallRecord,
    review: Review,
    place: Option<Place>,
    pending: Option<PendingTurns>,
    is_of_stored_run: bool,
}

/// Something that calls are looked up by.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Run(String),
    Conversation(u64),
    Open(Place),
    Pending(u64),
    Arguments(Place, String),
    Once(String),
}

impl StoredCall {
    fn keys(&self) -> impl Iterator<Item = Key> + use<> {
        let facts = &self.record.facts;
        let counts = facts.state.is_open() || facts.state.was_sent();
        let place = self.place;
        let keys = [
            Some(Key::Run(facts.run.clone())),
            place.map(|(number, _)| Key::Conversation(number)),
            place.filter(|_| facts.state.is_open()).map(Key::Open),
            place.filter(|_| self.pending.is_some()).map(|(number, _)| Key::Pending(number)),
            place.filter(|_| counts).map(|it| Key::Arguments(it, facts.arguments_digest.clone())),
            facts.once_key.clone().filter(|_| counts).map(Key::Once),
        ];
        keys.into_iter().flatten()
    }

    fn as_earlier(
        &self,
        relation: Relation,
        run_state: impl Fn(&str, bool) -> RunState,
    ) -> EarlierCall {
        let run_state = run_state(&self.record.facts.run, self.is_of_stored_run);
        EarlierCall { record: self.record.clone(), review: self.review, run_state, relation }
    }
}

impl Calls {
    pub(super) fn put(&mut self, call: CallWrite, place: Option<Place>, is_of_stored_run: bool) {
        let CallWrite { mut record, mut pending, .. } = call;
        let mut review = Review::None;
        let known = self.numbers.get(&record.facts.id).copied();
        if let Some(old) = known.and_then(|number| self.remove(number)) {
            record.text = old.record.text.and(record.text);
            pending = old.pending.and(pending);
            review = old.review;
        }
        let is_needed = is_of_stored_run
            || place.is_some()
            || record.facts.once_key.is_some()
            || record.facts.state.is_open();
        if is_needed {
            self.last_number += 1;
            let call = StoredCall { record, review, place, pending, is_of_stored_run };
            self.insert(known.unwrap_or(self.last_number), call);
        }
    }

    pub(super) fn bearing_on(
        &self,
        call: &CallFacts,
        place: Option<Place>,
        run_state: impl Fn(&str, bool) -> RunState,
    ) -> Vec<EarlierCall> {
        let latest =
            |key| self.lookup(&key).into_iter().flatten().rev().take(MOST_EARLIER_CALLS + 1);
        let mut numbers: BTreeSet<u64> = BTreeSet::new();
        numbers.extend(call.once_key.clone().map(Key::Once).into_iter().flat_map(latest));
        if let Some(place) = place {
            numbers.extend(self.lookup(&Key::Open(place)).into_iter().flatten());
            numbers.extend(latest(Key::Arguments(place, call.arguments_digest.clone())));
        }
        let found = numbers.iter().filter_map(|number| self.by_number.get(number));
        let earlier = |other: &StoredCall| {
            let is_near = place.is_some() && other.place == place;
            other.as_earlier(
                if is_near { Relation::Conversation } else { Relation::Key },
                &run_state,
            )
        };
        found.filter(|other| other.record.facts.id != call.id).map(earlier).collect()
    }

    pub(super) fn of_run(
        &self,
        run: &str,
        run_state: impl Fn(&str, bool) -> RunState,
    ) -> Vec<EarlierCall> {
        let calls = self.all(&Key::Run(run.into()));
        calls.map(|call| call.as_earlier(Relation::Run, &run_state)).collect()
    }

    pub(super) fn pending(
        &self,
        place: Place,
        run_state: impl Fn(&str, bool) -> RunState,
    ) -> Vec<(EarlierCall, PendingTurns)> {
        let calls = self.all(&Key::Pending(place.0)).filter(|call| call.place == Some(place));
        let with_turns = |call: &StoredCall| {
            Some((call.as_earlier(Relation::Conversation, &run_state), call.pending.clone()?))
        };
        calls.filter_map(with_turns).collect()
    }

    pub(super) fn is_pending(&self, id: &str) -> bool {
        let call = self.numbers.get(id).and_then(|number| self.by_number.get(number));
        call.is_some_and(|call| call.pending.is_some())
    }

    pub(super) fn review(&mut self, id: &str, review: Review) {
        if let Some(call) = self.numbers.get(id).and_then(|number| self.by_number.get_mut(number)) {
            call.review = call.review.max(review);
        }
    }

    pub(super) fn clear_pending(&mut self, id: &str) {
        if let Some(&number) = self.numbers.get(id).filter(|_| self.is_pending(id))
            && let Some(call) = self.remove(number)
        {
            self.insert(number, StoredCall { pending: None, ..call });
        }
    }

    pub(super) fn clear_pending_of_conversation(&mut self, conversation: u64) {
        self.edit(&Key::Pending(conversation), |call| Some(StoredCall { pending: None, ..call }));
    }

    /// Returns whether there was any.
    pub(super) fn erase_text_of_conversation(&mut self, conversation: u64) -> bool {
        let key = Key::Conversation(conversation);
        let had_text = self.all(&key).any(|call| call.record.text.is_some());
        self.edit(&key, |call| Some(without_text(call)));
        had_text
    }

    pub(super) fn erase_text_of_run(&mut self, run: &str) {
        self.edit(&Key::Run(run.into()), |call| Some(without_text(call)));
    }

    /// Of a run that is erased, only what its conversation and its `once` keys need is kept.
    pub(super) fn prune_run(&mut self, run: &str) {
        self.edit(&Key::Run(run.into()), |mut call| {
            if call.record.facts.once_key.is_none() {
                call.place?;
                call.record.text = None;
            }
            Some(call)
        });
    }

    /// Erases a conversation's calls, except those with a `once` key. Returns whether none is left.
    pub(super) fn prune_conversation(&mut self, conversation: u64) -> bool {
        let key = Key::Conversation(conversation);
        self.edit(&key, |call| call.record.facts.once_key.is_some().then_some(call));
        self.lookup(&key).is_none()
    }

    fn lookup(&self, key: &Key) -> Option<&BTreeSet<u64>> {
        self.index.get(key)
    }

    fn all(&self, key: &Key) -> impl Iterator<Item = &StoredCall> + use<'_> {
        self.lookup(key).into_iter().flatten().filter_map(|number| self.by_number.get(number))
    }

    /// Replaces each call under `key` by what `change` gives.
    fn edit(&mut self, key: &Key, change: impl Fn(StoredCall) -> Option<StoredCall>) {
        for number in self.lookup(key).cloned().unwrap_or_default() {
            if let Some(call) = self.remove(number).and_then(&change) {
                self.insert(number, call);
            }
        }
    }

    fn insert(&mut self, number: u64, call: StoredCall) {
        call.keys().for_each(|key| _ = self.index.entry(key).or_default().insert(number));
        self.numbers.insert(call.record.facts.id.clone(), number);
        self.by_number.insert(number, call);
    }

    fn remove(&mut self, number: u64) -> Option<StoredCall> {
        let call = self.by_number.remove(&number)?;
        self.numbers.remove(&call.record.facts.id);
        for key in call.keys() {
            if self.index.get_mut(&key).is_some_and(|all| all.remove(&number) && all.is_empty()) {
                self.index.remove(&key);
            }
        }
        Some(call)
    }
}

fn without_text(call: StoredCall) -> StoredCall {
    StoredCall { record: CallRecord { text: None, ..call.record }, pending: None, ..call }
}
