//! The idempotency key of a row's run, which is all that the store knows of batches.

use std::fmt;
use std::time::Duration;

use callboard::{RunRecord, Timestamp, Value};
use sha2::{Digest, Sha256};

const PREFIX: &str = "each";
const TRIAL_MARK: &str = "-trial";

/// The digest of a row.
pub type Content = u128;

pub fn content_of(row: &Value) -> Content {
    digest(&row.to_string())
}

/// The tag of every run of the batches that `identity` stands for.
pub fn tag(identity: &str) -> String {
    format!("{PREFIX}/{:032x}", digest(identity))
}

fn digest(text: &str) -> u128 {
    let mut start = [0; 16];
    start.copy_from_slice(&Sha256::digest(text)[..16]);
    u128::from_be_bytes(start)
}

/// When a batch began, a random number, how long its runs are kept, and whether it is a trial.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BatchId(String);

impl BatchId {
    pub fn new(retention: Duration, is_trial: bool) -> Self {
        let began = Timestamp::now().as_millis();
        let mark = if is_trial { TRIAL_MARK } else { "" };
        Self(format!("{began}-{:08x}-{}{mark}", fastrand::u32(..), retention.as_millis()))
    }

    /// Whether it began with `--limit`.
    pub fn is_trial(&self) -> bool {
        self.0.ends_with(TRIAL_MARK)
    }

    pub fn began(&self) -> Option<Timestamp> {
        self.millis(0).map(Timestamp::from_millis)
    }

    /// Whether some of its runs may have been pruned: it is older than the retention that it began
    /// with, or than `retention`, with which it may have been resumed before.
    pub fn may_be_pruned(&self, retention: Duration) -> bool {
        let own = self.millis(2).map_or(retention, Duration::from_millis);
        self.began().is_some_and(|began| Timestamp::now().since(began) > own.min(retention))
    }

    /// The name under which the store counts what it spends.
    pub fn allowance(&self) -> String {
        format!("{PREFIX}/{}", self.0)
    }

    fn millis(&self, place: usize) -> Option<u64> {
        self.0.split('-').nth(place)?.parse().ok()
    }
}

#[derive(Clone, Debug)]
pub struct RowKey {
    pub batch: BatchId,
    /// The row as it was at its first attempt. With `number`, it ties the attempts together.
    pub original: Content,
    /// Tells equal rows apart, and keeps their order.
    pub number: usize,
    pub attempt: u32,
    /// The row as it is at this attempt.
    pub content: Content,
}

impl RowKey {
    /// `None` for a row's retry, which has the batch's tag and a key of another kind.
    pub fn of(run: &RunRecord) -> Option<Self> {
        let parts = Vec::from_iter(run.idempotency_key.as_ref()?.split('/'));
        let [PREFIX, batch, original, number, attempt, ref edited @ ..] = parts[..] else {
            return None;
        };
        Some(Self {
            batch: BatchId(batch.into()),
            original: Content::from_str_radix(original, 16).ok()?,
            number: number.parse().ok()?,
            attempt: attempt.parse().ok()?,
            content: Content::from_str_radix(edited.first().unwrap_or(&original), 16).ok()?,
        })
    }
}

impl fmt::Display for RowKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { batch: BatchId(batch), original, number, attempt, content } = self;
        write!(f, "{PREFIX}/{batch}/{original:032x}/{number}/{attempt}")?;
        if content == original { Ok(()) } else { write!(f, "/{content:032x}") }
    }
}
