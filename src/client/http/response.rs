//! A reply whose head has arrived.

use std::sync::Arc;
use std::time::Duration;

use actix_http::{HttpMessage, Payload};
use awc::SendClientRequest;
use awc::http::StatusCode;
use awc::http::header::{self, AsHeaderName, HeaderMap};
use bytes::{Bytes, BytesMut};
use futures_util::{FutureExt as _, StreamExt as _, TryFuture};

use super::{HttpError, ReplyMeter, Target};

/// How much of an error's body is read in search of its message.
const ERROR_BODY_BYTES: usize = 64 * 1024;
const DRAIN_TIME: Duration = Duration::from_secs(1);
const DRAIN_BYTES: usize = 64 * 1024;

/// awc's response type. It is not named directly, because it changes when an application turns on
/// awc's compression features.
type Reply = <SendClientRequest as TryFuture>::Ok;

/// Dropping it before its body has ended closes the connection.
pub(crate) struct Response {
    status: StatusCode,
    headers: HeaderMap,
    payload: Payload<<Reply as HttpMessage>::Stream>,
    peer: Arc<str>,
    /// How the body ended. awc must not be polled after that.
    end: Option<Result<(), HttpError>>,
}

impl Response {
    pub(super) fn new(reply: Reply, peer: Arc<str>) -> Result<Self, HttpError> {
        let status = reply.status();
        let mut headers = HeaderMap::new();
        let mut reply = reply.map_body(|head, payload| {
            std::mem::swap(&mut headers, &mut head.headers);
            payload
        });
        let response = Self { status, headers, payload: reply.take_payload(), peer, end: None };
        let encoding = response.text_of(header::CONTENT_ENCODING).unwrap_or_default();
        let compressed = !encoding.is_empty() && !encoding.eq_ignore_ascii_case("identity");
        // A failure's status is worth having even when its body cannot be read.
        if compressed && response.status().is_success() {
            let cause = "it is compressed, and only uncompressed replies are accepted".into();
            return Err(HttpError::Unreadable { peer: response.peer, cause });
        }
        Ok(response)
    }

    pub(crate) fn status(&self) -> StatusCode {
        self.status
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.text_of(name)
    }

    /// Each value of a header that may be repeated.
    pub(crate) fn headers_named(&self, name: &str) -> impl Iterator<Item = &str> {
        self.headers.get_all(name).filter_map(|value| value.to_str().ok())
    }

    /// The content type without its parameters, in the case that the server used.
    pub(crate) fn media_type(&self) -> Option<&str> {
        self.text_of(header::CONTENT_TYPE)?.split(';').next().map(str::trim)
    }

    /// Frees the headers, which a stream would otherwise keep for as long as it lasts.
    pub(crate) fn forget_headers(&mut self) {
        self.headers = HeaderMap::new();
    }

    /// The next piece of the body, or `None` at its end. A body cut short is an error.
    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, HttpError> {
        let end = match &self.end {
            Some(end) => end,
            None => match self.payload.next().await {
                Some(Ok(chunk)) => return Ok(Some(chunk)),
                Some(Err(error)) => {
                    self.end.insert(Err(HttpError::from_payload(error, &self.peer)))
                }
                None => self.end.insert(Ok(())),
            },
        };
        end.clone().map(|()| None)
    }

    /// Refuses a body that is announced to be too large, before any of it is read.
    pub(crate) fn check_declared_size(&self, limit: usize) -> Result<(), HttpError> {
        let declared = self.text_of(header::CONTENT_LENGTH).and_then(|size| size.parse().ok());
        self.check_size(declared.unwrap_or(0), limit)
    }

    /// The whole body. One that arrives in a single piece is not copied.
    pub(crate) async fn body(
        &mut self,
        limit: usize,
        mut meter: ReplyMeter,
    ) -> Result<Bytes, HttpError> {
        self.check_declared_size(limit)?;
        let first = self.chunk().await?.unwrap_or_default();
        self.check_size(first.len(), limit)?;
        meter.watch(&first).await?;
        let mut joined = BytesMut::new();
        while let Some(chunk) = self.chunk().await? {
            if joined.is_empty() {
                joined.extend_from_slice(&first);
            }
            self.check_size(joined.len() + chunk.len(), limit)?;
            joined.extend_from_slice(&chunk);
            meter.watch(&joined).await?;
        }
        Ok(if joined.is_empty() { first } else { joined.freeze() })
    }

    /// The start of a failure's body, or as much as came before it broke off.
    pub(crate) async fn error_text(&mut self) -> String {
        let mut body = Vec::new();
        while body.len() < ERROR_BODY_BYTES
            && let Ok(Some(chunk)) = self.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        String::from_utf8_lossy(&body).into_owned()
    }

    /// Reads the rest of the body in the background, within limits, so that the connection can be
    /// reused.
    pub(crate) fn drain(mut self) {
        if self.discard().now_or_never().is_none() {
            actix_rt::spawn(async move { tokio::time::timeout(DRAIN_TIME, self.discard()).await });
        }
    }

    /// Names the address of a redirect from `asked` that was not followed. Its login and its query are
    /// left out, since they may hold keys.
    pub(crate) fn describe_redirect(&self, asked: &Target) -> Option<String> {
        let location = self.text_of(header::LOCATION).filter(|_| self.status.is_redirection())?;
        let moved = Target::new(asked.url().join(location).ok()?).ok()?;
        Some(format!("it redirects to {moved}, which is not followed"))
    }

    /// Where a redirect that keeps the method and body points.
    pub(super) fn redirect(&self) -> Option<&str> {
        match self.status() {
            StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => {
                self.text_of(header::LOCATION)
            }
            _ => None,
        }
    }

    async fn discard(&mut self) {
        let mut discarded = 0;
        while discarded < DRAIN_BYTES
            && let Ok(Some(chunk)) = self.chunk().await
        {
            discarded += chunk.len();
        }
    }

    fn text_of(&self, name: impl AsHeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn check_size(&self, size: usize, limit: usize) -> Result<(), HttpError> {
        if size > limit {
            return Err(HttpError::TooLarge { peer: self.peer.clone(), limit });
        }
        Ok(())
    }
}

impl std::fmt::Debug for Response {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Response({} from {})", self.status(), self.peer)
    }
}
