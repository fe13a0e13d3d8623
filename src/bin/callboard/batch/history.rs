//! Which stored run belongs to which row, so that `--resume` can pick a batch up.
//!
//! Every run of a workflow over one file has the same tag. Its idempotency key adds the batch, which
//! is new unless it is resumed, the row's content, its place among equal rows, and the attempt. So
//! a row that has moved keeps its run, and one that has changed does not.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;
use std::{fmt, io};

use callboard::{Error, RunFilter, RunOptions, RunRecord, Runtime, Timestamp};
use sha2::{Digest, Sha256};
use tokio::sync::mpsc::Receiver;

use super::numbers::is_comma_number;
use super::rows::Row;
use crate::args::DecimalMark;

const KEY_PREFIX: &str = "each";

#[derive(Clone, Debug)]
pub struct Key {
    batch: String,
    content: String,
    /// The line on which the row was first met.
    place: usize,
    attempt: u32,
}

impl Key {
    pub fn next_attempt(self) -> Self {
        Self { attempt: self.attempt + 1, ..self }
    }

    fn parse(text: &str) -> Option<Self> {
        let [KEY_PREFIX, batch, content, place, attempt] = Vec::from_iter(text.split('/'))[..]
        else {
            return None;
        };
        let place = place.parse().ok()?;
        let attempt = attempt.parse().ok()?;
        Some(Self { batch: batch.into(), content: content.into(), place, attempt })
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { batch, content, place, attempt } = self;
        write!(f, "{KEY_PREFIX}/{batch}/{content}/{place}/{attempt}")
    }
}

/// The earlier runs of rows that are alike.
#[derive(Default)]
struct Alike {
    /// By place, the latest attempt of those that no row has claimed yet.
    unclaimed: BTreeMap<usize, (u32, RunRecord)>,
    last_place: usize,
}

pub struct History {
    tag: String,
    batch: String,
    unfinished: Vec<String>,
    earlier: HashMap<String, Alike>,
}

impl History {
    /// A batch of its own. `identity` is what a later `--resume` must have in common with it.
    pub fn new(identity: &str) -> Self {
        Self {
            tag: format!("{KEY_PREFIX}/{}", digest(identity)),
            batch: format!("{}-{:08x}", Timestamp::now().as_millis(), fastrand::u32(..)),
            unfinished: Vec::new(),
            earlier: HashMap::new(),
        }
    }

    /// Goes on with the latest batch instead, and says whether there is one.
    pub async fn resume(&mut self, runtime: &Runtime) -> Result<bool, Error> {
        for record in runtime.runs(RunFilter::default().tag(&self.tag)).await? {
            let Some(key) = record.idempotency_key.as_deref().and_then(Key::parse) else {
                continue;
            };
            if self.earlier.is_empty() {
                self.batch.clone_from(&key.batch);
            }
            if key.batch == self.batch {
                self.remember(key, record);
            }
        }
        Ok(!self.earlier.is_empty())
    }

    /// How long ago the batch began.
    pub fn age(&self) -> Duration {
        let began = self.batch.split('-').next().and_then(|millis| millis.parse().ok());
        began.map_or(Duration::ZERO, |began| Timestamp::now().since(Timestamp::from_millis(began)))
    }

    /// The row's key, and how the run with that key stands if there is one.
    pub fn claim(&mut self, row: &Row) -> (Key, Option<RunRecord>) {
        let batch = self.batch.clone();
        let content = content_of(row);
        let mut key = Key { batch, content, place: row.line, attempt: 1 };
        let Some(alike) = self.earlier.get_mut(&key.content) else { return (key, None) };
        if let Some((place, (attempt, run))) = alike.unclaimed.pop_first() {
            return (Key { place, attempt, ..key }, Some(run));
        }
        key.place = row.line.max(alike.last_place + 1);
        alike.last_place = key.place;
        (key, None)
    }

    /// The runs that have not ended, newest first.
    pub fn unfinished(&self) -> &[String] {
        &self.unfinished
    }

    /// The runs that none of `rows` will claim.
    pub async fn left_over(&self, mut rows: Receiver<io::Result<Row>>) -> io::Result<Vec<&str>> {
        let mut to_claim: HashMap<_, _> = self
            .earlier
            .iter()
            .map(|(content, alike)| (content, alike.unclaimed.values()))
            .collect();
        while let Some(row) = rows.recv().await.transpose()? {
            to_claim.get_mut(&content_of(&row)).and_then(Iterator::next);
        }
        Ok(to_claim.into_values().flatten().map(|(_, run)| &*run.report.run_id).collect())
    }

    /// The runs whose CSV rows had their numbers read otherwise than `mark` would have it.
    pub fn misread(&self, mark: Option<DecimalMark>) -> impl Iterator<Item = &str> {
        let runs = self.earlier.iter().flat_map(|(content, alike)| {
            alike.unclaimed.values().map(move |(_, run)| (content, run))
        });
        runs.filter_map(move |(content, run)| {
            let was_rewritten = digest(&run.input.json().to_string()) != *content;
            let cells = run.input.as_object().into_iter().flatten();
            let mut cells = cells.filter_map(|(_, cell)| cell.as_str());
            let differs = match mark {
                Some(DecimalMark::Comma) => !was_rewritten && cells.any(is_comma_number),
                _ => was_rewritten,
            };
            differs.then_some(&*run.report.run_id)
        })
    }

    /// Sets this batch apart from every other in the store.
    pub fn name(&self) -> String {
        format!("{KEY_PREFIX}/{}", self.batch)
    }

    pub fn tagged(&self, options: RunOptions) -> RunOptions {
        options.tag(&self.tag)
    }

    fn remember(&mut self, key: Key, run: RunRecord) {
        let report = &run.report;
        self.unfinished.extend((!report.status.has_ended()).then(|| report.run_id.clone()));
        let alike = self.earlier.entry(key.content).or_default();
        alike.last_place = alike.last_place.max(key.place);
        if alike.unclaimed.get(&key.place).is_none_or(|(attempt, _)| *attempt < key.attempt) {
            alike.unclaimed.insert(key.place, (key.attempt, run));
        }
    }
}

fn content_of(row: &Row) -> String {
    digest(&row.as_read.as_ref().unwrap_or(&row.input).to_string())
}

fn digest(text: &str) -> String {
    let mut start = [0; 16];
    start.copy_from_slice(&Sha256::digest(text)[..16]);
    format!("{:032x}", u128::from_be_bytes(start))
}
