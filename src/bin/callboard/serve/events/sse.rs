//! Sends a run's log as server-sent events.

use std::sync::Arc;
use std::time::Duration;

use actix_web::http::header;
use actix_web::web::Bytes;
use actix_web::{HttpResponse, HttpResponseBuilder};
use futures_util::stream::try_unfold;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::timeout;

use super::log::{LAST_ID, LogEntry, LogReader};
use crate::serve::api::Journal;
use crate::serve::auth::Principal;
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

struct EventStream {
    server: Arc<Server>,
    principal: Arc<Principal>,
    run: String,
    reader: LogReader,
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
    let events = EventStream { server: request.server, principal: request.principal, run, reader };
    let frames = try_unfold(events, async |mut events| {
        Ok::<_, Refusal>(events.next_frame().await?.map(|frame| (frame, events)))
    });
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
    async fn next_frame(&mut self) -> Result<Option<Bytes>, Refusal> {
        let Ok(next) = timeout(KEEP_ALIVE, self.reader.next()).await else {
            return Ok(Some(Bytes::from_static(b":\n\n")));
        };
        let Some((id, entry)) = next else { return Ok(None) };
        let json = match entry {
            LogEntry::Event(json) => json,
            LogEntry::Gap => self.snapshot().await?,
        };
        Ok(Some([format!("id: {id}\ndata: ").as_bytes(), &json, b"\n\n"].concat().into()))
    }

    async fn snapshot(&self) -> Result<Bytes, Refusal> {
        let run = self.server.runtime.record(&self.run).await?;
        let journal = Journal::of(run, &self.server.runtime, &self.principal).await?;
        let json = serde_json::to_vec(&Substitute::Snapshot(Box::new(journal)));
        json.map(Bytes::from).map_err(Refusal::unavailable)
    }
}
