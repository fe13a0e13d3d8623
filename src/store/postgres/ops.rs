//! Writes, in the shape that `callboard.apply` reads them.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::clock::ClockSkew;
use super::entries::EntryWrite;
use super::server::PostgresError;
use crate::digest;
use crate::llm::Role;
use crate::report::{RunStatus, Step, TurnRange};
use crate::store::blobs::StoredJson;
use crate::store::json::is_readable;
use crate::store::rows::{CallRow, ConversationRow, call_key, review_number};
use crate::store::{Access, CallWrite, Change, ConversationId, NewRun, Retention};
use crate::timestamp::{Timestamp, millis};

/// A jsonb value holds at most 256 MiB.
const MAX_BYTES: usize = 250 << 20;
const MAX_NAME_BYTES: usize = 200;

/// Text that is safe to index: short and free of NUL. Any other text is replaced by `#` and its
/// hash.
pub(super) type Name<'a> = Cow<'a, str>;

pub(super) fn name(text: &str) -> Name<'_> {
    if text.len() <= MAX_NAME_BYTES && !text.contains('\0') && !text.starts_with('#') {
        return text.into();
    }
    format!("#{}", digest::full(text)).into()
}

/// Each `String` is JSON, which the database keeps without looking inside.
#[derive(Serialize)]
#[serde(tag = "op", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(super) enum Op<'a> {
    Create(Create<'a>),
    Write {
        #[serde(flatten)]
        entry: Option<StepWrite<'a>>,
        changes: Vec<ChangeWrite>,
    },
    History {
        to: ConversationAccess,
        reader: Option<Name<'a>>,
    },
    TurnRoles {
        to: ConversationAccess,
    },
    Turns(TurnRange),
    AddCall {
        call: CallPut,
        most: usize,
    },
    Calls {
        of: Name<'a>,
    },
    Claim {
        run: Name<'a>,
        now: i64,
    },
    Park {
        run: Name<'a>,
        awaited: Vec<Name<'a>>,
        until: Option<i64>,
    },
    Release {
        run: Name<'a>,
        paused_for: Option<String>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        entries: Vec<EntryWrite<'a>>,
    },
    Finish {
        run: Name<'a>,
        status: RunStatus,
        report: String,
        now: i64,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        entries: Vec<EntryWrite<'a>>,
    },
    Cancel {
        run: Name<'a>,
    },
    OpenInput {
        question: Name<'a>,
        run: Name<'a>,
        expires_at: i64,
        request: String,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        entries: Vec<EntryWrite<'a>>,
    },
    CloseInput {
        question: Name<'a>,
        state: String,
        by_asker: bool,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        entries: Vec<EntryWrite<'a>>,
    },
    Entry {
        kind: &'a str,
        key: Name<'a>,
    },
    Swap {
        entries: Vec<EntryWrite<'a>>,
    },
    Notify {
        channel: String,
        parts: Vec<String>,
    },
    Retire,
}

impl Op<'_> {
    pub(super) fn encode(&self) -> Result<String, PostgresError> {
        let json = serde_json::to_string(self)?;
        if json.len() > MAX_BYTES { Err(PostgresError::TooLarge(json.len())) } else { Ok(json) }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Create<'a> {
    run: Name<'a>,
    group: Name<'a>,
    tag: Option<Name<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    idempotency_key: Option<Name<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    queue_key: Option<Name<'a>>,
    definition_id: Name<'a>,
    definition: String,
    start: String,
    input: StoredJson,
    caller: &'a str,
    conversations: Vec<ConversationRow>,
    workflow_id: Name<'a>,
    started_at: u64,
    session: Option<String>,
    retention: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    entries: Vec<EntryWrite<'a>>,
}

/// The fields of a [`NewRun`] that have no column of their own, as the `start` column holds them.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Start {
    pub id: String,
    pub workflow_id: String,
    pub setup: String,
    pub group: String,
    pub tag: Option<String>,
    pub idempotency_key: Option<String>,
    pub queue_key: Option<String>,
    pub started_at: Timestamp,
}

impl<'a> Create<'a> {
    pub(super) fn new(run: &'a NewRun) -> Result<Self, PostgresError> {
        let NewRun { id, workflow_id, setup, group, tag, idempotency_key, queue_key, .. } =
            run.clone();
        let started_at = run.started_at;
        let start =
            Start { id, workflow_id, setup, group, tag, idempotency_key, queue_key, started_at };
        Ok(Self {
            run: name(&run.id),
            group: name(&run.group),
            tag: run.tag.as_deref().map(name),
            idempotency_key: run.idempotency_key.as_deref().map(name),
            queue_key: run.queue_key.as_deref().map(name),
            definition_id: name(&run.definition.id),
            definition: serde_json::to_string(&(&run.definition.id, &run.definition.text))?,
            start: serde_json::to_string(&start)?,
            input: StoredJson::new(to_readable_json(&run.input)?),
            caller: &run.caller,
            workflow_id: name(&run.workflow_id),
            started_at: started_at.as_millis(),
            session: run.session().map(|id| name(&id).into_owned()),
            retention: run.retention.map(millis),
            entries: run.swaps.iter().map(EntryWrite::of_swap).collect(),
            conversations: run.conversations.iter().map(Into::into).collect(),
        })
    }
}

/// A step to add to a run's journal.
#[derive(Serialize)]
pub(super) struct StepWrite<'a> {
    run: Name<'a>,
    key: Name<'a>,
    begins: bool,
    usage: String,
    step: StoredJson,
}

impl<'a> StepWrite<'a> {
    pub(super) fn new(run: &'a str, step: &'a Step) -> Result<Self, PostgresError> {
        Ok(Self {
            run: name(run),
            key: name(&step.key),
            begins: !step.has_ended(),
            usage: serde_json::to_string(&step.usage)?,
            step: StoredJson::new(serde_json::to_string(step)?),
        })
    }
}

/// Names a conversation that is read or written, with the retention rules to apply to it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ConversationAccess {
    #[serde(flatten)]
    conversation: ConversationRow,
    epoch: Option<u64>,
    now: i64,
    used_by: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_conversations: Option<i64>,
}

impl ConversationAccess {
    pub(super) fn new(id: &ConversationId, retention: Retention, skew: &ClockSkew) -> Self {
        Self {
            conversation: id.into(),
            epoch: None,
            now: skew.to_database(retention.now),
            used_by: skew.expiry_cutoff(retention),
            max_conversations: retention.max_conversations.map(count),
        }
    }

    fn of(access: &Access, skew: &ClockSkew) -> Self {
        Self { epoch: access.epoch, ..Self::new(&access.id, access.retention, skew) }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct CallPut {
    #[serde(flatten)]
    row: CallRow,
    made_at: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    to: Option<ConversationAccess>,
}

impl CallPut {
    pub(super) fn new(call: &CallWrite, skew: &ClockSkew) -> Result<Self, PostgresError> {
        Ok(Self {
            row: CallRow::new(&call.record, call.pending.as_ref())?,
            made_at: skew.to_database(call.record.facts.at),
            to: call.conversation.as_ref().map(|to| ConversationAccess::of(to, skew)),
        })
    }
}

#[derive(Serialize)]
#[serde(tag = "change", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(super) enum ChangeWrite {
    Append {
        to: ConversationAccess,
        turns: Vec<(Role, StoredJson)>,
        keep_from: u64,
        replaces: Vec<String>,
        only_if_pending: bool,
    },
    Delete {
        to: ConversationRow,
    },
    Call(CallPut),
    Review {
        id: String,
        review: u8,
    },
}

impl ChangeWrite {
    pub(super) fn new(change: &Change, skew: &ClockSkew) -> Result<Self, PostgresError> {
        Ok(match change {
            Change::Append(append) => {
                let turns = append
                    .turns
                    .iter()
                    .map(|it| Ok((it.role(), StoredJson::new(serde_json::to_string(it)?))));
                Self::Append {
                    to: ConversationAccess::of(&append.to, skew),
                    turns: turns.collect::<serde_json::Result<_>>()?,
                    keep_from: append.keep_from,
                    replaces: append.replaces.iter().map(|id| call_key(id)).collect(),
                    only_if_pending: append.only_if_pending,
                }
            }
            Change::Delete(id) => Self::Delete { to: (&**id).into() },
            Change::Call(call) => Self::Call(CallPut::new(call, skew)?),
            Change::Review(id, review) => {
                Self::Review { id: call_key(id), review: review_number(*review) }
            }
        })
    }
}

/// Encodes data that came from outside, and refuses what could not be parsed again. One such row
/// would fail every listing that includes it.
pub(super) fn to_readable_json(value: &impl Serialize) -> Result<String, PostgresError> {
    Some(serde_json::to_string(value)?)
        .filter(|text| is_readable(text))
        .ok_or(PostgresError::Unreadable)
}

/// Converts a count to a `bigint`, saturating.
pub(super) fn count(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
