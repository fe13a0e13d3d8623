//! Tool calls, assembled from the pieces in which they arrive.

use std::collections::HashSet;

use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::names::ToolAliases;
use super::wire::json;
use super::{Action, ReplyError};
use crate::long_numbers::parse_json;

/// Far more than any model makes. The limit keeps the linear search for a delta's call cheap.
const MAX_CALLS: usize = 4096;

/// Part or all of a call. An empty `id` or `name` counts as absent.
#[derive(Default)]
pub(super) struct CallDelta<'a> {
    pub(super) index: Option<u64>,
    pub(super) id: &'a str,
    pub(super) name: &'a str,
    /// JSON text in a string or, from some servers, the object itself.
    pub(super) arguments: Option<&'a RawValue>,
}

#[derive(Default)]
pub(super) struct PartialCall {
    index: Option<u64>,
    id: String,
    name: String,
    pub(super) arguments: String,
    /// The arguments given when the call began. They are used only if none are streamed after them.
    pub(super) initial_arguments: String,
    /// Opaque data from the provider, which must be sent back with this call in later requests.
    pub(super) signature: Option<Value>,
}

#[derive(Default)]
pub(super) struct CallAssembler(Vec<PartialCall>);

impl CallAssembler {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &PartialCall> {
        self.0.iter()
    }

    pub(super) fn get_mut(&mut self, position: usize) -> Option<&mut PartialCall> {
        self.0.get_mut(position)
    }

    /// Starts a call with `delta`.
    pub(super) fn start(&mut self, delta: &CallDelta<'_>) -> Result<&mut PartialCall, ReplyError> {
        if self.0.len() == MAX_CALLS {
            return Err(ReplyError::TooManyCalls(MAX_CALLS));
        }
        self.0.push_mut(PartialCall { index: delta.index, ..PartialCall::default() }).extend(delta)
    }

    /// Adds a streamed delta to the call that it continues, or else starts one. Servers omit or
    /// reuse indexes and ids, so neither is trusted alone.
    pub(super) fn merge(&mut self, delta: &CallDelta<'_>) -> Result<&mut PartialCall, ReplyError> {
        let candidate = |call: &PartialCall| delta.index.is_none() || call.index == delta.index;
        let latest = || self.0.iter().rposition(candidate);
        let same_id = |call: &PartialCall| candidate(call) && call.id == delta.id;
        let by_id = if delta.id.is_empty() { None } else { self.0.iter().rposition(same_id) };
        match by_id.or_else(|| latest().filter(|&at| self.0[at].is_continued_by(delta))) {
            Some(position) => self.0[position].extend(delta),
            None => self.start(delta),
        }
    }

    /// The finished calls under their real names, each with an id of its own.
    pub(super) fn into_actions(
        self,
        names: Option<&ToolAliases>,
    ) -> Result<Vec<Action>, ReplyError> {
        let mut taken = HashSet::new();
        let finish = |mut call: PartialCall| {
            if call.name.is_empty() {
                return Err(ReplyError::Mistake("a tool call has no name".into()));
            }
            let tool = match names {
                Some(names) => names.real(call.name),
                None => call.name,
            };
            let arguments =
                parse_arguments([&call.arguments, &call.initial_arguments]).map_err(|why| {
                    ReplyError::Mistake(format!(
                        "the arguments of the call to '{tool}' are not a JSON object that can be \
                         sent: {why}"
                    ))
                })?;
            if call.id.is_empty() || !taken.insert(call.id.clone()) {
                // Random, because an id must not recur anywhere in the conversation.
                call.id = format!("call_{:016x}", crate::random::u64());
            }
            Ok(Action { tool, arguments: arguments.into(), id: call.id })
        };
        self.0.into_iter().map(finish).collect()
    }
}

impl PartialCall {
    /// Whether a delta that does not carry this call's id still belongs to it.
    fn is_continued_by(&self, delta: &CallDelta<'_>) -> bool {
        let has_other_id = !delta.id.is_empty() && !self.id.is_empty();
        !has_other_id && (delta.name.is_empty() || !self.has_whole_arguments())
    }

    fn has_whole_arguments(&self) -> bool {
        self.arguments.trim_end().ends_with('}')
            && serde_json::from_str::<IgnoredAny>(&self.arguments).is_ok()
    }

    fn extend(&mut self, delta: &CallDelta<'_>) -> Result<&mut Self, ReplyError> {
        if self.id.is_empty() {
            self.id.push_str(delta.id);
        }
        if self.name != delta.name {
            self.name.push_str(delta.name);
        }
        match delta.arguments.map(RawValue::get) {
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

/// Parses the first of `sources` that is not blank. If both are, there are no arguments. Broken
/// JSON is never repaired, because a wrong guess could run the wrong thing.
fn parse_arguments(sources: [&str; 2]) -> Result<Map<String, Value>, serde_json::Error> {
    match sources.into_iter().find(|text| !text.trim().is_empty()) {
        Some(text) => parse_json(text),
        None => Ok(Map::new()),
    }
}
