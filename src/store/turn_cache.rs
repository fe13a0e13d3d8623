//! The parsed turns of the conversations that were read last. Each message reads its whole conversation,
//! and most of that is as the message before found it.

use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;

use super::json::parse;
use crate::llm::Turn;
use crate::message::JsonSize;
use crate::report::TurnRange;

const MOST_BYTES: usize = 32 << 20;

/// A cached turn is used only if the store still has the same text for it, so it does not matter what
/// other processes have done meanwhile.
pub(super) struct TurnCache(Mutex<Conversations>);

struct Conversations {
    by_number: LruCache<u64, Cached>,
    bytes: usize,
}

#[derive(Default)]
struct Cached {
    /// The number of the first of `turns`.
    first: u64,
    /// Each with the memory that it takes.
    turns: Vec<(Arc<Turn>, usize)>,
}

impl Default for TurnCache {
    fn default() -> Self {
        Self(Mutex::new(Conversations { by_number: LruCache::unbounded(), bytes: 0 }))
    }
}

impl TurnCache {
    /// Starts on the turns of `range`, whose texts are then given to the reader in order.
    pub(super) fn reader(&self, range: TurnRange) -> TurnReader<'_> {
        let earlier = self.0.lock().remove(range.conversation);
        let now = Cached { first: range.first, turns: Vec::new() };
        TurnReader { cache: self, conversation: range.conversation, earlier, now }
    }

    pub(super) fn clear(&self) {
        *self.0.lock() = Self::default().0.into_inner();
    }
}

impl Conversations {
    fn remove(&mut self, conversation: u64) -> Cached {
        let cached = self.by_number.pop(&conversation).unwrap_or_default();
        self.bytes -= cached.bytes();
        cached
    }

    fn insert(&mut self, conversation: u64, cached: Cached) {
        self.remove(conversation);
        let bytes = cached.bytes();
        if !(1..=MOST_BYTES).contains(&bytes) {
            return;
        }
        self.bytes += bytes;
        self.by_number.put(conversation, cached);
        while self.bytes > MOST_BYTES
            && let Some((_, oldest)) = self.by_number.pop_lru()
        {
            self.bytes -= oldest.bytes();
        }
    }
}

impl Cached {
    fn bytes(&self) -> usize {
        self.turns.iter().map(|(_, bytes)| bytes).sum()
    }

    fn get(&self, number: u64) -> Option<&(Arc<Turn>, usize)> {
        self.turns.get(usize::try_from(number.checked_sub(self.first)?).ok()?)
    }
}

pub(super) struct TurnReader<'a> {
    cache: &'a TurnCache,
    conversation: u64,
    earlier: Cached,
    now: Cached,
}

impl TurnReader<'_> {
    pub(super) fn read(&mut self, text: &str) -> serde_json::Result<()> {
        let number = self.now.first + self.now.turns.len() as u64;
        let is_unchanged = |turn: &Turn| turn.kept_json().is_some_and(|json| json.get() == text);
        let turn = match self.earlier.get(number).filter(|(turn, _)| is_unchanged(turn)) {
            Some(cached) => cached.clone(),
            None => {
                let memory = JsonSize::of_text(text.as_bytes()).memory_with_copies();
                (Arc::new(parse::<Turn>(text)?.keeping_its_json()), memory)
            }
        };
        self.now.turns.push(turn);
        Ok(())
    }

    pub(super) fn finish(self) -> Vec<Arc<Turn>> {
        let turns = self.now.turns.iter().map(|(turn, _)| turn.clone()).collect();
        self.cache.0.lock().insert(self.conversation, self.now);
        turns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(cache: &TurnCache, conversation: u64, first: u64, said: &[&str]) -> Vec<Arc<Turn>> {
        let mut reader = cache.reader(TurnRange { conversation, first, count: said.len() as u64 });
        for text in said {
            reader.read(&serde_json::to_string(&Turn::user((*text).into())).unwrap()).unwrap();
        }
        reader.finish()
    }

    #[test]
    fn a_turn_is_parsed_again_only_if_its_text_has_changed() {
        let cache = TurnCache::default();
        let before = read(&cache, 1, 0, &["a", "b", "c"]);
        let after = read(&cache, 1, 1, &["b", "other", "d"]);
        assert!(Arc::ptr_eq(&before[1], &after[0]));
        assert_eq!(Vec::from_iter(after.iter().map(|turn| turn.content())), ["b", "other", "d"]);
    }

    #[test]
    fn the_conversations_that_were_read_longest_ago_make_room() {
        let cache = TurnCache::default();
        let long = "x".repeat(MOST_BYTES / 10);
        let turns = [0, 1, 2].map(|number| Arc::downgrade(&read(&cache, number, 0, &[&long])[0]));
        assert_eq!(turns.each_ref().map(|turn| turn.strong_count()), [0, 1, 1]);
        cache.clear();
        assert_eq!(turns.map(|turn| turn.strong_count()), [0; 3]);
    }
}
