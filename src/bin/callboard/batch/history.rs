//! Which stored run belongs to which row, so that `--resume` can pick a batch up.
//!
//! Every run of a workflow over one file has the same tag. Its idempotency key adds the batch, which
//! is new unless it is resumed, the row's content, its place among equal rows, and the attempt. So
//! a row that has moved keeps its run, and one that has changed does not.

use std::cmp::Reverse;
use std::future::ready;
use std::ops::Range;
use std::time::Duration;
use std::{fmt, io};

use callboard::{Error, RunFilter, RunOptions, RunRecord, Runtime, Timestamp};
use futures_util::TryStreamExt;
use sha2::{Digest, Sha256};
use tokio::sync::mpsc::Receiver;

use super::numbers::is_comma_number;
use super::rows::Row;
use crate::args::DecimalMark;
use crate::conversation::caller_of;

const KEY_PREFIX: &str = "each";

/// The digest of a row.
type Content = u128;

#[derive(Clone, Debug)]
pub struct RowKey {
    batch: String,
    content: Content,
    /// The line on which the row was first met.
    first_line: usize,
    attempt: u32,
}

impl RowKey {
    pub fn next_attempt(self) -> Self {
        Self { attempt: self.attempt + 1, ..self }
    }

    fn of(run: &RunRecord) -> Option<Self> {
        let text = run.idempotency_key.as_ref()?;
        let [KEY_PREFIX, batch, content, first_line, attempt] = Vec::from_iter(text.split('/'))[..]
        else {
            return None;
        };
        let content = Content::from_str_radix(content, 16).ok()?;
        let first_line = first_line.parse().ok()?;
        let attempt = attempt.parse().ok()?;
        Some(Self { batch: batch.into(), content, first_line, attempt })
    }
}

impl fmt::Display for RowKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { batch, content, first_line, attempt } = self;
        write!(f, "{KEY_PREFIX}/{batch}/{content:032x}/{first_line}/{attempt}")
    }
}

/// A row's earlier run. A batch may have millions, so its input and its report stay in the store.
#[derive(Clone)]
pub struct EarlierRun {
    pub id: Box<str>,
    /// As it was when the batch was resumed.
    pub had_ended: bool,
    decimal: DecimalUse,
    content: Content,
    first_line: usize,
    attempt: u32,
}

/// What `--decimal comma` has to do with a run's input.
#[derive(Clone, Copy, PartialEq)]
enum DecimalUse {
    Rewrote,
    WouldRewrite,
    ChangesNothing,
}

impl DecimalUse {
    fn of(run: &RunRecord, content: Content) -> Self {
        let cells = run.input.as_object().into_iter().flatten();
        if run.is_forgotten() {
            Self::ChangesNothing
        } else if digest(&run.input.json().to_string()) != content {
            Self::Rewrote
        } else if cells.filter_map(|(_, cell)| cell.as_str()).any(is_comma_number) {
            Self::WouldRewrite
        } else {
            Self::ChangesNothing
        }
    }
}

/// What the store has of a workflow's batches over one file.
pub enum Found {
    Nothing,
    Batch,
    /// Only batches for other callers. This is the caller of the latest.
    OtherCaller(String),
}

pub struct History {
    tag: String,
    batch: String,
    unfinished: Vec<String>,
    /// The latest attempt of each row, sorted by content and then by first line.
    earlier: Vec<EarlierRun>,
    /// At the place of each content's first run in `earlier`: how many rows have had that content.
    rows_seen: Vec<usize>,
}

impl History {
    /// Starts a new batch, whose runs are kept for `retention`. A later `--resume` finds it by giving
    /// the same `identity`.
    pub fn new(identity: &str, retention: Duration) -> Self {
        let began = Timestamp::now().as_millis();
        Self {
            tag: format!("{KEY_PREFIX}/{:032x}", digest(identity)),
            batch: format!("{began}-{:08x}-{}", fastrand::u32(..), retention.as_millis()),
            unfinished: Vec::new(),
            earlier: Vec::new(),
            rows_seen: Vec::new(),
        }
    }

    /// Switches to the latest stored batch that ran for `caller`.
    pub async fn resume(&mut self, runtime: &Runtime, caller: &str) -> Result<Found, Error> {
        let of_file = RunFilter::default().tag(&self.tag);
        // A row's retry has the batch's tag, and a key of another kind.
        let latest = async |filter: RunFilter| {
            let runs = runtime.stream_runs(filter.abridged());
            runs.try_filter(|run| ready(RowKey::of(run).is_some())).try_next().await
        };
        let own = latest(of_file.clone().caller(caller)).await?;
        let Some(key) = own.as_ref().and_then(RowKey::of) else {
            let other = latest(of_file).await?;
            return Ok(
                other.map_or(Found::Nothing, |run| Found::OtherCaller(caller_of(&run).into()))
            );
        };
        self.batch = key.batch;
        // A run that has been handed over to another caller still belongs to its row.
        let mut runs = runtime.stream_runs(of_file);
        while let Some(run) = runs.try_next().await? {
            if let Some(key) = RowKey::of(&run).filter(|key| key.batch == self.batch) {
                self.remember(&key, &run);
            }
        }
        self.earlier
            .sort_unstable_by_key(|run| (run.content, run.first_line, Reverse(run.attempt)));
        self.earlier.dedup_by_key(|run| (run.content, run.first_line));
        self.rows_seen = vec![0; self.earlier.len()];
        Ok(Found::Batch)
    }

    /// Whether some of the batch's runs may have been pruned: it is older than the retention that it
    /// began with, or than `retention`, with which it may have been resumed before.
    pub fn may_be_pruned(&self, retention: Duration) -> bool {
        let millis = |place| self.batch.split('-').nth(place)?.parse::<u64>().ok();
        let age = millis(0).map(|began| Timestamp::now().since(Timestamp::from_millis(began)));
        let shortest = millis(2).map_or(retention, |own| retention.min(Duration::from_millis(own)));
        age > Some(shortest)
    }

    /// The row's key, and the earlier run with that key if there is one.
    pub fn claim(&mut self, row: &Row) -> (RowKey, Option<EarlierRun>) {
        let batch = self.batch.clone();
        let content = content_of(row);
        let key = RowKey { batch, content, first_line: row.line, attempt: 1 };
        let places = self.places_of(content);
        let equal = &self.earlier[places.clone()];
        let Some(last) = equal.last() else { return (key, None) };
        self.rows_seen[places.start] += 1;
        let seen = self.rows_seen[places.start];
        match equal.get(seen - 1) {
            Some(run) => (
                RowKey { first_line: run.first_line, attempt: run.attempt, ..key },
                Some(run.clone()),
            ),
            // The line must differ from those of the equal rows that have moved.
            None => {
                let first_line = row.line.max(last.first_line + seen - equal.len());
                (RowKey { first_line, ..key }, None)
            }
        }
    }

    /// Where the runs of rows with this content are in `earlier`.
    fn places_of(&self, content: Content) -> Range<usize> {
        self.earlier.partition_point(|run| run.content < content)
            ..self.earlier.partition_point(|run| run.content <= content)
    }

    /// The runs that have not ended, newest first.
    pub fn unfinished(&self) -> &[String] {
        &self.unfinished
    }

    /// The runs that none of `rows` will claim.
    pub async fn left_over(&self, mut rows: Receiver<io::Result<Row>>) -> io::Result<Vec<&str>> {
        let mut is_claimed = vec![false; self.earlier.len()];
        while let Some(row) = rows.recv().await.transpose()? {
            let equal = &mut is_claimed[self.places_of(content_of(&row))];
            let claimed = equal.partition_point(|is| *is);
            if let Some(next) = equal.get_mut(claimed) {
                *next = true;
            }
        }
        let runs = self.earlier.iter().zip(is_claimed);
        Ok(runs.filter(|(_, is_claimed)| !is_claimed).map(|(run, _)| &*run.id).collect())
    }

    /// The runs whose CSV rows were read with a decimal mark other than `mark`, where that changes
    /// a cell.
    pub fn misread(&self, mark: Option<DecimalMark>) -> impl Iterator<Item = &str> {
        let wrong = match mark {
            Some(DecimalMark::Comma) => DecimalUse::WouldRewrite,
            _ => DecimalUse::Rewrote,
        };
        self.earlier.iter().filter(move |run| run.decimal == wrong).map(|run| &*run.id)
    }

    /// A name that is unique among the batches in the store.
    pub fn name(&self) -> String {
        format!("{KEY_PREFIX}/{}", self.batch)
    }

    pub fn tagged(&self, options: RunOptions) -> RunOptions {
        options.tag(&self.tag)
    }

    fn remember(&mut self, &RowKey { content, first_line, attempt, .. }: &RowKey, run: &RunRecord) {
        let id = &run.report.run_id;
        let had_ended = run.report.status.has_ended();
        self.unfinished.extend((!had_ended).then(|| id.clone()));
        let decimal = DecimalUse::of(run, content);
        let id = id.as_str().into();
        self.earlier.push(EarlierRun { id, had_ended, decimal, content, first_line, attempt });
    }
}

fn content_of(row: &Row) -> Content {
    digest(&row.as_read.as_ref().unwrap_or(&row.input).to_string())
}

fn digest(text: &str) -> u128 {
    let mut start = [0; 16];
    start.copy_from_slice(&Sha256::digest(text)[..16]);
    u128::from_be_bytes(start)
}
