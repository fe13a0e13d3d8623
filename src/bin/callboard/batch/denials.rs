//! Noticing that a batch's key is dead or its quota spent, so that the other rows are left for later.

use std::cell::{Cell, OnceCell};

use callboard::{RunReport, RunStatus};

/// One row may be denied for what it holds, such as the name of another model.
const MOST_IN_A_ROW: u32 = 3;

#[derive(Default)]
pub struct Denials {
    /// Since a model last answered a row.
    in_a_row: Cell<u32>,
    reason_to_stop: OnceCell<String>,
}

impl Denials {
    pub fn note(&self, report: &RunReport) {
        if report.status == RunStatus::Success && report.usage.tokens() > 0 {
            self.in_a_row.set(0);
        } else if let Some(error) = report.error.as_ref().filter(|_| report.model_denied) {
            self.in_a_row.update(|count| count + 1);
            if self.in_a_row.get() >= MOST_IN_A_ROW {
                self.reason_to_stop.get_or_init(|| format!("row after row failed at {error}"));
            }
        }
    }

    pub fn reason_to_stop(&self) -> Option<&str> {
        self.reason_to_stop.get().map(String::as_str)
    }
}
