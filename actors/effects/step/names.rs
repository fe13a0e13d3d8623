//! What a step is called in the journal, in a trace and by the systems that it calls.

use std::fmt::{self, Write};

use crate::actors::effects::Effects;
use crate::report::StepKind;
use crate::trace_context::TraceContext;

const USUAL_ID_BYTES: usize = 96;

impl Effects {
    /// Names the step `name` for other systems. It is the same in every attempt, after a resume, and
    /// when a retry sends the step again.
    pub(crate) fn idempotency_key(&self, name: impl fmt::Display) -> String {
        self.key_in_run(self.first_sender.get().map_or(&*self.run.id, |run| &**run), name)
    }

    pub(in crate::actors::effects) fn key_in_run(
        &self,
        run: &str,
        name: impl fmt::Display,
    ) -> String {
        let mut id = String::with_capacity(USUAL_ID_BYTES);
        let _infallible = write!(id, "{run}/{}{}/{name}", self.path, self.local_id());
        id
    }

    /// Where a step stands in a trace, for the server that it calls. `key` is its key in the journal.
    pub(crate) fn trace_context(
        &self,
        key: impl FnOnce() -> Option<String>,
    ) -> Option<Box<TraceContext>> {
        let parent = self.run.trace_parent.as_deref();
        let is_exported =
            self.services().traces.is_some() && parent.is_none_or(TraceContext::is_sampled);
        let own = is_exported
            .then(key)
            .flatten()
            .map(|key| TraceContext::of_span(&self.run.id, parent, &key));
        own.map(Box::new).or_else(|| self.run.trace_parent.clone())
    }

    /// The step's key in the journal.
    pub(crate) fn step_key(&self, kind: StepKind, name: impl fmt::Display) -> String {
        let path = &self.path;
        let node = self.local_id();
        // A person is asked once, however many attempts it takes to act on the answer.
        if self.attempt > 1 && kind != StepKind::Question {
            format!("{path}{node}/{name}~{}", self.attempt)
        } else {
            format!("{path}{node}/{name}")
        }
    }
}
