//! What became of a row, and its line on stdout.

use callboard::{Payload, RunReport, Value};
use serde::Serialize;

use super::rows::Row;
use crate::attach;

/// An input with more values is printed as the text that it is kept as.
const MOST_VALUES_TO_PARSE: usize = 1_000;

pub enum RowOutcome {
    Report(Box<RowReport>),
    /// The row could not be read, or is not a valid input.
    Bad(String),
    NotRun(String),
}

pub struct RowReport {
    pub report: RunReport,
    /// Why the run of an earlier pass was left as it is.
    pub kept: Option<Kept>,
    /// The run's input, if the row has changed since.
    pub outdated_input: Option<Payload>,
    /// The run was started on another version of the workflow, or another model.
    pub workflow_edited: bool,
    /// The report lacks its results, which are in the store.
    pub is_set_aside: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kept {
    Succeeded,
    /// It failed or has changed, but is not safe to run again.
    ToolRan,
    /// It is one of many rows that have changed.
    ManyChanged,
    /// Its text has been erased.
    Forgotten,
    /// `--redo` chose it, but the batch had stopped starting runs.
    NotRedone,
}

impl RowReport {
    pub fn new(report: RunReport) -> Self {
        Self {
            report,
            kept: None,
            outdated_input: None,
            workflow_edited: false,
            is_set_aside: false,
        }
    }

    pub fn keep(self, why: Kept) -> RowOutcome {
        Self { kept: Some(why), ..self }.into()
    }

    pub fn line<'a>(&'a self, row: &Row) -> Line<&'a RunReport> {
        let input = self.outdated_input.as_ref();
        Line {
            changed: input.is_some(),
            workflow_edited: self.workflow_edited,
            ..Line::new(row.line, input.unwrap_or(&row.input), &self.report)
        }
    }
}

impl From<RowReport> for RowOutcome {
    fn from(report: RowReport) -> Self {
        Self::Report(report.into())
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line<R> {
    line: usize,
    input: Payload,
    #[serde(flatten)]
    report: R,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    changed: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    workflow_edited: bool,
}

impl<R> Line<R> {
    pub fn new(line: usize, input: &Payload, report: R) -> Self {
        let may_have_files = input.size().values() <= MOST_VALUES_TO_PARSE;
        let shortened = may_have_files.then(|| attach::without_contents(input)).flatten();
        let input = shortened.map_or_else(|| input.clone(), Payload::from);
        Self { line, input, report, changed: false, workflow_edited: false }
    }
}

/// What a run came to: the structured answer of its last result, or else that result's text. A result
/// that is neither a model's nor a tool's is data as it stands.
pub enum Answer<'a> {
    Data(&'a Value),
    Content(&'a str),
    Nothing,
}

impl<'a> Answer<'a> {
    pub fn of(report: &'a RunReport) -> Self {
        let Some(payload) = report.output() else { return Self::Nothing };
        let is_a_reply = payload["success"].is_boolean();
        let text = payload.main_text().or(payload["content"].as_str().filter(|_| is_a_reply));
        match (&payload["data"], text) {
            (Value::Null, Some(text)) => Self::Content(text),
            (Value::Null, None) if payload["success"] == false => Self::Nothing,
            (data, _) if !data.is_null() && is_a_reply => Self::Data(data),
            _ => Self::Data(payload.json()),
        }
    }
}
