//! The handle on a run.

use std::fmt;
use std::pin::Pin;
use std::sync::OnceLock;
use std::task::{Context, Poll, ready};

use futures_util::{Stream, StreamExt};

use super::Runtime;
use crate::actors::effects::{Event, Listen};
use crate::actors::error::Error;
use crate::actors::run::{Subscription, report_of_error};
use crate::actors::workflow::Workflow;
use crate::report::RunReport;

/// A run, as a stream of its events that ends with [`Event::RunEnd`].
///
/// If the runtime has a store, dropping the handle lets the run go on. Without one, dropping the
/// handle that [`Runtime::start`] gave cancels the run, unless it was [detached](Run::detach).
///
/// A handle that is held but not read holds its run up, and no other, after a few hundred events.
#[must_use = "without a store, dropping a started run cancels it; call `detach` to let it go on"]
pub struct Run {
    runtime: Runtime,
    subscription: Subscription,
    workflow: OnceLock<Option<Workflow>>,
    cancels_on_drop: bool,
    report: Option<RunReport>,
}

impl Run {
    pub(super) fn new(runtime: Runtime, subscription: Subscription) -> Self {
        Self {
            runtime,
            subscription,
            workflow: OnceLock::new(),
            cancels_on_drop: false,
            report: None,
        }
    }

    /// Has the run cancelled when this handle is dropped, even if it is stored.
    pub fn cancel_on_drop(mut self) -> Self {
        self.cancels_on_drop = true;
        self
    }

    /// The id by which the run can be joined again.
    pub fn id(&self) -> &str {
        self.subscription.run_id()
    }

    /// The workflow that it runs: for a resumed run, as it was stored. This is known from the first
    /// event of a node on, if this process drives the run.
    pub fn workflow(&self) -> Option<&Workflow> {
        let program = self.subscription.program()?;
        self.workflow.get_or_init(|| Workflow::from_program(program.clone())).as_ref()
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
        self.report.take().unwrap_or_else(|| report_of_error(self.id(), Error::ShutDown))
    }

    /// Waits until the run ends or can only wait for a person, and skips the events up to then.
    pub async fn settle(&mut self) -> RunReport {
        while let Some(event) = self.next().await {
            if let Event::Waiting { report, .. } = event {
                return *report;
            }
        }
        self.report.clone().unwrap_or_else(|| report_of_error(self.id(), Error::ShutDown))
    }

    /// Stops the run and closes its calls on the wire. Its last event then says `CANCELLED`.
    pub fn cancel(&self) {
        let engine = self.runtime.engine();
        if engine.is_shutting_down() {
            return;
        }
        engine.cancel_here(self.id());
        if self.subscription.is_stored {
            drop(engine.store().request_cancel(self.id()));
        }
        self.wake();
    }

    /// Lets the run go on with nobody listening, and gives its id for [`Runtime::join`].
    pub fn detach(mut self) -> String {
        self.cancels_on_drop = false;
        self.runtime.engine().unsubscribe(&self.subscription, !self.subscription.is_stored);
        self.id().into()
    }

    /// Wakes the run after `input` has been answered, and drops any unread news that it waits for that.
    pub(super) fn go_on_after(&self, input: &str) {
        self.subscription.listener.forget_waits_for(input);
        self.wake();
    }

    /// For a handle that has just joined: gives it the text that it has missed, and wakes the run.
    pub(super) fn catch_up(self) -> Self {
        self.subscription.listener.catch_up(self.subscription.run_id());
        self.wake();
        self
    }

    /// Has the run driven on, if it is stored and can go on, and the handle told if it waits.
    pub(super) fn wake(&self) {
        self.runtime.engine().repeat_stall(self.id());
        if self.subscription.is_stored {
            self.runtime.engine().wake(self.subscription.run_id().clone());
        }
    }

    /// As [`Run::next`], but keeps no copy of the last report.
    async fn next_event(&mut self) -> Option<Event> {
        let event = std::future::poll_fn(|cx| self.subscription.listener.poll_next(cx)).await;
        self.cancels_on_drop &= !matches!(event, Some(Event::RunEnd { .. }));
        event
    }
}

impl Stream for Run {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        let event = ready!(self.subscription.listener.poll_next(cx));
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
        self.runtime.engine().unsubscribe(&self.subscription, false);
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Run").field(&self.id()).finish()
    }
}

impl Runtime {
    /// Follows a run, and resumes it if it is stored and nobody drives it. Dropping this handle leaves
    /// the run alone.
    ///
    /// The handle first gets the text that the run has streamed so far, or an [`Event::Gap`] if this
    /// process does not have all of it.
    ///
    /// Without a store, the reports of the latest 1,000 detached runs are kept for this.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownRun`] if there is no such run, [`Error::Store`] if the store fails, and
    /// [`Error::ShutDown`] after a shutdown.
    pub async fn join(&self, id: &str) -> Result<Run, Error> {
        self.join_with(id, Listen::default()).await
    }

    /// As [`Runtime::join`], with a handle that gets only the events that `listen` picks.
    ///
    /// # Errors
    ///
    /// As [`Runtime::join`].
    pub async fn join_with(&self, id: &str, listen: Listen) -> Result<Run, Error> {
        let run = self.follow(id, listen).await?.ok_or_else(|| Error::UnknownRun(id.into()))?;
        Ok(run.catch_up())
    }

    /// Cancels a run, wherever it is driven, and gives its last report.
    ///
    /// # Errors
    ///
    /// As [`Runtime::join`].
    pub async fn cancel(&self, id: &str) -> Result<RunReport, Error> {
        let run = self.follow(id, Listen::Outcome).await?;
        let run = run.ok_or_else(|| Error::UnknownRun(id.into()))?;
        if run.subscription.is_stored {
            self.engine().store().request_cancel(id).await?;
        }
        self.engine().cancel_here(id);
        run.wake();
        Ok(run.finish().await)
    }

    /// Listens to a run, without resuming it.
    pub(super) async fn follow(&self, id: &str, listen: Listen) -> Result<Option<Run>, Error> {
        let subscription = self.running()?.subscribe(id, listen).await?;
        Ok(subscription.map(|subscription| Run::new(self.clone(), subscription)))
    }
}
