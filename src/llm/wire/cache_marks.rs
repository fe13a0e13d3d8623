//! Writing the fields and marks that tell a provider what to cache.

use std::sync::Arc;

use serde_json::json;

use super::{Format, json};
use crate::llm::request::Body;
use crate::llm::{ChatRequest, Role, Route, SharedStart, Turn};

/// Anthropic looks about 20 blocks back from a mark for an earlier entry.
const LOOK_BACK_BLOCKS: usize = 18;

const FIVE_MINUTES: &str = r#""cache_control":{"type":"ephemeral"}"#;
const ONE_HOUR: &str = r#""cache_control":{"type":"ephemeral","ttl":"1h"}"#;
const BREAKPOINT: &str = r#""prompt_cache_breakpoint":{"mode":"explicit"}"#;

/// Where one request has marks: after the system prompt, and in two turns at most. With the one that
/// the provider sets at the end, that makes the four that it allows.
#[derive(Clone, Copy)]
pub(in crate::llm) struct Marks {
    format: Format,
    /// The member that marks a block.
    member: &'static str,
    /// The turn in which the shared start ends, and how much of that it takes.
    shared_end: Option<SharedStart>,
    /// The turns that have a mark at their end.
    turn_ends: [Option<usize>; 2],
}

impl Marks {
    pub(in crate::llm) fn of(route: &Route, request: &ChatRequest<'_>) -> Option<Self> {
        let (caching, format) = (&request.caching, route.format);
        if !caching.is_on() || !route.takes_cache_fields(caching) {
            return None;
        }
        let member = match format {
            Format::Anthropic if request.caches_for_long() => ONE_HOUR,
            Format::Anthropic => FIVE_MINUTES,
            _ if caching.charges_writes && caching.shared.is_some() => BREAKPOINT,
            _ => return None,
        };
        let looks_back = format == Format::Anthropic && caching.continues;
        let turns = request.turns;
        let shared_end = caching.shared.and_then(|shared| shared_end(turns, shared));
        let [settled_before, settled] = caching.settled.map(|count| last_to_mark(turns, count));
        let wanted = [settled, distant_previous_end(turns), settled_before].into_iter().flatten();
        let mut ends = wanted.filter(|_| looks_back).take(2 - usize::from(shared_end.is_some()));
        Some(Self { format, member, shared_end, turn_ends: [ends.next(), ends.next()] })
    }

    /// Marks the turn numbered `index` if it is due. `out` holds it from `start` on.
    pub(in crate::llm) fn mark_turn(
        &self,
        out: &mut Vec<u8>,
        start: usize,
        index: usize,
        turn: &Turn,
    ) {
        let SharedStart { bytes, files, .. } = match self.shared_end {
            Some(end) if end.turns == index => end,
            _ if self.turn_ends.contains(&Some(index)) => through(index, turn),
            _ => return,
        };
        if turn.role() == Role::Tool {
            self.mark_last(out, b"},");
        } else if !turn.files().is_empty() {
            let (Some((text, later_text)), Some((files, later_files))) =
                (turn.content().split_at_checked(bytes), turn.files().split_at_checked(files))
            else {
                return;
            };
            out.truncate(start);
            json::item_with_list(out, &json!({ "role": "user" }), "content", |out| {
                self.format.write_blocks(out, text, 0, files);
                self.mark_last(out, b"},");
                self.format.write_blocks(out, later_text, bytes, later_files);
            });
        } else if !turn.content().trim().is_empty() {
            out.truncate(start);
            self.write_message(out, "user", turn.content(), bytes);
        }
    }

    /// Marks the object that `out` ends with. `ending` is its closing brace and what follows that.
    pub(in crate::llm) fn mark_last(&self, out: &mut Vec<u8>, ending: &[u8]) {
        if out.ends_with(ending) {
            out.truncate(out.len() - ending.len());
            out.push(b',');
            out.extend_from_slice(self.member.as_bytes());
            out.extend_from_slice(ending);
        }
    }

    /// Appends a message whose text has a mark at `offset`.
    pub(super) fn write_message(&self, out: &mut Vec<u8>, role: &str, text: &str, offset: usize) {
        json::item_with_list(out, &json!({ "role": role }), "content", |out| {
            self.write_blocks(out, text, offset);
        });
    }

    /// Appends `text` as a marked block, and another for what is after `offset`.
    pub(super) fn write_blocks(&self, out: &mut Vec<u8>, text: &str, offset: usize) {
        // Anthropic refuses a blank block.
        let parts = text.split_at_checked(offset);
        let parts =
            parts.filter(|(start, rest)| !start.trim().is_empty() && !rest.trim().is_empty());
        self.format.write_text_block(out, parts.map_or(text, |(start, _)| start));
        self.mark_last(out, b"},");
        if let Some((_, rest)) = parts {
            self.format.write_text_block(out, rest);
        }
    }
}

/// Only a user's turn takes a mark in every format.
fn shared_end(turns: &[Arc<Turn>], shared: SharedStart) -> Option<SharedStart> {
    let is_users = |turn: &Arc<Turn>| turn.role() == Role::User;
    if shared.bytes + shared.files > 0 && turns.get(shared.turns).is_some_and(is_users) {
        return Some(shared);
    }
    let mut whole = turns.iter().take(shared.turns).enumerate();
    whole.rfind(|(_, turn)| is_users(turn)).map(|(index, turn)| through(index, turn))
}

/// The start that ends with all of `turn`, which is numbered `index`.
fn through(index: usize, turn: &Turn) -> SharedStart {
    SharedStart { turns: index, bytes: turn.content().len(), files: turn.files().len() }
}

/// The last of the first `count` turns that can take a mark.
fn last_to_mark(turns: &[Arc<Turn>], count: usize) -> Option<usize> {
    turns.get(..count)?.iter().rposition(|turn| turn.role() != Role::Assistant)
}

/// The last turn of the previous request, if that is too far back to be found.
fn distant_previous_end(turns: &[Arc<Turn>]) -> Option<usize> {
    let reply = turns.iter().rposition(|turn| turn.role() == Role::Assistant)?;
    // One more for the reply's thinking.
    let blocks = |turn: &Arc<Turn>| 1 + turn.actions().len() + turn.files().len();
    let added = 1 + turns[reply..].iter().map(blocks).sum::<usize>();
    let previous = reply.checked_sub(1).filter(|&index| turns[index].role() != Role::Assistant);
    previous.filter(|_| added >= LOOK_BACK_BLOCKS)
}

/// Has Anthropic mark the last block, so that the mark moves with the conversation.
pub(super) fn write_anthropic_fields(body: &mut Body<'_>, request: &ChatRequest<'_>) {
    if request.caching.continues {
        let mut control = json!({ "type": "ephemeral" });
        if request.caching.is_long {
            control["ttl"] = "1h".into();
        }
        body.field("cache_control", control);
    }
}

/// OpenAI caches unasked. These fields raise the chance of a hit, and avoid paying for a write that
/// nothing will read.
pub(super) fn write_openai_fields(body: &mut Body<'_>, route: &Route, request: &ChatRequest<'_>) {
    let caching = &request.caching;
    if !route.takes_cache_fields(caching) {
        return;
    }
    body.optional("prompt_cache_key", caching.is_on().then(|| request.start_digest().short()));
    if !caching.charges_writes {
        return body.optional("prompt_cache_retention", caching.is_long.then_some("24h"));
    }
    let mode = (!caching.continues).then_some(("mode", "explicit"));
    let options = mode.into_iter().chain(caching.is_long.then_some(("ttl", "12h")));
    let options =
        serde_json::Map::from_iter(options.map(|(key, value)| (key.into(), value.into())));
    body.optional("prompt_cache_options", Some(options).filter(|options| !options.is_empty()));
}
