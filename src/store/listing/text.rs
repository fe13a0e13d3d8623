//! What a listing does with a run's text before it parses any: search it, and leave out what is large.

use super::RunFilter;

/// The parts of a run that can be large, as JSON.
pub(crate) struct RunText<'a> {
    /// `None` if it is longer than [`RunFilter::longest_input_needed`].
    pub input: Option<&'a str>,
    /// `None` until the run has ended.
    pub report: Option<&'a str>,
    /// Those that are open.
    pub questions: Vec<String>,
}

impl RunText<'_> {
    pub(crate) fn passes(&self, filter: &RunFilter) -> bool {
        filter.search.as_ref().is_none_or(|search| {
            let mut said = self.questions.iter().map(String::as_str).chain(self.report);
            self.input.is_some_and(|input| search.is_in(input))
                || said.any(|json| search.is_said_in(json))
        })
    }

    pub(crate) fn bytes(&self) -> usize {
        self.input.map_or(0, str::len) + self.report.map_or(0, str::len) + self.question_bytes()
    }

    /// Which parts `filter` leaves out of the run's record.
    pub(crate) fn left_out(&self, filter: &RunFilter) -> LeftOut {
        LeftOut {
            input: self.input.is_none_or(|input| filter.leaves_out(input.len())),
            results: self.report.is_some_and(|report| filter.leaves_out(report.len())),
            questions: filter.leaves_out(self.question_bytes()),
        }
    }

    fn question_bytes(&self) -> usize {
        self.questions.iter().map(String::len).sum()
    }
}

/// The parts of a run that an abridged record does not hold.
#[derive(Clone, Copy)]
pub(crate) struct LeftOut {
    pub input: bool,
    pub results: bool,
    pub questions: bool,
}

impl LeftOut {
    pub(crate) fn any(self) -> bool {
        self.input || self.results || self.questions
    }
}
