//! Tool calls written into a reply's text as `<agent_action>` blocks.

use std::borrow::Cow;
use std::collections::HashSet;

use super::Action;
use super::digest::Digest;
use super::turn::read_action;
use crate::long_numbers::parse_json;

const OPEN: &str = "<agent_action>";
const CLOSE: &str = "</agent_action>";

/// Splits a reply into its trimmed text and its actions. A block that holds no action stays text.
/// The same reply always gives the same ids.
pub(crate) fn extract_actions(text: &str) -> (Cow<'_, str>, Vec<Action>) {
    if !text.contains('<') || !text.contains(OPEN) {
        return (text.trim().into(), Vec::new());
    }
    let mut filter = ActionFilter::default();
    let mut rest = String::with_capacity(text.len());
    filter.push(text, &mut rest);
    let mut actions = std::mem::take(&mut filter.actions);
    filter.finish(&mut rest);

    let reply = Digest::of(text).short();
    let mut taken = HashSet::new();
    for (position, action) in actions.iter_mut().enumerate() {
        if action.id.is_empty() || !taken.insert(action.id.clone()) {
            action.id = format!("action_{reply}_{position}");
        }
    }
    (rest.trim().to_owned().into(), actions)
}

/// Removes action blocks from text that arrives in pieces. It holds back only text that may turn
/// out to be part of a block.
#[derive(Debug, Default)]
pub(crate) struct ActionFilter {
    /// An open block, or the start of an opening tag.
    held: String,
    /// How much of an open block is known to hold no closing tag.
    searched: usize,
    actions: Vec<Action>,
}

impl ActionFilter {
    /// Appends to `out` whatever is now certain to be text.
    pub(crate) fn push(&mut self, piece: &str, out: &mut String) {
        if self.held.is_empty() && !piece.contains('<') {
            return out.push_str(piece);
        }
        self.held.push_str(piece);
        let mut rest = self.held.as_str();
        loop {
            let (text, block) = rest.split_at(rest.find(OPEN).unwrap_or_else(|| tag_start(rest)));
            out.push_str(text);
            rest = block;
            let Some(inside) = block.strip_prefix(OPEN) else { break };
            let unsearched = inside.as_bytes().get(self.searched..).unwrap_or_default();
            let Some(found) = memchr::memmem::find(unsearched, CLOSE.as_bytes()) else {
                self.searched = inside.len().saturating_sub(CLOSE.len());
                break;
            };
            let length = std::mem::take(&mut self.searched) + found;
            let (block, after) = block.split_at(OPEN.len() + length + CLOSE.len());
            match parse_action(&inside[..length]) {
                Some(action) => self.actions.push(action),
                None => out.push_str(block),
            }
            rest = after;
        }
        let settled = self.held.len() - rest.len();
        self.held.drain(..settled);
    }

    /// Ends the text. A block that was never closed is text after all.
    pub(crate) fn finish(self, out: &mut String) {
        out.push_str(&self.held);
    }
}

/// Where an opening tag that `text` leaves unfinished starts, or else the end of `text`.
fn tag_start(text: &str) -> usize {
    text.rfind('<').filter(|&start| OPEN.starts_with(&text[start..])).unwrap_or(text.len())
}

fn parse_action(json: &str) -> Option<Action> {
    read_action(&parse_json(json.trim()).ok()?)?.ok()
}
