//! Which stored run belongs to which row, so that `--resume` can pick a batch up.
//!
//! Every run of a workflow over one file has the same tag, and a [key](RowKey) with its batch and
//! its row's content. So a row that has moved keeps its run.

use std::cmp::Reverse;
use std::future::ready;
use std::ops::Range;
use std::time::Duration;

use callboard::{Error, RunFilter, RunOptions, RunRecord, RunStatus, Runtime};
use futures_util::TryStreamExt;

use super::key::{self, BatchId, Content, RowKey, content_of};
use super::rows::Row;
use super::rows::numbers::is_comma_number;
use crate::conversation::caller_of;

/// A row's earlier run. A batch may have millions, so its input and its report stay in the store.
#[derive(Clone)]
pub struct EarlierRun {
    pub id: Box<str>,
    /// As it was when the batch was resumed.
    pub status: RunStatus,
    pub fit: Fit,
    pub decimal: DecimalUse,
    /// Its place in [`History::batches`].
    batch: usize,
    original: Content,
    number: usize,
    attempt: u32,
    content: Content,
    /// How many rows of its batch have the same content and come before it.
    equal_rows_before: u32,
}

/// How the row that a run was started on compares with the file as it is now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Exact,
    /// It says the same, in other columns or in another spelling.
    Resaved,
    /// A cell says something else.
    Changed,
    Gone,
}

/// What `--decimal comma` has to do with the input of a CSV row's run.
#[derive(Clone, Copy, PartialEq)]
pub enum DecimalUse {
    Rewrote,
    WouldRewrite,
    ChangesNothing,
}

impl DecimalUse {
    fn of(run: &RunRecord, content: Content) -> Self {
        let cells = run.input.as_object().into_iter().flatten();
        if run.is_forgotten() {
            Self::ChangesNothing
        } else if content_of(&run.input) != content {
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
    /// A batch whose first runs may have been pruned.
    OldBatch,
    /// Only batches for other callers. This is the caller of the latest.
    OtherCaller(String),
}

/// What a row gets from the history.
pub struct Claim {
    /// The key of a new run, should the row need one.
    pub key: RowKey,
    pub earlier: Option<EarlierRun>,
}

pub struct History {
    tag: String,
    /// A batch and the trials that followed it. It is never empty.
    batches: Vec<BatchId>,
    /// The one that new rows join, and whose cost limit they are under.
    main: usize,
    /// The runs that have not ended, newest first.
    pub unfinished: Vec<String>,
    /// The latest attempt at each row, sorted by content and then as equal rows take them. Its sorts
    /// are unstable, because a stable sort would need a second buffer.
    earlier: Vec<EarlierRun>,
    /// At the place of each content's first run in `earlier`: how many rows have had that content.
    rows_seen: Vec<usize>,
    /// The highest number that a key has with each original content, sorted by that content. To save
    /// memory, a content is cut to 64 bits. If two then collide, a row only gets a higher number.
    last_numbers: Vec<(u64, usize)>,
}

impl History {
    /// Starts a new batch. A later `--resume` finds it by giving the same `identity`.
    pub fn new(identity: &str, batch: BatchId) -> Self {
        Self {
            tag: key::tag(identity),
            batches: vec![batch],
            main: 0,
            unfinished: Vec::new(),
            earlier: Vec::new(),
            rows_seen: Vec::new(),
            last_numbers: Vec::new(),
        }
    }

    /// Whether any batch has had this identity.
    pub async fn is_stored(&self, runtime: &Runtime) -> Result<bool, Error> {
        Ok(!runtime.runs(self.filter().abridged().limit(1)).await?.is_empty())
    }

    /// Switches to the latest batch that ran for `caller`. A trial does not displace the batch before
    /// it, but adds its rows to it.
    pub async fn resume(
        &mut self,
        runtime: &Runtime,
        caller: &str,
        retention: Duration,
        is_csv: bool,
    ) -> Result<Found, Error> {
        let mut batches = self.latest_batches(runtime, caller).await?;
        let Some(newest) = batches.first() else {
            let runs = runtime.stream_runs(self.filter().abridged());
            let other = runs.try_filter(|run| ready(RowKey::of(run).is_some())).try_next().await?;
            return Ok(
                other.map_or(Found::Nothing, |run| Found::OtherCaller(caller_of(&run).into()))
            );
        };
        if newest.may_be_pruned(retention) {
            return Ok(Found::OldBatch);
        }
        batches.retain(|batch| !batch.may_be_pruned(retention));
        let Some(oldest) = batches.iter().map(BatchId::began).min() else {
            return Ok(Found::OldBatch);
        };
        let filter = if is_csv { self.filter() } else { self.filter().abridged() };
        let mut runs = runtime.stream_runs(filter);
        while let Some(run) = runs.try_next().await? {
            let Some(key) = RowKey::of(&run) else { continue };
            // Rows that `--resume` has added to a batch are newer than the trials after it.
            let is_a_later_trial = key.batch.is_trial() && key.batch.began() > oldest;
            if is_a_later_trial && caller_of(&run) == caller && !batches.contains(&key.batch) {
                batches.push(key.batch.clone());
            }
            // A run that has been handed over to another caller still belongs to its row.
            if let Some(batch) = batches.iter().position(|batch| *batch == key.batch) {
                self.remember(batch, &key, &run, is_csv);
            }
        }
        self.batches = batches;
        self.last_numbers.sort_unstable_by_key(|&(original, number)| (original, Reverse(number)));
        self.last_numbers.dedup_by_key(|(original, _)| *original);
        self.keep_one_run_for_each_row();
        self.sort();
        Ok(Found::Batch)
    }

    /// The caller's batches, from that of its newest run back to the first that is no trial.
    async fn latest_batches(&self, runtime: &Runtime, caller: &str) -> Result<Vec<BatchId>, Error> {
        let mut batches = Vec::<BatchId>::new();
        let mut runs = runtime.stream_runs(self.filter().caller(caller).abridged());
        while batches.last().is_none_or(BatchId::is_trial)
            && let Some(run) = runs.try_next().await?
        {
            let batch = RowKey::of(&run).map(|key| key.batch);
            let unseen = batch.filter(|batch| !batches.contains(batch));
            batches.extend(unseen);
        }
        Ok(batches)
    }

    fn remember(&mut self, batch: usize, key: &RowKey, run: &RunRecord, is_csv: bool) {
        let &RowKey { original, number, attempt, content, .. } = key;
        let (id, status) = (&run.report.run_id, run.report.status);
        self.unfinished.extend((!status.has_ended()).then(|| id.clone()));
        self.last_numbers.push((original as u64, number));
        self.earlier.push(EarlierRun {
            id: id.as_str().into(),
            status,
            fit: Fit::Exact,
            decimal: if is_csv { DecimalUse::of(run, content) } else { DecimalUse::ChangesNothing },
            batch,
            original,
            number,
            attempt,
            content,
            equal_rows_before: 0,
        });
    }

    /// Keeps a row's last attempt. Where several batches have the row, the newest success counts,
    /// or else the newest run.
    fn keep_one_run_for_each_row(&mut self) {
        let runs = &mut self.earlier;
        runs.sort_unstable_by_key(|run| {
            (run.batch, run.original, run.number, Reverse(run.attempt))
        });
        runs.dedup_by_key(|run| (run.batch, run.original, run.number));
        if self.batches.len() == 1 {
            return;
        }
        runs.sort_unstable_by_key(|run| (run.batch, run.content, run.original, run.number));
        for equal in runs.chunk_by_mut(|a, b| (a.batch, a.content) == (b.batch, b.content)) {
            equal.iter_mut().zip(0..).for_each(|(run, before)| run.equal_rows_before = before);
        }
        let began = Vec::from_iter(self.batches.iter().map(BatchId::began));
        let row = |run: &EarlierRun| (run.content, run.equal_rows_before);
        let merit = |run: &EarlierRun| (run.status == RunStatus::Success, began[run.batch]);
        runs.sort_unstable_by_key(|run| (row(run), Reverse(merit(run)), run.batch));
        runs.dedup_by_key(|run| row(run));
    }

    /// Puts the runs in the order in which rows claim them. The batch with most of them is the main one.
    fn sort(&mut self) {
        self.earlier.sort_unstable_by_key(|run| {
            (run.content, run.fit, run.number, run.batch, run.original)
        });
        self.rows_seen = vec![0; self.earlier.len()];
        let mut counts = vec![0_usize; self.batches.len()];
        self.earlier
            .iter()
            .filter(|run| run.fit != Fit::Gone)
            .for_each(|run| counts[run.batch] += 1);
        let main = (0..counts.len()).max_by_key(|&at| (counts[at], self.batches[at].began()));
        self.main = main.unwrap_or_default();
    }

    pub fn runs(&self) -> &[EarlierRun] {
        &self.earlier
    }

    /// The place in [`History::runs`] of the first run with this content that no row has taken yet.
    pub fn take(&mut self, content: Content) -> Option<usize> {
        let mut places = self.places_of(content);
        let seen = self.rows_seen.get_mut(places.start).filter(|_| !places.is_empty())?;
        *seen += 1;
        places.nth(*seen - 1)
    }

    /// Gives some runs, by their places, a new fit and perhaps another row. All can be taken again.
    pub fn reassign(&mut self, changes: Vec<(usize, Fit, Option<Content>)>) {
        for (place, fit, content) in changes {
            let run = &mut self.earlier[place];
            (run.fit, run.content) = (fit, content.unwrap_or(run.content));
        }
        self.sort();
    }

    pub fn claim(&mut self, row: &Row) -> Claim {
        let content = content_of(row.as_read());
        let earlier = self.take(content).map(|place| self.earlier[place].clone());
        let (batch, original, number, attempt) = match &earlier {
            Some(run) => (run.batch, run.original, run.number, run.attempt + 1),
            None => (self.main, content, self.unused_number(content, row.number), 1),
        };
        let batch = self.batches[batch].clone();
        Claim { key: RowKey { batch, original, number, attempt, content }, earlier }
    }

    /// A row's own number, unless an equal row that has moved may have that in its key.
    fn unused_number(&mut self, original: Content, number: usize) -> usize {
        let found = self.last_numbers.binary_search_by_key(&(original as u64), |(it, _)| *it);
        let Some((_, last)) = found.ok().and_then(|at| self.last_numbers.get_mut(at)) else {
            return number;
        };
        *last = number.max(*last + 1);
        *last
    }

    fn places_of(&self, content: Content) -> Range<usize> {
        self.earlier.partition_point(|run| run.content < content)
            ..self.earlier.partition_point(|run| run.content <= content)
    }

    pub fn allowance(&self) -> String {
        self.batches[self.main].allowance()
    }

    pub fn tagged(&self, options: RunOptions) -> RunOptions {
        options.tag(&self.tag)
    }

    fn filter(&self) -> RunFilter {
        RunFilter::default().tag(&self.tag)
    }
}
