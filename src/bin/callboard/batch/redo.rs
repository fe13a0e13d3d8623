//! `--redo`: which rows run again, whatever became of them.

use std::cell::Cell;

use callboard::cli_support::{Condition, ConditionError};
use callboard::{Value, json};

use super::outcome::{Answer, RowReport};
use super::rows::Row;
use crate::console;

/// Those of a row's report, and three that its table has.
const FIELDS: [&str; 16] = [
    "line",
    "input",
    "runId",
    "workflowId",
    "status",
    "error",
    "results",
    "usage",
    "inputs",
    "unknownCalls",
    "modelDenied",
    "changed",
    "workflowEdited",
    "data",
    "content",
    "cost",
];

pub fn condition(text: &str) -> Result<Condition, ConditionError> {
    Condition::parse(text, &FIELDS)
}

pub struct Redo<'a> {
    condition: &'a Condition,
    pub chosen: Cell<u64>,
    has_noted_a_failure: Cell<bool>,
}

impl<'a> Redo<'a> {
    pub fn new(condition: &'a Condition) -> Self {
        Self { condition, chosen: Cell::new(0), has_noted_a_failure: Cell::new(false) }
    }

    /// A report that lacks what the condition reads, as a failed row lacks `data`, is not chosen.
    pub fn chooses(&self, row: &Row, last: &RowReport) -> bool {
        let is_chosen = self.condition.test(fields_of(row, last)).unwrap_or_else(|error| {
            if !self.has_noted_a_failure.replace(true) {
                let place = &row.place;
                console::note(format_args!("--redo passes over {place} and any like it: {error}"));
            }
            false
        });
        self.chosen.update(|count| count + u64::from(is_chosen));
        is_chosen
    }
}

fn fields_of(row: &Row, last: &RowReport) -> Value {
    let mut fields = json!(last.line(row));
    for flag in ["modelDenied", "changed", "workflowEdited"] {
        fields[flag] = (fields[flag] == true).into();
    }
    (fields["data"], fields["content"]) = match Answer::of(&last.report) {
        Answer::Data(data) => {
            (data.clone(), json!(last.report.output().and_then(|it| it.main_text())))
        }
        Answer::Content(text) => (Value::Null, text.into()),
        Answer::Nothing => (Value::Null, Value::Null),
    };
    fields["cost"] = last.report.usage.cost.into();
    fields
}
