//! Writes, in the shape that `callboard.apply` reads them.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::clock::Skew;
use super::server::Fault;
use crate::llm::{Role, Turn};
use crate::report::{RunStatus, Step};
use crate::store::json::is_readable;
use crate::store::{Change, NewRun, Retention};
use crate::timestamp::Timestamp;

/// A jsonb value holds at most 256 MiB.
const MAX_BYTES: usize = 250 << 20;
const MAX_NAME_BYTES: usize = 200;

/// Text as an index can hold it: short and free of NUL. Anything else is stood in for by its hash.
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
        entry: Option<Entry<'a>>,
        #[serde(flatten)]
        edit: Option<Edit<'a>>,
    },
    History(Use<'a>),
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
    pub(super) fn encode(&self) -> Result<String, Fault> {
        let json = serde_json::to_string(self)?;
        if json.len() > MAX_BYTES { Err(Fault::TooLarge(json.len())) } else { Ok(json) }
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

/// What a run started with, but for its input and definition.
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
    pub(super) fn new(run: &'a NewRun) -> Result<Self, Fault> {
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
            input: readable(&run.input)?,
        })
    }
}

/// A step for a journal.
#[derive(Serialize)]
pub(super) struct Entry<'a> {
    run: Name<'a>,
    key: Name<'a>,
    begins: bool,
    usage: String,
    step: String,
}

impl<'a> Entry<'a> {
    pub(super) fn new(run: &'a str, step: &'a Step) -> Result<Self, Fault> {
        Ok(Self {
            run: name(run),
            key: name(&step.key),
            begins: !step.has_ended(),
            usage: serde_json::to_string(&step.usage)?,
            step: serde_json::to_string(step)?,
        })
    }
}

/// A use of a conversation.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Use<'a> {
    conversation: Name<'a>,
    now: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    used_by: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_conversations: Option<i64>,
}

impl<'a> Use<'a> {
    pub(super) fn new(conversation: &'a str, retention: Retention, skew: &Skew) -> Self {
        Self {
            conversation: name(conversation),
            now: skew.stored(retention.now),
            used_by: skew.used_by(retention),
            max_conversations: retention.max_conversations.map(count),
        }
    }
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub(super) enum Edit<'a> {
    Append {
        #[serde(flatten)]
        to: Use<'a>,
        turns: Vec<(Role, String)>,
        replaces: Vec<Name<'a>>,
        max_turns: i64,
    },
    StandIn {
        #[serde(flatten)]
        to: Use<'a>,
        turns: Vec<(Role, String)>,
        stand_in: Name<'a>,
        of_run: Name<'a>,
    },
    Erase {
        conversation: Name<'a>,
    },
}

impl<'a> Edit<'a> {
    pub(super) fn new(change: &'a Change, skew: &Skew) -> Result<Self, Fault> {
        Ok(match change {
            Change::Erase { conversation } => Self::Erase { conversation: name(conversation) },
            Change::Append { conversation, turns, replaces, max_turns, retention } => {
                Self::Append {
                    to: Use::new(conversation, *retention, skew),
                    turns: with_roles(turns)?,
                    replaces: replaces.iter().map(|id| name(id)).collect(),
                    max_turns: count(*max_turns),
                }
            }
            Change::StandIn { conversation, turns, id, run, retention } => Self::StandIn {
                to: Use::new(conversation, *retention, skew),
                turns: with_roles(turns)?,
                stand_in: name(id),
                of_run: name(run),
            },
        })
    }
}

fn with_roles(turns: &[Arc<Turn>]) -> Result<Vec<(Role, String)>, Fault> {
    turns.iter().map(|turn| Ok((turn.role(), serde_json::to_string(turn)?))).collect()
}

/// JSON text for data from outside. One row that cannot be read back would fail every listing.
pub(super) fn readable(value: &impl Serialize) -> Result<String, Fault> {
    Some(serde_json::to_string(value)?).filter(|text| is_readable(text)).ok_or(Fault::Unreadable)
}

/// A count as PostgreSQL takes it.
pub(super) fn count(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
