//! Server-sent event streams: the one that answers a request, resuming it after a break, and the
//! session's own stream for messages that the server starts.

use std::rc::Rc;
use std::time::Duration;

use awc::http::header::ACCEPT;
use bytes::Bytes;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::{HttpTransport, METHOD, header};
use crate::client::http::{HeaderValue, Method, Response};
use crate::client::mcp::error::{Cause, McpError};
use crate::framing::{SseDecoder, SseEvent};
use crate::mcp::outgoing::Request;

const EVENT_STREAM: &str = "text/event-stream";
/// The pause before reconnecting, unless the server names one.
const DEFAULT_RETRY: Duration = Duration::from_millis(250);
const SHORTEST_RETRY: Duration = Duration::from_millis(10);
/// The session's own stream reconnects for ever, so it needs a longer pause between attempts.
const SHORTEST_LISTEN_RETRY: Duration = Duration::from_secs(1);
const LONGEST_LISTEN_RETRY: Duration = Duration::from_secs(30);
/// How many reconnections in a row may deliver no data before the client gives up.
const MAX_EMPTY_RECONNECTIONS: u32 = 3;
/// How long to wait for the session's stream to open. Some servers send no headers until they have
/// an event.
const LISTEN_WAIT: Duration = Duration::from_millis(500);

pub(super) fn is_stream(response: &Response) -> bool {
    response.media_type().is_some_and(|media| media.eq_ignore_ascii_case(EVENT_STREAM))
}

/// A 409 comes from a server that has yet to notice that the last stream broke.
fn may_open_later(error: &McpError) -> bool {
    let awaits_login = error.login_needed().is_some() && !error.is_stale();
    error.is_transient() || error.status() == Some(409) || awaits_login
}

/// The state of a stream that is kept across reconnections.
#[derive(Default)]
struct StreamState {
    last_event: Option<String>,
    retry: Option<Duration>,
    bytes: usize,
    empty_reconnections: u32,
}

impl StreamState {
    /// Sleeps for as long as the server asked and returns `true`, or returns `false` if it is time
    /// to give up.
    async fn await_reconnection(&mut self) -> bool {
        self.empty_reconnections += 1;
        let worthwhile = self.empty_reconnections <= MAX_EMPTY_RECONNECTIONS;
        if worthwhile {
            sleep(self.retry.unwrap_or(DEFAULT_RETRY).max(SHORTEST_RETRY)).await;
        }
        worthwhile
    }
}

impl HttpTransport {
    /// Reads the events that answer request `id`, up to its response.
    pub(super) async fn follow(&self, id: u64, response: Response) -> Result<(), McpError> {
        let mut state = StreamState::default();
        match self.read(response, Some(id), &mut state).await {
            // A modern stream cannot be resumed, and sending the request again could run it twice.
            Err(error)
                if error.is_transient()
                    && state.last_event.is_some()
                    && !self.router.version.get().is_modern() =>
            {
                Box::pin(self.resume(id, state, error)).await
            }
            result => result,
        }
    }

    /// Reconnects to a stream that broke with the error `broken`. If that fails, it returns
    /// `broken`, not the later error, because the tool may have run.
    async fn resume(
        &self,
        id: u64,
        mut state: StreamState,
        broken: McpError,
    ) -> Result<(), McpError> {
        while state.await_reconnection().await {
            match self.get(&state).await {
                Ok(response) => match self.read(response, Some(id), &mut state).await {
                    Err(error) if error.is_transient() => {}
                    result => return result,
                },
                Err(error) if error.is_transient() => {}
                Err(_) => break,
            }
        }
        Err(broken)
    }

    /// Opens the stream for messages that the server starts, and keeps it open. A modern server has
    /// one only in reply to a `subscription`.
    pub(in crate::client::mcp) async fn listen(self: &Rc<Self>, subscription: Option<Bytes>) {
        let (opening, opened) = oneshot::channel();
        let listening = self.clone().keep_listening(subscription, opening);
        self.listener.replace(Some(actix_rt::spawn(listening)));
        timeout(LISTEN_WAIT, opened).await.ok();
    }

    async fn keep_listening(
        self: Rc<Self>,
        subscription: Option<Bytes>,
        opening: oneshot::Sender<()>,
    ) {
        let mut state = StreamState::default();
        let open = async |state: &StreamState| match subscription.clone() {
            Some(request) => self.subscribe(request).await,
            None => self.get(state).await,
        };
        let mut stream = open(&state).await;
        opening.send(()).ok();
        let mut pause = SHORTEST_LISTEN_RETRY;
        loop {
            match stream {
                // Proxies end quiet streams, which is no reason to stop listening.
                Ok(response) => {
                    pause = SHORTEST_LISTEN_RETRY;
                    self.read(response, None, &mut state).await.ok();
                }
                Err(error) if may_open_later(&error) => {
                    pause = LONGEST_LISTEN_RETRY.min(pause * 2);
                }
                Err(_) => return,
            }
            sleep(state.retry.unwrap_or_default().max(pause)).await;
            stream = open(&state).await;
        }
    }

    async fn get(&self, state: &StreamState) -> Result<Response, McpError> {
        let mut headers = vec![(ACCEPT, HeaderValue::from_static(EVENT_STREAM))];
        self.add_session_headers(&mut headers);
        if let Some(id) = &state.last_event {
            headers.push(header("last-event-id", id)?);
        }
        self.expect_stream(self.send(Method::GET, headers, Bytes::new()).await?).await
    }

    async fn subscribe(&self, request: Bytes) -> Result<Response, McpError> {
        let mut headers =
            vec![(METHOD.clone(), HeaderValue::from_static(Request::Listen.method()))];
        self.add_session_headers(&mut headers);
        self.expect_stream(self.post(headers, request).await?).await
    }

    async fn expect_stream(&self, response: Response) -> Result<Response, McpError> {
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
        state: &mut StreamState,
    ) -> Result<(), McpError> {
        let router = &self.router;
        let settled = || request.is_some_and(|id| !router.is_waiting(id));
        let mut on_event = |event: SseEvent<'_>| match event.name {
            "" | "message" => {
                router.dispatch(&self.without_tokens(event.data), request).or_else(|error| {
                    // A malformed message fails the request. The session's own stream has no request to
                    // fail, so there it is ignored.
                    request.map_or(Ok(()), |_| Err(error))
                })
            }
            _ => Ok(()),
        };
        let mut decoder = SseDecoder::new(router.max_reply_bytes);
        let mut meter = self.http.meter();
        let broken = loop {
            let chunk = match response.chunk().await {
                Ok(Some(chunk)) => chunk,
                Ok(None) => break None,
                Err(error) => break Some(error.into()),
            };
            state.empty_reconnections = 0;
            state.bytes += request.map_or(0, |_| chunk.len());
            if state.bytes > router.max_reply_bytes {
                return Err(router.too_large());
            }
            meter.feed(&chunk).await?;
            let fed = decoder.feed(&chunk, &mut on_event);
            if request.is_none() && decoder.unparsed().is_empty() {
                // The session's own stream has no end, and nothing of it is kept.
                meter = self.http.meter();
            }
            if settled() {
                response.drain();
                return Ok(());
            }
            fed?;
        };
        state.last_event = decoder.last_event_id().map(String::from).or(state.last_event.take());
        state.retry = decoder.retry().or(state.retry);
        // What is left may be half an event. Report that as a cut stream, not as a malformed
        // message.
        if broken.is_none() && decoder.finish(&mut on_event).is_ok() && settled() {
            return Ok(());
        }
        Err(broken.unwrap_or_else(|| Cause::Cut.unknown()))
    }
}
