//! Trimming a conversation to a valid shorter one, and keeping conversations in memory.

use std::sync::Arc;

use lru::LruCache;

use super::backend::{Change, Retention};
use crate::llm::{Role, Turn};
use crate::timestamp::Timestamp;

const DEFAULT_MAX_IN_MEMORY: usize = 10_000;

pub(crate) type Turns = Arc<[Arc<Turn>]>;

/// The latest `max_turns` or fewer, starting with a user turn and never with a tool's result.
///
/// An exchange that called tools is kept whole even when it alone is too long, since forgetting a
/// side effect invites repeating it.
pub(crate) fn trim(turns: &[Arc<Turn>], max_turns: usize) -> &[Arc<Turn>] {
    trim_by_role(turns, max_turns, |turn| turn.role())
}

/// [`trim`], for a store that has only the turns' roles at hand.
pub(super) fn trim_by_role<T>(turns: &[T], max_turns: usize, role: impl Fn(&T) -> Role) -> &[T] {
    let (older, window) = turns.split_at(turns.len().saturating_sub(max_turns));
    let is_user = |turn: &T| role(turn) == Role::User;
    if older.is_empty() {
        return turns;
    }
    if let Some(first) = window.iter().position(is_user) {
        return &window[first..];
    }
    match older.iter().rposition(is_user).map(|start| &turns[start..]) {
        Some(exchange) if exchange.iter().any(|turn| role(turn) == Role::Tool) => exchange,
        Some(_) => &[],
        None => &window[window.iter().take_while(|turn| role(turn) == Role::Tool).count()..],
    }
}

/// The conversations of the store in memory, most recently used first.
pub(super) struct Conversations(LruCache<String, Conversation>);

struct Conversation {
    used_at: Timestamp,
    turns: Turns,
    stand_ins: Vec<StandIn>,
}

struct StandIn {
    id: String,
    run: String,
    turns: Vec<Arc<Turn>>,
}

impl Default for Conversations {
    fn default() -> Self {
        Self(LruCache::unbounded())
    }
}

impl Conversations {
    pub(super) fn read(
        &mut self,
        conversation: &str,
        retention: Retention,
        is_driven: impl Fn(&str) -> bool,
    ) -> Turns {
        self.expire(retention);
        let Some(found) = self.0.get_mut(conversation) else { return Turns::default() };
        found.used_at = retention.now;
        if found.stand_ins.is_empty() {
            return found.turns.clone();
        }
        let stopped = found.stand_ins.iter().filter(|it| !is_driven(&it.run));
        found.turns.iter().chain(stopped.flat_map(|it| &it.turns)).cloned().collect()
    }

    pub(super) fn apply(&mut self, change: Change, has_ended: impl Fn(&str) -> bool) {
        match change {
            Change::Erase { conversation } => drop(self.0.pop(&conversation)),
            Change::Append { conversation, turns, replaces, max_turns, retention } => {
                self.edit(conversation, retention, |found| {
                    found.stand_ins.retain(|it| !replaces.contains(&it.id));
                    let left = found.stand_ins.extract_if(.., |it| has_ended(&it.run));
                    let new = left.flat_map(|it| it.turns).chain(turns);
                    let mut all: Vec<_> = found.turns.iter().cloned().chain(new).collect();
                    all.drain(..all.len() - trim(&all, max_turns).len());
                    found.turns = all.into();
                });
            }
            Change::StandIn { conversation, turns, id, run, retention } => {
                self.edit(conversation, retention, |found| {
                    found.stand_ins.retain(|it| it.id != id);
                    found.stand_ins.push(StandIn { id, run, turns });
                });
            }
        }
    }

    fn edit(
        &mut self,
        conversation: String,
        retention: Retention,
        change: impl FnOnce(&mut Conversation),
    ) {
        self.expire(retention);
        let empty = || Conversation {
            used_at: retention.now,
            turns: Turns::default(),
            stand_ins: Vec::new(),
        };
        let found = self.0.get_or_insert_mut(conversation, empty);
        found.used_at = retention.now;
        change(found);
        while self.0.len() > retention.max_conversations.unwrap_or(DEFAULT_MAX_IN_MEMORY) {
            self.0.pop_lru();
        }
    }

    pub(super) fn expire(&mut self, retention: Retention) {
        let Some(ttl) = retention.ttl else { return };
        while self
            .0
            .peek_lru()
            .is_some_and(|(_, oldest)| oldest.used_at.after(ttl) <= retention.now)
        {
            self.0.pop_lru();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// One letter a turn: user, assistant or tool.
    fn kept(roles: &str, max_turns: usize) -> &str {
        let turn = |letter| match letter {
            'u' => json!({ "role": "user", "content": "q" }),
            'a' => json!({ "role": "assistant", "content": "a" }),
            _ => json!({ "role": "tool", "content": "r", "toolCallId": "1", "toolName": "t" }),
        };
        let turns: Vec<_> =
            roles.chars().map(|letter| Arc::new(Turn::from_json(&turn(letter)).unwrap())).collect();
        &roles[roles.len() - trim(&turns, max_turns).len()..]
    }

    #[test]
    fn what_is_kept_starts_with_a_user_turn() {
        assert_eq!(kept("uauaua", 4), "uaua");
        assert_eq!(kept("uauaua", 3), "ua");
        assert_eq!(kept("ua", 1), "");
        assert_eq!(kept("aaa", 2), "aa");
    }

    #[test]
    fn a_tool_call_is_never_parted_from_its_result() {
        assert_eq!(kept("uattaua", 5), "ua");
        assert_eq!(kept("uauatata", 3), "uatata");
    }
}
