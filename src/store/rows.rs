//! Conversations, calls and runs in the form that SQLite and PostgreSQL both keep them in.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;
use serde_json::value::RawValue;

use super::json::{is_readable, parse};
use super::listing::{LeftOut, Order, RunText};
use super::{ConversationId, PendingTurns, Span};
use crate::digest;
use crate::message::Payload;
use crate::policy::calls::{CallRecord, EarlierCall, Relation, Review, RunState};
use crate::policy::input::InputRequest;
use crate::report::RunReport;

pub(super) const NONE: Span = 0..0;

/// The reviews, by the number that stands for each.
const REVIEWS: [Review; 3] = [Review::None, Review::Seen, Review::Repeated];

/// A [`ConversationId`] as digests, since a session's id may be personal.
#[derive(Serialize)]
pub(super) struct ConversationRow {
    pub id: String,
    pub workflow: String,
    pub session: String,
    pub caller: String,
}

impl From<&ConversationId> for ConversationRow {
    fn from(id: &ConversationId) -> Self {
        let ConversationId { namespace, workflow, child_path, session, caller } = id;
        Self {
            id: digest::full(&format!("{namespace}:{child_path}{session}")),
            workflow: digest::full(workflow),
            session: digest::full(session),
            caller: caller.clone(),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct CallRow {
    /// See [`call_key`].
    pub id: String,
    pub run: String,
    pub is_open: bool,
    pub arguments_digest: Option<String>,
    pub once_key: Option<String>,
    pub facts: String,
    pub text: Option<String>,
    pub pending: Option<String>,
}

impl CallRow {
    pub(super) fn new(
        record: &CallRecord,
        pending: Option<&PendingTurns>,
    ) -> serde_json::Result<Self> {
        let facts = &record.facts;
        let may_be_sent = facts.state.is_open() || facts.state.was_sent();
        let text = record.text.as_ref().map(serde_json::to_string).transpose()?;
        let pending = pending.map(serde_json::to_string).transpose()?;
        Ok(Self {
            id: call_key(&facts.id),
            run: facts.run.clone(),
            is_open: facts.state.is_open(),
            arguments_digest: may_be_sent.then(|| facts.arguments_digest.clone()),
            once_key: facts.once_key.clone().filter(|_| may_be_sent),
            facts: serde_json::to_string(facts)?,
            // A row that cannot be parsed would fail every later call of its conversation.
            text: text.filter(|text| is_readable(text)),
            pending: pending.filter(|text| is_readable(text)),
        })
    }
}

/// A call's id in a form that is short enough to index. It starts as the id does, with the run's, so
/// that new calls land together in the index.
pub(super) fn call_key(id: &str) -> String {
    [id.split('/').next().unwrap_or_default(), &digest::short(&[id])].join("/")
}

pub(super) fn review_number(review: Review) -> u8 {
    review as u8
}

pub(super) fn read_call(
    facts: &str,
    text: Option<&str>,
    review: u8,
    run_state: RunState,
    relation: Relation,
) -> serde_json::Result<EarlierCall> {
    let record = CallRecord { facts: parse(facts)?, text: text.map(parse).transpose()? };
    let review = REVIEWS.get(usize::from(review)).copied().unwrap_or(Review::None);
    Ok(EarlierCall { record, review, run_state, relation })
}

impl RunText<'_> {
    /// The run's input, or `null` if it is left out.
    pub(super) fn read_input(&self, left_out: LeftOut) -> serde_json::Result<Payload> {
        parse(self.input.filter(|_| !left_out.input).unwrap_or("null"))
    }

    /// The run's report, if it has ended.
    pub(super) fn read_report(&self, left_out: LeftOut) -> serde_json::Result<Option<RunReport>> {
        let Some(report) = self.report else { return Ok(None) };
        if !left_out.results {
            return parse(report);
        }
        let mut fields: BTreeMap<&str, &RawValue> = serde_json::from_str(report)?;
        fields.insert("results", serde_json::from_str("[]")?);
        parse(&serde_json::to_string(&fields)?)
    }

    /// The run's open questions, or none if they are left out.
    pub(super) fn read_questions(
        &self,
        left_out: LeftOut,
    ) -> serde_json::Result<Vec<InputRequest>> {
        self.questions.iter().filter(|_| !left_out.questions).map(|text| parse(text)).collect()
    }
}

/// Ids are hexadecimal, so `z` sorts after any rest of one.
pub(super) fn ids_starting_with(prefix: &str) -> Range<String> {
    prefix.into()..format!("{prefix}z")
}

pub(super) fn overlap(one: Span, other: Span) -> Span {
    one.start.max(other.start)..one.end.min(other.end)
}

impl Order {
    pub(super) fn keyword(self) -> &'static str {
        match self {
            Self::NewestFirst => "DESC",
            Self::OldestFirst => "ASC",
        }
    }
}
