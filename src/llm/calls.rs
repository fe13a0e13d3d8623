//! Tool calls, assembled from the pieces in which they arrive.

use std::collections::HashSet;

use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::names::Names;
use super::wire::json;
use super::{Action, ReplyError};

/// Far beyond any model's habits. It keeps the search for a piece's call cheap.
const MOST_CALLS: usize = 4096;

/// Part or all of a call. An empty `id` or `name` counts as absent.
#[derive(Default)]
pub(super) struct Piece<'a> {
    pub(super) index: Option<u64>,
    pub(super) id: &'a str,
    pub(super) name: &'a str,
    /// JSON text in a string or, from some servers, the object itself.
    pub(super) arguments: Option<&'a RawValue>,
}

#[derive(Default)]
pub(super) struct Call {
    index: Option<u64>,
    id: String,
    name: String,
    pub(super) arguments: String,
    /// The arguments that the call opened with. Streamed ones replace them.
    pub(super) opening: String,
    /// Opaque data that has to go back on this very call.
    pub(super) signature: Option<Value>,
}

#[derive(Default)]
pub(super) struct Calls(Vec<Call>);

impl Calls {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Call> {
        self.0.iter()
    }

    pub(super) fn get_mut(&mut self, position: usize) -> Option<&mut Call> {
        self.0.get_mut(position)
    }

    /// Starts a call with `piece`.
    pub(super) fn start(&mut self, piece: &Piece<'_>) -> Result<&mut Call, ReplyError> {
        if self.0.len() == MOST_CALLS {
            return Err(ReplyError::TooManyCalls(MOST_CALLS));
        }
        self.0.push_mut(Call { index: piece.index, ..Call::default() }).extend(piece)
    }

    /// Adds a streamed piece to the call that it continues, or else starts one. Servers omit or
    /// reuse indexes and ids, so neither is trusted alone.
    pub(super) fn merge(&mut self, piece: &Piece<'_>) -> Result<&mut Call, ReplyError> {
        let candidate = |call: &Call| piece.index.is_none() || call.index == piece.index;
        let latest = || self.0.iter().rposition(candidate);
        let same_id = |call: &Call| candidate(call) && call.id == piece.id;
        let by_id = if piece.id.is_empty() { None } else { self.0.iter().rposition(same_id) };
        match by_id.or_else(|| latest().filter(|&at| self.0[at].is_continued_by(piece))) {
            Some(position) => self.0[position].extend(piece),
            None => self.start(piece),
        }
    }

    /// The finished calls under their real names, each with an id of its own.
    pub(super) fn into_actions(self, names: Option<&Names>) -> Result<Vec<Action>, ReplyError> {
        let mut taken = HashSet::new();
        let finish = |mut call: Call| {
            if call.name.is_empty() {
                return Err(ReplyError::Malformed("a tool call has no name".into()));
            }
            let tool = match names {
                Some(names) => names.real(call.name),
                None => call.name,
            };
            let Some(arguments) = parse_arguments([&call.arguments, &call.opening]) else {
                return Err(ReplyError::Arguments(tool));
            };
            if call.id.is_empty() || !taken.insert(call.id.clone()) {
                // Random, because an id must not recur anywhere in the conversation.
                call.id = format!("call_{:016x}", crate::random::u64());
            }
            Ok(Action { tool, arguments: arguments.into(), id: call.id })
        };
        self.0.into_iter().map(finish).collect()
    }
}

impl Call {
    /// For a piece that does not carry this call's id.
    fn is_continued_by(&self, piece: &Piece<'_>) -> bool {
        let has_other_id = !piece.id.is_empty() && !self.id.is_empty();
        !has_other_id && (piece.name.is_empty() || !self.has_whole_arguments())
    }

    fn has_whole_arguments(&self) -> bool {
        self.arguments.trim_end().ends_with('}')
            && serde_json::from_str::<IgnoredAny>(&self.arguments).is_ok()
    }

    fn extend(&mut self, piece: &Piece<'_>) -> Result<&mut Self, ReplyError> {
        if self.id.is_empty() {
            self.id.push_str(piece.id);
        }
        if self.name != piece.name {
            self.name.push_str(piece.name);
        }
        match piece.arguments.map(RawValue::get) {
            Some(quoted) if quoted.starts_with('"') => {
                let text: json::Text<'_> = json::parse(quoted)?;
                self.arguments.push_str(&text);
            }
            Some(object) => self.arguments.push_str(object),
            None => {}
        }
        Ok(self)
    }
}

/// Blank means no arguments. Broken JSON is never repaired: a guess could run the wrong thing.
fn parse_arguments(sources: [&str; 2]) -> Option<Map<String, Value>> {
    match sources.into_iter().find(|text| !text.trim().is_empty()) {
        Some(text) => serde_json::from_str(text).ok(),
        None => Some(Map::new()),
    }
}
