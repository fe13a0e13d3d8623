//! Conversations as the stores are told about them, and the rule for trimming one.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::llm::{Role, Turn};
use crate::policy::calls::{CallRecord, EarlierCall};
use crate::report::TurnRange;
use crate::timestamp::Timestamp;

pub(crate) type Turns = Arc<[Arc<Turn>]>;

/// Names a conversation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ConversationId {
    /// Keeps the conversations of one workflow apart from those of every other. It is a whole JSON
    /// value, or empty.
    pub namespace: String,
    pub workflow: String,
    /// For a sub-agent's conversation, the path of its child run and a slash. Otherwise empty.
    pub child_path: String,
    pub session: String,
    /// Empty for the operators.
    pub caller: String,
}

impl ConversationId {
    /// What tells it from the other conversations of its workflow and caller.
    pub(crate) fn name(&self) -> String {
        format!("{}{}", self.child_path, self.session)
    }
}

/// How long and how many conversations are kept.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Retention {
    pub now: Timestamp,
    /// Counted from the last read or write.
    pub ttl: Option<Duration>,
    /// Above this number, the least recently used end. If it is `None`, the store in memory applies
    /// a default and the others have no limit.
    pub max_conversations: Option<usize>,
}

/// A conversation that is about to be changed.
#[derive(Clone, Debug)]
pub(crate) struct Access {
    pub id: Arc<ConversationId>,
    /// Its [`History::epoch`] when the writer read it. If it has been deleted since, nothing is added
    /// to it. `None` for a writer that has not read it.
    pub epoch: Option<u64>,
    pub retention: Retention,
}

/// What a conversation holds.
#[derive(Default)]
pub(crate) struct History {
    /// How often it has been deleted.
    pub epoch: u64,
    pub range: TurnRange,
    pub turns: Vec<Arc<Turn>>,
    /// The calls whose turns have not been appended yet, oldest first.
    pub pending: Vec<(EarlierCall, PendingTurns)>,
}

/// The turns that tell of a call, in case its run is stopped before it has appended them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PendingTurns {
    /// Names the model's reply that asked for the call.
    pub reply: String,
    /// The turns that led to that reply. They are shown once for all of its calls.
    pub before: Vec<Arc<Turn>>,
    pub turns: Vec<Arc<Turn>>,
}

/// Turns to add to a conversation.
pub(crate) struct Append {
    pub to: Access,
    pub turns: Vec<Arc<Turn>>,
    /// The turns with a lower number leave the conversation.
    pub keep_from: u64,
    /// The calls whose pending turns these replace.
    pub replaces: Vec<String>,
    /// Whether to do nothing unless all of those still have pending turns. Two runs may then append
    /// the same pending turns, and only one lands.
    pub only_if_pending: bool,
}

/// A call's record, to be added or to replace the one with its id.
///
/// Replacing does not bring back text or pending turns that have been erased since.
pub(crate) struct CallWrite {
    pub record: CallRecord,
    pub conversation: Option<Access>,
    pub pending: Option<PendingTurns>,
}

/// Picks conversations, for [`Runtime::forget`](crate::Runtime::forget) and
/// [`Runtime::hand_over`](crate::Runtime::hand_over). Unless it is given a caller, it picks among
/// the operators' conversations.
#[derive(Clone, Debug)]
pub struct ConversationFilter {
    pub(crate) session: Option<String>,
    pub(crate) caller: String,
    pub(crate) workflow: Option<String>,
}

impl ConversationFilter {
    /// The conversations with this `sessionId`: one for each workflow or sub-agent that has used it.
    pub fn session(id: impl Into<String>) -> Self {
        Self { session: Some(id.into()), ..Self::all() }
    }

    /// The conversations with any `sessionId`.
    pub fn all() -> Self {
        Self { session: None, caller: String::new(), workflow: None }
    }

    /// Picks among this caller's conversations.
    pub fn caller(mut self, name: impl Into<String>) -> Self {
        self.caller = name.into();
        self
    }

    /// Only those of the workflow with this id.
    pub fn workflow(mut self, id: impl Into<String>) -> Self {
        self.workflow = Some(id.into());
        self
    }
}

/// What [`Runtime::forget`](crate::Runtime::forget) has erased.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Forgotten {
    /// The conversations that were erased.
    pub conversations: usize,
    /// The runs whose text was erased.
    pub runs: usize,
    /// How many of those runs were unfinished, and were cancelled first.
    pub cancelled: usize,
}

/// How many of the oldest turns to drop, so that `max_turns` or fewer are left. What is left starts
/// with a user turn, and never with a tool's result.
///
/// An exchange that called tools is kept whole even when it alone is too long, since forgetting a
/// side effect invites repeating it.
pub(crate) fn turns_to_drop(roles: &[Role], max_turns: usize) -> usize {
    let (older, window) = roles.split_at(roles.len().saturating_sub(max_turns));
    let is_user = |role: &Role| *role == Role::User;
    if older.is_empty() {
        return 0;
    }
    if let Some(first) = window.iter().position(is_user) {
        return older.len() + first;
    }
    match older.iter().rposition(is_user) {
        Some(start) if roles[start..].contains(&Role::Tool) => start,
        Some(_) => roles.len(),
        None => older.len() + window.iter().take_while(|role| **role == Role::Tool).count(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One letter a turn: user, assistant or tool.
    fn kept(letters: &str, max_turns: usize) -> &str {
        let role = |letter| match letter {
            'u' => Role::User,
            'a' => Role::Assistant,
            _ => Role::Tool,
        };
        &letters[turns_to_drop(&Vec::from_iter(letters.chars().map(role)), max_turns)..]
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
