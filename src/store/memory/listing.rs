//! Pages of runs and of open questions.

use serde_json::{Value, to_string};

use super::Tables;
use super::runs::StoredRun;
use crate::policy::input::InputRequest;
use crate::report::RunRecord;
use crate::store::listing::{ALL, Order, RunText, Scanned};
use crate::store::{InputFilter, Page, RunFilter, Span, StoreError};
use crate::timestamp::Timestamp;

impl Tables {
    pub(super) fn list_runs(
        &self,
        filter: &RunFilter,
        span: Option<Span>,
        now: Timestamp,
    ) -> Result<Page<RunRecord>, StoreError> {
        let before = filter.before.as_ref().map(|id| 0..self.runs.get(id).map_or(0, |run| run.seq));
        let span = span.or(before).unwrap_or(ALL);
        let runs = self.by_seq.range(span.clone()).rev().filter_map(|(_, id)| self.runs.get(id));
        let rows = runs.filter(|run| self.passes(run, filter, now));
        let rows = rows.map(|run| scan(run.seq, self.record(run, now), filter));
        Page::fill(rows, span, Order::NewestFirst, filter.page_rows())
            .map_err(|error| StoreError::Storage(error.to_string()))
    }

    /// Whether a run passes all of `filter` but its search.
    fn passes(&self, run: &StoredRun, filter: &RunFilter, now: Timestamp) -> bool {
        let start = &run.start;
        let is_in = |session: &String| {
            self.conversations.has_run(session, &start.id)
                || start.session().as_ref() == Some(session)
        };
        filter.status.is_none_or(|status| status == run.status(now))
            && (filter.tag.is_none() || filter.tag == start.tag)
            && filter.workflow.as_ref().is_none_or(|id| *id == start.workflow_id)
            && filter.caller.as_ref().is_none_or(|name| *name == start.caller)
            && filter.since.is_none_or(|since| since <= start.started_at)
            && filter.id_prefix.as_ref().is_none_or(|prefix| start.id.starts_with(prefix))
            && filter.session.as_ref().is_none_or(is_in)
    }

    pub(super) fn list_inputs(
        &self,
        filter: &InputFilter,
        span: Option<Span>,
        now: Timestamp,
    ) -> Result<Page<InputRequest>, StoreError> {
        let before = filter.before.as_ref().map(|id| 0..self.inputs.get(id).map_or(0, |it| it.0));
        let span = span.or(before).unwrap_or(ALL);
        let mut open = self.open.range(span.clone());
        let ids = std::iter::from_fn(|| match filter.order {
            Order::NewestFirst => open.next_back(),
            Order::OldestFirst => open.next(),
        });
        let prefix = filter.id_prefix.as_deref().unwrap_or_default();
        let rows = ids
            .filter_map(|(_, id)| self.inputs.get(id).filter(|_| id.starts_with(prefix)))
            .filter(|(_, input)| now < input.request.expires_at)
            .map(|(seq, input)| {
                Ok(Scanned { seq: *seq, bytes: 0, item: Some(input.request.clone()) })
            });
        Page::fill(rows, span, filter.order, filter.page_rows())
    }
}

/// Searches and abridges a record by its JSON, as the other stores do.
fn scan(
    seq: i64,
    mut record: RunRecord,
    filter: &RunFilter,
) -> serde_json::Result<Scanned<RunRecord>> {
    if !filter.needs_text() {
        return Ok(Scanned { seq, bytes: 0, item: Some(record) });
    }
    let input = to_string(&record.input)?;
    let report = record.ended_at.map(|_| to_string(&record.report)).transpose()?;
    let questions = record.report.inputs.iter().map(to_string).collect::<Result<_, _>>()?;
    let text = RunText { input: Some(&input), report: report.as_deref(), questions };
    let left_out = text.left_out(filter);
    if left_out.input {
        record.input = Value::Null.into();
    }
    record.report.results.retain(|_| !left_out.results);
    record.report.inputs.retain(|_| !left_out.questions);
    record.abridged = left_out.any();
    Ok(Scanned { seq, bytes: text.bytes(), item: text.passes(filter).then_some(record) })
}
