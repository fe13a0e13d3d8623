//! Sends a run's log as server-sent events.

use std::array;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use actix_web::http::header;
use actix_web::web::Bytes;
use actix_web::{HttpResponse, HttpResponseBuilder};
use callboard::RunReport;
use futures_util::future::Either;
use futures_util::stream::{Iter, LocalBoxStream, iter, try_unfold};
use futures_util::{StreamExt, TryStreamExt};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::timeout;

use super::log::{LAST_ID, LogEntry, LogReader, to_json};
use crate::serve::api::Journal;
use crate::serve::auth::Principal;
use crate::serve::buffers::{Chunk, SMALL_BYTES};
use crate::serve::refusal::Refusal;
use crate::serve::request::{ApiRequest, Reply};
use crate::serve::server::Server;

/// Keeps proxies from closing a quiet stream, and finds out when the reader has gone.
pub const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// An event that comes from the server, not from the run.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Substitute {
    /// Stands in for events that are no longer in memory: all that the run has done so far.
    Snapshot(Box<Journal>),
}

/// [`callboard::Event::RunEnd`], which only the library can construct.
#[derive(Serialize)]
#[serde(tag = "type", rename = "runEnd", rename_all = "camelCase")]
struct RunEnd<'a> {
    run_id: &'a str,
    report: RunReport,
}

type Part = Iter<array::IntoIter<Chunk, 1>>;
type Frame = Either<Part, LocalBoxStream<'static, Chunk>>;

fn part(bytes: impl Into<Bytes>) -> Part {
    iter([Ok(bytes.into())])
}

struct EventStream {
    server: Arc<Server>,
    principal: Arc<Principal>,
    run: String,
    reader: LogReader,
    has_sent_end: bool,
}

/// Streams from the reader's position, or from after `Last-Event-ID`, to the run's end.
pub fn stream(request: ApiRequest, run: String, mut reader: LogReader) -> Reply {
    match request.last_event_id()? {
        // This status is what makes a browser's `EventSource` stop reconnecting.
        Some(LAST_ID) => return Ok(HttpResponse::NoContent().finish()),
        Some(last) => reader.move_to(last.saturating_add(1)),
        None => {}
    }
    let location = format!("/v1/runs/{run}");
    let events = EventStream {
        server: request.server,
        principal: request.principal,
        run,
        reader,
        has_sent_end: false,
    };
    let frames = try_unfold(events, async |mut events| {
        let frame = events.next_frame().await?;
        Ok::<_, Box<dyn Error>>(frame.map(|frame| (frame, events)))
    });
    let frames = frames.try_flatten();
    Ok(response().insert_header((header::CONTENT_LOCATION, location)).streaming(frames))
}

/// The head of a stream of events, which proxies must neither keep nor hold back.
pub fn response() -> HttpResponseBuilder {
    let mut response = HttpResponse::Ok();
    response
        .content_type("text/event-stream")
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .insert_header(("x-accel-buffering", "no"));
    response
}

impl EventStream {
    /// A large frame comes in parts, so that all readers share the one copy of its event.
    async fn next_frame(&mut self) -> Result<Option<Frame>, Refusal> {
        let place = self.reader.place();
        let mut room = None;
        let keep_alive = || Ok(Some(part(":\n\n").left_stream()));
        let (id, json) = loop {
            let Ok(next) = timeout(KEEP_ALIVE, self.reader.next()).await else {
                return keep_alive();
            };
            let (id, json) = match next {
                Some((id, LogEntry::Event(json))) => (id, json),
                Some((id, LogEntry::Gap)) => (id, self.snapshot().await?),
                None if self.reader.has_ended() && !self.has_sent_end => {
                    (LAST_ID, self.end().await?)
                }
                None => return Ok(None),
            };
            let admitted =
                timeout(KEEP_ALIVE, self.server.buffers.admit_event(json, &mut room)).await;
            if let Ok(Some(json)) = admitted {
                break (id, json);
            }
            self.reader.move_to(place);
            if admitted.is_err() {
                return keep_alive();
            }
        };
        self.has_sent_end = id == LAST_ID;
        let (head, tail) = (format!("id: {id}\ndata: "), "\n\n");
        if json.len() <= SMALL_BYTES {
            return Ok(Some(
                part([head.as_bytes(), &json, tail.as_bytes()].concat()).left_stream(),
            ));
        }
        let slices = self.server.buffers.slices(json, room);
        Ok(Some(part(head).chain(slices).chain(part(tail)).boxed_local().right_stream()))
    }

    /// The run's last event, for when that is no longer in memory.
    async fn end(&self) -> Result<Bytes, Refusal> {
        let report = self.server.runtime.report(&self.run).await?;
        let end = RunEnd { run_id: &self.run, report };
        to_json(&end).map_err(Refusal::unavailable)
    }

    async fn snapshot(&self) -> Result<Bytes, Refusal> {
        let run = self.server.runtime.record(&self.run).await?;
        let journal = Journal::of(run, &self.server.runtime, &self.principal).await?;
        to_json(&Substitute::Snapshot(Box::new(journal))).map_err(Refusal::unavailable)
    }
}
