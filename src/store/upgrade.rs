//! The part of the migration to format 4 that has to look inside JSON.
//!
//! Format 3 does not say which runs used a conversation, whose it is, or which calls may have run.
//! Its journals and turns tell. Each store feeds its rows to an [`Upgrade`], and its `v4.sql` carries
//! out the plan.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::PendingTurns;
use super::json::parse;
use super::rows::CallRow;
use crate::digest;
use crate::failure::{FailureKind, OUTCOME_UNKNOWN};
use crate::llm::{Action, Turn};
use crate::policy::calls::{AskedApproval, CallFacts, CallRecord, CallState, CallText, digest_of};
use crate::report::{Step, StepKind};
use crate::timestamp::Timestamp;

/// `serve` tagged each run with this, and the name of the key that started it.
const SERVE_TAG: &str = "serve:";

/// Feed it in the order of its methods. A row that cannot be read tells nothing, and is skipped.
pub(super) struct Upgrade {
    /// How the store spelt a conversation's or a stand-in's id.
    spell: fn(&str) -> String,
    definitions: HashMap<String, Names>,
    runs: BTreeMap<String, OldRun>,
    /// By the id that format 3 has.
    conversations: BTreeMap<String, OldConversation>,
    /// The tool calls of unfinished runs, by id.
    calls: BTreeMap<String, OldCall>,
}

#[derive(Clone, Default, Deserialize)]
struct Names {
    workflow: String,
    conversations: String,
}

struct OldRun {
    names: Names,
    /// Empty if no key started it.
    key_name: String,
    has_ended: bool,
}

#[derive(Default)]
struct OldConversation {
    /// The workflow and the session.
    names: Option<(String, String)>,
    runs: BTreeSet<String>,
    /// What ended runs left to stand in for their turns.
    new_turns: Vec<Arc<Turn>>,
    /// The calls in its latest turn that has any.
    asked: Vec<Action>,
    unknown: Vec<Action>,
}

struct OldCall {
    record: CallRecord,
    conversation: Option<String>,
    pending: Option<PendingTurns>,
}

impl Upgrade {
    pub(super) fn new(spell: fn(&str) -> String) -> Self {
        Self {
            spell,
            definitions: HashMap::new(),
            runs: BTreeMap::new(),
            conversations: BTreeMap::new(),
            calls: BTreeMap::new(),
        }
    }

    pub(super) fn definition(&mut self, id: String, text: &str) {
        #[derive(Deserialize)]
        struct Definition {
            names: Names,
        }
        self.definitions.extend(parse(text).ok().map(|Definition { names }| (id, names)));
    }

    pub(super) fn run(&mut self, id: String, definition: &str, tag: Option<&str>, has_ended: bool) {
        let names = self.definitions.get(definition).cloned().unwrap_or_default();
        let key_name = tag.and_then(|tag| tag.strip_prefix(SERVE_TAG)).unwrap_or_default().into();
        self.runs.insert(id, OldRun { names, key_name, has_ended });
    }

    pub(super) fn conversation(&mut self, id: String) {
        // The id is a JSON value that names the workflow, a colon and the session.
        let mut values = serde_json::Deserializer::from_str(&id).into_iter::<Value>();
        let namespace = values.next().and_then(Result::ok).unwrap_or_default();
        let workflow = namespace["workflow"].as_str().or(namespace[1].as_str()).unwrap_or_default();
        let session = id.get(values.byte_offset()..).and_then(|rest| rest.strip_prefix(':'));
        let names = session.map(|session| (workflow.into(), session.into()));
        self.conversations.insert(id, OldConversation { names, ..OldConversation::default() });
    }

    pub(super) fn step(&mut self, run_id: &str, text: &str) {
        let Some((run, step)) = self.runs.get(run_id).zip(parse::<Step>(text).ok()) else { return };
        let request = || parse::<Value>(step.request.get()).unwrap_or_default();
        let id = format!("{run_id}/{}", step.key);
        match step.kind {
            StepKind::Memory => {
                let request = request();
                let mut named =
                    ["load", "append", "delete"].iter().filter_map(|it| request[it].as_str());
                let Some(session) = named.next() else { return };
                let id = (self.spell)(&format!("{}:{session}", run.names.conversations));
                let conversation = self.conversations.entry(id).or_default();
                conversation.names = Some((run.names.workflow.clone(), session.into()));
                conversation.runs.insert(run_id.into());
            }
            StepKind::Tool if !run.has_ended && step.sends > 0 => {
                let mut request = request();
                let arguments = request["arguments"].take();
                let tool = request["tool"].as_str().unwrap_or_default();
                self.add_call(record(id, run_id, tool, arguments, state_of(&step)));
            }
            // This step said that a call needs approval, whatever its rule says after a resume.
            StepKind::Custom if !run.has_ended => {
                let Some(id) = id.strip_suffix(".gated") else { return };
                let mut gated = record(id.into(), run_id, "", Value::Null, CallState::NotSent);
                gated.facts.approval = Some(AskedApproval::default());
                if !self.calls.contains_key(id) {
                    self.add_call(gated);
                }
            }
            _ => {}
        }
    }

    /// Give a conversation's turns in order.
    pub(super) fn turn(&mut self, conversation: &str, text: &str) {
        if let Some((found, turn)) = self.conversations.get_mut(conversation).zip(parse(text).ok())
        {
            found.note_unknown_outcome(&turn);
        }
    }

    /// A stand-in is the turns of one reply's calls, under the id of the step that would append them:
    /// `append.<round>`, or `append.<round>.<call>` for a single call.
    pub(super) fn stand_in(
        &mut self,
        conversation: &str,
        id: &str,
        run: &str,
        turns: Vec<Arc<Turn>>,
    ) {
        let Some(found) = self.conversations.get_mut(conversation) else { return };
        if self.runs.get(run).is_none_or(|run| run.has_ended) {
            turns.iter().for_each(|turn| found.note_unknown_outcome(turn));
            return found.new_turns.extend(turns);
        }
        let Some(asked_at) = turns.iter().rposition(|turn| !turn.actions().is_empty()) else {
            return;
        };
        let (before, [asked, results @ ..]) = turns.split_at(asked_at) else { return };
        let of_run = self.calls.range_mut(format!("{run}/")..format!("{run}0"));
        for (call_id, call) in of_run {
            let Some((node, step)) = call_id.rsplit_once("/tool.") else { continue };
            let Some((round, index)) = step.split_once('.') else { continue };
            let reply = format!("{node}/append.{round}");
            let index = match index.parse() {
                Ok(index) if (self.spell)(&reply) == id => index,
                Ok(index) if (self.spell)(&format!("{reply}.{index}")) == id => 0,
                _ => continue,
            };
            let Some((action, result)) = asked.actions().get(index).zip(results.get(index)) else {
                continue;
            };
            let asked = Arc::new(asked.remembered("", vec![action.clone()]));
            let turns = vec![asked, result.clone()];
            call.pending = Some(PendingTurns { reply, before: before.into(), turns });
            call.conversation = Some(conversation.into());
        }
    }

    /// What `v4.sql` has to insert, as JSON.
    pub(super) fn plan(mut self) -> serde_json::Result<String> {
        let mut callers: BTreeMap<&str, &str> =
            self.runs.iter().map(|(id, run)| (id.as_str(), run.key_name.as_str())).collect();
        let mut numbers = HashMap::new();
        let mut conversations = Vec::new();
        let mut links = Vec::new();
        let mut turns = Vec::new();
        for (seq, (old_id, found)) in (1..).zip(&self.conversations) {
            numbers.insert(old_id, seq);
            let keys = found.runs.iter().filter_map(|id| self.runs.get(id));
            let keys: BTreeSet<_> = keys.map(|run| run.key_name.as_str()).collect();
            let caller = keys.first().filter(|_| keys.len() == 1).copied().unwrap_or_default();
            for run in &found.runs {
                links.push(json!({ "run": run, "conversation": seq }));
                // An unfinished run has to find its conversation again.
                if caller.is_empty() {
                    callers.remove(run.as_str());
                }
            }
            let names = found.names.as_ref();
            conversations.push(json!({
                "seq": seq,
                "oldId": old_id,
                // PostgreSQL has a long id as `#` and its digest already.
                "id": old_id.strip_prefix('#').map_or_else(|| digest::full(old_id), String::from),
                "caller": caller,
                "workflow": names.map(|(workflow, _)| digest::full(workflow)),
                "session": names.map(|(_, session)| digest::full(session)),
            }));
            for turn in &found.new_turns {
                let text = serde_json::to_string(turn)?;
                turns.push(json!({ "conversation": seq, "role": turn.role(), "turn": text }));
            }
            for (index, Action { tool, arguments, .. }) in found.unknown.iter().enumerate() {
                let id = format!("upgrade/{seq}.{index}");
                let mut record =
                    record(id.clone(), "", tool, arguments.clone(), CallState::Unknown);
                record.text = None;
                let conversation = Some(old_id.clone());
                self.calls.insert(id, OldCall { record, conversation, pending: None });
            }
        }

        let mut calls = Vec::new();
        for OldCall { record, conversation, pending } in self.calls.values() {
            let mut row = serde_json::to_value(CallRow::new(record, pending.as_ref())?)?;
            row["conversation"] = json!(conversation.as_ref().and_then(|id| numbers.get(id)));
            calls.push(row);
        }
        let callers = callers.iter().filter(|(_, caller)| !caller.is_empty());
        let callers = Vec::from_iter(callers.map(|(run, it)| json!({ "run": run, "caller": it })));
        serde_json::to_string(&json!({
            "conversations": conversations, "turns": turns, "links": links, "callers": callers, "calls": calls,
        }))
    }

    fn add_call(&mut self, record: CallRecord) {
        let id = record.facts.id.clone();
        self.calls.insert(id, OldCall { record, conversation: None, pending: None });
    }
}

impl OldConversation {
    /// Format 3 knew of an unknown outcome only by the text of the call's result.
    fn note_unknown_outcome(&mut self, turn: &Turn) {
        if !turn.actions().is_empty() {
            self.asked = turn.actions().into();
        } else if turn.is_error() && turn.content().starts_with(OUTCOME_UNKNOWN) {
            let call = self.asked.iter().find(|call| call.id == turn.tool_call_id());
            self.unknown.extend(call.cloned());
        }
    }
}

fn state_of(step: &Step) -> CallState {
    let Some(failure) = &step.failure else {
        return if step.output.is_some() { CallState::Done } else { CallState::Sent };
    };
    let error = failure.result().and_then(|reply| reply["error"].as_str()).unwrap_or_default();
    if failure.kind() == FailureKind::OutcomeUnknown || error.starts_with(OUTCOME_UNKNOWN) {
        CallState::Unknown
    } else {
        CallState::Failed
    }
}

fn record(id: String, run: &str, tool: &str, arguments: Value, state: CallState) -> CallRecord {
    let facts = CallFacts {
        id,
        run: run.into(),
        caller: String::new(),
        server: None,
        tool: tool.into(),
        arguments_digest: digest_of(&arguments),
        once_key: None,
        read_only: false,
        state,
        at: Timestamp::now(),
        approval: None,
    };
    CallRecord { facts, text: Some(CallText { arguments, ..CallText::default() }) }
}
