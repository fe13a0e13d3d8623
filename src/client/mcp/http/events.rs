//! Event streams: a request's own, its continuation after a break, and the session's.

use std::rc::Rc;
use std::time::Duration;

use awc::http::header::ACCEPT;
use bytes::Bytes;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::{HttpLink, header};
use crate::client::http::{HeaderValue, Method, Response};
use crate::client::mcp::error::{Cause, McpError};
use crate::framing::{SseDecoder, SseEvent};

const EVENT_STREAM: &str = "text/event-stream";
/// The pause before reconnecting, unless the server names one.
const DEFAULT_RETRY: Duration = Duration::from_millis(250);
const SHORTEST_RETRY: Duration = Duration::from_millis(10);
/// No deadline ends the session's own stream, so it must not spin.
const SHORTEST_LISTEN_RETRY: Duration = Duration::from_secs(1);
const LONGEST_LISTEN_RETRY: Duration = Duration::from_secs(30);
/// How many reconnections in a row may bring nothing.
const FRUITLESS_RECONNECTIONS: u32 = 3;
/// Some servers hold back a stream's head until they have an event.
const LISTEN_WAIT: Duration = Duration::from_millis(500);

pub(super) fn is_stream(response: &Response) -> bool {
    response.media_type().is_some_and(|media| media.eq_ignore_ascii_case(EVENT_STREAM))
}

/// How far a stream has come, over all its connections.
#[derive(Default)]
struct Position {
    last_event: Option<String>,
    retry: Option<Duration>,
    bytes: usize,
    fruitless: u32,
}

impl Position {
    /// Waits as long as the server asked, unless it is time to give up.
    async fn await_reconnection(&mut self) -> bool {
        self.fruitless += 1;
        let worthwhile = self.fruitless <= FRUITLESS_RECONNECTIONS;
        if worthwhile {
            sleep(self.retry.unwrap_or(DEFAULT_RETRY).max(SHORTEST_RETRY)).await;
        }
        worthwhile
    }
}

impl HttpLink {
    /// Reads the events that answer request `id`, up to its response.
    pub(super) async fn follow(&self, id: u64, response: Response) -> Result<(), McpError> {
        let mut position = Position::default();
        match self.read(response, Some(id), &mut position).await {
            // A modern stream cannot be resumed, and sending the request again could run it twice.
            Err(error)
                if error.is_transient()
                    && position.last_event.is_some()
                    && !self.board.version.get().is_modern() =>
            {
                Box::pin(self.resume(id, position, error)).await
            }
            result => result,
        }
    }

    /// If resuming is refused, the result is the `broken` stream's error: the tool may have run.
    async fn resume(
        &self,
        id: u64,
        mut position: Position,
        broken: McpError,
    ) -> Result<(), McpError> {
        while position.await_reconnection().await {
            match self.get(&position).await {
                Ok(response) => match self.read(response, Some(id), &mut position).await {
                    Err(error) if error.is_transient() => {}
                    result => return result,
                },
                Err(error) if error.is_transient() => {}
                Err(_) => break,
            }
        }
        Err(broken)
    }

    /// Opens the stream on which a server may ask its questions, and keeps it open.
    pub(super) async fn listen(self: &Rc<Self>) {
        let (opening, opened) = oneshot::channel();
        self.listener.replace(Some(actix_rt::spawn(self.clone().keep_listening(opening))));
        timeout(LISTEN_WAIT, opened).await.ok();
    }

    async fn keep_listening(self: Rc<Self>, opening: oneshot::Sender<()>) {
        let mut position = Position::default();
        let mut stream = self.get(&position).await;
        opening.send(()).ok();
        let mut pause = SHORTEST_LISTEN_RETRY;
        loop {
            match stream {
                // Proxies end quiet streams, which is no reason to stop listening.
                Ok(response) => {
                    pause = SHORTEST_LISTEN_RETRY;
                    self.read(response, None, &mut position).await.ok();
                }
                // A 409 comes from a server that has yet to notice that the last stream broke.
                Err(error) if error.is_transient() || error.status() == Some(409) => {
                    pause = LONGEST_LISTEN_RETRY.min(pause * 2);
                }
                Err(_) => return,
            }
            sleep(position.retry.unwrap_or_default().max(pause)).await;
            stream = self.get(&position).await;
        }
    }

    async fn get(&self, position: &Position) -> Result<Response, McpError> {
        let mut headers = vec![(ACCEPT, HeaderValue::from_static(EVENT_STREAM))];
        self.add_session_headers(&mut headers);
        if let Some(id) = &position.last_event {
            headers.push(header("last-event-id", id)?);
        }
        let response = self.send(Method::GET, &headers, Bytes::new()).await?;
        if response.status().is_success() && is_stream(&response) {
            return Ok(response);
        }
        Err(self.refusal(response, None, false).await)
    }

    /// Reads one connection until `request` is settled. Any other end is an error.
    async fn read(
        &self,
        mut response: Response,
        request: Option<u64>,
        position: &mut Position,
    ) -> Result<(), McpError> {
        let board = &self.board;
        let settled = || request.is_some_and(|id| !board.is_waiting(id));
        let mut on_event = |event: SseEvent<'_>| match event.name {
            "" | "message" => board.dispatch(event.data, request).or_else(|error| {
                // The session's own stream belongs to no call that nonsense could fail.
                request.map_or(Ok(()), |_| Err(error))
            }),
            _ => Ok(()),
        };
        let mut decoder = SseDecoder::new(board.max_reply_bytes);
        let broken = loop {
            let chunk = match response.chunk().await {
                Ok(Some(chunk)) => chunk,
                Ok(None) => break None,
                Err(error) => break Some(error.into()),
            };
            position.fruitless = 0;
            position.bytes += request.map_or(0, |_| chunk.len());
            if position.bytes > board.max_reply_bytes {
                return Err(board.too_large());
            }
            let fed = decoder.feed(&chunk, &mut on_event);
            if settled() {
                response.drain();
                return Ok(());
            }
            fed?;
        };
        position.last_event =
            decoder.last_event_id().map(String::from).or(position.last_event.take());
        position.retry = decoder.retry().or(position.retry);
        // What is left may be half an event, which is a cut rather than nonsense.
        if broken.is_none() && decoder.finish(&mut on_event).is_ok() && settled() {
            return Ok(());
        }
        Err(broken.unwrap_or_else(|| Cause::Cut.unknown()))
    }
}
