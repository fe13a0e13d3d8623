//! Tests of workflows, and what a replay has found. The runtime runs both in a sandbox.

mod differences;
mod expect;
mod masking;
mod replay;
mod report;
mod save;
mod test;

use std::sync::Arc;

pub use self::differences::Difference;
pub use self::expect::{Expect, ExpectedCall};
pub use self::replay::Replay;
pub use self::report::{Mismatch, TestReport};
pub(crate) use self::save::{Replayed, surroundings};
pub(crate) use self::test::Start;
pub use self::test::Test;
use crate::actors::effects::Recording;
use crate::report::{RunReport, RunResult};
use crate::text::is_hidden;
use crate::wording::shortened;

/// How a run ended, and what it did on the way.
pub(crate) struct Ran {
    pub report: RunReport,
    pub recording: Arc<Recording>,
}

/// A run's results as text, one to a line.
fn text_of_results(report: &RunReport) -> String {
    let text = |RunResult { payload, .. }: &RunResult| {
        payload.main_text().map_or_else(|| payload.json().to_string(), String::from)
    };
    Vec::from_iter(report.results.iter().map(text)).join("\n")
}

/// The start of `text` on one line, with nothing in it that a terminal would act on.
fn shown(text: &str) -> String {
    const LONGEST: usize = 400;
    let visible = |c: char| match c {
        '\n' | '\t' => " ".into(),
        _ if c.is_control() || is_hidden(c) => c.escape_unicode().to_string(),
        _ => c.to_string(),
    };
    shortened(text, LONGEST).chars().map(visible).collect()
}
