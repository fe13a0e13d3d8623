//! Compares a batch's runs with the file as it is now, before `--resume` starts anything.

use std::collections::{BTreeMap, HashSet};

use callboard::{RunStatus, Runtime};

use super::history::{DecimalUse, Fit, History};
use super::key::content_of;
use super::likeness::{self, Cells};
use super::rows::{Row, Source};
use crate::args::DecimalMark;
use crate::exit::CliError;
use crate::{console, format, signal};

/// A few corrected rows run again by themselves. More than this look like a spreadsheet's doing.
const MOST_RUN_AGAIN: usize = 10;

/// Finds the runs of rows that were edited or saved in another form, and cancels the unfinished ones
/// that no longer fit. Otherwise a person could approve both the old and the corrected form of a row.
pub async fn reconcile(
    history: &mut History,
    source: Source<'_>,
    is_csv: bool,
    runtime: &Runtime,
) -> Result<(), CliError> {
    let mark = source.args.batch.csv.decimal;
    let misread = match mark {
        Some(DecimalMark::Comma) => DecimalUse::WouldRewrite,
        _ => DecimalUse::Rewrote,
    };
    if mark.is_none() && history.runs().iter().any(|run| run.decimal == misread) {
        return Err(CliError::usage(
            "rows of this batch were read with --decimal comma; give --decimal again",
        ));
    }
    if source.can_be_read_twice() {
        match_rows(history, source, is_csv, runtime).await?;
    }
    let outdated = history.runs().iter().filter(|run| !run.status.has_ended());
    let outdated = outdated.filter(|run| run.fit >= Fit::Changed || run.decimal == misread);
    let outdated = HashSet::<&str>::from_iter(outdated.map(|run| &*run.id));
    // Newest first, since cancelling the head of a queue starts the run behind it.
    for run in history.unfinished.iter().filter(|run| outdated.contains(run.as_str())) {
        runtime.cancel(run).await?;
    }
    if !outdated.is_empty() {
        let runs = format::count(outdated.len() as u64, "run");
        console::note(format_args!("Cancelled {runs} of rows that have changed or are gone."));
    }
    Ok(())
}

/// Whether so many finished rows have changed that they are not paid for again unasked.
pub fn many_have_changed(history: &History) -> bool {
    let finished = history.runs().iter().filter(|run| run.status == RunStatus::Success);
    let changed = finished.clone().filter(|run| run.fit == Fit::Changed).count();
    changed > MOST_RUN_AGAIN || changed > 2 && changed * 2 > finished.count()
}

async fn match_rows(
    history: &mut History,
    source: Source<'_>,
    is_csv: bool,
    runtime: &Runtime,
) -> Result<(), CliError> {
    let mut is_lost = vec![true; history.runs().len()];
    let mut new = BTreeMap::new();
    for_each_row(source, &mut |row| {
        let content = content_of(row.as_read());
        match history.take(content) {
            Some(run) => is_lost[run] = false,
            None => new.extend(row.fault.is_none().then_some((row.number - 1, content))),
        }
    })
    .await?;
    let lost = Vec::from_iter((0..is_lost.len()).filter(|run| is_lost[*run]));
    let mut changes = Vec::from_iter(lost.iter().map(|&run| (run, Fit::Gone, None)));
    if !lost.is_empty() && !new.is_empty() {
        let mut runs = BTreeMap::new();
        for &run in &lost {
            runs.insert(run, Cells::of(&runtime.record(&history.runs()[run].id).await?.input));
        }
        let mut rows = Vec::new();
        for_each_row(source, &mut |row| rows.push(Cells::of(&row.input))).await?;
        let places = Vec::from_iter(new.keys().copied());
        // Each row of a table has every column, so none can gain one by an edit.
        let unchanged = rows.iter().enumerate().filter(|(at, _)| !is_csv && !new.contains_key(at));
        let known = unchanged.flat_map(|(_, row)| row.columns()).collect();
        for pair in likeness::pair(runs, &rows, &places, &known) {
            changes.push((pair.run, pair.fit, new.remove(&pair.row)));
        }
    }
    history.reassign(changes);
    describe(history, new.len());
    Ok(())
}

async fn for_each_row(source: Source<'_>, visit: &mut dyn FnMut(Row)) -> Result<(), CliError> {
    let mut rows = source.open()?.stream(usize::MAX, source.settings);
    while let Some(row) = rows.recv().await {
        if signal::pending().is_some() {
            return Err(CliError::failed("stopped before any row ran"));
        }
        visit(row.map_err(|error| source.unreadable(&error))?);
    }
    Ok(())
}

fn describe(history: &History, new: usize) {
    let finished = |fit| {
        let runs = history.runs().iter().filter(|run| run.status == RunStatus::Success);
        runs.filter(|run| run.fit == fit).count() as u64
    };
    if let count @ 1.. = finished(Fit::Resaved) {
        let rows = format::count(count, "finished row");
        console::note(format_args!("Kept, though columns or spellings differ now: {rows}."));
    }
    if let (count @ 1.., 1..) = (finished(Fit::Gone), new) {
        let (gone, new) = (format::count(count, "finished row"), format::count(new as u64, "row"));
        console::note(format_args!("No longer in the input: {gone}. Taken as new: {new}."));
    }
}
