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
use crate::conversation::{caller_of, is_forgotten};

const KEY_PREFIX: &str = "each";

#[derive(Clone, Debug)]
pub struct RowKey {
    batch: String,
    content: String,
    /// The line on which the row was first met.
    first_line: usize,
    attempt: u32,
}

impl RowKey {
    pub fn next_attempt(self) -> Self {
        Self { attempt: self.attempt + 1, ..self }
    }

    fn parse(text: &str) -> Option<Self> {
        let [KEY_PREFIX, batch, content, first_line, attempt] = Vec::from_iter(text.split('/'))[..]
        else {
            return None;
        };
        let first_line = first_line.parse().ok()?;
        let attempt = attempt.parse().ok()?;
        Some(Self { batch: batch.into(), content: content.into(), first_line, attempt })
    }
}

impl fmt::Display for RowKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { batch, content, first_line, attempt } = self;
        write!(f, "{KEY_PREFIX}/{batch}/{content}/{first_line}/{attempt}")
    }
}

/// The earlier runs of the rows that have the same content.
#[derive(Default)]
struct DuplicateRows {
    /// The latest attempt for each `first_line`, until a row of this batch claims it.
    unclaimed: BTreeMap<usize, (u32, RunRecord)>,
    last_first_line: usize,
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
    earlier: HashMap<String, DuplicateRows>,
}

impl History {
    /// Starts a new batch. A later `--resume` finds it by giving the same `identity`.
    pub fn new(identity: &str) -> Self {
        Self {
            tag: format!("{KEY_PREFIX}/{}", digest(identity)),
            batch: format!("{}-{:08x}", Timestamp::now().as_millis(), fastrand::u32(..)),
            unfinished: Vec::new(),
            earlier: HashMap::new(),
        }
    }

    /// Switches to the latest stored batch that ran for `caller`.
    pub async fn resume(&mut self, runtime: &Runtime, caller: &str) -> Result<Found, Error> {
        let records = runtime.runs(RunFilter::default().tag(&self.tag)).await?;
        let with_key = |run: RunRecord| Some((RowKey::parse(run.idempotency_key.as_ref()?)?, run));
        let runs = Vec::from_iter(records.into_iter().filter_map(with_key));
        let Some((latest, _)) = runs.iter().find(|(_, run)| caller_of(run) == caller) else {
            let other = runs.first().map(|(_, run)| caller_of(run).into());
            return Ok(other.map_or(Found::Nothing, Found::OtherCaller));
        };
        self.batch.clone_from(&latest.batch);
        // A run that has been handed over to another caller still belongs to its row.
        for (key, run) in runs {
            if key.batch == self.batch {
                self.remember(key, run);
            }
        }
        Ok(Found::Batch)
    }

    /// How long ago the batch began.
    pub fn age(&self) -> Duration {
        let began = self.batch.split('-').next().and_then(|millis| millis.parse().ok());
        began.map_or(Duration::ZERO, |began| Timestamp::now().since(Timestamp::from_millis(began)))
    }

    /// The row's key, and the earlier run with that key if there is one.
    pub fn claim(&mut self, row: &Row) -> (RowKey, Option<RunRecord>) {
        let batch = self.batch.clone();
        let content = content_of(row);
        let mut key = RowKey { batch, content, first_line: row.line, attempt: 1 };
        let Some(duplicates) = self.earlier.get_mut(&key.content) else { return (key, None) };
        if let Some((first_line, (attempt, run))) = duplicates.unclaimed.pop_first() {
            return (RowKey { first_line, attempt, ..key }, Some(run));
        }
        key.first_line = row.line.max(duplicates.last_first_line + 1);
        duplicates.last_first_line = key.first_line;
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
            .map(|(content, duplicates)| (content, duplicates.unclaimed.values()))
            .collect();
        while let Some(row) = rows.recv().await.transpose()? {
            to_claim.get_mut(&content_of(&row)).and_then(Iterator::next);
        }
        Ok(to_claim.into_values().flatten().map(|(_, run)| &*run.report.run_id).collect())
    }

    /// The runs whose CSV rows were read with a decimal mark other than `mark`, where that changes
    /// a cell.
    pub fn misread(&self, mark: Option<DecimalMark>) -> impl Iterator<Item = &str> {
        let runs = self.earlier.iter().flat_map(|(content, duplicates)| {
            duplicates.unclaimed.values().map(move |(_, run)| (content, run))
        });
        runs.filter(|(_, run)| !is_forgotten(run)).filter_map(move |(content, run)| {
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

    /// A name that is unique among the batches in the store.
    pub fn name(&self) -> String {
        format!("{KEY_PREFIX}/{}", self.batch)
    }

    pub fn tagged(&self, options: RunOptions) -> RunOptions {
        options.tag(&self.tag)
    }

    fn remember(&mut self, key: RowKey, run: RunRecord) {
        let report = &run.report;
        self.unfinished.extend((!report.status.has_ended()).then(|| report.run_id.clone()));
        let duplicates = self.earlier.entry(key.content).or_default();
        duplicates.last_first_line = duplicates.last_first_line.max(key.first_line);
        if duplicates
            .unclaimed
            .get(&key.first_line)
            .is_none_or(|(attempt, _)| *attempt < key.attempt)
        {
            duplicates.unclaimed.insert(key.first_line, (key.attempt, run));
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
