//! The channel from a run to those who listen to it.
//!
//! A node never waits for a listener, since it holds a permit that other runs need. A queue is kept
//! short in two other ways: new text is appended to the text event that is already queued, and the
//! run starts no more nodes while a queue is full.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::event::{Event, Source};
use super::text_so_far::TextSoFar;
use super::wakes::{wake_for_reply, wake_for_text};
use crate::llm::Delta;
use crate::report::{RunReport, RunStatus};

const CAPACITY: usize = 256;

/// How much of a run its handle hears.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Listen {
    /// Only that the run waits or has ended.
    Outcome,
    /// Every event, with each answer in one piece: models are not asked to stream.
    Events,
    /// Every event, with answers streamed.
    #[default]
    Stream,
}

struct Queue {
    id: u64,
    listen: Listen,
    events: VecDeque<Event>,
    waker: Option<Waker>,
    /// The wait that was last announced, so that it is not announced again.
    wait: Option<(RunStatus, bool, Vec<String>)>,
    /// A question that this listener has answered itself, so a wait for it is out of date.
    answered: Option<String>,
}

fn awaits(report: &RunReport, input: Option<&str>) -> bool {
    report.inputs.iter().any(|open| Some(open.id.as_str()) == input)
}

impl Queue {
    fn push(&mut self, event: Event) {
        if matches!(event, Event::Text { .. } | Event::Reasoning { .. }) {
            // The waker stays, so that another kind of event does not wait with the text.
            self.waker.iter().cloned().for_each(wake_for_text);
        } else {
            self.waker.take().into_iter().for_each(wake_for_reply);
        }
        self.events.push_back(event);
    }

    fn push_delta(&mut self, from: &Source, delta: Delta<'_>) {
        // Text is appended to an earlier event than the last only when the queue is full.
        let events_to_search = if self.events.len() < CAPACITY { 1 } else { usize::MAX };
        let same_message = |event: &&mut Event| {
            event.source().is_some_and(|source| source.message_id == from.message_id)
        };
        match (self.events.iter_mut().rev().take(events_to_search).find(same_message), delta) {
            (Some(Event::Text { text, .. }), Delta::Text(more))
            | (Some(Event::Reasoning { text, .. }), Delta::Reasoning(more)) => text.push_str(more),
            (_, Delta::Text(text)) => {
                self.push(Event::Text { source: from.clone(), text: text.into() });
            }
            (_, Delta::Reasoning(text)) => {
                self.push(Event::Reasoning { source: from.clone(), text: text.into() });
            }
        }
    }
}

#[derive(Default)]
struct Queues {
    all: Vec<Queue>,
    text_so_far: TextSoFar,
    added: u64,
    closed: bool,
}

impl Queues {
    fn of_event_listeners(&mut self) -> impl Iterator<Item = &mut Queue> {
        self.all.iter_mut().filter(|queue| queue.listen != Listen::Outcome)
    }
}

#[derive(Default)]
pub(crate) struct Listeners {
    queues: Mutex<Queues>,
    drained: Notify,
}

impl Listeners {
    /// For a run that has not said anything yet.
    pub(crate) fn of_new_run() -> Self {
        let listeners = Self::default();
        listeners.queues.lock().text_so_far = TextSoFar::of_new_run();
        listeners
    }

    pub(crate) fn add(self: &Arc<Self>, listen: Listen) -> Listener {
        let mut queues = self.queues.lock();
        if listen != Listen::Outcome {
            queues.text_so_far.keep_from_now();
        }
        queues.added += 1;
        let id = queues.added;
        let events = VecDeque::new();
        queues.all.push(Queue { id, listen, events, waker: None, wait: None, answered: None });
        Listener { listeners: self.clone(), id }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.queues.lock().all.is_empty()
    }

    /// The most that any listener wants to hear.
    pub(crate) fn most_wanted(&self) -> Option<Listen> {
        self.queues.lock().all.iter().map(|queue| queue.listen).max()
    }

    pub(crate) fn want_stream(&self) -> bool {
        self.most_wanted() == Some(Listen::Stream)
    }

    pub(crate) fn send(&self, event: impl Fn() -> Event) {
        self.queues.lock().of_event_listeners().for_each(|queue| queue.push(event()));
    }

    pub(crate) fn send_delta(&self, source: &Source, delta: Delta<'_>) {
        let mut queues = self.queues.lock();
        if let Delta::Text(text) = delta {
            queues.text_so_far.add_text(source, text);
        }
        queues.of_event_listeners().for_each(|queue| queue.push_delta(source, delta));
    }

    /// Sends an [`Event::Retry`], which a late listener needs too.
    pub(crate) fn send_retry(&self, retry: Event) {
        let mut queues = self.queues.lock();
        queues.of_event_listeners().for_each(|queue| queue.push(retry.clone()));
        queues.text_so_far.add_retry(retry);
    }

    pub(crate) fn send_waiting(&self, report: &RunReport, stored: bool) {
        let ids = report.inputs.iter().map(|input| input.id.clone()).collect();
        let wait = Some((report.status, stored, ids));
        let is_untold =
            |queue: &&mut Queue| queue.wait != wait && !awaits(report, queue.answered.as_deref());
        let mut queues = self.queues.lock();
        if stored {
            queues.text_so_far.forget();
        }
        for queue in queues.all.iter_mut().filter(is_untold) {
            queue.wait.clone_from(&wait);
            let run_id = report.run_id.as_str().into();
            let report = Box::new(report.clone());
            queue.push(Event::Waiting { run_id, report, stored });
        }
    }

    /// Ends every listener's stream with `report`.
    pub(crate) fn close(&self, report: &RunReport) {
        let mut queues = self.queues.lock();
        queues.closed = true;
        for queue in &mut queues.all {
            let run_id = report.run_id.as_str().into();
            let report = Box::new(report.clone());
            queue.push(Event::RunEnd { run_id, report });
        }
    }

    pub(crate) fn have_room(&self) -> bool {
        self.queues.lock().all.iter().all(|queue| queue.events.len() < CAPACITY)
    }

    /// Waits until no queue is full.
    pub(crate) async fn room(&self) {
        loop {
            let drained = self.drained.notified();
            if self.have_room() {
                return;
            }
            drained.await;
        }
    }
}

/// The receiving end. Dropping it stops the listening.
pub(crate) struct Listener {
    listeners: Arc<Listeners>,
    id: u64,
}

impl Listener {
    pub(crate) fn poll_next(&self, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        let mut queues = self.listeners.queues.lock();
        let closed = queues.closed;
        let Some(queue) = queues.all.iter_mut().find(|queue| queue.id == self.id) else {
            return Poll::Ready(None);
        };
        if queue.events.len() == CAPACITY {
            self.listeners.drained.notify_waiters();
        }
        let event = queue.events.pop_front();
        if event.is_none() && !closed {
            queue.waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(event)
    }

    /// Puts the text of the run `run_id` so far ahead of the other events, none of which has been read.
    pub(crate) fn catch_up(&self, run_id: &Arc<str>) {
        let mut queues = self.listeners.queues.lock();
        let missed = queues.text_so_far.events(run_id);
        if let Some(queue) = queues.of_event_listeners().find(|queue| queue.id == self.id) {
            queue.events.retain(|event| !matches!(event, Event::Text { .. } | Event::Retry { .. }));
            missed.into_iter().rev().for_each(|event| queue.events.push_front(event));
        }
    }

    /// Drops the news that the run waits for `input`, which has just been answered.
    pub(crate) fn forget_waits_for(&self, input: &str) {
        let stale = |event: &Event| matches!(event, Event::Waiting { report, .. } if awaits(report, Some(input)));
        for queue in self.listeners.queues.lock().all.iter_mut().filter(|queue| queue.id == self.id)
        {
            queue.events.retain(|event| !stale(event));
            queue.answered = Some(input.into());
        }
        self.listeners.drained.notify_waiters();
    }

    /// Stops listening, and gives the run's report if that was still unread.
    pub(crate) fn leave(&self) -> Option<RunReport> {
        let left = self.listeners.queues.lock().all.extract_if(.., |q| q.id == self.id).next();
        self.listeners.drained.notify_waiters();
        match left?.events.pop_back()? {
            Event::RunEnd { report, .. } => Some(*report),
            _ => None,
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.leave();
    }
}
