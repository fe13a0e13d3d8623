//! What a test came to.

use std::fmt;

use serde::Serialize;

use super::{Ran, Test, shown};
use crate::actors::script::{Playback, Position};
use crate::report::RunReport;

/// What a [`Test`] came to. It prints what was expected and what happened.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
#[must_use = "a test that fails is a report too; call `assert_passed`"]
pub struct TestReport {
    /// Empty if the test has passed.
    pub mismatches: Vec<Mismatch>,
    /// How many of the script's replies no model was asked for. That fails no test, since a mended
    /// workflow may need fewer.
    pub unused_replies: usize,
    /// The report of its run.
    pub report: RunReport,
}

/// One thing that a test expected and did not get.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Mismatch {
    /// What was expected, in words.
    pub expected: String,
    /// What happened.
    pub happened: String,
}

impl Mismatch {
    pub(super) fn new(expected: impl Into<String>, happened: impl Into<String>) -> Self {
        Self { expected: expected.into(), happened: happened.into() }
    }
}

impl TestReport {
    pub(crate) fn new(test: &Test, ran: Ran) -> Self {
        let mut mismatches = test.expect.check(&ran);
        let playback = Playback::new(test.script.clone(), Position::default(), &[]);
        playback.skip(ran.recording.steps.iter().map(|step| &**step));
        mismatches.extend(playback.unused_answers().into_iter().map(|(number, answer)| {
            Mismatch::new(format!("a question for answer {number}, {answer}"), "it was not used")
        }));
        Self { mismatches, unused_replies: playback.unused_replies(), report: ran.report }
    }

    /// Whether all went as expected, and every answer was used.
    pub fn passed(&self) -> bool {
        self.mismatches.is_empty()
    }

    /// For a Rust test.
    ///
    /// # Panics
    ///
    /// If the test has failed, with what was expected and what happened.
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.passed(), "the test of '{}' failed:\n{self}", self.report.workflow_id);
    }
}

impl fmt::Display for TestReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self.mismatches.iter().map(|Mismatch { expected, happened }| {
            format!("expected: {}\nhappened: {}", shown(expected), shown(happened))
        });
        f.write_str(&if self.passed() { "passed".into() } else { Vec::from_iter(lines).join("\n") })
    }
}
