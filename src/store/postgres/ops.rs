//! Writes, in the shape that `callboard.apply` reads them.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::clock::ClockSkew;
use super::server::PostgresError;
use crate::llm::{Role, Turn};
use crate::report::{RunStatus, Step};
use crate::store::json::is_readable;
use crate::store::{Change, NewRun, Retention};
use crate::timestamp::Timestamp;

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
    let digits = Sha256::digest(text).into_iter().map(|byte| format!("{byte:02x}"));
    std::iter::once("#".into()).chain(digits).collect::<String>().into()
}

/// Each `String` is JSON, which the database keeps without looking inside.
#[derive(Serialize)]
#[serde(tag = "op", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(super) enum Op<'a> {
    Create(Create<'a>),
    Write {
        #[serde(flatten)]
        entry: Option<StepWrite<'a>>,
        #[serde(flatten)]
        edit: Option<ConversationWrite<'a>>,
    },
    History(ConversationAccess<'a>),
    Claim {
        run: Name<'a>,
        now: i64,
    },
    Park {
        run: Name<'a>,
        awaited: Vec<Name<'a>>,
    },
    Release {
        run: Name<'a>,
    },
    Finish {
        run: Name<'a>,
        status: RunStatus,
        report: String,
        now: i64,
    },
    Cancel {
        run: Name<'a>,
    },
    OpenInput {
        question: Name<'a>,
        run: Name<'a>,
        expires_at: i64,
        request: String,
    },
    CloseInput {
        question: Name<'a>,
        state: String,
        by_asker: bool,
    },
    Charge {
        allowance: Name<'a>,
        cost: f64,
        max_cost: Option<f64>,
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
    input: String,
}

/// The fields of a [`NewRun`] other than its input and definition, as the `start` column holds
/// them.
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
            input: to_readable_json(&run.input)?,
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
    step: String,
}

impl<'a> StepWrite<'a> {
    pub(super) fn new(run: &'a str, step: &'a Step) -> Result<Self, PostgresError> {
        Ok(Self {
            run: name(run),
            key: name(&step.key),
            begins: !step.has_ended(),
            usage: serde_json::to_string(&step.usage)?,
            step: serde_json::to_string(step)?,
        })
    }
}

/// Names a conversation that is read or written, with the retention rules to apply to it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ConversationAccess<'a> {
    conversation: Name<'a>,
    now: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    used_by: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_conversations: Option<i64>,
}

impl<'a> ConversationAccess<'a> {
    pub(super) fn new(conversation: &'a str, retention: Retention, skew: &ClockSkew) -> Self {
        Self {
            conversation: name(conversation),
            now: skew.to_database(retention.now),
            used_by: skew.expiry_cutoff(retention),
            max_conversations: retention.max_conversations.map(count),
        }
    }
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub(super) enum ConversationWrite<'a> {
    Append {
        #[serde(flatten)]
        to: ConversationAccess<'a>,
        turns: Vec<(Role, String)>,
        replaces: Vec<Name<'a>>,
        max_turns: i64,
    },
    StandIn {
        #[serde(flatten)]
        to: ConversationAccess<'a>,
        turns: Vec<(Role, String)>,
        stand_in: Name<'a>,
        of_run: Name<'a>,
    },
    Erase {
        conversation: Name<'a>,
    },
}

impl<'a> ConversationWrite<'a> {
    pub(super) fn new(change: &'a Change, skew: &ClockSkew) -> Result<Self, PostgresError> {
        Ok(match change {
            Change::Erase { conversation } => Self::Erase { conversation: name(conversation) },
            Change::Append { conversation, turns, replaces, max_turns, retention } => {
                Self::Append {
                    to: ConversationAccess::new(conversation, *retention, skew),
                    turns: with_roles(turns)?,
                    replaces: replaces.iter().map(|id| name(id)).collect(),
                    max_turns: count(*max_turns),
                }
            }
            Change::StandIn { conversation, turns, id, run, retention } => Self::StandIn {
                to: ConversationAccess::new(conversation, *retention, skew),
                turns: with_roles(turns)?,
                stand_in: name(id),
                of_run: name(run),
            },
        })
    }
}

fn with_roles(turns: &[Arc<Turn>]) -> Result<Vec<(Role, String)>, PostgresError> {
    turns.iter().map(|turn| Ok((turn.role(), serde_json::to_string(turn)?))).collect()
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
