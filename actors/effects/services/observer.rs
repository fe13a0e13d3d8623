//! Counting what a runtime does, whoever started the work and whether or not anyone listens.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::report::{RunReport, StepKind};
use crate::usage::Usage;

/// A source for metrics, set with [`RuntimeBuilder::observer`](crate::RuntimeBuilder::observer).
///
/// It is called on any of the actors' threads, so it must neither block nor panic.
pub trait Observer: Send + Sync + 'static {
    /// A call has ended, in any way. A step that a resumed run reads from its journal is not reported.
    fn call_ended(&self, workflow: &str, kind: StepKind, took: Duration, spent: Usage);

    /// A run that this process drove is over for good.
    fn run_ended(&self, report: &RunReport);
}

/// Reports a call when it is dropped, so that a cancelled one counts too.
pub(crate) struct Stopwatch<'a> {
    observer: &'a dyn Observer,
    workflow: &'a str,
    kind: StepKind,
    began: Cell<Option<Instant>>,
    spent: Cell<Usage>,
}

impl<'a> Stopwatch<'a> {
    pub(crate) fn new(observer: &'a dyn Observer, workflow: &'a str, kind: StepKind) -> Box<Self> {
        Box::new(Self { observer, workflow, kind, began: Cell::default(), spent: Cell::default() })
    }

    pub(crate) fn start(&self) {
        self.began.set(Some(Instant::now()));
    }

    pub(crate) fn spent(&self, usage: Usage) {
        self.spent.set(usage);
    }
}

impl Drop for Stopwatch<'_> {
    fn drop(&mut self) {
        if let Some(began) = self.began.get() {
            self.observer.call_ended(self.workflow, self.kind, began.elapsed(), self.spent.get());
        }
    }
}
