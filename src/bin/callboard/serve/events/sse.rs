//! A reader as a stream of server-sent events.

use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::http::header;
use actix_web::web::Bytes;
use futures_util::stream::try_unfold;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::timeout;

use super::log::{Entry, LAST_ID, Reader};
use crate::serve::api::Journal;
use crate::serve::call::{Call, Reply};
use crate::serve::gate::Sender;
use crate::serve::refusal::Refusal;
use crate::serve::server::Server;

/// Keeps proxies from closing a quiet stream, and finds out when the reader has gone.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// An event that comes from the server, not from the run.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Substitute {
    /// Stands in for events that are no longer in memory: all that the run has done so far.
    Snapshot(Box<Journal>),
}

struct Follower {
    server: Arc<Server>,
    sender: Arc<Sender>,
    run: String,
    reader: Reader,
}

/// Streams from the reader's place, or from after `Last-Event-ID`, to the run's end.
pub fn stream(call: Call, run: String, mut reader: Reader) -> Reply {
    match call.last_event_id()? {
        // This status is what makes a browser's `EventSource` stop reconnecting.
        Some(LAST_ID) => return Ok(HttpResponse::NoContent().finish()),
        Some(last) => reader.move_to(last.saturating_add(1)),
        None => {}
    }
    let location = format!("/v1/runs/{run}");
    let follower = Follower { server: call.server, sender: call.sender, run, reader };
    let frames = try_unfold(follower, async |mut follower| {
        Ok::<_, Refusal>(follower.next_frame().await?.map(|frame| (frame, follower)))
    });
    Ok(HttpResponse::Ok()
        .content_type("text/event-stream")
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .insert_header((header::CONTENT_LOCATION, location))
        .insert_header(("x-accel-buffering", "no"))
        .streaming(frames))
}

impl Follower {
    async fn next_frame(&mut self) -> Result<Option<Bytes>, Refusal> {
        let Ok(next) = timeout(KEEP_ALIVE, self.reader.next()).await else {
            return Ok(Some(Bytes::from_static(b":\n\n")));
        };
        let Some((id, entry)) = next else { return Ok(None) };
        let json = match entry {
            Entry::Event(json) => json,
            Entry::Gap => self.snapshot().await?,
        };
        Ok(Some([format!("id: {id}\ndata: ").as_bytes(), &json, b"\n\n"].concat().into()))
    }

    async fn snapshot(&self) -> Result<Bytes, Refusal> {
        let run = self.server.runtime.record(&self.run).await?;
        let journal = Journal::of(run, &self.server.runtime, &self.sender).await?;
        let json = serde_json::to_vec(&Substitute::Snapshot(Box::new(journal)));
        json.map(Bytes::from).map_err(Refusal::unavailable)
    }
}
