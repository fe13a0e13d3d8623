//! A run as the body of an HTTP response.

use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use serde_json::json;
use tokio::time::{Instant, Sleep, sleep};

use super::Run;
use crate::actors::effects::Event;
use crate::report::RunStatus;

/// Proxies close a connection that has been silent for a minute or so.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);
const KEEP_ALIVE: Bytes = Bytes::from_static(b":\n\n");

/// A run's events as server-sent events, from [`Run::into_sse`]. It has to be polled on a tokio runtime.
#[must_use = "a stream does nothing unless it is polled"]
pub struct EventStream {
    /// `None` after the last event.
    run: Option<Run>,
    is_wanted: Box<dyn Fn(&Event) -> bool + Send + Sync>,
    silence: Option<Pin<Box<Sleep>>>,
}

impl Run {
    /// The body of a `text/event-stream` response: `data: {"type": ...}` for each [`Event`], and a
    /// comment after 15 seconds of silence. It ends when the run does, or waits for a person. The run
    /// then goes on waiting, with or without a store.
    ///
    /// ```
    /// use axum::{body::Body, http::header::CONTENT_TYPE, response::IntoResponse};
    ///
    /// fn respond(run: callboard::Run) -> impl IntoResponse {
    ///     ([(CONTENT_TYPE, "text/event-stream")], Body::from_stream(run.into_sse()))
    /// }
    /// ```
    pub fn into_sse(self) -> EventStream {
        EventStream { run: Some(self), is_wanted: Box::new(|_| true), silence: None }
    }
}

impl EventStream {
    /// Sends only the events that `is_wanted` picks.
    pub fn only(self, is_wanted: impl Fn(&Event) -> bool + Send + Sync + 'static) -> Self {
        let earlier = self.is_wanted;
        Self { is_wanted: Box::new(move |event| earlier(event) && is_wanted(event)), ..self }
    }

    fn poll_silence(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.silence.get_or_insert_with(|| Box::pin(sleep(LONGEST_SILENCE))).as_mut().poll(cx)
    }

    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        while let Some(run) = &mut self.run {
            let Poll::Ready(event) = run.poll_next_unpin(cx) else {
                return self.poll_silence(cx).map(|()| Some(KEEP_ALIVE));
            };
            let Some(event) = event else { break };
            // A queued run goes on by itself when its turn comes.
            if matches!(&event, Event::Waiting { report, .. } if report.status != RunStatus::Queued)
            {
                self.run.take().map(Run::detach);
            }
            if (self.is_wanted)(&event) {
                return Poll::Ready(Some(format!("data: {}\n\n", json!(event)).into()));
            }
        }
        Poll::Ready(None)
    }
}

impl Stream for EventStream {
    type Item = Result<Bytes, Infallible>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let chunk = ready!(self.poll_chunk(cx));
        if let Some(silence) = &mut self.silence {
            silence.as_mut().reset(Instant::now() + LONGEST_SILENCE);
        }
        Poll::Ready(chunk.map(Ok))
    }
}

impl fmt::Debug for EventStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EventStream").field(&self.run).finish()
    }
}
