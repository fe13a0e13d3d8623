//! The handle on a run.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::{Stream, StreamExt};

use super::driver::lost_sight;
use super::{attend, relay};
use crate::actors::error::Error;
use crate::actors::event::Event;
use crate::actors::listeners::{Listen, Listener};
use crate::actors::runtime::Runtime;
use crate::actors::workflow::Workflow;
use crate::report::RunReport;
use crate::timestamp::Timestamp;

/// A run, as a stream of its events that ends with [`Event::RunEnd`].
///
/// Dropping the handle that [`Runtime::start`] gave cancels the run, unless it was detached. A
/// handle that is held but not read holds its run up, and no other, after a few hundred events.
#[must_use = "dropping a started run cancels it; call `detach` to let it go on"]
pub struct Run {
    runtime: Runtime,
    id: Arc<str>,
    listener: Listener,
    stored: bool,
    cancels_on_drop: bool,
    report: Option<RunReport>,
}

impl Run {
    pub(super) fn new(runtime: Runtime, id: Arc<str>, listener: Listener, stored: bool) -> Self {
        Self { runtime, id, listener, stored, cancels_on_drop: false, report: None }
    }

    pub(super) fn owning(mut self) -> Self {
        self.cancels_on_drop = true;
        self
    }

    /// The id by which the run can be joined again.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The workflow that it runs: for a resumed run, as it was stored. This is known from the first
    /// event of a node on, if this process drives the run.
    pub fn workflow(&self) -> Option<&Workflow> {
        self.listener.workflow()
    }

    /// The next event, or `None` after the last.
    pub async fn next(&mut self) -> Option<Event> {
        StreamExt::next(self).await
    }

    /// Waits for the run's end, however long people take, and skips the events up to it.
    pub async fn finish(mut self) -> RunReport {
        while let Some(event) = self.next_event().await {
            if let Event::RunEnd { report, .. } = event {
                return *report;
            }
        }
        self.report.take().unwrap_or_else(|| lost_sight(&self.id, &Error::ShutDown))
    }

    /// Waits until the run ends or can only wait for a person, and skips the events up to then.
    pub async fn settle(&mut self) -> RunReport {
        while let Some(event) = self.next().await {
            if let Event::Waiting { report, .. } = event {
                return *report;
            }
        }
        self.report.clone().unwrap_or_else(|| lost_sight(&self.id, &Error::ShutDown))
    }

    /// Stops the run and closes its calls on the wire. Its last event then says `CANCELLED`.
    pub fn cancel(&self) {
        let shared = self.runtime.shared();
        if shared.closing.is_raised() {
            return;
        }
        shared.runs.cancel(&self.id);
        if self.stored {
            drop(shared.store.backend().request_cancel(&self.id));
        }
        self.wake();
    }

    /// Lets the run go on with nobody listening, and gives its id for [`Runtime::join`].
    pub fn detach(mut self) -> String {
        self.cancels_on_drop = false;
        self.runtime.shared().runs.unfollow(&self.id, &self.listener, !self.stored);
        self.id.to_string()
    }

    /// Skips the news that the run waited for `input`, which has just been answered.
    pub(crate) fn go_on_after(&self, input: &str) {
        self.listener.forget_waits_for(input);
        self.wake();
    }

    /// Has the run driven on, if it is stored and can go on.
    pub(crate) fn wake(&self) {
        if self.stored {
            attend(self.runtime.shared(), self.id.clone());
        }
    }

    /// As [`Run::next`], but keeps no copy of the last report.
    async fn next_event(&mut self) -> Option<Event> {
        let event = std::future::poll_fn(|cx| self.listener.poll_next(cx)).await;
        self.cancels_on_drop &= !matches!(event, Some(Event::RunEnd { .. }));
        event
    }
}

impl Stream for Run {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        let event = ready!(self.listener.poll_next(cx));
        if let Some(Event::RunEnd { report, .. }) = &event {
            self.report = Some((**report).clone());
            self.cancels_on_drop = false;
        }
        Poll::Ready(event)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if self.cancels_on_drop {
            self.cancel();
        }
        self.runtime.shared().runs.unfollow(&self.id, &self.listener, false);
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Run").field(&self.id).finish()
    }
}

impl Runtime {
    /// Follows a run from now on, and resumes it if it is stored and nobody drives it. Dropping
    /// this handle leaves the run alone.
    ///
    /// Without a store, the reports of the latest 1,000 detached runs are kept for this.
    pub async fn join(&self, id: &str) -> Result<Run, Error> {
        self.join_with(id, Listen::default()).await
    }

    /// As [`Runtime::join`], hearing only so much.
    pub async fn join_with(&self, id: &str, listen: Listen) -> Result<Run, Error> {
        let run = self.follow(id, listen).await?.ok_or_else(|| Error::UnknownRun(id.into()))?;
        run.wake();
        Ok(run)
    }

    /// Cancels a run, wherever it is driven, and gives its last report.
    pub async fn cancel(&self, id: &str) -> Result<RunReport, Error> {
        let run = self.follow(id, Listen::Outcome).await?;
        let run = run.ok_or_else(|| Error::UnknownRun(id.into()))?;
        if run.stored {
            self.shared().store.backend().request_cancel(id).await?;
        }
        self.shared().runs.cancel(id);
        run.wake();
        Ok(run.finish().await)
    }

    /// Listens to a run without yet setting it going.
    pub(crate) async fn follow(&self, id: &str, listen: Listen) -> Result<Option<Run>, Error> {
        let shared = self.open()?;
        let stored = shared.store.backend().run(id, Timestamp::now()).await?.is_some();
        let listener = match stored {
            true => Some(shared.runs.follow_stored(id, listen)),
            false => shared.runs.follow_known(id, listen),
        };
        relay::ask(shared, id);
        Ok(listener.map(|listener| Run::new(self.clone(), id.into(), listener, stored)))
    }
}
