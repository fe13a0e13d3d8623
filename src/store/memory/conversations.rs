//! The conversations of the store in memory.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use lru::LruCache;

use super::calls::{Calls, Place};
use crate::llm::{Role, Turn};
use crate::report::TurnRange;
use crate::store::{Access, Append, ConversationFilter, ConversationId, History, Retention};
use crate::timestamp::Timestamp;

const DEFAULT_MAX_IN_MEMORY: usize = 10_000;
/// The first turn that a run needs, if it has read none.
const NO_TURN: u64 = u64::MAX;

pub(super) struct Conversations {
    numbers: HashMap<ConversationId, u64>,
    by_number: HashMap<u64, Conversation>,
    /// Numbers count from 1.
    last_number: u64,
    /// When each conversation that has not ended was last used.
    used_at: LruCache<u64, Timestamp>,
    /// For each stored run, its conversations and the first turn that it needs of each.
    links: HashMap<String, Vec<(u64, u64)>>,
}

struct Conversation {
    id: ConversationId,
    epoch: u64,
    /// The turns before this one have left the conversation, and are kept only for its runs.
    first_turn: u64,
    next_turn: u64,
    /// They end just before `next_turn`.
    turns: VecDeque<Arc<Turn>>,
    /// Its runs, after the first turn that each needs.
    runs: BTreeSet<(u64, String)>,
}

impl Conversation {
    fn turns_from(&self, first: u64) -> impl Iterator<Item = &Arc<Turn>> {
        let count = self.next_turn.saturating_sub(first) as usize;
        self.turns.range(self.turns.len().saturating_sub(count)..)
    }

    fn drop_unneeded_turns(&mut self) {
        let needed_from = self.runs.first().map_or(NO_TURN, |(first, _)| *first);
        let needed = self.turns_from(needed_from.min(self.first_turn)).count();
        self.turns.drain(..self.turns.len() - needed);
    }

    fn passes(&self, filter: &ConversationFilter) -> bool {
        let ConversationId { workflow, session, caller, .. } = &self.id;
        *caller == filter.caller
            && filter.session.as_ref().is_none_or(|wanted| wanted == session)
            && filter.workflow.as_ref().is_none_or(|wanted| wanted == workflow)
    }
}

impl Default for Conversations {
    fn default() -> Self {
        Self {
            numbers: HashMap::default(),
            by_number: HashMap::default(),
            last_number: 0,
            used_at: LruCache::unbounded(),
            links: HashMap::default(),
        }
    }
}

impl Conversations {
    pub(super) fn read(
        &mut self,
        id: &ConversationId,
        reader: Option<&str>,
        retention: Retention,
        calls: &mut Calls,
    ) -> History {
        self.expire(retention, calls);
        let number =
            if reader.is_some() { Some(self.add(id)) } else { self.numbers.get(id).copied() };
        let Some((number, found)) = number.and_then(|it| Some((it, self.by_number.get(&it)?)))
        else {
            return History::default();
        };
        let first = found.first_turn;
        let range = TurnRange { conversation: number, first, count: found.next_turn - first };
        let turns = found.turns_from(first).cloned().collect();
        let history = History { epoch: found.epoch, range, turns, pending: Vec::new() };
        self.used_at.get_mut(&number).into_iter().for_each(|at| *at = retention.now);
        self.link(number, reader, first);
        history
    }

    pub(super) fn roles(
        &mut self,
        id: &ConversationId,
        retention: Retention,
        calls: &mut Calls,
    ) -> (u64, Vec<Role>) {
        self.expire(retention, calls);
        let found = self.numbers.get(id).and_then(|number| self.by_number.get(number));
        found.map_or_else(Default::default, |found| {
            (found.first_turn, found.turns_from(found.first_turn).map(|turn| turn.role()).collect())
        })
    }

    pub(super) fn turns(&self, range: TurnRange) -> Vec<Arc<Turn>> {
        let found = self.by_number.get(&range.conversation);
        let turns = found.into_iter().flat_map(|found| found.turns_from(range.first));
        turns.take(range.count as usize).cloned().collect()
    }

    pub(super) fn append(&mut self, append: Append, writer: Option<&str>, calls: &mut Calls) {
        let (number, is_current) = self.open(&append.to, writer, calls);
        let is_first =
            !append.only_if_pending || append.replaces.iter().all(|id| calls.is_pending(id));
        let Some(found) = self.by_number.get_mut(&number).filter(|_| is_current && is_first) else {
            return;
        };
        append.replaces.iter().for_each(|id| calls.clear_pending(id));
        found.first_turn = append.keep_from.clamp(found.first_turn, found.next_turn);
        found.next_turn += append.turns.len() as u64;
        found.turns.extend(append.turns);
        found.drop_unneeded_turns();
    }

    /// Where a call belongs, and whether that is still the conversation as it is now.
    pub(super) fn open_for_call(
        &mut self,
        to: &Access,
        run: Option<&str>,
        calls: &mut Calls,
    ) -> (Place, bool) {
        let (number, is_current) = self.open(to, run, calls);
        let epoch = to.epoch.or(self.by_number.get(&number).map(|it| it.epoch));
        ((number, epoch.unwrap_or_default()), is_current)
    }

    pub(super) fn delete(&mut self, id: &ConversationId, writer: Option<&str>, calls: &mut Calls) {
        let number = self.add(id);
        self.link(number, writer, NO_TURN);
        self.end(number, true, calls);
    }

    /// Deletes conversations. Returns how many had any text, and their runs.
    pub(super) fn forget(
        &mut self,
        filter: &ConversationFilter,
        calls: &mut Calls,
    ) -> (usize, Vec<String>) {
        let mut numbers = self.passing(filter);
        numbers.retain(|number| {
            let had_calls = calls.erase_text_of_conversation(*number);
            let has_runs = self.by_number.get(number).is_some_and(|it| !it.runs.is_empty());
            had_calls || has_runs || self.used_at.contains(number)
        });
        let runs = self.runs_of(&numbers);
        numbers.iter().for_each(|number| self.end(*number, true, calls));
        (numbers.len(), runs)
    }

    /// Returns how many conversations have changed hands, and their runs.
    pub(super) fn hand_over(
        &mut self,
        filter: &ConversationFilter,
        to: &str,
    ) -> (usize, Vec<String>) {
        let mut numbers = self.passing(filter);
        numbers.retain(|number| {
            let Some(found) = self.by_number.get_mut(number) else { return false };
            let id = ConversationId { caller: to.into(), ..found.id.clone() };
            let is_taken = self.numbers.get(&id).is_some_and(|other| self.used_at.contains(other));
            let moves = self.used_at.contains(number) && !is_taken;
            if moves {
                self.numbers.remove(&std::mem::replace(&mut found.id, id.clone()));
                self.numbers.insert(id, *number);
            }
            moves
        });
        (numbers.len(), self.runs_of(&numbers))
    }

    pub(super) fn link_by_id(&mut self, id: &ConversationId, run: &str) {
        let number = self.add(id);
        self.link(number, Some(run), NO_TURN);
    }

    /// Whether the run belongs to a conversation with this `sessionId`.
    pub(super) fn has_run(&self, session: &str, run: &str) -> bool {
        let links = self.links.get(run).into_iter().flatten();
        links
            .filter_map(|(number, _)| self.by_number.get(number))
            .any(|it| it.id.session == session)
    }

    /// Takes a run out of all its conversations.
    pub(super) fn unlink(&mut self, run: &str, calls: &mut Calls) {
        for (number, first) in self.links.remove(run).unwrap_or_default() {
            self.by_number.get_mut(&number).map(|found| found.runs.remove(&(first, run.into())));
            self.sweep(number, calls);
        }
    }

    pub(super) fn expire(&mut self, retention: Retention, calls: &mut Calls) {
        let Some(ttl) = retention.ttl else { return };
        while let Some((&oldest, _)) =
            self.used_at.peek_lru().filter(|(_, at)| at.after(ttl) <= retention.now)
        {
            self.end(oldest, false, calls);
        }
    }

    /// Returns the conversation's number, and whether it is still the one that the writer read.
    fn open(&mut self, to: &Access, writer: Option<&str>, calls: &mut Calls) -> (u64, bool) {
        self.expire(to.retention, calls);
        let number = self.add(&to.id);
        self.link(number, writer, NO_TURN);
        let epoch = self.by_number.get(&number).map(|found| found.epoch);
        let is_current = to.epoch.is_none() || to.epoch == epoch;
        if is_current {
            self.used_at.put(number, to.retention.now);
        }
        let most = to.retention.max_conversations.unwrap_or(DEFAULT_MAX_IN_MEMORY);
        while let Some((&oldest, _)) = self.used_at.peek_lru().filter(|_| self.used_at.len() > most)
        {
            self.end(oldest, false, calls);
        }
        (number, is_current)
    }

    /// The conversation's number. If it is new, it is added as one that has not begun.
    fn add(&mut self, id: &ConversationId) -> u64 {
        if let Some(number) = self.numbers.get(id) {
            return *number;
        }
        self.last_number += 1;
        let new = Conversation {
            id: id.clone(),
            epoch: 0,
            first_turn: 0,
            next_turn: 0,
            turns: VecDeque::new(),
            runs: BTreeSet::new(),
        };
        self.numbers.insert(id.clone(), self.last_number);
        self.by_number.insert(self.last_number, new);
        self.last_number
    }

    fn link(&mut self, number: u64, run: Option<&str>, mut first: u64) {
        let Some((run, found)) = run.zip(self.by_number.get_mut(&number)) else { return };
        let links = self.links.entry(run.into()).or_default();
        for (_, earlier) in links.extract_if(.., |(known, _)| *known == number) {
            found.runs.remove(&(earlier, run.into()));
            first = first.min(earlier);
        }
        links.push((number, first));
        found.runs.insert((first, run.into()));
    }

    fn end(&mut self, number: u64, is_deleted: bool, calls: &mut Calls) {
        self.used_at.pop(&number);
        if let Some(found) = self.by_number.get_mut(&number) {
            found.first_turn = found.next_turn;
            found.epoch += u64::from(is_deleted);
        }
        calls.clear_pending_of_conversation(number);
        self.sweep(number, calls);
    }

    /// Erases what neither the conversation nor its runs need any more.
    fn sweep(&mut self, number: u64, calls: &mut Calls) {
        let Some(found) = self.by_number.get_mut(&number) else { return };
        found.drop_unneeded_turns();
        if self.used_at.contains(&number) || !found.runs.is_empty() {
            return;
        }
        // The epoch of a deleted conversation stays, for turns that are still under way.
        if calls.prune_conversation(number) && found.epoch == 0 {
            if self.numbers.get(&found.id) == Some(&number) {
                self.numbers.remove(&found.id);
            }
            self.by_number.remove(&number);
        }
    }

    fn passing(&self, filter: &ConversationFilter) -> Vec<u64> {
        self.by_number
            .iter()
            .filter(|(_, it)| it.passes(filter))
            .map(|(number, _)| *number)
            .collect()
    }

    fn runs_of(&self, numbers: &[u64]) -> Vec<String> {
        let found = numbers.iter().filter_map(|number| self.by_number.get(number));
        let runs: BTreeSet<_> = found.flat_map(|it| &it.runs).map(|(_, run)| run.clone()).collect();
        runs.into_iter().collect()
    }
}
